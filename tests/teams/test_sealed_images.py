"""No name, digest or registry gives a workspace an image that is not its own or shared."""

import contextlib
import json
import secrets
import sqlite3
from collections.abc import Iterator

import e2b
import pytest

from harness import Host, variant
from harness.e2b_sdk import E2b
from harness.images import Image, Layer, busybox_tar, file, layer, tar
from harness.registry import PASSWORD, USER, StandIn, basic, status
from harness.server import Server, fresh_name
from harness.teams import SANDBOXES, Member, complaint, create, error, names, sh, team_server

QUIET = ("--pool", "0")


@pytest.fixture(scope="module")
def owner() -> Iterator[Server]:
    with team_server(*QUIET, "--allow-private", "127.0.0.1") as server:
        yield server


@pytest.fixture
def registry(owner) -> Iterator[StandIn]:
    with StandIn(owner.host) as running:
        yield running


def secret_image() -> tuple[Image, bytes]:
    text = secrets.token_hex(8).encode()
    return Image(layer(file("says", text))), text


def log_in(owner: Server, registry: StandIn) -> None:
    registry.needs_password, settings = True, owner.host.home / ".docker/config.json"
    settings.parent.mkdir(exist_ok=True)
    settings.write_text(json.dumps({"auths": {registry.address: {"auth": basic()}}}))


def read(who: Server, sandbox: str) -> bytes:
    return who.request("GET", f"/api/2.0/sandbox-files/sandboxes/{sandbox}/content", path="/says")[2]


def says(who: Server, image: str | None) -> bytes:
    return read(who, create(who, image=image)["name"])


def refusal(who: Server, image: str) -> str:
    return error(who, "POST", SANDBOXES, {"image": image})[1]


def is_shared(who: Server, name: str) -> bool:
    return {it["name"]: it["shared"] for it in json.loads(who.output("image", "ls", "--json"))}[name]


def build(who: Server, base: str) -> tuple:
    return "image", "build", "-t", fresh_name(), who.host.tree({"Dockerfile": f"FROM {base}\n"})


def test_an_image_that_took_a_login_is_the_owners_until_it_is_shared(owner, red, blue, registry):
    log_in(owner, registry)
    image, text = secret_image()
    tagged, pinned = registry.offer(image), f"{registry.address}/team/app@{image.manifest.digest}"
    for name in (tagged, pinned):
        owner.output("image", "pull", name)
        registry.requests.clear()
        assert not is_shared(owner, name) and name not in names(red, "images")
        assert "needs a login" in refusal(red, name)
        assert "needs a login" in complaint(red, *build(red, name))
        assert registry.requests and not any(headers["Authorization"] for _, headers in registry.requests)
    assert red.request("POST", "/sandboxes", {"templateID": tagged})[0] == 404
    with E2b(red), pytest.raises(e2b.BuildException, match="needs a login"):
        e2b.Template.build(e2b.Template().from_image(tagged), "app")
    assert "only the server's owner" in complaint(red, "image", "share", tagged)

    owner.output("image", "share", tagged)
    assert is_shared(owner, tagged) and is_shared(red, tagged)
    made = create(red, image=tagged)["name"]
    Member(owner, "default").output("image", "unshare", tagged)
    assert "needs a login" in refusal(blue, tagged)
    red.output("stop", made)
    assert read(red, made) == text


def test_a_shared_image_is_saved_without_its_deleted_files_under_any_name(owner, red, registry):
    log_in(owner, registry)
    text = secrets.token_hex(8).encode()
    name = registry.offer(Image(layer(file("key", text)), layer(file(".wh.key", b""))), "deleted")
    owner.output("image", "pull", name)
    owner.output("image", "share", name)
    escaped, own = name.replace("/", "%2F"), fresh_name()
    red.json("POST", f"/arenite/v1/images/{escaped}/tag", {"name": own})
    for who, saved in ((owner, escaped), (red, escaped), (red, own)):
        code, _, archive = who.request("GET", f"/arenite/v1/images/{saved}/archive")
        assert (code, text in archive) == (200, who is owner)


def test_a_new_pull_shares_no_new_content_and_undoes_no_choice(owner, registry):
    def is_shared_after_a_pull() -> bool:
        owner.output("image", "pull", name)
        return is_shared(owner, name)

    name = registry.offer(secret_image()[0], "moving")
    assert is_shared_after_a_pull()
    owner.output("image", "unshare", name)
    assert not is_shared_after_a_pull()
    log_in(owner, registry)
    owner.output("image", "share", name)
    assert is_shared_after_a_pull()
    registry.offer(secret_image()[0], "moving")
    assert not is_shared_after_a_pull()


def test_a_record_of_an_earlier_release_is_private_but_the_servers_image_serves_all():
    with team_server(*QUIET) as owner, StandIn(owner.host) as registry:
        image, text = secret_image()
        name, red = registry.offer(image), Member(owner)
        owner.output("image", "pull", name)
        made = create(red, image=name)["name"]
        with contextlib.closing(sqlite3.connect(owner.host.data_dir / "sandboxes.db")) as database, database:
            assert database.execute("UPDATE images SET image = json_remove(image, '$.sharing')").rowcount == 1
        assert "cannot pull" in refusal(red, name) and read(red, made) == text
        owner.end()
        owner.start("--image", name)
        assert says(red, None) == says(red, name) == text
        assert "--image" in complaint(Member(owner, "default"), "image", "unshare", name)
        red.delete_all()


@pytest.mark.parametrize("holder", ["owner", "red"])
def test_a_digest_opens_no_layer_of_another_workspace(owner, red, blue, registry, holder):
    holder, thief = (owner, blue) if holder == "owner" else (red, owner)
    image, text = secret_image()
    archive = owner.host.file("image.tar", image.archive())
    Member(owner, getattr(holder, "workspace", "default")).output("image", "import", archive, fresh_name())

    def forged(diff_id: str) -> Image:
        return Image(Layer(Layer.of(tar()).blob, diff_id))

    def attempts(diff_id: str) -> list[str]:
        """What the thief is told, with the digest left out."""
        fake = forged(diff_id)
        said = [complaint(thief, "image", "import", owner.host.file("a.tar", fake.archive()), "stolen")]
        said += [complaint(thief, "image", "pull", registry.offer(fake, "fake"))]
        return [line.partition("layer ")[2][12:].replace(diff_id, "") for line in said]

    answers = attempts(image.layers[0].diff_id)
    assert answers == attempts(secret_image()[0].layers[0].diff_id) and all("damaged" in it for it in answers)
    first, second = (thief.call("image", "import", archive, name := fresh_name()).stderr for _ in range(2))
    assert "already" not in first and "already stored" in second
    assert says(thief, name) == text


def test_a_pull_with_no_login_cannot_share_the_layers_of_a_private_image(owner, registry):
    image, _ = secret_image()
    owner.output("image", "import", owner.host.file("image.tar", image.archive()), fresh_name())
    name = registry.offer(image)
    del registry.blobs[image.layers[0].blob.digest]
    assert "does not have it" in complaint(owner, "image", "pull", name)
    assert is_shared(owner, owner.output("image", "pull", registry.offer(image)).strip())


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ([], "--allow-private"),
        (["--allow-private", "127.0.0.1", "--net", "none"], "the server's policy does not allow it"),
        (["--allow-private", "127.0.0.1", "--deny", "127.0.0.0/8"], "the server's policy denies"),
    ],
    ids=["private", "none", "denied"],
)
def test_a_workspaces_pull_obeys_the_ceiling_and_the_owners_does_not(options, reason):
    with team_server(*QUIET, *options) as owner, StandIn(owner.host) as registry:
        image, text = secret_image()
        name, red = registry.offer(image), Member(owner)
        for host in ("127.0.0.1", "localhost", "127.1", "[::ffff:127.0.0.1]"):
            assert reason in complaint(red, "image", "pull", name.replace("127.0.0.1", host))
        assert reason in refusal(red, name) and reason in complaint(red, *build(red, name))
        with E2b(red), pytest.raises(e2b.BuildException, match=reason):
            e2b.Template.build(e2b.Template().from_image(name, username=USER, password=PASSWORD), "app")
        assert registry.requests == []
        assert says(owner, name) == text


@pytest.mark.parametrize("hop", ["redirect", "token service"])
def test_the_ceiling_holds_for_each_host_that_a_registry_names(red, registry, hop):
    image, text = secret_image()

    def pull_by_way_of(other: StandIn, host: str):
        other.offer(image, "hop")
        other.faults["hop"] = [] if hop == "redirect" else [lambda request, _: request.answer(200, b"{}")]
        url = f"http://{host}:{other.address.partition(':')[2]}/hop"
        registry.faults["hop"] = [
            status(307, {"Location": url})
            if hop == "redirect"
            else status(401, {"WWW-Authenticate": f'Bearer realm="{url}"'})
        ]
        return red.call("image", "pull", registry.offer(image, "hop"))

    with StandIn(red.host, "127.0.0.2") as closed, StandIn(red.host) as opened:
        assert "--allow-private" in pull_by_way_of(closed, "127.0.0.2").stderr and closed.requests == []
        assert says(red, pull_by_way_of(opened, "localhost").stdout.strip()) == text and opened.requests


def test_on_docker_a_workspace_runs_only_shared_images_and_no_snapshot():
    with Host(variant("docker-root")) as host, contextlib.ExitStack() as stack:

        def imported(name: str, text: str) -> str:
            return host.engine.import_image(host.file("root.tar", busybox_tar(file("says", text))), name)

        default, name = imported(fresh_name(), "default"), imported(fresh_name(), "private")
        owner = stack.enter_context(Server(host, "--image", default))
        red, admin = Member(owner), Member(owner, "default")
        stack.callback(red.delete_all)
        for hidden in (name, host.engine.api("GET", f"/images/{name}/json")["Id"][7:19], "127.0.0.1:1/none"):
            assert f"`arenite image share {hidden}`" in refusal(red, hidden)
        assert sh(red, create(red, image=default)["name"], "cat /says") == "default"
        owner.output("image", "share", name)
        assert (
            is_shared(red, name)
            and read(red, create(red, "box", image=name, keep="home")["name"]) == b"private"
        )
        red.output("stop", "box")
        host.engine.api("DELETE", f"/images/{name}")
        imported(name, "newer")
        assert "only shared images" in refusal(red, name) and b"no longer has the image" in read(red, "box")
        admin.output("image", "share", name)
        admin.output("image", "unshare", name)
        assert "only shared images" in refusal(red, name)
        for who in (admin, red):
            who.output("snapshot", "create", create(who, backend="native", image="host")["name"], "ready")
            assert '"ready" is a snapshot' in refusal(who, "ready")
