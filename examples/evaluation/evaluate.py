"""An evaluation on more-itertools: prepare once, snapshot, try 20 fixes, and collect each patch and result.

    pip download --no-deps --no-binary more-itertools more-itertools==10.5.0
    tar xf more-itertools-10.5.0.tar.gz
    arenite serve &
    python3 evaluate.py more-itertools-10.5.0 patches

The attempts here are guesses from a list. Put your agent's command in their place.
"""

import argparse
import json
import subprocess
from pathlib import Path

FILE = "more_itertools/recipes.py"
WORKING = "repeat(tuple(iterable), n))"
BROKEN = "repeat(iterable, 1))"
TESTS = "python3 -m unittest tests.test_recipes.NcyclesTests"
GUESSES = [
    f"repeat({kind}(iterable), {count}))"
    for kind in ("iter", "reversed", "enumerate", "list", "tuple")
    for count in ("n - 1", "n", "n + 1", "abs(n)")
]
SNAPSHOT = "ncycles-is-broken"


def arenite(*words: str | Path, stdin: str = "") -> str:
    return subprocess.run(
        ["arenite", *words], input=stdin, stdout=subprocess.PIPE, text=True, check=True
    ).stdout


def prepare(project: Path) -> None:
    """The task is a bug that is put in here. The folder itself does not change."""
    sandbox = arenite("create", "--project", project, "--net", "none").strip()
    try:
        arenite("exec", sandbox, "--", "sed", "-i", f"s/{WORKING}/{BROKEN}/", FILE)
        arenite("exec", sandbox, "--", "python3", "-m", "compileall", "-q", "more_itertools", "tests")
        arenite("snapshot", "create", sandbox, SNAPSHOT)
    finally:
        arenite("rm", sandbox)


def attempt(number: int, guess: str) -> str:
    command = f"sed -i 's/{BROKEN}/{guess}/' {FILE} && {TESTS}"
    # Without the variable, Python's caches would be in the patch, since this project ignores no files.
    return json.dumps(
        {"id": number, "command": command, "env": {"PYTHONDONTWRITEBYTECODE": "1"}, "diff": True}
    )


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("project", type=Path)
    parser.add_argument("patches", type=Path, help="the folder that gets a patch for each attempt")
    options = parser.parse_args()

    prepare(options.project)
    jobs = "\n".join(attempt(number, guess) for number, guess in enumerate(GUESSES))
    try:
        printed = arenite("run", "--from", SNAPSHOT, "--batch", "-", stdin=jobs)
    finally:
        arenite("snapshot", "rm", SNAPSHOT)

    options.patches.mkdir(exist_ok=True)
    for report in sorted(map(json.loads, printed.split("\n")[:-1]), key=lambda report: report["id"]):
        (options.patches / f"{report['id']}.patch").write_bytes(report["diff"].encode())
        print("passed" if report["exit_code"] == 0 else "failed", report["id"], GUESSES[report["id"]])


if __name__ == "__main__":
    main()
