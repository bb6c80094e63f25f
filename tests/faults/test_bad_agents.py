"""An agent that is frozen, killed or babbling harms its own sandbox and no other."""

import contextlib
import os
import random
import signal
import socket
import struct
import subprocess
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import chain, repeat

import pytest

from harness import need, processes, wait_for
from harness.load import (
    CUT_OFF,
    SANDBOXES,
    SEED,
    Client,
    Refused,
    assert_nothing_is_left,
    holdings,
    once,
    size,
    status,
)

MIB = 1 << 20

# Enough callers to take each of the server's threads, on a machine of up to eight cores.
CALLERS = min(os.cpu_count() or 1, 8) + 1

# Each needs an answer from the agent of `victim`.
REQUESTS: dict[str, Callable[[Client], object]] = {
    "run": lambda client: client.run("victim", "true"),
    "usage": lambda client: client.usage("victim"),
    "history": lambda client: client.call("GET", f"{SANDBOXES}/victim/commands"),
    "upload": lambda client: client.upload("victim", "note", b"other"),
    "download": lambda client: client.download("victim", "note"),
}


@pytest.fixture(autouse=True)
def two_sandboxes(client: Client) -> None:
    for name in ("victim", "neighbour"):
        client.sh(client.create(name), "echo kept | tee note > /tmp/note")
    # The control: with a sound agent, each succeeds.
    for request in REQUESTS.values():
        request(client)
    client.upload("victim", "note", b"kept\n")


def agent_of(server, client: Client, name: str) -> int:
    agent = server.host.agent(client.call("GET", f"{SANDBOXES}/{name}")["id"])
    assert agent, f"{name} has no agent"
    return agent


def freeze(agent: int) -> None:
    os.kill(agent, signal.SIGSTOP)
    wait_for(lambda: status(agent, "State")[0] == "T", "the agent to stop")


def unaccepted(agent: int) -> int:
    """How many connections wait at the agent's socket."""
    listing = subprocess.check_output([need("ss"), "--unix", "--listening", "--processes"], text=True)
    return sum(int(line.split()[2]) for line in listing.splitlines() if f"pid={agent}," in line)


def assert_others_are_unharmed(client: Client) -> None:
    assert client.run("neighbour", "cat", "/tmp/note") == "kept\n"
    assert client.run(client.create("newcomer"), "echo", "ok") == "ok\n"
    client.delete("newcomer")
    assert client.states()["neighbour"] == "running"


def refusal(server, request: Callable[[Client], object]) -> tuple[str, str]:
    """The code, and the part of the message that says why."""
    with pytest.raises(Refused) as caught:
        once(server, request)
    return caught.value.code, caught.value.message.rpartition(": ")[2]


@pytest.mark.parametrize("ending", ["stop", "delete"])
def test_a_frozen_agent_holds_up_only_its_own_callers_until_its_sandbox_is_ended(server, client, ending):
    agent = agent_of(server, client, "victim")
    freeze(agent)
    requests = [*REQUESTS.values()] * CALLERS
    with ThreadPoolExecutor(len(requests)) as pool:
        waiting = [pool.submit(refusal, server, request) for request in requests]
        try:
            wait_for(lambda: unaccepted(agent) >= len(requests), "the requests to reach the agent")
            assert_others_are_unharmed(client)
            assert not any(caller.done() for caller in waiting)
        finally:
            client.do("stop", "victim") if ending == "stop" else client.delete("victim")
    assert {caller.result() for caller in waiting} == {("ABORTED", "the sandbox stopped")}
    assert not processes.command_line(agent)
    if ending == "stop":
        assert client.download("victim", "note") == b"kept\n"
    server.delete_all()
    assert_nothing_is_left(server)


def test_frozen_agents_do_not_keep_the_next_server_from_starting(server, client):
    """A server that waited out each in turn would take longer than `Server.start` allows."""
    victims = ["victim", client.create("second"), client.create("third")]
    agents = [agent_of(server, client, name) for name in victims]
    for agent in agents:
        freeze(agent)
    server.crash_and_restart()
    with Client(server) as again:
        assert_others_are_unharmed(again)
        for agent in agents:
            with contextlib.suppress(ProcessLookupError):
                os.kill(agent, signal.SIGCONT)
        assert again.download("victim", "note") == b"kept\n"
    server.delete_all()
    assert_nothing_is_left(server)


def test_a_killed_agent_ends_its_own_streams_and_its_sandbox_starts_again(server, client):
    agent = agent_of(server, client, "victim")
    with Client(server) as one, Client(server) as other:
        doomed, spared = (
            one.stream("victim", "sleep 300"),
            other.stream("neighbour", "until [ -e go ]; do sleep 0.05; done"),
        )
        assert all(events.readline().startswith(b'{"start"') for events in (doomed, spared))
        os.kill(agent, signal.SIGKILL)
        assert doomed.read() == b'{"error":{"message":"cannot follow \\"sh\\": the sandbox stopped"}}\n'
        assert_others_are_unharmed(client)
        client.run("neighbour", "touch", "go")
        assert b'"exit_code":0' in spared.read()
    wait_for(lambda: client.states()["victim"] == "stopped")
    assert client.download("victim", "note") == b"kept\n"
    server.delete_all()
    assert_nothing_is_left(server)


def frame(body: bytes) -> bytes:
    return struct.pack("<I", len(body)) + body


@contextlib.contextmanager
def babbling(server, client: Client, babble: Callable[[], Iterable[bytes]]) -> Iterator[None]:
    """Takes the place of the socket of the victim's agent. Each caller is sent `babble()`, and then
    end-of-file. As a real one would, it falls silent when the agent's process ends."""
    agent = agent_of(server, client, "victim")
    live = server.host.data_dir / "sandboxes" / client.call("GET", f"{SANDBOXES}/victim")["id"] / "live"

    def talk(caller: socket.socket) -> None:
        with caller, contextlib.suppress(OSError):
            for piece in babble():
                if not processes.command_line(agent):
                    return
                caller.sendall(piece)
            caller.shutdown(socket.SHUT_WR)
            while caller.recv(MIB):
                pass

    def listen() -> None:
        with contextlib.suppress(OSError):
            while True:
                threading.Thread(target=talk, args=[listener.accept()[0]], daemon=True).start()

    with socket.socket(socket.AF_UNIX) as listener:
        (live / "agent.sock").unlink()
        # A socket's address is too short for the whole path.
        folder = os.open(live, os.O_PATH)
        listener.bind(f"/proc/self/fd/{folder}/agent.sock")
        os.close(folder)
        listener.listen()
        threading.Thread(target=listen, daemon=True).start()
        try:
            yield
        finally:
            listener.shutdown(socket.SHUT_RDWR)


MALFORMED, STOPPED = "the sandbox's agent sent a malformed reply", "the sandbox stopped"

# Replies, as crates/protocol encodes them.
STARTED, OUTPUT = frame(bytes([2, 1, 0, 7])), frame(bytes([2, 2, 1, 0, 0x80, 0x80, 4]) + bytes(1 << 16))
DROPPED, NO_DRIVEN_COMMANDS = frame(bytes([3, 1])), frame(bytes([9, 0]))

NONSENSE = {
    "nothing": (b"", STOPPED),
    "half a frame": (frame(bytes(100))[:50], STOPPED),
    "a frame of 4 GiB": (b"\xff" * 8, MALFORMED),
    "an empty frame": (frame(b""), MALFORMED),
    "an unknown reply": (frame(b"\x7f"), MALFORMED),
    "a list that claims 2**63 items": (frame(b"\x09" + b"\x80" * 9 + b"\x01"), MALFORMED),
    "the answer to another question": (NO_DRIVEN_COMMANDS, MALFORMED),
}


def test_nonsense_from_an_agent_is_an_error_for_its_own_callers(server, client):
    noise, said = random.Random(SEED), b""
    with babbling(server, client, lambda: [said]):
        for what, (said, why) in NONSENSE.items():  # noqa: B007
            answers = {name: refusal(server, request) for name, request in REQUESTS.items()}
            assert answers == dict.fromkeys(REQUESTS, ("ABORTED", why)), what
        for _ in range(size(40)):
            bodies = [
                [noise.randrange(12), *noise.choices([0, 1, 2, 255], k=noise.randrange(24))] for _ in "abc"
            ]
            said = b"".join(frame(bytes(body)) for body in bodies)
            for request in REQUESTS.values():
                # Noise can be a sound answer, a sound refusal, or a download that breaks off.
                with contextlib.suppress(Refused, AssertionError, *CUT_OFF):
                    once(server, request)
        assert_others_are_unharmed(client)
        client.delete("victim")
    client.delete("neighbour")
    assert_nothing_is_left(server)


@pytest.mark.parametrize("chatter", [OUTPUT, DROPPED * 1000], ids=["output", "tiny-frames"])
def test_an_agent_that_never_stops_talking_neither_fills_nor_holds_the_server(server, client, chatter):
    connected, sent, enough = [], [], 64 * MIB // len(OUTPUT) if chatter is OUTPUT else 30

    def endless() -> Iterator[bytes]:
        connected.append(None)
        for piece in chain([STARTED], repeat(chatter)):
            sent.append(None)
            yield piece

    before = holdings(server)[0]
    with babbling(server, client, endless), ThreadPoolExecutor(CALLERS) as pool:
        waiting = [pool.submit(refusal, server, REQUESTS["run"]) for _ in range(CALLERS)]
        try:
            wait_for(lambda: len(connected) >= CALLERS, "every caller to reach the agent")
            wait_for(lambda: len(sent) > enough, "the server to take much of it")
            assert_others_are_unharmed(client)
            assert holdings(server)[0] < before + 16 * MIB + CALLERS * 2 * MIB
        finally:
            client.delete("victim")
    assert {caller.result() for caller in waiting} == {("ABORTED", STOPPED)}
    client.delete("neighbour")
    assert_nothing_is_left(server)
