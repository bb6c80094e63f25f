"""Turns a task's Dockerfile or compose file into a request for a group, and builds its images."""

from __future__ import annotations

import copy
import hashlib
import json
import logging
import os
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import yaml
from inspect_ai.util import ComposeConfig, SandboxEnvironmentConfigType

from .._async.client import AsyncClient
from .._compose import USUAL_NAMES, ComposeRequest, Document
from ..errors import ImageError, InvalidRequestError, NotFoundError, PermissionDeniedError
from ..types import ComposePlan

logger = logging.getLogger(__name__)

Config = SandboxEnvironmentConfigType | None

CONFIG_FILES = [*USUAL_NAMES, "Dockerfile"]
TAG = "inspect-task"

# What Inspect's Docker provider runs for a task that has no file.
_USUAL_IMAGE = "python:3.12-bookworm"
_IMAGE_VARIABLE = "ARENITE_INSPECT_IMAGE"
_IDLE_SERVICE = {"command": "tail -f /dev/null", "network_mode": "none", "stop_grace_period": "1s"}
_METADATA = "SAMPLE_METADATA_"
_UNSAFE = "unsafe_allow_writable_host_mounts"


@dataclass(frozen=True)
class Blueprint:
    """All that a sample's group is made from."""

    request: ComposeRequest
    default_service: str

    def for_sample(self, task: str) -> ComposeRequest:
        request = copy.copy(self.request)
        request.body = {**request.body, "name": f"inspect-{os.urandom(6).hex()}", "tags": {TAG: task}}
        return request


def find_config(config: Config) -> Config:
    """Without one, the usual files of the current folder count."""
    if config is None:
        config = next(filter(os.path.isfile, CONFIG_FILES), None)
    return os.path.abspath(config) if isinstance(config, str) else config


def variables_of(config: Config, metadata: Mapping[str, Any]) -> dict[str, str]:
    """The sample's metadata that the file names."""
    text = _text_of(config)
    variables = {_METADATA + str(key).replace(" ", "_").upper(): value for key, value in metadata.items()}
    return {name: str(value) for name, value in variables.items() if name in text}


def depends_on_samples(config: Config) -> bool:
    return _METADATA in _text_of(config)


def _text_of(config: Config) -> str:
    if not isinstance(config, str):
        return ""
    with open(config, encoding="utf-8-sig", errors="replace") as file:
        return file.read()


class Planner:
    """Builds each image once. One task at a time may call it."""

    def __init__(self, client: AsyncClient) -> None:
        self._client = client
        self._built: set[str] = set()

    async def prepare(self, config: Config, variables: Mapping[str, str]) -> Blueprint:
        document = await self._document_of(config)
        extensions = document if isinstance(document, Mapping) else _read_yaml(os.fspath(document))
        request = ComposeRequest(document, {"name": "inspect", "variables": variables})
        plan = await self._plan(request)
        if _mapping(extensions.get("x-inspect_docker_sandbox")).get(_UNSAFE) is not True:
            _check_nothing_outlasts_a_sample(plan)
        services = _mapping(extensions.get("services"))
        marked = [name for name in plan.services if _mapping(services.get(name)).get("x-default")]
        default = marked[-1] if marked else "default"
        if default not in plan.services:
            raise InvalidRequestError('name one of the services "default", or give one `x-default: true`')
        await self._build(request, plan)
        return Blueprint(request, default)

    async def _document_of(self, config: Config) -> Document:
        if isinstance(config, ComposeConfig):
            return dict(config.model_dump(mode="json", by_alias=True, exclude_none=True))
        if config is None:
            return {"services": {"default": {**_IDLE_SERVICE, **await self._default_image()}}}
        if not isinstance(config, str):
            raise InvalidRequestError(f"give a Dockerfile, a compose file or a ComposeConfig, not {config!r}")
        folder, name = os.path.split(config.replace("$", "$$"))
        if "Dockerfile" in (os.path.splitext(name)[0], name.rpartition(".")[2]):
            return {
                "services": {"default": {**_IDLE_SERVICE, "build": {"context": folder, "dockerfile": name}}}
            }
        return config

    async def _default_image(self) -> dict[str, str]:
        """For a task that has no file. Another image could change its scores, so the user must choose it."""
        image = os.environ.get(_IMAGE_VARIABLE) or _USUAL_IMAGE
        if image == "host":
            # A machine that gives sandboxes only one id has no root for them.
            return {"image": image, "user": "sandbox-agent"}
        try:
            await self._client.images.get(image)
        except NotFoundError:
            try:
                await self._client.images.pull(image)
            except ImageError as error:
                why = f"the task has no Dockerfile or compose file, so it needs the image {image}: {error}"
                fix = (
                    "Load that with `arenite image import`, or set "
                    f"{_IMAGE_VARIABLE}=host to run on the programs of the server's machine instead."
                )
                raise ImageError(f"{why}\n{fix}", error.log) from None
        return {"image": image}

    async def _plan(self, request: ComposeRequest) -> ComposePlan:
        """As with Inspect's Docker provider, a file may mount this machine's folders."""
        groups = self._client.groups
        try:
            return await groups._plan(request)
        except InvalidRequestError as refusal:
            if (await self._client._transport.address()).host not in ("127.0.0.1", "::1", "localhost"):
                raise
            request.body["allow_host"] = True
            try:
                return await groups._plan(request)
            except PermissionDeniedError:
                raise refusal from None

    async def _build(self, request: ComposeRequest, plan: ComposePlan) -> None:
        """An image is named after its inputs, so that samples with other build arguments do not share it."""
        renamed = {}
        for name, service in plan.services.items():
            if not service.build:
                continue
            inputs = json.dumps(service.build.to_json(), sort_keys=True).encode()
            image = f"inspect-{hashlib.sha256(inputs).hexdigest()[:16]}"
            if image not in self._built:
                options = request.build_options(service.build)
                await self._client.images.build(
                    image, service.build.context, on_progress=logger.debug, **options
                )
                self._built.add(image)
            # Another service may use it under the name that the file gives it.
            if service.image != f"{service.sandbox}:compose":
                await self._client.images.tag(image, service.image)
            renamed[name] = {"image": image}
        if renamed:
            request.add({"services": renamed})


def _check_nothing_outlasts_a_sample(plan: ComposePlan) -> None:
    """Inspect's Docker provider refuses the same."""
    otherwise = f"or set x-inspect_docker_sandbox.{_UNSAFE}"
    for name, service in plan.services.items():
        for mount in service.mounts:
            if mount.writable:
                why = f"services.{name} could write to {mount.source!r} of this machine"
                raise InvalidRequestError(f"{why}; add `:ro` to the mount, {otherwise}")
    for name, volume in plan.volumes.items():
        if volume.external or volume.shared:
            why = f"all samples would share the volume {name!r}"
            raise InvalidRequestError(f"{why}; leave out its `name` and `external`, {otherwise}")


def _read_yaml(path: str) -> Mapping[str, Any]:
    """Only for Inspect's own keys, which the server passes over. The server says what is malformed."""
    try:
        with open(path, "rb") as file:
            return _mapping(yaml.safe_load(file))
    except yaml.YAMLError:
        return {}


def _mapping(value: object) -> Mapping[str, Any]:
    return value if isinstance(value, Mapping) else {}
