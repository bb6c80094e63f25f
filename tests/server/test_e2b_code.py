"""The code interpreter, as E2B's SDK for it sees it. tests/interpreter has the languages in depth."""

import asyncio
import base64

import pytest
from e2b import NotFoundException, SandboxException, TimeoutException
from e2b_code_interpreter import AsyncSandbox, Sandbox

from harness import Ability, need
from harness.cells import need_r
from harness.e2b_sdk import HOME, until

RICH = """
class Rich:
    def _repr_html_(self): return "<b>a</b>"
    def _repr_markdown_(self): return "**a**"
    def _repr_svg_(self): return "<svg/>"
    def _repr_latex_(self): return "$a$"
    def _repr_png_(self): return b"\\x89PNG"
display(Rich())
{"a": [1, None]}
"""


@pytest.fixture
def book(e2b) -> Sandbox:
    return e2b.create(kind=Sandbox, envs={"GIVEN": "at create"})


def printed(book: Sandbox, code: str, **options) -> str:
    execution = book.run_code(code, **options)
    assert execution.error is None, execution
    return "".join(execution.logs.stdout)


@pytest.mark.every_backend
def test_state_persists_and_the_last_expression_is_the_result(e2b, book):
    first, second = book.run_code("import os; x = 6"), book.run_code("x * 7")
    assert (first.results, first.execution_count, second.text, second.execution_count) == ([], 1, "42", 2)
    assert book.run_code("'a\u2028é'[::2]").text == "aé"
    book.files.write("a", "a file")
    assert printed(book, "print(open('a').read(), os.environ['HOME'], '\u2028')") == f"a file {HOME} \u2028\n"
    assert book.run_code("os.getuid() == 0").text == str(e2b.server.host.can(Ability.MANY_IDS))


def test_output_results_and_errors_reach_their_callbacks(book):
    out, err, shown, errors = [], [], [], []
    code = "import sys\nprint('a')\n!echo b\nprint('c', file=sys.stderr)\ndisplay(1)\n1 / 0"
    done = book.run_code(
        code, on_stdout=out.append, on_stderr=err.append, on_result=shown.append, on_error=errors.append
    )
    assert ("".join(map(str, out)), "".join(map(str, err)), done.text) == ("a\nb\n", "c\n", None)
    assert out[0].timestamp and [(result.text, result.is_main_result) for result in shown] == [("1", False)]
    assert errors == [done.error] and done.error.name == "ZeroDivisionError"
    assert done.error.value == "division by zero" and "1 / 0" in done.error.traceback


def test_rich_results_have_each_form(book):
    rich, main = book.run_code(RICH).results
    assert (rich.html, rich.markdown, rich.svg, rich.latex) == ("<b>a</b>", "**a**", "<svg/>", "$a$")
    assert (base64.b64decode(rich.png), main.json, main.is_main_result) == (
        b"\x89PNG",
        {"a": [1, None]},
        True,
    )


def test_a_dataframe_with_dates_and_infinities_comes_as_data(book):
    need(not book.run_code("import pandas").error, "the system's pandas")
    code = "pandas.DataFrame({'when': pandas.to_datetime(['2020-01-02', None]), 'n': [float('inf'), 1.5]})"
    (frame,) = book.run_code(code).results
    assert frame.data["n"] == [None, 1.5] and "<table" in frame.html and "2020-01-02" in frame.text


def test_large_code_and_large_results_pass(book):
    done = book.run_code(f"a = '{'é' * (2 << 20)}'; print(a); [a]")
    assert ("".join(done.logs.stdout).count("é"), len(done.results[0].json[0])) == (2 << 20, 2 << 20)


@pytest.mark.parametrize(
    ("language", "code"),
    [
        ("python", "import os; print(os.environ['GIVEN'])"),
        ("js", "console.log(process.env.GIVEN)"),
        ("bash", "echo $GIVEN"),
    ],
)
def test_a_cells_variables_last_for_that_cell(book, language, code):
    need(language != "js" or "node")
    assert printed(book, code, language=language, envs={"GIVEN": "for one"}) == "for one\n"
    assert printed(book, code, language=language) == "at create\n"


def test_other_languages_are_refused_by_name(book):
    for call in (lambda: book.run_code("1", language="java"), lambda: book.create_code_context(None, "java")):
        with pytest.raises(SandboxException, match=r"^400 .*java\b"):
            call()


def test_r_runs_in_its_jupyter_kernel(book):
    need_r()
    done = book.run_code('print(Sys.getenv("GIVEN")); plot(1:3)', language="r", envs={"GIVEN": "for one"})
    assert (done.logs.stdout, done.error) == (['[1] "for one"\n'], None)
    assert base64.b64decode(done.results[0].png).startswith(b"\x89PNG")
    assert "boom" in book.run_code('stop("boom")', language="r").error.value
    assert [context.language for context in book.list_code_contexts()] == ["python", "javascript", "r"]


def test_a_new_sandbox_lists_its_default_contexts(book):
    python, javascript = book.list_code_contexts()
    assert (python.language, python.cwd, javascript.language) == ("python", HOME, "javascript")
    book.run_code("x = 42", context=python)
    assert book.run_code("x", language="").text == "42"
    assert book.list_code_contexts() == [python, javascript]
    book.restart_code_context("default")
    assert book.run_code("x").error.name == "NameError"


def test_a_raw_bundle_gives_just_its_own_forms(book):
    (result,) = book.run_code("display({'text/latex': '$a$'}, raw=True)").results
    assert (result.formats(), result.text, result.extra) == (["latex"], None, {})


def test_a_figure_has_its_chart(book):
    need(not book.run_code("import matplotlib.pyplot as plt").error, "the system's matplotlib")
    code = "plt.plot([1, 2], [3, 4], label='a'); plt.title('T'); plt.xlabel('Time (s)'); plt.show()"
    (figure,) = book.run_code(code).results
    chart = figure.chart
    assert (chart.type, chart.title, chart.x_label, chart.x_unit) == ("line", "T", "Time (s)", "s")
    assert [(line.label, line.points) for line in chart.elements] == [("a", [(1, 3), (2, 4)])]
    assert figure.formats() == ["text", "png", "chart"]


def test_contexts_are_apart_and_can_be_restarted_and_removed(book):
    own, shell = book.create_code_context(cwd="/tmp"), book.create_code_context(language="bash")
    assert (own.language, own.cwd, shell.language, shell.cwd) == ("python", "/tmp", "bash", HOME)
    assert book.run_code("import os; os.getcwd()", context=own).text == "/tmp"
    assert book.run_code("os").error.name == "NameError"
    book.restart_code_context(own)
    assert book.run_code("os", context=own).error.name == "NameError"
    book.remove_code_context(own)
    listed = book.list_code_contexts()
    assert shell in listed and own not in listed
    for call in (book.remove_code_context, book.restart_code_context, lambda c: book.run_code("", context=c)):
        with pytest.raises(NotFoundException):
            call(own)


def test_every_execution_has_one_final_answer(book):
    book.run_code("import os, time; x = 42")
    with pytest.raises(TimeoutException):
        book.run_code("time.sleep(300)", timeout=0.5)
    assert book.run_code("x").text == "42"
    assert book.run_code("os._exit(1)").error
    with pytest.raises(TimeoutException):
        book.run_code("sum(range(10**13))", timeout=0.5)
    assert book.run_code("6 * 7").text == "42"


def test_a_pause_keeps_the_state(book):
    book.run_code("x = 42")
    book.pause()
    with pytest.raises(TimeoutException, match="was not found"):
        book.run_code("x")
    assert Sandbox.connect(book.sandbox_id).run_code("x").text == "42"


def test_the_async_sdk_streams_a_cell_queues_others_and_learns_of_a_kill(e2b):
    async def main():
        sbx, lines = await e2b.create(kind=AsyncSandbox), []
        code = "import os, time; print('a'); n = 0\nwhile not os.path.exists('go'): time.sleep(0.01)"
        first = asyncio.create_task(sbx.run_code(code, on_stdout=lines.append))
        await until(lambda: lines)
        queued = asyncio.gather(*(sbx.run_code("n += 1; n") for _ in range(5)))
        await sbx.files.write("go", "")
        assert (await first).error is None and sorted(done.text for done in await queued) == list("12345")
        lines.clear()
        cut = asyncio.create_task(sbx.run_code("print('b'); time.sleep(300)", on_stdout=lines.append))
        await until(lambda: lines)
        await sbx.kill()
        with pytest.raises(TimeoutException, match="was killed"):
            await cut

    asyncio.run(main())
