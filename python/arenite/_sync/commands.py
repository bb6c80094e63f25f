# Made by scripts/make_sync.py from _async/commands.py, which is the one to edit.
"""Starts a command once, even if the connection breaks, and kills it if its caller is interrupted."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable, Iterator
from datetime import datetime
from typing import Any

from ..errors import (
    AlreadyExistsError,
    AreniteError,
    ConnectionLostError,
    InvalidRequestError,
    NotFoundError,
    UnavailableError,
    WrongStateError,
)
from ..results import Output, Result
from ..types import SandboxDetails
from . import runtime
from .connection import Response
from .process import OutputFeed, Process
from .transport import Transport, Undo

# A sandbox remembers so many commands, and refuses their ids.
_HISTORY = 1000


class Launch:
    def __init__(
        self, transport: Transport, sandbox: str, started: datetime | None, body: dict[str, Any]
    ) -> None:
        """`started` is a time at which the sandbox was started, and `body` has all but the command's id."""
        self._transport, self._sandbox, self._started = transport, sandbox, started
        self._body = {**body, "command_id": os.urandom(8).hex()}
        args = body["shell"] if "shell" in body else [body["cmd"], *body["args"]]
        self._process = Process(transport, sandbox, self._body["command_id"], args)
        self._may_run = True
        self._input_failure: AreniteError | None = None

    def in_background(self) -> Process:
        process = self._process
        try:
            with self._killing_if_abandoned():
                if response := self._start("commands"):
                    with contextlib.suppress(ConnectionLostError):
                        process.pid = (response.read_json())["pid"]
                if process.pid is None:
                    process.pid = (process.info()).pid
        except InvalidRequestError:
            if not self._exists():
                raise
        # Only a command that has failed to start has none.
        if process.pid is None:
            (process.wait()).check_returncode()
        return process

    def to_its_end(
        self, input: bytes | None, on_output: Callable[[Output], object] | None, limit: int | None
    ) -> Result:
        process, writer = self._process, None
        try:
            with self._killing_if_abandoned():
                response = self._start("commands:run")
                if input is not None:
                    # Beside the reading, since the command may write before it has read everything.
                    writer = runtime.Task(lambda: self._write_input(input))
                feed = OutputFeed(self._transport, f"{process._path}/events", {}, response)
                result = process._collect(feed, on_output, limit)
        finally:
            if writer:
                writer.stop()
        if self._input_failure:
            raise self._input_failure
        return result

    @contextlib.contextmanager
    def _killing_if_abandoned(self) -> Iterator[None]:
        try:
            yield
        except UnavailableError as error:
            # No kill is sent, since the server has been waited for already.
            if self._may_run:
                raise self._out_of_reach(error) from error
            raise
        except BaseException:
            if self._may_run:
                runtime.finish(self._kill)
            raise

    def _out_of_reach(self, error: UnavailableError) -> ConnectionLostError:
        """An `UnavailableError` would tell the caller that nothing has run, and that it may try again."""
        return ConnectionLostError(f"{error}; command {self._process.id} may have run, or still be running")

    def _start(self, verb: str) -> Response | None:
        """`None` if the command has started, but the answer was lost."""
        path, backoff = f"{self._sandbox}/{verb}", None
        while True:
            try:
                return self._transport.open("POST", path, self._body, undo=Undo(_leave_to_the_kill))
            except AlreadyExistsError:
                return None
            except ConnectionLostError as lost:
                if self._exists():
                    return None
                if not self._would_remember():
                    raise
                backoff = backoff or self._transport.backoff()
                backoff.wait_or_raise(lost)
            except AreniteError:
                self._may_run = backoff is not None
                raise

    def _exists(self) -> bool:
        try:
            self._process.info()
        except NotFoundError:
            return False
        return True

    def _would_remember(self) -> bool:
        """Whether the sandbox would still know the command if that had run. A restart makes it forget."""
        now = SandboxDetails(self._transport.call("GET", self._sandbox))
        return now.state == "running" and now.start_time == self._started and now.command_count < _HISTORY

    def _write_input(self, input: bytes) -> None:
        # With an offset, bytes that arrive twice are written once.
        path, query = f"{self._process._path}/stdin", {"offset": 0, "close": True}
        try:
            self._transport.call("POST", path, query=query, content=input, is_repeatable=True)
        except WrongStateError:
            # As with `subprocess`, a command need not read its input.
            pass
        except AreniteError as error:
            self._input_failure = self._out_of_reach(error) if isinstance(error, UnavailableError) else error
            self._kill()

    def _kill(self) -> None:
        """After an error or an interrupt, which is the one for the caller to see."""
        with contextlib.suppress(AreniteError):
            self._process.kill()


def _leave_to_the_kill(_answer: Response | None) -> None:
    """The wait for the answer is all that is needed here, so that the kill comes after the start."""
