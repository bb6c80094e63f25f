"""A cgroup around everything that one `Host` starts, beneath this process's own. It is the outer
bound on a runaway that a sandbox fails to stop, and shows what is left over."""

import contextlib
import functools
import os
import signal
from pathlib import Path

from .basics import wait_for

CONTROLLERS = {"memory", "pids", "cpu", "cpuacct", "freezer"}
MOST_MEMORY = 6 << 30
MOST_TASKS = 8192
BOUNDS = {"memory.limit_in_bytes": MOST_MEMORY, "memory.max": MOST_MEMORY, "pids.max": MOST_TASKS}
ENABLE = "+memory +pids +cpu"


@functools.cache
def own_cgroups() -> tuple[int, list[Path]]:
    """The version, and this process's cgroup in each hierarchy that arenite uses."""
    mounts = [line.split() for line in Path("/proc/self/mountinfo").read_text().splitlines()]
    found: dict[int, list[Path]] = {1: [], 2: []}
    for line in Path("/proc/self/cgroup").read_text().splitlines():
        _, names, path = line.split(":", 2)
        used = CONTROLLERS & set(names.split(","))
        for _, _, _, root, point, *_, kind, _, options in reversed(mounts):
            serves = kind == "cgroup" and used & set(options.split(",")) if names else kind == "cgroup2"
            if serves and Path(path).is_relative_to(root):
                found[1 if names else 2].append(point / Path(path).relative_to(root))
                break
    return (1, found[1]) if found[1] else (2, found[2])


def claim() -> None:
    """A version 2 cgroup with processes cannot limit its children. So, like arenite, a test run
    that is alone in its cgroup moves into a leaf. Call this before any worker starts."""
    version, own = own_cgroups()
    if version == 1 or not own or os.environ.get("ARENITE_CGROUP"):
        return
    with contextlib.suppress(OSError):
        if (own[0] / "cgroup.procs").read_text().split() == [str(os.getpid())]:
            (own[0] / "tests").mkdir()
            (own[0] / "tests/cgroup.procs").write_text("0")
        (own[0] / "cgroup.subtree_control").write_text(ENABLE)
        os.environ["ARENITE_CGROUP"] = str(own[0])


def parents() -> list[Path]:
    """The cgroups that this process may make others in: all that are needed, or none."""
    version, own = own_cgroups()
    if version == 2:
        own = [Path(chosen)] if (chosen := os.environ.get("ARENITE_CGROUP")) else []
    return own if all(os.access(path, os.W_OK) for path in own) else []


class Enclosure:
    """`delegate` is the user who may make cgroups in it; without one, only this process's user can."""

    def __init__(self, name: str, delegate: int | None):
        self.version = own_cgroups()[0]
        self.tops = [parent / name for parent in parents()]
        self.entries = [top / "callers" if self.version == 2 else top for top in self.tops]
        for top, entry in zip(self.tops, self.entries, strict=True):
            if self.version == 2:
                (top.parent / "cgroup.subtree_control").write_text(ENABLE)
            entry.mkdir(parents=True)
            if self.version == 2:
                (top / "cgroup.subtree_control").write_text(ENABLE)
            for file, bound in BOUNDS.items():
                if (top / file).exists():
                    (top / file).write_text(str(bound))
            for file in (".", "tasks", "cgroup.procs", "cgroup.subtree_control", "cgroup.threads"):
                if delegate is not None and (top / file).exists():
                    os.chown(top / file, delegate, delegate)

    def doors(self) -> list[Path]:
        """The files that a process writes 0 to in order to come in."""
        return [entry / ("cgroup.procs" if self.version == 2 else "tasks") for entry in self.entries]

    def environment(self) -> dict[str, str]:
        return {"ARENITE_CGROUP": str(self.tops[0])} if self.tops and self.version == 2 else {}

    def _all(self) -> list[Path]:
        return [Path(folder) for top in self.tops for folder, _, _ in os.walk(top, topdown=False)]

    def made_by_others(self) -> list[Path]:
        return [folder for folder in self._all() if folder not in self.tops + self.entries]

    def members(self) -> set[int]:
        found: set[int] = set()
        for folder in self._all():
            with contextlib.suppress(OSError):
                found.update(map(int, (folder / "cgroup.procs").read_text().split()))
        return found

    def remove(self) -> None:
        def gone() -> bool:
            for folder in self._all():
                if (folder / "freezer.state").exists():
                    (folder / "freezer.state").write_text("THAWED")
            for pid in self.members():
                with contextlib.suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)
            for folder in self._all():
                with contextlib.suppress(OSError):
                    folder.rmdir()
            return not self._all()

        wait_for(gone, "the test's cgroups to empty")
