"""The limits of docs/limits.md that no test of their own subject has: each holds, and one more is refused."""

import asyncio
import contextlib
import json
import socket
from typing import Any

import pytest
from e2b import AsyncSandbox, InvalidArgumentException, Sandbox, SandboxException

from harness import Host, Variant, need, wait_for
from harness.box import HOME
from harness.e2b_sdk import output
from harness.mcp_client import over_http
from harness.server import Server, fresh_name

KIB, MIB = 1 << 10, 1 << 20
SANDBOXES = "/arenite/v1/sandboxes"
INVALID, EXHAUSTED = "INVALID_PARAMETER_VALUE", "RESOURCE_EXHAUSTED"


def refusal(server: Server, code: str, method: str, route: str, body: Any = None, **query: Any) -> str:
    status, _, content = server.request(method, route, body, **query)
    assert 400 <= status < 500 and json.loads(content)["error_code"] == code, (status, content[:300])
    return json.loads(content)["message"]


def status_of(server: Server, target: str = "/healthz", *headers: str) -> int:
    """For a request that no library would send."""
    with socket.create_connection(("127.0.0.1", server.port), 60) as connection:
        with contextlib.suppress(ConnectionError):
            connection.sendall(
                "\r\n".join([f"GET {target} HTTP/1.1", "Host: localhost", *headers, "\r\n"]).encode()
            )
        return int(connection.recv(12).split()[1])


def test_a_json_body_may_have_16_mib(server, box):
    route, body = f"{SANDBOXES}/{box.id}/commands", b'{"cmd": "true"}'.ljust(16 * MIB)
    assert server.request("POST", route, body)[0] == 200
    assert "over 16 MiB" in refusal(server, INVALID, "POST", route, body + b" ")


def test_a_message_to_mcp_may_have_16_mib(server):
    headers = {"Content-Type": "application/json", "Accept": "application/json, text/event-stream"}
    greeting = {
        "protocolVersion": "2025-06-18",
        "capabilities": {},
        "clientInfo": {"name": "a", "version": "1"},
    }
    message = json.dumps({"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": greeting}).encode()
    assert server.request("POST", "/mcp", message.ljust(16 * MIB), headers)[0] == 200
    status, _, said = server.request("POST", "/mcp", message.ljust(16 * MIB + 1), headers)
    assert status == 413 and b"over 16 MiB" in said, said


def test_a_request_may_have_100_headers_of_400_kib_and_an_address_of_64_kib(server):
    assert [status_of(server, "/healthz", *["A: b"] * more) for more in (99, 100)] == [200, 431]
    assert [status_of(server, "/healthz", "A: " + "b" * size) for size in (400 * KIB, MIB)] == [200, 431]
    assert [status_of(server, "/healthz?".ljust(size, "a")) for size in (65_534, 65_535)] == [200, 414]


def test_deep_nesting_is_passed_over_in_an_unknown_field_and_refused_where_it_is_read(server, box, e2b):
    def nested(field: str, depth: int) -> bytes:
        return f'{{"timeout": -1, "{field}": {"[" * depth}{"]" * depth}}}'.encode()

    body = b'{"cmd": "true", "unknown": %b}' % (b"[" * 100_000 + b"]" * 100_000)
    assert server.request("POST", f"/api/2.0/sandbox-exec/sandboxes/{box.id}/exec-sync", body)[0] == 200
    assert "unknown" in refusal(server, INVALID, "POST", f"{SANDBOXES}/{box.id}/commands", body)
    said = [e2b.raw("POST", "/sandboxes", nested("mcp", depth)) for depth in (126, 127)]
    assert [status for status, _ in said] == [400, 400]
    assert ["recursion limit" in answer["message"] for _, answer in said] == [False, True], said


def test_a_path_may_have_4095_bytes_and_a_name_255(server, box):
    route = f"/api/2.0/sandbox-files/sandboxes/{box.id}/content"
    longest = (HOME + ("/" + "d" * 199) * 20 + "/").ljust(4095, "f")
    for path, words in [(longest, "at most 4,095 bytes"), (f"{HOME}/{'n' * 255}", "name too long")]:
        box.write(path, b"kept")
        assert box.read(path) == b"kept"
        assert words in refusal(server, INVALID, "PUT", route, b"", path=path + "x")


def test_an_upload_may_go_to_a_folder_whose_path_has_4070_bytes(box):
    path = (HOME + ("/" + "d" * 199) * 20 + "/").ljust(4070, "d") + "/f"
    box.write(path, b"kept")
    assert box.read(path) == b"kept"


def test_e2b_takes_the_same_paths(sandbox):
    longest = (("/tmp" + ("/" + "d" * 199) * 20) + "/").ljust(4095, "f")
    sandbox.files.write(longest, "kept")
    assert sandbox.files.read(longest) == "kept"
    with pytest.raises(InvalidArgumentException, match="at most 4,095 bytes"):
        sandbox.files.write(longest + "f", "")


def test_a_links_target_may_have_4095_bytes(server, box):
    route = f"{SANDBOXES}/{box.id}/links"
    server.json("POST", route, {"path": "/tmp/a", "target": "t" * 4095})
    assert box.output("readlink /tmp/a | wc -c") == "4096\n"
    said = refusal(server, INVALID, "POST", route, {"path": "/tmp/b", "target": "t" * 4096})
    assert "target" in said and "4,095" in said


def test_an_argument_or_a_variable_may_have_one_byte_less_than_128_kib(api, box):
    most = 128 * KIB - 1
    for ask in (lambda size: {"args": ["x" * size]}, lambda size: {"envs": {"A": "x" * (size - len("A="))}}):
        assert api.execute_command_sync(box.name, "true", **ask(most)).exit_code == 0
        assert "too long" in api.execute_command_sync(box.name, "true", **ask(most + 1)).stderr


@pytest.mark.long
@pytest.mark.only_with_all
def test_a_sandbox_runs_512_commands_and_remembers_1000(server, box):
    route = f"{SANDBOXES}/{box.id}/commands"
    ids = [server.json("POST", route, {"cmd": "sleep", "args": ["600"]})["command_id"] for _ in range(512)]
    assert "512 commands" in refusal(server, EXHAUSTED, "POST", route, {"cmd": "true"})
    server.json("POST", f"{route}/{ids[1]}/signal", {"signal": "KILL"})
    wait_for(lambda: server.json("GET", f"{SANDBOXES}/{box.id}/usage")["running_commands"] == 511)

    def listed() -> set[str]:
        page = server.json("GET", route, page_size=1000)
        assert not page.get("next_page_token")
        return {command["command_id"] for command in page["commands"]}

    for _ in range(1000 - 512):
        assert server.request("POST", f"{route}:run", {"cmd": "true"})[0] == 200
    assert set(ids) <= listed()
    assert box.output("echo one more") == "one more\n"
    assert (len(listed()), set(ids) - listed()) == (1000, {ids[1]})


def test_a_sandbox_publishes_256_ports(server, box):
    route = f"{SANDBOXES}/{box.id}/ports"
    for port in range(1, 257):
        server.json("POST", f"{route}/{port}/publish", {})
    assert "256 published ports" in refusal(server, EXHAUSTED, "POST", f"{route}/257/publish", {})
    server.json("POST", f"{route}/1/unpublish", {})
    assert server.json("POST", f"{route}/257/publish", {})["url"]


def test_a_policy_has_4096_rules(server, box):
    route, names = f"{SANDBOXES}/{box.id}/network", [f"host{number}.test" for number in range(4097)]
    server.json("PUT", route, {"public": False, "deny": names[:-1]})
    assert "4096 rules" in refusal(server, INVALID, "PUT", route, {"public": False, "deny": names})
    assert len(server.json("GET", route)["policy"]["deny"]) == 4096


def test_a_sandbox_has_64_contexts_and_a_cell_8_mib(server, box):
    route, bash = f"{SANDBOXES}/{box.id}", {"language": "bash"}
    made = [server.json("POST", f"{route}/contexts", bash)["id"] for _ in range(64)]
    assert "64 contexts" in refusal(server, EXHAUSTED, "POST", f"{route}/contexts", bash)
    server.json("DELETE", f"{route}/contexts/{made[0]}")
    cell = {
        "code": "6 * 7 #".ljust(8 * MIB),
        "context_id": server.json("POST", f"{route}/contexts", {})["id"],
    }
    assert b'"text/plain":"42"' in server.request("POST", f"{route}/cells:run", cell)[2]
    cell["code"] += " "
    assert "8 MiB" in refusal(server, INVALID, "POST", f"{route}/cells:run", cell)


def test_a_sandbox_has_64_watches_of_either_kind(e2b):
    async def main():
        sbx = await e2b.create(kind=AsyncSandbox)
        streams = [await sbx.files.watch_dir("/tmp", print) for _ in range(64)]
        with pytest.raises(SandboxException, match="64 watchers"):
            await sbx.files.watch_dir("/tmp", print)
        polling = Sandbox.connect(sbx.sandbox_id)
        with pytest.raises(SandboxException, match="64 watchers"):
            polling.files.watch_dir("/tmp")
        await streams.pop().stop()

        def watch_once_there_is_room():
            with contextlib.suppress(SandboxException):
                return polling.files.watch_dir("/tmp")

        await asyncio.to_thread(wait_for, watch_once_there_is_room)
        with pytest.raises(SandboxException, match="64 watchers"):
            await sbx.files.watch_dir("/tmp", print)
        for stream in streams:
            await stream.stop()

    asyncio.run(main())


def test_a_watch_holds_65536_changes(sandbox):
    def changes(count: int):
        # The kernel merges an event with the one before if they are alike.
        output(sandbox, f"python3 -c 'import os\nfor n in range({count}): os.chmod(\"ab\"[n % 2], 0o600)'")

    output(sandbox, "touch a b")
    watch = sandbox.files.watch_dir(".")
    changes(65_536)
    assert len(watch.get_new_events()) == 65_536
    changes(65_537)
    with pytest.raises(SandboxException, match="over 65,536 changes"):
        watch.get_new_events()


def test_e2bs_metadata_may_have_64_kib_and_a_files_4096_bytes(e2b):
    sbx = e2b.create(metadata={"k": "v" * (64 * KIB - 17)})
    with pytest.raises(SandboxException, match="metadata: it is over 64 KiB"):
        e2b.create(metadata={"k": "v" * (64 * KIB - 16)})
    sbx.files.write("a", "", metadata={"k" * 246: "v" * 3600})
    for metadata in ({"k" * 247: "v"}, {"k": "v" * 4096}):
        with pytest.raises(InvalidArgumentException, match="at most 4,096 bytes, and names of 1 to 246"):
            sbx.files.write("a", "", metadata=metadata)


def test_a_message_of_e2bs_may_have_16_mib_and_a_parts_headers_64_kib(e2b):
    made = e2b.raw("POST", "/sandboxes", {"templateID": "base", "allow_internet_access": False})[1]
    inside = {"E2b-Sandbox-Id": made["sandboxID"], "E2b-Sandbox-Port": "49983"}
    inside["X-Access-Token"] = made["envdAccessToken"]

    def stat(size: int) -> tuple[int, Any]:
        headers = {**inside, "Content-Type": "application/json"}
        return e2b.raw("POST", "/filesystem.Filesystem/Stat", b'{"path": "/"}'.ljust(size), headers)

    def upload(size: int) -> tuple[int, Any]:
        head = 'Content-Disposition: form-data; name="file"; filename="a"\r\nPadding: '.ljust(size, "x")
        headers = {**inside, "Content-Type": "multipart/form-data; boundary=b"}
        return e2b.raw("POST", "/files", f"--b\r\n{head}\r\n\r\n\r\n--b--\r\n".encode(), headers)

    # Headers that arrive in one piece are taken, since they cost nothing more.
    for send, most, over, words in [
        (stat, 16 * MIB, 16 * MIB + 1, "16 MiB"),
        (upload, 63 * KIB, MIB, "64 KiB"),
    ]:
        assert send(most)[0] == 200
        status, answer = send(over)
        assert status == 400 and words in answer["message"], answer


def test_a_snapshot_may_have_folders_400_deep(server, box):
    route, name = f"{SANDBOXES}/{box.id}/snapshots", fresh_name()
    box.output(f"mkdir -p /tmp{'/d' * 399}")
    server.json("POST", route, {"name": name})
    server.json("DELETE", f"/arenite/v1/snapshots/{name}")
    box.output(f"mkdir /tmp{'/d' * 400}")
    assert "nested over 400 deep" in refusal(server, INVALID, "POST", route, {"name": name})


def test_mcp_keeps_32_sandboxes_for_a_session(server):
    with over_http(server, "legacy") as agent:
        agent.sh("true")
        agent.says("fork_sandbox", count=31)
        assert "32 sandboxes at most" in agent.complains("fork_sandbox", count=1)


def test_a_name_may_have_63_characters_and_a_sandbox_54_tags(server):
    name, tags = fresh_name().ljust(63, "x"), {str(number): "" for number in range(54)}
    made = server.json("POST", "/api/2.0/sandboxes", {"metadata": {"custom_tags": tags}}, sandbox_id=name)
    assert (made["name"], made["metadata"]["custom_tags"]) == (f"sandboxes/{name}", tags)
    server.json("DELETE", f"/api/2.0/sandboxes/{name}")
    assert "63" in refusal(server, INVALID, "POST", "/api/2.0/sandboxes", {}, sandbox_id=name + "x")


def test_an_audit_line_has_the_first_1024_bytes_of_a_command(server, box):
    word = fresh_name().ljust(1024 - len("true "), "x")
    box.api.execute_command_sync(box.name, "true", args=[word + "y"])
    wait_for(lambda: f'text="true {word}"' in server.log.read_text())


def test_a_workspace_has_256_tokens(server):
    route, body = "/arenite/v1/tokens", {"workspace": fresh_name()}
    made = [server.json("POST", route, body)["id"] for _ in range(256)]
    assert "256 tokens" in refusal(server, EXHAUSTED, "POST", route, body)
    server.json("DELETE", f"{route}/{made[0]}")
    assert server.json("POST", route, body)["token"]


def test_a_workspaces_connections_take_a_quarter_of_the_servers_descriptors():
    with (
        Host(Variant.of_caller()) as host,
        Server(host, wrapper=[need("prlimit"), "--nofile=512"]) as server,
    ):
        with contextlib.ExitStack() as held:

            def ask() -> tuple[int, str | None, bytes]:
                connection = held.enter_context(contextlib.closing(server.connection()))
                connection.request("GET", "/arenite/v1/sandboxes", headers={"X-API-Key": server.token})
                response = connection.getresponse()
                return response.status, response.getheader("Retry-After"), response.read()

            for _ in range(128):
                wait_for(lambda: ask()[0] == 200)
            status, retry, said = ask()
            assert (status, retry) == (503, "1") and b"has 128 connections" in said
        wait_for(lambda: status_of(server) == 200)
