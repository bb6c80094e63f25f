"""Waiting, tasks and cancellation on asyncio. `_sync/runtime.py` has the same names, for threads."""

from __future__ import annotations

import asyncio
import functools
import inspect
import socket
import time
from collections.abc import Callable, Coroutine, Generator, Sequence
from contextlib import AbstractAsyncContextManager
from typing import Any, ParamSpec, TypeVar

T = TypeVar("T")
P = ParamSpec("P")
Resource = TypeVar("Resource", bound=AbstractAsyncContextManager[Any])

Work = Callable[[], Coroutine[Any, Any, object]]
Lock = asyncio.Lock


async def wait_until_ready(connection: socket.socket, to_write: bool, deadline: float | None = None) -> bool:
    """False at the deadline. The socket belongs to no loop, so a later one can use it too."""
    loop, descriptor = asyncio.get_running_loop(), connection.fileno()
    ready: asyncio.Future[bool] = loop.create_future()

    def wake(is_ready: bool) -> None:
        if not ready.done():
            ready.set_result(is_ready)

    (loop.add_writer if to_write else loop.add_reader)(descriptor, wake, True)
    timer = None if deadline is None else loop.call_later(deadline - time.monotonic(), wake, False)
    try:
        return await ready
    finally:
        (loop.remove_writer if to_write else loop.remove_reader)(descriptor)
        if timer:
            timer.cancel()


async def sleep(seconds: float) -> None:
    await asyncio.sleep(seconds)


async def off_loop(work: Callable[[], T]) -> T:
    """For work that blocks."""
    return await asyncio.to_thread(work)


async def notify(callback: Callable[..., object] | None, *arguments: object) -> None:
    if callback and inspect.isawaitable(pending := callback(*arguments)):
        await pending


async def finish(work: Work) -> None:
    """For cleaning up. A cancellation, even a repeated one as anyio makes, takes effect only afterwards."""
    task = asyncio.create_task(work())
    await _outlast(task)
    task.result()


async def _outlast(*tasks: asyncio.Task[Any]) -> None:
    cancellation = None
    while not all(task.done() for task in tasks):
        try:
            await asyncio.wait(tasks)
        except asyncio.CancelledError as error:
            cancellation = error
    if cancellation:
        raise cancellation


class Task:
    """Work beside the caller's. It handles its own errors."""

    def __init__(self, work: Work) -> None:
        self._task = asyncio.create_task(work())

    @property
    def has_ended(self) -> bool:
        return self._task.done()

    async def wait(self) -> None:
        await asyncio.wait([self._task])

    async def stop(self) -> None:
        self._task.cancel()
        await _outlast(self._task)


async def run_together(works: Sequence[Work]) -> None:
    """The first error stops the others. All have ended when this does."""
    tasks = [asyncio.create_task(work()) for work in works]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_EXCEPTION)
    finally:
        for task in tasks:
            task.cancel()
        await _outlast(*tasks)
        for task in tasks:
            # Or asyncio would log each further error.
            if not task.cancelled():
                task.exception()
    for task in done:
        task.result()


class Opening(Coroutine[Any, Any, Resource]):
    """A coroutine that `async with` also takes without an `await`."""

    def __init__(self, coroutine: Coroutine[Any, Any, Resource]) -> None:
        self._coroutine = coroutine

    def __await__(self) -> Generator[Any, None, Resource]:
        return self._coroutine.__await__()

    def send(self, value: Any) -> Any:
        return self._coroutine.send(value)

    def throw(self, *error: Any) -> Any:
        return self._coroutine.throw(*error)

    def close(self) -> None:
        self._coroutine.close()

    async def __aenter__(self) -> Resource:
        self._resource = await self._coroutine
        await self._resource.__aenter__()
        return self._resource

    async def __aexit__(self, *error: Any) -> None:
        await self._resource.__aexit__(*error)


def opens(function: Callable[P, Coroutine[Any, Any, Resource]]) -> Callable[P, Opening[Resource]]:
    @functools.wraps(function)
    def wrapper(*arguments: P.args, **options: P.kwargs) -> Opening[Resource]:
        return Opening(function(*arguments, **options))

    return wrapper
