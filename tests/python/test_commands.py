"""Commands: waited for, streamed, in the background, and with a terminal."""

import pickle
import signal
from pathlib import PurePosixPath

import pytest

import arenite
from arenite import Sandbox
from harness import Nap, need, wait_for


def test_a_command_gives_what_subprocess_would(box):
    done = box.exec("echo $A; pwd; cat; printf '\\377' >&2; exit 3", env={"A": "é"}, cwd="/tmp", input="in")
    assert (done.stdout, done.stderr, done.stderr_bytes) == ("é\n/tmp\nin", "\ufffd", b"\xff")
    assert (done.returncode, done.exit_code, done.status, done.ok) == (3, 3, "completed", False)
    assert box.exec(["echo", "$A; b", PurePosixPath("/c")]).stdout == "$A; b /c\n"
    assert box.exec("echo a; echo b >&2; echo c", merge_stderr=True).stdout == "a\nb\nc\n"
    assert box.exec("cat", input="").stdout == ""
    killed = box.exec("kill -TERM $$")
    assert (killed.returncode, killed.exit_code, killed.report.signal) == (143, None, 15)


def test_input_may_be_larger_than_the_pipes_or_go_unread(box):
    content = bytes(range(256)) * 8000
    assert box.exec("cat", input=content).stdout_bytes == content
    assert box.exec("echo done", input=content).stdout == "done\n"
    assert box.exec("exec <&-; sleep 0.05; echo done", input=content).stdout == "done\n"
    assert box.exec("exec 3<&0; sleep 600 <&3 >&- 2>&- & echo done", input=content).stdout == "done\n"


def test_failures_are_typed_and_carry_the_output(box):
    assert box.exec("true", check=True).ok
    with pytest.raises(arenite.CommandError, match=r"exited with code 2\n\\x1b\[31mwhy") as failed:
        box.exec(r"echo out; printf '\033[31mwhy' >&2; exit 2", check=True)
    assert pickle.loads(pickle.dumps(failed.value)).result.stdout == "out\n"
    with pytest.raises(arenite.CommandTimeoutError, match="longer timeout") as late:
        box.exec("sleep 600", timeout="50ms")
    assert isinstance(late.value, TimeoutError) and late.value.result.returncode == 124
    with pytest.raises(arenite.CommandStartError, match="no such program"):
        box.exec(["no-such-program"])
    with pytest.raises(arenite.CommandStartError, match="no such program"):
        box.spawn(["no-such-program"])


def test_running_out_of_memory_says_what_to_change(server):
    need(server.host.has_cgroups, "cgroups")
    with Sandbox.create(memory="32M") as box, pytest.raises(arenite.CommandError, match="its option memory"):
        box.exec("head -c 200M /dev/zero | tail", check=True)


@pytest.mark.parametrize("timeout", [0, -1, "soon", "5 parsecs", float("inf"), float("nan"), True])
def test_a_timeout_that_could_mean_none_is_refused(box, timeout):
    with pytest.raises(arenite.InvalidRequestError, match="invalid timeout"):
        box.exec("true", timeout=timeout)


def test_output_streams_whole_while_the_result_keeps_only_so_much(box):
    pieces = []
    done = box.exec(
        r"printf 'a\303'; sleep 0.05; printf '\251'; seq 9999", on_output=pieces.append, max_output=4
    )
    assert "".join(piece.text for piece in pieces).split() == ["aé1", *map(str, range(2, 10_000))]
    assert (done.stdout, done.truncated) == ("aé1", True)


def test_an_error_in_the_callback_kills_the_command(box):
    nap = Nap()

    def give_up(_):
        wait_for(nap.count)
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        box.exec(f"setsid {nap} & echo started; wait", on_output=give_up)
    wait_for(lambda: not nap.count())


def test_a_background_command_is_found_again_by_another_client(box, client):
    started = box.spawn("read a; echo got $a; cat", stdin=True)
    assert started.poll() is None
    with pytest.raises(arenite.WaitTimeoutError, match="still running"):
        started.wait(0.02)
    started.write("one\n")
    with started.output() as output:
        first = next(output)
    again = client.sandboxes.connect(box.name).attach(started.id)
    assert [process.pid for process in box.processes(running=True)] == [again.pid] == [started.pid]
    again.write(b"two")
    again.close_stdin()
    assert "".join(piece.text for piece in again.output(after=first.sequence_number)) == "two"
    assert started.wait().stdout == started.wait(0).stdout == "got one\ntwo"
    assert started.poll() == 0
    started.kill()


def test_a_with_block_kills_a_background_command_and_signals_reach_it(box):
    nap = Nap()
    with box.spawn(str(nap)):
        wait_for(nap.count)
    wait_for(lambda: not nap.count())
    process = box.spawn(["sleep", "600"])
    process.send_signal(signal.SIGUSR1)
    assert process.wait().report.signal == signal.SIGUSR1


def test_a_terminal_has_a_size_takes_keys_and_shows_a_screen(box):
    assert box.exec("stty size", pty=(100, 30)).stdout == "30 100\r\n"
    with box.spawn("read _; stty size", pty=True) as process:
        process.resize(50, 10)
        process.write("\n")
        assert process.wait().stdout == "\r\n10 50\r\n"
        assert any("10 50" in str(frame.lines) for frame in process.screen(50, 10))
