"""The chart: a bar for each median and a whisker to each p99, on one logarithmic axis."""

import math
from html import escape

from .results import Result, number

WIDTH, LEFT, RIGHT, LINE = 720, 175, 60, 20
# There is no background, and these have enough contrast on white and on black. A style sheet could
# only follow the browser's theme, which need not be the page's.
INK, OURS = "#767d86", "#d4690f"


def text(x: float, y: float, words: str, attributes: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" {attributes}>{escape(words.replace("`", ""))}</text>'


def chart(results: list[Result]) -> str:
    """The results are all in milliseconds."""
    least = min(result.median(name) for result in results for name in result.samples)
    most = max(result.tail(name) for result in results for name in result.samples)
    low, high = math.floor(math.log10(least / 1.5)), math.ceil(math.log10(most))

    def place(value: float) -> float:
        return LEFT + (math.log10(value) - low) / (high - low) * (WIDTH - LEFT - RIGHT)

    parts, y = [], 0
    for result in results:
        y += LINE + 6
        parts.append(text(4, y, result.work, 'font-weight="bold"'))
        for power in range(low, high + 1):
            rule = f"M{place(10**power):.0f} {y + 5}v{LINE * len(result.samples) + 2}"
            parts.append(f'<path d="{rule}" stroke="{INK}" opacity=".2"/>')
        for name in sorted(result.samples, key=result.median):
            y += LINE
            colour, weight = (OURS, "bold") if name == result.subject else (INK, "normal")
            median, tail = place(result.median(name)), place(result.tail(name))
            parts += [
                f'<g fill="{colour}" font-weight="{weight}">',
                text(LEFT - 8, y, name, 'text-anchor="end"'),
                f'<rect x="{LEFT}" y="{y - 10}" width="{median - LEFT:.0f}" height="12"/>',
                f'<path d="M{median:.0f} {y - 4}H{tail:.0f}m0 -4v8" fill="none" stroke="{colour}"/>',
                text(tail + 6, y, number(result.median(name))),
                "</g>",
            ]
    y += LINE + 2
    for power in range(low, high + 1):
        parts.append(text(place(10**power), y, f"{10**power:,g} ms", 'text-anchor="middle"'))
    legend = "Bars and numbers are p50, and whiskers reach p99. The scale is logarithmic."
    parts.append(text(LEFT, y + LINE, legend))
    size = f'width="{WIDTH}" viewBox="0 0 {WIDTH} {y + LINE + 8}"'
    style = f'font-family="sans-serif" font-size="13" fill="{INK}"'
    head = f'<svg xmlns="http://www.w3.org/2000/svg" role="img" {size} {style}>'
    return "\n".join([head, "<title>Arenite beside other sandboxes</title>", *parts, "</svg>\n"])
