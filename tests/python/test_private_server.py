"""Which server a program gets, and that a private one ends with it."""

import os
import signal
import subprocess
import sys

import pytest

from harness import Host, Nap, Variant, wait_for
from harness.python_sdk import variables
from harness.teams import names

PIPES = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}


@pytest.fixture
def machine():
    with Host(Variant.of_caller()) as host:
        yield host


def test_a_private_server_has_gone_when_its_program_ends(machine):
    program = """
import multiprocessing, sys, threading
before = set(sys.modules)
import arenite
assert not {"h11", "asyncio", "socket", "json"} & set(sys.modules) - before

def hello(_):
    return arenite.Sandbox.connect("one").exec("echo hello").stdout

# The thread that starts the server ends at once.
starter = threading.Thread(target=arenite.Sandbox.create, args=["one"])
starter.start()
starter.join()
assert not {"asyncio", "ssl", "tarfile"} & set(sys.modules) - before
with multiprocessing.get_context("fork").Pool(2) as pool:
    print(*pool.map(hello, range(2)), hello(0), sep="", end="")
arenite.Client().sandboxes.connect("one").spawn("sleep 600")
"""
    done = machine.outside([sys.executable, "-X", "dev", "-c", program], variables())
    assert (done.returncode, done.stdout) == (0, "hello\n" * 3), done.stderr
    assert "ResourceWarning" not in done.stderr and "Exception" not in done.stderr
    assert not machine.leftovers()


@pytest.mark.parametrize("kill", [os.kill, os.killpg])
def test_a_private_server_ends_after_sigkill_even_if_a_child_lives_on(machine, kill):
    nap = Nap()
    program = f"""
import os, sys
from arenite import Sandbox
box = Sandbox.create()
if os.fork() == 0:
    sys.stdin.read()
    os._exit(0)
box.exec({str(nap)!r})"""
    with machine.start(
        [sys.executable, "-c", program], variables(), start_new_session=True, **PIPES
    ) as process:
        wait_for(nap.count)
        assert machine.scratch_folders()
        kill(process.pid, signal.SIGKILL)
        wait_for(lambda: not nap.count() and not machine.scratch_folders())
    wait_for(lambda: not machine.leftovers())


def test_a_program_uses_the_server_that_is_running_or_named(machine, python_server, server):
    program = [sys.executable, "-c", "import arenite; print(arenite.Sandbox.create().name, end='')"]
    named = machine.outside(program, variables(server)).stdout
    running = python_server.host.outside(program, variables()).stdout
    assert names(server) == [named] and running in names(python_server)
    python_server.output("rm", running)


def test_a_server_that_cannot_start_says_why(machine):
    program = [sys.executable, "-c", "import arenite; arenite.Sandbox.create()"]
    (machine.data_dir / "arenite.toml").write_text("memory = 'plenty'")
    complaint = machine.outside(program, variables()).stderr.splitlines()[-1]
    assert "ServerError: cannot start a private server" in complaint and "invalid memory" in complaint
    lonely = machine.outside(program, {**variables(), "ARENITE_URL": "http://127.0.0.1:1"}).stderr
    assert "ARENITE_URL is set without ARENITE_TOKEN" in lonely
