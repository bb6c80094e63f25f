"""`pip install` gives the package and the binary, which need no checkout.

It builds with Cargo's `dev` profile, unless ARENITE_TEST_PROFILE names another. ARENITE_TEST_PYTHONS may name
more Pythons, with colons between them."""

import os
import subprocess
import sys

import pytest

from harness import REPOSITORY, need
from harness.manual import blocks

pytestmark = [pytest.mark.only_with_all, pytest.mark.long]

PYTHONS = [sys.executable, *filter(None, os.environ.get("ARENITE_TEST_PYTHONS", "").split(":"))]

CHECK = """
import asyncio, importlib.metadata, importlib.resources, sys
import arenite

async def main():
    async with arenite.AsyncSandbox.create() as box:
        return (await box.exec("echo twin")).stdout

assert asyncio.run(main()) == "twin\\n"
assert arenite.__file__.startswith(sys.prefix) and (importlib.resources.files(arenite) / "py.typed").is_file()
assert [it.value for it in importlib.metadata.entry_points(group="inspect_ai")] == ["arenite.inspect"]
"""


@pytest.mark.parametrize(
    ("source", "python"), [(f"git+{REPOSITORY.as_uri()}", sys.executable), *((".", it) for it in PYTHONS)]
)
def test_a_pip_install_runs_the_readmes_program_outside_the_checkout(default_host, source, python):
    need((REPOSITORY / ".git").exists(), "a git checkout")
    venv = default_host.folder()
    subprocess.run([python, "-m", "venv", venv], check=True)
    env = {**os.environ, "MATURIN_PEP517_ARGS": f"--profile {os.environ.get('ARENITE_TEST_PROFILE', 'dev')}"}
    if source != ".":
        # Not the checkout's own, or Cargo would later take what the clone has built for the checkout's.
        env["CARGO_TARGET_DIR"] = str(REPOSITORY / "target/pip-install")
    install = [venv / "bin/python", "-m", "pip", "install", source]
    done = subprocess.run(install, cwd=REPOSITORY, env=env, capture_output=True, text=True, timeout=3600)
    assert done.returncode == 0, done.stdout + done.stderr
    program = next(block.text for block in blocks(REPOSITORY / "README.md") if block.language == "python")
    # The environment is not active, so its `arenite` is not on PATH.
    done = default_host.outside([venv / "bin/python", "-c", program + CHECK])
    assert done.returncode == 0 and "['42', '42']" in done.stdout, done.stderr
    assert default_host.outside([venv / "bin/arenite", "run", "-c", "print(1)"]).stdout == "1\n"
