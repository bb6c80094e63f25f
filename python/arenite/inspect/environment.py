"""One sandbox of a sample, as Inspect's interface has it."""

from __future__ import annotations

import contextlib
import os
import shlex
from collections.abc import AsyncIterator
from typing import Literal, overload

from inspect_ai.util import (
    ExecResult,
    OutputLimitExceededError,
    SandboxConnection,
    SandboxEnvironment,
    SandboxEnvironmentLimits,
    SandboxTimeoutError,
    SandboxUnavailableError,
    SandboxUserUnsupportedError,
)
from inspect_ai.util import concurrency as limit_concurrency
from inspect_ai.util._subprocess import max_subprocesses_context_var

from .. import _binary, errors
from .._async.paths import AsyncFiles
from .._async.sandbox import AsyncSandbox
from ..results import Output
from .planning import CONFIG_FILES, Config, depends_on_samples, find_config
from .runs import Run


class _Tails:
    """The end of each stream, which is what Inspect's own providers keep."""

    def __init__(self) -> None:
        self._most = SandboxEnvironmentLimits.MAX_EXEC_OUTPUT_SIZE
        self._streams = {"stdout": bytearray(), "stderr": bytearray()}

    def add(self, output: Output) -> None:
        kept = self._streams[output.stream]
        kept += output.data
        del kept[: max(len(kept) - self._most, 0)]

    def text(self, stream: str) -> str:
        return self._streams[stream].decode(errors="replace")


def _refuse_nul(*words: str) -> None:
    """By these words, Inspect knows to tell the model of its mistake, and not to fail the sample."""
    if any("\0" in word for word in words):
        raise ValueError("embedded null byte")


def _turn(is_limited: bool) -> contextlib.AbstractAsyncContextManager[object]:
    """Commands wait for each other as they do on Docker, or more of them would time out."""
    if not is_limited:
        return contextlib.nullcontext()
    return limit_concurrency("subprocesses", max_subprocesses_context_var.get(), resizable=True)


def _without_own_group(user: str | None) -> str | None:
    """`root:root` is `root`."""
    name, _, group = (user or "").partition(":")
    return (name if name == group else user) or None


class AreniteSandboxEnvironment(SandboxEnvironment):
    _run: Run | None = None

    def __init__(self, sandbox: AsyncSandbox) -> None:
        super().__init__()
        self.sandbox = sandbox
        """For what Inspect's interface lacks, such as forks and cells."""

    @staticmethod
    def _current_run() -> Run:
        AreniteSandboxEnvironment._run = AreniteSandboxEnvironment._run or Run()
        return AreniteSandboxEnvironment._run

    @classmethod
    def config_files(cls) -> list[str]:
        return CONFIG_FILES

    @classmethod
    def is_docker_compatible(cls) -> bool:
        return True

    @classmethod
    def default_concurrency(cls) -> int | None:
        """Twice that of the Docker provider, since a sandbox itself costs so little."""
        return 4 * len(os.sched_getaffinity(0))

    def default_polling_interval(self) -> float:
        return 0.2

    @classmethod
    async def task_init(cls, task_name: str, config: Config) -> None:
        is_first = AreniteSandboxEnvironment._run is None
        try:
            if not depends_on_samples(find_config(config)):
                await cls._current_run().blueprint(config, {})
        except BaseException:
            # No `task_cleanup` may follow, and a later run must read the files again.
            if is_first:
                AreniteSandboxEnvironment._run = None
            raise

    @classmethod
    async def sample_init(
        cls, task_name: str, config: Config, metadata: dict[str, str]
    ) -> dict[str, SandboxEnvironment]:
        run = cls._current_run()
        blueprint = await run.blueprint(config, metadata)
        group = await run.create_group(blueprint, task_name)
        services = sorted(group.sandboxes, key=lambda service: service != blueprint.default_service)
        return {service: cls(group[service]) for service in services}

    @classmethod
    async def sample_cleanup(
        cls, task_name: str, config: Config, environments: dict[str, SandboxEnvironment], interrupted: bool
    ) -> None:
        groups = {environment.as_type(cls).sandbox.details.group for environment in environments.values()}
        for name in filter(None, groups):
            await cls._current_run().delete_group(name)

    @classmethod
    async def task_cleanup(cls, task_name: str, config: Config, cleanup: bool) -> None:
        run, AreniteSandboxEnvironment._run = AreniteSandboxEnvironment._run, None
        if run:
            await run.end(cleanup)

    @classmethod
    async def cli_cleanup(cls, id: str | None) -> None:
        await Run().delete_leftovers(id)

    async def exec(
        self,
        cmd: list[str],
        input: str | bytes | None = None,
        cwd: str | None = None,
        env: dict[str, str] | None = None,
        user: str | None = None,
        timeout: int | None = None,
        timeout_retry: bool = True,
        concurrency: bool = True,
    ) -> ExecResult[str]:
        _refuse_nul(*cmd, cwd or "", *(env or {}), *(env or {}).values())
        tails, user = _Tails(), _without_own_group(user)
        try:
            async with _turn(concurrency), self._translating(user):
                result = await self.sandbox.exec(
                    list(cmd),
                    input=input,
                    cwd=cwd,
                    env=env,
                    user=user,
                    timeout=timeout or None,
                    on_output=tails.add,
                    max_output=0,
                )
        except errors.CommandTimeoutError as error:
            output = tails.text("stdout") + tails.text("stderr")
            message = f"Command timed out after {timeout} seconds"
            raise SandboxTimeoutError(message, output or None, reason="command") from error
        except errors.CommandStartError as error:
            if error.result.returncode == 126 and await self._is_not_executable(cmd[0], cwd):
                raise PermissionError(f"Permission denied: {error}") from error
            return ExecResult(False, error.result.returncode, "", f"{error}\n")
        return ExecResult(result.ok, result.returncode, tails.text("stdout"), tails.text("stderr"))

    async def _is_not_executable(self, program: str, cwd: str | None) -> bool:
        """The same exit code also stands for a missing working folder, or the limit on processes."""
        with contextlib.suppress(errors.PathError):
            entry = await self.sandbox.files.stat(os.path.join(cwd or ".", program))
            return "/" in program and (entry.type != "file" or entry.mode & 0o111 != 0o111)
        return False

    async def write_file(self, file: str, contents: str | bytes, *, user: str | None = None) -> None:
        _refuse_nul(file)
        async with self._translating(user):
            await self._files(user).write(file, contents)

    @overload
    async def read_file(self, file: str, text: Literal[True] = True, *, user: str | None = None) -> str: ...

    @overload
    async def read_file(self, file: str, text: Literal[False], *, user: str | None = None) -> bytes: ...

    async def read_file(self, file: str, text: bool = True, *, user: str | None = None) -> str | bytes:
        _refuse_nul(file)
        try:
            async with self._translating(user):
                most = SandboxEnvironmentLimits.MAX_READ_FILE_SIZE
                content = await self._files(user).read_bytes(file, max_size=most)
        except errors.LimitError as error:
            raise OutputLimitExceededError(SandboxEnvironmentLimits.MAX_READ_FILE_SIZE_STR, None) from error
        return content.decode() if text else content

    async def connection(self, *, user: str | None = None) -> SandboxConnection:
        words = [_binary.find(), "exec", "-it", *(["--user", user] if user else []), self.sandbox.name]
        words += ["--", "sh", "-c", "exec $(command -v bash || echo sh) -l"]
        # The command goes into logs, so it has a private server's folder, and not its token.
        if private := (await self.sandbox._transport.address()).private:
            words = ["env", f"ARENITE_DATA_DIR={private.folder}", *words]
        return SandboxConnection(type="arenite", command=shlex.join(words), container=self.sandbox.name)

    def _files(self, user: str | None) -> AsyncFiles:
        return self.sandbox.files if user is None else self.sandbox.files.as_user(user)

    @contextlib.asynccontextmanager
    async def _translating(self, user: str | None) -> AsyncIterator[None]:
        try:
            yield
        except errors.PathError:
            raise
        except errors.InvalidRequestError as error:
            if user is not None and not await self._can_act_as(user):
                raise SandboxUserUnsupportedError(str(error)) from error
            raise
        except (errors.NotFoundError, errors.AbortedError, errors.WrongStateError, ConnectionError) as error:
            raise SandboxUnavailableError(str(error)) from error

    async def _can_act_as(self, user: str) -> bool:
        try:
            await self._files(user).stat("/")
        except errors.InvalidRequestError:
            return False
        return True
