"""Describes a value in every form that it has, as a JSON object by media type."""

from __future__ import annotations

import base64
import contextlib
import io
import json
import math
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

# Less than the host takes in one line.
LONGEST = 24 << 20

METHODS = {
    "html": "text/html",
    "markdown": "text/markdown",
    "latex": "text/latex",
    "svg": "image/svg+xml",
    "png": "image/png",
    "jpeg": "image/jpeg",
    "pdf": "application/pdf",
    "javascript": "application/javascript",
    "json": "application/json",
}
TABLE = "application/vnd.arenite.columns+json"


class Bundle:
    """Forms that the caller has made."""

    def __init__(self, forms: object):
        self.forms = forms

    def __repr__(self) -> str:
        return repr(self.forms)

    def _repr_mimebundle_(self, **_: object) -> object:
        return self.forms


def is_a(value: object, module: str, name: str) -> bool:
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


def plain(value: Any, depth: int = 0) -> object:
    """As JSON can hold it. What it has no number for becomes null, and what it has no form for, text."""
    if depth > 64:
        raise RecursionError
    if is_a(value, "numpy", "generic") or is_a(value, "numpy", "ndarray"):
        value = value.tolist()
    if isinstance(value, dict):
        return {str(key): plain(item, depth + 1) for key, item in value.items()}
    if isinstance(value, (list, tuple)):
        return [plain(item, depth + 1) for item in value]
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if value is None or type(value).__name__ in ("NaTType", "NAType"):
        return None
    if isinstance(value, str) or (isinstance(value, int) and -(1 << 63) <= value < 1 << 64):
        return value
    return value.isoformat() if hasattr(type(value), "isoformat") else str(value)


def draw(figure: Any) -> bytes:
    """Also closes it, or the end of the cell would show it again."""
    picture = io.BytesIO()
    try:
        figure.savefig(picture, format="png", bbox_inches="tight")
    finally:
        if pyplot := sys.modules.get("matplotlib.pyplot"):
            pyplot.close(figure)
    return picture.getvalue()


def without_metadata(answer: Any) -> Any:
    return answer[0] if isinstance(answer, tuple) else answer


def rich_forms(value: Any) -> dict[str, Any]:
    if is_a(value, "matplotlib.figure", "Figure"):
        return {"image/png": draw(value)}
    forms: dict[str, Any] = {}
    # The methods are looked for on the type, since some objects claim to have every attribute.
    for short, kind in METHODS.items():
        with contextlib.suppress(Exception):
            forms[kind] = without_metadata(getattr(type(value), f"_repr_{short}_")(value))
    with contextlib.suppress(Exception):
        forms.update(without_metadata(type(value)._repr_mimebundle_(value, include=None, exclude=None)))
    with contextlib.suppress(Exception):
        if is_a(value, "pandas", "DataFrame"):
            forms[TABLE] = {str(name): column.tolist() for name, column in value.items()}
        elif isinstance(value, (list, dict)):
            forms.setdefault("application/json", value)
    return forms


def describe(value: object) -> str:
    """A form that fails, or is too long, is left out. Text is always there."""
    forms = {kind: form for kind, form in rich_forms(value).items() if form is not None}
    text = forms.pop("text/plain", None)
    text = text if isinstance(text, str) else repr(value)
    cut = LONGEST // 24
    members = ['"text/plain":' + json.dumps(text[:cut] + "…" * (len(text) > cut), ensure_ascii=False)]
    room = LONGEST - len(members[0].encode(errors="replace"))
    for kind, form in forms.items():
        with contextlib.suppress(Exception):
            content = base64.b64encode(form).decode() if isinstance(form, bytes) else plain(form)
            member = json.dumps({kind: content}, ensure_ascii=False)[1:-1]
            if (size := len(member.encode(errors="replace"))) < room:
                members.append(member)
                room -= size
    return "{" + ",".join(members) + "}"
