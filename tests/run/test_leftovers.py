"""After any end, no process, mount, cgroup or folder remains."""

import contextlib
import errno
import itertools
import json
import os
import re
import signal
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pytest

from harness import Ability, Host, Nap, binary, need, processes, sized, variant, wait_for
from harness.basics import remove_tree

FIRST_PID_NAMESPACE = "pid:[4026531836]"


@contextlib.contextmanager
def busy(host, *options, before=""):
    """A run with a daemon and a foreground child."""
    nap = Nap()
    with host.running(["run", *options, "--", "sh", "-c", f"{before}\nsetsid {nap} & {nap}"]) as run:
        wait_for(lambda: nap.count() == 2, "the program to start")
        yield run


def test_a_live_run_shows_all_that_the_other_tests_look_for(fresh_host):
    expected = {"processes", "folders"}
    expected |= {"mounts"} if fresh_host.can(Ability.CONTAINER) or fresh_host.is_root else set()
    expected |= (
        {"containers" if fresh_host.engine else "cgroups"} if fresh_host.can(Ability.LIMITS) else set()
    )
    with busy(fresh_host) as run:
        assert set(fresh_host.leftovers()) == expected
        run.terminate()
        run.wait(60)


@pytest.mark.parametrize(
    ("code", "exit_code"),
    [("setsid {nap} & {nap} &", 0), ("setsid {nap} & {nap}", 124), ("{nap} & kill -KILL $$", 137)],
    ids=["exit", "timeout", "crash"],
)
def test_nothing_is_left_after(fresh_host, code, exit_code):
    limit = fresh_host.time_limit(2) if exit_code == 124 else 60
    done = fresh_host.run("--timeout", str(limit), "--", "sh", "-c", code.format(nap=Nap()))
    assert done.returncode == exit_code
    assert fresh_host.leftovers() == {}


def test_nothing_is_left_after_a_failed_start(fresh_host):
    assert fresh_host.run("--", "no-such-program").returncode == 127
    clash = f"{fresh_host.folder()}:/etc/passwd/below"
    assert fresh_host.run("--mount", clash, "--", "true").returncode == 125
    assert fresh_host.leftovers() == {}


@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT"])
@pytest.mark.one_user
@pytest.mark.one_example
def test_a_signal_reaches_the_program_and_leaves_nothing(fresh_host, name):
    number = getattr(signal, name)
    with busy(fresh_host, "--json") as run:
        run.send_signal(number)
        report = json.loads(run.communicate(timeout=60)[0])
    assert (run.returncode, report["status"], report["signal"]) == (128 + number, "killed", number)
    assert fresh_host.leftovers() == {}


@pytest.mark.one_user
def test_ctrl_c_to_the_whole_process_group_reaches_the_program_once(fresh_host):
    code = """
import signal
signal.signal(signal.SIGINT, lambda *_: print("caught"))
print("ready")
input()
"""
    words = ["run", "--timeout", "60", "-c", code]
    with fresh_host.running(words, stdin=subprocess.PIPE, start_new_session=True, bufsize=0) as run:
        assert run.stdout.readline() == b"ready\n"
        os.killpg(run.pid, signal.SIGINT)
        assert run.stdout.readline() == b"caught\n"
        assert (run.communicate(b"\n", timeout=60)[0], run.returncode) == (b"", 0)
    assert fresh_host.leftovers() == {}


@pytest.mark.two_hosts
def test_a_second_ctrl_c_ends_a_program_that_ignores_the_first(fresh_host):
    code = "trap 'echo caught' INT; echo ready; while :; do sleep 0.1; done"
    with fresh_host.running(["run", "--timeout", "120", "--", "sh", "-c", code]) as run:
        # On a busy machine, one may come too late to count as the second, and is then caught too.
        for line in itertools.islice(run.stdout, 20):
            assert line in (b"ready\n", b"caught\n")
            run.send_signal(signal.SIGINT)
        assert run.wait(60) == 128 + signal.SIGKILL
    assert fresh_host.leftovers() == {}


@pytest.mark.one_user
def test_sigterm_ends_a_program_that_ignores_it(fresh_host):
    with busy(fresh_host, before="trap '' TERM") as run:
        run.terminate()
        assert run.wait(60) == 128 + signal.SIGKILL
    assert fresh_host.leftovers() == {}


def test_sigkill_leaves_no_process_or_mount_and_the_next_run_takes_the_rest(fresh_host):
    with busy(fresh_host) as run:
        for finisher in fresh_host.finishers():
            os.kill(finisher, signal.SIGKILL)
        run.kill()
    wait_for(lambda: not fresh_host.processes(), "the sandbox's processes to end")
    assert fresh_host.mounts() == []
    assert fresh_host.scratch_folders()
    fresh_host.output("--", "true")
    assert fresh_host.leftovers() == {}


@pytest.fixture(params=["native-root", "native-user"])
def finishing_host(request):
    """One whose runs have a finisher."""
    need(os.readlink("/proc/self/ns/pid") == FIRST_PID_NAMESPACE, "to be outside any container")
    with Host(variant(request.param)) as host:
        yield host


@contextlib.contextmanager
def run_with_stopped_finisher(host, code="", **options):
    """The run has a background job, and ends with its stdin."""
    nap = Nap()
    words = ["run", "--", "sh", "-c", f"{code}\nsetsid {nap} & cat; echo end; exit 3"]
    with host.running(words, stdin=subprocess.PIPE, **options) as run:
        wait_for(nap.count, "the program to start")
        [finisher] = wait_for(host.finishers, "the finisher")
        wait_for(lambda: "\nState:\tS" in processes.read(finisher, "status"), "the finisher to wait")
        os.kill(finisher, signal.SIGSTOP)
        yield run, finisher
        assert nap.count() == 0


@pytest.mark.parametrize("fate", ["goes on", "is killed", "finds no folder"])
def test_a_run_returns_before_its_sandbox_is_removed_and_still_leaves_nothing(finishing_host, fate):
    host, (reader, writer) = finishing_host, os.pipe()
    with run_with_stopped_finisher(host, pass_fds=[writer]) as (run, finisher):
        os.close(writer)
        assert (run.communicate(timeout=60)[0], run.returncode) == (b"end\n", 3)
    with open(reader, "rb", buffering=0) as callers_pipe:
        os.set_blocking(reader, False)
        assert callers_pipe.read() == b""
    [folder] = host.scratch_folders()
    if fate == "finds no folder":
        remove_tree(folder)
    os.kill(finisher, signal.SIGKILL if fate == "is killed" else signal.SIGCONT)
    if fate == "is killed":
        wait_for(lambda: not host.processes(), "the finisher's end")
        assert "folders" in host.leftovers()
        host.output("--", "true")
    assert host.leftovers() == {}


def test_a_run_that_has_written_much_gives_the_room_back_before_it_returns(finishing_host):
    with run_with_stopped_finisher(finishing_host, "head -c 64M /dev/zero > big") as (run, _):
        assert (run.communicate(timeout=60)[0], run.returncode) == (b"end\n", 3)
    assert (finishing_host.scratch_folders(), finishing_host.finishers()) == ([], [])


def test_the_finisher_clears_up_after_a_run_that_is_killed(finishing_host):
    with busy(finishing_host) as run:
        wait_for(finishing_host.finishers, "the finisher")
        run.kill()
    wait_for(lambda: not finishing_host.leftovers(), "the sandbox's removal")


def test_in_a_container_a_run_leaves_no_process_for_others_to_reap():
    code = "import os, subprocess, sys; subprocess.check_call(sys.argv[1:]); print(*os.listdir('/proc'))"
    with Host(variant("native-root")) as host:
        container = [need("unshare"), "--pid", "--fork", "--mount-proc", sys.executable, "-c", code]
        names = host.outside([*container, binary(), "run", "--", "true"]).stdout.split()
        assert ([name for name in names if name.isdigit()], host.leftovers()) == (["1"], {})


@pytest.mark.parametrize("name", ["native-root", "native-user"])
def test_a_run_in_version_2_cgroups_starts_in_them_and_removes_them(name):
    """A host that has both versions is made to look as if it had only this one, with no controllers."""
    unified = Path("/sys/fs/cgroup/unified")
    with Host(variant(name)) as host:
        if host.cgroup_version == 2:
            pytest.skip("every test here has version 2")
        need(unified.is_dir(), str(unified))
        own = processes.read(os.getpid(), "cgroup").split("0::/")[1].strip()
        parent = Path(tempfile.mkdtemp(prefix="test-", dir=unified / own))
        try:
            (parent / "caller").mkdir()
            mounts = ["umount -a -t cgroup", f"echo 0 > {parent}/caller/cgroup.procs"]
            options = {"env": {"ARENITE_CGROUP": host.give(parent)}, "mounts": mounts}
            assert "0::/../agent\n" in host.output("--", "cat", "/proc/1/cgroup", **options)
        finally:
            wait_for(lambda: "populated 0" in (parent / "cgroup.events").read_text(), "the cgroup to empty")
            (parent / "caller").rmdir()
            # This fails if a cgroup is left in it.
            parent.rmdir()


def test_nothing_is_left_when_a_cgroup_cannot_be_made():
    with Host(variant("native-root")) as host:
        need(host.has_cgroups, "cgroups")
        if host.cgroup_version == 2:
            pytest.skip("only version 1 has its cgroups made while the sandbox starts")
        # With plain folders in its place, this hierarchy lacks the files that take the limits.
        with host.running(["run", "--", "cat"], stdin=subprocess.PIPE) as run:
            cgroup = wait_for(lambda: [it for it in host.cgroups() if (it / "pids.max").exists()])[-1]
            run.communicate(timeout=60)
        parent = next(
            it.parent for it in [cgroup, *cgroup.parents] if re.fullmatch(r"arenite-\w+-s\w+", it.name)
        )
        refusal = host.refusal("--", "true", mounts=[f"mount -t tmpfs none {parent}"])
        assert "cannot set the cgroup's" in refusal and "pids.max" in refusal
        assert host.leftovers() == {}


def test_an_agent_that_ends_its_processes_one_by_one_answers_until_they_are_gone():
    """Whoever clears a sandbox away takes a refusal to mean that the agent has no work left."""
    nap = Nap()
    words = ["run", "--", "sh", "-c", f"for _ in $(seq 100); do {nap} & done; wait"]
    with Host(variant("process-user")) as host, host.running(words) as run:
        wait_for(lambda: nap.count() == 100, "the program to start")
        pids = list(processes.processes_with(nap.command).keys() - {run.pid})
        folder = os.open(*host.scratch_folders(), os.O_PATH)

        def refuses():
            with socket.socket(socket.AF_UNIX, socket.SOCK_STREAM | socket.SOCK_NONBLOCK) as caller:
                return caller.connect_ex(f"/proc/self/fd/{folder}/agent.sock") == errno.ECONNREFUSED

        assert not refuses()
        run.kill()
        give_up = time.monotonic() + 60
        while not refuses():
            assert time.monotonic() < give_up
        assert not any(map(processes.command_line, pids))
        os.close(folder)


@pytest.mark.parametrize("name", ["SIGKILL", "SIGINT"])
def test_a_signal_at_any_moment_of_the_start_leaves_nothing(fresh_host, name):
    nap, number = Nap(), getattr(signal, name)
    steps = range(40) if fresh_host.backend in ("native", "process") else range(0, 800, 50)
    for step in steps[:: sized(3, 1)]:
        with fresh_host.running(["run", "--timeout", "20", "--", *nap.command.split()]) as run:
            # The shell that starts arenite can lose a SIGINT as it execs.
            while not processes.command_line(run.pid).startswith(str(binary())):
                assert run.poll() is None
            time.sleep(step / 2000)
            run.send_signal(number)
            assert run.wait(60) in (-number, 128 + number)
    wait_for(lambda: not fresh_host.processes(), "the sandboxes' processes to end", timeout=30)
    assert fresh_host.output("--", "echo", "ok") == "ok\n"
    assert fresh_host.leftovers() == {}


def test_the_folder_goes_whatever_the_program_did_to_its_files(fresh_host):
    elsewhere = fresh_host.tree({"kept": ""})
    code = f"""
import contextlib, os
os.symlink("{elsewhere}", "link")
os.mkfifo("fifo")
for name in ("closed", "foreign"):
    os.makedirs(f"{{name}}/inner")
    open(f"{{name}}/inner/file", "w").close()
with contextlib.suppress(OSError):
    for path in ("foreign/inner", "foreign"):
        os.chown(path, 4321, 4321)
        os.chmod(path, 0o700)
os.chmod("closed/inner", 0)
os.chmod("closed", 0)
top = os.getcwd()
for _ in range(2500):
    os.mkdir("deep")
    os.chdir("deep")
os.chmod(top, 0)
"""
    fresh_host.output("--timeout", "120", "-c", code)
    assert fresh_host.leftovers() == {}
    assert (elsewhere / "kept").exists()


@pytest.mark.one_user
def test_nothing_is_written_to_the_callers_home_or_folder(fresh_host):
    here = fresh_host.tree({"main.py": "open('made', 'w')"})
    fresh_host.output("main.py", cwd=here)
    assert [path.name for path in [*here.iterdir(), *fresh_host.home.iterdir()]] == ["main.py"]
