"""Many sandboxes at once, many in a row, and many streams at once."""

import base64
import contextlib
import hashlib
import json
import time
from collections.abc import Iterator

import pytest

from harness import Host, Variant, cgroups, sized, wait_for
from harness.load import Client, assert_nothing_is_left, for_each, holdings, once, show, size, status
from harness.server import Server

MIB = 1 << 20

# What may come and go in a server at rest, such as a sandbox that is held in readiness.
SPARE_DESCRIPTORS, SPARE_MEMORY = 24, 8 * MIB

STREAMS_IN_A_SANDBOX = 30
# Each stream is more than a reader may lag, so every command has to wait for its own.
LINES = 40_000


@contextlib.contextmanager
def timed(what: str, count: int) -> Iterator[None]:
    began = time.monotonic()
    yield
    seconds = time.monotonic() - began
    show(what, f"{count} in {seconds:.1f} s, {count / seconds:.0f} a second")


def test_many_live_sandboxes_each_answer_for_themselves_before_and_after_a_crash(monkeypatch):
    names = [f"live-{number}" for number in range(size(sized(20, 40)))]
    for file, each in {"memory.limit_in_bytes": 3 * MIB, "memory.max": 3 * MIB, "pids.max": 4}.items():
        monkeypatch.setitem(cgroups.BOUNDS, file, cgroups.BOUNDS[file] + each * len(names))

    def answer(client: Client, name: str) -> None:
        # A sandbox that had been stopped meanwhile would have lost its /tmp.
        assert client.run(name, "cat", "/tmp/name") == f"{name}\n"

    with Host(Variant.of_caller()) as host, Server(host) as server:
        before = holdings(server)
        with timed("created", len(names)):
            for_each(server, names, Client.create)
        with timed("ran a command in each", len(names)):
            for_each(server, names, lambda client, name: client.sh(name, f"echo {name} > /tmp/name"))
        assert once(server, Client.states) == dict.fromkeys(names, "running")
        memory, descriptors = holdings(server)
        agents = [pid for pid, line in host.processes().items() if line.startswith("arenite-agent")]
        in_agents = sum(int(kibibytes) for pid in agents for kibibytes in status(pid, "RssAnon")[:1])
        show("server", f"{memory / MIB:.1f} MiB and {descriptors} descriptors")
        show(
            "each sandbox",
            f"{(memory - before[0]) / 1024 / len(names):.0f} KiB and "
            f"{(descriptors - before[1]) / len(names):.1f} descriptors in the server, "
            f"and {in_agents / len(agents):.0f} KiB in its agent, without the kernel's share",
        )
        with timed("adopted after a SIGKILL", len(names)):
            server.crash_and_restart()
        for_each(server, names, answer)
        with timed("deleted", len(names)):
            for_each(server, names, Client.delete)
        assert_nothing_is_left(server)


def test_cycles_of_create_run_and_delete_leave_memory_and_descriptors_flat(server):
    def cycle(client: Client, number: int) -> None:
        name = client.create(f"cycle-{number}")
        assert client.run(name, "echo", name) == f"{name}\n"
        client.delete(name)

    count = size(sized(50, 100))
    warm_up = min(count // 2, 2000)
    for_each(server, range(-warm_up, 0), cycle)
    memory, descriptors = holdings(server)
    show(f"after {warm_up} to warm up", f"{memory / MIB:.1f} MiB and {descriptors} descriptors")
    with timed("cycles", count):
        for first in range(0, count, 5000):
            last = min(first + 5000, count)
            for_each(server, range(first, last), cycle)
            now = holdings(server)
            show(f"after {last}", f"{now[0] / MIB:.1f} MiB and {now[1]} descriptors")
    wait_for(lambda: holdings(server)[1] <= descriptors + SPARE_DESCRIPTORS, "descriptors to be closed")
    assert holdings(server)[0] <= memory + SPARE_MEMORY
    assert_nothing_is_left(server)


class Stream:
    """A command that waits for a line, and then counts from a number of its own."""

    def __init__(self, client: Client, sandbox: str, number: int):
        self.numbers = range(10**7 + number * LINES, 10**7 + (number + 1) * LINES)
        script = f"read go; exec seq {self.numbers[0]} {self.numbers[-1]}"
        self.events = client.stream(sandbox, script, stdin=True)
        command = json.loads(self.events.readline())["start"]["command_id"]
        self.stdin = f"/arenite/v1/sandboxes/{sandbox}/commands/{command}/stdin"
        self.digest, self.exit_code = hashlib.sha256(), None

    def read_one(self) -> bool:
        """Whether there are more."""
        match json.loads(self.events.readline()):
            case {"output": {"data": data}}:
                self.digest.update(base64.b64decode(data))
                return True
            case {"end": {"result": result}}:
                self.exit_code = result["exit_code"]
                return False
            case other:
                pytest.fail(f"the stream has {other}")

    def is_whole(self) -> bool:
        expected = hashlib.sha256(("\n".join(map(str, self.numbers)) + "\n").encode())
        return (self.exit_code, self.digest.digest()) == (0, expected.digest())


def test_streams_that_are_open_at_once_each_carry_their_own_bytes(server):
    count = size(45)
    names = [f"streams-{number}" for number in range(0, count, STREAMS_IN_A_SANDBOX)]
    for_each(server, names, Client.create)
    idle = holdings(server)
    with contextlib.ExitStack() as connections:
        streams = [
            Stream(connections.enter_context(Client(server)), names[number % len(names)], number)
            for number in range(count)
        ]
        with Client(server) as client:
            assert sum(client.usage(name)["running_commands"] for name in names) == count
            for stream in streams:
                client.call("POST", stream.stdin, b"go\n")
        unfinished, peak = streams, 0
        with timed(f"streams of {LINES * 9 // 1024} KiB, read in turn", count):
            while unfinished:
                unfinished = [stream for stream in unfinished if stream.read_one()]
                peak = max(peak, holdings(server)[0])
    assert [number for number, stream in enumerate(streams) if not stream.is_whole()] == []
    show(
        "server",
        f"{idle[0] / MIB:.1f} MiB before, and at most {peak / MIB:.1f} MiB meanwhile",
    )
    wait_for(lambda: holdings(server)[1] <= idle[1] + SPARE_DESCRIPTORS, "descriptors to be closed")
