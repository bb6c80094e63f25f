"""Real input: OpenAI's HumanEval problems, each run with its own checks."""

import pytest
from human_eval.data import read_problems

pytestmark = pytest.mark.two_hosts

PROBLEMS = read_problems()


def check(host, problem, solution):
    program = f"{problem['prompt']}{solution}\n{problem['test']}\ncheck({problem['entry_point']})\n"
    return host.report("-", input=program + "print('checked')")


def test_the_reference_solutions_pass(host):
    assert len(PROBLEMS) == 164
    chosen = [PROBLEMS[f"HumanEval/{number}"] for number in host.repeats(164)]
    reports = {problem["task_id"]: check(host, problem, problem["canonical_solution"]) for problem in chosen}
    passed = {name for name, report in reports.items() if report["stdout"].endswith("checked\n")}
    assert {
        name: report for name, report in reports.items() if name not in passed or report["returncode"]
    } == {}
    assert len(passed) == len(chosen)


def test_a_broken_solution_fails(host):
    problem = PROBLEMS["HumanEval/0"]
    report = check(host, problem, problem["canonical_solution"].replace("<", ">"))
    assert (report["status"], report["exit_code"], report["stdout"]) == ("completed", 1, "")
    assert report["stderr"].endswith("AssertionError\n")
