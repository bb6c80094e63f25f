"""A client chooses a sandbox's back end, down to the weakest that the operator allows."""

import json
from collections.abc import Iterator

import pytest

from harness import REPOSITORY, Host, binary, gvisor, variant
from harness.disks import Sandbox, error_of, listed, refusal
from harness.server import Server

STRONGEST_FIRST = ["gvisor", "native", "docker", "process"]


@pytest.fixture
def host() -> Iterator[Host]:
    """It has all four."""
    with Host(variant("docker-root")) as made:
        made.runsc = gvisor.runsc()
        yield made


def test_one_server_has_sandboxes_of_each_kind_which_keep_it_across_restarts(host):
    with Server(host, "--min-backend", "process") as server:
        sandboxes = {name: Sandbox.create(server, "--backend", name) for name in STRONGEST_FIRST}
        assert Sandbox.create(server).inspect()["backend"] == "docker"
        for name, sandbox in sandboxes.items():
            sandbox.output(f"echo {name} > note")
        assert sandboxes["gvisor"].fork().inspect()["backend"] == "gvisor"
        server.end()
        server.start("--backend", "native")
        for name, sandbox in sandboxes.items():
            assert (sandbox.output("cat note"), sandbox.inspect()["backend"]) == (f"{name}\n", name)
        assert "cannot give a sandbox network" in refusal(server, "publish", sandboxes["process"].name, "80")
    assert host.leftovers() == {}


@pytest.mark.parametrize("usual", ["gvisor", "native"])
def test_by_default_a_client_may_choose_only_a_stronger_one(host, usual):
    with Server(host, "--backend", usual) as server:
        for weaker in STRONGEST_FIRST[STRONGEST_FIRST.index(usual) + 1 :]:
            said = refusal(server, "create", "--backend", weaker)
            assert f"no back end weaker than {usual}" in said and "--min-backend" in said
        assert listed(server) == []
        assert Sandbox.create(server, "--backend", "gvisor").inspect()["backend"] == "gvisor"
        code, message = error_of(server, "POST", "sandboxes", {"backend": "vm"})
        assert code == "INVALID_PARAMETER_VALUE" and "choose auto, native" in message


def test_a_sandbox_below_a_raised_floor_is_stopped_and_does_not_start(host):
    with Server(host, "--keep-running") as server:
        sandbox = Sandbox.create(server)
        server.end()
        server.start("--backend", "native")
        (container,) = host.containers()
        assert not host.engine.api("GET", f"/containers/{container}/json")["State"]["Running"]
        assert server.state(sandbox.name) == "stopped"
        assert "no back end weaker than native" in refusal(server, "start", sandbox.name)


def test_the_floor_can_stand_in_the_file_and_lifts_auto(host):
    (host.data_dir / "arenite.toml").write_text('min_backend = "gVisor"\n')
    auto = {"ARENITE_BACKEND": None}
    done = host.call(["serve", "--", "sh", "-c", '"$0" inspect "$("$0" create)"', binary()], auto)
    assert json.loads(done.stdout)["backend"] == "gvisor"
    done = host.call(["serve", "--backend", "native", "--", "true"])
    assert done.returncode == 125 and "weaker than --min-backend gvisor" in done.stderr


def test_a_snapshot_moves_between_native_and_gvisor(host):
    with Server(host, "--backend", "native") as server:
        first = Sandbox.create(server)
        first.output("echo one > a")
        second = Sandbox.create(server, "--backend", "gvisor", "--from", first.snapshot())
        second.output("echo two >> a")
        assert Sandbox.create(server, "--from", second.snapshot()).output("cat a") == "one\ntwo\n"


def test_the_manual_has_the_table_of_abilities_as_it_is(default_host):
    printed = default_host.call(["doctor", "--abilities"]).stdout
    assert printed in (REPOSITORY / "docs/back-ends.md").read_text()
