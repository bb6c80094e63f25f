"""Shells and commands through OpenSSH's client."""

import fcntl
import os
import random
import select
import struct
import termios

import pytest

from harness import Ability, Nap, need, sized, wait_for

pytestmark = pytest.mark.one_user


def test_a_command_has_its_streams_and_exit_code(any_ssh):
    content = random.Random(0).randbytes(sized(3, 100) << 20)
    done = any_ssh.call("ssh", any_ssh.host, "cat; echo said >&2; exit 7", input=content, text=False)
    assert (done.returncode, done.stdout == content, done.stderr) == (7, True, b"said\n")


def test_a_shell_has_a_terminal_with_size_and_signals(any_ssh):
    if not any_ssh.server.host.can(Ability.TERMINALS):
        assert "PTY allocation request failed" in any_ssh.call("ssh", "-tt", any_ssh.host, "true").stderr
        return
    ours, theirs = os.openpty()
    seen = bytearray()

    def shows(text: str) -> bool:
        while select.select([ours], [], [], 0)[0]:
            seen.extend(os.read(ours, 65536))
        return text.encode() in seen

    def type_until(keys: str, answer: str) -> None:
        os.write(ours, keys.encode())
        wait_for(lambda: shows(answer), answer)

    def resize(rows: int, columns: int) -> None:
        fcntl.ioctl(ours, termios.TIOCSWINSZ, struct.pack("4H", rows, columns, 0, 0))

    resize(33, 111)
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
    argv = [need("setsid"), "--ctty", *any_ssh.argv("ssh", any_ssh.host)]
    with any_ssh.client.start(argv, {"TERM": "vt220"}, **streams) as process:
        try:
            wait_for(lambda: shows("$ ") or shows("# "), "a prompt")
            type_until("echo $TERM $(stty size)\n", "vt220 33 111")
            resize(44, 122)
            type_until("until stty size | grep 122; do sleep 0.05; done\n", "44 122")
            type_until("sh -c 'echo $((6 * 7))x; exec sleep 300'\n", "42x")
            seen.clear()
            type_until("\x03", "$ ")
            type_until("echo code $?\n", "code 130")
            os.write(ours, b"exit 3\n")
            assert process.wait(60) == 3
        finally:
            process.kill()
            os.close(ours)
            os.close(theirs)


@pytest.mark.one_host
def test_how_a_command_ends_is_its_exit_code(any_ssh):
    codes = {line: any_ssh.call("ssh", any_ssh.host, line).returncode for line in ("kill $$", "nowhere")}
    assert codes == {"kill $$": 143, "nowhere": 127}
    assert any_ssh.output("ssh", "-T", any_ssh.host, input="echo $((6 * 7))\n") == "42\n"
    assert any_ssh.sh("head -c 1", input="a" * (4 << 20)) == "a"


@pytest.mark.one_host
def test_output_flows_while_input_waits(any_ssh):
    line = "head -c 16M /dev/zero; wc -c"
    assert any_ssh.sh(line, input=bytes(3 << 20), text=False) == bytes(16 << 20) + b"3145728\n"


@pytest.mark.one_host
def test_variables_pass_but_for_the_locale(any_ssh):
    options = ["-o", "SetEnv=A=1 LC_ALL=xx_XX.UTF-8"]
    assert any_ssh.sh("echo $A ${LC_ALL-none} ${SSH_AUTH_SOCK-none}", *options) == "1 none none\n"


def test_a_client_that_goes_hangs_up_but_spares_nohup(ssh):
    attached, detached = Nap(), Nap()
    with ssh.running("-tt", ssh.host, f"nohup {detached} > /dev/null 2>&1 & {attached}"):
        wait_for(lambda: attached.count() == detached.count() == 1)
    wait_for(lambda: attached.count() == 0)
    assert detached.count() == 1
    for line in ("yes; touch wrote", "echo y; cat; touch read"):
        with ssh.running(ssh.host, line) as process:
            assert process.stdout.readline() == b"y\n"
    wait_for(lambda: ssh.inside("ls").split() == ["read", "wrote"])


def test_one_connection_carries_many_commands_and_a_stalled_one_stops_no_other(ssh):
    shared = ["-S", ssh.client.folder() / "control"]
    with (
        ssh.connected("-M", *shared),
        open("/dev/zero") as endless,
        ssh.running(*shared, ssh.host, "echo; yes", stdin=endless) as stalled,
    ):
        stalled.stdout.readline()
        options = [*shared, "-o", "ProxyCommand=false"]
        assert [ssh.sh(f"echo {number}", *options) for number in range(3)] == ["0\n", "1\n", "2\n"]


def test_a_user_can_be_named(bare):
    assert bare.sh("id -un; id -Gn; pwd") == "app\napp staff\n/home/app\n"
    assert bare.sh("id -un; echo $HOME", "-l", "root") == "root\n/root\n"
    done = bare.call("ssh", f"absent@{bare.host}", "true")
    assert (done.returncode, "the sandbox has no such user" in done.stderr) == (255, True), done.stderr


def test_a_connection_starts_a_sandbox_and_ends_when_it_stops(ssh):
    ssh.server.output("stop", ssh.name)
    with ssh.running("-N", ssh.host) as process:
        wait_for(lambda: ssh.server.state(ssh.name) == "running")
        with ssh.connected() as other:
            ssh.server.output("stop", ssh.name)
            assert (process.wait(60), other.wait(60)) == (255, 255)
            assert b"the sandbox stopped" in process.stderr.read()
    assert ssh.server.state(ssh.name) == "stopped"
