"""What E2B's key, tokens and signed URLs open, and how `get_host` addresses reach a port."""

import json
import socket
from pathlib import Path

import pytest
from e2b import AuthenticationException, FileNotFoundException, Sandbox
from websockets.sync.client import connect

from harness import Host, Variant, need, web_app
from harness.e2b_sdk import E2b, output
from harness.server import Server

ACCESS, TRAFFIC = "X-Access-Token", "E2B-Traffic-Access-Token"


def start_app(sbx: Sandbox) -> str:
    """Returns its host."""
    sbx.files.write("app.py", Path(web_app.__file__).read_text())
    output(sbx, "python3 app.py 8000 & until : < /dev/tcp/127.0.0.1/8000; do sleep 0.01; done")
    return sbx.get_host(8000)


def visit(e2b: E2b, host: str, headers=None, path: str = "/") -> tuple[int, dict]:
    """Dials the server, so no name is looked up. The app answers 418 with the request's head."""
    status, body = e2b.raw("GET", path, None, {"Host": host, **(headers or {})})
    return status, json.loads(body) if isinstance(body, bytes) else body


def test_only_the_key_opens_the_control_plane(e2b, sandbox):
    for key in ("e2b_" + "0" * 40, sandbox._envd_access_token, sandbox.traffic_access_token):
        with pytest.raises(AuthenticationException):
            sandbox.get_info(api_key=key)
    status, error = e2b.raw("GET", "/v2/sandboxes", None, {})
    assert (status, error["code"], sandbox.is_running()) == (401, 401, True)


@pytest.mark.parametrize(
    ("port", "method", "route", "body", "openers"),
    [
        (49983, "GET", "/files?path=/etc/passwd", None, [ACCESS]),
        (49983, "POST", "/process.Process/List", {}, [ACCESS]),
        (49983, "POST", "/filesystem.Filesystem/Stat", {"path": "/"}, [ACCESS]),
        (49999, "POST", "/execute", {"code": "1"}, [ACCESS]),
        (49999, "GET", "/contexts", None, [ACCESS, TRAFFIC]),
    ],
    ids=["files", "process", "filesystem", "execute", "contexts"],
)
def test_a_token_opens_its_own_sandbox_and_no_other(e2b, sandbox, port, method, route, body, openers):
    def status(tokens: dict[str, str]) -> int:
        address = {"E2b-Sandbox-Id": sandbox.sandbox_id, "E2b-Sandbox-Port": str(port)}
        headers = {**address, **tokens, "Content-Type": "application/json", "Authorization": "Basic dXNlcjo="}
        return e2b.server.request(method, route, body, headers)[0]

    own, foreign = (
        {ACCESS: sbx._envd_access_token, TRAFFIC: sbx.traffic_access_token} for sbx in (sandbox, e2b.create())
    )
    for name, token in own.items():
        assert status({name: token}) == (200 if name in openers else 401), name
    assert [status(tokens) for tokens in ({}, {ACCESS: ""}, {ACCESS: own[TRAFFIC]}, foreign)] == [401] * 4


def test_a_signed_url_opens_one_file_of_one_sandbox_one_way(e2b, sandbox):
    def fetch(url: str, body: bytes | None = None, headers=None):
        headers = {"Content-Type": "application/octet-stream", **(headers or {})}
        return e2b.raw("POST" if body else "GET", url.removeprefix(e2b.server.url), body, headers)

    other, path = e2b.create(), "a b+é"
    for sbx in (sandbox, other):
        assert fetch(sbx.upload_url(path), sbx.sandbox_id.encode())[0] == 200
    for sbx in (sandbox, other):
        assert fetch(sbx.download_url(path, "user", 600)) == (200, sbx.sandbox_id.encode())
    url = sandbox.download_url(path)
    for refused in (
        fetch(url, b"written"),
        fetch(sandbox.upload_url(path)),
        fetch(url.replace("path=", "path=other")),
        fetch(f"{url}&username=root"),
        fetch(url.partition("&signature")[0]),
        fetch(url, None, {"E2b-Sandbox-Id": other.sandbox_id, "E2b-Sandbox-Port": "49983"}),
    ):
        assert refused[0] == refused[1]["code"] == 401
    status, error = fetch(sandbox.download_url(path, use_signature_expiration=-60))
    assert (status, error["message"]) == (401, "signature is already expired")


def test_a_host_reaches_its_port_by_http_https_and_websocket(e2b, sandbox):
    server, host = e2b.server, start_app(sandbox)
    assert host == f"8000-{sandbox.sandbox_id}.e2b.localhost:{server.port}"
    curl = [need("curl"), "-sS", "--cacert", server.env["GRPC_DEFAULT_SSL_ROOTS_FILE_PATH"]]
    for scheme in ("http", "https"):
        done = server.host.outside([*curl, "--resolve", f"{host}:127.0.0.1", f"{scheme}://{host}/a%20b?c"])
        assert done.returncode == 0, done.stderr
        seen = json.loads(done.stdout)
        assert seen["path"] == "/a%20b?c" and host in seen["headers"].values()
    for path in ("/health", "/files", "/v2/sandboxes", "/arenite/v1/sandboxes"):
        assert visit(e2b, host, {"X-API-Key": server.token}, path)[1]["path"] == path
    with connect(f"ws://{host}/socket", sock=socket.create_connection(("127.0.0.1", server.port))) as peer:
        assert json.loads(peer.recv(60))["headers"]["Host"] == host
        peer.send("héllo")
        assert peer.recv(60) == "héllo"


def test_a_closed_port_and_a_missing_sandbox_are_told_apart(e2b, sandbox):
    host = sandbox.get_host(8000)
    for step, words in [
        (bool, "port is not open"),
        (sandbox.pause, "not found"),
        (sandbox.kill, "not found"),
    ]:
        step()
        status, error = visit(e2b, host)
        assert status == 502 and words in error["message"], error


def test_private_ports_and_those_of_other_dialects_need_the_traffic_token(e2b, sandbox, sbx):
    for private in (e2b.create(network={"allow_public_traffic": False}), Sandbox.connect(sbx.id)):
        host = start_app(private)
        tokens = [{}, {TRAFFIC: sandbox.traffic_access_token}, {TRAFFIC: private.traffic_access_token}]
        assert [visit(e2b, host, headers)[0] for headers in tokens] == [403, 403, 418]


def test_a_visit_wakes_a_sandbox_and_has_its_host_masked(e2b):
    lifecycle = {"on_timeout": "pause", "auto_resume": True}
    sbx = e2b.create(lifecycle=lifecycle, network={"mask_request_host": "app.test:${PORT}"})
    host = start_app(sbx)
    sbx.pause()
    assert visit(e2b, host)[1]["headers"]["Host"] == "app.test:8000"


def test_hosts_lie_under_the_published_domain():
    with (
        Host(Variant.of_caller()) as machine,
        Server(machine, "--publish-domain", "apps.example.test") as server,
        E2b(server) as e2b,
    ):
        sbx = e2b.create()
        host = start_app(sbx)
        assert host.partition(":")[0] == f"8000-{sbx.sandbox_id}.apps.example.test"
        assert visit(e2b, host)[0] == 418


def test_there_is_no_mcp_gateway(e2b, sandbox):
    assert visit(e2b, sandbox.get_mcp_url().split("/")[2])[0] == 502
    with pytest.raises(FileNotFoundException):
        sandbox.get_mcp_token()
