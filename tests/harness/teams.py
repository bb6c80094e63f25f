"""A server as the holder of a workspace's token sees it."""

import contextlib
import json
import subprocess
from collections.abc import Iterator
from typing import Any

from .host import Host, Variant, Word
from .registry import Service
from .server import Server, fresh_name

SANDBOXES = "/arenite/v1/sandboxes"


@contextlib.contextmanager
def team_server(*options: Word, wrapper: tuple[Word, ...] = ()) -> Iterator[Server]:
    """An image that a workspace does not see would be pulled, so a proxy that refuses everything
    keeps the server from Docker Hub."""
    with Host(Variant.of_caller()) as host, Service(host) as proxy:
        wrapper = ("env", f"HTTPS_PROXY=http://{proxy.address}", "NO_PROXY=127.0.0.1", *wrapper)
        with Server(host, *options, wrapper=wrapper) as server:
            yield server


class Member(Server):
    """Stands wherever a `Server` does, with a new token. Without a `workspace`, that is new too."""

    def __init__(self, server: Server, workspace: str | None = None, **quota: int):
        self.server, self.workspace = server, workspace or fresh_name()
        made = server.json("POST", "/arenite/v1/tokens", {"workspace": self.workspace})
        self.token, self.token_id = made["token"], made["id"]
        self.env = {name: self.token if it == server.token else it for name, it in server.env.items()}
        if quota:
            self.set_quota(**quota)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.server, name)

    def call(self, *args: Word, **options: Any) -> subprocess.CompletedProcess:
        return self.host.call(args, {"ARENITE_URL": self.url, "ARENITE_TOKEN": self.token}, **options)

    def set_quota(self, **quota: int) -> None:
        self.server.json("PATCH", f"/arenite/v1/workspaces/{self.workspace}", quota)

    def used(self) -> dict[str, int]:
        (own,) = self.json("GET", "/arenite/v1/workspaces")["workspaces"]
        return own["used"]

    def revoke(self) -> None:
        self.server.json("DELETE", f"/arenite/v1/tokens/{self.token_id}")


def create(who: Server, name: str | None = None, **settings: Any) -> dict[str, Any]:
    return who.json("POST", SANDBOXES, {"name": name or fresh_name(), **settings})


def names(who: Server, kind: str = "sandboxes") -> list[str]:
    """`kind` is also `snapshots` or `images`."""
    return [it["name"] for it in who.json("GET", f"/arenite/v1/{kind}")[kind]]


def sh(who: Server, name: str, script: str) -> str:
    command = {"cmd": "/bin/sh", "args": ["-ec", script]}
    done = who.json("POST", f"/api/2.0/sandbox-exec/sandboxes/{name}/exec-sync", command)
    assert done["exit_code"] == 0, done
    return done.get("stdout", "")


def error(who: Server, method: str, route: str, body: Any = None, **query: Any) -> tuple[str, str]:
    """The code and the message with which Arenite's own API refuses."""
    status, _, content = who.request(method, route, body, **query)
    assert status >= 400, content
    answer = json.loads(content)
    return answer["error_code"], answer["message"]


def exhausted(who: Server, method: str, route: str, body: Any = None) -> str:
    code, message = error(who, method, route, body)
    assert code == "RESOURCE_EXHAUSTED", message
    return message


def complaint(who: Server, *args: Word, **options: Any) -> str:
    """The line with which the command line fails."""
    done = who.call(*args, **options)
    assert done.returncode == 125, f"{done.returncode}\n{done.stdout}\n{done.stderr}"
    return done.stderr.splitlines()[-1]
