"""The code interpreter of one sandbox, through its routes."""

import contextlib
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from .basics import need
from .disks import Sandbox


class Answer:
    """The events of one cell."""

    def __init__(self, events: list[dict[str, Any]]):
        kinds = [event["type"] for event in events]
        assert kinds[0] == "start" and kinds[-1] == "end" and kinds.count("end") == 1, events
        self.events, self.status = events, events[-1]["status"]
        self.stdout, self.stderr = (
            "".join(e["text"] for e in self.of(kind)) for kind in ("stdout", "stderr")
        )
        self.error = next(iter(self.of("error")), None)
        self.shown = [event["formats"] for event in self.of("result") if not event["is_main"]]
        self.main = next((event["formats"] for event in self.of("result") if event["is_main"]), None)

    def of(self, kind: str) -> list[dict[str, Any]]:
        return [event for event in self.events if event["type"] == kind]

    def __repr__(self) -> str:
        return repr(self.events)[:3000]


class Notebook:
    def __init__(self, sandbox: Sandbox):
        self.sandbox, self.server = sandbox, sandbox.server
        self.route = f"/arenite/v1/sandboxes/{sandbox.name}"

    @contextlib.contextmanager
    def stream(self, code: str, **fields: Any) -> Iterator[Iterator[dict[str, Any]]]:
        """Leaving the block hangs up."""
        with contextlib.closing(self.server.connection()) as connection:
            headers = {"Authorization": f"Bearer {self.server.token}"}
            connection.request(
                "POST", f"{self.route}/cells:run", json.dumps({"code": code, **fields}), headers
            )
            with connection.getresponse() as response:
                assert response.status == 200, response.read()
                yield map(json.loads, response)

    def run(self, code: str, **fields: Any) -> Answer:
        with self.stream(code, **fields) as events:
            return Answer(list(events))

    def text(self, code: str, **fields: Any) -> str | None:
        """The value of a cell that must succeed."""
        answer = self.run(code, **fields)
        assert answer.status == "completed", answer
        return answer.main and answer.main["text/plain"]

    def context(self, **fields: Any) -> str:
        return self.server.json("POST", f"{self.route}/contexts", fields)["id"]

    def contexts(self) -> list[dict[str, str]]:
        return self.server.json("GET", f"{self.route}/contexts")["contexts"]


def need_r() -> None:
    need(Path("/usr/share/jupyter/kernels/ir").exists(), "r-cran-irkernel")
    need(Path("/usr/lib/python3/dist-packages/jupyter_client").exists(), "python3-jupyter-client")


def until_output(events: Iterator[dict[str, Any]]) -> None:
    assert any(event["type"] == "stdout" for event in events)


def fork_of(book: Notebook, *options: str) -> tuple[Notebook, str]:
    """A fork, and what the command line has warned of."""
    done = book.server.call("fork", book.sandbox.name, *options)
    assert done.returncode == 0, done.stderr
    return Notebook(Sandbox(book.server, done.stdout.strip())), done.stderr


def whole_fork_of(book: Notebook) -> Notebook:
    """A fork that lacks nothing."""
    fork = Notebook(book.sandbox.fork())
    assert fork.sandbox.inspect()["not_carried"] == []
    return fork
