"""What only the gvisor back end has: finding runsc, its versions, and the namespaces around it."""

import json
import shutil
import subprocess
from collections.abc import Iterator
from pathlib import Path

import pytest

from harness import Host, Variant, gvisor, need, processes
from harness.disks import GVISOR, GVISOR_USER, Sandbox, variant_name
from harness.programs import compiled
from harness.server import Server


@pytest.fixture(params=[GVISOR, GVISOR_USER], ids=variant_name)
def host(request: pytest.FixtureRequest) -> Iterator[Host]:
    with Host(request.param) as made:
        yield made


def test_runsc_has_no_id_or_file_of_the_hosts_and_gvisor_does_the_networking(host):
    with Server(host) as server:
        sandbox = Sandbox.create(server)
        sandbox.detach("python3", "-m", "http.server", "8123")
        sandbox.output("until curl -s localhost:8123 > /dev/null; do sleep 0.1; done")
        ours = {pid: line for pid, line in host.processes().items() if "runsc" in line}
        assert len(ours) >= 3
        for pid in ours:
            assert "Uid:\t0\t" not in processes.read(pid, "status")
            assert not Path(f"/proc/{pid}/root{host.home}").exists()
            assert f":{8123:04X} " not in processes.read(pid, "net/tcp")
    assert host.leftovers() == {}


@pytest.mark.one_host
def test_a_sandbox_that_runs_out_of_memory_stops_and_the_next_command_starts_it(host):
    with Server(host) as server:
        sandbox = Sandbox.create(server, "--memory", "64M")
        sandbox.output("echo kept > note; touch /tmp/also")
        for _ in range(3):
            assert sandbox.report("python3", "-c", "b'x' * (300 << 20)")["status"] == "out_of_memory"
            assert sandbox.output("cat note; ls /tmp") == "kept\nalso\n"


@pytest.mark.one_host
def test_a_mount_shows_what_the_host_changes_meanwhile(host):
    folder = host.tree({"file": "before\n"})
    words = ["run", "--mount", f"{folder}:/data", "--", "sh", "-c", "cat /data/*; read line; cat /data/*"]
    with host.running(words, stdin=subprocess.PIPE, bufsize=0) as run:
        assert run.stdout.readline() == b"before\n"
        (folder / "file").unlink()
        (folder / "new").write_text("after\n")
        assert run.communicate(b"\n", timeout=60)[0] == b"after\n"


@pytest.mark.one_host
def test_the_systems_runsc_works_and_warns_if_it_is_too_old(host):
    system = need("runsc")
    report = host.report("--", "sh", "-c", "echo ran; ls -d /etc", env={"ARENITE_RUNSC": None})
    too_old = gvisor.year(system) < gvisor.GOOD_SINCE
    assert report["stdout"] == ("ran\n" if too_old else "ran\n/etc\n")
    assert ("this runsc is too old" in str(report["warnings"])) == too_old


# As a current runsc does, it runs the program in `gvisor-bin` beside its own executable.
RUNSC_WITH_SIDECARS = r"""
#include <stdio.h>
#include <string.h>
#include <unistd.h>

int main(int count, char **words) {
    char path[4200] = {0};
    if (readlink("/proc/self/exe", path, 4096) < 0) return 1;
    strcpy(strrchr(path, '/'), "/gvisor-bin/gvisor_sentry");
    execv(path, words);
    perror(path);
    return 1;
}
"""


@pytest.mark.one_host
def test_a_runsc_finds_the_programs_that_ship_beside_it(host):
    installed, on_path = host.folder(), host.folder()
    shutil.copy(compiled("runsc-with-sidecars", RUNSC_WITH_SIDECARS, "gcc"), installed / "runsc")
    (on_path / "runsc").symlink_to(installed / "runsc")
    env = {"ARENITE_RUNSC": on_path / "runsc"}
    assert "gvisor_sentry: No such file" in host.refusal("--", "true", env=env)
    (installed / "gvisor-bin").mkdir(0o755)
    (installed / "gvisor-bin/gvisor_sentry").symlink_to(need("runsc"))
    assert host.output("--", "echo", "ran", env=env) == "ran\n"
    env["GVISOR_SIDECAR_BINARIES_DIR"] = (installed / "gvisor-bin").rename(installed / "elsewhere")
    assert host.output("--", "echo", "ran", env=env) == "ran\n"


def test_without_runsc_it_is_an_error_and_no_fallback(default_host):
    words = ["--backend", "gvisor", "--", "true"]
    assert "no runsc on PATH" in default_host.refusal(
        *words, env={"ARENITE_RUNSC": None, "PATH": default_host.folder()}
    )
    assert '"/no-runsc", which is no program' in default_host.refusal(*words)


def test_what_a_failing_runsc_says_is_passed_on(host):
    said = host.refusal("--", "true", env={"ARENITE_RUNSC": need("busybox", "busybox-static")})
    assert "cannot start runsc: runsc: applet not found" in said
    assert host.leftovers() == {}


def test_a_user_without_subordinate_ids_is_told_how_to_get_them():
    with Host(Variant("gvisor-user", "gvisor", root=False)) as host:
        assert "install newuidmap" in host.refusal("--", "true")
        found = {one["name"]: one for one in json.loads(host.call(["doctor", "--json"]).stdout)["backends"]}
        assert not found["gvisor"]["available"] and "/etc/subuid" in found["gvisor"]["error"]
