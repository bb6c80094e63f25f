"""The examples for the Databricks SDK, run as their docstrings say."""

import sys

from harness import REPOSITORY
from harness.server import Server

EXAMPLE = REPOSITORY / "examples/databricks/python"
PRINTED = "hello from the sandbox\nstep 1\nstep 2\nstep 3\nexit code 0\nsorted: apple fig pear\n"


def test_the_python_quickstart_runs_under_a_temporary_server(default_host):
    done = default_host.call(["serve", "--", sys.executable, EXAMPLE / "quickstart.py"])
    assert (done.returncode, done.stdout) == (0, PRINTED), done.stderr


def test_the_python_quickstart_warns_of_nothing_and_deletes_its_sandbox(default_host):
    with Server(default_host) as server:
        done = default_host.outside([sys.executable, EXAMPLE / "quickstart.py"], server.env)
        assert (done.returncode, done.stdout, done.stderr) == (0, PRINTED, "")
        assert list(server.client().sandbox.list_sandboxes()) == []


def test_the_python_quickstart_pins_the_sdk_that_is_tested():
    pinned = (EXAMPLE / "requirements.txt").read_text().strip()
    assert pinned in (REPOSITORY / "tests/requirements.txt").read_text().splitlines()
