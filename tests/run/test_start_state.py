"""The state that a program starts in is chosen, and not inherited from the caller."""

import json
import os

import pytest

from harness import Ability, binary

HOSTILE_CALLER = """
import os, signal, sys
for number in (signal.SIGINT, signal.SIGPIPE, signal.SIGHUP, signal.SIGCHLD):
    signal.signal(number, signal.SIG_IGN)
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1, signal.SIGTERM, signal.SIGCHLD])
os.execvp(sys.argv[1], sys.argv[1:])
"""


def test_no_signal_starts_ignored_or_blocked(host):
    # Python ignores SIGPIPE by itself, and not every kernel lists these in /proc.
    show = ["env", "--list-signal-handling", "true"]
    caller = ["python3", "-c", HOSTILE_CALLER]
    assert all(word in host.outside([*caller, *show]).stderr for word in ("BLOCK", "IGNORE"))
    done = host.outside([*caller, binary(), "run", "--json", "--", *show])
    assert (done.returncode, json.loads(done.stdout)["stderr"]) == (0, ""), done.stderr


@pytest.mark.containment
def test_only_the_three_streams_are_open(host):
    with open(os.devnull) as extra:
        listing = ["sh", "-c", "ls /proc/$$/fd; true"]
        assert str(extra.fileno()) in host.outside(listing, pass_fds=[extra.fileno()]).stdout.split()
        assert host.output("--", *listing, pass_fds=[extra.fileno()]) == "0\n1\n2\n"


@pytest.mark.one_user
def test_the_umask_is_022_whatever_the_callers(fresh_host):
    assert fresh_host.output("--lang", "bash", "-c", "umask", umask=0o077) == "0022\n"


@pytest.mark.two_hosts
def test_the_locale_is_utf8_whatever_the_callers(host):
    assert host.output("--lang", "bash", "-c", "a=é; echo ${#a}", env={"LANG": "C", "LC_ALL": "C"}) == "1\n"


def test_the_workspace_is_empty_and_the_home_lies_outside_it(host):
    code = "import os; print(os.getcwd(), os.environ['HOME'], __file__, *os.listdir())"
    workspace, home, script = host.output(host.file("where.py", code)).split()
    assert os.path.commonpath([workspace, home]) != workspace
    if host.can(Ability.CONTAINER):
        assert (workspace, home, script) == ("/workspace", "/root", "/run/scripts/where.py")


@pytest.mark.containment
def test_nothing_carries_over_from_one_run_to_the_next(host):
    code = 'find . ~ "${TMPDIR:-/tmp}" -name mark | wc -l; touch mark ~/mark "${TMPDIR:-/tmp}/mark"'
    assert [host.output("--", "sh", "-ec", code) for _ in range(2)] == ["0\n", "0\n"]


@pytest.mark.containment
def test_the_program_is_not_the_hosts_root(host):
    uid = 0 if host.can(Ability.CONTAINER) else 65534 if host.is_root else host.uid
    assert host.output("--", "id", "-u") == f"{uid}\n"
    if host.can(Ability.MOUNTS):
        folder = host.folder()
        report = host.report("--mount", f"{folder}:/data:rw", "--", "touch", "/data/new")
        assert ((folder / "new").stat().st_uid != 0) == host.can(Ability.OWN_IDS)
        assert ("root inside is the host's root" in str(report["warnings"])) != host.can(Ability.OWN_IDS)


def test_the_streams_can_be_opened_again_by_name(host):
    code = "cat /dev/stdin > /dev/stdout; echo b > /dev/fd/1; echo c > /dev/stderr"
    for user in [[], ["--user", "user"]] if host.can(Ability.CHOICE_OF_USER) else [[]]:
        report = host.report(*user, "--", "sh", "-ec", code, input="a\n")
        assert (report["stdout"], report["stderr"]) == ("a\nb\n", "c\n")


@pytest.mark.containment
def test_the_callers_terminal_is_not_handed_in(host):
    leader, follower = os.openpty()
    with open(leader), open(follower) as terminal:
        assert host.outside(["test", "-t", "0"], stdin=terminal).returncode == 0
        assert host.run("--", "test", "-t", "0", stdin=terminal).returncode == 1


@pytest.mark.one_user
def test_a_run_needs_neither_a_home_nor_a_path(host):
    assert host.output("--", "echo", "ok", env={"HOME": None, "PATH": None}, cwd="/") == "ok\n"
