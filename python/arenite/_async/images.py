"""Images, their builds, and snapshots."""

from __future__ import annotations

import base64
import builtins
import collections
import json
from collections.abc import Callable, Mapping
from typing import IO, TYPE_CHECKING, Any

from .. import _contexts
from .._local_files import chunks_of
from .._text import printable
from .._units import Size, to_bytes, write_duration
from ..errors import ImageError
from ..options import BuildOptions, StrPath, as_bytes, as_list, check_names, policy_of, present
from ..results import Progress
from ..types import BuildDetails, BuildLogLine, ImageDetails, Snapshot
from . import runtime
from .connection import AsyncResponse
from .transfers import save
from .transport import AsyncTransport, route

if TYPE_CHECKING:
    from typing_extensions import Unpack

OnProgress = Callable[[Progress], object] | None
Login = tuple[str, str]
"""A registry's user and password."""


class _AsyncStored:
    """What images and snapshots have in common."""

    _collection: str

    def __init__(self, transport: AsyncTransport) -> None:
        self._transport = transport

    async def delete(self, name: str) -> None:
        """The sandboxes that were made from it keep their files."""
        await self._transport.call("DELETE", route(self._collection, name))

    async def save(self, name: str, file: StrPath | IO[bytes], *, max_size: Size | None = None) -> None:
        """Writes it as an OCI archive. Here and elsewhere, `max_size` is that of one layer."""
        path = route(self._collection, name, "archive")
        await save(await self._transport.open("GET", path, query={"max_bytes": _limit(max_size)}), file)

    async def push(
        self,
        name: str,
        to: str | None = None,
        *,
        login: Login | None = None,
        max_size: Size | None = None,
        on_progress: OnProgress = None,
    ) -> ImageDetails:
        """Uploads it to a registry, under the name `to` or else its own."""
        body = _registry_request(to or name, login, max_size)
        response = await self._transport.open("POST", route(self._collection, name, "push"), body)
        return await _follow(response, on_progress)


class AsyncImages(_AsyncStored):
    """Ctrl-C or a cancellation ends a pull, a build or a push. `on_progress=print` shows how they go."""

    _collection = "images"

    async def list(self) -> builtins.list[ImageDetails]:
        return [ImageDetails(fields) for fields in await self._transport.list_all("/images", "images")]

    async def get(self, name: str) -> ImageDetails:
        return ImageDetails(await self._transport.call("GET", route("images", name)))

    async def pull(
        self,
        name: str,
        *,
        login: Login | None = None,
        max_size: Size | None = None,
        on_progress: OnProgress = None,
    ) -> ImageDetails:
        body = _registry_request(name, login, max_size)
        return await _follow(await self._transport.open("POST", "/images:pull", body), on_progress)

    async def build(
        self,
        name: str,
        folder: StrPath | None = None,
        *,
        on_progress: OnProgress = None,
        **options: Unpack[BuildOptions],
    ) -> ImageDetails:
        """Builds the Dockerfile of `folder`, or the `text` of one."""
        response = await _send_build(self._transport, "/images:build", name, folder, options)
        return await _follow(response, on_progress)

    async def load(
        self,
        name: str,
        file: StrPath | IO[bytes],
        *,
        max_size: Size | None = None,
        on_progress: OnProgress = None,
    ) -> ImageDetails:
        """Imports an OCI archive, one from `docker save`, or a root file system's."""
        query = {"name": name, "max_bytes": _limit(max_size)}
        response = await self._transport.open("POST", "/images:import", query=query, content=chunks_of(file))
        return await _follow(response, on_progress)

    async def tag(self, name: str, new_name: str) -> ImageDetails:
        """Gives an image, or a snapshot, another name as an image."""
        return ImageDetails(
            await self._transport.call("POST", route("images", name, "tag"), {"name": new_name})
        )

    async def share(self, name: str) -> ImageDetails:
        """Lets every workspace use it."""
        return ImageDetails(await self._transport.call("POST", route("images", name, "share")))

    async def unshare(self, name: str) -> ImageDetails:
        return ImageDetails(await self._transport.call("POST", route("images", name, "unshare")))


class AsyncSnapshots(_AsyncStored):
    """`Sandbox.snapshot` takes one."""

    _collection = "snapshots"

    async def list(self, *, source: str | None = None) -> builtins.list[Snapshot]:
        """`source` is the name of the sandbox that they were taken of."""
        found = await self._transport.list_all("/snapshots", "snapshots", {"source": source})
        return [Snapshot(fields) for fields in found]

    async def get(self, name: str) -> Snapshot:
        return Snapshot(await self._transport.call("GET", route("snapshots", name)))

    async def load(
        self, name: str, file: StrPath | IO[bytes], *, replace: bool = False, max_size: Size | None = None
    ) -> Snapshot:
        """Makes one from an archive that `save` has written."""
        query = {"name": name, "replace": replace, "max_bytes": _limit(max_size)}
        return Snapshot(
            await self._transport.call("POST", "/snapshots:load", query=query, content=chunks_of(file))
        )


class AsyncBuilds:
    """Builds that go on without this program."""

    def __init__(self, transport: AsyncTransport) -> None:
        self._transport = transport

    async def start(
        self, name: str, folder: StrPath | None = None, **options: Unpack[BuildOptions]
    ) -> BuildDetails:
        """As `images.build`, but returns once the files have been sent."""
        return BuildDetails(
            await (await _send_build(self._transport, "/builds", name, folder, options)).read_json()
        )

    async def list(self, *, all: bool = False) -> builtins.list[BuildDetails]:
        """Those that run. With `all`, also the detached ones that have ended."""
        return [BuildDetails(it) for it in await self._transport.list_all("/builds", "builds", {"all": all})]

    async def get(self, id: str) -> BuildDetails:
        return BuildDetails(await self._transport.call("GET", route("builds", id)))

    async def wait(self, id: str, *, on_line: Callable[[BuildLogLine], object] | None = None) -> BuildDetails:
        """Gives `on_line` its whole log. Raises `ImageError` if it fails."""
        offset, tail = 0, collections.deque[str](maxlen=_LOG_LINES)
        while True:
            page = await self._transport.call("GET", route("builds", id, "log"), query={"offset": offset})
            build, offset = BuildDetails(page["build"]), offset + len(page["lines"])
            for line in map(BuildLogLine, page["lines"]):
                tail.append(line.text[-1000:])
                await runtime.notify(on_line, line)
            if page["lines"]:
                continue
            if build.state == "succeeded":
                return build
            if build.state == "failed":
                raise _failure(build.error or "the build has failed", tail)
            await runtime.sleep(0.1)

    async def cancel(self, id: str) -> None:
        """By its id, or by the name of its image."""
        await self._transport.call("DELETE", route("builds", id))


_LOG_LINES = 20


def _limit(max_size: Size | None) -> int | None:
    return None if max_size is None else to_bytes("max_size", max_size)


def _registry_request(name: str, login: Login | None, max_size: Size | None) -> dict[str, Any]:
    credentials = dict(zip(("username", "password"), login, strict=True)) if login else None
    return present({"name": name, "login": credentials, "max_bytes": _limit(max_size)})


async def _send_build(
    transport: AsyncTransport, path: str, name: str, folder: StrPath | None, options: Mapping[str, Any]
) -> AsyncResponse:
    check_names(options, BuildOptions)
    policy = policy_of(options)
    query = {
        **{key: options.get(key) for key in ("target", "no_cache", "start_command", "ready_command")},
        "name": name,
        "args": json.dumps(dict(options.get("args") or {})),
        "network": json.dumps(policy) if policy else None,
        "preload": ",".join(as_list(options.get("preload"))) or None,
        "timeout": write_duration("timeout", options.get("timeout")),
    }
    given = options.get("secrets") or {}
    secrets = {id: base64.b64encode(as_bytes("secrets", value)).decode() for id, value in given.items()}
    headers = {"Arenite-Build-Secrets": json.dumps(secrets)}
    with await runtime.off_loop(
        lambda: _contexts.pack(folder, options.get("file"), options.get("text"))
    ) as archive:
        return await transport.open("POST", path, query=query, headers=headers, content=chunks_of(archive))


async def _follow(response: AsyncResponse, on_progress: OnProgress) -> ImageDetails:
    image, tail = None, collections.deque[str](maxlen=_LOG_LINES)
    with response:
        while line := await response.next_line():
            if "error" in line:
                raise _failure(line["error"]["message"], tail)
            if "image" in line:
                image = ImageDetails(line["image"])
                continue
            progress = _read_progress(line["progress"])
            if progress.kind == "step":
                tail.clear()
            elif progress.kind == "output":
                tail.extend(text[-1000:] for text in progress.text.splitlines())
            await runtime.notify(on_progress, progress)
    if image is None:
        raise _failure("the server has ended the work early", tail)
    return image


def _read_progress(fields: Any) -> Progress:
    ((kind, value),) = fields.items()
    if kind == "layer":
        stage = value["stage"].replace("_", " ")
        return Progress(
            kind, f"{value['id']}: {stage}, {value['bytes']:,} of {value['total_bytes']:,} bytes", value
        )
    if kind == "step":
        cached = " (cached)" if value["cached"] else ""
        return Progress(kind, f"[{value['number']}/{value['of']}] {value['text']}{cached}", value)
    return Progress(kind, str(value))


def _failure(reason: str, tail: collections.deque[str]) -> ImageError:
    return ImageError(printable("\n  ".join([reason, *tail])), tail)
