"""Workspaces, their quotas and their tokens. All but the list of workspaces needs the owner's token."""

from __future__ import annotations

import builtins

from .._units import Size, to_bytes
from ..options import present
from ..types import Token, Workspace
from .transport import AsyncTransport, route


class AsyncWorkspaces:
    def __init__(self, transport: AsyncTransport) -> None:
        self._transport = transport

    async def list(self) -> builtins.list[Workspace]:
        """All for the owner, and else the token's own."""
        return [Workspace(fields) for fields in await self._transport.list_all("/workspaces", "workspaces")]

    async def set_quota(
        self, name: str, *, sandboxes: int | None = None, memory: Size | None = None, disk: Size | None = None
    ) -> Workspace:
        """Makes the workspace if need be. What is left out stays, and 0 lifts a quota."""
        body = {
            "sandboxes": sandboxes,
            "memory_bytes": None if memory is None else to_bytes("memory", memory),
            "disk_bytes": None if disk is None else to_bytes("disk", disk),
        }
        return Workspace(await self._transport.call("PATCH", route("workspaces", name), present(body)))

    async def delete(self, name: str, *, force: bool = False) -> None:
        """With its tokens. One that holds anything needs `force`, and all of that is deleted too."""
        await self._transport.call("DELETE", route("workspaces", name), query={"force": force})


class AsyncTokens:
    def __init__(self, transport: AsyncTransport) -> None:
        self._transport = transport

    async def create(self, workspace: str) -> Token:
        """Only this answer has the secret, as `token`."""
        return Token(await self._transport.call("POST", "/tokens", {"workspace": workspace}))

    async def list(self) -> builtins.list[Token]:
        return [Token(fields) for fields in await self._transport.list_all("/tokens", "tokens")]

    async def revoke(self, id: str) -> None:
        await self._transport.call("DELETE", route("tokens", id))
