"""Looks through /proc, from outside any sandbox."""

import os
import secrets

from . import gvisor
from .basics import public_folder


def pids() -> list[int]:
    return [int(name) for name in os.listdir("/proc") if name.isdigit() and int(name) != os.getpid()]


def read(pid: int, name: str) -> str:
    """Empty if the process has gone, is a zombie, or is closed to us."""
    try:
        with open(f"/proc/{pid}/{name}", "rb", buffering=0) as file:
            return os.fsdecode(file.read())
    except OSError:
        return ""


def command_line(pid: int) -> str:
    return read(pid, "cmdline").replace("\0", " ").strip()


def processes_with(marker: str) -> dict[int, str]:
    """The living processes that have `marker` in their command line."""
    return {pid: line for pid in pids() if marker in (line := command_line(pid))}


def unlisted(name: str) -> list[str]:
    """That file of each process in this worker's sandboxes that have a kernel of their own."""
    porters = [pid for pid in pids() if read(pid, "comm") == "arenite-porter\n"]
    ours = [pid for pid in porters if str(public_folder()) in read(pid, "mountinfo")]
    return [text for porter in ours for text in gvisor.read_all(porter, name)]


class Nap:
    """A `sleep` that outlasts a test, known on the whole machine by its argument."""

    def __init__(self) -> None:
        self.command = f"sleep 300.{secrets.randbelow(10**9):09}"

    def __str__(self) -> str:
        return self.command

    def count(self) -> int:
        return [*processes_with(self.command).values(), *unlisted("cmdline")].count(self.command)
