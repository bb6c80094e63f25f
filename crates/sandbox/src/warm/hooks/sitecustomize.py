"""Imports the preloaded modules at the end of Python's start, and has Python saved there if that is asked.

This folder is first on PYTHONPATH only until this has run. A sub-interpreter finds it again, with nothing to
do. No hook imports what a cold start would not, so even `__future__` is avoided.
"""

import os
import sys

FOLDER = os.path.dirname(__file__)


def take_setting(name: str) -> "str | None":
    return os.environ.pop(f"ARENITE_HOOK_{name}", None)


def restore_python_path() -> None:
    original = take_setting("PYTHONPATH")
    if original is None:
        del os.environ["PYTHONPATH"]
    else:
        os.environ["PYTHONPATH"] = original


def first_import_path() -> "list[str]":
    """What Python will put first on `sys.path`, once `site` has returned."""
    program = sys.argv[0]
    if getattr(sys.flags, "safe_path", False):
        return []
    if program in ("-c", "-m"):
        return [os.getcwd()]
    if os.path.isdir(program):
        return [os.path.abspath(program)]
    return [os.path.dirname(os.path.realpath(program))]


def preload(names: "list[str]") -> None:
    """A name that ends with a question mark need not be installed."""
    for written in names:
        name = written.rstrip("?")
        try:
            __import__(name)
        except Exception as error:
            is_absent = isinstance(error, ModuleNotFoundError) and f"{name}.".startswith(f"{error.name}.")
            if not (is_absent and written.endswith("?")):
                print(f"arenite: warning: cannot preload {name}: {error}", file=sys.stderr)


def import_the_real_one() -> "Exception | None":
    """Returns the error that `site` would have met, which is usually that there is none."""
    sys.path.remove(FOLDER)
    sys.path_importer_cache.pop(FOLDER, None)
    del sys.modules[__name__]
    try:
        __import__(__name__)
    except Exception as error:
        return error
    return None


def main() -> None:
    modules, source, is_saving = take_setting("IMPORT"), take_setting("PREPARE"), take_setting("SAVE")
    if modules is not None:
        restore_python_path()
    if is_saving:
        from arenite_save import save
        from arenite_watch import Watcher

        del sys.modules["arenite_exit"], sys.modules["arenite_save"], sys.modules["arenite_watch"]
        watcher = Watcher()
    error = import_the_real_one()
    if source:
        exec(source, {"__name__": "arenite_prepare"})
    if modules:
        # A warm start has checked that this folder shadows nothing.
        first = [] if is_saving else first_import_path()
        sys.path[:0] = first
        preload(modules.split(","))
        for folder in first:
            sys.path.remove(folder)
    if is_saving:
        watcher.finish()
        save(has_imports=bool(modules or source))
    if error:
        raise error


main()
