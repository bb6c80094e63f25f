"""Neither one workspace nor callers with no token can use up the server's connections or descriptors."""

import contextlib
import http.client
import json
import resource
import socket
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import urlsplit

import grpc
import pytest
from databricks.sdk._sandbox_grpc import sandbox_service_pb2 as pb
from databricks.sdk._sandbox_grpc.sandbox_service_pb2_grpc import SandboxServiceStub

from harness import need, wait_for, web_app
from harness.server import Server
from harness.teams import SANDBOXES, Member, create, sh, team_server

DESCRIPTORS = 512
MOST = DESCRIPTORS // 4


@pytest.fixture(scope="module")
def server() -> Iterator[Server]:
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    with team_server("--pool", "0", wrapper=(need("prlimit"), f"--nofile={DESCRIPTORS}")) as running:
        yield running


@pytest.fixture
def pair(server) -> Iterator[tuple[Member, Member]]:
    members = Member(server), Member(server)
    yield members
    for member in members:
        Member(server, member.workspace).delete_all()


@pytest.fixture
def held(pair) -> Iterator[contextlib.ExitStack]:
    with contextlib.ExitStack() as stack:
        yield stack


def open_with(held: contextlib.ExitStack, port: int, sent: bytes, source: str = "127.0.0.1") -> socket.socket:
    peer = held.enter_context(socket.create_connection(("127.0.0.1", port), 60, (source, 0)))
    peer.sendall(sent)
    return peer


def head(route: str, token: str = "", more: str = "") -> bytes:
    return f"GET {route} HTTP/1.1\r\nHost: x\r\nX-API-Key: {token}\r\n{more}\r\n".encode()


def status(peer: socket.socket) -> int:
    response = http.client.HTTPResponse(peer)
    response.begin()
    return response.status


def fill(held: contextlib.ExitStack, port: int, sent: bytes, admitted: int) -> list[socket.socket]:
    """Opens connections until one is refused."""
    peers = []
    while (answer := status(peer := open_with(held, port, sent))) == admitted:
        peers.append(peer)
        assert len(peers) <= MOST
    assert answer == 503
    return peers


def assert_is_served(who: Member) -> None:
    assert sh(who, create(who)["name"], "echo a") == "a\n"


def publish_app(who: Member) -> tuple[str, int, str]:
    """The sandbox's name, and the port and path of its address."""
    box = create(who)["name"]
    who.request("PUT", f"{SANDBOXES}/{box}/content", Path(web_app.__file__).read_bytes(), path="/tmp/app.py")
    wait = "until bash -c ': < /dev/tcp/127.0.0.1/8000'; do sleep 0.01; done"
    sh(who, box, f"python3 /tmp/app.py 8000 > /dev/null 2>&1 & {wait}")
    url = urlsplit(who.json("POST", f"{SANDBOXES}/{box}/ports/8000/publish", {})["url"])
    return box, url.port, url.path


IDLE = {
    "silent": b"",
    "after-a-request": head("/healthz"),
    "after-a-wrong-token": head(SANDBOXES, "e2b_" + "5" * 40),
    "in-a-head": b"GET /healthz HTTP/1.1\r\nHo",
    "in-a-body": head(SANDBOXES, more="Content-Length: 9\r\n") + b"some",
    "in-a-tls-handshake": b"\x16\x03\x01\x02\x00\x01",
    "after-the-http2-preface": b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\x04\0\0\0\0\0",
}


@pytest.mark.parametrize("kind", IDLE)
def test_connections_with_no_token_give_way(server, pair, held, kind):
    earlier = held.enter_context(contextlib.closing(server.connection()))

    def ask_on_the_earlier_one() -> int:
        earlier.request("GET", SANDBOXES, headers={"X-API-Key": pair[0].token})
        with earlier.getresponse() as response:
            return response.read() and response.status

    assert ask_on_the_earlier_one() == 200
    for _ in range(DESCRIPTORS):
        open_with(held, server.port, IDLE[kind])
    assert_is_served(pair[1])
    assert (ask_on_the_earlier_one(), server.request("GET", "/healthz")[0]) == (200, 200)


def test_a_flood_from_one_address_does_not_push_out_a_slow_client_at_another(server, pair, held):
    slow = open_with(held, server.port, b"", "127.0.0.2")
    for _ in range(DESCRIPTORS):
        open_with(held, server.port, b"")
    assert server.request("GET", "/healthz")[0] == 200
    slow.sendall(head(SANDBOXES, pair[0].token))
    assert status(slow) == 200


def test_idle_connections_to_the_port_of_published_addresses_give_way(pair, held):
    _, port, path = publish_app(pair[0])
    for _ in range(MOST + 16):
        assert status(open_with(held, port, head(f"{path}/"))) == 418
    for _ in range(DESCRIPTORS):
        open_with(held, port, b"")
    assert status(open_with(held, port, head(f"{path}/"))) == 418
    assert_is_served(pair[1])


def test_the_visitors_of_one_app_leave_room_for_its_workspace_and_for_other_apps(pair, held):
    (box, port, path), (_, _, other_path) = map(publish_app, pair)
    assert len(fill(held, port, head(f"{path}/wait"), 418)) > MOST * 3 // 4
    assert status(open_with(held, port, head(f"{other_path}/"))) == 418
    assert sh(pair[0], box, "echo a") == "a\n"


def test_a_workspace_with_all_the_tunnels_that_it_may_have_leaves_room_for_another(server, pair, held):
    box = create(pair[0])["name"]
    listen = "import socket, signal; s = socket.create_server(('', 7000), backlog=999)"
    listen += "; open('up', 'w'); signal.pause()"
    sh(pair[0], box, f'python3 -c "{listen}" > /dev/null & until [ -e up ]; do sleep 0.01; done')
    upgrade = head(
        f"{SANDBOXES}/{box}/ports/7000/tunnel", pair[0].token, "Connection: upgrade\r\nUpgrade: tcp\r\n"
    )
    assert len(fill(held, server.port, upgrade, 101)) == MOST
    assert_is_served(pair[1])


def test_idle_connections_give_way_to_a_workspace_that_has_fewer_and_after_a_revocation(server, pair, held):
    first, second = pair
    assert len(fill(held, server.port, head(SANDBOXES, first.token), 200)) == MOST
    assert len(fill(held, server.port, head(SANDBOXES, second.token), 200)) >= MOST * 7 // 16
    successor = Member(server, second.workspace)
    assert successor.request("GET", SANDBOXES)[0] == 503
    second.revoke()
    assert successor.request("GET", SANDBOXES)[0] == 200


def test_the_streams_of_one_http2_connection_take_most_descriptors_but_not_all(server, pair):
    busy, other = pair
    box = create(busy)["name"]
    command = busy.json("POST", f"{SANDBOXES}/{box}/commands", {"cmd": "sleep", "args": ["300"]})[
        "command_id"
    ]
    metadata = [("authorization", f"Bearer {busy.token}"), ("x-databricks-sandbox-name", f"sandboxes/{box}")]
    with grpc.insecure_channel(f"127.0.0.1:{server.port}", [("grpc.enable_http_proxy", 0)]) as channel:
        attach, request = (
            SandboxServiceStub(channel).AttachCommand,
            pb.AttachCommandRequest(command_id=command),
        )
        streams, refusals = [attach(request, metadata=metadata) for _ in range(DESCRIPTORS)], []
        for stream in streams:
            try:
                next(stream)
            except grpc.RpcError as error:
                refusals.append((error.code(), "kept for others" in error.details()))
        assert set(refusals) == {(grpc.StatusCode.RESOURCE_EXHAUSTED, True)}
        assert len(streams) - len(refusals) > DESCRIPTORS * 2 // 3
        assert_is_served(other)
        busy.json("POST", f"{SANDBOXES}/{box}/commands/{command}/signal", {})
        run = f"/api/2.0/sandbox-exec/sandboxes/{box}/exec-sync"
        wait_for(lambda: json.loads(busy.request("POST", run, {"cmd": "true"})[2]).get("exit_code") == 0)
