"""Waiting, tasks and cancellation on threads. `_async/runtime.py` has the same names, for asyncio.

A task is a thread with a pipe. Each of its waits also watches that pipe, and ends with `_Stopped` once a byte
comes."""

from __future__ import annotations

import contextlib
import functools
import os
import queue
import select
import socket
import threading
import time
from collections.abc import Callable, Sequence
from typing import TypeVar

T = TypeVar("T")

Work = Callable[[], object]
Lock = threading.Lock


class _Stopped(BaseException):
    pass


class _ThisThread(threading.local):
    stop_pipe: int | None = None


_this_thread = _ThisThread()


def _poll(waits: select.poll, seconds: float | None) -> bool:
    if (stop_pipe := _this_thread.stop_pipe) is not None:
        waits.register(stop_pipe, select.POLLIN)
    # It takes no more than 24 days.
    ready = waits.poll(None if seconds is None else min(max(seconds, 0), 2_000_000) * 1000)
    if any(descriptor == stop_pipe for descriptor, _ in ready):
        raise _Stopped
    return bool(ready)


def wait_until_ready(connection: socket.socket, to_write: bool, deadline: float | None = None) -> bool:
    """False at the deadline."""
    waits = select.poll()
    waits.register(connection, select.POLLOUT if to_write else select.POLLIN)
    return _poll(waits, None if deadline is None else deadline - time.monotonic())


def sleep(seconds: float) -> None:
    _poll(select.poll(), seconds)


def off_loop(work: Callable[[], T]) -> T:
    return work()


def notify(callback: Callable[..., object] | None, *arguments: object) -> None:
    if callback:
        callback(*arguments)


def finish(work: Work) -> None:
    """For cleaning up. Only another Ctrl-C cuts it short."""
    stop_pipe, _this_thread.stop_pipe = _this_thread.stop_pipe, None
    try:
        work()
    finally:
        _this_thread.stop_pipe = stop_pipe


class Task:
    """Work beside the caller's. It handles its own errors."""

    def __init__(self, work: Work) -> None:
        self._pipe: tuple[int, int] | None = os.pipe()
        self._thread = threading.Thread(target=self._run, args=(work, self._pipe[0]), daemon=True)
        self._thread.start()

    def _run(self, work: Work, stop_pipe: int) -> None:
        _this_thread.stop_pipe = stop_pipe
        with contextlib.suppress(_Stopped):
            work()

    @property
    def has_ended(self) -> bool:
        return not self._thread.is_alive()

    def wait(self) -> None:
        while not self.has_ended:
            self._thread.join(0.1)
            sleep(0)

    def ask_to_stop(self) -> None:
        if self._pipe:
            os.write(self._pipe[1], b".")

    def stop(self) -> None:
        self.ask_to_stop()
        self._thread.join()
        pipe, self._pipe = self._pipe, None
        for end in pipe or ():
            os.close(end)


def run_together(works: Sequence[Work]) -> None:
    """The first error stops the others. All have ended when this does."""
    outcomes: queue.SimpleQueue[BaseException | None] = queue.SimpleQueue()

    def report(work: Work) -> None:
        try:
            work()
        except BaseException as error:
            outcomes.put(error)
        else:
            outcomes.put(None)

    tasks: list[Task] = []
    try:
        for work in works:
            tasks.append(Task(functools.partial(report, work)))
        for _ in tasks:
            if error := outcomes.get():
                raise error
    finally:
        for task in tasks:
            task.ask_to_stop()
        for task in tasks:
            task.stop()


def opens(function: T) -> T:
    return function
