"""Commands, and the ports of the programs that they start."""

import base64
import contextlib
import json

from harness import need, wait_for
from harness.teams import error

INVALID = "INVALID_PARAMETER_VALUE"


def test_a_command_that_is_waited_for_gives_its_output_and_its_end(server, box):
    def run(**command) -> dict:
        return server.json("POST", f"{box}/commands:exec", command)

    done = run(shell='echo "$PWD $WORD"; echo é >&2; exit 3', working_dir="/tmp", envs={"WORD": "a b"})
    assert (done["stdout"], done["stderr"], done["truncated"]) == ("/tmp a b\n", "é\n", False)
    assert (done["result"]["status"], done["result"]["exit_code"]) == ("completed", 3)
    assert run(cmd="echo", args=["$HOME"])["stdout"] == "$HOME\n"
    assert run(code="import os; print(os.environ['N'] * 2)", envs={"N": "6"})["stdout"] == "66\n"
    assert run(code="echo $((6 * 7))", language="bash")["stdout"] == "42\n"
    assert run(shell="sleep 300", timeout="0.05s")["result"]["status"] == "timed_out"
    assert run(cmd="no-such-program")["result"]["shell_code"] == 127
    flood = run(shell="yes | head -c 17000000")
    assert (len(flood["stdout"]), flood["truncated"]) == (16 << 20, True)


def test_long_javascript_runs_unless_it_wants_stdin_too(server, box):
    need("node")
    command = {"code": f"console.log('{'x' * 200_000}'.length)", "language": "javascript"}
    assert server.json("POST", f"{box}/commands:exec", command)["stdout"] == "200000\n"
    assert "stdin" in error(server, "POST", f"{box}/commands:exec", {**command, "stdin": True})[1]


def test_a_command_that_is_unclear_is_refused_by_its_field(server, box):
    for field, command in [
        ("cmd", {}),
        ("cmd", {"cmd": "true", "shell": "true"}),
        ("args", {"shell": "echo", "args": ["a"]}),
        ("language", {"shell": "true", "language": "python"}),
        ("language", {"code": "1", "language": "cobol"}),
        ("command_id", {"cmd": "true", "command_id": "../x"}),
        ("user", {"cmd": "true", "user": "no-such-user"}),
    ]:
        code, message = error(server, "POST", f"{box}/commands:exec", command)
        assert code == INVALID and message.startswith(f"invalid {field}:"), message
    assert server.json("GET", f"{box}/commands")["commands"] == []


def test_a_command_runs_as_the_user_that_it_names(shell, other_user):
    assert shell("id -un") == "sandbox-agent\n"
    assert shell('id -un; echo "$HOME"', user="root") == "root\n/root\n"
    assert shell("id -un", user=other_user) == f"{other_user}\n"


def test_a_command_with_a_chosen_id_runs_once_and_can_be_found_and_waited_for(server, box, shell):
    command, route = {"cmd": "cat", "stdin": True, "command_id": "mine"}, f"{box}/commands/mine"
    pid = server.json("POST", f"{box}/commands", command)["pid"]
    assert error(server, "POST", f"{box}/commands", command)[0] == "ALREADY_EXISTS"
    shell("true")

    def ids(**query) -> list[str]:
        return [it["command_id"] for it in server.json("GET", f"{box}/commands", **query)["commands"]]

    assert len(ids()) == 2 and ids(running="true") == ids(pid=pid) == ["mine"]
    server.json("POST", f"{route}/stdin", b"early ")
    wait_for(lambda: b"output" in server.request("GET", f"{route}/events", follow="false")[2])
    with contextlib.closing(server.connection()) as connection:
        headers = {"Authorization": f"Bearer {server.token}"}
        connection.request("GET", f"{route}/events?replay=false", headers=headers)
        events = map(json.loads, connection.getresponse())
        server.json("POST", f"{route}/stdin", b"late", close="true")
        output, end = events
    assert base64.b64decode(output["output"]["data"]) == b"late" and "end" in end
    assert server.json("GET", f"{route}/output")["stdout"] == "early late"
    assert server.json("GET", route)["result"]["exit_code"] == 0 and ids(running="true") == []
    assert error(server, "GET", f"{box}/commands/other")[0] == "NOT_FOUND"


def test_input_that_is_sent_again_at_its_offset_arrives_once(server, box):
    server.json("POST", f"{box}/commands", {"cmd": "cat", "stdin": True, "command_id": "cat"})
    route = f"{box}/commands/cat"
    for offset, piece in [(0, b"abc"), (0, b"abc"), (1, b"bcde"), (0, b"a"), (5, b"f")]:
        server.json("POST", f"{route}/stdin", piece, offset=offset)
    assert error(server, "POST", f"{route}/stdin", b"gap", offset=7)[0] == INVALID
    server.json("POST", f"{route}/stdin", b"-")
    server.json("POST", f"{route}/stdin", b"g", offset=6, close="true")
    assert server.json("GET", f"{route}/output")["stdout"] == "abcdef-g"


ECHO = """
import http.server, json
class Echo(http.server.BaseHTTPRequestHandler):
    def do_PUT(self):
        body = self.rfile.read(int(self.headers["Content-Length"])).decode()
        self.send_response(418)
        self.end_headers()
        self.wfile.write(json.dumps([self.path, body, str(self.headers)]).encode())
http.server.HTTPServer(("127.0.0.1", 8000), Echo).serve_forever()
"""


def test_http_reaches_a_port_inside_without_the_token(server, box):
    route = f"{box}/ports/8000/http"
    assert server.request("PUT", route, b"")[0] == 502
    server.json("POST", f"{box}/commands", {"code": ECHO})
    wait_for(lambda: server.request("PUT", route, b"")[0] == 418)
    headers = {"X-API-Key": server.token, "X-Own": "passed"}
    path, body, seen = json.loads(server.request("PUT", f"{route}/a%2Fb/c", b"text", headers, d="1")[2])
    assert (path, body) == ("/a%2Fb/c?d=1", "text")
    assert "passed" in seen and server.token not in seen
