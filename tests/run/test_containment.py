"""What the test puts on the host is out of a sandbox's reach. Each denial has a control."""

import os
import secrets
import socket
from pathlib import Path

import pytest

from harness import Ability, Host, Nap, binary, need, probe, small_usr, variant, wait_for
from harness.restriction import restricted

pytestmark = pytest.mark.containment


def hidden(host):
    """A container does not have the host's files; Landlock refuses them."""
    return "ENOENT" if host.can(Ability.CONTAINER) else "EACCES"


def hidden_in_data_folder(host):
    """Started by root, even the process back end has the data folder covered."""
    return "ENOENT" if host.is_root else hidden(host)


@pytest.fixture
def bystander(host):
    """A process of the same user, with a variable of its own."""
    nap = Nap()
    with host.start(nap.command.split(), {"PRIVATE": "value"}) as process:
        wait_for(nap.count, "the bystander to start")
        yield process
        process.kill()


def test_a_host_file_cannot_be_read(host):
    file = host.file("secret", "secret")
    in_home = host.home / "secret"
    in_home.write_text("secret")
    tries = [f"open('{file}')", f"os.listdir('{file.parent}')", f"open('{in_home}')"]
    assert probe.outside(host, *tries) == ["ok"] * 3
    assert probe.inside(host, *tries, cwd=file.parent) == [hidden(host)] * 3
    assert host.output("--copy", file, "--", "cat", "secret") == "secret"


def test_the_data_folder_cannot_be_read(host):
    read = f"open('{host.data_dir}/format')"
    assert probe.inside(host, read) == [hidden_in_data_folder(host)]
    assert probe.outside(host, read) == ["ok"]


def test_a_host_file_cannot_be_changed(host):
    file = host.file("file", "original")
    file.chmod(0o666)
    file.parent.chmod(0o777)
    tries = [f"write('{file}')", f"write('{file}.new')", f"os.rename('{file}', '{file}.old')"]
    assert probe.inside(host, *tries) == [hidden(host)] * 3
    assert [path.read_text() for path in file.parent.iterdir()] == ["original"]
    assert probe.outside(host, *tries) == ["ok"] * 3


@pytest.mark.parametrize("folder", ["/", "/etc", "/tmp", "/var/tmp", "/dev/shm", "/usr", "/usr/local/bin"])
def test_a_write_to_a_system_folder_never_reaches_the_host(host, folder):
    file = Path(folder, f"arenite-test-{secrets.token_hex(8)}")
    try:
        results = probe.inside(host, f"write('{file}'); assert open('{file}').read() == 'x'")
        closed = folder.startswith("/usr") and not host.can(Ability.INSTALLING_IN_USR)
        assert results == [("EROFS" if closed else "ok") if host.can(Ability.CONTAINER) else "EACCES"]
        assert not file.exists()
        assert probe.inside(host, f"open('{file}')") == ["ENOENT"]
    finally:
        if file.exists():
            file.unlink()


@pytest.fixture(params=["copy", "overlay"])
def planted_usr(request, host):
    """A folder, and the mounts that show it as /usr/planted. Root owns all of it."""
    need(os.geteuid() == 0, "root, to make a mount namespace")
    usr = small_usr.busybox_usr(host.folder())
    os.chown(usr, 0, 0)
    (usr / "planted/closed").mkdir(mode=0o700, parents=True)
    for name, mode in {"public": 0o644, "private": 0o600, "group": 0o640, "closed/inner": 0o644}.items():
        (usr / "planted" / name).write_text("original")
        (usr / "planted" / name).chmod(mode)
    if request.param == "overlay":
        return usr / "planted", [f"mount -t overlay overlay -o lowerdir=/usr:{usr} /usr"]
    setpriv = Path(need("setpriv"))
    small_usr.add(usr, [setpriv, *small_usr.libraries(setpriv), *small_usr.libraries(binary())])
    return usr / "planted", [f"mount --bind {usr} /usr"]


@pytest.mark.parametrize("name", ["private", "group", "closed/inner"])
def test_only_what_everyone_may_read_of_usr_can_be_read(host, planted_usr, name):
    words = ["--", "cat", "/usr/planted/public", f"/usr/planted/{name}"]
    report = host.report(*words, mounts=planted_usr[1])
    if host.can(Ability.PRIVATE_USR):
        assert report["stdout"] == "original" and "Permission denied" in report["stderr"]
    else:
        assert any("can read root's private files under /usr" in warning for warning in report["warnings"])


def test_a_process_sandbox_of_a_root_who_cannot_mount_works_and_warns():
    with Host(variant("process-root")) as host:
        done = restricted(host, "run", "--", "sh", "-c", "echo ran > $PWD/file; cat $PWD/file")
        assert done.stdout == "ran\n" and "can read root's private files under /usr" in done.stderr


def test_root_inside_cannot_open_up_a_private_file_of_usr(host, planted_usr):
    code = "cd /usr/planted; busybox chmod 644 private; busybox mv group moved; cat private moved public"
    planted, mounts = planted_usr
    printed = host.report("--", "sh", "-c", code, mounts=mounts)["stdout"]
    seen = 0 if not host.can(Ability.CALLERS_VIEW) else 1 if host.can(Ability.PRIVATE_USR) else 2
    assert printed == "original" * seen
    assert (planted / "private").stat().st_mode & 0o777 == 0o600 and not (planted / "moved").exists()


def test_a_change_to_a_file_of_usr_never_reaches_the_host(host, planted_usr):
    planted, mounts = planted_usr
    code = "echo changed > /usr/planted/public && cat /usr/planted/public && busybox rm /usr/planted/public"
    report = host.report("--", "sh", "-c", code, mounts=mounts)
    if host.can(Ability.CHANGING_USR) and "--bind" in mounts[0]:
        assert (report["exit_code"], report["stdout"]) == (0, "changed\n")
    elif "--bind" in mounts[0] and host.can(Ability.CALLERS_VIEW):
        assert "Permission denied" in report["stderr"]
    assert (planted / "public").read_text() == "original"


@pytest.mark.parametrize("kind", ["tcp", "unix", "abstract"])
def test_a_host_listener_cannot_be_reached(host, kind):
    family, address, error = {
        "tcp": (socket.AF_INET, ("127.0.0.1", 0), "ECONNREFUSED"),
        "unix": (socket.AF_UNIX, str(host.folder() / "s"), "ENOENT"),
        "abstract": (socket.AF_UNIX, f"\0{secrets.token_hex(8)}", "ECONNREFUSED"),
    }[kind]
    with socket.create_server(address, family=family) as listener:
        if kind == "unix":
            os.chmod(address, 0o777)
        connect = f"socket.socket({family.value}).connect({listener.getsockname()!r})"
        assert probe.inside(host, connect) == [error if host.can(Ability.NETWORK) else "EPERM"]
        assert probe.outside(host, connect) == ["ok"]


def test_a_datagram_does_not_reach_a_host_socket(host):
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as receiver:
        receiver.bind(f"\0{secrets.token_hex(8)}")
        send = f"socket.socketpair(type=socket.SOCK_DGRAM)[0].sendto(b'x', {receiver.getsockname()!r})"
        assert probe.inside(host, send) == ["ECONNREFUSED" if host.can(Ability.NETWORK) else "EPERM"]
        assert probe.outside(host, send) == ["ok"]


def test_loopback_is_the_only_way_out(host):
    if host.can(Ability.NETWORK):
        assert host.output("--", "cat", "/proc/net/route").splitlines()[1:] == []
        assert host.output("-c", "import socket; print(socket.if_nameindex())") == "[(1, 'lo')]\n"
    else:
        tries = ["socket.socket()", "socket.socket(type=socket.SOCK_DGRAM)", "socket.socket(socket.AF_INET6)"]
        assert probe.inside(host, *tries) == ["EPERM"] * 3


def test_a_host_process_cannot_be_signalled(host, bystander):
    ask = f"os.kill({bystander.pid}, 0)"
    assert probe.outside(host, ask) == ["ok"]
    if host.can(Ability.CONFINED_SIGNALS):
        results = probe.inside(host, f"os.kill({bystander.pid}, signal.SIGKILL)")
        assert results == ["ESRCH" if host.can(Ability.CONTAINER) else "EPERM"]
        assert bystander.poll() is None
    else:
        assert "lets the program signal your other processes" in host.run("--", "true").stderr


def test_a_host_process_cannot_be_read_or_limited(host, bystander):
    pid = bystander.pid
    tries = [
        f"assert 'PRIVATE' in open('/proc/{pid}/environ').read()",
        f"os.listdir('/proc/{pid}/cwd')",
        f"resource.prlimit({pid}, resource.RLIMIT_CORE, (0, 0))",
    ]
    expected = ["ENOENT", "ENOENT", "ESRCH"] if host.can(Ability.CONTAINER) else ["EACCES", "EACCES", "EPERM"]
    assert probe.inside(host, *tries) == expected
    assert probe.outside(host, *tries) == ["ok"] * 3


def test_the_callers_variables_are_in_no_process_that_can_be_read(host):
    env = {"API_KEY": secrets.token_hex(8)}
    words = ["--", "sh", "-c", "env; cat /proc/[0-9]*/environ; true"]
    assert env["API_KEY"] not in host.output(*words, env=env)
    assert env["API_KEY"] in host.output("--env", "API_KEY", *words, env=env)


def test_the_environment_holds_only_the_defaults(host):
    names = {line.split("=")[0] for line in host.output("--", "env").splitlines()}
    assert names - {"TMPDIR"} == {"HOME", "LANG", "LOGNAME", "PATH", "PYTHONUNBUFFERED", "USER"}


def test_the_hosts_accounts_and_name_stay_outside(host):
    if host.can(Ability.CONTAINER):
        assert {line.split(":")[1] for line in host.output("--", "cat", "/etc/shadow").splitlines()} == {"*"}
        assert host.output("--", "uname", "-n") == "arenite\n"
    else:
        assert probe.inside(host, "open('/etc/passwd')", "open('/etc/shadow')") == ["ok", "EACCES"]


def test_the_kernels_settings_and_the_sandboxs_own_limits_cannot_be_opened_for_writing(host):
    """Opening changes nothing, so a failure here does no harm."""
    files = ["/proc/sys/kernel/core_pattern", "/proc/sys/vm/drop_caches"]
    if host.can(Ability.OWN_KERNEL):
        assert probe.inside(host, *(f"os.stat('{file}')" for file in files)) == ["ENOENT"] * 2
        return
    expected = ["EACCES" if host.can(Ability.OWN_IDS) else "EROFS"] * 2
    if host.can(Ability.VISIBLE_LIMITS) and host.can(Ability.LIMITS):
        files.append(
            "/sys/fs/cgroup/pids/pids.max" if host.cgroup_version == 1 else "/sys/fs/cgroup/pids.max"
        )
        expected.append("EROFS")
    results = probe.inside(host, *(f"os.open('{file}', os.O_WRONLY)" for file in files))
    assert results == expected or (host.is_root and results == [*expected[:2], "EACCES"])
    assert probe.inside(host, *(f"os.stat('{file}')" for file in files)) == ["ok"] * len(files)


def test_one_sandbox_cannot_reach_anothers_files(host):
    nap = Nap()
    with host.running(["run", "--", "sh", "-c", f"touch mark; pwd; {nap}"]) as run:
        run.stdout.readline()
        [mark] = (
            host.engine.folder.glob("data/*/*/diff/workspace/mark")
            if host.engine
            else host.data_dir.glob("scratch/*/disk/workspace/mark")
        )
        assert mark.read_text() == ""
        assert probe.inside(host, f"open('{mark}')", "open('mark')") == [
            hidden_in_data_folder(host),
            "ENOENT",
        ]
        run.terminate()
        run.wait(60)
