"""`posix_fallocate` under musl, which does not fall back to writing as the GNU C library does."""

import errno

import pytest

from harness import Ability, Host, probe, variant
from harness.disks import GVISOR, MIB, ROOT, USER, DiskHost
from harness.programs import compiled

# Takes pairs of a path and a size. Prints the error, the file's size and the bytes that it takes.
ALLOCATE = r"""
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>

int main(int count, char **words) {
    for (int at = 1; at < count; at += 2) {
        int file = open(words[at], O_RDWR | O_CREAT, 0400);
        int error = posix_fallocate(file, 0, atoll(words[at + 1]));
        struct stat found;
        fstat(file, &found);
        printf("%d %lld %lld\n", error, (long long)found.st_size, (long long)found.st_blocks * 512);
    }
}
"""


def allocate(host, sizes, *options):
    """For each file, its error and its size. Asserts that the space was really taken."""
    program = compiled("allocate", ALLOCATE, "musl-gcc")
    words = [str(word) for pair in sizes.items() for word in pair]
    printed = host.output(*options, "--copy", program, "--", "./allocate", *words)
    rows = [tuple(map(int, line.split())) for line in printed.splitlines()]
    assert all(taken >= size for _, size, taken in rows), rows
    return [(error, size) for error, size, _ in rows]


def test_small_and_large_files_are_allocated_on_disk_and_in_shared_memory(host):
    sizes = {}
    if host.can(Ability.FALLOCATE):
        sizes |= {"small": 5000, "large": 21 * MIB + 1}
    if host.can(Ability.SHARED_MEMORY):
        sizes |= {"/dev/shm/small": 5000, "/dev/shm/large": 21 * MIB + 1}
    options = ["--user", "user"] if host.can(Ability.CHOICE_OF_USER) else []
    assert allocate(host, sizes, *options) == [(0, size) for size in sizes.values()]


def test_gvisor_allocates_on_a_disk_only_where_the_kernel_holds_the_limit():
    with Host(GVISOR) as host:
        assert allocate(host, {"file": MIB}) == [(errno.EOPNOTSUPP, 0)]
        sizes = {"file": 9 * MIB}
        assert allocate(host, sizes, "--disk", "32M") == [(0, 9 * MIB)]


@pytest.mark.parametrize(("who", "kind"), [(USER, "ext4"), (ROOT, "btrfs")], ids=["watched", "quota"])
def test_a_call_past_the_disk_limit_fails_and_takes_nothing(who, kind):
    with DiskHost(who, kind) as host:
        sizes = {"huge": 1 << 50, "past": 40 * MIB, "within": 9 * MIB, "/dev/shm/memory": 40 * MIB}
        full = (errno.ENOSPC, 0)
        assert allocate(host, sizes, "--disk", "32M") == [full, full, (0, 9 * MIB), (0, 40 * MIB)]


@pytest.mark.parametrize("name", ["native-root", "gvisor-root", "docker-user"])
def test_shared_memory_is_held_to_the_memory_limit(name):
    with Host(variant(name)) as host:
        sizes = {"/dev/shm/past": 200 * MIB, "/dev/shm/within": 20 * MIB}
        assert allocate(host, sizes, "--memory", "128M") == [(errno.ENOSPC, 0), (0, 20 * MIB)]


def test_memory_that_is_allocated_counts_against_the_limit(default_host):
    code = "import os; os.posix_fallocate(os.memfd_create('m'), 0, 60 << 20)"
    assert default_host.report("--memory", "200M", "-c", code)["peak_memory_bytes"] > 60 * MIB


@pytest.mark.parametrize("size", [MIB, 30 * MIB])
def test_a_loop_of_calls_is_stopped_long_before_the_disk_is_full(size):
    """Unpaced, it would fill this disk between two looks of the watcher."""
    code = f"""import os
for number in range(1 << 20):
    os.posix_fallocate(os.open(str(number), os.O_RDWR | os.O_CREAT), 0, {size})
    print(number, flush=True)"""
    with DiskHost(USER, size=2048 * MIB) as host:
        report = host.report("--disk", "32M", "-c", code)
    assert report["status"] == "killed" and "--disk" in report["message"]
    assert 0 < len(report["stdout"].split()) * size < 1024 * MIB


def test_errors_are_those_of_the_kernel(default_host):
    call = "checked(libc.fallocate({}, 0, ctypes.c_long({}), ctypes.c_long({})))".format
    opened = "os.open('file', os.O_RDWR | os.O_CREAT)"
    statements = [
        call(opened, 0, 0),
        call(opened, 0, -1),
        call(opened, -1, 9 * MIB),
        call(999, 0, 9 * MIB),
        call("os.open('file', os.O_RDONLY)", 0, 9 * MIB),
        call("os.pipe()[1]", 0, 9 * MIB),
        f"resource.setrlimit(resource.RLIMIT_FSIZE, [{MIB}] * 2); " + call(opened, 0, 9 * MIB),
    ]
    expected = ["EINVAL"] * 3 + ["EBADF"] * 2 + ["ESPIPE", "EFBIG"]
    assert probe.inside(default_host, *statements) == expected
    assert probe.outside(default_host, *statements, cwd=default_host.folder()) == expected


def test_a_thread_of_a_program_that_cannot_be_traced_keeps_its_data_and_gets_its_space(default_host):
    code = """import ctypes, os, threading
libc, file = ctypes.CDLL(None), os.open("file", os.O_RDWR | os.O_CREAT)
libc.prctl(4, 0)
os.write(file, b"kept")
call = lambda: print(libc.fallocate(file, 0, ctypes.c_long(2), ctypes.c_long(9 << 20)))
thread = threading.Thread(target=call)
thread.start()
thread.join()
print(os.pread(file, 4, 0), os.fstat(file).st_size)"""
    assert default_host.output("--user", "user", "-c", code) == f"0\nb'kept' {9 * MIB + 2}\n"
