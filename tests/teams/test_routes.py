"""Every route, with no token, a wrong one and another workspace's, and then with the right one.

The routes are read from /openapi.json and from the server's source, so a new one is walked at once. It
fails here until its control succeeds, which may take an entry in `BODIES` or `QUERIES`."""

import contextlib
import functools
import json
import re
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import urlencode, urlsplit

import grpc
import pytest

from harness import REPOSITORY, need
from harness.images import file, tar
from harness.mcp_client import over_http
from harness.server import Server, fresh_name
from harness.teams import SANDBOXES, Member, create, names, sh
from harness.volumes import VOLUMES, put

SOURCE = REPOSITORY / "crates/server/src"
WRONG = "e2b_" + "0" * 40
Route = tuple[str, str]

# What each file of the server registers, beyond what `in_source` and /openapi.json give.
PROXY = "/sandbox-proxy/sandboxes/{sandbox_id}/ports/{port}"
OWN_PROXY = SANDBOXES + "/{sandbox_id}/ports/{port}/http"
CONSOLE = ["/console", "/console/", "/console/{file}"]
BY_HAND = {
    "console/mod.rs": 3,
    "v1/ports.rs": 1,  # The proxy
    "compat/databricks/ports.rs": 1,
    "compat/databricks/mod.rs": 1,  # gRPC
    "compat/e2b/mod.rs": 1,  # What is not supported
    "mcp/mod.rs": 1,
}
PUBLIC = {"/healthz", "/openapi.json", "/.well-known/databricks-config"}
UPLOAD = "/template-uploads/{id}"
OWNERS = {
    ("GET", "/arenite/v1/tokens"),
    ("POST", "/arenite/v1/tokens"),
    ("DELETE", "/arenite/v1/tokens/{name}"),
    ("PATCH", "/arenite/v1/workspaces/{name}"),
    ("DELETE", "/arenite/v1/workspaces/{name}"),
    ("POST", "/arenite/v1/prune"),
    ("GET", "/arenite/v1/backup"),
    ("POST", "/arenite/v1/images/{name}/share"),
    ("POST", "/arenite/v1/images/{name}/unshare"),
}
# These name nothing that exists yet.
FREE_NAMES = {"/templates/{id}/files/{hash}"}
# This makes what it names, so a stranger gets a secret of their own.
SET_SECRET = ("PUT", "/arenite/v1/secrets/{name}")

ARCHIVE = tar(file("Dockerfile", "FROM host\n"))
FORM = b'--b\r\nContent-Disposition: form-data; name="file"\r\n\r\na\r\n--b--\r\n'
COMPOSE = {"name": "another", "compose_files": ["c"], "files": {"c": "services: {a: {image: host}}"}}
# By the end of the path. The first that fits is taken.
BODIES = {
    "/exec-sync": {"cmd": "true"},
    "/commands": {"cmd": "true"},
    "/commands:run": {"cmd": "true"},
    "/commands:exec": {"cmd": "true"},
    "/jobs:run": {"command": {"cmd": "true"}},
    "/cells:run": {"code": "true", "language": "bash"},
    "/contexts": {"language": "bash"},
    "/close-output": {"stream": "stdout"},
    "/resize": {"cols": 80, "rows": 24},
    "/screen": {"cols": 80, "rows": 24},
    "/signal": {"signal": "SIGTERM"},
    "/directories:make": {"path": "/tmp/new"},
    "/paths:remove": {"path": "/tmp/file"},
    "/paths:rename": {"source": "/tmp/file", "destination": "/tmp/new"},
    "/files:mkdir": {"path": "/tmp/new"},
    "/files:remove": {"path": "/tmp/file"},
    "/files:move": {"source": "/tmp/file", "destination": "/tmp/new"},
    "/tag": {"name": "another"},
    "/links": {"path": "/tmp/new", "target": "file"},
    "/snapshots": {"name": "another"},
    "/images:build": ARCHIVE,
    "/v1/builds": ARCHIVE,
    "/images:import": ARCHIVE,
    "/snapshots:load": ARCHIVE,
    "/push": {"name": "127.0.0.1:1/none"},
    "/archive": ARCHIVE,
    "/images:pull": {"name": "127.0.0.1:1/none"},
    "/groups": COMPOSE,
    "/groups:plan": COMPOSE,
    "/volumes": {"name": "another", "size_bytes": 8 << 20},
    "/tokens": {"workspace": "walked"},
    "/prune": {"dry_run": True},
    "/v1/secrets/{name}": {"value": "a value", "hosts": ["example.com"]},
    "/secrets/{id}": {"value": "a value"},
    "/secrets": {"name": "another", "value": "a value"},
    "/exec": {"command": "true"},
    "/execute_stream": {"command": "true"},
    "/run": {"code": "1", "language": "python"},
    "/run_stream": {"code": "1", "language": "python"},
    "/read_file": {"path": "/tmp/file"},
    "/write_file": {"path": "/tmp/new", "content": "YQ=="},
    "/api/v1/sandboxes/{id}/files": FORM,
    "/api/v1/sandboxes/{id}/publish": {"port": 8000},
    "/api/v1/sandboxes/{id}/unpublish": {"port": 8000},
    "/timeout": {"timeout": 60},
    "/connect": {"timeout": 60},
    "/v3/templates": {"name": "another"},
    "/builds/{build}": {"fromTemplate": "base"},
    "/templates/tags": {"name": "hidden-image", "tags": ["v1"]},
    "/api/2.0/sandboxes": {},
    "/api/v1/sandboxes": {},
    SANDBOXES: {},
    "/sandboxes": {"templateID": "base"},
}
QUERIES = {
    "/{sandbox_id}/files": {"path": "/tmp"},
    "/{volume}/files": {"path": "/tmp"},
    "/files:stat": {"path": "/tmp"},
    "/files:watch": {"path": "/tmp"},
    "/archive": {"path": "/tmp"},
    "/content": {"path": "/tmp/file", "overwrite": "true"},
    "/files": {"path": "/tmp/file", "overwrite": "true"},
    "/paths:describe": {"path": "/tmp"},
    "/directory-entries": {"path": "/tmp"},
    "/api/2.0/sandboxes": {"sandbox_id": "another"},
    "/api/2.0/sandboxes/{sandbox_id}": {"update_mask": "display_name"},
    "/images:build": {"name": "another"},
    "/v1/builds": {"name": "detached"},
    "/images:import": {"name": "another"},
    "/snapshots:load": {"name": "loaded"},
    "/screen": {"cols": 80, "rows": 24},
}
HEADERS = {
    "/tunnel": {"Connection": "upgrade", "Upgrade": "tcp"},
    "/ssh": {"Connection": "upgrade", "Upgrade": "ssh"},
    "/api/v1/sandboxes/{id}/files": {"Content-Type": "multipart/form-data; boundary=b"},
}


def entry(table: dict, path: str):
    return next((value for end, value in table.items() if path.endswith(end)), {})


def code_of(path: Path) -> str:
    return re.sub(r"(?m)^\s*//.*", "", path.read_text().partition("#[cfg(test)]")[0])


def in_source(name: str) -> Iterator[list[Route] | None]:
    """For each call that adds a route: its methods and path, or `None` where those are not plain to see."""
    code = code_of(SOURCE / name)
    one = re.search(r'let one = .*?format!\("(.*?)\{\{id\}\}\{action\}"', code)
    for call in re.finditer(r"\.(?:route|route_service|nest|nest_service|fallback_service)\(", code):
        depth, end = 1, call.end()
        while depth:
            depth, end = depth + {"(": 1, ")": -1}.get(code[end], 0), end + 1
        written = re.match(r'\s*(&one\()?"(.*?)"\)?,(.*)', code[call.end() : end], re.DOTALL)
        methods = re.findall(r"\b(get|put|post|patch|delete|any)\(", written[3]) if written else []
        path = written and (f"{one[1]}{{id}}" if written[1] else "") + written[2]
        yield [(method.upper(), path) for method in methods] or None


@functools.cache
def sources() -> dict[str, list[list[Route] | None]]:
    files = [str(path.relative_to(SOURCE)) for path in sorted(SOURCE.rglob("*.rs"))]
    return {name: list(in_source(name)) for name in files}


def routes_of(server: Server) -> list[Route]:
    paths = server.json("GET", "/openapi.json")["paths"]
    found = [(method.upper(), path) for path, methods in paths.items() for method in methods]
    found += [route for calls in sources().values() for call in calls for route in call or []]
    found += [("GET", OWN_PROXY + rest) for rest in ("/", "/index.html")]
    return found + [("GET", PROXY + rest) for rest in ("", "/", "/index.html")]


def ask(server: Server, method: str, route: str, body, headers: dict[str, str]) -> tuple[int, bytes]:
    """Does not wait for the end of a stream."""
    body = None if method == "GET" else json.dumps(body).encode() if isinstance(body, dict) else body
    with contextlib.closing(server.connection()) as connection:
        connection.request(method, route, body, {"Content-Type": "application/json", **headers})
        response = connection.getresponse()
        return response.status, response.read() if response.length else b""


def bearing(token: str) -> dict[str, str]:
    return {"Authorization": f"Bearer {token}"}


class Target:
    """Makes what a route names, in a workspace. Each name has `hidden` in it."""

    def __init__(self, who: Member):
        self.who, self.sandbox = who, create(who, f"hidden-{fresh_name()}")["name"]
        self.own = f"{SANDBOXES}/{self.sandbox}"
        who.request("PUT", f"{self.own}/content", b"text", path="/tmp/file")

    def fill(self, path: str) -> str:
        if path.endswith("/resume"):
            self.who.json("POST", f"{self.own}/pause")
        if path.endswith("/unpublish"):
            self.who.json("POST", f"{self.own}/ports/8000/publish")
        if path.endswith("/tunnel") or path.startswith((PROXY, OWN_PROXY)):
            sh(self.who, self.sandbox, f"touch index.html; {need('busybox')} httpd -p 127.0.0.1:8000")
        return re.sub(r"(\w+)/\{\w+\}", lambda found: f"{found[1]}/{self.make(found[1], path)}", path)

    def make(self, kind: str, path: str) -> str:
        match kind:
            case "sandboxes":
                return self.sandbox
            case "ports":
                return "8000"
            case "files":
                return "hash"
            case "workspaces":
                return Member(self.who.server).workspace
            case "tokens":
                return Member(self.who.server, self.who.workspace).token_id
            case "commands":
                terminal = {"pty": {"cols": 80, "rows": 24}} if path.endswith(("resize", "screen")) else {}
                command = {"cmd": "cat", "stdin": not path.endswith("/output"), **terminal}
                return self.who.json("POST", f"{self.own}/commands", command)["command_id"]
            case "executions":
                self.make("commands", path)
                return self.who.json("GET", f"{self.own}/executions")["executions"][0]["execution_id"]
            case "groups":
                return create(self.who, group=self.sandbox)["group"]
            case "volumes":
                volume = self.who.json("POST", VOLUMES, {"name": self.sandbox, "size_bytes": 8 << 20})
                if not path.endswith("}"):
                    put(self.who, volume["name"], "/tmp/file", b"text")
                return volume["id"]
            case "secrets":
                self.who.json("PUT", f"/arenite/v1/secrets/{self.sandbox}", BODIES["/v1/secrets/{name}"])
                return self.sandbox
            case "contexts":
                return self.who.json("POST", f"{self.own}/contexts", {"language": "bash"})["id"]
            case "snapshots":
                return self.who.json("POST", f"{self.own}/snapshots", {"name": self.sandbox})["name"]
            case "images" if path.endswith("share"):
                self.who.server.request("POST", "/arenite/v1/images:import", ARCHIVE, name="of-the-owner")
                return "of-the-owner"
            case "images" | "templates" | "aliases":
                self.who.request("POST", "/arenite/v1/images:import", ARCHIVE, name=self.sandbox)
                return self.sandbox
            case "builds":
                build = json.loads(self.who.request("POST", "/v3/templates", {"name": "built"})[2])["buildID"]
                if path.startswith("/arenite/") and not path.endswith("/log"):
                    hangs = {"fromTemplate": "base", "steps": [{"type": "RUN", "args": ["sleep 300"]}]}
                    self.who.request("POST", f"/v2/templates/built/builds/{build}", hangs)
                return build
        pytest.fail(f"{path}: say here how to make one of its {kind}")


def test_no_route_is_added_in_a_way_that_the_walk_cannot_see():
    assert {name: calls.count(None) for name, calls in sources().items() if None in calls} == BY_HAND
    layers = re.findall(r"\.layer\(.*?(\w+::\w+)\)\)", code_of(SOURCE / "routing.rs"))
    assert layers == ["published::intercept", "e2b::intercept", "metrics::count"]


@pytest.mark.parametrize("dialect", ["/api/2.0/", "/arenite/", "/api/v1/", "others"])
def test_each_route_refuses_all_but_its_workspaces_token(owner, red, blue, join, dialect):
    revoked = join(red.workspace)
    revoked.revoke()
    bad = [{}, bearing(WRONG), {"X-API-Key": WRONG}, bearing(revoked.token), bearing(red.token_id)]
    kept = Target(red)
    kept.make("snapshots", "")
    kept.make("volumes", "}")
    kept.make("secrets", "")
    red.request("POST", "/arenite/v1/images:import", ARCHIVE, name="hidden-image")

    def is_walked(method: str, path: str) -> bool:
        own = next((it for it in ("/api/2.0/", "/arenite/", "/api/v1/") if path.startswith(it)), "others")
        # These take a volume's own token, and tests/volumes walks them.
        if path.startswith("/volumecontent/"):
            return False
        return own == dialect and method != "ANY" and path not in {*PUBLIC, *CONSOLE, UPLOAD}

    routes = [route for route in routes_of(owner) if is_walked(*route)]
    assert len(routes) >= 15
    for method, path in routes:
        target = Target(red) if "{" in path else kept
        route = f"{target.fill(path)}?{urlencode(entry(QUERIES, path))}"
        before = red.json("GET", target.own)

        def send(credentials, route=route, method=method, path=path) -> tuple[int, bytes]:
            return ask(owner, method, route, entry(BODIES, path), {**entry(HEADERS, path), **credentials})

        for credentials in bad:
            status, answer = send(credentials)
            assert status == 401 and b"the token is missing or wrong" in answer, (method, path, answer)
        if (method, path) in OWNERS:
            assert [send(bearing(who.token))[0] for who in (blue, red, owner)] == [403, 403, 200], path
            owner.request("DELETE", "/arenite/v1/images/of-the-owner")
            continue
        if (method, path) == SET_SECRET:
            assert (
                json.loads(send(bearing(blue.token))[1])["version"] == red.json("GET", route)["version"] == 1
            )
            blue.json("DELETE", route)
        elif ("{" in path and path not in FREE_NAMES) or path == "/templates/tags":
            for stranger in (blue, owner):
                status, answer = send(bearing(stranger.token))
                assert status == 404 and b"no route" not in answer, (method, path, answer)
        else:
            status, answer = send(bearing(blue.token))
            assert status < 300 and b"hidden" not in answer, (method, path, answer)
        assert red.json("GET", target.own) == before, (method, path)
        status, answer = send(bearing(red.token))
        if path.endswith("/diff"):
            # No workspace's token can have a project, so this is as far as one gets.
            assert b"has no project" in answer, answer
        else:
            assert status < 300, (method, path, answer)
        if target is not kept:
            red.request("DELETE", f"/api/2.0/sandboxes/{target.sandbox}")


def test_what_leads_nowhere_needs_a_token_too(owner, red):
    unsupported = re.findall(
        r'\("(/[^"]*)", (?:volumes|secrets|missing)', code_of(SOURCE / "compat/e2b/mod.rs")
    )
    rest = [path for method, path in routes_of(owner) if method == "ANY"]
    assert unsupported and rest
    for path in [*unsupported, *rest, "/", "/nowhere"]:
        route = re.sub(r"\{.*?\}", "x", path)
        for method in ("GET", "POST", "OPTIONS"):
            statuses = [
                ask(owner, method, route, {}, it)[0] for it in ({}, bearing(WRONG), bearing(red.token))
            ]
            assert statuses[:2] == [401, 401] and statuses[2] in (400, 404, 405, 501), (method, path)


def test_what_is_public_is_the_same_for_everyone(owner, red):
    create(red, "hidden")
    for route in [*PUBLIC, "/console", "/console/"]:
        status, answer = ask(owner, "GET", route, None, {})
        assert status == 200 and ask(owner, "GET", route, None, bearing(red.token)) == (200, answer), route
        assert owner.token.encode() not in answer


def test_an_upload_address_works_only_as_it_was_given(owner, red, blue):
    route = urlsplit(json.loads(red.request("GET", "/templates/app/files/hash")[2])["url"]).path
    blue.request("GET", "/templates/app/files/hash")
    for wrong in (route[:-1], route.replace(red.workspace, blue.workspace), "/template-uploads/none.0"):
        assert ask(owner, "PUT", wrong, ARCHIVE, {})[0] == 404
    assert [ask(owner, "PUT", route, ARCHIVE, it)[0] for it in (bearing(blue.token), {})] == [404, 200]
    assert "none" not in names(owner, "workspaces")


def test_each_grpc_method_refuses_all_but_its_workspaces_token(owner, red, blue):
    methods = re.findall(r"rpc (\w+)", (SOURCE.parent / "proto/databricks_sandbox.proto").read_text())
    target = Target(red)

    def field(number: int, content: bytes) -> bytes:
        return bytes([number << 3 | 2, len(content)]) + content

    command = field(1, target.make("commands", "resize").encode())
    messages = {
        "ExecuteCommand": field(1, b"true"),
        "AttachCommand": command,
        "StreamInput": field(1, command),
        "ResizeCommand": command + bytes([2 << 3, 80, 3 << 3, 24]),
        "TerminateCommand": command,
        "ListCommands": b"",
    }

    def code(method: str, token: str | None) -> str:
        metadata = [("x-databricks-sandbox-name", f"sandboxes/{target.sandbox}")]
        metadata += [("authorization", f"Bearer {token}")] if token else []
        call = channel.unary_stream(f"/databricks.sandbox.SandboxService/{method}")
        try:
            next(call(messages[method], metadata=metadata, timeout=60))
        except grpc.RpcError as error:
            return error.code().name
        return "OK"

    with grpc.insecure_channel(f"127.0.0.1:{owner.port}", [("grpc.enable_http_proxy", 0)]) as channel:
        found = {it: [code(it, token) for token in (None, WRONG, blue.token, red.token)] for it in methods}
    assert found == {it: ["UNAUTHENTICATED", "UNAUTHENTICATED", "NOT_FOUND", "OK"] for it in messages}


def test_each_route_inside_an_e2b_sandbox_needs_that_sandboxs_token(owner, red, blue):
    """No workspace's key opens these, and the control is only that the token lets the request in."""
    inside = SOURCE / "compat/e2b/data_plane"
    calls = re.findall(r'"(/\w+\.\w+/\w+)" =>', code_of(inside / "methods.rs"))
    cells = re.findall(r"\(&Method::(\w+), \[(.*?)\]\)", code_of(inside / "cells.rs"))
    plain = re.findall(r'PORT, "(/\w+)"\) =>', code_of(inside / "mod.rs"))
    assert len(calls) >= 17 and len(cells) >= 5 and plain == ["/health", "/files"]
    routes = [(49983, "POST", call) for call in calls]
    routes += [(49983, method, "/files?path=/tmp/file") for method in ("POST", "GET")]
    routes += [(49999, method, "/" + "/".join(re.findall(r"\w+", parts))) for method, parts in cells]
    own, foreign = (
        json.loads(who.request("POST", "/sandboxes", {"templateID": "base"})[2]) for who in (red, blue)
    )
    tokens = [WRONG, red.token, owner.token, foreign["envdAccessToken"]]
    bad = [{}, bearing(red.token), *({"X-Access-Token": it, "E2B-Traffic-Access-Token": it} for it in tokens)]
    for port, method, route in routes:
        address = {"E2b-Sandbox-Id": own["sandboxID"], "E2b-Sandbox-Port": str(port)}
        body = {"language": "bash", "code": "true"}
        for credentials in bad:
            status, answer = ask(owner, method, route, body, {**address, **credentials})
            assert status == 401 and b"access token" in answer, (route, answer)
        status, answer = ask(
            owner, method, route, body, {**address, "X-Access-Token": own["envdAccessToken"]}
        )
        assert status in (200, 400, 404, 409) and b"no route" not in answer, (route, answer)


def test_each_mcp_tool_refuses_all_but_its_workspaces_token(owner, red, blue):
    for method in ("GET", "POST", "DELETE"):
        assert [ask(owner, method, "/mcp", {}, it)[0] for it in ({}, bearing(WRONG))] == [401, 401]
    words = {"command": "true", "code": "true", "language": "bash", "path": "/tmp/file", "content": "a"}
    with over_http(red) as own, over_http(blue) as stranger:
        own.says("create_sandbox", name="hidden")
        own.says("write_file", sandbox="hidden", path="/tmp/file", content="a")
        listed = own.portal.call(own.client.list_tools).tools
        tools = {tool.name: tool.input_schema.get("properties", {}) for tool in listed}
        assert "hidden" in own.says("list_sandboxes") and "hidden" not in stranger.says("list_sandboxes")
        own.says("snapshot_sandbox", sandbox="hidden", name="hidden")
        assert "snapshot" in stranger.complains("create_sandbox", name="copy", snapshot="hidden")
        own.says("create_sandbox", name="copy", snapshot="hidden")
        del tools["list_sandboxes"], tools["create_sandbox"]
        for tool, fields in sorted(tools.items(), key=lambda it: it[0] == "delete_sandbox"):
            arguments = {name: word for name, word in words.items() if name in fields}
            arguments |= {"path": "/tmp"} if tool.startswith("list") else {}
            arguments["sandbox" if "sandbox" in fields else "name"] = "hidden"
            assert "there is no sandbox" in stranger.complains(tool, **arguments), tool
            own.says(tool, **arguments)
