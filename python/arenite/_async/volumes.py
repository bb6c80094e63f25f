"""Volumes: folders that outlive the sandboxes that mount them."""

from __future__ import annotations

import builtins

from .. import types
from .._units import Size, to_bytes
from ..options import present
from .paths import AsyncFiles
from .transport import AsyncTransport, route


class AsyncVolume:
    """Mount it with `Sandbox.create(volumes=[f"{volume.name}:/data"])`."""

    def __init__(self, transport: AsyncTransport, details: types.Volume) -> None:
        self.id, self.name = details.id, details.name
        self.details = details
        """As the server last described it. `info` asks again."""
        self._transport, self._path = transport, route("volumes", self.id)
        self.files = AsyncFiles(transport, self._path)
        """`/` is the volume's top. This needs no sandbox."""

    async def info(self) -> types.Volume:
        self.details = types.Volume(await self._transport.call("GET", self._path))
        return self.details

    async def delete(self) -> None:
        """With its files. Raises `WrongStateError` while a sandbox has it, even a stopped one."""
        await self._transport.call("DELETE", self._path)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.name}>"


class AsyncVolumes:
    def __init__(self, transport: AsyncTransport) -> None:
        self._transport = transport

    def _volume(self, fields: dict[str, object]) -> AsyncVolume:
        return AsyncVolume(self._transport, types.Volume(fields))

    async def create(self, name: str, *, size: Size | None = None, user: str | None = None) -> AsyncVolume:
        """`user` owns what is written through its `files`."""
        body = {"name": name, "size_bytes": None if size is None else to_bytes("size", size), "user": user}
        return self._volume(await self._transport.call("POST", "/volumes", present(body)))

    async def get(self, name: str) -> AsyncVolume:
        return self._volume(await self._transport.call("GET", route("volumes", name)))

    async def list(self, *, usage: bool = False) -> builtins.list[AsyncVolume]:
        """With `usage`, their details have `used_bytes`, which can take a walk over their files."""
        return [
            self._volume(it) for it in await self._transport.list_all("/volumes", "volumes", {"usage": usage})
        ]

    async def delete(self, name: str) -> None:
        await self._transport.call("DELETE", route("volumes", name))
