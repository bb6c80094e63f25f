"""Files, paths and trees."""

import errno
import io
import os
import pickle
import tarfile
import threading

import pytest

import arenite
from arenite import _trees
from harness import images, need


def test_files_are_written_read_and_listed(box):
    box.files.write("a b/ü?#%.txt", "one\r\ntwo")
    box.files.write("a b/run", io.BytesIO(b"#!/bin/sh\necho ran"), mode=0o755)
    assert box.files.read("a b/ü?#%.txt") == "one\r\ntwo"
    assert box.files.read_bytes("a b/ü?#%.txt", offset=1, length=2) == b"ne"
    assert box.exec(["a b/run"]).stdout == "ran\n"
    assert [(entry.name, entry.size) for entry in box.files.list("a b")] == [("run", 18), ("ü?#%.txt", 8)]
    assert box.files.stat("a b/run").modify_time >= box.details.create_time.replace(second=0, microsecond=0)
    with pytest.raises(arenite.LimitError, match="raise max_size"):
        box.files.read("a b/run", max_size=17)
    assert box.files.read("a b/run", max_size=18)


def test_errors_are_those_of_pathlib(box):
    box.files.write("file", "")
    for expected, call in [
        (FileNotFoundError, lambda: box.files.read("missing")),
        (IsADirectoryError, lambda: box.files.read("/tmp")),
        (IsADirectoryError, lambda: box.files.write("/tmp", "")),
        (NotADirectoryError, lambda: box.files.read("file/below/more")),
        (NotADirectoryError, lambda: box.files.list("file")),
        (PermissionError, lambda: box.files.write("/etc/new", "")),
        (FileExistsError, lambda: box.files.write("file", "", overwrite=False)),
        (FileExistsError, lambda: (box.files / "/tmp").mkdir()),
        (FileNotFoundError, (box.files / "missing").unlink),
        (IsADirectoryError, (box.files / "/tmp").unlink),
    ]:
        with pytest.raises(expected) as raised:
            call()
        assert isinstance(raised.value, arenite.AreniteError)
    copy = pickle.loads(pickle.dumps(raised.value))
    assert (copy.errno, copy.filename, str(copy)) == (errno.EISDIR, "/tmp", str(raised.value))


def test_a_deleted_sandbox_does_not_pass_for_a_missing_file(box):
    assert not box.files.exists("missing") and not box.files.exists("/etc/passwd/below")
    box.delete()
    with pytest.raises(arenite.NotFoundError, match="sandbox") as raised:
        box.files.exists("missing")
    assert not isinstance(raised.value, FileNotFoundError)


def test_a_path_behaves_as_in_pathlib(box):
    top = box.files / "top"
    (top / "sub/deep").mkdir(parents=True)
    (top / "sub").mkdir(exist_ok=True)
    for name in ("a.py", "sub/b.py", "sub/deep/c.py", "sub/d.txt"):
        (top / name).write_text(name)
    (top / "link").symlink_to("sub")
    (top / "broken").symlink_to("nowhere")
    assert list(map(str, top.rglob("*.py"))) == ["top/a.py", "top/sub/b.py", "top/sub/deep/c.py"]
    assert top.glob("*/*.txt") == [top / "sub/d.txt"]
    assert [path.name for path in top.iterdir() if path.is_dir()] == ["link", "sub"]
    assert (top / "broken").is_symlink() and not (top / "broken").exists()
    moved = (top / "a.py").rename(top / "sub/b.py")
    assert moved.read_text() == "a.py" and not (top / "a.py").exists()
    (top / "link").unlink()
    assert moved.is_file()
    with pytest.raises(TypeError):
        os.fspath(moved)


def test_a_name_that_is_not_utf8_is_exact_as_in_pathlib(box):
    box.exec(r"mkdir d; echo a > d/$'100%\xff'", check=True)
    (found,) = (box.files / "d").iterdir()
    assert (os.fsencode(found.name), found.read_text()) == (b"100%\xff", "a\n")
    found.rename("d/50%")
    assert box.exec("ls d").stdout == "50%\n"


def test_another_user_has_only_their_own_rights(box, server):
    need(server.host.is_root or server.host.has_subordinate_ids, "more than one id")
    box.files.write("/tmp/private", "a", mode=0o600)
    with pytest.raises(PermissionError):
        box.files.as_user("nobody").read("/tmp/private")
    assert box.files.as_user("nobody", with_root_rights=True).read("/tmp/private") == "a"
    box.files.as_user("nobody").write("/tmp/theirs", "")
    assert box.files.stat("/tmp/theirs").owner == "nobody"


def test_a_watch_has_every_change_after_its_start(box):
    with box.files.watch("/tmp") as changes:
        with pytest.raises(arenite.WaitTimeoutError):
            changes.next(timeout=0.01)
        box.files.mkdir("/tmp/new")
        change = changes.next(timeout=60)
        threading.Timer(0.05, changes.close).start()
        assert list(changes) == []
    assert (change.name, change.kind) == ("new", "created")


def test_a_tree_goes_in_and_comes_back_the_same(box, tmp_path):
    source, big = tmp_path / "source", os.urandom(2_500_000)
    (source / "empty").mkdir(parents=True)
    (source / ("long" * 40)).write_bytes(big)
    (source / "run").touch(0o700)
    (source / "empty-link").symlink_to("empty")
    os.utime(source / "run", (1, 1_000_000_000))
    box.files.upload(source)
    box.files.upload(source / "run", "single")
    box.files.download("source", tmp_path / "back")
    box.files.download("single", tmp_path / "back/single")
    assert sorted(os.listdir(tmp_path / "back")) == sorted([*os.listdir(source), "single"])
    assert (tmp_path / "back" / ("long" * 40)).read_bytes() == big
    assert os.readlink(tmp_path / "back/empty-link") == "empty"
    found = (tmp_path / "back/run").stat()
    assert (found.st_mode & 0o777, found.st_mtime) == (0o700, 1_000_000_000)
    assert (tmp_path / "back/single").stat().st_mode & 0o777 == 0o700


def test_a_download_makes_no_link_that_leads_out_and_writes_through_none(box, tmp_path):
    (tmp_path / "back").mkdir()
    (tmp_path / "outside").write_text("kept")
    (tmp_path / "back/file").symlink_to("../outside")
    script = "mkdir -p t/d; cd t; echo new > file; chmod 4755 file; ln -s . here; ln -s ../file d/fine"
    box.exec(f"{script}; ln -s /etc absolute; ln -s .. up; ln -s here/.. sly; mkfifo fifo", check=True)
    with pytest.warns(arenite.AreniteWarning) as warned:
        box.files.download("t", tmp_path / "back")
    assert len(warned) == 4
    assert sorted(os.listdir(tmp_path / "back")) == ["d", "file", "here"]
    assert ((tmp_path / "outside").read_text(), (tmp_path / "back/d/fine").read_text()) == ("kept", "new\n")
    assert (tmp_path / "back/file").stat().st_mode & 0o7000 == 0


@pytest.mark.parametrize(
    "entries",
    [
        [images.file("../escaped")],
        [images.file("link/escaped")],
        [images.hard_link("escaped", "../outside")],
        [images.entry("device", tarfile.CHRTYPE)],
    ],
)
def test_an_archive_that_no_server_would_send_is_refused(tmp_path, entries):
    (top := tmp_path / "top").mkdir()
    (top / "link").symlink_to("..")
    _trees.unpack(io.BytesIO(images.tar(images.file("fine"))), str(top))
    with pytest.raises((arenite.AbortedError, NotADirectoryError)):
        _trees.unpack(io.BytesIO(images.tar(*entries)), str(top))
    assert (os.listdir(tmp_path), sorted(os.listdir(top))) == (["top"], ["fine", "link"])


def test_a_download_that_is_incomplete_fails_and_keeps_the_old_file(box, tmp_path):
    box.exec("mkdir t; echo a > t/open; echo b > t/closed; chmod 0 t/closed; truncate -s 1M big", check=True)
    with pytest.raises(PermissionError, match="closed"):
        box.files.download("t", tmp_path)
    with pytest.raises(arenite.LimitError):
        box.files.download("big", tmp_path / "open", max_size="1K")
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"open": "a\n"}


def test_an_upload_whose_source_fails_keeps_the_old_file(box):
    class Failing(io.BytesIO):
        def read(self, size):
            return super().read(size) or 1 / 0

    box.files.write("file", "old")
    with pytest.raises(ZeroDivisionError):
        box.files.write("file", Failing(b"new"))
    assert box.files.read("file") == "old"
