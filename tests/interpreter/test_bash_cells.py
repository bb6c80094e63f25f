"""Bash cells under `set -e` and `set -u`: they stop where a script stops, and the shell keeps its state."""

import subprocess
from collections.abc import Callable, Iterator

import pytest

from harness import need
from harness.cells import Answer, Notebook, until_output
from harness.disks import Sandbox
from harness.server import Server

Run = Callable[..., Answer]

STATE = """
X=1; declare -A map=([k]="a b") empty; list=(1 "2 3"); declare -n ref=X; readonly FIXED=5
export SHOWN=$'a\\nb'
greet() { echo "hello $1"; }; alias hi='greet you'; shopt -s nullglob; set -- p "q r"; umask 027
cd /usr; pushd /tmp > /dev/null; exec 3> /dev/null
"""
SHOW_STATE = """
declare -p X map empty list ref FIXED; printenv SHOWN; hi; shopt nullglob; echo "$2" "$-" "${inner-unset}"
umask; dirs; set -o | grep pipefail; ls /proc/self/fd; cat
"""

SCRIPTS = [
    "echo a; false; echo b",
    "for i in 1 2; do echo $i; (exit 4); done; echo b",
    "false | cat; echo b",
    "value=$(echo a; exit 5); echo b",
    "eval 'echo a; false; echo b'; echo c",
    "no-such-program; echo b",
    "echo a; echo $UNSET; echo b",
    "f() { local X=local inner=1; echo a; false; echo b; }; g() { f; echo c; }; g; echo d",
    "f() { local X=local; while read -r; do echo $UNSET; done; }; f < /etc/passwd &> /dev/null; echo b",
    "f() { return 6; }; f; echo b",
    ". <(echo 'echo a; false; echo b'); echo c",
    "trap 'echo failed $?' ERR; false; echo b",
    "trap : EXIT; f() { false; }; f; echo b",
    "f() { trap 'echo left; trap - RETURN' RETURN; echo a; }; f; echo b",
    "(trap 'echo left $?' EXIT; false; echo a); echo b",
    "if false; then :; fi; false || echo a; ! true; false && :; f() { false; echo b; }; f || echo c",
    "set +e; false; echo a; set -e",
]


@pytest.fixture(scope="module")
def shared(server: Server) -> Iterator[Notebook]:
    sandbox = Sandbox.create(server, "--net", "none")
    yield Notebook(sandbox)
    sandbox.do("rm")


@pytest.fixture
def context(shared: Notebook) -> str:
    return shared.context(language="bash")


@pytest.fixture
def bash(shared: Notebook, context: str) -> Run:
    return lambda code, **fields: shared.run(code, context_id=context, **fields)


@pytest.mark.parametrize("script", SCRIPTS)
def test_a_strict_cell_stops_where_a_script_stops_and_keeps_the_state(bash, script):
    real = subprocess.run([need("bash"), "-euo", "pipefail"], input=script, capture_output=True, text=True)
    bash(f"set -euo pipefail; {STATE}")
    before = bash(SHOW_STATE)
    assert before.status == "completed" and "hello you" in before.stdout, before
    # The second time is in the shell that the first has left.
    for _ in range(2):
        answer = bash(script)
        error = answer.error and (answer.error["name"], int(answer.error["value"]))
        assert (answer.stdout, error) == (
            real.stdout,
            ("ExitStatus", real.returncode) if real.returncode else None,
        )
        assert bash(SHOW_STATE).stdout == before.stdout


def test_a_cell_sets_the_option_and_fails_at_once(bash):
    assert bash("set -e; X=1; sleep 60 & false; X=2").error["value"] == "1"
    assert bash("echo $X; kill %1").stdout == "1\n"
    assert bash("set +e; X=3; : ${UNSET:?is needed}; X=4").stderr.endswith("UNSET: is needed\n")
    assert bash("false; echo $X").stdout == "3\n"


def test_a_cells_own_variables_end_with_it_even_if_it_fails(bash):
    assert bash("set -e; A=old").status == "completed"
    assert bash("f() { echo $A $B; false; }; f", envs={"A": "1", "B": "2"}).stdout == "1 2\n"
    assert bash("echo $A ${B-unset}").stdout == "old unset\n"


def test_an_interrupt_within_a_function_ends_the_whole_cell(shared, context, bash):
    code = "X=1; f() { local X=2; echo 1; while :; do sleep 0.05; done; }; f; X=3"
    for _ in range(2):
        with shared.stream(code, context_id=context) as events:
            until_output(events)
        assert bash("echo $X").stdout == "1\n"


def test_exit_runs_the_cells_trap_and_ends_the_shell(bash):
    answer = bash("set -e; trap 'echo left $?' EXIT; f() { exit 3; }; f")
    assert (answer.stdout, answer.events[-1]["restarted"]) == ("left 3\n", True)


def test_tracing_and_exporting_apply_only_to_the_cells_own_commands(bash):
    bash("set -ax")
    assert bash("false").stderr.lstrip("+") == " false\n"
    assert bash("NEW=1; env | grep -e NEW -e _arenite").stdout == "NEW=1\n"
