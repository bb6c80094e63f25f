"""The examples for each SDK, run as their docstrings say."""

import json
import re
import sys
from pathlib import Path

import pytest
from human_eval.data import read_problems

from harness import REPOSITORY
from harness.server import Server

TOUR = "hello from the sandbox\nstep 1\nstep 2\nstep 3\nexit code 0\nsorted: apple fig pear\n"
PRINTED = {"databricks": TOUR, "concave": f"{TOUR}served: apple fig pear\n", "e2b": f"{TOUR}shortest: fig\n"}
HUMANEVAL = REPOSITORY / "examples/humaneval"

pytestmark = pytest.mark.parametrize("sdk", PRINTED)


def example(sdk: str, name: str = "quickstart.py") -> Path:
    return REPOSITORY / "examples" / sdk / "python" / name


def test_the_python_quickstart_runs_under_a_temporary_server(default_host, sdk):
    done = default_host.call(["serve", "--", sys.executable, example(sdk)])
    assert (done.returncode, done.stdout) == (0, PRINTED[sdk]), done.stderr


def test_the_python_quickstart_warns_of_nothing_and_deletes_its_sandbox(default_host, sdk):
    with Server(default_host) as server:
        done = default_host.outside([sys.executable, example(sdk)], server.env)
        assert (done.returncode, done.stdout, done.stderr) == (0, PRINTED[sdk], "")
        assert list(server.client().sandbox.list_sandboxes()) == []


def test_the_python_quickstart_pins_the_sdk_that_is_tested(sdk):
    pinned = example(sdk, "requirements.txt").read_text().strip()
    assert pinned in (REPOSITORY / "tests/requirements.txt").read_text().splitlines()


def test_the_humaneval_example_passes_the_reference_solutions(default_host, sdk):
    evaluate = [sys.executable, HUMANEVAL / "evaluate.py", "--sdk", sdk, "--limit", "3"]
    done = default_host.call(["serve", "--", *evaluate])
    assert done.returncode == 0, done.stderr
    assert re.fullmatch(r"3 of 3 passed in [\d.]+ s\n", done.stdout)


@pytest.mark.only_with_all
def test_the_humaneval_example_names_wrong_solutions_and_deletes_its_sandboxes(default_host, sdk, tmp_path):
    completions = [read_problems()["HumanEval/0"]["canonical_solution"], "    return []\n", "    exit(0)\n"]
    samples = [{"task_id": f"HumanEval/{n}", "completion": text} for n, text in enumerate(completions)]
    file = tmp_path / "samples.jsonl"
    file.write_text("\n".join(map(json.dumps, samples)))
    with Server(default_host) as server:
        evaluate = [sys.executable, HUMANEVAL / "evaluate.py", "--sdk", sdk, "--samples", file]
        done = default_host.outside(evaluate, server.env)
        assert (done.returncode, done.stderr) == (1, "")
        assert done.stdout.startswith("HumanEval/1 failed\nHumanEval/2 failed\n1 of 3 passed in ")
        assert list(server.client().sandbox.list_sandboxes()) == []


def test_the_humaneval_example_pins_the_sdk_that_is_tested(sdk):
    [pinned] = re.findall(rf"^{sdk}.*", (HUMANEVAL / "requirements.txt").read_text(), re.MULTILINE)
    assert pinned in (REPOSITORY / "tests/requirements.txt").read_text().splitlines()
