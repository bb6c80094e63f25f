"""`/metrics`, and the audit lines of the log."""

import json
import subprocess

from prometheus_client.openmetrics.parser import text_string_to_metric_families

from harness import Host, Variant, binary, wait_for
from harness.server import Server

FORGED = 'a"\n{"event": "deleted"}\x1b[2J'


def live_a_life(server: Server) -> None:
    server.output("create", "box", "--env", "KEY=hush")
    server.output("exec", "--env", "OTHER=hush", "box", "--", "echo", FORGED)
    server.request("POST", "/arenite/v1/sandboxes/box/cells:run", {"code": "6 * 7"})
    for verb in ("pause", "resume", "stop", "start", "rm"):
        server.output(verb, "box")


def test_metrics_need_the_token_and_count_what_was_done(own_server):
    assert own_server.request("GET", "/metrics", headers={"Authorization": ""})[0] == 401
    live_a_life(own_server)
    own_server.output("create", "kept")
    own_server.output("pause", "kept")
    families = text_string_to_metric_families(own_server.request("GET", "/metrics")[2].decode())
    found = {(it.name, *it.labels.values()): it.value for family in families for it in family.samples}
    expected = {
        ("arenite_sandboxes", "paused"): 1,
        ("arenite_sandboxes", "running"): 0,
        ("arenite_lifecycle_changes_total", "created"): 2,
        ("arenite_lifecycle_changes_total", "deleted"): 1,
        ("arenite_executions_total", "command"): 1,
        ("arenite_launch_seconds_count",): 3,
        ("arenite_http_responses_total", "401"): 1,
    }
    assert {key: found.get(key) for key in expected} == expected


def test_each_change_and_command_has_one_line_of_json():
    with Host(Variant.of_caller()) as host, Server(host, "--log-format", "json") as server:
        live_a_life(server)
        server.end()
        text = server.log.read_text()
    audit = [line for line in map(json.loads, text.splitlines()) if line["message"] == "audit"]
    events = ["created", "command", "command_ended", "cell", "cell_ended"]
    events += ["paused", "resumed", "stopped", "started", "deleted"]
    assert [(line["event"], line["sandbox"]) for line in audit] == [(event, "box") for event in events]
    assert [line["text"] for line in audit[1:5]] == [f"echo {FORGED}"] * 2 + ["6 * 7"] * 2
    assert (audit[2]["status"], audit[2]["exit_code"]) == ("completed", 0)
    assert (audit[-1]["cause"], audit[-1]["by"]) == ("request", "owner")
    assert "hush" not in text and server.token not in text


def test_a_command_cannot_forge_a_line_of_text(own_server):
    live_a_life(own_server)
    text = wait_for(lambda: 'event="deleted"' in (text := own_server.log.read_text()) and text)
    assert len([line for line in text.splitlines() if "arenite: " not in line]) == 10 and "\x1b" not in text


def test_a_log_that_nobody_reads_holds_up_no_command():
    argv = [binary(), "serve", "--listen", "0"]
    with Host(Variant.of_caller()) as host, host.start(argv, stderr=subprocess.PIPE) as server:
        try:
            wait_for(lambda: host.call(["create", "box"]).returncode == 0)
            for _ in range(80):
                assert host.call(["exec", "box", "--", "true", "x" * 1000]).returncode == 0
        finally:
            server.terminate()
        assert server.wait(60) == 0
