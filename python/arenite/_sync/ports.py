# Made by scripts/make_sync.py from _async/ports.py, which is the one to edit.
"""The ways to a port in a sandbox."""

from __future__ import annotations

import contextlib
import functools
import socket
from collections.abc import Callable, Mapping
from urllib.parse import quote, unquote

from .._text import warn
from .._units import Size, to_bytes
from ..errors import AreniteError, ConnectionLostError, InvalidRequestError
from ..options import as_bytes
from ..results import HttpResponse
from . import runtime
from .sockets import Socket
from .transport import Transport, route


class Ports:
    def __init__(self, transport: Transport, sandbox: str) -> None:
        self._transport, self._sandbox = transport, sandbox

    def _path(self, port: int, verb: str) -> str:
        return self._sandbox + route("ports", port, verb)

    def publish(self, port: int) -> str:
        """Returns an unguessable URL for the port, which needs no token."""
        answer = self._transport.call("POST", self._path(port, "publish"), {}, is_repeatable=True)
        return str(answer["url"])

    def unpublish(self, port: int) -> bool:
        """Returns whether it was published."""
        return bool((self._transport.call("POST", self._path(port, "unpublish"), {}))["was_published"])

    def request(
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
        response = self._transport.open(
            method.upper(), target, headers=headers, content=body, is_raw=True, is_repeatable=False
        )
        return HttpResponse(response.status, dict(response.headers), response.read(most))

    @runtime.opens
    def connect(self, port: int) -> Socket:
        """A TCP connection to the port."""
        return self._upgrade(self._path(port, "tunnel"), "tcp")

    @runtime.opens
    def forward(self, port: int, local_port: int = 0) -> Forward:
        """Passes connections from a port of this machine's 127.0.0.1, by default a free one. Any user of this
        machine can connect there."""
        return Forward(functools.partial(self.connect, port), local_port)

    @runtime.opens
    def connect_ssh(self) -> Socket:
        """A connection to the sandbox's SSH server, which accepts the method `none`."""
        return self._upgrade(f"{self._sandbox}/ssh", "ssh")

    def _upgrade(self, path: str, protocol: str) -> Socket:
        headers = {"Connection": "upgrade", "Upgrade": protocol}
        return (self._transport.open("GET", path, headers=headers)).take_socket()


class Forward:
    """Listens on `port` of 127.0.0.1, until it is closed or its `with` block ends."""

    def __init__(self, connect: Callable[[], Socket], port: int) -> None:
        self._connect = connect
        self._listener = socket.create_server(("127.0.0.1", port))
        self._listener.setblocking(False)
        self.port: int = self._listener.getsockname()[1]
        self.url = f"http://127.0.0.1:{self.port}"
        self._relays: list[runtime.Task] = []
        self._accepting = runtime.Task(self._accept)

    def _accept(self) -> None:
        while runtime.wait_until_ready(self._listener, False):
            for relay in [relay for relay in self._relays if relay.has_ended]:
                self._relays.remove(relay)
                relay.stop()
            try:
                caller = Socket(self._listener.accept()[0])
                self._relays.append(runtime.Task(functools.partial(self._relay, caller)))
            except OSError:
                # The caller has gone, or this program is short of descriptors for now.
                runtime.sleep(0.05)

    def _relay(self, caller: Socket) -> None:
        with caller:
            try:
                tunnel = self._connect()
            except AreniteError as error:
                warn(f"cannot forward a connection from port {self.port}: {error}")
                return
            with tunnel:
                outward = runtime.Task(lambda: _copy(tunnel, caller))
                try:
                    _copy(caller, tunnel)
                    outward.wait()
                finally:
                    outward.stop()

    def close(self) -> None:
        runtime.finish(self._close)

    def _close(self) -> None:
        self._accepting.stop()
        self._listener.close()
        while self._relays:
            self._relays.pop().stop()

    def __enter__(self) -> Forward:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _copy(source: Socket, sink: Socket) -> None:
    with contextlib.suppress(ConnectionLostError):
        while data := source.receive():
            sink.send(data)
    sink.finish_sending()
