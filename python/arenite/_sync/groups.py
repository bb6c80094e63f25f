# Made by scripts/make_sync.py from _async/groups.py, which is the one to edit.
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
from .connection import Response
from .images import Images, OnProgress
from .sandbox import Sandbox
from .transport import Transport, Undo, route

if TYPE_CHECKING:
    from typing_extensions import Unpack

_MOST_ROUNDS = 500


class Group:
    """`group["web"]` is the sandbox of a service. A `with` block deletes the group at its end, if this object
    is the one that made it."""

    def __init__(self, transport: Transport, name: str, is_own: bool = False) -> None:
        self.name = name
        self.sandboxes: dict[str, Sandbox] = {}
        """By service. One that is no service has its own name."""
        self._transport, self._path, self._is_own = transport, route("groups", name), is_own

    def __getitem__(self, service: str) -> Sandbox:
        return self.sandboxes[service]

    def _find_members(self, details: GroupDetails) -> None:
        for member in details.members:
            found = SandboxDetails(self._transport.call("GET", route("sandboxes", member.sandbox)))
            self.sandboxes[member.service or member.sandbox] = Sandbox(self._transport, found)

    def info(self) -> GroupDetails:
        return GroupDetails(self._transport.call("GET", self._path))

    def start(self) -> None:
        """Returns once every service is ready."""
        self._transport.call("POST", f"{self._path}/start", {})

    def stop(self) -> None:
        self._transport.call("POST", f"{self._path}/stop", {})

    def delete(self, *, volumes: bool = False) -> None:
        """All of its sandboxes, and with `volumes` the volumes that its file has made."""
        with contextlib.suppress(NotFoundError):
            self._transport.call("DELETE", self._path, query={"volumes": volumes})

    def __enter__(self) -> Group:
        return self

    def __exit__(self, *_: object) -> None:
        if self._is_own:
            runtime.finish(self.delete)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.name}: {', '.join(self.sandboxes)}>"


class Groups:
    """`compose` is a compose file, a folder that has one, a `dict` with a file's content, or a list of
    those."""

    def __init__(self, transport: Transport) -> None:
        self._transport = transport

    @runtime.opens
    def up(
        self,
        compose: Document | Sequence[Document] = ".",
        *,
        on_progress: OnProgress = None,
        **options: Unpack[ComposeOptions],
    ) -> Group:
        """Builds the images, and returns once every service is ready. After a failure no sandbox is left."""
        request = ComposeRequest(compose, options)
        plan = self._plan(request)
        builds = {service.image: service.build for service in plan.services.values() if service.build}
        # The server would say so too, but only after the builds have replaced its images.
        if builds and plan.name in [group.name for group in self.list()]:
            raise AlreadyExistsError(f"group {plan.name!r} already exists; delete it first")
        for image, build in builds.items():
            build_options = request.build_options(build)
            Images(self._transport).build(image, build.context, on_progress=on_progress, **build_options)
        return self._create(request, warn)

    def plan(
        self, compose: Document | Sequence[Document] = ".", **options: Unpack[ComposeOptions]
    ) -> ComposePlan:
        """Checks the files, and makes nothing."""
        return self._plan(ComposeRequest(compose, options))

    @runtime.opens
    def connect(self, name: str) -> Group:
        """A group that exists."""
        group = Group(self._transport, name)
        group._find_members(group.info())
        return group

    def list(self) -> builtins.list[GroupSummary]:
        return [GroupSummary(fields) for fields in self._transport.list_all("/groups", "groups")]

    def _plan(self, request: ComposeRequest) -> ComposePlan:
        for _ in range(_MOST_ROUNDS):
            plan = ComposePlan(self._transport.call("POST", "/groups:plan", request.body, is_repeatable=True))
            if not plan.wanted_files and not plan.wanted_variables:
                return plan
            request.supply(plan)
        raise InvalidRequestError("the compose file refers to too many others")

    def _create(self, request: ComposeRequest, on_warning: Callable[[str], object]) -> Group:
        """The server deletes a group whose client goes before it is ready."""

        def delete(response: Response | None) -> None:
            if response:
                Group(self._transport, (response.read_json())["name"]).delete()

        details = GroupDetails(self._transport.call("POST", "/groups", request.body, undo=Undo(delete, 0.5)))
        group = Group(self._transport, details.name, True)
        try:
            for warning in details.warnings:
                on_warning(warning)
            group._find_members(details)
        except BaseException:
            runtime.finish(group.delete)
            raise
        return group
