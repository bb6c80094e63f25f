"""Secrets: values that a sandbox can send to their hosts, and never see."""

from __future__ import annotations

import builtins

from ..options import Names, as_list, present
from ..types import Secret
from .transport import AsyncTransport, route


class AsyncSecrets:
    """No call gives a value back. `Sandbox.create(secrets=[name])` gives a sandbox the use of one."""

    def __init__(self, transport: AsyncTransport) -> None:
        self._transport = transport

    async def set(
        self, name: str, value: str, *, hosts: Names | None = None, variable: str | None = None
    ) -> Secret:
        """A new one needs `hosts`. For one that exists, what is left out stays."""
        body = {"value": value, "hosts": None if hosts is None else as_list(hosts), "variable": variable}
        return Secret(await self._transport.call("PUT", route("secrets", name), present(body)))

    async def get(self, name: str) -> Secret:
        return Secret(await self._transport.call("GET", route("secrets", name)))

    async def list(self) -> builtins.list[Secret]:
        return [Secret(fields) for fields in await self._transport.list_all("/secrets", "secrets")]

    async def delete(self, name: str) -> None:
        await self._transport.call("DELETE", route("secrets", name))
