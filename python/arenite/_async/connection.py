"""One HTTP/1.1 connection to the server, and the response that is being read from it."""

from __future__ import annotations

import json
from collections.abc import Callable, Sequence
from typing import Any

import h11

from .._local_files import CHUNK, Chunks
from ..errors import ConnectionLostError, LimitError, ServerError
from . import runtime
from .sockets import AsyncSocket

Body = bytes | Chunks | None
Headers = Sequence[tuple[str | bytes, str | bytes]]


class AsyncConnection:
    def __init__(self, socket: AsyncSocket, keep: Callable[[AsyncConnection], None]) -> None:
        """`keep` is called each time that it can take another request."""
        self.socket = socket
        self._keep = keep
        self._http = h11.Connection(h11.CLIENT, max_incomplete_event_size=1 << 20)

    async def send(self, request: h11.Request, body: Body) -> None:
        unsent = self._http.send(request)
        if callable(body):
            chunks = body()
            while (chunk := await runtime.off_loop(lambda: next(chunks, None))) is not None:
                await self.socket.send(unsent + self._http.send(h11.Data(chunk)))
                unsent = b""
        elif body:
            for start in range(0, len(body), CHUNK):
                if start:
                    await self.socket.send(unsent)
                    unsent = b""
                unsent += self._http.send(h11.Data(body[start : start + CHUNK]))
        await self.socket.send(unsent + self._http.send(h11.EndOfMessage()))

    @property
    def may_have_sent_all(self) -> bool:
        return self._http.our_state is h11.DONE

    async def receive_head(self, is_upgrade: bool = False, deadline: float | None = None) -> AsyncResponse:
        while True:
            # After an upgrade, no byte of the other protocol may have been read.
            event = await self.next_event(deadline, 1 if is_upgrade else 1 << 18)
            if isinstance(event, h11.Response):
                return AsyncResponse(self, event)
            if isinstance(event, h11.InformationalResponse) and event.status_code == 101:
                return AsyncResponse(self, event)

    async def next_event(self, deadline: float | None, most: int = 1 << 18) -> object:
        has_ended = False
        try:
            while (event := self._http.next_event()) is h11.NEED_DATA:
                data = await self.socket.receive(most, deadline=deadline)
                has_ended = not data
                self._http.receive_data(data)
        except h11.RemoteProtocolError as error:
            if not has_ended:
                raise ServerError(f"the answer is not HTTP ({error}); check the server's address") from None
            event = h11.ConnectionClosed()
        if isinstance(event, h11.ConnectionClosed):
            raise ConnectionLostError("the connection closed before the whole answer had come")
        return event

    def release(self) -> None:
        """After the end of a response."""
        if self._http.our_state is h11.DONE and self._http.their_state is h11.DONE:
            self._http.start_next_cycle()
            self._keep(self)
        else:
            self.socket.close()


class AsyncResponse:
    """Read it to its end, or close it."""

    def __init__(self, connection: AsyncConnection, head: h11.Response | h11.InformationalResponse) -> None:
        self.status = head.status_code
        self.headers = [(name.decode(), value.decode(errors="replace")) for name, value in head.headers]
        self._connection: AsyncConnection | None = connection
        self._unread = bytearray()
        self._searched = 0

    def header_values(self, name: str) -> list[str]:
        return [value for found, value in self.headers if found == name]

    async def next_chunk(self, deadline: float | None = None) -> bytes | None:
        while self._connection:
            event = await self._connection.next_event(deadline)
            if isinstance(event, h11.Data):
                return bytes(event.data)
            connection, self._connection = self._connection, None
            # Another thread may have closed it meanwhile.
            if connection:
                connection.release()
        return None

    async def next_line(self, deadline: float | None = None) -> Any:
        """Of a stream with one JSON value a line. `None` at its end."""
        while (end := self._unread.find(b"\n", self._searched)) < 0:
            self._searched = len(self._unread)
            if (chunk := await self.next_chunk(deadline)) is None:
                return None
            self._unread += chunk
        line = self._unread[:end]
        del self._unread[: end + 1]
        self._searched = 0
        return _parse(line)

    async def read(self, most: int | None = None) -> bytes:
        content = bytearray()
        with self:
            while (chunk := await self.next_chunk()) is not None:
                content += chunk
                check_size(len(content), most)
        return bytes(content)

    async def read_json(self) -> Any:
        return _parse(await self.read())

    def take_socket(self) -> AsyncSocket:
        """After an upgrade."""
        assert self._connection
        connection, self._connection = self._connection, None
        return connection.socket

    def close(self) -> None:
        connection, self._connection = self._connection, None
        if connection:
            connection.socket.close()

    def __enter__(self) -> AsyncResponse:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def check_size(size: int, most: int | None) -> None:
    if most is not None and size > most:
        raise LimitError(f"there are more than {most:,} bytes; raise max_size if you expect that much")


def _parse(content: bytes | bytearray) -> Any:
    try:
        return json.loads(content)
    except ValueError:
        raise ServerError(f"the answer is not that of an Arenite server: {bytes(content[:100])!r}") from None
