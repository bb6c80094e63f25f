#!/usr/bin/env python3
"""Measures how far fast writers get past a watched disk limit before they are killed. Root mounts a file
system of a fixed size in a private namespace, and the server runs on it as an ordinary user."""

import argparse
import json
import os
import random
import shutil
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from harness import release_binary

IN_NAMESPACE = "--in-namespace"
MIB = 1 << 20
NOBODY = 65534

# The pause varies where the writers start between two looks. No `dd` ends before the disk is full.
WRITERS = (
    "sleep {pause:.3f}; for n in $(seq {count}); do dd if=/dev/zero of=big-$n bs=1M status=none & done; wait"
)
CROWD = "mkdir crowd; cd crowd; seq {files} | xargs -r touch"


def overshoot(binary: str, limit: int, writers: int, files: int) -> float:
    """In MiB, for one new sandbox that already holds so many files."""

    def arenite(*words: str, check: bool = True) -> str:
        done = subprocess.run([binary, *words], capture_output=True, text=True)
        if check and done.returncode != 0:
            raise SystemExit(done.stderr)
        return done.stdout

    name = arenite("create", f"--disk={limit}M", f"--inodes={2 * files + 1000}").strip()
    arenite("exec", name, "--", "sh", "-c", CROWD.format(files=files))
    script = WRITERS.format(pause=random.uniform(1, 2), count=writers)
    report = json.loads(arenite("exec", "--json", name, "--", "sh", "-c", script, check=False))
    if report["status"] != "killed" or "reserve" in report["message"]:
        raise SystemExit(f"it was not the limit that stopped the writers; try a larger --size-mib: {report}")
    written = int(arenite("exec", name, "--", "du", "-sB1").split()[0])
    arenite("rm", name)
    return written / MIB - limit


def measure(arenite: str, options: argparse.Namespace) -> None:
    cases = [(writers, files) for files in (0, options.files) for writers in (1, options.writers)]
    samples: dict[tuple[int, int], list[float]] = {case: [] for case in cases}
    for _ in range(options.rounds):
        for case, found in samples.items():
            found.append(overshoot(arenite, options.limit_mib, *case))
    print(f"Linux {os.uname().release}, {os.cpu_count()} cores, as an ordinary user, on loop-mounted ext4")
    print(f"A limit of {options.limit_mib} MiB, {options.rounds} rounds\n")
    print("| Writers | Other files | Median overshoot (MiB) | Worst (MiB) |\n|---|---|---|---|")
    for (writers, files), found in samples.items():
        print(f"| {writers} | {files:,} | {statistics.median(found):.0f} | {max(found):.0f} |")


def serve_on_a_small_disk(built: str, folder: Path, options: argparse.Namespace) -> None:
    image, point, arenite = folder / "image", folder / "disk", folder / "arenite"
    folder.chmod(0o755)
    # The checkout may be closed to other users.
    shutil.copy(built, arenite)
    point.mkdir()
    subprocess.run(["truncate", "-s", f"{options.size_mib}M", image], check=True)
    subprocess.run(["mkfs.ext4", "-q", "-m0", image], check=True)
    subprocess.run(["mount", "-o", "loop", image, point], check=True)
    os.chown(point, NOBODY, NOBODY)
    os.environ.update(HOME=str(point), ARENITE_DATA_DIR=str(point / "data"))
    serve = [str(arenite), "serve", "--backend", "native", "--listen", "127.0.0.1:0"]
    with subprocess.Popen(
        serve, user=NOBODY, group=NOBODY, extra_groups=[], cwd=point, stderr=subprocess.DEVNULL
    ) as server:
        try:
            ask = [str(arenite), "env", "--json"]
            while not (found := subprocess.run(ask, user=NOBODY, group=NOBODY, capture_output=True).stdout):
                if server.poll() is not None:
                    raise SystemExit("the server did not start")
            os.environ.update(json.loads(found))
            measure(str(arenite), options)
        finally:
            server.terminate()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=15)
    parser.add_argument("--limit-mib", type=int, default=256)
    parser.add_argument("--size-mib", type=int, default=4096, help="of the file system")
    parser.add_argument("--writers", type=int, default=4)
    parser.add_argument("--files", type=int, default=20_000, help="that the watcher has to count")
    parser.add_argument(IN_NAMESPACE, nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.in_namespace:
        built, folder = options.in_namespace
        return serve_on_a_small_disk(built, Path(folder), options)
    if os.geteuid() != 0:
        raise SystemExit("this needs root, to mount a file system")
    with tempfile.TemporaryDirectory(dir="/var/tmp") as folder:
        again = [sys.executable, *sys.argv, IN_NAMESPACE, release_binary(), folder]
        sys.exit(subprocess.call(["unshare", "--mount", "--propagation=private", *again]))


if __name__ == "__main__":
    main()
