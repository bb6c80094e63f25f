"""Ctrl-C and cancellation stop the work, and asyncio's client is the blocking one's twin."""

import asyncio
import signal
import subprocess
import sys

import anyio
import pytest

from arenite import AsyncClient, AsyncSandbox
from harness import REPOSITORY, Nap, wait_for
from harness.python_sdk import variables
from harness.teams import names

CALLS = {
    "exec": "box.exec(nap, input='a')",
    "cell": "box.run_code(nap, 'bash')",
    "map": "Sandbox.map([nap] * 9, concurrency=2)",
    "build": "Client().images.build('a', text='FROM host\\nRUN ' + nap)",
}


@pytest.mark.parametrize("call", CALLS)
def test_ctrl_c_stops_the_work(server, box, call):
    nap = Nap()
    # It lives on, so that it is not its end that closes the connections.
    program = f"""
from arenite import Client, Sandbox
box, nap = Sandbox.connect({box.name!r}), {str(nap)!r}
try:
    with box:
        {CALLS[call]}
except KeyboardInterrupt as kept:
    print("interrupted", flush=True)
    input()"""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with server.host.start([sys.executable, "-c", program], variables(server), **pipes) as process:
        wait_for(nap.count)
        process.send_signal(signal.SIGINT)
        assert process.stdout.readline() == "interrupted\n"
        wait_for(lambda: not nap.count() and names(server) == [box.name])


async def until(condition) -> None:
    await asyncio.to_thread(wait_for, condition)


async def with_asyncio(work, started) -> None:
    task = asyncio.create_task(work())
    await started()
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task


async def with_anyio(work, started) -> None:
    """It cancels every later `await` too."""
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(work)
        await started()
        tasks.cancel_scope.cancel()


@pytest.mark.parametrize("cancel", [with_asyncio, with_anyio])
def test_cancellation_stops_the_work(server, cancel):
    nap = Nap()

    async def in_a_block():
        async with AsyncSandbox.create() as box:
            await box.exec(str(nap))

    async def main():
        kept = await AsyncSandbox.create()
        for work in [
            lambda: kept.exec(f"{nap} & yes", max_output=0),
            lambda: kept.run_code(str(nap), "bash"),
            lambda: AsyncSandbox.map([str(nap)] * 9, concurrency=2),
            in_a_block,
        ]:
            await cancel(work, lambda: until(nap.count))
            await until(lambda: not nap.count() and names(server) == [kept.name])

    asyncio.run(main())


def test_a_cancellation_just_after_the_request_has_left_undoes_it(server):
    async def sent():
        await asyncio.sleep(0)

    async def main():
        # From here on there is an idle connection, so a request leaves in its task's first step.
        box = await AsyncSandbox.create("kept")
        for work in [AsyncSandbox.create, lambda: AsyncSandbox.create("named"), lambda: box.fork(2)]:
            await box.info()
            await with_asyncio(work, sent)
            assert names(server) == ["kept"]
        for start in (box.exec, box.spawn):
            await box.info()
            await with_asyncio(lambda start=start: start(["sleep", "600"]), sent)
        assert [(await process.wait(60)).status for process in await box.processes()] == ["killed"] * 2

    asyncio.run(main())


def test_asyncio_has_the_same_calls_and_one_client_serves_several_loops(server, tmp_path):
    client, seen = AsyncClient(), []

    async def note(output):
        seen.append(output.text)

    async def main():
        async with await client.sandboxes.create() as box:
            await (box.files / "d/n").write_text("6")
            await box.files.download("d", tmp_path)
            await box.files.upload(tmp_path, "copy")
            both = [box.exec("cat copy/n -", input="7", on_output=note), box.run_code("echo 8", "bash")]
            assert [done.stdout for done in await asyncio.gather(*both)] == ["67", "8\n"]
            async with box.spawn("echo 9") as process:
                assert [output.text async for output in process] == ["9\n"]
        assert [done.stdout for done in await client.sandboxes.map(["echo a", "echo b"])] == ["a\n", "b\n"]

    for _ in range(2):
        asyncio.run(main(), debug=True)
    assert ("".join(seen), names(server)) == ("6767", [])


def test_the_blocking_client_is_made_from_the_one_for_asyncio():
    subprocess.run([sys.executable, REPOSITORY / "scripts/make_sync.py", "--check"], check=True)
