"""Quotas on a workspace's sandboxes, memory and disk."""

import json
import random
from concurrent.futures import ThreadPoolExecutor

import concave
import e2b
import pytest
from databricks.sdk import errors
from databricks.sdk.service.sandbox import Sandbox

from harness.concave_sdk import Concave
from harness.e2b_sdk import E2b
from harness.images import file, tar
from harness.mcp_client import over_http
from harness.teams import SANDBOXES, Member, complaint, create, exhausted, names, sh

M = 1 << 20
# The least that a sandbox can count for.
SMALL = {"disk_bytes": 8 * M, "home_disk_bytes": 8 * M}
FILL = "head -c 3M /dev/urandom > data"


def granted(who: Member, requests: list[tuple[str, dict]]) -> int:
    """Posts them all at once. Those that fail must do so for the quota."""
    with ThreadPoolExecutor(len(requests)) as pool:
        answers = list(pool.map(lambda request: who.request("POST", *request), requests))
    refusals = [json.loads(content) for status, _, content in answers if status != 200]
    assert all(it["error_code"] == "RESOURCE_EXHAUSTED" and "quota" in it["message"] for it in refusals)
    return len(answers) - len(refusals)


def test_stopped_sandboxes_count_and_a_delete_makes_room(owner, red, blue):
    owner.output("workspace", "set", red.workspace, "--sandboxes", "2")
    create(red, "one"), create(red, "two")
    red.output("stop", "one")
    assert exhausted(red, "POST", SANDBOXES, {}) == (
        f'the workspace "{red.workspace}" has a quota of 2 sandboxes, holds 2, and would need 1 more; '
        "delete one"
    )
    assert "2 of 2" in red.output("workspace", "ls")
    create(blue)
    red.output("rm", "one")
    create(red, "three")
    assert names(red) == ["three", "two"]


def test_each_dialect_passes_the_refusal_on(join):
    red, words = join(sandboxes=1), "quota of 1 sandboxes"
    create(red, "only")
    assert words in complaint(red, "create")
    with Concave(red) as sdk, pytest.raises(concave.SandboxError, match=words):
        sdk.create()
    with E2b(red) as sdk, pytest.raises(e2b.RateLimitException, match=words):
        sdk.create()
    with over_http(red) as agent:
        assert words in agent.complains("run_command", command="true")
    with pytest.raises(errors.ResourceExhausted, match=words):
        red.client().sandbox.create_sandbox(Sandbox(), "more")
    assert names(red) == ["only"]


def test_a_lowered_quota_takes_nothing_away_and_zero_lifts_it(red):
    create(red, "one"), create(red, "two")
    red.set_quota(sandboxes=1, disk_bytes=M)
    red.output("stop", "one")
    assert sh(red, "one", "echo a") == sh(red, "two", "echo a") == "a\n"
    red.set_quota(sandboxes=0)
    assert "of disk" in exhausted(red, "POST", SANDBOXES, {})
    red.set_quota(disk_bytes=0)
    create(red)


def test_memory_counts_until_a_stop_and_again_from_any_start(join):
    red = join(memory_bytes=100 * M)
    create(red, "one", memory_bytes=64 * M)
    red.output("pause", "one")
    assert "quota of 100M of memory" in exhausted(red, "POST", SANDBOXES, {"memory_bytes": 64 * M})
    red.output("stop", "one")
    create(red, "two", memory_bytes=64 * M)
    for route, body in [
        ("/api/2.0/sandboxes/one/start", {}),
        ("/api/2.0/sandbox-exec/sandboxes/one/exec-sync", {"cmd": "true"}),
    ]:
        assert "quota of 100M of memory" in exhausted(red, "POST", route, body)
    assert red.request("POST", "/sandboxes/one/connect", {"timeout": 60})[0] == 429
    assert (red.state("one"), red.used()["memory_bytes"]) == ("stopped", 64 * M)
    red.output("stop", "two")
    assert sh(red, "one", "echo a") == "a\n"


def test_limits_that_nobody_asks_for_shrink_so_that_all_the_sandboxes_fit(join):
    red = join(sandboxes=3, memory_bytes=300 * M, disk_bytes=900 * M)
    made = [create(red) for _ in range(3)]
    assert {(it["memory_bytes"], it["disk_bytes"], it["home_disk_bytes"]) for it in made} == {(100 * M,) * 3}
    assert red.used() == {"sandboxes": 3, "memory_bytes": 300 * M, "disk_bytes": 600 * M}


def test_disk_counts_the_limits_of_stopped_sandboxes_too(join):
    red = join(disk_bytes=24 * M)
    create(red, "one", **SMALL)
    red.output("stop", "one")
    assert "quota of 24M of disk, holds 16M, and would need 16M" in exhausted(red, "POST", SANDBOXES, SMALL)
    red.output("rm", "one")
    create(red, **SMALL)


def test_a_snapshot_counts_once_and_for_as_long_as_a_sandbox_lies_on_it(join):
    red, route = join(disk_bytes=21 * M), f"{SANDBOXES}/box/snapshots"
    sh(red, create(red, "box")["name"], FILL)
    red.json("POST", route, {"name": "one"})
    sh(red, "box", FILL)
    assert "of disk" in exhausted(red, "POST", route, {"name": "two"})
    assert names(red, "snapshots") == ["one"]
    red.output("rm", "box")
    create(red, "box", snapshot="one")
    red.output("snapshot", "rm", "one")
    assert 19 * M <= red.used()["disk_bytes"] < 20 * M
    red.output("rm", "box")
    assert red.used()["disk_bytes"] == 0


def test_an_image_past_the_quota_gets_no_name(join):
    red = join(disk_bytes=5 * M)
    one, two = (red.host.file("a.tar", tar(file("a", random.Random(n).randbytes(3 * M)))) for n in (1, 2))
    red.output("image", "import", one, "one")
    red.output("image", "import", one, "same-layer")
    assert "quota of 5M of disk" in complaint(red, "image", "import", two, "two")
    assert names(red, "images") == ["host", "one", "same-layer"]
    red.output("image", "rm", "one", "same-layer")
    red.output("image", "import", two, "two")


@pytest.mark.parametrize(
    ("quota", "settings"),
    [
        ({"sandboxes": 3}, {}),
        ({"memory_bytes": 200 * M}, {"memory_bytes": 64 * M}),
        ({"disk_bytes": 50 * M}, SMALL),
    ],
    ids=["sandboxes", "memory", "disk"],
)
def test_creates_at_once_fill_a_quota_exactly(join, quota, settings):
    red = join(**quota)
    assert granted(red, [(SANDBOXES, settings)] * 10) == len(names(red)) == 3


def test_starts_at_once_fill_the_memory_quota_exactly(red):
    for number in range(5):
        red.json("POST", f"/api/2.0/sandboxes/{create(red, f's{number}', memory_bytes=64 * M)['name']}/stop")
    red.set_quota(memory_bytes=128 * M)
    assert granted(red, [(f"/api/2.0/sandboxes/s{number}/start", {}) for number in range(5)]) == 2
    assert red.used()["memory_bytes"] == 128 * M


def test_forks_that_do_not_all_fit_are_not_made_even_at_once(join):
    red, route = join(sandboxes=4), f"{SANDBOXES}/box/fork"
    create(red, "box")
    assert "quota of 4 sandboxes" in exhausted(red, "POST", route, {"count": 4})
    assert names(red) == ["box"]
    pairs = granted(red, [(route, {"count": 2})] * 4)
    assert pairs <= 1 and len(names(red)) == red.used()["sandboxes"] == 1 + 2 * pairs
    red.json("POST", route, {"count": 4 - len(names(red))})


@pytest.mark.parametrize(("verb", "room"), [("snapshots", 4 * M), ("fork", 36 * M)])
def test_copies_at_once_do_not_pass_the_disk_quota(join, verb, room):
    """Each copy has a layer of 3 MiB, and a fork has 16 MiB of limits beside it."""
    red = join(sandboxes=12, disk_bytes=6 * 16 * M + room)
    for number in range(6):
        sh(red, create(red, f"s{number}")["name"], FILL)
    requests = [(f"{SANDBOXES}/s{n}/{verb}", {} if verb == "fork" else {"name": f"c{n}"}) for n in range(6)]
    assert granted(red, requests) == 1 and red.used()["disk_bytes"] <= 6 * 16 * M + room
