"""The ways to a port in a sandbox."""

from __future__ import annotations

import contextlib
import functools
import socket
from collections.abc import Awaitable, Callable, Mapping
from urllib.parse import quote, unquote

from .._text import warn
from .._units import Size, to_bytes
from ..errors import AreniteError, ConnectionLostError, InvalidRequestError
from ..options import as_bytes
from ..results import HttpResponse
from . import runtime
from .sockets import AsyncSocket
from .transport import AsyncTransport, route


class AsyncPorts:
    def __init__(self, transport: AsyncTransport, sandbox: str) -> None:
        self._transport, self._sandbox = transport, sandbox

    def _path(self, port: int, verb: str) -> str:
        return self._sandbox + route("ports", port, verb)

    async def publish(self, port: int) -> str:
        """Returns an unguessable URL for the port, which needs no token."""
        answer = await self._transport.call("POST", self._path(port, "publish"), {}, is_repeatable=True)
        return str(answer["url"])

    async def unpublish(self, port: int) -> bool:
        """Returns whether it was published."""
        return bool((await self._transport.call("POST", self._path(port, "unpublish"), {}))["was_published"])

    async def request(
        self,
        port: int,
        path: str = "/",
        *,
        method: str = "GET",
        headers: Mapping[str, str] | None = None,
        content: str | bytes = b"",
        max_size: Size = "1G",
    ) -> HttpResponse:
        """Sends one HTTP request, and never again. `path` may have a query. If nothing listens, the status is
        502."""
        if not path.startswith("/") or ".." in unquote(path.partition("?")[0]).split("/"):
            raise InvalidRequestError(f"invalid path {path!r}: start it with a slash, and leave out `..`")
        if taken := {"authorization", "host", "content-length", "upgrade"} & set(
            map(str.lower, headers or {})
        ):
            raise InvalidRequestError(f"the header {taken.pop()} cannot be passed on; use `forward` for that")
        target = self._path(port, "http") + quote(path, safe="/?&=%:@!$'()*+,;")
        body, most = as_bytes("content", content), to_bytes("max_size", max_size)
        response = await self._transport.open(
            method.upper(), target, headers=headers, content=body, is_raw=True, is_repeatable=False
        )
        return HttpResponse(response.status, dict(response.headers), await response.read(most))

    @runtime.opens
    async def connect(self, port: int) -> AsyncSocket:
        """A TCP connection to the port."""
        return await self._upgrade(self._path(port, "tunnel"), "tcp")

    @runtime.opens
    async def forward(self, port: int, local_port: int = 0) -> AsyncForward:
        """Passes connections from a port of this machine's 127.0.0.1, by default a free one. Any user of this
        machine can connect there."""
        return AsyncForward(functools.partial(self.connect, port), local_port)

    @runtime.opens
    async def connect_ssh(self) -> AsyncSocket:
        """A connection to the sandbox's SSH server, which accepts the method `none`."""
        return await self._upgrade(f"{self._sandbox}/ssh", "ssh")

    async def _upgrade(self, path: str, protocol: str) -> AsyncSocket:
        headers = {"Connection": "upgrade", "Upgrade": protocol}
        return (await self._transport.open("GET", path, headers=headers)).take_socket()


class AsyncForward:
    """Listens on `port` of 127.0.0.1, until it is closed or its `with` block ends."""

    def __init__(self, connect: Callable[[], Awaitable[AsyncSocket]], port: int) -> None:
        self._connect = connect
        self._listener = socket.create_server(("127.0.0.1", port))
        self._listener.setblocking(False)
        self.port: int = self._listener.getsockname()[1]
        self.url = f"http://127.0.0.1:{self.port}"
        self._relays: list[runtime.Task] = []
        self._accepting = runtime.Task(self._accept)

    async def _accept(self) -> None:
        while await runtime.wait_until_ready(self._listener, False):
            for relay in [relay for relay in self._relays if relay.has_ended]:
                self._relays.remove(relay)
                await relay.stop()
            try:
                caller = AsyncSocket(self._listener.accept()[0])
                self._relays.append(runtime.Task(functools.partial(self._relay, caller)))
            except OSError:
                # The caller has gone, or this program is short of descriptors for now.
                await runtime.sleep(0.05)

    async def _relay(self, caller: AsyncSocket) -> None:
        async with caller:
            try:
                tunnel = await self._connect()
            except AreniteError as error:
                warn(f"cannot forward a connection from port {self.port}: {error}")
                return
            async with tunnel:
                outward = runtime.Task(lambda: _copy(tunnel, caller))
                try:
                    await _copy(caller, tunnel)
                    await outward.wait()
                finally:
                    await outward.stop()

    async def close(self) -> None:
        await runtime.finish(self._close)

    async def _close(self) -> None:
        await self._accepting.stop()
        self._listener.close()
        while self._relays:
            await self._relays.pop().stop()

    async def __aenter__(self) -> AsyncForward:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()


async def _copy(source: AsyncSocket, sink: AsyncSocket) -> None:
    with contextlib.suppress(ConnectionLostError):
        while data := await source.receive():
            await sink.send(data)
    sink.finish_sending()
