"""Every MCP request gets an answer, and arguments are taken as clients really send them."""

import base64
import contextlib
import io
import json
import subprocess
import sys
from collections.abc import Iterator

import pytest
from mcp import MCPError
from PIL import Image

from harness import Host, Variant, binary
from harness.mcp_client import Agent, on_stdio, over_http
from harness.server import Server

# Python's client cannot write these, though others do. So each takes the place of a word on the wire.
ON_THE_WIRE = {
    b"HALF": rb"\ud83d",
    b"LATIN": b"\xe9",
    b'"NAN"': b"NaN",
    b'"INFINITY"': b"Infinity",
    b'"DEEP"': b"[" * 500 + b"]" * 500,
    b"TAB": b"\t",
    b'{"as":"text"}': json.dumps(json.dumps({"command": "echo quoted"})).encode(),
    b'{"as":"list"}': b"[]",
    b'{"as":"number"}': b"5",
}
FILTER = f"""
import sys
for line in sys.stdin.buffer:
    for word, sent in {ON_THE_WIRE}.items():
        line = line.replace(word, sent)
    sys.stdout.buffer.write(line)
    sys.stdout.buffer.flush()
"""


def rewrite(body: bytes) -> bytes:
    for word, sent in ON_THE_WIRE.items():
        body = body.replace(word, sent)
    return body


@pytest.fixture(scope="module")
def server() -> Iterator[Server]:
    with Host(Variant.of_caller()) as host, Server(host) as running:
        yield running


@pytest.fixture(params=["stdio", "http", "http with a session"])
def agent(request, server: Server) -> Iterator[Agent]:
    if request.param == "stdio":
        wrapper = ["sh", "-c", 'filter=$1; shift; "$0" -c "$filter" | "$@"', sys.executable, FILTER]
        connected = on_stdio(server.host, wrapper=wrapper)
    else:
        connected = over_http(server, "legacy" if "session" in request.param else "auto", rewrite)
    with connected as made:
        yield made
    server.delete_all()


@pytest.fixture
def model(server: Server) -> Iterator[Agent]:
    """For what no transport has a part in."""
    with over_http(server, "legacy") as made:
        yield made


def refusal(agent: Agent, tool: str, **arguments) -> str:
    with pytest.raises(MCPError) as caught:
        agent.begin(tool, **arguments).result(timeout=60)
    return str(caught.value)


def test_every_request_is_answered_however_it_is_written(agent):
    assert agent.says("run_code", code="1 # HALF") == "1"
    assert agent.sh("echo HALF LATIN") == "\ufffd \ufffd"
    assert agent.sh("echo whole 😀", timeout="NAN") == "whole 😀"
    assert agent.says("run_command", **{"as": "text"}) == "quoted"
    assert "sandboxes: default" in agent.says("list_sandboxes", **{"as": "list"})
    assert "a JSON object" in refusal(agent, "list_sandboxes", **{"as": "number"})
    assert "out of range" in refusal(agent, "run_command", command="true", timeout="INFINITY")
    assert "recursion limit" in refusal(agent, "run_command", command="DEEP")
    assert "control character" in refusal(agent, "run_command", command="echo TAB")
    assert "over 16 MiB" in refusal(agent, "write_file", path="big", content="x" * (16 << 20))
    assert "no tool" in refusal(agent, "run")
    assert agent.sh("echo still here") == "still here"


def test_an_id_is_found_wherever_it_stands(server):
    hello = {"protocolVersion": "2025-03-26", "capabilities": {}, "clientInfo": {"name": "a", "version": "1"}}
    long_call = {"name": "write_file", "arguments": {"id": 0, "content": "x" * (17 << 20)}}
    lines = [
        "\ufeff" + json.dumps({"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": hello}),
        '{"jsonrpc": "2.0", "method": "notifications/initialized"}\r',
        "",
        "not JSON",
        json.dumps({"method": "tools/call", "params": long_call, "jsonrpc": "2.0", "id": 2}),
        '{"params": {"id": 0, "a": "\\q"}, "id": "three", "method": "ping"}',
        '{"id": 4, "method": "ping"}',
        '{"jsonrpc": "2.0", "id": 5.5, "method": "ping"}',
        '[{"jsonrpc": "2.0", "id": 6, "method": "ping"}, {"jsonrpc": "2.0", "id": 7, "method": "ping"}]',
        '{"jsonrpc": "2.0", "id": 8, "method": "tools/call", "params": 1}',
        '{"jsonrpc": "2.0", "id": 9, "method": "ping"',
        '{"jsonrpc": "2.0", "id": 10, "method": "ping"}',
    ]
    pipe = subprocess.PIPE
    with server.host.start([binary(), "mcp"], stdin=pipe, stdout=pipe, encoding="utf-8") as program:
        answers = [json.loads(line) for line in program.communicate("\n".join(lines), 60)[0].splitlines()]
    assert {it["id"] for it in answers if "result" in it} == {1, 6, 7, 10} and len(answers) == 10
    assert {it["id"] for it in answers if "error" in it} == {2, "three", 4, 5.5, 8, 9}


def test_arguments_are_taken_in_the_forms_that_clients_send(model):
    for timeout in ("5", " 5.0 ", "5s", "1m", 5, None, "", "null", "None"):
        assert model.sh("echo ok", timeout=timeout) == "ok", timeout
    assert "killed after 200ms" in model.complains("run_command", command="sleep 300", timeout="0.2")
    model.says("write_file", path="lines", content="a\nb\nc\n", encoding=None)
    for lines in [
        {"start_line": 2.0, "end_line": 3.0},
        {"start_line": "2", "end_line": "3.0"},
        {"startLine": 2, "END_LINE": -1},
        {"start_line": 2, "end_line": "", "sandbox": "", "toolCallId": "call_1", "unknown": None},
    ]:
        assert model.says("read_file", path="lines", **lines) == "b\nc\n", lines
    assert (
        model.says("run_command", kwargs={"command": ["printf", "%s|", "a b", "'$HOME'"]}) == "a b|'$HOME'|"
    )
    assert model.says("run_code", code=42, language="") == "42"
    model.says("write_file", path=7, content={"b": 1, "a": [None]})
    assert model.says("read_file", path="7").replace(" ", "") == '{"b":1,"a":[null]}'
    model.says("write_file", path="empty", content="", encoding="Base64")
    assert model.says("fork_sandbox", count="2", files_only="True").count("fork-") == 2
    assert model.says("create_sandbox", name=123, snapshot="", image="").startswith("made the sandbox 123;")
    assert "123" in model.says("list_sandboxes", random_string="dummy")


def test_an_argument_with_no_one_meaning_is_refused_by_name(model):
    for tool, arguments, field in [
        ("run_command", {"command": "true", "timeout": "soon"}, "timeout"),
        ("run_command", {"command": "true", "timeout": True}, "timeout"),
        ("run_command", {"command": {"a": 1}}, "command"),
        ("run_command", {"command": None}, "command"),
        ("read_file", {"path": "a", "start_line": 2.5}, "start_line"),
        ("read_file", {"path": "a", "start_line": 1, "startLine": 2}, "startLine"),
        ("snapshot_sandbox", {"files_only": "maybe"}, "files_only"),
        ("list_sandboxes", {"network": "public"}, "network"),
    ]:
        assert field in model.complains(tool, **arguments), arguments


def decoded(content) -> Image.Image:
    return Image.open(io.BytesIO(base64.b64decode(content.data)))


def two_colours(size: tuple[int, int], mode: str, kind: str) -> str:
    """Black above, and white below."""
    image = Image.new("RGB", size, "white")
    image.paste("black", (0, 0, size[0], size[1] // 2))
    with contextlib.closing(io.BytesIO()) as file:
        image.convert(mode).save(file, kind)
        return base64.b64encode(file.getvalue()).decode()


def test_a_tall_figure_is_scaled_down(model):
    figure = two_colours((90, 9000), "RGBA", "PNG")
    text, image = model.call(
        "run_code", code=f"type('A', (), {{'_repr_png_': lambda _: {figure!r}}})()"
    ).content
    assert "90x9000 pixels is scaled down to 20x2000" in text.text and decoded(image).size == (20, 2000)


def test_an_image_file_of_any_kind_is_scaled_down_only_if_it_has_to_be(model):
    def read(content: str) -> list:
        model.says("write_file", path="image", content=content, encoding="base64")
        return model.call("read_file", path="image").content

    for kind, modes in {"PNG": "1 P LA RGB", "JPEG": "L RGB CMYK", "GIF": "P"}.items():
        for mode in modes.split():
            image = decoded(read(two_colours((8, 4000), mode, kind))[0])
            assert image.size == (4, 2000), (kind, mode)
            assert max(image.getpixel((2, 900))) < 9 and min(image.getpixel((2, 1100))) > 246, (kind, mode)
        small = two_colours((8, 2000), "RGB", kind)
        assert [it.data for it in read(small)] == [small]

    png = base64.b64decode(two_colours((8, 2000), "RGB", "PNG"))
    assert "damaged" in read(base64.b64encode(png[:50] + bytes(9) + png[59:]).decode())[0].text


def test_a_jpeg_with_too_many_scans_is_not_decoded(model):
    with contextlib.closing(io.BytesIO()) as file:
        Image.new("L", (8, 8), "white").save(file, "JPEG", progressive=True)
        body, end = file.getvalue()[:-2], file.getvalue()[-2:]
    last_scan = body[body.rindex(b"\xff\xda") :]
    for repeats, kind in [(10, "image"), (1000, "text")]:
        content = base64.b64encode(body + last_scan * repeats + end).decode()
        model.says("write_file", path="image", content=content, encoding="base64")
        assert model.call("read_file", path="image").content[0].type == kind


def test_an_image_of_too_many_bytes_is_scaled_down(model):
    with contextlib.closing(io.BytesIO()) as file:
        Image.new("RGB", (1000, 1200), "red").save(file, "PNG", compress_level=0)
        assert file.tell() > 3_500_000
        model.says(
            "write_file", path="big", content=base64.b64encode(file.getvalue()).decode(), encoding="base64"
        )
    (image,) = model.call("read_file", path="big").content
    assert len(image.data) < 100_000 and decoded(image).getpixel((999, 1199)) == (255, 0, 0)


def test_a_model_names_its_snapshots_freely_and_sees_no_others(model, server):
    server.output("create", "theirs")
    server.output("snapshot", "create", "theirs", "mcp-theirs")
    for name in ("mcp-keep", "keep"):
        model.says("snapshot_sandbox", name=name, files_only=True)
        model.says("create_sandbox", snapshot=name)
    assert "snapshots: keep, mcp-keep\n" in model.says("list_sandboxes")
    for name in ("mcp-theirs", "theirs"):
        assert "no snapshot" in model.complains("create_sandbox", snapshot=name)
