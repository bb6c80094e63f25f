"""Limits that Arenite watches, where the kernel cannot enforce them."""

import ctypes
from collections.abc import Iterator

import pytest

from harness import VARIANTS, Ability, Nap, probe, wait_for
from harness.box import Box
from harness.disks import (
    BREED,
    DELEGATED,
    FILL,
    GVISOR_USER,
    MIB,
    ROOT,
    USER,
    DiskHost,
    Sandbox,
    assert_killed,
    disk_row,
    outcome,
    upload,
    variant_name,
)
from harness.events import events
from harness.server import Server

WATCHED = [USER, DELEGATED, GVISOR_USER, *(variant for variant in VARIANTS if variant.backend == "process")]

# What follows a bounded write, so that only a kill ends the command early.
LINGER = "\nimport time; time.sleep(20)"


@pytest.fixture(scope="module", params=WATCHED, ids=variant_name)
def any_server(request: pytest.FixtureRequest) -> Iterator[Server]:
    with DiskHost(request.param) as host, Server(host) as running:
        assert not host.can(Ability.KERNEL_DISK_LIMITS)
        yield running


@pytest.fixture(scope="module", params=[USER, DELEGATED], ids=variant_name)
def native(request: pytest.FixtureRequest) -> Iterator[Server]:
    with DiskHost(request.param) as host, Server(host) as running:
        yield running


@pytest.fixture
def limited(native: Server) -> Iterator[Sandbox]:
    sandbox = Sandbox.create(native, "--disk", "16M", "--inodes", "500")
    yield sandbox
    sandbox.do("rm")


def overfill(sandbox: Sandbox, path: str = "big") -> dict:
    return sandbox.report("python3", "-c", FILL + LINGER, path, str(24 * MIB))


def wait_for_room(sandbox: Sandbox) -> None:
    wait_for(lambda: sandbox.report("sh", "-c", "echo > probe")["exit_code"] == 0, "room", timeout=20)


def can_refuse_by_path(server: Server) -> bool:
    """Whether a sandbox's kernel has Landlock, in its second version or later."""
    return server.host.backend != "gvisor" and ctypes.CDLL(None).syscall(444, 0, 0, 1) >= 2


def folders(sandbox: Sandbox) -> dict[str, str]:
    """One in each area."""
    return dict(zip(("home", "rest"), sandbox.output('echo "$HOME" "${TMPDIR:-/tmp}"').split(), strict=True))


@pytest.mark.parametrize(("filled", "spared"), [("home", "rest"), ("rest", "home")])
@pytest.mark.one_example
@pytest.mark.containment
def test_past_a_limit_the_writer_is_killed_and_the_other_area_is_untouched(any_server, filled, spared):
    sandbox = Sandbox.create(any_server, "--disk", "16M")
    full, other, nap = *map(folders(sandbox).get, (filled, spared)), Nap()
    sandbox.output(f"echo old > {full}/keep; echo old > {other}/keep; ln -s {full} {other}/link")
    # It has a log open in each area, and goes on writing to the one that has room.
    ticks = f"exec 3> {full}/log 4> {other}/log; echo >&3; while sleep 0.05; do echo >&4; done & exec {nap}"
    sandbox.detach("sh", "-c", ticks)
    wait_for(nap.count)
    assert_killed(overfill(sandbox, f"{full}/big"))
    assert sandbox.output(f"cd {other}; echo edited > keep; mkdir d; mv keep d; cat d/keep") == "edited\n"
    assert outcome(sandbox.python(FILL, f"{other}/new", 4 * MIB)) == (4 * MIB, "ok")
    assert upload(sandbox, f"{other}/sent", MIB) == "ok"
    for path in (f"{full}/keep", f"{other}/link/new/sent"):
        assert upload(sandbox, path, 1000) == "RESOURCE_EXHAUSTED"
    if can_refuse_by_path(any_server):
        refused = sandbox.report("sh", "-c", f"echo edited > {full}/keep")
        assert refused["exit_code"] != 0 and "out of disk" in refused["message"], refused
        assert outcome(sandbox.python(FILL, f"{full}/big", MIB)) == (0, "EACCES")
    else:
        assert_killed(sandbox.report("python3", "-c", FILL + LINGER, f"{full}/big", str(4 * MIB)))
    assert (sandbox.output(f"cat {full}/keep"), nap.count()) == ("old\n", 1)
    sandbox.output(f"rm {full}/big 2> /dev/null")
    wait_for(lambda: upload(sandbox, f"{full}/sent", 1000) == "ok", "room", timeout=20)
    assert outcome(sandbox.python(FILL, f"{full}/new", 4 * MIB)) == (4 * MIB, "ok")
    assert_killed(overfill(sandbox, f"{full}/big"))
    assert nap.count() == 1
    sandbox.do("rm")


def test_a_deleted_file_counts_for_its_own_area(any_server):
    sandbox = Sandbox.create(any_server, "--disk", "16M", "--home-disk", "64M")
    home, rest = folders(sandbox).values()
    hold = "exec 3> {0}/big; rm {0}/big; head -c 24M /dev/zero >&3; sleep {1}"
    assert sandbox.report("sh", "-ec", hold.format(home, 1.2))["exit_code"] == 0
    assert_killed(sandbox.report("sh", "-ec", hold.format(rest, 20)))
    recorded = events(any_server, sandbox.name, event="limit_reached,command_ended")
    assert {it["event"] for it in recorded if it.get("cause") == "out_of_disk"} == {
        "limit_reached",
        "command_ended",
    }
    sandbox.do("rm")


def test_a_run_is_killed_past_its_limit_and_not_within_it(any_server):
    host = any_server.host
    within = host.report("--disk", "16M", "-c", FILL + "import time; time.sleep(1)", "big", str(12 * MIB))
    assert (within["status"], outcome(within["stdout"])) == ("completed", (12 * MIB, "ok"))
    past = host.report("--disk", "16M", "-c", FILL + LINGER, "big", str(24 * MIB))
    assert_killed(past)
    assert past["returncode"] == 137
    plain = host.run("--inodes", "500", "-c", BREED + LINGER, "many", "1000")
    assert (plain.returncode, "--inodes" in plain.stderr) == (137, True), plain.stderr
    wait_for(lambda: not host.scratch_folders())


def test_one_limit_covers_all_the_files_of_a_run(native):
    script = "for folder in . /tmp ~ /usr/local/bin; do head -c 5M /dev/zero > $folder/big; done; sleep 20"
    assert_killed(native.host.report("--disk", "16M", "--", "sh", "-c", script))


def test_only_the_allocation_that_can_be_paced_is_allowed(any_server):
    opened = "os.open('file', os.O_RDWR | os.O_CREAT)"
    statements = [
        f"checked(libc.fallocate({opened}, 0, ctypes.c_long(0), ctypes.c_long(4096)))",
        f"checked(libc.fallocate({opened}, 1, ctypes.c_long(0), ctypes.c_long(4096)))",
        # FS_IOC_RESVSP64, which is fallocate under an older name.
        f"import struct; fcntl.ioctl({opened}, 0x4030582A, struct.pack('hhqqiI16x', 0, 0, 0, 4096, 0, 0))",
        f"os.posix_fallocate({opened}, 0, 1 << 20); assert os.stat('file').st_blocks >= 2048",
    ]
    assert probe.outside(any_server.host, *statements) == ["ok"] * 4
    verdicts = probe.inside(any_server.host, *statements)
    plain = "ENOTSUP" if any_server.host.backend == "gvisor" else "ok"
    assert (verdicts[:2], verdicts[2] != "ok", verdicts[3]) == ([plain, "ENOTSUP"], True, "ok")


def test_the_default_limit_is_watched_for_root_too_without_quotas():
    with DiskHost(ROOT) as host:
        done = host.run("--", "sh", "-c", "touch file; fallocate --keep-size -l 1M file")
        assert (done.returncode, "unsupported" in done.stderr) == (1, True)
        assert "watched" in disk_row(host)


HIDDEN = {
    "outside-the-home": "head -c 24M /dev/zero > /tmp/big",
    "deleted-but-open": "exec 3> big; rm big; head -c 24M /dev/zero >&3",
    "in-a-closed-folder": "mkdir -p a/b; exec 3> a/b/big; chmod 0 a/b a; head -c 24M /dev/zero >&3",
    "deeper-than-a-path": """python3 -c 'import os
for _ in range(200): os.mkdir("d" * 40); os.chdir("d" * 40)
open("big", "wb").write(bytes(24 << 20))'""",
    "deleted-but-mapped": """python3 -c 'import ctypes, os, time
file = os.open(".", os.O_TMPFILE | os.O_RDWR)
os.truncate(file, 24 << 20)
mmap = ctypes.CDLL(None).mmap
mmap.restype = ctypes.c_void_p
address = mmap(None, ctypes.c_size_t(24 << 20), 3, 1, file, ctypes.c_long(0))
os.close(file)
ctypes.memset(address, 1, 24 << 20)
time.sleep(20)'; exit""",
    "in-empty-files": "mkdir many; cd many; seq 1000 | xargs touch",
}


@pytest.mark.parametrize("way", HIDDEN)
def test_what_is_out_of_sight_counts(limited, way):
    report = limited.report("sh", "-ec", f"{HIDDEN[way]}\nsleep 20")
    assert_killed(report, "--inodes" if way == "in-empty-files" else "--disk")
    assert limited.output("echo ok") == "ok\n"


@pytest.mark.parametrize("hide", ["", "rm /tmp/own/big;"], ids=["named", "deleted"])
def test_the_files_of_other_users_count(hide):
    with DiskHost(DELEGATED) as host:
        script = f"mkdir -m 700 /tmp/own; exec > /tmp/own/big; {hide} head -c 24M /dev/zero; sleep 20"
        other = ["setpriv", "--reuid", "4321", "--regid", "4321", "--clear-groups", "sh", "-c", script]
        assert_killed(host.report("--disk", "16M", "--", *other))


def test_holes_links_and_a_snapshots_files_do_not_count(limited):
    limited.output("head -c 10M /dev/urandom > ten")
    fork = limited.fork()
    script = "truncate -s 1G sparse; head -c 10M /dev/zero > a; ln a b; ln a c; ln -s /usr usr; sleep 1.5"
    assert fork.report("sh", "-ec", script)["exit_code"] == 0
    assert_killed(overfill(fork))
    fork.do("rm")


def test_past_the_limit_on_inodes_no_more_are_made(native, limited):
    assert_killed(limited.report("python3", "-c", BREED + LINGER, "first", "1000"), "--inodes")
    if can_refuse_by_path(native):
        assert outcome(limited.python(BREED, "second", 1000)) == (0, "EACCES")
    else:
        assert_killed(limited.report("python3", "-c", BREED + LINGER, "second", "1000"), "--inodes")
    limited.output("rm -rf first second")
    wait_for_room(limited)


def test_an_upload_cannot_go_far_past_the_limit(limited):
    home = limited.inspect()["home"]
    numbers = iter(range(20))
    wait_for(lambda: upload(limited, f"{home}/{next(numbers)}", 10 * MIB) == "RESOURCE_EXHAUSTED")


def test_a_full_sandbox_stays_full_over_a_stop_and_a_crash():
    with DiskHost(USER) as host, Server(host) as server:
        full, adopted = (Sandbox.create(server, "--disk", "16M") for _ in range(2))
        assert_killed(overfill(full))
        for interruption in (lambda: full.do("stop", "start"), server.crash_and_restart):
            interruption()
            more = f"{full.inspect()['home']}/more"
            wait_for(lambda more=more: upload(full, more, 1) == "RESOURCE_EXHAUSTED", timeout=20)
            if can_refuse_by_path(server):
                assert outcome(full.python(FILL, "more", 1)) == (0, "EACCES")
        full.output("rm big")
        wait_for_room(full)
        assert_killed(overfill(adopted))


def test_the_sdk_is_told_why(native, limited):
    box = Box(native.client().sandbox, f"sandboxes/{limited.name}")
    result = box.run("head -c 24M /dev/zero > big; sleep 20")
    assert (result.exit_code, "disk" in result.stderr) == (None, True), result


@pytest.mark.also_on("gvisor-delegated")
def test_doctor_says_that_limits_are_watched_and_how_closely(any_server):
    row = disk_row(any_server.host)
    assert "watched" in row and any(map(str.isdigit, row))
