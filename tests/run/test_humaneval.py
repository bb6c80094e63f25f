"""Real input: OpenAI's HumanEval problems, each run with its own checks."""

from human_eval.data import read_problems

PROBLEMS = read_problems()


def check(host, problem, solution):
    program = f"{problem['prompt']}{solution}\n{problem['test']}\ncheck({problem['entry_point']})\n"
    return host.report("-", input=program + "print('checked')")


def test_all_164_reference_solutions_pass(host):
    reports = {
        name: check(host, problem, problem["canonical_solution"]) for name, problem in PROBLEMS.items()
    }
    passed = {name for name, report in reports.items() if report["stdout"].endswith("checked\n")}
    assert {
        name: report for name, report in reports.items() if name not in passed or report["returncode"]
    } == {}
    assert len(passed) == 164


def test_a_broken_solution_fails(host):
    problem = PROBLEMS["HumanEval/0"]
    report = check(host, problem, problem["canonical_solution"].replace("<", ">"))
    assert (report["status"], report["exit_code"], report["stdout"]) == ("completed", 1, "")
    assert report["stderr"].endswith("AssertionError\n")
