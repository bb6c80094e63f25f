"""What the tests of faults and load share: their size and seed, a client that costs little, and ways to
see what a server holds and what it leaves."""

import contextlib
import http.client
import json
import os
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import urlencode

from . import processes
from .basics import wait_for
from .server import Server

HOME = "/home/sandbox-agent"
SANDBOXES = "/arenite/v1/sandboxes"

# `scripts/soak` sets these.
LONG = "ARENITE_SOAK_SIZE" in os.environ
SEED = int(os.environ.get("ARENITE_SOAK_SEED", "1"))

T = TypeVar("T")


def size(short: int) -> int:
    return int(os.environ.get("ARENITE_SOAK_SIZE", short))


def show(what: str, figure: object) -> None:
    print(f"{what}: {figure}", flush=True)


class Refused(Exception):
    def __init__(self, status: int, content: bytes):
        super().__init__(status, content)
        answer = json.loads(content)
        self.status, self.code, self.message = status, answer["error_code"], answer["message"]


# What a client meets when its server dies.
CUT_OFF = (ConnectionError, http.client.HTTPException)


class Client:
    """One connection that is kept alive, for one thread. It never tries a request again."""

    def __init__(self, server: Server):
        self.connection, self.headers = server.connection(), {"Authorization": f"Bearer {server.token}"}

    def __enter__(self) -> "Client":
        return self

    def __exit__(self, *_: object) -> None:
        self.connection.close()

    def open(self, method: str, route: str, body: Any = None, **query: Any) -> http.client.HTTPResponse:
        body = json.dumps(body).encode() if isinstance(body, dict) else body
        self.connection.request(method, route + (f"?{urlencode(query)}" if query else ""), body, self.headers)
        response = self.connection.getresponse()
        if response.status >= 300:
            raise Refused(response.status, response.read())
        return response

    def call(self, method: str, route: str, body: Any = None, **query: Any) -> Any:
        return json.loads(self.open(method, route, body, **query).read() or "{}")

    def create(self, name: str, **settings: Any) -> str:
        return self.call("POST", SANDBOXES, {"name": name, **settings})["name"]

    def do(self, verb: str, name: str) -> None:
        base = SANDBOXES if verb in ("pause", "resume") else "/api/2.0/sandboxes"
        self.call("POST", f"{base}/{name}/{verb}", {})

    def delete(self, name: str) -> None:
        self.call("DELETE", f"/api/2.0/sandboxes/{name}")

    def run(self, name: str, program: str, *args: str) -> str:
        """The stdout of a program that must succeed."""
        route = f"/api/2.0/sandbox-exec/sandboxes/{name}/exec-sync"
        result = self.call("POST", route, {"cmd": program, "args": args})
        assert result.get("exit_code") == 0, result
        return result["stdout"]

    def sh(self, name: str, script: str) -> str:
        return self.run(name, "sh", "-ec", script)

    def stream(self, name: str, script: str, **settings: Any) -> http.client.HTTPResponse:
        """A command's events, one a line. The connection is busy until they have all been read."""
        command = {"cmd": "sh", "args": ["-c", script], **settings}
        return self.open("POST", f"{SANDBOXES}/{name}/commands:run", command)

    def upload(self, name: str, path: str, content: bytes) -> None:
        self.call("PUT", f"{SANDBOXES}/{name}/content", content, path=f"{HOME}/{path}")

    def download(self, name: str, path: str) -> bytes:
        route = f"/api/2.0/sandbox-files/sandboxes/{name}/content"
        return self.open("GET", route, path=f"{HOME}/{path}").read()

    def usage(self, name: str) -> dict[str, Any]:
        return self.call("GET", f"{SANDBOXES}/{name}/usage")

    def snapshot(self, name: str, snapshot: str) -> None:
        self.call("POST", f"{SANDBOXES}/{name}/snapshots", {"name": snapshot})

    def delete_snapshot(self, snapshot: str) -> None:
        self.call("DELETE", f"/arenite/v1/snapshots/{snapshot}")

    def snapshots(self) -> set[str]:
        return {found["name"] for found in self.call("GET", "/arenite/v1/snapshots")["snapshots"]}

    def sandboxes(self) -> list[dict[str, Any]]:
        page = self.call("GET", SANDBOXES, page_size=1000)
        found = page["sandboxes"]
        while token := page.get("next_page_token"):
            page = self.call("GET", SANDBOXES, page_size=1000, page_token=token)
            found += page["sandboxes"]
        return found

    def states(self) -> dict[str, str]:
        return {found["name"]: found["state"] for found in self.sandboxes()}


def once(server: Server, work: Callable[[Client], T]) -> T:
    """On a connection of its own."""
    with Client(server) as client:
        return work(client)


def for_each(server: Server, items: Iterable[T], work: Callable[[Client, T], object]) -> None:
    """Shares the items among four clients. The first failure stops them all."""
    remaining, failed = iter(list(items)), threading.Event()

    def take(client: Client) -> None:
        try:
            for item in remaining:
                if not failed.is_set():
                    work(client, item)
        except BaseException:
            failed.set()
            raise

    with ThreadPoolExecutor(4) as pool:
        for worker in [pool.submit(once, server, take) for _ in range(4)]:
            worker.result()


def status(pid: int, field: str) -> list[str]:
    """The words of one line of /proc/PID/status; none if the process has gone."""
    lines = processes.read(pid, "status").splitlines()
    return next((line.split()[1:] for line in lines if line.startswith(f"{field}:")), [])


def children(pid: int) -> Iterator[int]:
    for task in Path(f"/proc/{pid}/task").glob("*"):
        yield from map(int, processes.read(pid, f"task/{task.name}/children").split())


def holdings(server: Server) -> tuple[int, int]:
    """The bytes of memory and the descriptors of the server and its launchers. No file's pages count."""
    memory = descriptors = 0
    for pid in [server.process.pid, *children(server.process.pid)]:
        if len(status(pid, "NSpid")) == len(status(os.getpid(), "NSpid")):
            with contextlib.suppress(OSError, IndexError):
                memory += int(status(pid, "RssAnon")[0]) * 1024
                descriptors += len(os.listdir(f"/proc/{pid}/fd"))
    return memory, descriptors


def assert_nothing_is_left(server: Server, data_dir: Path | None = None) -> None:
    """Once all sandboxes and snapshots have been deleted. It ends the server, which may hold some
    sandboxes in readiness. `data_dir` is the way to that folder, if it is in another namespace."""
    host, data_dir = server.host, data_dir or server.host.data_dir

    def folders(*parents: str) -> list[Path]:
        return [entry for parent in parents for entry in data_dir.glob(f"{parent}/*")]

    assert once(server, lambda client: (client.states(), client.snapshots())) == ({}, set())
    wait_for(lambda: not folders("images/layers", "images/staging"), "unused layers to go")
    assert server.end() == 0
    assert folders("sandboxes", "snapshots", "pool") == []
    try:
        wait_for(lambda: not host.leftovers(), timeout=30)
    finally:
        assert host.leftovers() == {}
