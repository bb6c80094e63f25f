"""`run -t`, and Ctrl-C without it."""

import contextlib
import signal
import subprocess
import termios
import time

import pytest

from harness import Ability, wait_for
from harness.terminal import Terminal

CTRL_C, CTRL_Z = "\x03", "\x1a"


@pytest.mark.one_user
def test_a_shell_has_a_terminal_with_job_control_that_follows_the_size_of_ours(host):
    if not host.can(Ability.TERMINALS):
        assert "terminals" in host.run("-t", "--", "true").stderr
        return
    with contextlib.closing(Terminal(host, "run", "-t", "-e", "PS1=>>>", "--", "bash", "--norc")) as terminal:
        wait_for(lambda: terminal.shows(">>>"), "the prompt")
        terminal.type("echo $TERM $(stty size)\r", "xterm 33 111")
        terminal.type("sh -c 'echo $((6 * 7)); exec cat'\r", "42")
        terminal.type(CTRL_Z, "Stopped")
        terminal.type("fg\r", "exec cat")
        terminal.type(CTRL_C, ">>>")
        terminal.type(
            """sh -c 'trap "stty size; exit" WINCH; echo $((6 * 7)); while sleep 0.05; do :; done'\r""", "42"
        )
        terminal.resize(20, 70)
        wait_for(lambda: terminal.shows("20 70"), "the new size")
        terminal.type("exit 7\r", "exit")
        assert terminal.process.wait(60) == 7
        assert termios.tcgetattr(terminal.theirs) == terminal.modes


def test_our_terminal_is_put_back_after_a_timeout_and_after_a_signal(default_host):
    for options, code in [(["--timeout", "300ms"], 124), ([], 143)]:
        words = ["run", "-t", *options, "--", "sh", "-c", "echo up; exec cat"]
        with contextlib.closing(Terminal(default_host, *words)) as terminal:
            if not options:
                wait_for(lambda terminal=terminal: terminal.shows("up"))
                terminal.process.terminate()
            assert terminal.process.wait(60) == code
            assert termios.tcgetattr(terminal.theirs) == terminal.modes


@pytest.mark.parametrize("given", [None, "a\nb\n", "a\nb"])
def test_input_that_is_no_terminal_ends_as_with_ctrl_d(default_host, given):
    printed = default_host.output("-t", "--", "sh", "-c", "test -t 0 && echo =$(wc -c)", input=given)
    assert printed.endswith(f"={len(given or '')}\r\n")


def test_each_ctrl_c_is_passed_on_when_they_come_seconds_apart(default_host):
    code = "n=0; trap 'n=$((n + 1)); echo caught' INT; echo ready; while [ $n != 2 ]; do sleep 0.05; done; :"
    with default_host.running(
        ["run", "--timeout", "60", "--", "sh", "-c", code], stdin=subprocess.PIPE
    ) as run:
        assert run.stdout.readline() == b"ready\n"
        run.send_signal(signal.SIGINT)
        assert run.stdout.readline() == b"caught\n"
        # The time between the two is what is tested.
        time.sleep(2)
        run.send_signal(signal.SIGINT)
        assert (run.stdout.read(), run.wait(60)) == (b"caught\n", 0)
