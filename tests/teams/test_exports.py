"""Saves, loads and pushes keep to a workspace's rights and its quota."""

import json
import random

from harness.images import Image, file, layer, tar
from harness.registry import Registry, basic
from harness.server import fresh_name
from harness.teams import Member, complaint, names, team_server

M = 1 << 20


def saved(who: Member, kind: str, name: str) -> bytes:
    return who.output(kind, "save", name, "-", text=False)


def test_a_shared_image_is_saved_without_the_files_that_it_deletes(owner, red):
    name, image = (
        fresh_name(),
        Image(layer(file("key", "deleted-secret"), file("kept", "kept-text")), layer(file(".wh.key"))),
    )
    admin = Member(owner, "default")
    admin.output("image", "import", owner.host.file("image.tar", image.archive()), name)
    assert "there is no image" in complaint(red, "image", "save", name, "-")
    admin.output("image", "share", name)
    archive = saved(red, "image", name)
    assert b"kept-text" in archive and b"deleted-secret" not in archive
    assert b"deleted-secret" in saved(admin, "image", name)
    admin.output("image", "rm", name)


def test_a_load_counts_against_the_quota_and_a_save_needs_no_room(join):
    red = join(disk_bytes=5 * M)
    one, two = (tar(file("a", random.Random(seed).randbytes(4 * M))) for seed in (1, 2))
    red.output("snapshot", "load", "-", "one", input=one)
    assert "quota of 5M of disk" in complaint(red, "snapshot", "load", "-", "two", input=two)
    assert names(red, "snapshots") == ["one"]
    archive = saved(red, "snapshot", "one")
    red.output("snapshot", "rm", "one")
    red.output("snapshot", "load", "-", "again", input=archive)
    assert 4 * M < red.used()["disk_bytes"] < 5 * M


def test_a_workspaces_push_obeys_the_ceiling_and_has_no_login_of_the_owners(owner, red):
    archive = tar(file("note"))

    def push(who: Member, registry: Registry) -> dict:
        who.request("POST", "/arenite/v1/images:import", archive, name="pushed")
        lines = who.request("POST", "/arenite/v1/images/pushed/push", {"name": f"{registry.address}/app"})[2]
        return json.loads(lines.splitlines()[-1])

    with (
        team_server("--pool", "0", "--allow-private", "127.0.0.1") as opened,
        Registry(opened.host, "basic") as registry,
    ):
        assert "--allow-private" in push(red, registry)["error"]["message"]
        settings = opened.host.home / ".docker/config.json"
        settings.parent.mkdir()
        settings.write_text(json.dumps({"auths": {registry.address: {"auth": basic()}}}))
        guest = Member(opened)
        assert "needs a login" in push(guest, registry)["error"]["message"]
        assert push(Member(opened, "default"), registry)["image"]["digest"].startswith("sha256:")
        # The command line brings its caller's login.
        guest.output("image", "push", "pushed", f"{registry.address}/guests")
