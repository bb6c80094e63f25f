# Made by scripts/make_sync.py from _async/files.py, which is the one to edit.
"""The files of a sandbox or a volume."""

from __future__ import annotations

import contextlib
import functools
import json
import os
import posixpath
import re
from collections.abc import Iterator, Mapping
from datetime import datetime, timezone
from pathlib import PurePosixPath
from typing import IO, Any, Literal

from .. import errors
from .._local_files import chunks_of
from .._units import Size, to_bytes, write_time
from ..options import StrPath, as_bytes
from ..types import FileChange, FileEntry
from . import runtime
from .connection import Body, Response, check_size
from .feed import Feed, raise_if_error
from .transfers import save
from .transport import Query, Transport

Kind = Literal["file", "directory"]
Entries = list[FileEntry]


class FileCalls:
    """A relative path starts at the folder in which commands start. Errors are those of `open` and `pathlib`,
    such as `FileNotFoundError`."""

    def __init__(self, transport: Transport, owner: str, access: Query | None = None) -> None:
        """`owner` is the route of the sandbox or the volume."""
        self._transport, self._owner = transport, owner
        self._access = {"working_dir": ".", **(access or {})}

    def read(self, path: StrPath, encoding: str = "utf-8", *, max_size: Size = "1G") -> str:
        """Line ends stay as they are."""
        return (self.read_bytes(path, max_size=max_size)).decode(encoding)

    def read_bytes(
        self, path: StrPath, *, offset: int = 0, length: int | None = None, max_size: Size = "1G"
    ) -> bytes:
        """The sandbox chooses a file's size, so over `max_size` this raises `LimitError`."""
        most, headers = to_bytes("max_size", max_size), {}
        if offset < 0 or (length is not None and length < 1):
            raise errors.InvalidRequestError("give an offset of 0 or more, and a length of 1 or more")
        if offset or length:
            headers["Range"] = f"bytes={offset}-{offset + length - 1 if length else ''}"
        with self._open("GET", "content", path, "file", headers=headers) as response:
            for stated in response.header_values("content-length"):
                check_size(int(stated), most)
            return response.read(most)

    def write(
        self,
        path: StrPath,
        content: str | bytes | IO[bytes],
        *,
        mode: int | None = None,
        overwrite: bool = True,
        modify_time: datetime | None = None,
        attributes: Mapping[str, str] | None = None,
    ) -> None:
        """Whole or not at all. Makes the missing folders. `attributes` are extended ones, without `user.`."""
        body: Body = chunks_of(content) if hasattr(content, "read") else as_bytes("content", content)  # type: ignore[arg-type]
        query = {"mode": mode, "overwrite": overwrite, "modify_time": write_time(modify_time)}
        query["attributes"] = None if attributes is None else json.dumps(dict(attributes))
        (self._open("PUT", "content", path, "file", query, content=body)).read()

    def list(self, path: StrPath = ".", *, depth: int = 1) -> Entries:
        """A folder's entries by name, and with `depth` those of its subfolders."""
        query = {**self._access, **_on_the_wire(path=path), "depth": depth}
        with self._explaining(path, "directory"):
            entries = self._transport.list_all(f"{self._owner}/files", "entries", query)
        return [FileEntry(entry) for entry in entries]

    def stat(self, path: StrPath, *, follow_symlinks: bool = True) -> FileEntry:
        with self._explaining(path):
            entry = self._describe(path, follow_symlinks)
        if entry is None:
            raise errors.PathNotFoundError(f"the link {os.fspath(path)!r} leads nowhere", os.fspath(path))
        return entry

    def exists(self, path: StrPath) -> bool:
        return self._type_of(path) is not None

    def mkdir(self, path: StrPath, *, parents: bool = True) -> None:
        """With `parents`, a folder that exists is no error."""
        self._post("files:mkdir", path, _on_the_wire(path=path), parents=parents)

    def remove(self, path: StrPath, *, recursive: bool = False) -> None:
        """A file, a link or a folder, if it exists."""
        self._post("files:remove", path, _on_the_wire(path=path), recursive=recursive)

    def move(self, source: StrPath, destination: StrPath, *, overwrite: bool = False) -> None:
        paths = _on_the_wire(source=source, destination=destination)
        self._post("files:move", source, paths, overwrite=overwrite)

    def symlink(self, path: StrPath, target: StrPath) -> None:
        """In place of any file or link at `path`."""
        self._post("links", path, _on_the_wire(path=path), target=os.fspath(target))

    @runtime.opens
    def watch(
        self, path: StrPath = ".", *, recursive: bool = False, entries: bool = False
    ) -> Feed[FileChange]:
        """Has every change that is made after it returns. With `entries`, each describes its file."""
        query = {"recursive": recursive, "entries": entries}
        response = self._open("GET", "files:watch", path, "directory", query)
        return Feed(self._transport, "", {}, _read_change, response)

    def upload(self, source: StrPath, destination: StrPath | None = None) -> None:
        """Copies a file or a folder of this machine, with modes, times and links. `destination` names the
        copy, and is by default the source's name. A folder that exists there is added to."""
        source = os.path.abspath(source)
        destination = os.path.basename(source) if destination is None else destination
        if os.path.isdir(source):
            from .._trees import pack

            (self._open("PUT", "archive", destination, "directory", content=lambda: pack(source))).read()
            return
        with open(source, "rb") as file:
            found = os.fstat(file.fileno())
            modified = datetime.fromtimestamp(found.st_mtime, timezone.utc)
            self.write(destination, file, mode=found.st_mode & 0o777, modify_time=modified)

    def download(
        self, source: StrPath, destination: StrPath | IO[bytes] | None = None, *, max_size: Size = "10G"
    ) -> None:
        """Copies a file or a folder to this machine, as `upload` does. A file may also go to an open one.

        Nothing is written outside `destination`. A link that may lead out of it is left out, with a
        warning."""
        most, entry = to_bytes("max_size", max_size), self.stat(source)
        if destination is None:
            destination = posixpath.basename(posixpath.normpath(source))
            if destination in ("", ".", ".."):
                raise errors.InvalidRequestError(f"{os.fspath(source)!r} has no name; give a destination")
        if entry.type != "directory" or not isinstance(destination, str | os.PathLike):
            save(self._open("GET", "content", source, "file"), destination, most, entry.mode & 0o777)
            return
        self._download_folder(source, os.fspath(destination), most)

    def _download_folder(self, source: StrPath, destination: str, most: int) -> None:
        import tempfile

        from .._trees import unpack

        os.makedirs(destination, exist_ok=True)
        with tempfile.TemporaryFile(dir=destination) as archive:
            response = self._open("GET", "archive", source, "directory", {"skip_unreadable": True})
            save(response, archive, most)
            archive.seek(0)
            unreadable = runtime.off_loop(lambda: unpack(archive, destination))
        if unreadable:
            message = f"cannot read {unreadable!r:.500} in {os.fspath(source)!r}; the rest has been copied"
            raise errors.PathPermissionError(message, posixpath.join(source, unreadable[0]))

    def _open(
        self, method: str, verb: str, path: StrPath, kind: Kind, query: Query | None = None, **options: Any
    ) -> Response:
        query = {**self._access, **_on_the_wire(path=path), **(query or {})}
        with self._explaining(path, kind):
            return self._transport.open(method, f"{self._owner}/{verb}", query=query, **options)

    def _post(self, verb: str, path: StrPath, paths: dict[str, Any], **fields: object) -> None:
        query = {**self._access, "encoded": paths.pop("encoded")}
        with self._explaining(path):
            self._transport.call("POST", f"{self._owner}/{verb}", {**paths, **fields}, query=query)

    def _describe(self, path: StrPath, follows: bool = True) -> FileEntry | None:
        """`None` for a link that is followed, and leads nowhere."""
        query = {**self._access, **_on_the_wire(path=path), "extended": True}
        entry = FileEntry(self._transport.call("GET", f"{self._owner}/files:stat", query=query))
        if entry.type != "symlink" or not follows:
            return entry
        return self._describe(entry.resolved_path, False) if entry.resolved_path else None

    def _type_of(self, path: StrPath, follows: bool = True) -> str | None:
        try:
            return (self.stat(path, follow_symlinks=follows)).type
        except (errors.PathNotFoundError, errors.PathNotADirectoryError):
            return None

    @contextlib.contextmanager
    def _explaining(self, given: StrPath, kind: Kind | None = None) -> Iterator[None]:
        """Turns the server's errors into those about a path. `kind` is what the call needs it to be."""
        path = os.fspath(given)
        try:
            yield
        except errors.NotFoundError as error:
            # This raises if it is the sandbox that is missing, which must not pass for a missing file.
            self._transport.call("GET", self._owner)
            raise errors.PathNotFoundError(str(error), path) from None
        except errors.AlreadyExistsError as error:
            raise errors.PathExistsError(str(error), path) from None
        except errors.PermissionDeniedError as error:
            raise errors.PathPermissionError(str(error), path) from None
        except errors.InvalidRequestError as error:
            if mismatch := self._find_mismatch(path, kind):
                raise mismatch(str(error), path) from None
            raise

    def _find_mismatch(self, path: str, kind: Kind | None) -> type[errors.PathError] | None:
        """Whether the path, or the nearest of its parents that exists, is of the wrong kind."""
        for place in [path, *map(str, PurePosixPath(path).parents[:40])]:
            needed = kind if place is path else "directory"
            with contextlib.suppress(errors.AreniteError):
                if entry := self._describe(place):
                    if entry.type == "directory":
                        return errors.PathIsADirectoryError if needed == "file" else None
                    return errors.PathNotADirectoryError if needed == "directory" else None
        return None


def _on_the_wire(**given: StrPath) -> dict[str, Any]:
    """The paths, and `encoded`. Python has each byte of a name that is not UTF-8 as a lone surrogate."""
    paths = {field: os.fspath(path) for field, path in given.items()}
    if not any(re.search("[\udc80-\udcff]", path) for path in paths.values()):
        return {**paths, "encoded": None}
    escape = functools.partial(re.sub, "[%\udc80-\udcff]", lambda found: f"%{ord(found[0]) & 0xFF:02X}")
    return {**{field: escape(path) for field, path in paths.items()}, "encoded": True}


def _read_change(line: Any) -> FileChange | None:
    raise_if_error(line)
    return FileChange(line["change"]) if "change" in line else None
