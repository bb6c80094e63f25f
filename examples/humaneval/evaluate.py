"""Checks solutions to HumanEval's 164 problems, each in a fresh sandbox, through the SDK of your choice.

pip install -r examples/humaneval/requirements.txt
arenite serve -- python examples/humaneval/evaluate.py --sdk e2b

By default it checks the reference solutions. To check a model's, give --samples a file with one
{"task_id": ..., "completion": ...} a line. The exit code is 1 if any fails.

HumanEval is by OpenAI (https://github.com/openai/human-eval), under the MIT License. The problems are read
from the human-eval package.
"""

import argparse
import os
import secrets
import shlex
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from human_eval.data import read_problems, stream_jsonl  # type: ignore[import-untyped]

# A solution could exit with 0 before its checks have run, so a pass is this line at the end of its output.
PASSED = "all checks passed"

# Runs a command in a new sandbox, and returns its stdout.
Runner = Callable[[list[str]], str]


def with_e2b() -> Runner:
    from e2b import CommandExitException, Sandbox

    def run(argv: list[str]) -> str:
        with Sandbox.create(allow_internet_access=False) as sandbox:
            try:
                return str(sandbox.commands.run(shlex.join(argv)).stdout)
            except CommandExitException as failure:
                return str(failure.stdout)

    return run


def with_databricks() -> Runner:
    from databricks.sdk import WorkspaceClient
    from databricks.sdk.service.sandbox import Sandbox

    sandboxes = WorkspaceClient().sandbox

    def run(argv: list[str]) -> str:
        sandbox_id = f"humaneval-{secrets.token_hex(6)}"
        name = f"sandboxes/{sandbox_id}"
        # This SDK has no option for the network. `arenite serve --net none` takes it away.
        sandboxes.create_sandbox(Sandbox(), sandbox_id)
        try:
            return sandboxes.execute_command_sync(name, argv[0], args=argv[1:]).stdout or ""
        finally:
            sandboxes.delete_sandbox(name)

    return run


def with_concave() -> Runner:
    from concave import Sandbox  # type: ignore[import-untyped]

    def run(argv: list[str]) -> str:
        with Sandbox.create(internet_access=False) as sandbox:
            return str(sandbox.execute(shlex.join(argv)).stdout)

    return run


SDKS = {"e2b": with_e2b, "databricks": with_databricks, "concave": with_concave}


def programs(samples_file: str | None) -> list[tuple[str, str]]:
    """For each solution, its problem's name and a program that checks it."""
    problems = read_problems()
    if samples_file:
        solutions = [(sample["task_id"], sample["completion"]) for sample in stream_jsonl(samples_file)]
    else:
        solutions = [(name, problem["canonical_solution"]) for name, problem in problems.items()]
    template = "{prompt}{solution}\n{test}\ncheck({entry_point})\nprint({passed!r})\n"
    return [
        (name, template.format(**problems[name], solution=solution, passed=PASSED))
        for name, solution in solutions
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--sdk", choices=SDKS, default="e2b")
    parser.add_argument("--samples", metavar="FILE", help="solutions to check, as JSON lines")
    parser.add_argument("--limit", type=int, metavar="N", help="check only the first N")
    parser.add_argument("--jobs", type=int, metavar="N", default=os.cpu_count(), help="sandboxes at a time")
    options = parser.parse_args()
    run, chosen = SDKS[options.sdk](), programs(options.samples)[: options.limit]

    def passes(program: str) -> bool:
        # Each SDK reports its own timeout in another way; this one is the same for all, and comes first.
        return run(["timeout", "--signal=KILL", "8", "python3", "-c", program]).endswith(f"{PASSED}\n")

    started = time.monotonic()
    with ThreadPoolExecutor(options.jobs) as pool:
        verdicts = list(pool.map(passes, [program for _, program in chosen]))
    for (name, _), verdict in zip(chosen, verdicts, strict=True):
        if not verdict:
            print(name, "failed")
    print(f"{sum(verdicts)} of {len(verdicts)} passed in {time.monotonic() - started:.1f} s")
    raise SystemExit(0 if all(verdicts) else 1)


if __name__ == "__main__":
    main()
