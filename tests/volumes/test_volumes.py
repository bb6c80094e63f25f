"""Making, using and removing volumes, on a server and without one."""

import json
import signal
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from harness import Host, Variant, binary, variant, wait_for
from harness.groups import compose_file, up
from harness.images import busybox_tar, store, succeed
from harness.mcp_client import on_stdio
from harness.server import Server
from harness.teams import SANDBOXES, Member, complaint, create, error, exhausted, names, sh
from harness.volumes import MIB, VOLUMES, get, listed, mounting, new_volume, put

SMALL = {"driver_opts": {"size": "8m"}}


def test_the_command_line_makes_fills_lists_and_removes_a_volume(team):
    assert team.output("volume", "create", "Data_1.0", "--size", "16m") == "Data_1.0\n"
    assert "already exists" in complaint(team, "volume", "create", "Data_1.0")
    given, out = team.host.tree({"set/a": "a\n", "set/sub/b": "b" * MIB}), team.host.folder()
    team.output("cp", given / "set", "volume:Data_1.0:")
    team.output("cp", given / "set/a", "volume:Data_1.0:/copy")
    team.output("create", "volume", "--volume", "Data_1.0:/data/:RO", "-v", "Data_1.0:/again")
    assert (
        sh(team, "volume", "echo c > /again/set/c; cat /data/copy /data/set/c; ! touch /data/x") == "a\nc\n"
    )
    team.output("cp", "volume:Data_1.0:set", out)
    assert sorted(path.name for path in out.rglob("*")) == ["a", "b", "c", "set", "sub"]
    # A sandbox may have that name.
    team.output("cp", "volume:/data/copy", out)
    assert (out / "copy").read_text() == "a\n"

    [found] = json.loads(team.output("volume", "ls", "--json"))
    assert (found["size_bytes"], found["sandboxes"], found["user"]) == (16 * MIB, ["volume"], "1001:1001")
    assert MIB <= found["used_bytes"] < 2 * MIB
    assert json.loads(team.output("inspect", "volume"))["volumes"] == [
        {"name": "Data_1.0", "destination": "/data", "read_only": True},
        {"name": "Data_1.0", "destination": "/again", "read_only": False},
    ]
    team.output("stop", "volume")
    assert "in use by a sandbox" in complaint(team, "volume", "rm", "Data_1.0")
    assert sh(team, "volume", "cat /data/copy") == "a\n"
    team.output("rm", "volume")
    assert team.output("volume", "rm", "Data_1.0") == team.output("volume", "rm", "-f", "Data_1.0")
    assert "there is no volume" in complaint(team, "volume", "rm", "Data_1.0")
    assert not (team.host.data_dir / "volumes" / found["id"]).exists()


def test_bad_input_is_refused_with_its_cause_and_makes_nothing(team):
    volume = new_volume(team)
    for name in ("", "a/b", "..", "-a", "a:b", "é", "a" * 129, "v0123456789abcdef"):
        assert "invalid name" in error(team, "POST", VOLUMES, {"name": name})[1]
    for words, cause in [
        (["volume", "create", "a", "--size", "1M"], "from 8M to 8T"),
        (["volume", "create", "a", "--size", "9T"], "from 8M to 8T"),
        (["volume", "create", "a", "--user", "bob"], "UID[:GID]"),
        (["create", "-v", "missing:/data"], 'there is no volume "missing"'),
        (["create", "-v", volume], "NAME:DST"),
        (["create", "-v", f"{volume}:/data:z"], "NAME:DST"),
        (["create", "-v", "./folder:/data"], "use --mount"),
        (["create", "-v", f"{volume}:data"], "absolute path"),
        (["create", "-v", f"{volume}:/a/../b"], "absolute path"),
        (["create", "-v", f"{volume}:/proc/x"], "which the sandbox needs"),
        (["create", "-v", f"{volume}:/a", "-v", f"{volume}:/a/b"], "something else is mounted"),
        (["create", *(f"-v{volume}:/{number}" for number in range(33))], "at most 32"),
        (["cp", "volume:missing:a", "."], 'there is no volume "missing"'),
    ]:
        assert cause in complaint(team, *words), words
    assert (names(team), names(team, "volumes")) == ([], [volume])


def test_the_file_routes_are_those_of_a_sandbox(team):
    volume = new_volume(team)
    route = f"{VOLUMES}/{volume}"
    assert [put(team, volume, "/a/file", text) for text in (b"old", b"0123456789")] == [201, 204]
    assert put(team, volume, "/a/file", b"", overwrite="false") == "ALREADY_EXISTS"
    assert team.request("GET", f"{route}/content", None, {"Range": "bytes=2-4"}, path="/a/file")[2] == b"234"
    team.json("POST", f"{route}/files:mkdir", {"path": "b/c"}, working_dir="~")
    team.json("POST", f"{route}/files:move", {"source": "/a/file", "destination": "/b/file"})
    team.json("POST", f"{route}/links", {"path": "/link", "target": "/b/file"})
    assert (
        team.json("GET", f"{route}/files:stat", path="/link", extended="true")["resolved_path"] == "/b/file"
    )
    team.json("POST", f"{route}/files:remove", {"path": "/a"})
    entries = team.json("GET", f"{route}/files", path="/", depth=5)["entries"]
    assert [entry["path"] for entry in entries] == ["/b", "/b/c", "/b/file", "/link"]
    first = team.json("GET", f"{route}/files", path="/", page_size=1)
    second = team.json("GET", f"{route}/files", path="/", page_size=1, page_token=first["next_page_token"])
    assert [page["entries"][0]["name"] for page in (first, second)] == ["b", "link"]
    assert error(team, "POST", f"{route}/files:remove", {"path": "/", "recursive": True})
    assert names(team) == [] and team.used()["sandboxes"] == 0


def test_a_fork_shares_the_volume_and_a_snapshot_says_that_it_leaves_it_out(team):
    volume = new_volume(team)
    source = mounting(team, volume)
    sh(team, source, "echo before > /data/log; echo own > own")
    fork = team.output("fork", source).strip()
    assert sh(team, fork, "echo fork >> /data/log; cat own") == "own\n"
    assert sh(team, source, "cat /data/log") == "before\nfork\n"
    assert f'leaves out the volume "{volume}"' in team.call("snapshot", "create", source, "saved").stderr
    copy = create(team, snapshot="saved")
    assert (copy["volumes"], sh(team, copy["name"], "cat own; ls /data")) == ([], "own\n")
    team.output("rm", source)
    assert "in use" in complaint(team, "volume", "rm", volume)
    team.output("suspend", fork)
    assert sh(team, fork, "cat /data/log") == "before\nfork\n"
    team.output("rm", fork)
    team.output("volume", "rm", volume)


def test_a_volume_counts_in_the_quota_and_stays_in_its_workspace(owner, team):
    team.set_quota(disk_bytes=120 * MIB)
    volume = new_volume(team, 100 * MIB)
    assert "quota of 120M" in exhausted(team, "POST", VOLUMES, {"name": "b", "size_bytes": 21 * MIB})
    assert team.json("POST", VOLUMES, {"name": "by-default"})["size_bytes"] == 10 * MIB
    assert team.used()["disk_bytes"] == 110 * MIB
    put(team, volume, "/file", b"ours")

    stranger = Member(owner)
    for name in (volume, team.json("GET", f"{VOLUMES}/{volume}")["id"]):
        mount = {"name": name, "destination": "/data"}
        assert error(stranger, "POST", SANDBOXES, {"volumes": [mount]})[0] == "NOT_FOUND"
        assert (
            error(stranger, "DELETE", f"{VOLUMES}/{name}")[0] == get(stranger, name, "/file") == "NOT_FOUND"
        )
        assert get(team, name, "/file") == b"ours"
    assert "there is no volume" in team.host.refusal("-v", f"{volume}:/data", "--", "true")
    assert listed(stranger, new_volume(stranger, name=volume)) == []
    team.output("volume", "rm", volume)
    assert team.used()["disk_bytes"] == 10 * MIB


def test_of_a_create_and_a_removal_at_once_exactly_one_succeeds(team):
    for _ in range(6):
        volume = new_volume(team, 8 * MIB)
        body = {"volumes": [{"name": volume, "destination": "/data"}]}
        with ThreadPoolExecutor() as pool:
            removal = pool.submit(team.request, "DELETE", f"{VOLUMES}/{volume}")
            status, _, content = team.request("POST", SANDBOXES, body)
        assert (status, removal.result()[0] == 200) in [(200, False), (404, True)], content
        if status == 200:
            sh(team, json.loads(content)["name"], "touch /data/file")


@pytest.mark.parametrize("kind", ["native-root", "native-user"])
def test_run_batches_and_cp_need_no_server(kind):
    with Host(variant(kind)) as host:
        for name in ("data", "other"):
            succeed(host, "volume", "create", name, "--size", "8M")
        given, out = host.tree({"set/a": "a\n", "large": bytes(9 * MIB)}), host.folder()
        succeed(host, "cp", given / "set", "volume:data:/")
        assert "o space left" in host.call(["cp", given / "large", "volume:data:/"]).stderr
        jobs = [
            {"command": "cat /data/set/a > /data/b"},
            {"command": "cat /data/b > /more/c", "volumes": ["other:/more"]},
            {"command": "touch /data/d", "volumes": ["other:/data:ro"]},
            {"command": "true", "volumes": ["missing:/data"]},
        ]
        done = host.run("-v", "data:/data", "--batch", "-", "-j1", input="\n".join(map(json.dumps, jobs)))
        reports = sorted(map(json.loads, done.stdout.splitlines()), key=lambda report: report["line"])
        assert [report["exit_code"] for report in reports[:3]] == [0, 0, 1], reports
        assert 'no volume "missing"' in reports[3]["error"]
        succeed(host, "cp", "volume:other:c", out)
        succeed(host, "cp", "volume:data:/.", out)
        assert sorted(path.name for path in out.rglob("*")) == ["a", "b", "c", "set"]
        assert (out / "c").read_text() == "a\n"

        assert host.report("-v", "data:/workspace", "--", "touch", "new")["changed_files"] == ["new"]

        with host.running(["run", "-v", "data:/data:ro", "--", "sh", "-c", "echo; sleep 300"]) as run:
            run.stdout.readline()
            assert "in use by a command" in host.call(["volume", "rm", "data"]).stderr
        wait_for(lambda: host.call(["volume", "rm", "data"]).returncode == 0)

        # Short runs cannot add up past the size, though each may end before it is noticed.
        for number in range(8):
            host.run("-v", "other:/data", "--", "sh", "-c", f"head -c 3M /dev/zero > /data/{number}")
        [other] = json.loads(succeed(host, "volume", "ls", "--json").stdout)
        assert 6 * MIB < other["used_bytes"] < 10 * MIB
        assert host.leftovers() == {}


def test_as_root_only_the_host_images_accounts_are_swapped_with_a_volumes_owner():
    with Host(variant("native-root")) as host, Server(host, "--pool", "0") as server:
        store(host, "own:1", busybox_tar())

        def run(volume: str, script: str, *options: str) -> list[str]:
            return host.output("-v", f"{volume}:/v", *options, "--", "sh", "-ec", f"cd /v; {script}").split()

        look = "stat -c %u:%g image run db"
        for user, stored in [("user:50", "1000:50"), ("70:71", "0:0")]:
            volume = new_volume(server, user=user)
            run(volume, "touch image", "--image", "own:1")
            run(volume, "touch run db; chown 70:71 db")
            assert run(volume, look) == [stored, "0:0", "70:71"]
            assert run(volume, look, "--image", "own:1") == ["0:0", stored, "70:71"]
            found = server.json("GET", f"{VOLUMES}/{volume}/files:stat", path="/run")
            assert f"{found['owner']}:{found['group']}" == stored


def test_run_says_why_it_lacks_a_temporary_servers_volume():
    with Host(Variant.of_caller()) as host:
        script = '"$0" volume create data --size 8M && "$0" run -v data:/data -- true'
        said = host.call(["serve", "--", "sh", "-c", script, binary()]).stderr
        assert 'no volume "data"' in said and "temporary server" in said and "volume ls" not in said
        assert "volume ls" in host.refusal("-v", "data:/data", "--", "true")
        # The error's remedy.
        done = host.call(["serve", "--", "sh", "-c", f"ARENITE_URL= ARENITE_TOKEN= {script}", binary()])
        assert done.returncode == 0, done.stderr


def test_mcp_gives_its_sandboxes_the_volume_and_holds_it():
    with Host(Variant.of_caller()) as host:
        succeed(host, "volume", "create", "notes", "--size", "8M")
        with on_stdio(host, "--volume", "notes:/notes") as agent:
            assert "in use by a command" in host.call(["volume", "rm", "notes"]).stderr
            agent.sh("echo remembered > /notes/file")
        assert host.output("-v", "notes:/n", "--", "cat", "/n/file") == "remembered\n"


def test_the_next_server_finishes_what_a_crash_has_cut_short():
    with Host(variant("native-user")) as host, Server(host, "--pool", "0") as server:
        kinds = ["whole", "made", "removed", "unrecorded"]
        ids = {kind: server.json("POST", VOLUMES, {"name": kind})["id"] for kind in kinds}
        folders: dict[str, Path] = {kind: host.data_dir / "volumes" / id for kind, id in ids.items()}
        box = mounting(server, "whole")
        put(server, "whole", "/file", b"kept")
        never_healthy = {"command": ["sleep", "300"], "healthcheck": {"test": "false", "retries": 1000}}
        file = compose_file(server, {"a": {**never_healthy, "volumes": ["v:/v"]}}, volumes={"v": None})
        with host.running(["compose", "up", "-f", file, "--name", "g"]):
            wait_for(lambda: "g-a" in names(server))
            server.end(signal.SIGKILL)
        # As after a create's record, and a removal's; and a record that a damaged database has lost.
        for kind in ("made", "removed"):
            (folders[kind] / "unfinished").touch()
        with sqlite3.connect(host.data_dir / "sandboxes.db") as database:
            database.execute("DELETE FROM volumes WHERE name IN ('removed', 'unrecorded')")
        database.close()
        server.start()
        assert [kind for kind in kinds if folders[kind].exists()] == ["whole", "made", "unrecorded"]
        wait_for(lambda: names(server, "volumes") == ["made", "whole"])
        assert not list(host.data_dir.glob("volumes/*/unfinished"))
        assert sh(server, box, "cat /data/file") == "kept" and get(server, "whole", "/file") == b"kept"


def test_each_copy_of_a_compose_file_has_its_own_volumes_until_down_is_told_to_remove_them(team):
    put(team, new_volume(team, name="given"), "/file", b"given\n")
    services = {
        "writer": {"command": ["sh", "-c", "echo start >> /own/log"], "volumes": ["own:/own", "all:/all"]},
        "reader": {
            "volumes": ["own:/own:ro", {"type": "volume", "source": "given", "target": "/given"}],
            "depends_on": {"writer": {"condition": "service_completed_successfully"}},
        },
    }
    volumes = {"own": SMALL, "all": {"name": "common", **SMALL}, "given": {"external": True}, "unused": None}
    file = compose_file(team, services, volumes=volumes)
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda group: up(team, group, file), ["a", "b"]))
    assert names(team, "volumes") == ["a_own", "b_own", "common", "given"]
    assert sh(team, "a-reader", "cat /own/log /given/file; ! touch /own/x") == "start\ngiven\n"
    team.output("compose", "down", "a")
    up(team, "a", file)
    assert sh(team, "a-reader", "cat /own/log") == "start\nstart\n"
    team.output("compose", "down", "--volumes", "a")
    team.output("compose", "down", "b")
    team.output("compose", "down", "-v", "b")
    assert names(team, "volumes") == ["common", "given"]
    assert "group not found" in complaint(team, "compose", "down", "-v", "b")


def test_a_group_that_fails_leaves_no_volume_that_it_has_made(team):
    new_volume(team, name="g_old")
    services = {"a": {"command": ["false"], "volumes": ["old:/old", "new:/new"]}}
    services["b"] = {"depends_on": {"a": {"condition": "service_completed_successfully"}}}
    for new, cause in [(SMALL, "exit"), ({"external": True}, 'external volume "new" does not exist')]:
        file = compose_file(team, services, volumes={"old": None, "new": new})
        assert cause in team.call("compose", "up", "-f", file, "--name", "g").stderr
        assert (names(team), names(team, "volumes")) == ([], ["g_old"])
