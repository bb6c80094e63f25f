"""Cells, their results in a notebook, and forks that keep their variables."""

from html.parser import HTMLParser

import pytest

import arenite
from arenite import Sandbox

PNG = "iVBORw0KGgo="


def test_forks_go_on_from_a_cell(client):
    with Sandbox.create(memory="256M") as box:
        box.files.write("n", "6")
        assert box.exec("cat n").stdout == "6"
        assert box.run_code("x = 6").text is None
        with box.fork(2) as forks:
            assert [fork.run_code("x * 7").text for fork in forks] == ["42", "42"]
        (kept,) = box.fork()
    assert [found.name for found in client.sandboxes.list()] == [kept.name]


def test_a_cell_has_its_output_and_its_error(box):
    seen = []
    cell = box.run_code("import os; print(os.environ['A']); 1 / 0", env={"A": "a"}, on_output=seen.append)
    assert (cell.stdout, cell.error.name, cell.ok, cell.execution_count) == (
        "a\n",
        "ZeroDivisionError",
        False,
        1,
    )
    assert "".join(map(str, seen)) == "a\n"
    with pytest.raises(arenite.CellError, match="NameError"):
        box.run_code("nothing", check=True)
    with pytest.raises(arenite.CellTimeoutError) as late:
        box.run_code("kept = 1\nwhile True: pass", timeout=0.2, interrupt_grace=60)
    assert not late.value.cell.restarted
    cut = box.run_code("for _ in range(99): print('a' * 99)\n7", max_output="1K")
    assert (cut.truncated, cut.text) == (True, "7") and len(cut.stdout) < 1024
    with box.create_context("bash", cwd="/tmp") as context:
        assert context.run_code("pwd").stdout == "/tmp\n"
    assert [context.language for context in box.contexts()] == ["python"]


class Tags(HTMLParser):
    def __init__(self, page: str):
        super().__init__()
        self.found = []
        self.feed(page)

    def handle_starttag(self, tag, attributes):
        self.found.append((tag, dict(attributes)))


def test_a_notebook_shows_rich_results_but_runs_none_of_their_scripts(box):
    table = '<table>"></iframe><script>steal()</script>'
    formats = [
        {"text/html": table, "application/javascript": "steal()", "text/markdown": table},
        {"image/png": PNG},
        {"image/svg+xml": "<svg onload='steal()'/>"},
    ]
    cell = box.run_code(
        f"""
class Rich:
    def __init__(self, formats): self.formats = formats
    def _repr_mimebundle_(self, **_): return self.formats
print("<script>steal()</script>")
for formats in {formats!r}: display(Rich(formats))""",
        check=True,
    )
    assert (cell.displays[0].html, cell.displays[1].png[:4]) == (table, b"\x89PNG")
    bundle = cell._repr_mimebundle_(include=None, exclude=None)
    tags = Tags(bundle["text/html"]).found
    assert ([tag for tag, _ in tags], set(bundle)) == (
        ["pre", "iframe", "img", "img"],
        {"text/html", "text/plain"},
    )
    assert tags[1][1]["sandbox"] == "" and tags[1][1]["srcdoc"].endswith(table)
    assert cell.displays[1]._repr_mimebundle_()["image/png"] == PNG
    assert set(cell.displays[0]._repr_mimebundle_()) == {"text/html", "text/plain"}
    forged = arenite.Display({"image/png": '"><script>steal()</script>'})._repr_mimebundle_()
    assert [tag for tag, _ in Tags(forged["text/html"]).found] == ["pre"]


def test_updates_and_clears_are_applied_as_in_a_notebook():
    from arenite._sync.cells import _Transcript

    def result(text, **more):
        return {
            "type": "result",
            "is_main": False,
            "formats": {"text/plain": text},
            "display_id": "d",
            **more,
        }

    transcript = _Transcript(10_000)
    for event in [{"type": "stdout", "text": "old"}, {"type": "clear", "wait": True}]:
        transcript.add(event)
    assert transcript.cell.stdout == "old"
    for event in [result("1%"), {"type": "stdout", "text": "new"}, result("99%", is_update=True)]:
        transcript.add(event)
    assert list(map(str, transcript.cell.outputs)) == ["99%", "new"]
