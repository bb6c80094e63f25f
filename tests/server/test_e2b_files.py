"""E2B's files: transfers, entries, metadata and watches."""

import asyncio
import hashlib
import io
import random
import time

import pytest
from e2b import (
    AsyncSandbox,
    FileNotFoundException,
    FileType,
    InvalidArgumentException,
    SandboxNotRunningException,
)

from harness import Ability, need, wait_for
from harness.e2b_sdk import HOME, output, until


def summary(events) -> list[tuple[str, str]]:
    return [(event.type.value, event.name) for event in events]


def events_until(watch, last: tuple[str, str]) -> list:
    events = []
    wait_for(lambda: events.extend(watch.get_new_events()) or last in summary(events), str(last), 20)
    return events


@pytest.mark.every_backend
def test_files_and_commands_see_one_world(sandbox):
    files = sandbox.files
    written = files.write("p/q/r.txt", "é\r\n")
    assert (written.name, written.type, written.path) == ("r.txt", FileType.FILE, f"{HOME}/p/q/r.txt")
    assert files.read("~/p/q/r.txt") == output(sandbox, "cat p/q/r.txt") == "é\r\n"
    info = files.get_info("p/q/r.txt")
    assert (info.size, info.mode, info.permissions) == (4, 0o644, "-rw-r--r--")
    assert (info.owner, info.group, files.get_info("p/q").permissions) == ("user", "user", "drwxr-xr-x")
    assert info.modified_time.timestamp() == pytest.approx(time.time(), abs=20)
    assert files.rename("p", "/tmp/new/p").path == "/tmp/new/p" and not files.exists("p")
    files.write("old", "overwritten")
    files.rename("/tmp/new/p/q/r.txt", "old")
    assert output(sandbox, "cat old; touch /tmp/new/p/q/s && rm -r /tmp/new") == "é\r\n"


@pytest.mark.parametrize("options", [{}, {"use_octet_stream": True}, {"gzip": True}], ids=str)
def test_any_bytes_pass_both_ways(sandbox, options):
    # Pieces of a multipart boundary, astride whatever buffer reads it.
    for data in (b"", b"\r\n--", b"\r\n--\0\xff" * 30_000, random.randbytes(12 << 20)):
        sandbox.files.write("a", data, **options)
        assert output(sandbox, "sha256sum a").split()[0] == hashlib.sha256(data).hexdigest()
        assert sandbox.files.read("a", "bytes", gzip="gzip" in options) == data


def test_uploads_and_downloads_stream(sandbox):
    data = random.randbytes(1 << 20)
    for source in (io.BytesIO(data), iter([data[:5], data[5:]])):
        sandbox.files.write("a", source)
        assert b"".join(sandbox.files.read("a", "stream")) == data
    assert sandbox.files.read("/proc/version").startswith("Linux")


def test_odd_names_are_decoded_once(sandbox):
    names = sorted(["a b+c", "é😀", "%41%2F", "q?x=1&y#z", "semi;colon", 'quo"te', "-dash"])
    written = sandbox.files.write_files([{"path": f"many/{name}", "data": name} for name in names])
    assert [entry.path for entry in written] == [f"{HOME}/many/{name}" for name in names]
    for name in names:
        sandbox.files.write(f"one/{name}", name)
        assert sandbox.files.read(f"many/{name}") == sandbox.files.read(f"one/{name}") == name
    assert sorted(output(sandbox, "ls many").splitlines()) == names
    assert [entry.name for entry in sandbox.files.list("one")] == names


def test_a_name_in_a_form_keeps_a_tab_but_not_an_escaped_quote(sandbox):
    sandbox.files.write_files([{"path": name, "data": ""} for name in ("a\tb", "c%22d")])
    assert [entry.name for entry in sandbox.files.list(HOME) if entry.name[0] != "."] == ["a\tb", 'c"d']


def test_an_upload_keeps_the_mode_and_goes_through_soft_and_hard_links(sandbox):
    output(sandbox, "echo a longer text > a; chmod 750 a; ln a hard; ln -s a soft")
    sandbox.files.write("soft", "short")
    assert output(sandbox, "cat hard; stat -c ' %a %h' a; readlink soft") == "short 750 2\na\n"


def test_permissions_are_not_checked_and_the_user_sets_the_owner(e2b, sandbox):
    need(e2b.server.host.can(Ability.MANY_IDS), "subordinate ids")
    files = sandbox.files
    output(sandbox, "install -d -m 700 /closed; echo a > /closed/a", user="root")
    files.write("/closed/b", files.read("/closed/a"))
    files.write("/closed/c", "", user="root")
    files.make_dir("/closed/d")
    assert [entry.owner for entry in files.list("/closed")] == ["root", "user", "root", "user"]
    files.remove("/closed")
    assert not files.exists("/closed")


def test_a_listing_is_depth_first_and_no_odd_entry_fails_it(sandbox):
    output(sandbox, "mkdir -p d/a/b; touch d/a/b/c d/a.txt d/z; ln -s a d/link; ln -s d root")

    def paths(path: str, depth: int) -> list[str]:
        return [entry.path.removeprefix(f"{HOME}/{path}/") for entry in sandbox.files.list(path, depth)]

    assert paths("d", 1) == paths("root", 1) == ["a", "a.txt", "link", "z"]
    assert paths("d", 9) == ["a", "a/b", "a/b/c", "a.txt", "link", "z"]
    link = sandbox.files.get_info("d/link")
    assert (link.type, link.symlink_target_type) == (FileType.SYMLINK, FileType.DIR)
    assert link.symlink_target == f"{HOME}/d/a"
    output(sandbox, r"cd d; mkfifo fifo; ln -s nowhere dangling; ln -s loop loop; touch $'\xff'")
    assert {"a", "z"} < set(paths("d", 9))
    assert sandbox.files.get_info("d/dangling").symlink_target_type == FileType.FILE
    with pytest.raises(InvalidArgumentException):
        sandbox.files.read("d/fifo", request_timeout=20)
    sandbox.files.remove("root")
    assert sandbox.files.exists("d/z")


def test_each_mistake_has_its_own_error(sandbox):
    files = sandbox.files
    files.write("file", "")
    assert (files.make_dir("a/b"), files.make_dir("a/b"), files.remove("missing")) == (True, False, None)
    for call in (files.read, files.get_info, files.list, files.watch_dir, lambda a: files.rename(a, "b")):
        with pytest.raises(FileNotFoundException, match="missing"):
            call("missing")
    for call in (
        lambda: files.read("a"),
        lambda: files.write("a", ""),
        lambda: files.list("file"),
        lambda: files.make_dir("file"),
        lambda: files.watch_dir("file"),
        lambda: files.write("nul\0", ""),
        lambda: files.write_files([{"path": "twice", "data": ""}] * 2),
        lambda: files.write("b", "", metadata={"big": "x" * 5000}),
    ):
        with pytest.raises(InvalidArgumentException):
            call()


def test_metadata_follows_the_file_and_each_upload_replaces_it(sandbox):
    files = sandbox.files
    assert files.write("d/a", "", metadata={"Kind": "x y", "b": "c"}).metadata == {"kind": "x y", "b": "c"}
    assert files.rename("d/a", "d/b").metadata == files.list("d")[0].metadata == {"kind": "x y", "b": "c"}
    for metadata in ({"new": "1"}, None):
        files.write("d/b", "", metadata=metadata, use_octet_stream=True)
        assert files.get_info("d/b").metadata == metadata


@pytest.mark.every_backend
def test_a_watch_reports_each_kind_of_change_and_recurses_if_asked(sandbox):
    sandbox.files.make_dir("d/old")
    flat, deep = (
        sandbox.files.watch_dir("d"),
        sandbox.files.watch_dir("d", recursive=True, include_entry=True),
    )
    sandbox.files.write("d/a", "text")
    events = events_until(deep, ("write", "a"))
    assert summary(events)[0] == ("create", "a") and events[-1].entry.path == f"{HOME}/d/a"
    output(sandbox, "cd d; chmod 600 a; mv a b; rm b; touch old/x; mkdir new")
    expected = {("chmod", "a"), ("rename", "a"), ("create", "b"), ("remove", "b")}
    assert set(summary(events_until(deep, ("create", "new")))) >= {*expected, ("create", "old/x")}
    output(sandbox, "touch d/new/y d/end")
    events_until(deep, ("create", "new/y"))
    events = events_until(flat, ("create", "end"))
    assert set(summary(events)) >= expected and not any("/" in one.name or one.entry for one in events)
    flat.stop()
    deep.stop()


def test_an_async_watch_streams_until_it_is_stopped_or_the_sandbox_goes(e2b):
    async def main():
        sbx, stopped, lasting, endings = await e2b.create(kind=AsyncSandbox), [], [], []
        watch = await sbx.files.watch_dir(HOME, stopped.append)
        await sbx.files.watch_dir(HOME, lasting.append, endings.append, recursive=True)
        await sbx.files.write("a", "text")
        await until(lambda: ("write", "a") in summary(stopped))
        await watch.stop()
        await sbx.commands.run("mkdir -p p/q; touch p/q/r")
        await until(lambda: ("create", "p/q/r") in summary(lasting))
        with pytest.raises(FileNotFoundException):
            await sbx.files.watch_dir("missing", print)
        await sbx.kill()
        await until(lambda: endings)
        assert isinstance(endings[0], SandboxNotRunningException), endings

    asyncio.run(main())


def test_a_watch_reports_the_removal_of_its_own_folder(sandbox):
    sandbox.files.make_dir("d")
    watch = sandbox.files.watch_dir("d")
    output(sandbox, "rmdir d")
    assert summary(events_until(watch, ("remove", "."))) == [("remove", ".")]


def test_a_move_out_of_the_home_and_back_keeps_holes_and_parts_hard_links(sandbox):
    output(sandbox, "mkdir d; cd d; printf a > sparse; truncate -s 8M sparse; printf b >> sparse")
    output(sandbox, "cd d; truncate -s 16M sparse; touch one; ln one two")
    before = output(sandbox, "cksum < d/sparse")
    for source, target in [("d", "/tmp/d"), ("/tmp/d", "d")]:
        sandbox.files.rename(source, target)
        assert output(sandbox, f"cksum < {target}/sparse") == before
        assert int(output(sandbox, f"stat -c %b {target}/sparse")) * 512 < 1 << 20
    assert output(sandbox, "stat -c %h d/one d/two") == "1\n1\n"


def test_a_folder_with_a_fifo_moves_out_of_the_home(sandbox):
    output(sandbox, "mkdir d && mkfifo d/pipe")
    sandbox.files.rename("d", "/tmp/d")
    assert output(sandbox, "stat -c %F /tmp/d/pipe; ls") == "fifo\n"
