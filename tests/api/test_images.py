"""Snapshots and images."""

import json

from harness.images import file, tar
from harness.teams import SANDBOXES, create, error, names

IMAGES = "/arenite/v1/images"


def read(server, sandbox: str, path: str) -> bytes:
    return server.request("GET", f"{SANDBOXES}/{sandbox}/content", path=path)[2]


def test_a_snapshot_is_replaced_only_on_request(server, box, shell):
    shell("printf old > /tmp/note")
    server.json("POST", f"{box}/snapshots", {"name": "saved"})
    shell("printf new > /tmp/note")
    assert error(server, "POST", f"{box}/snapshots", {"name": "saved"})[0] == "ALREADY_EXISTS"
    create(server, "old", snapshot="saved")
    assert server.output("snapshot", "create", "--replace", "box", "saved") == "saved\n"
    create(server, "new", snapshot="saved")
    assert [read(server, name, "/tmp/note") for name in ("old", "new")] == [b"old", b"new"]

    other = server.json("POST", f"{SANDBOXES}/old/snapshots", {"name": "other"})
    assert server.json("GET", "/arenite/v1/snapshots/other") == other
    assert server.json("GET", "/arenite/v1/snapshots", source="old")["snapshots"] == [other]


def test_a_tag_outlives_the_name_that_it_came_from(server, box, shell):
    shell("printf kept > /tmp/note")
    server.json("POST", f"{box}/snapshots", {"name": "saved"})
    first = server.json("POST", f"{IMAGES}/saved/tag", {"name": "team/app:v1"})
    second = server.json("POST", f"{IMAGES}/team%2Fapp:v1/tag", {"name": "app:v2"})
    assert first["id"] == second["id"] and server.json("GET", f"{IMAGES}/app:v2") == second
    server.json("DELETE", "/arenite/v1/snapshots/saved")
    server.json("DELETE", f"{IMAGES}/team%2Fapp:v1")
    assert names(server, "images") == ["host", "app:v2"]
    assert read(server, create(server, image="app:v2")["name"], "/tmp/note") == b"kept"
    assert error(server, "POST", f"{IMAGES}/host/tag", {"name": "other"})[0] == "INVALID_PARAMETER_VALUE"
    assert error(server, "POST", f"{IMAGES}/none/tag", {"name": "other"})[0] == "NOT_FOUND"


def test_a_built_images_start_command_runs_at_every_start_until_it_is_ready(server):
    commands = {
        "start_command": "sleep 0.2; echo up >> /tmp/log; touch /dev/shm/up",
        "ready_command": "test -e /dev/shm/up",
    }
    context = tar(file("Dockerfile", "FROM host\n"))
    assert (
        "start_command"
        in error(server, "POST", f"{IMAGES}:build", context, name="app", ready_command="true")[1]
    )
    events = server.request("POST", f"{IMAGES}:build", context, name="app", **commands)[2]
    assert "image" in json.loads(events.splitlines()[-1])
    create(server, "box", image="app")
    assert read(server, "box", "/tmp/log") == b"up\n"
    server.json("POST", f"{SANDBOXES}/box/stop")
    server.json("POST", f"{SANDBOXES}/box/start")
    assert read(server, "box", "/tmp/log") == b"up\nup\n"
