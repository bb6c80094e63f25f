"""The server mends what it can by itself, and tells the truth about the rest."""

import contextlib
import datetime
import json
import os
import signal
import subprocess
from collections.abc import Iterator

import pytest

from harness import Host, Nap, Variant, need, processes, variant, wait_for
from harness.basics import IS_ROOT
from harness.box import Box
from harness.e2b_sdk import E2b
from harness.images import busybox, store
from harness.server import Server
from harness.teams import SANDBOXES, complaint, create, error, names, sh


def launchers(server: Server) -> set[int]:
    parent = f"PPid:\t{server.process.pid}\n"
    children = [pid for pid in processes.pids() if parent in processes.read(pid, "status")]
    return {pid for pid in children if processes.command_line(pid) == "arenite-launch"}


def health(server: Server) -> tuple[int, str]:
    status, _, body = server.request("GET", "/healthz")
    return status, body.decode()


@contextlib.contextmanager
def failing(server: Server, calls: str) -> Iterator[None]:
    """Meanwhile, those system calls of the server fail with EIO."""
    options = ["-fo", "/dev/null", "-e", f"trace={calls}", "-e", f"inject={calls}:error=EIO"]
    strace = [need("strace"), *options, "-p", str(server.process.pid)]
    with subprocess.Popen(strace, stderr=subprocess.PIPE, text=True) as tracer:
        try:
            assert "attached" in tracer.stderr.readline()
            yield
        finally:
            tracer.terminate()


@pytest.fixture
def poolless() -> Iterator[Server]:
    with Host(Variant.of_caller()) as host, Server(host, "--pool", "0") as server:
        yield server


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGSTOP])
def test_dead_launchers_are_replaced(poolless, number):
    old = create(poolless)["name"]
    for _ in range(2):
        dead = launchers(poolless)
        assert dead
        for pid in dead:
            os.kill(pid, number)
        wait_for(lambda dead=dead: all(processes.read(pid, "stat").split()[2] in "TZ" for pid in dead))
        assert sh(poolless, create(poolless)["name"], "echo new") == "new\n"
        assert health(poolless) == (200, "ok\n") and not dead & launchers(poolless)
    assert sh(poolless, old, "echo old") == "old\n"


def test_health_fails_while_no_launcher_can_be_started(poolless):
    assert health(poolless)[0] == 200
    with failing(poolless, "socketpair"):
        for pid in launchers(poolless):
            os.kill(pid, signal.SIGKILL)
        wait_for(lambda: health(poolless)[0] == 503)
        assert "cannot start a launcher process" in health(poolless)[1]
    assert health(poolless)[0] == 200


def test_a_sync_that_fails_in_the_background_shows_until_the_records_are_written_again(poolless):
    with failing(poolless, "fsync,fdatasync"):
        name = create(poolless)["name"]
        wait_for(lambda: "cannot write the sandboxes' records" in poolless.log.read_text())
        status, why = health(poolless)
        assert status == 503 and "records" in why
        assert "records" in error(poolless, "POST", SANDBOXES, {})[1]
    wait_for(lambda: health(poolless)[0] == 200)
    poolless.crash_and_restart()
    assert names(poolless) == [name]


def test_a_delete_that_fails_is_listed_with_its_cause_and_tried_again(poolless):
    need(IS_ROOT, "root, to make a file immutable")
    made = create(poolless, "stuck")
    sh(poolless, "stuck", "touch note")
    note = poolless.host.data_dir / "sandboxes" / made["id"] / "home/note"
    subprocess.run([need("chattr"), "+i", note], check=True)
    try:
        assert "cannot delete" in complaint(poolless, "rm", "stuck")
        for _ in range(2):
            (listed,) = json.loads(poolless.output("ls", "--json"))
            assert listed["state"] == "deleting" and "cannot delete" in listed["error"]
            assert "stuck: cannot delete" in poolless.call("ls").stderr
            poolless.crash_and_restart()
    finally:
        subprocess.run(["chattr", "-i", note], check=True)
    wait_for(lambda: not names(poolless))
    assert sh(poolless, create(poolless, "stuck")["name"], "ls") == ""


def test_every_deadline_that_deletes_is_shown_and_a_fork_gets_no_clients_timeout(server, e2b):
    def seconds_left(name: str) -> float | None:
        time = server.json("GET", f"{SANDBOXES}/{name}")["expire_time"]
        return (
            time
            and (datetime.datetime.fromisoformat(time) - datetime.datetime.now(datetime.UTC)).total_seconds()
        )

    source = e2b.create(timeout=1000)
    assert 900 < seconds_left(source.sandbox_id) <= 1000
    row = next(line for line in server.output("ls").splitlines() if source.sandbox_id in line)
    assert row.split()[5] == "16m"
    assert seconds_left(server.output("fork", source.sandbox_id).strip()) is None
    assert 900 < seconds_left(server.output("fork", create(server, lifetime="1000s")["name"]).strip()) <= 1000

    _, pausing = e2b.raw("POST", "/sandboxes", {"timeout": 1000, "autoPause": True})
    assert seconds_left(pausing["sandboxID"]) is None
    body = {"timeout": 1000, "autoPause": True, "pausedRetentionSeconds": 1000}
    retained = e2b.raw("POST", "/sandboxes", body)[1]["sandboxID"]
    assert 1900 < seconds_left(retained) <= 2000
    server.output("pause", retained)
    assert 900 < seconds_left(retained) <= 1000


@pytest.mark.parametrize("name", ["native-root", "native-user"])
def test_only_limits_that_are_enforced_are_shown_or_taken_as_a_quota(name):
    with Host(variant(name)) as host, Server(host, "--pool", "0") as server, E2b(server) as e2b:
        made, api = create(server), server.client().sandbox
        compute = api.get_sandbox(Box.create(api).name).spec.compute
        shown = [made["memory_bytes"], made["pids"], compute.memory_mib, e2b.create().get_info().memory_mb]
        quota = server.call("workspace", "set", "red", "--memory", "256M")
        if host.has_cgroups:
            assert (shown, quota.returncode) == ([8 << 30, 4096, 8192, 8192], 0)
        else:
            machine = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") >> 20
            assert shown == [None, None, None, machine] and made["cpus"] is compute.cpu is None
            assert quota.returncode == 125 and "a quota of memory cannot be enforced" in quota.stderr
        server.output("workspace", "set", "red", "--sandboxes", "2", "--disk", "1G", "--memory", "0")


@contextlib.contextmanager
def with_template(start: str, ready: str) -> Iterator[Server]:
    with Host(Variant.of_caller()) as host:
        store(host, "app", busybox(Labels={"arenite.start": start, "arenite.ready": ready}))
        with Server(host) as server:
            yield server


def test_a_start_command_runs_at_every_start_whoever_asks():
    start = "sleep 0.1; echo started >> /log; touch /dev/shm/ready; exec sleep 600"
    with with_template(start, "test -e /dev/shm/ready") as server:

        def starts(name: str) -> int:
            return server.output("exec", name, "--", "cat", "/log").count("started")

        server.output("create", "box", "--image", "app")
        assert starts("box") == 1
        server.output("stop", "box")
        server.output("start", "box")
        assert starts("box") == 2
        server.output("stop", "box")
        assert starts("box") == 3
        assert starts(server.output("fork", "box").strip()) == 4
        server.output("pause", "box")
        server.output("resume", "box")
        server.crash_and_restart()
        assert starts("box") == 3
        idle = create(server, image="app", idle_timeout="0.2s")["name"]
        wait_for(lambda: server.state(idle) == "stopped")


def test_a_sandbox_whose_start_command_breaks_can_still_be_reached_and_one_that_hangs_deleted():
    nap = Nap()
    start = f"test ! -e /broken && touch /dev/shm/up && exec {nap}"
    with with_template(start, "test -e /dev/shm/up -a ! -e /hangs") as server:
        server.output("create", "box", "--image", "app")
        sh(server, "box", "touch /broken")
        server.output("stop", "box")
        assert "start command failed with exit code 1" in complaint(server, "start", "box")
        sh(server, "box", "mv /broken /hangs")
        server.output("stop", "box")
        with server.host.running(["start", "box"]) as starting:
            wait_for(nap.count)
            server.output("rm", "box")
            assert b"stopped before it was ready" in starting.communicate()[1]


def test_a_connection_outlives_a_refusal_that_comes_before_the_body(server):
    with contextlib.closing(server.connection()) as connection:
        for _ in range(3):
            connection.putrequest("POST", "/sandboxes/missing/connect")
            connection.putheader("X-API-Key", server.token)
            connection.putheader("Content-Length", "2")
            connection.endheaders()
            response = connection.getresponse()
            assert (response.status, response.will_close) == (404, False) and response.read()
            connection.send(b"{}")
