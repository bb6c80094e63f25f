"""The program gets a complete, ordinary Linux."""

import io
import os
import tarfile

import pytest

from harness import Ability, need, probe


@pytest.mark.one_user
def test_a_process_pool_works(host):
    report = host.report("-c", "import multiprocessing as m; print(m.Pool(2).map(abs, [-4, 5]))")
    if host.can(Ability.SHARED_MEMORY):
        assert report["stdout"] == "[4, 5]\n"
    else:
        assert "PermissionError" in report["stderr"]


@pytest.mark.two_hosts
def test_spawned_workers_can_import_the_script(host):
    code = """
import multiprocessing

def greet():
    print("hello")

if __name__ == "__main__":
    worker = multiprocessing.get_context("spawn").Process(target=greet)
    worker.start()
    worker.join()
"""
    assert host.output("-c", code) == "hello\n"


@pytest.mark.one_user
def test_shared_memory_is_roomy(host):
    fill = f"assert open('/dev/shm/arenite-test-{os.getpid()}', 'wb').write(bytes(128 << 20))"
    assert probe.inside(host, fill) == ["ok" if host.can(Ability.SHARED_MEMORY) else "EACCES"]


@pytest.mark.one_user
def test_the_hosts_certificate_authorities_are_there(host):
    code = "import ssl; print(ssl.create_default_context().cert_store_stats()['x509_ca'])"
    outside = host.outside(["python3", "-c", code]).stdout
    need(int(outside) > 0, "certificate authorities")
    assert host.output("-c", code) == outside


def test_a_server_on_loopback_answers(host):
    talk = """
with socket.create_server(("localhost", 80)) as server, socket.create_connection(("localhost", 80)) as client:
    client.send(b"a")
    assert server.accept()[0].recv(1) == b"a"
"""
    unix = "socket.socket(socket.AF_UNIX).bind('socket')"
    if host.can(Ability.NETWORK):
        assert probe.inside(host, talk, unix) == ["ok", "ok"]
    else:
        assert probe.inside(host, "socket.socket()", unix) == ["EPERM", "EPERM"]


@pytest.mark.two_hosts
def test_an_event_loop_runs(host):
    assert host.output("-c", "import asyncio; print(asyncio.run(asyncio.sleep(0.01, 'ok')))") == "ok\n"


def test_a_terminal_can_be_opened(host):
    echo = "a, b = os.openpty(); os.write(a, b'x\\n'); assert os.read(b, 9) == b'x\\n'; os.ttyname(b)"
    assert probe.inside(host, echo) == ["ok" if host.can(Ability.TERMINALS) else "EACCES"]


def test_the_usual_devices_behave(host):
    reads = [f"assert open('/dev/{name}', 'rb').read(1)" for name in ("zero", "random", "urandom")]
    results = probe.inside(host, *reads, "write('/dev/null')", "write('/dev/full')")
    assert results == ["ok", "ok", "ok", "ok", "ENOSPC"]


@pytest.mark.one_user
def test_names_of_users_and_hosts_resolve(host):
    code = "import getpass, socket; print(bool(getpass.getuser()), socket.gethostbyname('localhost'))"
    assert host.output("-c", code) == "True 127.0.0.1\n"
    if host.can(Ability.CONTAINER):
        names = host.output("--", "sh", "-c", "id -un; getent hosts $(uname -n)")
        assert names.split() == ["root", "127.0.1.1", "arenite"]


@pytest.mark.one_user
def test_temporary_files_can_be_made_and_run(host):
    code = 'file=$(mktemp); cp /bin/echo "$file"; chmod +x "$file"; (exec -a echo "$file" ok)'
    assert host.output("--", "bash", "-ec", code) == "ok\n"


@pytest.mark.one_user
def test_process_substitution_works(host):
    assert host.output("--lang", "bash", "-c", "cat <(echo a) <(echo b)") == "a\nb\n"


@pytest.mark.one_user
def test_python_and_kill_exist_as_programs(host):
    assert host.output("--", "sh", "-c", "/bin/kill -0 $$ && echo ok") == "ok\n"
    if host.can(Ability.CONTAINER):
        assert host.output("--", "python", "-c", "print('ok')") == "ok\n"


def test_root_unpacks_an_archive_with_its_owners(host):
    archive, entry = io.BytesIO(), tarfile.TarInfo("file")
    entry.uid = entry.gid = 4321
    with tarfile.open(fileobj=archive, mode="w") as tar:
        tar.addfile(entry)
    code = "tar --same-owner -x && stat -c %u:%g file"
    report = host.report("--", "sh", "-c", code, input=archive.getvalue())
    if host.can(Ability.MANY_IDS):
        assert report["stdout"] == "4321:4321\n"
    else:
        assert "Cannot change ownership to uid 4321" in report["stderr"]


def test_root_can_become_another_user(host):
    become = "os.setgroups([]); os.setgid(1000); os.setuid(1000)"
    assert probe.inside(host, become) == ["ok" if host.can(Ability.MANY_IDS) else "EPERM"]


@pytest.mark.containment
def test_an_ordinary_user_inside_has_no_power_over_the_hosts_programs(host):
    if host.can(Ability.CHOICE_OF_USER):
        tries = ["open('/usr/bin/env', 'a')", "os.setuid(0)", "write('mine')"]
        denied = "EPERM" if host.can(Ability.MANY_IDS) else "EINVAL"
        assert probe.inside(host, *tries, options=("--user", "user")) == ["EACCES", denied, "ok"]
    else:
        assert probe.inside(host, "open('/usr/bin/env', 'a')", "os.setuid(0)") == ["EACCES", "EPERM"]
