"""Suspending a sandbox, and the saves that an idle stop and a shutdown make."""

import os
import signal

import pytest
from e2b_code_interpreter import Sandbox as CodeSandbox

from harness import Ability, Nap, need, wait_for
from harness.basics import IS_ROOT
from harness.cells import Notebook, until_output, whole_fork_of
from harness.disks import MIB, Sandbox, layers, refusal
from harness.e2b_sdk import E2b, output
from harness.server import Server

HAS_X = "'x' in globals()"
BOOT_ID = "cat /proc/sys/kernel/random/boot_id"


def is_running(sandbox: Sandbox) -> bool:
    return (sandbox.server.host.data_dir / "sandboxes" / sandbox.inspect()["id"] / "live").exists()


def test_a_suspended_sandbox_runs_nothing_and_any_use_brings_it_back(book):
    sandbox, server = book.sandbox, book.server
    book.text("x = 0; log = open('/tmp/log', 'w')")
    boot_id = sandbox.output(BOOT_ID)
    for count, wake in enumerate(
        [lambda: sandbox.do("resume"), lambda: sandbox.output("true"), lambda: None], 1
    ):
        assert server.call("suspend", sandbox.name).stderr == ""
        details = sandbox.inspect()
        assert (details["state"], is_running(sandbox)) == ("suspended", False)
        assert details["saved_memory_bytes"] > MIB
        assert server.output("ls", "-q", "--filter", "state=suspended").split() == [sandbox.name]
        wake()
        answer = book.run("x += 1; log.write('.'); x")
        assert (answer.main["text/plain"], answer.stderr) == (str(count), "")
    book.text("log.close()")
    assert (sandbox.output("cat /tmp/log"), sandbox.output(BOOT_ID)) == ("...", boot_id)

    sandbox.do("suspend", "suspend")
    fork = whole_fork_of(book)
    assert (fork.text("x"), server.state(sandbox.name)) == ("3", "suspended")
    assert fork.sandbox.output(BOOT_ID) != boot_id
    assert "is suspended; resume it first" in refusal(server, "pause", sandbox.name)
    sandbox.do("stop")
    assert (server.state(sandbox.name), book.text(HAS_X)) == ("stopped", "False")


def test_a_suspend_ends_other_processes_gently_and_a_saved_context_without_a_trace(book):
    book.text("import signal; x = 1; signal.signal(signal.SIGTERM, lambda *_: open('context', 'w'))")
    book.sandbox.detach("sh", "-c", "trap 'touch other; exit' TERM; touch ready; sleep 600 & wait")
    wait_for(lambda: "ready" in book.sandbox.output("ls"))
    with book.stream("import time; print('waiting'); x = 2; time.sleep(600)") as events:
        until_output(events)
        warnings = book.server.call("suspend", book.sandbox.name).stderr
        assert "the sandbox stopped" in str(list(events))
    answer = book.run("x")
    for text in (warnings, answer.stderr):
        assert "2 processes" in text and "the cell that was running" in text
    assert (answer.main["text/plain"], book.sandbox.output("ls")) == ("2", "other\nready\n")


@pytest.mark.one_user
def test_a_back_end_that_cannot_save_memory_refuses_a_suspend(fresh_host):
    with Server(fresh_host, "--pool", "0") as server:
        sandbox, nap = Sandbox.create(server), Nap()
        if fresh_host.can(Ability.SAVED_CONTEXTS):
            sandbox.do("suspend")
            assert server.state(sandbox.name) == "suspended"
            return
        sandbox.detach(*nap.command.split())
        assert "cannot keep Python contexts" in refusal(server, "suspend", sandbox.name)
        assert (server.state(sandbox.name), nap.count()) == ("running", 1)


def test_contexts_outlive_an_idle_stop_unless_that_removes_files(server):
    books = {keep: Notebook(Sandbox.create(server, "--keep", keep)) for keep in ("all", "home")}
    for book in books.values():
        book.text("x = 1")
        server.output("update", book.sandbox.name, "--idle-timeout", "200ms")
    for keep, book in books.items():
        wait_for(lambda book=book: server.state(book.sandbox.name) == "stopped", "an idle stop")
        assert book.text(HAS_X) == str(keep == "all")


def test_a_contexts_clocks_do_not_go_back_after_a_reboot(own_server):
    """The first server has a time namespace, in which the machine seems to have been up for a year longer."""
    need(IS_ROOT, "root, to make a time namespace")
    year = str(365 * 24 * 3600)
    clocks = "print(time.monotonic(), time.clock_gettime(time.CLOCK_BOOTTIME))"
    own_server.end()
    own_server.wrapper = ["unshare", "--time", "--monotonic", year, "--boottime", year]
    own_server.start()
    book = Notebook(Sandbox.create(own_server))
    readings = [book.run(f"import time; {clocks}").stdout]
    own_server.wrapper = []
    for _ in range(2):
        assert own_server.end() == 0
        own_server.start()
        readings.append(book.run(f"time.sleep(0.01); {clocks}").stdout)
    readings.append(whole_fork_of(book).run(clocks).stdout)
    for column in zip(*(map(float, reading.split()) for reading in readings), strict=True):
        assert int(year) < column[0] < column[1] < column[2] < column[3] < column[0] + 600


def test_contexts_outlive_the_servers_shutdown(own_server):
    running, paused, suspended = books = [
        Notebook(Sandbox.create(own_server, "--keep", "home")) for _ in range(3)
    ]
    for number, book in enumerate(books):
        book.text(f"x = {number}; file = open('/tmp/outside', 'w+'); file.write('kept')")
    running.text("y=1", language="bash")
    paused.sandbox.do("pause")
    suspended.sandbox.do("suspend")
    for _ in range(2):
        assert own_server.end() == 0
        own_server.start()
        assert [own_server.state(book.sandbox.name) for book in books[1:]] == ["suspended"] * 2
        # This starts it, and what its next cell is to be told has to last through the second round.
        running.sandbox.output("true")
    for number, book in enumerate(books):
        assert book.text("file.seek(0); x, file.read()") == f"({number}, 'kept')"
    answer = running.run("echo -n $y", language="bash")
    assert (answer.stdout, answer.events[0]["restarted"]) == (
        "",
        True,
    ) and "not carried over" in answer.stderr

    for book in books:
        book.sandbox.do("stop")
    wait_for(lambda: layers(own_server.host) == set(), "the memory files to go")


def test_memory_is_used_only_once(own_server):
    book = Notebook(Sandbox.create(own_server))
    book.text("x = 'old'")
    book.sandbox.do("suspend")
    book.text("x = 'new'")
    own_server.crash_and_restart()
    assert book.text("x") == "'new'"
    # It ends as at a reboot, with no save.
    agent = own_server.host.agent(book.sandbox.inspect()["id"])
    own_server.end(signal.SIGKILL)
    os.kill(agent, signal.SIGKILL)
    own_server.start()
    assert book.text(HAS_X) == "False"


def test_a_shutdown_that_cannot_save_a_context_has_the_next_cell_say_why(own_server):
    book = Notebook(Sandbox.create(own_server, "--disk", "16M"))
    book.text(f"import os; x = os.urandom({20 * MIB})")
    assert own_server.end() == 0
    own_server.start()
    answer = book.run(HAS_X)
    assert (answer.main["text/plain"], answer.events[0]["restarted"]) == ("False", True)
    assert "that its disk limit leaves" in answer.stderr


LOSSES = {
    "nothing": lambda sandbox: None,
    "a process": lambda sandbox: sandbox.commands.run("sleep 600", background=True),
    "a thread": lambda sandbox: sandbox.run_code("import threading; threading.Timer(600, int).start()"),
    "a socket": lambda sandbox: sandbox.run_code("import socket; s = socket.create_server(('', 8000))"),
    "a shell's state": lambda sandbox: sandbox.run_code("y=1", language="bash"),
    "shared memory": lambda sandbox: sandbox.files.write("/dev/shm/scrap", "x"),
    "a watcher": lambda sandbox: sandbox.files.watch_dir("/tmp"),
}


@pytest.mark.parametrize("loss", LOSSES)
def test_e2bs_pause_is_a_suspend_only_where_that_loses_nothing(server, loss):
    with E2b(server) as e2b:
        sandbox = e2b.create(kind=CodeSandbox)
        sandbox.run_code("x = 6")
        boot_id = output(sandbox, BOOT_ID)
        LOSSES[loss](sandbox)
        sandbox.pause()
        assert server.state(sandbox.sandbox_id) == ("suspended" if loss == "nothing" else "paused")
        assert sandbox.get_info().state == "paused"
        sandbox = CodeSandbox.connect(sandbox.sandbox_id)
        execution = sandbox.run_code("x")
        assert (execution.text, execution.logs.stderr, output(sandbox, BOOT_ID)) == ("6", [], boot_id)
