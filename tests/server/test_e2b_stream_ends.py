"""What E2B's streams say, on the wire, when their sandbox goes."""

import http.client
import json
import struct

import pytest

from harness import Nap


def open_stream(server, sandbox, port: int, route: str, kind: str, body: bytes):
    connection = server.connection()
    headers = {
        "E2b-Sandbox-Id": sandbox.sandbox_id,
        "E2b-Sandbox-Port": str(port),
        "X-Access-Token": sandbox._envd_access_token,
        "Content-Type": kind,
        "Connection": "close",
    }
    connection.request("POST", route, body, headers)
    return connection.getresponse()


def call(server, sandbox, method: str, message: dict):
    text = json.dumps(message).encode()
    body = struct.pack(">BI", 0, len(text)) + text
    return open_stream(server, sandbox, 49983, method, "application/connect+json", body)


def last_frame(content: bytes) -> tuple[int, dict]:
    flag, size = struct.unpack_from(">BI", content)
    while len(content) > 5 + size:
        content = content[5 + size :]
        flag, size = struct.unpack_from(">BI", content)
    return flag, json.loads(content[5:])


@pytest.mark.parametrize("verb", ["kill", "pause"])
def test_commands_terminals_and_watches_end_with_an_error_that_says_why(server, sandbox, verb):
    process = {"cmd": "/bin/sh", "args": ["-c", str(Nap())]}
    pid = sandbox.commands.run(str(Nap()), background=True).pid
    streams = [
        call(server, sandbox, "/process.Process/Start", {"process": process}),
        call(
            server,
            sandbox,
            "/process.Process/Start",
            {"process": process, "pty": {"size": {"cols": 9, "rows": 9}}},
        ),
        call(server, sandbox, "/process.Process/Connect", {"process": {"pid": pid}}),
        call(server, sandbox, "/filesystem.Filesystem/WatchDir", {"path": "/tmp"}),
    ]
    getattr(sandbox, verb)()
    for stream in streams:
        flag, end = last_frame(stream.read())
        assert (flag, end["error"]["code"]) == (2, "unavailable")
        assert "was not found: it was killed, stopped or paused" in end["error"]["message"]


def test_a_cell_says_why_before_the_break_that_makes_the_sdks_raise(server, sandbox):
    body = json.dumps({"code": f"echo begun; {Nap()}", "language": "bash"}).encode()
    stream = open_stream(server, sandbox, 49999, "/execute", "application/json", body)
    while b"begun" not in stream.readline():
        pass
    sandbox.kill()
    with pytest.raises(http.client.IncompleteRead) as caught:
        stream.read()
    assert json.loads(caught.value.partial)["name"] == "SandboxStopped"
