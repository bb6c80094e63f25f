"""Shortens the exit of a restored Python.

After its exit handlers, Python frees every object, which here would copy nearly every shared page. That is
left out if nothing could tell: no object has a finalizer, and no file is open.
"""

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

STANDARD_STREAMS = 3


class QuickExit:
    def __init__(self, gc: "Any", exit_process: "Callable[[int], None]", is_large: bool) -> None:
        self.gc = gc
        self.exit_process = exit_process
        self.main = sys.modules["__main__"]
        gc.collect()
        # The standard streams have finalizers too, but in C.
        finalizers = [getattr(kind, "__del__", None) for kind in set(map(type, gc.get_objects()))]
        self.has_finalizers = any(hasattr(finalizer, "__code__") for finalizer in finalizers)
        self.older_collections = gc.get_stats()[1:]
        self.references_to_main = sys.getrefcount(self.main)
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

    def exit_code_is_zero(self) -> bool:
        """True only after a script that has run to its end. Python then drops the script's `__file__` and its
        own reference to the module, which it does not get to after `SystemExit`. `arenite_trial` checks that."""
        names = vars(self.main)
        outputs: list[Any] = [sys.__stdout__, sys.__stderr__]
        return (
            type(names.get("__loader__")).__name__ == "SourceFileLoader"
            and "__file__" not in names
            and sys.modules.get("__main__") is self.main
            and sys.getrefcount(self.main) == self.references_to_main
            and not hasattr(sys, "last_value")
            # A last flush could still fail.
            and [sys.stdout, sys.stderr] == outputs
            and all(output.write_through and not hasattr(output.buffer, "raw") for output in outputs)
        )

    def at_exit(self) -> None:
        try:
            if not self.has_effects():
                self.gc.freeze()
                if self.exit_code_is_zero():
                    self.gc.callbacks.append(self.at_collection)
                return
        except Exception:
            pass
        finally:
            del self.main
        if self.is_frozen:
            self.gc.unfreeze()

    def at_collection(self, *_: object) -> None:
        """Python collects once more, after the last exit handler."""
        if sys.is_finalizing():
            self.exit_process(0)
