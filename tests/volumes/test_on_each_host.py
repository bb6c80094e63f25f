"""Owners, sharing, links and the size, wherever the back end or the user can change them."""

from collections.abc import Iterator
from pathlib import Path

import pytest

from harness import Host, Variant, images, variant, wait_for
from harness.disks import DiskHost
from harness.groups import compose_file, up
from harness.images import busybox_tar, file, folder, symlink
from harness.server import Server, fresh_name
from harness.teams import SANDBOXES, sh
from harness.volumes import MIB, VOLUMES, attempt, get, listed, mounting, new_volume, put

KINDS = ["native-root", "native-user", "native-delegated", "gvisor-root", "docker-user"]
KINDS += ["docker-root", "gvisor-delegated"]
HOSTS = [
    pytest.param(variant(name), id=name, marks=[pytest.mark.only_with_all] * (name == "gvisor-delegated"))
    for name in KINDS
]
# It would end by itself with 300 MiB, after half a minute.
FLOOD = """
import time
with open('/data/closed/flood', 'wb', 0) as flood:
    for count in range(300):
        flood.write(bytes(1 << 20))
        time.sleep(0.1 if count > 6 else 0)
"""


@pytest.fixture(scope="module", params=HOSTS)
def server(request: pytest.FixtureRequest) -> Iterator[Server]:
    with Host(request.param) as host:
        with Server(host, "--pool", "0") as running:
            yield running
            running.delete_all()
            for volume in running.json("GET", VOLUMES)["volumes"]:
                running.json("DELETE", f"{VOLUMES}/{volume['name']}")
        assert (host.leftovers(), list(host.data_dir.glob("volumes/*"))) == ({}, [])


@pytest.fixture(scope="module")
def shared(server: Server) -> tuple[str, str, str]:
    """A volume, and two sandboxes that can write to it. Each test leaves it empty."""
    volume = new_volume(server)
    return volume, mounting(server, volume), mounting(server, volume)


@pytest.mark.containment
def test_sandboxes_share_files_with_each_other_and_the_api_and_owners_stay(server, shared):
    volume, one, two = shared
    assert put(server, volume, "/set/given", b"given\n") == 201
    sh(server, one, "echo a > /data/log; mkdir -m 700 /data/own; echo closed > /data/own/key")
    owners = sh(server, two, "cd /data; stat -c %U:%G log own set set/given | sort -u")
    assert owners == "sandbox-agent:sandbox-agent\n"
    assert sh(server, two, "cd /data; cat log; echo b >> log; echo more >> set/given") == "a\n"
    assert sh(server, one, "cat /data/log; mv /data/log /data/moved") == "a\nb\n"
    assert sh(server, two, "ls /data") == "moved\nown\nset\n"
    assert (get(server, volume, "/own/key"), get(server, volume, "set/given")) == (
        b"closed\n",
        "INVALID_PARAMETER_VALUE",
    )
    assert get(server, volume, "/set/given") == b"given\nmore\n"
    assert server.json("GET", f"{VOLUMES}/{volume}/files:stat", path="/moved")["owner"] == "1001"

    reader = ["-u", "sandbox-agent", "--volume", f"{volume}:/mnt/in:ro"]
    script = "cd /mnt/in; stat -c %U moved; cat own/key; ! touch new 2>&1"
    assert server.host.output(*reader, "--", "sh", "-ec", script).splitlines() == [
        "sandbox-agent",
        "closed",
        "touch: cannot touch 'new': Read-only file system",
    ]
    sh(server, one, "rm -r /data/*")


@pytest.mark.containment
def test_links_lead_nowhere_outside_and_special_files_do_no_harm(server, shared):
    volume, one, _ = shared
    outside = server.host.tree({"secret": "of the host"})
    links = f"ln -s {outside} abs; ln -s ../../../../../../../..{outside} rel; ln -s /etc/passwd accounts"
    sh(server, one, f"cd /data; {links}; ln -s / top; echo inside > file; ln -s /file own")
    assert get(server, volume, "/own") == get(server, volume, "/top/../../file") == b"inside\n"
    for path in ("/abs/secret", "/rel/secret", "/accounts", "/../etc/passwd", "/top/usr/bin/env"):
        assert get(server, volume, path) == "NOT_FOUND", path
    assert put(server, volume, "/top/../new", b"new") == 201 and get(server, volume, "/new") == b"new"
    for path in ("/abs/planted", "/rel/planted"):
        put(server, volume, path, b"x")
    assert [path.name for path in outside.iterdir()] == ["secret"]

    if server.host.backend != "gvisor":
        sh(server, one, "mkdir -p /data/etc; mkfifo /data/etc/passwd")
        assert listed(server, volume, "/etc") == ["passwd"]
        assert get(server, volume, "/etc/passwd") == "INVALID_PARAMETER_VALUE"
    if server.host.is_root:
        script = "cp /usr/bin/id /data/id; chmod 4755 /data/id; ! mknod /data/disk b 7 0"
        assert attempt(server, one, script, user="root")[0] == 0
        assert sh(server, one, "stat -c '%a %U' /data/id; /data/id -un") == "4755 root\nsandbox-agent\n"
    sh(server, one, "rm -rf /data/*")


@pytest.mark.containment
def test_the_size_holds_and_only_the_writer_suffers(server, shared):
    volume, writer, bystander = shared
    is_watched = server.json("GET", f"{VOLUMES}/{volume}")["enforcement"] == "watched"
    assert is_watched != server.host.is_root
    assert (
        put(server, volume, "/large", bytes(20 * MIB)) == "RESOURCE_EXHAUSTED"
        and listed(server, volume) == []
    )
    assert put(server, volume, "/fits", bytes(8 * MIB)) == 201

    sh(server, writer, "mkdir -m 700 /data/closed")
    commands = f"{SANDBOXES}/{bystander}/commands"
    waiting = server.json("POST", commands, {"cmd": "cat", "stdin": True})["command_id"]
    code, said = attempt(server, writer, f'python3 -c "{FLOOD}"')
    assert code is None if is_watched else "No space left" in said, (code, said)
    assert int(sh(server, writer, "stat -c %s /data/closed/flood")) < (200 if is_watched else 9) * MIB
    assert server.json("GET", f"{commands}/{waiting}")["result"] is None
    assert put(server, volume, "/more", bytes(MIB)) == "RESOURCE_EXHAUSTED"
    # Without Landlock, a new command is not kept out at first, but killed if it writes on.
    if not is_watched or server.host.backend == "native":
        assert attempt(server, bystander, "head -c 1M /dev/zero > /data/more")[0] != 0
    sh(server, bystander, "echo elsewhere > /tmp/file; echo home > file; rm -r /data/*")
    wait_for(lambda: attempt(server, writer, "head -c 4M /dev/zero > /data/again")[0] == 0)
    sh(server, writer, "rm /data/*")


def store_image(host: Host, *entries: images.Entry) -> str:
    archive, image = busybox_tar(*entries), f"{fresh_name()}:1"
    if host.engine:
        host.engine.import_image(host.file("root.tar", archive), image, [])
    else:
        images.store(host, image, archive)
    return image


def test_a_compose_volume_begins_as_the_image_has_that_folder(server):
    host, owner = server.host, {"uid": 70, "gid": 71}
    entries = [folder("db", 0o750, **owner), file("db/base", "seed\n", mode=0o640, **owner)]
    image = store_image(host, *entries, symlink("db/link", "/etc/passwd"), file("other/file"))
    service = {"image": image, "command": ["sleep", "3600"], "volumes": ["db:/db:ro", "bare:/other:nocopy"]}
    volumes = {"db": {"driver_opts": {"size": "8m"}}, "bare": {"driver_opts": {"size": "8m"}}}
    up(server, "seeded", compose_file(server, {"a": {**service, "network_mode": "none"}}, volumes=volumes))
    ids = "70:71" if host.is_root or host.has_subordinate_ids or host.engine else "0:0"
    found = sh(
        server, "seeded-a", "stat -c '%a %u:%g' /db /db/base; readlink /db/link; ls /other; ! touch /db/new"
    )
    assert found == f"750 {ids}\n640 {ids}\n/etc/passwd\n"
    assert get(server, "seeded_db", "/base") == b"seed\n"
    server.output("stop", "seeded-a")
    assert sh(server, "seeded-a", "cat /db/base") == "seed\n"
    id = server.json("GET", f"{SANDBOXES}/seeded-a")["id"]
    server.output("compose", "down", "-v", "seeded")
    assert not host.engine or [name for name in host.engine.volumes() if id in name] == []


def filling(server: Server, volume: str, image: str) -> Path:
    """A compose file whose service `a` fills the volume from the image's /db."""
    service = {"image": image, "command": ["sleep", "3600"], "volumes": ["db:/db"], "network_mode": "none"}
    return compose_file(server, {"a": service}, volumes={"db": {"name": volume, "external": True}})


@pytest.mark.also_on("native-user", "native-delegated", "gvisor-root", "docker-root")
def test_a_copy_from_the_image_that_fails_is_never_taken_for_whole(server):
    host = server.host
    if host.engine and not host.is_root:
        pytest.skip("nothing holds the engine's copy to the volume's size")
    volume = new_volume(server, 8 * MIB)
    too_large = store_image(host, *(file(f"db/{name}", b"x" * 5 * MIB) for name in "ab"))
    command = ["compose", "up", "-f", filling(server, volume, too_large), "--name", "large"]
    assert "o space left" in server.call(*command).stderr
    assert ("did not finish copying" if host.engine else "o space left") in server.call(*command).stderr
    if host.engine:
        assert attempt(server, mounting(server, volume), "rm /data/*", user="root")[0] == 0
    assert listed(server, volume) == []
    up(server, "small", filling(server, volume, store_image(host, file("db/c", "whole\n"))))
    assert sh(server, "small-a", "ls -A /db; cat /db/c") == "c\nwhole\n"
    server.output("compose", "down", "small")


@pytest.mark.also_on("native-user", "native-delegated", "gvisor-root")
def test_the_next_start_completes_a_copy_that_was_cut_short(server):
    if server.host.engine:
        pytest.skip("the engine makes the copy")
    volume, unfinished = new_volume(server), "/.arenite-unfinished-copy"
    image = store_image(server.host, *(file(f"db/{name}", "whole\n") for name in ("set/a", "set/b", "moved")))
    # What a killed start leaves, and what a user has written since.
    for path, content in {f"{unfinished}/set/a": b"wh", "/moved": b"changed\n", "/own": b"own\n"}.items():
        assert put(server, volume, path, content) == 201
    up(server, "resumed", filling(server, volume, image))
    assert sorted(listed(server, volume)) == ["moved", "own", "set"]
    assert sh(server, "resumed-a", "cd /db; cat set/* moved own; rm -r set") == "whole\nwhole\nchanged\nown\n"
    server.output("stop", "resumed-a")
    assert sh(server, "resumed-a", "ls -A /db") == "moved\nown\n"
    server.output("compose", "down", "resumed")


def test_a_quota_of_the_file_system_holds_a_volume_to_its_size():
    with DiskHost(Variant.of_caller(), "btrfs") as host:
        images.succeed(host, "volume", "create", "small", "--size", "8M")
        done = host.run("-v", "small:/data", "--", "dd", "if=/dev/urandom", "of=/data/x", "bs=1M", "count=64")
        assert "Disk quota exceeded" in done.stderr
        images.succeed(host, "volume", "rm", "small")
        assert host.leftovers() == {}
