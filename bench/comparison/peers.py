"""The peers, each with its exact command. All run the host's own programs, and none has a network.
Each is in its default or its lightest form: none is given the limits that every sandbox of Arenite has."""

import contextlib
import functools
import importlib.util
import json
import os
import shutil
import subprocess
import sys
import tarfile
import tempfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from harness import REPOSITORY

from .turns import Turn

BARE = "No sandbox"
BWRAP, BWRAP_LIGHT = "`bwrap --proc --dev`", "`bwrap`"
SANDLOCK, RUNC, RUNSC, DOCKER = "`sandlock`", "`runc`", "`runsc`", "Docker"
BWRAPS = [BWRAP, BWRAP_LIGHT]
SLOW = [RUNSC, DOCKER]

SYSTEM_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
TOPS = [top for top in map(Path, ["/usr", "/bin", "/sbin", "/lib", "/lib64"]) if top.exists()]
BOUND = [str(top) for top in TOPS if not top.is_symlink()]

# The tests' engine, which changes nothing on the machine. Their `harness` has the name of ours, so it runs
# in a process of its own, until its stdin closes.
ENGINE = """
import signal, sys, pytest
from harness.cgroups import claim
from harness.docker import Engine
signal.signal(signal.SIGINT, lambda *_: None)
claim()
try:
    with Engine() as engine:
        print(engine.url, flush=True)
        sys.stdin.read()
except pytest.skip.Exception as skip:
    print(skip.msg)
"""


class Missing(Exception):
    """Says what a peer or a row needs."""


def program(name: str, path: str | None = None) -> str:
    if found := shutil.which(name, path=path or f"{os.environ.get('PATH', '')}:{SYSTEM_PATH}"):
        return found
    raise Missing(f"needs {name}")


def module(name: str) -> None:
    if not importlib.util.find_spec(name):
        raise Missing(f"needs the Python module {name}")


def output(*argv: str | Path) -> str:
    return subprocess.run(argv, check=True, stdout=subprocess.PIPE, text=True).stdout.strip()


class Peers:
    """Starts each at its first use. `skipped` and `versions` are by name."""

    def __init__(self, scratch: Path, undo: contextlib.ExitStack):
        self._scratch, self._undo = scratch, undo
        self.skipped: dict[str, str] = {}
        self.versions: dict[str, str] = {}
        self._commands: dict[str, Callable[[list[str]], list[str]]] = {
            BARE: lambda argv: argv,
            # Without its own /proc, a program sees the host's processes.
            BWRAP: lambda argv: [*self._bwrap, "--proc", "/proc", "--dev", "/dev", *argv],
            BWRAP_LIGHT: lambda argv: [*self._bwrap, *argv],
            RUNC: lambda argv: self._runtime(RUNC, [program("runc")], argv),
            RUNSC: lambda argv: self._runtime(RUNSC, self._runsc, argv),
            DOCKER: self.docker_run,
        }

    def commands(self, names: Sequence[str], argv: list[str]) -> dict[str, list[str]]:
        """For each of those peers that is here, the command line that runs `argv` in it."""
        found = {}
        for name in (name for name in names if name not in self.skipped):
            try:
                found[name] = self._commands[name](argv)
            except Missing as missing:
                self.skipped[name] = str(missing)
        return found

    @functools.cached_property
    def _bwrap(self) -> list[str]:
        self.versions["`bwrap`"] = output(program("bwrap"), "--version").split()[-1]
        return [program("bwrap"), "--unshare-all", "--ro-bind", "/", "/"]

    @functools.cached_property
    def _root(self) -> Path:
        """Empty but for mount points and the links into /usr."""
        root = self._scratch / "root"
        for folder in [*BOUND, "/proc", "/dev", "/sys", "/tmp", "/etc"]:
            (root / folder[1:]).mkdir(parents=True)
        for link in filter(Path.is_symlink, TOPS):
            (root / link.name).symlink_to(link.readlink())
        return root

    @property
    def _runsc(self) -> list[str]:
        # With cgroups, it would make them at the top of the machine's tree.
        fetched = shutil.which(REPOSITORY / "target/runsc")
        return [fetched or program("runsc"), "--network=none", "--ignore-cgroups"]

    def _runtime(self, name: str, runtime: list[str], argv: list[str]) -> list[str]:
        """`RUNTIME run`, on the bundle that `RUNTIME spec` writes, with no terminal and with /usr bound in.
        The bundle is made beforehand and its root is read-only. That of runc has no seccomp filter."""
        if os.geteuid():
            raise Missing("needs root")
        self.versions[name] = output(runtime[0], "--version").split()[2]
        bundle = Path(tempfile.mkdtemp(prefix="bundle-", dir=self._scratch))
        output(runtime[0], "spec", "--bundle", bundle)
        config = json.loads((bundle / "config.json").read_text())
        config["process"] |= {"terminal": False, "args": argv}
        config["root"] = {"path": str(self._root), "readonly": True}
        bind = {"type": "bind", "options": ["rbind", "ro"]}
        config["mounts"] += [{"source": folder, "destination": folder, **bind} for folder in BOUND]
        (bundle / "config.json").write_text(json.dumps(config))
        return [*runtime, f"--root={bundle}/state", "run", f"--bundle={bundle}", bundle.name]

    def _helper(self, *arguments: str | Path, cwd: Path | None = None) -> subprocess.Popen[str]:
        pipe = subprocess.PIPE
        process = subprocess.Popen([sys.executable, *arguments], cwd=cwd, stdin=pipe, stdout=pipe, text=True)
        return self._undo.enter_context(process)

    @functools.cached_property
    def docker(self) -> list[str]:
        """The client of an engine that has the image `bench`."""
        client = program("docker")
        module("pytest")
        engine = self._helper("-c", ENGINE, cwd=REPOSITORY / "tests")
        assert engine.stdout
        if not (url := engine.stdout.readline().strip()).startswith("unix://"):
            raise Missing(url or "needs an engine that starts")
        docker = [client, f"--config={self._scratch}/docker", f"--host={url}"]
        with tarfile.open(self._scratch / "root.tar", "w") as archive:
            archive.add(self._root, ".")
        output(*docker, "import", self._scratch / "root.tar", "bench")
        self.versions[DOCKER] = output(*docker, "version", "--format={{.Server.Version}}")
        return docker

    def docker_run(self, argv: list[str], *options: str) -> list[str]:
        binds = [f"--volume={folder}:{folder}:ro" for folder in BOUND]
        return [*self.docker, "run", "--rm", "--network=none", *binds, *options, "bench", *argv]

    @contextlib.contextmanager
    def containers(self, count: int) -> Iterator[list[str]]:
        """Idle ones, with no client attached."""
        names: list[str] = []
        try:
            names.extend(output(*self.docker_run(["/bin/sleep", "3600"], "--detach")) for _ in range(count))
            yield names
        finally:
            if names:
                output(*self.docker, "rm", "--force", *names)

    def has_docker(self) -> bool:
        return bool(self.commands([DOCKER], []))

    @functools.cached_property
    def _sandlock(self) -> subprocess.Popen[str]:
        module("sandlock")
        sandlock = importlib.import_module("sandlock")
        if sandlock.landlock_abi_version() < sandlock.min_landlock_abi():
            raise Missing(f"needs version {sandlock.min_landlock_abi()} of Landlock")
        self.versions[SANDLOCK] = sandlock.__version__
        return self._helper(Path(__file__).with_name("sandlock_driver.py"))

    def sandlock(self, argv: list[str], *, until_output: bool) -> dict[str, Turn]:
        """Its turn, if it is here."""
        try:
            driver = self._sandlock
        except Missing as missing:
            self.skipped[SANDLOCK] = str(missing)
            return {}

        def turn() -> float:
            assert driver.stdout
            print(json.dumps([argv, until_output]), file=driver.stdin, flush=True)
            return float(driver.stdout.readline())

        return {SANDLOCK: turn}
