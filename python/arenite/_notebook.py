"""Shows a sandbox's output in the user's notebook.

A script in a notebook's page can run code as its user. So a sandbox's HTML goes into a frame that runs no
script and loads nothing, and its SVG into an image. Of the other formats, only pictures and plain text
pass."""

import base64
import html
import itertools
import re
from collections.abc import Mapping, Sequence
from typing import Any

_PICTURES = ("image/png", "image/jpeg", "image/gif")
_FRAME_HEAD = (
    "<meta http-equiv='Content-Security-Policy' "
    "content=\"default-src 'none'; style-src 'unsafe-inline'; img-src data:\">"
    "<style>body{font:13px sans-serif;margin:0;background:white}table{border-collapse:collapse;border:0}"
    "td,th{padding:4px 8px;text-align:right;border:0;border-bottom:1px solid #ddd}</style>"
)


def bundle(formats: Mapping[str, Any], text: str) -> dict[str, str]:
    return {**_pictures(formats), "text/html": _as_html(formats), "text/plain": text}


def bundle_of_parts(parts: Sequence[str | Mapping[str, Any]]) -> dict[str, str]:
    """Each part is some text, or the formats of a display."""
    page, lines = [], []
    for is_text, run in itertools.groupby(parts, key=lambda part: isinstance(part, str)):
        for part in ["".join(map(str, run))] if is_text else run:
            formats = {"text/plain": part} if isinstance(part, str) else part
            page.append(_as_html(formats))
            lines.append(str(formats.get("text/plain", "")).removesuffix("\n"))
    pictures = _pictures(parts[0]) if len(parts) == 1 and not isinstance(parts[0], str) else {}
    return {**pictures, "text/html": "".join(page), "text/plain": "\n".join(lines)}


def _pictures(formats: Mapping[str, Any]) -> dict[str, str]:
    given = {kind: str(formats[kind]) for kind in _PICTURES if kind in formats}
    return {kind: data for kind, data in given.items() if re.fullmatch(r"[A-Za-z0-9+/=\s]*", data)}


def _as_html(formats: Mapping[str, Any]) -> str:
    pictures = _pictures(formats)
    if "image/svg+xml" in formats:
        svg = str(formats["image/svg+xml"]).encode(errors="replace")
        pictures["image/svg+xml"] = base64.b64encode(svg).decode()
    for kind, data in pictures.items():
        return f'<img src="data:{kind};base64,{data}">'
    if "text/html" in formats:
        return _frame(str(formats["text/html"]))
    without_colours = re.sub(r"\x1b\[[0-9;]*m", "", str(formats.get("text/plain", "")))
    return f"<pre>{html.escape(without_colours)}</pre>"


def _frame(content: str) -> str:
    # Without a script, the frame cannot say how high it is.
    rows = content.count("<tr")
    height = min(60 + 25 * rows, 600) if rows else 200
    document = (_FRAME_HEAD + content).replace("&", "&amp;").replace('"', "&quot;")
    style = f"width:100%;height:{height}px;border:0;resize:vertical"
    return f'<iframe sandbox="" style="{style}" srcdoc="{document}"></iframe>'
