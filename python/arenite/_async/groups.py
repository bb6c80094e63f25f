"""Groups of sandboxes that reach each other by name, and the compose files that they are made from."""

from __future__ import annotations

import builtins
import contextlib
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from .._compose import ComposeRequest, Document
from .._text import warn
from ..errors import AlreadyExistsError, InvalidRequestError, NotFoundError
from ..options import ComposeOptions
from ..types import ComposePlan, GroupDetails, GroupSummary, SandboxDetails
from . import runtime
from .connection import AsyncResponse
from .images import AsyncImages, OnProgress
from .sandbox import AsyncSandbox
from .transport import AsyncTransport, Undo, route

if TYPE_CHECKING:
    from typing_extensions import Unpack

_MOST_ROUNDS = 500


class AsyncGroup:
    """`group["web"]` is the sandbox of a service. A `with` block deletes the group at its end, if this object
    is the one that made it."""

    def __init__(self, transport: AsyncTransport, name: str, is_own: bool = False) -> None:
        self.name = name
        self.sandboxes: dict[str, AsyncSandbox] = {}
        """By service. One that is no service has its own name."""
        self._transport, self._path, self._is_own = transport, route("groups", name), is_own

    def __getitem__(self, service: str) -> AsyncSandbox:
        return self.sandboxes[service]

    async def _find_members(self, details: GroupDetails) -> None:
        for member in details.members:
            found = SandboxDetails(await self._transport.call("GET", route("sandboxes", member.sandbox)))
            self.sandboxes[member.service or member.sandbox] = AsyncSandbox(self._transport, found)

    async def info(self) -> GroupDetails:
        return GroupDetails(await self._transport.call("GET", self._path))

    async def start(self) -> None:
        """Returns once every service is ready."""
        await self._transport.call("POST", f"{self._path}/start", {})

    async def stop(self) -> None:
        await self._transport.call("POST", f"{self._path}/stop", {})

    async def delete(self, *, volumes: bool = False) -> None:
        """All of its sandboxes, and with `volumes` the volumes that its file has made."""
        with contextlib.suppress(NotFoundError):
            await self._transport.call("DELETE", self._path, query={"volumes": volumes})

    async def __aenter__(self) -> AsyncGroup:
        return self

    async def __aexit__(self, *_: object) -> None:
        if self._is_own:
            await runtime.finish(self.delete)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.name}: {', '.join(self.sandboxes)}>"


class AsyncGroups:
    """`compose` is a compose file, a folder that has one, a `dict` with a file's content, or a list of
    those."""

    def __init__(self, transport: AsyncTransport) -> None:
        self._transport = transport

    @runtime.opens
    async def up(
        self,
        compose: Document | Sequence[Document] = ".",
        *,
        on_progress: OnProgress = None,
        **options: Unpack[ComposeOptions],
    ) -> AsyncGroup:
        """Builds the images, and returns once every service is ready. After a failure no sandbox is left."""
        request = ComposeRequest(compose, options)
        plan = await self._plan(request)
        builds = {service.image: service.build for service in plan.services.values() if service.build}
        # The server would say so too, but only after the builds have replaced its images.
        if builds and plan.name in [group.name for group in await self.list()]:
            raise AlreadyExistsError(f"group {plan.name!r} already exists; delete it first")
        for image, build in builds.items():
            build_options = request.build_options(build)
            await AsyncImages(self._transport).build(
                image, build.context, on_progress=on_progress, **build_options
            )
        return await self._create(request, warn)

    async def plan(
        self, compose: Document | Sequence[Document] = ".", **options: Unpack[ComposeOptions]
    ) -> ComposePlan:
        """Checks the files, and makes nothing."""
        return await self._plan(ComposeRequest(compose, options))

    @runtime.opens
    async def connect(self, name: str) -> AsyncGroup:
        """A group that exists."""
        group = AsyncGroup(self._transport, name)
        await group._find_members(await group.info())
        return group

    async def list(self) -> builtins.list[GroupSummary]:
        return [GroupSummary(fields) for fields in await self._transport.list_all("/groups", "groups")]

    async def _plan(self, request: ComposeRequest) -> ComposePlan:
        for _ in range(_MOST_ROUNDS):
            plan = ComposePlan(
                await self._transport.call("POST", "/groups:plan", request.body, is_repeatable=True)
            )
            if not plan.wanted_files and not plan.wanted_variables:
                return plan
            request.supply(plan)
        raise InvalidRequestError("the compose file refers to too many others")

    async def _create(self, request: ComposeRequest, on_warning: Callable[[str], object]) -> AsyncGroup:
        """The server deletes a group whose client goes before it is ready."""

        async def delete(response: AsyncResponse | None) -> None:
            if response:
                await AsyncGroup(self._transport, (await response.read_json())["name"]).delete()

        details = GroupDetails(
            await self._transport.call("POST", "/groups", request.body, undo=Undo(delete, 0.5))
        )
        group = AsyncGroup(self._transport, details.name, True)
        try:
            for warning in details.warnings:
                on_warning(warning)
            await group._find_members(details)
        except BaseException:
            await runtime.finish(group.delete)
            raise
        return group
