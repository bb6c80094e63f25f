"""`free` and /proc/meminfo show the sandbox's memory."""

import pytest

from harness import Ability, need
from harness.disks import Sandbox
from harness.server import Server

WATCH = """
import time
def figures(file):
    file.seek(0)
    return {line.split(':')[0]: int(line.split()[1]) >> 10 for line in file.read().decode().splitlines()}
def available():
    with open('/proc/meminfo', 'rb', 0) as file:
        return figures(file)['MemAvailable']
before = available()
held = [b'x' * (80 << 20)]
print(before - available())
# As `top` does, with the file kept open.
with open('/proc/meminfo', 'rb', 0) as file:
    held.clear()
    while figures(file)['MemAvailable'] < before - 20:
        time.sleep(0.02)
"""


def total_of(printed_by_free: str) -> int:
    return int(printed_by_free.splitlines()[1].split()[1])


def test_free_shows_the_limit_wherever_it_is_enforced(host):
    need("free")
    if host.can(Ability.LIMITS) and host.can(Ability.CONTAINER):
        assert total_of(host.output("--memory", "256M", "--", "free", "-m")) == 256
    else:
        assert total_of(host.output("--", "free", "-m")) == total_of(host.outside(["free", "-m"]).stdout)


@pytest.mark.also_on("native-delegated", "gvisor-root")
def test_it_follows_what_is_in_use(host):
    need(host.can(Ability.LIMITS), "a cgroup")
    assert 70 <= int(host.output("--memory", "256M", "--timeout", "60", "-c", WATCH)) <= 100


@pytest.mark.also_on("docker-user")
def test_it_follows_a_new_limit_and_can_be_downloaded(host):
    need(host.can(Ability.LIMITS), "a cgroup")
    with Server(host, "--pool", "0") as server:
        sandbox = Sandbox.create(server, "--memory", "256M")
        server.output("update", sandbox.name, "--memory", "300M")
        copy = host.folder() / "meminfo"
        server.output("cp", f"{sandbox.name}:/proc/meminfo", copy)
        assert copy.read_text().split()[:2] == [
            "MemTotal:",
            "307200",
        ]
        assert total_of(sandbox.output("free -m")) == 300
