"""Keeps the channel and the standard streams usable, whatever a cell closes or replaces."""

from __future__ import annotations

import os
import sys
from _io import FileIO, TextIOWrapper
from os import _exit, closerange, dup2, fstat, set_blocking

CHANNEL = 3
STREAMS = ("stdin", "stdout", "stderr")

# Descriptors 0 to 3 each have a copy, at their own number plus this.
copies = 0
identities: list[tuple[int, int] | None] = []


def identity(descriptor: int) -> tuple[int, int] | None:
    try:
        status = fstat(descriptor)
    except OSError:
        return None
    return status.st_dev, status.st_ino


def make_copies() -> None:
    global copies
    copies = min(os.sysconf("SC_OPEN_MAX"), 2048) - 4
    os.set_inheritable(CHANNEL, False)
    for descriptor in range(4):
        dup2(descriptor, copies + descriptor, inheritable=False)
        identities.append(identity(descriptor))
    os.closerange = close_all_but_copies


def close_all_but_copies(low: int, high: int, /) -> None:
    closerange(low, min(high, copies))
    closerange(max(low, copies + 4), high)


def channel() -> int:
    """Always the same number."""
    copy = copies + CHANNEL
    if identity(copy) != identities[CHANNEL]:
        if identity(CHANNEL) != identities[CHANNEL]:
            _exit(1)
        dup2(CHANNEL, copy, inheritable=False)
    set_blocking(copy, True)
    return copy


def repair_streams() -> None:
    """Reopens what is closed. A stream that a cell has replaced with one that works is left alone."""
    for descriptor, name in enumerate(STREAMS):
        found = identity(descriptor)
        if found != identities[descriptor] and identity(copies + descriptor) != identities[descriptor]:
            continue
        if found is None:
            dup2(copies + descriptor, descriptor)
        stream = getattr(sys, name, None)
        try:
            is_closed = stream is None or getattr(stream, "closed", False)
        except Exception:
            is_closed = True
        # As in a notebook, pointing descriptor 1 elsewhere does not silence `print` in later cells.
        is_diverted = found not in (None, identities[descriptor])
        if is_closed or (is_diverted and descriptor and stream is getattr(sys, f"__{name}__", None)):
            source = copies + descriptor if is_diverted else descriptor
            file = FileIO(source, "w" if descriptor else "r", closefd=False)
            errors = "backslashreplace" if name == "stderr" else "surrogateescape"
            setattr(sys, name, TextIOWrapper(file, "utf-8", errors, write_through=True))
