#!/usr/bin/env python3
"""Runs the quick tests of CPython, numpy and pandas after a warm start and after a cold one, and compares
them case by case. The Python must have its `test` package, or pytest, hypothesis and the library."""

import argparse
import json
import os
import subprocess
import tempfile
import time
from collections import Counter
from pathlib import Path
from xml.etree import ElementTree

CPYTHON = [
    "atexit", "cmd_line_script", "ctypes", "fork1", "gc", "import", "os", "random", "signal", "site", "sys",
    "tempfile", "threading", "time", "traceback", "uuid", "warnings",
]  # fmt: skip
PYTEST = ["-m", "pytest", "-q", "-m", "not slow", "--junit-xml", "results.xml", "--pyargs"]
# What each suite preloads, and its arguments for Python.
SUITES = {
    "cpython": ([], ["-m", "test", "--junit-xml", "results.xml", *(f"test_{name}" for name in CPYTHON)]),
    "numpy": (["--preload", "numpy"], [*PYTEST, "numpy.fft", "numpy.linalg", "numpy.random"]),
    "pandas": (["--preload", "pandas"], [*PYTEST, "pandas.tests.generic", "pandas.tests.libs"]),
}


def results(run: list[str], python: list[str], is_warm: bool) -> dict[str, str]:
    with tempfile.TemporaryDirectory() as out:
        options = ["--out", out] if is_warm else ["--out", out, "--cold"]
        report = json.loads(subprocess.run([*run, *options, "--", *python], stdout=subprocess.PIPE).stdout)
        if report["warm_start"] != is_warm or not Path(out, "results.xml").exists():
            raise SystemExit(f"{report.get('cold_reason')}\n{report['stdout']}\n{report['stderr']}")
        found = {}
        for case in ElementTree.parse(Path(out, "results.xml")).iter("testcase"):
            marks = [child.tag for child in case if child.tag in ("failure", "error", "skipped")]
            found[f"{case.get('classname', '')} {case.get('name')}"] = marks[0] if marks else "passed"
        return found


def compare(suite: str, options: argparse.Namespace) -> bool:
    preload, words = SUITES[suite]
    run = [os.environ.get("ARENITE_BIN", "arenite"), "run", "--json", "--no-stdin", *preload]
    run += ["--python", options.python, "--user", options.user]
    for _ in range(60):
        if json.loads(subprocess.check_output([*run, "--", "python3", "-c", ""]))["warm_start"]:
            break
        time.sleep(1)
    warm, cold = (results(run, ["python3", *words], is_warm) for is_warm in (True, False))
    different = sorted(case for case in warm | cold if warm.get(case) != cold.get(case))
    print(f"{suite}: {dict(Counter(warm.values()))}, and {len(different)} differ from a cold start")
    for case in different:
        print(f"  {case}: {warm.get(case)} when warm, {cold.get(case)} when cold")
    return not different


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("python")
    parser.add_argument("suites", nargs="+", choices=SUITES)
    parser.add_argument("--user", default="root")
    options = parser.parse_args()
    are_equal = [compare(suite, options) for suite in options.suites]
    raise SystemExit(not all(are_equal))


if __name__ == "__main__":
    main()
