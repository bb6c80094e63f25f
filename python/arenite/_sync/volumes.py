# Made by scripts/make_sync.py from _async/volumes.py, which is the one to edit.
"""Volumes: folders that outlive the sandboxes that mount them."""

from __future__ import annotations

import builtins

from .. import types
from .._units import Size, to_bytes
from ..options import present
from .paths import Files
from .transport import Transport, route


class Volume:
    """Mount it with `Sandbox.create(volumes=[f"{volume.name}:/data"])`."""

    def __init__(self, transport: Transport, details: types.Volume) -> None:
        self.id, self.name = details.id, details.name
        self.details = details
        """As the server last described it. `info` asks again."""
        self._transport, self._path = transport, route("volumes", self.id)
        self.files = Files(transport, self._path)
        """`/` is the volume's top. This needs no sandbox."""

    def info(self) -> types.Volume:
        self.details = types.Volume(self._transport.call("GET", self._path))
        return self.details

    def delete(self) -> None:
        """With its files. Raises `WrongStateError` while a sandbox has it, even a stopped one."""
        self._transport.call("DELETE", self._path)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.name}>"


class Volumes:
    def __init__(self, transport: Transport) -> None:
        self._transport = transport

    def _volume(self, fields: dict[str, object]) -> Volume:
        return Volume(self._transport, types.Volume(fields))

    def create(self, name: str, *, size: Size | None = None, user: str | None = None) -> Volume:
        """`user` owns what is written through its `files`."""
        body = {"name": name, "size_bytes": None if size is None else to_bytes("size", size), "user": user}
        return self._volume(self._transport.call("POST", "/volumes", present(body)))

    def get(self, name: str) -> Volume:
        return self._volume(self._transport.call("GET", route("volumes", name)))

    def list(self, *, usage: bool = False) -> builtins.list[Volume]:
        """With `usage`, their details have `used_bytes`, which can take a walk over their files."""
        return [self._volume(it) for it in self._transport.list_all("/volumes", "volumes", {"usage": usage})]

    def delete(self, name: str) -> None:
        self._transport.call("DELETE", route("volumes", name))
