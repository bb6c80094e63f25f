"""Ways round a watched limit."""

import pytest

from harness.disks import DELEGATED, MIB, USER, DiskHost, Sandbox, assert_killed, variant_name
from harness.server import Server

# A full sandbox can still fill the holes of a file through a mapping.
CREEP = """
import mmap, os, time
holes = mmap.mmap(os.open("sparse", os.O_RDWR), 0)
for start in range(0, len(holes), 16384):
    holes[start : start + 16384] = b"x" * 16384
    time.sleep(0.1)
"""


@pytest.mark.parametrize("variant", [USER, DELEGATED], ids=variant_name)
def test_small_steps_past_the_limit_add_up_to_a_kill(variant):
    with DiskHost(variant) as host, Server(host) as server:
        sandbox = Sandbox.create(server, "--disk", "16M")
        sandbox.output("truncate -s 4M sparse")
        assert_killed(sandbox.report("sh", "-c", "head -c 24M /dev/zero > big; sleep 20"))
        assert_killed(sandbox.report("python3", "-c", CREEP))
        assert 0 < int(sandbox.output("stat -c %b sparse")) * 512 < 4 * MIB
