"""The rarer rules of the OCI specifications, for layers, layouts and indexes."""

import json
import tarfile

import pytest

from harness.images import (
    INDEX,
    PASSWD,
    Blob,
    assert_nothing_stored,
    busybox,
    busybox_tar,
    entry,
    file,
    folder,
    hard_link,
    layer,
    refusal,
    shell,
    store,
    succeed,
    symlink,
    tar,
)


@pytest.mark.parametrize("target", ["/users/passwd", "../users/passwd", "../../../users/passwd"])
def test_users_are_found_where_etc_passwd_is_a_link(caller, target):
    moved = layer(file("users/passwd", f"{PASSWD}ada:x:77:77::/tmp:/bin/sh\n"), symlink("etc/passwd", target))
    store(caller, "linked", busybox(moved, User="ada"))
    assert shell(caller, "linked", "id -un; echo $HOME") == "ada\n/tmp\n"


def test_a_folder_that_has_a_size_is_refused(empty):
    archive = busybox_tar(entry("odd", tarfile.DIRTYPE, size=1024), file("after", "text"))
    assert "has a size" in refusal(empty, "image", "import", empty.file("image.tar", archive), "app")
    assert_nothing_stored(empty)


def test_a_folder_that_an_opaque_one_hid_does_not_lend_its_mode_to_a_later_one(caller):
    lower = layer(folder("t"), folder("t/sub", 0o700), file("t/sub/old"), folder("shown", 0o700))
    opaque = layer(folder("t"), file("t/.wh..wh..opq"))
    store(caller, "hidden", busybox(lower, opaque, layer(file("t/sub/new"), file("shown/new"))))
    assert shell(caller, "hidden", "stat -c %a /t/sub /shown; ls -A /t/sub") == "755\n700\nnew\n"


def test_a_hard_link_cannot_bring_back_what_an_opaque_folder_hid(caller):
    lower, link = layer(file("t/old", "text")), layer(hard_link("again", "t/old"))
    assert shell(caller, store(caller, "shown", busybox(lower, link)), "cat /again") == "text"
    archive = busybox(lower, layer(file("t/.wh..wh..opq")), link).archive()
    assert "again" in refusal(caller, "image", "import", caller.file("image.tar", archive), "never")


def test_a_whiteout_below_a_folder_that_its_layer_removed_changes_nothing(caller):
    names = ("deleted", "replaced", "opaque")
    upper = layer(
        *(file("t/.wh.deleted"), file("t/replaced", "text"), file("t/opaque/.wh..wh..opq")),
        *(file(f"t/{name}/.wh.old") for name in names),
    )
    store(caller, "below", busybox(layer(*(file(f"t/{name}/old") for name in names)), upper))
    assert shell(caller, "below", "cd /t; find . 2>&1 | sort; cat replaced").split() == [
        *(".", "./opaque", "./replaced", "text")
    ]


def test_a_layer_that_writes_below_a_lower_layers_link_replaces_it_with_a_folder(caller):
    lower = layer(file("real/old"), symlink("link", "real"))
    store(caller, "through", busybox(lower, layer(file("link/new"))))
    assert shell(caller, "through", "stat -c %F /link; ls /link; ls /real") == "directory\nnew\nold\n"


def test_a_layout_may_begin_with_a_file_of_another_kind(caller):
    files = {"README": b"An image.\n", **busybox(Env=["KEPT=yes"]).layout()}
    store(caller, "readme", tar(*(file(name, content) for name, content in files.items())))
    assert shell(caller, "readme", "echo $KEPT") == "yes\n"


def test_an_indexs_entry_of_an_unknown_type_is_passed_over(caller, stand_in):
    image, other = busybox(Env=["KEPT=yes"]), Blob("application/vnd.example.notes", b"no manifest")
    members = [blob.descriptor(platform=image.platform) for blob in (other, image.manifest)]
    index = Blob(INDEX, json.dumps({"schemaVersion": 2, "mediaType": INDEX, "manifests": members}).encode())
    reference = stand_in.offer(image, "mixed")
    stand_in.blobs |= {"mixed": index, other.digest: other}
    succeed(caller, "image", "pull", reference)
    assert (shell(caller, reference, "echo $KEPT"), stand_in.asked_for(other.digest)) == ("yes\n", [])
