"""On gvisor, a fork, a snapshot and a suspend carry every process."""

import contextlib
import os
import re
import socket
import subprocess
from collections.abc import Iterator
from pathlib import Path

import pytest

from harness import Host, gvisor, need, wait_for
from harness.cells import Notebook, until_output
from harness.disks import GVISOR, GVISOR_USER, MIB, DiskHost, Sandbox, error_of, refusal, variant_name
from harness.events import end_of, events
from harness.internet import WEB, Internet, Port
from harness.server import Server

# Evaluates each line that comes to port 7000, in one namespace. It has a thread for each connection.
EVALUATOR = """
import os, socket, sys, threading
names = {"os": os, "socket": socket}
def serve(peer):
    for line in peer.makefile():
        try:
            answer = eval(line, names)
        except OSError as error:
            answer = type(error).__name__
        peer.sendall(f"{answer}\\n".encode())
listener = socket.create_server(("0.0.0.0", 7000))
print("listening", flush=True)
while True:
    threading.Thread(target=serve, args=[listener.accept()[0]]).start()
"""
NO_POOL = ["--pool", "0"]
BOOT_ID = "cat /proc/sys/kernel/random/boot_id"


@pytest.fixture(scope="module")
def server() -> Iterator[Server]:
    with Host(GVISOR) as host:
        with Server(host, *NO_POOL) as running:
            yield running
        assert host.leftovers() == {}


@pytest.fixture(autouse=True)
def delete_sandboxes(request: pytest.FixtureRequest) -> Iterator[None]:
    """An idle gVisor takes CPU time."""
    shared = request.getfixturevalue("server") if "server" in request.fixturenames else None
    yield
    if shared:
        shared.delete_all()


def route(sandbox: Sandbox) -> str:
    return f"/arenite/v1/sandboxes/{sandbox.name}"


def logs(sandbox: Sandbox, command: str) -> str:
    return sandbox.server.output("logs", sandbox.name, command)


def start_evaluator(sandbox: Sandbox) -> str:
    command = sandbox.detach("python3", "-c", EVALUATOR)
    wait_for(lambda: logs(sandbox, command))
    return command


def evaluate(sandbox: Sandbox, *lines: str) -> list[str]:
    script = 'exec 3<>/dev/tcp/127.0.0.1/7000; for it; do echo "$it" >&3; read -r it <&3; echo "$it"; done'
    return sandbox.server.output("exec", sandbox.name, "--", "bash", "-ec", script, "-", *lines).splitlines()


def has_evaluator(sandbox: Sandbox) -> bool:
    return f":{7000:04X} " in sandbox.output("cat /proc/net/tcp")


def runs_runsc(host: Host) -> bool:
    return any("runsc" in line for line in host.processes().values())


def losses(sandbox: Sandbox) -> str:
    return "\n".join(sandbox.inspect()["not_carried"])


@contextlib.contextmanager
def forwarded(sandbox: Sandbox) -> Iterator[socket.socket]:
    """A connection from this machine to the evaluator."""
    with sandbox.server.host.running(["forward", sandbox.name, "0:7000"]) as forward:
        port = int(re.search(rb":(\d+) ->", forward.stdout.readline())[1])
        with socket.create_connection(("127.0.0.1", port), 60) as connection:
            yield connection


def ask(connection: socket.socket, line: str) -> str:
    connection.sendall(f"{line}\n".encode())
    return connection.makefile().readline().strip()


@pytest.mark.long
@pytest.mark.parametrize("variant", [GVISOR, GVISOR_USER], ids=variant_name)
def test_a_fork_goes_on_with_threads_terminals_sockets_files_and_logs(variant):
    with Host(variant) as host:
        with Server(host, *NO_POOL) as server:
            source = Sandbox.create(server, "--sudo")
            evaluator = start_evaluator(source)
            shell = {
                "cmd": "bash",
                "args": ["--norc"],
                "command_id": "shell",
                "pty": {"cols": 80, "rows": 24},
            }
            server.json("POST", f"{route(source)}/commands", shell)
            server.json("POST", f"{route(source)}/commands/shell/stdin", b"word=kept\n")
            evaluate(
                source,
                "(log := open('log', 'w', 1)).write('before ')",
                "log.flush()",
                "open('/dev/shm/note', 'w').write('in memory')",
                "(near := socket.create_connection(('127.0.0.1', 7000))).send(b'(n := 41)\\n')",
                "print('before', flush=True)",
            )

            fork = source.fork()
            assert losses(fork) == ""
            family = [source, fork, fork.fork()]
            secrets = set()
            for sandbox in family:
                name = sandbox.name
                # The thread at the other end of `near` answers.
                thread = ["near.recv(3)", "near.send(b'n + 1\\n')", "near.recv(3)"]
                assert evaluate(sandbox, *thread) == [r"b'41\n'", "6", r"b'42\n'"]
                writes = [f"print({name!r}, file=log)", f"print({name!r}, flush=True)"]
                secrets.add(evaluate(sandbox, *writes, "os.urandom(16).hex()")[-1])
                assert sandbox.output("cat log /dev/shm/note") == f"before {name}\nin memory"
                assert logs(sandbox, evaluator) == f"listening\nbefore\n{name}\n"
                server.json("POST", f"{route(sandbox)}/commands/shell/stdin", b"echo $word-$((6 * 7))\n")
                wait_for(lambda sandbox=sandbox: "kept-42" in logs(sandbox, "shell"))
            assert len(secrets) == len(family)

            assert fork.output("sudo id -u") == "0\n"
            with forwarded(fork) as connection:
                assert ask(connection, "n") == "41"
            evaluate(fork, "len(held := b'x' * (200 << 20))")
            used = [server.json("GET", f"{route(one)}/usage")["memory_bytes"] for one in (source, fork)]
            assert used[0] < 200 * MIB < used[1]
        assert host.leftovers() == {}


def test_the_streams_of_a_source_go_on_through_a_snapshot(server):
    source = Sandbox.create(server)
    start_evaluator(source)
    content = os.urandom(24 * MIB)
    half = len(content) // 2
    server.request("PUT", f"{route(source)}/content", content, path="/tmp/old")
    headers = {"Authorization": f"Bearer {server.token}"}
    with (
        server.host.running(
            ["exec", "-i", source.name, "--", "cat"], stdin=subprocess.PIPE, bufsize=0
        ) as cat,
        Notebook(source).stream(
            "import os, time\nprint(flush=True)\nwhile not os.path.exists('go'): time.sleep(0.05)\n6 * 7"
        ) as cell,
        forwarded(source) as connection,
        contextlib.closing(server.connection()) as download,
        contextlib.closing(server.connection()) as upload,
    ):
        cat.stdin.write(b"before\n")
        assert cat.stdout.readline() == b"before\n"
        until_output(cell)
        assert ask(connection, "(n := 1)") == "1"
        download.request("GET", f"{route(source)}/content?path=/tmp/old", headers=headers)
        downloading = download.getresponse()
        start = downloading.read(MIB)
        length = {"Content-Length": str(len(content))}
        upload.request("PUT", f"{route(source)}/content?path=/tmp/new", content[:half], {**headers, **length})

        # An upload waits in a deleted file, so with an older runsc this save fails halfway.
        early = source.fork()
        assert early.output("ls -A /tmp") == "old\n" and has_evaluator(early) == gvisor.saves_everything()
        upload.send(content[half:])
        assert upload.getresponse().status < 300
        copy = source.copy()

        assert cat.communicate(b"after\n", timeout=60) == (b"after\n", b"")
        assert ask(connection, "n + 1") == "2"
        assert start + downloading.read() == content
        source.output("cmp /tmp/old /tmp/new; touch go")
        assert [event["formats"] for event in cell if event["type"] == "result"] == [{"text/plain": "42"}]
    assert evaluate(copy, "n") == ["1"]
    # There the download and the relay have been closed, so their workers end.
    wait_for(lambda: copy.output("grep -l arenite-agent /proc/[0-9]*/comm | wc -l") == "1\n")
    copy.output("touch go")
    assert Notebook(copy).text("time.__name__") == "'time'"


def test_a_context_has_fresh_secrets_in_each_copy_and_outlives_the_server(server):
    source = Notebook(Sandbox.create(server))
    source.text("import ssl; first = ssl.RAND_bytes(16)")
    books = [source, *map(Notebook, source.sandbox.forks(2))]
    assert len({book.text("first") for book in books}) == 1
    assert len({book.text("ssl.RAND_bytes(16)") for book in books}) == 3
    assert server.end() == 0
    wait_for(lambda: not runs_runsc(server.host))
    server.start()
    assert source.text("len(first)") == "16"


def test_a_suspended_sandbox_has_no_process_and_comes_back_as_it_was(server):
    sandbox = Sandbox.create(server, "--pids", "40", "--cpus", "1")
    start_evaluator(sandbox)
    evaluate(sandbox, "(log := open('/tmp/log', 'w', 1)).write('before\\n')")
    boot_id = sandbox.output(BOOT_ID)
    timed = {"cmd": "sleep", "args": ["300"], "timeout": "3s", "command_id": "timed"}
    server.json("POST", f"{route(sandbox)}/commands", timed)
    sandbox.do("suspend")
    wait_for(lambda: not runs_runsc(server.host))

    assert evaluate(sandbox, "log.write('after\\n')") == ["6"]
    assert sandbox.output(f"cat /tmp/log; nproc; {BOOT_ID}") == f"before\nafter\n1\n{boot_id}"
    assert sandbox.output("ls -A /tmp; bash -c 'ulimit -u'") == "log\n40\n"
    assert server.json("GET", f"{route(sandbox)}/commands/timed/output")["result"]["status"] == "timed_out"


def test_a_copy_has_the_network_and_a_source_keeps_its_connections():
    with (
        Internet() as internet,
        Host(GVISOR, internet.machine) as host,
        Server(host, *NO_POOL) as server,
    ):
        source = Sandbox.create(server, "--allow", "example.com")
        start_evaluator(source)
        connect = f"(far := socket.create_connection(('example.com', {Port.ECHO}), 20)).getpeername()[0]"
        echo = ["far.send(b'x')", "far.recv(1)"]
        assert evaluate(source, connect) == [WEB]
        fork = source.fork()
        assert evaluate(source, *echo) == ["1", "b'x'"]
        if gvisor.saves_everything():
            assert evaluate(fork, *echo)[0].endswith("Error")
        else:
            assert "has an outbound connection" in losses(fork) and not has_evaluator(fork)

        # A connection that has been closed lingers in the network stack.
        evaluate(source, "far.close()")
        fork = source.fork()
        assert evaluate(fork, connect, *echo) == [WEB, "1", "b'x'"]
        assert evaluate(fork, "socket.gethostbyname('example.org')") == ["gaierror"]
        # One that is about to end has no connection to lose.
        fork.do("suspend")
        assert evaluate(fork, *echo)[0].endswith("Error")
        assert evaluate(fork, connect, *echo) == [WEB, "1", "b'x'"]


def test_an_open_file_that_has_been_deleted_is_carried_or_named(server):
    source = Sandbox.create(server)
    start_evaluator(source)
    evaluate(
        source, "(file := open('/tmp/gone', 'w+')).write('text')", "file.flush()", "os.unlink('/tmp/gone')"
    )
    fork = source.fork()
    read = "os.pread(file.fileno(), 9, 0)"
    assert evaluate(source, read) == ["b'text'"]
    if gvisor.saves_everything():
        assert evaluate(fork, read) == ["b'text'"]
    else:
        assert '"/tmp/gone", which is open and deleted' in losses(fork) and not has_evaluator(fork)


def test_memory_that_no_longer_fits_its_sandbox_gives_the_files_and_the_reason(server):
    folder = server.host.tree({"library": "first"})
    mount = ["--mount", f"{folder}:/data"]
    source = Sandbox.create(server, *mount)
    start_evaluator(source)
    evaluate(source, "(file := open('/data/library')).name", "len(held := b'x' * (80 << 20))")
    source.output("echo kept > note")
    snapshot = source.snapshot()

    def reason(*options: str) -> str:
        copy = Sandbox.create(server, "--from", snapshot, *mount, *options)
        assert copy.output("cat note") == "kept\n" and has_evaluator(copy) == (losses(copy) == "")
        return losses(copy)

    assert reason("--memory", "300M") == ""
    assert "over the memory limit" in reason("--memory", "64M")
    assert "the process limit has changed" in reason("--pids", "77")
    (folder / "library").write_text("other")
    assert '"/data/library", which they had open, has changed' in reason()
    # The source could not be restored either, so it must not be ended.
    (folder / "library").unlink()
    assert "/data/library" in refusal(server, "suspend", source.name)
    assert evaluate(source, "file.read()") == ["other"]


def test_a_save_that_would_not_fit_in_memory_is_refused_and_one_near_that_limit_works(server):
    source = Sandbox.create(server, "--memory", "256M")
    start_evaluator(source)
    evaluate(source, "len(held := [b'x' * (180 << 20)])")
    assert evaluate(source.fork(), "len(held[0]) >> 20") == ["180"]
    used = server.json("GET", f"{route(source)}/samples")["samples"][-1]["memory_bytes"]
    # The limit has 48 MiB more for gVisor itself.
    evaluate(source, f"held.append(b'x' * {(256 + 48 - 14) * MIB - used})")
    assert "raise its memory limit" in refusal(server, "suspend", source.name)
    assert evaluate(source, "len(held)") == ["2"]


def test_a_huge_shared_mapping_is_refused_before_the_sandbox_stands_still_for_it(server):
    source = Sandbox.create(server, "--memory", "256M")
    start_evaluator(source)
    evaluate(source, "len(small := __import__('mmap').mmap(-1, 64 << 20))")
    assert losses(source.fork()) == ""
    evaluate(source, "len(huge := __import__('mmap').mmap(-1, 2 << 30))")
    assert "2.1G of shared memory" in refusal(server, "suspend", source.name)
    assert evaluate(source, "huge.close()") == ["None"]
    assert losses(source.fork()) == ""


def test_a_save_that_does_not_fit_on_the_disk_leaves_the_source_and_nothing_else():
    with DiskHost(GVISOR, size=768 * MIB) as host:
        with Server(host, *NO_POOL, "--disk-reserve", "1M") as server:
            source = Sandbox.create(server, "--disk", "100M")
            start_evaluator(source)
            evaluate(source, "len(held := b'x' * (40 << 20))")
            request = ["POST", f"sandboxes/{source.name}/snapshots", {"name": "full"}]
            with host.filled(leaving=80 * MIB):
                assert error_of(server, *request)[0] == "RESOURCE_EXHAUSTED"
            evaluate(source, "len(more := b'x' * (80 << 20))")
            assert "disk limit" in error_of(server, *request)[1]
            assert evaluate(source, "len(held) >> 20", "(more := 0)") == ["40", "0"]
            assert evaluate(source.fork(), "len(held) >> 20") == ["40"]
        assert host.leftovers() == {}


def test_a_server_that_is_killed_during_a_save_leaves_the_source_whole(server):
    source = Sandbox.create(server)
    start_evaluator(source)
    evaluate(source, "len(held := b'x' * (256 << 20))")

    def staged() -> list[Path]:
        return list(server.host.data_dir.glob("**/saving/*"))

    with server.host.running(["snapshot", "create", source.name, "half"]):
        while not staged():
            pass
        server.crash_and_restart()
    assert evaluate(source, "held.count(b'x') >> 20") == ["256"]
    assert staged() == [] and "half" not in server.output("snapshot", "ls", "-q").split()
    assert evaluate(source.fork(), "len(held) >> 20") == ["256"]


def test_a_runsc_that_is_too_old_to_save_says_so_and_the_source_goes_on():
    with Host(GVISOR) as host:
        host.runsc = need("runsc")
        need(gvisor.year(host.runsc) < 2024, "the runsc of Debian 12")
        with Server(host, *NO_POOL) as server:
            source = Sandbox.create(server, "--user", "root")
            command = source.detach("sleep", "300")
            assert "install a newer runsc" in refusal(server, "suspend", source.name)
            assert "install a newer runsc" in losses(source.fork())
            assert not server.json("GET", f"{route(source)}/commands/{command}")["finished"]


def test_a_command_that_is_saved_ends_in_the_record_of_each_copy(server):
    source = Sandbox.create(server)
    source.detach("sh", "-c", "until [ -e /tmp/go ]; do sleep 0.05; done; exit 8")
    fork = Sandbox(server, server.output("fork", source.name).strip())
    source.do("suspend")
    assert events(server, source.name, event="command_ended") == []
    for copy in (source, fork):
        wait_for(lambda copy=copy: events(server, copy.name, event="command"))
        copy.output("touch /tmp/go")
        assert end_of(server, copy.name, "exit 8")["exit_code"] == 8
