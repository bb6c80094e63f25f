"""Stdin, stdout and stderr pass through as bytes, as they come, and whole."""

import hashlib
import os
import random
import signal
import subprocess
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import Nap, binary, wait_for

pytestmark = pytest.mark.two_hosts


def seq(last):
    return "".join(f"{number}\n" for number in range(1, last + 1))


def test_output_is_bytes_and_not_lines(host):
    assert host.output("--", "printf", r"a\n\nb\r\nc", text=False) == b"a\n\nb\r\nc"


@pytest.mark.one_user
def test_the_two_outputs_stay_apart(host):
    done = host.run("--", "sh", "-c", "echo out; echo err >&2")
    assert done.stdout == "out\n" and done.stderr.splitlines()[-1] == "err"


@pytest.mark.one_user
def test_outputs_that_share_a_pipe_keep_their_order(host):
    code = "for i in $(seq 100); do echo o$i; echo e$i >&2; done"
    printed = host.output("--", "sh", "-c", code, stderr=subprocess.STDOUT)
    assert printed.endswith("".join(f"o{i}\ne{i}\n" for i in range(1, 101)))


@pytest.mark.one_user
def test_no_line_is_lost_at_the_end_in_200_runs(host):
    lines = seq(30_000)
    for _ in host.repeats(200):
        done = host.run("--", "sh", "-c", "seq 30000; seq 30000 >&2")
        whole = done.stdout == lines and done.stderr.endswith(lines)
        assert whole, (done.returncode, len(done.stdout), len(done.stderr))


@pytest.mark.one_user
def test_a_background_job_that_holds_the_output_does_not_delay_the_end(host):
    nap = Nap()
    assert host.output("--", "sh", "-c", f"({nap}; echo late) & echo up") == "up\n"
    assert nap.count() == 0


def test_a_background_job_that_keeps_writing_does_not_delay_the_end(host):
    done = host.run("--", "sh", "-c", "timeout 300 yes >&2 & echo up", stderr=subprocess.DEVNULL)
    assert (done.returncode, done.stdout) == (0, "up\n")


def test_a_program_ends_though_stdin_is_still_open(host):
    with host.running(["run", "--", "date"], stdin=subprocess.PIPE) as run:
        assert run.wait(60) == 0


def test_a_program_that_reads_sees_the_end_of_an_empty_stdin(host):
    assert host.output("--", "cat") == ""
    assert host.output("--", "cat", input="") == ""


def test_a_program_runs_though_the_callers_streams_are_closed(host):
    closed = ["sh", "-c", 'exec "$@" <&- >&- 2>&-', "sh", binary(), "run", "--", "sh", "-c"]
    assert host.outside([*closed, "cat; echo a; exit 3"]).returncode == 3


@pytest.mark.one_user
def test_a_dialogue_goes_line_by_line(host):
    code = "while True: print(input().upper())"
    with host.running(["run", "--timeout", "60", "-c", code], stdin=subprocess.PIPE, bufsize=0) as run:
        for word in (b"one\n", b"two\n"):
            run.stdin.write(word)
            assert run.stdout.readline() == word.upper()


@pytest.mark.one_user
def test_input_that_is_there_from_the_start_always_arrives(host):
    def read_a_line(_):
        return host.run("--timeout", "10", "--", "sh", "-c", "read line", input="\n").returncode

    with ThreadPoolExecutor(4) as pool:
        assert Counter(pool.map(read_a_line, host.repeats(200))) == {0: len(host.repeats(200))}


@pytest.mark.one_host
def test_no_stdin_leaves_the_callers_input_unread(host):
    with host.file("input", "kept\n").open() as file:
        assert host.output("--no-stdin", "--", "cat", stdin=file) == ""
        assert host.output("--", "cat", stdin=file) == "kept\n"


def test_64_mib_of_stdin_pass_without_loss_or_deadlock(host):
    data = random.Random(0).randbytes(1 << 20) * 64
    digest = hashlib.sha256(data).hexdigest()
    assert host.output("--", "sha256sum", input=data) == f"{digest}  -\n"
    assert hashlib.sha256(host.output("--", "cat", input=data, text=False)).hexdigest() == digest


@pytest.mark.parametrize("size", [65_535, 65_536, 65_537, 131_072, 131_073])
@pytest.mark.one_user
@pytest.mark.one_example
def test_sizes_around_a_pipes_capacity_pass_whole(host, size):
    data = random.Random(size).randbytes(size)
    assert host.output("--", "cat", input=data, text=False) == data


def test_a_program_may_leave_most_of_its_input_unread(host):
    assert host.output("--", "head", "-c", "3", input="x" * (8 << 20)) == "xxx"


def test_a_slow_reader_holds_the_program_back_and_loses_nothing(host):
    size, nap = 100 << 20, Nap()
    code = f"{nap} & head -c {size} /dev/zero; kill $!; wait; exit 0"
    with host.running(["run", "--", "sh", "-c", code]) as run:
        wait_for(nap.count, "the program to start")
        with pytest.raises(subprocess.TimeoutExpired):
            run.wait(1)
        assert nap.count() == 1
        assert sum(map(len, iter(lambda: os.read(run.stdout.fileno(), 1 << 20), b""))) == size
        assert run.wait(60) == 0


@pytest.mark.one_user
def test_a_closed_stdout_reaches_the_program(host):
    with host.running(["run", "--timeout", "60", "--", "yes"]) as run:
        assert run.stdout.readline() == b"y\n"
        run.stdout.close()
        assert run.wait(120) == 128 + signal.SIGPIPE


@pytest.mark.one_host
def test_output_that_cannot_be_written_is_a_failure(host):
    with open("/dev/full", "w") as full:
        done = host.run("--", "echo", "a", stdout=full)
    assert done.returncode == 125 and "cannot write the program's output" in done.stderr


def test_max_output_cuts_each_stream_and_lets_the_program_finish(host):
    report = host.report("--max-output", "1K", "--", "sh", "-c", "seq 1000000; seq 1000000 >&2; exit 3")
    assert (report["status"], report["exit_code"], report["truncated"]) == ("completed", 3, True)
    assert report["stdout"] == report["stderr"] == seq(1000)[:1024]


@pytest.mark.one_host
def test_output_of_exactly_the_limit_is_not_cut(host):
    report = host.report("--max-output", "1K", "--", "head", "-c", "1024", "/dev/zero")
    assert (len(report["stdout"]), report["truncated"]) == (1024, False)


@pytest.mark.one_host
def test_max_output_without_a_report_says_that_it_cut(host):
    done = host.run("--max-output", "10", "--", "seq", "1000")
    assert (done.returncode, done.stdout) == (0, seq(5))
    assert "raise --max-output" in done.stderr


@pytest.mark.one_host
def test_a_report_keeps_16_mib_of_a_stream(host):
    report = host.report("--", "sh", "-c", "yes abcdefg | head -c 20M; echo end >&2")
    assert (len(report["stdout"]), report["truncated"], report["stderr"]) == (16 << 20, True, "end\n")
