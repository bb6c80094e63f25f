"""Ways round a watched limit."""

from collections.abc import Iterator

import pytest

from harness import Ability, Nap, wait_for
from harness.disks import (
    DELEGATED,
    GVISOR_USER,
    MIB,
    ROOT,
    USER,
    DiskHost,
    Sandbox,
    assert_killed,
    upload,
    variant_name,
)
from harness.server import Server

# A program that began before its area was full can still fill the holes of a file through a mapping.
CREEP = """
import mmap, os, time
holes = mmap.mmap(os.open("sparse", os.O_RDWR), 0)
open("/tmp/mapped", "w").close()
while not os.path.exists("/tmp/go"):
    time.sleep(0.02)
for start in range(0, len(holes), 16384):
    holes[start : start + 16384] = b"x" * 16384
    time.sleep(0.05)
"""

# Its children write and are gone at once. It waits for none, so their writes are not counted as its own.
UNSEEN = """
import ctypes, os, signal, time
ctypes.CDLL(None).prctl(4, 0)
signal.signal(signal.SIGCHLD, signal.SIG_IGN)
for number in range(400):
    if os.fork() == 0:
        with open(f"/tmp/part{os.getpid()}.{number}", "wb") as file:
            file.write(bytes(512 << 10))
        os._exit(0)
    time.sleep(0.02)
"""


@pytest.fixture(scope="module", params=[DELEGATED, GVISOR_USER], ids=variant_name)
def server(request: pytest.FixtureRequest) -> Iterator[Server]:
    with DiskHost(request.param) as host, Server(host) as running:
        yield running


@pytest.fixture
def sandbox(server: Server) -> Iterator[Sandbox]:
    made = Sandbox.create(server, "--disk", "16M")
    yield made
    made.do("rm")


def running_commands(sandbox: Sandbox) -> int:
    return sandbox.server.json("GET", f"/arenite/v1/sandboxes/{sandbox.name}/usage")["running_commands"]


# gVisor keeps a mapping's pages in its own memory until the program ends.
@pytest.mark.parametrize("server", [USER, DELEGATED], ids=variant_name, indirect=True)
def test_small_steps_past_the_limit_add_up_to_a_kill(sandbox):
    sandbox.output("truncate -s 8M sparse")
    sandbox.detach("python3", "-c", CREEP)
    sandbox.output("until [ -e /tmp/mapped ]; do sleep 0.02; done")
    assert_killed(sandbox.report("sh", "-c", "exec > big; head -c 24M /dev/zero; sleep 20"))
    sandbox.output("touch /tmp/go")
    wait_for(lambda: running_commands(sandbox) == 0)
    assert 0 < int(sandbox.output("stat -c %b sparse")) * 512 < 8 * MIB


def test_a_command_that_writes_through_many_short_processes_is_killed(sandbox):
    sandbox.detach(*Nap().command.split())
    script = "for n in $(seq 800); do head -c 256K /dev/zero > /tmp/part$n; done; sleep 20"
    assert_killed(sandbox.report("sh", "-c", script))
    assert int(sandbox.output("du -sk /tmp | cut -f1")) << 10 < 128 * MIB


def test_a_writer_that_cannot_be_found_is_killed_with_the_rest_and_no_file_is_emptied(sandbox):
    sandbox.output("echo old > keep; echo old > /tmp/keep")
    sandbox.detach(*Nap().command.split())
    assert_killed(sandbox.report("python3", "-c", UNSEEN))

    def all_were_killed() -> bool:
        """At times the writer is found all the same, and has to try again. Where the full area then
        refuses it, that takes room."""
        if running_commands(sandbox) == 0:
            return True
        if not sandbox.server.host.can(Ability.OWN_KERNEL):
            sandbox.output("rm -f /tmp/part*")
        sandbox.report("python3", "-c", UNSEEN)
        return False

    wait_for(all_were_killed)
    assert int(sandbox.output("du -sk /tmp | cut -f1")) << 10 < 128 * MIB
    assert sandbox.report("sh", "-c", "echo edited > /tmp/keep")["exit_code"] != 0
    is_edited = sandbox.report("sh", "-c", "echo edited > keep")["exit_code"] == 0
    assert sandbox.output("cat keep /tmp/keep") == ("edited\nold\n" if is_edited else "old\nold\n")
    assert upload(sandbox, f"{sandbox.inspect()['home']}/sent", 1000) == "ok"
    sandbox.output("rm /tmp/part*")
    wait_for(lambda: sandbox.report("sh", "-c", "echo > /tmp/probe")["exit_code"] == 0, "room", timeout=20)


def test_a_command_is_not_hung_up_when_one_child_ends_while_another_is_stopped(sandbox):
    script = "sleep 20 & kill -STOP $!; until grep -q '^State:.T' /proc/$!/status; do :; done; /bin/true"
    assert sandbox.output(f"{script}; kill -KILL $!; echo alive") == "alive\n"


def test_a_terminal_that_makes_room_can_write_again(sandbox):
    assert_killed(sandbox.report("sh", "-c", "exec > /tmp/big; head -c 24M /dev/zero; sleep 20"))
    script = "rm /tmp/big; echo written > /tmp/new; cat /tmp/new"
    assert "written" in sandbox.server.output("exec", "-t", sandbox.name, "--", "sh", "-ec", script)


def test_below_the_reserve_a_refused_write_leaves_the_file_whole():
    with DiskHost(ROOT) as host, Server(host, "--disk-reserve", "200M") as server:
        sandbox = Sandbox.create(server)
        sandbox.output("echo old > keep; touch doomed")
        with host.filled(leaving=100 * MIB):
            wait_for(lambda: sandbox.report("sh", "-c", "echo > probe")["exit_code"] != 0)
            assert sandbox.report("sh", "-c", "echo edited > keep")["exit_code"] != 0
            assert sandbox.output("rm doomed; cat keep") == "old\n"
