"""The filter refuses with an error, and never by killing.

Every call has arguments that make it do nothing, so that it is harmless where it is let through.
"""

import os

import pytest

from harness import Ability, need, probe

pytestmark = pytest.mark.containment

# The numbers on x86-64 and on arm64.
NUMBERS = {
    "add_key": (248, 217),
    "bpf": (321, 280),
    "clone3": (435, 435),
    "io_uring_setup": (425, 425),
    "keyctl": (250, 219),
    "mount": (165, 40),
    "perf_event_open": (298, 241),
    "setns": (308, 268),
    "umount2": (166, 39),
    "userfaultfd": (323, 282),
}
NEW_USER_NAMESPACE = 0x1000_0000
TIOCSTI = 0x5412


def call(name):
    machines = ["x86_64", "aarch64"]
    need(os.uname().machine in machines, "x86-64 or arm64")
    return f"checked(libc.syscall({NUMBERS[name][machines.index(os.uname().machine)]}, -1, -1, -1, -1, -1))"


def refused(host, on_linux, on_its_own_kernel):
    """A kernel of the sandbox's own needs no filter, and gives its own answers."""
    return on_its_own_kernel if host.can(Ability.OWN_KERNEL) else on_linux


def test_only_a_kernel_of_its_own_hides_the_hosts(host):
    assert (host.output("--", "uname", "-r") != f"{os.uname().release}\n") == host.can(Ability.OWN_KERNEL)


def test_calls_that_govern_the_machine_fail_with_eperm(host):
    names = [name for name in NUMBERS if name != "clone3"]
    inside = dict(zip(names, probe.inside(host, *map(call, names)), strict=True))
    assert set(inside.values()) <= refused(
        host, {"EPERM"}, {"EPERM", "EACCES", "ENOSYS", "ENODEV", "EINVAL", "EFAULT", "EBADF"}
    ), inside
    # The kernel looks at these calls' arguments before it looks at the caller's rights.
    assert probe.outside(host, *map(call, ["add_key", "mount", "setns"])) == ["EINVAL", "EFAULT", "EBADF"]


def test_clone3_and_unknown_calls_fail_as_on_an_older_kernel(host):
    assert probe.inside(host, call("clone3"), "checked(libc.syscall(999))") == [
        refused(host, "ENOSYS", "EINVAL"),
        "ENOSYS",
    ]
    assert probe.outside(host, call("clone3")) == ["E2BIG"]


def test_no_user_namespace_can_be_made(host):
    unshare = f"checked(libc.unshare({NEW_USER_NAMESPACE}))"
    assert probe.inside(host, unshare) == [refused(host, "EPERM", "ok")]
    assert probe.outside(host, unshare) == ["ok"]


@pytest.mark.parametrize("request_number", [TIOCSTI, TIOCSTI | 1 << 32], ids=["plain", "with high bits"])
def test_no_input_can_be_pushed_into_a_terminal(host, request_number):
    push = f"checked(libc.ioctl(os.pipe()[0], ctypes.c_ulong({request_number}), b'x'))"
    assert probe.inside(host, push) == [refused(host, "EPERM", "ENOTTY")]
    assert probe.outside(host, push) == ["ENOTTY"]


def test_rare_socket_families_are_absent(host):
    rare = [f"socket.socket(socket.{family}, 99)" for family in ("AF_VSOCK", "AF_PACKET", "AF_ALG")]
    usual, *results = probe.inside(host, "socket.socket()", *rare)
    expected = (
        ("ok", [refused(host, "EAFNOSUPPORT", "EINVAL")] * 3)
        if host.can(Ability.NETWORK)
        else ("EPERM", ["EPERM"] * 3)
    )
    assert (usual, results) == expected


def test_the_filter_and_no_new_privs_are_on(host):
    get_seccomp, get_no_new_privs = 21, 39
    asked = [
        f"assert libc.prctl({option}, 0, 0, 0, 0) == {on}"
        for option, on in [(get_seccomp, 2), (get_no_new_privs, 1)]
    ]
    assert probe.inside(host, *asked) == ["ok", "ok"]
