#!/usr/bin/env python3
"""Times the Python package: its import, HumanEval in fresh sandboxes, and an Inspect task.

Run it with .venv/bin/python, after `scripts/test --venv`. The Inspect task needs root, to start a dockerd."""

import argparse
import compileall
import contextlib
import json
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from comparison.peers import DOCKER, Peers
from harness import REPOSITORY, interleave, release_binary, report, spawner

PARTS = ["import", "humaneval", "inspect"]
PROGRAMS = REPOSITORY / "bench/sdk_programs"
INSPECTS_PYTHON = REPOSITORY / ".venv/inspect/bin/python"


def judge(times: dict[str, list[float]], subject: str, other: str, goal: float) -> None:
    ratio = statistics.median(times[subject]) / statistics.median(times[other])
    verdict = "met" if ratio <= goal else "**missed**"
    print(f"\nFor {subject}, the goal is at most {goal} of {other}: {verdict} at {ratio:.3f}.", flush=True)


def printed_time(*argv: object) -> float:
    """For a program whose last line is a number of milliseconds."""
    return float(subprocess.check_output(list(map(str, argv)), text=True).split()[-1])


def imports(rounds: int) -> None:
    """The package loads a class when it is first used, so the second row is what a program pays."""
    statements = [
        "import arenite",
        "from arenite import Sandbox",
        "from arenite import AsyncSandbox",
        "import e2b",
    ]
    timer = "import time; began = time.perf_counter(); {}; print((time.perf_counter() - began) * 1000)"
    times: dict[str, list[float]] = {f"`{statement}`": [] for statement in statements}
    for _ in range(rounds):
        for statement in statements:
            times[f"`{statement}`"].append(printed_time(sys.executable, "-c", timer.format(statement)))
    print("\n## Importing\n")
    report(times, "`from arenite import Sandbox`")
    for subject in list(times)[:2]:
        judge(times, subject, "`import e2b`", 0.5)


def humaneval(count: int, width: int, rounds: int) -> None:
    """Each is a whole program, so Arenite's include the import, and the start and the end of a private
    server."""
    ways = {"`Sandbox.map`": "map", "`Sandbox.create` and `exec`": "create", "no sandbox": "bare"}
    program = [sys.executable, str(PROGRAMS / "humaneval.py")]
    calls = {name: spawner([*program, way, str(count), str(width)]) for name, way in ways.items()}
    print(f"\n## {count} of HumanEval's problems, {width} at once\n")
    times = interleave(calls, rounds, warm_up=1)
    report(times, "`Sandbox.map`")
    for subject in list(ways)[:2]:
        judge(times, subject, "no sandbox", 1.5)
    print("With no sandbox, Python starts cold.")


def inspect(folder: Path, samples: int, rounds: int) -> None:
    """Times Inspect's `eval`, which includes the check of the image, and the start of a private server.

    Inspect's Docker provider needs Docker 24, and Debian 12 has 20.10. So the other contender is a provider
    that only calls `docker run`, `exec` and `rm`, which is less than Inspect's does."""
    (folder / "Dockerfile").write_text("FROM host\nWORKDIR /tmp\n")
    with contextlib.ExitStack() as undo:
        peers = Peers(folder, undo)
        if not peers.has_docker():
            raise SystemExit(f"the Inspect task {peers.skipped[DOCKER]}")
        idle = peers.docker_run(["tail", "-f", "/dev/null"], "--detach", "--workdir=/tmp")
        settings = json.dumps({"folder": str(folder), "docker": peers.docker, "run": idle})
        program = [INSPECTS_PYTHON, PROGRAMS / "inspect_task.py", settings]
        times: dict[str, list[float]] = {provider: [] for provider in ("arenite", "docker-run", "none")}
        for provider in times:
            printed_time(*program, provider, "2")
        for _ in range(rounds):
            for provider in times:
                times[provider].append(printed_time(*program, provider, str(samples)))
    print(f"\n## An Inspect task of {samples} samples\n")
    report(times, "arenite")
    judge(times, "arenite", "docker-run", 0.1)
    print("`none` is Inspect's own work: that provider answers each call at once, and runs nothing.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", action="append", choices=PARTS)
    parser.add_argument(
        "--rounds", type=int, default=9, help="at least 2; the Inspect task has a third as many"
    )
    parser.add_argument("--problems", type=int, default=164)
    parser.add_argument("--samples", type=int, default=100)
    parser.add_argument("-j", "--width", type=int, default=len(os.sched_getaffinity(0)))
    options = parser.parse_args()
    parts, arenite = options.only or PARTS, release_binary()
    # As pip does when it installs the package.
    compileall.compile_dir(REPOSITORY / "python", quiet=1)
    with tempfile.TemporaryDirectory(prefix="arenite-bench-", dir="/var/tmp") as name:
        for variable in ("ARENITE_URL", "ARENITE_TOKEN", "PYTHONDONTWRITEBYTECODE"):
            os.environ.pop(variable, None)
        os.environ.update(ARENITE_BIN=arenite, ARENITE_DATA_DIR=f"{name}/data", ARENITE_BACKEND="native")
        os.environ["PYTHONPATH"] = str(REPOSITORY / "python")
        if "import" in parts:
            imports(3 * options.rounds)
        if "humaneval" in parts:
            humaneval(options.problems, options.width, options.rounds)
        if "inspect" in parts:
            inspect(Path(name), options.samples, max(options.rounds // 3, 2))


if __name__ == "__main__":
    main()
