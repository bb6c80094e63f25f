"""The examples for each SDK, run as their docstrings say."""

import sys
from pathlib import Path

import pytest

from harness import REPOSITORY
from harness.server import Server

TOUR = "hello from the sandbox\nstep 1\nstep 2\nstep 3\nexit code 0\nsorted: apple fig pear\n"
PRINTED = {"databricks": TOUR, "concave": f"{TOUR}served: apple fig pear\n", "e2b": f"{TOUR}shortest: fig\n"}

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
