"""e2b 2.45, which reads streams with another library than 2.31 does, and gives their errors other types than
later versions do. ../test_e2b_clients.py runs this file."""

import asyncio
import os
from importlib.metadata import version

import e2b
import pytest

assert os.environ["E2B_API_URL"] == os.environ["E2B_SANDBOX_URL"] == os.environ["ARENITE_URL"]
assert version("e2b") == "2.45.0"

WHY = "it was killed, stopped or paused"


def test_a_command_and_a_terminal_learn_that_their_sandbox_was_killed():
    sbx = e2b.Sandbox.create()
    assert sbx.commands.run("echo hi").stdout == "hi\n"
    handles = [sbx.commands.run("sleep 600", background=True), sbx.pty.create(e2b.PtySize(24, 80))]
    sbx.kill()
    for handle in handles:
        with pytest.raises(e2b.TimeoutException, match=WHY):
            handle.wait()


def test_a_watch_learns_that_its_sandbox_was_killed():
    async def main():
        sbx, endings = await e2b.AsyncSandbox.create(), asyncio.Queue()
        await sbx.files.watch_dir("/tmp", print, endings.put_nowait)
        await sbx.kill()
        return await asyncio.wait_for(endings.get(), 60)

    assert WHY in str(asyncio.run(main()))
