"""Sandboxes for untrusted and agent-written code, on your own Linux machine.

    from arenite import Sandbox

    with Sandbox.create() as box:
        print(box.exec("uname -a").stdout)

Each class is imported when it is first used, so a program that blocks does not wait for asyncio to load."""

import importlib
from typing import TYPE_CHECKING

from .errors import (
    AbortedError,
    AlreadyExistsError,
    AreniteError,
    AreniteWarning,
    AuthenticationError,
    CellError,
    CellTimeoutError,
    CommandError,
    CommandStartError,
    CommandTimeoutError,
    ConnectionLostError,
    ImageError,
    InvalidRequestError,
    LimitError,
    NotFoundError,
    PathError,
    PathExistsError,
    PathIsADirectoryError,
    PathNotADirectoryError,
    PathNotFoundError,
    PathPermissionError,
    PermissionDeniedError,
    ServerError,
    UnavailableError,
    WaitTimeoutError,
    WrongStateError,
)

if TYPE_CHECKING:
    from ._async.cells import AsyncContext
    from ._async.client import AsyncClient
    from ._async.groups import AsyncGroup
    from ._async.paths import AsyncFiles, AsyncPath
    from ._async.process import AsyncProcess
    from ._async.sandbox import AsyncSandbox
    from ._async.volumes import AsyncVolume
    from ._sync.cells import Context
    from ._sync.client import Client
    from ._sync.groups import Group
    from ._sync.paths import Files, Path
    from ._sync.process import Process
    from ._sync.sandbox import Sandbox
    from ._sync.volumes import Volume
    from .options import Job
    from .results import Cell, Display, Output, Progress, Result

__all__ = [
    "AbortedError",
    "AlreadyExistsError",
    "AreniteError",
    "AreniteWarning",
    "AsyncClient",
    "AsyncContext",
    "AsyncFiles",
    "AsyncGroup",
    "AsyncPath",
    "AsyncProcess",
    "AsyncSandbox",
    "AsyncVolume",
    "AuthenticationError",
    "Cell",
    "CellError",
    "CellTimeoutError",
    "Client",
    "CommandError",
    "CommandStartError",
    "CommandTimeoutError",
    "ConnectionLostError",
    "Context",
    "Display",
    "Files",
    "Group",
    "ImageError",
    "InvalidRequestError",
    "Job",
    "LimitError",
    "NotFoundError",
    "Output",
    "Path",
    "PathError",
    "PathExistsError",
    "PathIsADirectoryError",
    "PathNotADirectoryError",
    "PathNotFoundError",
    "PathPermissionError",
    "PermissionDeniedError",
    "Process",
    "Progress",
    "Result",
    "Sandbox",
    "ServerError",
    "UnavailableError",
    "Volume",
    "WaitTimeoutError",
    "WrongStateError",
]

_MODULES = {
    "_sync.sandbox": ["Sandbox"],
    "_sync.client": ["Client"],
    "_sync.process": ["Process"],
    "_sync.cells": ["Context"],
    "_sync.groups": ["Group"],
    "_sync.paths": ["Files", "Path"],
    "_sync.volumes": ["Volume"],
    "options": ["Job"],
    "results": ["Cell", "Display", "Output", "Progress", "Result"],
}


def __dir__() -> list[str]:
    return __all__


if not TYPE_CHECKING:

    def __getattr__(name):
        if name in ("options", "results", "types"):
            return importlib.import_module(f".{name}", __name__)
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        module = next(it for it, names in _MODULES.items() if name.removeprefix("Async") in names)
        if name.startswith("Async"):
            module = module.replace("_sync", "_async")
        globals()[name] = found = getattr(importlib.import_module(f".{module}", __name__), name)
        return found
