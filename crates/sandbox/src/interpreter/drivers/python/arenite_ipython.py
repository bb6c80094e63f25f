"""Runs cells on IPython's own shell, version 7 or later. Its results and errors go to our channel."""

# mypy: disable-error-code="import-not-found, misc, untyped-decorator"

from __future__ import annotations

import builtins
import contextlib
import importlib.util
import os
import sys
import warnings
from pathlib import Path
from subprocess import CalledProcessError

import arenite_awaiting
import arenite_channel as channel
import arenite_commands as commands
import arenite_display
import arenite_errors as errors
import arenite_formats
import arenite_imports as imports
import IPython
from IPython.core import formatters, interactiveshell
from IPython.core.displayhook import DisplayHook
from IPython.core.displaypub import DisplayPublisher
from IPython.core.error import InputRejected, UsageError
from IPython.core.profiledir import ProfileDir
from IPython.display import display as display
from IPython.extensions.storemagic import StoreMagics
from IPython.paths import get_ipython_dir
from IPython.utils.text import LSString, SList
from traitlets import default
from traitlets.config import Config

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import ModuleType
    from typing import Any

# IPython has required it since 7.23.
has_inline_backend = importlib.util.find_spec("matplotlib_inline") is not None

shell: Any = None
is_in_sandbox = False
# These two are about the current cell. Each error has its traceback, if IPython has written one.
has_run_code = False
shown_errors: list[tuple[BaseException, str | None]] = []


class Publisher(DisplayPublisher):
    def publish(
        self, data: object, *_: object, transient: Any = None, update: bool = False, **__: Any
    ) -> None:
        arenite_formats.publish(data, display_id=(transient or {}).get("display_id"), update=update)

    def clear_output(self, wait: bool = False) -> None:
        arenite_formats.clear(wait)


class ResultHook(DisplayHook):
    def start_displayhook(self) -> None:
        pass

    write_output_prompt = finish_displayhook = start_displayhook

    def write_format_data(self, format_dict: dict[str, Any], md_dict: object = None) -> None:
        arenite_formats.publish(format_dict, main=True)

    def update_user_ns(self, result: object) -> None:
        # A cell may have cleared its globals.
        self.shell.user_ns.setdefault("_oh", self.shell.history_manager.output_hist)
        super().update_user_ns(result)

    def log_output(self, format_dict: dict[str, Any]) -> None:
        """Only the text, since the history is never freed."""
        super().log_output(arenite_display.select(format_dict, ["text/plain"], None))


class DisplayFormatter(formatters.DisplayFormatter):
    def format(self, obj: object, include: Any = None, exclude: Any = None) -> tuple[Any, Any]:
        errors_before = len(shown_errors)
        formats, metadata = super().format(obj, include=include, exclude=exclude)
        if formats and len(shown_errors) == errors_before:
            arenite_display.complete(obj, formats)
        return arenite_display.select(formats, include, exclude), metadata


class ZMQInteractiveShell(interactiveshell.InteractiveShell):
    """Code tells a notebook from a terminal by this class's name, and by its having a `kernel`."""

    kernel = None
    _profile: Any = None
    _store: Any = None

    # IPython's folder is made only if a magic keeps something there.

    def init_ipython_dir(self, _: object) -> None:
        pass

    init_profile_dir = init_ipython_dir

    @default("ipython_dir")
    def _find_ipython_dir(self) -> str:
        return str(get_ipython_dir())

    @property
    def profile_dir(self) -> Any:
        if not is_in_sandbox:
            return ProfileDir()
        if self._profile is None:
            os.makedirs(self.ipython_dir, exist_ok=True)
            self._profile = ProfileDir.create_profile_dir_by_name(self.ipython_dir, "default")
        return self._profile

    @property
    def db(self) -> Any:
        if self._store is None:
            open_store = getattr(interactiveshell, "PickleShareDB", None)
            self._store = open_store(f"{self.profile_dir.location}/db") if open_store else super().db
        return self._store

    @db.setter
    def db(self, store: object) -> None:
        self._store = store

    def init_virtualenv(self) -> None:
        """Cells have the packages of the Python that runs them, whatever `VIRTUAL_ENV` says."""

    def init_sys_modules(self) -> None:
        """The driver installs `__main__`, once its own program has begun."""

    def init_user_ns(self) -> None:
        super().init_user_ns()
        # SystemExit fails the cell and keeps the state.
        self.push({"exit": sys.exit, "quit": sys.exit}, interactive=False)

    def init_display_formatter(self) -> None:
        self.display_formatter = DisplayFormatter(parent=self)
        self.configurables.append(self.display_formatter)

    def enable_gui(self, gui: str | None = None) -> None:
        if gui not in (None, "inline", "asyncio"):
            raise UsageError(f"a sandbox has no screen for {gui}; use `%matplotlib inline`")

    def enable_matplotlib(self, gui: str | None = None) -> Any:
        if gui in (None, "auto", "inline") and not has_inline_backend:
            return None, "inline"
        return super().enable_matplotlib(gui or "inline")

    def system(self, cmd: str) -> None:
        self._note_exit_code(commands.run(self.var_expand(cmd, depth=1)), cmd)

    def getoutput(self, cmd: str, split: bool = True, depth: int = 0) -> Any:
        code, output = commands.capture(self.var_expand(cmd, depth=depth + 1))
        self._note_exit_code(code, cmd)
        return SList(output.splitlines()) if split else LSString(output)

    def _note_exit_code(self, code: int, command: str) -> None:
        self.user_ns["_exit_code"] = code
        if code and getattr(self, "system_raise_on_error", False):
            raise CalledProcessError(code, command)

    def run_code(self, *arguments: Any, **options: Any) -> Any:
        global has_run_code
        has_run_code = True
        return super().run_code(*arguments, **options)

    def showtraceback(self, exc_tuple: Any = None, *arguments: Any, **options: Any) -> None:
        error: Any = (exc_tuple or sys.exc_info())[1]
        # IPython's traceback can take longer than an interrupted cell is given to end.
        is_interrupt = isinstance(error, KeyboardInterrupt) or type(error).__name__ == "CancelledError"
        if is_interrupt or is_ipythons_fault(error):
            shown_errors.append((error, None))
            return
        show = super().showtraceback
        try:
            imports.isolated(lambda: show(exc_tuple, *arguments, **options))
        except Exception:
            # As when the working folder is gone. The cell's own error is the one to report.
            shown_errors.append((error, None))

    def _showtraceback(self, etype: object, evalue: BaseException, stb: list[str]) -> None:
        shown_errors.append((evalue, self.InteractiveTB.stb2text(stb)))

    # IPython 9 would keep all output for `%notebook`, and write each traceback a second time.

    def _tee(self, channel: str) -> Any:
        return contextlib.nullcontext()

    def _format_exception_for_storage(self, exception: BaseException, *_: Any, **__: Any) -> Any:
        return {"ename": type(exception).__name__, "evalue": errors.message(exception), "traceback": []}


def prepare() -> ModuleType:
    """Returns the module in which cells run."""
    global shell
    if IPython.version_info < (7,):
        raise ImportError(f"IPython {IPython.__version__} is older than version 7")
    config = Config({"HistoryManager": {"enabled": False, "hist_file": ":memory:"}})
    # Most versions open their store, and so make its folder, in the constructor.
    open_store = vars(interactiveshell).get("PickleShareDB")
    if open_store:
        interactiveshell.PickleShareDB = lambda _: None
    try:
        shell = ZMQInteractiveShell.instance(
            config=config,
            colors="nocolor",
            display_page=True,
            display_pub_class=Publisher,
            displayhook_class=ResultHook,
            loop_runner=arenite_awaiting.run,
        )
    finally:
        if open_store:
            interactiveshell.PickleShareDB = open_store
    shell.register_magics(StoreMagics)
    # It would come in some later cell, after one that IPython could not begin.
    warnings.filterwarnings("ignore", "coroutine 'InteractiveShell.run_cell_async' was never awaited")
    # IPython puts it there only during a cell, but pandas looks for it whenever it is imported.
    vars(builtins)["get_ipython"] = shell.get_ipython
    # Some versions of IPython import well on a newer Python, and then can run nothing.
    shell.run_cell("pass", silent=True).raise_error()
    shell.display_formatter.format([1])
    module: ModuleType = shell.user_module
    return module


def import_ahead() -> None:
    """Has IPython import what it needs for an error, for `await` and for magics."""
    import asyncio  # noqa: F401

    for name in ("time", "cd", "pip", "matplotlib"):
        shell.find_line_magic(name)
    try:
        raise ZeroDivisionError
    except ZeroDivisionError:
        shell.InteractiveTB.structured_traceback(*sys.exc_info(), tb_offset=0)


def enter_sandbox() -> None:
    global is_in_sandbox
    is_in_sandbox = True
    shell.starting_dir, shell.home_dir = os.getcwd(), os.path.expanduser("~")
    folders = shell.history_manager.dir_hist
    folders[:] = [Path.cwd() if folders and isinstance(folders[0], Path) else os.getcwd()]


def is_ipythons_fault(error: BaseException) -> bool:
    return not has_run_code and not isinstance(error, (SyntaxError, InputRejected, KeyboardInterrupt))


def run_cell(source: str, count: int) -> bool:
    """Returns false if an earlier cell has broken IPython so that it could not begin this one."""
    global has_run_code
    has_run_code = False
    shown_errors.clear()
    try:
        shell.execution_count = count
        shell.user_ns.setdefault("_dh", shell.history_manager.dir_hist)
        result = shell.run_cell(source, store_history=True)
        failure = result.error_in_exec if result.error_before_exec is None else result.error_before_exec
    except BaseException as error:
        failure = error
    channel.interruptible = False
    if failure is not None and is_ipythons_fault(failure):
        errors.ipython_failure = errors.summary(failure)
        arenite_formats.warn(f"this cell runs without IPython, which failed with {errors.ipython_failure}")
        channel.allow_interrupts()
        return False
    report_errors(failure)
    channel.allow_interrupts()
    return True


def report_errors(failure: BaseException | None) -> None:
    """A cell has one error. IPython goes on after some, as in a `_repr_html_`, so any others go to stderr."""
    if failure is None and shown_errors:
        failure = shown_errors[0][0]
    traceback = None
    for error, text in shown_errors:
        if error is failure:
            traceback = text
        elif text:
            arenite_formats.warn(f"the cell also had this error:\n{text}")
    shown_errors.clear()
    if failure is not None:
        errors.report(failure, traceback)
