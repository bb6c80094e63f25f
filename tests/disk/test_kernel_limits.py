"""Limits that the kernel enforces: by quotas on btrfs, and elsewhere by a loop image."""

import signal
import subprocess
from collections.abc import Iterator

import pytest

from harness import Ability, Nap, images, wait_for
from harness.box import HOME
from harness.disks import BREED, FILL, FULL, GVISOR, MIB, ROOT, DiskHost, Sandbox, disk_row, outcome, upload
from harness.server import Server

LIMIT = 32 * MIB
KINDS = ["ext4", "btrfs"]


@pytest.fixture(
    scope="module", params=[(ROOT, "ext4"), (ROOT, "btrfs"), (GVISOR, "ext4")], ids=[*KINDS, "gvisor"]
)
def server(request: pytest.FixtureRequest) -> Iterator[Server]:
    with DiskHost(*request.param, 1024 * MIB) as host, Server(host) as running:
        assert host.can(Ability.KERNEL_DISK_LIMITS)
        yield running


@pytest.fixture
def limited(server: Server) -> Iterator[Sandbox]:
    sandbox = Sandbox.create(server, "--disk", "32M", "--user", "root")
    yield sandbox
    sandbox.do("rm")


@pytest.fixture(params=KINDS)
def machine(request: pytest.FixtureRequest) -> Iterator[DiskHost]:
    with DiskHost(ROOT, request.param) as host:
        yield host


def is_near(limit: int, made: int) -> bool:
    return 0.8 * limit <= made <= 1.1 * limit


def assert_stopped_near(limit: int, printed: str) -> None:
    made, verdict = outcome(printed)
    assert verdict in FULL and is_near(limit, made), printed


def has_room(sandbox: Sandbox, path: str, size: int) -> bool:
    sandbox.output(f"rm -f {path}")
    return outcome(sandbox.python(FILL, path, size))[1] == "ok"


@pytest.mark.parametrize("path", ["big", "/tmp/big", "/usr/local/big"])
@pytest.mark.one_example
def test_the_write_fails_the_sandbox_lives_on_and_deleting_makes_room(limited, path):
    nap = Nap()
    limited.detach(*nap.command.split())
    assert_stopped_near(LIMIT, limited.python(FILL, path, 4 * LIMIT))
    assert (limited.output("echo ok"), nap.count()) == ("ok\n", 1)
    wait_for(lambda: has_room(limited, path, LIMIT // 2), "room", timeout=20)


def test_the_home_the_rest_and_other_sandboxes_each_have_their_own(server):
    first, second = (Sandbox.create(server, "--disk", "16M", "--home-disk", "32M") for _ in range(2))
    for sandbox in (first, second):
        assert_stopped_near(16 * MIB, sandbox.python(FILL, "/tmp/big", 4 * LIMIT))
        assert outcome(sandbox.python(FILL, "/var/tmp/more", 2 * MIB))[1] in FULL
        assert_stopped_near(32 * MIB, sandbox.python(FILL, "big", 4 * LIMIT))
    server.output("rm", first.name, second.name)


def test_a_program_can_allocate_only_within_the_limit(limited):
    if (limited.server.host.kind, limited.server.host.backend) == ("btrfs", "gvisor"):
        assert "Operation not supported" in limited.report("fallocate", "-l", "8M", "small")["stderr"]
        return
    assert limited.output("fallocate -l 8M small; stat -c %s small") == f"{8 * MIB}\n"
    assert "No space left" in limited.report("fallocate", "-l", "100M", "big")["stderr"]


@pytest.mark.parametrize("path", ["many", "/tmp/many"])
@pytest.mark.one_example
def test_inodes_run_out_too(server, path):
    sandbox = Sandbox.create(server, "--disk", "32M", "--inodes", "1000")
    assert_stopped_near(1000, sandbox.python(BREED, path, 4000))
    sandbox.output(f"rm -r {path}")
    assert outcome(sandbox.python(BREED, path, 500)) == (500, "ok")
    sandbox.do("rm")


@pytest.mark.one_host
def test_a_run_can_limit_inodes_alone(server):
    assert_stopped_near(1000, server.host.output("--inodes", "1000", "-c", BREED, "many", "4000"))


def test_an_upload_past_the_limit_is_refused_and_takes_no_room(server):
    sandbox = Sandbox.create(server, "--disk", "16M")
    assert upload(sandbox, f"{HOME}/big", 20 * MIB) == "RESOURCE_EXHAUSTED"
    assert sandbox.output("ls") == ""
    wait_for(lambda: upload(sandbox, f"{HOME}/small", 8 * MIB) == "ok", "room", timeout=20)
    sandbox.do("rm")


@pytest.mark.one_host
def test_a_full_sandbox_can_be_stopped_started_and_forked(limited):
    for path in ("big", "/tmp/big"):
        assert_stopped_near(LIMIT, limited.python(FILL, path, 4 * LIMIT))
    digests = limited.output("md5sum big /tmp/big")
    fork = limited.fork()
    assert fork.output("md5sum big /tmp/big") == digests
    assert_stopped_near(LIMIT, fork.python(FILL, "more", 4 * LIMIT))
    limited.do("stop")
    of_stopped = limited.fork()
    limited.do("start")
    for sandbox in (limited, of_stopped):
        assert sandbox.output("md5sum big /tmp/big") == digests
    assert outcome(limited.python(FILL, "more", 4 * MIB))[1] in FULL
    limited.output("rm /tmp/big")
    assert_stopped_near(LIMIT, limited.python(FILL, "/tmp/big", 4 * LIMIT))
    limited.server.output("rm", fork.name, of_stopped.name)


@pytest.mark.one_host
def test_a_stored_image_is_limited_and_does_not_count(server):
    archive = server.host.file("root.tar", images.busybox_tar(images.file("large", bytes(12 * MIB))))
    server.output("image", "import", archive, "small")
    sandbox = Sandbox.create(server, "--image", "small", "--disk", "8M", "--user", "root")
    sandbox.output("head -c 4194304 /dev/urandom > /new")
    errors = sandbox.report("sh", "-c", "echo >> /large")["stderr"]
    assert errors == "" or "No space left" in errors or "quota exceeded" in errors
    errors = sandbox.report("cp", "/large", "/copy")["stderr"]
    assert "No space left" in errors or "quota exceeded" in errors
    sandbox.do("rm")


def test_one_limit_covers_all_the_files_of_a_run(server):
    script = """
        for folder in . /tmp ~ /usr/local; do head -c 10M /dev/urandom > $folder/big 2> /dev/null; done
        cat big /tmp/big ~/big /usr/local/big 2> /dev/null | wc -c"""
    assert is_near(24 * MIB, int(server.host.output("--disk", "24M", "--", "sh", "-c", script)))


@pytest.mark.one_host
def test_files_go_in_and_out_of_a_limited_run(server):
    host = server.host
    given, out = host.tree({"small": "in\n", "big": bytes(20 * MIB)}), host.folder()
    host.output("--disk", "8M", "--copy", given / "small", "--out", out, "--", "cp", "small", "made")
    assert {path.name: path.read_text() for path in out.iterdir()} == {"made": "in\n"}
    assert "big" in host.refusal("--disk", "8M", "--copy", given / "big", "--", "true")


def test_a_subvolume_is_no_way_round_a_quota():
    with DiskHost(ROOT, "btrfs") as host, Server(host) as server:
        host.as_root("btrfs", "subvolume", "create", host.data_dir.parent / "control")
        sandbox = Sandbox.create(server, "--user", "root")
        before = len(host.subvolumes())
        for words in (["create", "inner"], ["snapshot", ".", "inner"]):
            assert "Operation not permitted" in sandbox.report("btrfs", "subvolume", *words)["stderr"]
        assert "Operation not permitted" in host.run("--", "btrfs", "subvolume", "create", "inner").stderr
        assert len(host.subvolumes()) == before


@pytest.mark.one_host
def test_doctor_says_how_limits_are_enforced(server):
    row = disk_row(server.host)
    assert ("quota" if server.host.kind == "btrfs" else "kernel enforces") in row
    assert row in server.host.call(["doctor"]).stdout


def held(host: DiskHost) -> dict:
    return {kind: items for kind, items in host.leftovers().items() if kind != "processes"}


def test_a_limit_survives_crashes_and_a_delete_leaves_nothing(machine):
    with Server(machine) as server:
        Sandbox.create(server).do("rm")
        free = machine.free()
        running, stopped = (Sandbox.create(server, "--disk", "32M") for _ in range(2))
        for sandbox in (running, stopped):
            sandbox.output("head -c 16M /dev/urandom > half")
        stopped.do("stop")
        assert machine.loop_devices() or machine.subvolumes()
        server.crash_and_restart()
        fork = running.fork()
        for sandbox in (running, stopped):
            assert_stopped_near(16 * MIB, sandbox.python(FILL, "big", 4 * LIMIT))
        server.output("rm", running.name, stopped.name, fork.name)
        wait_for(lambda: not held(machine), "loop devices, mounts and subvolumes to go")
        wait_for(lambda: machine.kind == "btrfs" or machine.free() > free - 4 * MIB, "the space to return")
    wait_for(lambda: not machine.leftovers())


def test_a_killed_run_leaves_nothing(machine):
    nap = Nap()
    with machine.running(["run", "--disk", "32M", "--", *nap.command.split()]) as run:
        wait_for(nap.count)
        assert machine.loop_devices() or machine.subvolumes()
        run.send_signal(signal.SIGKILL)
    wait_for(lambda: not (nap.count() or machine.loop_devices() or machine.mounts()))
    machine.output("--disk", "32M", "--", "true")
    wait_for(lambda: not machine.leftovers())


def test_many_limited_runs_at_once_each_get_their_own(machine):
    script = "echo $0 > mine; sleep 0.3; cat mine"
    words = ["run", "--disk", "8M", "--", "sh", "-c", script]
    runs = [machine.popen([*words, str(number)], stdout=subprocess.PIPE, text=True) for number in range(12)]
    assert [run.communicate(timeout=100)[0] for run in runs] == [f"{number}\n" for number in range(12)]
    wait_for(lambda: not machine.leftovers())
