"""The MCP tools, through the official client on both transports."""

import base64
import json
import signal
import subprocess
from collections.abc import Iterator
from concurrent.futures import wait

import pytest

from harness import Host, Nap, Variant, binary, need, wait_for
from harness.mcp_client import Agent, on_stdio, over_http
from harness.server import Server

PNG = b"\x89PNG\r\n\x1a\n"
GRACE = ("--interrupt-grace", "900ms")


@pytest.fixture(scope="module")
def server() -> Iterator[Server]:
    with Host(Variant.of_caller()) as host, Server(host, *GRACE) as running:
        yield running


@pytest.fixture(params=["stdio", "http", "http with a session"])
def agent(request, server: Server) -> Iterator[Agent]:
    mode = "legacy" if "session" in request.param else "auto"
    with on_stdio(server.host, *GRACE) if request.param == "stdio" else over_http(server, mode) as made:
        yield made
    for name in snapshots(server):
        server.request("DELETE", f"/arenite/v1/snapshots/{name}")
    for name in names(server):
        server.request("DELETE", f"/api/2.0/sandboxes/{name}")


def names(server: Server) -> list[str]:
    return server.output("ls", "-q").split()


def snapshots(server: Server) -> list[str]:
    return [found["name"] for found in server.json("GET", "/arenite/v1/snapshots")["snapshots"]]


def test_every_tool_is_described_and_needs_no_sandbox(agent):
    tools = {tool.name: tool for tool in agent.portal.call(agent.client.list_tools).tools}
    required = {name: tool.input_schema.get("required", []) for name, tool in tools.items()}
    assert {name: fields for name, fields in required.items() if fields} == {
        "run_code": ["code"],
        "run_command": ["command"],
        "read_file": ["path"],
        "write_file": ["path", "content"],
    }
    assert "no network" in agent.client.instructions
    for name in set(tools) - {"run_code", "run_command", "read_file", "write_file"}:
        assert tools[name].description and agent.says(name), name


def test_first_calls_at_once_share_one_sandbox(agent):
    calls = [agent.begin("run_command", command=f"touch /tmp/{number}") for number in range(5)]
    assert not any(call.result().is_error for call in wait(calls).done)
    assert agent.sh("ls /tmp").split() == list("01234")


def test_code_keeps_its_state_and_sees_the_files_of_commands(agent):
    assert agent.says("run_code", code="x = 6") == "[no output]"
    assert agent.says("run_code", code="print('a', end=''); x * 7") == "a\n42"
    assert agent.says("run_code", code="A=b; echo $A > made", language="Bash") == "[no output]"
    assert agent.sh("cat made") == "b"
    assert agent.complains("run_code", code="1 / 0").count("ZeroDivisionError") == 1
    assert "choose one of python, javascript" in agent.complains("run_code", code="", language="cobol")
    said = agent.complains("run_code", code="sum(range(10**13))", timeout=1)
    assert "longer `timeout`" in said and "restarted" in said and "grace of 900ms" in said
    assert agent.says("run_code", code="6 * 7") == "42"


def test_a_plot_and_a_picture_come_back_as_images(agent):
    need(not agent.call("run_code", code="import matplotlib.pyplot as plt").is_error, "matplotlib")
    plotted = agent.call("run_code", code="plt.plot([1, 2]); plt.savefig('p.png')").content[1:]
    for image in [*plotted, *agent.call("read_file", path="p.png").content]:
        assert (image.mime_type, base64.b64decode(image.data)[:8]) == ("image/png", PNG)
    assert len(plotted) == 1
    agent.sh("head -c 99 p.png > cut.png")
    assert "binary" in agent.complains("read_file", path="cut.png")
    assert "left out" in agent.says("run_code", code="type('A', (), {'_repr_png_': lambda _: b'no'})()")


def test_a_model_gets_a_displays_last_update_and_no_chart_data(server):
    def send(**result: object) -> str:
        line = json.dumps({"result": {"main": False, "display_id": "d", **result}}) + "\n"
        return f"os.write(3, {line.encode()}); os.read(3, 1)"

    updates = [send(formats={"text/plain": text}, update=True) for text in "bc"]
    first = send(formats={"text/plain": "a", "application/vnd.arenite.chart+json": {"type": "line"}})
    with over_http(server, "legacy") as agent:
        assert agent.says("run_code", code="\n".join(["import os", first, *updates, "pass"])) == "a\nc"


def test_a_command_gives_its_output_in_order_and_how_it_ended(agent):
    assert (
        agent.complains("run_command", command="echo a; echo b >&2; echo c; exit 3")
        == "a\nb\nc\n[exit code 3]"
    )
    assert agent.sh("pwd; cat", cwd="/tmp") == "/tmp"
    nap = Nap()
    assert "with `&`" in agent.complains("run_command", command=f"setsid {nap} & {nap}", timeout=0.5)
    assert nap.count() == 0
    assert agent.sh(f"{nap} & echo up") == "up"
    wait_for(nap.count)


def test_long_output_keeps_its_head_and_tail_and_says_what_was_cut(agent):
    for said in [
        agent.sh("seq 500000 | tee long"),
        agent.says("run_code", code="print(open('long').read(), end='')"),
        agent.says("read_file", path="long"),
    ]:
        kept = [line for line in said.splitlines() if line.isdigit()]
        assert (kept[0], kept[-1]) == ("1", "500000") and len(said) < 17_000
        assert f"in {500000 - len(kept)} lines, are cut here" in said
    assert agent.says("read_file", path="long", start_line=1000, end_line=1001) == "1000\n1001\n"


def test_files_are_written_read_and_listed_and_errors_say_what_next(agent):
    text = "é\r\n$(x) 'y'\u2028"
    assert agent.says("write_file", path="~/a/b c.txt", content=text).startswith(
        f"wrote {len(text.encode())} bytes"
    )
    assert agent.says("read_file", path="a/b c.txt") == text
    agent.says("write_file", path="a/raw", content="AAEC", encoding="base64")
    assert agent.sh("od -An -tx1 a/raw; mkdir a/d; ln -s raw a/l").split() == ["00", "01", "02"]
    assert agent.says("list_files", path="a").splitlines()[1:] == [
        "b c.txt  (15 bytes)",
        "d/",
        "l -> raw",
        "raw  (3 bytes)",
    ]
    assert "binary" in agent.complains("read_file", path="a/raw")
    assert "list_files" in agent.complains("read_file", path="nothing")
    assert "missing field `content`" in agent.complains("write_file", path="x")
    assert "list_sandboxes" in agent.complains("run_command", command="true", sandbox="other")


def test_snapshots_and_forks_have_the_files(agent):
    agent.sh("echo 1 > /tmp/n")
    agent.says("snapshot_sandbox", name="one")
    agent.sh("echo 2 > /tmp/n")
    agent.says("create_sandbox", name="Old_State", snapshot="one")
    forks = agent.says("fork_sandbox", count=2).removeprefix("made ").split(";")[0].split(", ")
    agent.says("delete_sandbox")
    assert [agent.sh("cat /tmp/n", sandbox=name) for name in ["Old_State", *forks]] == ["1", "2", "2"]
    assert agent.sh("ls /tmp") == "[no output]"
    listed = agent.says("list_sandboxes")
    assert f"sandboxes: default, {', '.join(sorted(forks))}, old-state\nsnapshots: one\n" in listed
    agent.says("delete_sandbox", snapshot="one")
    assert "snapshots: none" in agent.says("list_sandboxes")
    assert "delete_sandbox" in agent.complains("fork_sandbox", count=31)


def test_cancelling_a_call_stops_the_work(agent):
    nap = Nap()
    agent.says("run_code", code="import subprocess; kept = 1")
    for tool, arguments in [
        ("run_command", {"command": f"setsid {nap} & wait"}),
        ("run_code", {"code": f"subprocess.run({nap.command.split()})"}),
    ]:
        call = agent.begin(tool, **arguments, timeout=600)
        wait_for(nap.count)
        call.cancel()
        wait_for(lambda: not nap.count())
    assert agent.says("run_code", code="kept") == "1"


def test_no_call_reaches_a_network_a_host_folder_or_anothers_sandbox(agent, server):
    server.output("create", "mcp-shared-theirs")
    server.output("snapshot", "create", "mcp-shared-theirs", "theirs")
    assert "no sandbox" in agent.complains("run_command", command="true", sandbox="theirs")
    assert "no snapshot" in agent.complains("create_sandbox", snapshot="theirs")
    assert "no image" in agent.complains("create_sandbox", image="127.0.0.1:9/a")
    for field in ("network", "mount"):
        assert f"unknown field `{field}`" in agent.complains("create_sandbox", **{field: "public"})


def test_a_session_has_its_own_sandboxes_and_they_end_with_it(server):
    with over_http(server, "legacy") as one, over_http(server, "legacy") as other:
        one.sh("touch /tmp/mine")
        one.says("snapshot_sandbox")
        assert other.sh("ls /tmp") == "[no output]" and len(names(server)) == 2
    wait_for(lambda: not names(server) and not snapshots(server))


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_a_sessions_sandbox_outlives_the_server_until_its_time_is_up(number):
    with Host(Variant.of_caller()) as host, Server(host) as server:
        with over_http(server, "legacy") as agent:
            agent.sh("echo kept > /tmp/note")
            agent.says("snapshot_sandbox")
            server.end(number)
            server.start()
        (sandbox,) = server.json("GET", "/arenite/v1/sandboxes")["sandboxes"]
        assert sandbox["expire_time"] and snapshots(server)
        assert server.output("exec", sandbox["name"], "--", "cat", "/tmp/note") == "kept\n"
        server.output("rm", sandbox["name"])
        server.crash_and_restart()
        assert not snapshots(server)


def test_http_needs_the_token_and_serves_no_web_page(server):
    ping = {"jsonrpc": "2.0", "id": 1, "method": "ping"}
    assert server.request("POST", "/mcp", ping, {"Authorization": "Bearer wrong"})[0] == 401
    assert server.request("POST", "/mcp", ping, {"Origin": "http://site.test"})[0] == 403


@pytest.mark.parametrize("ending", [None, signal.SIGTERM, signal.SIGKILL], ids=["stdin", "TERM", "KILL"])
@pytest.mark.one_user
@pytest.mark.one_example
def test_nothing_is_left_when_the_client_goes(fresh_host, ending):
    nap, pipe = Nap(), subprocess.PIPE
    hello = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "a", "version": "1"}}
    call = {"name": "run_command", "arguments": {"command": f"{nap} & {nap}"}}
    with fresh_host.start([binary(), "mcp"], stdin=pipe, stdout=pipe, text=True) as program:
        for message in [
            {"id": 1, "method": "initialize", "params": hello},
            {"method": "notifications/initialized"},
            {"id": 2, "method": "tools/call", "params": call},
        ]:
            print(json.dumps({"jsonrpc": "2.0", **message}), file=program.stdin, flush=True)
        assert json.loads(program.stdout.readline())["result"]["serverInfo"]["name"] == "arenite"
        wait_for(lambda: nap.count() == 2)
        if ending:
            program.send_signal(ending)
        else:
            program.stdin.close()
        assert program.wait(60) == (-ending if ending == signal.SIGKILL else 0)
    wait_for(lambda: not nap.count() and not list(fresh_host.data_dir.glob("scratch/*")))
