#!/usr/bin/env python3
"""Keeps 10,000 sandboxes alive under one server with 20,000 descriptors, and restarts the server over them.

Run it as root, with the Python of the tests. 10,000 need about 34 GiB of free memory, or 10 GiB without
memory limits; docs/server.md says why.

    .venv/bin/python bench/live.py [--count N] [--no-memory-limits]
"""

import argparse
import contextlib
import os
import resource
import signal
import subprocess
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from compare import leave_the_hosts_mounts
from comparison.client import Client, command
from comparison.server import Server, start_server
from harness import release_binary, used_memory

DESCRIPTORS = 20_000
# What a sandbox takes, and what the memory cgroups of each take for the file systems of each.
BYTES_EACH, BYTES_EACH_PAIR = 850 << 10, 260
MEMORY_CGROUPS = "/sys/fs/cgroup/memory"
SAMPLE = 200
# The server's policy allows no such name, so the query reaches the server and goes no further.
LOOKUP = r"""
import socket
asking = socket.socket(type=socket.SOCK_DGRAM)
asking.settimeout(60)
asking.sendto(b"\0\1\1\0\0\1\0\0\0\0\0\0\7invalid\0\0\1\0\1", ("192.0.0.1", 53))
asking.recv(512)
"""


@contextlib.contextmanager
def step(what: str) -> Iterator[None]:
    started = time.monotonic()
    yield
    print(f"{what}: {time.monotonic() - started:.1f} s", flush=True)


def free_kibibytes() -> int:
    rows = dict(line.split(":") for line in Path("/proc/meminfo").read_text().splitlines())
    return int(rows["MemAvailable"].split()[0])


def show_holdings(server: Server, count: int) -> None:
    status = dict(line.split(":", 1) for line in Path(f"/proc/{server.pid}/status").read_text().splitlines())
    descriptors = len(os.listdir(f"/proc/{server.pid}/fd"))
    memory = int(status["RssAnon"].split()[0])
    before = server.cpu_seconds()
    time.sleep(5)
    percent = (server.cpu_seconds() - before) / 5 * 100
    print(
        f"  the server has {descriptors:,} descriptors, {status['Threads'].strip()} threads and "
        f"{memory / count:.0f} KiB for each sandbox, and takes {percent:.1f}% of a core",
        flush=True,
    )


def check(server: Server, names: list[str], script: str) -> None:
    def run(client: Client, name: str) -> None:
        client.run(name, ["/bin/sh", "-ec", script.format(name=name)])
        client.run(name, ["python3", "-c", LOOKUP])

    server.each(names, run)


def first_host_id(client: Client, name: str) -> int:
    route = f"/api/2.0/sandbox-exec/sandboxes/{name}/exec-sync"
    answer = client.call("POST", route, command(["/bin/cat", "/proc/self/uid_map"]))
    return int(answer.partition(b'"stdout":"')[2].split()[1])


def exercise(arenite: str, folder: Path, count: int, undo: contextlib.ExitStack) -> None:
    def start() -> tuple[subprocess.Popen[bytes], Server]:
        process, server = start_server(arenite, folder, ["--allow", "nothing.invalid"], patience=600)
        undo.callback(process.wait)
        undo.callback(process.terminate)
        return process, server

    process, server = start()
    before = used_memory()
    with step(f"{count:,} creates"):
        names = server.each(range(count), lambda client, _: client.create())
    print(f"  each takes {(used_memory() - before) / 1024 / count:.2f} MiB of the machine", flush=True)
    show_holdings(server, count)
    sample = names[:: max(1, count // SAMPLE)]
    with step(f"a command and a name lookup in {len(sample)}"):
        # A sandbox that was stopped meanwhile would lose this.
        check(server, sample, "echo {name} > /dev/shm/name")
    with step("a command in each, to see that no two share ids"):
        if len(set(server.each(names, first_host_id))) != count:
            raise SystemExit("two sandboxes have the same ids")

    process.send_signal(signal.SIGKILL)
    process.wait()
    with step("a restart after SIGKILL"):
        process, server = start()
    show_holdings(server, count)
    with step(f"a command and a name lookup in the same {len(sample)}"):
        check(server, sample, "grep -qx {name} /dev/shm/name")
    with step(f"{count:,} deletes"):
        server.delete(names)
    with server.connect() as client:
        if client.names():
            raise SystemExit("some sandboxes are left")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--count", type=int, default=10_000, metavar="N", help="how many sandboxes")
    parser.add_argument(
        "--no-memory-limits", action="store_true", help="hide the memory controller (cgroup v1)"
    )
    options = parser.parse_args()
    count, arenite = options.count, os.path.abspath(release_binary())
    needed = count * BYTES_EACH + (2 << 30)
    if options.no_memory_limits:
        leave_the_hosts_mounts()
        subprocess.run(["umount", MEMORY_CGROUPS], check=True)
    else:
        needed += count**2 * BYTES_EACH_PAIR
    if free_kibibytes() << 10 < needed:
        raise SystemExit(
            f"{count:,} sandboxes need {needed >> 30} GiB of free memory; give a smaller --count"
        )
    most = min(DESCRIPTORS, resource.getrlimit(resource.RLIMIT_NOFILE)[1])
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    with contextlib.ExitStack() as undo:
        folder = Path(tempfile.mkdtemp(prefix="arenite-bench-", dir="/var/tmp"))
        undo.callback(lambda: subprocess.run(["rm", "-rf", "--one-file-system", folder]))
        exercise(arenite, folder, count, undo)


if __name__ == "__main__":
    main()
