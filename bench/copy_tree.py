#!/usr/bin/env python3
"""Times `arenite cp` of a folder of small files beside `tar` through `arenite exec`, into a sandbox and out
of it. Each copy goes to a new folder, and is compared with its source."""

import argparse
import os
import platform
import random
import shlex
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from harness import release_binary

UNDER_SERVER = "--under-server"
GOAL = 1.5
CP, TAR = "`cp`", "`tar` through `exec`"

# Shell lines for each direction. The sandbox has the tree as `source`, and `{new}` is an empty folder.
LINES = {
    "In": {
        CP: "{arenite} cp source/. box:{new}",
        TAR: "tar c -C source . | {arenite} exec -i box -- tar x -C {new}",
    },
    "Out": {
        CP: "{arenite} cp box:source/. {new}",
        TAR: "{arenite} exec box -- tar c -C source . | tar x --no-same-owner -C {new}",
    },
}
DIGEST = "cd {} && find . -type f | LC_ALL=C sort | xargs cat | cksum"


def make_tree(top: Path, files: int) -> None:
    chance = random.Random(0)
    for number in range(files):
        folder = top / f"{number // 1000}/{number // 50}"
        folder.mkdir(parents=True, exist_ok=True)
        (folder / str(number)).write_bytes(chance.randbytes(chance.randrange(100, 2000)))


def outside(line: str) -> bytes:
    return subprocess.check_output(["bash", "-o", "pipefail", "-c", line])


def measure(arenite: str, options: argparse.Namespace) -> None:
    def inside(line: str) -> bytes:
        return subprocess.check_output([arenite, "exec", "box", "--", "sh", "-c", line])

    make_tree(Path("source"), options.files)
    expected = outside(DIGEST.format("source"))
    subprocess.run([arenite, "create", "box"], check=True, stdout=subprocess.DEVNULL)
    subprocess.run([arenite, "cp", "source", "box:"], check=True)
    cases = [(direction, name) for direction, lines in LINES.items() for name in lines]
    times: dict[tuple[str, str], list[float]] = {case: [] for case in cases}
    shuffler = random.Random(0)
    for round_number in range(options.rounds):
        shuffler.shuffle(cases)
        for place, (direction, name) in enumerate(cases):
            # Nothing is removed until the end: ext4 is slow to use the inodes of files that have just gone.
            new, there = f"copy-{round_number}-{place}", inside if direction == "In" else outside
            there(f"mkdir {new} && sync -f .")
            started = time.perf_counter()
            outside(LINES[direction][name].format(arenite=shlex.quote(arenite), new=new))
            times[direction, name].append((time.perf_counter() - started) * 1000)
            if there(DIGEST.format(new)) != expected:
                raise SystemExit(f"{direction}, {name}: the copy differs from its source")
    subprocess.run([arenite, "rm", "box"], check=True, stdout=subprocess.DEVNULL)
    user = "root" if os.geteuid() == 0 else "an ordinary user"
    print(f"Linux {platform.release()}, {os.cpu_count()} cores, as {user}, on {options.backend}")
    print(f"{options.files:,} files, medians of {options.rounds} rounds\n")
    print(f"| Direction | {CP} (ms) | {TAR} (ms) | Ratio | Goal |\n|---|---|---|---|---|")
    for direction in LINES:
        ours, theirs = (statistics.median(times[direction, name]) for name in (CP, TAR))
        verdict = "" if ours <= GOAL * theirs else ": **missed**"
        print(f"| {direction} | {ours:.0f} | {theirs:.0f} | {ours / theirs:.2f} | ≤ {GOAL}{verdict} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--files", type=int, default=10_000)
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--backend", default="native")
    parser.add_argument("--folder", default="/var/tmp", help="on the file system to be measured")
    parser.add_argument(UNDER_SERVER, metavar="ARENITE", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.under_server:
        os.chdir(Path(os.environ["ARENITE_DATA_DIR"]).parent)
        return measure(options.under_server, options)
    arenite = os.path.abspath(release_binary())
    with tempfile.TemporaryDirectory(dir=options.folder) as folder:
        os.environ["ARENITE_DATA_DIR"] = f"{folder}/data"
        serve = [arenite, "serve", "--backend", options.backend, "--data-dir", f"{folder}/data", "--"]
        sys.exit(subprocess.call([*serve, sys.executable, *sys.argv, UNDER_SERVER, arenite]))


if __name__ == "__main__":
    main()
