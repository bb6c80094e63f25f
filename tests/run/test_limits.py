"""Limits are real and visible, and a runaway ends in the right report.

Each runaway stops by itself a little past its limit, in case the sandbox does not stop it.
"""

import os
import re

import pytest

from harness import Ability, Nap, need, wait_for
from harness.processes import read

ALLOCATE = "kept = [b'x' * (1 << 20) for _ in range(200)]; print('survived')"

FORK = """
import os, time
for made in range(100):
    try:
        if os.fork() == 0:
            time.sleep(60)
            os._exit(0)
    except BlockingIOError:
        break
print(made)
"""

THREADS = """
import sys, threading, time
threading.stack_size(1 << 16)
for made in range(int(sys.argv[1])):
    try:
        threading.Thread(target=time.sleep, args=[60], daemon=True).start()
    except RuntimeError:
        break
print(made)
"""


def limited(host, option, value, *words):
    """The report under that limit. Where there are no limits, asserts the refusal and returns None."""
    if host.can(Ability.LIMITS):
        return host.report(option, value, "--timeout", "120", *words)
    name = {"--memory": "memory", "--pids": "process", "--cpus": "CPU"}[option]
    said = host.refusal(option, value, *words)
    assert f"cannot enforce the {name} limit" in said and "systemd-run" in said
    return None


@pytest.mark.containment
def test_an_allocation_past_the_limit_is_named_as_out_of_memory(host):
    assert host.output("-c", ALLOCATE) == "survived\n"
    if report := limited(host, "--memory", "64M", "-c", ALLOCATE):
        assert (report["status"], report["returncode"], report["stdout"]) == ("out_of_memory", 137, "")
        assert report["message"] == "out of memory: killed at the memory limit of 64M; raise it with --memory"
        assert 48 <= report["peak_memory_bytes"] >> 20 <= 66 + (48 if host.can(Ability.OWN_KERNEL) else 0)


def test_a_childs_out_of_memory_kill_is_a_warning_and_the_program_goes_on(host):
    if report := limited(host, "--memory", "64M", "--", "sh", "-c", 'python3 -c "$0"; echo ok', ALLOCATE):
        if not host.can(Ability.SURVIVING_OUT_OF_MEMORY):
            assert report["status"] == "out_of_memory"
            return
        assert (report["status"], report["exit_code"], report["stdout"]) == ("completed", 0, "ok\n")
        assert any("out of memory" in warning and "--memory" in warning for warning in report["warnings"])


@pytest.mark.one_user
def test_address_space_that_is_only_reserved_costs_nothing(host):
    code = "import mmap; mmap.mmap(-1, 64 << 30, flags=mmap.MAP_PRIVATE, prot=0); print('ok')"
    if report := limited(host, "--memory", "64M", "-c", code):
        assert report["stdout"] == "ok\n"


@pytest.mark.one_user
def test_files_in_the_workspace_tmp_and_home_do_not_count_as_memory(host):
    code = 'for to in . "${TMPDIR:-/tmp}" ~; do head -c 80M /dev/zero > "$to/big"; wc -c < "$to/big"; done'
    if report := limited(host, "--memory", "64M", "--", "sh", "-ec", code):
        assert (report["status"], report["stdout"]) == ("completed", f"{80 << 20}\n" * 3)


@pytest.mark.parametrize("place", ["/dev/shm", "/var/tmp"])
@pytest.mark.containment
def test_files_elsewhere_cannot_outgrow_the_memory_limit(host, place):
    name = f"{place}/arenite-test-{os.getpid()}"
    words = ["--", "dd", "if=/dev/zero", f"of={name}", "bs=1M", "count=200"]
    if report := limited(host, "--memory", "64M", *words):
        if place == "/var/tmp" and not host.can(Ability.DISK_LIMITS):
            # It is on the engine's disk.
            assert report["exit_code"] == 0 and "no disk limit is enforced" in str(report["warnings"])
        elif host.can(Ability.CONTAINER):
            assert report["status"] == "out_of_memory" or "No space left on device" in report["stderr"]
        else:
            assert "Permission denied" in report["stderr"]
    assert not os.path.exists(name)


@pytest.mark.containment
def test_forks_stop_at_the_process_limit_with_a_warning(host):
    assert host.output("--timeout", "120", "-c", FORK) == "99\n"
    if report := limited(host, "--pids", "20", "-c", FORK):
        assert (report["status"], report["stdout"]) == ("completed", "19\n")
        assert ("process limit of 20; raise it with --pids" in str(report["warnings"])) != host.can(
            Ability.OWN_KERNEL
        )


def test_threads_count_as_processes(host):
    if report := limited(host, "--pids", "20", "-c", THREADS, "100"):
        assert report["stdout"] == "19\n"


@pytest.mark.one_user
def test_one_process_is_enough_for_a_program(host):
    if report := limited(host, "--pids", "1", "--", "echo", "ok"):
        assert report["stdout"] == "ok\n"


def test_the_default_process_limit_is_1024_or_a_warning(host):
    report = host.report("--timeout", "120", "-c", THREADS, "1100")
    if host.can(Ability.LIMITS):
        assert report["stdout"] == "1023\n"
    else:
        assert report["stdout"] == "1099\n"
        assert any("no memory or process limit is enforced" in warning for warning in report["warnings"])


def test_a_timeout_ends_a_tree_that_keeps_pressing_on_the_process_limit(fresh_host):
    # Seven generations make 128 processes at most.
    code = """
import os, time
for _ in range(7):
    while True:
        try:
            os.fork()
            break
        except BlockingIOError:
            time.sleep(0.01)
time.sleep(60)
"""
    limit = ["--pids", "32"] if fresh_host.can(Ability.LIMITS) else []
    assert fresh_host.report(*limit, "--timeout", "2", "-c", code)["status"] == "timed_out"
    assert fresh_host.leftovers() == {}


def test_one_cpu_shows_as_one(host):
    need(len(os.sched_getaffinity(0)) > 1, "two CPUs")
    code = "nproc; python3 -c 'import os; print(os.cpu_count())'"
    assert int(host.output("--", "nproc")) == len(os.sched_getaffinity(0))
    if report := limited(host, "--cpus", "1", "--", "sh", "-c", code):
        # Only a container has a /sys of its own, from which Python takes the count.
        counted = 1 if host.can(Ability.CONTAINER) else os.cpu_count()
        assert report["stdout"] == f"1\n{counted}\n"


def test_a_fraction_of_a_cpu_is_enforced_on_all_processes_together(host):
    spin = "timeout 2 sh -c 'while :; do :; done'"
    if report := limited(host, "--cpus", "0.2", "--", "sh", "-c", f"{spin} & {spin}; wait"):
        assert report["cpu_ms"] < 0.3 * report["duration_ms"]


def test_runtimes_find_the_limits_where_a_container_shows_them(host):
    files = {1: ["memory/memory.limit_in_bytes", "pids/pids.max"], 2: ["memory.max", "pids.max"]}
    words = ["--", "cat", *(f"/sys/fs/cgroup/{file}" for file in files[host.cgroup_version])]
    if not (host.can(Ability.VISIBLE_LIMITS) and host.can(Ability.LIMITS)):
        assert host.run(*words).stdout == ""
        return
    agent = 0 if host.can(Ability.AGENTS_OWN_LIMITS) else 1
    assert host.output(*words) == f"{2 << 30}\n{1024 + agent}\n"
    for size in ["512M", "512MB", "512MiB", "512m", "0.5g"]:
        assert host.output("--memory", size, "--pids", "7", *words) == f"{512 << 20}\n{7 + agent}\n"


def test_limits_are_not_made_of_rlimits(host):
    # Only within a kernel of the sandbox's own does a user's count of processes mean the sandbox's.
    names = ["AS"] if host.can(Ability.OWN_KERNEL) else ["AS", "NPROC"]
    code = f"import resource as r; print([r.getrlimit(getattr(r, 'RLIMIT_' + name)) for name in {names}])"
    assert host.output("-c", code) == host.outside(["python3", "-c", code]).stdout


@pytest.mark.two_hosts
def test_a_flood_of_output_does_not_grow_arenite(host):
    nap = Nap()
    code = f"head -c 500M /dev/zero; {nap}"
    with host.running(["run", "--json", "--max-output", "1K", "--", "sh", "-c", code]) as run:
        wait_for(nap.count, "the flood to pass", timeout=170)
        ours = [pid for pid, line in host.processes().items() if "arenite" in line]
        peaks = [re.search(r"VmHWM:\s+(\d+)", read(pid, "status")) for pid in ours]
        assert run.pid in ours and max(int(peak[1]) for peak in peaks if peak) < 100 << 10
        run.terminate()
        assert b'"truncated":true' in run.communicate(timeout=60)[0]


@pytest.mark.two_hosts
def test_endless_output_ends_at_the_timeout_with_a_cut_report(host):
    report = host.report("--timeout", "1", "--max-output", "64K", "--", "yes")
    assert (report["status"], report["truncated"], len(report["stdout"])) == ("timed_out", True, 64 << 10)


HOARD_IN_SOCKETS = """
import socket
listener, held, total = socket.create_server(("127.0.0.1", 0)), [], 0
for _ in range(60):
    held += [sender := socket.create_connection(listener.getsockname()), listener.accept()[0]]
    sender.settimeout(0.02)
    try:
        while total < 100 << 20:
            total += sender.send(bytes(1 << 18))
    except TimeoutError:
        pass
print(total >> 20)
"""


def test_socket_buffers_cannot_outgrow_the_memory_limit(default_host):
    if report := limited(default_host, "--memory", "32M", "-c", HOARD_IN_SOCKETS):
        assert report["status"] == "out_of_memory" or int(report["stdout"]) < 64
        assert int(default_host.output("--memory", "1G", "--timeout", "120", "-c", HOARD_IN_SOCKETS)) >= 64


def test_a_jvm_sizes_its_heap_to_the_memory_limit(default_host):
    if report := limited(
        default_host, "--memory", "512M", "--", need("java"), "-XX:+PrintFlagsFinal", "-version"
    ):
        assert int(re.search(r" MaxHeapSize += (\d+)", report["stdout"])[1]) <= 256 << 20
