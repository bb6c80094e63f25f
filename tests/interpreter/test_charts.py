"""A figure's data, as E2B's SDK parses it. On the system's matplotlib, and on the newest with IPython."""

from collections.abc import Callable, Iterator
from typing import Any

import pytest
from e2b_code_interpreter.charts import _deserialize_chart

from harness import need
from harness.cells import Notebook
from harness.disks import Sandbox
from harness.notebook_python import notebook_python

SETUP = """
import datetime, matplotlib.pyplot as plt, numpy as np, pandas as pd
plt.rcParams.update({"figure.figsize": (2, 2), "figure.dpi": 30})
"""


@pytest.fixture(scope="module", params=["system", "newest"])
def chart(request, server) -> Iterator[Callable[[str], Any]]:
    options = ["--python", notebook_python()] if request.param == "newest" else []
    book = Notebook(Sandbox.create(server, "--net", "none", *options))
    need(not book.run(SETUP).error, "the system's matplotlib and pandas")

    def draw(code: str) -> Any:
        answer = book.run(f"{code}\nplt.show()")
        assert (answer.status, len(answer.shown)) == ("completed", 1) and "arenite" not in answer.stderr, (
            answer
        )
        assert "image/png" in answer.shown[0]
        return _deserialize_chart(answer.shown[0]["application/vnd.arenite.chart+json"])

    yield draw
    book.sandbox.do("rm")


def elements(chart: Any) -> list[tuple[Any, ...]]:
    return [tuple(vars(element).values()) for element in chart.elements]


def test_lines_have_points_labels_units_and_scales(chart):
    drawn = chart(
        "plt.plot([1, 2], [5, 5], label='flat'); plt.plot([1, 2], [10, np.nan]); plt.axhline(7)\n"
        "plt.title('T'); plt.xlabel('Time (s)'); plt.ylabel('Speed [m/s]')\n"
        "plt.yscale('log'); plt.xticks([1, 2])"
    )
    assert (drawn.type, drawn.title, drawn.x_label) == ("line", "T", "Time (s)")
    assert (drawn.x_unit, drawn.y_unit, drawn.x_scale, drawn.y_scale) == ("s", "m/s", "linear", "log")
    assert (drawn.x_ticks, drawn.x_tick_labels) == ([1, 2], ["1", "2"])
    assert elements(drawn) == [("flat", [(1, 5), (2, 5)]), ("Line 1", [(1, 10), (2, None)])]


def test_ticks_that_are_named_by_numbers_and_a_legends_own_names_are_text(chart):
    drawn = chart(
        "plt.plot([5, 6]); plt.plot([6, 5]); plt.xticks([0, 1], [2020, 2021]); plt.legend(['a', 'b'])"
    )
    assert (drawn.x_tick_labels, [line.label for line in drawn.elements]) == (["2020", "2021"], ["a", "b"])


def test_names_stay_names(chart):
    drawn = chart("plt.plot(['a', 'b'], [1, 2])")
    assert (drawn.x_scale, drawn.x_tick_labels) == ("categorical", ["a", "b"])
    assert drawn.elements[0].points == [("a", 1), ("b", 2)]


@pytest.mark.parametrize(
    "code",
    [
        "plt.plot([datetime.date(2024, 1, day) for day in (1, 2, 3)], [1, 2, 3])",
        "plt.plot(np.arange('2024-01-01', '2024-01-04', dtype='datetime64[D]'), [1, 2, 3])",
        "plt.scatter(pd.date_range('2024-01-01', periods=3), [1, 2, 3])",
        "pd.Series([1, 2, 3], pd.date_range('2024-01-01', periods=3)).plot()",
    ],
)
def test_times_are_in_iso_8601(chart, code):
    drawn = chart(code)
    assert drawn.x_scale == "datetime" and drawn.x_ticks[-1].startswith("2024-01-0")
    assert [(x[:10], y) for x, y in drawn.elements[0].points] == [(f"2024-01-0{n}", n) for n in (1, 2, 3)]


def test_a_scatter_plot_with_a_colour_bar_is_one_chart(chart):
    drawn = chart("plt.scatter([1, 2], [3, 4], c=[0, 1], label='dots'); plt.colorbar()")
    assert (drawn.type, elements(drawn)) == ("scatter", [("dots", [(1, 3), (2, 4)])])


@pytest.mark.parametrize(
    ("code", "bars"),
    [
        ("plt.bar(['a', 'b'], [2, 2], yerr=1, capsize=2)", [("a", 2, "Group 0"), ("b", 2, "Group 0")]),
        ("plt.barh(['a', 'b'], [1, 3], label='g')", [("a", 1, "g"), ("b", 3, "g")]),
        ("plt.bar([2020, 2024], [1, 3], label='g')", [("2020", 1, "g"), ("2024", 3, "g")]),
        ("plt.hist([0, 0, 3], bins=[0, 2, 4])", [("1", 2, "Group 0"), ("3", 1, "Group 0")]),
        (
            "pd.DataFrame({'p': [1, 2], 'q': [3, 4]}, ['a', 'b']).plot.bar()",
            [("a", 1, "p"), ("b", 2, "p"), ("a", 3, "q"), ("b", 4, "q")],
        ),
    ],
)
def test_each_bar_has_its_label_value_and_group(chart, code, bars):
    drawn = chart(code)
    assert (drawn.type, elements(drawn)) == ("bar", bars)


def test_a_pie_has_angles(chart):
    drawn = chart("plt.pie([1, 3], labels=['a', 'b'], autopct='%d', shadow=True)")
    assert drawn.type == "pie"
    assert elements(drawn) == [("a", pytest.approx(90), 1), ("b", pytest.approx(270), 1)]


@pytest.mark.parametrize("options", ["", "patch_artist=True, showmeans=True", "vert=False, notch=True"])
def test_boxes_have_quartiles_and_outliers(chart, options):
    ticks = "yticks" if "vert" in options else "xticks"
    drawn = chart(
        f"plt.boxplot([[1, 2, 3, 4, 50, -40, 5], [7, 7]], {options}); plt.{ticks}([1, 2], ['a', 'b'])"
    )
    assert drawn.type == "box_and_whisker"
    assert elements(drawn) == [("a", 1, 1.5, 3, 4.5, 5, [-40, 50]), ("b", 7, 7, 7, 7, 7, [])]


def test_several_plots_are_a_superchart_and_other_kinds_are_unknown(chart):
    drawn = chart(
        "figure, (a, b, c) = plt.subplots(3); figure.suptitle('All')\n"
        "a.plot([0, 1, 1, 0, 0], [0, 0, 1, 1, 0]); b.imshow([[1]]); b.set_title('B')\n"
        "c.bar([1], [1]); c.plot([1, 2, 3])"
    )
    assert (drawn.type, drawn.title) == ("superchart", "All")
    assert [(it.type, it.title) for it in drawn.elements] == [
        ("line", None),
        ("unknown", "B"),
        ("unknown", None),
    ]
