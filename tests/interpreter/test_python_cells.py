"""What a Python cell can do, and what comes back."""

import base64
import io
import zipfile

import pytest

from harness import need
from harness.box import HOME

PNG = b"\x89PNG\r\n\x1a\n"
TABLE = "application/vnd.arenite.columns+json"


def needs(book, module: str) -> None:
    need(book.sandbox.report("python3", "-c", f"import {module}")["exit_code"] == 0, f"the system's {module}")


@pytest.mark.parametrize(
    ("code", "text"),
    [
        ("x = 6\nx * 7", "42"),
        ("'é😀\\u2028'", "'é😀\\u2028'"),
        ("x = 1", None),
        ("None", None),
        ("6 * 7;", None),
        ("", None),
        ("# only a comment", None),
        ("if True:\r\n    x = 2\r\nx\r\n", "2"),
        ("    x = 3\n    x", "3"),
        ("import asyncio\nawait asyncio.sleep(0.01, 'slept')", "'slept'"),
        ("import asyncio\nasyncio.run(asyncio.sleep(0, 5))", "5"),
        ("text = '''\n!ls\n%cd\n'''\n!true\ntext", "'\\n!ls\\n%cd\\n'"),
        ("(7\n% 4)", "3"),
        ("def f(x: int): pass\nf.__annotations__", "{'x': <class 'int'>}"),
        ("class A: pass\nimport pickle\ntype(pickle.loads(pickle.dumps(A()))).__module__", "'__main__'"),
        ("def f(x): return -x\nimport multiprocessing as m\nm.Pool(2).map(f, [1, 2])", "[-1, -2]"),
        ("import os\n[name for name in os.environ if 'ARENITE' in name]", "[]"),
    ],
)
def test_the_last_expression_is_the_result(book, code, text):
    assert book.text(code) == text


def test_state_lasts_also_past_an_error(book):
    book.text("import asyncio\nx = 1\ndef f(): return 1 / (x - 1)\ntask = None")
    failed = book.run("x = 1; y = 5; print('before')\nf()")
    assert (failed.status, failed.stdout, failed.events[0]["execution_count"]) == ("failed", "before\n", 2)
    assert (failed.error["name"], failed.error["value"]) == ("ZeroDivisionError", "division by zero")
    assert "def f(): return 1 / (x - 1)" in failed.error["traceback"]
    assert "arenite" not in failed.error["traceback"]
    book.text(
        "async def begin():\n    return asyncio.ensure_future(asyncio.sleep(0.05, y))\ntask = await begin()"
    )
    assert (book.text("await task"), book.text("_ + 1")) == ("5", "6")


@pytest.mark.parametrize(
    ("code", "name"),
    [
        ("def (", "SyntaxError"),
        ("import sys; sys.exit(3)", "SystemExit"),
        ("input()", "EOFError"),
        ("%nonsense", "UsageError"),
        ("%%nonsense\n1", "UsageError"),
        ("%%bash\nexit 4", "CalledProcessError"),
        ("raise ValueError('\\ud800')", "ValueError"),
        ("class A:\n    def __repr__(self): raise KeyError\nA()", "KeyError"),
        ("class E(Exception):\n    def __str__(self): raise KeyError\nraise E", "E"),
        ("def f(): f()\nf()", "RecursionError"),
    ],
)
def test_an_error_costs_no_state(book, code, name):
    book.text("kept = 1")
    answer = book.run(code)
    assert (answer.status, answer.error["name"], book.text("kept")) == ("failed", name, "1")


def test_output_of_python_children_and_c_is_in_order_with_what_is_shown(book):
    code = """
import ctypes, os, sys
for number in range(50):
    print("python", number)
    display(number)
    os.system(f"echo child {number}")
    ctypes.CDLL(None).printf(b"c %d\\n", number)
print("x" * 300_000)
display("last")
print("trouble", file=sys.stderr)
"""
    answer = book.run(code)
    seen = "".join(
        event.get("text") or f"<{event['formats']['text/plain']}>"
        for event in answer.events
        if event["type"] in ("stdout", "result")
    )
    expected = (
        "".join(f"python {n}\n<{n}>child {n}\nc {n}\n" for n in range(50)) + "x" * 300_000 + "\n<'last'>"
    )
    assert (seen == expected, answer.stderr, answer.main) == (True, "trouble\n", None)


def test_output_is_text_whatever_the_bytes(book):
    answer = book.run("import os; print('é' * 200_000); os.write(1, b'\\xff{\"end\":1}\\n\\xe2\\x82');")
    assert (answer.stdout == "é" * 200_000 + '\n\ufffd{"end":1}\n\ufffd', answer.status) == (
        True,
        "completed",
    )


def test_a_child_that_falls_off_the_cell_does_not_answer(book):
    assert book.text("import os\npid = os.fork()\nif pid: os.waitpid(pid, 0)\npid > 0") == "True"
    assert book.text("pid > 0") == "True"


def test_commands_and_magics(book):
    code = """
name = "a b"
for n in range(2):
    !echo "{name}" $n '{{}}' ${GIVEN} \\
        continued
lines = !printf 'x\\ny\\n'; exit 3
%env MADE=yes
%matplotlib inline
!mkdir sub
%cd sub
!echo it\\'s $MADE
lines, _exit_code
"""
    answer = book.run(code.replace("lines, _exit_code", "lines"))
    printed = [f"a b {n} {{}} at creation continued" for n in range(2)] + [f"{HOME}/sub", "it's yes"]
    assert (answer.stdout.splitlines(), answer.main["application/json"]) == (printed, ["x", "y"]), answer
    book.text("%%writefile mine.py\nVALUE = 7")
    assert book.text("%%time\nimport mine\nmine.VALUE") == "7"
    assert book.run("%%bash\necho one\necho two").stdout == "one\ntwo\n"


def test_pip_installs_a_package_that_the_next_line_imports(book):
    wheel = io.BytesIO()
    with zipfile.ZipFile(wheel, "w") as archive:
        archive.writestr("tiny.py", "NAME = 'tiny'")
        archive.writestr("tiny-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: tiny\nVersion: 1\n")
        archive.writestr(
            "tiny-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
        )
        archive.writestr("tiny-1.dist-info/RECORD", "")
    book.text(f"open('tiny-1-py3-none-any.whl', 'wb').write({wheel.getvalue()!r})")
    assert book.text("%pip install --no-index tiny-1-py3-none-any.whl\nimport tiny\ntiny.NAME") == "'tiny'"


def test_every_form_comes_back_and_a_broken_one_is_left_out(book):
    code = """
class Rich:
    def __repr__(self): return "rich"
    def _repr_html_(self): return "<b>x</b>"
    def _repr_markdown_(self): return None
    def _repr_png_(self): return b"\\x89PNG", {"width": 1}
    def _repr_json_(self): return {"a": float("nan"), 2: (1, 2)}
    def _repr_latex_(self): raise ValueError
    def _repr_svg_(self): return "x" * (30 << 20)
    def _repr_mimebundle_(self, include=None, exclude=None): return {"text/csv": "a,b"}
loop = []
loop.append(loop)
display(Rich, loop)
display({"text/html": "raw"}, raw=True)
Rich()
"""
    answer = book.run(code)
    forms = {"text/html": "<b>x</b>", "image/png": "iVBORw==", "application/json": {"a": None, "2": [1, 2]}}
    assert answer.main == {"text/plain": "rich", "text/csv": "a,b", **forms}
    assert [sorted(forms) for forms in answer.shown] == [["text/plain"]] * 2 + [["text/html"]]
    assert "_repr_latex_ failed with ValueError" in answer.stderr
    assert "image/svg+xml was left out" in answer.stderr


def test_a_frame_with_dates_and_infinities_is_valid_json(book):
    needs(book, "pandas")
    code = """
import pandas
pandas.DataFrame({"when": pandas.to_datetime(["2020-01-02", None]), 3: [float("inf"), 1.5], "n": [1, 2]})
"""
    forms = book.run(code).main
    assert forms[TABLE] == {"when": ["2020-01-02T00:00:00", None], "3": [None, 1.5], "n": [1, 2]}
    assert book.run("pandas.DataFrame([[1, 2]], columns=['a', 'a'])").main[TABLE] == {"a": [1], "a.1": [2]}
    times = book.run("import numpy; [numpy.datetime64('2024-01-01', 'ns')]").main["application/json"]
    assert times == ["2024-01-01T00:00:00"]
    assert "<table" in forms["text/html"] and "inf" in forms["text/plain"]


def test_each_figure_and_picture_comes_once(book):
    needs(book, "matplotlib")

    def pictures(code: str) -> tuple[int, bool]:
        answer = book.run(code)
        assert (answer.status, answer.stderr) == ("completed", ""), answer
        drawn = [forms["image/png"] for forms in [*answer.shown, answer.main or {}] if "image/png" in forms]
        assert all(base64.b64decode(picture).startswith(PNG) for picture in drawn)
        return len(drawn), "image/png" in (answer.main or {})

    assert pictures("import matplotlib.pyplot as plt\nplt.plot([1]); plt.show(); plt.plot([2]);") == (
        2,
        False,
    )
    assert pictures("figure, axes = plt.subplots()\nfigure") == (1, True)
    assert pictures("pass") == (0, False)
    assert pictures("from PIL import Image\nimage = Image.new('RGB', (2, 2))\nimage.show()\nimage") == (
        2,
        True,
    )
