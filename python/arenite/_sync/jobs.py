# Made by scripts/make_sync.py from _async/jobs.py, which is the one to edit.
"""Runs many jobs, each in a sandbox of its own. The server makes and deletes those."""

from __future__ import annotations

import binascii
import os
import threading
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from .._text import warn
from .._units import to_bytes, write_duration
from ..errors import AreniteError, InvalidRequestError
from ..options import Command, Job, as_bytes, as_list, command_body, create_body, present
from ..results import Result
from ..types import CommandResult
from . import runtime
from .transport import Transport

AnyJob = Job | Command | Mapping[str, Any]
"""A `Job`, its fields as a `dict`, or only its command."""


def run_jobs(
    transport: Transport,
    jobs: Iterable[AnyJob],
    concurrency: int | None,
    on_result: Callable[[int, Result], object] | None,
    options: Mapping[str, Any],
) -> list[Result]:
    if isinstance(jobs, str | Mapping):
        raise TypeError("give a list of jobs, even if there is only one")
    if concurrency is not None and concurrency < 1:
        raise InvalidRequestError("invalid concurrency: give 1 or more")
    shared_sandbox = create_body(options, "none")
    waiting, results = enumerate(jobs), dict[int, Result]()
    # Neither the caller's iterator nor its callback need be safe for threads.
    taking, reporting = threading.Lock(), runtime.Lock()

    def work() -> None:
        while True:
            with taking:
                index, given = next(waiting, (None, ""))
            if index is None:
                return
            try:
                job = _as_job(given)
                sandbox = create_body({**options, **job.options}, "none") if job.options else shared_sandbox
                results[index] = _run(transport, job, sandbox)
            except AreniteError as error:
                raise type(error)(f"job {index}: {error}") from None
            with reporting:
                runtime.notify(on_result, index, results[index])

    runtime.run_together([work] * (concurrency or len(os.sched_getaffinity(0))))
    return [results[index] for index in range(len(results))]


def _as_job(given: AnyJob) -> Job:
    if isinstance(given, Mapping):
        return Job(**given)
    return given if isinstance(given, Job) else Job(given)


def _base64(option: str, content: str | bytes) -> str:
    return binascii.b2a_base64(as_bytes(option, content), newline=False).decode()


def _run(transport: Transport, job: Job, sandbox: dict[str, Any]) -> Result:
    """Never sends it twice. Closing the connection ends it."""
    if (job.command is None) == (job.code is None):
        raise InvalidRequestError("give either command or code")
    command = {
        **({} if job.command is None else command_body(job.command)),
        "code": job.code,
        "language": job.language,
        "envs": job.env,
        "working_dir": None if job.cwd is None else os.fspath(job.cwd),
        "timeout": write_duration("timeout", job.timeout) or "0s",
    }
    body = {
        "command": present(command),
        "sandbox": sandbox,
        "files": {os.fspath(path): _base64("files", content) for path, content in job.files.items()},
        "stdin": None if job.input is None else _base64("input", job.input),
        "cpu_time": write_duration("cpu_time", job.cpu_time),
        "max_output_bytes": None if job.max_output is None else to_bytes("max_output", job.max_output),
        "diff": job.diff,
    }
    report = transport.call("POST", "/jobs:run", present(body))
    for warning in report["warnings"]:
        warn(warning)
    if report["truncated"] and job.max_output is None:
        warn("a job's output is cut at 16 MiB")
    args = job.command if isinstance(job.command, str) else job.code or as_list(job.command)
    stdout, stderr = report["stdout"].encode(), report["stderr"].encode()
    result = Result(args, CommandResult(report["result"]), stdout, stderr, report["truncated"])
    result.diff = report.get("diff")
    return result
