#!/usr/bin/env python3
"""Times Python cells, with IPython and without, beside ipykernel driven by jupyter_client.

Run it with .venv/bin/python, which has E2B's SDK, after `scripts/test --venv`.
"""

import argparse
import contextlib
import importlib
import os
import socket
import subprocess
import sys
import time
from collections.abc import Callable
from itertools import count
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from harness import REPOSITORY, interleave, poster, release_binary, report, spawner

SANDBOXES = "/arenite/v1/sandboxes"
PANDAS_CELL = "import pandas as pd\npd.DataFrame({'n': [20, 22]}).sum().to_frame()"


def cell(connection: socket.socket, sandbox: str) -> Callable[[], None]:
    route = f"{SANDBOXES}/{sandbox}/cells:run"
    return poster(connection, route, {"code": "6*7"}, b'"42"', last=b"\r\n0\r\n\r\n")


def kernel_cell(client: Any) -> None:
    results: list[Any] = []
    client.execute_interactive("6*7", output_hook=results.append)
    if "42" not in str(results):
        raise SystemExit("the kernel gave no result")


def measure_cells(driver: str, options: argparse.Namespace) -> None:
    start_kernel = importlib.import_module("jupyter_client.manager").start_new_kernel
    address = ("127.0.0.1", urlsplit(os.environ["ARENITE_URL"]).port)
    numbers, clients = count(), []
    with socket.create_connection(address) as connection, contextlib.ExitStack() as kernels:

        def ours() -> None:
            name = f"box-{next(numbers)}"
            poster(connection, SANDBOXES, {"name": name}, b"running")()
            cell(connection, name)()

        def theirs() -> None:
            manager, client = start_kernel(stderr=subprocess.DEVNULL)
            kernels.callback(manager.shutdown_kernel, now=True)
            kernels.callback(client.stop_channels)
            clients.append(client)
            kernel_cell(client)

        first = f"create and first cell, {driver}"
        cold = {first: ours, "ipykernel's start and first cell": theirs}
        report(interleave(cold, options.cold_rounds, warm_up=1), first)
        print()
        # Or the row would be about the other driver.
        check = {"code": "import sys; 'with' + 'out' * ('IPython' not in sys.modules) + ' IPython'"}
        poster(connection, f"{SANDBOXES}/box-0/cells:run", check, driver.encode(), b"\r\n0\r\n\r\n")()
        subject = f"a warm cell, {driver}"
        warm = {subject: cell(connection, "box-0"), "ipykernel's": lambda: kernel_cell(clients[0])}
        report(interleave(warm, options.warm_rounds), subject)
        print()


def measure_pandas(options: argparse.Namespace) -> None:
    sandbox_class = importlib.import_module("e2b_code_interpreter").Sandbox
    made = []

    def ours() -> None:
        made.append(sandbox_class.create())
        if "42" not in (made[-1].run_code(PANDAS_CELL).text or ""):
            raise SystemExit("the pandas cell gave no result")

    subject = "create and a first pandas cell, through E2B's SDK"
    bare = spawner([str(options.python / "bin/python"), "-c", PANDAS_CELL + "._repr_html_()"])
    ours()
    time.sleep(options.warm_up)
    times: dict[str, list[float]] = {subject: [], "bare Python": []}
    for _ in range(options.cold_rounds):
        while made:
            made.pop().kill()
        for name, samples in interleave({subject: ours, "bare Python": bare}, 1, warm_up=0).items():
            times[name] += samples
    report(times, subject)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cold-rounds", type=int, default=20)
    parser.add_argument("--warm-rounds", type=int, default=1000)
    parser.add_argument("--warm-up", type=float, default=8, help="seconds after the first pandas cell")
    parser.add_argument(
        "--python",
        type=lambda path: Path(path).resolve(),
        default=str(REPOSITORY / ".venv/notebook"),
        help="an environment with ipykernel and pandas. The system's python3 must lack IPython",
    )
    parser.add_argument("--under-server", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.under_server == "pandas":
        return measure_pandas(options)
    if options.under_server:
        return measure_cells(options.under_server, options)

    arenite, notebook = release_binary(), options.python / "bin/python"
    for part, sandboxes, client in [
        ("without IPython", [], notebook),
        ("with IPython", ["--python", options.python], notebook),
        ("pandas", ["--python", options.python], sys.executable),
    ]:
        serve = [arenite, "serve", "--backend", "native", *sandboxes]
        subprocess.run([*serve, "--", client, *sys.argv, "--under-server", part], check=True)


if __name__ == "__main__":
    main()
