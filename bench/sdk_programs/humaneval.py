"""For bench/sdk.py: checks HumanEval's reference solutions. Each way imports only what it needs."""

import importlib
import sys
from collections.abc import Callable

way, count, width = sys.argv[1], int(sys.argv[2]), int(sys.argv[3])
problems = list(importlib.import_module("human_eval.data").read_problems().values())[:count]
commands = [
    [
        "/usr/bin/python3",
        "-c",
        "{prompt}{canonical_solution}\n{test}\ncheck({entry_point})\n".format(**problem),
    ]
    for problem in problems
]


def in_threads(run: Callable[[list[str]], int]) -> list[int]:
    from concurrent.futures import ThreadPoolExecutor

    with ThreadPoolExecutor(width) as pool:
        return list(pool.map(run, commands))


def in_a_new_sandbox(command: list[str]) -> int:
    with Sandbox.create(net="none") as box:
        return box.exec(command, timeout=15).returncode


if way == "bare":
    import subprocess

    codes = in_threads(lambda command: subprocess.run(command, capture_output=True).returncode)
else:
    from arenite import Sandbox

    if way == "map":
        codes = [result.returncode for result in Sandbox.map(commands, concurrency=width)]
    else:
        codes = in_threads(in_a_new_sandbox)
if codes != [0] * len(commands):
    raise SystemExit(f"only {codes.count(0)} of {len(commands)} programs passed")
