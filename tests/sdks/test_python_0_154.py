"""Version 0.154.0 of the Python SDK. It needs its own environment, so its checks run in a second pytest."""

import fcntl
import subprocess
import sys
from pathlib import Path

import pytest

from harness import REPOSITORY
from harness.server import Server

FOLDER = Path(__file__).with_name("python_0_154")
VENV = REPOSITORY / ".venv/databricks-sdk-0.154"


def old_python() -> Path:
    """Makes the environment, unless it already holds these requirements."""
    python, installed, requirements = VENV / "bin/python", VENV / "installed", FOLDER / "requirements.txt"
    VENV.parent.mkdir(exist_ok=True)
    with open(f"{VENV}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not installed.exists() or installed.read_text() != requirements.read_text():
            subprocess.run([sys.executable, "-m", "venv", "--clear", VENV], check=True)
            install = [python, "-m", "pip", "install", "--quiet", "--disable-pip-version-check"]
            subprocess.run([*install, "--requirement", requirements], check=True)
            installed.write_text(requirements.read_text())
    return python


@pytest.mark.long
@pytest.mark.only_with_all
def test_every_sandbox_method_of_python_sdk_0_154_works(default_host):
    pytest = [old_python(), "-B", "-m", "pytest", "--noconftest", "-p", "no:cacheprovider", "--tb=short"]
    with Server(default_host) as server:
        done = default_host.outside([*pytest, FOLDER / "checks.py"], server.env)
    assert done.returncode == 0, done.stdout + done.stderr
