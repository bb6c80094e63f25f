"""Runs that share a data folder do not disturb each other."""

import contextlib
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import Ability, Nap, wait_for


@pytest.mark.two_hosts
def test_30_runs_start_at_once_on_a_new_data_folder_and_each_keeps_its_own_files(fresh_host):
    code = "echo $0 > mine; echo $0 > ~/mine; echo ready; read line; cat mine ~/mine; ls; exit $0"
    with contextlib.ExitStack() as stack:
        runs = [
            stack.enter_context(
                fresh_host.running(["run", "--", "sh", "-c", code, str(n)], stdin=subprocess.PIPE, bufsize=0)
            )
            for n in range(30)
        ]
        for run in runs:
            assert run.stdout.readline() == b"ready\n", run.stderr.read()
        ends = [(run.communicate(b"\n", timeout=60)[0].decode(), run.returncode) for run in runs]
    assert ends == [(f"{n}\n{n}\nmine\n", n) for n in range(30)]
    assert fresh_host.leftovers() == {}


def test_runs_that_start_and_end_among_each_other_all_succeed(fresh_host):
    with ThreadPoolExecutor(8) as pool:
        printed = list(pool.map(lambda n: fresh_host.output("--", "echo", str(n)), fresh_host.repeats(120)))
    assert printed == [f"{n}\n" for n in fresh_host.repeats(120)]
    assert fresh_host.leftovers() == {}


def test_a_run_outlives_its_neighbours_timeout_death_and_clearing_up(fresh_host):
    nap = Nap()
    calm = ["run", "--", "sh", "-c", "echo kept > file; echo ready; read line; cat file"]
    with fresh_host.running(calm, stdin=subprocess.PIPE, bufsize=0) as run:
        assert run.stdout.readline() == b"ready\n"
        with fresh_host.running(["run", "--", *nap.command.split()]):
            wait_for(nap.count, "the neighbour to start")
        assert fresh_host.run("--timeout", "200ms", "--", "sleep", "60").returncode == 124
        if fresh_host.can(Ability.LIMITS):
            assert fresh_host.run("--memory", "32M", "-c", "b'x' * (100 << 20)").returncode == 137
        assert (run.communicate(b"\n", timeout=60)[0], run.returncode) == (b"kept\n", 0)


@pytest.mark.one_user
def test_two_runs_listen_on_the_same_port(host):
    code = "import socket; server = socket.create_server(('127.0.0.1', 8000)); print('listening'); input()"
    with host.running(["run", "--timeout", "60", "-c", code], stdin=subprocess.PIPE) as first:
        line = first.stdout.readline()
        second = host.run("-c", code, input="\n")
        first.communicate(b"\n", timeout=60)
    if host.can(Ability.NETWORK):
        assert (line, second.stdout, second.returncode) == (b"listening\n", "listening\n", 0)
    else:
        assert "PermissionError" in second.stderr
