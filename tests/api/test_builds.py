"""Detached builds."""

import json

from harness import wait_for
from harness.images import file, tar
from harness.teams import SANDBOXES, create, error, names

BUILDS = "/arenite/v1/builds"


def start(server, dockerfile: str, **options) -> str:
    """Returns the build's route."""
    context = tar(file("Dockerfile", dockerfile), file("note", "copied"))
    return f"{BUILDS}/{server.json('POST', BUILDS, context, name='app', **options)['id']}"


def wait_for_end(server, build: str) -> dict:
    wait_for(lambda: server.json("GET", build)["state"] in ("succeeded", "failed"), "the build's end")
    return server.json("GET", build)


def log(server, build: str, offset: int = 0) -> list[str]:
    return [line["text"] for line in server.json("GET", f"{build}/log", offset=offset)["lines"]]


def test_a_detached_build_stores_its_image_and_keeps_its_log_in_pages(server):
    dockerfile = "FROM host\nARG LAST\nCOPY note /tmp/note\nRUN seq $LAST; printf unfinished\n"
    build = start(server, dockerfile, args=json.dumps({"LAST": "1200"}))
    ended = wait_for_end(server, build)
    assert (ended["state"], ended["error"]) == ("succeeded", None)
    first, second = log(server, build), log(server, build, 1000)
    assert first[:2] == ["[1/4] FROM host", "[2/4] ARG LAST"] and len(first) == 1000
    assert (first + second)[4:] == [*map(str, range(1, 1201)), "unfinished"]
    assert log(server, build, len(first + second)) == []
    assert server.json("GET", BUILDS)["builds"] == []
    assert server.json("GET", BUILDS, all="true")["builds"] == [ended]
    create(server, "box", image="app")
    assert server.request("GET", f"{SANDBOXES}/box/content", path="/tmp/note")[2] == b"copied"


def test_a_detached_build_that_fails_says_why_and_stores_no_image(server):
    build = start(server, "FROM host\nRUN echo sorry; exit 3\n")
    ended = wait_for_end(server, build)
    assert ended["state"] == "failed" and "exit code 3" in ended["error"]
    assert log(server, build)[-2:] == ["sorry", ended["error"]]
    assert names(server, "images") == ["host"]


def test_a_cancelled_build_can_still_be_read(server):
    build = start(server, "FROM host\nRUN echo begun; sleep 300\n")
    wait_for(lambda: "begun" in log(server, build), "the step's output")
    assert server.json("GET", build)["state"] == "running"
    server.json("DELETE", build)
    ended = server.json("GET", build)
    assert ended["state"] == "failed" and "cancelled" in ended["error"]
    assert server.used()["memory_bytes"] == 0
    assert error(server, "DELETE", build)[0] == "NOT_FOUND"


def test_a_build_that_streams_is_forgotten_at_its_end(server):
    context = tar(file("Dockerfile", "FROM host\n"))
    events = server.request("POST", "/arenite/v1/images:build", context, name="app")[2]
    assert "image" in json.loads(events.splitlines()[-1])
    assert server.json("GET", BUILDS, all="true")["builds"] == []


def test_a_templates_build_is_read_through_the_same_routes(server):
    build_id = json.loads(server.request("POST", "/v3/templates", {"name": "app"})[2])["buildID"]
    build = f"{BUILDS}/{build_id}"
    assert server.json("GET", build)["state"] == "requested"
    steps = {"fromTemplate": "base", "steps": [{"type": "RUN", "args": ["echo hello"]}]}
    starts = [server.request("POST", f"/v2/templates/app/builds/{build_id}", steps)[0] for _ in range(2)]
    assert starts == [202, 400]
    assert wait_for_end(server, build)["state"] == "succeeded"
    assert "hello" in log(server, build)
