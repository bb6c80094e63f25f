"""A connection from a sandbox behaves as one from the machine does. Each test runs on both."""

import hashlib
import socket
from collections.abc import Iterator

import pytest

from harness import wait_for
from harness.internet import GREETING, UNROUTED, WEB, Port, bulk
from harness.visitor import REFUSED, RESET, Visitor, in_run, outside

PLACES = {
    "outside": outside,
    "public": lambda host: in_run(host, "--net", "public"),
    # Here the first bytes are looked at before they pass.
    "allow-list": lambda host: in_run(host, "--allow", "example.com"),
}
HOST = "example.com"


@pytest.fixture(params=PLACES)
def visitor(request: pytest.FixtureRequest, machine) -> Iterator[Visitor]:
    with PLACES[request.param](machine) as made:
        yield made


def test_a_closed_port_refuses_the_connect_itself(visitor):
    assert (visitor.connect(HOST, Port.CLOSED), visitor.connect(HOST)) == (REFUSED, "ok")


def test_a_connect_waits_for_the_real_host_and_holds_up_no_other(visitor, internet):
    with internet.idle_listener(backlog=0) as listener, internet.machine.entered():
        port = listener.getsockname()[1]
        with socket.create_connection((WEB, port)):
            assert visitor.connect(HOST, port, 0.3) == "ETIMEDOUT"
            assert visitor.echo(HOST) == "ok"


def test_an_address_with_no_route_fails_at_once(machine):
    with outside(machine) as control, in_run(machine, "--net", "public") as inside:
        assert control.connect(UNROUTED) == "ENETUNREACH"
        assert inside.connect(UNROUTED) in ("ENETUNREACH", "EHOSTUNREACH", REFUSED)


def test_the_peer_is_the_address_that_was_dialled(visitor):
    visitor.hold("a", HOST)
    assert visitor.ends("a")[1:] == [WEB, Port.ECHO]


def test_a_server_may_speak_first(visitor):
    visitor.hold("a", HOST, Port.GREETS_THEN_ECHOES)
    assert (visitor.receive("a"), visitor.ping("a")) == (GREETING, "ok")


@pytest.mark.parametrize("text", ["G", "PING\r\n", "GET key\r\n", "SSH-2.0-test\r\n", "\0\0\0\x08", "\x16"])
def test_a_short_first_message_of_another_protocol_gets_through(visitor, text):
    visitor.hold("a", HOST)
    visitor.send("a", text)
    assert visitor.receive("a") == text


@pytest.mark.parametrize("text", ["", "GET / HT"])
def test_the_answer_comes_after_the_client_has_finished_sending(visitor, text):
    visitor.hold("a", HOST, Port.DIGESTS_AT_THE_END)
    visitor.send("a", text)
    visitor.finish_sending("a")
    assert (visitor.receive("a"), visitor.receive("a")) == (hashlib.sha256(text.encode()).hexdigest(), "")


def test_the_client_can_send_after_the_server_has_finished(visitor, internet):
    visitor.hold("a", HOST, Port.GREETS_THEN_ONLY_LISTENS)
    assert (visitor.receive("a"), visitor.receive("a")) == (GREETING, "")
    assert (visitor.send("a", "more"), visitor.finish_sending("a")) == ("ok", "ok")
    [visit] = internet.visits()
    assert (visit.wait_for_ending(), visit.received) == ("end", b"more")


def test_a_reset_by_the_server_is_a_reset(visitor):
    visitor.hold("a", HOST, Port.RESETS)
    assert visitor.ping("a") == RESET


def test_a_reset_by_the_client_is_a_reset(visitor, internet):
    visitor.hold("a", HOST)
    assert (visitor.ping("a"), visitor.abort("a")) == ("ok", "ok")
    assert [visit.wait_for_ending() for visit in internet.visits()] == ["reset"]


def test_a_large_download_is_whole_and_a_stalled_one_holds_up_no_other(visitor):
    visitor.hold("stalled", HOST, Port.SENDS_BULK)
    visitor.hold("a", HOST, Port.SENDS_BULK)
    digest = hashlib.sha256(bulk()).hexdigest()
    assert (visitor.digest_of_rest("a"), visitor.digest_of_rest("stalled")) == (digest, digest)


def test_a_large_upload_is_whole(visitor):
    visitor.hold("a", HOST, Port.DIGESTS_AT_THE_END)
    assert visitor.send_noise("a", 48) == visitor.receive("a")


def test_many_connections_carry_data_both_ways_at_once(visitor):
    assert visitor.echo_noise(HOST, 16, 2) == 16


def test_what_a_program_sent_just_before_it_ended_still_arrives(visitor, internet):
    visitor.hold("a", HOST, Port.DIGESTS_AT_THE_END)
    digest = visitor.send_noise("a", 16)
    visitor.leave()
    [visit] = internet.visits()
    visit.wait_for_ending()
    assert (len(visit.received), hashlib.sha256(visit.received).hexdigest()) == (16 << 20, digest)


def test_connections_end_with_their_program(visitor, internet):
    visitor.hold("a", HOST)
    assert visitor.ping("a") == "ok"
    visitor.leave()
    wait_for(lambda: all(visit.ending for visit in internet.visits()), "the connection to end")
