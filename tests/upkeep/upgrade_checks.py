"""This server takes the place of the released one, under running commands.

`scripts/test-upgrade` runs this file, since it needs a build of the release, in ARENITE_RELEASED_BIN."""

import json
import os
import shutil
import signal

import pytest

from harness import packages, wait_for
from harness.backups import back_up, restored
from harness.disks import Sandbox
from harness.server import Server

COUNTER = "n=0; until [ -e stop ]; do n=$((n + 1)); echo $n; echo $n > count; sleep 0.02; done; exit 7"


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL], ids=["keep-running", "crash"])
def test_commands_go_on_while_the_released_server_is_replaced(fresh_host, number):
    host = fresh_host
    released = host.folder() / "arenite"
    shutil.copy(os.environ["ARENITE_RELEASED_BIN"], released)
    has_packages = host.backend != "process"
    packages.use_wheel_folder(host, packages.wheel("pebble"))

    def old(*args) -> str:
        done = host.outside([released, *args])
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    server = Server(host, "--pool", "0")
    with server.log.open("w") as log:
        arguments = ["serve", "--listen", "127.0.0.1:0", "--keep-running"]
        arguments += ["--with", "pebble"] if has_packages else []
        first = host.start([released, *arguments], stderr=log)
    try:
        wait_for(lambda: "listening" in server.log.read_text() or first.poll() is not None)
        token = json.loads(old("env", "--json"))["ARENITE_TOKEN"]
        for name in ("busy", "paused", "stopped"):
            old("create", name)
            old("exec", name, "--", "sh", "-c", f"echo {name} > note")
        counter = old("exec", "-d", "busy", "--", "sh", "-c", COUNTER)
        bounded = old("exec", "-d", "--timeout", "3s", "busy", "--", "sleep", "300")
        frozen = old("exec", "-d", "paused", "--", "sh", "-c", COUNTER)
        old("pause", "paused")
        old("stop", "stopped")
    finally:
        first.send_signal(number)
        first.wait(60)
    old_agents = set(host.data_dir.glob("images/agent-*"))

    with server:
        assert server.token == token
        assert [server.state(name) for name in ("busy", "paused", "stopped")] == [
            "running",
            "paused",
            "stopped",
        ]
        busy = Sandbox(server, "busy")

        def count() -> int:
            return int(busy.output("cat count") or 0)

        so_far = count()
        server.output("prune", "--all", "--yes")
        assert all(agent.exists() for agent in old_agents)
        if has_packages:
            assert busy.python("import pebble; print(pebble.VERSION)") == "1\n"
        backup = back_up(host)
        wait_for(lambda: count() > so_far + 2, "the command to go on")

        server.output("resume", "paused")
        for name, command in [("busy", counter), ("paused", frozen)]:
            Sandbox(server, name).output("until [ -e count ]; do sleep 0.02; done; touch stop")
            printed = server.call("logs", "-f", name, command).stdout.split()
            assert printed == [str(n + 1) for n in range(len(printed))] and printed
            assert (
                server.json("GET", f"/arenite/v1/sandboxes/{name}/commands/{command}")["result"]["exit_code"]
                == 7
            )
        server.call("logs", "-f", "busy", bounded)
        assert (
            server.json("GET", f"/arenite/v1/sandboxes/busy/commands/{bounded}")["result"]["status"]
            == "timed_out"
        )

        for name in ("busy", "paused", "stopped"):
            box = Sandbox(server, name)
            box.do("stop")
            assert box.output("cat note") == f"{name}\n"
        server.output("prune", "--all", "--yes")
        assert not any(agent.exists() for agent in old_agents)
    with restored(backup, host.variant) as other:
        assert Sandbox(other, "busy").output("cat note") == "busy\n"
