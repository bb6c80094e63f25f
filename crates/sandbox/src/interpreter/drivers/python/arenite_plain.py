"""Runs a cell without IPython."""

from __future__ import annotations

import sys
from _ast import Expr, Expression, PyCF_ALLOW_TOP_LEVEL_AWAIT, PyCF_ONLY_AST

import arenite_channel as channel

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import CodeType
    from typing import Any

# Flags of a code object.
COROUTINE = 0x80
FUTURE_ANNOTATIONS = 0x1000000

# By file name, in the form of `linecache.cache`.
sources: dict[str, Any] = {}
# A `from __future__` import holds for later cells too.
future_flags = 0
# What the driver last put in `_`, `__` and `___`.
last_results: dict[str, object] = {}


def display(*values: object, **options: Any) -> Any:
    """Shows each value in every form that it has."""
    import arenite_display

    return arenite_display.display(*values, **options)


def cache_sources(linecache: Any) -> None:
    """For tracebacks, warnings and `inspect.getsource`."""
    linecache.cache.update(sources)


def remember_source(name: str, source: str) -> None:
    sources[name] = (len(source), None, [line + "\n" for line in source.split("\n")], name)
    cache = getattr(sys.modules.get("linecache"), "cache", None)
    if isinstance(cache, dict):
        cache[name] = sources[name]


def build(what: Any, name: str, mode: str, flags: int = 0) -> Any:
    return compile(what, name, mode, flags | future_flags | PyCF_ALLOW_TOP_LEVEL_AWAIT, dont_inherit=True)


def execute(code: CodeType, namespace: dict[str, Any], local: Any) -> object:
    value = eval(code, namespace, local)
    if not code.co_flags & COROUTINE:
        return value
    import arenite_awaiting

    return arenite_awaiting.run(value)


def evaluate(source: str, name: str, namespace: dict[str, Any], local: Any = None) -> object:
    """The value of the last expression, unless a semicolon follows it."""
    global future_flags
    source = source.replace("\r\n", "\n").replace("\r", "\n")
    remember_source(name, source)
    try:
        tree = build(source, name, "exec", PyCF_ONLY_AST)
    except SyntaxError:
        tree = None
    if tree is None:
        import arenite_magics

        namespace["_arenite"] = arenite_magics.Magics(namespace, evaluate)
        source, tree = arenite_magics.translate(source, lambda text: build(text, name, "exec", PyCF_ONLY_AST))
    last: Any = tree.body.pop() if tree.body and isinstance(tree.body[-1], Expr) else None
    statements = build(tree, name, "exec")
    future_flags |= statements.co_flags & FUTURE_ANNOTATIONS
    expression = last and build(Expression(last.value), name, "eval")
    execute(statements, namespace, local)
    if not last:
        return None
    value = execute(expression, namespace, local)
    rest = "\n".join(source.split("\n")[last.end_lineno - 1 :]).encode()[last.end_col_offset :]
    return None if rest.lstrip(b" \t\f\\\n").startswith(b";") else value


def remember_result(value: object, namespace: dict[str, Any]) -> None:
    """As in IPython, these names are left alone once a cell has set one of them."""
    global last_results
    names = ("_", "__", "___")
    is_ours = all(name not in namespace or namespace[name] is last_results.get(name) for name in names)
    last_results = {"_": value, "__": last_results.get("_", ""), "___": last_results.get("__", "")}
    if is_ours:
        namespace.update(last_results)


def run_cell(source: str, count: int, namespace: dict[str, Any]) -> object:
    value = evaluate(source, f"<cell {count}>", namespace)
    if value is None:
        return None
    remember_result(value, namespace)
    if type(value) in (int, float, bool, str):
        text = channel.quote_or_cut(repr(value))
        channel.send(b'{"result":{"main":true,"formats":{"text/plain":%b}}}' % text)
    else:
        import arenite_display

        arenite_display.show_result(value)
    return value
