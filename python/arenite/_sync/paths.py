# Made by scripts/make_sync.py from _async/paths.py, which is the one to edit.
"""A path in a sandbox or a volume, with the methods of `pathlib.Path`."""

from __future__ import annotations

from fnmatch import fnmatchcase
from pathlib import PurePosixPath

from ..errors import InvalidRequestError, PathExistsError, PathIsADirectoryError, PathNotADirectoryError
from ..options import StrPath
from ..types import FileEntry
from .files import FileCalls

# No path has more parts.
_ANY_DEPTH = 2048


class Files(FileCalls):
    """`files / "name"` gives a path with the methods of `pathlib.Path`."""

    def __truediv__(self, path: StrPath) -> Path:
        return Path(self, PurePosixPath(path))

    def as_user(self, user: str, *, with_root_rights: bool = False) -> Files:
        """The same files, reached as another user of the sandbox, who owns what is made."""
        return Files(self._transport, self._owner, {"user": user, "own_rights": not with_root_rights})


class Path:
    """It is no `os.PathLike`, so that `open` cannot take it for a path of this machine."""

    def __init__(self, files: FileCalls, path: PurePosixPath) -> None:
        self._files, self._path = files, path

    def __truediv__(self, part: StrPath) -> Path:
        return Path(self._files, self._path / part)

    @property
    def parent(self) -> Path:
        return Path(self._files, self._path.parent)

    @property
    def name(self) -> str:
        return self._path.name

    @property
    def stem(self) -> str:
        return self._path.stem

    @property
    def suffix(self) -> str:
        return self._path.suffix

    def with_name(self, name: str) -> Path:
        return Path(self._files, self._path.with_name(name))

    def with_suffix(self, suffix: str) -> Path:
        return Path(self._files, self._path.with_suffix(suffix))

    def read_text(self, encoding: str = "utf-8") -> str:
        return self._files.read(self._path, encoding)

    def read_bytes(self) -> bytes:
        return self._files.read_bytes(self._path)

    def write_text(self, text: str, encoding: str = "utf-8") -> None:
        self._files.write(self._path, text.encode(encoding))

    def write_bytes(self, content: bytes) -> None:
        self._files.write(self._path, content)

    def stat(self, *, follow_symlinks: bool = True) -> FileEntry:
        return self._files.stat(self._path, follow_symlinks=follow_symlinks)

    def exists(self) -> bool:
        return self._files.exists(self._path)

    def is_file(self) -> bool:
        return self._files._type_of(self._path) == "file"

    def is_dir(self) -> bool:
        return self._files._type_of(self._path) == "directory"

    def is_symlink(self) -> bool:
        return self._files._type_of(self._path, False) == "symlink"

    def iterdir(self) -> list[Path]:
        return [self / PurePosixPath(entry.exact_path).name for entry in self._files.list(self._path)]

    def glob(self, pattern: str) -> list[Path]:
        """Links to folders are not followed."""
        wanted = PurePosixPath(pattern).parts
        if not wanted or pattern.startswith("/") or ".." in wanted:
            raise InvalidRequestError(f'invalid pattern {pattern!r}: write a relative one, such as "**/*.py"')
        entries = self._files.list(self._path, depth=_ANY_DEPTH if "**" in wanted else len(wanted))
        paths = sorted(PurePosixPath(entry.exact_path).parts for entry in entries)
        # The server's paths are absolute, and the shortest is that of one of this folder's own entries.
        skipped = min(map(len, paths), default=0) - 1
        return [self / "/".join(path[skipped:]) for path in paths if _matches(path[skipped:], wanted)]

    def rglob(self, pattern: str) -> list[Path]:
        return self.glob(f"**/{pattern}")

    def mkdir(self, *, parents: bool = False, exist_ok: bool = False) -> None:
        if parents:
            self._files.mkdir(self._path.parent)
        try:
            self._files.mkdir(self._path, parents=False)
        except PathExistsError:
            if not (exist_ok and self.is_dir()):
                raise

    def unlink(self, missing_ok: bool = False) -> None:
        if missing_ok and self._files._type_of(self._path, False) is None:
            return
        if (self.stat(follow_symlinks=False)).type == "directory":
            raise PathIsADirectoryError(f"{str(self)!r} is a folder; use rmdir", str(self))
        self._files.remove(self._path)

    def rmdir(self) -> None:
        if (self.stat(follow_symlinks=False)).type != "directory":
            raise PathNotADirectoryError(f"{str(self)!r} is not a folder; use unlink", str(self))
        self._files.remove(self._path)

    def rename(self, target: StrPath | Path) -> Path:
        """In place of any file at `target`."""
        moved = Path(self._files, _plain(target))
        self._files.move(self._path, moved._path, overwrite=True)
        return moved

    def symlink_to(self, target: StrPath | Path) -> None:
        if self._files._type_of(self._path, False):
            raise PathExistsError(f"{str(self)!r} exists; unlink it first", str(self))
        self._files.symlink(self._path, _plain(target))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Path) and self._identity() == other._identity()

    def __hash__(self) -> int:
        return hash(self._identity())

    def __lt__(self, other: Path) -> bool:
        return self._identity() < other._identity()

    def _identity(self) -> tuple[str, PurePosixPath]:
        return self._files._owner, self._path

    def __str__(self) -> str:
        return str(self._path)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {str(self)!r}>"


def _plain(path: StrPath | Path) -> PurePosixPath:
    return path._path if isinstance(path, Path) else PurePosixPath(path)


def _matches(parts: tuple[str, ...], pattern: tuple[str, ...]) -> bool:
    # How many of the parts the pattern so far can have matched.
    reached = {0}
    for wanted in pattern:
        if wanted == "**":
            reached = set(range(min(reached, default=len(parts) + 1), len(parts) + 1))
        else:
            reached = {at + 1 for at in reached if at < len(parts) and fnmatchcase(parts[at], wanted)}
    return len(parts) in reached
