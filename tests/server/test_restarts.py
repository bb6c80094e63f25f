import hashlib
import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import Nap, sized, wait_for
from harness.box import Box, seconds

# Prints a line when the first output has come, and at the end a digest of all of it.
FOLLOW = """
import hashlib, sys
from databricks.sdk import WorkspaceClient
process = WorkspaceClient().sandbox.execute_command(sys.argv[1], "sh", args=["-c", sys.argv[2]], text=False)
first = process.stdout.read1()
print(flush=True)
print(hashlib.sha256(first + process.stdout.read()).hexdigest(), process.wait())
"""

COUNT_ON = (
    "i=0; until [ -e go ]; do seq $((i + 1)) $((i + 500)); i=$((i + 500)); sleep 0.01; done; echo $i > last"
)


def counted_to(box: Box) -> bytes:
    return "".join(f"{number}\n" for number in range(1, int(box.output("cat last")) + 1)).encode()


@pytest.mark.also_on("native-user", "process-user", "gvisor-root", "docker-user")
def test_a_new_server_adopts_busy_sandboxes_on_every_back_end(any_server):
    api, nap = any_server.client().sandbox, Nap()
    boxes = [Box.create(api) for _ in range(3)]
    ids = [any_server.output("exec", "-d", box.id, "--", *nap.command.split()).strip() for box in boxes]
    stopped = Box.create(api)
    stopped.output("echo kept > note")
    api.stop_sandbox(stopped.name)
    before, token = list(api.list_sandboxes()), any_server.token
    any_server.crash_and_restart()
    assert (list(api.list_sandboxes()), any_server.token, nap.count()) == (before, token, 3)
    assert [api.list_commands(box.name).commands[0].command_id for box in boxes] == ids
    assert stopped.output("cat note") == "kept\n"
    for box in boxes:
        api.delete_sandbox(box.name)
    assert not nap.count()


def test_a_streaming_client_carries_on_with_no_byte_lost_or_repeated(own_server):
    box = Box.create(own_server.client().sandbox)
    program = [sys.executable, "-c", FOLLOW, box.name, COUNT_ON]
    with own_server.host.start(program, own_server.env, stdout=subprocess.PIPE, text=True) as client:
        assert client.stdout.readline() == "\n"
        own_server.crash_and_restart()
        box.output("touch go")
        printed = client.communicate(timeout=120)[0]
    assert printed == f"{hashlib.sha256(counted_to(box)).hexdigest()} 0\n"


def test_exec_carries_on_too_in_both_directions(own_server):
    box = Box.create(own_server.client().sandbox)
    script = f"{COUNT_ON}; read code; exit $code"
    with own_server.host.running(
        ["exec", "-i", box.id, "--", "sh", "-c", script], stdin=subprocess.PIPE
    ) as client:
        first = os.read(client.stdout.fileno(), 10)
        own_server.crash_and_restart()
        box.output("touch go")
        rest, errors = client.communicate(b"7\n", timeout=120)
    assert (client.returncode, errors, first + rest == counted_to(box)) == (7, b"", True)


def test_a_timeout_is_kept_while_no_server_runs(own_server):
    box, nap = Box.create(own_server.client().sandbox), Nap()
    own_server.output("exec", "-d", "--timeout", "6s", box.id, "--", *nap.command.split())
    assert nap.count() == 1
    own_server.end(signal.SIGKILL)
    wait_for(lambda: not nap.count())


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_stops_the_sandboxes_and_keeps_their_homes(own_server, number):
    box, nap = Box.create(own_server.client().sandbox), Nap()
    box.output(f"echo kept > note; {nap} &")
    wait_for(nap.count)
    assert own_server.end(number) == 0
    assert not nap.count()
    wait_for(lambda: not own_server.host.leftovers())
    own_server.start()
    assert (box.state(), box.output("cat note")) == ("STOPPED", "kept\n")


def test_with_keep_running_they_stay_as_they_are_even_paused(own_server):
    own_server.end()
    own_server.start("--keep-running")
    api, nap = own_server.client().sandbox, Nap()
    running, paused = Box.create(api), Box.create(api)
    for box in (running, paused):
        box.output(f"{nap} &")
    wait_for(lambda: nap.count() == 2)
    own_server.output("pause", paused.id)
    assert own_server.end() == 0
    own_server.start()
    assert (own_server.state(running.id), own_server.state(paused.id), nap.count()) == (
        "running",
        "paused",
        2,
    )
    own_server.output("resume", paused.id)
    assert paused.output("echo ok") == "ok\n"


def test_an_idle_timeout_survives_a_restart(own_server):
    box = Box.create(own_server.client().sandbox, inactivity_timeout=seconds(3))
    own_server.crash_and_restart()
    wait_for(lambda: box.state() == "STOPPED")


@pytest.mark.parametrize("server_is_up", [True, False])
def test_a_sandbox_whose_agent_is_killed_ends_up_stopped_with_its_home(own_server, server_is_up):
    box = Box.create(own_server.client().sandbox)
    box.output("echo kept > note")
    agent = own_server.host.agent(own_server.json("GET", f"/arenite/v1/sandboxes/{box.id}")["id"])
    if not server_is_up:
        own_server.end(signal.SIGKILL)
    os.kill(agent, signal.SIGKILL)
    if not server_is_up:
        own_server.start()
    wait_for(lambda: box.state() == "STOPPED")
    assert box.output("cat note") == "kept\n"


def test_a_crash_among_creates_and_deletes_keeps_every_answer_true(own_server):
    known: dict[str, bool | None] = {}

    def churn(worker: str) -> None:
        try:
            for number in range(10_000):
                name = f"{worker}-{number}"
                known[name] = None
                own_server.json("POST", "/api/2.0/sandboxes", {}, sandbox_id=name)
                if number % 4:
                    own_server.json("DELETE", f"/api/2.0/sandboxes/{name}")
                known[name] = not number % 4
        except OSError:
            pass

    for round in range(sized(2, 4)):
        with ThreadPoolExecutor() as pool:
            workers = [pool.submit(churn, f"w{round}{letter}") for letter in "abc"]
            wait_for(lambda round=round: len(known) > 15 * (round + 1))
            own_server.end(signal.SIGKILL)
        assert [worker.result() for worker in workers] == [None] * 3
        own_server.start()
    listed = {found["name"]: found for found in own_server.json("GET", "/arenite/v1/sandboxes")["sandboxes"]}
    assert all(exists is None or exists == (name in listed) for name, exists in known.items())
    assert {found["state"] for found in listed.values()} == {"running"}
    folders = {folder.name for folder in own_server.host.data_dir.glob("sandboxes/*")}
    assert folders == {found["id"] for found in listed.values()}
    own_server.output("rm", *listed)
    own_server.end()
    wait_for(lambda: not own_server.host.leftovers())
