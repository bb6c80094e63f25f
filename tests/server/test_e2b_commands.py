"""E2B's commands and terminals, their users, and `sudo`."""

import asyncio
import hashlib
import random
import sys

import pytest
from e2b import (
    AsyncSandbox,
    AuthenticationException,
    CommandExitException,
    InvalidArgumentException,
    NotFoundException,
    PtySize,
    Sandbox,
    SandboxException,
    SandboxNotRunningException,
    TimeoutException,
)

from harness import Ability, Host, Nap, need, variant, wait_for
from harness.e2b_sdk import HOME, E2b, failure, output, until
from harness.server import Server

# Each command waits for as long as the first holds the lock, so a slow machine cannot fail this.
CROWD = """
import asyncio
from e2b import AsyncSandbox

async def main():
    sbx, held = await AsyncSandbox.create(allow_internet_access=False), asyncio.Event()
    def start(text, **options):
        return sbx.commands.run(text, background=True, shell=["/bin/sh", "-c"], **options)
    holder = await start("flock gate sh -c 'echo held; cat'", stdin=True, on_stdout=lambda _: held.set())
    await held.wait()
    handles = await asyncio.gather(*(start(f"exec flock -s gate echo {n}") for n in range(300)))
    print(len(await sbx.commands.list()), bool(await AsyncSandbox.list().next_items()))
    await holder.close_stdin()
    print(*[(await handle.wait()).stdout for handle in handles])

asyncio.run(main())
"""


def read_until(handle, text: bytes) -> None:
    shown = b""
    assert any(text in (shown := shown + chunk) for _, _, chunk in handle), shown


def test_output_and_the_ending_are_reported_as_they_were(sandbox):
    pieces, errors = [], []
    script = r"printf 'a\n\nb\r\nc\303'; sleep 0.05; printf '\251'; printf oops >&2 # comment"
    done = sandbox.commands.run(script, on_stdout=pieces.append, on_stderr=errors.append)
    assert (done.stdout, done.stderr, done.exit_code, done.error) == ("a\n\nb\r\ncé", "oops", 0, None)
    assert ("".join(pieces), errors) == (done.stdout, ["oops"])
    failed = failure(sandbox, "seq 300000; seq 30000 >&2; exit 3")
    assert (failed.exit_code, failed.error) == (3, "exit status 3")
    assert (failed.stdout.split(), failed.stderr.count("\n")) == ([*map(str, range(1, 300001))], 30000)
    killed = failure(sandbox, "kill -KILL $$")
    assert (killed.exit_code, killed.error) == (-1, "signal: killed")
    assert failure(sandbox, "echo 'unclosed").exit_code == 2
    assert output(sandbox, "echo $0", shell=["/bin/sh", "-c"]) == "/bin/sh\n"


def test_a_command_may_be_longer_than_one_argument(sandbox):
    assert output(sandbox, f"wc -c <<END\n{'x' * 300_000}\nEND") == "300001\n"


def test_a_command_starts_at_home_with_the_sandboxs_variables_under_its_own(e2b):
    sbx = e2b.create(envs={"A": "é $x", "B": "of the sandbox"})
    assert output(sbx, 'echo "$A, $B"', envs={"B": "of the call"}) == "é $x, of the call\n"
    assert output(sbx, "echo $B $USER $LOGNAME $HOME $PWD") == f"of the sandbox user user {HOME} {HOME}\n"
    assert output(sbx, "echo $E2B_SANDBOX $E2B_SANDBOX_ID $E2B_TEMPLATE_ID; mkdir d; ls").split() == [
        *("true", sbx.sandbox_id, "base", "d")
    ]
    assert [output(sbx, "pwd", cwd=cwd) for cwd in ("/tmp", "d", "~/d")] == ["/tmp\n", *[f"{HOME}/d\n"] * 2]
    with pytest.raises(InvalidArgumentException, match="/nowhere"):
        output(sbx, "pwd", cwd="/nowhere")


def test_a_command_ends_with_its_main_process_and_its_jobs_live_on(sandbox):
    assert output(sandbox, "(until [ -e go ]; do sleep 0.01; done; echo late; touch ok) & echo up") == "up\n"
    output(sandbox, "touch go; until [ -e ok ]; do sleep 0.01; done")


def test_a_kill_and_a_timeout_end_the_whole_tree(sandbox):
    nap = Nap()
    script = f"echo $$; setsid {nap} & {nap}"
    handle = sandbox.commands.run(script, background=True, envs={"A": "b"}, cwd="/tmp")
    wait_for(lambda: nap.count() == 2)
    (listed,) = sandbox.commands.list()
    assert (listed.pid, listed.cmd, listed.args) == (handle.pid, "/bin/bash", ["-l", "-c", script])
    assert (listed.envs, listed.cwd) == ({"A": "b"}, "/tmp")
    assert handle.kill()
    with pytest.raises(CommandExitException) as caught:
        handle.wait()
    assert (caught.value.exit_code, caught.value.stdout) == (-1, f"{handle.pid}\n")
    assert (sandbox.commands.list(), sandbox.commands.kill(handle.pid)) == ([], False)
    with pytest.raises(TimeoutException, match="exceeding 'timeout'"):
        output(sandbox, script, timeout=1)
    wait_for(lambda: not nap.count())


def test_stdin_is_closed_unless_asked_for_and_takes_any_amount(sandbox):
    assert output(sandbox, "cat") == ""
    data = random.randbytes(8 << 20)
    handle = sandbox.commands.run("sha256sum", background=True, stdin=True)
    handle.send_stdin(data[: 5 << 20])
    sandbox.commands.stream_input(handle.pid, [data[5 << 20 : 6 << 20], b"", data[6 << 20 :]])
    handle.close_stdin()
    assert handle.wait().stdout.split()[0] == hashlib.sha256(data).hexdigest()
    deaf = sandbox.commands.run(str(Nap()), background=True, stdin=True)
    for _ in range(2):
        sandbox.commands.close_stdin(deaf.pid)
    for send in (sandbox.commands.send_stdin, sandbox.pty.send_stdin):
        with pytest.raises(SandboxException, match=r"(?i)internal"):
            send(deaf.pid, b"a")


def test_a_command_outlives_its_readers_and_a_new_one_gets_only_new_output(sandbox):
    first = sandbox.commands.run("echo old; read a; echo $a", background=True, stdin=True)
    assert next(iter(first))[0] == "old\n"
    first.disconnect()
    with pytest.raises(TimeoutException):
        sandbox.commands.connect(first.pid, timeout=0.3).wait()
    readers = [sandbox.commands.connect(first.pid) for _ in range(2)]
    first.send_stdin("new\n")
    assert [reader.wait().stdout for reader in readers] == ["new\n"] * 2
    assert sandbox.commands.connect(first.pid).wait().exit_code == 0
    for call in (sandbox.commands.connect, sandbox.commands.close_stdin, sandbox.pty.connect):
        with pytest.raises(NotFoundException):
            call(999_999)


def test_a_new_reader_misses_nothing_that_follows_output_which_nobody_read(sandbox):
    script = "read a; echo unread; touch said; read a; echo $a"
    first = sandbox.commands.run(script, background=True, stdin=True)
    first.disconnect()
    first.send_stdin("\n")
    wait_for(lambda: sandbox.files.exists("said"))
    second = sandbox.commands.connect(first.pid)
    second.send_stdin("new\n")
    assert second.wait().stdout == "new\n"


@pytest.mark.long
def test_a_reader_that_stalls_is_dropped_with_an_error_and_holds_nobody_up(sandbox):
    size = 32 << 20
    stalled = sandbox.commands.run(f"read a; head -c {size} /dev/zero", background=True, stdin=True)
    reader = sandbox.commands.connect(stalled.pid)
    stalled.send_stdin("\n")
    assert len(reader.wait().stdout) == size
    with pytest.raises(SandboxException, match=r"^cannot follow .* this reader took nothing"):
        stalled.wait()


def test_a_terminal_has_a_size_and_variables_and_can_be_joined_and_killed(e2b):
    pty, nap = e2b.create(envs={"A": "given"}).pty, Nap()
    first = pty.create(PtySize(rows=24, cols=80), cwd="/tmp", envs={"B": "own"})
    pty.send_stdin(first.pid, b"echo $(stty size) $TERM $A $B $PWD\n")
    read_until(first, b"24 80 xterm-256color given own /tmp\r\n")
    first.disconnect()
    second = pty.connect(first.pid)
    pty.resize(first.pid, PtySize(rows=50, cols=132))
    pty.stream_input(first.pid, ["stty ", f"size; {nap}\n"])
    wait_for(nap.count)
    pty.send_stdin(first.pid, b"\x03")
    wait_for(lambda: not nap.count())
    read_until(second, b"50 132\r\n")
    assert (pty.kill(first.pid), pty.kill(999_999)) == (True, False)
    with pytest.raises(CommandExitException, match="code -1"):
        second.wait()


@pytest.mark.every_backend
def test_any_user_of_the_sandbox_runs_commands_and_owns_files(e2b, sandbox):
    need(e2b.server.host.can(Ability.MANY_IDS), "subordinate ids")
    assert output(sandbox, "echo $(id -u) $USER $HOME $PWD", user="root") == "0 root /root /root\n"
    for call in (sandbox.commands.run, sandbox.files.read, sandbox.files.exists):
        with pytest.raises(AuthenticationException, match="ada"):
            call("id", user="ada")
    accounts = "echo ada:x:1234:1235::/home/ada:/bin/sh >> /etc/passwd; echo crew:x:1235: >> /etc/group"
    output(sandbox, f"{accounts}; install -d -o ada /home/ada", user="root")
    assert sandbox.files.write("d/a", "", user="ada").path == "/home/ada/d/a"
    assert output(sandbox, "stat -c %U:%G d d/a; id -u", user="ada") == "ada:crew\nada:crew\n1234\n"
    terminal = sandbox.pty.create(PtySize(24, 80), user="ada")
    sandbox.pty.send_stdin(terminal.pid, b"echo $(whoami):$PWD\n")
    read_until(terminal, b"ada:/home/ada\r\n")


@pytest.mark.every_backend
def test_sudo_needs_no_password(e2b, sandbox):
    need(e2b.server.host.can(Ability.MANY_IDS), "subordinate ids")
    assert "Permission denied" in failure(sandbox, "touch /etc/note").stderr
    for script, expected in [
        ("echo a | sudo tee /etc/note; stat -c %U /etc/note", "a root"),
        ("cd /tmp; sudo -n -H sh -c 'echo $HOME $PWD $SUDO_USER'", "/root /tmp user"),
        ("sudo -u nobody whoami; sudo sudo -u user whoami", "nobody user"),
        ("export A=a; sudo sh -c 'echo ${A-none}'; sudo -E printenv A; sudo B=b printenv B", "none a b"),
        ("sudo -i pwd; sudo -s whoami; echo whoami | sudo -s", "/root root root"),
        ("sudo -- sh -c 'echo e >&2; exit 7' 2> err; echo $?; cat err", "7 e"),
        ("sudo no-such-program 2>&1 | grep -c no-such-program", "1"),
    ]:
        assert output(sandbox, script).split() == expected.split(), script
    nap = Nap()
    handle = sandbox.commands.run(f"sudo sh -c 'setsid {nap} & {nap}'; true", background=True)
    wait_for(lambda: nap.count() == 2)
    handle.kill()
    wait_for(lambda: not nap.count())


def test_sudo_in_a_terminal_takes_keys_and_interrupts(e2b, sandbox):
    need(e2b.server.host.can(Ability.MANY_IDS), "subordinate ids")
    terminal, nap = sandbox.pty.create(PtySize(24, 80)), Nap()
    sandbox.pty.send_stdin(terminal.pid, f"sudo {nap}\n".encode())
    wait_for(nap.count)
    sandbox.pty.send_stdin(terminal.pid, b"\x03")
    wait_for(lambda: not nap.count())
    sandbox.pty.send_stdin(terminal.pid, b"sudo -i\n")
    read_until(terminal, b"root@")
    sandbox.pty.send_stdin(terminal.pid, b"echo $(whoami) $(stty size)\n")
    read_until(terminal, b"root 24 80\r\n")


def test_what_sudo_leaves_in_the_background_lives_on_but_dies_with_its_command(sandbox):
    kept, doomed = Nap(), Nap()
    output(sandbox, f"sudo sh -c '{kept} &'")
    wait_for(kept.count)
    handle = sandbox.commands.run(f"sudo sh -c '{doomed} &'; {doomed}", background=True)
    wait_for(lambda: doomed.count() == 2)
    assert handle.kill()
    wait_for(lambda: not doomed.count())
    assert kept.count() == 1


def test_what_sudo_started_dies_with_the_first_command_and_not_with_a_later_one(e2b):
    sandbox, doomed, kept = e2b.create(), Nap(), Nap()
    first = sandbox.commands.run(f"sudo sh -c '{doomed} &'; {doomed}", background=True)
    wait_for(lambda: doomed.count() == 2)
    output(sandbox, f"sudo sh -c '{kept} &'")
    wait_for(kept.count)
    assert first.kill()
    wait_for(lambda: not doomed.count())
    assert kept.count() == 1


def test_a_sandbox_of_another_dialect_has_no_sudo(e2b, sbx):
    assert failure(Sandbox.connect(sbx.id), "sudo -n touch /etc/note").exit_code in (1, 127)


def test_with_one_id_other_users_are_refused_and_sudo_changes_nobody():
    with Host(variant("native-user")) as host, Server(host) as server, E2b(server) as e2b:
        sbx = e2b.create()
        assert output(sbx, "whoami; sudo whoami") == "user\nuser\n"
        with pytest.raises((SandboxException, AuthenticationException), match=r"root.*subordinate"):
            output(sbx, "true", user="root")


def test_git_calls_work(sandbox):
    need("git")
    git, work, copy = sandbox.git, f"{HOME}/work", f"{HOME}/copy"
    git.configure_user("Ada", "ada@example.com")
    git.init("/tmp/origin", bare=True, initial_branch="main")
    git.init(work, initial_branch="main")
    sandbox.files.write(f"{work}/a", "text")
    assert not git.status(work).is_clean
    git.add(work)
    git.commit(work, "first")
    git.remote_add(work, "origin", "/tmp/origin")
    git.push(work, "origin", "main")
    git.clone("/tmp/origin", copy)
    git.create_branch(copy, "side")
    assert (git.branches(copy).branches, sandbox.files.read(f"{copy}/a")) == (["main", "side"], "text")


def test_the_async_sdk_streams_commands_and_terminals(e2b):
    async def main():
        sbx, shown, screen = await e2b.create(kind=AsyncSandbox), [], bytearray()
        handle = await sbx.commands.run("cat", background=True, stdin=True, on_stdout=shown.append)
        async with sbx.commands.stream_input(handle.pid) as keys:
            await keys.send("one")
            await until(lambda: shown == ["one"])
            await keys.send("two")
        await handle.close_stdin()
        assert (await handle.wait()).stdout == "onetwo"
        terminal = await sbx.pty.create(PtySize(24, 80), screen.extend)
        await sbx.pty.send_stdin(terminal.pid, b"echo $((6 * 7))x; exit\n")
        assert (await terminal.wait()).exit_code == 0 and b"42x" in screen
        cut = await sbx.commands.run(str(Nap()), background=True)
        await sbx.kill()
        with pytest.raises(SandboxNotRunningException):
            await cut.wait()

    asyncio.run(main())


def test_300_commands_of_one_client_overlap_and_a_listing_answers_meanwhile(e2b):
    # The SDK reads its limit on connections when it is imported, so this takes a program of its own.
    variables = {name: value for name, value in e2b.server.env.items() if name.startswith("E2B_")}
    done = e2b.server.host.outside([sys.executable, "-c", CROWD], variables)
    assert (done.returncode, done.stdout.split()) == (0, ["301", "True", *map(str, range(300))]), done.stderr
