"""The same cells on a real ipykernel, on Arenite with IPython, and on Arenite without it.

Each difference that the comparison allows is in docs/python-cells.md.
"""

import json
import re
from pathlib import Path
from typing import Any

import pytest

from harness.cells import Answer, Notebook
from harness.notebook_python import WITHOUT_IPYTHON, notebook

HERE = Path(__file__).parent
_, *PIECES = re.split(r"^----(.*)\n", (HERE / "notebook_cells.txt").read_text(), flags=re.M)
CELLS = [(word.strip(), code.rstrip("\n")) for word, code in zip(PIECES[::2], PIECES[1::2], strict=True)]

# Colours, a terminal's line ends, addresses, and the names of cells as files.
VARYING = {
    r"\x1b\[[\d;]*m|\r(?=\n)": "",
    r"0x[0-9a-f]{6,}": "ADDRESS",
    r"/tmp/ipykernel_\d+/\d+\.py|(/tmp/ours/)?<ipython-input-[\w-]+>|<cell \d+>|\d+\.py(?=, line)": "CELL",
    r"/tmp/(ours|theirs)": "FOLDER",
}


def steady(text: str) -> str:
    for pattern, replacement in VARYING.items():
        text = re.sub(pattern, replacement, text)
    return text


class Outcome:
    """What a user sees of one cell."""

    def __init__(self) -> None:
        self.shown: list[Any] = []
        self.stderr = ""
        self.error: dict[str, str] | None = None

    def add_output(self, stream: str, text: str) -> None:
        if stream == "stderr":
            self.stderr += text
        elif self.shown and isinstance(self.shown[-1], str):
            self.shown[-1] += text
        else:
            self.shown.append(text)

    def add_result(self, kind: str, formats: dict[str, Any], display_id: str | None = None) -> None:
        kept = {}
        for name, content in formats.items():
            is_list_or_dict = name == "application/json" and formats["text/plain"][0] != "<"
            if not is_list_or_dict and not name.startswith("application/vnd.arenite."):
                kept[name] = steady(content).rstrip("\n") if isinstance(content, str) else content
        self.shown.append({"kind": kind, "display_id": display_id, **kept})

    def view(self, with_traceback: bool, with_text: bool = True) -> dict[str, Any]:
        shown = []
        for item in self.shown:
            if isinstance(item, str):
                shown.append(steady(item))
            else:
                shown.append({name: it for name, it in item.items() if with_text or name != "text/plain"})
        fields = ["name", "value", "traceback"] if with_traceback else ["name", "value"]
        error = self.error and {name: steady(self.error[name]) for name in fields}
        if error and with_traceback:
            # IPython quotes a failing line's neighbours by other rules if the cell's name looks like a path.
            error["traceback"] = " ".join(re.sub(r"(?m)^ +\d+ .*", "", error["traceback"]).split())
        return {"shown": shown, "stderr": steady(self.stderr), "error": error}


def of_kernel(messages: list[tuple[str, dict[str, Any]]]) -> Outcome:
    outcome = Outcome()
    for kind, content in messages:
        if kind == "stream":
            outcome.add_output(content["name"], content["text"])
        elif kind in ("execute_result", "display_data", "update_display_data"):
            outcome.add_result(kind, content["data"], content.get("transient", {}).get("display_id"))
        elif kind == "clear_output":
            outcome.shown.append({"kind": kind, "wait": content["wait"]})
        elif kind == "error":
            traceback = "\n".join(content["traceback"])
            outcome.error = {"name": content["ename"], "value": content["evalue"], "traceback": traceback}
        elif kind == "execute_reply":
            for page in content.get("payload", []):
                outcome.add_result("display_data", page["data"])
    return outcome


def of_arenite(answer: Answer) -> Outcome:
    outcome = Outcome()
    outcome.error = answer.error
    for event in answer.events:
        if event["type"] in ("stdout", "stderr"):
            outcome.add_output(event["type"], event["text"])
        elif event["type"] == "result":
            kind = "update_display_data" if event.get("is_update") else "display_data"
            kind = "execute_result" if event["is_main"] else kind
            outcome.add_result(kind, event["formats"], event.get("display_id"))
        elif event["type"] == "clear":
            outcome.shown.append({"kind": "clear_output", "wait": event["wait"]})
    return outcome


def run_in_kernel(book: Notebook) -> list[Outcome]:
    book.sandbox.output("mkdir /tmp/theirs")
    program = ["python3", "-c", (HERE / "reference_kernel.py").read_text(), "/tmp/theirs"]
    cells = json.dumps([code for _, code in CELLS])
    printed = book.server.output("exec", "-i", book.sandbox.name, "--", *program, input=cells)
    return [of_kernel(messages) for messages in json.loads(printed)]


def run_in_arenite(book: Notebook, cells: list[str]) -> list[Outcome]:
    book.sandbox.output("mkdir /tmp/ours")
    context = book.context(cwd="/tmp/ours")
    return [of_arenite(book.run(code, context_id=context, clear_events=True)) for code in cells]


@pytest.mark.long
def test_cells_give_what_ipykernel_gives(server):
    with notebook(server) as book:
        expected = run_in_kernel(book)
        with_ipython = run_in_arenite(book, [code for _, code in CELLS])
    with notebook(server, WITHOUT_IPYTHON) as book:
        without = run_in_arenite(book, ["" if word == "other" else code for word, code in CELLS])

    assert len(CELLS) >= 150 and sum(bool(it.shown or it.error) for it in expected) >= 150
    differences = []
    for (word, code), theirs, ours, plain in zip(CELLS, expected, with_ipython, without, strict=True):
        pairs = {"with IPython": (theirs.view(True), ours.view(True))}
        if word == "needs-ipython":
            said = plain.error["value"] if plain.error else plain.stderr
            pairs["without"] = ("needs IPython", "needs IPython" if "%pip install ipython" in said else said)
        elif word != "other":
            pairs["without"] = (theirs.view(False, word != "layout"), plain.view(False, word != "layout"))
        for name, (wanted, got) in pairs.items():
            if wanted != got:
                differences.append(f"{code}\n  ipykernel: {wanted!r:.1500}\n  {name}: {got!r:.1500}")
    assert not differences, "\n\n".join(differences)
