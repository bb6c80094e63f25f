"""The OpenAI Agents SDK's E2B sandboxes. A script stands in for the model.
../test_e2b_clients.py runs this file."""

import io
import os
from pathlib import Path
from urllib.request import Request, urlopen

import e2b
import pytest
from agents import RunConfig, Runner, set_tracing_disabled
from agents.extensions.sandbox.e2b import E2BSandboxClient, E2BSandboxClientOptions
from agents.sandbox import ExecTimeoutError, LocalSnapshotSpec, Manifest, SandboxAgent, SandboxRunConfig
from agents.sandbox.capabilities import Shell
from agents.sandbox.entries import Dir, File
from agents.sandbox.errors import WorkspaceReadNotFoundError
from agents.testing import ScriptedModel, assistant_message, function_call

assert os.environ["E2B_API_URL"] == os.environ["E2B_SANDBOX_URL"] == os.environ["ARENITE_URL"]
set_tracing_disabled(True)

CLIENT = E2BSandboxClient()

pytestmark = pytest.mark.anyio


@pytest.fixture
def anyio_backend():
    yield "asyncio"
    # The framework only logs a kill that fails.
    left = [info.sandbox_id for info in e2b.Sandbox.list().next_items() if e2b.Sandbox.kill(info.sandbox_id)]
    assert left == []


def manifest():
    entries = {
        "notes.txt": File(content=b"first\n"),
        "src": Dir(children={"a.py": File(content=b"print(42)")}),
    }
    return Manifest(entries=entries, environment={"value": {"WORD": "hi"}})


async def create(sandbox_type="e2b", snapshot=None, **options):
    options = E2BSandboxClientOptions(sandbox_type, **options)
    return await CLIENT.create(manifest=manifest(), snapshot=snapshot, options=options)


@pytest.fixture
async def session():
    async with await create() as started:
        yield started


async def output(session, command, **options):
    done = await session.exec(command, **options)
    assert done.ok(), done
    return done.stdout.decode()


@pytest.mark.parametrize("sandbox_type", ["e2b", "e2b_code_interpreter"])
async def test_a_session_starts_with_its_manifest(sandbox_type):
    async with await create(sandbox_type) as session:
        assert await output(session, "echo $PWD $WORD; cat notes.txt") == "/workspace hi\nfirst\n"
        assert await output(session, "python3 src/a.py") == "42\n"
        assert await session.running()
    assert not await session.running()


async def test_a_command_fails_or_times_out(session):
    done = await session.exec("echo out; echo err >&2; exit 3")
    assert (done.stdout, done.stderr, done.exit_code) == (b"out\n", b"err\n", 3)
    with pytest.raises(ExecTimeoutError):
        await session.exec("sleep 600", timeout=0.3)


async def test_a_command_runs_as_another_user(session):
    assert await output(session, "id -un") == "user\n"
    assert await output(session, "id -un", user="root") == "root\n"


async def test_files_are_written_patched_listed_and_removed(session):
    content = bytes(range(256))
    await session.mkdir("a/b", parents=True)
    await session.write(Path("a/b/data"), io.BytesIO(content))
    assert (await session.read(Path("a/b/data"))).read() == content
    assert [(entry.path, entry.size) for entry in await session.ls("a/b")] == [("/workspace/a/b/data", 256)]
    await session.apply_patch({"type": "update_file", "path": "notes.txt", "diff": "@@\n-first\n+second\n"})
    assert await output(session, "cat notes.txt") == "second\n"
    await session.rm("a", recursive=True)
    with pytest.raises(WorkspaceReadNotFoundError):
        await session.read(Path("a/b/data"))


async def test_a_terminal_takes_input(session):
    started = await session.pty_exec_start("read word; echo got-$word; tty", tty=True, yield_time_s=0.25)
    typed = await session.pty_write_stdin(session_id=started.process_id, chars="it\nexit\n", yield_time_s=30)
    assert typed.exit_code == 0 and b"got-it\r\n/dev/pts/" in typed.output


async def test_an_exposed_port_is_reached():
    async with await create(exposed_ports=(8000,)) as session:
        await output(session, "python3 -u -m http.server --bind 127.0.0.1 8000 > log 2>&1 &")
        await output(session, "until grep -q Serving log; do sleep 0.05; done", timeout=60)
        endpoint = await session.resolve_exposed_port(8000)
        assert endpoint.host.endswith(".localhost") and not endpoint.tls
        # Not every resolver knows that such a name is loopback.
        headers = {"Host": f"{endpoint.host}:{endpoint.port}"}
        with urlopen(Request(f"http://127.0.0.1:{endpoint.port}/notes.txt", headers=headers)) as response:
            assert response.read() == b"first\n"


async def test_a_session_that_pauses_on_exit_resumes_in_the_same_sandbox():
    async with await create(pause_on_exit=True) as first:
        await output(first, "echo kept > /tmp/note")
    paused = first.state.sandbox_id
    assert e2b.Sandbox.get_info(paused).state == e2b.SandboxState.PAUSED
    async with await CLIENT.resume(first.state) as second:
        assert (second.state.sandbox_id, await output(second, "cat /tmp/note")) == (paused, "kept\n")
    assert e2b.Sandbox.kill(paused)


@pytest.mark.parametrize("persistence", ["tar", "snapshot"])
async def test_a_workspace_is_restored_in_a_new_sandbox(tmp_path, persistence):
    store = LocalSnapshotSpec(base_path=tmp_path)
    async with await create(snapshot=store, workspace_persistence=persistence) as first:
        await output(first, "echo second >> notes.txt; touch /tmp/outside")
    killed = first.state.sandbox_id
    async with await CLIENT.resume(first.state) as second:
        assert second.state.sandbox_id != killed
        assert await output(second, "cat notes.txt") == "first\nsecond\n"
        assert (await second.exec("test -e /tmp/outside")).ok() == (persistence == "snapshot")


async def test_an_agent_runs_its_shell_tool_in_a_sandbox():
    call = function_call("exec_command", {"cmd": "echo answer-$(python3 src/a.py)"}, call_id="1")
    model = ScriptedModel([[call], [assistant_message("done")]])
    agent = SandboxAgent(name="tester", model=model, default_manifest=manifest(), capabilities=[Shell()])
    sandbox = SandboxRunConfig(client=CLIENT, options=E2BSandboxClientOptions("e2b"))
    result = await Runner.run(agent, "go", run_config=RunConfig(sandbox=sandbox, tracing_disabled=True))
    (answer,) = [item.output for item in result.new_items if item.type == "tool_call_output_item"]
    assert "answer-42" in answer and result.final_output == "done"
