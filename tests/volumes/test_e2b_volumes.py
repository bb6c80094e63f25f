"""E2B's `Volume`, through its Python SDK. tests/sdks has the JavaScript one."""

import asyncio
import io
from collections.abc import Iterator

import pytest
from e2b import AsyncVolume, Volume
from e2b.exceptions import NotFoundException, VolumeException

from harness import Host, need, variant
from harness.e2b_sdk import E2b, output
from harness.server import Server
from harness.teams import Member, sh
from harness.volumes import MIB, VOLUMES, new_volume


@pytest.fixture
def e2b(team: Member) -> Iterator[E2b]:
    with E2b(team) as pointed_here:
        yield pointed_here


def test_a_volume_is_made_filled_mounted_and_destroyed(e2b):
    volume = Volume.create("my_data")
    assert [(it.volume_id, it.name) for it in Volume.list()] == [(volume.volume_id, "my_data")]
    assert Volume.get_info(volume.volume_id).token == volume.token
    with pytest.raises(VolumeException, match="already exists"):
        Volume.create("my_data")

    assert volume.make_dir("/a/b", force=True).type.value == "directory"
    written = volume.write_file("/a/b/é.txt", "text")
    assert (written.name, written.path, written.size) == ("é.txt", "/a/b/é.txt", 4)
    assert (written.uid, written.gid, written.mode) == (1000, 1000, 0o644)
    volume.write_file("large", io.BytesIO(b"x" * MIB))
    again = Volume.connect(volume.volume_id)
    assert again.read_file("/a/b/é.txt") == "text" and again.read_file("/large", "bytes") == b"x" * MIB
    assert b"".join(again.read_file("/large", "stream")) == b"x" * MIB
    assert [it.path for it in volume.list("/")] == ["/a", "/large"]
    assert [it.path for it in volume.list("/a", depth=2)] == ["/a/b", "/a/b/é.txt"]

    with e2b.create(volume_mounts={"/mnt/data": volume, "/home/user/same": "my_data"}) as sbx:
        assert (
            output(sbx, "echo ' more' >> /mnt/data/a/b/é.txt; ln -s a same/link; stat -c %U same/a")
            == "user\n"
        )
        assert {"name": "my_data", "path": "/mnt/data"} in sbx.get_info().volume_mounts
        with pytest.raises(VolumeException, match="in use"):
            Volume.destroy(volume.volume_id)
    assert volume.read_file("/link/b/é.txt") == "text more\n" and volume.get_info("/link").target == "a"
    volume.remove("/a")
    assert [volume.exists(path) for path in ("/", "/a", "/large", "/large/x")] == [True, False, True, False]
    assert [Volume.destroy(volume.volume_id), Volume.destroy(volume.volume_id)] == [True, False]
    with pytest.raises(NotFoundException):
        Volume.connect(volume.volume_id)


def test_each_refusal_is_the_exception_that_the_sdk_documents(e2b, team):
    volume = Volume.connect(team.json("GET", f"{VOLUMES}/{new_volume(team, 8 * MIB)}")["id"])
    volume.write_file("/file", "old")
    for call in (volume.read_file, volume.list, volume.get_info, volume.remove, volume.update_metadata):
        with pytest.raises(NotFoundException):
            call("/missing")
    with pytest.raises(NotFoundException):
        volume.make_dir("/missing/below")
    for call, cause in [
        (lambda: volume.write_file("/file", "new", force=False), "exists"),
        (lambda: volume.make_dir("/file"), "exists"),
        (lambda: volume.write_file("/file", bytes(10 * MIB)), "no space left"),
        (lambda: volume.remove("/"), "name of what to remove"),
        (lambda: volume.update_metadata("/file", uid=1 << 20), "ids up to"),
    ]:
        with pytest.raises(VolumeException, match=cause):
            call()
    assert volume.read_file("/file") == "old"


def test_owners_and_modes_are_set_and_a_sandbox_sees_them(e2b, team):
    need(team.host.is_root or team.host.has_subordinate_ids, "more than one id")

    async def fill() -> list[tuple[int, int, int]]:
        volume = await AsyncVolume.create("owned")
        found = [await volume.make_dir("/folder", uid=7, gid=8, mode=0o2770)]
        found.append(await volume.write_file("/file", "a", uid=0, mode=0o600))
        found.append(await volume.update_metadata("/file", gid=5))
        found.append(await volume.write_file("/file", "b", uid=9, force=True))
        return [(it.uid, it.gid, it.mode) for it in found]

    assert asyncio.run(fill()) == [(7, 8, 0o2770), (0, 1000, 0o600), (0, 5, 0o600), (9, 5, 0o600)]
    with e2b.create(volume_mounts={"/v": "owned"}) as sbx:
        assert output(sbx, "stat -c '%u %g %a' /v/folder /v/file") == "7 8 2770\n9 5 600\n"


def test_only_the_volumes_own_token_opens_its_files_and_a_revocation_ends_it(e2b, owner, team):
    volume, other = Volume.create("one"), Volume.create("other")
    volume.write_file("/file", "text")
    colleague, stranger = Member(owner, team.workspace), Member(owner)
    revoked = e2b.raw("GET", f"/volumes/{volume.volume_id}", headers={"X-API-Key": colleague.token})[1][
        "token"
    ]

    def status(method: str, route: str, token: str | None) -> int:
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        return e2b.raw(method, f"/volumecontent/{volume.volume_id}/{route}", {}, headers, path="/file")[0]

    assert status("GET", "file", revoked) == 200
    colleague.revoke()
    routes = {"file": ["GET", "PUT"], "dir": ["GET", "POST"], "path": ["GET", "PATCH", "DELETE"]}
    for route, methods in routes.items():
        for method in methods:
            for token in (None, other.token, revoked, stranger.token, owner.token):
                assert status(method, route, token) == 401, (method, route)
            assert status(method, route, volume.token) in (200, 201, 204, 400, 409), (method, route)
    assert e2b.raw("GET", "/volumes", headers={"X-API-Key": volume.token})[0] == 401


@pytest.mark.parametrize(
    "kind", ["native-root", "gvisor-root", "native-delegated", "native-user", "docker-user"]
)
def test_run_create_the_sdk_and_cp_change_each_others_files(kind):
    with Host(variant(kind)) as host, Server(host, "--pool", "0") as server, E2b(server) as e2b:
        # Only on Docker must they all have one user.
        user = ["--user", "user"] if host.engine else []
        server.output("volume", "create", "data", "--size", "8M", *user)
        server.output("create", "box", "-v", "data:/data", *user)
        sbx = e2b.create(volume_mounts={"/data": "data"})
        writers = {
            "run": lambda script: host.output("-v", "data:/data", *user, "--", "sh", "-c", script),
            "create": lambda script: sh(server, "box", script),
            "sdk": lambda script: output(sbx, script),
        }
        server.output("cp", host.tree({"cp/log": ""}) / "cp", "volume:data:/")
        for name, write in writers.items():
            write(f"mkdir -m 700 /data/{name} && touch /data/{name}/log")
        for name, write in writers.items():
            write(f"set -e; for folder in /data/*; do echo {name} >> $folder/log; touch $folder/{name}; done")
            owners, own = write("stat -c %u:%g /data/*/* | sort -u; echo $(id -u):$(id -g)").split()
            assert owners == own
        assert sh(server, "box", "cat /data/*/log") == "run\ncreate\nsdk\n" * 4

        if host.engine:
            assert "cannot map owners" not in host.run("-v", "data:/data", *user, "--", "true").stderr
            other = host.run("-v", "data:/data", "-u", "sandbox-agent", "--", "touch", "/data/run/log")
            assert "give --user user" in other.stderr and "Permission denied" in other.stderr
