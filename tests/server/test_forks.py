"""What a fork has of its source, and how it lives on by itself."""

import json
import subprocess
from collections.abc import Iterator

import pytest

from harness import Ability, Host, Nap, need, wait_for
from harness.disks import GVISOR, MIB, NATIVE, Sandbox, error_of, layers, listed, refusal, variant_name
from harness.server import Server, fresh_name

SETTINGS = [
    *("user", "home", "envs", "tags", "network", "idle_timeout", "memory_bytes", "cpus", "pids"),
    *("disk_bytes", "home_disk_bytes", "inodes", "home_inodes"),
]

RENAME = """
import errno, os, sys
for path in sys.argv[1:]:
    try:
        os.rename(path, f"{path}-renamed")
        print("ok")
    except OSError as error:
        print(errno.errorcode[error.errno])
"""


@pytest.fixture(scope="module", params=[*NATIVE, GVISOR], ids=variant_name)
def native(request: pytest.FixtureRequest) -> Iterator[Server]:
    with Host(request.param) as host, Server(host) as running:
        yield running


def settings(sandbox: Sandbox) -> dict:
    details = sandbox.inspect()
    return {name: details[name] for name in SETTINGS}


@pytest.mark.also_on("native-user", "gvisor-root")
def test_a_fork_has_the_files_but_not_the_processes_or_the_ports(native):
    source, nap = Sandbox.create(native), Nap()
    source.output("echo home > a; echo rest > /tmp/b")
    source.detach(*nap.command.split())
    native.output("publish", source.name, "8000")
    options = ["--files-only"] if native.host.can(Ability.SAVED_PROCESSES) else []
    fork = Sandbox(native, native.output("fork", source.name, *options).removesuffix("\n"))
    assert (json.loads(native.output("ps", "--json", fork.name)), nap.count()) == ([], 1)
    assert (fork.inspect()["published"], list(source.inspect()["published"])) == ({}, ["8000"])
    assert fork.output("cat a /tmp/b; pwd") == "home\nrest\n/home/sandbox-agent\n"
    assert listed(native, "snapshot") == []
    source.do("rm")
    assert (fork.output("cat a /tmp/b"), nap.count()) == ("home\nrest\n", 0)


@pytest.mark.one_host
def test_it_has_the_settings_that_its_source_has_now(native):
    limits = ["--memory", "200M", "--cpus", "1", "--pids", "77"] if native.host.can(Ability.LIMITS) else []
    options = ["--user", "root", "-e", "A=1", "--idle-timeout", "2h", "--disk", "32M", "--home-inodes", "999"]
    source = Sandbox.create(native, *options, *limits)
    native.output("net", source.name, "--allow", "only.test")
    fork = source.fork()
    assert settings(fork) == settings(source)
    assert fork.inspect()["network"]["allow"] == ["only.test"]
    assert fork.output("id -un; echo $A") == "root\n1\n"
    if limits:
        assert fork.output("nproc") == "1\n"


@pytest.mark.about(Ability.SNAPSHOTS)
def test_the_api_forks_with_the_tags(server):
    name, tags = fresh_name(), {"team": "blue"}
    server.json("POST", "/api/2.0/sandboxes", {"metadata": {"custom_tags": tags}}, sandbox_id=name)
    route = f"/arenite/v1/sandboxes/{name}/fork"
    forks = (
        server.json("POST", route, {"count": 2})["sandboxes"] + server.json("POST", route, {})["sandboxes"]
    )
    assert [(fork["state"], fork["tags"]) for fork in forks] == [("running", tags)] * 3
    assert len({fork["id"] for fork in forks}) == 3
    server.output("rm", name, *(fork["name"] for fork in forks))


def test_a_wrong_count_or_source_is_refused(own_server):
    source = Sandbox.create(own_server)
    for count in (0, -1, 1001, 2**40, "many"):
        code, _ = error_of(own_server, "POST", f"sandboxes/{source.name}/fork", {"count": count})
        assert code in ("INVALID_PARAMETER_VALUE", "MALFORMED_REQUEST")
        assert "count" in refusal(own_server, "fork", source.name, f"--count={count}")
    assert "not found" in refusal(own_server, "fork", "nowhere")
    assert listed(own_server) == [source.name]


@pytest.mark.about(Ability.SNAPSHOTS)
def test_a_source_with_the_longest_name_can_be_forked(server):
    source = Sandbox(server, server.output("create", fresh_name().ljust(63, "x")).strip())
    fork = source.fork()
    assert len(fork.name) <= 63 and fork.output("echo ok") == "ok\n"
    server.output("rm", source.name, fork.name)


@pytest.mark.also_on("native-user")
def test_forks_and_their_source_are_independent(native):
    source = Sandbox.create(native)
    source.output("for d in ~ /tmp; do echo base > $d/changed; touch $d/deleted; done")
    first, second, untouched = source.forks(3)
    for sandbox in (source, first, second):
        sandbox.output(f"for d in ~ /tmp; do cd $d; echo {sandbox.name} >> changed; mv deleted mine; done")
    look = "for d in ~ /tmp; do ls $d; cat $d/changed; done"
    for sandbox in (source, first, second):
        assert sandbox.output(look).split() == ["changed", "mine", "base", sandbox.name] * 2
    assert untouched.output(look).split() == ["changed", "deleted", "base"] * 2


@pytest.mark.also_on("native-user")
def test_a_stop_that_keeps_only_the_home_returns_the_rest_to_the_snapshot(native):
    source = Sandbox.create(native, "--keep", "home")
    source.output("for d in ~ /tmp; do cd $d; echo old > a; mkdir b c; touch b/1 c/2; done")
    fork = source.fork()
    fork.output("for d in ~ /tmp; do cd $d; echo new > a; rm -r b; mv c d; done")
    fork.do("stop")
    look = "for d in ~ /tmp; do cd $d; cat a; find * -type f | sort; done"
    expected = ["new", "a", "d/2", "old", "a", "b/1", "c/2"]
    assert fork.fork().output(look).split() == expected
    assert native.state(fork.name) == "stopped"
    assert fork.output(look).split() == expected


@pytest.mark.about(Ability.SNAPSHOTS)
def test_a_fork_of_a_paused_source_runs(server):
    source = Sandbox.create(server)
    source.do("pause")
    fork = source.fork()
    assert (server.state(source.name), fork.output("echo ok")) == ("paused", "ok\n")
    server.output("rm", source.name, fork.name)


@pytest.mark.also_on("native-user", "gvisor-root")
def test_folders_of_the_snapshot_can_be_renamed(native):
    source = Sandbox.create(native)
    source.output("for d in ~ /tmp; do mkdir -p $d/project/src $d/other; touch $d/project/src/a; done")
    fork = source.fork()
    verdict = "ok" if native.host.can(Ability.RENAMING_LOWER_FOLDERS) else "EXDEV"
    assert fork.python(RENAME, "other", "/tmp/other").split() == [verdict] * 2
    fork.output("mkdir new; for d in ~ /tmp; do cd $d; mv project/src lib; mv project lib/inner; done")
    assert fork.python(RENAME, "new") == "ok\n"
    child = fork.fork()
    child.output("for d in ~ /tmp; do cd $d; mv lib last; done")
    look = "for d in ~ /tmp; do cd $d; find last | sort; test ! -e project -a ! -e lib; done"
    assert child.fork().output(look).split() == ["last", "last/a", "last/inner"] * 2


@pytest.mark.containment
def test_files_keep_their_owners_and_guard_against_others(native):
    source = Sandbox.create(native, "--user", "root")
    other = 4321 if native.host.can(Ability.MANY_IDS) else 0
    source.output(f"for f in ~/f /tmp/f; do echo a > $f; chown {other}:{other} $f; chmod 600 $f; done")
    fork = source.fork()
    fork.output("echo b >> ~/f; echo b >> /tmp/f")
    assert fork.fork().output("stat -c %u:%g:%a ~/f /tmp/f").split() == [f"{other}:{other}:600"] * 2
    if other:
        read = "setpriv --reuid {0} --regid {0} --clear-groups cat /tmp/f 2>&1 || true"
        assert fork.output(read.format(other)) == "a\nb\n"
        assert "Permission denied" in fork.output(read.format(other + 1))


@pytest.mark.one_host
def test_tools_find_their_work_as_they_left_it(native):
    need("git")
    source = Sandbox.create(native)
    commit = "git -c user.name=a -c user.email=a@b.test commit -qam"
    source.output(f"git init -q p; cd p; echo 1 > a; git add a; {commit} one; echo 2 >> a")
    fork = source.fork()
    work = f"cd p; git status --short; {commit} two; git gc -q; git fsck; git log --format=%s"
    assert fork.output(work) == " M a\ntwo\none\n"


def test_a_long_line_of_forks_keeps_every_generation(own_server):
    sandbox, generations = Sandbox.create(own_server), 30
    before = layers(own_server.host)
    for number in range(generations):
        sandbox.output(f"touch {number} /tmp/{number}; rm -f /tmp/{number - 1}")
        parent, sandbox = sandbox, sandbox.fork()
        own_server.json("DELETE", f"/api/2.0/sandboxes/{parent.name}")
    assert sandbox.output("ls | wc -l; ls /tmp").split() == [str(generations), str(generations - 1)]
    sandbox.do("rm")
    wait_for(lambda: layers(own_server.host) == before, "the layers to go")


def test_forks_share_the_files_and_a_new_server_adopts_them(own_server):
    def used() -> int:
        return int(subprocess.check_output(["du", "-sxB1", own_server.host.data_dir]).split()[0])

    source, nap = Sandbox.create(own_server), Nap()
    source.output("head -c 8M /dev/urandom | tee a > /tmp/b")
    digests, before, count = source.output("md5sum a /tmp/b"), used(), 20
    forks = source.forks(count)
    assert used() - before < (16 + count) * MIB
    forks[0].detach(*nap.command.split())
    source.do("rm")
    own_server.crash_and_restart()
    assert (sorted(listed(own_server)), nap.count()) == (sorted(fork.name for fork in forks), 1)
    assert forks[0].output("md5sum a /tmp/b") == forks[-1].fork().output("md5sum a /tmp/b") == digests
    own_server.output("rm", *listed(own_server))
    wait_for(lambda: used() < before - 8 * MIB, "the shared files to go")
    own_server.end()
    wait_for(lambda: not own_server.host.leftovers())
