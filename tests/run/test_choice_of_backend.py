"""Which back end runs, also on a machine that forbids the best one, and what `doctor` says of it."""

import json
import os
import struct

import pytest

from harness import Ability
from harness.restriction import AUTO, restricted


def next_best(host):
    return "docker" if host.engine else "process"


def fix_for(host):
    return "run as an ordinary user" if host.is_root else "sysctl user.max_user_namespaces"


@pytest.mark.parametrize(
    ("option", "env", "chosen"),
    [
        ([], {}, "native"),
        ([], {"SANDBOX_BACKEND": "process"}, "process"),
        ([], {"SANDBOX_BACKEND": "process", "ARENITE_BACKEND": "native"}, "native"),
        ([], {"SANDBOX_BACKEND": "process", "ARENITE_BACKEND": ""}, "process"),
        (["--backend", "process"], {"ARENITE_BACKEND": "native"}, "process"),
        (["--backend", "auto"], {"ARENITE_BACKEND": "process"}, "native"),
    ],
)
def test_the_option_wins_then_arenite_backend_then_sandbox_backend(default_host, option, env, chosen):
    assert default_host.report(*option, "--", "true", env={**AUTO, **env})["backend"] == chosen


def test_a_variable_that_names_no_back_end_is_refused(default_host):
    said = default_host.refusal("--", "true", env={**AUTO, "SANDBOX_BACKEND": "vm"})
    assert 'SANDBOX_BACKEND is "vm"' in said and "choose auto" in said


def test_auto_falls_to_the_next_best_and_says_why(fresh_host):
    done = restricted(fresh_host, "run", "--json", "-c", "print('ran')")
    report = json.loads(done.stdout)
    assert (report["backend"], report["stdout"]) == (next_best(fresh_host), "ran\n")
    assert fix_for(fresh_host) in report["warnings"][0]
    assert ("not a container" in done.stderr) == (report["backend"] == "process")
    assert fresh_host.leftovers() == {}


@pytest.mark.parametrize(
    ("option", "env"),
    [(["--backend", "native"], AUTO), ([], {"ARENITE_BACKEND": "native"})],
    ids=["option", "variable"],
)
@pytest.mark.containment
def test_a_back_end_that_was_asked_for_never_falls_back(host, option, env):
    done = restricted(host, "run", *option, "--", "echo", "ran", env=env)
    assert (done.returncode, done.stdout, len(done.stderr.splitlines())) == (125, "", 1)
    assert "the native back end is unavailable" in done.stderr and fix_for(host) in done.stderr


@pytest.mark.containment
def test_auto_does_not_drop_a_mount_in_order_to_fall_back(host):
    done = restricted(
        host, "run", "--mount", f"{host.tree({'file': 'ran'})}:/data", "--", "cat", "/data/file"
    )
    assert (done.returncode, done.stdout) == ((0, "ran") if host.engine else (125, ""))
    assert fix_for(host) in done.stderr and (host.engine or "cannot mount folders" in done.stderr)


def test_under_a_masked_proc_a_run_works_or_names_the_fix(host):
    done = host.run("--", "echo", "ran", mounts=["mount --bind /dev/null /proc/version"])
    if host.is_root or not (host.can(Ability.CONTAINER) and host.can(Ability.CALLERS_VIEW)):
        assert (done.returncode, done.stdout) == (0, "ran\n")
    else:
        assert done.returncode == 125 and "parts of /proc are masked" in done.stderr


def test_a_mount_below_usr_makes_it_read_only_with_a_warning(host):
    mounts = [f"mount --bind {host.tree({'shown': ''})} /usr/local"]
    report = host.report("--", "sh", "-c", "ls /usr/local", mounts=mounts)
    assert (report["stdout"] == "shown\n") == host.can(Ability.CALLERS_VIEW)
    warned = any("/usr is read-only in the sandbox" in warning for warning in report["warnings"])
    assert warned == host.can(Ability.INSTALLING_IN_USR)


@pytest.mark.parametrize("options", ["size=64m", "size=64m,noexec,nosuid,nodev"])
def test_the_data_folder_may_be_on_a_tmpfs(host, options):
    data = host.folder()
    mounts = [f"mount -t tmpfs -o {options},uid={host.uid},mode=700 tmpfs {data}"]
    done = host.run("-c", "print('ran')", env={"ARENITE_DATA_DIR": data}, mounts=mounts)
    if host.can(Ability.CALLERS_VIEW):
        assert (done.returncode, done.stdout) == (0, "ran\n"), done.stderr
    else:
        assert done.returncode == 125 and "the engine does not see this process's files" in done.stderr


@pytest.mark.one_user
def test_the_data_folder_may_have_any_name(host):
    data = host.folder() / f"a b,c:d=é\\{'x' * 120}"
    assert host.output("-c", "print('ran')", env={"ARENITE_DATA_DIR": data}) == "ran\n"
    assert data.stat().st_mode & 0o777 == 0o700


@pytest.mark.one_user
def test_a_setgid_bit_or_default_acl_above_the_data_folder_does_not_reach_a_sandbox(host):
    parent = host.folder(0o2775)
    # Version 2, and then all rights for the owner, the group and the others.
    acl = struct.pack("<I" + "HHi" * 3, 2, 0x01, 7, -1, 0x04, 7, -1, 0x20, 7, -1)
    os.setxattr(parent, "system.posix_acl_default", acl)
    code = "umask 022; mkdir folder; touch file; stat -c %a folder file"
    assert host.output("--", "sh", "-c", code, env={"ARENITE_DATA_DIR": parent / "data"}) == "755\n644\n"


@pytest.mark.two_hosts
def test_the_data_folder_is_under_xdg_data_home_by_default(host):
    shared = host.folder()
    host.output("--", "true", env={"ARENITE_DATA_DIR": None, "XDG_DATA_HOME": shared})
    assert (shared / "arenite/format").exists()


def test_doctor_says_what_is_enforced_for_this_user(fresh_host):
    done = fresh_host.call(["doctor", "--json"])
    diagnosis = json.loads(done.stdout)
    assert (done.returncode, diagnosis["auto"], diagnosis["data_dir"]) == (
        0,
        "native",
        str(fresh_host.data_dir),
    )
    [finding] = [finding for finding in diagnosis["backends"] if finding["name"] == fresh_host.backend]
    assert finding["available"] and finding["start_ms"] > 0 and finding["error"] is None
    enforced, warnings = finding["enforced"], " ".join(finding["warnings"])
    assert ("gVisor" if fresh_host.can(Ability.OWN_KERNEL) else "seccomp") in enforced["system calls"]
    assert {name.upper() for name in finding["lacks"]} <= {
        one.name for one in Ability if not fresh_host.can(one)
    }
    if fresh_host.can(Ability.LIMITS):
        assert enforced["limits"] == f"cgroup v{fresh_host.cgroup_version}: memory, cpu, pids"
    else:
        assert "limits" not in enforced and "systemd-run" in warnings
    if fresh_host.can(Ability.CONTAINER):
        assert ("install newuidmap" in enforced["ids"]) != fresh_host.can(Ability.MANY_IDS)
    else:
        assert "not a container" in warnings and "Landlock" in enforced["files"]
    assert fresh_host.leftovers() == {}


@pytest.mark.two_hosts
def test_doctor_has_a_form_for_people(host):
    done = host.call(["doctor"])
    assert done.returncode == 0
    assert "\nnative: works" in done.stdout and "\nprocess: works" in done.stdout


@pytest.mark.also_on("native-user", "process-user", "docker-user")
def test_doctor_names_the_fix_for_a_back_end_that_does_not_work(host):
    done = restricted(host, "doctor", "--json")
    diagnosis = json.loads(done.stdout)
    native = diagnosis["backends"][0]
    assert (done.returncode, diagnosis["auto"], native["available"]) == (0, next_best(host), False)
    assert fix_for(host) in native["error"]
    assert "native: does not work" in restricted(host, "doctor").stdout
