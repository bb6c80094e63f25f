"""Runs a cell that has a top-level `await`. The loop runs only meanwhile, so `asyncio.run` also works."""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from asyncio import AbstractEventLoop
    from typing import Any

loop: AbstractEventLoop | None = None


def run(coroutine: Any) -> Any:
    global loop
    import asyncio

    if loop is None:
        try:
            # An earlier cell may have put tasks on this one.
            loop = asyncio.get_event_loop()
        except RuntimeError:
            loop = asyncio.new_event_loop()
    if loop.is_closed():
        loop = asyncio.new_event_loop()
    asyncio.set_event_loop(loop)
    task = loop.create_task(coroutine)
    try:
        return loop.run_until_complete(task)
    finally:
        # After an interrupt. The cell must unwind now, and not in the middle of a later one.
        if task.cancel():
            loop.run_until_complete(asyncio.wait([task]))
