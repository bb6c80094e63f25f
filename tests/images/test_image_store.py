"""`image import`, `ls` and `rm`."""

import datetime
import json
import os
import signal
import subprocess
import tarfile
from pathlib import Path

import pytest

from harness import Nap, wait_for
from harness.images import (
    Image,
    Layer,
    assert_nothing_stored,
    busybox,
    busybox_entries,
    busybox_tar,
    compress,
    file,
    folder,
    layer,
    layer_count,
    listing,
    refusal,
    shell,
    skopeo_copy,
    staging,
    store,
    succeed,
    symlink,
    tar,
    umoci_layout,
)


@pytest.fixture(scope="module")
def archives(caller) -> dict[str, Path]:
    """One image, as other tools write it."""
    root, saved = caller.file("root.tar", busybox_tar(file("says", "hello\n"))), caller.folder()
    layout = umoci_layout(root, "--config.env=KEPT=yes")
    skopeo_copy(f"oci:{layout}", f"docker-archive:{saved}/docker.tar:saved/app:1")
    skopeo_copy(f"oci:{layout}", f"oci-archive:{saved}/oci.tar")
    folder = Path(layout.removesuffix(":latest"))
    subprocess.run(["tar", "-C", folder, "-cf", saved / "dotted.tar", "."], check=True)
    return {"root": root, "layout": folder, **{path.stem: path for path in saved.iterdir()}}


def assert_imported(host, kind: str) -> None:
    assert shell(host, "app", "cat /says; echo $KEPT") == "hello\n" + ("\n" if kind == "root" else "yes\n")
    assert (list(listing(host)), staging(host)) == (["app"], set())


@pytest.mark.parametrize("kind", ["root", "layout", "docker", "oci", "dotted"])
def test_each_kind_of_archive_is_imported(empty, archives, kind):
    succeed(empty, "image", "import", archives[kind], "app")
    assert_imported(empty, kind)


@pytest.mark.parametrize("method", ["plain", "gzip", "zstd"])
@pytest.mark.parametrize("kind", ["root", "docker", "oci"])
def test_an_archive_may_be_compressed_and_come_through_a_pipe(empty, archives, kind, method):
    succeed(empty, "image", "import", "-", "app", input=compress(archives[kind].read_bytes(), method))
    assert_imported(empty, kind)


@pytest.mark.parametrize("method", ["gzip", "zstd"])
def test_a_compressed_file_may_have_several_members_and_any_name(empty, archives, method):
    whole = archives["root"].read_bytes()
    path = empty.file("my image.bin", compress(whole[:70_000], method) + compress(whole[70_000:], method))
    succeed(empty, "image", "import", path.name, "app", cwd=path.parent)
    assert_imported(empty, "root")


def test_docker_save_may_link_a_repeated_layer(empty):
    one, two = Layer.of(tar(file("says", "one")), "plain"), Layer.of(tar(file("says", "two")), "plain")
    image = Image(Layer.of(busybox_tar(), "plain"), one, two, one)
    names = [f"{number}/layer.tar" for number in range(4)]
    archive = tar(
        *(file(name, part.blob.content) for name, part in zip(names[:3], image.layers, strict=False)),
        symlink(names[3], f"../{names[1]}"),
        file(config := f"{image.config.digest[7:]}.json", image.config.content),
        file("manifest.json", json.dumps([{"Config": config, "RepoTags": None, "Layers": names}])),
    )
    assert shell(empty, store(empty, "app", archive), "cat /says") == "one"


def test_a_root_file_system_may_hold_files_named_as_an_archives(empty):
    archive = tar(file("manifest.json", '{"name": "web app"}'), file("index.json", "[]"), *busybox_entries())
    assert shell(empty, store(empty, "app", archive), "cat /index.json") == "[]"


@pytest.mark.parametrize("form", [tarfile.GNU_FORMAT, tarfile.PAX_FORMAT], ids=["gnu", "pax"])
def test_long_and_odd_names_are_kept(empty, form):
    long = "/".join(["long" * 50] * 4)
    extra = [file(long, "1"), symlink("link", long), file("a b\né\udcff", "2"), file("./x//y/./z", "3")]
    store(empty, "app", tar(folder("./"), *busybox_entries(), *extra, format=form))
    assert shell(empty, "app", r"cat /link /a?b?é$'\xff' /x/y/z") == "123"


def test_a_sparse_file_is_kept(empty):
    tree = empty.folder()
    with (tree / "holes").open("wb") as holes:
        holes.seek(3 << 20)
        holes.write(b"end")
    archive = subprocess.check_output(["tar", "-C", tree, "--sparse", "--format=gnu", "-c", "holes"])
    store(empty, "app", busybox(Layer.of(archive)))
    assert shell(empty, "app", "wc -c < /holes; tail -c 3 /holes") == f"{(3 << 20) + 3}\nend"


def test_what_is_no_image_is_refused_by_name(empty):
    tree = empty.tree({"notes.txt": "words\n" * 200, "empty.tar": "", "folder/file": ""})
    for name in ("missing.tar", "notes.txt", "empty.tar", "folder"):
        assert name in refusal(empty, "image", "import", name, "app", cwd=tree)
    assert_nothing_stored(empty)


@pytest.mark.parametrize("name", ["host", "Upper", "../up", "a b", ""])
def test_a_name_that_no_image_can_have_is_refused(empty, archives, name):
    assert name in refusal(empty, "image", "import", archives["root"], name)
    assert_nothing_stored(empty)


def test_the_listing_describes_each_image(empty):
    settings = {"User": "app", "WorkingDir": "/srv", "Env": ["A=b=c"], "Labels": {"k": "v"}}
    image = busybox(
        layer(file("x")), Entrypoint=["echo"], Cmd=["hi"], ExposedPorts={"80/tcp": {}}, **settings
    )
    store(empty, "team/app:1", image)
    store(empty, "bare")
    found = listing(empty)["team/app:1"]
    assert (found["user"], found["working_dir"], found["command"]) == ("app", "/srv", ["echo", "hi"])
    assert (found["envs"], found["labels"], found["exposed_ports"]) == ({"A": "b=c"}, {"k": "v"}, ["80/tcp"])
    assert (found["layers"], found["digest"]) == (2, None)
    # Each of the links counts as a block.
    assert 1 < found["size_bytes"] / len(busybox_tar()) < 2
    assert datetime.datetime.fromisoformat(found["create_time"][:19]).year >= 2024
    assert found["id"] != listing(empty)["bare"]["id"]
    names = succeed(empty, "image", "ls", "-q").stdout.split()
    assert names == ["host", "bare", "team/app:1"]
    assert [line.split()[0] for line in succeed(empty, "image", "ls").stdout.splitlines()[1:]] == names


def test_a_name_without_a_tag_means_latest(empty):
    store(empty, "app", busybox(layer(file("says", "old"))))
    assert shell(empty, "app:latest", "cat /says") == "old"
    store(empty, "app:latest", busybox(layer(file("says", "new"))))
    assert shell(empty, "app", "cat /says") == "new"
    assert (len(listing(empty)), layer_count(empty)) == (1, 2)
    succeed(empty, "image", "rm", "app")
    assert_nothing_stored(empty)


@pytest.mark.also_on("native-user")
def test_layers_are_stored_once_and_go_with_their_last_image(empty_native):
    host = empty_native
    closed = [folder("closed", 0, uid=77), file("closed/file", mode=0, uid=78), folder("fixed", 0o555)]
    store(host, "one", busybox(layer(*closed, file("fixed/file"))))
    store(host, "two", Image(Layer.of(busybox_tar(), "zstd"), layer(file("says", "two"))))
    store(host, "three")
    assert layer_count(host) == 3
    succeed(host, "image", "rm", "one", "three")
    assert (list(listing(host)), layer_count(host)) == (["two"], 2)
    assert shell(host, "two", "cat /says") == "two"
    succeed(host, "image", "rm", "two")
    assert_nothing_stored(host)


def test_removing_what_is_not_stored_names_it(empty):
    assert "absent" in refusal(empty, "image", "rm", "absent")
    assert "host" in refusal(empty, "image", "rm", "host")


@pytest.mark.one_host
def test_a_running_program_keeps_its_layers(empty_native):
    host, nap = empty_native, Nap()
    store(host, "app", busybox(layer(file("says", "still here"))))
    with host.running(["run", "--image", "app", "--", "sh", "-c", f"{nap}; cat /says"]) as run:
        wait_for(nap.count, "the program to start")
        succeed(host, "image", "rm", "app")
        assert (listing(host), layer_count(host)) == ({}, 2)
        (pid,) = [pid for pid, line in host.processes().items() if line == nap.command]
        os.kill(pid, signal.SIGTERM)
        assert run.communicate(timeout=60)[0] == b"still here"
    succeed(host, "image", "rm", store(host, "other", tar(file("x"))))
    assert_nothing_stored(host)


def test_a_killed_import_leaves_no_image(empty_native):
    host = empty_native
    with host.running(["image", "import", "-", "app"], stdin=subprocess.PIPE, bufsize=0) as process:
        process.stdin.write(busybox_tar()[: 1 << 20])
        wait_for(lambda: staging(host), "the work to begin")
        process.kill()
        wait_for(lambda: not host.processes(), "the import's processes to end")
    assert listing(host) == {}
    assert_nothing_stored(host)


def test_imports_and_removals_at_once_leave_whole_images(empty):
    archive = empty.file("root.tar", busybox_tar())
    for _ in range(2):
        store(empty, "going")
        calls = [
            ["import", archive, "a"],
            ["rm", "going"],
            ["import", archive, "a"],
            ["import", archive, "b"],
        ]
        assert [process.wait(60) for process in [empty.popen(["image", *call]) for call in calls]] == [0] * 4
        assert shell(empty, "a", "echo ok") == shell(empty, "b", "echo ok") == "ok\n"
        succeed(empty, "image", "rm", "a", "b")
        assert_nothing_stored(empty)
