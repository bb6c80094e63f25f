"""A 32-bit x86 program runs, and gets no call that a 64-bit one is refused."""

import errno
import os
import subprocess

import pytest

from harness import Ability, Host, need, variant
from harness.programs import compiled

pytestmark = pytest.mark.containment

# Makes one system call, and exits with its errno. Descriptor 9 is a new file. An argument that is
# no number is passed as a string. It needs no 32-bit C library.
CALL = r"""
static long call(long *words) {
    long result;
    __asm__ volatile("push %%ebp; mov $0, %%ebp; int $0x80; pop %%ebp" : "=a"(result)
        : "a"(words[0]), "b"(words[1]), "c"(words[2]), "d"(words[3]), "S"(words[4]), "D"(words[5])
        : "memory");
    return result;
}

void begin(char **stack) {
    long words[6] = {0};
    for (int at = 0; at + 1 < (long)stack[0]; at++) {
        char *text = stack[at + 2];
        if (*text > '9') words[at] = (long)text;
        else while (*text) words[at] = words[at] * 10 + *text++ - '0';
    }
    long made = call((long[6]){8, (long)"file", 0644});
    call((long[6]){63, made, 9});
    long result = call(words);
    call((long[6]){1, result < 0 && result > -4096 ? -result : 0});
}

__asm__(".globl _start; _start: push %esp; call begin");
"""

# The arguments make each call harmless where it is let through.
REFUSED = {
    "mount": ("21 0 1 0 0 0", "EPERM"),
    "umount": ("22 1", "EPERM"),
    "add_key": ("286 1 1 1 1 1", "EPERM"),
    "clone3": ("435 0 0", "ENOSYS"),
    "unshare of a user namespace": (f"310 {0x1000_0000}", "EPERM"),
    "TIOCSTI": (f"54 9 {0x5412} x", "EPERM"),
    "FS_IOC_RESVSP": (f"54 9 {0x402C_5828} 0", "EPERM"),
    "fallocate with KEEP_SIZE": ("324 9 1 0 0 4096", "ENOTSUP"),
    "socket through socketcall": ("102 1 0", "ENOSYS"),
    "socketpair through socketcall": ("102 8 0", "ENOSYS"),
    "socketpair of AF_TIPC": ("360 30 99 0 0", "EAFNOSUPPORT"),
    "modify_ldt": ("123 0 0 0", "ENOSYS"),
}


@pytest.fixture(scope="module")
def program():
    need(os.uname().machine == "x86_64", "x86-64")
    made = compiled("call32", CALL, "gcc", "-m32", "-nostdlib", "-fno-pic", "-fno-stack-protector")
    need(subprocess.run([made, "20"], cwd=made.parent).returncode == 0, "a kernel for 32-bit programs")
    return made


def script(calls):
    return ["sh", "-c", "".join(f"./call32 {call}; echo $?; " for call in calls)]


def names(printed):
    return [errno.errorcode.get(int(line), "ok") for line in printed.split()]


def inside(host, program, calls, *options):
    return names(host.output("--copy", program, *options, "--", *script(calls)))


def test_it_runs_or_the_report_says_why_not(host, program):
    report = host.report("--copy", program, "--", "./call32", "20")
    if host.can(Ability.THIRTY_TWO_BIT_PROGRAMS):
        assert report["exit_code"] == 0
    else:
        assert report["exit_code"] != 0 and "32-bit" in report["message"]


@pytest.mark.parametrize("name", ["native-root", "process-user"])
def test_what_is_refused_is_refused_by_its_32_bit_number_too(program, name):
    calls, refusals = zip(*REFUSED.values(), strict=True)
    with Host(variant(name)) as host:
        assert inside(host, program, calls) == list(refusals)
        folder = host.tree({"call32": program.read_bytes()})
        (folder / "call32").chmod(0o755)
        outside = names(host.outside(script(calls), cwd=folder).stdout)
    assert len(outside) == len(calls)
    if host.is_root:
        assert [
            name for name, *pair in zip(REFUSED, outside, refusals, strict=True) if len(set(pair)) == 1
        ] == []


def test_sockets_and_ipc_are_there_only_with_namespaces(default_host, program):
    # A Unix socket; `shmdt` through `ipc`; `listen` through `socketcall`.
    calls = ["359 1 1 0", "117 22 0 0 0 0", "102 4 0"]
    assert inside(default_host, program, calls) == ["ok", "EINVAL", "EFAULT"]
    assert inside(default_host, program, calls[:2], "--backend", "process") == ["EPERM", "ENOSYS"]


def test_no_set_id_file_is_made_beside_a_writable_mount(default_host, program):
    calls = [f"15 file {0o4755}", f"94 9 {0o2755}", f"8 other {0o4755}", f"5 third {os.O_CREAT} {0o4755}"]
    assert inside(default_host, program, calls) == ["ok"] * 4
    assert inside(default_host, program, calls, "--mount", f"{default_host.folder()}:/m:rw") == ["EPERM"] * 4


@pytest.mark.parametrize(("name", "large"), [("native-user", "ENOSPC"), ("docker-user", "ENOTSUP")])
def test_the_length_of_fallocate_is_read_from_its_own_place(program, name, large):
    calls = [f"324 9 0 0 0 {9 << 20}", f"324 9 0 0 0 {1 << 31}"]
    with Host(variant(name)) as host:
        options = ["--disk", "64M"] if host.can(Ability.DISK_LIMITS) else []
        assert inside(host, program, calls, *options) == ["ok", large]
