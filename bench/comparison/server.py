"""A server as a user would start it: with no options, its records on disk, and its audit log in a file."""

import contextlib
import json
import os
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar
from urllib.parse import urlsplit

from .client import PATIENCE, Client

CORES = len(os.sched_getaffinity(0))

T = TypeVar("T")
U = TypeVar("U")


@dataclass(frozen=True)
class Server:
    pid: int
    variables: dict[str, str]

    def connect(self) -> contextlib.closing[Client]:
        port = urlsplit(self.variables["ARENITE_URL"]).port or 80
        return contextlib.closing(Client(port, self.variables["ARENITE_TOKEN"]))

    def each(self, items: Sequence[T], act: Callable[[Client, T], U]) -> list[U]:
        """For setting up and clearing away, on several connections and in no order."""
        lanes = 2 * CORES

        def lane(first: int) -> list[U]:
            with self.connect() as client:
                return [act(client, item) for item in items[first::lanes]]

        with ThreadPoolExecutor(lanes) as pool:
            return [outcome for outcomes in pool.map(lane, range(lanes)) for outcome in outcomes]

    def fill(self, count: int) -> list[str]:
        """Each sandbox has run a command, so that what is made at first use exists."""

        def create(client: Client, _: int) -> str:
            name = client.create()
            client.run(name, ["/bin/true"])
            return name

        return self.each(range(count), create)

    def delete(self, names: Sequence[str]) -> None:
        self.each(names, Client.delete)

    def cpu_seconds(self) -> float:
        # The id that clock_getcpuclockid gives.
        return time.clock_gettime(~self.pid << 3 | 2)

    def settle(self) -> None:
        """Waits until it has refilled its pool and finished its tear-downs, which a peer must not pay for."""
        for _ in range(PATIENCE):
            before = self.cpu_seconds()
            # Longer than the server puts a refill off.
            time.sleep(1.2)
            if self.cpu_seconds() - before < 0.02:
                return


def start_server(
    arenite: str, folder: Path, options: Sequence[str], patience: float = PATIENCE
) -> tuple[subprocess.Popen[bytes], Server]:
    place, log = ["--data-dir", str(folder / "data")], folder / "log"
    with log.open("a") as file:
        serve = [arenite, "serve", "--backend", "native", "--listen", "127.0.0.1:0", *place, *options]
        process = subprocess.Popen(serve, stdin=subprocess.DEVNULL, stdout=file, stderr=file)
    give_up = time.monotonic() + patience
    while process.poll() is None and time.monotonic() < give_up:
        asked = subprocess.run([arenite, "env", "--json", *place], capture_output=True)
        if asked.returncode == 0:
            return process, Server(process.pid, json.loads(asked.stdout))
        time.sleep(0.05)
    process.terminate()
    process.wait()
    raise SystemExit(f"the server did not start:\n{log.read_text()[-10_000:]}")


@contextlib.contextmanager
def serving(arenite: str, scratch: Path, options: Sequence[str] = ()) -> Iterator[Server]:
    process, server = start_server(arenite, Path(tempfile.mkdtemp(prefix="server-", dir=scratch)), options)
    try:
        server.delete(server.fill(2))
        yield server
        with server.connect() as client:
            server.delete(client.names())
    finally:
        process.terminate()
        process.wait()
