"""What one workspace has, no other sees, in any dialect."""

import json
import sys
import urllib.request

import concave
import e2b
import pytest
from databricks.sdk import errors
from databricks.sdk.service.sandbox import Sandbox
from prometheus_client.openmetrics.parser import text_string_to_metric_families

from harness import need, wait_for
from harness.box import HOME, Box
from harness.concave_sdk import Concave, raises_exactly
from harness.e2b_sdk import E2b, output
from harness.images import Image, file, layer, tar
from harness.mcp_client import over_http
from harness.registry import PASSWORD, USER, StandIn, basic
from harness.teams import SANDBOXES, Member, complaint, create, error, names, sh, team_server

STREAM = """
import grpc, sys
from databricks.sdk import WorkspaceClient
for token in sys.argv[1:]:
    try:
        process = WorkspaceClient(token=token).sandbox.execute_command("sandboxes/same", "cat", args=["mine"])
        print(process.stdout.read())
    except grpc.RpcError as error:
        print(error.code().name)
"""


def saying(text: str) -> Image:
    return Image(layer(file("says", text)))


def says(who, image: str) -> bytes:
    route = f"/api/2.0/sandbox-files/sandboxes/{create(who, image=image)['name']}/content"
    return who.request("GET", route, path="/says")[2]


def test_databricks_has_one_name_in_each_workspace(owner, red, blue):
    boxes = [Box(who.client().sandbox, "sandboxes/same") for who in (owner, red, blue)]
    for number, box in enumerate(boxes):
        with pytest.raises(errors.NotFound, match="sandbox not found"):
            box.state()
        box.api.create_sandbox(Sandbox(), "same")
        box.write(f"{HOME}/mine", b"%d" % number)
    assert [box.output("cat mine") for box in boxes] == ["0", "1", "2"]
    boxes[0].api.stop_sandbox("sandboxes/same")
    boxes[1].api.delete_sandbox("sandboxes/same")
    assert [len(list(box.api.list_sandboxes())) for box in boxes] == [1, 0, 1]
    assert (boxes[0].state(), boxes[2].state()) == ("STOPPED", "RUNNING")


def test_a_stream_reaches_the_sandbox_of_its_tokens_workspace(owner, red, blue, join):
    for who, text in [(red, "red"), (blue, "blue")]:
        sh(who, create(who, "same")["name"], f"printf {text} > mine")
    tokens = [red.token, blue.token, join().token]
    done = owner.host.outside([sys.executable, "-c", STREAM, *tokens], owner.env)
    assert done.stdout.split() == ["red", "blue", "NOT_FOUND"], done.stderr


def test_two_tokens_of_one_workspace_share_all(red, join):
    create(red, "ours")
    colleague = join(red.workspace)
    red.revoke()
    assert sh(colleague, "ours", "echo here") == "here\n"


def test_concave_lists_and_finds_only_its_own(red, blue):
    with Concave(red) as sdk:
        made = sdk.create()
        with Concave(blue) as other:
            own = other.create()
            assert [it.id for it in concave.Sandbox.list()] == [own.id]
            with raises_exactly(concave.SandboxNotFoundError):
                concave.Sandbox.get(made.id)
        assert [it.id for it in concave.Sandbox.list()] == [made.id]
        assert concave.Sandbox.get(made.id).execute("echo here").stdout == "here\n"


def test_e2b_lists_joins_and_kills_only_its_own(red, blue):
    with E2b(red) as sdk:
        made = sdk.create()
        made.files.write("mine", "red")
        snapshot = made.create_snapshot().snapshot_id
        with E2b(blue) as other:
            own = other.create()
            assert [it.sandbox_id for it in e2b.Sandbox.list().next_items()] == [own.sandbox_id]
            assert e2b.Sandbox.list_snapshots().next_items() == []
            for reach in (e2b.Sandbox.connect, e2b.Sandbox.get_info, e2b.Sandbox.pause):
                with pytest.raises(e2b.SandboxNotFoundException):
                    reach(made.sandbox_id)
            with pytest.raises(e2b.SandboxException, match="not found"):
                other.create(snapshot)
            assert not e2b.Sandbox.kill(made.sandbox_id) and not e2b.Sandbox.delete_snapshot(snapshot)
        assert output(e2b.Sandbox.connect(made.sandbox_id), "cat mine") == "red"
        assert sdk.create(snapshot).files.read("mine") == "red"


def test_an_idempotency_key_names_one_sandbox_in_each_workspace(red, blue):
    def made(who: Member) -> str:
        body, headers = {"templateID": "base"}, {"Idempotency-Key": "once"}
        return json.loads(who.request("POST", "/sandboxes", body, headers)[2])["sandboxID"]

    assert made(red) == made(red) != made(blue)


def test_a_template_with_its_uploads_and_its_cache_is_its_builders(red, blue):
    def build(who: Member) -> str:
        steps = e2b.Template(who.host.tree({"note": "copied"})).from_base_image().copy("note", "note")
        e2b.Template.build(steps.run_cmd("cat /proc/sys/kernel/random/uuid >> note"), "app")
        return sdk.create("app").files.read("note")

    with E2b(red) as sdk:
        first = build(red)
        assert first.startswith("copied") and build(red) == first
    with E2b(blue) as sdk:
        assert not e2b.Template.exists("app")
        assert build(blue) != first
    with E2b(red) as sdk:
        assert sdk.create("app").files.read("note") == first


def test_mcp_has_a_default_sandbox_and_snapshots_in_each_workspace(owner, red, blue):
    with over_http(red) as one, over_http(blue) as other:
        one.sh("touch /tmp/mine")
        one.says("create_sandbox", name="extra")
        one.says("snapshot_sandbox")
        assert (one.sh("ls /tmp").strip(), other.sh("ls /tmp")) == ("mine", "[no output]")
        assert "there is no sandbox" in other.complains("run_command", command="true", sandbox="extra")
        assert "extra" in one.says("list_sandboxes") and "extra" not in other.says("list_sandboxes")
    assert [len(names(who)) for who in (red, blue, owner)] == [2, 1, 0]
    assert [len(names(who, "snapshots")) for who in (red, blue)] == [1, 0]


def test_an_mcp_session_cannot_be_taken_up_from_another_workspace(red, blue):
    headers = {"Content-Type": "application/json", "Accept": "application/json, text/event-stream"}
    hello = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "", "version": ""}}
    message = {"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": hello}
    headers["Mcp-Session-Id"] = red.request("POST", "/mcp", message, headers)[1]["Mcp-Session-Id"]
    message = {"jsonrpc": "2.0", "method": "notifications/initialized"}
    assert [who.request("POST", "/mcp", message, headers)[0] for who in (blue, red)] == [404, 202]


def test_snapshots_and_forks_stay_in_their_workspace(owner, red, blue):
    red.output("create", "box")
    sh(red, "box", "echo red > mine")
    red.output("snapshot", "create", "box", "ready")
    fork = red.output("fork", "box").strip()
    for stranger in (owner, blue):
        assert stranger.output("ls", "-q") == "" and "ready" not in stranger.output("snapshot", "ls")
        assert "sandbox not found" in complaint(stranger, "exec", fork, "--", "true")
        assert "there is no snapshot" in complaint(stranger, "create", "--from", "ready")
        assert "there is no snapshot" in complaint(stranger, "snapshot", "rm", "ready")
    blue.output("snapshot", "create", blue.output("create").strip(), "ready")
    blue.output("snapshot", "rm", "ready")
    assert sh(red, create(red, snapshot="ready")["name"], "cat mine") == sh(red, fork, "cat mine") == "red\n"


@pytest.mark.parametrize("way", ["root file system", "layout", "build"])
def test_an_image_that_was_imported_or_built_is_seen_by_no_other(owner, red, blue, way):
    def store(who, text: str) -> None:
        if way == "build":
            files = {"Dockerfile": "FROM host\nCOPY says /says\n", "says": text}
            who.output("image", "build", "-t", "app", who.host.tree(files))
        else:
            archive = saying(text).archive() if way == "layout" else tar(file("says", text))
            who.output("image", "import", who.host.file("image.tar", archive), "app")

    store(owner, "owner")
    try:
        assert names(red, "images") == ["host"]
        assert red.request("POST", "/sandboxes", {"templateID": "app"})[0] == 404
        store(red, "red")
        assert (names(red, "images"), names(blue, "images")) == (["host", "app"], ["host"])
        assert "there is no image" in complaint(blue, "image", "rm", "app")
        assert says(owner, "app") == b"owner"
    finally:
        owner.output("image", "rm", "app")
    assert says(red, "app") == b"red"


def test_the_owners_pulls_with_no_login_are_shared_and_a_workspaces_are_not():
    with team_server("--pool", "0", "--allow-private", "127.0.0.1") as owner:
        red, blue = Member(owner), Member(owner)
        with StandIn(owner.host) as registry:
            shared, private = registry.offer(saying("shared")), registry.offer(saying("private"))
            owner.output("image", "pull", shared)
            red.output("image", "pull", private)
        assert names(owner, "images") == names(blue, "images") == ["host", shared]
        assert "who alone can remove it" in complaint(blue, "image", "rm", shared)
        red.output("image", "import", red.host.file("image.tar", saying("red").archive()), shared)
        assert [says(who, shared) for who in (owner, blue, red)] == [b"shared", b"shared", b"red"]
        owner.output("image", "rm", shared)
        assert says(red, private) == b"private"
        red.delete_all(), blue.delete_all()


def test_a_workspace_pulls_without_the_owners_logins():
    with team_server("--pool", "0", "--allow-private", "127.0.0.1") as owner, StandIn(owner.host) as registry:
        registry.needs_password, reference = True, registry.offer(saying("private"))
        settings = owner.host.home / ".docker/config.json"
        settings.parent.mkdir()
        login = {"auth": basic(USER, PASSWORD).removeprefix("Basic ")}
        settings.write_text(json.dumps({"auths": {registry.address: login}}))
        assert "cannot pull" in error(Member(owner), "POST", SANDBOXES, {"image": reference})[1]
        assert registry.requests and not any(headers["Authorization"] for _, headers in registry.requests)
        assert says(owner, reference) == b"private"


def test_namesakes_have_ports_and_addresses_of_their_own(red, blue):
    need("busybox")
    urls = []
    for who in (red, blue):
        create(who, "same")
        sh(who, "same", f"printf {who.workspace} > index.html; busybox httpd -p 127.0.0.1:8000")
        urls.append(who.output("publish", "same", "8000").strip())
    for who, url in zip((red, blue), urls, strict=True):
        proxied = who.request("GET", "/sandbox-proxy/sandboxes/same/ports/8000/")[2]
        assert proxied == urllib.request.urlopen(url).read() == who.workspace.encode()
    blue.output("unpublish", "same", "8000")
    assert urllib.request.urlopen(urls[0]).read() == red.workspace.encode()


def test_figures_are_of_the_workspace_and_only_the_owner_has_the_servers(owner, red, blue):
    def figures(who) -> dict[tuple[str, ...], float]:
        families = text_string_to_metric_families(who.request("GET", "/metrics")[2].decode())
        samples = [it for family in families for it in family.samples]
        return {(it.name, *it.labels.values()): it.value for it in samples if it.value}

    for who in (red, red, blue):
        create(who, memory_bytes=64 << 20)
    running = ("arenite_sandboxes", "running")
    assert (figures(red), figures(blue)) == ({running: 2}, {running: 1})
    assert figures(owner)[running] == 3 and ("arenite_http_responses_total", "200") in figures(owner)
    assert (red.used()["sandboxes"], red.used()["memory_bytes"]) == (2, 128 << 20)
    assert [line.split()[0] for line in red.output("workspace", "ls").splitlines()] == ["NAME", red.workspace]
    assert {"default", red.workspace, blue.workspace} <= set(names(owner, "workspaces"))


def test_an_audit_line_names_the_workspace(owner, red):
    made = create(red)
    line = wait_for(lambda: next((it for it in owner.log.read_text().splitlines() if made["id"] in it), ""))
    assert red.workspace in line.replace(made["name"], "")
