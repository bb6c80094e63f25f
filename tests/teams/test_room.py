"""The server refuses new work before the machine runs out, and plain HTTP beyond loopback."""

import contextlib

import pytest

from harness import Host, Variant, binary, need, wait_for
from harness.teams import SANDBOXES, create, exhausted, names, sh, team_server


def with_descriptors(count: int):
    return team_server("--pool", "0", wrapper=(need("prlimit"), f"--nofile={count}"))


def test_below_the_memory_reserve_nothing_starts_but_all_else_works():
    with team_server("--keep-running") as server:
        create(server, "running"), create(server, "stopped")
        server.output("stop", "stopped")
        server.end()
        server.start("--memory-reserve", "1000000G")
        for route in (SANDBOXES, "/api/2.0/sandboxes/stopped/start", f"{SANDBOXES}/running/fork"):
            assert "free memory is down to its reserve" in exhausted(server, "POST", route, {})
        assert (names(server), sh(server, "running", "echo a")) == (["running", "stopped"], "a\n")
        server.output("stop", "running")
        server.output("rm", "running", "stopped")
        assert names(server) == []
        wait_for(lambda: not server.host.cgroups(), "no sandbox to be kept ready", timeout=10)


def test_near_the_limit_of_descriptors_nothing_is_made_but_commands_and_deletes_work():
    with with_descriptors(128) as server:
        made = 0
        while (answer := server.request("POST", SANDBOXES, {"name": f"s{made}"}))[0] == 200:
            made += 1
            assert made < 128
        assert (
            b"RESOURCE_EXHAUSTED" in answer[2] and b"near its limit of 128 file descriptors" in answer[2]
        ), answer
        assert len(names(server)) == made > 2 and sh(server, "s0", "echo a") == "a\n"
        server.output("stop", "s0")
        server.output("rm", "s0", "s1", "s2")
        create(server)


def test_a_connection_too_many_is_told_so_and_those_that_are_open_work_on():
    def ask(connection, method: str, route: str) -> tuple[int, bytes]:
        connection.request(method, route, headers={"Authorization": f"Bearer {server.token}"})
        response = connection.getresponse()
        return response.status, response.read()

    def is_admitted() -> bool:
        connection = stack.enter_context(contextlib.closing(server.connection()))
        admitted = ask(connection, "GET", "/healthz")[0] == 200
        held.extend([connection] * admitted)
        return admitted

    with with_descriptors(128) as server:
        create(server, "box")
        with contextlib.ExitStack() as stack:
            held: list = []
            while len(held) < 32:
                wait_for(is_admitted, "a place", timeout=10)
            status, headers, why = server.request("GET", SANDBOXES)
            assert (status, headers["Retry-After"]) == (503, "1") and b"has 32 connections" in why
            assert ask(held[0], "DELETE", "/api/2.0/sandboxes/box")[0] == 200
        wait_for(lambda: server.request("GET", "/healthz")[0] == 200)
        assert names(server) == []


@pytest.mark.parametrize("address", ["0.0.0.0:7457", "[::]:7457", "192.0.2.1:7457"])
def test_listening_beyond_loopback_needs_tls_or_a_proxy(address):
    def serve(*options: str):
        script = f'{need("ip")} address add 192.0.2.1/32 dev lo; exec "$@"'
        words = [binary(), "serve", "--pool", "0", "--data-dir", host.data_dir, *options, "--", "true"]
        return host.outside(["sh", "-ec", script, "sh", *words], loopback_only=True)

    with Host(Variant.of_caller()) as host:
        refused = serve("--listen", address)
        assert refused.returncode == 125 and f"listening on {address}, beyond loopback" in refused.stderr
        assert "--tls-name" in refused.stderr and "--behind-proxy" in refused.stderr
        for guard in (["--tls-name", "lab"], ["--behind-proxy"]):
            done = serve("--listen", address, *guard)
            assert done.returncode == 0, done.stderr
        (host.data_dir / "arenite.toml").write_text(f'listen = "{address}"')
        refused = host.call(["serve"], loopback_only=True, timeout=30)
        assert refused.returncode == 125 and "beyond loopback" in refused.stderr
