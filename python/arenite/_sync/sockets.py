# Made by scripts/make_sync.py from _async/sockets.py, which is the one to edit.
"""A TCP connection, with TLS or without."""

from __future__ import annotations

import contextlib
import os
import select
import socket
import threading
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar

from ..errors import ConnectionLostError, WaitTimeoutError
from . import runtime

if TYPE_CHECKING:
    import ssl

T = TypeVar("T")

_CONNECT_SECONDS = 10


class Socket:
    """One task may send while another receives."""

    def __init__(self, connection: socket.socket) -> None:
        connection.setblocking(False)
        self._socket = connection
        self._tls: ssl.SSLSocket | None = None
        # TLS has one state for both directions.
        self._lock = threading.Lock()
        self._waits: list[bool] = []
        self._pid = os.getpid()

    @staticmethod
    def connect(host: str, port: int, tls: ssl.SSLContext | None) -> Socket:
        """Raises `OSError`."""
        found: list[Any] = [(socket.AF_INET, socket.SOCK_STREAM, 0, "", (host, port))]
        if host != "127.0.0.1":
            found = runtime.off_loop(lambda: socket.getaddrinfo(host, port, type=socket.SOCK_STREAM))
        failure = OSError("it has no address")
        for family, _, _, _, address in found:
            try:
                connection = Socket(socket.socket(family))
                connection._connect(address)
            except OSError as error:
                failure = error
                continue
            if tls:
                connection._begin_tls(tls, host)
            return connection
        raise failure

    def _connect(self, address: Any) -> None:
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        # A command may be silent for hours, so only this finds out that the server's machine has gone.
        self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        for option, value in [(socket.TCP_KEEPIDLE, 30), (socket.TCP_KEEPINTVL, 10), (socket.TCP_KEEPCNT, 6)]:
            self._socket.setsockopt(socket.IPPROTO_TCP, option, value)
        with contextlib.suppress(BlockingIOError):
            self._socket.connect(address)
        if not runtime.wait_until_ready(self._socket, True, time.monotonic() + _CONNECT_SECONDS):
            raise TimeoutError("it does not answer")
        if number := self._socket.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR):
            raise OSError(number, os.strerror(number))

    def _begin_tls(self, tls: ssl.SSLContext, host: str) -> None:
        self._tls = tls.wrap_socket(self._socket, server_hostname=host, do_handshake_on_connect=False)
        self._socket = self._tls
        self._when_ready(self._tls.do_handshake, False, time.monotonic() + _CONNECT_SECONDS)

    def _when_ready(self, call: Callable[[], T], to_write: bool, deadline: float | None = None) -> T:
        while True:
            try:
                with self._lock:
                    return call()
            except BlockingIOError:
                pass
            except OSError as error:
                if not self._tls:
                    raise
                import ssl

                if not isinstance(error, ssl.SSLWantReadError | ssl.SSLWantWriteError):
                    raise
                to_write = isinstance(error, ssl.SSLWantWriteError)
            self._wait(to_write, deadline)

    def _wait(self, to_write: bool, deadline: float | None) -> None:
        self._waits.append(to_write)
        try:
            if self._socket.fileno() < 0:
                raise OSError("it has been closed")
            if not runtime.wait_until_ready(self._socket, to_write, deadline):
                raise WaitTimeoutError("nothing has come in time")
        finally:
            self._waits.pop()

    def send(self, data: bytes) -> None:
        rest = memoryview(data)

        def send_some() -> int:
            return self._socket.send(rest, 0 if self._tls else socket.MSG_NOSIGNAL)

        try:
            while rest:
                rest = rest[self._when_ready(send_some, True) :]
        except OSError as error:
            raise ConnectionLostError(f"the connection broke: {error.strerror or error}") from error

    def receive(self, most: int = 1 << 18, *, deadline: float | None = None) -> bytes:
        """Returns no bytes at the end. `deadline` is by `time.monotonic`."""
        try:
            # Even if data has come, since a wait is where a task can be stopped.
            if not (self._tls and self._tls.pending()):
                self._wait(False, deadline)
            return self._when_ready(lambda: self._socket.recv(most), False, deadline)
        except WaitTimeoutError:
            raise
        except OSError as error:
            raise ConnectionLostError(f"the connection broke: {error.strerror or error}") from error

    def finish_sending(self) -> None:
        """The other side reads the end, and can still answer."""
        with contextlib.suppress(OSError):
            # The method of a TLS socket would also stop decrypting.
            socket.socket.shutdown(self._socket, socket.SHUT_WR)

    def is_silent(self) -> bool:
        """Whether nothing has come, not even the end."""
        waits = select.poll()
        waits.register(self._socket, select.POLLIN)
        return not waits.poll(0)

    def close(self) -> None:
        """Ends the connection even if a forked child has a copy of it, and wakes any task that waits on
        it."""
        if self._pid == os.getpid():
            with contextlib.suppress(OSError):
                socket.socket.shutdown(self._socket, socket.SHUT_RDWR)
        # Or the next socket could get the number that a wait still has.
        if not self._waits:
            self._socket.close()

    def __del__(self) -> None:
        self._socket.close()

    def __enter__(self) -> Socket:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
