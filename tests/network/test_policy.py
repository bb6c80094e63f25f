"""Which destinations the options of `arenite run` permit, and how a refusal is told."""

import pytest

from harness.internet import MACHINE, NEIGHBOUR, NOT_PUBLIC, OTHER, PRIVATE, SHARED, WEB, Port
from harness.visitor import (
    NO_ROUTE,
    REFUSED,
    UNKNOWN_NAME,
    in_run,
    is_standing_warning,
    outside,
    report,
    tally,
)

pytestmark = pytest.mark.containment

HOST_NAME = "host.arenite.internal"
APEX, WWW, DEEP, ORG = "example.com", "www.example.com", "deep.down.example.com", "example.org"
FILES, LOOKALIKE = "files.example.com", "notexample.com"
NAMES = {APEX, WWW, DEEP, FILES, LOOKALIKE, ORG}

PERMITTED_NAMES = {
    "--net public": NAMES,
    "--allow example.com": {APEX},
    "--allow *.example.com": {WWW, DEEP, FILES},
    "--allow EXAMPLE.com.,*.Down.Example.COM. --allow example.org": {APEX, DEEP, ORG},
    "--net public --deny *.example.com": {APEX, LOOKALIKE, ORG},
    "--allow *.example.com --deny www.example.com": {DEEP, FILES},
    "--allow *.example.com --deny *.down.example.com": {WWW, FILES},
    "--deny *.example.com --allow *.down.example.com,www.example.com": {DEEP, WWW},
    "--allow example.com,example.org --deny Example.com.": {ORG},
}
PERMITTED_ADDRESSES = {
    f"--allow {WEB}": {WEB},
    "--allow 203.0.113.0/24": {WEB, NEIGHBOUR},
    f"--allow 203.0.113.0/24 --deny {WEB}": {NEIGHBOUR},
    f"--deny 203.0.113.0/24 --allow {WEB}": {WEB},
    f"--allow {WEB},{OTHER} --deny {WEB}/32": {OTHER},
    "--net public --deny 203.0.113.0/24": {OTHER},
    "--allow 0.0.0.0/0": {WEB, NEIGHBOUR, OTHER},
    "--net public --allow-private 10.7.0.0/16": {WEB, NEIGHBOUR, OTHER, PRIVATE},
    f"--net public --allow-private {PRIVATE},{SHARED} --deny {PRIVATE}": {WEB, NEIGHBOUR, OTHER, SHARED},
    f"--allow {WEB} --allow-private 10.0.0.0/8": {WEB},
    f"--allow {WEB},{PRIVATE}": {WEB},
    f"--allow {PRIVATE} --allow-private 10.0.0.0/8": {PRIVATE},
}


@pytest.mark.parametrize("options", PERMITTED_NAMES)
def test_the_most_specific_rule_for_a_name_wins(machine, internet, options):
    permitted = PERMITTED_NAMES[options]
    with in_run(machine, *options.split()) as inside:
        results = {name: inside.echo(name) for name in NAMES}
    assert results == {name: "ok" if name in permitted else UNKNOWN_NAME for name in NAMES}
    assert internet.questions() == permitted


@pytest.mark.parametrize("options", PERMITTED_ADDRESSES)
def test_the_most_specific_rule_for_an_address_wins(machine, internet, options):
    permitted, addresses = PERMITTED_ADDRESSES[options], [WEB, NEIGHBOUR, OTHER, PRIVATE, SHARED, MACHINE]
    with in_run(machine, *options.split()) as inside:
        results = {address: inside.echo(address) for address in addresses}
    assert results == {address: "ok" if address in permitted else REFUSED for address in addresses}
    assert internet.visited() == permitted


PERMITTED_PORTS = {
    "--allow example.com:7": {7},
    "--allow example.com:7,*.com:25 --deny example.com": {7},
    "--allow example.com --deny *.com:7,example.com:25": {7, 80},
    "--allow example.com --deny 0.0.0.0/0:25": {7, 80},
    f"--allow example.com:80,{WEB}:25": {25, 80},
    "--net public --deny example.com:80": {7, 25},
}


@pytest.mark.parametrize("options", PERMITTED_PORTS)
def test_a_rule_may_name_a_port(machine, internet, options):
    permitted, ports = PERMITTED_PORTS[options], [7, 25, 80]
    made = report(machine, options.split(), *(("connect", APEX, port) for port in ports))
    assert made["results"] == ["ok" if port in permitted else REFUSED for port in ports]
    assert {visit.port for visit in internet.visits()} == permitted
    assert set(tally(made["refused"])) == {("tcp", f"{APEX}:{port}") for port in set(ports) - permitted}


def test_a_name_that_shares_an_address_keeps_to_its_own_ports(machine):
    calls = [("resolve", APEX), ("resolve", WWW), ("handshake", WEB, APEX), ("handshake", WEB, WWW)]
    results = report(machine, ["--allow", f"{APEX}:443,{WWW}:80"], *calls)["results"]
    assert results[2] == "ok" != results[3]


def test_public_leaves_out_the_machine_and_every_private_range(any_machine, internet):
    addresses = [MACHINE, *NOT_PUBLIC]
    forms = [*addresses, *(f"::ffff:{address}" for address in addresses)]
    made = report(any_machine, ["--net", "public"], *(("connect", form) for form in forms))
    assert (made["results"], internet.visits()) == ([REFUSED] * len(forms), [])
    assert tally(made["refused"]) == {("tcp", f"{address}:7"): 2 for address in addresses}
    with outside(any_machine) as control:
        assert {control.echo(form) for form in forms} == {"ok"}


def test_loopback_is_the_sandboxes_own(machine, internet):
    forms = ["127.0.0.1", "127.0.0.2", "0.0.0.0", "::ffff:127.0.0.1", "localhost"]
    with in_run(machine, "--net", "public", "--allow-private", "127.0.0.0/8") as inside:
        assert ({inside.connect(form) for form in forms}, internet.visits()) == ({REFUSED}, [])
    with outside(machine) as control:
        assert {control.echo(form) for form in forms} == {"ok"}


def test_an_address_that_the_machine_gains_is_refused_too(machine, internet):
    gained = "198.51.100.77"
    with in_run(machine, "--net", "public") as inside, outside(machine) as control:
        assert inside.echo(WEB) == "ok"
        internet.machine.ip(f"address add {gained}/32 dev lo")
        try:
            assert (inside.connect(gained), internet.visited()) == (REFUSED, {WEB})
            assert control.echo(gained) == "ok"
        finally:
            internet.machine.ip(f"address delete {gained}/32 dev lo")


def test_the_machines_loopback_has_a_name_once_it_is_named(any_machine, internet):
    with in_run(any_machine, "--net", "public", "--allow-private", "127.0.0.1") as inside:
        assert (inside.echo(HOST_NAME), internet.visited()) == ("ok", {"127.0.0.1"})
        [address] = inside.resolve(HOST_NAME)
    internet.forget()
    with in_run(any_machine, "--net", "public") as inside:
        assert inside.resolve(HOST_NAME).startswith("EAI_")
        assert inside.connect(address) == REFUSED
    assert (internet.visits(), internet.questions()) == ([], set())


def test_an_allow_list_has_to_name_the_machines_loopback_too(machine):
    for allowed, result in [(APEX, UNKNOWN_NAME), (HOST_NAME, "ok")]:
        with in_run(machine, "--allow", allowed, "--allow-private", "127.0.0.1") as inside:
            assert inside.echo(HOST_NAME) == result


def test_the_operator_can_name_the_machines_own_address(machine):
    with in_run(machine, "--net", "public", "--allow-private", MACHINE) as inside:
        assert inside.echo(MACHINE) == "ok"


def test_a_private_host_can_be_allowed_by_name(machine):
    with in_run(machine, "--allow", "intranet.example.com", "--allow-private", "10.0.0.0/8") as inside:
        assert inside.echo("intranet.example.com") == "ok"


def test_allow_private_alone_warns_and_gives_no_network(machine, internet):
    made = report(machine, ["--allow-private", "10.0.0.0/8"], ("connect", PRIVATE), ("connect", WEB))
    assert ([result in NO_ROUTE for result in made["results"]], internet.visits()) == ([True] * 2, [])
    [warning] = [warning for warning in made["warnings"] if not is_standing_warning(warning)]
    assert "--allow-private" in warning


def test_an_address_opens_only_once_an_allowed_name_has_led_to_it(any_machine):
    with in_run(any_machine, "--allow", APEX) as inside:
        assert (inside.connect(WEB), inside.resolve(APEX), inside.echo(WEB)) == (REFUSED, [WEB], "ok")
        assert inside.connect(NEIGHBOUR) == REFUSED


def test_a_denied_range_beats_an_allowed_name(machine, internet):
    with in_run(machine, "--allow", "*.example.com", "--deny", "203.0.113.8/31") as inside:
        inside.resolve(WWW)
        assert (inside.connect(WEB), inside.echo(FILES)) == (REFUSED, "ok")
    assert internet.visited() == {NEIGHBOUR}


def test_the_report_counts_each_refusal_and_not_a_hosts_own(machine):
    calls = [("connect", OTHER, 443)] * 3 + [("connect", OTHER, 80), ("resolve", ORG)]
    made = report(machine, ["--allow", APEX], *calls, ("connect", APEX, Port.CLOSED))
    counts = tally(made["refused"])
    assert counts.pop(("dns", ORG)) >= 1
    assert counts == {("tcp", f"{OTHER}:443"): 3, ("tcp", f"{OTHER}:80"): 1}


def test_without_a_report_each_refusal_is_one_warning(machine):
    with in_run(machine, "--allow", APEX) as inside:
        assert [inside.connect(host) for host in (OTHER, OTHER, ORG)] == [REFUSED, REFUSED, UNKNOWN_NAME]
        lines = inside.leave().splitlines()
    assert len(lines) == 2 and all(line.startswith("arenite: ") for line in lines), lines
    assert [sum(place in line for line in lines) for place in (f"{OTHER}:7", ORG)] == [1, 1]


def test_a_refused_name_cannot_write_to_the_terminal(machine):
    with in_run(machine, "--allow", APEX) as inside:
        inside.ask("\x1b[2J\nforged.example.org")
        errors = inside.leave()
    assert "\x1b" not in errors and len(errors.splitlines()) <= 1, errors


def test_the_list_of_refusals_is_bounded(machine):
    made = report(machine, ["--allow", APEX], *(("connect", OTHER, port) for port in range(1, 3001)))
    assert set(made["results"]) == {REFUSED} and 0 < len(made["refused"]) < 3000


BAD_RULES = [
    *("", ",", "https://example.com", "example.com/path", "example.com:0", f"{WEB}:https", "exa mple.com"),
    *("a..example.com", "www.*.com", "*example.com", f"{WEB}/33", "203.0.113.256", "a" * 64 + ".com"),
]


@pytest.mark.parametrize("option", ["--allow", "--deny", "--allow-private"])
def test_a_bad_rule_is_refused_in_one_line(machine, option):
    for rule in [*BAD_RULES, *([APEX] if option == "--allow-private" else [])]:
        line = machine.refusal("--net", "public", option, rule, "--", "true")
        assert rule.strip(",") in line, line


def test_an_unknown_kind_of_network_is_refused(machine):
    assert "host" in machine.refusal("--net", "host", "--", "true")


def test_the_process_back_end_refuses_a_network(process_machine):
    for options in [("--net", "public"), ("--allow", APEX), ("-p", "0:80")]:
        assert "process" in process_machine.refusal(*options, "--", "true")
    assert process_machine.output("--net", "none", "--", "echo") == "\n"
