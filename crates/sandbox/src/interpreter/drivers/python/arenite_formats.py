"""Sends a value's formats, which are a dict by media type, and adds those that IPython does not have."""

from __future__ import annotations

import sys

import arenite_channel as channel

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable
    from typing import Any

# For all formats but the text, in bytes. With the text it is less than the host takes in one message.
MAX_RICH = 23 << 20
MAX_DEPTH = 64

JSON = "application/json"
TABLE = "application/vnd.arenite.columns+json"
CHART = "application/vnd.arenite.chart+json"


class TooLarge(Exception):
    def __str__(self) -> str:
        return f"a result's formats may have {MAX_RICH >> 20} MiB in all"


class Derived:
    """A format that nobody asked for, so nothing is said if it has to be left out."""


class DerivedDict(Derived, dict):  # type: ignore[type-arg]
    pass


class DerivedList(Derived, list):  # type: ignore[type-arg]
    pass


def is_a(value: object, module: str, name: str) -> bool:
    kind = getattr(sys.modules.get(module), name, None)
    return isinstance(kind, type) and isinstance(value, kind)


def warn(text: str) -> None:
    try:  # noqa: SIM105
        sys.stderr.write(f"arenite: {text}\n")
    except Exception:
        pass


def join(members: Iterable[bytes]) -> bytes:
    joined = bytearray()
    for member in members:
        joined += member + b","
        if len(joined) > MAX_RICH:
            raise TooLarge
    return bytes(joined[:-1])


def encode_items(items: Any, depth: int) -> bytes:
    """Long lists of numbers are common, and quick to write at once."""
    if len(items) > MAX_RICH // 2:
        raise TooLarge
    kinds = set(map(type, items))
    is_small = kinds == {int} and min(items) >= -(1 << 63) and max(items) < 1 << 64
    if is_small or (kinds == {float} and sum(items) * 0 == 0):
        return ",".join(map(repr, items)).encode()
    return join(encode(item, depth) for item in items)


def encode(value: Any, depth: int = 0) -> bytes:
    """As JSON. What that has no number for becomes null, and what it has no form for, text."""
    if depth > MAX_DEPTH:
        raise ValueError(f"it is nested more than {MAX_DEPTH} deep")
    if isinstance(value, str):
        return channel.quote(value)
    if isinstance(value, float):
        return float.__repr__(value).encode() if abs(value) < float("inf") else b"null"
    if isinstance(value, bool):
        return b"true" if value else b"false"
    if isinstance(value, int) and -(1 << 63) <= value < 1 << 64:
        return int.__repr__(value).encode()
    if isinstance(value, dict):
        pairs = (channel.quote(str(key)) + b":" + encode(item, depth + 1) for key, item in value.items())
        return b"{%b}" % join(pairs)
    if isinstance(value, (list, tuple)):
        return b"[%b]" % encode_items(value, depth + 1)
    if value is None or type(value).__name__ in ("NaTType", "NAType"):
        return b"null"
    if is_a(value, "numpy", "generic") or is_a(value, "numpy", "ndarray"):
        if value.size > MAX_RICH // 2:
            raise TooLarge
        if value.dtype.kind == "M":
            # With nanoseconds, a time would become a plain number.
            value = value.astype("datetime64[us]")
        return encode(value.tolist(), depth + 1)
    return channel.quote(value.isoformat() if hasattr(type(value), "isoformat") else str(value))


def encode_format(content: object) -> bytes:
    if not isinstance(content, bytes):
        return encode(content)
    import binascii

    return b'"%b"' % binascii.b2a_base64(content, newline=False)


def encode_formats(formats: dict[str, Any]) -> bytes:
    members, room = [], MAX_RICH
    for kind, content in formats.items():
        if kind == "text/plain" and isinstance(content, str):
            members.append(b'"text/plain":' + channel.quote_or_cut(content))
            continue
        try:
            member = channel.quote(kind) + b":" + encode_format(content)
            if len(member) >= room:
                raise TooLarge
        except Exception as error:
            if isinstance(error, TooLarge) or not isinstance(content, Derived):
                warn(f"a result's {kind} was left out: {error}")
            continue
        members.append(member)
        room -= len(member) + 1
    return b"{%b}" % b",".join(members)


def publish(formats: object, main: bool = False, display_id: object = None, update: bool = False) -> None:
    if not isinstance(formats, dict):
        raise TypeError(f"a raw result must be a dict by media type, not {type(formats).__name__}")
    if not channel.is_open():
        return
    fields = b'"formats":' + encode_formats(formats)
    if display_id is not None:
        fields += b',"display_id":' + channel.quote(str(display_id))
    if update:
        fields += b',"update":true'
    channel.send(b'{"result":{"main":%b,%b}}' % (encode(main), fields))


def clear(wait: object) -> None:
    channel.send(b'{"clear":{"wait":%b}}' % encode(bool(wait)))


def draw(figure: Any) -> bytes:
    import io

    picture = io.BytesIO()
    # Not `savefig`, whose settings are for the user's files.
    colors = {"facecolor": figure.get_facecolor(), "edgecolor": figure.get_edgecolor()}
    figure.canvas.print_figure(picture, format="png", dpi=figure.dpi, bbox_inches="tight", **colors)
    return picture.getvalue()


def columns_of(frame: Any) -> DerivedDict:
    """A name that is repeated gets a number, as `read_csv` gives it."""
    columns = DerivedDict()
    for label, column in frame.items():
        name, repeats = str(label), 0
        while name in columns:
            repeats += 1
            name = f"{label}.{repeats}"
        columns[name] = column.tolist()
    return columns


def add_derived(value: Any, formats: dict[str, Any]) -> None:
    """The data of a list, a dict, a DataFrame or a figure."""
    if isinstance(value, dict):
        formats.setdefault(JSON, DerivedDict(value))
    elif isinstance(value, list):
        formats.setdefault(JSON, DerivedList(value))
    elif is_a(value, "pandas", "DataFrame"):
        if value.size > MAX_RICH // 2:
            warn(f"a result's {TABLE} was left out: {TooLarge()}")
        else:
            formats[TABLE] = columns_of(value)
    elif is_a(value, "matplotlib.figure", "Figure") and value.axes:
        import arenite_charts

        formats[CHART] = DerivedDict(arenite_charts.describe(value))
