"""Turns a local folder into a tar stream, and a sandbox's tar stream into a folder. It all blocks."""

import contextlib
import os
import shutil
import stat
import tarfile
from collections.abc import Iterator
from typing import IO

from ._local_files import CHUNK, new_file
from ._text import warn
from .errors import AbortedError


def pack(top: str) -> Iterator[bytes]:
    batch = bytearray()
    for piece in _pieces(top):
        batch += piece
        if len(batch) >= CHUNK:
            yield bytes(batch)
            batch.clear()
    yield bytes(batch) + bytes(2 * tarfile.BLOCKSIZE)


def _pieces(top: str) -> Iterator[bytes]:
    waiting = [""]
    while waiting:
        folder = waiting.pop()
        for name in sorted(os.listdir(os.path.join(top, folder))):
            entry = tarfile.TarInfo(os.path.join(folder, name))
            path = os.path.join(top, entry.name)
            found = os.lstat(path)
            entry.mode, entry.mtime = found.st_mode & 0o777, found.st_mtime
            if stat.S_ISDIR(found.st_mode):
                entry.type = tarfile.DIRTYPE
                waiting.append(entry.name)
            elif stat.S_ISLNK(found.st_mode):
                entry.type, entry.linkname = tarfile.SYMTYPE, os.readlink(path)
            elif stat.S_ISREG(found.st_mode):
                entry.size = found.st_size
            else:
                warn(f"{path!r} is not a file, a folder or a link, so it is left out")
                continue
            yield entry.tobuf(tarfile.PAX_FORMAT)
            if entry.size:
                yield from _content(path, entry.size)


def _content(path: str, size: int) -> Iterator[bytes]:
    left = size
    with open(path, "rb") as file:
        while left:
            chunk = file.read(min(left, CHUNK))
            if not chunk:
                raise AbortedError(f"{path!r} shrank while it was being uploaded; upload it again")
            left -= len(chunk)
            yield chunk
    yield bytes(-size % tarfile.BLOCKSIZE)


def unpack(archive: IO[bytes], top: str) -> list[str]:
    """Writes nothing outside `top`, and through no link. Returns the names of the entries that could not be
    read."""
    unreadable = []
    with tarfile.open(fileobj=archive, mode="r:") as entries:
        for entry in entries:
            if (skipped := entry.pax_headers.get("ARENITE.skipped")) is not None:
                if "ARENITE.errno" in entry.pax_headers:
                    unreadable.append(skipped)
                else:
                    warn(f"{skipped!r} is not a file, a folder or a link, so it is left out")
                continue
            parts = [part for part in entry.name.split("/") if part not in ("", ".")]
            if ".." in parts or not (parts or entry.isdir()):
                raise AbortedError(f"the archive has the name {entry.name!r}, which leaves its folder")
            with _open_folder(top, parts if entry.isdir() else parts[:-1]) as folder:
                if entry.issym():
                    _make_link(entry, parts, folder)
                elif entry.isreg() and not entry.issparse():
                    _make_file(entry, entries, parts[-1], folder)
                elif not entry.isdir():
                    raise AbortedError(f"the archive's entry {entry.name!r} is of an unknown kind")
    return unreadable


@contextlib.contextmanager
def _open_folder(top: str, parts: list[str]) -> Iterator[int]:
    folder = os.open(top, os.O_RDONLY | os.O_DIRECTORY)
    try:
        for part in parts:
            with contextlib.suppress(FileExistsError):
                os.mkdir(part, dir_fd=folder)
            outer, folder = folder, os.open(part, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=folder)
            os.close(outer)
        yield folder
    finally:
        os.close(folder)


def _make_file(entry: tarfile.TarInfo, entries: tarfile.TarFile, name: str, folder: int) -> None:
    content = entries.extractfile(entry)
    assert content
    with new_file(name, folder, entry.mode & 0o777) as file:
        shutil.copyfileobj(content, file, CHUNK)
        file.flush()
        with contextlib.suppress(OverflowError, ValueError):
            os.utime(file.fileno(), (entry.mtime, entry.mtime))


def _make_link(entry: tarfile.TarInfo, parts: list[str], folder: int) -> None:
    """A `..` after a name is refused too, since that name could be another link."""
    steps = [step for step in entry.linkname.split("/") if step not in ("", ".")]
    ups = steps.count("..")
    if entry.linkname.startswith("/") or ups >= len(parts) or ".." in steps[ups:]:
        warn(f"the link {entry.name!r} may lead out of the folder, so it is left out")
        return
    with contextlib.suppress(FileNotFoundError):
        os.unlink(parts[-1], dir_fd=folder)
    os.symlink(entry.linkname, parts[-1], dir_fd=folder)
