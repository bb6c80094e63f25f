"""A network namespace with no name. Only a descriptor of this process holds it, so none can be left."""

import contextlib
import ctypes
import os
import subprocess
from collections.abc import Iterator

from .basics import IS_ROOT, need

CLONE_NEWNET = 0x4000_0000
OF_THIS_THREAD = "/proc/thread-self/ns/net"

_libc = ctypes.CDLL(None, use_errno=True)


def _checked(result: int) -> None:
    if result == -1:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


@contextlib.contextmanager
def _coming_back() -> Iterator[None]:
    with open(OF_THIS_THREAD) as home:
        try:
            yield
        finally:
            _checked(_libc.setns(home.fileno(), CLONE_NEWNET))


class Namespace:
    def __init__(self) -> None:
        need(IS_ROOT, "root, to make network namespaces")
        with _coming_back():
            _checked(_libc.unshare(CLONE_NEWNET))
            self._descriptor = os.open(OF_THIS_THREAD, os.O_RDONLY)
        self.path = f"/proc/{os.getpid()}/fd/{self._descriptor}"
        # Shell commands for the private mount namespace of each program that a `Host` starts here.
        self.mounts: list[str] = []
        self.ip("link set lo up")

    def close(self) -> None:
        os.close(self._descriptor)

    @contextlib.contextmanager
    def entered(self) -> Iterator[None]:
        """Moves this thread alone. The sockets and processes that it makes meanwhile stay behind."""
        with _coming_back():
            _checked(_libc.setns(self._descriptor, CLONE_NEWNET))
            yield

    def output(self, tool: str, *args: str, input: str = "") -> str:
        with self.entered():
            return subprocess.check_output([need(tool), *args], input=input, text=True)

    def ip(self, *commands: str) -> str:
        return self.output("ip", "-batch", "-", input="\n".join(commands) + "\n")
