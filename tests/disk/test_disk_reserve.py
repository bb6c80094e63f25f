"""The free space that Arenite keeps for itself, whatever the sandboxes' limits add up to."""

from collections.abc import Iterator

import pytest

from harness import Nap, wait_for
from harness.disks import (
    FILL,
    MIB,
    ROOT,
    USER,
    DiskHost,
    Sandbox,
    assert_killed,
    error_of,
    listed,
    outcome,
)
from harness.server import Server

# Slow enough that a reserve of a few dozen MiB is many looks deep, even on a busy machine.
STEADY_WRITER = """
import time
with open("big", "wb", buffering=0) as file:
    for _ in range(1000):
        file.write(bytes(1 << 20))
        time.sleep(0.02)
"""


@pytest.fixture(params=[(ROOT, "ext4"), (USER, "ext4"), (ROOT, "btrfs")], ids=lambda p: f"{p[0].name}-{p[1]}")
def machine(request: pytest.FixtureRequest) -> Iterator[DiskHost]:
    with DiskHost(*request.param, size=1024 * MIB) as host:
        yield host


def refusals_to_copy(server: Server, source: Sandbox) -> list[tuple[str, str]]:
    calls = [
        (f"sandboxes/{source.name}/snapshots", {"name": "late"}),
        (f"sandboxes/{source.name}/fork", {"count": 1}),
    ]
    return [error_of(server, "POST", *call) for call in calls]


@pytest.mark.parametrize("options", ["", "--disk 2G"])
@pytest.mark.one_example
def test_a_writer_is_killed_at_the_reserve_and_an_idle_sandbox_is_not(machine, options):
    with Server(machine, "--disk-reserve", "200M") as server:
        writer, idle, nap = Sandbox.create(server, *options.split()), Sandbox.create(server), Nap()
        idle.output("head -c 5M /dev/urandom > earlier")
        idle.detach(*nap.command.split())
        with machine.filled(leaving=230 * MIB):
            assert_killed(writer.report("python3", "-c", STEADY_WRITER))
            assert machine.free() > 50 * MIB
            assert (writer.output("echo ok"), nap.count()) == ("ok\n", 1)
            writer.do("rm")
        wait_for(lambda: server.call("create").returncode == 0, "room")


def test_below_the_reserve_nothing_is_made_but_all_can_be_listed_and_deleted(machine):
    with Server(machine) as server:
        source, doomed, nap = Sandbox.create(server), Sandbox.create(server), Nap()
        source.detach(*nap.command.split())
        snapshot = source.snapshot()
        with machine.filled(leaving=130 * MIB):
            Sandbox.create(server).do("rm")
        with machine.filled(leaving=60 * MIB):
            for code, message in [
                error_of(server, "POST", "sandboxes", {}),
                *refusals_to_copy(server, source),
            ]:
                assert (code, "reserve" in message) == ("RESOURCE_EXHAUSTED", True), message
            assert set(listed(server)) == {source.name, doomed.name}
            assert listed(server, "snapshot") == [snapshot]
            doomed.do("rm")
            server.output("snapshot", "rm", snapshot)
            server.crash_and_restart()
            assert (source.output("sleep 1; echo ok"), nap.count()) == ("ok\n", 1)
        wait_for(lambda: source.report("sh", "-c", "echo > probe")["exit_code"] == 0, "room")
        assert outcome(source.fork().python(FILL, "file", MIB)) == (MIB, "ok")


def test_a_snapshot_that_would_not_fit_is_refused_and_leaves_nothing():
    with DiskHost(USER) as host, Server(host, "--disk-reserve", "30M") as server:
        source = Sandbox.create(server)
        source.output("head -c 80M /dev/urandom > big")
        with host.filled(leaving=50 * MIB):
            assert [code for code, _ in refusals_to_copy(server, source)] == ["RESOURCE_EXHAUSTED"] * 2
            wait_for(lambda: host.free() > 45 * MIB, "the space to return")
            assert (listed(server, "snapshot"), listed(server)) == ([], [source.name])
            assert source.output("echo ok") == "ok\n"


def test_forks_that_cannot_all_be_made_are_not_made_at_all():
    with DiskHost(USER, inodes=4096) as host, Server(host) as server:
        source = Sandbox.create(server)
        assert error_of(server, "POST", f"sandboxes/{source.name}/fork", {"count": 1000})[0] == (
            "RESOURCE_EXHAUSTED"
        )
        assert listed(server) == [source.name]
        wait_for(lambda: len(list(host.seen(host.data_dir).glob("sandboxes/*"))) == 1)
        assert source.fork().output("echo ok") == "ok\n"


def test_a_run_is_stopped_before_the_disk_is_full(machine):
    machine.output("--", "true")
    with machine.filled(leaving=130 * MIB):
        report = machine.report("--timeout", "100s", "-c", STEADY_WRITER)
        assert_killed(report)
        wait_for(lambda: not machine.scratch_folders())
