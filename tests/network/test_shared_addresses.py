"""Many names share one address, so the name that a connection opens with has to be permitted too."""

import contextlib
import ssl
from collections.abc import Iterator

import pytest

from harness.internet import WEB, Port
from harness.visitor import RESET, Visitor, in_run, report

ALLOWED, STRANGER = "example.com", "tenant.example.org"
POLICIES = [("--allow", ALLOWED), ("--net", "public", "--deny", STRANGER)]


def request(host: str) -> str:
    return f"GET / HTTP/1.1\r\nHost: {host}\r\n\r\n"


def hello(name: str) -> str:
    """The first record of a TLS client."""
    sent = ssl.MemoryBIO()
    client = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).wrap_bio(ssl.MemoryBIO(), sent, server_hostname=name)
    with contextlib.suppress(ssl.SSLWantReadError):
        client.do_handshake()
    return sent.read().decode("latin-1")


def in_two_records(record: str) -> str:
    parts = (record[5:60], record[60:])
    return "".join(record[:3] + len(part).to_bytes(2, "big").decode("latin-1") + part for part in parts)


OPENINGS = {
    "http": lambda name: [request(name)],
    "http-with-port": lambda name: [request(f"{name}:80")],
    "http-in-other-letters": lambda name: [request(f"{name.upper()}.").replace("Host: ", "host:\t")],
    "http-in-pieces": lambda name: ["GET / HTTP/1.1\r\n", f"Host: {name[:4]}", f"{name[4:]}\r\n\r\n"],
    "http-with-late-host": lambda name: [request(name).replace("Host", f"Cookie: {'a' * 6000}\r\nHost")],
    "http-with-rare-method": lambda name: [request(name).replace("GET", "PROPFIND")],
    "http-with-wide-spaces": lambda name: [request(name).replace(" / ", "  /  ")],
    "http-with-latin-1-query": lambda name: [request(name).replace(" / ", " /?caf\xe9 ")],
    "http-of-a-later-version": lambda name: [request(name).replace("1.1", "1.2")],
    "tls": lambda name: [hello(name)],
    "tls-in-pieces": lambda name: [(whole := hello(name))[:20], whole[20:]],
    "tls-in-two-records": lambda name: [in_two_records(hello(name))],
}


@pytest.fixture(params=POLICIES, ids=["allow-list", "deny-list"])
def inside(request: pytest.FixtureRequest, machine) -> Iterator[Visitor]:
    with in_run(machine, *request.param) as made:
        assert made.resolve(ALLOWED) == [WEB]
        yield made


@pytest.mark.parametrize("opening", OPENINGS)
def test_a_strangers_name_resets_the_connection_before_its_opening_is_whole(inside, internet, opening):
    port = Port.HTTPS if opening.startswith("tls") else Port.HTTP
    pieces = OPENINGS[opening](STRANGER)
    assert inside.send_in_pieces(WEB, port, pieces) == RESET
    [visit] = internet.visits()
    visit.wait_for_ending()
    # No server acts on an opening before it is whole, so the earlier pieces may pass.
    assert "".join(pieces[:-1]).startswith(visit.received.decode("latin-1"))
    answer = inside.send_in_pieces(WEB, port, OPENINGS[opening](ALLOWED))
    assert answer.startswith("\x16\x03" if port == Port.HTTPS else "HTTP/1.1 200"), answer


def test_a_request_that_is_ended_by_a_half_close_is_judged_too(inside):
    def answer(name: str) -> str:
        inside.hold(name, WEB, Port.HTTP)
        inside.send(name, request(name).removesuffix("\r\n"))
        inside.finish_sending(name)
        return inside.receive(name)

    assert answer(ALLOWED).startswith("HTTP/1.1 200")
    assert answer(STRANGER) == RESET


def test_the_name_counts_on_any_port(inside):
    assert inside.send_in_pieces(WEB, Port.ECHO, [request(STRANGER)]) == RESET
    assert inside.send_in_pieces(WEB, Port.ECHO, [request(ALLOWED)]) == request(ALLOWED)


def test_a_connection_that_names_no_host_passes(inside):
    assert inside.handshake(WEB, None) == "ok"
    for text in ("GET / HTTP/1.0\r\n\r\n", request(WEB)):
        assert inside.send_in_pieces(WEB, Port.HTTP, [text]).startswith("HTTP/1.1 200")


def test_a_refused_name_is_listed(any_machine):
    calls = [("handshake", ALLOWED, name) for name in (ALLOWED, STRANGER)]
    made = report(any_machine, ["--allow", ALLOWED], *calls)
    [refusal] = made["refused"]
    assert made["results"] == ["ok", RESET]
    assert refusal["protocol"] == "tcp" and STRANGER in refusal["destination"] + refusal["reason"]


def test_with_no_rule_any_name_passes(machine):
    with in_run(machine, "--net", "public") as inside:
        assert inside.handshake(WEB, STRANGER) == "ok"
