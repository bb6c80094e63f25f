"""What the benchmarks share: finding the binary, interleaving contenders, and printing ratios."""

import json
import os
import platform
import random
import socket
import statistics
import subprocess
import time
from collections.abc import Callable
from pathlib import Path

REPOSITORY = Path(__file__).resolve().parent.parent


def release_binary() -> str:
    """ARENITE_BIN if it is set, else a fresh release build."""
    if chosen := os.environ.get("ARENITE_BIN"):
        return chosen
    subprocess.run(["cargo", "build", "--release", "--locked", "--quiet"], cwd=REPOSITORY, check=True)
    return str(Path(os.environ.get("CARGO_TARGET_DIR", REPOSITORY / "target")) / "release/arenite")


def spawner(argv: list[str]) -> Callable[[], None]:
    """A function that runs `argv` to its successful end, with as little of Python around it as can be."""
    quiet = [(os.POSIX_SPAWN_OPEN, fd, os.devnull, os.O_RDWR, 0) for fd in (0, 1, 2)]
    environment = dict(os.environ)

    def spawn() -> None:
        _, status = os.waitpid(os.posix_spawn(argv[0], argv, environment, file_actions=quiet), 0)
        if status != 0:
            raise SystemExit(f"{' '.join(argv)} failed")

    return spawn


def interleave(
    contenders: dict[str, Callable[[], None]], rounds: int, warm_up: int = 20
) -> dict[str, list[float]]:
    """Milliseconds for each call. Each round takes a new order, so that none always pays for
    what another leaves to the kernel."""
    order = list(contenders)
    shuffler = random.Random(0)
    times: dict[str, list[float]] = {name: [] for name in order}
    for round_number in range(-warm_up, rounds):
        shuffler.shuffle(order)
        for name in order:
            started = time.perf_counter()
            contenders[name]()
            if round_number >= 0:
                times[name].append((time.perf_counter() - started) * 1000)
    return times


def report(times: dict[str, list[float]], subject: str) -> None:
    """Prints a table, with the subject's median as a multiple of each row's."""
    user = "root" if os.geteuid() == 0 else "an ordinary user"
    print(f"Linux {platform.release()}, {os.cpu_count()} cores, as {user}, {len(times[subject])} rounds\n")
    print(f"| Contender | p50 (ms) | p99 (ms) | {subject} as a multiple |\n|---|---|---|---|")
    for name, samples in times.items():
        median, tail = statistics.median(samples), statistics.quantiles(samples, n=100)[98]
        print(f"| {name} | {median:.2f} | {tail:.2f} | {statistics.median(times[subject]) / median:.2f} |")


def poster(
    connection: socket.socket, route: str, body: object, expected: bytes, last: bytes = b"}"
) -> Callable[[], None]:
    """Speaks HTTP by hand, since Python's clients would take as long as the server does."""
    content = json.dumps(body)
    head = f"POST {route} HTTP/1.1\r\nHost: bench\r\nAuthorization: Bearer {os.environ['ARENITE_TOKEN']}"
    request = f"{head}\r\nContent-Length: {len(content)}\r\n\r\n{content}".encode()

    def post() -> None:
        connection.sendall(request)
        answer = connection.recv(65536)
        while not answer.endswith(last) and (more := connection.recv(65536)):
            answer += more
        if expected not in answer:
            raise SystemExit(answer.decode())

    return post


def used_memory() -> int:
    """KiB that the whole machine holds, the kernel's included and the page cache not, so it should be quiet.
    Kernel stacks are in VmallocUsed. MemFree is no use: it leaves out each CPU's own stock of pages."""
    kinds = {"AnonPages", "Shmem", "Slab", "PageTables", "Percpu", "VmallocUsed"}
    rows = [line.replace(":", " ").split() for line in Path("/proc/meminfo").read_text().splitlines()]
    return sum(int(row[1]) for row in rows if row[0] in kinds)


def settled_memory() -> int:
    """The kernel frees a namespace some time after its last process has ended."""
    last = used_memory()
    for _ in range(30):
        time.sleep(1)
        last, before = used_memory(), last
        if abs(last - before) < 256:
            break
    return last
