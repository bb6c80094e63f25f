"""The Databricks SDK sends a synchronous command again when its connection drops. It still runs once."""

import contextlib
import os
import signal
from concurrent.futures import Future, ThreadPoolExecutor

import pytest
import requests
from databricks.sdk.errors import Aborted

from harness import processes, wait_for
from harness.box import HOME, Box

GATED = "echo x >> runs; echo before; until [ -e go ]; do sleep 0.02; done; echo after >&2; exit 3"


@pytest.fixture
def box(own_server) -> Box:
    made = Box.create(own_server.client(retry_timeout_seconds=120).sandbox)
    made.output("touch runs")
    return made


@pytest.fixture
def pool():
    with ThreadPoolExecutor() as made:
        yield made


def runs(box: Box) -> int:
    return len(box.read(f"{HOME}/runs").split())


def begin(pool, box: Box, script: str = GATED) -> Future:
    before, call = runs(box), pool.submit(box.run, script)
    wait_for(lambda: runs(box) > before)
    return call


def recorded(server) -> list:
    return list(server.host.data_dir.glob("unanswered/*"))


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM], ids=["killed", "kept_running"])
def test_each_resend_gets_the_result_of_its_first_run(own_server, box, pool, number):
    own_server.end(signal.SIGKILL)
    own_server.start("--keep-running")
    calls = [begin(pool, box), begin(pool, box)]
    own_server.end(number)
    own_server.start()
    box.output("touch go")
    results = [call.result(120) for call in calls]
    assert [(it.exit_code, it.stdout, it.stderr) for it in results] == [(3, "before\n", "after\n")] * 2
    assert (runs(box), len({it.command_id for it in results}), recorded(own_server)) == (2, 2, [])
    assert (box.run(GATED).exit_code, runs(box)) == (3, 3)


def test_a_resend_whose_result_is_gone_fails_and_runs_nothing(own_server, box, pool):
    call = begin(pool, box)
    agent = own_server.host.agent(own_server.json("GET", f"/arenite/v1/sandboxes/{box.id}")["id"])
    own_server.end(signal.SIGKILL)
    signal_and_wait(agent)
    own_server.start()
    with pytest.raises(Aborted, match="not run again"):
        call.result(120)
    assert runs(box) == 1
    box.output("touch go")
    assert (box.run(GATED).exit_code, runs(box)) == (3, 2)


def signal_and_wait(pid: int) -> None:
    os.kill(pid, signal.SIGKILL)
    wait_for(lambda: not processes.command_line(pid))


def test_a_shutdown_that_stops_the_sandbox_ends_the_call(own_server, box, pool):
    call = begin(pool, box)
    own_server.end()
    own_server.start()
    # A command that SIGTERM ends in time still gives its result.
    with contextlib.suppress(Aborted):
        assert call.result(120).exit_code is None
    assert runs(box) == 1


def test_a_command_that_was_answered_or_given_up_runs_again_after_a_crash(own_server, box):
    impatient = Box(own_server.client(http_timeout_seconds=3).sandbox, box.name)
    with pytest.raises(requests.ReadTimeout):
        impatient.run(GATED)
    wait_for(lambda: runs(box) == 1 and not recorded(own_server))
    box.output("touch go")
    for count in (2, 3):
        assert box.run(GATED).exit_code == 3
        own_server.crash_and_restart()
        assert runs(box) == count
