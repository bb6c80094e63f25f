"""Forks so that the child can be saved, and makes each restored copy of that child the context again.

`crates/memory/src/context/hold.rs` describes what is said to the process that does the saving.
"""

from __future__ import annotations

import sys
from _io import FileIO
from _signal import getitimer, setitimer  # type: ignore[import-not-found]
from posix import F_OK, _exit, access, fork, getpid, getppid, listdir, urandom, waitpid
from time import monotonic

import arenite_descriptors as descriptors

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

RELEASE_OPENMP_THREADS = 1
TIMERS = range(3)
# In seconds.
PATIENCE_WITH_THREADS = 2


def tell(note: str) -> bool:
    """Returns whether anyone is listening."""
    return access(f"arenite:{note}".replace("\0", " ").encode("utf-8", "replace"), F_OK)


def read_own(name: str) -> bytes:
    with FileIO(f"/proc/self/{name}") as file:
        return file.readall()


def read_variables() -> dict[bytes, bytes]:
    """Those that the process was started with."""
    entries = read_own("environ").split(b"\0")[:-1]
    return {name: value for name, _, value in (entry.partition(b"=") for entry in entries)}


def find_streams() -> dict[int, int]:
    """For each descriptor that the driver was given, one that still leads there."""
    streams = {}
    for number, identity in enumerate(descriptors.identities):
        for descriptor in (number, descriptors.copies + number):
            if identity and descriptors.identity(descriptor) == identity:
                streams[number] = descriptor
                tell(f"stream:{number}:{identity[1]}")
    return streams


def end_openmp_threads() -> None:
    """GNU's OpenMP would wait for them for ever in a copy. It starts new ones when it needs them."""
    if len(listdir("/proc/self/task")) == 1:
        return
    paths = {line.split(maxsplit=5)[-1] for line in read_own("maps").splitlines() if b"/libgomp" in line}
    for path in paths:
        try:
            import ctypes

            ctypes.CDLL(path.decode()).omp_pause_resource_all(RELEASE_OPENMP_THREADS)
        except (ImportError, OSError, AttributeError):
            pass


def has_polars_threads() -> bool:
    """polars starts them at its first use, and only once. A copy would wait for them for ever."""
    if "polars" not in sys.modules:
        return False
    for thread in listdir("/proc/self/task"):
        try:
            if read_own(f"task/{thread}/comm").startswith((b"polars-0", b"rayon-0", b"async-executor")):
                return True
        except OSError:
            pass
    return False


def fork_safely() -> int | None:
    """OpenBLAS ends its threads before a fork, and waits for ever if another thread is using them. No thread
    can begin to while this one keeps Python's lock. Returns `None` if nobody would save the child."""
    is_at_risk = len(sys._current_frames()) > 1 and b"openblas" in read_own("maps")
    if not tell("save"):
        return None
    if not is_at_risk:
        return fork()
    interval, give_up = sys.getswitchinterval(), monotonic() + PATIENCE_WITH_THREADS
    sys.setswitchinterval(PATIENCE_WITH_THREADS / 2)
    try:
        while getppid():
            if monotonic() > give_up:
                raise TimeoutError("another thread was busy in one long call")
        return fork()
    finally:
        sys.setswitchinterval(interval)


class Libraries:
    """Takes back what libraries do after a fork and a copy should not, and does what they leave undone."""

    def __init__(self) -> None:
        self.pid = getpid()
        self.random: Any = getattr(sys.modules.get("random"), "_inst", None)
        self.random_state = self.random and self.random.getstate()
        self.loop_policy: Any = getattr(sys.modules.get("asyncio.events"), "_event_loop_policy", None)
        self.loops = getattr(self.loop_policy, "_local", None)
        self.executors = []
        pool_worker = getattr(sys.modules.get("concurrent.futures.thread"), "_worker", None)
        for thread in getattr(sys.modules.get("threading"), "enumerate", list)():
            tell(f"thread:{thread.native_id}:{thread.name}")
            if pool_worker and getattr(thread, "_target", None) is pool_worker:
                self.executors.append(thread._args[0]())

    def resume(self) -> None:
        loaded = sys.modules.get
        if self.random:
            self.random.setstate(self.random_state)
        if self.loops:
            self.loop_policy._local = self.loops
        # A pool would hand its work to threads that it no longer has.
        for executor in filter(None, self.executors):
            executor._threads = set()
            executor._work_queue = type(executor._work_queue)()
            executor._idle_semaphore = type(executor._idle_semaphore)(0)
        for name in ("loky.reusable_executor", "joblib.externals.loky.reusable_executor"):
            if loky := loaded(name):
                vars(loky)["_executor"] = None
        if processes := loaded("multiprocessing.process"):
            processes.current_process().authkey = urandom(32)
            processes._children.clear()
        if threading := loaded("threading"):
            threading.main_thread()._set_native_id()
        # OpenSSL seeds itself again when it sees a new process id, which a copy has unless ids ran out.
        if getpid() <= self.pid and (ssl := loaded("_ssl")):
            ssl.RAND_add(urandom(32), 32)


def take_new_variables(old: dict[bytes, bytes], new: dict[bytes, bytes]) -> None:
    """What a cell has set stays, unless the new sandbox has a new value."""
    import os

    for name, value in new.items():
        if old.get(name) != value and name != b"ARENITE_RESTORED":
            os.environb[name] = value


def save(has_running_cell: bool) -> bool:
    """Returns whether this is a restored copy."""
    try:
        if has_polars_threads():
            tell("refuse:polars cannot go on without its threads, which only the gvisor back end carries")
            return False
        if has_running_cell:
            tell("lost:the cell that was running, which the next one interrupts")
        descriptors.channel()
        streams, variables, libraries = find_streams(), read_variables(), Libraries()
        end_openmp_threads()
        timers = [getitimer(timer) for timer in TIMERS]
        child = fork_safely()
    except Exception as error:
        tell(f"refuse:its interpreter could not fork ({error})")
        return False
    if child is None:
        return False
    if child:
        try:  # noqa: SIM105
            waitpid(child, 0)
        except ChildProcessError:
            pass
        return False

    # Whatever fails here, a child must not run on as the context, and a copy not with half of its state.
    try:
        new_variables = read_variables()
        if new_variables == variables:
            _exit(0)
        for number, descriptor in streams.items():
            descriptors.identities[number] = descriptors.identity(descriptor)
        take_new_variables(variables, new_variables)
        libraries.resume()
        for timer in TIMERS:
            setitimer(timer, *timers[timer])
    except BaseException:
        _exit(1)
    return True
