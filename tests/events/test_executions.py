"""Commands and cells in the record: how each ended, its transcript, stopping it, and the samples of usage."""

import base64
import datetime
import threading
import time

import pytest
from concave import Sandbox as ConcaveSandbox
from e2b_code_interpreter import Sandbox as E2bSandbox

from harness import Ability, Host, Nap, Variant, processes, wait_for
from harness.concave_sdk import Concave
from harness.e2b_sdk import E2b
from harness.events import changes, end_of, events, execution_route, outcome, printed, streaming
from harness.mcp_client import over_http
from harness.server import Server
from harness.ssh import Ssh
from harness.teams import SANDBOXES, create, error, sh

BOX = f"{SANDBOXES}/box"
HOG = "tail /dev/zero"
SMALL = {"memory_bytes": 64 << 20}


def run(server: Server, line: str, **options) -> None:
    server.json("POST", f"{BOX}/commands:exec", {"shell": line, **options})


def run_cell(server: Server, code: str, **options) -> None:
    assert server.request("POST", f"{BOX}/cells:run", {"code": code, **options})[0] == 200


def running(server: Server, count: int = 1) -> list[dict]:
    def listed() -> list[dict]:
        found = server.json("GET", f"{BOX}/executions")["executions"]
        return found if len(found) == count else []

    return wait_for(listed)


def test_a_commands_end_has_its_cause(server):
    create(server, "box", pids=16, **SMALL)
    for line, expected, words in [
        ("exit 3", ("completed", 3, None), None),
        ("kill -SEGV $$", ("killed", None, "crash"), "SIGSEGV (segmentation fault)"),
        ("sh -c 'kill -ABRT $$'; exit", ("completed", 134, "crash"), "SIGABRT"),
        ("kill -TERM $$", ("killed", None, "signal"), "SIGTERM"),
        (f"exec {HOG}", ("out_of_memory", None, "out_of_memory"), "memory limit"),
        (f"{HOG} | cat", ("completed", 0, "out_of_memory"), "a process was killed"),
        ("dash -c 'while :; do sleep 1 & done'", ("completed", 2, "out_of_processes"), "process limit"),
    ]:
        run(server, line)
        end = end_of(server, "box", line)
        assert outcome(end) == expected and (words in end["detail"] if words else "detail" not in end), end
    create(server, "other")
    server.json("POST", f"{SANDBOXES}/other/commands:exec", {"shell": "sleep 300", "timeout": "0.1s"})
    assert outcome(end_of(server, "other", "sleep")) == ("timed_out", None, "timed_out")
    server.json("POST", f"{SANDBOXES}/other/commands:exec", {"cmd": "nothing"})
    assert "no such program" in end_of(server, "other", "nothing")["detail"]


def test_a_cells_end_has_its_cause_and_no_output(server):
    create(server, "box", **SMALL)
    for code, options, expected in [
        ("kept = 1", {}, ("completed", None, None)),
        ("raise KeyError('hu' + 'sh')", {}, ("failed", None, None)),
        ("import time; time.sleep(300)", {"timeout": "0.2s"}, ("timed_out", None, "timed_out")),
        ("import ctypes; ctypes.string_at(0)", {}, ("killed", None, "crash")),
        ("b'x' * 2**28", {}, ("out_of_memory", None, "out_of_memory")),
        (f"sleep 0.05; {HOG} | cat", {"language": "bash"}, ("completed", None, "out_of_memory")),
    ]:
        run_cell(server, code, **options)
        assert outcome(end_of(server, "box", code)) == expected, code
    raised = end_of(server, "box", "KeyError")
    assert raised["detail"] == "KeyError" and "hush" not in str(events(server)) + server.log.read_text()
    assert server.json("GET", execution_route(raised))["outputs"][-1]["value"] == "'hush'"


def test_events_and_the_log_hide_the_passwords_of_git(server):
    create(server, "box")
    line = ": https://me:{0}@a.test/x@y https://b.test me@c.test 'host=a.test\npassword={0}\n'"
    run(server, line.format("p@ssw0rd"))
    end = end_of(server, "box", "a.test")
    assert end["text"].endswith(line.format("***").replace("me:", ""))
    assert "ssw0rd" not in str(events(server)) + server.log.read_text()
    assert "p@ssw0rd" in server.json("GET", execution_route(end))["code"]


def test_a_background_job_that_meets_a_limit_is_recorded(server):
    create(server, "box", **SMALL)
    run(server, f"(until [ -e go ]; do sleep 0.05; done; {HOG}) > /dev/null 2>&1 &")
    server.request("PUT", f"{BOX}/content", b"", path="go", working_dir=".")
    assert [it["cause"] for it in wait_for(lambda: events(server, event="limit_reached"))] == [
        "out_of_memory"
    ]


def test_every_dialect_is_recorded_with_its_token(server):
    with E2b(server):
        e2b = E2bSandbox.create()
        e2b.commands.run("echo by-e2b")
        e2b.run_code("print('by-cell')")
        e2b.commands.run("echo by-background; sleep 300", background=True).kill()
        killed = end_of(server, e2b.sandbox_id, "by-background")
        assert (killed["cause"], killed["by"]) == ("request", server.token_id)
    with Concave(server), ConcaveSandbox.create(internet_access=False) as concave:
        concave.execute("echo by-concave")
    with over_http(server, "legacy") as agent:
        agent.sh("echo by-mcp")
        agent.says("run_code", code="echo by-model", language="bash")
    with Host(Variant.of_caller()) as client:
        ssh = Ssh(client, server)
        ssh.sh("echo by-ssh")
    sh(server, ssh.name, "echo by-databricks")

    starts, ends = events(server, event="command,cell"), events(server, event="command_ended,cell_ended")
    words = ["e2b", "cell", "background", "concave", "mcp", "model", "ssh", "databricks"]
    assert [it["text"].partition("by-")[2].partition(";")[0].rstrip("')") for it in starts] == words
    assert [it["execution_id"] for it in starts] == [it["execution_id"] for it in ends]
    assert {it["by"] for it in starts + events(server, event="created")} == {server.token_id}
    wait_for(lambda: "client_gone" in [it["cause"] for it in events(server, event="deleted")])


def test_transcripts_have_code_output_and_plots_even_after_a_stop(server):
    create(server, "box")
    long_line = f"echo out; sleep 0.05; echo err >&2 # {'x' * 2000}"
    run(server, long_line)
    run(server, "true")
    png = base64.b64encode(b"a plot").decode()
    run_cell(server, "print('a'); type('Plot', (), {'_repr_png_': lambda _: b'a plot'})()")
    run_cell(server, "for n in range(50000): print('é', n)")
    server.json("POST", f"{BOX}/stop")

    assert server.json("GET", execution_route(end_of(server, "box", "echo out"))) == {
        "code": long_line,
        "code_truncated": False,
        "outputs": [{"type": "stdout", "text": "out\n"}, {"type": "stderr", "text": "err\n"}],
        "outputs_truncated": False,
        "finished": True,
    }
    assert not end_of(server, "box", "true")["has_transcript"]
    text, plot = server.json("GET", execution_route(end_of(server, "box", "Plot")))["outputs"]
    assert (text["text"], plot["formats"]["image/png"].strip()) == ("a\n", png)
    flood = server.json("GET", execution_route(end_of(server, "box", "range")))
    (tail,) = (it["text"] for it in flood["outputs"])
    assert flood["outputs_truncated"] and tail.endswith("é 49999\n") and "\ufffd" not in tail
    assert 32765 <= len(tail.encode()) <= 32768 and server.state("box") == "stopped"


def test_a_flooding_command_can_be_read_and_stopped(server):
    create(server, "box")
    nap = Nap()
    server.json("POST", f"{BOX}/commands", {"shell": f"setsid {nap} & yes"})
    (command,) = running(server)
    wait_for(lambda: nap.count() and len(printed(server, command)) == 32768)
    server.json("POST", f"{execution_route(command)}/stop")
    end = end_of(server, "box", "yes")
    assert (outcome(end), end["by"], nap.count()) == (("killed", None, "request"), server.token_id, 0)
    assert set(printed(server, end)) == {"y", "\n"}
    assert error(server, "POST", f"{execution_route(command)}/stop")[0] == "INVALID_STATE"


def test_a_cell_can_be_stopped_while_it_waits_runs_or_ignores_that(server):
    create(server, "box")
    run_cell(server, "import signal, time; kept = 42")

    def cell(code: str, grace: str = "60s"):
        return streaming(server, "POST", f"{BOX}/cells:run", {"code": code, "interrupt_grace": grace})

    with cell("print('one', flush=True); time.sleep(300)") as first, cell("kept = 'two'") as second:
        one, two = running(server, 2)
        wait_for(lambda: printed(server, one) == "one\n")
        for event, lines in [(two, second), (one, first)]:
            server.json("POST", f"{execution_route(event)}/stop")
            *_, raised, end = lines
            assert (raised["name"], end["status"], end["restarted"]) == ("KeyboardInterrupt", "failed", False)
            assert outcome(end_of(server, "box", event["text"])) == ("killed", None, "request")

    with cell("print(kept, flush=True); time.sleep(301)") as lines:
        assert any(it.get("text", "").startswith("42") for it in lines)
    assert outcome(end_of(server, "box", "301")) == ("killed", None, "client_gone")

    with cell("signal.signal(2, signal.SIG_IGN); print(flush=True); time.sleep(302)", "0.2s") as lines:
        assert any(it["type"] == "stdout" for it in lines)
        server.json("POST", f"{execution_route(*running(server))}/stop")
        assert list(lines)[-1] == {"type": "end", "status": "failed", "restarted": True}


def test_a_long_command_is_not_forgotten_behind_a_thousand_others(server):
    create(server, "box")
    waiting = server.json("POST", f"{BOX}/commands", {"shell": "read line; exit 9", "stdin": True})

    def flood() -> None:
        for _ in range(250):
            server.json("POST", f"{BOX}/commands:exec", {"cmd": "/bin/true"})

    threads = [threading.Thread(target=flood) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    server.json("POST", f"{BOX}/commands/{waiting['command_id']}/stdin", b"\n")
    server.json("GET", f"{BOX}/commands/{waiting['command_id']}/output")
    run(server, "true")
    assert server.json("GET", f"{BOX}/commands/{waiting['command_id']}")["finished"]
    assert outcome(end_of(server, "box", "exit 9")) == ("completed", 9, None)
    assert len(events(server, event="command_ended")) == 1002


@pytest.mark.long
def test_a_busy_sandbox_is_sampled_unwatched_and_an_idle_one_is_left_alone(server):
    agent = server.host.agent(create(server, "box")["id"])

    def wakings() -> str:
        return processes.read(agent, "status").partition("\nvoluntary_ctxt_switches:")[2].split()[0]

    def is_left_alone() -> bool:
        """For longer than the slowest period of samples."""
        before = wakings()
        time.sleep(5.5)
        return wakings() == before

    # No command runs while the job does.
    job = "import time; held = b'x' * (200 << 20); time.sleep(4)"
    run(server, f'python3 -c "{job}" > /dev/null 2>&1 &')
    wait_for(is_left_alone)
    *unwatched, asked = server.json("GET", f"{BOX}/samples")["samples"]
    assert len([it for it in unwatched if it["memory_bytes"] > 200 << 20]) >= 2
    assert asked["memory_bytes"] < 20 << 20 and asked["after_gap"] and unwatched[0]["after_gap"]
    times = [datetime.datetime.fromisoformat(it["time"]).timestamp() for it in unwatched]
    for before, after, sample in zip(times, times[1:], unwatched[1:], strict=False):
        assert not sample["after_gap"] or after - before > 3

    server.json("POST", f"{BOX}/stop")
    assert server.json("GET", f"{BOX}/samples")["samples"] == [*unwatched, asked]
    server.json("POST", f"{BOX}/start")
    assert server.json("GET", f"{BOX}/samples")["samples"][-1]["after_gap"]


@pytest.mark.one_user
def test_each_back_end_tells_of_unwatched_ends_and_of_memory(fresh_host):
    with Server(fresh_host, "--pool", "0") as server:
        limit = server.json("POST", SANDBOXES, {"name": "box"})["memory_bytes"]
        server.json("POST", f"{BOX}/commands", {"shell": "echo done; exit 6"})
        end = end_of(server, "box", "exit 6")
        assert (outcome(end), printed(server, end)) == (("completed", 6, None), "done\n")
        if limit is None:
            return
        create(server, "small", memory_bytes=128 << 20)
        server.json("POST", f"{SANDBOXES}/small/commands", {"shell": f"sleep 0.1; exec {HOG}"})
        assert outcome(end_of(server, "small", HOG)) == ("out_of_memory", None, "out_of_memory")
        if not fresh_host.can(Ability.SURVIVING_OUT_OF_MEMORY):
            wait_for(lambda: changes(server, "small")[-1] == ("stopped", "out_of_memory"))
