"""Describes a cell's error, and says so if the cause is that there is no IPython."""

from __future__ import annotations

import arenite_channel as channel
import arenite_imports as imports

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import TracebackType

CELL_FILES = ("<cell ", "<ipython-input-")
# Its variables, and the magics that people write without a `%`.
IPYTHON_NAMES = {"get_ipython", "In", "Out", "_i", "_ii", "_iii", "_ih", "_oh", "_dh", "ls", "pwd", "whos"}

# Why an IPython that is installed could not be used.
ipython_failure: str | None = None


def needs_ipython(what: str) -> str:
    if ipython_failure:
        problem = f"which failed here ({ipython_failure}). Repair it with `%pip install --upgrade ipython`"
    else:
        problem = "which this Python lacks. Install it with `%pip install ipython`"
    return f"{what} needs IPython, {problem} and restart the context, or use an image that has it"


def hint(error: BaseException) -> str | None:
    if type(error) is ModuleNotFoundError and str(error.name).partition(".")[0] == "IPython":
        return needs_ipython("This import")
    if type(error) is NameError:
        name = message(error).partition("'")[2].partition("'")[0]
        if name in IPYTHON_NAMES or (name.startswith("_") and name[1:].lstrip("i").isdigit()):
            return needs_ipython(f"`{name}`")
    return None


def message(error: BaseException) -> str:
    try:
        return str(error)
    except BaseException:
        return "<exception str() failed>"


def summary(error: BaseException) -> str:
    return f"{type(error).__name__}: {message(error)}"


def standard_traceback(error: BaseException, trace: TracebackType | None) -> str:
    import traceback

    described = traceback.TracebackException(type(error), error, trace)
    described.stack[:] = [frame for frame in described.stack if not frame.filename.startswith("<arenite_")]
    return "".join(described.format())


def bare_traceback(error: BaseException, trace: TracebackType | None) -> str:
    """Needs no module, so it works when a cell has broken `traceback`."""
    lines = ["Traceback (most recent call last):"]
    while trace:
        code = trace.tb_frame.f_code
        lines.append(f'  File "{code.co_filename}", line {trace.tb_lineno}, in {code.co_name}')
        trace = trace.tb_next
    return "\n".join([*lines, summary(error), ""])


def format_traceback(error: BaseException) -> str:
    trace = error.__traceback__
    while trace and not trace.tb_frame.f_code.co_filename.startswith(CELL_FILES):
        trace = trace.tb_next
    try:
        return str(imports.isolated(standard_traceback, error, trace))
    except BaseException:
        return bare_traceback(error, trace)


def report(error: BaseException, traceback: str | None = None, has_ipython: bool = True) -> None:
    value, traceback = message(error), traceback or format_traceback(error)
    if not has_ipython and (advice := hint(error)):
        value, traceback = f"{value}. {advice}", f"{traceback}{advice}\n"
    texts = tuple(channel.quote_or_cut(text) for text in (type(error).__name__, value, traceback))
    channel.send(b'{"error":{"name":%b,"value":%b,"traceback":%b}}' % texts)
