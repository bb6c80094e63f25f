"""Saves that are cut short, by the server's death or by a full disk."""

import contextlib
import http.client
import random
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import Host, Variant, sized, wait_for
from harness.cells import Notebook
from harness.disks import MIB, ROOT, DiskHost, Sandbox, listed, refusal
from harness.load import SEED, size
from harness.server import Server

LOAD = f"""
import os, zlib
data = os.urandom({24 * MIB}); checksum = zlib.crc32(data); log = open('log', 'w'); n = 0
"""
# The context and its file must always agree.
STEP = "n += 1; log.write('.'); log.flush(); (n, os.path.getsize('log'), zlib.crc32(data) == checksum)"


def assert_nothing_is_left(server: Server) -> None:
    server.delete_all()
    for snapshot in listed(server, "snapshot"):
        server.output("snapshot", "rm", snapshot)
    data = server.host.seen(server.host.data_dir)
    wait_for(
        lambda: [*data.glob("images/layers/*"), *data.glob("images/staging/*")] == [], "the layers to go"
    )


@pytest.mark.long
def test_a_kill_of_the_server_harms_no_source_and_leaves_no_half_copy():
    rng = random.Random(SEED)
    with (
        Host(Variant.of_caller()) as host,
        Server(host, "--pool", "0") as server,
        ThreadPoolExecutor(1) as pool,
    ):
        source = Notebook(Sandbox.create(server, "--cold"))
        source.text(LOAD)
        requests = {"fork": {"count": 2}, "snapshots": {"name": "saved"}, "suspend": {}, "resume": {}}

        def ask(verb: str) -> float:
            began = time.monotonic()
            with contextlib.suppress(OSError, http.client.HTTPException):
                server.request("POST", f"{source.route}/{verb}", requests[verb])
            return time.monotonic() - began

        took = {verb: ask(verb) for verb in requests}
        for step in range(size(sized(12, 60))):
            verb = list(requests)[step % len(requests)]
            copies = [Sandbox(server, name) for name in listed(server) if name != source.sandbox.name]
            for copy in copies:
                copy.do("rm")
            server.call("snapshot", "rm", "saved")
            if verb == "resume":
                source.sandbox.do("suspend")
            asking = pool.submit(ask, verb)
            time.sleep(rng.uniform(0, took[verb]))
            server.crash_and_restart()
            asking.result()

            names = listed(server)
            names += [Sandbox.create(server, "--from", name).name for name in listed(server, "snapshot")]
            for name in names:
                answer = Notebook(Sandbox(server, name)).run(STEP)
                assert (answer.main, answer.stderr) == (
                    {"text/plain": f"({step + 1}, {step + 1}, True)"},
                    "",
                ), verb
        assert_nothing_is_left(server)


def test_a_full_disk_refuses_a_save_and_harms_nothing():
    with (
        DiskHost(ROOT, size=256 * MIB) as host,
        Server(host, "--pool", "0", "--disk-reserve", "8M") as server,
    ):
        source = Notebook(Sandbox.create(server, "--cold"))
        source.text(LOAD)
        name = source.sandbox.name
        with host.filled(leaving=24 * MIB):
            for command in (["fork", name], ["snapshot", "create", name, "saved"], ["suspend", name]):
                assert "disk has no room" in refusal(server, *command)
            assert (listed(server), listed(server, "snapshot"), source.text(STEP)) == (
                [name],
                [],
                "(1, 1, True)",
            )
        source.sandbox.do("suspend")
        assert source.text(STEP) == "(2, 2, True)"
        assert_nothing_is_left(server)
