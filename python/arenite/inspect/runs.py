"""What one run of Inspect has made on the server."""

from __future__ import annotations

import asyncio
import logging
import os
from collections.abc import Mapping
from typing import Any

from .._async import runtime
from .._async.client import AsyncClient
from .._async.groups import AsyncGroup
from ..errors import AreniteError
from .planning import TAG, Blueprint, Config, Planner, find_config, variables_of

logger = logging.getLogger(__name__)


class Run:
    def __init__(self) -> None:
        self.client = AsyncClient()
        self._planner = Planner(self.client)
        self._planning = asyncio.Lock()
        self._blueprints: dict[str, Blueprint] = {}
        self._groups: set[str] = set()
        self._warnings: set[str] = set()

    async def blueprint(self, config: Config, metadata: Mapping[str, Any]) -> Blueprint:
        config = find_config(config)
        variables = variables_of(config, metadata)
        key = repr((config, os.getcwd(), sorted(variables.items())))
        if key not in self._blueprints:
            async with self._planning:
                if key not in self._blueprints:
                    self._blueprints[key] = await self._planner.prepare(config, variables)
        return self._blueprints[key]

    async def create_group(self, blueprint: Blueprint, task: str) -> AsyncGroup:
        request = blueprint.for_sample(task)
        # Before it is made, so that an interrupt or a lost answer leaves nothing, not even a volume.
        self._groups.add(request.body["name"])
        return await self.client.groups._create(request, self._warn_once)

    def _warn_once(self, warning: str) -> None:
        if warning not in self._warnings:
            self._warnings.add(warning)
            logger.warning(warning)

    async def delete_group(self, name: str) -> None:
        await runtime.finish(lambda: AsyncGroup(self.client._transport, name).delete(volumes=True))
        self._groups.discard(name)

    async def end(self, deletes_groups: bool) -> None:
        if deletes_groups:
            await runtime.finish(self._delete_groups)
        elif self._groups and (await self.client._transport.address()).private:
            print("The sandboxes end with this program. To keep them, run `arenite serve` first.")
        elif self._groups:
            print(f"These groups of sandboxes are kept: {', '.join(self._groups)}")
            print("`arenite ls` lists their sandboxes, and `inspect sandbox cleanup arenite` deletes them.")
        self.client.close()

    async def _delete_groups(self) -> None:
        for name in list(self._groups):
            try:
                await self.delete_group(name)
            except AreniteError as error:
                logger.warning(f"cannot delete {name}; run `inspect sandbox cleanup arenite`: {error}")
                return

    async def delete_leftovers(self, only: str | None) -> None:
        """Of any run. `only` is the name of a group, or of one of its sandboxes."""
        found = await self.client.sandboxes.list(tags={TAG: None})
        groups = {box.details.group for box in found if only in (None, box.name, box.details.group)}
        for name in sorted(filter(None, groups)):
            await self.delete_group(name)
            print(f"Deleted {name}")
