"""A revocation ends all that is open under its token. Another of the workspace is the control."""

import contextlib
import http.client
import json
import socket
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import e2b
import grpc
import pytest
from databricks.sdk._sandbox_grpc import sandbox_service_pb2 as pb
from databricks.sdk._sandbox_grpc.sandbox_service_pb2_grpc import SandboxServiceStub
from websockets.exceptions import ConnectionClosed
from websockets.sync.client import connect

from harness import Nap, wait_for, web_app
from harness.e2b_sdk import E2b
from harness.mcp_client import over_http
from harness.teams import SANDBOXES, Member, create, names, sh

CUT = (http.client.IncompleteRead, ConnectionError)
UNTIL_GO = "until [ -e /tmp/go ]; do sleep 0.02; done; echo went"


@pytest.fixture
def kept(red, join) -> Member:
    return join(red.workspace)


@pytest.fixture
def box(kept) -> str:
    return create(kept)["name"]


@pytest.fixture
def closing() -> Iterator[contextlib.ExitStack]:
    with contextlib.ExitStack() as stack:
        yield stack


@pytest.fixture
def send(closing):
    """Sends a request, and leaves its connection open."""

    def begin(who: Member, method: str, route: str, body=None, headers=None) -> http.client.HTTPConnection:
        connection = closing.enter_context(contextlib.closing(who.connection()))
        body = json.dumps(body).encode() if isinstance(body, dict) else body
        connection.request(method, route, body, {"Authorization": f"Bearer {who.token}", **(headers or {})})
        return connection

    return begin


def shell(script: str, **more) -> dict:
    return {"cmd": "/bin/sh", "args": ["-c", script], **more}


def file_workers(who: Member, box: str) -> int:
    return sh(who, box, "cat /proc/[0-9]*/comm || true").split().count("arenite-files")


def start_app(who: Member, box: str) -> None:
    who.request("PUT", f"{SANDBOXES}/{box}/content", Path(web_app.__file__).read_bytes(), path="/tmp/app.py")
    wait = "until bash -c ': < /dev/tcp/127.0.0.1/8000'; do sleep 0.01; done"
    sh(who, box, f"cd /tmp; python3 app.py 8000 > /dev/null 2>&1 & {wait}")


@pytest.mark.parametrize("options", [{}, {"pty": {"cols": 80, "rows": 24}}], ids=["pipes", "terminal"])
def test_a_commands_stream_is_cut_and_the_command_goes_on(red, kept, box, send, options):
    route = f"{SANDBOXES}/{box}/commands:run"
    own = send(red, "POST", route, shell(f"{UNTIL_GO}; touch /tmp/lived", **options)).getresponse()
    other = send(kept, "POST", route, shell(UNTIL_GO, **options)).getresponse()
    assert own.readline() and other.readline()
    red.revoke()
    with pytest.raises(CUT):
        own.read()
    sh(kept, box, "touch /tmp/go")
    assert other.read()
    wait_for(lambda: "lived" in sh(kept, box, "ls /tmp"))


def test_a_waiting_call_is_refused(red, kept, box, send):
    route = f"/api/2.0/sandbox-exec/sandboxes/{box}/exec-sync"
    own, other = (send(who, "POST", route, shell(f"echo >> /tmp/began; {UNTIL_GO}")) for who in (red, kept))
    wait_for(lambda: sh(kept, box, "cat /tmp/began || true") == "\n\n")
    red.revoke()
    refused = own.getresponse()
    assert (refused.status, json.load(refused)["error_code"]) == (401, "UNAUTHENTICATED")
    sh(kept, box, "touch /tmp/go")
    assert json.load(other.getresponse())["stdout"] == "went\n"


def test_an_upload_is_dropped_and_the_old_file_stays(red, kept, box, send):
    sh(kept, box, "echo old > /tmp/own")
    own, other = (
        send(who, "PUT", f"{SANDBOXES}/{box}/content?path=/tmp/{name}", b"ne", {"Content-Length": "4"})
        for who, name in ((red, "own"), (kept, "other"))
    )
    wait_for(lambda: file_workers(kept, box) == 2)
    red.revoke()
    assert own.getresponse().status == 401
    other.send(b"w\n")
    assert other.getresponse().status < 300
    wait_for(lambda: file_workers(kept, box) == 0)
    assert sh(kept, box, "cat /tmp/own /tmp/other") == "old\nnew\n"


def test_a_download_that_nobody_reads_is_let_go(red, kept, box, send):
    sh(kept, box, "truncate -s 32M /tmp/big")
    route = f"/api/2.0/sandbox-files/sandboxes/{box}/content?path=/tmp/big"
    own, other = (send(who, "GET", route).getresponse() for who in (red, kept))
    assert (own.status, file_workers(kept, box)) == (200, 2)
    red.revoke()
    wait_for(lambda: file_workers(kept, box) == 1)
    with pytest.raises(CUT):
        own.read()
    assert len(other.read()) == 32 << 20


def test_of_two_grpc_streams_on_one_connection_only_the_revoked_one_ends(red, kept, box):
    def begin(who: Member):
        metadata = [
            ("authorization", f"Bearer {who.token}"),
            ("x-databricks-sandbox-name", f"sandboxes/{box}"),
        ]
        events = stub.ExecuteCommand(
            pb.ExecuteCommandRequest(**shell(UNTIL_GO)), metadata=metadata, timeout=60
        )
        assert next(events).process_event.start.pid
        return events

    with grpc.insecure_channel(f"127.0.0.1:{red.port}", [("grpc.enable_http_proxy", 0)]) as channel:
        stub = SandboxServiceStub(channel)
        own, other = begin(red), begin(kept)
        red.revoke()
        with pytest.raises(grpc.RpcError) as caught:
            list(own)
        assert caught.value.code() == grpc.StatusCode.UNAUTHENTICATED
        sh(kept, box, "touch /tmp/go")
        assert b"".join(event.process_event.data.stdout for event in other) == b"went\n"


def test_a_websocket_and_a_tunnel_are_closed(red, kept, box, closing):
    def websocket(who: Member):
        url = f"ws://127.0.0.1:{who.port}/sandbox-proxy/sandboxes/{box}/ports/8000/socket"
        peer = closing.enter_context(connect(url, additional_headers={"X-API-Key": who.token}, proxy=None))
        assert peer.recv(60)
        return peer

    def tunnel(who: Member) -> socket.socket:
        peer = closing.enter_context(socket.create_connection(("127.0.0.1", who.port), 60))
        head = f"Host: x\r\nX-API-Key: {who.token}\r\nConnection: upgrade\r\nUpgrade: tcp\r\n\r\n"
        peer.sendall(f"GET {SANDBOXES}/{box}/ports/8000/tunnel HTTP/1.1\r\n{head}".encode())
        assert b" 101 " in peer.recv(4096)
        return peer

    start_app(kept, box)
    own_socket, other_socket, own_tunnel, other_tunnel = (
        websocket(red),
        websocket(kept),
        tunnel(red),
        tunnel(kept),
    )
    red.revoke()
    with pytest.raises(ConnectionClosed):
        own_socket.recv(60)
    assert own_tunnel.recv(1) == b""
    other_socket.send("still")
    other_tunnel.sendall(b"GET / HTTP/1.1\r\n\r\n")
    assert (other_socket.recv(60), other_tunnel.recv(12)) == ("still", b"HTTP/1.1 418")


def test_what_is_open_under_e2bs_sandbox_tokens_and_signed_urls_ends(red, kept, send):
    def begin(sandbox: e2b.Sandbox):
        address = {"Authorization": "", "E2b-Sandbox-Id": sandbox.sandbox_id, "E2b-Sandbox-Port": "8000"}
        traffic = {**address, "E2B-Traffic-Access-Token": sandbox.traffic_access_token}
        signed = sandbox.download_url("/tmp/big").removeprefix(red.url)
        download = send(red, "GET", signed, None, {"Authorization": ""}).getresponse()
        page = send(red, "GET", "/wait", None, traffic).getresponse()
        assert (download.status, page.read(1)) == (200, b"{")
        return sandbox.commands.run(UNTIL_GO, background=True, timeout=0), download, page

    with E2b(kept) as sdk:
        sandbox = sdk.create(api_key=red.token)
        box = sandbox.sandbox_id
        start_app(kept, box)
        sh(kept, box, "truncate -s 32M /tmp/big")
        own, other = begin(sandbox), begin(e2b.Sandbox.connect(box))
        red.revoke()
        with pytest.raises(e2b.SandboxException):
            own[0].wait()
        for response in own[1:]:
            with pytest.raises(CUT):
                response.read()
        sh(kept, box, "touch /tmp/go")
        assert (other[0].wait().stdout, len(other[1].read())) == ("went\n", 32 << 20)
        assert other[2].read().endswith(b"}")


def test_the_address_of_a_templates_upload_ends_with_its_token(red, kept, send):
    own, other = (
        json.loads(who.request("GET", "/templates/any/files/abc")[2])["url"].removeprefix(who.url)
        for who in (red, kept)
    )
    under_way = send(red, "PUT", own, b"some", {"Authorization": "", "Content-Length": "8"})
    red.revoke()
    assert under_way.getresponse().status in (401, 404)
    statuses = [red.request("PUT", route, b"all", {"Authorization": ""})[0] for route in (own, other)]
    assert statuses in ([401, 200], [404, 200])


@pytest.mark.parametrize("mode", ["legacy", "auto"])
def test_an_mcp_call_is_cancelled_and_its_sandbox_stays(red, kept, send, mode):
    def call(arguments: dict) -> None:
        with contextlib.suppress(Exception), over_http(red, mode) as agent:
            agent.begin("run_command", **arguments).result(60)

    nap = Nap()
    with over_http(kept, "legacy") as other, ThreadPoolExecutor() as pool:
        other.sh("echo kept > file")
        calling = pool.submit(call, {"command": nap.command, "timeout": 300})
        wait_for(nap.count)
        before = names(kept)
        red.revoke()
        wait_for(lambda: not nap.count(), "the call's command to end", timeout=20)
        assert other.sh("cat file").strip() == "kept"
        calling.result()
        assert names(kept) == before
