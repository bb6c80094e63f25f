"""The network of a server's sandboxes: defaults, the operator's ceiling, changes and restarts."""

import contextlib
import json
import signal
from collections.abc import Iterator

import pytest

from harness import Host, wait_for
from harness.box import Box
from harness.concave_sdk import Concave
from harness.internet import MACHINE, NAME_SERVER, NEIGHBOUR, OTHER, PRIVATE, WEB
from harness.server import Server, fresh_name
from harness.visitor import REFUSED, RESET, UNKNOWN_NAME, Visitor, in_sandbox, outside, tally
from harness.web import PAGE

SANDBOXES = "/arenite/v1/sandboxes"
PUBLIC = {"public": True, "allow": [], "deny": []}
NONE = {**PUBLIC, "public": False}
# A sandbox that has no network may lack a route, or have its connections refused.
NO_WAY_OUT = (REFUSED, "ENETUNREACH")


@contextlib.contextmanager
def sandbox(server: Server, *options: str) -> Iterator[tuple[str, Visitor]]:
    name = server.output("create", *options).strip()
    with in_sandbox(server.host, name) as inside:
        yield name, inside
    server.json("DELETE", f"/api/2.0/sandboxes/{name}")


def network(server: Server, name: str) -> dict:
    return server.json("GET", f"{SANDBOXES}/{name}/network")


def reachable(inside: Visitor) -> set[str]:
    results = {address: inside.echo(address) for address in (WEB, NEIGHBOUR, OTHER, PRIVATE, MACHINE)}
    assert set(results.values()) <= {"ok", *NO_WAY_OUT}, results
    return {address for address, result in results.items() if result == "ok"}


@pytest.mark.one_user
def test_a_sandbox_is_public_by_default_and_its_policy_can_change(any_machine, internet):
    with (
        Host(any_machine.variant, internet.machine) as host,
        Server(host) as server,
        sandbox(server) as (name, inside),
    ):
        assert network(server, name) == {"policy": PUBLIC, "refused": []}
        assert (reachable(inside), inside.echo("example.org")) == ({WEB, NEIGHBOUR, OTHER}, "ok")
        server.output("net", name, "--allow", WEB)
        assert reachable(inside) == {WEB}


def test_a_databricks_sandbox_is_public(server):
    with server.host.in_network():
        box = Box.create(server.client().sandbox)
        assert box.output("curl -sS example.com") == PAGE
    assert network(server, box.id)["policy"] == PUBLIC


@pytest.mark.parametrize("internet_access", [True, False])
def test_a_concave_sandbox_follows_internet_access(server, internet, internet_access):
    with server.host.in_network(), Concave(server) as sdk:
        made = sdk.create(internet_access=internet_access)
        by_name, by_address = made.execute("curl -sS example.com"), made.execute(f"curl -sS {WEB}")
    if internet_access:
        assert (by_name.stdout, by_address.stdout) == (PAGE, PAGE)
    else:
        assert (by_name.returncode, by_address.returncode) == (6, 7)
        assert (internet.visits(), internet.questions()) == ([], set())


def test_a_sandbox_cannot_reach_its_server(server):
    with sandbox(server) as (_, inside), outside(server.host) as control:
        assert control.connect("127.0.0.1", server.port) == "ok"
        for address in ("127.0.0.1", "192.0.0.1", MACHINE):
            assert inside.connect(address, server.port) == REFUSED


def test_create_takes_a_policy(server):
    for options, expected in [
        (["--net", "none"], set()),
        (["--allow", "203.0.113.0/24", "--deny", WEB], {NEIGHBOUR}),
        (["--deny", WEB], {NEIGHBOUR, OTHER}),
    ]:
        with sandbox(server, *options) as (_, inside):
            assert reachable(inside) == expected


def test_the_api_takes_a_policy_and_replaces_it(server):
    policy = {"public": False, "allow": ["*.example.com", "198.51.100.0/24"], "deny": ["www.example.com"]}
    name = server.json("POST", SANDBOXES, {"network": policy})["name"].removeprefix("sandboxes/")
    assert network(server, name) == {"policy": policy, "refused": []}
    with in_sandbox(server.host, name) as inside:
        assert (reachable(inside), inside.resolve("www.example.com")) == ({OTHER}, UNKNOWN_NAME)
        answer = server.json("PUT", f"{SANDBOXES}/{name}/network", PUBLIC)
        assert answer["policy"] == PUBLIC and answer == network(server, name)
        assert inside.echo("www.example.com") == "ok"


def test_a_bad_policy_is_refused_and_changes_nothing(server):
    name = server.output("create", "--allow", "example.com").strip()
    before, route = network(server, name), f"{SANDBOXES}/{name}/network"
    for policy in [{"allow": ["https://example.com"]}, {"deny": [""]}, {"public": "yes"}, {"denny": [WEB]}]:
        assert server.request("PUT", route, {**PUBLIC, **policy})[0] == 400, policy
        assert server.request("POST", SANDBOXES, {"network": {**PUBLIC, **policy}})[0] == 400, policy
    done = server.call("net", name, "--allow", "example.com:https")
    assert done.returncode != 0 and "example.com:https" in done.stderr
    assert server.request("PUT", route, PUBLIC, {"Authorization": "Bearer wrong"})[0] == 401
    assert network(server, name) == before
    for method, body in [("GET", None), ("PUT", PUBLIC)]:
        assert server.request(method, f"{SANDBOXES}/{fresh_name()}/network", body)[0] == 404


def test_net_shows_the_policy_and_the_refusals_of_that_sandbox(server):
    with sandbox(server, "--allow", "*.example.com") as (name, inside), sandbox(server) as (other, _):
        assert [inside.connect(OTHER), inside.connect(OTHER)] == [REFUSED] * 2
        assert inside.ask("example.org").code == "NXDOMAIN"
        shown = json.loads(server.output("net", name, "--json"))
        assert shown == network(server, name) and network(server, other)["refused"] == []
        assert tally(shown["refused"]) == {("tcp", f"{OTHER}:7"): 2, ("dns", "example.org"): 1}
        text = server.output("net", name)
        assert all(part in text for part in ("*.example.com", f"{OTHER}:7", "example.org")), text


def test_a_running_program_gains_and_loses_the_network(server, internet):
    with sandbox(server, "--net", "none") as (name, inside):
        for _ in range(2):
            internet.forget()
            assert reachable(inside) == set() and inside.resolve("example.com").startswith("EAI_")
            assert (network(server, name)["policy"], internet.questions()) == (NONE, set())
            server.output("net", name, "--net", "public")
            assert (inside.hold("a", "example.com"), inside.ping("a")) == ("ok", "ok")
            server.output("net", name, "--net", "none")
            assert inside.receive("a") == RESET


@pytest.mark.parametrize(
    "change",
    [("--allow", "example.org"), ("--allow", "example.org,example.com", "--deny", WEB)],
    ids=["name", "address"],
)
def test_a_change_cuts_only_the_connections_that_it_no_longer_permits(server, internet, change):
    with sandbox(server, "--allow", "example.com,example.org") as (name, inside):
        for host in ("example.com", "example.org"):
            assert (inside.hold(host, host), inside.ping(host)) == ("ok", "ok")
        server.output("net", name, *change)
        assert (inside.receive("example.com"), inside.ping("example.org")) == (RESET, "ok")
        assert internet.visits()[0].wait_for_ending() == "reset"
        assert (inside.connect(WEB), inside.echo(OTHER)) == (REFUSED, "ok")


def test_going_from_public_to_an_allow_list_keeps_what_it_names(server):
    with sandbox(server) as (name, inside):
        for host in ("example.com", "example.org"):
            assert (inside.hold(host, host), inside.ping(host)) == ("ok", "ok")
        server.output("net", name, "--allow", "example.org")
        assert (inside.receive("example.com"), inside.ping("example.org")) == (RESET, "ok")


def test_a_change_cuts_a_connection_by_the_name_that_it_opened_with(server):
    hosts = ["example.com", "tenant.example.org"]
    with sandbox(server, "--allow", ",".join(hosts)) as (name, inside):
        for host in hosts:
            inside.hold(host, host)
            inside.send(host, request := f"GET / HTTP/1.1\r\nHost: {host}\r\n\r\n")
            assert inside.receive(host) == request
        server.output("net", name, "--allow", hosts[0])
        assert (inside.ping(hosts[0]), inside.receive(hosts[1])) == ("ok", RESET)


def test_a_connection_outlasts_a_pause_and_ends_with_a_stop(server, internet):
    name = server.output("create").strip()
    with in_sandbox(server.host, name) as inside:
        inside.hold("a", WEB)
        server.output("pause", name)
        server.output("net", name, "--allow", WEB)
        server.output("resume", name)
        assert (inside.ping("a"), inside.connect(OTHER)) == ("ok", REFUSED)
        server.output("stop", name)
        inside.process.wait(60)
    internet.visits()[0].wait_for_ending()


def test_the_policy_outlives_a_stop_and_can_change_meanwhile(server):
    name = server.output("create", "--allow", WEB).strip()
    for change, expected in [((), {WEB}), (("--allow", OTHER), {OTHER})]:
        server.output("stop", name)
        server.output("net", name, *change)
        assert server.state(name) == "stopped"
        server.output("start", name)
        with in_sandbox(server.host, name) as inside:
            assert reachable(inside) == expected


@pytest.mark.also_on("native-user", "gvisor-root", "docker-user")
def test_the_network_returns_by_itself_after_a_crash(any_machine, internet):
    with (
        Host(any_machine.variant, internet.machine) as host,
        Server(host) as server,
        sandbox(server) as (name, inside),
        sandbox(server, "--net", "none") as (_, closed),
    ):
        server.output("net", name, "--allow", "example.com")
        assert (inside.hold("a", "example.com"), inside.ping("a"), reachable(closed)) == ("ok", "ok", set())
        server.crash_and_restart()
        assert inside.receive("a") == RESET
        assert (inside.echo("example.com"), inside.resolve("example.org")) == ("ok", UNKNOWN_NAME)
        assert reachable(closed) == set()


def test_the_network_returns_with_no_client_asking_about_the_sandbox(fresh_machine, internet):
    with Server(fresh_machine) as server:
        name = server.output("create").strip()
        poll = "while :; do curl -s -m 1 example.com > /dev/null; sleep 0.05; done"
        server.output("exec", "-d", name, "--", "sh", "-c", poll)
        wait_for(internet.visits, "the first visit")
        server.end(signal.SIGKILL)
        internet.forget()
        server.start()
        wait_for(internet.visits, "a visit after the restart")


def test_the_policy_outlives_an_orderly_restart_and_a_new_ceiling_binds_it(fresh_machine):
    with Server(fresh_machine) as server:
        name = server.output("create", "--allow", "203.0.113.0/24").strip()
        assert server.end() == 0
        server.start("--deny", WEB)
        server.output("start", name)
        with in_sandbox(fresh_machine, name) as inside:
            assert reachable(inside) == {NEIGHBOUR}


def test_a_long_lived_server_follows_the_machines_name_servers(fresh_machine, internet):
    internet.write_etc("resolv.conf", f"nameserver {OTHER}\n")
    with Server(fresh_machine) as server, sandbox(server) as (_, inside):
        assert inside.ask("example.com").code == "SERVFAIL"
        internet.write_etc("resolv.conf", f"nameserver {NAME_SERVER}\n")
        wait_for(lambda: inside.resolve("example.com") == [WEB], "the new name server to be used", 20)


CEILINGS = {
    "--net none": ('net = "none"', set()),
    f"--allow {WEB},{OTHER}": (f'allow = ["{WEB}", "{OTHER}"]', {WEB, OTHER}),
    "--deny 203.0.113.0/24": ('deny = ["203.0.113.0/24"]', {OTHER}),
    "--allow-private 10.7.0.0/16": ('allow-private = ["10.7.0.0/16"]', {WEB, NEIGHBOUR, OTHER, PRIVATE}),
}


@pytest.mark.parametrize("in_file", [False, True], ids=["options", "file"])
@pytest.mark.parametrize("options", CEILINGS)
def test_no_sandbox_gets_past_the_servers_ceiling(fresh_machine, options, in_file):
    setting, ceiling = CEILINGS[options]
    if in_file:
        (fresh_machine.data_dir / "arenite.toml").write_text(setting)
    with Server(fresh_machine, *([] if in_file else options.split())) as server:
        name = server.output("create").strip()
        with in_sandbox(fresh_machine, name) as inside:
            assert reachable(inside) == ceiling
            wanted = {WEB, NEIGHBOUR, PRIVATE, MACHINE}
            server.output("net", name, "--allow", ",".join(wanted))
            assert reachable(inside) == ceiling & wanted


def test_a_ceiling_of_names_binds_look_ups_and_first_bytes(fresh_machine, internet):
    with Server(fresh_machine, "--allow", "*.example.com") as server, sandbox(server) as (name, inside):
        assert (inside.connect(WEB), inside.echo("www.example.com")) == (REFUSED, "ok")
        server.output("net", name, "--allow", "www.example.com,tenant.example.org")
        assert {inside.resolve(host) for host in ("tenant.example.org", "files.example.com")} == {
            UNKNOWN_NAME
        }
        assert inside.handshake("www.example.com", "tenant.example.org") == RESET
        assert inside.handshake("www.example.com", "www.example.com") == "ok"
    assert internet.questions() == {"www.example.com"}


def test_the_process_back_end_warns_and_gives_no_network(process_machine, internet):
    with Server(process_machine) as server:
        made = server.json("POST", SANDBOXES, {})
        assert any("network" in warning for warning in made["warnings"]), made
        assert server.call("exec", made["name"], "--", "curl", "-sS", WEB).returncode == 7
    assert internet.visits() == []
