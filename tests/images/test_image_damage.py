"""Damaged, oversized and hostile images are refused, and nothing is written outside the store."""

import json
import os
import random
import re
import tarfile

import pytest

from harness.images import (
    Blob,
    Image,
    Layer,
    assert_nothing_stored,
    busybox,
    busybox_entries,
    busybox_tar,
    compress,
    digest,
    entry,
    file,
    folder,
    hard_link,
    layer,
    listing,
    refusal,
    shell,
    state_of,
    store,
    succeed,
    symlink,
    tar,
)

NOISE = random.Random(0).randbytes(100_000)
WHOLE = tar(file("first", NOISE), file("second", NOISE[::-1]))
SECOND_HEADER = 512 + -(-len(NOISE) // 512) * 512
UP = "../" * 20


@pytest.fixture
def outside(caller):
    """A folder of the host that anyone could change, and that no test may."""
    made = caller.tree({"kept": "host's"})
    made.chmod(0o777)
    (made / "kept").chmod(0o666)
    before = state_of(made)
    yield made
    assert state_of(made) == before


def refused_import(host, content: bytes, *options: str) -> str:
    said = refusal(host, "image", "import", host.file("image.tar", content), "app", *options)
    assert_nothing_stored(host)
    return said


@pytest.fixture(params=["pull", "import"])
def refused(request, empty, stand_in):
    """The refusal of an image, by each way that one comes in."""

    def attempt(image: Image, *options: str, swapped: dict[Blob, bytes] | None = None) -> str:
        reference, files = stand_in.offer(image), image.layout()
        for blob, content in (swapped or {}).items():
            stand_in.blobs[blob.digest] = Blob(blob.media_type, content)
            files[f"blobs/{blob.digest.replace(':', '/')}"] = content
        words = ["pull", reference] if request.param == "pull" else ["import", empty.tree(files), "app"]
        said = refusal(empty, "image", *words, *options)
        assert_nothing_stored(empty)
        return said

    return attempt


def flipped(content: bytes, at: int) -> bytes:
    return content[:at] + bytes([content[at] ^ 1]) + content[at + 1 :]


def test_a_layer_with_another_digest_is_refused(refused):
    image = Image(part := Layer.of(WHOLE, "plain"))
    assert "digest" in refused(image, swapped={part.blob: flipped(WHOLE, 5000)})


def test_a_layer_whose_wrapping_alone_differs_is_refused(refused):
    image, gzip_time = Image(part := Layer.of(WHOLE)), 4
    assert "digest" in refused(image, swapped={part.blob: flipped(part.blob.content, gzip_time)})


def test_a_configuration_with_another_digest_is_refused(refused):
    image = Image(Layer.of(WHOLE), User="1000")
    assert "digest" in refused(image, swapped={image.config: image.config.content.replace(b"1000", b"0000")})


def test_a_manifest_with_another_digest_is_refused(empty, stand_in):
    image = Image(Layer.of(WHOLE), User="1000")
    name = stand_in.offer(image).rpartition(":")[0]
    stand_in.offer(Image(Layer.of(WHOLE), User="0000"), image.manifest.digest)
    assert "digest" in refusal(empty, "image", "pull", f"{name}@{image.manifest.digest}")
    assert_nothing_stored(empty)


def test_a_layer_that_is_not_what_the_configuration_says_is_refused(refused):
    assert "digest" in refused(Image(Layer(Layer.of(WHOLE).blob, digest(b"something else"))))


def test_a_blob_longer_than_its_descriptor_is_refused(refused):
    image = Image(part := Layer.of(WHOLE, "plain"))
    assert re.search(
        f"longer|should have {len(WHOLE)}", refused(image, swapped={part.blob: WHOLE + bytes(4096)})
    )


def test_an_endless_answer_is_cut_off(empty, stand_in):
    image, sent = Image(part := Layer.of(WHOLE, "plain")), []

    def endless(request, blob: Blob) -> None:
        request.begin(200, {"Connection": "close", "Content-Type": blob.media_type})
        request.wfile.write(blob.content)
        for _ in range(256):
            sent.append(request.wfile.write(b" " * (1 << 20)))

    for key in ("1", image.config.digest, part.blob.digest):
        stand_in.faults[key] = [endless]
        refusal(empty, "image", "pull", stand_in.offer(image, "1"))
    assert len(sent) < 128
    assert_nothing_stored(empty)


def test_a_manifest_must_list_the_configurations_layers(refused):
    image = Image(first := layer(file("one")), layer(file("two")))
    image.describe(image.config.descriptor(), [first.blob.descriptor()])
    assert "layers" in refused(image)


def test_a_digest_is_never_taken_as_a_path(refused, outside):
    path, part = f"sha256:{UP}{outside}/made", layer(file("one"))
    assert "digest" in refused(Image(Layer(part.blob, path)))
    image = Image(part)
    image.describe(image.config.descriptor(), [part.blob.descriptor(digest=path)])
    assert "digest" in refused(image)


def test_a_saved_archive_cannot_name_a_file_of_the_host(empty):
    secret = empty.file("secret.tar", WHOLE)
    config = file("config.json", Image(Layer.of(WHOLE, "plain")).config.content)
    for name, extra in [(str(secret), []), (f"{UP}{secret}", []), ("l.tar", [symlink("l.tar", secret)])]:
        manifest = file("manifest.json", json.dumps([{"Config": "config.json", "Layers": [name]}]))
        done = empty.call(["image", "import", empty.file("saved.tar", tar(config, manifest, *extra)), "app"])
        assert done.returncode == 125, done.stderr
        assert_nothing_stored(empty)


DAMAGE = {
    "tar cut in a file": lambda: WHOLE[:50_000],
    "tar cut in a header": lambda: WHOLE[: SECOND_HEADER + 100],
    "tar with a wrong header": lambda: flipped(WHOLE, SECOND_HEADER + 1),
    "gzip cut": lambda: compress(WHOLE, "gzip")[:150_000],
    "gzip without its checksum": lambda: compress(WHOLE, "gzip")[:-8],
    "gzip with a wrong bit": lambda: flipped(compress(WHOLE, "gzip"), 50_000),
    "zstd cut": lambda: compress(WHOLE, "zstd")[:150_000],
    "zstd without its checksum": lambda: compress(WHOLE, "zstd")[:-4],
    "zstd with a wrong bit": lambda: flipped(compress(WHOLE, "zstd"), 50_000),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_root_file_system_is_refused(empty, damage):
    assert re.search("damaged|cut short", refused_import(empty, DAMAGE[damage]()))


def test_a_root_file_system_cut_between_two_files_is_refused(empty):
    assert "cut short" in refused_import(empty, WHOLE[:SECOND_HEADER])


def test_a_cut_layer_is_refused_though_its_digests_are_right(refused):
    assert "cut short" in refused(Image(Layer.of(WHOLE[:50_000])))


def test_a_cut_archive_of_an_image_is_refused(empty):
    assert "damaged" in refused_import(empty, Image(Layer.of(WHOLE)).archive()[:100_000])


@pytest.mark.parametrize("method", ["gzip", "zstd"])
def test_a_layer_that_unpacks_to_more_than_the_limit_is_refused(refused, method):
    bomb = Layer.of(tar(*(file(f"{number}", bytes(1 << 20)) for number in range(4))), method)
    assert "--max-size" in refused(Image(bomb), "--max-size", "3M")


def test_the_limit_can_be_raised(empty):
    content = compress(tar(file("zeros", bytes(4 << 20))), "gzip")
    assert "--max-size" in refused_import(empty, content, "--max-size", "3M")
    succeed(empty, "image", "import", "-", "app", "--max-size", "5M", input=content)


def test_a_flood_of_empty_files_counts_towards_the_limit(empty):
    flood = compress(tar(*(file(f"{number}") for number in range(4000))), "gzip")
    assert "--max-size" in refused_import(empty, flood, "--max-size", "1M")


def test_a_header_that_declares_more_than_the_default_limit_is_refused(refused):
    info, _ = file("huge", size=33 << 30)
    assert "--max-size" in refused(Image(Layer.of(info.tobuf(tarfile.GNU_FORMAT) + bytes(10_240))))


@pytest.mark.parametrize("kind", [tarfile.XHDTYPE, tarfile.GNUTYPE_LONGNAME, tarfile.GNUTYPE_LONGLINK])
def test_a_huge_extended_header_is_refused(empty, kind):
    size = 16 << 20
    content = f"{size} comment=".encode().ljust(size - 1, b"a") + b"\n"
    archive = tar(file("first"), entry("header", kind, content), symlink("x", "y"), format=tarfile.GNU_FORMAT)
    said = refused_import(empty, compress(archive, "zstd"))
    assert "1 MiB of names and attributes" in said and len(said) < 1000


ESCAPES = {
    "a path with ..": lambda out: [file(f"{UP}{out}/bad")],
    "a path with .. in the middle": lambda out: [folder("a"), file(f"a/{UP}{out}/bad")],
    "a path with .. in a pax header": lambda out: [file("fine", pax_headers={"path": f"{UP}{out}/bad"})],
    "a whiteout with ..": lambda out: [file(f"bad/{UP}{out}/.wh.kept")],
    "a whiteout of ..": lambda out: [file("bad/.wh...")],
    "a hard link with ..": lambda out: [hard_link("bad", f"{UP}{out}/kept")],
    "a hard link to the host": lambda out: [hard_link("bad", out / "kept")],
    "a hard link through a link": lambda out: [symlink("door", out), hard_link("bad", "door/kept")],
    "a file through a link": lambda out: [symlink("door", out), file("door/bad")],
    "a folder through a link": lambda out: [symlink("door", out), folder("door/bad")],
    "a link in a folder's place": lambda out: [folder("door"), symlink("door", out), file("door/bad")],
    "a file through a link that climbs": lambda out: [symlink("door", f"{UP}{out}"), file("door/bad")],
}


@pytest.mark.parametrize("escape", ESCAPES)
def test_a_layer_that_points_outside_is_refused_by_the_entrys_name(empty, outside, escape):
    entries = [file("first"), *ESCAPES[escape](outside)]
    assert "bad" in refused_import(empty, tar(*entries))
    assert "bad" in refused_import(empty, Image(layer(*entries)).archive())


def test_a_whiteout_below_a_link_of_its_own_layer_is_passed_over(caller, outside):
    store(caller, "door", busybox(layer(symlink("door", outside), file("door/.wh.kept"))))
    assert shell(caller, "door", "readlink /door") == f"{outside}\n"
    assert (outside / "kept").read_text() == "host's"


def test_a_refused_layer_takes_those_before_it_along(empty_native, outside):
    closed = [folder("closed", 0, uid=77), file("closed/file", uid=78)]
    image = busybox(layer(*closed, symlink("door", outside), file("door/bad")))
    assert "door/bad" in refused_import(empty_native, image.archive())


@pytest.mark.containment
def test_an_absolute_path_or_link_means_the_images_root(native, outside):
    entries = [
        file(f"{outside}/kept", "image's "),
        symlink("soft", outside),
        hard_link("hard", outside / "kept"),
    ]
    store(native, "absolute", busybox_tar(*entries))
    assert shell(native, "absolute", f"cat {outside}/kept /soft/kept /hard") == "image's " * 3


@pytest.mark.containment
def test_a_link_that_climbs_above_the_root_stops_there(native, outside):
    lower = layer(file(f"{outside}/kept", "image's"), symlink("app/link", f"{UP}{outside}"))
    upper = layer(symlink("door", f"{UP}{outside}"))
    store(native, "climbing", busybox(lower, upper, layer(file("door/new"))))
    assert shell(native, "climbing", "readlink /app/link; cat /app/link/kept") == f"{UP}{outside}\nimage's"


@pytest.mark.containment
def test_an_entry_replaces_a_link_and_does_not_follow_it(native, outside):
    entries = [symlink("a", outside / "kept"), file("a", "new"), symlink("b", outside), folder("b", 0o700)]
    entries += [folder("c", 0o700, uid=77), symlink("c", outside, uid=77)]
    store(native, "replacing", busybox_tar(*entries))
    assert shell(native, "replacing", "stat -c %F /a /b /c") == "regular file\ndirectory\nsymbolic link\n"


@pytest.mark.containment
def test_a_link_of_a_lower_layer_does_not_lead_to_the_host(native, outside):
    door = layer(symlink("door", outside))
    store(native, "door", busybox(door, layer(file("door/new"), file("door/.wh.kept"))))
    shell(native, "door", "true")
    archive = native.file("image.tar", busybox(door, layer(hard_link("bad", "door/kept"))).archive())
    assert "bad" in refusal(native, "image", "import", archive, "linking")
    assert "linking" not in listing(native)


@pytest.mark.containment
def test_devices_and_overlay_attributes_are_left_out(native):
    marks = {f"SCHILY.xattr.{space}.overlay.opaque": "y" for space in ("trusted", "user")}
    devices = [
        entry("zero", tarfile.CHRTYPE, devmajor=1, devminor=5),
        entry("block", tarfile.BLKTYPE, devmajor=240),
        entry("etc/lower", tarfile.CHRTYPE),
    ]
    image = busybox(layer(file("etc/lower", "kept")), layer(folder("etc", pax_headers=marks), *devices))
    assert shell(native, store(native, "devices", image), "cat /etc/lower; ls /zero /block || true") == "kept"


def test_a_set_uid_program_is_out_of_other_users_reach_on_the_host(empty):
    os.chmod(empty.data_dir, 0o755)
    store(empty, "app", tar(file("set-uid", mode=0o4755)))
    (stored,) = empty.data_dir.rglob("set-uid")
    assert any(not parent.stat().st_mode & 0o011 for parent in stored.parents)


@pytest.mark.parametrize(
    "path",
    [
        *("proc", "dev", "sys", "tmp", "home", "home/app", "root", "workspace", "srv", "etc"),
        *("etc/passwd", "etc/group", "etc/hosts", "etc/hostname", "etc/resolv.conf"),
    ],
)
@pytest.mark.containment
def test_a_launch_does_not_follow_the_images_links_to_the_host(native, outside, path):
    target = outside / "kept" if path.startswith("etc/") else outside
    rest = [found for found in busybox_entries() if not f"{found[0].name}/".startswith(f"{path}/")]
    image = Image(
        Layer.of(tar(*rest, symlink(path, target)), "plain"), WorkingDir="/srv/app" * (path == "srv")
    )
    store(native, "linked", image)
    copied, script = (
        native.file("copied", ""),
        f"touch made ~/made /tmp/made; cat /{path} /{path}/kept; echo ran",
    )
    for user in ("root", "1234"):
        done = native.run("--image", "linked", "--user", user, "--copy", copied, "--", "sh", "-c", script)
        assert done.returncode in (0, 125) and "host's" not in done.stdout + done.stderr, done.stderr
