"""E2B clients that need an environment of their own: old Python SDKs, the JavaScript SDKs, and agent
frameworks. Each is a suite in a folder beside this file. Where root runs it, its network has only loopback.

A known failure is a strict `xfail` in its suite, with the reason. The counts here are those in the docs.
"""

import contextlib
import fcntl
import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from harness import REPOSITORY, Host, Variant, need
from harness.basics import IS_ROOT, Word
from harness.images import debian_tar, succeed
from harness.namespace import Namespace
from harness.server import Server

HERE = Path(__file__).parent


def install(pins: Path, target: Path, *commands: list[Word]) -> None:
    """Runs the commands that fill `target`, unless it already holds these pins."""
    with pins.open() as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        installed = target / "installed"
        if not installed.exists() or installed.read_text() != pins.read_text():
            for command in commands:
                subprocess.run(command, cwd=pins.parent, check=True)
            installed.write_text(pins.read_text())


def python_for(folder: Path, interpreter: str = sys.executable) -> Path:
    venv, pins = REPOSITORY / ".venv" / folder.name, folder / "requirements.txt"
    python = venv / "bin/python"
    # Most of what the frameworks bring is never imported, so compiling it all would be wasted.
    pip = [python, "-m", "pip", "install", "--quiet", "--disable-pip-version-check", "--no-compile"]
    install(pins, venv, [interpreter, "-m", "venv", "--clear", venv], [*pip, "--requirement", pins])
    return python


def report_of(*suite: Word) -> str:
    """What a suite prints, which must pass against a server of its own."""
    with contextlib.ExitStack() as stack:
        island = stack.enter_context(contextlib.closing(Namespace())) if IS_ROOT else None
        host = stack.enter_context(Host(Variant.of_caller(), island))
        server = stack.enter_context(Server(host))
        # Without either, a client would turn to the hosted service.
        assert server.env["E2B_API_URL"] == server.env["E2B_SANDBOX_URL"] == server.url
        done = host.outside(suite, server.env, timeout=400)
        assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


PYTHON_SUITES = {
    "e2b_2_31/checks.py": "32 passed",
    "e2b_2_31/openai_agents_checks.py": "11 passed",
    "e2b_2_45/checks.py": "2 passed",
    "e2b_frameworks/langchain_checks.py": "86 passed",
    "e2b_frameworks/smolagents_checks.py": "10 passed",
}


# These are slow to install and to run, and make the same calls as the other suites.
SLOW_FOLDERS = ("e2b_2_31", "e2b_frameworks")


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(it, marks=pytest.mark.only_with_all) if it.startswith(SLOW_FOLDERS) else it
        for it in PYTHON_SUITES
    ],
)
@pytest.mark.long
def test_a_python_client_passes_its_suite(name):
    need(sys.version_info >= (3, 11) or "frameworks" not in name, "Python 3.11, for langchain-e2b")
    suite = HERE / name
    options = ["--noconftest", "-p", "no:cacheprovider", "--tb=short", "--disable-warnings", "--quiet"]
    report = report_of(python_for(suite.parent), "-m", "pytest", *options, suite)
    assert ", ".join(re.findall(r"\d+ [a-z]+ed", report.splitlines()[-1])) == PYTHON_SUITES[name], report


@pytest.mark.long
def test_the_javascript_sdks_pass_their_suite():
    node, npm, folder = need("node"), need("npm"), HERE / "e2b_javascript"
    version = subprocess.check_output([node, "--print", "process.versions.node"], text=True)
    need(tuple(map(int, version.split("."))) >= (20, 18, 1), "Node.js 20.18.1")
    command = [npm, "ci", "--silent", "--ignore-scripts", "--no-audit", "--no-fund"]
    install(folder / "package-lock.json", folder / "node_modules", command)
    report = report_of(node, "--test-reporter=tap", folder / "checks.mjs")
    assert "\n# pass 22\n" in report, report


@pytest.mark.only_with_all
@pytest.mark.long
def test_harbor_scores_its_oracle_and_not_an_idle_agent():
    need(shutil.which("python3.12") is not None, "python3.12, for Harbor")
    harbor = python_for(HERE / "harbor", "python3.12").with_name("harbor")
    with (
        contextlib.closing(Namespace()) as island,
        Host(Variant.of_caller(), island) as host,
        Server(host) as server,
    ):
        succeed(host, "image", "import", debian_tar(), "debian-for-harbor")
        # The second run finds the first one's template.
        for agent, reward in [("oracle", 1.0), ("nop", 0.0)]:
            jobs = host.folder()
            options = ["--path", HERE / "harbor/task", "--env", "e2b", "--agent", agent, "--jobs-dir", jobs]
            done = host.outside([harbor, "run", *options], server.env, timeout=300)
            [trial] = [json.loads(path.read_text()) for path in jobs.glob("*/*/result.json")]
            assert trial["exception_info"] is None, done.stdout + done.stderr
            assert trial["verifier_result"]["rewards"] == {"reward": reward}
