"""Pulling: what registries serve, how they fail, and pulls that are killed or that meet."""

import json
import os
import select
import signal
import sys

import pytest

from harness import binary, need, wait_for
from harness.images import (
    ARCHITECTURE,
    INDEX,
    MANIFEST,
    Blob,
    Image,
    Layer,
    assert_nothing_stored,
    busybox,
    busybox_layer,
    busybox_tar,
    file,
    layer,
    layer_count,
    listing,
    refusal,
    shell,
    staging,
    succeed,
    umoci_layout,
)
from harness.registry import StandIn, hang_up, send_half, send_whole, status

DOCKER_MANIFEST = "application/vnd.docker.distribution.manifest.v2+json"
DOCKER_LIST = "application/vnd.docker.distribution.manifest.list.v2+json"


def saying(text: str) -> Image:
    return busybox(layer(file("says", text)))


def pull(host, reference: str, *options: str) -> str:
    succeed(host, "image", "pull", reference, *options)
    return reference


@pytest.mark.also_on("native-user")
def test_an_image_made_by_umoci_and_pushed_by_skopeo_runs(empty_native, registry):
    layout = umoci_layout(registry.host.file("root.tar", busybox_tar()), "--config.env=FROM=umoci")
    reference = pull(empty_native, registry.push(f"oci:{layout}", f"deep/er/{empty_native}:v1.0_a-b"))
    assert shell(empty_native, reference, "echo $FROM") == "umoci\n"
    assert list(listing(empty_native)) == [reference]


@pytest.mark.parametrize(
    ("name", "options", "manifest_type", "layer_type"),
    [
        ("docker", ["--format=v2s2"], DOCKER_MANIFEST, "diff.tar.gzip"),
        ("gzip", [], MANIFEST, "tar+gzip"),
        ("zstd", ["--dest-compress-format=zstd"], MANIFEST, "tar+zstd"),
        ("plain", ["--preserve-digests"], MANIFEST, "v1.tar"),
    ],
)
def test_each_format_is_pulled(empty, registry, name, options, manifest_type, layer_type):
    image = Image(Layer.of(busybox_tar(file("says", name)), "plain"))
    reference = pull(empty, registry.push(image, f"formats:{name}", *options))
    manifest = registry.manifest(f"formats:{name}", manifest_type)
    assert json.loads(manifest.content)["layers"][0]["mediaType"].endswith(layer_type)
    assert shell(empty, reference, "cat /says") == name
    assert listing(empty)[reference]["digest"] == manifest.digest


def test_a_digest_holds_while_the_tag_moves(empty, registry):
    old, name = saying("old"), f"{registry.address}/moving"
    pull(empty, registry.push(old, "moving"))
    registry.push(saying("new"), "moving")
    assert shell(empty, name, "cat /says") == "old"
    pull(empty, f"{name}:latest")
    assert shell(empty, name, "cat /says") == "new"
    assert len(listing(empty)) == 1
    for pinned in (f"{name}@{old.manifest.digest}", f"{name}:latest@{old.manifest.digest}"):
        assert shell(empty, pinned, "cat /says") == "old"
    assert shell(empty, name, "cat /says") == "new"


@pytest.mark.parametrize(
    ("form", "index_type", "manifest_type"),
    [("oci", INDEX, MANIFEST), ("v2s2", DOCKER_LIST, DOCKER_MANIFEST)],
)
def test_an_index_gives_this_machines_platform(empty, registry, form, index_type, manifest_type):
    def member(system: str, architecture: str) -> dict:
        name = f"multi-{form}:{system}-{architecture}"
        registry.push(saying(f"{system}/{architecture}"), name, f"--format={form}")
        platform = {"os": system, "architecture": architecture}
        return registry.manifest(name, manifest_type).descriptor(platform=platform)

    def index(members: list[dict]) -> Blob:
        return Blob.of_json(index_type, {"schemaVersion": 2, "mediaType": index_type, "manifests": members})

    others = [member("unknown", "unknown"), member("linux", "s390x"), member("windows", ARCHITECTURE)]
    said = refusal(empty, "image", "pull", registry.put_index(f"multi-{form}:others", index(others)))
    assert f"linux/{ARCHITECTURE}" in said and "s390x" in said
    assert_nothing_stored(empty)
    whole = index([*others, member("linux", ARCHITECTURE)])
    tagged = registry.put_index(f"multi-{form}:all", whole)
    for reference in (tagged, tagged.replace(":all", f"@{whole.digest}")):
        assert shell(empty, pull(empty, reference), "cat /says") == f"linux/{ARCHITECTURE}"


def test_a_missing_image_is_named(empty, registry):
    registry.push(saying(""), "present:1")
    for name in ("present:2", "absent:1", f"present@sha256:{'0' * 64}"):
        reference = f"{registry.address}/{name}"
        assert reference in refusal(empty, "image", "pull", reference)
        assert reference in refusal(empty, "run", "--image", reference, "--", "true")
    assert_nothing_stored(empty)


@pytest.mark.parametrize(
    "reference",
    ["Upper", "two words", "a//b", "a/../b", "a:", "a:b:c", "a@sha256:12", "a@md5:" + "0" * 32, "a\nb"],
)
def test_a_malformed_reference_is_refused(caller, reference):
    assert "is not an image's name" in refusal(caller, "image", "pull", reference, loopback_only=True)


def test_a_registry_elsewhere_is_never_spoken_to_in_the_clear(empty):
    program = """
import contextlib, socket, subprocess, sys
listener = socket.create_server(("192.0.2.1", 5000))
listener.settimeout(0.05)
with subprocess.Popen([sys.argv[1], "image", "pull", "192.0.2.1:5000/app"]) as pull:
    while pull.poll() is None:
        with contextlib.suppress(TimeoutError), listener.accept()[0] as connection:
            print(connection.recv(4096)[:2].hex())
            connection.sendall(b"HTTP/1.1 400 Bad Request\\r\\nContent-Length: 0\\r\\n\\r\\n")
sys.exit(pull.returncode)
"""
    address = f"{need('ip')} address add 192.0.2.1/32 dev lo"
    done = empty.outside([sys.executable, "-c", program, binary()], loopback_only=True, mounts=[address])
    tls_handshake = "1603"
    assert (done.returncode, set(done.stdout.split())) == (125, {tls_handshake}), done.stderr


def test_a_run_pulls_on_first_use_only(empty, stand_in):
    reference = stand_in.offer(saying("hello"))
    assert shell(empty, reference, "cat /says") == "hello"
    stand_in.requests.clear()
    again = empty.run("--image", reference, "--", "cat", "/says")
    assert (again.stdout, again.stderr, stand_in.requests) == ("hello", "", [])


def test_a_pull_stays_out_of_a_runs_report(empty, stand_in):
    report = empty.report("--image", stand_in.offer(saying("hello")), "--", "cat", "/says")
    assert (report["status"], report["stdout"], report["stderr"]) == ("completed", "hello", "")


def test_a_stored_layer_is_not_fetched_again(empty, stand_in):
    first = pull(empty, stand_in.offer(saying("one")))
    second = pull(empty, stand_in.offer(saying("two")))
    pull(empty, first)
    assert len(stand_in.asked_for(busybox_layer().blob.digest)) == 1
    assert [shell(empty, image, "cat /says") for image in (first, second)] == ["one", "two"]


@pytest.mark.parametrize(
    ("part", "fault"),
    [
        ("manifest", status(503)),
        ("manifest", send_half),
        ("config", status(429, {"Retry-After": 1})),
        ("layer", status(500)),
        ("layer", hang_up),
    ],
    ids=["503", "half a manifest", "429", "500", "no answer"],
)
def test_a_passing_failure_is_retried(empty, stand_in, part, fault):
    image = saying("hello")
    key = {"manifest": "1", "config": image.config.digest, "layer": busybox_layer().blob.digest}[part]
    stand_in.faults[key] = [fault]
    assert shell(empty, pull(empty, stand_in.offer(image, "1")), "cat /says") == "hello"
    assert len(stand_in.asked_for(key)) == 2


@pytest.mark.parametrize("then", [[], [send_whole]], ids=["resumed", "the registry ignores the range"])
def test_a_cut_download_asks_for_the_rest(empty, stand_in, then):
    blob = busybox_layer().blob
    stand_in.faults[blob.digest] = [send_half, *then]
    assert shell(empty, pull(empty, stand_in.offer(saying("hello"))), "cat /says") == "hello"
    ranges = [headers["Range"] for headers in stand_in.asked_for(blob.digest)]
    assert ranges == [None, f"bytes={len(blob.content) // 2}-"]


def test_a_lasting_failure_ends_the_pull(empty, stand_in):
    stand_in.faults["1"] = [status(503, {"Retry-After": 0})] * 100
    assert "503" in refusal(empty, "image", "pull", stand_in.offer(busybox(), "1"))
    assert 2 < len(stand_in.asked_for("1")) < 20
    assert_nothing_stored(empty)


def test_a_missing_layer_is_not_retried_and_keeps_the_old_image(empty, stand_in):
    reference, new = pull(empty, stand_in.offer(saying("old"), "1")), saying("new")
    stand_in.offer(new, "1")
    del stand_in.blobs[missing := new.layers[1].blob.digest]
    assert f"layer {new.layers[1].diff_id[7:19]}" in refusal(empty, "image", "pull", reference)
    assert len(stand_in.asked_for(missing)) == 1
    assert shell(empty, reference, "cat /says") == "old"


def test_a_redirect_is_followed_but_not_for_ever(empty, stand_in):
    image, key = saying("hello"), busybox_layer().blob.digest
    stand_in.faults[key] = [status(307, {"Location": f"/again/{key}"})] * 200
    assert "redirect" in refusal(empty, "image", "pull", stand_in.offer(image))
    with StandIn(empty) as storage:
        storage.offer(image)
        stand_in.faults[key] = [status(307, {"Location": f"http://{storage.address}/{key}?signature=a%2Fb"})]
        assert shell(empty, pull(empty, stand_in.offer(image)), "cat /says") == "hello"
        assert len(storage.asked_for(key)) == 1


def test_progress_is_plain_lines_in_a_pipe(empty, stand_in):
    said = succeed(empty, "image", "pull", stand_in.offer(busybox())).stderr
    assert said and "\r" not in said and "\x1b" not in said


def test_a_terminal_shows_a_bar_during_the_download(empty, stand_in):
    stand_in.faults[busybox_layer().blob.digest] = [stand_in.hold]
    ours, theirs = os.openpty()
    seen = bytearray()

    def redrawn() -> bool:
        while select.select([ours], [], [], 0)[0]:
            seen.extend(os.read(ours, 65536))
        return b"\x1b[" in seen

    words = ["image", "pull", stand_in.offer(busybox())]
    with empty.running(words, env={"TERM": "xterm"}, stderr=theirs) as process:
        stand_in.wait_until_holding()
        wait_for(redrawn, "a bar")
        stand_in.release.set()
        wait_for(lambda: redrawn() and process.poll() is not None, "the pull to end")
        assert process.returncode == 0
    os.close(ours)
    os.close(theirs)


@pytest.mark.parametrize("name", ["SIGKILL", "SIGINT"])
@pytest.mark.one_host
def test_a_killed_pull_leaves_no_image_and_can_be_repeated(empty_native, stand_in, name):
    host, reference, number = empty_native, stand_in.offer(busybox()), getattr(signal, name)
    stand_in.faults[busybox_layer().blob.digest] = [stand_in.hold]
    with host.running(["image", "pull", reference]) as process:
        stand_in.wait_until_holding()
        wait_for(lambda: staging(host), "the work to begin")
        process.send_signal(number)
        assert process.wait(60) in (-number, 128 + number)
    wait_for(lambda: not host.processes(), "the pull's processes to end")
    assert listing(host) == {}
    assert_nothing_stored(host)
    assert shell(host, reference, "echo ok") == "ok\n"


def test_other_commands_leave_a_pull_in_progress_alone(empty, stand_in):
    first, second = pull(empty, stand_in.offer(saying("one"))), saying("two")
    stand_in.faults[second.layers[1].blob.digest] = [stand_in.hold]
    with empty.running(["image", "pull", reference := stand_in.offer(second)]) as process:
        stand_in.wait_until_holding()
        assert list(listing(empty)) == [first]
        succeed(empty, "image", "rm", first)
        stand_in.release.set()
        assert process.wait(60) == 0, process.stderr.read()
    assert shell(empty, reference, "cat /says") == "two"


@pytest.mark.one_host
def test_pulls_at_once_do_not_collide(empty_native, stand_in):
    host, texts = empty_native, ["one", "two"] * 2
    stand_in.faults[busybox_layer().blob.digest] = [stand_in.hold] * len(texts)
    references = [stand_in.offer(saying(text), text) for text in texts]
    pulls = [host.popen(["image", "pull", reference]) for reference in references]
    stand_in.wait_until_holding()
    stand_in.release.set()
    assert [process.wait(60) for process in pulls] == [0] * len(texts)
    assert [shell(host, reference, "cat /says") for reference in references] == texts
    assert (layer_count(host), staging(host)) == (3, set())
