"""What the tests of snapshots and disk limits share: a small file system for a data folder, which is the
outer bound on a writer that nothing stops, and a sandbox whose files they look at."""

import contextlib
import ctypes
import json
import os
import subprocess
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from .basics import IS_ROOT, need
from .host import VARIANTS, Host, Variant, Word, variant
from .server import Server, fresh_name

MIB = 1 << 20
CLONE_NEWNS = 0x0002_0000

NATIVE = [variant for variant in VARIANTS if variant.backend == "native"]
ROOT, USER, DELEGATED = NATIVE
GVISOR, GVISOR_USER = variant("gvisor-root"), variant("gvisor-delegated")


def variant_name(variant: Variant) -> str:
    return variant.name


class DiskHost(Host):
    """Its data folder is on a file system of its own: `ext4`, or `btrfs` with quotas. That is mounted in
    a namespace which only one thread of this process holds, so none can be left."""

    def __init__(self, variant: Variant, kind: str = "ext4", size: int = 512 * MIB, inodes: int = 32768):
        need(IS_ROOT, "root, to mount a file system")
        mkfs = [need(f"mkfs.{kind}"), "-q", *(["-m0", f"-N{inodes}"] if kind == "ext4" else [])]
        super().__init__(variant)
        self.kind, self.size = kind, size
        self._point, image = self.folder(), self.folder() / "disk"
        image.touch()
        os.truncate(image, size)
        self._thread = ThreadPoolExecutor(1)
        self._root = self._thread.submit(self._leave_namespace).result()
        self.as_root(*mkfs, image)
        self.as_root("mount", "-o", "loop", image, self._point)
        if kind == "btrfs":
            self.as_root(need("btrfs"), "quota", "enable", self._point)
        # A loop device is known as ours by this name in the path of its file.
        self.data_dir = self._point / f"data-{self._point.name}"
        self.seen(self.data_dir).mkdir(0o700)
        self.give(self.seen(self.data_dir))

    @staticmethod
    def _leave_namespace() -> Path:
        if ctypes.CDLL(None, use_errno=True).unshare(CLONE_NEWNS) != 0:
            raise OSError(ctypes.get_errno(), "cannot make a mount namespace")
        subprocess.run(["mount", "--make-rprivate", "/"], check=True)
        return Path(f"/proc/{os.getpid()}/task/{threading.get_native_id()}/root")

    def __exit__(self, *details: object) -> None:
        self._thread.shutdown()
        super().__exit__(*details)

    def __repr__(self) -> str:
        return f"{self.name} on {self.kind}"

    def start(self, *args: Any, **options: Any) -> subprocess.Popen:
        return self._thread.submit(super().start, *args, **options).result()

    def as_root(self, *argv: Word) -> str:
        return self._thread.submit(subprocess.check_output, argv, text=True).result()

    def seen(self, path: Path) -> Path:
        """How this process reaches a path of the namespace."""
        return self._root / path.relative_to("/")

    def free(self) -> int:
        # The figures of btrfs lag until it commits.
        self.as_root("sync", "-f", self._point)
        figures = os.statvfs(self.seen(self._point))
        return figures.f_bavail * figures.f_frsize

    @contextlib.contextmanager
    def filled(self, leaving: int) -> Iterator[None]:
        """Meanwhile another program's file takes all but so many bytes."""
        ballast = self.seen(self._point) / "ballast"
        with ballast.open("wb") as file:
            os.posix_fallocate(file.fileno(), 0, self.free() - leaving)
        try:
            assert abs(self.free() - leaving) < 8 * MIB
            yield
        finally:
            ballast.unlink()
            self.free()

    def loop_devices(self) -> list[str]:
        found = []
        for file in Path("/sys/block").glob("loop*/loop/backing_file"):
            with contextlib.suppress(OSError):
                found += [path] if self.data_dir.name in (path := file.read_text()) else []
        return found

    def subvolumes(self) -> list[str]:
        if self.kind != "btrfs":
            return []
        words = [need("btrfs"), "subvolume", "list", self._point]
        return self._without_spares(lambda: {line: line for line in self.as_root(*words).splitlines()})

    def mounts(self) -> list[str]:
        table = (self._root.parent / "mountinfo").read_text().splitlines()
        return [line for line in [*super().mounts(), *table] if self.data_dir.name in line]

    def leftovers(self) -> dict[str, Any]:
        found = {"loop devices": self.loop_devices(), "subvolumes": self.subvolumes()}
        return {**super().leftovers(), **{kind: items for kind, items in found.items() if items}}


class Sandbox:
    """One sandbox of a server, through the command line."""

    def __init__(self, server: Server, name: str):
        self.server, self.name = server, name

    @staticmethod
    def create(server: Server, *options: Word) -> "Sandbox":
        return Sandbox(server, server.output("create", fresh_name(), *options).strip())

    def report(self, *argv: Word) -> dict[str, Any]:
        done = self.server.call("exec", "--json", "--timeout", "100s", self.name, "--", *argv)
        assert done.stdout, f"exit code {done.returncode}, and no report\n{done.stderr}"
        return json.loads(done.stdout)

    def output(self, script: str) -> str:
        return self.server.output("exec", self.name, "--", "sh", "-ec", script)

    def python(self, code: str, *args: object) -> str:
        return self.server.output("exec", self.name, "--", "python3", "-c", code, *map(str, args))

    def detach(self, *argv: Word) -> str:
        return self.server.output("exec", "-d", self.name, "--", *argv).strip()

    def do(self, *verbs: str) -> None:
        for verb in verbs:
            self.server.output(verb, self.name)

    def inspect(self) -> dict[str, Any]:
        return json.loads(self.server.output("inspect", self.name))

    def snapshot(self, *options: str) -> str:
        name = fresh_name().replace("box", "snapshot")
        self.server.output("snapshot", "create", self.name, name, *options)
        return name

    def copy(self) -> "Sandbox":
        """A new sandbox from a new snapshot."""
        return Sandbox.create(self.server, "--from", self.snapshot())

    def forks(self, count: int) -> list["Sandbox"]:
        names = self.server.output("fork", self.name, "--count", str(count)).splitlines()
        assert len(set(names)) == count, names
        return [Sandbox(self.server, name) for name in names]

    def fork(self) -> "Sandbox":
        return self.forks(1)[0]


def refusal(server: Server, *args: Word) -> str:
    """The message with which the command line refuses these arguments."""
    done = server.call(*args)
    assert (done.returncode, done.stdout) == (125, ""), f"{done.returncode}\n{done.stdout}\n{done.stderr}"
    return done.stderr


def error_of(server: Server, method: str, route: str, body: Any = None, **query: Any) -> tuple[str, str]:
    """The code and the message with which a route under /arenite/v1/ refuses."""
    status, _, content = server.request(method, f"/arenite/v1/{route}", body, **query)
    assert 400 <= status < 500, (status, content)
    answer = json.loads(content)
    return answer["error_code"], answer["message"]


def listed(server: Server, *command: str) -> Sequence[str]:
    return server.output(*command, "ls", "-q").split()


def layers(host: Host) -> set[str]:
    return {path.name for path in host.data_dir.glob("images/layers/*") if path.is_dir()}


# Each takes a path and the most to make, and prints how much it made and what stopped it.
FILL = """
import errno, os, sys
path, most, chunk, made = sys.argv[1], int(sys.argv[2]), os.urandom(1 << 18), 0
try:
    file = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND)
    while made < most:
        made += os.write(file, chunk)
    print(made, "ok")
except OSError as error:
    print(made, errno.errorcode[error.errno])
"""
BREED = """
import errno, os, sys
path, most, made = sys.argv[1], int(sys.argv[2]), 0
try:
    os.mkdir(path)
    while made < most:
        open(f"{path}/{made}", "w").close()
        made += 1
    print(made, "ok")
except OSError as error:
    print(made, errno.errorcode[error.errno])
"""
FULL = ("ENOSPC", "EDQUOT")


def outcome(printed: str) -> tuple[int, str]:
    made, verdict = printed.split()
    return int(made), verdict


def upload(sandbox: Sandbox, path: str, size: int) -> str:
    """`ok`, or the error's code."""
    route = f"/arenite/v1/sandboxes/{sandbox.name}/content"
    status, _, content = sandbox.server.request("PUT", route, os.urandom(size), path=path)
    return "ok" if status < 300 else json.loads(content)["error_code"]


def assert_killed(report: dict[str, Any], naming: str = "--disk") -> None:
    assert (report["status"], report["signal"]) == ("killed", 9), report
    assert naming in report["message"], report


def disk_row(host: Host) -> str:
    """What `doctor` says of disk limits on this host's back end."""
    findings = json.loads(host.call(["doctor", "--json"]).stdout)["backends"]
    return next(finding["enforced"]["disk"] for finding in findings if finding["name"] == host.backend)
