#!/usr/bin/env python3
"""Times a first and a warm Python cell, beside ipykernel driven by jupyter_client. Needs those two."""

import argparse
import contextlib
import importlib
import os
import socket
import sys
from collections.abc import Callable
from itertools import count
from typing import Any
from urllib.parse import urlsplit

from harness import interleave, poster, release_binary, report

INSIDE = "--under-server"
SANDBOXES = "/arenite/v1/sandboxes"


def cell(connection: socket.socket, sandbox: str) -> Callable[[], None]:
    route = f"{SANDBOXES}/{sandbox}/cells:run"
    return poster(connection, route, {"code": "6*7"}, b'"42"', last=b"\r\n0\r\n\r\n")


def kernel_cell(client: Any) -> None:
    results: list[Any] = []
    client.execute_interactive("6*7", output_hook=results.append)
    if "42" not in str(results):
        raise SystemExit("the kernel gave no result")


def measure(connection: socket.socket, cold_rounds: int, warm_rounds: int) -> None:
    start_kernel = importlib.import_module("jupyter_client.manager").start_new_kernel
    numbers, clients = count(), []
    with contextlib.ExitStack() as kernels:

        def ours() -> None:
            name = f"box-{next(numbers)}"
            poster(connection, SANDBOXES, {"name": name}, b"running")()
            cell(connection, name)()

        def theirs() -> None:
            manager, client = start_kernel()
            kernels.callback(manager.shutdown_kernel, now=True)
            kernels.callback(client.stop_channels)
            clients.append(client)
            kernel_cell(client)

        cold = {"create and first cell": ours, "ipykernel's start and first cell": theirs}
        report(interleave(cold, cold_rounds, warm_up=1), "create and first cell")
        print()
        warm = {"a warm cell": cell(connection, "box-0"), "ipykernel's": lambda: kernel_cell(clients[0])}
        report(interleave(warm, warm_rounds), "a warm cell")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cold-rounds", type=int, default=20)
    parser.add_argument("--warm-rounds", type=int, default=1000)
    parser.add_argument(INSIDE, action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if not options.under_server:
        arenite = release_binary()
        os.execv(arenite, [arenite, "serve", "--backend", "native", "--", sys.executable, *sys.argv, INSIDE])
    with socket.create_connection(("127.0.0.1", urlsplit(os.environ["ARENITE_URL"]).port)) as connection:
        measure(connection, options.cold_rounds, options.warm_rounds)


if __name__ == "__main__":
    main()
