"""e2b 2.31, which uses the routes from before `/v2`. Each test runs with the sync and the async client.
../test_e2b_clients.py runs this file."""

import asyncio
import inspect
import os
import time
from importlib.metadata import version
from urllib.request import urlopen

import e2b
import pytest
from e2b import FilesystemEventType, FileType, PtySize, SandboxQuery, SandboxState

assert os.environ["E2B_API_URL"] == os.environ["E2B_SANDBOX_URL"] == os.environ["ARENITE_URL"]
assert version("e2b") == "2.31.0"

HOME = "/home/user"
PATIENCE = 60

pytestmark = pytest.mark.anyio


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture(params=[e2b.Sandbox, e2b.AsyncSandbox], ids=["sync", "async"])
async def kind(request):
    yield request.param
    for info in e2b.Sandbox.list().next_items():
        e2b.Sandbox.kill(info.sandbox_id)


@pytest.fixture
async def sbx(kind):
    return await done(kind.create())


async def done(result):
    return await result if inspect.isawaitable(result) else result


async def until(condition):
    give_up = time.monotonic() + PATIENCE
    while not await done(condition()):
        assert time.monotonic() < give_up
        await asyncio.sleep(0.02)


async def output(sbx, command, **options):
    return (await done(sbx.commands.run(command, **options))).stdout


async def all_of(pages):
    found = []
    while pages.has_next:
        found += await done(pages.next_items())
    return found


async def test_a_sandbox_is_made_described_connected_to_and_killed(kind):
    sbx = await done(kind.create(timeout=100, metadata={"job": "é"}, envs={"WORD": "hi"}))
    info = await done(sbx.get_info())
    assert (info.sandbox_id, info.metadata, info.state) == (
        sbx.sandbox_id,
        {"job": "é"},
        SandboxState.RUNNING,
    )
    assert (info.end_at - info.started_at).total_seconds() == pytest.approx(100, abs=10)
    assert (
        await output(await done(kind.connect(sbx.sandbox_id)), "echo $WORD $USER $PWD") == f"hi user {HOME}\n"
    )
    assert await done(sbx.is_running()) and await done(sbx.kill())
    assert not await done(sbx.is_running()) and not await done(sbx.kill())
    with pytest.raises(e2b.SandboxNotFoundException):
        await done(kind.connect(sbx.sandbox_id))


async def test_a_wrong_key_and_an_unknown_template_are_refused(kind):
    with pytest.raises(e2b.AuthenticationException):
        await done(kind.create(api_key="e2b_" + "0" * 40))
    with pytest.raises(e2b.SandboxException, match="absent"):
        await done(kind.create("absent"))


async def test_a_sandbox_that_is_not_secure_works_too(kind):
    sbx = await done(kind.create(secure=False))
    await done(sbx.files.write("note", "text"))
    assert await output(sbx, "cat note") == "text"


async def test_a_listing_is_filtered_and_paged(kind):
    ids = [(await done(kind.create(metadata={"team": team}))).sandbox_id for team in ("a&b=%", "c", "a&b=%")]
    await done(kind.pause(ids[1]))

    async def listed(**query):
        return [info.sandbox_id for info in await all_of(kind.list(SandboxQuery(**query), limit=1))]

    assert await listed() == ids[::-1]
    assert await listed(metadata={"team": "a&b=%"}) == [ids[2], ids[0]]
    assert await listed(state=[SandboxState.PAUSED]) == [ids[1]]


async def test_a_shortened_timeout_ends_the_sandbox(sbx):
    await done(sbx.set_timeout(0))
    await until(lambda: not e2b.Sandbox.list().next_items())
    assert not await done(sbx.is_running())


async def test_a_command_streams_its_output_and_reports_its_exit(sbx):
    out, err = [], []
    options = {"envs": {"WORD": "é"}, "cwd": "/tmp", "user": "root"}
    script = "echo $WORD $PWD $(id -u); echo oops >&2; exit 3"
    with pytest.raises(e2b.CommandExitException) as raised:
        await done(sbx.commands.run(script, on_stdout=out.append, on_stderr=err.append, **options))
    assert (raised.value.exit_code, "".join(out), "".join(err)) == (3, "é /tmp 0\n", "oops\n")
    with pytest.raises(e2b.TimeoutException):
        await done(sbx.commands.run("sleep 600", timeout=0.3))


async def test_a_background_command_is_listed_fed_rejoined_and_killed(sbx):
    first = await done(sbx.commands.run("cat", background=True, stdin=True))
    await done(first.disconnect())
    assert [process.pid for process in await done(sbx.commands.list())] == [first.pid]
    second = await done(sbx.commands.connect(first.pid))
    await done(second.send_stdin("ping\n"))
    await done(second.close_stdin())
    assert (await done(second.wait())).stdout == "ping\n"

    sleeper = await done(sbx.commands.run("sleep 600", background=True))
    assert await done(sleeper.kill())
    with pytest.raises(e2b.CommandExitException) as raised:
        await done(sleeper.wait())
    assert raised.value.exit_code == -1 and not await done(sbx.commands.kill(sleeper.pid))


async def test_a_terminal_takes_input_and_a_new_size(kind, sbx):
    screen = bytearray()
    at_start, at_wait = ({}, {"on_pty": screen.extend})
    if kind is e2b.AsyncSandbox:
        at_start, at_wait = ({"on_data": screen.extend}, {})
    shell = await done(sbx.pty.create(PtySize(rows=24, cols=80), envs={"WORD": "hi"}, **at_start))
    await done(sbx.pty.resize(shell.pid, PtySize(rows=30, cols=100)))
    await done(sbx.pty.send_stdin(shell.pid, b"echo $WORD $(stty size); exit\n"))
    assert (await done(shell.wait(**at_wait))).exit_code == 0
    assert b"hi 30 100\r\n" in screen


@pytest.mark.parametrize("options", [{}, {"use_octet_stream": True, "gzip": True}], ids=["form", "gzip"])
async def test_any_bytes_are_written_and_read(sbx, options):
    content = bytes(range(256)) * 4096
    written = await done(sbx.files.write("deep/é.bin", content, **options))
    assert (written.name, written.path) == ("é.bin", f"{HOME}/deep/é.bin")
    assert await done(sbx.files.read(written.path, format="bytes", gzip=bool(options))) == content


async def test_files_are_listed_described_moved_and_removed(sbx):
    files = sbx.files
    await done(files.write_files([{"path": "top/a", "data": "één"}, {"path": "top/sub/b", "data": ""}]))
    assert await done(files.make_dir("top/new")) and not await done(files.make_dir("top/new"))
    await done(files.rename("top/a", "top/c"))
    assert [entry.name for entry in await done(files.list("top", depth=2))] == ["c", "new", "sub", "b"]
    info = await done(files.get_info("top/c"))
    assert (info.type, info.size, info.owner, info.permissions) == (FileType.FILE, 5, "user", "-rw-r--r--")
    assert await done(files.read("top/c")) == "één"
    with urlopen(sbx.download_url("top/c", use_signature_expiration=PATIENCE)) as response:
        assert response.read().decode() == "één"
    await done(files.remove("top"))
    assert not await done(files.exists("top"))
    with pytest.raises(e2b.FileNotFoundException):
        await done(files.read("top/c"))


async def test_a_watch_sees_a_change_below_its_folder(kind, sbx):
    await done(sbx.files.make_dir("top/sub"))
    events = []
    pushed = {"on_event": events.append} if kind is e2b.AsyncSandbox else {}
    watch = await done(sbx.files.watch_dir("top", recursive=True, **pushed))
    await output(sbx, "echo text > top/sub/new; rm top/sub/new")

    def all_seen():
        events.extend([] if pushed else watch.get_new_events())
        return len(events) >= 3

    await until(all_seen)
    await done(watch.stop())
    changes = [FilesystemEventType.CREATE, FilesystemEventType.WRITE, FilesystemEventType.REMOVE]
    assert [(event.name, event.type) for event in events] == [("sub/new", change) for change in changes]


@pytest.mark.parametrize("keep_memory", [True, False], ids=["memory", "files"])
async def test_a_pause_keeps_the_files_and_may_keep_the_processes(sbx, keep_memory):
    await output(sbx, "echo kept | sudo tee /etc/note")
    sleeper = await done(sbx.commands.run("sleep 600", background=True))
    await done(sleeper.disconnect())
    assert await done(sbx.pause(keep_memory=keep_memory)) and not await done(sbx.pause())
    assert (await done(sbx.get_info())).state == SandboxState.PAUSED and not await done(sbx.is_running())
    await done(sbx.connect())
    assert await output(sbx, "cat /etc/note") == "kept\n"
    assert [process.pid for process in await done(sbx.commands.list())] == [sleeper.pid] * keep_memory


async def test_a_snapshot_is_a_template_until_it_is_deleted(kind, sbx):
    await done(sbx.files.write("note", "early"))
    snapshot = (await done(sbx.create_snapshot())).snapshot_id
    await done(sbx.files.write("note", "late"))
    assert [one.snapshot_id for one in await all_of(sbx.list_snapshots())] == [snapshot]
    assert await output(await done(kind.create(snapshot)), "cat note") == "early"
    assert await done(kind.delete_snapshot(snapshot)) and not await done(kind.delete_snapshot(snapshot))


async def test_a_template_is_built_and_used(kind, tmp_path):
    builder, name = e2b.Template if kind is e2b.Sandbox else e2b.AsyncTemplate, kind.__name__.lower()
    (tmp_path / "note").write_text(name)
    steps = builder(tmp_path).from_base_image().set_workdir("/app").copy("note", "/app/")
    logs = []
    assert not await done(builder.exists(name))
    await done(
        builder.build(steps.run_cmd("cp note copy && echo $((6 * 7))!"), name, on_build_logs=logs.append)
    )
    assert await done(builder.exists(name)) and any("42!" in entry.message for entry in logs)
    assert await output(await done(kind.create(name)), "pwd; cat copy") == f"/app\n{name}"
    with pytest.raises(e2b.BuildException, match="exit 7"):
        await done(builder.build(builder(tmp_path).from_base_image().run_cmd("exit 7"), "failing"))
