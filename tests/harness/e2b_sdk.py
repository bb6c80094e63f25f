"""The unmodified E2B SDKs, always pointed at a test server."""

import asyncio
import contextlib
import json
import os
from collections.abc import Callable
from typing import Any
from urllib.parse import quote, urlencode

import pytest
from e2b import CommandExitException, Sandbox

from .basics import PATIENCE
from .server import Server

HOME = "/home/user"
VARIABLES = ("E2B_API_URL", "E2B_SANDBOX_URL", "E2B_VOLUME_API_URL", "E2B_API_KEY", "E2B_DOMAIN")


class E2b:
    """The SDKs take their server from the environment at each call on a class, and otherwise fall
    back to the hosted service. So call those only inside this context. At its end, every sandbox
    and snapshot made on the server in the meantime is deleted, whoever made it."""

    def __init__(self, server: Server):
        self.server, self._cleanup = server, contextlib.ExitStack()
        self.env = {name: server.env[name] for name in VARIABLES}

    def __enter__(self) -> "E2b":
        patch = self._cleanup.enter_context(pytest.MonkeyPatch.context())
        for name in [name for name in os.environ if name.startswith("E2B_")]:
            patch.delenv(name)
        for name, value in self.env.items():
            patch.setenv(name, value)
        self._older = self._routes()
        return self

    def __exit__(self, *_: object) -> None:
        with self._cleanup:
            if self.server.process.poll() is None:
                for route in self._routes() - self._older:
                    self.server.request("DELETE", route)

    def _routes(self) -> set[str]:
        snapshots = self.server.json("GET", "/arenite/v1/snapshots")["snapshots"]
        routes = {f"/arenite/v1/snapshots/{quote(snapshot['name'], safe='')}" for snapshot in snapshots}
        return routes | {f"/api/2.0/sandboxes/{name}" for name in self.ids()}

    def ids(self) -> set[str]:
        """Of all the server's sandboxes, by Arenite's own API."""
        listed = self.server.json("GET", "/arenite/v1/sandboxes", page_size=5000)["sandboxes"]
        return {sandbox["name"].removeprefix("sandboxes/") for sandbox in listed}

    def create(self, template: str | None = None, kind: Any = Sandbox, **options: Any) -> Any:
        """A sandbox of the class `kind`; await it if that is async. It has no network unless asked."""
        assert not self.server.host.network, "the SDK dials from threads that are outside that namespace"
        return kind.create(template, **{"allow_internet_access": False, **options})

    def raw(self, method: str, route: str, body: Any = None, headers=None, **query: Any) -> tuple[int, Any]:
        """The status and the JSON or bytes of a request that the SDK would not send, or whose answer it
        hides. Without `headers`, it has the API key."""
        headers = {"X-API-Key": self.server.token} if headers is None else headers
        route += f"?{urlencode(query)}" if query else ""
        if isinstance(body, dict):
            body, headers = json.dumps(body).encode(), {"Content-Type": "application/json", **headers}
        with self.server.host.in_network(), contextlib.closing(self.server.connection()) as connection:
            connection.request(method, route, body, headers)
            response = connection.getresponse()
            content = response.read()
        is_json = response.headers.get_content_type() == "application/json" and content
        return response.status, json.loads(content) if is_json else content


def output(sbx: Sandbox, command: str, **options: Any) -> str:
    """The SDK raises if the command fails."""
    return sbx.commands.run(command, **options).stdout


def failure(sbx: Sandbox, command: str, **options: Any) -> CommandExitException:
    with pytest.raises(CommandExitException) as caught:
        sbx.commands.run(command, **options)
    return caught.value


async def until(condition: Callable[[], object]) -> None:
    """As `wait_for`, but the event loop runs meanwhile."""

    async def poll() -> None:
        while not condition():
            await asyncio.sleep(0.01)

    await asyncio.wait_for(poll(), PATIENCE / 3)
