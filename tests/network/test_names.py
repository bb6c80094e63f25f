"""The resolver that a sandbox sees."""

import contextlib
import socketserver
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness.dns import Reply, Type
from harness.internet import MACHINE, NAME_SERVER, NEIGHBOUR, NOT_PUBLIC, OTHER, PRIVATE, WEB
from harness.visitor import REFUSED, RESOLVER, UNKNOWN_NAME, Visitor, in_run, outside, report, tally

pytestmark = pytest.mark.containment

MANY_TEXTS = [(Type.TXT, f"{number:0200}") for number in range(40)]
RECORDS = {
    Type.A: WEB,
    Type.MX: "10 mail.example.com",
    Type.TXT: "v=spf1 -all",
    Type.SRV: "1 2 5432 db.example.com",
    Type.CNAME: "www.example.com",
}


@pytest.fixture
def inside(machine) -> Iterator[Visitor]:
    with in_run(machine, "--net", "public") as made:
        yield made


@pytest.mark.parametrize("policy", [("--net", "public"), ("--allow", "*.example.com")], ids=" ".join)
def test_each_type_of_record_comes_through_over_udp_and_tcp(machine, internet, policy):
    with outside(machine) as control, in_run(machine, *policy) as inside:
        for kind, value in RECORDS.items():
            name = f"_{kind.name.lower()}._tcp.example.com"
            internet.dns.zone[name] = [(kind, value)]
            expected = Reply("NOERROR", [(kind, value)])
            assert control.ask(name, kind, at=NAME_SERVER) == expected
            assert (inside.ask(name, kind), inside.ask(name, kind, tcp=True)) == (expected, expected)


def test_a_missing_name_and_a_missing_record_differ_and_are_no_refusals(inside):
    assert inside.ask("missing.example.com") == Reply("NXDOMAIN", [])
    assert inside.ask("example.com", Type.MX) == Reply("NOERROR", [])
    assert (inside.resolve("missing.example.com"), inside.leave()) == (UNKNOWN_NAME, "")


def test_the_question_comes_back_in_the_letter_case_that_it_had(inside):
    assert inside.ask("wWw.ExAmPlE.cOm").records == [(Type.A, WEB)]


def test_there_are_no_ipv6_answers(machine, inside, internet):
    internet.dns.zone["example.com"].append((Type.AAAA, "2001:db8::9"))
    with outside(machine) as control:
        assert control.resolve("example.com") == ["2001:db8::9", WEB]
    assert inside.ask("example.com", Type.AAAA) == Reply("NOERROR", [])
    assert inside.resolve("example.com") == [WEB]


def test_a_large_answer_is_cut_over_udp_and_whole_over_tcp(inside, internet):
    internet.dns.zone["large.example.com"] = MANY_TEXTS
    assert inside.ask("large.example.com", Type.TXT).truncated
    assert inside.ask("large.example.com", Type.TXT, tcp=True) == Reply("NOERROR", MANY_TEXTS)


def test_a_client_that_has_room_gets_more_than_512_bytes_over_udp(inside, internet):
    internet.dns.zone["large.example.com"] = MANY_TEXTS[:4]
    assert inside.ask("large.example.com", Type.TXT, udp_size=1232) == Reply("NOERROR", MANY_TEXTS[:4])
    assert inside.ask("large.example.com", Type.TXT).truncated


def test_the_c_library_gets_all_of_many_addresses(inside, internet):
    addresses = [f"198.51.100.{number}" for number in range(1, 121)]
    internet.dns.zone["many.example.com"] = [(Type.A, address) for address in addresses]
    assert inside.resolve("many.example.com") == sorted(addresses)


def test_the_machines_hosts_file_comes_before_its_name_servers(inside, internet):
    internet.dns.zone["listed.example.net"] = [(Type.A, WEB)]
    assert (inside.resolve("listed.example.net"), inside.resolve("listed")) == ([OTHER], [OTHER])
    assert inside.resolve("printer.example.net").startswith("EAI_")


def test_the_next_name_server_is_asked_when_one_is_down(machine, internet):
    internet.write_etc("resolv.conf", f"# two\nnameserver {OTHER}\nnameserver {NAME_SERVER}\n")
    with in_run(machine, "--net", "public") as inside:
        assert inside.resolve("example.com") == [WEB]


@contextlib.contextmanager
def odd_name_server(internet, delay: float = 0, edns: str = "works") -> Iterator[None]:
    """The machine's only one. With EDNS, a question may be `dropped`, or `refused` without being repeated."""

    class Handler(socketserver.BaseRequestHandler):
        def handle(self) -> None:
            asked, listener = self.request
            has_edns = asked[11] != 0
            if has_edns and edns == "refused":
                listener.sendto(asked[:2] + b"\x80\x01" + bytes(8), self.client_address)
            elif not ((has_edns and edns == "dropped") or ending.wait(delay)):
                listener.sendto(internet.dns.answer(asked, over_tcp=False), self.client_address)

    ending = threading.Event()
    with internet.world.entered():
        server = socketserver.ThreadingUDPServer((OTHER, 53), Handler)
    internet.write_etc("resolv.conf", f"nameserver {OTHER}\n")
    with server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield
        finally:
            ending.set()
            server.shutdown()


@pytest.mark.parametrize("oddity", [{"delay": 5.5}, {"edns": "refused"}, {"edns": "dropped"}], ids=str)
def test_a_name_server_that_works_for_the_machine_works_inside(machine, inside, internet, oddity):
    with odd_name_server(internet, **oddity), outside(machine) as control, ThreadPoolExecutor() as pool:
        found = pool.map(lambda visitor: visitor.resolve("example.com"), [control, inside])
        assert list(found) == [[WEB], [WEB]]


def test_a_silent_name_server_does_not_hold_up_the_next(inside, internet):
    with odd_name_server(internet, delay=60):
        internet.write_etc(
            "resolv.conf", f"options timeout:30\nnameserver {OTHER}\nnameserver {NAME_SERVER}\n"
        )
        assert inside.resolve("example.com") == [WEB]


def test_with_no_working_name_server_a_look_up_fails_and_addresses_still_work(machine, internet):
    internet.write_etc("resolv.conf", f"nameserver {OTHER}\n")
    with in_run(machine, "--net", "public") as inside:
        assert (inside.ask("example.com").code, inside.echo(WEB)) == ("SERVFAIL", "ok")


def test_a_query_to_any_address_is_answered_here_under_the_policy(machine, internet):
    with in_run(machine, "--allow", "example.com", "--allow", WEB) as inside:
        for address in (WEB, NAME_SERVER):
            assert inside.ask("example.com", at=address).records == [(Type.A, WEB)]
            assert inside.ask("example.org", at=address) == Reply("NXDOMAIN", [])
    assert (internet.visits(), internet.questions()) == ([], {"example.com"})


def test_a_name_that_is_not_permitted_does_not_exist_and_no_question_leaves(any_machine, internet):
    with in_run(any_machine, "--allow", "example.com") as inside:
        for kind in (*RECORDS, Type.AAAA):
            for tcp in (False, True):
                assert inside.ask("example.org", kind, tcp=tcp) == Reply("NXDOMAIN", [])
        assert (inside.resolve("listed.example.net"), inside.resolve("example.com")) == (UNKNOWN_NAME, [WEB])
    assert internet.questions() == {"example.com"}


def test_addresses_that_are_not_public_are_dropped_from_an_answer(machine, inside, internet):
    addresses = [*NOT_PUBLIC, WEB, "127.0.0.1", "0.0.0.0", NEIGHBOUR]
    internet.dns.zone["mixed.example.com"] = [(Type.A, address) for address in addresses]
    assert inside.resolve("mixed.example.com") == sorted([WEB, NEIGHBOUR])
    with in_run(machine, "--net", "public", "--allow-private", "10.7.0.0/16") as lifted:
        assert lifted.resolve("mixed.example.com") == sorted([WEB, NEIGHBOUR, PRIVATE])


def test_a_name_with_only_private_addresses_is_listed_as_refused(machine):
    made = report(machine, ["--net", "public"], ("echo", "intranet.example.com"))
    assert made["results"][0].startswith("EAI_")
    assert set(tally(made["refused"])) == {("dns", "intranet.example.com")}


def test_an_allowed_name_that_moves_to_a_private_address_leads_nowhere(machine, internet):
    with in_run(machine, "--allow", "example.com") as inside:
        assert inside.echo("example.com") == "ok"
        for address in (PRIVATE, MACHINE):
            internet.dns.zone["example.com"] = [(Type.A, address)]
            inside.resolve("example.com")
            assert inside.connect(address) == REFUSED
    assert internet.visited() == {WEB}


def test_an_allowed_name_may_be_an_alias_of_one_that_is_not(machine, internet):
    internet.dns.zone["alias.example.com"] = [(Type.CNAME, "example.org")]
    with in_run(machine, "--allow", "alias.example.com") as inside:
        assert (inside.resolve("alias.example.com"), inside.echo("alias.example.com")) == ([OTHER], "ok")


def test_dropping_an_address_keeps_the_alias_before_it(inside, internet):
    internet.dns.zone["alias.example.com"] = [(Type.CNAME, "mixed.example.org")]
    internet.dns.zone["mixed.example.org"] = [(Type.A, PRIVATE), (Type.A, WEB)]
    assert inside.resolve("alias.example.com") == [WEB]


def test_the_resolver_outlives_malformed_queries(inside):
    header = "\x12\x34\x01\x00\x00\x01" + "\0" * 6
    question = "\0\x01\0\x01"
    malformed = ["", "\0", header, f"{header}\x3fshort", f"{header}\xc0\x0c{question}", "\xff" * 9000]
    for text in malformed:
        inside.post_datagram(RESOLVER, 53, text)
        inside.hold("tcp", RESOLVER, 53)
        inside.send("tcp", text)
    assert (inside.resolve("example.com"), inside.ask("example.com", tcp=True).code) == ([WEB], "NOERROR")
