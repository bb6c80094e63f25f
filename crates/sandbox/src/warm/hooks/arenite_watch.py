"""Tells the tracer what Python's start depends on, where the system calls do not show it.

As a script under `-S`, it does that for `site`, whose `.pth` files run before any hook can.
"""

import _signal  # type: ignore[import-not-found]
import _thread
import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from types import FrameType
    from typing import Any

# Each copy gets new random values for these, from a fork handler or from `arenite_save`.
RESEEDED = ("random", "numpy.random", "multiprocessing.process")

# This tries a semaphore with a random name, and removes it. scikit-learn imports it.
KEEPS_NO_RANDOM_VALUE = "joblib._multiprocessing_helpers"

# These run programs only to ask what is installed, which shows in the files that they then look at.
MAY_RUN_PROGRAMS = ("matplotlib.font_manager", "ctypes.util", "platform")


def tell(note: "str | bytes") -> None:
    """The tracer reads the path. `crates/memory/src/watch.rs` lists the notes."""
    os.access(b"arenite:" + os.fsencode(note).replace(b"\0", b""), os.F_OK)


class WatchedVariables(dict):  # type: ignore[type-arg]
    def __getitem__(self, name: bytes) -> "Any":
        tell(b"variable:" + name)
        return super().__getitem__(name)

    def __setitem__(self, name: bytes, value: bytes) -> None:
        tell(b"variable:" + name)
        super().__setitem__(name, value)

    def __delitem__(self, name: bytes) -> None:
        tell(b"variable:" + name)
        super().__delitem__(name)

    def __iter__(self) -> "Iterator[bytes]":
        tell("variables")
        return super().__iter__()


class WatchedArguments(list):  # type: ignore[type-arg]
    """Stands in for `sys.argv`, which the saved process does not have yet."""

    def refuse(self, *_: object) -> "Any":
        tell("refuse:it reads sys.argv")

    __contains__ = __getitem__ = __iter__ = __len__ = refuse


def keep_variables_in(table: "dict[bytes, bytes]") -> None:
    os.environ._data = os.environb._data = table  # type: ignore[attr-defined]


def state_of(generator: object) -> object:
    """Works even while the generator is being made."""
    return sys.modules["_random"].Random.getstate(generator)


class Watcher:
    def __init__(self) -> None:
        self.variables: dict[bytes, bytes] = os.environ._data  # type: ignore[attr-defined]
        self.watched = WatchedVariables(self.variables)
        self.random_state = state_of(sys.modules["random"]._inst) if "random" in sys.modules else None
        self.arguments, sys.argv = sys.argv, WatchedArguments()
        self.references_to_arguments = sys.getrefcount(sys.argv)
        keep_variables_in(self.watched)
        sys.meta_path.insert(0, self)
        _signal.signal(_signal.SIGURG, self.see_who_drew_random_bytes)
        _signal.signal(_signal.SIGWINCH, self.see_who_ran_a_program)

    def find_spec(self, name: str, path: object = None, target: object = None) -> None:
        if path is None:
            tell(f"module:{name}")

    def see_who_drew_random_bytes(self, _: int, frame: "FrameType | None") -> None:
        generator = None
        while frame and frame.f_code.co_name != "<module>":
            # This one tries a random name in each candidate for the temporary folder, and keeps none.
            if frame.f_code.co_name == "_get_default_tempdir":
                return
            if frame.f_globals.get("__name__") == "random":
                generator = frame.f_locals.get("self")
            frame = frame.f_back
        module = frame.f_globals.get("__name__", "") if frame else "Python"
        if module == "random" and generator:
            self.random_state = state_of(generator)
        is_reseeded = any(f"{module}.".startswith(f"{known}.") for known in RESEEDED)
        if not is_reseeded and module != KEEPS_NO_RANDOM_VALUE:
            tell(f"refuse:{module} draws random bytes, which all copies would share")

    def see_who_ran_a_program(self, _: int, frame: "FrameType | None") -> None:
        while frame and frame.f_globals.get("__name__") not in MAY_RUN_PROGRAMS:
            if frame.f_code.co_name == "<module>":
                tell(f"refuse:{frame.f_globals.get('__name__')} runs another program")
            frame = frame.f_back

    def has_used_a_global_generator(self) -> bool:
        if "random" in sys.modules and state_of(sys.modules["random"]._inst) != self.random_state:
            return True
        if "numpy.random" not in sys.modules:
            return False
        bits = sys.modules["numpy.random"].mtrand._rand._bit_generator
        if bits._seed_seq is None:
            return True
        return bool(bits.random_raw() != type(bits)(bits._seed_seq).random_raw())

    def finish(self) -> None:
        if self.has_used_a_global_generator():
            tell("refuse:it seeds or draws from the generator of `random` or of numpy")
        if _thread._count():
            tell("refuse:it has started a thread")
        if sys.getrefcount(sys.argv) != self.references_to_arguments:
            tell("refuse:it keeps sys.argv")
        sys.argv = self.arguments
        _signal.signal(_signal.SIGURG, _signal.SIG_DFL)
        _signal.signal(_signal.SIGWINCH, _signal.SIG_DFL)
        sys.meta_path.remove(self)
        self.variables.clear()
        self.variables.update(self.watched.items())
        keep_variables_in(self.variables)


if __name__ == "__main__":
    if sys.path[0] == os.path.dirname(__file__):
        del sys.path[0]
    watcher = Watcher()
    __import__("site").main()
    watcher.finish()
    tell("end")
