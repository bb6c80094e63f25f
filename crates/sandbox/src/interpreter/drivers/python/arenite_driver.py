"""Runs cells in one namespace: on IPython's shell if there is one, and else with `arenite_plain`.

The start has two halves. `prepare` does what is the same in every sandbox, so a process can be copied after
it. It leaves no thread, descriptor, child or file, and remembers nothing of its surroundings. `serve` does
the rest.

The driver starts often, so it imports little, and most of its modules are compiled only if a cell needs them.
It must work on Python 3.8. Names are taken out of `os` at the start, since a cell may replace them there.
"""

from __future__ import annotations

import builtins
import os
import sys
from _signal import SIG_UNBLOCK, SIGINT, SIGURG, pthread_sigmask, signal  # type: ignore[import-not-found]
from os import environ, urandom
from sys import getrecursionlimit, setrecursionlimit

import arenite_channel as channel
import arenite_descriptors as descriptors
import arenite_imports as imports
import arenite_plain as plain

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

LIBRARIES = ("matplotlib", "matplotlib.pyplot", "pandas", "PIL.Image", "plotly.io._renderers")
# What the driver's own calls need.
MIN_RECURSION_LIMIT = 100
UNREPORTED = b"the cell failed, and its error could not be described"

# The module `arenite_ipython`, once its shell works.
ipython: Any = None
main = type(sys)("__main__")


def prepare() -> None:
    global ipython, main
    try:
        # First, so that without IPython nothing more is compiled.
        __import__("IPython")
        import arenite_ipython

        main = arenite_ipython.prepare()
        ipython = arenite_ipython
    except BaseException as error:
        if not isinstance(error, ModuleNotFoundError) or error.name != "IPython":
            give_up_ipython(error)
        vars(builtins)["display"] = plain.display
        imports.watch("IPython.display", adapt_library)
    imports.watch("linecache", plain.cache_sources)
    for name in LIBRARIES:
        imports.watch(name, adapt_library)


def give_up_ipython(error: BaseException) -> None:
    import arenite_errors

    arenite_errors.ipython_failure = arenite_errors.summary(error)
    # Libraries look for these, and would use what is half made.
    for name in list(sys.modules):
        if name.partition(".")[0] == "IPython":
            del sys.modules[name]
    for name in ("__IPYTHON__", "get_ipython"):
        vars(builtins).pop(name, None)


def prepare_ahead() -> None:
    """For a process that nobody is waiting for. It also imports what only some cells need."""
    prepare()
    for name in imports.sources:
        if name != "arenite_ipython":
            imports.load(name)
    import ast  # noqa: F401
    import binascii  # noqa: F401
    import traceback  # noqa: F401

    if ipython:
        ipython.import_ahead()


def adapt_library(module: Any) -> None:
    import arenite_libraries as libraries

    if ipython:
        libraries.display, libraries.has_inline_backend = ipython.display, ipython.has_inline_backend
    libraries.adapt(module)


def enter_sandbox() -> None:
    """Takes in what `prepare` could not know."""
    if "" in sys.path:
        sys.path.remove("")
    imports.own_path[:] = sys.path
    if not getattr(sys.flags, "safe_path", False):
        # As in a notebook, the working folder comes after the standard library and before installed packages.
        library = os.path.dirname(os.__file__)
        places = [at for at, path in enumerate(sys.path) if path == library or path.endswith("/lib-dynload")]
        sys.path.insert(max(places, default=-1) + 1, "")
    sys.modules["__main__"], sys.argv = main, [""]
    if "random" in sys.modules:
        sys.modules["random"].seed()
    if "matplotlib" in sys.modules and environ.get("MPLBACKEND"):
        sys.modules["matplotlib"].rcParams["backend"] = environ["MPLBACKEND"]
    if ipython:
        ipython.enter_sandbox()


def set_variables(values: dict[str, str | None]) -> None:
    for name, value in values.items():
        if value is None:
            environ.pop(name, None)
        else:
            environ[name] = value


def run_cell(source: str, count: int) -> None:
    namespace = vars(main)
    namespace.setdefault("__name__", "__main__")
    namespace.setdefault("__builtins__", builtins)
    result = None
    try:
        if not ipython or not ipython.run_cell(source, count):
            result = plain.run_cell(source, count, namespace)
    finally:
        if libraries := imports.modules.get("arenite_libraries"):
            libraries.finish_cell(result)


def answer(count: int, source: str, variables: list[str]) -> None:
    before: dict[str, str | None] = {}
    try:
        try:
            channel.allow_interrupts()
            descriptors.repair_streams()
            for variable in variables:
                name, _, value = variable.partition("=")
                before[name] = environ.get(name)
                environ[name] = value
            run_cell(source, count)
        finally:
            channel.interruptible = False
            if getrecursionlimit() < MIN_RECURSION_LIMIT:
                setrecursionlimit(MIN_RECURSION_LIMIT)
            set_variables(before)
    except BaseException as error:
        import arenite_errors

        arenite_errors.report(error, has_ipython=bool(ipython))


def serve() -> None:
    is_copied_unnoticed = environ.pop("ARENITE_COPIED_UNNOTICED", None)
    descriptors.make_copies()
    channel.connect()
    enter_sandbox()
    while True:
        signal(SIGINT, channel.on_interrupt)
        signal(SIGURG, channel.on_save_request)
        pthread_sigmask(SIG_UNBLOCK, [SIGINT, SIGURG])
        try:
            number, count, source, *variables = channel.read_request()
        except channel.Restored:
            continue
        # Or each copy would draw the same keys.
        if is_copied_unnoticed and (ssl := sys.modules.get("_ssl")):
            ssl.RAND_add(urandom(32), 32)
        channel.begin(number)
        try:
            answer(int(count), source, variables)
        except BaseException:
            channel.send(b'{"error":{"name":"InterpreterError","value":"%b","traceback":""}}' % UNREPORTED)
        channel.end(number)
