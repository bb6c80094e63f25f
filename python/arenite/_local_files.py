"""This machine's side of an upload or a download. It all blocks."""

from __future__ import annotations

import contextlib
import os
import stat
from collections.abc import Callable, Iterator
from typing import IO

from .errors import UnavailableError
from .options import StrPath

CHUNK = 1 << 20

Chunks = Callable[[], Iterator[bytes]]
"""Gives a request's body from its start, each time that the request is sent."""


def chunks_of(source: StrPath | IO[bytes]) -> Chunks:
    """Of a file that is named, or of an open one from where it stands now."""
    if isinstance(source, str | os.PathLike):
        return lambda: _read_path(source)
    start = source.tell() if source.seekable() else None
    was_read = False

    def read() -> Iterator[bytes]:
        nonlocal was_read
        if start is not None:
            source.seek(start)
        elif was_read:
            raise UnavailableError("the server did not take the upload, and its stream cannot be read again")
        was_read = True
        while chunk := source.read(CHUNK):
            if isinstance(chunk, str):
                raise TypeError('open the file in binary mode, with "rb"')
            yield chunk

    return read


def _read_path(path: StrPath) -> Iterator[bytes]:
    with open(path, "rb") as file:
        while chunk := file.read(CHUNK):
            yield chunk


@contextlib.contextmanager
def new_file(name: str, folder: int | None = None, mode: int = 0o666) -> Iterator[IO[bytes]]:
    """Takes the place of `name` only if the block succeeds, and never writes through a link."""
    draft = os.path.join(os.path.dirname(name), f".arenite-{os.urandom(8).hex()}")
    descriptor = os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode, dir_fd=folder)
    try:
        with open(descriptor, "wb") as file:
            yield file
            # An archive may replace the only other copy, which a power failure must not cost.
            if folder is None:
                file.flush()
                os.fsync(descriptor)
        os.rename(draft, name, src_dir_fd=folder, dst_dir_fd=folder)
    except BaseException:
        with contextlib.suppress(OSError):
            os.unlink(draft, dir_fd=folder)
        raise


def writing_to(
    destination: StrPath | IO[bytes], mode: int = 0o666
) -> contextlib.AbstractContextManager[IO[bytes]]:
    """A file that is named is written whole or not at all, unless it is a pipe or a device."""
    if not isinstance(destination, str | os.PathLike):
        return contextlib.nullcontext(destination)
    with contextlib.suppress(FileNotFoundError):
        old = os.stat(destination).st_mode
        if not stat.S_ISREG(old):
            return open(destination, "wb")
        # A file that was kept from other users stays so.
        mode &= old | 0o700
    return new_file(os.path.realpath(destination), mode=mode)
