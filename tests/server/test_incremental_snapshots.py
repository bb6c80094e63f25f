"""A snapshot is copied while its source runs, and a later one stores only what has changed."""

import contextlib
import json
import os
import signal
import subprocess
from collections.abc import Iterator
from pathlib import Path

import pytest

from harness import Ability, Host, need, sized, wait_for
from harness.disks import GVISOR, MIB, NATIVE, Sandbox, layers, listed, variant_name
from harness.mcp_client import on_stdio
from harness.server import Server, fresh_name

RANDOM_FILES = Path(__file__).with_name("random_files.py").read_text()
BIG = "head -c 4M /dev/urandom >"


@pytest.fixture(scope="module", params=[*NATIVE, GVISOR], ids=variant_name)
def native(request: pytest.FixtureRequest) -> Iterator[Server]:
    with Host(request.param) as host, Server(host) as running:
        yield running


def new_layers(source: Sandbox) -> tuple[str, list[int]]:
    """Takes a snapshot of the files. Gives its name, and the sizes of the layers that it added."""
    host = source.server.host
    before, name = layers(host), source.snapshot("--files-only")
    records = [host.data_dir / "images/layers" / layer / "layer.json" for layer in layers(host) - before]
    return name, [json.loads(record.read_text())["bytes"] for record in records]


def look(server: Server, snapshot: str, script: str) -> str:
    copy = Sandbox.create(server, "--from", snapshot)
    seen = copy.output(script)
    copy.do("rm")
    return seen


def layers_of(sandbox: Sandbox) -> int:
    """How many stored layers its root lies on."""
    return sandbox.output("grep -o 'lowerdir=[^,]*image/root' /proc/mounts | head -1").count(":")


@pytest.mark.also_on("native-user", "native-delegated", "gvisor-root")
def test_a_second_snapshot_stores_only_the_changes_and_outlives_the_first(native):
    source = Sandbox.create(native)
    source.output(f"{BIG} big; {BIG} /tmp/big; echo old | tee note /tmp/note secret > /tmp/secret")
    first, [size] = new_layers(source)
    assert size > 8 * MIB
    source.output("echo new | tee note > /tmp/note; rm secret /tmp/secret")
    second, [size] = new_layers(source)
    assert size < MIB / 8
    assert 8 * MIB < native.json("GET", f"/arenite/v1/snapshots/{second}")["size_bytes"] < 9 * MIB
    state = "md5sum big /tmp/big; cat note /tmp/note; ls . /tmp; cat secret /tmp/secret 2>&1 || :"
    expected = source.output(state)
    assert look(native, first, "cat note /tmp/note secret /tmp/secret") == "old\n" * 4
    source.do("rm")
    native.output("snapshot", "rm", first)
    native.crash_and_restart()
    assert look(native, second, state) == expected


@pytest.mark.one_host
def test_with_no_change_it_adds_no_layer_and_syncs_none_even_after_a_restart(native):
    source = Sandbox.create(native)
    source.output("echo kept | tee note > /tmp/note")
    source.snapshot()
    native.crash_and_restart()
    trace = native.host.folder() / "trace"
    strace = [need("strace"), "-fyo", trace, "-e", "trace=fsync,syncfs", "-p", str(native.process.pid)]
    with subprocess.Popen(strace, stderr=subprocess.PIPE, text=True) as tracer:
        assert "attached" in tracer.stderr.readline()
        name, sizes = new_layers(source)
        tracer.terminate()
    assert sizes == []
    assert "sync" in trace.read_text() and "/images" not in trace.read_text()
    assert look(native, name, "cat note /tmp/note") == "kept\nkept\n"


@pytest.mark.one_host
def test_it_builds_on_what_is_left_of_earlier_ones(native):
    source = Sandbox.create(native)
    source.output(f"{BIG} big")
    before = layers(native.host)
    first = source.snapshot()
    for gone, is_small in [(None, True), (first, False)]:
        source.output("date +%N >> note")
        kept = layers(native.host) if gone is None else before
        for name in filter(None, [source.snapshot(), gone]):
            native.output("snapshot", "rm", name)
        wait_for(lambda kept=kept: layers(native.host) <= kept, "the layers to go")
        name, [size] = new_layers(source)
        assert (size < MIB) == is_small
        assert look(native, name, "md5sum big note") == source.output("md5sum big note")
        native.output("snapshot", "rm", name)


@pytest.mark.one_host
def test_a_stop_that_keeps_all_costs_no_new_copy_even_with_a_disk_limit(native):
    source = Sandbox.create(native, "--disk", "32M", "--keep", "all")
    source.output(f"{BIG} big; {BIG} /tmp/big")
    source.snapshot()
    source.output("echo new > note")
    source.do("stop")
    name, [size] = new_layers(source)
    assert size < MIB
    state = "md5sum big /tmp/big note"
    assert look(native, name, state) == source.output(state)
    source.do("rm")


@pytest.mark.one_host
def test_after_a_stop_that_drops_files_the_images_files_are_back(native):
    source = Sandbox.create(native, "--user", "root", "--keep", "home")
    source.output("echo changed >> /etc/passwd; rm /etc/group; touch /new ~/kept")
    source.snapshot()
    source.do("stop", "start")
    state = "cat /etc/passwd /etc/group; ls / ~"
    assert look(native, source.snapshot(), state) == source.output(state)


@pytest.mark.one_host
def test_any_number_of_them_keep_few_layers_and_little_that_is_outdated(native):
    source = Sandbox.create(native)
    source.output(f"{BIG} big")
    before = layers(native.host)
    route, body = f"/arenite/v1/sandboxes/{source.name}/snapshots", {"name": fresh_name(), "replace": True}

    def stored() -> int:
        records = [native.host.data_dir / "images/layers" / layer for layer in layers(native.host) - before]
        return int(subprocess.run(["du", "-scB1", *records], capture_output=True).stdout.split()[-2])

    native.json("POST", route, body)
    [first] = layers(native.host) - before
    for number in range(12):
        source.output(f"touch {number}")
        native.json("POST", route, body)
    copy = Sandbox.create(native, "--from", body["name"])
    assert 1 < layers_of(copy) <= 9 and first in layers(native.host)
    assert copy.output("ls") == source.output("ls")
    copy.do("rm")
    for _ in range(3):
        source.output(f"{BIG} big")
        native.json("POST", route, body)
        wait_for(lambda: stored() < 7 * MIB, "the outdated copy to go")


MAPPER = """
import mmap, os, signal
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])
with open("/dev/shm/pid", "w") as file:
    print(os.getpid(), file=file)
maps = []
for path in ("mapped", "/tmp/mapped"):
    with open(path, "w+b") as file:
        file.write(bytes(1 << 20))
        file.flush()
        maps.append(mmap.mmap(file.fileno(), 0))
    os.link(path, path + "-too")
os.closerange(3, 100)
for digit in b"123":
    for memory in maps:
        memory[-1] = digit
    signal.sigwait([signal.SIGUSR1])
signal.pause()
"""


@pytest.mark.also_on("native-user", "native-delegated", "gvisor-root")
def test_writes_through_a_mapping_are_seen_though_they_change_no_time(native):
    source = Sandbox.create(native)
    source.detach("python3", "-c", MAPPER)
    last_bytes = "tail -qc1 mapped mapped-too /tmp/mapped /tmp/mapped-too"
    names = []
    # Removing a copy syncs the disk, after which the next write does change the time. So that comes last.
    for digit in "123":
        wait_for(lambda digit=digit: source.output(f"{last_bytes} || :") == digit * 4)
        names.append(source.snapshot())
        source.output("kill -USR1 $(cat /dev/shm/pid)")
    # A file that is only held open is not stored again.
    assert sum(new_layers(source)[1]) < MIB
    assert [look(native, name, last_bytes) for name in names] == ["1111", "2222", "3333"]
    source.do("rm")


@pytest.mark.also_on("native-user", "gvisor-root")
@pytest.mark.containment
def test_a_file_keeps_its_links_when_the_folder_of_one_is_renamed(native):
    source = Sandbox.create(native)
    source.output(f"{BIG} big; mkdir a b; echo x > a/one; ln a/one b/two")
    source.snapshot()
    source.output("mv b c")
    name, [size] = new_layers(source)
    assert size < MIB
    assert look(native, name, "stat -c '%i %h' a/one c/two | uniq | cut -d' ' -f2") == "2\n"


@pytest.mark.one_host
def test_a_file_with_many_names_counts_once_and_its_writer_is_not_disturbed(native):
    source = Sandbox.create(native)
    source.output(f"{BIG} big")
    source.python("import os\nfor n in range(500): os.link('big', f'name-{n}')")
    writer = """
import os
try:
    while not os.path.exists('/tmp/stop'):
        file = os.open('big', os.O_WRONLY | os.O_NONBLOCK); os.write(file, b'x'); os.close(file)
        os.utime('/tmp/began')
    open('/tmp/outcome', 'w').write('undisturbed')
except OSError as error:
    open('/tmp/outcome', 'w').write(error.strerror)
"""
    source.output("touch -d @1 /tmp/began")
    source.detach("python3", "-c", writer)
    wait_for(lambda: source.output("stat -c %Y /tmp/began") != "1\n")
    for _ in range(2):
        size = native.json("GET", f"/arenite/v1/snapshots/{source.snapshot()}")["size_bytes"]
        assert 4 * MIB < size < 5 * MIB
    assert wait_for(lambda: source.output("touch /tmp/stop; cat /tmp/outcome || :")) == "undisturbed"


def test_a_file_that_the_host_adds_to_a_project_shows_though_the_sandbox_once_had_its_name(default_host):
    project = default_host.tree({"a": "a"})
    with on_stdio(default_host, "--project", str(project)) as agent:
        for name, change in [("one", "echo own > b"), ("two", "rm b"), ("three", "rm a; echo c > c")]:
            agent.sh(change)
            agent.says("snapshot_sandbox", name=name)
        (project / "b").write_text("host")
        agent.says("create_sandbox", name="child", snapshot="three")
        assert agent.sh("grep . *", sandbox="child").split() == ["b:host", "c:c"]


@pytest.mark.also_on("native-user", "native-delegated", "gvisor-root")
@pytest.mark.parametrize("seed", range(sized(1, 3)))
@pytest.mark.one_example
def test_after_random_changes_each_snapshot_has_what_its_source_has(native, seed):
    exactness = "exact" if native.host.can(Ability.EXACT_SNAPSHOTS) else "rough"
    places = ["/root/t", "/t", "/usr/local/t"]
    source, deepest = Sandbox.create(native, "--user", "root"), 0
    source.python(RANDOM_FILES, "change", f"{exactness} {seed}", 120, *places)
    # The second generation has files of its image to change and to rename.
    for generation in range(2):
        source.output(f"{BIG} /ballast")
        for turn in range(sized(4 if exactness == "exact" else 2, 25)):
            # In some turns one place alone changes, so that it alone decides whether all is copied again.
            changed = places if turn % 2 else [places[(seed + turn // 2) % 3]]
            source.python(RANDOM_FILES, "change", f"{exactness} {seed} {generation} {turn}", 25, *changed)
            copy = source.copy()
            expected, found = (
                one.python(RANDOM_FILES, "describe", exactness, *places) for one in (source, copy)
            )
            assert found.splitlines() == expected.splitlines(), (generation, turn)
            if generation == 0 and exactness == "exact":
                deepest = max(deepest, layers_of(copy))
            copy.do("rm")
        parent, source = source, source.copy()
        parent.do("rm")
    source.do("rm")
    assert deepest > 1 or exactness == "rough", "no snapshot lay on an earlier one"


@pytest.mark.also_on("native-delegated")
@pytest.mark.parametrize("place", ["/root/t", "/t"])
@pytest.mark.one_example
def test_amid_random_changes_each_snapshot_is_of_one_moment(native, place):
    source = Sandbox.create(native, "--user", "root")
    source.output("mkdir /crowd; cd /crowd; seq 500 | xargs touch")
    source.detach("python3", "-c", RANDOM_FILES, "churn", place, place)
    wait_for(lambda: source.output(f"cat {place}.count || :"))
    names = [source.snapshot() for _ in range(sized(3, 10))]
    source.do("rm")
    for name in names:
        copy = Sandbox.create(native, "--from", name)
        assert copy.python(RANDOM_FILES, "replay", place, place) == "same\n"
        copy.do("rm")


@pytest.mark.one_host
def test_commands_run_while_the_files_are_copied_and_a_crash_then_leaves_nothing(native):
    source, staging = Sandbox.create(native), native.host.data_dir / "images/staging"
    source.output("mkdir crowd; cd crowd; seq 6000 | xargs touch")
    before = layers(native.host)
    with native.host.running(["snapshot", "create", source.name, "unfinished"]):
        wait_for(lambda: any(staging.glob("*/*/files/home/*/crowd")), "the copy to begin")
        children = Path(f"/proc/{native.process.pid}/task").glob("*/children")
        pids = [pid for file in children for pid in file.read_text().split()]
        [worker] = [pid for pid in pids if Path(f"/proc/{pid}/comm").read_text() == "arenite-worker\n"]
        os.kill(int(worker), signal.SIGSTOP)
        try:
            assert source.output("echo runs") == "runs\n"
            native.end(signal.SIGKILL)
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.kill(int(worker), signal.SIGCONT)
    native.start()
    assert source.fork().output("ls crowd | wc -l") == "6000\n"
    assert "unfinished" not in listed(native, "snapshot")
    wait_for(
        lambda: len(layers(native.host) - before) == 1 and not any(staging.iterdir()), "the half copy to go"
    )
