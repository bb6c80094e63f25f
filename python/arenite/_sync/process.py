# Made by scripts/make_sync.py from _async/process.py, which is the one to edit.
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
from .connection import Response
from .feed import Feed, raise_if_error
from .transport import Query, Transport, route

USUAL_MAX_OUTPUT = 64 << 20


class OutputFeed(Feed[Output]):
    """A command's output. If the connection breaks, it goes on from where it was."""

    def __init__(
        self, transport: Transport, path: str, query: Query, response: Response | None = None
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


class Process:
    """A command that runs in the background, like `subprocess.Popen`. It goes on if this program ends.

    A `with` block kills it at its end, with all that it started."""

    def __init__(
        self, transport: Transport, sandbox: str, id: str, args: str | list[str], pid: int | None = None
    ) -> None:
        self.id = id
        """With this, `Sandbox.attach` finds it again."""
        self.args, self.pid = args, pid
        self._transport, self._path = transport, sandbox + route("commands", id)

    def info(self) -> CommandDetails:
        return CommandDetails(self._transport.call("GET", self._path))

    def poll(self) -> int | None:
        """Its return code, or `None` while it runs."""
        report = (self.info()).result
        return report.shell_code if report else None

    def wait(self, timeout: float | None = None, *, max_output: Size | None = None) -> Result:
        """Returns at its end, with the output that its log still has. If the wait is cut short, it runs
        on."""
        limit = None if max_output is None else to_bytes("max_output", max_output)
        try:
            return self._collect(self.output(), None, limit, timeout)
        except WaitTimeoutError:
            if self.poll() is None:
                raise WaitTimeoutError(f"the command is still running after {timeout} seconds") from None
        return self._collect(self.output(), None, limit, None)

    def output(
        self, *, after: int | None = None, tail: Size | None = None, replay: bool = True, follow: bool = True
    ) -> OutputFeed:
        """From its start, or `after` an `Output.sequence_number`, or from about its last `tail` bytes, or
        without `replay` from now. Without `follow`, it stops at the present."""
        query = {"after": after, "replay": replay, "follow": follow}
        query["tail_bytes"] = None if tail is None else to_bytes("tail", tail)
        return OutputFeed(self._transport, f"{self._path}/events", query)

    def __iter__(self) -> OutputFeed:
        return self.output()

    def screen(self, cols: int = 80, rows: int = 24, *, history: bool = False) -> Feed[Frame]:
        """What its terminal shows, each time that this changes. `history` adds the lines above the screen."""
        query = {"cols": cols, "rows": rows, "history": history}
        return Feed(self._transport, f"{self._path}/screen", query, Frame)

    def keep_screen(self, cols: int = 80, rows: int = 24, *, from_start: bool = False) -> None:
        """Makes the server its terminal, which answers the queries that full-screen programs wait for. With
        `from_start`, also those that it has printed already."""
        body = {"cols": cols, "rows": rows, "from_start": from_start}
        self._transport.call("PUT", f"{self._path}/screen", body)

    def write(self, data: str | bytes) -> None:
        """To its stdin or terminal. Waits while the command does not read."""
        self._transport.call("POST", f"{self._path}/stdin", content=as_bytes("data", data))

    def close_stdin(self) -> None:
        self._transport.call("POST", f"{self._path}/stdin", query={"close": True})

    def close_output(self, stream: Literal["stdout", "stderr"]) -> None:
        """Its next write there meets SIGPIPE."""
        self._transport.call("POST", f"{self._path}/close-output", {"stream": stream})

    def resize(self, cols: int, rows: int) -> None:
        self._transport.call("POST", f"{self._path}/resize", {"cols": cols, "rows": rows})

    def send_signal(self, signal: int | str, *, scope: Literal["tree", "group"] = "tree") -> None:
        """To all that it started, or only to its process group. Does nothing if those have ended."""
        name = signal if isinstance(signal, str) else str(int(signal))
        body = {"signal": name, "scope": scope}
        with contextlib.suppress(WrongStateError):
            self._transport.call("POST", f"{self._path}/signal", body, is_repeatable=name == "KILL")

    def terminate(self) -> None:
        self.send_signal("TERM")

    def kill(self) -> None:
        self.send_signal("KILL")

    def _end(self) -> None:
        """If its sandbox is stopped or deleted, it has ended already."""
        with contextlib.suppress(NotFoundError):
            self.kill()

    def _collect(
        self,
        feed: OutputFeed,
        on_output: Callable[[Output], object] | None,
        limit: int | None,
        timeout: float | None = None,
    ) -> Result:
        most = USUAL_MAX_OUTPUT if limit is None else limit
        deadline = None if timeout is None else time.monotonic() + timeout
        stdout, stderr, is_cut = bytearray(), bytearray(), False
        with feed:
            while output := feed.next(_time_left(deadline)):
                kept = stderr if output.stream == "stderr" else stdout
                is_cut |= len(kept) + len(output.data) > most
                kept += output.data[: most - len(kept)]
                runtime.notify(on_output, output)
        if is_cut and limit is None:
            warn("the command's output is cut at 64 MiB; raise max_output, or write it to a file")
        assert feed.report
        return Result(self.args, feed.report, bytes(stdout), bytes(stderr), is_cut or feed.has_gap)

    def __enter__(self) -> Process:
        return self

    def __exit__(self, *_: object) -> None:
        runtime.finish(self._end)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.id} {self.args!r:.100}>"


def _time_left(deadline: float | None) -> float | None:
    if deadline is None:
        return None
    # Output that never pauses must not hold the wait past its end.
    if (left := deadline - time.monotonic()) <= 0:
        raise WaitTimeoutError
    return left
