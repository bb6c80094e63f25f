"""The record of changes: causes, who sees it, its stream, its command and its bounds."""

import contextlib
import json
import os
import signal
import sqlite3
import subprocess

import pytest

from harness import Host, Variant, binary, wait_for
from harness.events import EVENTS, changes, end_of, events, execution_route, outcome, printed, streaming
from harness.images import file, tar
from harness.server import Server
from harness.teams import SANDBOXES, Member, complaint, create, error, sh

STREAM = f"{EVENTS}:stream"


def start(server: Server, line: str, name: str = "box") -> str:
    return server.json("POST", f"{SANDBOXES}/{name}/commands", {"shell": line})["command_id"]


def test_each_change_says_who_asked_and_outlives_the_sandbox(server):
    colleague = Member(server.server, server.workspace)
    made = create(server, "box")
    for verb in ("pause", "resume", "suspend", "stop"):
        colleague.json("POST", f"{SANDBOXES}/box/{verb}")
    sh(server, "box", "true")
    server.json("PATCH", f"{SANDBOXES}/box", {"tags": {"a": "b"}})
    colleague.json("DELETE", f"{SANDBOXES}/box")

    found = events(server, "box")
    own, other = server.token_id, colleague.token_id
    assert [(it["event"], it.get("cause"), it.get("by")) for it in found] == [
        ("created", "request", own),
        ("paused", "request", other),
        ("resumed", "request", other),
        ("suspended", "request", other),
        ("stopped", "request", other),
        ("started", "use", own),
        ("command", "request", own),
        ("command_ended", None, None),
        ("changed", "request", own),
        ("deleted", "request", other),
    ]
    assert found[-2]["detail"] == "tags"
    assert [it["sequence_number"] for it in found] == list(range(1, 11))

    create(server, "box")
    assert events(server, made["id"]) == found == events(server, "box")[:-1]


def test_forks_and_groups_say_who_asked(server):
    create(server, "box", group="team")
    server.json("POST", f"{SANDBOXES}/box/fork", {"count": 2})
    server.json("POST", "/arenite/v1/groups/team/stop")
    server.json("DELETE", "/arenite/v1/groups/team")
    found = events(server)
    assert [it["event"] for it in found] == ["created", "copied", "created", "created", "stopped", "deleted"]
    assert {it["by"] for it in found} == {server.token_id}


def test_each_deadline_is_named_as_the_cause(server):
    create(server, "idle", idle_timeout="1s")
    create(server, "old", lifetime="1s")
    create(server, "late", timeout="1s", on_timeout="pause_without_memory", paused_retention="1s")
    expected = {
        "idle": [("stopped", "idle")],
        "old": [("deleted", "lifetime")],
        "late": [("stopped", "timeout"), ("deleted", "paused_retention")],
    }
    wait_for(lambda: {name: changes(server, name)[1:] for name in expected} == expected)
    assert not any("by" in it for it in events(server, event="stopped,deleted"))


def test_a_sandbox_that_dies_says_so_and_ends_its_commands(server):
    made = create(server, "box")
    start(server, "sleep 300")
    os.kill(server.host.agent(made["id"]), signal.SIGKILL)
    wait_for(lambda: changes(server, "box")[-1] == ("stopped", "crash"))
    assert outcome(end_of(server, "box", "sleep 300")) == ("killed", None, "crash")


def test_a_start_that_fails_says_why(server):
    commands = {"name": "broken", "start_command": "exit 4", "ready_command": "false"}
    server.request("POST", "/arenite/v1/images:build", tar(file("Dockerfile", "FROM host\n")), **commands)
    _, message = error(server, "POST", SANDBOXES, {"name": "box", "image": "broken"})
    start, end, deleted = events(server, "box")
    assert (start["cause"], end["exit_code"]) == ("start_command", 4) and "exit code 4" in message
    assert (deleted["event"], deleted["cause"], deleted["detail"]) == ("deleted", "failed_to_start", message)


def test_a_record_stays_in_its_workspace(owner, server):
    stranger, made = Member(owner), create(server, "private")
    sh(server, "private", "echo hush")
    end = end_of(server, "private", "hush")
    assert printed(server, end) == "hush\n"
    for who in (stranger, owner):
        assert events(who, "private") == events(who, made["id"]) == []
        assert "private" not in str(events(who)) + who.request("GET", STREAM, follow="false")[2].decode()
        assert error(who, "GET", execution_route(end))[0] == "NOT_FOUND"
    create(stranger, "own")
    assert error(stranger, "GET", f"{SANDBOXES}/own/executions/{end['execution_id']}")[0] == "NOT_FOUND"
    stranger.delete_all()


def test_only_the_owner_sees_tokens_and_sandboxes_that_have_the_hosts_files(owner):
    helper = Member(owner, "default")
    mounts = [{"source": str(owner.host.folder()), "destination": "/data"}]
    mounted, plain = create(owner, mounts=mounts)["name"], create(owner)["name"]
    owner.delete_all()
    assert changes(owner, mounted) == changes(owner, plain) == changes(helper, plain) != []
    assert events(helper, mounted) == events(helper, event="token created") == []
    assert (events(owner, event="token created")[-1]["token"]) == helper.token_id


def test_pages_and_streams_give_each_event_once(server):
    create(server, "box")
    for number in range(4):
        sh(server, "box", f"echo {number}")
    everything = events(server)
    assert len(everything) == 9 and events(server, page_size=2) == everything
    assert events(server, page_size=2, order="newest") == everything[::-1]
    assert events(server, since=everything[5]["time"]) == everything[5:]
    with streaming(server, "GET", STREAM, follow="false") as lines:
        assert list(lines) == everything

    with streaming(server, "GET", STREAM, after=7, sandbox="box") as lines:
        assert [next(lines), next(lines)] == everything[7:]
        create(server, "other")
        # Nothing but the server's own look can find this end.
        start(server, "exit 7")
        assert [next(lines)["event"], next(lines)["exit_code"]] == ["command", 7]

    assert "the number 12" in error(server, "GET", STREAM, after=13)[1]
    assert "invalid since" in error(server, "GET", EVENTS, since="yesterday")[1]
    assert "invalid order" in error(server, "GET", EVENTS, order="up")[1]


def test_the_command_prints_a_table_or_json(server):
    create(server, "box")
    server.call("exec", "box", "--", "sh", "-c", "exit 3 # \x1b[2J")
    server.output("rm", "box")
    heading, created, _, ended, deleted = server.output("events", "box").splitlines()
    assert heading.split() == ["TIME", "SANDBOX", "EVENT", "CAUSE", "DETAIL"]
    assert created.split()[1:] == ["box", "created", "request", "by", server.token_id]
    assert ended.endswith(r"sh -c exit 3 # \u{1b}[2J: exit code 3") and "deleted" in deleted

    everything = events(server)
    for since in (
        "1h",
        "1H",
        "2001-01-01",
        "2001-01-01 10:00",
        "2001-01-01T10:00:00+02:00",
        "1000000000",
        "0",
    ):
        assert json.loads(server.output("events", "--json", "--since", since)) == everything, since
    assert json.loads(server.output("events", "box", "--json", "--since", "2999-01-01")) == []
    assert "no event names it" in complaint(server, "events", "bxo")
    assert "such as 10m" in server.call("events", "--since", "soon").stderr


@pytest.mark.parametrize("ending", [signal.SIGKILL, signal.SIGTERM], ids=["crash", "keep-running"])
def test_what_ends_while_the_server_is_away_is_recorded_once(ending):
    with Host(Variant.of_caller()) as host, Server(host, "--keep-running") as server:
        gate = host.folder()
        create(server, "box", mounts=[{"source": str(gate), "destination": "/gate"}])
        wait = "until [ -e /gate/open ]; do sleep 0.02; done; "
        follow = [binary(), "events", "-f", "--json"]
        with host.start(follow, stdout=subprocess.PIPE, text=True) as follower:
            try:
                followed = [json.loads(follower.stdout.readline())]
                start(server, wait + "echo first; exit 5")
                start(server, "sleep 300")
                cell = {"language": "bash", "code": f"echo begun; {wait} echo second; false"}
                with streaming(server, "POST", f"{SANDBOXES}/box/cells:run", cell) as lines:
                    assert any(it["type"] == "stdout" for it in lines) and events(server, event="cell")
                    # Its events have no time to be stored before a crash.
                    sh(server, "box", "echo third")
                    server.end(ending)
                (gate / "open").touch()
                wait_for(lambda: not any("/gate/open" in line for line in host.processes().values()))
                server.start()

                first, second = end_of(server, "box", "first"), end_of(server, "box", "second")
                assert (outcome(first), printed(server, first)) == (("completed", 5, None), "first\n")
                assert (second["status"], printed(server, second)) == ("failed", "begun\nsecond\n")
                assert outcome(end_of(server, "box", "third")) == ("completed", 0, None)
                (running,) = server.json("GET", f"{SANDBOXES}/box/executions")["executions"]
                server.json("POST", f"{execution_route(running)}/stop")
                assert changes(server, "box") == [("created", "request"), ("adopted", "server_restart")]

                everything = events(server)
                assert len(everything) == 10
                followed += [json.loads(follower.stdout.readline()) for _ in everything[1:]]
                assert followed == everything
            finally:
                follower.kill()


def test_a_shutdown_and_a_loss_are_told_apart_by_the_next_server():
    with Host(Variant.of_caller()) as host, Server(host) as server:
        create(server, "box")
        start(server, "echo working; sleep 300")
        (running,) = server.json("GET", f"{SANDBOXES}/box/executions")["executions"]
        wait_for(lambda: printed(server, running))
        server.end()
        server.start()
        end = end_of(server, "box", "working")
        assert (outcome(end), printed(server, end)) == (("killed", None, "shutdown"), "working\n")

        start(server, "sleep 301")
        made = create(server, "gone")
        server.json("DELETE", f"{SANDBOXES}/gone")
        agent = host.agent(end["sandbox_id"])
        server.end(signal.SIGKILL)
        os.kill(agent, signal.SIGKILL)
        wait_for(lambda: not host.agent(end["sandbox_id"]))
        server.start()
        assert changes(server, "box")[1:] == [
            ("stopped", "shutdown"),
            ("started", "use"),
            ("stopped", "lost"),
        ]
        assert outcome(end_of(server, "box", "301")) == ("unknown", None, "lost")
        assert changes(server, made["id"]) == [("created", "request"), ("deleted", "request")]


def test_a_flood_pushes_out_only_its_own_workspaces_commands_and_all_expires():
    with Host(Variant.of_caller()) as host, Server(host, "--event-space", "64K") as owner:
        quiet, loud = Member(owner), Member(owner)
        for who in (quiet, loud):
            create(who, "box")
            sh(who, "box", "echo early")
        early = {who: end_of(who, "box", "early") for who in (quiet, loud)}
        for _ in range(12):
            sh(loud, "box", f"seq 1000 # {'x' * 900}")

        assert len(events(quiet)) == 3 and printed(quiet, early[quiet]) == "early\n"
        kept = events(loud)
        assert kept[0]["event"] == "created" and kept[-1]["sequence_number"] == 27 and len(kept) < 15
        assert "expired" in error(loud, "GET", execution_route(early[loud]))[1]
        for who, first in [(loud, "dropped"), (quiet, "command")]:
            with streaming(who, "GET", STREAM, after=1, follow="false") as lines:
                assert next(lines)["event"] == first
            who.delete_all()

        def rows(table: str) -> int:
            with contextlib.closing(
                sqlite3.connect(f"file:{host.data_dir}/sandboxes.db?mode=ro", uri=True)
            ) as db:
                return db.execute(f"SELECT count(*) FROM {table}").fetchone()[0]

        assert rows("events") > 0 and rows("transcripts") == 0
        owner.end()
        with contextlib.closing(sqlite3.connect(host.data_dir / "sandboxes.db")) as db, db:
            db.execute("UPDATE events SET time_us = 0 WHERE number = 2")
        owner.start()
        with streaming(quiet, "GET", STREAM, after=1, follow="false") as lines:
            assert [next(lines)["event"] for _ in range(2)] == ["dropped", "command_ended"]
        owner.end()
        owner.start("--event-retention", "1s")
        wait_for(lambda: rows("events") == rows("event_totals WHERE bytes != 0") == 0)
        assert events(quiet) == []
