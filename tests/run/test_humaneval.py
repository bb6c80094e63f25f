"""Real input: OpenAI's HumanEval problems, each run with its own checks."""

from human_eval.data import read_problems

from harness import Variant

PROBLEMS = read_problems()


def check(host, problem, solution):
    program = f"{problem['prompt']}{solution}\n{problem['test']}\ncheck({problem['entry_point']})\n"
    return host.report("-", input=program + "print('checked')")


def test_the_reference_solutions_pass(host, pytestconfig):
    assert len(PROBLEMS) == 164
    is_whole = pytestconfig.getoption("--all") or host.variant == Variant.of_caller()
    chosen = [
        PROBLEMS[f"HumanEval/{number}"] for number in (host.repeats(164) if is_whole else range(0, 164, 20))
    ]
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
