"""A sandbox that sends nothing holds one of the server's descriptors, and has its network all the same."""

import os

from harness import need, wait_for
from harness.internet import WEB
from harness.server import Server
from harness.teams import create
from harness.visitor import REFUSED, in_sandbox

LIMIT = 128
# Their sockets alone are more than one table of descriptors holds.
COUNT = LIMIT // 2
# The server opens some at first use, such as one for each launcher process and for each table.
ONCE = 8


def test_an_idle_sandbox_holds_one_descriptor_and_its_first_packet_is_answered(fresh_machine):
    def descriptors() -> int:
        return len(os.listdir(f"/proc/{server.process.pid}/fd"))

    with Server(fresh_machine, "--pool", "0") as server:
        before = descriptors()
        names = [create(server)["name"] for _ in range(COUNT)]
        wait_for(lambda: descriptors() <= before + COUNT + ONCE, "one descriptor for each sandbox")
        server.wrapper = (need("prlimit"), f"--nofile={LIMIT}")
        server.crash_and_restart()
        for name in (names[0], names[-1]):
            with in_sandbox(server.host, name) as inside:
                assert inside.connect("127.0.0.1", 1) == REFUSED
                idle = descriptors()
                for destination in (WEB, "example.com"):
                    assert inside.echo(destination) == "ok"
                    wait_for(lambda idle=idle: descriptors() <= idle, "its sockets to be parked again")
