"""A stream of the server's, as something to iterate over."""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import Any, Generic, TypeVar

from .._text import printable
from ..errors import AbortedError, ConnectionLostError, WaitTimeoutError
from .connection import AsyncResponse
from .transport import AsyncTransport, Backoff, Query

T = TypeVar("T")


class AsyncFeed(Generic[T]):
    """Iterate over it, or call `next`. To stop early, use a `with` block, or close it from anywhere."""

    def __init__(
        self,
        transport: AsyncTransport,
        path: str,
        query: Query,
        convert: Callable[[Any], T | None],
        response: AsyncResponse | None = None,
    ) -> None:
        """`convert` turns a line into an item, or into `None` to skip it."""
        self._transport, self._path, self._query, self._convert = transport, path, dict(query), convert
        self._response, self._opened = response, time.monotonic()
        self._backoff: Backoff | None = None
        self._is_closed = False

    def _can_resume(self) -> bool:
        """Whether to ask again with `_query`, if the connection breaks."""
        return False

    def _expects_more(self) -> bool:
        """Whether an end of the stream would mean that the server has gone."""
        return False

    async def next(self, timeout: float | None = None) -> T | None:
        """`None` at the end. Raises `WaitTimeoutError` after `timeout` seconds, and can then be called
        again."""
        deadline = None if timeout is None else time.monotonic() + timeout
        while not self._is_closed:
            try:
                line = await self._next_line(deadline)
            except WaitTimeoutError:
                raise WaitTimeoutError(f"nothing has come within {timeout} seconds") from None
            except ConnectionLostError as error:
                if not self._is_closed:
                    await self._prepare_to_resume(error)
                continue
            if line is None:
                self.close()
            elif (item := self._convert(line)) is not None:
                return item
        return None

    async def _next_line(self, deadline: float | None) -> Any:
        if not self._response:
            self._response = await self._transport.open("GET", self._path, query=self._query)
            self._opened = time.monotonic()
        line = await self._response.next_line(deadline)
        if line is None and self._expects_more():
            raise ConnectionLostError("the server has ended the stream early")
        return line

    async def _prepare_to_resume(self, error: ConnectionLostError) -> None:
        if not self._can_resume():
            self.close()
            raise error
        if self._response:
            self._response.close()
            self._response = None
            # Only breaks that follow each other closely use up the patience.
            if time.monotonic() - self._opened > 1:
                self._backoff = None
        self._backoff = self._backoff or self._transport.backoff()
        await self._backoff.wait_or_raise(error)

    def close(self) -> None:
        self._is_closed = True
        if self._response:
            self._response.close()

    def __aiter__(self) -> AsyncFeed[T]:
        return self

    async def __anext__(self) -> T:
        if (item := await self.next()) is None:
            raise StopAsyncIteration
        return item

    async def __aenter__(self) -> AsyncFeed[T]:
        return self

    async def __aexit__(self, *_: object) -> None:
        self.close()


def raise_if_error(line: Any) -> None:
    """For the streams whose last line may be an error."""
    if "error" in line:
        raise AbortedError(printable(line["error"]["message"]))
