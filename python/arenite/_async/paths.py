"""A path in a sandbox or a volume, with the methods of `pathlib.Path`."""

from __future__ import annotations

from fnmatch import fnmatchcase
from pathlib import PurePosixPath

from ..errors import InvalidRequestError, PathExistsError, PathIsADirectoryError, PathNotADirectoryError
from ..options import StrPath
from ..types import FileEntry
from .files import AsyncFileCalls

# No path has more parts.
_ANY_DEPTH = 2048


class AsyncFiles(AsyncFileCalls):
    """`files / "name"` gives a path with the methods of `pathlib.Path`."""

    def __truediv__(self, path: StrPath) -> AsyncPath:
        return AsyncPath(self, PurePosixPath(path))

    def as_user(self, user: str, *, with_root_rights: bool = False) -> AsyncFiles:
        """The same files, reached as another user of the sandbox, who owns what is made."""
        return AsyncFiles(self._transport, self._owner, {"user": user, "own_rights": not with_root_rights})


class AsyncPath:
    """It is no `os.PathLike`, so that `open` cannot take it for a path of this machine."""

    def __init__(self, files: AsyncFileCalls, path: PurePosixPath) -> None:
        self._files, self._path = files, path

    def __truediv__(self, part: StrPath) -> AsyncPath:
        return AsyncPath(self._files, self._path / part)

    @property
    def parent(self) -> AsyncPath:
        return AsyncPath(self._files, self._path.parent)

    @property
    def name(self) -> str:
        return self._path.name

    @property
    def stem(self) -> str:
        return self._path.stem

    @property
    def suffix(self) -> str:
        return self._path.suffix

    def with_name(self, name: str) -> AsyncPath:
        return AsyncPath(self._files, self._path.with_name(name))

    def with_suffix(self, suffix: str) -> AsyncPath:
        return AsyncPath(self._files, self._path.with_suffix(suffix))

    async def read_text(self, encoding: str = "utf-8") -> str:
        return await self._files.read(self._path, encoding)

    async def read_bytes(self) -> bytes:
        return await self._files.read_bytes(self._path)

    async def write_text(self, text: str, encoding: str = "utf-8") -> None:
        await self._files.write(self._path, text.encode(encoding))

    async def write_bytes(self, content: bytes) -> None:
        await self._files.write(self._path, content)

    async def stat(self, *, follow_symlinks: bool = True) -> FileEntry:
        return await self._files.stat(self._path, follow_symlinks=follow_symlinks)

    async def exists(self) -> bool:
        return await self._files.exists(self._path)

    async def is_file(self) -> bool:
        return await self._files._type_of(self._path) == "file"

    async def is_dir(self) -> bool:
        return await self._files._type_of(self._path) == "directory"

    async def is_symlink(self) -> bool:
        return await self._files._type_of(self._path, False) == "symlink"

    async def iterdir(self) -> list[AsyncPath]:
        return [self / PurePosixPath(entry.exact_path).name for entry in await self._files.list(self._path)]

    async def glob(self, pattern: str) -> list[AsyncPath]:
        """Links to folders are not followed."""
        wanted = PurePosixPath(pattern).parts
        if not wanted or pattern.startswith("/") or ".." in wanted:
            raise InvalidRequestError(f'invalid pattern {pattern!r}: write a relative one, such as "**/*.py"')
        entries = await self._files.list(self._path, depth=_ANY_DEPTH if "**" in wanted else len(wanted))
        paths = sorted(PurePosixPath(entry.exact_path).parts for entry in entries)
        # The server's paths are absolute, and the shortest is that of one of this folder's own entries.
        skipped = min(map(len, paths), default=0) - 1
        return [self / "/".join(path[skipped:]) for path in paths if _matches(path[skipped:], wanted)]

    async def rglob(self, pattern: str) -> list[AsyncPath]:
        return await self.glob(f"**/{pattern}")

    async def mkdir(self, *, parents: bool = False, exist_ok: bool = False) -> None:
        if parents:
            await self._files.mkdir(self._path.parent)
        try:
            await self._files.mkdir(self._path, parents=False)
        except PathExistsError:
            if not (exist_ok and await self.is_dir()):
                raise

    async def unlink(self, missing_ok: bool = False) -> None:
        if missing_ok and await self._files._type_of(self._path, False) is None:
            return
        if (await self.stat(follow_symlinks=False)).type == "directory":
            raise PathIsADirectoryError(f"{str(self)!r} is a folder; use rmdir", str(self))
        await self._files.remove(self._path)

    async def rmdir(self) -> None:
        if (await self.stat(follow_symlinks=False)).type != "directory":
            raise PathNotADirectoryError(f"{str(self)!r} is not a folder; use unlink", str(self))
        await self._files.remove(self._path)

    async def rename(self, target: StrPath | AsyncPath) -> AsyncPath:
        """In place of any file at `target`."""
        moved = AsyncPath(self._files, _plain(target))
        await self._files.move(self._path, moved._path, overwrite=True)
        return moved

    async def symlink_to(self, target: StrPath | AsyncPath) -> None:
        if await self._files._type_of(self._path, False):
            raise PathExistsError(f"{str(self)!r} exists; unlink it first", str(self))
        await self._files.symlink(self._path, _plain(target))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, AsyncPath) and self._identity() == other._identity()

    def __hash__(self) -> int:
        return hash(self._identity())

    def __lt__(self, other: AsyncPath) -> bool:
        return self._identity() < other._identity()

    def _identity(self) -> tuple[str, PurePosixPath]:
        return self._files._owner, self._path

    def __str__(self) -> str:
        return str(self._path)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {str(self)!r}>"


def _plain(path: StrPath | AsyncPath) -> PurePosixPath:
    return path._path if isinstance(path, AsyncPath) else PurePosixPath(path)


def _matches(parts: tuple[str, ...], pattern: tuple[str, ...]) -> bool:
    # How many of the parts the pattern so far can have matched.
    reached = {0}
    for wanted in pattern:
        if wanted == "**":
            reached = set(range(min(reached, default=len(parts) + 1), len(parts) + 1))
        else:
            reached = {at + 1 for at in reached if at < len(parts) and fnmatchcase(parts[at], wanted)}
    return len(parts) in reached
