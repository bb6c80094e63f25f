"""No sandbox can use up the descriptors of the process that carries its connections."""

import contextlib
import os
import socket

import pytest

from harness import need, wait_for
from harness.dns import Type, query
from harness.internet import OTHER, WEB
from harness.server import Server
from harness.teams import Member
from harness.visitor import REFUSED, RESOLVER, in_run, in_sandbox, tally

ATTEMPTS, MOST = 3000, 1024


def limited_to(descriptors: int) -> list[str]:
    return [need("prlimit"), f"--nofile={descriptors}"]


def descriptors_of(server: Server) -> int:
    return len(os.listdir(f"/proc/{server.process.pid}/fd"))


def test_a_run_has_at_most_1024_connections(machine, internet):
    with internet.idle_listener(ATTEMPTS) as listener, in_run(machine, "--net", "public") as inside:
        port = listener.getsockname()[1]
        assert inside.hold_many(ATTEMPTS, WEB, port) == {"ok": MOST, REFUSED: ATTEMPTS - MOST}
        listener.close()
        inside.close_all()
        wait_for(lambda: inside.echo(WEB) == "ok", "room for a new connection")
        assert f"{WEB}:{port}" in inside.leave()


@pytest.mark.only_with_all
def test_connections_that_have_ended_do_not_count(machine):
    with in_run(machine, "--net", "public") as inside:
        assert inside.echo_often(2 * MOST, WEB) == {"ok": 2 * MOST}


def test_a_greedy_sandbox_leaves_room_for_the_api_and_for_others(fresh_machine, internet):
    with (
        Server(fresh_machine, wrapper=limited_to(2048)) as server,
        internet.idle_listener(ATTEMPTS) as listener,
    ):
        name, port = server.output("create").strip(), listener.getsockname()[1]
        before = descriptors_of(server)
        with in_sandbox(fresh_machine, name) as greedy:
            results = greedy.hold_many(2000, WEB, port)
            assert set(results) == {"ok", REFUSED} and 64 <= results["ok"] <= 2048 // 8, results
            assert descriptors_of(server) - before <= 2048 // 8 + 16
            refused = server.json("GET", f"/arenite/v1/sandboxes/{name}/network")["refused"]
            assert tally(refused) == {("tcp", f"{WEB}:{port}"): results[REFUSED]}
            with in_sandbox(fresh_machine, server.output("create").strip()) as modest:
                assert modest.echo("example.com") == "ok"


def test_many_greedy_sandboxes_leave_half_of_the_descriptors(fresh_machine, internet):
    # A pool would take its descriptors at any time.
    with (
        Server(fresh_machine, "--pool", "0", wrapper=limited_to(512)) as server,
        internet.idle_listener(ATTEMPTS) as listener,
    ):
        idle, port = descriptors_of(server), listener.getsockname()[1]
        names = [server.output("create").strip() for _ in range(6)]
        with contextlib.ExitStack() as stack:
            visitors = [stack.enter_context(in_sandbox(fresh_machine, name)) for name in names]
            assert all(visitor.close_all() == "ok" for visitor in visitors)
            before = descriptors_of(server)
            for visitor in visitors:
                assert set(visitor.hold_many(400, WEB, port)) <= {"ok", REFUSED}
            assert 64 <= descriptors_of(server) - before <= 256
            assert server.output("exec", server.output("create").strip(), "--", "echo") == "\n"
        server.output("rm", "-f", *server.output("ls", "-q").split())
        wait_for(lambda: descriptors_of(server) <= idle + 4, "the descriptors to be closed", 20)


def test_the_resolver_cannot_use_them_up_either(fresh_machine, internet):
    with internet.world.entered():
        deaf = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
    with deaf, Server(fresh_machine, wrapper=limited_to(512)) as server:
        deaf.bind((OTHER, 53))
        internet.write_etc("resolv.conf", f"nameserver {OTHER}\n")
        with in_sandbox(fresh_machine, server.output("create").strip()) as greedy:
            for number in range(600):
                greedy.post_datagram(RESOLVER, 53, query(f"{number}.example.com", Type.A).decode("latin-1"))
            assert set(greedy.hold_many(400, RESOLVER, 53)) <= {"ok", REFUSED}
            assert descriptors_of(server) <= 256
            with in_sandbox(fresh_machine, server.output("create").strip()) as modest:
                assert modest.echo("listed.example.net") == "ok"


def test_the_greedy_sandboxes_of_one_workspace_leave_connections_for_another(fresh_machine, internet):
    with (
        Server(fresh_machine, "--pool", "0", wrapper=limited_to(512)) as server,
        internet.idle_listener(ATTEMPTS) as listener,
    ):
        with contextlib.ExitStack() as stack:
            for _ in range(5):
                greedy = stack.enter_context(in_sandbox(fresh_machine, server.output("create").strip()))
                results = greedy.hold_many(40, WEB, listener.getsockname()[1])
            assert set(results) == {REFUSED}
            other = Member(server)
            name = other.output("create").strip()
            connect = f"import socket; socket.create_connection({(WEB, listener.getsockname()[1])}, 20)"
            other.output("exec", name, "--", "python3", "-c", connect)
        other.delete_all()
