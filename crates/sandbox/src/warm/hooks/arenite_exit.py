"""Shortens the exit of a restored Python.

After its exit handlers, Python frees every object, which here would copy nearly every shared page. That is
left out if nothing could tell: no object has a finalizer, and no file is open.
"""

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from types import FrameType
    from typing import Any

STANDARD_STREAMS = 3
# The instruction with which a module ends.
RETURN = compile("", "", "exec").co_code[-2]


class QuickExit:
    def __init__(self, gc: "Any", exit_process: "Callable[[int], None]", is_large: bool) -> None:
        self.gc = gc
        self.exit_process = exit_process
        self.program: FrameType | None = None
        gc.collect()
        # The standard streams have finalizers too, but in C.
        finalizers = [getattr(kind, "__del__", None) for kind in set(map(type, gc.get_objects()))]
        self.has_finalizers = any(hasattr(finalizer, "__code__") for finalizer in finalizers)
        self.older_collections = gc.get_stats()[1:]
        # With large libraries, each full collection would copy their pages too.
        self.is_frozen = is_large
        if is_large:
            gc.freeze()

    def has_effects(self) -> bool:
        """Whether freeing the objects might have any."""
        gc = self.gc
        # The listing takes a descriptor itself.
        if self.has_finalizers or len(os.listdir("/proc/self/fd")) > STANDARD_STREAMS + 1:
            return True
        if self.is_frozen:
            new_objects = gc.get_objects()
        elif gc.get_stats()[1:] == self.older_collections:
            new_objects = gc.get_objects(0) + gc.get_objects(1)
        else:
            return True
        return any(hasattr(kind, "__del__") for kind in set(map(type, new_objects)))

    def watch_program(self) -> None:
        """For a script or `-c`. Tracing ends before the program's first line."""
        if sys.gettrace() is None:
            sys.settrace(self.at_call)

    def at_call(self, frame: "FrameType", *_: object) -> None:
        if frame.f_globals.get("__name__") == "__main__":
            sys.settrace(None)
            if frame.f_back is None:
                self.program = frame

    def exit_code_is_zero(self, program: "FrameType") -> bool:
        """Python tells no exit handler the code. But it is zero if the program has returned, and no output
        is left to fail."""
        if program.f_code.co_code[program.f_lasti] != RETURN or hasattr(sys, "last_value"):
            return False
        outputs: list[Any] = [sys.__stdout__, sys.__stderr__]
        is_unbuffered = all(it.write_through and not hasattr(it.buffer, "raw") for it in outputs)
        return is_unbuffered and [sys.stdout, sys.stderr] == outputs

    def at_exit(self) -> None:
        program, self.program = self.program, None
        try:
            if not self.has_effects():
                self.gc.freeze()
                if program and self.exit_code_is_zero(program):
                    self.gc.callbacks.append(self.at_collection)
                return
        except Exception:
            pass
        if self.is_frozen:
            self.gc.unfreeze()

    def at_collection(self, *_: object) -> None:
        """Python collects once more, after the last exit handler."""
        if sys.is_finalizing():
            self.exit_process(0)
