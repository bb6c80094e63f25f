"""The provider for Inspect: Inspect's own self-check, and whole tasks with its mock model."""

import json
from pathlib import Path

import pytest

from harness import REPOSITORY, need
from harness.python_sdk import variables
from harness.registry import Service
from harness.teams import names, team_server

PYTHON = REPOSITORY / ".venv/inspect/bin/python"


@pytest.mark.long
def test_the_self_check_passes_whole_and_tasks_run():
    need(PYTHON.exists(), "inspect-ai, which scripts/test installs")
    need("curl")
    need("adduser")
    # The owner's token lists every sandbox, so it is a server of its own.
    with team_server() as server, Service(server.host) as refusing_proxy:
        need(server.host.is_root or server.host.has_subordinate_ids, "more than one id")
        checks = Path(__file__).with_name("inspect_checks.py")
        env = {**variables(server), "HTTPS_PROXY": f"http://{refusing_proxy.address}"}
        done = server.host.outside([PYTHON, checks], env, cwd=server.host.folder(), timeout=600)
        assert done.returncode == 0, done.stderr
        outcomes = json.loads(done.stdout.splitlines()[-1])
        failures = [f"{name}\n{outcome}" for name, outcome in outcomes.items() if outcome != "passed"]
        assert not failures, "\n".join(failures)
        assert sum(name.startswith("self_check.") for name in outcomes) == 50
        assert names(server) == []
