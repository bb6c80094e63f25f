"""Runs cells in one namespace. `drivers/mod.rs` has the protocol.

It starts often, so it imports little. It must work on Python 3.8.
"""

from __future__ import annotations

import _ast
import _signal  # type: ignore[import-not-found]
import _thread
import builtins
import os
import sys
from _json import encode_basestring

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from types import CodeType, ModuleType, TracebackType
    from typing import Any

CHANNEL = 3
COROUTINE = 0x80
PID = os.getpid()
PARTS = {name: os.environ.pop(name.upper()) for name in ("arenite_formats", "arenite_magics")}

os.set_inheritable(CHANNEL, False)
incoming = open(CHANNEL, "rb", closefd=False)  # noqa: SIM115
sending = _thread.RLock()
in_cell = interruptible = interrupted = False
loop: Any = None
sources: dict[str, str] = {}
main = type(sys)("__main__")
namespace = main.__dict__


def part(name: str) -> Any:
    """One of the driver's other files, which is compiled at its first use."""
    if name not in sys.modules:
        module = type(sys)(name)
        exec(compile(PARTS[name], f"<{name}>", "exec"), module.__dict__)
        sys.modules[name] = module
    return sys.modules[name]


def text(value: str) -> str:
    return str(encode_basestring(value))


def send(line: str) -> None:
    """An interrupt waits until the line is whole, and has been answered."""
    global interruptible
    for stream in (sys.stdout, sys.stderr):
        try:  # noqa: SIM105
            stream.flush()
        except Exception:
            pass
    with sending:
        if not in_cell or os.getpid() != PID:
            return
        was, interruptible = interruptible, False
        rest = memoryview(line.encode(errors="replace") + b"\n")
        while rest:
            rest = rest[os.write(CHANNEL, rest) :]
        incoming.read(1)
        interruptible = was
    if interrupted and _thread.get_ident() == MAIN_THREAD:
        interrupt()


def interrupt(*_: object) -> None:
    global interrupted
    interrupted = not interruptible
    if interruptible:
        raise KeyboardInterrupt


def show(value: object, is_main: bool = False) -> None:
    if type(value) in (int, float, bool, str) and len(plain := repr(value)) < 1 << 20:
        formats = f'{{"text/plain":{text(plain)}}}'
    else:
        formats = part("arenite_formats").describe(value)
    send(f'{{"result":{{"main":{"true" if is_main else "false"},"formats":{formats}}}}}')


def display(*values: object, raw: bool = False, **_: object) -> None:
    """Shows each value in every form that it has."""
    for value in values:
        show(part("arenite_formats").Bundle(value) if raw else value)


def show_figures(*_: object, **__: object) -> None:
    pyplot = sys.modules.get("matplotlib.pyplot")
    for number in pyplot.get_fignums() if pyplot else []:
        show(pyplot and pyplot.figure(number))


class Adapter:
    """Makes libraries show things here, as soon as they have been imported."""

    CHANGES: dict[str, Callable[[Any], None]] = {  # noqa: RUF012
        "matplotlib.pyplot": lambda module: setattr(module, "show", show_figures),
        "IPython.display": lambda module: setattr(module, "display", display),
        "PIL.Image": lambda module: setattr(module.Image, "show", lambda image, *_, **__: show(image)),
    }

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        others = [finder for finder in sys.meta_path if finder is not self] if name in self.CHANGES else []
        spec: Any = next(filter(None, (finder.find_spec(name, path, target) for finder in others)), None)
        if spec:
            execute = spec.loader.exec_module

            def execute_and_change(module: ModuleType) -> None:
                execute(module)
                if module.__name__ == name:
                    self.CHANGES[name](module)

            spec.loader.exec_module = execute_and_change
        return spec


def finish(code: CodeType) -> object:
    global loop
    value = eval(code, namespace)
    if not code.co_flags & COROUTINE:
        return value
    import asyncio

    loop = loop if loop and not loop.is_closed() else asyncio.new_event_loop()
    asyncio.set_event_loop(loop)
    task = loop.create_task(value)
    try:
        return loop.run_until_complete(task)
    finally:
        task.cancel()


def evaluate(source: str, name: str) -> object:
    """The value of the last expression, unless a semicolon follows it."""

    def build(what: Any, mode: str, flags: int = 0) -> Any:
        return compile(what, name, mode, flags | _ast.PyCF_ALLOW_TOP_LEVEL_AWAIT, dont_inherit=True)

    sources[name] = source
    try:
        tree = build(source, "exec", _ast.PyCF_ONLY_AST)
    except SyntaxError:
        tree = None
    if tree is None:
        magics = part("arenite_magics")
        namespace["_arenite"] = magics.Magics(namespace, lambda body: evaluate(body, name))
        tree = magics.parse(source, lambda plain: build(plain, "exec", _ast.PyCF_ONLY_AST))
    last = tree.body.pop() if tree.body and isinstance(tree.body[-1], _ast.Expr) else None
    parts = [build(tree, "exec"), *([build(_ast.Expression(last.value), "eval")] if last else [])]
    value = [finish(code) for code in parts][-1]
    return None if source.rstrip().endswith(";") else value


def is_ours(trace: TracebackType) -> bool:
    return not trace.tb_frame.f_code.co_filename.startswith("<cell ")


def report(error: BaseException) -> None:
    import linecache
    import traceback

    for name, source in sources.items():
        linecache.cache[name] = (len(source), None, source.splitlines(True), name)
    trace = error.__traceback__
    while trace and is_ours(trace):
        trace = trace.tb_next
    described = traceback.TracebackException(type(error), error, trace)
    described.stack[:] = [frame for frame in described.stack if not frame.filename.startswith("<arenite_")]
    fields = {"name": type(error).__name__, "value": str(described), "traceback": "".join(described.format())}
    send(
        '{"error":{' + ",".join(f'"{key}":{text(value[-1 << 20 :])}' for key, value in fields.items()) + "}}"
    )


def run_cell(source: str, name: str) -> None:
    global interruptible
    try:
        interruptible = True
        if interrupted:
            interrupt()
        try:
            value = evaluate(source, name)
            if value is not None:
                namespace["_"] = value
                show(value, is_main=True)
        finally:
            show_figures()
        interruptible = False
    except BaseException as error:
        interruptible = False
        report(error)
    # A child of the cell's must not come back for the next one.
    if os.getpid() != PID:
        os._exit(0)


def read_request() -> list[str]:
    size = incoming.readline()
    if not size:
        os._exit(0)
    return os.fsdecode(incoming.read(int(size))).split("\0")[:-2]


def serve() -> None:
    global in_cell, interrupted
    sys.modules["__main__"], sys.argv = main, [""]
    sys.meta_path.insert(0, Adapter())
    vars(builtins)["display"] = display
    while True:
        _signal.signal(_signal.SIGINT, interrupt)
        number, count, source, *variables = read_request()
        changes = dict(variable.split("=", 1) for variable in variables)
        before = {name: os.environ.get(name) for name in changes}
        os.environ.update(changes)
        in_cell, interrupted = True, False
        send(f'{{"begin":{number}}}')
        run_cell(source, f"<cell {count}>")
        for name, value in before.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value
        with sending:
            send(f'{{"end":{number}}}')
            in_cell = False


MAIN_THREAD = _thread.get_ident()
if __name__ == "__main__":
    serve()
