"""Reads a matplotlib figure's type, labels and data, in the shape of E2B's charts."""

# mypy: disable-error-code="import-not-found"

from __future__ import annotations

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    Chart = dict[str, Any]

# The rounding that drawing leaves in a length or an angle is beyond this many digits.
DIGITS = 12


def describe(figure: Any) -> Chart:
    plots = [axes for axes in figure.axes if axes.get_label() != "<colorbar>"]
    title = figure._suptitle.get_text() if figure._suptitle else None
    if len(plots) != 1:
        return {"type": "superchart", "title": title, "elements": [describe_axes(axes) for axes in plots]}
    chart = describe_axes(plots[0])
    return {**chart, "title": chart["title"] or title}


def describe_axes(axes: Any) -> Chart:
    title = axes.get_title() or axes.get_title("left") or axes.get_title("right") or None
    # What `axhline` and its like draw is no data.
    lines = [line for line in axes.lines if line.get_transform() == axes.transData]
    if axes.name == "rectilinear" and not axes.images:
        for read in (read_pie, read_bars, read_boxes, read_scatter, read_lines):
            if chart := read(axes, lines):
                return {"title": title, **chart}
    return {"type": "unknown", "title": title, "elements": []}


def is_all(artists: Any, *kinds: str) -> bool:
    return all(any(base.__name__ in kinds for base in type(artist).__mro__) for artist in artists)


def rounded(number: float) -> float:
    return float(f"{number:.{DIGITS}g}")


def labels_and_units(x_axis: Any, y_axis: Any) -> Chart:
    """The unit is what a label has in brackets, as in "Time (s)"."""
    import re

    fields = {}
    for name, axis in (("x", x_axis), ("y", y_axis)):
        label = axis.get_label_text()
        unit = re.search(r"\s\((.+?)\)|\[(.+?)\]", label)
        fields[f"{name}_label"], fields[f"{name}_unit"] = label or None, unit and (unit[1] or unit[2])
    return fields


def converter_name(axis: Any) -> str:
    return type(axis.get_converter() if hasattr(axis, "get_converter") else axis.converter).__name__


def period_of(axis: Any) -> Any:
    """pandas counts a regular time series in its own periods."""
    if converter_name(axis) != "PeriodConverter":
        return None
    return getattr(axis, "freq", None) or getattr(axis.axes, "freq", None)


def has_dates(axis: Any) -> bool:
    return "Date" in converter_name(axis) or period_of(axis) is not None


def positions(axis: Any, numbers: Any) -> list[Any]:
    """Places on an axis: numbers, or times in ISO 8601."""
    from matplotlib.dates import num2date

    places = [float(number) for number in numbers]
    if not has_dates(axis):
        return places
    period = period_of(axis)

    def time_at(place: float) -> Any:
        if period is None:
            return num2date(place)
        return sys.modules["pandas"].Period(ordinal=int(place), freq=period).to_timestamp()

    return [time_at(place).isoformat() if place == place else None for place in places]


def coordinates(axis: Any, given: Any, numbers: Any) -> list[Any]:
    """Names and times are kept as the cell gave them."""
    if len(given) != len(numbers) or not converter_name(axis).endswith("Converter"):
        return positions(axis, numbers)
    if getattr(getattr(given, "dtype", None), "kind", None) == "M" and hasattr(given, "flat"):
        given = given.astype("datetime64[us]").tolist()
    if all(isinstance(value, str) for value in given) and not has_dates(axis):
        return list(given)
    if all(hasattr(value, "isoformat") for value in given):
        return [value.isoformat() for value in given]
    return positions(axis, numbers)


def ticks_of(axis: Any) -> list[tuple[float, str]]:
    places = axis.get_majorticklocs()
    return list(zip(map(float, places), map(str, axis.get_major_formatter().format_ticks(places))))


def scale_of(axis: Any) -> str:
    if has_dates(axis):
        return "datetime"
    ticks = ticks_of(axis)
    is_named = all(place == at and label and not is_number(label) for at, (place, label) in enumerate(ticks))
    is_fixed = is_all([axis.get_major_locator()], "FixedLocator")
    if converter_name(axis) == "StrCategoryConverter" or (ticks and is_fixed and is_named):
        return "categorical"
    return str(axis.get_scale())


def is_number(text: str) -> bool:
    return text.replace(".", "", 1).isdigit()


def point_chart(kind: str, axes: Any, elements: list[Chart]) -> Chart:
    chart = {"type": kind, "elements": elements, **labels_and_units(axes.xaxis, axes.yaxis)}
    for name, axis in (("x", axes.xaxis), ("y", axes.yaxis)):
        ticks = ticks_of(axis)
        chart[f"{name}_ticks"] = positions(axis, [place for place, _ in ticks])
        chart[f"{name}_tick_labels"] = [label for _, label in ticks]
        chart[f"{name}_scale"] = scale_of(axis)
    return chart


def names_of(axes: Any, artists: list[Any], unnamed: str) -> list[str]:
    """`unnamed` may have a place for the artist's number. `legend(names)` names them in order."""
    labels = [str(artist.get_label() or "_") for artist in artists]
    legend = axes.get_legend()
    if legend and all(label.startswith("_") for label in labels) and len(legend.get_texts()) == len(labels):
        labels = [text.get_text() for text in legend.get_texts()]
    return [unnamed.format(at) if label.startswith("_") else label for at, label in enumerate(labels)]


def read_lines(axes: Any, lines: list[Any]) -> Chart | None:
    if axes.patches or axes.collections:
        return None
    elements = []
    for line, name in zip(lines, names_of(axes, lines, "Line {}")):
        drawn = line.get_xydata()
        x = coordinates(axes.xaxis, line.get_xdata(), drawn[:, 0])
        y = coordinates(axes.yaxis, line.get_ydata(), drawn[:, 1])
        elements.append({"label": name, "points": list(zip(x, y))})
    return point_chart("line", axes, elements)


def read_scatter(axes: Any, lines: list[Any]) -> Chart | None:
    # A legend's samples may be lines without points.
    has_lines = any(len(line.get_xydata()) for line in lines)
    if has_lines or axes.patches or not axes.collections or not is_all(axes.collections, "PathCollection"):
        return None
    import numpy

    elements = []
    for dots, name in zip(axes.collections, names_of(axes, axes.collections, "Group {}")):
        drawn = numpy.ma.filled(numpy.ma.asarray(dots.get_offsets(), float), numpy.nan)
        points = zip(positions(axes.xaxis, drawn[:, 0]), positions(axes.yaxis, drawn[:, 1]))
        elements.append({"label": name, "points": list(points)})
    return point_chart("scatter", axes, elements)


def read_pie(axes: Any, lines: list[Any]) -> Chart | None:
    wedges = [patch for patch in axes.patches if is_all([patch], "Wedge")]
    if not wedges or lines or axes.collections or not is_all(axes.patches, "Wedge", "Shadow"):
        return None
    elements = [
        {"label": name, "angle": rounded(abs(wedge.theta2 - wedge.theta1)), "radius": wedge.r}
        for wedge, name in zip(wedges, names_of(axes, wedges, ""))
    ]
    return {"type": "pie", "elements": elements}


def category_names(axis: Any, centers: list[float]) -> list[str]:
    """The name of the tick at each bar or box. Where ticks only measure the axis, it is the place itself."""
    names = [place if isinstance(place, str) else f"{place:.{DIGITS}g}" for place in positions(axis, centers)]
    ticks = ticks_of(axis)
    if not ticks or not is_all([axis.get_major_locator()], "FixedLocator", "StrCategoryLocator"):
        return names
    places = sorted(place for place, _ in ticks)
    gap = min((after - before for before, after in zip(places, places[1:])), default=1)
    # Several bars of a group stand beside their tick. With fewer ticks than groups, some have none.
    reach = gap / 2 if len(centers) <= len(ticks) else gap / 1e6
    for at, center in enumerate(centers):
        distance, label = min((abs(place - center), label) for place, label in ticks)
        if distance <= reach and label:
            names[at] = label
    return names


def read_bars(axes: Any, lines: list[Any]) -> Chart | None:
    groups = [container for container in axes.containers if is_all([container], "BarContainer")]
    # Error bars are short lines, or have a container.
    error_bars = [container for container in axes.containers if is_all([container], "ErrorbarContainer")]
    extras = {id(artist) for container in error_bars for artist in container.get_children()}
    others = [*axes.collections, *(line for line in lines if len(line.get_xydata()) > 2)]
    if not groups or not is_all(axes.patches, "Rectangle") or any(id(it) not in extras for it in others):
        return None
    is_horizontal = getattr(groups[0], "orientation", None) == "horizontal"
    along, across = (axes.yaxis, axes.xaxis) if is_horizontal else (axes.xaxis, axes.yaxis)
    elements = []
    for bars, group in zip(groups, names_of(axes, groups, "Group {}")):
        if is_horizontal:
            centers = [bar.get_y() + bar.get_height() / 2 for bar in bars]
            values = [bar.get_width() for bar in bars]
        else:
            centers = [bar.get_x() + bar.get_width() / 2 for bar in bars]
            values = [bar.get_height() for bar in bars]
        for label, value in zip(category_names(along, centers), values):
            elements.append({"label": label, "group": group, "value": float(value)})
    # As on E2B, x is the axis of the categories, even if the bars lie on their side.
    return {"type": "bar", "elements": elements, **labels_and_units(along, across)}


def read_boxes(axes: Any, lines: list[Any]) -> Chart | None:
    """matplotlib keeps no record of a box plot, so it is recognised by its shapes."""
    if axes.collections or not is_all(axes.patches, "PathPatch"):
        return None
    strokes = [line.get_xydata() for line in lines if line.get_linestyle() != "None"]
    marks = [line.get_xydata() for line in lines if line.get_linestyle() == "None"]
    outlines = [patch.get_path().vertices[:5] for patch in axes.patches if len(patch.get_path()) < 8]
    outlines += [patch.get_path().vertices[:11] for patch in axes.patches if len(patch.get_path()) >= 8]
    outlines += [stroke for stroke in strokes if len(stroke) > 2]
    # A box has four corners, or ten with notches, and ends where it began.
    if not outlines or any(len(it) not in (5, 11) or (it[0] != it[-1]).any() for it in outlines):
        return None
    segments = [stroke for stroke in strokes if len(stroke) == 2]
    for step, along, across in ((1, axes.xaxis, axes.yaxis), (-1, axes.yaxis, axes.xaxis)):
        turned = [[shape[:, ::step].tolist() for shape in shapes] for shapes in (outlines, segments, marks)]
        found = [read_box(outline, turned[1], turned[2]) for outline in turned[0]]
        boxes = [box for box in found if box]
        if len(boxes) == len(found):
            names = category_names(along, [box.pop("center") for box in boxes])
            elements = [{"label": name, **box} for name, box in zip(names, boxes)]
            return {"type": "box_and_whisker", "elements": elements, **labels_and_units(along, across)}
    return None


def read_box(outline: list[Any], segments: list[Any], marks: list[Any]) -> Chart | None:
    """Each point is a place along the categories, and a value."""
    places, values = zip(*outline)
    center, low, high = (min(places) + max(places)) / 2, min(values), max(values)
    if len(outline) == 11:
        # Notches may reach beyond the quartiles.
        low, high = values[0], values[5]

    def is_centered(*points: Any) -> bool:
        middle = sum(place for place, _ in points) / len(points)
        return bool(abs(middle - center) <= (max(places) - min(places)) / 1e6)

    own = [(start, end) for start, end in segments if is_centered(start, end)]
    whiskers = [(start[1], end[1]) for start, end in own if start[0] == end[0]]
    levels = [start[1] for start, end in own if start[0] != end[0] and start[1] == end[1]]
    if [start for start, _ in whiskers] != [low, high] or not levels:
        return None
    least, most = whiskers[0][1], whiskers[1][1]
    # The two caps are drawn before the median, and a mean after it.
    median = levels[2] if len(levels) > 2 else levels[0]
    own_marks = [points for points in marks if points and is_centered(*points)]
    outliers = [value for _, value in own_marks[-1] if not least <= value <= most] if own_marks else []
    quartiles = {"first_quartile": low, "median": median, "third_quartile": high}
    return {"center": center, "min": least, **quartiles, "max": most, "outliers": outliers}
