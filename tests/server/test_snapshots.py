"""What a snapshot holds, how long it lasts, and what cannot spoil one."""

import contextlib
import json
import re
import signal
import subprocess
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime, timezone
from pathlib import Path

import pytest

from harness import VARIANTS, Ability, Host, Nap, images, processes, processes_with, sized, wait_for
from harness.disks import GVISOR, MIB, NATIVE, Sandbox, error_of, layers, listed, refusal, variant_name
from harness.server import Server, fresh_name

TREE = r"""
mkdir -p tree/empty tree/deep/er tree/shared; cd tree
echo plain > plain; : > nothing; seq 100000 > deep/er/long
echo linked > one; ln one deep/two; ln one three
ln -s plain link; ln -s /nowhere dangling; ln -s . loop; ln -s /etc/passwd absolute
mkfifo fifo
for name in ' a b ' -rf 'é😀' .wh.plain .wh..wh..opq 'a,b:c\d' "$(printf 'a\nb\377')" "$(printf %0255d 0)"; do
    echo odd > "./$name"
done
echo tool > tool; chmod 6755 tool; chmod 3777 shared; chmod 444 plain; chmod 555 deep/er
mkdir closed; echo hidden > closed/file; chmod 0 closed/file closed
touch -d '2001-02-03 04:05:06' plain deep empty; touch -h -d '2002-03-04 05:06:07' link
"""

DESCRIBE = """
find {0} -type d -exec stat -c '%n %F %a %u:%g %y' {{}} + | sort
find {0} ! -type d -exec stat -c '%N %F %a %u:%g %y %s %h' {{}} + | sort
find {0} -type f -exec md5sum {{}} + | sort
"""

PLACES = ["$HOME", "/tmp", "/var/tmp", "/usr/local/bin", "/new"]
CROWD = 6000
MAKE_CROWD = f"mkdir crowd; cd crowd; seq {CROWD} | xargs touch"
COUNT_CROWD = "ls crowd | wc -l"


@pytest.fixture(scope="module", params=[*NATIVE, GVISOR], ids=variant_name)
def native(request: pytest.FixtureRequest) -> Iterator[Server]:
    with Host(request.param) as host, Server(host) as running:
        running.output("image", "import", host.file("root.tar", images.busybox_tar()), "small")
        yield running


@pytest.fixture(params=NATIVE, ids=variant_name)
def own_native(request: pytest.FixtureRequest) -> Iterator[Server]:
    with Host(request.param) as host, Server(host) as running:
        yield running


def snapshots(server: Server) -> dict[str, dict]:
    return {found["name"]: found for found in json.loads(server.output("snapshot", "ls", "--json"))}


def described(sandbox: Sandbox, script: str) -> list[str]:
    """Without what only the sandbox's own kernel knows: FIFOs, the exact time of a write, and its
    stale counts of links."""
    lines = sandbox.output(script).splitlines()
    if sandbox.server.host.can(Ability.EXACT_SNAPSHOTS):
        return lines
    return [re.sub(r" 20[2-9]\d-\S+ \S+| [23]$", "", line) for line in lines if " fifo " not in line]


@pytest.mark.parametrize("image", ["host", "small"])
@pytest.mark.one_example
def test_every_kind_of_file_is_kept_in_every_place(native, image):
    source = Sandbox.create(native, "--image", image, "--user", "root")
    owners = "chown 4321:5432 nothing deep; chown -h 7:8 link" if native.host.can(Ability.MANY_IDS) else ""
    places = sized(["$HOME", "/new"], PLACES) if native.host.backend == "gvisor" else PLACES
    source.output("\n".join(f"mkdir -p {place}; cd {place}; {TREE}{owners}" for place in places))
    describe = DESCRIBE.format(" ".join(f"{place}/tree" for place in places))
    before = described(source, describe)
    copy = source.copy()
    assert described(copy, describe) == before
    assert copy.output("cd; cd tree; stat -c %i one deep/two three | uniq | wc -l").strip() == "1"
    assert described(source, describe) == before
    assert described(copy.copy(), describe) == before


@pytest.mark.also_on("native-user", "native-delegated")
def test_the_default_user_keeps_its_files_even_closed_ones(native):
    source = Sandbox.create(native)
    source.output(f"{TREE}\ncd /tmp; {TREE}")
    closed = "~/tree/closed /tmp/tree/closed"
    describe = f"id -un; stat -c '%U %a' ~ {closed}; chmod 700 {closed}; for c in {closed}; do "
    describe += "stat -c %a $c/file; chmod 600 $c/file; done" + DESCRIBE.format("~/tree /tmp/tree")
    copy = source.copy()
    assert described(copy, describe) == described(source, describe)


RARITIES = """
import os, socket, sys
for place in [os.environ["HOME"], "/tmp"]:
    os.chdir(place)
    if sys.argv[1] == "make":
        os.mkdir("folder")
        with open("sparse", "wb") as file:
            for offset in (1 << 20, 1 << 30):
                file.seek(offset)
                file.write(b"data")
            file.truncate(2 << 30)
        for path in ("folder", "sparse"):
            if sys.argv[2] == "True":
                os.setxattr(path, "user.note", b"\\0\\xff")
                os.setxattr(path, "user.empty", b"")
            os.utime(path, ns=(1, -123456789))
        os.chmod("sparse", 0o400)
        socket.socket(socket.AF_UNIX).bind("socket")
    for path in ("folder", "sparse"):
        print({name: os.getxattr(path, name) for name in sorted(os.listxattr(path))})
        print(os.stat(path).st_mtime_ns)
    sparse = os.open("sparse", os.O_RDONLY)
    print(os.fstat(sparse).st_size, os.fstat(sparse).st_blocks < 2048, os.pread(sparse, 6, (1 << 30) - 1))
    for _ in range(300):
        if sys.argv[1] == "make":
            os.mkdir("d" * 40)
        os.chdir("d" * 40)
    print("at the bottom")
"""


@pytest.mark.also_on("native-user", "gvisor-root")
def test_holes_attributes_exact_times_and_long_paths_are_kept(native):
    source = Sandbox.create(native)
    before = source.python(RARITIES, "make", native.host.can(Ability.EXACT_SNAPSHOTS))
    snapshot = source.snapshot()
    assert Sandbox.create(native, "--from", snapshot).python(RARITIES, "look") == before
    assert snapshots(native)[snapshot]["size_bytes"] < 20 * MIB


@pytest.mark.parametrize("image", ["host", "small"])
@pytest.mark.also_on("native-user", "gvisor-root")
@pytest.mark.one_example
def test_what_was_deleted_replaced_or_renamed_stays_so(native, image):
    first = Sandbox.create(native, "--image", image, "--user", "root")
    first.output(
        "for d in ~/t /t; do mkdir -p $d; cd $d; mkdir a b c d e; touch a/1 b/2 c/3 d/4 e/5 f g; done"
    )
    first.output("rm /etc/group")
    second = first.copy()
    changes = "rm f; rm -r a b d; mkdir b; touch b/new d; mv c e/moved; rm g; mkdir g; touch g/6"
    second.output(f"for d in ~/t /t; do cd $d; {changes}; done")
    left = [".", "./b", "./b/new", "./d", "./e", "./e/5", "./e/moved", "./e/moved/3", "./g", "./g/6"]
    third = second.copy()
    for sandbox in (third, third.copy()):
        assert sandbox.output("cd ~/t; find . | sort; cd /t; find . | sort").split() == left * 2
        assert "group" not in sandbox.output("ls /etc").split()


@pytest.mark.also_on("native-user")
def test_changes_to_what_the_host_gave_are_kept(native):
    source = Sandbox.create(native, "--user", "root")
    source.output("mv /etc/alternatives /etc/others; rm -r /etc/ssl; mkdir /etc/ssl; echo x >> /etc/passwd")
    look = "ls -A /etc /etc/others /etc/ssl; cat /etc/passwd"
    if native.host.can(Ability.CHANGING_USR):
        source.output("rm /usr/bin/yes; echo x >> /usr/bin/tac; mv /usr/share/doc /usr/share/papers")
        look += "; ls /usr/bin /usr/share /usr/share/papers; md5sum /usr/bin/tac; stat -c %U:%a /usr/bin/tac"
    assert source.copy().output(look) == source.output(look) != ""


@pytest.mark.also_on("native-user", "gvisor-root")
def test_it_is_of_one_moment_and_the_source_runs_on(native):
    source = Sandbox.create(native)
    source.output("mkdir m /tmp/m; touch a /tmp/z; seq 300 | (cd m; xargs touch); cp m/* /tmp/m")
    source.detach("sh", "-c", "while :; do echo >> a; echo >> /tmp/z; sleep 0.001; done")

    def sizes(sandbox: Sandbox) -> list[int]:
        return list(map(int, sandbox.output("stat -c %s a /tmp/z").split()))

    reached = 0
    for _ in range(sized(2, 3)):
        wait_for(lambda reached=reached: sizes(source)[1] > reached, "the writer to go on")
        reached, behind = sizes(source.copy())
        assert reached - behind in (0, 1)
    wait_for(lambda: sizes(source)[1] > reached, "the writer to go on")
    source.do("rm")


@pytest.mark.also_on("gvisor-root")
def test_what_a_program_has_not_flushed_is_in_it(native):
    source = Sandbox.create(native)
    program = """
import mmap, time
with open("mapped", "w+b") as file:
    file.truncate(4096)
    memory = mmap.mmap(file.fileno(), 4096)
    memory[:5] = b"dirty"
    time.sleep(300)
"""
    source.detach("python3", "-c", program)
    wait_for(lambda: source.output("head -c5 mapped || true") == "dirty")
    assert source.copy().output("head -c5 mapped") == "dirty"


@pytest.mark.also_on("native-user")
def test_a_paused_source_stays_paused_and_a_stopped_one_gives_what_it_kept(native):
    source, nap = Sandbox.create(native), Nap()
    source.output("echo home > a; echo rest > /tmp/b")
    source.detach(*nap.command.split())
    source.do("pause")
    assert source.copy().output("cat a /tmp/b") == "home\nrest\n"
    assert native.state(source.name) == "paused" and is_frozen(native.host, nap)
    source.do("resume", "stop")
    assert source.copy().output("cat a /tmp/b") == "home\nrest\n"
    assert native.state(source.name) == "stopped"


@pytest.mark.one_host
def test_it_is_listed_with_its_source_image_size_and_time(native):
    source = Sandbox.create(native, "--image", "small")
    source.output("head -c 3145728 /dev/urandom > /tmp/three")
    name = source.snapshot()
    found = snapshots(native)[name]
    assert set(found) == {
        "name",
        "source",
        "image",
        "size_bytes",
        "saved_memory_bytes",
        "not_carried",
        "create_time",
    }
    assert (found["source"], found["image"].split(":")[0]) == (source.name, "small")
    assert 3 * MIB <= found["size_bytes"] < 4 * MIB
    made = datetime.strptime(found["create_time"][:19], "%Y-%m-%dT%H:%M:%S").replace(tzinfo=timezone.utc)
    assert abs(datetime.now(timezone.utc) - made).total_seconds() < 600
    assert name in listed(native, "snapshot")
    assert [name, source.name] in [line.split()[:2] for line in native.output("snapshot", "ls").splitlines()]


@pytest.mark.about(Ability.SNAPSHOTS)
def test_the_api_makes_lists_uses_and_deletes_one(server):
    source, name = Sandbox.create(server), fresh_name()
    source.output("echo kept > note")
    made = server.json("POST", f"/arenite/v1/sandboxes/{source.name}/snapshots", {"name": name})
    assert (made["name"], made["source"], made["image"]) == (name, source.name, "host")
    assert made in server.json("GET", "/arenite/v1/snapshots")["snapshots"]
    copy = Sandbox(server, server.json("POST", "/arenite/v1/sandboxes", {"snapshot": name})["name"])
    assert copy.output("cat note") == "kept\n"
    server.json("DELETE", f"/arenite/v1/snapshots/{name}")
    for call in [("DELETE", f"snapshots/{name}"), ("POST", "sandboxes", {"snapshot": name})]:
        code, message = error_of(server, *call)
        assert (code, name in message) == ("NOT_FOUND", True)
    assert error_of(server, "POST", "sandboxes/nowhere/snapshots", {"name": name})[0] == "NOT_FOUND"
    paths = server.json("GET", "/openapi.json")["paths"]
    assert sum("snapshots" in path or path.endswith("/fork") for path in paths) == 7
    server.output("rm", source.name, copy.name)


def test_a_wrong_or_taken_name_is_refused_and_changes_nothing(own_server):
    source = Sandbox.create(own_server)
    route = f"sandboxes/{source.name}/snapshots"
    source.output("echo first > note")
    taken = source.snapshot()
    source.output("echo second > note")
    before = layers(own_server.host)
    for name in ["", "A", "1a", "a-", "a_b", "a/b", "..", "a" * 64]:
        assert error_of(own_server, "POST", route, {"name": name})[0] == "INVALID_PARAMETER_VALUE", name
    assert error_of(own_server, "POST", route, {"name": taken})[0] == "ALREADY_EXISTS"
    assert taken in refusal(own_server, "snapshot", "create", source.name, taken)
    both = {"snapshot": taken, "image": "host"}
    assert error_of(own_server, "POST", "sandboxes", both)[0] == "INVALID_PARAMETER_VALUE"
    assert (listed(own_server, "snapshot"), listed(own_server)) == ([taken], [source.name])
    assert layers(own_server.host) == before
    assert Sandbox.create(own_server, "--from", taken).output("cat note") == "first\n"
    partly = own_server.call("snapshot", "rm", "nowhere", "..", taken)
    assert (partly.returncode, partly.stdout.split(), len(partly.stderr.splitlines())) == (125, [taken], 2)


@pytest.mark.parametrize(
    "variant", [v for v in VARIANTS if v.backend in ("process", "docker")], ids=variant_name
)
def test_a_back_end_without_snapshots_refuses(variant):
    with Host(variant) as host, Server(host) as server:
        assert not host.can(Ability.SNAPSHOTS)
        source = Sandbox.create(server)
        assert "cannot take snapshots or forks; use native" in refusal(
            server, "snapshot", "create", source.name, "nope"
        )
        assert "cannot take snapshots or forks; use native" in refusal(server, "fork", source.name)
        assert (listed(server, "snapshot"), listed(server)) == ([], [source.name])
        assert source.output("echo ok") == "ok\n"


@pytest.mark.also_on("native-user")
def test_it_outlives_its_source_and_its_layer_outlives_its_name(own_native):
    server, host = own_native, own_native.host
    source = Sandbox.create(server)
    before = layers(host)
    source.output("echo home > a; echo rest > /tmp/b; mkdir closed; touch closed/file; chmod 0 closed")
    name = source.snapshot()
    source.do("rm")
    listing = snapshots(server)
    server.crash_and_restart()
    assert snapshots(server) == listing
    running, stopped = (Sandbox.create(server, "--from", name) for _ in range(2))
    stopped.do("stop")
    server.output("snapshot", "rm", name)
    assert snapshots(server) == {}
    server.crash_and_restart()
    assert running.output("cat a /tmp/b") == "home\nrest\n"
    running.do("rm")
    server.crash_and_restart()
    assert stopped.output("cat a /tmp/b") == "home\nrest\n"
    assert layers(host) > before
    stopped.do("rm")
    wait_for(lambda: layers(host) == before, "the layer to go")


@pytest.mark.one_host
def test_a_name_that_is_used_again_does_not_change_older_copies(native):
    source = Sandbox.create(native)
    source.output("echo old | tee a > /tmp/b")
    name = source.snapshot()
    older = Sandbox.create(native, "--from", name)
    older.do("stop")
    source.output("echo new | tee a > /tmp/b")
    native.output("snapshot", "rm", name)
    native.output("snapshot", "create", source.name, name)
    assert Sandbox.create(native, "--from", name).output("cat a /tmp/b") == "new\nnew\n"
    assert older.output("cat a /tmp/b") == "old\nold\n"


def test_it_outlives_the_name_of_its_image(own_server):
    archive = own_server.host.file("root.tar", images.busybox_tar())
    own_server.output("image", "import", archive, "small")
    source = Sandbox.create(own_server, "--image", "small")
    source.output("echo kept > /tmp/note")
    name = source.snapshot()
    source.do("rm")
    own_server.output("image", "rm", "small")
    own_server.crash_and_restart()
    assert Sandbox.create(own_server, "--from", name).output("busybox cat /tmp/note") == "kept\n"


def is_frozen(host: Host, nap: Nap) -> bool:
    """By either version's freezer or, without cgroups, by a signal."""
    for cgroup in host.cgroups():
        for file, sign in [("freezer.state", "FROZEN"), ("cgroup.events", "frozen 1")]:
            with contextlib.suppress(OSError):
                if sign in (cgroup / file).read_text():
                    return True
    states = [processes.read(pid, "stat") for pid in processes_with(nap.command)] + processes.unlisted("stat")
    return any("(sleep) T" in state for state in states)


@contextlib.contextmanager
def caught_in_a_snapshot(server: Server) -> Iterator[tuple[Sandbox, Nap, subprocess.Popen]]:
    """Gives the source, a process in it, and the client that asked for the snapshot `caught`."""
    source, nap = Sandbox.create(server), Nap()
    source.output(MAKE_CROWD)
    source.detach(*nap.command.split())
    for _ in range(10):
        with server.host.running(["snapshot", "create", source.name, "caught"]) as client:
            wait_for(lambda client=client: is_frozen(server.host, nap) or client.poll() is not None)
            if client.poll() is None:
                yield source, nap, client
                return
        server.output("snapshot", "rm", "caught")
    pytest.fail("the source was never seen frozen")


def found_in(folder: Path, name: str) -> str:
    """Passes over what is being deleted meanwhile."""
    return subprocess.run(["find", folder, "-name", name, "-prune"], capture_output=True, text=True).stdout


def assert_whole_or_absent(server: Server) -> None:
    """Removes the snapshot `caught`, if there is one, and every sandbox."""
    if listed(server, "snapshot"):
        assert Sandbox.create(server, "--from", "caught").output(COUNT_CROWD) == f"{CROWD}\n"
        server.output("snapshot", "rm", "caught")
    for name in listed(server):
        server.output("rm", name)
    wait_for(lambda: not found_in(server.host.data_dir, "crowd"), "the copied files to go")


@pytest.mark.also_on("native-user")
def test_a_crash_leaves_no_half_made_snapshot_and_the_source_thawed(own_native):
    with caught_in_a_snapshot(own_native) as (source, nap, _):
        own_native.end(signal.SIGKILL)
    own_native.start()
    wait_for(lambda: not is_frozen(own_native.host, nap), "the source to thaw")
    assert (own_native.state(source.name), nap.count()) == ("running", 1)
    assert source.output(COUNT_CROWD) == f"{CROWD}\n"
    assert_whole_or_absent(own_native)


def test_a_client_that_leaves_does_not_leave_the_source_frozen(own_server):
    with caught_in_a_snapshot(own_server) as (source, nap, client):
        client.kill()
    assert source.output(COUNT_CROWD) == f"{CROWD}\n"
    wait_for(lambda: not is_frozen(own_server.host, nap), "the source to thaw")
    own_server.end()
    own_server.start()
    assert_whole_or_absent(own_server)


@pytest.mark.parametrize("verb", ["rm", "stop"])
def test_ending_the_source_meanwhile_leaves_it_whole_or_absent(own_server, verb):
    with caught_in_a_snapshot(own_server) as (source, nap, client):
        source.do(verb)
        assert (client.wait(100) == 0) == (listed(own_server, "snapshot") == ["caught"])
    assert not nap.count()
    assert_whole_or_absent(own_server)


def test_several_at_once_do_not_collide(own_server):
    sources = [Sandbox.create(own_server) for _ in range(2)]
    before = layers(own_server.host)
    for source in sources:
        source.output(f"seq 500 | xargs touch; echo {source.name} > who")
    asked = [(source.name, name) for source in sources for name in ("same", "same", f"of-{source.name}")]
    with ThreadPoolExecutor(len(asked)) as pool:
        calls = list(pool.map(lambda words: own_server.call("snapshot", "create", *words), asked))
    made = {name: source for (source, name), done in zip(asked, calls, strict=True) if done.returncode == 0}
    assert len(made) == 3
    assert ["already" in done.stderr for done in calls if done.returncode] == [True] * 3
    assert {name: found["source"] for name, found in snapshots(own_server).items()} == made
    wait_for(lambda: len(layers(own_server.host) - before) == 3, "the losers' layers to go")
    for name, source in made.items():
        assert Sandbox.create(own_server, "--from", name).output("cat who; ls | wc -l") == f"{source}\n501\n"


MARK = """
import contextlib, os, stat
for place in ["/tmp", os.environ["HOME"]]:
    os.chdir(place)
    for folder in ["redirected", "opaque", "holder", "devices"]:
        os.makedirs(f"t/{folder}", exist_ok=True)
        open(f"t/{folder}/new", "w").close()
    os.chdir("t")
    with open("copied", "w") as file:
        file.write("mine")
    # An overlay refuses some of these itself.
    with contextlib.suppress(PermissionError):
        os.mknod("devices/whiteout", stat.S_IFCHR, 0)
    for path, name, value in [
        ("redirected", "redirect", b"/etc"),
        ("opaque", "opaque", b"y"),
        ("holder", "opaque", b"x"),
        ("holder/new", "whiteout", b"y"),
        ("copied", "metacopy", b""),
        ("copied", "redirect", b"/etc/passwd"),
    ]:
        with contextlib.suppress(OSError):
            os.setxattr(path, f"user.overlay.{name}", value)
"""


@pytest.mark.parametrize("in_a_copy", [False, True], ids=["fresh", "copy"])
@pytest.mark.containment
def test_overlay_marks_that_a_sandbox_makes_never_come_alive(native, in_a_copy):
    source = Sandbox.create(native)
    source.output("for d in ~ /tmp; do mkdir -p $d/t/opaque; touch $d/t/opaque/old; done")
    source = source.copy() if in_a_copy else source
    source.python(MARK)
    if not in_a_copy and native.host.can(Ability.EXACT_SNAPSHOTS):
        assert "user.overlay.opaque" in source.python("import os; print(os.listxattr('t/opaque'))")
    files = ["copied", "devices/new", "holder/new", "opaque/new", "opaque/old", "redirected/new"]
    look = "for d in ~ /tmp; do cd $d/t; ls -lR > /dev/null; find * -type f | sort; cat copied; echo; done"
    copy = source.copy()
    for sandbox in (copy, copy.copy()):
        assert sandbox.output(look).split() == [*files, "mine"] * 2
        sandbox.output("rm -r ~/t /tmp/t")


def state_of(folder: Path) -> list[str]:
    find = ["find", folder, "-printf", "%P %y %m %U %s %T@ %C@\n"]
    return sorted(subprocess.check_output(find, text=True).splitlines())


@pytest.mark.parametrize(
    "places",
    ["/home /sys /workspace /root/link /tmp/link", "/run /var /etc/hosts /etc/resolv.conf /etc/hostname"],
    ids=["mount-points", "generated"],
)
@pytest.mark.containment
def test_links_to_a_folder_of_the_host_are_never_followed(native, places):
    secret = fresh_name() + "-secret"
    outside = native.host.tree({"canary": secret, "sandbox-agent/canary": secret, "fs/canary": secret})
    outside.chmod(0o777)
    before = state_of(outside)
    source = Sandbox.create(native, "--user", "root")
    planted = source.output(f"""
        for place in {places}; do
            [ -f $place ] && target={outside}/canary || target={outside}
            if [ ! -e $place ] || mv $place $place.old; then ln -s $target $place; echo $place; fi
        done""").split()
    assert planted
    snapshot = source.snapshot()
    for user in ("root", "sandbox-agent"):
        if user != "root" and "/home" in planted:
            assert "must be a folder" in refusal(native, "create", "--from", snapshot, "--user", user)
            continue
        copy = Sandbox.create(native, "--from", snapshot, "--user", user)
        assert secret not in copy.output(f"for p in {places} ~; do cat $p $p/canary $p/*/canary || :; done")
        copy.output("touch ~/new")
        copy.do("stop", "start")
        copy.fork().do("rm")
        copy.do("rm")
    assert not found_in(native.host.data_dir / "images", "canary")
    native.output("snapshot", "rm", snapshot)
    assert state_of(outside) == before
