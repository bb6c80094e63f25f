"""Requests, messages, interrupts and saves. `drivers/mod.rs` has the protocol."""

from __future__ import annotations

import sys
from _json import encode_basestring
from _signal import (  # type: ignore[import-not-found]
    SIG_BLOCK,
    SIG_SETMASK,
    SIGINT,
    pthread_sigmask,
    sigwaitinfo,
)
from _thread import RLock, get_ident
from os import F_OK, _exit, access, getpid, write

import arenite_descriptors as descriptors

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

# In bytes of JSON. The host takes 32 MiB in one message, and an error has three texts.
MAX_TEXT = 8 << 20

incoming: Any = None
pid = main_thread = 0
sending = RLock()
in_cell = interruptible = interrupted = is_idle = is_save_wanted = False
# What a cell's own signal handler raised while the driver could not be disturbed.
postponed: list[BaseException] = []
# The first is being sent. A signal handler that shows something meanwhile adds to these.
outbox: list[bytes] = []


class Restored(BaseException):
    """Ends the wait for a request, in a copy that has another channel."""


def connect() -> None:
    global incoming, pid, main_thread
    incoming = open(descriptors.channel(), "rb", closefd=False)  # noqa: SIM115
    pid, main_thread = getpid(), get_ident()


def reconnect() -> None:
    """In a restored copy. Another thread may have been sending."""
    global sending, interrupted
    connect()
    sending, interrupted = RLock(), False
    outbox[:] = [b'{"restored":{"is_busy":%b}}' % (b"true" if in_cell else b"false")]
    send_outbox()
    outbox.clear()


def is_open() -> bool:
    """Nobody listens between cells, or to a child that a cell has forked."""
    return in_cell and getpid() == pid


def quote(text: str) -> bytes:
    return encode_basestring(text).encode("utf-8", "replace")


def quote_or_cut(text: str) -> bytes:
    quoted, kept = quote(text), len(text)
    while len(quoted) > MAX_TEXT:
        kept = kept * (MAX_TEXT - 100) // len(quoted) // 2 * 2
        mark = f"\n[arenite: {len(text) - kept} characters were cut here]\n"
        quoted = quote(text[: kept // 2] + mark + text[-kept // 2 :])
    return quoted


def transfer(function: Callable[..., Any], *arguments: Any) -> Any:
    """One read or write, which a signal handler that raises can neither prevent nor lose the result of."""
    results: list[Any] = []
    while not results:
        try:
            # Handlers run between bytecodes, and there is none between the call and storing its result.
            results.extend(map(function, *[[argument] for argument in arguments]))
        except ConnectionError:
            _exit(0)
        except (MemoryError, RecursionError, Restored):
            raise
        except BaseException as error:
            postponed.append(error)
            descriptors.channel()
    return results[0]


def read_request() -> list[str]:
    global is_idle
    try:
        is_idle = True
        if is_save_wanted:
            on_save_request()
        size = transfer(incoming.readline, -1)
    finally:
        is_idle = False
    if not size:
        _exit(0)
    fields: list[str] = transfer(incoming.read, int(size)).decode("utf-8", "surrogateescape").split("\0")
    return fields[:-2]


def send_outbox() -> None:
    for message in outbox:
        descriptor, rest = descriptors.channel(), memoryview(message + b"\n")
        while rest:
            rest = rest[transfer(write, descriptor, rest) :]
        transfer(incoming.read, 1)


def send(message: bytes) -> None:
    """An interrupt waits until the line is whole, and has been answered."""
    global interruptible
    if not is_open():
        return
    for name in ("stdout", "stderr"):
        try:  # noqa: SIM105
            getattr(sys, name).flush()
        except (Exception, SystemExit):
            pass
    is_main = get_ident() == main_thread
    with sending:
        if not in_cell:
            return
        was_interruptible = is_main and interruptible
        if is_main:
            interruptible = False
        is_outermost = not outbox
        try:
            outbox.append(message)
            if is_outermost:
                send_outbox()
        finally:
            if is_outermost:
                outbox.clear()
            if is_main:
                interruptible = was_interruptible
    if was_interruptible:
        allow_interrupts()


def on_interrupt(*_: object) -> None:
    global interrupted
    interrupted = not interruptible
    if interruptible:
        raise KeyboardInterrupt


def on_save_request(*_: object) -> None:
    """A save waits until an interrupt could come. In each copy, a running cell then gets one."""
    global interruptible, is_idle, is_save_wanted
    is_save_wanted = not (interruptible or is_idle)
    if is_save_wanted or not access("arenite:heard", F_OK):
        return
    was_idle, interruptible, is_idle = is_idle, False, False
    try:
        import arenite_saving

        is_copy = arenite_saving.save(has_running_cell=in_cell)
        if is_copy:
            mask = pthread_sigmask(SIG_BLOCK, [SIGINT])
            reconnect()
    finally:
        interruptible, is_idle = not was_idle, was_idle
    if is_copy:
        try:
            if not was_idle:
                # Leaving the cell may change files, so it waits until this memory cannot be restored again.
                sigwaitinfo([SIGINT])
        finally:
            pthread_sigmask(SIG_SETMASK, mask)
        raise Restored if was_idle else KeyboardInterrupt
    if interruptible:
        allow_interrupts()
    elif is_save_wanted:
        on_save_request()


def allow_interrupts() -> None:
    global interruptible
    interruptible = True
    if is_save_wanted:
        on_save_request()
    if interrupted:
        on_interrupt()
    if postponed:
        raise postponed.pop()


def begin(number: str) -> None:
    global in_cell, interrupted
    in_cell, interrupted = True, False
    send(f'{{"begin":{number}}}'.encode())
    postponed.clear()


def end(number: str) -> None:
    global in_cell
    # A child of the cell's must not come back for the next one.
    if getpid() != pid:
        _exit(0)
    with sending:
        send(f'{{"end":{number}}}'.encode())
        in_cell = False
