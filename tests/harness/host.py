"""Who runs arenite, on which back end, and what they left behind."""

import contextlib
import fcntl
import json
import os
import pwd
import random
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from . import processes
from .abilities import Ability, abilities
from .basics import (
    IS_ROOT,
    PATIENCE,
    SYSTEM_PATH,
    T,
    Word,
    binary,
    need,
    public_folder,
    remove_tree,
    sized,
    wait_for,
)
from .cgroups import Enclosure
from .docker import engine
from .gvisor import runsc
from .namespace import Namespace

FIRST_SUBORDINATE_ID = 0x6000_0000


@dataclass(frozen=True)
class Variant:
    name: str
    backend: str
    root: bool
    # For an ordinary user: subordinate ids and delegated cgroups.
    equipped: bool = False

    @staticmethod
    def of_caller() -> "Variant":
        """The native back end, as whoever runs the tests."""
        return VARIANTS[0] if IS_ROOT else VARIANTS[2 if caller_has_subordinate_ids() else 1]


VARIANTS = [
    Variant("native-root", "native", root=True),
    Variant("native-user", "native", root=False),
    Variant("native-delegated", "native", root=False, equipped=True),
    Variant("process-root", "process", root=True),
    Variant("process-user", "process", root=False),
    Variant("gvisor-root", "gvisor", root=True),
    Variant("docker-user", "docker", root=False),
]
# These differ from one above only in who starts them, so they get few tests unless they are asked for.
RARE_VARIANTS = [
    Variant("gvisor-delegated", "gvisor", root=False, equipped=True),
    Variant("docker-root", "docker", root=True),
]
EVERYWHERE = bool(os.environ.get("ARENITE_TEST_EVERYWHERE"))
VARIANTS += RARE_VARIANTS if EVERYWHERE else []


def variant(name: str) -> Variant:
    return next(one for one in VARIANTS + RARE_VARIANTS if one.name == name)


def usual_variants(everywhere: bool = EVERYWHERE) -> list[Variant]:
    """For a test that is about no back end in particular."""
    return [Variant.of_caller(), *([variant("gvisor-root"), variant("docker-root")] if everywhere else [])]


def caller_has_subordinate_ids() -> bool:
    names = {str(os.geteuid())} | {user.pw_name for user in pwd.getpwall() if user.pw_uid == os.geteuid()}

    def listed(table: Path) -> bool:
        rows = [line.split(":") for line in table.read_text().splitlines()] if table.exists() else []
        return any(row[0] in names and int(row[2]) >= 65534 for row in rows)

    return bool(shutil.which("newuidmap")) and listed(Path("/etc/subuid")) and listed(Path("/etc/subgid"))


class Host:
    """Root plays an ordinary user under a spare id. An ordinary user can only play themself.
    With a `network`, everything starts in that namespace."""

    def __init__(self, variant: Variant, network: Namespace | None = None):
        themself = variant == Variant.of_caller() or (variant.backend == "process" and not variant.root)
        need(IS_ROOT or themself, f"root, to set up {variant.name}")
        self.variant, self.name, self.backend = variant, variant.name, variant.backend
        self.is_root, self.network = variant.root, network
        self.has_subordinate_ids = variant.equipped
        self.runsc = runsc() if self.backend == "gvisor" else None
        self.engine = engine() if self.backend == "docker" else None
        self._plays_user = IS_ROOT and not variant.root
        self.uid, self.gid = os.geteuid(), os.getegid()
        if self._plays_user:
            need("setpriv")
            spare = set(range(40_000, 50_000)) - {user.pw_uid for user in pwd.getpwall()}
            self.uid = self.gid = random.SystemRandom().choice(list(spare))
        self._base = Path(tempfile.mkdtemp(prefix=f"{self.name}-", dir=public_folder()))
        self._base.chmod(0o755)
        self.home, self.data_dir = self.folder(0o700), self.folder(0o700)
        self._accounts = self._write_accounts() if self._plays_user and variant.equipped else []
        self._enclosure = Enclosure(f"test-{self._base.name}", self.uid if self._accounts else None)
        self.cgroup_version = self._enclosure.version
        self.has_cgroups = bool(
            self.engine or (self._enclosure.tops and (not self._plays_user or variant.equipped))
        )
        # The last `Server`, and how many sandboxes it may keep ready.
        self.pool: tuple[subprocess.Popen, int] | None = None
        self._abilities = abilities(
            self.backend, root=self.is_root, subordinate_ids=variant.equipped, cgroups=self.has_cgroups
        )

    def _write_accounts(self) -> list[str]:
        """Returns the mounts that give the user a name and subordinate ids, in a private namespace."""
        need("newuidmap")
        added = {
            "passwd": f"tester:x:{self.uid}:{self.gid}::{self.home}:/bin/sh\n",
            "group": f"tester:x:{self.gid}:\n",
            "subuid": f"tester:{FIRST_SUBORDINATE_ID}:65536\n",
            "subgid": f"tester:{FIRST_SUBORDINATE_ID}:65536\n",
        }
        for name, line in added.items():
            original = Path("/etc", name)
            need(original.exists(), str(original))
            (self._base / name).write_text(original.read_text() + line)
            (self._base / name).chmod(0o644)
        return [f"mount --bind {shlex.quote(str(self._base / name))} /etc/{name}" for name in added]

    def __enter__(self) -> "Host":
        return self

    def __exit__(self, *_: object) -> None:
        self._enclosure.remove()
        for name in self.containers():
            self.engine.request("DELETE", f"/containers/{name}?force=1&v=1")
        remove_tree(self._base)

    def __repr__(self) -> str:
        return self.name

    def can(self, ability: Ability) -> bool:
        return ability in self._abilities

    def repeats(self, count: int) -> range:
        """For a test of many runs. They are fewer without `--all`, and where a start is slow."""
        if self.backend in ("gvisor", "docker"):
            return range(0, count, sized(40, 10))
        return range(0, count, sized(4 if self.variant == Variant.of_caller() else 10, 1))

    def time_limit(self, seconds: int) -> int:
        """For a limit that must run out, but not before the program has started. That is slow on gVisor."""
        return seconds * (3 if self.backend == "gvisor" else 1)

    def folder(self, mode: int = 0o755) -> Path:
        """A fresh folder that this user owns."""
        folder = Path(tempfile.mkdtemp(dir=self._base))
        folder.chmod(mode)
        return self.give(folder)

    def give(self, path: Path) -> Path:
        """Makes this user the owner of `path` and of all below it."""
        for entry in [path, *(path.rglob("*") if path.is_dir() else [])]:
            os.lchown(entry, self.uid, self.gid)
        return path

    def tree(self, files: Mapping[str, str | bytes]) -> Path:
        """A fresh folder with these files, all this user's."""
        folder = self.folder()
        for name, content in files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return self.give(folder)

    def file(self, name: str, content: str | bytes) -> Path:
        return self.tree({name: content}) / name

    def environment(self, changes: Mapping[str, Word | None] | None = None) -> dict[str, str]:
        """A clean environment. A change to `None` takes a variable out."""
        variables = {
            # The last is for a machine whose only Python is the one that runs the tests.
            "PATH": f"{SYSTEM_PATH}:{Path(sys.executable).resolve().parent}",
            "HOME": self.home,
            "LANG": "C.UTF-8",
            "ARENITE_DATA_DIR": self.data_dir,
            "ARENITE_BACKEND": self.backend,
            "ARENITE_RUNSC": self.runsc or "/no-runsc",
            # Never the machine's own engine.
            "DOCKER_HOST": self.engine.url if self.engine else f"unix://{self._base}/no-engine",
            **self._enclosure.environment(),
            **(changes or {}),
        }
        return {name: str(value) for name, value in variables.items() if value is not None}

    def start(
        self,
        argv: Sequence[Word],
        env: Mapping[str, Word | None] | None = None,
        *,
        mounts: Sequence[str] = (),
        loopback_only: bool = False,
        **options: Any,
    ) -> subprocess.Popen:
        """Starts any program as this user. Every wrapper execs, so the pid is the program's.

        `mounts` are shell commands that root runs first, in a mount namespace made for this call.
        With `loopback_only` the call has its own network, host name and IPC too.
        """
        need(IS_ROOT or not (mounts or loopback_only), "root, to make namespaces")
        mounts = [*self._accounts, *(self.network.mounts if self.network else []), *mounts]
        steps = [f"echo 0 > {shlex.quote(str(door))}" for door in self._enclosure.doors()]
        steps += [f"{need('ip')} link set lo up"] if loopback_only else []
        words = ["/bin/sh", "-ec", "\n".join([*steps, *mounts, 'exec "$@"']), "sh"]
        if loopback_only:
            words = [need("unshare"), "--net", "--uts", "--ipc", *words]
        if mounts:
            words = [need("unshare"), "--mount", "--propagation=private", *words]
        if self._plays_user:
            words += [need("setpriv"), f"--reuid={self.uid}", f"--regid={self.gid}", "--clear-groups"]
        options = {"stdin": subprocess.DEVNULL, "cwd": self.home, "umask": 0o022, **options}
        with self.in_network():
            return subprocess.Popen([*words, *map(str, argv)], env=self.environment(env), **options)

    def in_network(self) -> contextlib.AbstractContextManager[None]:
        """Sockets that this thread makes in the block are in the same network as this host's programs."""
        return self.network.entered() if self.network else contextlib.nullcontext()

    def popen(
        self, args: Sequence[Word], env: Mapping[str, Word | None] | None = None, **options: Any
    ) -> subprocess.Popen:
        """Starts arenite. The options are those of `start` and of `subprocess.Popen`."""
        return self.start([binary(), *args], env, **options)

    @contextlib.contextmanager
    def running(self, args: Sequence[Word], **options: Any) -> Iterator[subprocess.Popen]:
        """As `popen`, with both outputs piped. Whatever the block does, arenite has ended after it."""
        with self.popen(args, **{"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, **options}) as process:
            try:
                yield process
            finally:
                process.kill()

    def outside(
        self,
        argv: Sequence[Word],
        env: Mapping[str, Word | None] | None = None,
        *,
        input: str | bytes | None = None,
        text: bool = True,
        timeout: float = PATIENCE,
        **options: Any,
    ) -> subprocess.CompletedProcess:
        """Runs any program as this user, in no sandbox. Text keeps its line ends as they came."""
        if input is not None:
            options["stdin"] = subprocess.PIPE
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, **options}
        with self.start(argv, env, **options) as process:
            try:
                outputs = process.communicate(input.encode() if isinstance(input, str) else input, timeout)
            finally:
                process.kill()
        if text:
            outputs = tuple((output or b"").decode(errors="surrogateescape") for output in outputs)
        return subprocess.CompletedProcess(argv, process.returncode, *outputs)

    def call(
        self, args: Sequence[Word], env: Mapping[str, Word | None] | None = None, **options: Any
    ) -> subprocess.CompletedProcess:
        """Runs arenite to its end, and that of its finisher. The options are those of `outside`."""
        done = self.outside([binary(), *args], env, **options)
        if "run" in args[:1]:
            self.wait_for_finishers()
        return done

    def run(self, *args: Word, **options: Any) -> subprocess.CompletedProcess:
        return self.call(["run", *args], **options)

    def output(self, *args: Word, **options: Any) -> Any:
        """The stdout of an `arenite run` that must succeed."""
        done = self.run(*args, **options)
        assert done.returncode == 0, f"exit code {done.returncode}\n{done.stdout}\n{done.stderr}"
        return done.stdout

    def report(self, *args: Word, **options: Any) -> dict[str, Any]:
        """The report of `arenite run --json`, with arenite's own exit code added as `returncode`."""
        done = self.run("--json", *args, **options)
        assert done.stdout, f"exit code {done.returncode}, and no report\n{done.stderr}"
        return {**json.loads(done.stdout), "returncode": done.returncode}

    def refusal(self, *args: Word, **options: Any) -> str:
        """The one line with which `arenite run` refuses these arguments."""
        done = self.run(*args, **options)
        assert (done.returncode, done.stdout) == (125, ""), f"{done.returncode}\n{done.stdout}\n{done.stderr}"
        lines = [line for line in done.stderr.splitlines() if not (self.engine and ": warning: " in line)]
        assert len(lines) == 1 and lines[0].startswith("arenite: "), done.stderr
        return lines[0]

    def seen(self, path: Path) -> Path:
        """How this process reaches a path of this host."""
        return path

    def pool_folders(self) -> list[Path]:
        """Each is named by the id of a sandbox that nobody has asked for yet."""
        return list(self.seen(self.data_dir).glob("pool/*"))

    def _without_spares(self, look: Callable[[], Mapping[T, str]]) -> list[T]:
        """A running `Server` may hold its pool and no more. `look` finds things, each with a text that
        has its sandbox's id. It is called twice, since a spare may be removed meanwhile."""
        found, (server, size) = look(), self.pool or (None, 0)
        spares = [folder.name for folder in self.pool_folders()] if server and server.poll() is None else []
        if not server or len(spares) > size:
            return list(found)
        others = {item for item, text in found.items() if not any(spare in text for spare in spares)}
        if not others:
            return []
        return [
            item for item, text in look().items() if item in others and not any(s in text for s in spares)
        ]

    def _processes(self) -> dict[int, str]:
        """Each with its cgroups and mounts. Without cgroups, a process is known by the data folder,
        which it has among its variables or its mounts."""
        marker = str(self.data_dir)
        found = self._enclosure.members() | {
            pid
            for pid in processes.pids()
            if marker in processes.read(pid, "environ") or marker in processes.read(pid, "mountinfo")
        }
        return {pid: processes.read(pid, "cgroup") + processes.read(pid, "mountinfo") for pid in found}

    def processes(self) -> dict[int, str]:
        """What this host started and still lives, by its command line."""
        found = self._without_spares(self._processes)
        return {pid: line for pid in found if (line := processes.command_line(pid))}

    def _own_with(self, file: str, start: str) -> list[int]:
        """This host's processes whose file in /proc starts so."""
        candidates = self._enclosure.members() if self._enclosure.tops else processes.pids()
        found = [pid for pid in candidates if processes.read(pid, file).startswith(start)]
        if self._enclosure.tops:
            return found
        return [pid for pid in found if str(self.data_dir) in processes.read(pid, "environ")]

    def finishers(self) -> list[int]:
        """The processes that remove the sandbox of a run once that has returned."""
        return self._own_with("comm", "arenite-finish")

    def wait_for_finishers(self) -> None:
        """Of the runs that have ended. What is still there after this has been left behind."""

        def is_at_work(finisher: int) -> bool:
            parent = re.search(r"PPid:\t(\d+)", processes.read(finisher, "status"))
            line = processes.command_line(finisher)
            return bool(parent and line and processes.command_line(int(parent[1])) != line)

        wait_for(lambda: not any(map(is_at_work, self.finishers())), "the runs' finishers to end")
        self.wait_for_memory_files()

    def wait_for_memory_files(self) -> None:
        """Until none is being made."""

        def is_free(path: Path) -> bool:
            with contextlib.suppress(FileNotFoundError), path.open() as lock:
                try:
                    fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
                except BlockingIOError:
                    return False
            return True

        locks = list(self.seen(self.data_dir).glob("cache/warm/*.lock"))
        wait_for(lambda: all(map(is_free, locks)), "the memory files to be made", PATIENCE)

    def agent(self, sandbox_id: str) -> int | None:
        """The first process of a native sandbox, which may be a spare, once that has become the agent."""
        inside = [pid for pid, text in self._processes().items() if sandbox_id in text]
        firsts = [pid for pid in inside if re.search(r"NSpid:.*\t1\n", processes.read(pid, "status"))]
        return next((pid for pid in firsts if processes.command_line(pid).startswith("arenite-agent")), None)

    def mounts(self) -> list[str]:
        """Mounts of or on this host's folders, in any mount namespace that has a process."""
        ours = [str(self._base / name) for name in ("passwd", "group", "subuid", "subgid")]

        def look() -> dict[tuple[int, str], str]:
            tables = {pid: processes.read(pid, "mountinfo") for pid in [os.getpid(), *processes.pids()]}
            lines = [(pid, line) for pid, table in tables.items() for line in table.splitlines()]
            return {(pid, line): tables[pid] for pid, line in lines if str(self._base) in line}

        lines = {line for _, line in self._without_spares(look)}
        return sorted(line for line in lines if not any(file in line for file in ours))

    def cgroups(self) -> list[Path]:
        return self._without_spares(lambda: {path: str(path) for path in self._enclosure.made_by_others()})

    def containers(self) -> list[str]:
        found = self.engine.api("GET", "/containers/json?all=1") if self.engine else []
        return [one["Names"][0][1:] for one in found if str(self._base) in json.dumps(one)]

    def scratch_folders(self) -> list[Path]:
        return list(self.seen(self.data_dir).glob("scratch/*"))

    def leftovers(self) -> dict[str, Any]:
        """Empty if nothing is left. A test that asks this should have a `Host` to itself. Here and in each
        part, the pool of a `Server` is left out for as long as that runs."""
        self.wait_for_finishers()
        wait_for(lambda: not self._own_with("cmdline", "arenite-warm"), "the memory files to be made")
        found = {
            "processes": self.processes(),
            "mounts": self.mounts(),
            "cgroups": self.cgroups(),
            "containers": self.containers(),
            "folders": self.scratch_folders(),
            "spares": self._without_spares(lambda: {path: path.name for path in self.pool_folders()}),
        }
        return {kind: items for kind, items in found.items() if items}
