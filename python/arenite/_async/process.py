"""A command in a sandbox: its output, its input and its signals."""

from __future__ import annotations

import binascii
import codecs
import contextlib
import time
from collections.abc import Callable
from typing import Any, Literal

from .._text import warn
from .._units import Size, to_bytes
from ..errors import NotFoundError, WaitTimeoutError, WrongStateError
from ..options import as_bytes
from ..results import Output, Result
from ..types import CommandDetails, CommandResult, Frame
from . import runtime
from .connection import AsyncResponse
from .feed import AsyncFeed, raise_if_error
from .transport import AsyncTransport, Query, route

USUAL_MAX_OUTPUT = 64 << 20


class AsyncOutputFeed(AsyncFeed[Output]):
    """A command's output. If the connection breaks, it goes on from where it was."""

    def __init__(
        self, transport: AsyncTransport, path: str, query: Query, response: AsyncResponse | None = None
    ) -> None:
        super().__init__(transport, path, query, self._read_event, response)
        self.report: CommandResult | None = None
        """How the command has ended, once that has been read."""
        self.has_gap = False
        """Whether the command's log had dropped some output before it was read."""
        self._decoders: dict[str, codecs.IncrementalDecoder] = {}

    def _can_resume(self) -> bool:
        return True

    def _expects_more(self) -> bool:
        return self.report is None and self._query.get("follow") is not False

    def _read_event(self, line: Any) -> Output | None:
        raise_if_error(line)
        ((kind, event),) = line.items()
        if kind == "dropped":
            self.has_gap = True
            self._query["after"] = (self._query.get("after") or 0) + event["events"]
            warn("some of the command's output is lost, since its log keeps only the last 16 MiB")
            return None
        self._query.update(after=event["sequence_number"], replay=None, tail_bytes=None)
        if kind == "end":
            self.report = CommandResult(event["result"])
        if kind != "output":
            return None
        stream, data = event["stream"], binascii.a2b_base64(event["data"])
        if stream not in self._decoders:
            self._decoders[stream] = codecs.getincrementaldecoder("utf-8")("replace")
        return Output(stream, self._decoders[stream].decode(data), data, event["sequence_number"])


class AsyncProcess:
    """A command that runs in the background, like `subprocess.Popen`. It goes on if this program ends.

    A `with` block kills it at its end, with all that it started."""

    def __init__(
        self, transport: AsyncTransport, sandbox: str, id: str, args: str | list[str], pid: int | None = None
    ) -> None:
        self.id = id
        """With this, `Sandbox.attach` finds it again."""
        self.args, self.pid = args, pid
        self._transport, self._path = transport, sandbox + route("commands", id)

    async def info(self) -> CommandDetails:
        return CommandDetails(await self._transport.call("GET", self._path))

    async def poll(self) -> int | None:
        """Its return code, or `None` while it runs."""
        report = (await self.info()).result
        return report.shell_code if report else None

    async def wait(self, timeout: float | None = None, *, max_output: Size | None = None) -> Result:
        """Returns at its end, with the output that its log still has. If the wait is cut short, it runs
        on."""
        limit = None if max_output is None else to_bytes("max_output", max_output)
        try:
            return await self._collect(self.output(), None, limit, timeout)
        except WaitTimeoutError:
            if await self.poll() is None:
                raise WaitTimeoutError(f"the command is still running after {timeout} seconds") from None
        return await self._collect(self.output(), None, limit, None)

    def output(
        self, *, after: int | None = None, tail: Size | None = None, replay: bool = True, follow: bool = True
    ) -> AsyncOutputFeed:
        """From its start, or `after` an `Output.sequence_number`, or from about its last `tail` bytes, or
        without `replay` from now. Without `follow`, it stops at the present."""
        query = {"after": after, "replay": replay, "follow": follow}
        query["tail_bytes"] = None if tail is None else to_bytes("tail", tail)
        return AsyncOutputFeed(self._transport, f"{self._path}/events", query)

    def __aiter__(self) -> AsyncOutputFeed:
        return self.output()

    def screen(self, cols: int = 80, rows: int = 24, *, history: bool = False) -> AsyncFeed[Frame]:
        """What its terminal shows, each time that this changes. `history` adds the lines above the screen."""
        query = {"cols": cols, "rows": rows, "history": history}
        return AsyncFeed(self._transport, f"{self._path}/screen", query, Frame)

    async def keep_screen(self, cols: int = 80, rows: int = 24, *, from_start: bool = False) -> None:
        """Makes the server its terminal, which answers the queries that full-screen programs wait for. With
        `from_start`, also those that it has printed already."""
        body = {"cols": cols, "rows": rows, "from_start": from_start}
        await self._transport.call("PUT", f"{self._path}/screen", body)

    async def write(self, data: str | bytes) -> None:
        """To its stdin or terminal. Waits while the command does not read."""
        await self._transport.call("POST", f"{self._path}/stdin", content=as_bytes("data", data))

    async def close_stdin(self) -> None:
        await self._transport.call("POST", f"{self._path}/stdin", query={"close": True})

    async def close_output(self, stream: Literal["stdout", "stderr"]) -> None:
        """Its next write there meets SIGPIPE."""
        await self._transport.call("POST", f"{self._path}/close-output", {"stream": stream})

    async def resize(self, cols: int, rows: int) -> None:
        await self._transport.call("POST", f"{self._path}/resize", {"cols": cols, "rows": rows})

    async def send_signal(self, signal: int | str, *, scope: Literal["tree", "group"] = "tree") -> None:
        """To all that it started, or only to its process group. Does nothing if those have ended."""
        name = signal if isinstance(signal, str) else str(int(signal))
        body = {"signal": name, "scope": scope}
        with contextlib.suppress(WrongStateError):
            await self._transport.call("POST", f"{self._path}/signal", body, is_repeatable=name == "KILL")

    async def terminate(self) -> None:
        await self.send_signal("TERM")

    async def kill(self) -> None:
        await self.send_signal("KILL")

    async def _end(self) -> None:
        """If its sandbox is stopped or deleted, it has ended already."""
        with contextlib.suppress(NotFoundError):
            await self.kill()

    async def _collect(
        self,
        feed: AsyncOutputFeed,
        on_output: Callable[[Output], object] | None,
        limit: int | None,
        timeout: float | None = None,
    ) -> Result:
        most = USUAL_MAX_OUTPUT if limit is None else limit
        deadline = None if timeout is None else time.monotonic() + timeout
        stdout, stderr, is_cut = bytearray(), bytearray(), False
        async with feed:
            while output := await feed.next(_time_left(deadline)):
                kept = stderr if output.stream == "stderr" else stdout
                is_cut |= len(kept) + len(output.data) > most
                kept += output.data[: most - len(kept)]
                await runtime.notify(on_output, output)
        if is_cut and limit is None:
            warn("the command's output is cut at 64 MiB; raise max_output, or write it to a file")
        assert feed.report
        return Result(self.args, feed.report, bytes(stdout), bytes(stderr), is_cut or feed.has_gap)

    async def __aenter__(self) -> AsyncProcess:
        return self

    async def __aexit__(self, *_: object) -> None:
        await runtime.finish(self._end)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.id} {self.args!r:.100}>"


def _time_left(deadline: float | None) -> float | None:
    if deadline is None:
        return None
    # Output that never pauses must not hold the wait past its end.
    if (left := deadline - time.monotonic()) <= 0:
        raise WaitTimeoutError
    return left
