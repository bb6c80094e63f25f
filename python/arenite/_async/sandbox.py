"""A sandbox, and the ways to get one."""

from __future__ import annotations

import contextlib
import json
import os
from collections.abc import Callable, Iterable, Mapping
from datetime import datetime
from typing import TYPE_CHECKING, Any, Literal

from .._text import warn
from .._units import Duration, Size, to_bytes, write_duration, write_time
from ..errors import (
    AlreadyExistsError,
    ConnectionLostError,
    InvalidRequestError,
    NotFoundError,
    UnavailableError,
)
from ..options import (
    Command,
    CreateOptions,
    Names,
    NetworkOptions,
    StrPath,
    UpdateOptions,
    as_bytes,
    as_list,
    check_names,
    command_body,
    create_body,
    policy_of,
    present,
    update_body,
)
from ..results import Cell, Output, Patch, Result
from ..types import (
    CommandDetails,
    ContextDetails,
    Network,
    RecordedEvent,
    Sample,
    SandboxDetails,
    Snapshot,
    Transcript,
    Usage,
)
from . import runtime
from .cells import AsyncContext, CellOptions, run_cell
from .commands import AsyncLaunch
from .connection import AsyncResponse
from .events import AsyncEvents
from .jobs import AnyJob, run_jobs
from .paths import AsyncFiles
from .ports import AsyncPorts
from .process import AsyncProcess
from .transport import AsyncTransport, Undo, default_transport, route

if TYPE_CHECKING:
    from typing_extensions import Unpack


class AsyncSandbox:
    """A sandbox on a server. Get one with `create` or `connect`.

    A `with` block deletes it at its end, if this object is the one that created it."""

    def __init__(self, transport: AsyncTransport, details: SandboxDetails, is_own: bool = False) -> None:
        self.id, self.name = details.id, details.name
        self.details = details
        """As the server last described it. `info` asks again."""
        # By its id, since its name could pass to another sandbox.
        self._transport, self._path, self._is_own = transport, route("sandboxes", self.id), is_own
        self.files = AsyncFiles(transport, self._path)
        self.ports = AsyncPorts(transport, self._path)
        self.events = AsyncEvents(transport, self.id)

    @staticmethod
    @runtime.opens
    async def create(name: str | None = None, **options: Unpack[CreateOptions]) -> AsyncSandbox:
        """Takes the options of `arenite create`. With no server named or running, starts a private one."""
        return await AsyncSandboxes(default_transport()).create(name, **options)

    @staticmethod
    @runtime.opens
    async def connect(name: str) -> AsyncSandbox:
        """A sandbox that exists, by its name or its id."""
        return await AsyncSandboxes(default_transport()).connect(name)

    @staticmethod
    async def map(
        jobs: Iterable[AnyJob],
        *,
        concurrency: int | None = None,
        on_result: Callable[[int, Result], object] | None = None,
        **options: Unpack[CreateOptions],
    ) -> list[Result]:
        """Runs each job in a new sandbox, which by default has no network. The results are in the jobs'
        order.

        `concurrency` is by default this machine's number of CPUs. `on_result` gets each job's index and
        result as it ends. A job that fails or times out has a result like any other."""
        return await run_jobs(default_transport(), jobs, concurrency, on_result, options)

    async def exec(
        self,
        command: Command,
        *,
        input: str | bytes | None = None,
        cwd: StrPath | None = None,
        env: Mapping[str, str] | None = None,
        user: str | None = None,
        timeout: Duration | None = None,
        check: bool = False,
        merge_stderr: bool = False,
        pty: bool | tuple[int, int] = False,
        on_output: Callable[[Output], object] | None = None,
        max_output: Size | None = None,
    ) -> Result:
        """Like `subprocess.run`, for a line for the shell or a list of words. Ctrl-C or a cancellation kills
        it.

        A timeout raises `CommandTimeoutError`, a missing program `CommandStartError`, and with `check` any
        other failure `CommandError`. `on_output` gets all output as it comes. The result keeps `max_output`
        of each stream, which is 64M by default."""
        if pty and input is not None:
            raise InvalidRequestError("a terminal's input has no end; use spawn, and write to the process")
        content = None if input is None else as_bytes("input", input) or None
        limit = None if max_output is None else to_bytes("max_output", max_output)
        launch = self._launch(command, cwd, env, user, timeout, content is not None, merge_stderr, pty)
        result = await launch.to_its_end(content, on_output, limit)
        if check or result.status in ("timed_out", "failed_to_start"):
            result.check_returncode()
        return result

    @runtime.opens
    async def spawn(
        self,
        command: Command,
        *,
        cwd: StrPath | None = None,
        env: Mapping[str, str] | None = None,
        user: str | None = None,
        timeout: Duration | None = None,
        stdin: bool = False,
        merge_stderr: bool = False,
        pty: bool | tuple[int, int] = False,
    ) -> AsyncProcess:
        """Starts a command in the background. With `stdin` you can write to it. `pty` gives it a terminal,
        and may be the columns and rows of that."""
        return await self._launch(command, cwd, env, user, timeout, stdin, merge_stderr, pty).in_background()

    def _launch(
        self,
        command: Command,
        cwd: StrPath | None,
        env: Mapping[str, str] | None,
        user: str | None,
        timeout: Duration | None,
        stdin: bool,
        merge_stderr: bool,
        pty: bool | tuple[int, int],
    ) -> AsyncLaunch:
        body = {
            **command_body(command),
            "working_dir": None if cwd is None else os.fspath(cwd),
            "envs": env,
            "user": user,
            "timeout": write_duration("timeout", timeout),
            "stdin": stdin,
            "merge_stderr": merge_stderr,
        }
        if pty:
            cols, rows = (80, 24) if pty is True else pty
            body["pty"] = {"cols": cols, "rows": rows}
        return AsyncLaunch(self._transport, self._path, self.details.start_time, present(body))

    @runtime.opens
    async def attach(self, command_id: str) -> AsyncProcess:
        """A command that any client has started, running or finished."""
        return self._process(await self._transport.call("GET", self._path + route("commands", command_id)))

    async def processes(self, *, running: bool = False, pid: int | None = None) -> list[AsyncProcess]:
        """Its commands since its start, newest first."""
        query = {"running": running, "pid": pid}
        found = await self._transport.list_all(f"{self._path}/commands", "commands", query)
        return [self._process(fields) for fields in found]

    def _process(self, fields: dict[str, Any]) -> AsyncProcess:
        found = CommandDetails(fields)
        return AsyncProcess(
            self._transport, self._path, found.command_id, [found.cmd, *found.args], found.pid
        )

    async def run_code(self, code: str, language: str | None = None, **options: Unpack[CellOptions]) -> Cell:
        """Runs a cell, by default of Python. As in a notebook, its variables stay for the next one. Ctrl-C or
        a cancellation interrupts it."""
        return await run_cell(self._transport, self._path, {"code": code, "language": language}, options)

    @runtime.opens
    async def create_context(
        self, language: str | None = None, *, cwd: StrPath | None = None
    ) -> AsyncContext:
        """An interpreter whose variables are apart from those of `run_code`."""
        body = {"language": language, "cwd": None if cwd is None else os.fspath(cwd)}
        made = await self._transport.call("POST", f"{self._path}/contexts", present(body))
        return AsyncContext(self._transport, self._path, ContextDetails(made))

    async def contexts(self) -> list[AsyncContext]:
        found = await self._transport.list_all(f"{self._path}/contexts", "contexts")
        return [AsyncContext(self._transport, self._path, ContextDetails(fields)) for fields in found]

    async def executions(self) -> list[RecordedEvent]:
        """The events that began the commands and cells that are running or queued, whoever started them."""
        return [
            RecordedEvent(it)
            for it in await self._transport.list_all(f"{self._path}/executions", "executions")
        ]

    async def transcript(self, execution_id: str) -> Transcript:
        """The code of a command or a cell, and the end of its output. It outlasts a stop."""
        return Transcript(await self._transport.call("GET", self._path + route("executions", execution_id)))

    async def stop_execution(self, execution_id: str) -> None:
        """Kills a command, or interrupts a cell."""
        await self._transport.call("POST", self._path + route("executions", execution_id, "stop"), {})

    @runtime.opens
    async def fork(
        self, count: int = 1, *, keep_memory: bool | None = None, timeout: Duration | None = None
    ) -> AsyncForks:
        """A list of new sandboxes with this one's files and variables. They outlive it, unless the list is
        used in a `with` block, or they have a `timeout`."""

        def forks_in(answer: Any) -> AsyncForks:
            described = map(SandboxDetails, answer["sandboxes"])
            return AsyncForks(AsyncSandbox(self._transport, details, True) for details in described)

        async def delete_forks(response: AsyncResponse | None) -> None:
            if response:
                await forks_in(await response.read_json()).delete()

        body = {"count": count, "keep_memory": keep_memory, "timeout": write_duration("timeout", timeout)}
        undo = Undo(delete_forks, seconds=600)
        forks = forks_in(await self._transport.call("POST", f"{self._path}/fork", present(body), undo=undo))
        _warn_of_losses(forks[0].details.not_carried)
        return forks

    async def snapshot(
        self, name: str, *, replace: bool = False, keep_memory: bool | None = None
    ) -> Snapshot:
        """Saves its files and memory. `create(snapshot=name)` goes on from there."""
        body = present({"name": name, "replace": replace, "keep_memory": keep_memory})
        saved = Snapshot(await self._transport.call("POST", f"{self._path}/snapshots", body))
        _warn_of_losses(saved.not_carried)
        return saved

    async def diff(self) -> Patch:
        """What it has changed in its project."""
        response = await self._transport.open("GET", f"{self._path}/diff")
        warnings = [json.loads(value) for value in response.header_values("arenite-patch-warning")]
        is_complete = response.header_values("arenite-patch-complete") != ["false"]
        patch = Patch(await response.read(), is_complete, warnings)
        for warning in warnings:
            warn(warning)
        return patch

    async def network(self) -> Network:
        """Its policy, and the destinations that it was refused."""
        return Network(await self._transport.call("GET", f"{self._path}/network"))

    async def set_network(self, **policy: Unpack[NetworkOptions]) -> Network:
        """Replaces its whole policy, so give `net` or `allow`. Open connections that it forbids are cut."""
        check_names(policy, NetworkOptions)
        if policy.get("net") is None and policy.get("allow") is None:
            raise InvalidRequestError(
                'this replaces the whole policy, so give net="none", net="public" or allow'
            )
        return Network(await self._transport.call("PUT", f"{self._path}/network", policy_of(policy)))

    async def info(self) -> SandboxDetails:
        return await self._describe("GET", "")

    async def usage(self) -> Usage:
        return Usage(await self._transport.call("GET", f"{self._path}/usage"))

    async def samples(self) -> list[Sample]:
        """Its recent use of CPU, memory and disk."""
        return [Sample(it) for it in await self._transport.list_all(f"{self._path}/samples", "samples")]

    async def update(self, **changes: Unpack[UpdateOptions]) -> None:
        """Makes all of the changes, or none. A `lifetime` or a `timeout` counts from now."""
        check_names(changes, UpdateOptions)
        await self._describe("PATCH", "", update_body(changes))

    async def start(self, *, timeout: Duration | None = None) -> None:
        """`timeout` extends its own, if that has less left."""
        await self._describe("POST", "/start", present({"timeout": write_duration("timeout", timeout)}))

    async def stop(self) -> None:
        """Ends its processes. The next command or file call starts it again."""
        await self._describe("POST", "/stop", {})

    async def pause(self, *, keep_memory: bool = True) -> None:
        await self._describe("POST", "/pause", {"keep_memory": keep_memory})

    async def suspend(self) -> None:
        """Writes its memory to the disk. `resume` or any use brings it back."""
        _warn_of_losses((await self._describe("POST", "/suspend", {})).not_carried)

    async def resume(self) -> None:
        await self._describe("POST", "/resume", {})

    async def _describe(self, method: str, tail: str, body: Any = None) -> SandboxDetails:
        self.details = SandboxDetails(await self._transport.call(method, self._path + tail, body))
        return self.details

    async def delete(self) -> None:
        """With its files. It is no error if it has gone already."""
        with contextlib.suppress(NotFoundError):
            await self._transport.call("DELETE", self._path, is_repeatable=True)

    async def __aenter__(self) -> AsyncSandbox:
        return self

    async def __aexit__(self, *_: object) -> None:
        if self._is_own:
            await runtime.finish(self.delete)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.name}>"


def _warn_of_losses(not_carried: list[str]) -> None:
    for loss in not_carried:
        warn(f"not carried: {loss}")


class AsyncForks(list[AsyncSandbox]):
    """A `with` block deletes them all at its end."""

    async def delete(self) -> None:
        for fork in self:
            await fork.delete()

    async def __aenter__(self) -> AsyncForks:
        return self

    async def __aexit__(self, *_: object) -> None:
        await runtime.finish(self.delete)


class AsyncSandboxes:
    """The sandboxes of one client. `create`, `connect` and `map` are as those of `Sandbox`."""

    def __init__(self, transport: AsyncTransport) -> None:
        self._transport = transport

    @runtime.opens
    async def create(self, name: str | None = None, **options: Unpack[CreateOptions]) -> AsyncSandbox:
        body = create_body(options)
        details = await (self._create_unnamed(body) if name is None else self._create_named(name, body))
        sandbox = AsyncSandbox(self._transport, SandboxDetails(details), True)
        try:
            for warning in sandbox.details.warnings:
                warn(warning)
        except BaseException:
            # The program has turned warnings into errors.
            await runtime.finish(sandbox.delete)
            raise
        return sandbox

    async def _create_named(self, name: str, body: dict[str, Any]) -> Any:
        options = {"headers": {"Idempotency-Key": os.urandom(16).hex()}, "undo": self._undo_create(None)}
        return await self._transport.call(
            "POST", "/sandboxes", {**body, "name": name}, is_repeatable=True, **options
        )

    async def _create_unnamed(self, body: dict[str, Any]) -> Any:
        """A random name makes the request safe to repeat. A key would too, but would keep it from the
        pool."""
        name = f"box-{os.urandom(8).hex()}"
        body, undo = {**body, "name": name}, self._undo_create(name)
        with contextlib.suppress(ConnectionLostError):
            return await self._transport.call("POST", "/sandboxes", body, undo=undo)
        try:
            return await self._transport.call("POST", "/sandboxes", body, undo=undo, is_repeatable=True)
        except UnavailableError as error:
            raise ConnectionLostError(f"{error}; sandbox {name} may have been made") from error
        except AlreadyExistsError:
            # This waits until the first request has made it.
            return await self._transport.call(
                "POST", route("sandboxes", name, "start"), {}, is_repeatable=True
            )

    def _undo_create(self, own_name: str | None) -> Undo:
        async def delete(response: AsyncResponse | None) -> None:
            if name := (await response.read_json())["id"] if response else own_name:
                await self._transport.call("DELETE", route("sandboxes", name))

        return Undo(delete)

    @runtime.opens
    async def connect(self, name: str) -> AsyncSandbox:
        details = SandboxDetails(await self._transport.call("GET", route("sandboxes", name)))
        return AsyncSandbox(self._transport, details)

    async def map(
        self,
        jobs: Iterable[AnyJob],
        *,
        concurrency: int | None = None,
        on_result: Callable[[int, Result], object] | None = None,
        **options: Unpack[CreateOptions],
    ) -> list[Result]:
        return await run_jobs(self._transport, jobs, concurrency, on_result, options)

    async def list(
        self,
        *,
        tags: Mapping[str, str | None] | None = None,
        state: Names | None = None,
        image: Names | None = None,
        created_after: datetime | None = None,
        created_before: datetime | None = None,
        has_network: bool | None = None,
        min_command_count: int | None = None,
        max_command_count: int | None = None,
        order: Literal["name", "newest", "oldest"] = "name",
    ) -> list[AsyncSandbox]:
        """Those that pass every filter. A tag's `None` is any value."""
        # No filter would be sent, and every sandbox would pass.
        if any(names is not None and not as_list(names) for names in (state, image)):
            return []
        query = {
            "tag": [key if value is None else f"{key}={value}" for key, value in (tags or {}).items()],
            "state": as_list(state),
            "image": as_list(image),
            "created_after": write_time(created_after),
            "created_before": write_time(created_before),
            "has_network": has_network,
            "min_command_count": min_command_count,
            "max_command_count": max_command_count,
            "order": order,
        }
        found = await self._transport.list_all("/sandboxes", "sandboxes", query)
        return [AsyncSandbox(self._transport, SandboxDetails(fields)) for fields in found]
