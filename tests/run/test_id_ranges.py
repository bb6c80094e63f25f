"""Root's sandboxes get host ids that nobody else has."""

import subprocess
from pathlib import Path

from harness import Host, binary, need, variant

FIRST, HIGH = 0x7000_0000, 1 << 31


def test_ids_that_the_host_has_given_out_are_passed_over():
    def run(claimed: str, script: str) -> subprocess.CompletedProcess:
        mount = 'mount --bind "$0" /etc/subuid; exec "$@"'
        sandbox = [binary(), "run", "--backend", "native", "--", "sh", "-ec", script]
        table = host.file("subuid", f"someone:{claimed}\n")
        return host.outside([need("unshare"), "--mount", "sh", "-ec", mount, table, *sandbox])

    show = "echo kept > note; stat -c %u note; cat /proc/self/uid_map"
    need(Path("/etc/subuid").exists(), "/etc/subuid")
    with Host(variant("native-root")) as host:
        for claimed, lowest in [("100000:65536", FIRST), (f"{FIRST}:{4094 << 16}", HIGH)]:
            done = run(claimed, show)
            assert done.returncode == 0, done.stderr
            owner, _, first, _ = map(int, done.stdout.split())
            assert owner == 0 and first >= lowest
        refused = run(f"{FIRST}:{HIGH}", "true")
        assert refused.returncode == 125 and "/etc/subuid" in refused.stderr, refused.stderr
