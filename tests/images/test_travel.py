"""Images and snapshots are saved and pushed as OCI, which other tools and other data folders take."""

import contextlib
import io
import json
import os
import signal
import subprocess
import tarfile
import tempfile
from collections.abc import Iterator
from pathlib import Path

import pytest

from harness import Ability, Host, Variant, binary, need, small_usr, wait_for
from harness.basics import IS_ROOT
from harness.docker import Engine
from harness.images import (
    MANIFEST,
    Image,
    assert_nothing_stored,
    build,
    busybox,
    entry,
    file,
    folder,
    hard_link,
    layer,
    listing,
    refusal,
    shell,
    skopeo_copy,
    state_of,
    store,
    succeed,
    symlink,
)
from harness.registry import Registry, Request, Service, basic
from harness.server import Server
from harness.teams import complaint, names

LONG = "t/" + "long-" * 30
VALUE = "two\nlines"
SETTINGS = {
    "Env": ["A=b=c", "PATH=/bin"],
    "WorkingDir": "/t",
    "User": "app:staff",
    "Entrypoint": ["echo", "two words"],
    "Cmd": ["more"],
    "Shell": ["/bin/ash", "-c"],
    "Labels": {"a": "b"},
    "ExposedPorts": {"80/tcp": {}},
    "OnBuild": ["RUN true"],
    "StopSignal": "SIGINT",
    "Volumes": {"/data": {}},
    "Healthcheck": {
        **{"Test": ["CMD", "true"], "Interval": 10**9, "Timeout": 2 * 10**9, "Retries": 3},
        **{"StartPeriod": 4 * 10**9, "StartInterval": 5 * 10**9},
    },
}
LAYERS = [
    layer(
        folder("t"),
        *(folder(f"t/{name}") for name in ("gone", "emptied", "moved", "moved/inner", "renamed", "to-file")),
        *(file(f"t/{name}/old", name) for name in ("gone", "emptied", "moved", "moved/inner", "renamed")),
        *(file(f"t/{name}", name) for name in ("deleted", "to-folder", "earlier", "moved/dropped")),
        folder("t/owned", 0o2750, uid=12, gid=34),
        file("t/owned/set-id", "x", mode=0o6711, uid=1234, gid=50),
        symlink("t/owned/link", f"../../../{LONG}", uid=12, gid=34),
        file("t/high", "x", mode=0o600, uid=1_000_680_000, gid=70_000),
        file(LONG, "long", pax_headers={"SCHILY.xattr.user.note": VALUE}),
        hard_link("t/same", LONG, mode=0o644),
        entry("t/pipe", tarfile.FIFOTYPE, mode=0o640),
    ),
    layer(folder("t"), file("t/.wh.earlier"), file("t/moved/newer", "newer", uid=7)),
]
CHANGES = """
cd /t; rm -r gone deleted emptied to-file to-folder; mkdir emptied to-folder deep
echo new > emptied/new; echo file > to-file; echo inside > to-folder/inside
mv moved deep/there; rm deep/there/dropped; mv deep/there/inner deep/there/in; mv renamed again
echo twice > one; ln one deep/two; ln -s /nowhere dangling; touch "$(printf 'not-utf8-\\377')"
chown 77:88 one; chmod 4711 one; echo deleted-secret > secret
"""
# A line for each file, with all that must travel.
DESCRIBE = """
cd /t; find . ! -type d -exec stat -c '%N %F %a %u:%g %h %Y' {} + | sort
find . -type d -exec stat -c '%n %a %u:%g' {} + | sort; find . -type f -exec md5sum {} + | sort
"""


def saved(host: Host, *command: str) -> Path:
    archive = host.folder() / "saved.tar"
    succeed(host, *command, archive)
    archive.chmod(0o644)
    return archive


def documents(archive: Path) -> tuple[dict, list[bytes]]:
    """The configuration and the layers."""
    with tarfile.open(archive) as opened:
        (manifest,) = json.load(opened.extractfile("manifest.json"))
        layers = [opened.extractfile(name).read() for name in manifest["Layers"]]
        return json.load(opened.extractfile(manifest["Config"])), layers


def members(content: bytes) -> dict[str, tarfile.TarInfo]:
    with tarfile.open(fileobj=io.BytesIO(content)) as opened:
        return {member.name: member for member in opened}


def without_owners(description: str) -> list[list[str]]:
    return [[word for word in line.split() if ":" not in word] for line in description.splitlines()]


@contextlib.contextmanager
def umoci_unpacked(source: str) -> Iterator[Path]:
    """`source` is as skopeo names it."""
    with tempfile.TemporaryDirectory() as scratch:
        skopeo_copy("--src-tls-verify=false", source, f"oci:{scratch}/layout:it")
        subprocess.run(
            [need("umoci"), "unpack", "--image", f"{scratch}/layout:it", f"{scratch}/b"], check=True
        )
        yield Path(scratch, "b/rootfs")


def described_by_umoci(source: str) -> str:
    with umoci_unpacked(source) as root:
        assert os.getxattr(root / LONG, "user.note") == VALUE.encode()
        words = [need("chroot"), root, "/bin/sh", "-ec", DESCRIBE]
        return subprocess.check_output(words, env={"PATH": "/bin"}).decode(errors="surrogateescape")


@pytest.fixture(scope="module")
def docker(island) -> Iterator[Engine]:
    with Engine(island) as engine:
        yield engine


def described_by_docker(docker: Engine, name: str) -> str:
    words = ["run", "--rm", "--network=none", "--user=0", "--entrypoint=/bin/sh", name, "-ec", DESCRIBE]
    return docker.cli(*words, errors="surrogateescape").stdout


@pytest.fixture(scope="module")
def elsewhere(island) -> Iterator[Server]:
    """Another data folder."""
    with Host(Variant.of_caller(), island) as host, Server(host, "--pool", "0") as server:
        yield server


def run(server: Server, name: str, script: str) -> str:
    return server.output("exec", name, "--", "sh", "-ec", script)


@pytest.mark.also_on("native-user", "native-delegated")
def test_a_saved_image_is_the_image_for_every_tool(empty_native, docker, elsewhere):
    image = busybox(*LAYERS, **SETTINGS)
    archive = saved(empty_native, "image", "save", store(empty_native, "team/app:v1", image))
    config, layers = documents(archive)
    assert config["config"] == SETTINGS and len(layers) == 3
    expected = described_by_umoci(f"oci-archive:{empty_native.file('original.tar', image.archive())}")
    assert "1000680000:70000" in expected and "earlier" not in expected
    assert described_by_umoci(f"oci-archive:{archive}:v1") == expected
    assert "team/app:v1" in docker.cli("load", "--input", archive).stdout
    assert described_by_docker(docker, "team/app:v1") == expected
    other = elsewhere.host
    succeed(other, "image", "import", archive, "arrived")
    assert shell(other, "arrived", DESCRIBE, "--user", "root") == expected
    assert documents(saved(other, "image", "save", "arrived"))[0]["config"] == SETTINGS
    assert empty_native.call(["image", "save", "team/app:v1", "-"], text=False).stdout == archive.read_bytes()


@pytest.mark.also_on("native-user", "native-delegated")
@pytest.mark.containment
def test_a_snapshot_arrives_with_its_files_and_without_its_secrets(empty_native, docker, elsewhere, registry):
    host, name = empty_native, empty_native.name
    store(host, "app", busybox(*LAYERS))
    with Server(host, "--pool", "0") as server:
        server.output("create", "box", "--image", "app", "--env", "TOKEN=creators-secret")
        run(server, "box", CHANGES)
        server.output("snapshot", "create", "box", "first")
        run(server, "box", "rm /t/secret; echo later > /t/again/later")
        server.output("snapshot", "create", "box", "ready")
        original = run(server, "box", DESCRIBE)
        archive = saved(host, "snapshot", "save", "ready")
        assert b"deleted-secret" in saved(host, "snapshot", "save", "first").read_bytes()
        pushed = server.output("snapshot", "push", "ready", f"{registry.address}/{name}").strip()
    assert b"-secret" not in archive.read_bytes() and b"t/secret" not in archive.read_bytes()

    expected = described_by_umoci(f"oci-archive:{archive}")
    if host.can(Ability.MANY_IDS):
        assert expected == original and "77:88" in expected
    else:
        assert without_owners(expected) == without_owners(original) and "1234:50" in expected
    docker.cli("pull", pushed)
    assert described_by_docker(docker, pushed) == expected
    assert elsewhere.output("snapshot", "load", archive, name) == f"{name}\n"
    elsewhere.output("create", name, "--from", name)
    assert run(elsewhere, name, DESCRIBE + "echo $TOKEN") == expected + "\n"


@pytest.mark.also_on("native-user", "native-delegated")
def test_a_snapshot_of_host_says_so_and_keeps_its_owners(empty_native, elsewhere):
    host, name, has_root = empty_native, f"host-{empty_native}", empty_native.can(Ability.MANY_IDS)
    script = "cd /home/user; touch note; chmod 600 note; rm /etc/host.conf; echo tool > /usr/local/bin/added"
    check = "id -un; stat -c %U ~/own ~/note; cat /usr/local/bin/added; test ! -e /etc/host.conf; rm ~/own"
    with Server(host, "--pool", "0") as server:
        server.output("create", "box", "--sudo", "--user", "user")
        run(server, "box", "touch ~/own")
        server.output("exec", "-u", "root" if has_root else "user", "box", "--", "sh", "-ec", script)
        server.output("snapshot", "create", "box", "ready")
        archive = host.folder() / "ready.tar"
        assert "lies on `host`" in succeed(host, "snapshot", "save", "ready", archive).stderr
        config, (content,) = documents(archive)
        assert "arenite.host" in config["config"]["Labels"] and len(content) < 1 << 20
        for place in (server, elsewhere):
            place.output("snapshot", "load", archive, name)
            place.output("create", name, "--from", name)
            assert run(place, name, check).split() == ["user", "user", "root" if has_root else "user", "tool"]


def test_a_renamed_folder_of_the_host_takes_only_public_files_along(empty):
    need(IS_ROOT, "root, to rename a folder of /usr")
    usr = empty.tree({"tool/open": "open", "tool/closed": "hosts-secret", "tool/in/file": "hosts-secret"})
    (usr / "tool/closed").chmod(0o600)
    (usr / "tool/in").chmod(0o700)
    small_usr.add(small_usr.busybox_usr(usr), small_usr.libraries(binary()))
    wrapper = [need("unshare"), "--mount", "sh", "-ec", f'mount --bind {usr} /usr; exec "$@"', "sh"]
    with Server(empty, "--pool", "0", wrapper=wrapper) as server:
        server.output("create", "box", "--user", "root")
        run(server, "box", "busybox mv /usr/tool /usr/lib/tool")
        server.output("snapshot", "create", "box", "ready")
        _, (content,) = documents(saved(empty, "snapshot", "save", "ready"))
    found = [name for name in members(content) if "tool" in name]
    assert found == ["usr/lib/tool", "usr/lib/tool/open", "usr/.wh.tool"]
    assert b"hosts-secret" not in content


def test_an_image_on_host_is_checked_where_it_arrives(empty):
    succeed(empty, "image", "build", "-t", "here", empty.tree({"Dockerfile": "FROM host\nENV A=b\n"}))
    labels = documents(saved(empty, "image", "save", "here"))[0]["config"]["Labels"]
    outside = empty.tree({"kept": "host's"})
    before = state_of(outside)

    def archive(*entries, **settings) -> Path:
        return empty.file("image.tar", Image(layer(*entries), **{"Labels": labels, **settings}).archive())

    said = refusal(empty, "image", "import", archive(Labels={"arenite.host": "plan 9"}), "other")
    assert '"plan 9"' in said and labels["arenite.host"] in said
    for entries in ([symlink("usr", outside)], [file(".wh.usr")], [file(".wh..wh..opq")]):
        # The same layer is stored for an ordinary image first.
        succeed(empty, "image", "import", archive(*entries, Labels={}), "plain")
        assert "replaces /usr" in refusal(empty, "image", "import", archive(*entries), "other")
    succeed(
        empty,
        "image",
        "import",
        archive(symlink("proc", outside), file(".wh.dev"), file("note", "a")),
        "fits",
    )
    assert shell(empty, "fits", "cat /note /dev/null /proc/self/comm") == "acat\n"
    assert listing(empty)["fits"]["labels"] == {} and state_of(outside) == before
    assert "cannot leave" in refusal(empty, "image", "save", "host", empty.folder() / "host.tar")


def test_what_cannot_travel_is_named_and_leaves_the_file_as_it_was(served):
    served.output("create", "box")
    run(served, "box", "truncate -s 1T ~/sparse")
    target = served.host.file("kept.tar", "earlier")

    def save() -> subprocess.CompletedProcess:
        served.output("snapshot", "create", "box", "ready", "--replace")
        return served.call("snapshot", "save", "ready", target)

    assert "--max-size" in save().stderr
    run(served, "box", "rm ~/sparse; touch ~/.wh.odd")
    assert ".wh.odd" in save().stderr
    assert [(path.name, path.read_text()) for path in target.parent.iterdir()] == [("kept.tar", "earlier")]
    run(served, "box", "rm ~/.wh.odd")
    assert save().returncode == 0 and tarfile.is_tarfile(target) and target.stat().st_mode & 0o777 == 0o600


def test_a_projects_changes_stay_behind_with_a_warning(served):
    served.output("create", "box")
    run(served, "box", "echo own-file > ~/note")
    served.output("snapshot", "create", "box", "ready")
    # Only a temporary server's sandboxes have a project, so this puts a change where their snapshots have it.
    (changes,) = (files / "dev/drafts/0" for files in served.host.data_dir.glob("images/layers/*/files"))
    changes.mkdir(parents=True)
    (changes / "code").write_text("changed-code")
    done = served.call("snapshot", "save", "ready", "-")
    assert "project stay behind" in done.stderr
    assert "own-file" in done.stdout and "changed-code" not in done.stdout


@pytest.mark.also_on("native-user", "native-delegated")
def test_what_a_user_with_a_high_id_builds_is_saved_as_that_users(native):
    dockerfile = "FROM base\nUSER 100000:200000\nRUN touch /tmp/theirs\nUSER root\nRUN touch /tmp/roots\n"
    build(native, native.tree({"Dockerfile": dockerfile}), name="high")
    found = members(documents(saved(native, "image", "save", "high"))[1][-1])
    owners = [(found[name].uid, found[name].gid) for name in ("tmp", "tmp/theirs", "tmp/roots")]
    assert owners == [(0, 0), (100_000, 200_000), (0, 0)]


def test_a_home_under_the_hosts_usr_is_kept_and_saved(served):
    dockerfile = "FROM host\nRUN echo web:x:77:77::/usr/src/web:/bin/sh >> /etc/passwd\nUSER web\n"
    build(served.host, served.host.tree({"Dockerfile": dockerfile}), name="web")
    served.output("create", "box", "--image", "web", "--keep", "home")
    run(served, "box", "echo kept > ~/note")
    served.output("stop", "box")
    served.output("start", "box")
    served.output("snapshot", "create", "box", "ready")
    served.output("snapshot", "load", saved(served.host, "snapshot", "save", "ready"), "again")
    served.output("create", "copy", "--from", "again")
    assert run(served, "copy", "echo $HOME; cat ~/note; touch ~/note") == "/usr/src/web\nkept\n"


def test_a_home_that_an_earlier_format_moved_out_of_usr_keeps_its_files(served):
    passwd = file("etc/passwd", "web:x:77:77::/usr/src/web:/bin/sh\n")
    served.output(
        "create",
        "old",
        "--keep",
        "home",
        "--image",
        store(served.host, "old", busybox(layer(passwd), User="web")),
    )
    run(served, "old", "echo kept > ~/note")
    served.output("stop", "old")
    [note] = served.host.data_dir.glob("**/root/usr/src/web/note")
    (note.parents[3] / "home").mkdir()
    note.parent.rename(note.parents[3] / "home/77")
    assert run(served, "old", "echo $HOME; cat ~/note") == "/home/77\nkept\n"


def test_a_cut_or_damaged_archive_is_refused_and_leaves_nothing(caller, empty):
    whole = saved(
        caller, "image", "save", store(caller, "app", busybox(*LAYERS, Env=["A=flipped"]))
    ).read_bytes()
    parts = [member for member in members(whole).values() if member.isfile()]
    spoiled = [whole[: member.offset] for member in parts] + [
        whole[:at] for at in (700, len(whole) // 2, -2000)
    ]
    spoiled += [whole.replace(b"flipped", b"flopped"), whole.replace(b"newer", b"never")]
    with Server(empty, "--pool", "0") as server:
        for content in spoiled:
            said = complaint(server, "snapshot", "load", "-", "ready", input=content)
            assert "cannot load the archive" in said and names(server, "snapshots") == []
        wait_for(lambda: not any(empty.data_dir.glob("images/layers/*")), "the layers to go")
        assert_nothing_stored(empty)
        server.output("snapshot", "load", "-", "ready", input=whole)
        assert "already exists" in complaint(server, "snapshot", "load", "-", "ready", input=whole)
        server.output("snapshot", "load", "-", "ready", "--replace", input=whole)


def test_an_interrupted_save_ends_and_leaves_nothing(caller):
    with caller.running(["image", "save", "base", "-"]) as process:
        assert process.stdout.read(5) == b"blobs"
        process.send_signal(signal.SIGINT)
        assert process.wait(60) in (-signal.SIGINT, 128 + signal.SIGINT)
    wait_for(lambda: not any(caller.data_dir.glob("images/staging/*")), "the staging folder to go")


def test_the_servers_memory_does_not_grow_with_the_archive(served):
    served.output("create", "box")
    run(served, "box", "head -c 96M /dev/zero > ~/large")
    served.output("snapshot", "create", "box", "ready")
    before = served.peak_memory()
    archive = saved(served.host, "snapshot", "save", "ready")
    served.output("snapshot", "load", archive, "again")
    assert archive.stat().st_size > 96 << 20 and served.peak_memory() - before < 32 << 20


@pytest.mark.parametrize("auth", ["basic", "token"])
def test_a_push_uses_the_login_and_sends_each_layer_once(caller, empty, auth):
    store(caller, "pushed", busybox(*LAYERS, **SETTINGS))
    with Registry(caller, auth) as registry:
        name = f"{registry.address}/team/app:1"
        assert "needs a login" in refusal(caller, "image", "push", "pushed", name)
        config = json.dumps({"auths": {registry.address: {"auth": basic()}}})
        env = {"DOCKER_CONFIG": caller.tree({"config.json": config})}
        first, second = (succeed(caller, "image", "push", "pushed", name, env=env) for _ in range(2))
        assert (first.stderr.count("already"), second.stderr.count("already")) == (0, 3)
        assert first.stdout == second.stdout and first.stdout.startswith(f"{name}@sha256:")
        succeed(empty, "image", "pull", pinned := first.stdout.strip(), env=env)
    assert empty.output("--image", pinned) == "two words more\n"


def test_an_upload_is_tried_again_and_another_host_gets_no_login(caller):
    seen = []

    class Storage(Service):
        def serve(self, request: Request) -> None:
            content = request.rfile.read(int(request.headers["Content-Length"]))
            seen.append((request.headers["Authorization"], content))
            request.answer(503 if len(seen) == 1 else 201)

    class Front(Service):
        def serve(self, request: Request) -> None:
            request.rfile.read(int(request.headers["Content-Length"] or 0))
            if request.headers["Authorization"] != f"Basic {basic()}":
                return request.answer(401, headers={"WWW-Authenticate": 'Basic realm="tests"'})
            if request.command == "PUT":
                assert request.headers["Content-Type"] == MANIFEST
                return request.answer(400, b'{"errors": [{"message": "the tag is immutable"}]}')
            request.answer(
                404 if request.command == "HEAD" else 202, b"", {"Location": f"http://{storage.address}/"}
            )

    with Storage(caller) as storage, Front(caller) as front:
        config = json.dumps({"auths": {front.address: {"auth": basic()}}})
        env = {"DOCKER_CONFIG": caller.tree({"config.json": config})}
        assert "(the tag is immutable)" in refusal(
            caller, "image", "push", "base", f"{front.address}/a", env=env
        )
    assert [login for login, _ in seen] == [None] * 3 and seen[0] == seen[1]
