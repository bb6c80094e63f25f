"""A data disk on which another program has taken the very last block or inode, reserve and all."""

import contextlib
import errno
import itertools
import os
import random
import signal
from collections.abc import Callable, Iterator

import pytest

from harness import wait_for
from harness.disks import MIB, ROOT, USER, DiskHost
from harness.events import changes
from harness.load import SEED, Client, Refused, assert_nothing_is_left, once
from harness.server import Server

CONTENT = random.Random(SEED).randbytes(300_000)
FULL = "RESOURCE_EXHAUSTED"


class Ballast:
    def __init__(self, host: DiskHost, lacking: str):
        self.host, self.lacking = host, lacking
        self.folder = host.seen(host.data_dir).parent / "ballast"
        self.folder.mkdir()
        self.names = (self.folder / str(number) for number in itertools.count())

    def take_all(self) -> None:
        """Twice over, since the file system gives some back when it commits."""
        for _ in range(2):
            self.host.free()
            if self.lacking == "inodes":
                with until_full():
                    for name in self.names:
                        name.touch()
                continue
            with (self.folder / "blocks").open("ab") as file:
                for step in (16 * MIB, MIB // 4, 1024):
                    with until_full():
                        while True:
                            os.posix_fallocate(file.fileno(), os.fstat(file.fileno()).st_size, step)

    def give_back(self) -> None:
        for file in self.folder.iterdir():
            file.unlink()
        self.host.free()


@contextlib.contextmanager
def until_full() -> Iterator[None]:
    with pytest.raises(OSError, match=os.strerror(errno.ENOSPC)):
        yield


@pytest.fixture(params=[(ROOT, "blocks"), (USER, "inodes")], ids=lambda p: f"{p[0].name}-{p[1]}")
def ballast(request: pytest.FixtureRequest) -> Iterator[Ballast]:
    with DiskHost(request.param[0], size=256 * MIB, inodes=4096) as host:
        yield Ballast(host, request.param[1])


@pytest.fixture
def server(ballast: Ballast) -> Iterator[Server]:
    """Has running sandboxes, stopped ones and snapshots. All but one hold a file."""
    with Server(ballast.host) as made:
        with Client(made) as client:
            for name in ("running", "stopped", "doomed-running", "doomed-stopped"):
                client.upload(client.create(name), "file", CONTENT)
                if name.endswith("stopped"):
                    client.snapshot(name, name.replace("stopped", "snapshot"))
                    client.do("stop", name)
            client.do("stop", client.create("doomed-empty"))
        try:
            yield made
        finally:
            ballast.give_back()


def outcome(request: Callable[[], object]) -> str:
    try:
        request()
    except Refused as error:
        return error.code
    return "ok"


def delete_the_doomed(client: Client, ballast: Ballast) -> None:
    """No delete may lean on the room that the one before it made."""
    for name in ("doomed-empty", "doomed-running", "doomed-stopped"):
        ballast.take_all()
        client.delete(name)
    ballast.take_all()
    client.delete_snapshot("doomed-snapshot")


def assert_the_rest_is_whole(server: Server, ballast: Ballast) -> None:
    """With room again, and as a new server finds it."""
    ballast.give_back()
    server.crash_and_restart()
    with Client(server) as client:
        assert (set(client.states()), client.snapshots()) == ({"running", "stopped"}, {"snapshot"})
        for name in ("running", "stopped", client.create("copy", snapshot="snapshot")):
            assert client.download(name, "file") == CONTENT, name
            assert client.sh(name, "echo > new; ls") == "file\nnew\n"
            client.delete(name)
        client.delete_snapshot("snapshot")
    assert_nothing_is_left(server, ballast.host.seen(ballast.host.data_dir))


def test_what_needs_room_is_refused_as_exhausted_and_the_rest_works(server, client, ballast):
    ballast.take_all()
    needs_room = {
        "replace a file": lambda: client.upload("running", "file", CONTENT[::-1]),
        "upload": lambda: client.upload("running", "another", CONTENT),
        "create": lambda: client.create("another"),
        "restore": lambda: client.create("another", snapshot="snapshot"),
        "snapshot": lambda: client.snapshot("running", "another"),
    }
    assert {what: outcome(request) for what, request in needs_room.items()} == dict.fromkeys(needs_room, FULL)
    # The little that the server holds back may be enough for this.
    assert outcome(lambda: client.do("start", "stopped")) in ("ok", FULL)
    assert client.download("running", "file") == CONTENT
    assert client.run("running", "echo", "ok") == "ok\n"
    delete_the_doomed(client, ballast)
    assert_the_rest_is_whole(server, ballast)


def test_a_sandbox_can_be_stopped(server, client, ballast):
    ballast.take_all()
    client.do("stop", "running")
    ballast.take_all()
    assert client.states()["running"] == "stopped"
    delete_the_doomed(client, ballast)
    assert_the_rest_is_whole(server, ballast)


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM], ids=lambda number: number.name)
@pytest.mark.one_example
def test_a_new_server_starts_so_that_room_can_be_made(server, ballast, number):
    server.end(number)
    ballast.take_all()
    server.start()
    once(server, lambda client: delete_the_doomed(client, ballast))
    assert_the_rest_is_whole(server, ballast)


def test_events_wait_for_room(server, ballast):
    ballast.take_all()
    server.json("DELETE", "/arenite/v1/sandboxes/doomed-empty")
    wait_for(lambda: "cannot store events" in server.log.read_text())
    ballast.give_back()
    assert [change for change, _ in changes(server, "doomed-empty")] == ["created", "stopped", "deleted"]
