"""JavaScript and TypeScript cells: what Node gives for the same code, and what only a notebook has."""

import json
import re
import shlex
import subprocess
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import pytest

from harness import need
from harness.cell_cases import MODULES, read_cases
from harness.cells import Answer, Notebook, until_output
from harness.disks import Sandbox
from harness.server import Server

HERE = Path(__file__).parent
CASES = read_cases(HERE / "javascript_cases.js")
TYPESCRIPT_CASES = read_cases(HERE / "typescript_cases.ts")

Run = Callable[..., Answer]


@pytest.fixture(scope="module")
def shared(server: Server) -> Iterator[Notebook]:
    """The cases share its contexts, so they also declare each other's names again."""
    need("node")
    sandbox = Sandbox.create(server, "--net", "none")
    sandbox.output(
        "\n".join(
            f"mkdir -p {Path(name).parent}; printf %s {shlex.quote(text)} > {name}"
            for name, text in MODULES.items()
        )
    )
    yield Notebook(sandbox)
    sandbox.do("rm")


@pytest.fixture
def js(shared: Notebook) -> Iterator[Run]:
    """A context of its own."""
    context = shared.context(language="javascript")
    yield lambda code, **fields: shared.run(code, context_id=context, **fields)
    shared.server.json("DELETE", f"{shared.route}/contexts/{context}")


@pytest.fixture(scope="module")
def folder(tmp_path_factory: pytest.TempPathFactory) -> Path:
    made = tmp_path_factory.mktemp("node")
    for name, text in MODULES.items():
        (made / name).parent.mkdir(parents=True, exist_ok=True)
        (made / name).write_text(text)
    return made


def value(answer: Answer) -> str | None:
    assert answer.status == "completed", answer
    return answer.main and answer.main["text/plain"]


def place(answer: Answer) -> tuple[int, int]:
    """The line and column of the innermost frame in a cell."""
    line, column = re.findall(r"cell-\d+:(\d+):(\d+)", answer.error["traceback"])[0]
    return int(line), int(column)


def without_warnings(stderr: str) -> str:
    """Node gives each once in a process, and with its pid."""
    return re.sub(r"^\((node:\d+\) ExperimentalWarning|Use `node --trace).*\n", "", stderr, flags=re.M)


def on_node(folder: Path, cells: list[str], is_module: bool) -> dict[str, Any]:
    if is_module:
        *lines, last = "\n".join(cells).split("\n")
        file, text = folder / "case.mjs", "\n".join([*lines, f"export const theValue = {last}"])
    else:
        file, text = folder / "case.js", "\n;".join(cells)
    file.write_text(text)
    argv = [need("node"), HERE / "node_reference.cjs", file, folder / "outcome"]
    done = subprocess.run(argv, cwd=folder, env={}, capture_output=True, text=True, check=True)
    outcome = json.loads((folder / "outcome").read_text())
    return {**outcome, "stdout": done.stdout, "stderr": without_warnings(done.stderr)}


@pytest.mark.parametrize("name", CASES)
def test_a_cell_gives_what_node_gives(shared, folder, name):
    *earlier, last = answers = [shared.run(cell, language="javascript") for cell in CASES[name]]
    assert [answer.error for answer in earlier] == [None] * len(earlier)
    ours: dict[str, Any] = {
        "stdout": "".join(answer.stdout for answer in answers),
        "stderr": without_warnings("".join(answer.stderr for answer in answers)),
    }
    if last.error:
        ours["error"] = [last.error["name"], last.error["value"], place(last)[0]]
    else:
        ours["value"] = value(last)
    assert ours == on_node(folder, CASES[name], name.startswith("module"))


def test_any_declaration_replaces_any_other(js):
    forms = {
        "let N = 1": "1",
        "const N = 2": "2",
        "var N = 3": "3",
        "class N {}": "[class N]",
        "function N() {}": "[Function: N]",
        "import { sep as N } from 'path'": "'/'",
    }
    # Node has a global of the second name, and `node -e` of the third.
    for name in ("fresh", "URL", "events"):
        for first in forms:
            js(f"function read() {{ return {name} }}; {first.replace('N', name)}")
            for second, shown in forms.items():
                js(first.replace("N", name))
                assert value(js(f"{second.replace('N', name)}; read()")) == shown.replace("N", name)


def test_a_declaration_that_fails_leaves_the_name_as_it_was(js):
    js("const kept = 1")
    assert js("let kept = null.x, never = 2").error["name"] == "TypeError"
    assert js("import kept from 'no-such-package'").error["value"].startswith("Cannot find package")
    assert value(js("[kept, typeof never]")) == "[ 1, 'undefined' ]"
    assert js("kept = 2").error["value"] == "Assignment to constant variable."
    assert value(js("const kept = kept + 1, never = 3; kept + never")) == "5"
    assert js("let twice; let twice").error["value"] == "Identifier 'twice' has already been declared"


def test_a_cell_is_the_main_module(js):
    guards = "[require.main === module, process.argv[1] === fileURLToPath(import.meta.url), import.meta.main]"
    assert value(js(f"import {{ fileURLToPath }} from 'url'; {guards}")) == "[ true, true, true ]"


def test_the_last_value_may_be_an_object_or_a_promise(js):
    assert [value(js(code)) for code in ("{ a: 1, b: 2 }", "{ let a = 3; a }")] == ["{ a: 1, b: 2 }", "3"]
    assert value(js("new Promise((done) => setTimeout(done, 1, 4))")) == "4"
    assert value(js("export default 5")) == "5"


def test_a_result_that_json_cannot_carry_still_comes_as_text(js):
    assert js("({ '\\ud800': '\\\\ud800\\udc00' })").main["application/json"] == {"\ufffd": "\\ud800\ufffd"}
    assert js("let deep = []; for (let i = 0; i < 200; i++) deep = [deep]; deep").main.keys() == {
        "text/plain"
    }
    assert (
        js("throw new Error('x'.repeat(5 << 20))").error["value"].endswith("x\n... 1048576 more characters")
    )


def test_a_traceback_has_the_cells_own_lines_and_columns_and_no_others(js):
    js("import os from 'os'; export function f() { const a = 1; return a.b.c }")
    answer = js("import {\n  sep } from 'path'; const x = await 1, y = f()")
    assert answer.error["traceback"].splitlines()[1:] == ["    at f (cell-1:1:68)", "    at cell-2:2:45"]
    assert js("1\nlet a = ;").error["traceback"].startswith("cell-3:2\nlet a = ;\n        ^\n")
    assert place(js("1\nconst pattern = /(/")) == (2, 17)
    assert place(js("\nimport 'no-such-package'")) == (2, 1)


def test_the_driver_survives_what_a_cell_does_to_its_surroundings(js):
    js("const kept = [1]")
    for damage in [
        "function process(x) {}; class Buffer {}; let console, require, globalThis, undefined",
        "global.process.chdir('/'); global.process.removeAllListeners(); global.process.stdout.write = null",
        "global.process.stderr.destroy(); global.process.env = null; global.process.exit = null",
        "Error.prepareStackTrace = () => { throw 1 }; Error.stackTraceLimit = 0",
        "Promise.prototype.then = Array.prototype.map = Array.prototype.push = String.prototype.slice = null",
        "Array.prototype[Symbol.iterator] = RegExp.prototype.exec = Function.prototype.call = null",
        "Object.prototype.then = () => {}; Object.prototype.get = 1; JSON.stringify = null",
        "JSON = Promise = Symbol = Map = eval = setTimeout = setImmediate = null",
        "global.Buffer = global.process = null",
        "void Object.freeze(global)",
    ]:
        assert js(damage).status == "completed", damage
        assert value(js("let sum = await 41; sum + kept[0]", envs={"A": "b"})) == "42", damage
        assert js("null.x").error["name"] == "TypeError", damage
    assert js("throw new Proxy({}, { get() { throw 1 } })").status == "failed"


def test_an_error_in_a_callback_is_printed_and_costs_nothing(js, shared):
    answer = js("const kept = 1; Promise.reject(new Error('unhandled')); 2")
    assert (value(answer), answer.stderr.splitlines()[0]) == ("2", "Uncaught Error: unhandled")
    js("""const timer = setInterval(() => {
      if (!fs.existsSync("/tmp/go")) return
      clearInterval(timer); setImmediate(() => fs.writeFileSync("/tmp/thrown", "")); throw new Error("late")
    }, 5)""")
    shared.sandbox.output("touch /tmp/go; until [ -e /tmp/thrown ]; do sleep 0.01; done")
    answer = js("kept")
    assert (value(answer), answer.stderr.splitlines()[0]) == ("1", "Uncaught, before this cell: Error: late")


def test_a_package_that_was_missing_is_found_once_it_is_there(js):
    assert [js(code).status for code in ("require('late')", "import 'late'")] == ["failed", "failed"]
    js("""fs.mkdirSync("node_modules/late"); fs.writeFileSync("node_modules/late/start.js", "exports.a = 1")
    fs.writeFileSync("node_modules/late/package.json", '{"main": "start.js"}')""")
    assert value(js("import { a } from 'late'; [a, require('late').a]")) == "[ 1, 1 ]"


@pytest.mark.parametrize(
    "busy",
    [
        "console.log(1); for (;;);",
        "for (;;) console.log(1)",
        "await 0; console.log(1); for (;;) display(0)",
        "console.log(1); for (;;) await 0",
        "await new Promise(() => global.setTimeout(() => { console.log(1); /(a+)+b/.test('a'.repeat(99)) }))",
    ],
)
def test_a_busy_cell_is_interrupted_and_keeps_the_state(shared, busy):
    shared.run("const beforeTheLoop = 42", language="js")
    with shared.stream(busy, language="js") as events:
        until_output(events)
    assert (
        shared.run("await new Promise(setImmediate); console.log(beforeTheLoop)", language="js").stdout
        == "42\n"
    )


@pytest.mark.parametrize(
    "wait", ["steps.push(await gate)", "for await (const step of [gate]) steps.push(step)"]
)
def test_an_interrupted_cell_does_not_go_on_when_its_promise_settles(shared, wait):
    code = f"""let release; const steps = [], gate = new Promise((done) => release = done); console.log(1)
    try {{ {wait} }} catch {{ steps.push("catch") }} finally {{ steps.push("finally") }}"""
    with shared.stream(code, language="js") as events:
        until_output(events)
    assert shared.text("release(); await new Promise(setImmediate); steps", language="js") == "[ 'finally' ]"


@pytest.mark.parametrize("name", TYPESCRIPT_CASES)
def test_a_typescript_cell_has_its_value(shared, name):
    values = [shared.text(cell, language="typescript") for cell in TYPESCRIPT_CASES[name]]
    assert values[-1] == TYPESCRIPT_CASES[name][-1].split("// => ")[1]


def test_typescript_keeps_an_unused_import_and_replaces_an_enum(shared):
    shared.text("import { basename } from 'path'; import * as os from 'os'; enum E { A }", language="ts")
    shown = shared.text("enum E { B = 'b' }; [basename('/a'), os.EOL, E]", language="ts")
    assert shown == "[ 'a', '\\n', { B: 'b' } ]"


@pytest.mark.parametrize(
    ("code", "words", "where"),
    [
        ("enum E {\n  A,\n}\ninterface I {\n}\nconst n: number = (null as any).x", "Cannot read", (6, 33)),
        ("type T = 1\nlet é: = 1", "Unexpected token", (2, 8)),
        ("import { absent } from 'path'\nabsent()", "does not provide an export named 'absent'", (1, 1)),
        ("class A {\n  @logged m() {} }", "cannot run decorators", (2, 3)),
        ("namespace N { export let a = 1 }\nnamespace N { a++ }", "write N.a", (2, 15)),
    ],
)
def test_a_typescript_error_names_its_place(shared, code, words, where):
    answer = shared.run(code, language="ts")
    assert words in answer.error["value"] and place(answer) == where, answer


@pytest.mark.one_user
def test_typescript_and_interrupts_work_on_every_back_end_and_leave_no_file(fresh_host):
    need("node")
    with Server(fresh_host) as server:
        book = Notebook(Sandbox.create(server))
        listing = 'ls -A . "${TMPDIR-/tmp}"; ls -A /dev/shm 2> /dev/null | grep -F .arenite- || true'
        before = book.sandbox.output(listing)
        book.text("enum Answer { Is = 42 }", language="ts")
        with book.stream("console.log(1); for (;;);", language="ts") as events:
            until_output(events)
        assert book.text("Answer.Is as number", language="ts") == "42"
        assert book.sandbox.output(listing) == before
