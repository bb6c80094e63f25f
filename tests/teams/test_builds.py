"""A build is listed, can be cancelled and times out, and all that it stores counts against the quota."""

import contextlib
import json
import os
from pathlib import Path
from urllib.parse import urlsplit

import e2b
import pytest

from harness import wait_for
from harness.e2b_sdk import E2b
from harness.images import Image, file, layer, tar
from harness.teams import SANDBOXES, Member, complaint, create, exhausted, names, team_server

M = 1 << 20
NOTHING = {"sandboxes": 0, "memory_bytes": 0, "disk_bytes": 0}
HANGS = {"Dockerfile": "FROM host\nRUN sleep 300\n"}


def builds(who: Member) -> list[dict]:
    return who.json("GET", "/arenite/v1/builds")["builds"]


def wait_until_hanging(who: Member) -> dict:
    def hanging() -> dict | None:
        return next((it for it in builds(who) if "sleep" in (it["step"] or "")), None)

    wait_for(lambda: hanging() and who.used()["memory_bytes"], "the step")
    return hanging()


@contextlib.contextmanager
def building(who: Member, files: dict):
    env = {"ARENITE_URL": who.url, "ARENITE_TOKEN": who.token}
    with who.host.running(["image", "build", "-t", "app", who.host.tree(files)], env=env) as client:
        yield client


def upload_address(who: Member) -> str:
    return urlsplit(json.loads(who.request("GET", "/templates/app/files/hash")[2])["url"]).path


def put(who: Member, address: str, content: bytes) -> tuple[int, bytes]:
    status, _, answer = who.request("PUT", address, content, {"Authorization": ""})
    return status, answer


@contextlib.contextmanager
def half_sent(who: Member, method: str, route: str, content: bytes, headers: dict):
    """Gives a function that sends the rest, and returns the status."""
    half = len(content) // 2
    with contextlib.closing(who.connection()) as connection:
        connection.request(method, route, content[:half], {"Content-Length": len(content), **headers})

        def finish() -> int:
            connection.send(content[half:])
            return connection.getresponse().status

        yield finish


def layer_bytes(who: Member) -> int:
    return sum(path.stat().st_size for path in who.host.data_dir.glob("images/layers/*/files/filler"))


@pytest.mark.parametrize("way", ["by its id", "by deleting the template"])
def test_a_templates_build_that_hangs_is_listed_and_can_be_cancelled(red, blue, way):
    with E2b(red):
        started = e2b.Template.build_in_background(
            e2b.Template().from_base_image().run_cmd("sleep 300"), "app"
        )
        listed = wait_until_hanging(red)
        assert (listed["id"], listed["image"]) == (started.build_id, "app")
        assert started.build_id in red.output("image", "builds") and builds(blue) == []
        assert "no build" in complaint(blue, "image", "cancel", started.build_id)
        if way == "by its id":
            red.output("image", "cancel", started.build_id)
        else:
            assert red.request("DELETE", "/templates/app")[0] == 204
        assert (builds(red), red.used()["memory_bytes"]) == ([], 0)
        assert "cancelled" in e2b.Template.get_build_status(started).reason.message


def test_a_dockerfiles_build_ends_with_a_cancel_or_with_its_client(red):
    with building(red, HANGS) as client:
        wait_until_hanging(red)
        red.output("image", "cancel", "app")
        assert red.used() == NOTHING
        assert client.wait(60) == 125 and b"cancelled" in client.stderr.read()
    with building(red, HANGS) as client:
        wait_for(lambda: builds(red), "the build")
        client.kill()
    wait_for(lambda: not builds(red), "the build to end")
    assert red.used()["memory_bytes"] == 0


def test_a_build_times_out(owner, red):
    words = ["image", "build", "-t", "app", red.host.tree(HANGS), "--timeout"]
    for who in (red, owner):
        assert 'timed out after 3s, at "RUN sleep 300"' in complaint(who, *words, "3s")
    wait_for(lambda: red.used() == NOTHING, "the step's sandbox to go")
    assert "1h at most" in complaint(red, *words, "2h")


def test_a_templates_build_times_out_when_the_server_says():
    with team_server("--pool", "0", "--build-timeout", "1s") as owner, E2b(red := Member(owner)):
        with pytest.raises(e2b.BuildException, match="timed out after 1s"):
            e2b.Template.build(e2b.Template().from_base_image().run_cmd("sleep 300"), "app")
        wait_for(lambda: not builds(red), "the step's sandbox to go")
        assert red.used()["memory_bytes"] == 0


def test_the_build_cache_counts_and_is_evicted_before_anything_is_refused(join):
    red, blue, before = join(disk_bytes=20 * M), join(), layer_bytes(join())

    def build(who: Member, number: int) -> str:
        step = f"RUN head -c 3M /dev/urandom > /filler # {number}"
        done = who.call("image", "build", "-t", "app", who.host.tree({"Dockerfile": f"FROM host\n{step}\n"}))
        assert done.returncode == 0, done.stderr
        return done.stderr

    for number in range(7):
        build(red, number)
        stored = layer_bytes(red) - before
        assert stored <= red.used()["disk_bytes"] < min(stored + M, 20 * M)
    assert stored > 3 * M and "(cached)" in build(red, 5)
    create(red, "box", disk_bytes=8 * M, home_disk_bytes=8 * M)
    assert layer_bytes(red) - before == 3 * M
    assert "of disk" in exhausted(red, "POST", SANDBOXES, {})

    build(blue, 0), build(blue, 1)
    red.output("rm", "box"), red.output("image", "rm", "app")
    assert red.used() == NOTHING and "(cached)" in build(blue, 0)
    blue.output("image", "rm", "app")


def test_a_templates_files_count_until_their_template_is_deleted(join):
    red = join(disk_bytes=5 * M)
    assert put(red, upload_address(red), bytes(3 * M))[0] == 200
    status, answer = put(red, upload_address(red), bytes(3 * M))
    assert status == 429 and b"quota of 5M of disk" in answer
    assert red.used()["disk_bytes"] == 3 * M
    assert red.request("DELETE", "/templates/app")[0] == 204
    assert red.used() == NOTHING


@pytest.mark.parametrize("verb", ["import", "build"])
def test_an_archive_counts_while_it_arrives(join, verb):
    red, route = join(disk_bytes=5 * M), f"/arenite/v1/images:{verb}?name=app"
    with half_sent(red, "POST", route, bytes(8 * M), {"Authorization": f"Bearer {red.token}"}):
        wait_for(lambda: red.used()["disk_bytes"] == 4 * M, "the first half")
        assert "quota of 5M of disk" in exhausted(red, "POST", route, bytes(6 * M))
    wait_for(lambda: red.used() == NOTHING, "the archive to go")


def test_an_image_past_the_quota_is_refused_before_it_is_all_unpacked_and_leaves_nothing(join):
    red = join(disk_bytes=5 * M)
    before = layer_bytes(red)
    image = Image(layer(file("filler", os.urandom(2 * M))), layer(file("zeros", bytes(64 * M))))
    assert "quota of 5M" in complaint(red, "image", "import", red.host.file("a.tar", image.archive()), "app")
    wait_for(lambda: layer_bytes(red) == before, "the first layer to go")
    assert (names(red, "images"), red.used()) == (["host"], NOTHING)


def test_the_owners_quota_sees_an_image_that_was_stored_with_no_server(owner):
    admin, small = Member(owner, "default"), {"disk_bytes": 8 * M, "home_disk_bytes": 8 * M}
    admin.set_quota(disk_bytes=admin.used()["disk_bytes"] + 34 * M)
    try:
        create(admin, **small)
        owner.output("image", "import", owner.host.file("a.tar", tar(file("a", os.urandom(8 * M)))), "local")
        assert "of disk" in exhausted(admin, "POST", SANDBOXES, small)
        owner.output("image", "rm", "local")
        create(admin, **small)
    finally:
        admin.set_quota(disk_bytes=0)
        admin.delete_all()
        admin.revoke()


def test_forks_under_a_disk_quota_do_not_read_each_others_records(red):
    """Each fork has its own record of the image, which is made large enough to stand out."""
    record_bytes, count = M // 4, 12
    image = Image(layer(file("a")), Labels={"large": "x" * record_bytes})
    red.output("image", "import", red.host.file("a.tar", image.archive()), "large")
    create(red, "box", image="large")

    def bytes_read() -> int:
        return int(Path(f"/proc/{red.process.pid}/io").read_text().split()[1])

    def read_by_a_fork() -> int:
        before = bytes_read()
        red.json("POST", f"{SANDBOXES}/box/fork", {"count": count})
        return bytes_read() - before

    without_quota = read_by_a_fork()
    red.set_quota(disk_bytes=1 << 50)
    assert read_by_a_fork() - without_quota < 4 * count * record_bytes
    red.delete_all(), red.output("image", "rm", "large")


def test_an_upload_address_ends_with_the_token_that_got_it(red, join):
    colleague = join(red.workspace)
    unused, filled, busy, others = (upload_address(who) for who in (red, red, red, colleague))
    assert put(colleague, filled, bytes(M))[0] == 200
    with half_sent(colleague, "PUT", busy, bytes(2048), {}) as finish:
        wait_for(lambda: colleague.used()["disk_bytes"] == M + 1024, "the first half")
        red.revoke()
        assert finish() == 401
    assert [put(colleague, address, b"files")[0] for address in (unused, filled, others)] == [404, 404, 200]
    wait_for(lambda: colleague.used()["disk_bytes"] == len(b"files"), "the revoked token's files to go")


def test_a_cache_mount_is_one_workspaces_own_and_counts_against_its_quota(red, blue):
    def use_cache(who: Member, command: str) -> str:
        tree = who.host.tree({"Dockerfile": f"FROM host\nRUN --mount=type=cache,target=/c {command}\n"})
        done = who.call("image", "build", "-t", "app", tree)
        assert done.returncode == 0, done.stderr
        return done.stderr

    use_cache(red, "head -c 3M /dev/urandom > /c/filler")
    assert red.used()["disk_bytes"] > 3 * M
    assert "filler" in use_cache(red, "ls /c")
    assert "filler" not in use_cache(blue, "ls /c")
