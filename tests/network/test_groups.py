"""The sandboxes of a group reach each other by name, and nobody else reaches them."""

import json
import signal

import pytest

from harness import Host, sized, wait_for
from harness.groups import (
    LOOPBACK_PORT,
    OPEN_PORT,
    REFUSED,
    UNKNOWN,
    greetings,
    members,
    reached,
    start_greeter,
)
from harness.internet import GREETING, Port
from harness.server import Server
from harness.teams import SANDBOXES, Member, complaint, create, error, names

NO_NETWORK = {"public": False}

# Sends more than every buffer on the way holds, closes its half, and compares what comes back.
BULK = f"""
import random, socket, sys, threading
data, connection = random.randbytes(int(sys.argv[1])), socket.create_connection(("db", {OPEN_PORT}))
def send():
    connection.sendall(data)
    connection.shutdown(socket.SHUT_WR)
threading.Thread(target=send).start()
stream = connection.makefile("rb")
stream.readline()
print(stream.read() == data)
"""

HOLD = f"""
import socket
stream = socket.create_connection(("db", {OPEN_PORT})).makefile()
print(stream.readline(), end="", flush=True)
try:
    stream.read()
except ConnectionResetError:
    pass
"""


@pytest.fixture
def team(server):
    member = Member(server)
    yield member
    member.delete_all()


@pytest.mark.containment
def test_members_reach_each_other_and_others_do_not_with_no_outside_network(any_machine, internet):
    with Host(any_machine.variant, internet.machine) as host, Server(host, "--net", "none") as server:
        for name, group in [("db", "shop"), ("web", "shop"), ("stranger", "other")]:
            server.output("create", name, "--group", group, "--net", "none")
        # Both listen on the port that the other calls.
        start_greeter(server, "db")
        start_greeter(server, "web")
        db, web = (members(server, "shop")[name]["address"] for name in ("db", "web"))

        targets = ["db", "DB.", db, "web", f"db:{LOOPBACK_PORT}", "stranger", "example.com"]
        assert greetings(server, "web", *targets) == [
            *[f"db {web}"] * 3,
            "web 192.0.0.2",
            REFUSED,
            UNKNOWN,
            UNKNOWN,
        ]
        assert greetings(server, "db", "web") == [f"web {db}"]
        assert greetings(server, "stranger", "db", db, web) == [UNKNOWN, REFUSED, REFUSED]
        assert server.output("exec", "web", "--", "python3", "-c", BULK, sized(4 << 20, 64 << 20)) == "True\n"
        assert (internet.visits(), internet.questions()) == ([], set())

        # The next server takes over both ends.
        server.crash_and_restart()
        assert reached(server, "web", "db") == ["db"]

        # An open connection ends with its peer, which then keeps its name and its address.
        with host.running(["exec", "web", "--", "python3", "-c", HOLD]) as holder:
            assert holder.stdout.readline() == f"db {web}\n".encode()
            server.output("stop", "db")
            assert holder.wait(20) == 0
        assert reached(server, "web", "db") == [REFUSED]
        refused = server.json("GET", f"{SANDBOXES}/web/network")["refused"]
        assert refused[-1]["reason"] == 'the sandbox "db" is stopped'
        start_greeter(server, "db")
        assert greetings(server, "web", "db", db) == [f"db {web}"] * 2


def test_a_group_belongs_to_its_workspace_and_a_sandbox_with_no_group_reaches_none(server, team):
    rival = Member(server)
    for who, says in [(team, "ours"), (rival, "theirs")]:
        create(who, "db", group="shop")
        create(who, "web", group="shop")
        start_greeter(who, "db", says)
    create(team, "only-ours", group="shop")
    start_greeter(team, "only-ours")
    create(team, "alone")
    address = members(team, "shop")["only-ours"]["address"]

    assert reached(team, "web", "db", "only-ours", address) == ["ours", "only-ours", "only-ours"]
    assert reached(rival, "web", "db", "only-ours", address) == ["theirs", UNKNOWN, REFUSED]
    assert reached(team, "alone", "db", address) == [UNKNOWN, REFUSED]
    assert rival.output("compose", "down", "shop") == "shop\n"
    assert (names(rival), names(team)) == ([], ["alone", "db", "only-ours", "web"])
    (listed,) = json.loads(team.output("compose", "ls", "--json"))
    assert (listed["name"], listed["sandboxes"], listed["running"]) == ("shop", ["db", "only-ours", "web"], 3)
    assert "group not found" in complaint(rival, "compose", "down", "shop")
    assert "invalid group" in complaint(team, "create", "--group", "Not a name")


def test_the_policy_governs_the_outside_and_not_the_group(team, internet):
    create(team, "db", group="shop")
    create(team, "web", group="shop", network={"public": True, "deny": ["db", "198.19.0.0/16"]})
    start_greeter(team, "db")
    site = f"example.com:{Port.GREETS_THEN_ECHOES:d}"
    assert reached(team, "web", "db", site) == ["db", GREETING.split()[0]]
    team.output("net", "web", "--net", "none")
    assert reached(team, "web", "db", site) == ["db", UNKNOWN]
    assert "db" not in internet.questions()

    team.output("pause", "db")
    assert reached(team, "web", "db") == [REFUSED]
    team.output("resume", "db")
    assert reached(team, "web", "db") == ["db"]
    team.output("rm", "db")
    assert reached(team, "web", "db") == [UNKNOWN]


def test_a_fork_and_a_snapshot_leave_the_group(team):
    create(team, "db", group="shop")
    create(team, "web", group="shop")
    start_greeter(team, "db")
    fork = team.output("fork", "web").strip()
    team.output("snapshot", "create", "web", "saved")
    create(team, "outside", snapshot="saved")
    create(team, "inside", snapshot="saved", group="shop")
    assert [reached(team, name, "db") for name in (fork, "outside", "inside")] == [
        [UNKNOWN],
        [UNKNOWN],
        ["db"],
    ]
    assert list(members(team, "shop")) == ["db", "inside", "web"]


def test_a_member_may_be_a_spare_and_outlasts_a_shutdown(fresh_machine):
    with Server(fresh_machine) as server:
        wait_for(lambda: len(fresh_machine.pool_folders()) == 4, "the pool to fill")
        spares = {folder.name for folder in fresh_machine.pool_folders()}
        for name in ("db", "web"):
            assert create(server, name, group="shop", network=NO_NETWORK)["id"] in spares
        start_greeter(server, "db")
        assert reached(server, "web", "db", "example.com") == ["db", UNKNOWN]
        server.end(signal.SIGTERM)
        server.start()
        start_greeter(server, "db")
        assert reached(server, "web", "db") == ["db"]


def test_a_connection_from_a_peer_keeps_a_member_from_being_idle(team):
    for name in ("db", "web", "control"):
        create(team, name, group="shop")
    # In the background, where it does not count as a running command.
    listen = (
        f"import os, socket, time; s = socket.create_server(('', {OPEN_PORT})); os.fork() and os._exit(0); "
    )
    listen += "os.close(1); os.close(2); c = s.accept()[0]; c.send(b'hello\\n'); time.sleep(300)"
    team.output("exec", "db", "--", "python3", "-c", listen)
    env = {"ARENITE_URL": team.url, "ARENITE_TOKEN": team.token}
    with team.host.running(["exec", "web", "--", "python3", "-c", HOLD], env=env) as holder:
        assert holder.stdout.readline() == b"hello\n"
        team.output("update", "db", "--idle-timeout", "100ms")
        team.output("update", "control", "--idle-timeout", "1500ms")
        wait_for(lambda: team.state("control") == "stopped", "the idle sandbox to stop")
        assert team.state("db") == "running"


def test_a_group_that_has_something_of_the_host_is_the_owners_alone(server):
    colleague = Member(server, "default")
    mounts = [{"source": str(server.host.folder()), "destination": "/data"}]
    create(server, "mounted", group="private", mounts=mounts)
    create(server, "beside", group="private")
    create(colleague, "plain", group="open")
    try:
        assert (names(colleague), names(colleague, "groups")) == (["plain"], ["open"])
        assert error(colleague, "POST", SANDBOXES, {"group": "private"})[0] == "PERMISSION_DENIED"
        assert error(colleague, "DELETE", "/arenite/v1/groups/private")[0] == "NOT_FOUND"
        _, message = error(server, "POST", SANDBOXES, {"group": "open", "mounts": mounts})
        assert "create this sandbox as the first of its group" in message
        assert list(members(server, "private")) == ["beside", "mounted"]
    finally:
        server.output("compose", "down", "private", "open")


def test_a_back_end_with_no_network_refuses_a_group(process_machine):
    with Server(process_machine) as server:
        assert "cannot join a group" in complaint(server, "create", "--group", "shop")
        assert names(server) == []
