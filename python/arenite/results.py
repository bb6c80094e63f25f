"""What commands, cells and other work give back."""

from __future__ import annotations

import binascii
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

from . import errors
from ._text import printable
from .types import CommandResult


@dataclass(frozen=True)
class Output:
    """A piece of output, as it arrives. It is not always a whole line."""

    stream: Literal["stdout", "stderr", "pty"]
    text: str
    data: bytes
    sequence_number: int = 0
    """A command's output can be read again from `after` this."""

    def __str__(self) -> str:
        return self.text


class Result:
    """A command that has ended. In `stdout` and `stderr`, bytes that are not UTF-8 become U+FFFD."""

    def __init__(
        self, args: str | list[str], report: CommandResult, stdout: bytes, stderr: bytes, truncated: bool
    ) -> None:
        self.args = args
        self.report = report
        """Time, memory, and the limits that it ran into."""
        self.stdout_bytes, self.stderr_bytes = stdout, stderr
        self.truncated = truncated
        """Whether some output is missing."""
        self.diff: str | None = None
        """The patch, for a job that asked for it."""

    @cached_property
    def stdout(self) -> str:
        return self.stdout_bytes.decode(errors="replace")

    @cached_property
    def stderr(self) -> str:
        return self.stderr_bytes.decode(errors="replace")

    @property
    def returncode(self) -> int:
        """As a shell gives it: the program's own, 124 at a timeout, 126, 127, or 128 plus a signal."""
        return self.report.shell_code

    @property
    def exit_code(self) -> int | None:
        """`None` unless the program exited by itself."""
        return self.report.exit_code

    @property
    def status(self) -> Literal["completed", "timed_out", "out_of_memory", "killed", "failed_to_start"]:
        return self.report.status

    @property
    def ok(self) -> bool:
        return self.returncode == 0

    def check_returncode(self) -> None:
        """Raises `CommandError` unless the command has succeeded."""
        if self.ok:
            return
        kinds = {"timed_out": errors.CommandTimeoutError, "failed_to_start": errors.CommandStartError}
        message = self.report.error or f"the command {self.args!r:.200} {self._explain()}"
        if last_words := self.stderr[-2000:].strip():
            message += f"\n{last_words}"
        error = kinds.get(self.status, errors.CommandError)(printable(message))
        error.result = self
        raise error

    def _explain(self) -> str:
        report = self.report
        if report.out_of_cpu_time:
            return "ran out of CPU time; give it a longer cpu_time"
        if report.status == "timed_out":
            return "timed out, and was killed; give it a longer timeout"
        if report.status == "out_of_memory" or report.oom_kills:
            return "ran out of memory; give the sandbox more, with its option memory"
        if report.out_of_disk:
            return "ran out of disk; delete some files, or give the sandbox more, with its option disk"
        if report.signal is not None:
            return f"was killed by signal {report.signal}"
        return f"exited with code {report.exit_code}"

    def __repr__(self) -> str:
        outputs = f"stdout={self.stdout!r:.2000}, stderr={self.stderr!r:.2000}"
        return f"Result(status={self.status!r}, returncode={self.returncode}, {outputs})"


@dataclass(frozen=True)
class Display:
    """A cell's value, or something that it has shown, such as a figure."""

    formats: Mapping[str, Any] = field(repr=False)
    """By media type. Binary data is in base64."""
    is_main: bool = False
    """Whether it is the value of the cell's last expression."""
    display_id: str | None = None

    def _text_of(self, media_type: str) -> str | None:
        found = self.formats.get(media_type)
        return found if isinstance(found, str) else None

    @property
    def text(self) -> str | None:
        return self._text_of("text/plain")

    @property
    def html(self) -> str | None:
        return self._text_of("text/html")

    @property
    def png(self) -> bytes | None:
        encoded = self._text_of("image/png")
        return None if encoded is None else binascii.a2b_base64(encoded)

    def __str__(self) -> str:
        return self.text or f"<{', '.join(self.formats)}>"

    def _repr_mimebundle_(self, **_: object) -> dict[str, str]:
        from . import _notebook

        return _notebook.bundle(self.formats, str(self))


@dataclass(frozen=True)
class CellFailure:
    """The error that a cell has raised."""

    name: str
    value: str
    traceback: str = field(repr=False)

    def __str__(self) -> str:
        return self.traceback or f"{self.name}: {self.value}"


class Cell:
    """A cell that has run. A notebook shows all of its output."""

    def __init__(self) -> None:
        self.outputs: list[Output | Display] = []
        """In their order, with updates and clears applied."""
        self.error: CellFailure | None = None
        self.status: Literal["completed", "failed", "timed_out"] = "completed"
        self.execution_count = 0
        self.restarted = False
        """Whether the context has lost its variables, before this cell or during it."""
        self.truncated = False

    @property
    def displays(self) -> list[Display]:
        return [output for output in self.outputs if isinstance(output, Display)]

    @property
    def text(self) -> str | None:
        """The value of the last expression, as a notebook prints it."""
        return next((display.text for display in reversed(self.displays) if display.is_main), None)

    def _text_of(self, stream: str) -> str:
        return "".join(it.text for it in self.outputs if isinstance(it, Output) and it.stream == stream)

    @property
    def stdout(self) -> str:
        return self._text_of("stdout")

    @property
    def stderr(self) -> str:
        return self._text_of("stderr")

    @property
    def ok(self) -> bool:
        return self.status == "completed"

    def check(self) -> None:
        """Raises `CellError` unless the cell has completed."""
        if self.ok:
            return
        error: errors.CellError
        if self.status == "timed_out":
            loss = ", and its context lost its variables" if self.restarted else ""
            error = errors.CellTimeoutError(f"the cell timed out{loss}; give it a longer timeout")
        else:
            error = errors.CellError(f"the cell failed:\n{printable(str(self.error)[-4000:])}")
        error.cell = self
        raise error

    def __repr__(self) -> str:
        parts = {"text": self.text, "stdout": self.stdout, "stderr": self.stderr, "error": self.error}
        shown = "".join(f", {name}={value!r:.2000}" for name, value in parts.items() if value)
        return f"Cell(status={self.status!r}{shown})"

    def _repr_mimebundle_(self, **_: object) -> dict[str, str]:
        from . import _notebook

        parts: list[str | Mapping[str, Any]] = [
            output.formats if isinstance(output, Display) else output.text for output in self.outputs
        ]
        return _notebook.bundle_of_parts([*parts, str(self.error)] if self.error else parts)


@dataclass(frozen=True)
class Progress:
    """News of a build, a pull, a push or an import. `text` says it in words."""

    kind: Literal["layer", "step", "output", "note"]
    text: str
    details: Mapping[str, Any] = field(default_factory=dict)
    """Of a layer: `id`, `stage`, `bytes` and `total_bytes`. Of a step: `number`, `of` and `cached`."""

    def __str__(self) -> str:
        return printable(self.text)


@dataclass(frozen=True)
class Patch:
    """What a sandbox has changed in its project. Pass `data` to `git apply`."""

    data: bytes
    is_complete: bool
    warnings: list[str]

    def __str__(self) -> str:
        return self.data.decode(errors="replace")


@dataclass(frozen=True)
class HttpResponse:
    """The answer of a web server in a sandbox."""

    status: int
    headers: Mapping[str, str]
    """Their names are in lower case."""
    content: bytes

    @property
    def text(self) -> str:
        return self.content.decode(errors="replace")
