"""`--batch`: each JSON line is a job in a fresh sandbox, and its report comes out as it ends."""

import base64
import contextlib
import fcntl
import json
import os
import pty
import re
import signal
import subprocess
import termios
from typing import Any

import pytest

from harness import Ability, Host, Nap, need, processes, wait_for

Report = dict[str, Any]


def lines_of(*jobs: Any) -> str:
    return "".join((job if isinstance(job, str) else json.dumps(job)) + "\n" for job in jobs)


def reports_in(printed: str | bytes) -> list[Report]:
    """In the order of their lines."""
    printed = printed.encode() if isinstance(printed, str) else printed
    return sorted(map(json.loads, printed.splitlines()), key=lambda report: report["line"])


def batch(host: Host, jobs: list[Any], *options: Any, code: int = 0) -> list[Report]:
    done = host.run("--batch", host.file("jobs.jsonl", lines_of(*jobs)), *options)
    assert done.returncode == code, done.stdout + done.stderr
    return reports_in(done.stdout)


def outputs(reports: list[Report]) -> list[str]:
    return [report["stdout"] for report in reports]


def streaming(host: Host, *options: Any, **more: Any):
    return host.running(["run", "--batch", "-", *options], stdin=subprocess.PIPE, bufsize=0, **more)


def send(process: subprocess.Popen, *jobs: Any) -> None:
    process.stdin.write(lines_of(*jobs).encode())


def receive(process: subprocess.Popen) -> Report:
    return json.loads(process.stdout.readline())


@pytest.mark.one_user
def test_each_job_has_a_fresh_sandbox_and_a_failed_one_does_not_fail_the_batch(host):
    job = {"command": "ls -A; cat; touch made; exit 3"}
    reports = batch(host, [{**job, "id": "first", "stdin": "in", "files": {"given": ""}}, job], "-j", "1")
    assert [
        (it["id"], it["status"], it["exit_code"], it["stdout"], it["changed_files"]) for it in reports
    ] == [
        ("first", "completed", 3, "given\nin", ["made"]),
        (2, "completed", 3, "", ["made"]),
    ]


def test_a_job_takes_code_or_a_command_with_arguments_stdin_files_and_variables(default_host):
    binary = {"base64": base64.b64encode(b"\0\xff").decode()}
    jobs = {
        "['a b', '2']\n": {"code": "import sys; print(sys.argv[1:])", "args": ["a b", 2]},
        "bash x\n": {"code": "echo ${BASH:+bash} $1", "lang": "bash", "args": ["x"]},
        "shebang\n": {"code": "#!/bin/sh\necho shebang"},
        "$HOME y\n": {"command": ["echo", "$HOME"], "args": ["y"]},
        "Z\n": {"command": 'echo "$1" | tr z Z', "args": ["z"]},
        "é\r\n": {"command": ["cat"], "stdin": "é\r\n"},
        " 00 ff 00 ff\n": {"command": "cat - a/b | od -An -tx1", "stdin": binary, "files": {"a/b": binary}},
        "7\n": {"code": "import near; print(near.N)", "files": {"/workspace/near.py": "N = 7"}},
        "program\n": {"command": ["./go"], "files": {"go": "#!/bin/sh\necho program"}},
        "own 1 all\n": {"command": "echo $A $B $C", "env": {"A": "own", "B": 1}},
        "copied": {"Command": ["cat", "shared"], "code": None, "stdin": None},
        "1048576\n": {"command": ["wc", "-c"], "stdin": "x" * 2**20},
        "unread\n": {"command": "echo unread", "stdin": "x" * 2**20},
    }
    options = ["-e", "A=all", "-e", "C=all", "--copy", default_host.file("shared", "copied")]
    assert outputs(batch(default_host, list(jobs.values()), *options)) == list(jobs)


def test_a_mount_over_the_working_folder_or_the_scripts_changes_neither_the_job_nor_its_report(default_host):
    job = {"code": "import os; print(os.stat(__file__).st_uid == os.getuid()); open('made', 'w')"}
    for place in ("/elsewhere", "/workspace", "/run"):
        [report] = batch(default_host, [job], "-u", "user", "--mount", f"{default_host.folder()}:{place}:rw")
        assert (report["stdout"], report["changed_files"]) == ("True\n", ["made"]), report


def test_the_id_and_meta_come_back_as_they_were_given(default_host):
    labels = [
        ("HumanEval/0", {"a": [1, None]}),
        (0, "é"),
        (2**63 + 1, 0.1),
        (["a", 1], False),
        (0, 2**70 + 1),
    ]
    reports = batch(default_host, [{"id": name, "meta": meta, "command": ["true"]} for name, meta in labels])
    assert [(report["id"], report["meta"]) for report in reports] == labels


def test_a_job_has_its_own_limits_and_else_those_of_the_options(default_host):
    need(default_host.can(Ability.LIMITS), "cgroups")
    hungry, threads = "x = b'x' * (100 << 20)", "for n in 1 2 3 4 5 6 7 8 9; do sleep 1 & done"
    jobs = [
        {"command": "sleep 300", "timeout": 0.2},
        {"command": "timeout 60 sh -c 'while :; do :; done'", "cpu-time": "100ms"},
        {"code": hungry},
        {"code": hungry, "limits": {"memory": "256M"}},
        {"command": "echo 0123456789", "max_output": 4},
        {"command": threads, "pids": 8},
        {"command": ["nproc"], "cpus": 1},
        {"command": ["no-such-program"]},
    ]
    slow, busy, starved, fed, cut, crowded, narrow, missing = batch(default_host, jobs, "--memory", "64M")
    assert (slow["status"], busy["status"], starved["status"]) == ("timed_out", "timed_out", "out_of_memory")
    assert "CPU time" in busy["message"] and "fork" in crowded["stderr"]
    assert (fed["exit_code"], cut["stdout"], cut["truncated"], narrow["stdout"]) == (0, "0123", True, "1\n")
    assert missing["status"] == "failed_to_start" and "error" not in missing


def test_a_job_has_its_own_disk_limits(default_host):
    need(default_host.can(Ability.KERNEL_DISK_LIMITS), "disk limits that the kernel keeps")
    fill, litter = "head -c 40M /dev/zero > a", "seq 3000 | xargs touch"
    jobs = [{"command": fill, "disk": "32M"}, {"command": litter, "inodes": 1000}, {"command": fill}]
    assert ["No space left" in report["stderr"] for report in batch(default_host, jobs)] == [
        True,
        True,
        False,
    ]


def test_each_job_has_its_own_overlay_of_a_project(default_host):
    project = default_host.tree({"a": "real\n", "b": "", ".env": "A=1"})
    jobs = [{"command": "cat a; rm b", "files": {"a": "patched\n"}}, {"command": "cat a; ls -A"}]
    changed, plain = batch(default_host, jobs, "--project", project, "-j", "1")
    assert outputs([changed, plain]) == ["patched\n", "real\na\nb\n"]
    assert (changed["changed_files"], changed["deleted_files"]) == (["a"], ["b"])


def test_a_bad_line_gets_a_report_with_its_number_and_the_rest_go_on(default_host):
    good = {"command": ["true"]}
    bad = {
        "it is not JSON": '{"code": "print(1)"',
        "it is not a JSON object": "[1]",
        "give either code or command": {"id": "empty"},
        "either code or command": {**good, "code": ""},
        "put your own under meta": {**good, "tiemout": 1},
        "invalid timeout": {**good, "timeout": "soon"},
        "invalid memory": {**good, "memory": -1},
        "name a program": {"command": []},
        "choose python, javascript or bash": {"code": "", "lang": "cobol"},
        "invalid args": {**good, "args": "a b"},
        "not valid base64": {**good, "stdin": {"base64": "!"}},
        '"../a" is not a file within the working folder': {**good, "files": {"../a": ""}},
        '"/etc/a" is not a file within the working folder': {**good, "files": {"/etc/a": ""}},
        "invalid env": {**good, "env": {"A=B": ""}},
        "raise --memory-budget": {**good, "memory": "2G"},
        "a/b": {**good, "files": {"a": "", "a/b": ""}},
    }
    path = default_host.file("jobs.jsonl", lines_of(good, "", *bad.values()).encode() + b'"caf\xe9"\n')
    path.write_bytes(path.read_bytes() + lines_of(good).encode())
    done = default_host.run("--batch", path, "--memory-budget", "1G")
    first, *refused, last = reports_in(done.stdout)
    for number, (words, report) in enumerate(zip([*bad, "not UTF-8"], refused, strict=True), 3):
        assert report["error"].startswith(f"line {number}: ") and words in report["error"]
        assert (report["status"], report["exit_code"]) == ("failed_to_start", None)
    assert (first["exit_code"], last["exit_code"], refused[2]["id"], done.returncode) == (0, 0, "empty", 125)
    assert f"{len(refused)} of {len(refused) + 2} jobs could not be run" in done.stderr


def test_a_line_without_end_is_refused_and_the_next_is_run(default_host):
    jobs = lines_of("x" * (65 << 20), {"command": "echo next"})
    long, short = reports_in(default_host.run("--batch", "-", input=jobs).stdout)
    assert (long["error"], short["stdout"]) == ("line 1: it is longer than 64M", "next\n")


SAVED = {
    "BOM": lambda text: text.encode("utf-8-sig"),
    "CRLF": lambda text: text.replace("\n", "\r\n").encode(),
    "CR": lambda text: text.replace("\n", "\r").encode(),
    "CR CR LF": lambda text: text.replace("\n", "\r\r\n").encode(),
    "blank lines": lambda text: ("\n" + text.replace("\n", "\n\n \t\n")).encode(),
    "indented": lambda text: text.replace("\n", " \n\t").encode(),
    "no last line end": lambda text: text.rstrip().encode(),
    "joined files": lambda text: b"".join(f"{line}\n".encode("utf-8-sig") for line in text.split("\n")),
    "Ctrl-Z": lambda text: text.encode() + b"\x1a",
    "UTF-16": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "UTF-16 BE": lambda text: ("\ufeff" + text).encode("utf-16-be"),
    "UTF-16 without a mark": lambda text: text.encode("utf-16-le"),
    "escaped": lambda text: lines_of(*map(json.loads, text.rstrip().split("\n"))).encode(),
}


@pytest.mark.parametrize("form", SAVED)
def test_the_way_of_saving_makes_no_difference(default_host, form):
    # The long one has a character astride each boundary between reads.
    texts = {"é": "é\u2028\x85\r\n", "long": "x🙂" * 40_000, "last": ""}
    jobs = [
        json.dumps({"id": name, "command": ["cat"], "stdin": it}, ensure_ascii=False)
        for name, it in texts.items()
    ]
    printed = default_host.output("--batch", default_host.file("JOBS (1).TXT", SAVED[form](lines_of(*jobs))))
    assert {report["id"]: report["stdout"] for report in reports_in(printed)} == texts


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"], ids=ascii)
def test_line_numbers_are_those_of_an_editor(default_host, end):
    done = default_host.run("--batch", "-", input=end.join(["", "{}", "", "", "{}"]))
    assert [report["line"] for report in reports_in(done.stdout)] == [2, 5]


def test_an_empty_batch_succeeds_in_silence(default_host):
    done = default_host.run("--batch", default_host.file("jobs.jsonl", "\ufeff\r\n"))
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")


def test_reports_stream_out_as_jobs_end_and_no_job_takes_the_batchs_stdin(default_host):
    gate = default_host.folder()
    with streaming(default_host, "-j", "2", "--mount", f"{gate}:/gate") as process:
        send(
            process,
            {"id": "slow", "command": "cat; until [ -e /gate/open ]; do sleep 0.02; done", "timeout": 60},
        )
        for name in ("a", "b"):
            send(process, {"id": name, "command": ["cat"]})
            assert receive(process)["id"] == name
        (gate / "open").touch()
        [slow] = reports_in(process.communicate()[0])
        assert (slow["id"], slow["exit_code"], slow["stdout"], process.returncode) == ("slow", 0, "", 0)


@pytest.mark.parametrize(
    ("options", "memory", "most"),
    [
        (["-j", "3"], "64M", 3),
        (["-j", "8", "--memory-budget", "256M"], "100M", 2),
        (["-j", "8", "--memory-budget", "512M"], None, 2),
    ],
)
def test_as_many_run_at_once_as_the_width_and_the_budget_allow(default_host, options, memory, most):
    nap = Nap()
    with streaming(default_host, *options) as process:
        # A bad line is answered once the one before it has started, so its report shows how far the batch is.
        job = {"command": nap.command.split(), "memory": memory, "timeout": 0}
        send(process, *[job, "{}"] * (most + 2))
        assert [receive(process)["line"] for _ in range(most)] == list(range(2, 2 * most + 1, 2))
        wait_for(lambda: nap.count() == most, "the jobs")
        process.terminate()
        assert process.communicate()[0] == b""


def test_the_next_sandbox_is_started_ahead_and_its_job_waits_for_its_turn(default_host):
    gate = default_host.folder()
    first = {"command": "until [ -e /gate/open ]; do sleep 0.02; done; touch /gate/first", "timeout": 60}
    second = {"code": "import os; print(sorted(os.listdir('/gate')))"}
    with (
        Host(default_host.variant) as host,
        streaming(host, "-j", "1", "--mount", f"{gate}:/gate:rw") as process,
    ):
        send(process, first, second, second)
        wait_for(lambda: len(host.scratch_folders()) == 2, "both sandboxes")
        wait_for(lambda: all(host.agent(folder.name) for folder in host.scratch_folders()), "their agents")
        (gate / "open").touch()
        assert outputs(reports_in(process.communicate()[0])) == ["", *["['first', 'open']\n"] * 2]
        assert host.leftovers() == {}


def test_a_job_has_no_process_left_when_its_report_comes(default_host):
    nap = Nap()
    with streaming(default_host) as process:
        send(process, {"command": f"setsid {nap} & until grep -qs '^sleep' /proc/$!/comm; do :; done"})
        assert (receive(process)["exit_code"], nap.count()) == (0, 0)


def workers_of(process: subprocess.Popen) -> list[int]:
    return [pid for pid in processes.pids() if f"\nPPid:\t{process.pid}\n" in processes.read(pid, "status")]


def test_a_killed_worker_costs_only_its_own_job(default_host):
    nap = Nap()
    with Host(default_host.variant) as host, streaming(host, "-j", "1") as process:
        send(process, {"command": nap.command, "timeout": 0})
        wait_for(nap.count, "the job")
        [worker] = workers_of(process)
        os.kill(worker, signal.SIGKILL)
        assert receive(process)["error"] == "line 1: the process that ran it was killed"
        send(process, {"command": "echo next"})
        assert outputs(reports_in(process.communicate()[0])) == ["next\n"]
        assert host.leftovers() == {}


@pytest.mark.parametrize("network", ["none", "public"])
def test_a_worker_keeps_no_descriptor_of_its_earlier_jobs(default_host, network):
    def most_descriptors() -> int:
        return max(len(os.listdir(f"/proc/{worker}/fd")) for worker in workers_of(process))

    with streaming(default_host, "-j", "1", "--net", network) as process:
        for _ in range(12):
            send(process, {"command": ["cat"], "stdin": "in", "files": {"a": ""}})
            assert receive(process)["stdout"] == "in"
        # The standard three, the batch's socket, and a pair that Tokio keeps.
        wait_for(lambda: most_descriptors() <= 6, "the workers to close their descriptors")


def test_jobs_that_wait_for_memory_all_run_in_the_end(default_host):
    jobs = [{"command": ["true"], "memory": size} for size in ("64M", "256M", "64M", "200M", "64M")]
    assert [it["exit_code"] for it in batch(default_host, jobs, "-j", "4", "--memory-budget", "256M")] == [
        0
    ] * 5


def test_neither_memory_nor_descriptors_grow_with_the_batch(default_host):
    def after(count: int) -> tuple[int, int]:
        for _ in range(count):
            send(process, {"command": "head -c 200000 /dev/zero | tr '\\0' x", "meta": "x" * 200_000})
            assert reader.readline().endswith(b"}\n")
        with open(f"/proc/{process.pid}/status") as status:
            memory = next(int(line.split()[1]) << 10 for line in status if line.startswith("RssAnon"))
        return memory, len(os.listdir(f"/proc/{process.pid}/fd"))

    with streaming(default_host) as process, open(process.stdout.fileno(), "rb", closefd=False) as reader:
        (memory, descriptors), (later_memory, later_descriptors) = after(5), after(40)
    assert later_memory - memory < 3 << 20 and later_descriptors <= descriptors + 1


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL], ids=lambda it: it.name)
def test_an_interrupt_keeps_the_finished_reports_and_ends_the_other_jobs(default_host, number):
    nap, results = Nap(), default_host.folder() / "reports.jsonl"
    stubborn = {"command": f"trap '' INT TERM QUIT; {nap}", "timeout": 0}
    jobs = default_host.file("jobs.jsonl", lines_of(*[{"command": "echo done"}] * 2, *[stubborn] * 4))
    with Host(default_host.variant) as host, results.open("w") as stdout:
        with host.running(
            ["run", "--batch", jobs, "-j", "2"], stdout=stdout, start_new_session=True
        ) as process:
            wait_for(lambda: nap.count() == 2, "the jobs")
            os.killpg(process.pid, number)
            assert process.wait(60) == (-number if number == signal.SIGKILL else 128 + number)
        assert outputs(reports_in(results.read_text())) == ["done\n"] * 2
        wait_for(lambda: not host.leftovers(), "the jobs' end", 60 if number == signal.SIGKILL else 0)


def test_an_interrupt_is_heard_while_nobody_reads_the_reports(default_host):
    with streaming(default_host) as process:
        send(process, {"command": "seq 100000"})
        assert process.stdout.read(1) == b"{"
        process.send_signal(signal.SIGINT)
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(0.5)
        process.send_signal(signal.SIGINT)
        assert process.wait(20) in (130, -signal.SIGINT)


def test_a_closed_stdout_ends_the_batch_quietly(default_host):
    nap = Nap()
    with streaming(default_host, "-j", "2") as process:
        send(process, {"command": nap.command, "timeout": 0})
        wait_for(nap.count, "the job")
        process.stdout.close()
        send(process, {"command": ["true"]})
        assert (process.wait(60), nap.count(), process.stderr.read()) == (141, 0, b"")


def test_a_full_disk_under_the_reports_is_an_error(default_host):
    with open("/dev/full", "w") as full:
        done = default_host.run("--batch", "-", input=lines_of({"command": ["true"]}), stdout=full)
    assert done.returncode == 125 and "no space left" in done.stderr.lower()


def test_a_terminal_gets_a_bar_and_a_summary_and_the_reports_stay_clean(default_host):
    jobs = [
        *[{"command": "true"}] * 2,
        {"command": "false"},
        {"command": "sleep 300", "timeout": 0.2},
        "",
        "{}",
    ]
    ours, theirs = pty.openpty()
    fcntl.ioctl(ours, termios.TIOCSWINSZ, bytes([24, 0, 120, 0, 0, 0, 0, 0]))
    with open(ours, "rb", 0) as terminal:
        with open(theirs, "wb") as stderr:
            path = default_host.file("jobs.jsonl", lines_of(*jobs))
            done = default_host.run("--batch", path, stderr=stderr, env={"TERM": "xterm"})
        shown = b""
        with contextlib.suppress(OSError):
            while more := terminal.read(4096):
                shown += more
    assert len(reports_in(done.stdout)) == 5 and b" 0/5 " in shown
    assert re.search(rb"5 jobs in [\d.]+s: 2 passed, 1 failed, 1 timed out, 1 could not be run\r\n$", shown)


def test_options_that_make_no_sense_for_a_batch_are_refused(default_host):
    folder = default_host.tree({"jobs": ""})
    for options, words in [
        (["--batch", "missing"], "check the path given to --batch"),
        (["--batch", "."], "is a folder"),
        (["--batch", "jobs", "-c", "1"], "--batch"),
        (["--batch", "jobs", "--out", "out"], "--out"),
        (["--batch", "jobs", "--project", ".", "--diff", "p"], "--diff"),
        (["--batch", "jobs", "-j", "0"], "--jobs"),
        (["-j", "2", "--", "true"], "--batch"),
    ]:
        assert words in default_host.refusal(*options, cwd=folder)
