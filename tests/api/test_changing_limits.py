"""`arenite update` makes new limits hold, or refuses them and changes nothing."""

import os
import signal
from collections.abc import Iterator

import pytest

from harness import Ability, Host, need
from harness.disks import FILL, FULL, MIB, ROOT, DiskHost, Sandbox, assert_killed, outcome, refusal
from harness.host import variant
from harness.server import Server

HOSTS = ["native-root", "native-delegated", "process-root", "gvisor-root", "docker-root"]

ALLOCATE = "b'x' * (300 << 20)"
HOLD = "import time; held = b'x' * (200 << 20); open('holding', 'w').close(); time.sleep(100)"
COUNT_THREADS = """
import threading, time
try:
    for count in range(60):
        threading.Thread(target=time.sleep, args=[20], daemon=True).start()
except RuntimeError:
    pass
print(count)
"""
SHARED_MEMORY = "import os; found = os.statvfs('/dev/shm'); print(found.f_blocks * found.f_frsize)"

# Links, a hole, a FIFO, an attribute, an owner, and a deleted file and folder of the image.
MAKE_FILES = """
head -c 12M /dev/urandom > /tmp/data; ln /tmp/data /tmp/twin; ln -s /etc/hosts /tmp/link
truncate -s 1G /tmp/holes
mkfifo /tmp/fifo; python3 -c "import os; os.setxattr('/tmp/data', 'user.note', b'kept')"; chown 7:8 /tmp/data
rm /usr/bin/yes; rm -r /usr/share/misc; mkdir /usr/share/misc; echo mine > note
"""
LIST_FILES = """
stat -c '%n %F %h %u:%g %a %s %y' /tmp/* note; cksum /tmp/data note; ls /usr/share/misc
test ! -e /usr/bin/yes
python3 -c "import os; print(os.getxattr('/tmp/twin', 'user.note'))"
"""


@pytest.fixture(scope="module", params=[variant(name) for name in HOSTS], ids=HOSTS)
def server(request: pytest.FixtureRequest) -> Iterator[Server]:
    with Host(request.param) as host, Server(host, "--pool", "0") as running:
        need(host.has_cgroups, "cgroups")
        yield running


@pytest.fixture
def sandbox(server: Server) -> Iterator[Sandbox]:
    made = Sandbox.create(server, "--memory", "512M", "--cpus", "1", "--pids", "100")
    yield made
    made.do("rm")


@pytest.fixture(scope="module")
def disk_server() -> Iterator[Server]:
    with DiskHost(ROOT) as host, Server(host, "--pool", "0") as running:
        yield running


def update(sandbox: Sandbox, *options: str) -> None:
    sandbox.server.output("update", sandbox.name, *options)


def refused_update(sandbox: Sandbox, *options: str) -> str:
    """Nothing of it may be stored."""
    before = sandbox.inspect()
    message = refusal(sandbox.server, "update", sandbox.name, "--tag", "changed=yes", *options)
    after = sandbox.inspect()
    for key in ("tags", "memory_bytes", "cpus", "pids", "disk_bytes", "home_disk_bytes", "inodes"):
        assert after[key] == before[key], key
    return message


def allocates(sandbox: Sandbox) -> bool:
    status = sandbox.report("python3", "-c", ALLOCATE)["status"]
    assert status in ("completed", "out_of_memory")
    return status == "completed"


def test_memory_changes_at_once_but_never_below_what_is_in_use(sandbox):
    sandbox.detach("python3", "-c", HOLD)
    sandbox.output("timeout 60 sh -c 'until [ -e holding ]; do sleep 0.02; done'")
    assert "uses more memory" in refused_update(sandbox, "--memory", "100M")
    sandbox.do("pause")
    update(sandbox, "--memory", "768M")
    sandbox.do("resume")
    update(sandbox, "--memory", "1G")
    assert allocates(sandbox) and sandbox.inspect()["memory_bytes"] == 1024 * MIB
    usage = sandbox.server.json("GET", f"/arenite/v1/sandboxes/{sandbox.name}/usage")
    assert usage["running_commands"] == 1
    update(sandbox, "--memory", "400M")
    if sandbox.server.host.backend == "native":
        assert int(sandbox.python(SHARED_MEMORY)) == (400 - 64) * MIB
    assert sandbox.report("python3", "-c", "b'x' * (500 << 20)")["status"] == "out_of_memory"


def test_processes_and_cores_change_at_once_or_need_a_stop(sandbox):
    need(len(os.sched_getaffinity(0)) > 1, "two cores")
    host = sandbox.server.host
    if host.can(Ability.OWN_KERNEL):
        assert "stop the sandbox first" in refused_update(sandbox, "--pids", "20")
        assert "stop the sandbox first" in refused_update(sandbox, "--cpus", "2")
        sandbox.do("stop")
        update(sandbox, "--pids", "20", "--cpus", "2")
        sandbox.do("start")
        assert int(sandbox.python(COUNT_THREADS)) <= 20 and sandbox.output("nproc") == "2\n"
        return
    older = sandbox.output("sleep 100 > /dev/null 2>&1 & echo $!").strip()
    for cpus, pids in [(2, 20), (1, 100)]:
        update(sandbox, "--cpus", str(cpus), "--pids", str(pids))
        assert (int(sandbox.python(COUNT_THREADS)) < 20) == (pids == 20)
        cores = f"import os; print(len(os.sched_getaffinity(0)), len(os.sched_getaffinity({older})))"
        assert sandbox.python(cores) == f"{cpus} {cpus}\n"
        if host.can(Ability.VISIBLE_LIMITS):
            quota = sandbox.output("cd /sys/fs/cgroup; cat cpu.max 2> /dev/null || cat cpu/cpu.cfs_quota_us")
            assert int(quota.split()[0]) == cpus * 100_000
            assert (int(sandbox.output("getconf _NPROCESSORS_ONLN")) > 1) == (cpus > 1)


@pytest.mark.one_host
def test_a_change_that_the_kernel_refuses_halfway_is_undone(sandbox):
    sandbox.output("head -c 160M /dev/zero > /dev/shm/held")
    assert "/dev/shm" in refused_update(sandbox, "--memory", "200M", "--pids", "20")
    assert allocates(sandbox) and int(sandbox.python(COUNT_THREADS)) > 20


@pytest.mark.one_host
def test_the_next_server_finishes_a_change_that_was_cut_short(server, sandbox):
    sandbox_id = sandbox.inspect()["id"]
    server.end(signal.SIGKILL)
    (server.host.data_dir / "sandboxes" / sandbox_id / "live/changing-limits").touch()
    workloads = [
        path for path in server.host.cgroups() if sandbox_id in str(path) and path.name == "workload"
    ]
    [limit] = [path / "pids.max" for path in workloads if (path / "pids.max").exists()]
    limit.write_text("20")
    server.start()
    assert int(sandbox.python(COUNT_THREADS)) > 20


@pytest.mark.parametrize(
    ("name", "options"), [("native-user", ["--memory", "1G"]), ("docker-user", ["--disk", "1G"])]
)
def test_a_limit_that_cannot_be_enforced_is_refused_and_the_sandbox_still_starts(name, options):
    with Host(variant(name)) as host, Server(host, "--pool", "0") as server:
        sandbox = Sandbox.create(server)
        assert "cannot" in refused_update(sandbox, *options)
        sandbox.do("stop")
        assert "cannot" in refused_update(sandbox, *options)
        sandbox.do("start")


def test_a_loop_image_grows_and_shrinks_with_all_its_files(disk_server):
    sandbox = Sandbox.create(disk_server, "--disk", "16M", "--user", "root")
    sandbox.output(MAKE_FILES)
    files = sandbox.output(LIST_FILES)
    assert "stop the sandbox first" in refused_update(sandbox, "--disk", "48M")
    for size in (48, 24):
        sandbox.do("stop")
        assert "delete some first" in refused_update(sandbox, "--disk", "8M")
        update(sandbox, "--disk", f"{size}M")
        sandbox.do("start")
        assert sandbox.output(LIST_FILES) == files
        for path, left in [("/tmp/big", size - 12), ("big", size)]:
            made, verdict = outcome(sandbox.python(FILL, path, 100 * MIB))
            assert verdict in FULL and abs(made - left * MIB) < 4 * MIB, (path, made)
            sandbox.output(f"rm {path}")
    sandbox.do("rm")


@pytest.mark.parametrize("was_stored", [True, False])
def test_after_a_crash_the_stored_limit_decides_which_image_stays(disk_server, was_stored):
    sandbox = Sandbox.create(disk_server, "--disk", "16M")
    sandbox.output("echo kept > /tmp/note")
    sandbox.do("stop")
    folder = disk_server.host.seen(disk_server.host.data_dir) / "sandboxes" / sandbox.inspect()["id"]
    os.link(folder / "disk.img", folder / "small")
    update(sandbox, "--disk", "48M")
    if was_stored:
        (folder / "disk.img").rename(folder / "disk.resized")
        (folder / "small").rename(folder / "disk.img")
    else:
        (folder / "small").rename(folder / "disk.resized")
    sandbox.do("start")
    assert outcome(sandbox.python(FILL, "/tmp/big", 32 * MIB))[1] == "ok"
    assert sandbox.output("cat /tmp/note") == "kept\n" and not (folder / "disk.resized").exists()
    sandbox.do("rm")


def test_a_first_disk_limit_holds_for_files_that_lie_in_a_folder(disk_server):
    sandbox = Sandbox.create(disk_server)
    sandbox.output("echo kept > /tmp/note")
    sandbox.do("stop")
    update(sandbox, "--disk", "16M")
    sandbox.do("start")
    assert_killed(sandbox.report("sh", "-c", "exec > /tmp/big; head -c 24M /dev/zero; sleep 20"))
    assert sandbox.output("cat /tmp/note") == "kept\n"
    sandbox.do("rm")


def test_a_quota_takes_a_new_limit():
    with DiskHost(ROOT, "btrfs") as host, Server(host, "--pool", "0") as server:
        sandbox = Sandbox.create(server, "--disk", "16M")
        sandbox.do("stop")
        update(sandbox, "--disk", "48M")
        sandbox.do("start")
        made, verdict = outcome(sandbox.python(FILL, "/tmp/big", 100 * MIB))
        assert verdict in FULL and 32 * MIB < made < 52 * MIB
