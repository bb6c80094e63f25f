"""The program cannot disable the agent, nor the keeper that stands between them where there is one."""

import pytest

from harness import Ability, Nap, probe

pytestmark = pytest.mark.containment

# In a container the parent is the agent, as PID 1. The names are checked so that nothing else is hit.
FIND = """
parent = os.getppid()
agent = 1 if parent == 1 else int(open(f"/proc/{parent}/stat").read().rpartition(")")[2].split()[1])
assert all(open(f"/proc/{pid}/comm").read().startswith("arenite-") for pid in (parent, agent))
"""

SIGNAL_AND_STAY = f"""
import os, signal, subprocess, sys
{FIND}
victim, name, *nap = sys.argv[1:]
subprocess.Popen(nap, start_new_session=True)
try:
    os.kill(globals()[victim], getattr(signal, name))
except PermissionError:
    pass
print("tried")
os.execvp(nap[0], nap)
"""

PTRACE_SEIZE = 0x4206


@pytest.mark.parametrize("name", ["SIGKILL", "SIGSTOP", "SIGTERM"])
@pytest.mark.parametrize("victim", ["parent", "agent"])
def test_a_signal_from_the_program_does_not_defeat_the_timeout(host, victim, name):
    if victim == "agent" and not host.can(Ability.CONFINED_SIGNALS):
        assert "lets the program signal your other processes" in host.run("--", "true").stderr
        return
    nap, limit = Nap(), str(host.time_limit(3))
    report = host.report("--timeout", limit, "-c", SIGNAL_AND_STAY, victim, name, *nap.command.split())
    assert (report["status"], report["stdout"]) == ("timed_out", "tried\n")
    assert nap.count() == 0


def test_the_agent_cannot_be_traced_or_looked_into(host):
    def tries(pid):
        return [
            f"checked(libc.ptrace({PTRACE_SEIZE}, {pid}, 0, 0))",
            f"open(f'/proc/{{{pid}}}/mem', 'rb')",
            f"os.readlink(f'/proc/{{{pid}}}/fd/0')",
        ]

    child = "import subprocess; child = subprocess.Popen(['sleep', '60']).pid"
    results = probe.inside(host, FIND, child, *tries("child"), *tries("agent"), *tries("parent"))
    # gVisor says what a descriptor is, which gives no hold on it.
    named = "ok" if host.can(Ability.OWN_KERNEL) else "EACCES"
    assert results == ["ok"] * 5 + ["EPERM", "EACCES", named] * 2


def test_the_agents_limits_cannot_be_lowered(host):
    lower = "resource.prlimit({}, resource.RLIMIT_NOFILE, (64, 64))"
    assert probe.inside(host, FIND, lower.format(0), lower.format("agent")) == ["ok", "ok", "EPERM"]


def test_the_agent_cannot_be_starved_or_offered_to_the_oom_killer(host):
    def tries(pid):
        return [
            f"os.setpriority(os.PRIO_PROCESS, {pid}, 19)",
            f"os.sched_setscheduler({pid}, os.SCHED_IDLE, os.sched_param(0))",
            f"write(f'/proc/{{{pid}}}/oom_score_adj', '1000')",
        ]

    results = probe.inside(host, FIND, *tries("agent"), *tries(0)[:2])
    if host.can(Ability.OWN_KERNEL):
        # It takes no notice of priorities, and has no OOM killer.
        assert results[:2] == ["ok", "ok"]
        return
    denied = "EROFS" if host.can(Ability.CONTAINER) else "EACCES"
    assert results == ["ok", "EPERM", "EPERM", denied, "ok", "ok"]


def test_the_agents_socket_cannot_be_reached(host):
    reach = f"""
import glob
[path] = glob.glob('{host.data_dir}/scratch/*/agent.sock') or ['{host.data_dir}/absent']
socket.socket(socket.AF_UNIX).connect(path)
"""
    assert probe.inside(host, reach) == ["ENOENT" if host.can(Ability.NETWORK) else "EPERM"]
    if host.can(Ability.CONTAINER):
        assert host.output("--", "find", "/run", "/tmp", "/var", "/dev", "/root", "-type", "s") == ""
