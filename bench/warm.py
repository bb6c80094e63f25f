#!/usr/bin/env python3
"""Times warm starts of Python beside bare, cold ones, and measures what an idle one keeps to itself."""

import argparse
import os
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from urllib.parse import urlsplit

from harness import REPOSITORY, interleave, poster, release_binary, report, settled_memory, spawner

SANDBOXES = "/arenite/v1/sandboxes"
PANDAS_JOB = "import pandas as pd\nassert pd.DataFrame({'n': [20, 22]}).n.sum() == 42\n"
IS_WARM = "'/dev/.arenite-warm/' in open('/proc/self/maps').read()"


def whole_runs(arenite: str, folder: Path, options: argparse.Namespace) -> None:
    python = str(options.python / "bin/python")
    for title, code, preload in [("An empty script", "", []), ("A small pandas job", PANDAS_JOB, ["pandas"])]:
        script = folder / "job.py"
        script.write_text(code)
        run = [arenite, "run", "--backend", "native", "--python", python]
        run += [f"--preload={name}" for name in preload]
        while b'"warm_start":true' not in subprocess.check_output([*run, "--json", "--no-stdin", script]):
            time.sleep(1)
        contenders = {
            "arenite run": spawner([*run, str(script)]),
            "bare Python, which starts cold": spawner([python, str(script)]),
            "arenite run --cold": spawner([*run, "--cold", str(script)]),
        }
        print(f"\n## {title}\n")
        report(interleave(contenders, options.rounds, warm_up=2), "arenite run")


def idle_memory(count: int) -> None:
    with socket.create_connection(("127.0.0.1", urlsplit(os.environ["ARENITE_URL"]).port)) as connection:

        def load(name: str, expected: bytes) -> None:
            poster(connection, SANDBOXES, {"name": name}, b"running")()
            cell = {"code": f"{PANDAS_JOB}{IS_WARM}"}
            poster(connection, f"{SANDBOXES}/{name}/cells:run", cell, expected, last=b"\r\n0\r\n\r\n")()

        load("first", b"completed")
        time.sleep(15)
        load("second", b'"True"')
        before = settled_memory()
        for number in range(count):
            load(f"box-{number}", b'"True"')
        each = (settled_memory() - before) / count / 1024
    print(f"\nAn idle sandbox whose context has run a pandas cell takes {each:.1f} MiB, over {count}.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=20)
    parser.add_argument("--sandboxes", type=int, default=200)
    parser.add_argument(
        "--python",
        type=lambda path: Path(path).resolve(),
        default=str(REPOSITORY / ".venv/notebook"),
        help="an environment with pandas; `scripts/test --venv` makes the default one",
    )
    parser.add_argument("--under-server", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.under_server:
        return idle_memory(options.sandboxes)
    arenite = release_binary()
    with tempfile.TemporaryDirectory(prefix="arenite-bench-", dir="/var/tmp") as folder:
        os.environ["ARENITE_DATA_DIR"] = f"{folder}/data"
        whole_runs(arenite, Path(folder), options)
        serve = [arenite, "serve", "--backend", "native", "--pool", "0", "--python", options.python]
        subprocess.run([*serve, "--", sys.executable, *sys.argv, "--under-server"], check=True)


if __name__ == "__main__":
    main()
