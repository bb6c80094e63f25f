"""The base of the server's answers as Python objects."""

import functools
import types
import typing
from collections.abc import Callable
from datetime import datetime, timedelta
from typing import Any

from ._units import read_time

_fields_of: Callable[[type], dict[str, Any]] = functools.cache(typing.get_type_hints)


class Record:
    """A subclass declares its fields as annotations. Each is converted when it is first read."""

    def __init__(self, fields: dict[str, Any]) -> None:
        self._fields = fields

    def to_json(self) -> dict[str, Any]:
        """As the server sent it, with any field that this version does not know."""
        return self._fields

    if not typing.TYPE_CHECKING:

        def __getattr__(self, name):
            kinds = _fields_of(type(self))
            if name not in kinds:
                raise AttributeError(f"{type(self).__name__} has no field {name!r}", name=name, obj=self)
            self.__dict__[name] = value = _convert(kinds[name], self._fields.get(name))
            return value

    def __dir__(self) -> list[str]:
        return sorted({*super().__dir__(), *_fields_of(type(self))})

    def __eq__(self, other: object) -> bool:
        return isinstance(other, type(self)) and self._fields == other._fields

    def __repr__(self) -> str:
        # A token's secret must not reach a log by accident.
        shown = [it for it in self._fields.items() if it[1] not in (None, [], {}) and it[0] != "token"]
        return f"{type(self).__name__}({', '.join(f'{name}={value!r}' for name, value in shown)})"


def _convert(kind: Any, value: Any) -> Any:
    """The server leaves out some lists that are empty, and some flags that are false."""
    origin, parts = typing.get_origin(kind), typing.get_args(kind)
    if origin in (types.UnionType, typing.Union):
        return None if value is None else _convert(parts[0], value)
    if origin is list:
        return [_convert(parts[0], item) for item in value or []]
    if origin is dict:
        return {key: _convert(parts[1], item) for key, item in (value or {}).items()}
    if kind is bool:
        return bool(value)
    if kind is datetime:
        return read_time(value)
    if kind is timedelta:
        return timedelta(seconds=float(value.removesuffix("s")))
    if isinstance(kind, type) and issubclass(kind, Record):
        return kind(value)
    return value
