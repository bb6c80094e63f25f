"""A sandbox does not pass for its host, or for its own earlier start."""

import uuid
from pathlib import Path

import pytest

from harness import Ability, binary, need
from harness.disks import Sandbox
from harness.server import Server

pytestmark = pytest.mark.containment

BOOT_ID = "/proc/sys/kernel/random/boot_id"


@pytest.mark.one_user
def test_each_run_has_a_boot_id_of_its_own(host):
    runs = [host.run("--", "cat", BOOT_ID, BOOT_ID).stdout.splitlines() for _ in range(2)]
    hosts = Path(BOOT_ID).read_text().strip()
    if not host.can(Ability.OWN_BOOT_ID):
        assert runs == [[hosts] * 2] * 2
        return
    (first, again), (second, _) = runs
    assert first == again and len({first, second, hosts}) == 3
    assert (str(uuid.UUID(first)), uuid.UUID(first).version) == (first, 4)


def test_the_boot_id_outlasts_a_pause_and_is_new_after_a_stop_and_in_a_fork(default_host):
    with Server(default_host) as server:
        sandbox = Sandbox.create(server)
        first = sandbox.output(f"cat {BOOT_ID}")
        sandbox.do("pause", "resume")
        assert sandbox.output(f"cat {BOOT_ID}") == first
        forked = sandbox.fork().output(f"cat {BOOT_ID}")
        sandbox.do("stop", "start")
        assert len({first, forked, sandbox.output(f"cat {BOOT_ID}")}) == 3


def test_the_machines_id_domain_and_kernel_command_line_do_not_show(default_host):
    assert Path("/proc/cmdline").read_text().strip()
    show = "cat /proc/sys/kernel/domainname /proc/cmdline /etc/machine-id /var/lib/dbus/machine-id"
    # The name is set in a UTS namespace that is made for this call.
    script = f'{need("domainname")} lab.example; domainname; "$0" run -- {show}'
    done = default_host.outside(["sh", "-c", script, binary()], loopback_only=True)
    assert done.stdout.split() == ["lab.example", "(none)"]
