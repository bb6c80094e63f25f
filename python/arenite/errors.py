"""The errors. Each is an `AreniteError`, and also the built-in error that fits, if one does."""

from __future__ import annotations

import errno
from collections.abc import Sequence
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .results import Cell, Result


class AreniteWarning(UserWarning):
    """Something went otherwise than was asked, such as a limit that this machine cannot enforce."""


class AreniteError(Exception):
    def __str__(self) -> str:
        return str(self.args[0]) if self.args else ""


class InvalidRequestError(AreniteError, ValueError):
    """An argument is wrong. The message names it."""


class AuthenticationError(AreniteError):
    """The server does not know the token."""


class PermissionDeniedError(AreniteError):
    """The token may not do this."""


class NotFoundError(AreniteError):
    """There is no such sandbox, command, image or other thing."""


class AlreadyExistsError(AreniteError):
    """The name is taken."""


class WrongStateError(AreniteError):
    """The request makes sense, but not for the thing as it is now, such as a paused sandbox."""


class LimitError(AreniteError):
    """A quota, a disk or another limit is in the way. Waiting will not lift it."""


class AbortedError(AreniteError):
    """The sandbox stopped in the middle of the work."""


class ServerError(AreniteError):
    """The server has failed, or could not be started."""


class UnavailableError(AreniteError, ConnectionError):
    """The server cannot be reached, or takes no requests now. The request has had no effect."""


class ConnectionLostError(AreniteError, ConnectionError):
    """The connection broke before the whole answer had come. The request may have had its effect."""


class WaitTimeoutError(AreniteError, TimeoutError):
    """A wait has run out. What was waited for goes on."""


class ImageError(AreniteError):
    """A build, a pull, a push or an import has failed. `log` has the end of its output."""

    def __init__(self, message: str, log: Sequence[str] = ()) -> None:
        super().__init__(message)
        self.log = list(log)


class CommandError(AreniteError):
    """A command has not succeeded. `result` has its output."""

    result: Result


class CommandTimeoutError(CommandError, TimeoutError):
    """A command was killed at its timeout."""


class CommandStartError(CommandError):
    """A command's program is missing, or cannot be executed."""


class CellError(AreniteError):
    """A cell has raised an error. `cell` has its output."""

    cell: Cell


class CellTimeoutError(CellError, TimeoutError):
    """A cell was interrupted at its timeout."""


class PathError(AreniteError, OSError):
    """About a path in a sandbox or a volume, which is its `filename`."""

    _number: int

    def __init__(self, message: str, path: str | None = None) -> None:
        super().__init__(message)
        self.errno, self.strerror, self.filename = self._number, message, path

    def __reduce__(self) -> tuple[type, tuple[str, str | None]]:
        return type(self), (str(self), self.filename)


class PathNotFoundError(PathError, NotFoundError, FileNotFoundError):
    _number = errno.ENOENT


class PathExistsError(PathError, AlreadyExistsError, FileExistsError):
    _number = errno.EEXIST


class PathPermissionError(PathError, PermissionDeniedError, PermissionError):
    _number = errno.EACCES


class PathIsADirectoryError(PathError, IsADirectoryError):
    _number = errno.EISDIR


class PathNotADirectoryError(PathError, NotADirectoryError):
    _number = errno.ENOTDIR
