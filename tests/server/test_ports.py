import contextlib
import gzip
import http.client
import json
import socket
from pathlib import Path

import pytest
from databricks.sdk.common.types.fieldmask import FieldMask
from databricks.sdk.service.sandbox import ComputeSpec, Sandbox, SandboxSpec
from websockets.sync.client import connect

from harness import wait_for, web_app
from harness.box import HOME, Box, seconds

pytestmark = pytest.mark.every_backend


@pytest.fixture
def proxy(server, box) -> str:
    """The app is a background job, so that it is not itself activity."""
    box.write(f"{HOME}/app.py", Path(web_app.__file__).read_bytes())
    box.output("python3 app.py 8000 2>/dev/null &")
    route = f"/sandbox-proxy/sandboxes/{box.id}/ports/8000"
    wait_for(lambda: server.request("GET", route)[0] == 418)
    return route


def test_the_sdk_forwards_http_and_the_token_stays_outside(api, server, box, proxy):
    with api.forward(box.name, 8000) as forward:
        connection = http.client.HTTPConnection("127.0.0.1", forward.local_port, timeout=60)
        connection.request("POST", "/a%20b//c?q=%26&r", bytes(5 << 20), {"X-Mixed-Case": "kept"})
        response = connection.getresponse()
        text = response.read()
    seen = json.loads(text)
    assert (response.status, response.headers.get_all("Set-Cookie")) == (418, ["a=1", "b=2"])
    assert (seen["method"], seen["path"], seen["size"]) == ("POST", "/a%20b//c?q=%26&r", 5 << 20)
    assert seen["headers"]["X-Mixed-Case"] == "kept"
    assert server.token.encode() not in text


@pytest.mark.one_host
def test_a_websocket_takes_the_same_path_as_a_get(api, server, box, proxy):
    plain = json.loads(server.request("GET", f"{proxy}/socket")[2])
    with (
        api.forward(box.name, 8000) as forward,
        connect(f"ws://127.0.0.1:{forward.local_port}/socket") as peer,
    ):
        text = peer.recv(60)
        for message in ("héllo", b"\0\xff"):
            peer.send(message)
            assert peer.recv(60) == message
    upgraded = json.loads(text)
    assert (upgraded["path"], upgraded["headers"]["Host"]) == (plain["path"], plain["headers"]["Host"])
    assert server.token not in text


@pytest.mark.one_host
def test_bodies_pass_undecoded_and_unbuffered(server, box, proxy):
    assert json.loads(gzip.decompress(server.request("GET", f"{proxy}/gzip")[2]))["path"] == "/gzip"
    assert json.loads(server.request("DELETE", f"{proxy}/%2F..%2fx/../y")[2])["path"] == "/%2F..%2fx/../y"
    connection = server.connection()
    connection.request("GET", f"{proxy}/wait", headers={"Authorization": f"Bearer {server.token}"})
    response = connection.getresponse()
    assert response.read(1) == b"{"
    box.output("touch go")
    assert response.read().endswith(b"}")


def test_the_proxy_dials_inside_and_needs_the_token(server, box, proxy):
    ports = proxy.removesuffix("8000")
    assert server.request("GET", "/healthz")[0] == 200
    status, _, body = server.request("GET", f"{ports}{server.port}/healthz")
    assert (status, b"connection refused" in body) == (502, True)
    assert [server.request("GET", f"{ports}{port}/")[0] for port in ("0", "65536", "x")] == [400] * 3
    assert server.request("GET", proxy, headers={"Authorization": ""})[0] == 401


@pytest.mark.one_host
def test_an_open_connection_keeps_a_sandbox_from_going_idle(api, box, proxy):
    short = Sandbox(spec=SandboxSpec(compute=ComputeSpec(inactivity_timeout=seconds(1))))
    with api.forward(box.name, 8000) as forward, connect(f"ws://127.0.0.1:{forward.local_port}/"):
        api.update_sandbox(box.name, short, FieldMask(["spec.compute.inactivity_timeout"]))
        clock = Box.create(api, inactivity_timeout=seconds(3))
        wait_for(lambda: clock.state() == "STOPPED")
        assert box.state() == "RUNNING"
    wait_for(lambda: box.state() == "STOPPED")


def test_the_command_line_forwards_raw_tcp_with_half_closes(server, box):
    count = (
        "import socket\n"
        "listener = socket.create_server(('::1', 7000), family=socket.AF_INET6); print(flush=True)\n"
        "peer = listener.accept()[0]; peer.sendall(b'first,')\n"
        "peer.sendall(b'%d' % sum(map(len, iter(lambda: peer.recv(65536), b''))))"
    )
    box.api.execute_command(box.name, "python3", args=["-c", count]).stdout.readline(timeout=60)
    with server.host.running(["forward", box.id, "0:7000"]) as forward:
        address = forward.stdout.readline().split()[2].decode().split(":")
        with socket.create_connection((address[0], int(address[1])), 60) as connection:
            assert (address[0], connection.recv(6)) == ("127.0.0.1", b"first,")
            connection.sendall(bytes(3_000_000))
            connection.shutdown(socket.SHUT_WR)
            assert connection.makefile("rb").read() == b"3000000"
        forward.terminate()
        assert forward.wait(60) == 0


@pytest.mark.one_host
def test_a_client_that_has_gone_is_no_activity_whatever_the_app_does(api, server, box):
    box.output("python3 -c \"import socket, time; s = socket.create_server(('', 7000)); time.sleep(300)\" &")
    headers = {"Authorization": f"Bearer {server.token}", "Connection": "upgrade", "Upgrade": "tcp"}

    def connect_and_leave() -> bool:
        with contextlib.closing(server.connection()) as connection:
            connection.request("GET", f"/arenite/v1/sandboxes/{box.id}/ports/7000/tunnel", headers=headers)
            return connection.getresponse().status == 101

    wait_for(connect_and_leave)
    short = Sandbox(spec=SandboxSpec(compute=ComputeSpec(inactivity_timeout=seconds(1))))
    api.update_sandbox(box.name, short, FieldMask(["spec.compute.inactivity_timeout"]))
    wait_for(lambda: box.state() == "STOPPED")
