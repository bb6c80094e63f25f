"""The connections that wait for their next request."""

import contextlib
import os
import time

from .connection import AsyncConnection

_MOST = 64
# A proxy closes an idle connection far sooner than the server does.
_LONGEST_SECONDS = 30


class AsyncIdleConnections:
    def __init__(self) -> None:
        self._waiting: list[tuple[AsyncConnection, float]] = []
        self._pid = os.getpid()

    def keep(self, connection: AsyncConnection) -> None:
        if len(self._waiting) < _MOST:
            self._waiting.append((connection, time.monotonic()))
        else:
            connection.socket.close()

    def take(self) -> AsyncConnection | None:
        """One that the server has not closed."""
        # After a fork, they are the parent's.
        if self._pid != os.getpid():
            self._waiting, self._pid = [], os.getpid()
        with contextlib.suppress(IndexError):
            while True:
                connection, since = self._waiting.pop()
                if time.monotonic() - since < _LONGEST_SECONDS and connection.socket.is_silent():
                    return connection
                connection.socket.close()
        return None

    def close(self) -> None:
        while connection := self.take():
            connection.socket.close()
