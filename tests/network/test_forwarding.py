"""`arenite run -p` opens a port of the sandbox on the machine's loopback."""

import contextlib
import re
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness.internet import MACHINE, WEB, Port, bulk
from harness.visitor import NO_ROUTE, REFUSED, Visitor, in_run, is_standing_warning, outside


def announced(inside: Visitor, port: int) -> int:
    line = next(line for line in inside.process.stderr if not is_standing_warning(line))
    match = re.fullmatch(rf"arenite: forwarding from 127\.0\.0\.1:(\d+) to port {port}\n", line)
    assert match, line
    return int(match[1])


def greeting(machine, port: int) -> str:
    with outside(machine) as caller:
        caller.hold("a", "127.0.0.1", port)
        return caller.receive("a")


@pytest.mark.parametrize("net", ["none", "public"])
@pytest.mark.one_example
@pytest.mark.containment
def test_a_port_is_open_on_loopback_alone_while_the_run_lasts(any_machine, net):
    with outside(any_machine) as caller:
        with in_run(any_machine, "--net", net, "-p", "0:8000") as inside:
            local = announced(inside, 8000)
            inside.listen("127.0.0.1", 8000)
            caller.hold("a", "127.0.0.1", local)
            assert (caller.receive("a"), caller.ping("a")) == ("inside", "ok")
            assert caller.connect(MACHINE, local) == REFUSED
            assert inside.connect(WEB) in (["ok"] if net == "public" else NO_ROUTE)
        assert caller.connect("127.0.0.1", local) == REFUSED


def test_several_ports_each_with_its_own_number_or_another(machine):
    with in_run(machine, "-p", "8001", "-p", "8003:8002") as inside:
        assert (inside.listen("0.0.0.0", 8001), inside.listen("0.0.0.0", 8002)) == ("ok", "ok")
        assert (greeting(machine, 8001), greeting(machine, 8003)) == ("inside", "inside")


def test_a_caller_that_comes_too_early_is_dropped_and_the_port_stays_open(machine):
    with in_run(machine, "-p", "0:8000") as inside:
        local = announced(inside, 8000)
        assert inside.connect("127.0.0.1", 8000) == REFUSED
        assert greeting(machine, local) in ("", "ECONNRESET")
        inside.listen("0.0.0.0", 8000)
        assert greeting(machine, local) == "inside"


def test_a_large_transfer_and_its_end_pass_both_ways(machine):
    with in_run(machine, "-p", "0:8000") as inside, contextlib.ExitStack() as stack:
        local = announced(inside, 8000)
        inside.listen("127.0.0.1", 8000)
        with machine.in_network():
            caller = stack.enter_context(socket.create_connection(("127.0.0.1", local), 60))
        back = stack.enter_context(ThreadPoolExecutor()).submit(caller.makefile("rb").read)
        caller.sendall(bulk())
        caller.shutdown(socket.SHUT_WR)
        is_whole = back.result() == b"inside" + bulk()
        assert is_whole


def test_a_port_that_is_taken_is_refused(machine):
    line = machine.refusal("-p", f"{Port.ECHO:d}:80", "--", "true")
    assert f"port {Port.ECHO:d}" in line and "in use" in line


def test_a_bad_port_is_refused(machine):
    for text in ["", "0", "80:0", "65536", "http", "80:", "1:2:3", "80/udp"]:
        assert text in machine.refusal("-p", text, "--", "true")
