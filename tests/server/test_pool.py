"""The sandboxes that a server starts before anyone asks."""

import os
import signal
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from harness import Ability, Host, Variant, need, processes, wait_for
from harness.concave_sdk import Concave
from harness.e2b_sdk import E2b
from harness.images import busybox, file, layer, layers, store
from harness.server import USUAL_POOL, Server, fresh_name
from harness.teams import Member

SANDBOXES = "/arenite/v1/sandboxes"
MIB = 1 << 20


@pytest.fixture
def machine() -> Iterator[Host]:
    with Host(Variant.of_caller()) as host:
        yield host


@pytest.fixture
def small(machine: Host) -> Iterator[Server]:
    with Server(machine, "--pool", "1") as server:
        yield server


def spares(server: Server, count: int = 1) -> set[str]:
    """Their ids, once there are that many and each has an agent."""

    def started() -> set[str] | None:
        ids = {folder.name for folder in server.host.pool_folders()}
        return ids if len(ids) == count and all(map(server.host.agent, ids)) else None

    return wait_for(started, f"{count} spares")


def create(server: Server, **fields) -> str:
    return server.json("POST", SANDBOXES, {"name": fresh_name(), **fields})["name"]


def details(server: Server, name: str) -> dict:
    return server.json("GET", f"{SANDBOXES}/{name}")


def sh(server: Server, name: str, script: str) -> str:
    return server.output("exec", name, "--", "sh", "-ec", script)


def claim(server: Server, make: Callable[[], str], count: int = 1) -> str:
    """Calls `make` until it gives a sandbox whose agent was running before. The first two of a new
    kind never are, and nothing outside shows the very moment from which a spare is on offer."""

    def attempt() -> str | None:
        ready = {(spare, server.host.agent(spare)) for spare in spares(server, count)}
        made = details(server, make())
        return made["name"] if (made["id"], server.host.agent(made["id"])) in ready else None

    return wait_for(attempt, "a create to take a spare")


def test_a_claimed_sandbox_is_its_creators_through_adoption_and_a_stop(small):
    name = claim(small, lambda: create(small, user="user", envs={"WORD": "mine"}))
    before, look = details(small, name), "echo $(id -un) $WORD $PWD $(cat note /tmp/note) $(stat -c %U .)"
    assert name.startswith("box-") and small.json("GET", f"/api/2.0/sandboxes/{name}")["name"].endswith(name)
    sh(small, name, "echo home > note; echo tmp > /tmp/note")
    assert (small.host.data_dir / "sandboxes" / before["id"] / "home/note").read_text() == "home\n"
    small.crash_and_restart()
    assert sh(small, name, look) == "user mine /home/user home tmp user\n"
    small.output("stop", name)
    assert sh(small, name, look) == "user mine /home/user home tmp user\n"
    assert details(small, name)["id"] == before["id"]


def test_a_claimed_sandbox_knows_its_own_id_through_each_sdk(small):
    with E2b(small) as e2b, Concave(small) as concave:
        for variable, make in [
            ("E2B_SANDBOX_ID", lambda: e2b.create().sandbox_id),
            ("CONCAVE_SANDBOX_ID", lambda: concave.create().id),
        ]:
            name = claim(small, make)
            for _ in range(2):
                assert sh(small, name, f"echo ${variable} $(id -un)") == f"{name} user\n"
                small.output("stop", name)


def test_a_claimed_sandbox_has_the_limits_that_were_asked_for(small):
    need(small.host.can(Ability.LIMITS), "cgroups")
    roomy = claim(small, lambda: create(small))
    tight = claim(small, lambda: create(small, memory_bytes=32 * MIB, cpus=1, pids=16))
    assert sh(small, tight, "nproc") == "1\n"
    for script, words in [
        ("head -c 64M /dev/zero | tail -c 64M >/dev/null", "memory"),
        ("for i in $(seq 32); do sleep 300 >/dev/null 2>&1 & done", "fork"),
    ]:
        assert sh(small, roomy, script) == ""
        refused = small.call("exec", tight, "--", "sh", "-ec", script)
        assert refused.returncode != 0 and words in refused.stderr, refused.stderr


def test_no_sandbox_is_given_out_twice(small):
    ids = set()
    for _ in range(3):
        name = claim(small, lambda: create(small))
        ids.add(details(small, name)["id"])
        assert sh(small, name, "find . /tmp /dev/shm -name used; touch used /tmp/used /dev/shm/used") == ""
        small.output("rm", name)
    assert len(ids) == 3 and not ids & spares(small)


def test_spares_are_not_listed_and_cannot_be_reached(own_server):
    for spare in spares(own_server, USUAL_POOL):
        assert own_server.request("GET", f"{SANDBOXES}/{spare}")[0] == 404
        assert own_server.request("GET", f"/sandboxes/{spare}")[0] == 404
    assert own_server.json("GET", SANDBOXES)["sandboxes"] == []
    assert "audit" not in own_server.log.read_text()


def test_the_pool_follows_what_is_asked_for(machine):
    with Server(machine, "--pool", "2") as server:
        first = spares(server, 2)
        asked = [details(server, create(server, user="user"))["id"] for _ in range(2)]
        wait_for(lambda: not first & spares(server, 2), "the spares of the usual kind to go")
        assert not first & set(asked) and not any(map(machine.agent, first))
        assert sh(server, claim(server, lambda: create(server, user="user"), 2), "id -un") == "user\n"


def test_the_pool_grows_after_a_burst_and_serves_the_next_one(machine):
    def burst() -> set[str]:
        with ThreadPoolExecutor(2 * USUAL_POOL) as threads:
            names = list(threads.map(lambda _: create(server), range(2 * USUAL_POOL)))
        return {details(server, name)["id"] for name in names}

    with Server(machine, "--pool", "auto") as server:
        spares(server, USUAL_POOL)
        burst()
        ready = spares(server, 2 * USUAL_POOL)
        # The last may not be on offer yet.
        assert len(burst() & ready) > USUAL_POOL


def test_a_spare_goes_only_to_the_workspace_that_it_was_made_for(small):
    red = Member(small)
    owners = spares(small)
    assert details(red, create(red))["id"] not in owners
    claim(red, lambda: create(red))
    reds = spares(small)
    assert details(small, create(small))["id"] not in reds


def test_spares_of_an_image_follow_its_name_and_go_with_its_layers(machine):
    def version(word: str) -> None:
        store(machine, "app", busybox(layer(file("version", word))))

    version("first")
    with Server(machine, "--pool", "1") as server:
        assert sh(server, claim(server, lambda: create(server, image="app")), "cat /version") == "first"
        spares(server)
        version("second")
        assert sh(server, create(server, image="app"), "cat /version") == "second"
        assert sh(server, claim(server, lambda: create(server, image="app")), "cat /version") == "second"
        spares(server)
        server.delete_all()
        server.output("image", "rm", "app")
        wait_for(lambda: not layers(machine), "the layers to go")
        wait_for(lambda: not machine.pool_folders(), "the spare to go")


def test_a_spare_of_a_snapshot_has_its_files_and_keeps_its_own_through_a_stop(small):
    source = create(small)
    sh(small, source, "echo saved > note")
    small.output("snapshot", "create", source, "saved")
    name = claim(small, lambda: create(small, snapshot="saved"))
    sh(small, name, "echo added >> note")
    small.output("stop", name)
    assert sh(small, name, "cat note") == "saved\nadded\n"
    assert sh(small, create(small, snapshot="saved"), "cat note") == "saved\n"


def test_a_spare_has_a_route_only_if_its_creator_wants_a_network(small):
    for network, routes in [({"public": True}, "1\n"), ({"public": False}, "0\n")]:
        name = claim(small, lambda network=network: create(small, network=network))
        assert sh(small, name, "tail -n +2 /proc/net/route | wc -l") == routes


def test_spares_give_way_when_descriptors_run_short(machine):
    with Server(machine, "--pool", "4", wrapper=(need("prlimit"), "--nofile=96")) as server:
        spares(server, 4)
        made = 0
        while (answer := server.request("POST", SANDBOXES, {}))[0] == 200:
            made += 1
            assert made < 96
        assert b"file descriptors" in answer[2] and machine.pool_folders() == []
        assert made > 4


def test_a_spare_whose_record_was_stored_just_before_a_crash_is_adopted(small):
    name = claim(small, lambda: create(small))
    sh(small, name, "echo running > /dev/shm/note")
    spare = details(small, name)["id"]
    small.end(signal.SIGKILL)
    Path.rename(small.host.data_dir / "sandboxes" / spare, small.host.data_dir / "pool" / spare)
    small.start()
    assert sh(small, name, "cat /dev/shm/note") == "running\n"


def test_a_sandbox_with_a_disk_limit_of_its_own_takes_no_spare(small):
    claim(small, lambda: create(small))
    ready = spares(small)
    assert details(small, create(small, disk_bytes=64 * MIB))["id"] not in ready
    assert spares(small) == ready


def test_a_create_that_meets_a_dead_spare_succeeds(small):
    def attempt() -> str | None:
        (spare,) = spares(small)
        agent = small.host.agent(spare)
        os.kill(agent, signal.SIGKILL)
        wait_for(lambda: not processes.command_line(agent))
        made = details(small, create(small))
        return made["name"] if made["id"] == spare else None

    assert sh(small, wait_for(attempt), "echo kept > note; cat note") == "kept\n"
    claim(small, lambda: create(small))
    small.delete_all()
    assert small.host.cgroups() == []


def test_with_a_pool_of_none_nothing_is_started_in_advance(machine):
    with Server(machine, "--pool", "0") as server:
        for _ in range(2):
            name = create(server)
            assert sh(server, name, "echo ok") == "ok\n"
            server.output("rm", name)
            assert (machine.pool_folders(), machine.cgroups()) == ([], [])
    for wrong in ("257", "many"):
        done = machine.call(["serve", "--listen", "0", "--pool", wrong])
        assert done.returncode == 125 and "from 0 to 256" in done.stderr, done.stderr


@pytest.mark.parametrize("options", [[], ["--keep-running"]], ids=["stopping", "keeping"])
def test_a_server_that_stops_leaves_no_spare(machine, options):
    with Server(machine, *options) as server:
        spares(server, USUAL_POOL)
    assert (machine.pool_folders(), machine.cgroups()) == ([], [])
    wait_for(lambda: not machine.leftovers())


def test_the_next_server_clears_the_spares_of_one_that_crashed(own_server):
    host, old = own_server.host, spares(own_server, USUAL_POOL)
    assert set(host.leftovers()) == {"processes"}
    own_server.end(signal.SIGKILL)
    assert {"spares", "mounts"} <= set(host.leftovers())
    own_server.start()
    assert not old & spares(own_server, USUAL_POOL) and not any(map(host.agent, old))
    assert (host.cgroups(), own_server.end()) == ([], 0)
    wait_for(lambda: not host.leftovers())
