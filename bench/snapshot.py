#!/usr/bin/env python3
"""Times a snapshot of about 7,000 files and 180 MB beside `cp -a`, forks of it beside empty creates, and
starts from a stored image or with a disk limit beside plain ones. With many small files, it also times how
long a command waits during a snapshot, and a second snapshot, beside `du`. Needs a static busybox."""

import argparse
import http.client
import io
import json
import os
import random
import shutil
import statistics
import subprocess
import sys
import tarfile
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from harness import release_binary, spawner

UNDER_SERVER = "--under-server"
PARTS = ["snapshot", "forks", "starts", "crowd"]
SANDBOXES = "/arenite/v1/sandboxes"

# Most files are small and a few are large, as in a Python environment.
MAKE_TREE = """
import os, random
chance = random.Random(0)
sizes = [chance.lognormvariate(0, 1.8) for _ in range(7000)]
scale = 180e6 / sum(sizes)
for number, size in enumerate(sizes):
    folder = f"tree/{number // 200}/{number // 10}"
    os.makedirs(folder, exist_ok=True)
    with open(f"{folder}/{number}", "wb") as file:
        file.write(os.urandom(int(size * scale)))
"""

MAKE_CROWD = """
import os, sys
for number in range(int(sys.argv[1])):
    folder = f"crowd/{number // 1000}/{number // 20}"
    os.makedirs(folder, exist_ok=True)
    with open(f"{folder}/{number}", "wb") as file:
        file.write(os.urandom(1000))
"""


def call(method: str, route: str, body: object = None) -> Any:
    connection = http.client.HTTPConnection(urlsplit(os.environ["ARENITE_URL"]).netloc)
    headers = {"Authorization": f"Bearer {os.environ['ARENITE_TOKEN']}"}
    connection.request(method, route, None if body is None else json.dumps(body), headers)
    response = connection.getresponse()
    answer = response.read()
    connection.close()
    if response.status != 200:
        raise SystemExit(f"{method} {route}: {answer.decode()}")
    return json.loads(answer)


def delete_all_but_the_source() -> None:
    for sandbox in call("GET", f"{SANDBOXES}?page_size=5000")["sandboxes"]:
        if sandbox["name"] != "source":
            call("DELETE", f"/api/2.0/sandboxes/{sandbox['name']}")


def compare(contenders: dict[str, Callable[[], object]], rounds: int, tidy: Callable[[], object]) -> None:
    """Prints each contender's median as a multiple of the first's. Each round takes a new order, one
    more round warms up, and `tidy` runs before every call, off the clock."""
    order, shuffler = list(contenders), random.Random(0)
    times: dict[str, list[float]] = {name: [] for name in order}
    for round_number in range(-1, rounds):
        shuffler.shuffle(order)
        for name in order:
            tidy()
            started = time.perf_counter()
            contenders[name]()
            if round_number >= 0:
                times[name].append((time.perf_counter() - started) * 1000)
    tidy()
    base = statistics.median(next(iter(times.values())))
    print(f"\n| {rounds} rounds | p50 (ms) | Range (ms) | As a multiple |\n|---|---|---|---|")
    for name, samples in times.items():
        median = statistics.median(samples)
        print(f"| {name} | {median:.2f} | {min(samples):.2f} to {max(samples):.2f} | {median / base:.2f} |")


def used(folder: Path) -> int:
    return int(subprocess.run(["du", "-sB1", folder], capture_output=True).stdout.split()[0])


def settle(data: Path, layers: int) -> None:
    """Waits until the layers of deleted snapshots have gone, and all is on disk."""
    while len(list(data.glob("images/layers/*"))) > layers:
        time.sleep(0.05)
    size = None
    while size != (size := used(data)):
        time.sleep(0.05)
    subprocess.run(["sync", "-f", data], check=True)


def snapshot(data: Path, rounds: int) -> None:
    original, copy = data.parent / "tree", data.parent / "copy"
    subprocess.run([sys.executable, "-c", MAKE_TREE], cwd=data.parent, check=True)
    layers = len(list(data.glob("images/layers/*")))

    def cp() -> None:
        subprocess.run(["cp", "-a", original, copy], check=True)

    def cp_and_sync() -> None:
        cp()
        subprocess.run(["sync", "-f", copy], check=True)

    def tidy() -> None:
        shutil.rmtree(copy, ignore_errors=True)
        for found in call("GET", "/arenite/v1/snapshots")["snapshots"]:
            call("DELETE", f"/arenite/v1/snapshots/{found['name']}")
        settle(data, layers)

    contenders: dict[str, Callable[[], object]] = {
        "`cp -a`": cp,
        "`cp -a`, then `sync -f`": cp_and_sync,
        "snapshot (goal 1.5)": lambda: call("POST", f"{SANDBOXES}/source/snapshots", {"name": "timed"}),
    }
    compare(contenders, rounds, tidy)


def forks(data: Path, rounds: int, count: int, at_once: int) -> None:
    call("POST", f"{SANDBOXES}/source/snapshots", {"name": "base"})
    layers = len(list(data.glob("images/layers/*")))

    def create(body: object) -> None:
        with ThreadPoolExecutor(at_once) as pool:
            list(pool.map(lambda _: call("POST", SANDBOXES, body), range(count)))

    def tidy() -> None:
        delete_all_but_the_source()
        settle(data, layers)

    contenders: dict[str, Callable[[], object]] = {
        f"{count} empty creates, {at_once} at once": lambda: create({}),
        f"{count} creates from the snapshot (goal 2)": lambda: create({"snapshot": "base"}),
        f"`fork --count {count}`, with nothing changed (goal 2)": (
            lambda: call("POST", f"{SANDBOXES}/source/fork", {"count": count})
        ),
    }
    compare(contenders, rounds, tidy)
    before = used(data)
    create({"snapshot": "base"})
    print(f"\nA fork takes {(used(data) - before) / count / 1024:.0f} KiB of disk (goal: under 1,024).")
    tidy()


def timed(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return (time.perf_counter() - started) * 1000


def snapshot_amid_commands(arenite: str, name: str) -> tuple[float, float]:
    """How long the snapshot took, and the longest of the commands that ran one after another meanwhile."""
    command, longest = spawner([arenite, "exec", "crowded", "--", "true"]), 0.0
    with ThreadPoolExecutor(1) as pool:
        taking = pool.submit(timed, lambda: call("POST", f"{SANDBOXES}/crowded/snapshots", {"name": name}))
        while not taking.done():
            longest = max(longest, timed(command))
            time.sleep(0.01)
        return taking.result(), longest


def crowd(arenite: str, data: Path, rounds: int, files: int) -> None:
    original, store = data.parent / "crowd", data / "images/layers"
    make = ["python3", "-c", MAKE_CROWD, str(files)]
    subprocess.run(make, cwd=data.parent, check=True)
    call("POST", SANDBOXES, {"name": "crowded", "idle_timeout": "86400s"})
    subprocess.run([arenite, "exec", "--timeout", "1h", "crowded", "--", *make], check=True)
    change = spawner([arenite, "exec", "crowded", "--", "sh", "-c", "date +%N | tee crowd/0/0/* > new"])
    layers = len(list(store.glob("*")))
    walk, copy = "`du -s`", "`cp -a`"
    times: dict[str, list[float]] = {}
    for number in range(rounds):
        settle(data, layers)
        found = {walk: timed(lambda: used(original))}
        found[copy] = timed(
            spawner([shutil.which("cp") or "cp", "-a", str(original), f"{original}-{number}"])
        )
        settle(data, layers)
        sizes = [used(store)]
        for name in ("first", "second"):
            took, longest = snapshot_amid_commands(arenite, name)
            found |= {f"The {name} snapshot": took, f"The longest command during the {name}": longest}
            sizes.append(used(store))
            change()
        for name in ("first", "second"):
            call("DELETE", f"/arenite/v1/snapshots/{name}")
        for name, took in found.items():
            times.setdefault(name, []).append(took)
    medians = {name: statistics.median(samples) for name, samples in times.items()}
    print(f"\n| {files:,} files, {rounds} rounds | p50 (ms) | As a multiple of {walk} | Of {copy} |")
    print("|---|---|---|---|")
    for name, median in medians.items():
        print(f"| {name} | {median:.0f} | {median / medians[walk]:.2f} | {median / medians[copy]:.3f} |")
    first, second = (sizes[1] - sizes[0]) >> 10, (sizes[2] - sizes[1]) >> 10
    print(f"\nThe first takes {first:,} KiB of disk. With 21 files changed, the second takes {second:,} KiB.")


def import_image(arenite: str, archive: Path) -> None:
    busybox = shutil.which("busybox")
    if busybox is None:
        raise SystemExit("this needs busybox, from the package busybox-static")
    # The same program runs from both images, so that only the start differs.
    with tarfile.open(archive, "w", dereference=True) as packed:
        packed.add(busybox, busybox.lstrip("/"))
        accounts = b"root:x:0:0::/root:/bin/sh\n"
        passwd = tarfile.TarInfo("etc/passwd")
        passwd.size = len(accounts)
        packed.addfile(passwd, io.BytesIO(accounts))
    subprocess.run([arenite, "image", "import", archive, "stored"], check=True, capture_output=True)


def starts(arenite: str, data: Path, rounds: int) -> None:
    import_image(arenite, data.parent / "root.tar")

    def run(*options: str) -> Callable[[], None]:
        return spawner([arenite, "run", "--backend", "native", *options, "--", "busybox", "true"])

    runs: dict[str, Callable[[], object]] = {
        "`run` on `host`": run(),
        "`run` on a stored image (goal 1.25)": run("--image", "stored"),
        "`run --disk 1G`": run("--disk", "1G"),
    }
    compare(runs, rounds, lambda: None)
    creates: dict[str, Callable[[], object]] = {
        "create on `host`": lambda: call("POST", SANDBOXES, {}),
        "create on a stored image (goal 1.25)": lambda: call("POST", SANDBOXES, {"image": "stored"}),
        "create with `--disk 1G`": lambda: call("POST", SANDBOXES, {"disk_bytes": 1 << 30}),
    }
    compare(creates, rounds, delete_all_but_the_source)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=PARTS, action="append")
    parser.add_argument("--rounds", type=int, default=5, help="of snapshots and of forks")
    parser.add_argument("--files", type=int, default=20_000, help="in the crowd; 200000 takes some minutes")
    parser.add_argument("--crowd-rounds", type=int, default=3)
    parser.add_argument("--start-rounds", type=int, default=300)
    parser.add_argument("--forks", type=int, default=100)
    parser.add_argument("--at-once", type=int, default=os.cpu_count(), help="creates in flight")
    parser.add_argument("--folder", default="/var/tmp", help="on the file system to be measured")
    parser.add_argument(UNDER_SERVER, metavar="ARENITE", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if not (arenite := options.under_server):
        arenite = release_binary()
        with tempfile.TemporaryDirectory(dir=options.folder) as folder:
            os.environ["ARENITE_DATA_DIR"] = f"{folder}/data"
            serve = [arenite, "serve", "--backend", "native", "--data-dir", f"{folder}/data", "--"]
            sys.exit(subprocess.call([*serve, sys.executable, *sys.argv, UNDER_SERVER, arenite]))
    data, parts = Path(os.environ["ARENITE_DATA_DIR"]), options.only or PARTS
    kind = subprocess.check_output(["findmnt", "-no", "FSTYPE", "-T", data], text=True).strip()
    user = "root" if os.geteuid() == 0 else "an ordinary user"
    print(f"Linux {os.uname().release}, {os.cpu_count()} cores, as {user}, on {kind}")
    try:
        call("POST", SANDBOXES, {"name": "source", "idle_timeout": "86400s"})
        if "snapshot" in parts or "forks" in parts:
            subprocess.run([arenite, "exec", "source", "--", "python3", "-c", MAKE_TREE], check=True)
        if "snapshot" in parts:
            snapshot(data, options.rounds)
        if "forks" in parts:
            forks(data, options.rounds, options.forks, options.at_once)
        if "starts" in parts:
            starts(arenite, data, options.start_rounds)
        if "crowd" in parts:
            crowd(arenite, data, options.crowd_rounds, options.files)
    finally:
        delete_all_but_the_source()
        call("DELETE", "/api/2.0/sandboxes/source")


if __name__ == "__main__":
    main()
