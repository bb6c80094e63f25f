#!/usr/bin/env python3
"""Times a batch, cached packages and projects, each beside what it replaces, and watches a batch's memory.

Run it with .venv/bin/python, which has HumanEval's problems."""

import argparse
import importlib
import json
import os
import shutil
import statistics
import subprocess
import tempfile
import time
import zipfile
from pathlib import Path

from harness import interleave, release_binary, report, spawner

PYTHON = "/usr/bin/python3"
BARE = "xargs -P and no sandbox"
PARTS = ["humaneval", "with", "project", "memory"]


def tool(name: str, package: str) -> str:
    if found := shutil.which(name):
        return found
    raise SystemExit(f"this needs {name}, from the package {package}")


def humaneval(run: list[str], folder: Path, count: int, width: int, rounds: int) -> None:
    problems = list(importlib.import_module("human_eval.data").read_problems().values())[:count]
    programs = [
        f"{it['prompt']}{it['canonical_solution']}\n{it['test']}\ncheck({it['entry_point']})\n"
        for it in problems
    ]
    jobs, names = folder / "jobs.jsonl", folder / "names"
    jobs.write_text("".join(json.dumps({"code": program}) + "\n" for program in programs))
    names.write_text("".join(f"{folder}/{number}.py\0" for number in range(len(programs))))
    for number, program in enumerate(programs):
        (folder / f"{number}.py").write_text(program)
    batch = [*run, "--python", PYTHON, "--batch", str(jobs), "-j", str(width)]
    # A batch succeeds even if its programs fail, which xargs does not.
    codes = [json.loads(line)["exit_code"] for line in subprocess.check_output(batch).splitlines()]
    if codes != [0] * len(programs):
        raise SystemExit(f"only {codes.count(0)} of {len(programs)} programs passed")
    xargs = [tool("xargs", "findutils"), "-0", "-a", str(names), "-n", "1", "-P", str(width)]
    bwrap = [tool("bwrap", "bubblewrap"), "--unshare-all", "--ro-bind", "/", "/"]
    contenders = {
        "arenite run --batch": batch,
        BARE: [*xargs, PYTHON],
        "xargs -P and bwrap": [*xargs, *bwrap, "--proc", "/proc", "--dev", "/dev", "--tmpfs", "/tmp", PYTHON],
    }
    print(f"\n## {len(programs)} of HumanEval's problems, {width} at once\n")
    times = interleave({name: spawner(argv) for name, argv in contenders.items()}, rounds, warm_up=1)
    report(times, "arenite run --batch")
    ratio = statistics.median(times["arenite run --batch"]) / statistics.median(times[BARE])
    print(f"\nThe goal is at most 1 of {BARE}: {'met' if ratio <= 1 else '**missed**'} at {ratio:.2f}.")
    print("Python starts cold under xargs.")


def packages(run: list[str], folder: Path, rounds: int) -> None:
    """The package is tiny, so that its import hides none of the cost."""
    wheel = folder / "pebble-1-py3-none-any.whl"
    with zipfile.ZipFile(wheel, "w") as archive:
        archive.writestr("pebble.py", "")
        archive.writestr("pebble-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: pebble\nVersion: 1\n")
        archive.writestr("pebble-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        archive.writestr("pebble-1.dist-info/RECORD", "")
    os.environ.update(PIP_NO_INDEX="1", PIP_FIND_LINKS=str(folder))
    subprocess.run([PYTHON, "-m", "venv", "--without-pip", folder / "bare", folder / "full"], check=True)
    subprocess.run([PYTHON, "-m", "pip", "--python", folder / "full", "install", "-q", "pebble"], check=True)
    contenders = {
        "--with, from the cache": ["--python", str(folder / "bare"), "--with", "pebble"],
        "already installed": ["--python", str(folder / "full")],
    }
    print("\n## Importing a package\n")
    calls = {name: spawner([*run, *options, "-c", "import pebble"]) for name, options in contenders.items()}
    report(interleave(calls, rounds, warm_up=2), "--with, from the cache")


def repository(folder: Path, files: int, per_folder: int) -> str:
    for number in range(files):
        leaf = number // per_folder
        path = folder / f"part{leaf // 100}/module{leaf % 100}/file{number}.py"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
    git = tool("git", "git")
    subprocess.run([git, "init", "-q", folder], check=True)
    subprocess.run([git, "-C", folder, "add", "-A"], check=True)
    return str(folder)


def projects(run: list[str], folder: Path, files: int, per_folder: int, rounds: int) -> None:
    small, huge = (repository(folder / name, it, per_folder) for name, it in [("small", 10), ("huge", files)])
    subject = f"{files:,} files, {per_folder} to a folder"
    contenders = {subject: ["--project", huge], "10 files": ["--project", small], "no project": []}
    calls = {name: spawner([*run, *options, "--", "/bin/true"]) for name, options in contenders.items()}
    # The search for secrets is not kept for a folder that has only just changed.
    time.sleep(3.1)
    calls["no project"]()
    [first] = interleave({subject: calls[subject]}, 1, warm_up=0)[subject]
    print(f"\n## Starting in a project\n\nThe first start in the large one took {first:.1f} ms.\n")
    report(interleave(calls, rounds, warm_up=2), subject)


def memory(run: list[str], count: int, width: int) -> None:
    """The jobs come through a pipe, which stays open so that the process outlives its last report."""
    argv = [*run, "--batch", "-", "-j", str(width)]
    marks, job = {max(count * tenths // 10, 1) for tenths in range(11)}, b'{"command": ["/bin/true"]}\n'
    print("\n## The batch's own process\n")
    print("| Jobs done | Seconds | Resident (KiB) | Of that, its own | Descriptors |")
    print("|---|---|---|---|---|")
    with subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as batch:
        assert batch.stdin and batch.stdout
        began, ahead = time.monotonic(), min(count, 2 * width)
        os.write(batch.stdin.fileno(), job * ahead)
        for done in range(1, count + 1):
            if json.loads(line := batch.stdout.readline())["exit_code"] != 0:
                raise SystemExit(line.decode())
            os.write(batch.stdin.fileno(), job * (done + ahead <= count))
            if done in marks:
                rows = [row.split() for row in Path(f"/proc/{batch.pid}/status").read_text().splitlines()]
                resident, own = (
                    next(row[1] for row in rows if row[0] == it) for it in ("VmRSS:", "RssAnon:")
                )
                descriptors, seconds = len(os.listdir(f"/proc/{batch.pid}/fd")), time.monotonic() - began
                print(f"| {done:,} | {seconds:.1f} | {resident} | {own} | {descriptors} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", action="append", choices=PARTS, help="by default, all but memory")
    parser.add_argument("--rounds", type=int, default=200, help="of single runs")
    parser.add_argument("--batch-rounds", type=int, default=10)
    parser.add_argument("--problems", type=int, default=164)
    parser.add_argument("--files", type=int, default=100_000, help="in the large repository")
    parser.add_argument("--per-folder", type=int, default=20)
    parser.add_argument("--jobs", type=int, default=100_000, help="for --only memory")
    parser.add_argument("-j", "--width", type=int, default=len(os.sched_getaffinity(0)))
    options = parser.parse_args()
    parts, run = options.only or PARTS[:-1], [release_binary(), "run", "--backend", "native"]
    with tempfile.TemporaryDirectory(prefix="arenite-bench-", dir="/var/tmp") as name:
        folder = Path(name, "work")
        folder.mkdir()
        os.environ["ARENITE_DATA_DIR"] = f"{name}/data"
        if "humaneval" in parts:
            humaneval(run, folder, options.problems, options.width, options.batch_rounds)
        if "with" in parts:
            packages(run, folder, options.rounds)
        if "project" in parts:
            projects(run, folder, options.files, options.per_folder, options.rounds)
        if "memory" in parts:
            memory(run, options.jobs, options.width)


if __name__ == "__main__":
    main()
