#!/usr/bin/env python3
"""Times forks that carry a Python context, and a suspend, each beside what it saves or has to do.
Needs a runsc of July 2024 or later, such as the one from scripts/fetch-runsc."""

import argparse
import contextlib
import http.client
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from harness import REPOSITORY, release_binary, settled_memory, spawner

SANDBOXES = "/arenite/v1/sandboxes"
SIZE = 256 << 20
FRAME = "import pandas as pd\ndf = pd.DataFrame({'n': [20, 22]})\n"
ASK = "assert df.n.sum() == 42"
IS_WARM = "'/dev/.arenite-warm/' in open('/proc/self/maps').read()"


def call(method: str, route: str, body: object = None) -> bytes:
    address = urlsplit(os.environ["ARENITE_URL"]).netloc
    with contextlib.closing(http.client.HTTPConnection(address)) as connection:
        headers = {"Authorization": f"Bearer {os.environ['ARENITE_TOKEN']}"}
        connection.request(method, route, None if body is None else json.dumps(body), headers)
        response = connection.getresponse()
        content = response.read()
    if response.status != 200:
        raise SystemExit(content.decode())
    return content


def create(**settings: Any) -> str:
    return str(json.loads(call("POST", SANDBOXES, settings))["name"])


def cell(name: str, code: str) -> bytes:
    events = call("POST", f"{SANDBOXES}/{name}/cells:run", {"code": code})
    if b'"status":"completed"' not in events:
        raise SystemExit(events.decode())
    return events


def fork(name: str, count: int = 1) -> list[str]:
    made = json.loads(call("POST", f"{SANDBOXES}/{name}/fork", {"count": count}))
    return [sandbox["name"] for sandbox in made["sandboxes"]]


def delete_all_but(*kept: str) -> None:
    for sandbox in json.loads(call("GET", f"{SANDBOXES}?page_size=1000"))["sandboxes"]:
        if sandbox["name"] not in kept:
            call("DELETE", f"{SANDBOXES}/{sandbox['name']}")


def medians(steps: dict[str, Callable[[], object]], rounds: int, tidy: Callable[[], None]) -> list[float]:
    """Milliseconds for each. They take turns, and what one leaves is cleared away before the next."""
    times: dict[str, list[float]] = {name: [] for name in steps}
    for _ in range(rounds + 1):
        for name, step in steps.items():
            began = time.perf_counter()
            step()
            times[name].append((time.perf_counter() - began) * 1000)
            tidy()
            # The server removes unused layers half a second later.
            time.sleep(0.8)
    return [statistics.median(samples[1:]) for samples in times.values()]


def row(subject: str, own: float, peer: str, theirs: float) -> None:
    print(f"| {subject} | {own:.1f} | {peer} | {theirs:.1f} | {own / theirs:.2f} |", flush=True)


def large_context(folder: Path, options: argparse.Namespace) -> None:
    source, data, file = create(), os.urandom(SIZE), folder / "bytes"
    cell(source, f"import numpy as np\ndata = np.random.default_rng().integers(0, 256, {SIZE}, np.uint8)")
    check = f"assert len(data) == {SIZE} and data[-1] >= 0"

    def tidy() -> None:
        file.unlink(missing_ok=True)
        delete_all_but(source)

    def write_and_sync() -> None:
        with file.open("wb") as output:
            output.write(data)
            os.fsync(output.fileno())

    def suspend_and_use() -> None:
        cell(source, "data += 1")
        began = time.perf_counter()
        call("POST", f"{SANDBOXES}/{source}/suspend", {})
        suspended = time.perf_counter()
        cell(source, check)
        suspends.append((suspended - began) * 1000)
        resumes.append((time.perf_counter() - suspended) * 1000)

    steps: dict[str, Callable[[], object]] = {
        "fork": lambda: cell(fork(source)[0], check),
        "write": lambda: file.write_bytes(data),
    }
    one, written = medians(steps, options.rounds, tidy)
    row("A fork of a context with 256 MiB, to its first answer", one, "Writing 256 MiB to a file", written)

    count = options.copies
    steps = {"forks": lambda: fork(source, count + 1), "fork": lambda: fork(source)}
    steps["creates"] = lambda: [create() for _ in range(count)]
    many, first, creates = medians(steps, 3, tidy)
    row(
        f"Each further copy, of {count}",
        (many - first) / count,
        "An empty create, with no pool",
        creates / count,
    )

    before = settled_memory()
    for name in fork(source, count):
        cell(name, check)
    each = (settled_memory() - before) / count / 1024
    tidy()

    suspends: list[float] = []
    resumes: list[float] = []
    _, synced = medians({"suspend": suspend_and_use, "write": write_and_sync}, 3, tidy)
    row("Suspending that sandbox", statistics.median(suspends), "Writing 256 MiB and syncing it", synced)
    row("The next cell, which resumes it", statistics.median(resumes), "Writing 256 MiB to a file", written)
    delete_all_but()
    print(
        f"\nEach copy that has answered a cell takes {each:.1f} MiB, without the page cache that they share."
    )


def small_context(options: argparse.Namespace) -> None:
    while b'"True"' not in cell(source := create(), FRAME + IS_WARM):
        time.sleep(3)
    steps: dict[str, Callable[[], object]] = {
        "fork": lambda: cell(fork(source)[0], ASK),
        "cold": lambda: cell(create(cold=True), FRAME + ASK),
        "bare": spawner([str(options.python / "bin/python"), "-c", FRAME + ASK]),
    }
    forked, cold, bare = medians(steps, options.rounds, lambda: delete_all_but(source))
    subject = "A fork of a small pandas context, to its first answer"
    row(subject, forked, "A new sandbox's first pandas cell, cold", cold)
    row("The same", forked, "Bare Python with pandas, cold", bare)
    delete_all_but()


def whole_gvisor_sandbox(options: argparse.Namespace) -> None:
    cell(source := create(backend="gvisor"), FRAME + ASK)
    call("POST", f"{SANDBOXES}/{source}/snapshots", {"name": "pandas"})
    steps: dict[str, Callable[[], object]] = {
        "restore": lambda: cell(create(backend="gvisor", snapshot="pandas"), ASK),
        "fork": lambda: cell(fork(source)[0], ASK),
        "cold": lambda: cell(create(backend="gvisor"), FRAME + ASK),
    }
    restored, forked, cold = medians(steps, options.rounds, lambda: delete_all_but(source))
    peer = "A new `gvisor` sandbox's first pandas cell"
    row("On `gvisor`, a restore of that context, to its first answer", restored, peer, cold)
    row("On `gvisor`, a fork of it", forked, peer, cold)
    delete_all_but()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--copies", type=int, default=100)
    parser.add_argument(
        "--python",
        type=lambda path: Path(path).resolve(),
        default=str(REPOSITORY / ".venv/notebook"),
        help="an environment with pandas; `scripts/test --venv` makes the default one",
    )
    parser.add_argument("--under-server", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.under_server:
        print("| What | ms | Beside | ms | Ratio |\n|---|---|---|---|---|")
        small_context(options)
        whole_gvisor_sandbox(options)
        return large_context(options.under_server, options)
    if (fetched := REPOSITORY / "target/runsc").exists():
        os.environ.setdefault("ARENITE_RUNSC", str(fetched))
    with tempfile.TemporaryDirectory(prefix="arenite-bench-", dir="/var/tmp") as folder:
        serve = [
            release_binary(),
            "serve",
            "--data-dir",
            f"{folder}/data",
            "--backend",
            "native",
            "--pool",
            "0",
        ]
        serve += ["--listen", "0", "--log-level", "warn", "--python", options.python]
        subprocess.run([*serve, "--", sys.executable, *sys.argv, "--under-server", folder], check=True)


if __name__ == "__main__":
    main()
