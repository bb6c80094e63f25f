#!/usr/bin/env python3
"""Measures Arenite's native back end beside other sandboxes, and prints a Markdown table with its goals.

Run it as root on a quiet machine, with the Python of the tests. A peer that is missing is skipped.
comparison/peers.py has each peer's command.

    scripts/test --venv && .venv/bin/pip install -r bench/requirements.txt
    .venv/bin/python bench/compare.py
"""

import argparse
import contextlib
import ctypes
import os
import platform
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from comparison import crowds, starts, work
from comparison.chart import chart
from comparison.peers import Missing, Peers
from comparison.results import Result, table
from comparison.server import CORES
from comparison.setting import Setting
from harness import release_binary

ROWS = {
    "run": starts.whole_run,
    "create": starts.first_output,
    "command": starts.command,
    "sustained": crowds.sustained,
    "burst": crowds.burst,
    "idle": crowds.idle,
    "transfer": work.transfer,
    "inside": work.inside,
    "scale": crowds.scale,
    "humaneval": work.humaneval,
}
LEGEND = (
    "A ratio is Arenite's p50 over that line's, and a goal for p99 compares p99 with p99.\n"
    "With fewer than 100 samples, p99 is the worst one."
)


def row_names(text: str) -> list[str]:
    if unknown := set(text.split(",")) - set(ROWS):
        raise argparse.ArgumentTypeError(f"no row {min(unknown)!r}; choose from {', '.join(ROWS)}")
    return list(dict.fromkeys(text.split(",")))


def parse() -> argparse.Namespace:
    rows = "rows:\n" + "\n".join(f"  {name:11}{row.__doc__}" for name, row in ROWS.items())
    raw = argparse.RawDescriptionHelpFormatter
    parser = argparse.ArgumentParser(description=__doc__, epilog=rows, formatter_class=raw)
    parser.add_argument("--only", type=row_names, default=list(ROWS), metavar="ROW,...", help="these rows")
    parser.add_argument("--quick", action="store_true", help="only try each row; the figures mean little")
    parser.add_argument("--chart", type=Path, metavar="FILE.svg", help="draw run, create and command")
    return parser.parse_args()


def leave_the_hosts_mounts() -> None:
    """runc and runsc make some mounts where they are started."""
    new_mounts, recursive_slave = 0x20000, 0x4000 | 0x80000
    libc = ctypes.CDLL(None, use_errno=True)
    if libc.unshare(new_mounts) or libc.mount(None, b"/", None, ctypes.c_ulong(recursive_slave), None):
        raise SystemExit(f"cannot make a mount namespace: {os.strerror(ctypes.get_errno())}")


def remove_tree(folder: Path) -> None:
    """Unlike `shutil.rmtree`, copes with an overlay's closed folders."""
    subprocess.run(["chmod", "-R", "u+rwX", folder], stderr=subprocess.DEVNULL)
    subprocess.run(["rm", "-rf", "--one-file-system", folder])


def measure(setting: Setting, rows: list[str], results: list[Result]) -> None:
    for name in rows:
        started = time.monotonic()
        try:
            results += ROWS[name](setting)
        except Missing as missing:
            setting.peers.skipped[f"the row `{name}`"] = str(missing)
        print(f"{name}: {time.monotonic() - started:.0f} s", file=sys.stderr)


def report(setting: Setting, results: list[Result]) -> None:
    user = "root" if os.geteuid() == 0 else "an ordinary user"
    versions = "".join(f"; {name} {version}" for name, version in setting.peers.versions.items())
    print(f"Linux {platform.release()}, {CORES} cores, as {user}{versions}.\n{LEGEND}")
    if setting.is_quick:
        print("This was a quick run, so the figures mean little.")
    for name, reason in setting.peers.skipped.items():
        print(f"Skipped {name}: it {reason}.")
    print(f"\n{table(results)}", flush=True)


def main() -> None:
    options = parse()
    arenite = os.path.abspath(release_binary())
    if os.geteuid() == 0:
        leave_the_hosts_mounts()
    results: list[Result] = []
    with contextlib.ExitStack() as undo:
        # /tmp may be in memory, where a write is safe at no cost.
        scratch = Path(tempfile.mkdtemp(prefix="arenite-bench-", dir="/var/tmp"))
        undo.callback(remove_tree, scratch)
        scratch.chmod(0o711)
        os.environ["ARENITE_DATA_DIR"] = str(scratch / "data")
        setting = Setting(arenite, scratch, Peers(scratch, undo), options.quick)
        # A row that fails does not cost those before it.
        undo.callback(report, setting, results)
        measure(setting, options.only, results)
    if options.chart:
        if not (charted := [result for result in results if result.is_charted]):
            raise SystemExit("the chart needs one of the rows run, create and command")
        options.chart.write_text(chart(charted))


if __name__ == "__main__":
    main()
