import hashlib
import random
from email.utils import formatdate

import pytest
from databricks.sdk import errors
from databricks.sdk.service.sandbox import SandboxFileType as Kind

from harness import wait_for
from harness.box import HOME, Box

NOTE = f"{HOME}/note"


def content_route(box: Box) -> str:
    return f"/api/2.0/sandbox-files/{box.name}/content"


@pytest.mark.also_on("native-user", "process-user", "gvisor-root", "docker-user")
def test_files_and_commands_see_one_world_on_every_back_end(any_server):
    box = Box.create(any_server.client().sandbox)
    home = box.output("pwd").strip()
    box.write(f"{home}/p/q/r.txt", b"one")
    assert box.output("cat p/q/r.txt; echo two > p/q/s") == "one"
    assert box.read(f"{home}/p/q/s") == b"two\n"
    assert box.output("rm -r p; ls") == ""


@pytest.mark.containment
def test_file_calls_reach_nothing_of_the_host(any_server):
    box, secret = Box.create(any_server.client().sandbox), any_server.host.file("secret", "host")
    link = box.output(f"ln -s {secret} link; pwd").strip() + "/link"
    for path in (link, str(secret), f"/proc/1/root{secret}", f"/../..{secret}"):
        with pytest.raises((errors.NotFound, errors.PermissionDenied)):
            box.read(path)
        try:
            box.write(path, b"sandbox")
        except errors.PermissionDenied:
            continue
        box.output(f"rm {secret}")
    assert secret.read_text() == "host"


@pytest.mark.parametrize("size", [0, 1, 65536, 262144, 262145, 5 << 20])
def test_content_of_any_size_comes_back_whole(box, size):
    content = random.Random(size).randbytes(size)
    box.write(NOTE, content)
    assert box.output("sha256sum < note").split()[0] == hashlib.sha256(content).hexdigest()
    assert box.read(NOTE) == content


@pytest.mark.parametrize("name", ["a b", "é日本", "100%25", "a+b&c=d#e?", "line\nbreak", "-rf", "$(x)'\""])
def test_a_path_is_decoded_once_and_stays_text(api, box, name):
    box.write(f"{HOME}/{name}", b"x")
    assert box.output("printf %s *") == name
    assert [(e.name, e.path) for e in api.list_directory_contents(box.name, HOME)] == [
        (name, f"{HOME}/{name}")
    ]


def test_an_upload_says_whether_it_replaced_and_can_refuse_to(server, box):
    def put(headers=None, **query) -> int:
        return server.request("PUT", content_route(box), b"new", headers, path=NOTE, **query)[0]

    assert (put(), put(), put(overwrite="false"), put({"If-None-Match": "*"})) == (201, 204, 412, 412)
    assert put({"If-None-Match": "*"}, overwrite="true") == 400
    with pytest.raises(errors.AlreadyExists, match="note"):
        box.write(NOTE, bytes(40 << 20), overwrite=False)
    assert box.read(NOTE) == b"new"


def test_an_upload_keeps_the_mode_and_writes_through_a_link(box):
    box.output("touch tool; chmod 750 tool; ln -s tool link")
    box.write(f"{HOME}/link", b"new")
    assert box.output("stat -c '%a %U' tool; cat tool; readlink link") == "750 sandbox-agent\nnewtool\n"


def test_a_broken_upload_leaves_the_old_file_whole(server, box):
    box.write(NOTE, b"old")
    wait_for(lambda: "arenite-files" not in box.output("cat /proc/[0-9]*/comm; true"))
    connection = server.connection()
    headers = {"Authorization": f"Bearer {server.token}", "Content-Length": str(64 << 20)}
    connection.request("PUT", f"{content_route(box)}?path={NOTE}", bytes(32 << 20), headers)
    assert box.output("cat note; ls -A") == "oldnote\n"
    assert "arenite-files" in box.output("cat /proc/[0-9]*/comm; true")
    connection.close()
    wait_for(lambda: "arenite-files" not in box.output("cat /proc/[0-9]*/comm; true"))
    assert box.output("cat note; ls -A") == "oldnote\n"


def test_ranges_and_conditions_work_as_headers_and_as_fields(api, server, box):
    box.write(NOTE, b"0123456789")
    whole = api.download_file(box.name, NOTE)
    assert (whole.content_length, whole.accept_ranges, whole.content_type) == (
        10,
        "bytes",
        "application/octet-stream",
    )
    part = api.download_file(box.name, NOTE, byte_range="bytes=2-4")
    assert (part.contents.read(), part.content_range, part.content_length) == (b"234", "bytes 2-4/10", 3)
    tag, date, past = whole.etag, whole.last_modified, formatdate(0, usegmt=True)
    for fields, status, body in [
        ({"byte_range": "bytes=-3"}, 206, b"789"),
        ({"byte_range": "bytes=10-"}, 416, None),
        ({"byte_range": "bytes=0-1,3-4"}, 400, None),
        ({"byte_range": "nonsense"}, 200, b"0123456789"),
        ({"if_none_match": f'"x", W/{tag}'}, 304, b""),
        ({"if_none_match": '"x"', "if_modified_since": date}, 200, None),
        ({"if_modified_since": date}, 304, b""),
        ({"if_modified_since": past}, 200, None),
        ({"if_match": '"x"'}, 412, None),
        ({"if_match": f"W/{tag}"}, 412, None),
        ({"if_match": "*", "if_unmodified_since": past}, 200, None),
        ({"if_unmodified_since": past}, 412, None),
        ({"byte_range": "bytes=9-", "if_range": tag}, 206, b"9"),
        ({"byte_range": "bytes=9-", "if_range": date}, 200, b"0123456789"),
    ]:
        headers = {name.removeprefix("byte_").replace("_", "-"): value for name, value in fields.items()}
        for found, _, content in [
            server.request("GET", content_route(box), path=NOTE, **fields),
            server.request("GET", content_route(box), headers=headers, path=NOTE),
        ]:
            assert found == status and body in (None, content), fields
    assert box.read(NOTE, if_none_match=tag) == b""
    box.write(NOTE, b"9876543210")
    with pytest.raises(errors.DatabricksError, match="if_match"):
        box.read(NOTE, if_match=tag)


def test_a_description_is_of_the_link_and_not_its_target(api, box):
    box.output("printf abc > file; chmod 4751 file; touch -d @1000000000.123456789 file; ln -s file link")
    file, link = (api.get_metadata(box.name, f"{HOME}/{name}").file for name in ("file", "link"))
    assert (file.name, file.path, file.size) == ("file", f"{HOME}/file", 3)
    assert (file.file_type, file.mode, file.permissions) == (
        Kind.SANDBOX_FILE_TYPE_FILE,
        0o4751,
        "-rwsr-x--x",
    )
    assert (file.owner, file.group, file.symlink_target) == ("sandbox-agent", "sandbox-agent", None)
    assert file.modify_time.ToNanoseconds() == 1_000_000_000_123_456_789
    assert (link.file_type, link.symlink_target) == (Kind.SANDBOX_FILE_TYPE_SYMLINK, "file")
    assert api.get_metadata(box.name, "/tmp/").file.permissions == "drwxrwxrwt"
    assert box.read(f"{HOME}/link") == b"abc"
    assert b"Seccomp" in box.read("/proc/self/status")
    assert box.read("/sys/devices/system/cpu/possible").decode() == box.output(
        "cat /sys/devices/system/cpu/possible"
    )


def test_odd_entries_neither_fail_a_listing_nor_block_a_read(api, box):
    box.output(
        r"""mkfifo fifo; ln -s nowhere dangling; ln -s loop loop; mkdir -m0 closed
        touch "$(printf 'bad\377')"; touch -d @-9999 old"""
    )
    entries = {
        entry.name: entry.file_type for entry in api.list_directory_contents(box.name, HOME, page_size=1)
    }
    assert list(entries) == ["bad\ufffd", "closed", "dangling", "fifo", "loop", "old"]
    assert entries["fifo"] == Kind.SANDBOX_FILE_TYPE_OTHER
    for path in (f"{HOME}/fifo", f"{HOME}/loop", "/dev/zero", HOME):
        with pytest.raises(errors.InvalidParameterValue, match=path):
            box.read(path)
        with pytest.raises(errors.InvalidParameterValue, match=path):
            box.write(path, b"x")


def test_a_long_listing_comes_in_pages_of_at_most_a_thousand(api, server, box):
    box.output("seq 2500 | xargs touch")
    names = [entry.name for entry in api.list_directory_contents(box.name, HOME)]
    assert names == sorted(str(number) for number in range(1, 2501))
    page = server.json(
        "GET", f"/api/2.0/sandbox-files/{box.name}/directory-entries", path=HOME, page_size=5000
    )
    assert len(page["contents"]) == 1000
    with pytest.raises(errors.InvalidParameterValue, match="page_token"):
        list(api.list_directory_contents(box.name, "/tmp", page_token=page["next_page_token"]))


def test_folders_are_made_renamed_and_removed(api, box):
    for _ in range(2):
        api.create_directory(box.name, f"{HOME}/a/b")
    api.create_directory(box.name, f"{HOME}/a/c", parents=False)
    api.rename_path(box.name, f"{HOME}/a", f"{HOME}/z")
    box.output("ln -s z link")
    api.delete_path(box.name, f"{HOME}/link/", recursive=True)
    api.delete_path(box.name, f"{HOME}/z/c")
    assert box.output("find . | sort").split() == [".", "./z", "./z/b"]
    for _ in range(2):
        api.delete_path(box.name, f"{HOME}/z", recursive=True)
    assert box.output("ls -A") == ""


def test_an_upload_over_a_read_only_file_is_denied(server, box):
    box.output("echo old | tee open > locked; chmod 444 locked")
    box.write(f"{HOME}/open", b"new\n", overwrite=True)
    status, _, body = server.request(
        "PUT", content_route(box), b"new\n", path=f"{HOME}/locked", overwrite="true"
    )
    assert status == 403 and b"PERMISSION_DENIED" in body and b"locked" in body, body
    assert box.output("cat open locked") == "new\nold\n"


def test_each_file_error_has_its_class_and_changes_nothing(api, box):
    before = box.output("mkdir -p full/sub closed; touch file other; chmod 0 closed; ls -R full; ls")
    at = lambda name: f"{HOME}/{name}"  # noqa: E731
    for error, word, call in [
        (errors.NotFound, "missing", lambda: box.read(at("missing"))),
        (errors.NotFound, "missing", lambda: api.get_metadata(box.name, at("missing"))),
        (errors.NotFound, "missing", lambda: list(api.list_directory_contents(box.name, at("missing")))),
        (errors.NotFound, "missing", lambda: api.rename_path(box.name, at("missing"), at("new"))),
        (errors.NotFound, "x/y", lambda: api.create_directory(box.name, at("x/y"), parents=False)),
        (errors.NotFound, "nowhere", lambda: Box(api, "sandboxes/nowhere").write(NOTE, bytes(20 << 20))),
        (errors.AlreadyExists, "other", lambda: api.rename_path(box.name, at("file"), at("other"))),
        (errors.AlreadyExists, "full", lambda: api.create_directory(box.name, at("full"), parents=False)),
        (errors.AlreadyExists, "file", lambda: api.create_directory(box.name, at("file"))),
        (errors.InvalidState, "not empty", lambda: api.delete_path(box.name, at("full"))),
        (errors.PermissionDenied, "closed", lambda: box.write(at("closed/x"), b"")),
        (errors.InvalidParameterValue, "not a directory", lambda: box.write(at("file/x"), b"")),
        (
            errors.InvalidParameterValue,
            "not a directory",
            lambda: list(api.list_directory_contents(box.name, at("file"))),
        ),
        (
            errors.InvalidParameterValue,
            "cross-device",
            lambda: api.rename_path(box.name, at("file"), "/tmp/file"),
        ),
        (errors.InvalidParameterValue, "path", lambda: box.write("relative", b"")),
        (errors.InvalidParameterValue, "path", lambda: box.write(at("new/"), b"")),
        (errors.InvalidParameterValue, "path", lambda: box.read(at("a\0b"))),
        (errors.InvalidParameterValue, "path", lambda: api.delete_path(box.name, "/", recursive=True)),
        (errors.InvalidParameterValue, "destination", lambda: api.rename_path(box.name, at("file"), "")),
    ]:
        with pytest.raises(error, match=word):
            call()
    assert box.output("ls -R full; ls") == before
