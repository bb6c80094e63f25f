"""What the server answers. Each class has the name and the fields of a schema in its `/openapi.json`, which
says what they mean. Times are `datetime`s, and durations are `timedelta`s."""

from __future__ import annotations

from datetime import datetime, timedelta
from typing import Any, Literal
from urllib.parse import unquote

from ._records import Record


class NetworkPolicy(Record):
    public: bool
    allow: list[str]
    deny: list[str]


class Refused(Record):
    destination: str
    protocol: str
    reason: str
    count: int
    last_time: datetime


class Network(Record):
    policy: NetworkPolicy
    ceiling: NetworkPolicy | None
    refused: list[Refused]


class HostMount(Record):
    source: str
    destination: str
    writable: bool


class VolumeMount(Record):
    name: str
    destination: str
    read_only: bool
    fill_from_image: bool


class SandboxDetails(Record):
    """A limit is `None` where it is not enforced."""

    name: str
    id: str
    state: str
    error: str | None
    backend: str | None
    user: str
    sudo: bool
    home: str | None
    memory_bytes: int | None
    cpus: float | None
    pids: int | None
    disk_bytes: int | None
    inodes: int | None
    home_disk_bytes: int | None
    home_inodes: int | None
    image: str
    idle_timeout: timedelta | None
    timeout: timedelta | None
    timeout_time: datetime | None
    on_timeout: Literal["delete", "pause", "pause_without_memory"] | None
    wake_on_use: bool
    paused_retention: timedelta | None
    keep: str
    persistent: bool
    display_name: str | None
    tags: dict[str, str]
    envs: dict[str, str]
    create_time: datetime
    update_time: datetime | None
    start_time: datetime | None
    expire_time: datetime | None
    network: NetworkPolicy
    group: str | None
    service: str | None
    mounts: list[HostMount]
    volumes: list[VolumeMount]
    secrets: list[str]
    python: str | None
    packages: list[str]
    project: str | None
    published: dict[str, str]
    command_count: int
    warnings: list[str]
    saved_memory_bytes: int
    not_carried: list[str]


class Usage(Record):
    cpu_ms: float | None
    memory_bytes: int | None
    peak_memory_bytes: int | None
    oom_kills: int | None
    pids: int | None
    running_commands: int
    disk_bytes: int | None
    home_disk_bytes: int | None


class Sample(Record):
    time: datetime
    cores: float | None
    memory_bytes: int | None
    disk_bytes: int | None
    after_gap: bool


class CommandResult(Record):
    status: Literal["completed", "timed_out", "out_of_memory", "killed", "failed_to_start"]
    exit_code: int | None
    signal: int | None
    shell_code: int
    error: str | None
    duration_ms: float
    cpu_ms: float
    peak_memory_bytes: int
    out_of_cpu_time: bool
    oom_kills: int
    refused_forks: int
    out_of_disk: bool


class CommandDetails(Record):
    command_id: str
    cmd: str
    args: list[str]
    pid: int | None
    pty: bool
    finished: bool
    start_time: datetime
    result: CommandResult | None


class Frame(Record):
    """What has changed on a terminal's screen."""

    cols: int
    rows: int
    fresh: bool
    scrolled: int
    history: int
    lines: list[dict[str, Any]]
    cursor: list[int] | None
    cursor_shape: str
    application_cursor: bool
    bracketed_paste: bool
    mouse: str | None
    mouse_encoding: str
    wheel_sends_arrows: bool
    reports_focus: bool
    ended: bool


class ContextDetails(Record):
    id: str
    language: str
    cwd: str


class FileEntry(Record):
    name: str
    path: str
    type: Literal["file", "directory", "symlink", "other"]
    size: int
    mode: int
    permissions: str
    owner: str
    group: str
    modify_time: datetime | None
    symlink_target: str | None
    resolved_path: str | None
    attributes: dict[str, str]
    encoded_path: str | None

    @property
    def exact_path(self) -> str:
        """`path`, with any bytes that are not UTF-8 as `os.listdir` gives them. Every file call takes it."""
        return unquote(self.encoded_path, errors="surrogateescape") if self.encoded_path else self.path


class FileChange(Record):
    """The `change` of a `WatchEvent`."""

    name: str
    kind: Literal["created", "written", "removed", "moved_away", "attributes"]
    entry: FileEntry | None


class Snapshot(Record):
    name: str
    source: str
    image: str
    size_bytes: int
    saved_memory_bytes: int
    not_carried: list[str]
    volumes_left_out: list[VolumeMount]
    create_time: datetime


class ImageHealthCheck(Record):
    test: list[str]
    interval: timedelta | None
    timeout: timedelta | None
    start_period: timedelta | None
    start_interval: timedelta | None
    retries: int | None


class ImageDetails(Record):
    name: str
    id: str
    digest: str | None
    size_bytes: int
    layers: int
    create_time: datetime | None
    user: str | None
    working_dir: str | None
    envs: dict[str, str]
    command: list[str]
    labels: dict[str, str]
    exposed_ports: list[str]
    entrypoint: list[str]
    on_build: list[str]
    stop_signal: str | None
    volumes: list[str]
    health_check: ImageHealthCheck | None
    shared: bool


class BuildDetails(Record):
    id: str
    image: str
    state: Literal["requested", "running", "succeeded", "failed"]
    error: str | None
    step: str | None
    create_time: datetime
    expire_time: datetime


class BuildLogLine(Record):
    time: datetime
    text: str


class PlannedBuild(Record):
    context: str
    dockerfile: str | None
    args: dict[str, str]
    target: str | None
    no_cache: bool
    has_network: bool


class PlannedService(Record):
    sandbox: str
    image: str
    build: PlannedBuild | None
    pull: Literal["missing", "never", "always"]
    backend: str | None
    entrypoint: list[str] | None
    command: list[str] | None
    tty: bool
    stdin: bool
    envs: dict[str, str]
    working_dir: str | None
    user: str | None
    tags: dict[str, str]
    memory_bytes: int | None
    cpus: float | None
    pids: int | None
    networks: dict[str, list[str]]
    reaches_outside: bool
    extra_hosts: dict[str, list[str]]
    mounts: list[HostMount]
    volumes: list[VolumeMount]
    depends_on: dict[str, str]
    health_check: dict[str, Any]
    restart: Literal["no", "always", "on_failure"]
    most_restarts: int | None
    stop_signal: str | None
    stop_grace_period: timedelta | None


class PlannedVolume(Record):
    external: bool
    shared: bool
    size_bytes: int | None


class ComposePlan(Record):
    wanted_files: list[str]
    wanted_variables: list[str]
    name: str
    services: dict[str, PlannedService]
    volumes: dict[str, PlannedVolume]
    warnings: list[str]


class GroupSummary(Record):
    name: str
    sandboxes: list[str]
    running: int
    create_time: datetime


class GroupMember(Record):
    sandbox: str
    service: str | None
    state: str
    address: str | None
    networks: dict[str, list[str]]
    command_id: str | None
    exit_code: int | None


class GroupDetails(Record):
    name: str
    members: list[GroupMember]
    warnings: list[str]


class Token(Record):
    id: str
    workspace: str
    create_time: datetime
    token: str | None


class Amounts(Record):
    sandboxes: int | None
    memory_bytes: int | None
    disk_bytes: int | None


class Workspace(Record):
    name: str
    quota: Amounts
    used: Amounts


class Volume(Record):
    id: str
    name: str
    size_bytes: int
    used_bytes: int | None
    enforcement: str | None
    user: str
    create_time: datetime
    group: str | None
    sandboxes: list[str]


class Secret(Record):
    name: str
    hosts: list[str]
    variable: str
    placeholder: str
    version: int
    create_time: datetime
    update_time: datetime


class RecordedEvent(Record):
    sequence_number: int
    time: datetime
    event: str
    workspace: str
    sandbox: str | None
    sandbox_id: str | None
    cause: str | None
    by: str | None
    detail: str | None
    execution_id: str | None
    text: str | None
    command_id: str | None
    pty: bool
    context_id: str | None
    language: str | None
    start_time: datetime | None
    status: str | None
    exit_code: int | None
    signal: int | None
    duration_ms: float | None
    cpu_ms: float | None
    peak_memory_bytes: int | None
    has_transcript: bool
    token: str | None


class Transcript(Record):
    code: str
    code_truncated: bool
    outputs: list[dict[str, Any]]
    outputs_truncated: bool
    finished: bool


class DiskUse(Record):
    workspace: str | None
    kind: str
    count: int
    bytes: int
    unmeasured: int


class DiskReport(Record):
    usage: list[DiskUse]
    free_bytes: int | None


class PrunedItem(Record):
    id: str
    kind: str
    bytes: int
