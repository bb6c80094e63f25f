"""A real `arenite serve`, and the ways to talk to it."""

import contextlib
import http.client
import itertools
import json
import os
import signal
import socket
import subprocess
from collections.abc import Sequence
from typing import Any
from urllib.parse import urlencode, urlsplit

from .basics import binary, wait_for
from .host import Host, Word

USUAL_POOL, LARGEST_POOL = 4, 256

_numbers = itertools.count()


def fresh_name() -> str:
    return f"box-{os.getpid()}-{next(_numbers)}"


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


class Server:
    """Runs on the host's data folder. A restart keeps the port, as clients need.
    `wrapper` is a program that execs the server, such as `prlimit`."""

    def __init__(self, host: Host, *options: Word, wrapper: Sequence[Word] = ()):
        self.host, self.options, self.wrapper, self.port = host, options, wrapper, 0
        self.log = host.folder() / "server.log"

    def __enter__(self) -> "Server":
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self.process.poll() is not None:
            self.start()
        self.delete_all()
        assert self.end() == 0
        assert "panicked" not in self.log.read_text(), self.log.read_text()

    def delete_all(self) -> None:
        for sandbox in self.json("GET", "/arenite/v1/sandboxes", page_size=5000)["sandboxes"]:
            self.json("DELETE", f"/api/2.0/sandboxes/{sandbox['name']}")

    def start(self, *options: Word) -> None:
        arguments = ["serve", "--listen", f"127.0.0.1:{self.port}", *self.options, *options]
        if "--pool" not in arguments:
            # With a pool that cannot grow, one spare too many is a leftover.
            arguments[1:1] = ["--pool", str(USUAL_POOL)]
        with self.log.open("a") as log:
            logged = log.tell()
            self.process = self.host.start([*self.wrapper, binary(), *arguments], stdout=log, stderr=log)
        size = str(arguments[arguments.index("--pool") + 1])
        self.host.pool = self.process, LARGEST_POOL if size == "auto" else int(size)

        def variables() -> str:
            assert self.process.poll() is None, self.log.read_text()
            # It says when it listens, and a look at the log costs far less than a call.
            if self.log.stat().st_size == logged:
                return ""
            return self.host.call(["env", "--json"]).stdout

        self.env: dict[str, str] = json.loads(wait_for(variables))
        self.url, self.token = self.env["ARENITE_URL"], self.env["ARENITE_TOKEN"]
        self.port = urlsplit(self.url).port

    def end(self, number: int = signal.SIGTERM) -> int:
        self.process.send_signal(number)
        return self.process.wait(120)

    def crash_and_restart(self) -> None:
        self.end(signal.SIGKILL)
        self.start()

    def client(self, **overrides: Any):
        """The unmodified SDK, always pointed here. gRPC reads its roots once a process, so a test
        that streams from a second server has to do so from a program of its own."""
        from databricks.sdk import WorkspaceClient
        from databricks.sdk.config import Config

        settings = {"host": self.url, "token": self.token, "auth_type": "pat", "retry_timeout_seconds": 20}
        return WorkspaceClient(config=Config(**{**settings, **overrides}))

    def connection(self) -> http.client.HTTPConnection:
        return http.client.HTTPConnection("127.0.0.1", self.port, timeout=120)

    def request(self, method: str, route: str, body: Any = None, headers=None, **query: Any):
        """Returns the status, the headers and the body. A dict is sent as JSON."""
        body = json.dumps(body).encode() if isinstance(body, dict) else body
        headers = {"Authorization": f"Bearer {self.token}", **(headers or {})}
        with self.host.in_network(), contextlib.closing(self.connection()) as connection:
            connection.request(method, route + (f"?{urlencode(query)}" if query else ""), body, headers)
            response = connection.getresponse()
            return response.status, response.headers, response.read()

    def json(self, method: str, route: str, body: Any = None, **query: Any) -> Any:
        status, _, content = self.request(method, route, body, **query)
        assert status == 200, content
        return json.loads(content)

    def call(self, *args: Word, **options: Any) -> subprocess.CompletedProcess:
        """Runs a command of the command line, which finds the server by the data folder."""
        return self.host.call(args, **options)

    def output(self, *args: Word, **options: Any) -> Any:
        done = self.call(*args, **options)
        assert done.returncode == 0, f"exit code {done.returncode}\n{done.stdout}\n{done.stderr}"
        return done.stdout

    def state(self, name: str) -> str:
        return self.json("GET", f"/arenite/v1/sandboxes/{name.removeprefix('sandboxes/')}")["state"]

    def peak_memory(self) -> int:
        with open(f"/proc/{self.process.pid}/status") as status:
            return next(int(line.split()[1]) * 1024 for line in status if line.startswith("VmHWM"))
