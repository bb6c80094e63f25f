"""The official MCP client, on either transport, for tests that are not async."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from typing import Any

import httpx2
from anyio.from_thread import BlockingPortal, start_blocking_portal
from mcp import Client, StdioServerParameters
from mcp.client.streamable_http import streamable_http_client

from .basics import binary
from .host import Host
from .server import Server


class Agent:
    def __init__(self, portal: BlockingPortal, client: Client):
        self.portal, self.client = portal, client

    def begin(self, tool: str, **arguments: Any) -> Future:
        return self.portal.start_task_soon(self.client.call_tool, tool, arguments)

    def call(self, tool: str, **arguments: Any) -> Any:
        return self.begin(tool, **arguments).result()

    def says(self, tool: str, **arguments: Any) -> str:
        result = self.call(tool, **arguments)
        assert not result.is_error, result.content
        return result.content[0].text

    def complains(self, tool: str, **arguments: Any) -> str:
        result = self.call(tool, **arguments)
        assert result.is_error, result.content
        return result.content[0].text

    def sh(self, command: str, **arguments: Any) -> str:
        return self.says("run_command", command=command, **arguments)


@contextlib.contextmanager
def on_stdio(
    host: Host, *options: str, mode: str = "auto", wrapper: Sequence[str] = (), env: dict | None = None
) -> Iterator[Agent]:
    """The client starts the program itself, so as whoever runs the tests."""
    argv = [*wrapper, str(binary()), "mcp", *options]
    if host.network:
        # So that it asks that network's name server.
        script = "\n".join([*host.network.mounts, 'exec "$@"'])
        argv = ["unshare", "--mount", "--propagation=private", "sh", "-ec", script, "sh", *argv]
    program = StdioServerParameters(command=argv[0], args=argv[1:], env=host.environment(env))
    with (
        host.in_network(),
        start_blocking_portal() as portal,
        portal.wrap_async_context_manager(Client(program, mode=mode)) as client,
    ):
        yield Agent(portal, client)


class Rewriting(httpx2.AsyncHTTPTransport):
    def __init__(self, rewrite: Callable[[bytes], bytes]):
        super().__init__()
        self.rewrite = rewrite

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        headers = {name: value for name, value in request.headers.items() if name != "content-length"}
        content = self.rewrite(await request.aread())
        changed = httpx2.Request(
            request.method, request.url, headers=headers, content=content, extensions=request.extensions
        )
        return await super().handle_async_request(changed)


@contextlib.contextmanager
def over_http(
    server: Server, mode: str = "auto", rewrite: Callable[[bytes], bytes] | None = None
) -> Iterator[Agent]:
    """In the mode `legacy` there is a session, and in the newest protocol none. `rewrite` changes each
    request's body on its way."""
    headers = {"Authorization": f"Bearer {server.token}"}
    with (
        server.host.in_network(),
        start_blocking_portal() as portal,
        portal.wrap_async_context_manager(
            httpx2.AsyncClient(
                headers=headers, timeout=120, trust_env=False, transport=rewrite and Rewriting(rewrite)
            )
        ) as http,
        portal.wrap_async_context_manager(
            Client(streamable_http_client(f"{server.url}/mcp", http_client=http), mode=mode)
        ) as client,
    ):
        yield Agent(portal, client)
