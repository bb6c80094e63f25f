"""Sandboxes' settings and states, images, snapshots, groups, ports, and what the owner manages."""

import socket
import urllib.request
from datetime import timedelta

import pytest

import arenite
from arenite import Client, Sandbox
from harness import images, projects, wait_for
from harness.registry import Registry
from harness.teams import names


def test_a_sandbox_takes_the_options_of_the_command_line(client):
    options = {"pids": 99, "lifetime": "1h 30m", "idle_timeout": timedelta(minutes=1), "keep": "home"}
    box = Sandbox.create("dev", tags={"team": "ml"}, env={"A": "a"}, allow="example.com", **options)
    other = Sandbox.create(net="none")
    assert (box.details.idle_timeout, box.details.keep) == (timedelta(minutes=1), "home")
    assert round((box.details.expire_time - box.details.create_time).total_seconds() / 60) == 90
    assert box.network().policy.to_json() == {"public": False, "allow": ["example.com"], "deny": []}
    assert other.set_network(net="public", deny="example.com").policy.public
    with pytest.raises(arenite.InvalidRequestError, match="whole policy"):
        box.set_network(deny="example.com")
    assert [found.name for found in client.sandboxes.list(tags={"team": None}, state="running")] == ["dev"]
    assert client.sandboxes.list(state=[]) == []
    box.update(lifetime=None, tags={"team": None, "b": "c"})
    assert (box.info().expire_time, box.details.tags) == (None, {"b": "c"})
    for change, state in [(box.pause, "paused"), (box.resume, "running"), (box.stop, "stopped")]:
        change()
        assert box.details.state == state
    with pytest.raises(arenite.AlreadyExistsError):
        Sandbox.create("dev")
    with Sandbox.connect("dev"):
        pass
    assert box.exec("echo $A").stdout == "a\n"


@pytest.mark.parametrize(
    ("options", "error", "complaint"),
    [
        ({"memroy": "1G"}, TypeError, "did you mean 'memory'"),
        ({"memory": "plenty"}, arenite.InvalidRequestError, 'such as "512M"'),
        ({"memory": "1K"}, arenite.InvalidRequestError, "invalid memory"),
        ({"net": False}, arenite.InvalidRequestError, "invalid net"),
        ({"mounts": "/srv"}, arenite.InvalidRequestError, "SOURCE:/destination"),
        ({"mounts": "/srv:/srv"}, arenite.PermissionDeniedError, "owner's token"),
        ({"snapshot": "none"}, arenite.NotFoundError, "no snapshot"),
    ],
)
def test_a_bad_option_is_named(options, error, complaint):
    with pytest.raises(error, match=complaint):
        Sandbox.create(**options)


def test_a_project_gives_a_patch(owner, server):
    project = projects.repository(server.host, {"a": "old\n"})
    with owner.sandboxes.create(project=project, mounts=f"{project}:/original") as box:
        box.exec("echo new > a", check=True)
        assert "-old\n+new\n" in str(box.diff()) and box.files.read("/original/a") == "old\n"


def test_a_build_shows_progress_and_is_sent_only_what_is_not_ignored(client, server):
    dockerfile = (
        "FROM host\nARG A\nCOPY . /app\nRUN --mount=type=secret,id=s echo $A $(wc -c < /run/secrets/s)\n"
    )
    folder = server.host.tree({"Dockerfile": dockerfile, ".dockerignore": "*\n!kept", "kept": "", ".env": ""})
    progress = []
    image = client.images.build(
        "app", folder, args={"A": "a"}, secrets={"s": "123"}, on_progress=progress.append
    )
    assert "a 3" in [it.text.strip() for it in progress] and "step" in [it.kind for it in progress]
    assert Sandbox.map(["ls -A /app"], image=image.name)[0].stdout == "kept\n"
    with pytest.raises(arenite.ImageError, match="last words"):
        client.images.build("bad", text="FROM host\nRUN echo last words | tr a-z a-z; false")
    lines = []
    build = client.builds.wait(
        client.builds.start("late", text="FROM host\nENV A=b").id, on_line=lines.append
    )
    assert (build.state, client.images.get("late").envs["A"]) == ("succeeded", "b") and lines
    with pytest.raises(arenite.InvalidRequestError, match="Dockerfile"):
        client.images.build("none", server.host.folder())


def test_a_snapshot_travels_as_a_file_and_through_a_registry(owner, server, tmp_path):
    owner.images.load("sdk/base", server.host.file("image.tar", images.busybox_tar()))
    with owner.sandboxes.create(image="sdk/base") as box, Registry(server.host) as registry:
        box.files.write("/prepared", "yes")
        box.snapshot("sdk-taken")
        owner.snapshots.save("sdk-taken", tmp_path / "saved")
        owner.snapshots.load("sdk-loaded", tmp_path / "saved")
        pushed, progress = f"{registry.address}/sdk:1", []
        owner.snapshots.push("sdk-loaded", pushed)
        owner.images.pull(pushed, on_progress=progress.append)
    assert owner.sandboxes.map(["cat /prepared"], image=pushed)[0].stdout == "yes"
    assert "layer" in [it.kind for it in progress]


def test_a_group_is_made_from_a_compose_file(client, server, monkeypatch):
    compose = """
services:
  site:
    build: .
    command: python3 -m http.server 8000
    working_dir: /tmp
    healthcheck: {test: "bash -c ': < /dev/tcp/127.0.0.1/8000'", interval: 50ms, retries: 1000}
  visitor: {image: host, env_file: more.env, environment: {A: "${FROM_FILE} ${OWN} ${GIVEN}"}}
"""
    files = {"compose.yaml": ("\ufeff" + compose).replace("\n", "\r\n"), "Dockerfile": "FROM host\nENV A=b"}
    folder = server.host.tree({**files, ".env": "FROM_FILE=1", "more.env": "B=4"})
    monkeypatch.setenv("OWN", "2")
    with client.groups.up(folder, name="shop", variables={"GIVEN": "3"}) as group:
        assert group["visitor"].exec("echo $A $B < /dev/tcp/site/8000").stdout == "1 2 3 4\n"
        assert [found.name for found in client.groups.list()] == [client.groups.connect("shop").name]
        with pytest.raises(arenite.AlreadyExistsError):
            client.groups.up(folder, name="shop", variables={"GIVEN": "3"})
    assert names(server) == []


def test_a_server_gets_only_the_files_and_variables_that_a_compose_file_names(tmp_path, monkeypatch):
    from arenite._compose import ComposeRequest
    from arenite.types import ComposePlan, PlannedBuild

    (tmp_path / "app").mkdir()
    (tmp_path / "app/compose.yaml").write_text("env_file: ../named.env\nimage: ${NAMED}")
    for name in ("named.env", "other.env", "NAMED", "OTHER"):
        (tmp_path / name).write_text("a")
        monkeypatch.setenv(name, "a")
    request = ComposeRequest(tmp_path / "app", {})
    request.supply(
        ComposePlan({"wanted_files": [f"{tmp_path}/named.env"], "wanted_variables": ["NAMED", "OTHER"]})
    )
    assert request.body["variables"] == {"NAMED": "a", "OTHER": None}
    for ask in [
        lambda: request.supply(ComposePlan({"wanted_files": [f"{tmp_path}/app/../other.env"]})),
        lambda: request.build_options(PlannedBuild({"context": str(tmp_path)})),
    ]:
        with pytest.raises(arenite.InvalidRequestError, match="outside the compose file's folder"):
            ask()


def test_a_port_is_reached_by_request_address_tunnel_and_forward(box):
    box.files.write("a b", "page")
    assert box.ports.request(8000).status == 502
    box.spawn("python3 -m http.server 8000")
    wait_for(lambda: box.ports.request(8000).status == 200)
    assert (box.ports.request(8000, "/a b?c=d").text, box.ports.request(8000, "/none").status) == (
        "page",
        404,
    )
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    assert direct.open(box.ports.publish(8000).rstrip("/") + "/a%20b").read() == b"page"
    assert box.ports.unpublish(8000)
    with box.ports.forward(8000) as forward:
        assert [direct.open(f"{forward.url}/a%20b").read() for _ in range(2)] == [b"page"] * 2
        idle = socket.create_connection(("127.0.0.1", forward.port))
    with idle, pytest.raises(ConnectionRefusedError):
        socket.create_connection(("127.0.0.1", forward.port))
    with box.ports.connect_ssh() as tunnel:
        assert tunnel.receive().startswith(b"SSH-2.0")


def test_a_volume_outlives_its_sandbox(client):
    volume = client.volumes.create("data", size="16M")
    volume.files.write("in", "6")
    with Sandbox.create(volumes="data:/data") as box:
        box.exec("cp /data/in /data/out", check=True)
        with pytest.raises(arenite.WrongStateError):
            volume.delete()
    assert (volume.files / "out").read_text() == "6" and not volume.files.exists("none")
    assert not Sandbox.map(["touch /data/new"], volumes="data:/data:ro")[0].ok
    assert [found.details.size_bytes for found in client.volumes.list()] == [16 << 20]
    volume.delete()


def test_a_sandbox_has_only_a_secrets_placeholder(client):
    secret = client.secrets.set("API_KEY", "the-real-value", hosts="api.example.com")
    assert (
        Sandbox.map(["printf $API_KEY"], secrets="API_KEY", allow="api.example.com")[0].stdout
        == secret.placeholder
    )
    assert "real" not in repr(client.secrets.list())
    client.secrets.delete("API_KEY")


def test_events_are_listed_followed_and_resumed(client, box):
    with box.events.stream(event="command_ended") as events:
        process = box.spawn("echo begun; sleep 600")
        next(process.output())
        (running,) = box.executions()
        box.stop_execution(running.execution_id)
        ended = events.next(60)
    assert (ended.status, ended.execution_id) == ("killed", running.execution_id)
    assert box.transcript(ended.execution_id).outputs[0]["text"] == "begun\n"
    box.stop()
    assert client.events.stream(after=ended.sequence_number).next(60).event == "stopped"
    assert [event.event for event in client.events.list(limit=1)] == ["created"]
    assert list(box.events.stream(follow=False)) == box.events.list()


def test_the_owner_manages_workspaces_and_the_data_folder(owner, client, server, tmp_path):
    token = owner.tokens.create("sdk-team")
    assert token.token not in repr(token)
    assert owner.workspaces.set_quota("sdk-team", sandboxes=1, disk="1G").quota.disk_bytes == 1 << 30
    member = Client(server.url, token.token)
    member.sandboxes.create()
    with pytest.raises(arenite.LimitError):
        member.sandboxes.create()
    assert ("sdk-team", "sandboxes", 1) in [
        (it.workspace, it.kind, it.count) for it in member.disk_usage().usage
    ]
    with pytest.raises(arenite.PermissionDeniedError):
        member.prune(dry_run=True)
    owner.prune(dry_run=True, unused_for=0)
    owner.backup(tmp_path / "backup", keep_memory=False)
    assert (tmp_path / "backup").stat().st_size and (tmp_path / "backup").stat().st_mode & 0o077 == 0
    owner.workspaces.delete("sdk-team", force=True)
    with pytest.raises(arenite.AuthenticationError):
        member.sandboxes.list()
