"""`display()` and rich results without IPython."""

from __future__ import annotations

from os import urandom

import arenite_errors as errors
import arenite_formats

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Collection
    from typing import Any

METHODS = {
    "text/html": "_repr_html_",
    "text/markdown": "_repr_markdown_",
    "text/latex": "_repr_latex_",
    "image/svg+xml": "_repr_svg_",
    "image/png": "_repr_png_",
    "image/jpeg": "_repr_jpeg_",
    "application/pdf": "_repr_pdf_",
    "application/javascript": "_repr_javascript_",
    "application/json": "_repr_json_",
}


def find_method(value: object, name: str) -> Any:
    """Not that of a class, or of an object that claims to have every attribute."""
    try:
        if isinstance(value, type) or hasattr(value, "_arenite_no_such_attribute_"):
            return None
        method = getattr(value, name, None)
    except Exception:
        return None
    return method if callable(method) else None


def ask(value: object, name: str, **arguments: object) -> Any:
    """What that method returns, without any metadata."""
    method = find_method(value, name)
    try:
        answer = method(**arguments) if method else None
    except NotImplementedError:
        return None
    except Exception as error:
        arenite_formats.warn(f"{type(value).__name__}.{name} failed with {errors.summary(error)}")
        return None
    return answer[0] if isinstance(answer, tuple) and len(answer) == 2 else answer


def formats_of(value: Any) -> dict[str, Any]:
    bundle = ask(value, "_repr_mimebundle_", include=None, exclude=None)
    formats = dict(bundle) if isinstance(bundle, dict) else {}
    if "text/plain" not in formats:
        formats["text/plain"] = repr(value)
    for kind, method in METHODS.items():
        if kind not in formats and (content := ask(value, method)) is not None:
            formats[kind] = content
    complete(value, formats)
    return formats


def complete(value: Any, formats: dict[str, Any]) -> None:
    """Adds what Arenite gives beyond the value's own formats, with IPython too."""
    if arenite_formats.is_a(value, "matplotlib.figure", "Figure") and (value.axes or value.lines):
        is_drawn = any(kind.startswith("image/") or kind == "application/pdf" for kind in formats)
        if not is_drawn:
            formats["image/png"] = arenite_formats.draw(value)
    try:
        arenite_formats.add_derived(value, formats)
    except Exception as error:
        arenite_formats.warn(f"the data of a {type(value).__name__} was left out: {errors.summary(error)}")


def select(formats: dict[str, Any], include: Collection[str] | None, exclude: Collection[str] | None) -> Any:
    wanted = [kind for kind in formats if (not include or kind in include) and kind not in (exclude or ())]
    return {kind: formats[kind] for kind in wanted}


def displays_itself(value: object) -> bool:
    method = find_method(value, "_ipython_display_")
    if not method:
        return False
    try:
        method()
    except NotImplementedError:
        return False
    except ModuleNotFoundError as error:
        if str(error.name).partition(".")[0] != "IPython":
            raise
        arenite_formats.warn(errors.needs_ipython(f"{type(value).__name__}._ipython_display_"))
        return False
    return True


def show_result(value: object) -> None:
    if not displays_itself(value):
        arenite_formats.publish(formats_of(value), main=True)


class DisplayHandle:
    def __init__(self, display_id: object):
        self.display_id = display_id

    def __repr__(self) -> str:
        return f"<DisplayHandle display_id={self.display_id}>"

    def display(self, value: object, **options: Any) -> None:
        display(value, display_id=self.display_id, **options)

    def update(self, value: object, **options: Any) -> None:
        display(value, display_id=self.display_id, update=True, **options)


def display(
    *values: object,
    include: Collection[str] | None = None,
    exclude: Collection[str] | None = None,
    display_id: object = None,
    raw: bool = False,
    clear: bool = False,
    update: bool = False,
    transient: dict[str, object] | None = None,
    **_: object,
) -> DisplayHandle | None:
    if display_id is True:
        display_id = urandom(16).hex()
    target = display_id or (transient or {}).get("display_id")
    if update and not target:
        raise TypeError("an update needs a display_id")
    if display_id and not values:
        values, raw = ({},), True
    if clear:
        arenite_formats.clear(wait=True)
    for value in values:
        if raw:
            arenite_formats.publish(value, display_id=target, update=update)
        elif not displays_itself(value) and (formats := select(formats_of(value), include, exclude)):
            arenite_formats.publish(formats, display_id=target, update=update)
    return DisplayHandle(display_id) if display_id else None
