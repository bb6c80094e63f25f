"""Starts a command once, even if the connection breaks, and kills it if its caller is interrupted."""

from __future__ import annotations

import contextlib
import os
from collections.abc import AsyncIterator, Callable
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
from .connection import AsyncResponse
from .process import AsyncOutputFeed, AsyncProcess
from .transport import AsyncTransport, Undo

# A sandbox remembers so many commands, and refuses their ids.
_HISTORY = 1000


class AsyncLaunch:
    def __init__(
        self, transport: AsyncTransport, sandbox: str, started: datetime | None, body: dict[str, Any]
    ) -> None:
        """`started` is a time at which the sandbox was started, and `body` has all but the command's id."""
        self._transport, self._sandbox, self._started = transport, sandbox, started
        self._body = {**body, "command_id": os.urandom(8).hex()}
        args = body["shell"] if "shell" in body else [body["cmd"], *body["args"]]
        self._process = AsyncProcess(transport, sandbox, self._body["command_id"], args)
        self._may_run = True
        self._input_failure: AreniteError | None = None

    async def in_background(self) -> AsyncProcess:
        process = self._process
        try:
            async with self._killing_if_abandoned():
                if response := await self._start("commands"):
                    with contextlib.suppress(ConnectionLostError):
                        process.pid = (await response.read_json())["pid"]
                if process.pid is None:
                    process.pid = (await process.info()).pid
        except InvalidRequestError:
            if not await self._exists():
                raise
        # Only a command that has failed to start has none.
        if process.pid is None:
            (await process.wait()).check_returncode()
        return process

    async def to_its_end(
        self, input: bytes | None, on_output: Callable[[Output], object] | None, limit: int | None
    ) -> Result:
        process, writer = self._process, None
        try:
            async with self._killing_if_abandoned():
                response = await self._start("commands:run")
                if input is not None:
                    # Beside the reading, since the command may write before it has read everything.
                    writer = runtime.Task(lambda: self._write_input(input))
                feed = AsyncOutputFeed(self._transport, f"{process._path}/events", {}, response)
                result = await process._collect(feed, on_output, limit)
        finally:
            if writer:
                await writer.stop()
        if self._input_failure:
            raise self._input_failure
        return result

    @contextlib.asynccontextmanager
    async def _killing_if_abandoned(self) -> AsyncIterator[None]:
        try:
            yield
        except UnavailableError as error:
            # No kill is sent, since the server has been waited for already.
            if self._may_run:
                raise self._out_of_reach(error) from error
            raise
        except BaseException:
            if self._may_run:
                await runtime.finish(self._kill)
            raise

    def _out_of_reach(self, error: UnavailableError) -> ConnectionLostError:
        """An `UnavailableError` would tell the caller that nothing has run, and that it may try again."""
        return ConnectionLostError(f"{error}; command {self._process.id} may have run, or still be running")

    async def _start(self, verb: str) -> AsyncResponse | None:
        """`None` if the command has started, but the answer was lost."""
        path, backoff = f"{self._sandbox}/{verb}", None
        while True:
            try:
                return await self._transport.open("POST", path, self._body, undo=Undo(_leave_to_the_kill))
            except AlreadyExistsError:
                return None
            except ConnectionLostError as lost:
                if await self._exists():
                    return None
                if not await self._would_remember():
                    raise
                backoff = backoff or self._transport.backoff()
                await backoff.wait_or_raise(lost)
            except AreniteError:
                self._may_run = backoff is not None
                raise

    async def _exists(self) -> bool:
        try:
            await self._process.info()
        except NotFoundError:
            return False
        return True

    async def _would_remember(self) -> bool:
        """Whether the sandbox would still know the command if that had run. A restart makes it forget."""
        now = SandboxDetails(await self._transport.call("GET", self._sandbox))
        return now.state == "running" and now.start_time == self._started and now.command_count < _HISTORY

    async def _write_input(self, input: bytes) -> None:
        # With an offset, bytes that arrive twice are written once.
        path, query = f"{self._process._path}/stdin", {"offset": 0, "close": True}
        try:
            await self._transport.call("POST", path, query=query, content=input, is_repeatable=True)
        except WrongStateError:
            # As with `subprocess`, a command need not read its input.
            pass
        except AreniteError as error:
            self._input_failure = self._out_of_reach(error) if isinstance(error, UnavailableError) else error
            await self._kill()

    async def _kill(self) -> None:
        """After an error or an interrupt, which is the one for the caller to see."""
        with contextlib.suppress(AreniteError):
            await self._process.kill()


async def _leave_to_the_kill(_answer: AsyncResponse | None) -> None:
    """The wait for the answer is all that is needed here, so that the kill comes after the start."""
