"""Creating, listing, changing, starting, stopping and deleting sandboxes."""

import json
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlencode

import pytest

from harness import need, wait_for
from harness.teams import SANDBOXES, Member, create, error, names

INVALID = "INVALID_PARAMETER_VALUE"
MIB = 1 << 20


def listed(server, *query: tuple[str, object]) -> list[str]:
    """In pages of two, so that every filter and order has to hold across pages."""
    found, token = [], ""
    while token is not None:
        status, _, body = server.request(
            "GET", f"{SANDBOXES}?{urlencode([*query, ('page_size', 2), ('page_token', token)])}"
        )
        assert status == 200, body
        page = json.loads(body)
        token = page["next_page_token"]
        assert len(page["sandboxes"]) == 2 or token is None
        found += [it["name"] for it in page["sandboxes"]]
    return found


def is_gone(server, name: str) -> bool:
    return server.request("GET", f"{SANDBOXES}/{name}")[0] == 404


def test_a_sandbox_is_stopped_started_and_deleted_by_its_name_or_its_id(server, box, shell):
    first = server.json("GET", box)
    by_id = f"{SANDBOXES}/{first['id']}"
    shell("echo kept > /tmp/note")
    assert [server.json("POST", f"{route}/stop")["state"] for route in (box, by_id)] == ["stopped"] * 2
    started = [server.json("POST", f"{route}/start") for route in (by_id, box)]
    assert [it["state"] for it in started] == ["running"] * 2
    assert first["start_time"] != started[0]["start_time"] == started[1]["start_time"]
    assert shell("cat /tmp/note") == "kept\n"
    assert server.json("DELETE", by_id) == {}
    assert error(server, "DELETE", box)[0] == "NOT_FOUND" and names(server) == []


def test_an_update_changes_only_what_it_names(server):
    tags = {"team": "ml", "stage": "test", "empty": ""}
    made = create(server, "box", display_name="Größe", tags=tags, idle_timeout="600s", lifetime="900s")
    assert (made["display_name"], made["tags"], made["idle_timeout"]) == ("Größe", tags, "600s")
    route = f"{SANDBOXES}/box"

    changed = server.json("PATCH", route, {"tags": {"stage": None, "team": "a=b", "absent": None}})
    assert changed["tags"] == {"team": "a=b", "empty": ""}
    assert {key for key in made if made[key] != changed[key]} == {"tags", "update_time"}

    changed = server.json("PATCH", route, {"lifetime": "90000s", "idle_timeout": "5000s"})
    assert changed["expire_time"] > made["expire_time"] and changed["idle_timeout"] == "5000s"
    changed = server.json("PATCH", route, {"display_name": None, "idle_timeout": "0s", "lifetime": None})
    assert [changed[key] for key in ("display_name", "idle_timeout", "expire_time")] == [None] * 3


def test_a_refused_update_changes_nothing(server, box):
    before = server.json("GET", box)
    for field, value in [
        ("tags", {"": "a"}),
        ("tags", {"a=b": "c"}),
        ("tags", {"long": "x" * 70_000}),
        ("display_name", "x" * 257),
        ("memory_bytes", 1),
        ("cpus", 0),
        ("pids", 0),
        ("disk_bytes", 1),
        ("lifetime", "2h"),
        ("on_timeout", "pause"),
        ("image", "other"),
    ]:
        code, message = error(server, "PATCH", box, {"idle_timeout": "60s", field: value})
        assert code == INVALID and field in message, (field, message)
    assert server.json("GET", box) | {"update_time": ""} == before | {"update_time": ""}


def test_new_limits_hold_from_the_next_start_of_a_stopped_sandbox(server, box, shell):
    allocate = {"code": "b'x' * (200 << 20)"}
    assert server.json("POST", f"{box}/commands:exec", allocate)["result"]["exit_code"] == 0
    server.json("POST", f"{box}/stop")
    limits = {"memory_bytes": 100 * MIB, "pids": 50, "disk_bytes": 64 * MIB}
    server.json("PATCH", box, limits)
    started = server.json("POST", f"{box}/start")
    need(started["memory_bytes"] is not None, "a memory cgroup")
    assert {key: started[key] for key in limits} == limits and started["home_disk_bytes"] == 64 * MIB
    assert server.json("POST", f"{box}/commands:exec", allocate)["result"]["status"] == "out_of_memory"


def test_new_timeouts_take_effect_on_a_running_sandbox(server, box):
    server.json("PATCH", box, {"idle_timeout": "0.1s"})
    wait_for(lambda: server.state("box") == "stopped")
    server.json("PATCH", box, {"lifetime": "0.1s"})
    wait_for(lambda: is_gone(server, "box"))


@pytest.mark.parametrize(("action", "state"), [("pause", "paused"), ("pause_without_memory", "stopped")])
def test_a_timeout_ends_as_it_was_told_to_and_the_retention_follows(server, action, state):
    made = create(server, "box", keep="nothing", timeout="600s", on_timeout=action, paused_retention="700s")
    assert (made["timeout"], made["on_timeout"], made["paused_retention"]) == ("600s", action, "700s")
    box = f"{SANDBOXES}/box"
    server.request("PUT", f"{box}/content", b"kept", path="/tmp/note")

    server.json("PATCH", box, {"timeout": "0.05s"})
    wait_for(lambda: server.state("box") == state)
    assert server.json("GET", box)["timeout_time"] is None
    assert server.json("POST", f"{box}/resume")["timeout_time"] is not None
    assert server.request("GET", f"{box}/content", path="/tmp/note")[2] == b"kept"

    server.json("PATCH", box, {"timeout": "0.05s", "paused_retention": "0.05s"})
    wait_for(lambda: is_gone(server, "box"))


def test_a_timeout_deletes_by_default_and_a_start_only_extends_it(server):
    made, box = create(server, "box", timeout="600s"), f"{SANDBOXES}/box"
    assert made["on_timeout"] == "delete" and made["expire_time"] == made["timeout_time"]
    assert server.json("POST", f"{box}/start", {"timeout": "60s"})["timeout_time"] == made["timeout_time"]
    assert server.json("POST", f"{box}/start", {"timeout": "6000s"})["timeout_time"] > made["timeout_time"]

    forks = [server.json("POST", f"{box}/fork", it)["sandboxes"][0] for it in ({}, {"timeout": "70s"})]
    assert [fork["timeout"] for fork in forks] == [None, "70s"]
    assert server.json("PATCH", box, {"timeout": None})["expire_time"] is None
    server.json("PATCH", box, {"timeout": "0.05s"})
    wait_for(lambda: is_gone(server, "box"))


def test_use_resumes_a_paused_sandbox_only_if_it_wakes_on_use(server, box, shell):
    server.json("POST", f"{box}/pause")
    assert error(server, "POST", f"{box}/commands:exec", {"shell": "true"})[0] == "INVALID_STATE"
    assert server.json("PATCH", box, {"wake_on_use": True})["state"] == "paused"
    assert shell("echo awake") == "awake\n" and server.state("box") == "running"


def test_a_pause_without_memory_ends_the_processes_and_keeps_every_file(server):
    create(server, "box", keep="nothing")
    box = f"{SANDBOXES}/box"
    server.json("POST", f"{box}/commands", {"cmd": "sleep", "args": ["300"]})
    server.request("PUT", f"{box}/content", b"kept", path="/tmp/note")
    assert server.json("POST", f"{box}/pause", {"keep_memory": False})["state"] == "stopped"
    assert server.json("POST", f"{box}/resume")["state"] == "running"
    assert server.json("GET", f"{box}/commands")["commands"] == []
    assert server.request("GET", f"{box}/content", path="/tmp/note")[2] == b"kept"
    server.json("POST", f"{box}/stop")
    assert server.request("GET", f"{box}/content", path="/tmp/note")[0] == 404


def test_creates_with_one_idempotency_key_make_one_sandbox_in_each_workspace(owner, server):
    def send(who, key: str, **settings) -> tuple[int, dict]:
        status, _, body = who.request("POST", SANDBOXES, settings, {"Idempotency-Key": key})
        return status, json.loads(body)

    with ThreadPoolExecutor(4) as pool:
        answers = list(pool.map(lambda _: send(server, "first"), range(4)))
    assert {(status, it["id"], it["state"]) for status, it in answers} == {(200, *names(server), "running")}
    named = [send(server, "second", name="named")[1]["id"] for _ in range(2)]
    assert named[0] == named[1] and len(names(server)) == 2
    assert send(server, "second", name="renamed")[0] == 409
    assert send(server, "third", name="named")[0] == 409 and len(names(server)) == 2

    stranger = Member(owner)
    assert send(stranger, "first")[1]["id"] != answers[0][1]["id"]
    stranger.delete_all()


def test_a_listing_is_filtered_and_ordered_across_pages(server):
    made = {
        "e": create(server, "e", tags={"team": "ml", "state": "odd"}),
        "a": create(server, "a", tags={"team": "ml", "gpu": "a=b"}),
        "d": create(server, "d", tags={"team": "mlops"}, network={}),
        "b": create(server, "b"),
    }
    server.json("POST", f"{SANDBOXES}/b/snapshots", {"name": "saved"})
    create(server, "c", tags={"team": "ml"}, snapshot="saved")
    server.json("POST", f"{SANDBOXES}/a/commands:exec", {"cmd": "true"})
    server.json("POST", f"{SANDBOXES}/a/stop")
    server.json("POST", f"{SANDBOXES}/b/pause")
    for query, expected in [
        ([], "abcde"),
        ([("order", "oldest")], "eadbc"),
        ([("order", "newest"), ("tag", "team")], "cdae"),
        ([("tag", "team=ml")], "ace"),
        ([("tag", "team=ml"), ("tag", "gpu=a=b")], "a"),
        ([("tag", "team=")], ""),
        ([("tag", "state=odd")], "e"),
        ([("tag", "team=ml"), ("state", "running")], "ce"),
        ([("state", "stopped"), ("state", "paused")], "ab"),
        ([("image", "saved")], "c"),
        ([("image", "host")], "abde"),
        ([("created_after", made["d"]["create_time"])], "bcd"),
        ([("created_before", made["d"]["create_time"])], "ae"),
        ([("has_network", "false")], "d"),
        ([("min_command_count", 1)], "a"),
        ([("max_command_count", 0)], "bcde"),
    ]:
        assert listed(server, *query) == list(expected), query
    for wrong in ({"state": "asleep"}, {"tags": "team=ml"}, {"created_after": "today"}, {"order": "size"}):
        assert error(server, "GET", SANDBOXES, **wrong)[0] == INVALID


def test_new_limits_hold_at_once_in_a_running_sandbox(server, box):
    need(server.json("GET", box)["memory_bytes"] is not None, "a memory cgroup")
    allocate, statuses = {"code": "b'x' * (200 << 20)"}, []
    for size in ("100M", "400M"):
        server.output("update", "box", "--memory", size)
        statuses.append(server.json("POST", f"{box}/commands:exec", allocate)["result"]["status"])
    assert statuses == ["out_of_memory", "completed"]


def test_an_update_past_the_quota_is_refused(server):
    create(server, "box", disk_bytes=100 * MIB)
    box = f"{SANDBOXES}/box"
    server.json("POST", f"{box}/stop")
    server.set_quota(disk_bytes=500 * MIB)
    assert error(server, "PATCH", box, {"disk_bytes": 600 * MIB})[0] == "RESOURCE_EXHAUSTED"
    assert server.json("GET", box)["disk_bytes"] == 100 * MIB
    assert server.json("PATCH", box, {"disk_bytes": 200 * MIB})["disk_bytes"] == 200 * MIB
