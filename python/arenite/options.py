"""The options of a sandbox, a build and a job, and the JSON that they come to."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, TypedDict

from ._units import Duration, Size, to_bytes, write_duration
from .errors import InvalidRequestError

StrPath = str | os.PathLike[str]

Command = str | Sequence[StrPath]
"""A line for the shell, or a program and its arguments."""

Names = str | Sequence[str]


class NetworkOptions(TypedDict, total=False):
    net: Literal["none", "public"]
    allow: Names
    """Hosts, `*.domains` or CIDR ranges. Without `net="public"`, only these are permitted."""
    deny: Names


class UpdateOptions(TypedDict, total=False):
    """`None` removes a deadline, a tag or the display name."""

    memory: Size
    cpus: float
    pids: int
    disk: Size
    inodes: int
    home_disk: Size
    home_inodes: int
    idle_timeout: Duration | None
    lifetime: Duration | None
    timeout: Duration | None
    on_timeout: Literal["delete", "pause", "pause_without_memory"]
    wake_on_use: bool
    paused_retention: Duration | None
    tags: Mapping[str, str | None]
    display_name: str | None


class CreateOptions(UpdateOptions, NetworkOptions, total=False):
    """The options of `arenite create`."""

    image: str
    snapshot: str
    keep_memory: bool
    backend: str
    user: str
    sudo: bool
    env: Mapping[str, str]
    keep: Literal["all", "home", "nothing"]
    group: str
    volumes: str | Sequence[str | Mapping[str, Any]]
    """Each is `NAME:DST`, `NAME:DST:ro`, or a `dict` with the fields of `types.VolumeMount`."""
    secrets: Names
    mounts: Names
    """Each is `SRC:DST` or `SRC:DST:rw`."""
    project: StrPath
    include_secrets: bool | Names
    python: StrPath
    packages: Names
    preload: Names
    cold: bool


class BuildOptions(NetworkOptions, total=False):
    """The options of `arenite image build`."""

    file: StrPath
    """The Dockerfile. By default the one in the folder."""
    text: str
    """The Dockerfile's text, in place of a file."""
    args: Mapping[str, str]
    target: str
    secrets: Mapping[str, str | bytes]
    preload: Names
    no_cache: bool
    timeout: Duration | None
    start_command: str
    ready_command: str


class ComposeOptions(NetworkOptions, total=False):
    """The options of `arenite compose up`."""

    name: str
    env_files: StrPath | Sequence[StrPath]
    variables: Mapping[str, str]
    """For `${NAME}` in the files. They go before this program's own variables."""
    profiles: Names
    allow_host: bool
    backend: str
    lifetime: Duration | None
    tags: Mapping[str, str]


@dataclass(frozen=True)
class Job:
    """Work for a sandbox of its own. Give `command` or `code`."""

    command: Command | None = None
    code: str | None = None
    language: Literal["python", "javascript", "bash"] | None = None
    files: Mapping[str, str | bytes] = field(default_factory=dict)
    """By their paths from the working folder. One that starts with `#!` is made executable."""
    input: str | bytes | None = None
    env: Mapping[str, str] | None = None
    cwd: StrPath | None = None
    timeout: Duration | None = 15
    cpu_time: Duration | None = None
    max_output: Size | None = None
    diff: bool = False
    """Whether its result has the patch of the sandbox's project."""
    options: CreateOptions | None = None
    """For its sandbox, in place of those that all the jobs have."""


def check_names(given: Iterable[str], known: Any) -> None:
    """`known` is one of the classes above."""
    for name in given:
        if name not in known.__annotations__:
            import difflib

            similar = difflib.get_close_matches(name, known.__annotations__, 1)
            fix = f"did you mean {similar[0]!r}?" if similar else f"use {', '.join(known.__annotations__)}"
            raise TypeError(f"there is no option {name!r}; {fix}")


def present(fields: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value is not None}


def as_list(names: Any) -> list[str]:
    """One name stands for a list of one."""
    if isinstance(names, str | os.PathLike):
        return [os.fspath(names)]
    return [os.fspath(name) for name in names or []]


def as_bytes(option: str, content: str | bytes) -> bytes:
    if isinstance(content, str):
        return content.encode()
    if isinstance(content, bytes | bytearray | memoryview):
        return bytes(content)
    raise TypeError(f"{option} must be str or bytes, not {type(content).__name__}")


def policy_of(options: Mapping[str, Any], default: str = "public") -> dict[str, Any] | None:
    """`None` if they say nothing about the network."""
    net, allow, deny = options.get("net"), options.get("allow"), options.get("deny")
    if net is None and allow is None and deny is None:
        return None
    if net is None:
        net = default if allow is None else "none"
    mode = str(net).lower()
    if mode not in ("none", "public"):
        raise InvalidRequestError(f'invalid net {net!r}: write "none" or "public"')
    return {"public": mode == "public", "allow": as_list(allow), "deny": as_list(deny)}


def command_body(command: Command) -> dict[str, Any]:
    if isinstance(command, str):
        return {"shell": command}
    words = as_list(command)
    if not words:
        raise InvalidRequestError("the command is empty; name a program")
    return {"cmd": words[0], "args": words[1:]}


def update_body(options: Mapping[str, Any]) -> dict[str, Any]:
    body: dict[str, Any] = {}
    for name, value in options.items():
        if name in ("memory", "disk", "home_disk"):
            body[f"{name}_bytes"] = None if value is None else to_bytes(name, value)
        elif name in ("idle_timeout", "lifetime", "timeout", "paused_retention"):
            body[name] = write_duration(name, value)
        elif name in UpdateOptions.__annotations__:
            body[name] = value
    return body


def create_body(options: Mapping[str, Any], default_net: str = "public") -> dict[str, Any]:
    check_names(options, CreateOptions)
    options = present(options)
    body = update_body(options)
    for name, value in options.items():
        if name in ("image", "snapshot", "keep_memory", "backend", "user", "sudo", "keep", "group", "cold"):
            body[name] = value
        elif name in ("secrets", "preload"):
            body[name] = as_list(value)
        elif name == "env":
            body["envs"] = value
        elif name == "volumes":
            body[name] = [_volume(it) for it in ([value] if isinstance(value, str | Mapping) else value)]
        elif name == "mounts":
            body[name] = [_mount(text) for text in as_list(value)]
        elif name == "project":
            body[name] = os.path.abspath(value)
        elif name == "include_secrets":
            body[name] = ["."] if value is True else as_list(value)
        elif name == "python":
            body[name] = _python(os.fspath(value))
        elif name == "packages":
            body[name] = [os.path.abspath(it) if it.startswith(".") else it for it in as_list(value)]
    return present({**body, "network": policy_of(options, default_net)})


def _split_mount(option: str, text: str) -> tuple[str, str, str]:
    """The source, the destination, and `ro`, `rw` or nothing."""
    paths, _, access = text.rpartition(":")
    if access not in ("ro", "rw"):
        paths, access = text, ""
    source, _, destination = paths.rpartition(":")
    if not source or not destination.startswith("/"):
        fix = 'write "SOURCE:/destination", and perhaps ":ro" or ":rw"'
        raise InvalidRequestError(f"invalid {option} {text!r}: {fix}")
    return source, destination, access


def _mount(text: str) -> dict[str, Any]:
    source, destination, access = _split_mount("mounts", text)
    return {"source": os.path.abspath(source), "destination": destination, "writable": access == "rw"}


def _volume(mount: str | Mapping[str, Any]) -> Mapping[str, Any]:
    if isinstance(mount, Mapping):
        return mount
    name, destination, access = _split_mount("volumes", mount)
    return {"name": name, "destination": destination, "read_only": access == "ro"}


def _python(path: str) -> str:
    """A name such as `python3.13` is looked up on PATH."""
    import shutil

    return os.path.abspath(path if os.path.exists(path) else shutil.which(path) or path)
