"""A sandbox's files."""

import contextlib
import gzip
import json

from harness.box import HOME
from harness.teams import error

INVALID = "INVALID_PARAMETER_VALUE"


def test_a_file_is_written_and_read_whole_in_part_and_on_conditions(server, box):
    def put(content: bytes, headers=None, **query) -> int:
        return server.request("PUT", f"{box}/content", content, headers, path="/tmp/new/é", **query)[0]

    def get(headers=None):
        return server.request("GET", f"{box}/content", None, headers, path="/tmp/new/é")

    assert [put(b"first", overwrite="false"), put(b"second", overwrite="false")] == [201, 412]
    assert put(b"not gzip", {"Content-Encoding": "gzip"}) == 400 and get()[2] == b"first"
    assert put(gzip.compress(b"0123456789"), {"Content-Encoding": "gzip"}) == 204
    _, headers, content = get()
    assert content == b"0123456789"
    assert get({"Range": "bytes=2-4"})[::2] == (206, b"234")
    assert [get(it)[0] for it in ({"If-None-Match": headers["ETag"]}, {"Range": "bytes=10-"})] == [304, 416]
    assert error(server, "GET", f"{box}/content", path="/tmp/none")[0] == "NOT_FOUND"


def test_a_relative_path_needs_a_working_folder(server, box, shell):
    assert "absolute" in error(server, "PUT", f"{box}/content", b"a", path="note")[1]
    for folder in (".", "~/sub", "/tmp"):
        server.request("PUT", f"{box}/content", folder.encode(), path="note", working_dir=folder)
    assert shell("cat note sub/note /tmp/note") == ".~/sub/tmp"
    assert server.json("GET", f"{box}/files:stat", path="note", working_dir=".")["path"] == f"{HOME}/note"
    for path in ("", ".", "./", "sub/.."):
        removal = {"path": path, "recursive": True}
        assert error(server, "POST", f"{box}/files:remove", removal, working_dir=".")[0] == INVALID
    assert shell("cat note") == "."


def test_folders_are_made_listed_moved_and_removed(server, box, shell):
    def post(verb: str, **request) -> int:
        return server.request("POST", f"{box}/files:{verb}", request, working_dir="/tmp/top")[0]

    def paths(**query) -> list[str]:
        page = server.json("GET", f"{box}/files", path="/tmp/top", **query)
        more = paths(**query | {"page_token": token}) if (token := page["next_page_token"]) else []
        return [it["path"].removeprefix("/tmp/top/") for it in page["entries"]] + more

    assert [post("mkdir", path="a/b", parents=False), post("mkdir", path="a/b")] == [404, 200]
    shell("cd /tmp/top; printf 123 > a/b/deep; printf 1 > c; printf 22 > d; ln -s a e; chmod 640 c")
    assert paths() == paths(page_size=1) == ["a", "c", "d", "e"]
    assert paths(depth=2) == ["a", "a/b", "c", "d", "e"] and "a/b/deep" in paths(depth=3)

    file = server.json("GET", f"{box}/files:stat", path="/tmp/top/c")
    assert [file[key] for key in ("name", "type", "size", "mode")] == ["c", "file", 1, 0o640]
    link = server.json("GET", f"{box}/files:stat", path="/tmp/top/e", extended="true")
    assert [link[key] for key in ("type", "symlink_target", "resolved_path")] == [
        "symlink",
        "a",
        "/tmp/top/a",
    ]

    assert post("move", source="c", destination="d") == 409 and shell("cat /tmp/top/d") == "22"
    assert post("move", source="c", destination="d", overwrite=True) == 200 and shell("cat /tmp/top/d") == "1"
    assert post("remove", path="e/", recursive=True) == 200 and "a/b/deep" in paths(depth=3)
    assert [post("remove", path="a"), post("remove", path="a", recursive=True)] == [400, 200]
    assert paths() == ["d"]


def test_a_file_keeps_its_attributes(server, box, shell):
    attributes = {"origin": "tëst"}
    server.request("PUT", f"{box}/content", b"a", path="/tmp/note", attributes=json.dumps(attributes))
    assert (
        server.json("GET", f"{box}/files:stat", path="/tmp/note", extended="true")["attributes"] == attributes
    )
    assert (
        shell("""python3 -c 'import os; print(os.getxattr("/tmp/note", "user.origin").decode())'""")
        == "tëst\n"
    )
    assert (
        error(server, "PUT", f"{box}/content", b"b", path="/tmp/note", attributes="{}", mode=384)[0]
        == INVALID
    )


def test_a_call_that_names_a_user_has_roots_rights_and_gives_that_user_the_file(
    server, box, shell, other_user
):
    assert server.request("PUT", f"{box}/content", b"a", path="/etc/note")[0] == 403
    assert (
        server.request("PUT", f"{box}/content", b"a", path="/etc/note", mode=0o600, user=other_user)[0] == 201
    )
    assert shell("stat -c %U /etc/note") == f"{other_user}\n"
    assert server.request("GET", f"{box}/content", path="/etc/note")[0] == 403
    assert server.request("GET", f"{box}/content", path="/etc/note", user="root")[2] == b"a"
    assert server.json("GET", f"{box}/files:stat", path=".", working_dir="~", user="root")["path"] == "/root"
    assert error(server, "GET", f"{box}/content", path="/etc/note", user="no-such-user")[0] == INVALID


def test_a_watch_reports_changes_until_the_sandbox_stops(server, box, shell):
    shell("mkdir -p /tmp/top/sub")
    assert error(server, "GET", f"{box}/files:watch", path="/tmp/none")[0] == "NOT_FOUND"
    with contextlib.closing(server.connection()) as connection:
        route = f"{box}/files:watch?path=/tmp/top&recursive=true&entries=true"
        connection.request("GET", route, headers={"Authorization": f"Bearer {server.token}"})
        events = map(json.loads, connection.getresponse())
        assert next(events) == {"start": {}}
        shell("mkdir /tmp/top/sub/new")
        change = next(events)["change"]
        assert (change["name"], change["kind"], change["entry"]["type"]) == (
            "sub/new",
            "created",
            "directory",
        )
        shell("rmdir /tmp/top/sub/new")
        assert next(events) == {"change": {"name": "sub/new", "kind": "removed"}}
        server.json("POST", f"{box}/stop")
        assert "error" in list(events)[-1]
