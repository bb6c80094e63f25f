"""A sandbox that burns all that it may. Only the long form judges how much that slows a neighbour."""

import contextlib
import statistics
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import pytest

from harness import need, wait_for
from harness.load import CUT_OFF, LONG, Client, assert_nothing_is_left, show, size

MIB = 1 << 20
MOST_SLOW_DOWN = 3
PIDS = 256

# One that is all overhead, and one that computes for a while.
COMMANDS = {
    "true": ["true"],
    "a loop": ["sh", "-c", "i=0; while [ $i -lt 10000 ]; do i=$((i + 1)); done"],
}

FORK_BOMB = """
import os
while True:
    try:
        os.fork()
    except OSError:
        pass
"""


@dataclass(frozen=True)
class Fire:
    script: str
    # From the sandbox's usage, and the bytes of its events that have been read.
    burns: Callable[[dict[str, Any], int], bool]


FIRES = {
    "cpu": Fire(
        "for n in $(seq 16); do while :; do :; done & done; wait", lambda usage, _: usage["cpu_ms"] > 200
    ),
    "memory": Fire("while :; do tail /dev/zero; done 2> /dev/null", lambda usage, _: usage["oom_kills"] > 0),
    "processes": Fire(f"exec python3 -Sc '{FORK_BOMB}'", lambda usage, _: usage["pids"] >= PIDS),
    "output": Fire("exec yes", lambda _, read: read > 4 * MIB),
    "disk": Fire(
        "write() { while :; do dd if=/dev/zero of=$1 bs=1M count=64 conv=fsync status=none; done; }; "
        "write one & write other",
        lambda usage, _: (usage["home_disk_bytes"] or 0) > 16 * MIB,
    ),
}


@contextlib.contextmanager
def burning(server, fire: Fire) -> Iterator[None]:
    """The block must delete the sandbox `burner`, which ends its stream."""
    read = 0

    def drain() -> None:
        nonlocal read
        with contextlib.suppress(*CUT_OFF):
            while chunk := events.read1(MIB):
                read += len(chunk)

    with Client(server) as reader, Client(server) as client:
        client.create("burner", memory_bytes=256 * MIB, pids=PIDS)
        events = reader.stream("burner", fire.script, timeout="1200s")
        draining = threading.Thread(target=drain, daemon=True)
        draining.start()
        wait_for(lambda: fire.burns(client.usage("burner"), read), "the sandbox to burn")
        yield
        wait_for(lambda: not draining.is_alive(), "the deleted sandbox's stream to end")


def measure(client: Client, times: dict[str, list[float]], rounds: int) -> None:
    for _ in range(rounds):
        for name, argv in COMMANDS.items():
            began = time.perf_counter()
            client.run("neighbour", *argv)
            times.setdefault(name, []).append(time.perf_counter() - began)


def median_and_tail(times: list[float]) -> tuple[float, float]:
    return statistics.median(times), sorted(times)[len(times) * 95 // 100]


@pytest.mark.parametrize("what", FIRES)
def test_a_burning_sandbox_lets_its_neighbour_work_and_can_be_deleted(server, client, what):
    need(server.host.has_cgroups, "cgroups")
    rounds, quiet, loud = size(2), {}, {}
    client.create("neighbour")
    measure(client, quiet, rounds // 2)
    with burning(server, FIRES[what]):
        measure(client, loud, rounds)
        assert client.usage("burner")["running_commands"] == 1
        began = time.perf_counter()
        client.delete("burner")
        show(f"{what}, the delete", f"{(time.perf_counter() - began) * 1000:.0f} ms")
    measure(client, quiet, rounds - rounds // 2)
    client.delete("neighbour")
    assert_nothing_is_left(server)

    if LONG:
        ratios = {}
        for name in COMMANDS:
            (before, tail_before), (beside, tail_beside) = map(median_and_tail, (quiet[name], loud[name]))
            ratios[name] = beside / before
            show(
                f"{what}, {name}",
                f"{ratios[name]:.2f} times at the median ({before * 1000:.1f} to {beside * 1000:.1f} ms), "
                f"{tail_beside / tail_before:.2f} at the 95th percentile",
            )
        assert max(ratios.values()) <= MOST_SLOW_DOWN, ratios
