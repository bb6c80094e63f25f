"""What having a network changes in a sandbox, and that it changes nothing on the machine."""

import os

import pytest

from harness import Host, binary, wait_for
from harness.internet import MACHINE, WEB, Port
from harness.visitor import NO_ROUTE, OWN_ADDRESS, REFUSED, RESOLVER, in_run, outside, report, tally
from harness.web import PAGE


@pytest.mark.containment
def test_there_is_no_network_unless_one_is_asked_for(any_machine, internet):
    for options in [(), ("--net", "none")]:
        with in_run(any_machine, *options) as inside:
            assert inside.connect(WEB) in NO_ROUTE
            assert inside.resolve("example.com").startswith("EAI_")
    assert (internet.visits(), internet.questions()) == ([], set())


def test_the_public_network_is_reached_by_address_and_by_name(any_machine):
    with in_run(any_machine, "--net", "public") as inside:
        assert (inside.echo(WEB), inside.echo("example.org"), inside.echo(f"::ffff:{WEB}")) == ("ok",) * 3
        assert inside.leave() == ""


def test_an_ordinary_user_inside_has_the_network_too(machine):
    with in_run(machine, "--net", "public", "--user", "user") as inside:
        assert inside.echo("example.com") == "ok"


@pytest.mark.one_user
def test_a_sandbox_has_a_fixed_address_and_resolver(any_machine):
    with in_run(any_machine, "--net", "public") as inside:
        inside.hold("a", WEB)
        assert inside.ends("a")[0] == OWN_ADDRESS
    settings = any_machine.output("--net", "public", "--", "cat", "/etc/resolv.conf").splitlines()
    assert [line for line in settings if line.startswith("nameserver")] == [f"nameserver {RESOLVER}"]


@pytest.mark.one_user
def test_a_server_inside_does_not_capture_outbound_connections(any_machine):
    with in_run(any_machine, "--net", "public") as inside:
        assert inside.listen("0.0.0.0", Port.HTTP) == "ok"
        request = ["GET / HTTP/1.0\r\n\r\n"]
        assert inside.send_in_pieces(WEB, Port.HTTP, request).startswith("HTTP/1.1 200")
        for address in ("127.0.0.1", OWN_ADDRESS):
            inside.hold("own", address, Port.HTTP)
            assert inside.receive("own") == "inside"
        assert inside.connect(OWN_ADDRESS, Port.CLOSED) == REFUSED


def test_a_server_inside_may_use_the_port_of_dns(machine):
    with in_run(machine, "--net", "public") as inside:
        assert (inside.listen("0.0.0.0", 53), inside.resolve("example.com")) == ("ok", [WEB])
        assert inside.ask("example.com", tcp=True).code == "NOERROR"


def test_a_sandbox_does_not_reach_another(machine):
    with in_run(machine, "--net", "public") as one, in_run(machine, "--net", "public") as other:
        one.listen("0.0.0.0", 8000)
        assert one.connect(OWN_ADDRESS, 8000) == "ok"
        assert [other.connect(address, 8000) for address in (OWN_ADDRESS, RESOLVER, MACHINE)] == [REFUSED] * 3


@pytest.mark.containment
def test_udp_is_refused_at_once_and_listed(any_machine, internet):
    call = ("datagram", WEB, Port.ECHO, "hello")
    made = report(any_machine, ["--net", "public"], call, call)
    assert (made["results"], internet.visits()) == ([REFUSED] * 2, [])
    assert tally(made["refused"]) == {("udp", f"{WEB}:7"): 2}
    with outside(any_machine) as control:
        assert control.datagram(*call[1:]) == "hello"


@pytest.mark.containment
def test_the_machines_own_network_is_not_changed(any_machine, internet):
    def set_up() -> list[str]:
        tables = internet.machine.ip("link", "address", "route show table all", "rule")
        forwarding = internet.machine.output("cat", "/proc/sys/net/ipv4/ip_forward")
        return [tables, forwarding, internet.machine.output("nft", "list", "ruleset")]

    before = set_up()
    with in_run(any_machine, "--net", "public", "-p", "0:80") as inside:
        assert inside.echo("example.com") == "ok"
        assert set_up() == before
    assert set_up() == before


def test_no_tun_device_and_no_helper_program_is_needed(any_machine):
    hidden = ["mount -t tmpfs none /dev/net"] if os.path.isdir("/dev/net") else []
    curl = ["--", "curl", "-sS", "example.com"]
    # Only the programs that map subordinate ids are left to be found.
    path = any_machine.folder()
    for name in ("newuidmap", "newgidmap"):
        (path / name).symlink_to(f"/usr/bin/{name}")
    tools = ["/usr/bin/env", f"PATH={path}", binary(), "run", "--net", "public"]
    assert any_machine.outside([*tools, *curl], mounts=hidden).stdout == PAGE


def test_a_run_that_is_killed_leaves_nothing_and_its_connections_end(any_machine, internet):
    with Host(any_machine.variant, internet.machine) as host:
        with in_run(host, "--net", "public") as inside:
            inside.hold("a", WEB)
            assert inside.ping("a") == "ok"
            inside.process.kill()
            inside.process.wait()
        internet.visits()[0].wait_for_ending()
        wait_for(lambda: not host.processes(), "the sandbox to end")
        host.output("--net", "public", "--", "true")
        assert host.leftovers() == {}


def test_a_time_limit_ends_a_run_in_the_middle_of_a_transfer(machine, internet):
    with internet.idle_listener(backlog=1) as listener:
        flood = f"cat /dev/zero > /dev/tcp/{WEB}/{listener.getsockname()[1]}"
        done = machine.run("--net", "public", "--timeout", "500ms", "--", "bash", "-c", flood, timeout=30)
    assert done.returncode == 124, done.stderr
