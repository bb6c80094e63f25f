"""Cells, and the contexts that they run in."""

from __future__ import annotations

import json
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, TypedDict

from .._text import warn
from .._units import Duration, Size, to_bytes, write_duration
from ..errors import AbortedError
from ..options import check_names, present
from ..results import Cell, CellFailure, Display, Output
from ..types import ContextDetails
from . import runtime
from .process import USUAL_MAX_OUTPUT
from .transport import AsyncTransport, route

if TYPE_CHECKING:
    from typing_extensions import Unpack

# Beside its text, so that many tiny outputs reach the limit too.
_COST_OF_AN_OUTPUT = 200


class CellOptions(TypedDict, total=False):
    env: Mapping[str, str]
    timeout: Duration | None
    interrupt_grace: Duration | None
    """How long an interrupted cell has to end, before its context is restarted."""
    check: bool
    """Whether to raise `CellError` if the code raises an error. A timeout always raises."""
    on_output: Callable[[Output | Display], object] | None
    max_output: Size | None


class _Transcript:
    """Keeps a cell's outputs as a notebook does."""

    def __init__(self, most: int) -> None:
        self.cell = Cell()
        self._most = most
        self._size = 0
        self._is_clear_due = self._is_value_kept = False
        self._places: dict[str, list[int]] = {}

    def add(self, event: dict[str, Any]) -> Output | Display | None:
        cell, kind = self.cell, event["type"]
        if kind in ("stdout", "stderr"):
            output = Output(kind, event["text"], event["text"].encode())
            self._keep(output, len(output.data))
            return output
        if kind == "result":
            display = Display(event["formats"], event["is_main"], event.get("display_id"))
            self._show(display, bool(event.get("is_update")))
            return display
        if kind == "clear":
            self._is_clear_due = True
            if not event["wait"]:
                self._clear()
        elif kind == "error":
            cell.error = CellFailure(event["name"], event["value"], event["traceback"])
        elif kind == "start":
            cell.execution_count = event["execution_count"]
        elif kind == "end":
            cell.status = event["status"]
        cell.restarted |= event.get("restarted", False)
        return None

    def _show(self, display: Display, is_update: bool) -> None:
        size = _size_of(display)
        if not (is_update and (places := self._places.get(display.display_id or ""))):
            self._keep(display, size)
            return
        growth = size - _size_of(self.cell.outputs[places[0]])
        if self._has_room_for(growth):
            for place in places:
                self.cell.outputs[place] = display

    def _keep(self, output: Output | Display, size: int) -> None:
        if self._is_clear_due:
            self._clear()
        # The cell's value is kept whatever came before it.
        is_value = isinstance(output, Display) and output.is_main and not self._is_value_kept
        if not self._has_room_for(size + _COST_OF_AN_OUTPUT):
            if not is_value:
                return
            self._is_value_kept = True
        if isinstance(output, Display) and output.display_id:
            self._places.setdefault(output.display_id, []).append(len(self.cell.outputs))
        self.cell.outputs.append(output)

    def _has_room_for(self, size: int) -> bool:
        self.cell.truncated |= self._size + size > self._most
        if not self.cell.truncated:
            self._size += size
        return not self.cell.truncated

    def _clear(self) -> None:
        self.cell.outputs, self.cell.truncated = [], False
        self._size, self._is_clear_due, self._places = 0, False, {}


def _size_of(output: Output | Display) -> int:
    return len(output.data) if isinstance(output, Output) else len(json.dumps(output.formats))


async def run_cell(
    transport: AsyncTransport, sandbox: str, body: dict[str, Any], options: CellOptions
) -> Cell:
    """A cell has no id, so it is never sent twice. Closing its connection interrupts it."""
    check_names(options, CellOptions)
    limit = options.get("max_output")
    transcript = _Transcript(USUAL_MAX_OUTPUT if limit is None else to_bytes("max_output", limit))
    body = {
        **body,
        "envs": options.get("env"),
        "timeout": write_duration("timeout", options.get("timeout")),
        "interrupt_grace": write_duration("interrupt_grace", options.get("interrupt_grace")),
        "clear_events": True,
    }
    has_ended = False
    with await transport.open("POST", f"{sandbox}/cells:run", present(body)) as response:
        while event := await response.next_line():
            has_ended = event["type"] == "end"
            if output := transcript.add(event):
                await runtime.notify(options.get("on_output"), output)
    if not has_ended:
        raise AbortedError("the sandbox stopped before the cell had ended")
    cell = transcript.cell
    if cell.truncated and limit is None:
        warn("the cell's output is cut at 64 MiB; raise max_output, or write it to a file")
    if options.get("check") or cell.status == "timed_out":
        cell.check()
    return cell


class AsyncContext:
    """An interpreter with variables of its own. A `with` block deletes it at its end."""

    def __init__(self, transport: AsyncTransport, sandbox: str, details: ContextDetails) -> None:
        self.id, self.language, self.cwd = details.id, details.language, details.cwd
        self._transport, self._sandbox = transport, sandbox
        self._path = sandbox + route("contexts", self.id)

    async def run_code(self, code: str, **options: Unpack[CellOptions]) -> Cell:
        return await run_cell(self._transport, self._sandbox, {"code": code, "context_id": self.id}, options)

    async def restart(self) -> None:
        """Drops its variables, and kills all that its cells have started."""
        await self._transport.call("POST", f"{self._path}/restart", {})

    async def delete(self) -> None:
        await self._transport.call("DELETE", self._path)

    async def __aenter__(self) -> AsyncContext:
        return self

    async def __aexit__(self, *_: object) -> None:
        await runtime.finish(self.delete)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.id} {self.language}>"
