"""Contexts in each language, and that every cell gets one final answer."""

import json
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import REPOSITORY, Ability, Host, Nap, Variant, binary, images, need, wait_for
from harness.basics import SYSTEM_PATH
from harness.box import HOME
from harness.cells import Answer, Notebook, until_output
from harness.disks import Sandbox, error_of
from harness.server import Server

# For each language: keep a value, print it, print a variable, wait, and leave.
WORDS = {
    "python": (
        "x = 41",
        "print(x + 1)",
        "import os; print(os.environ['GIVEN'])",
        "print(1); import time; time.sleep(60)",
        "import os; os._exit(3)",
    ),
    "javascript": (
        "let x = 41",
        "console.log(x + 1)",
        "console.log(process.env.GIVEN)",
        "console.log(1); await new Promise(() => {})",
        "process.exit(3)",
    ),
    "bash": ("declare x=41", "echo $((x + 1))", "printenv GIVEN", "echo 1; sleep 60; echo late", "exit 3"),
}

# An interrupt may come just after its output, before the call that cannot be interrupted has begun.
STUCK = "import signal; signal.signal(signal.SIGINT, signal.SIG_IGN); print(1); sum(range(10**13))"


@pytest.fixture(params=WORDS)
def language(request: pytest.FixtureRequest) -> str:
    need("node" if request.param == "javascript" else "bash")
    return request.param


@pytest.mark.one_user
def test_state_lasts_on_every_back_end(fresh_host):
    with Server(fresh_host) as server:
        book = Notebook(Sandbox.create(server))
        for language, (keep, show, *_) in WORDS.items():
            need("node")
            assert book.run(keep, language=language).status == "completed"
            assert book.run(show, language=language).stdout == "42\n"


def test_a_variable_is_the_sandboxs_unless_one_cell_changes_it(book, language):
    show, odd = WORDS[language][2], "a 'b' \"$c\"\n=é"
    printed = [book.run(show, language=language, envs=envs).stdout for envs in ({}, {"GIVEN": odd}, {})]
    assert printed == ["at creation\n", odd + "\n", "at creation\n"]


def test_a_timeout_interrupts_and_keeps_the_state(book, language):
    keep, show, _, wait, _ = WORDS[language]
    book.run(keep, language=language)
    answer = book.run(wait, language=language, timeout="1s")
    assert (answer.status, answer.stdout, answer.error["name"]) == ("timed_out", "1\n", "TimeoutError")
    assert (answer.events[-1]["restarted"], book.run(show, language=language).stdout) == (False, "42\n")


def test_a_caller_that_hangs_up_interrupts(book, language):
    keep, show, _, wait, _ = WORDS[language]
    book.run(keep, language=language)
    with book.stream(wait, language=language) as events:
        until_output(events)
    assert book.run(show, language=language).stdout == "42\n"


def test_an_interpreter_that_exits_is_an_error_and_the_next_cell_runs(book, language):
    keep, show, *_, leave = WORDS[language]
    answer = book.run(leave, language=language)
    assert (answer.status, answer.events[-1]["restarted"]) == ("failed", True)
    assert "exited with code 3" in answer.error["value"]
    assert book.run(f"{keep}\n{show}", language=language).stdout == "42\n"


def test_a_long_cell_arrives_whole(book, language):
    keep, show, *_ = WORDS[language]
    comment = "//" if language == "javascript" else "#"
    assert book.run(f"{keep}\n{comment} {'é' * 150_000}\n{show}", language=language).stdout == "42\n"


@pytest.mark.parametrize(
    ("language", "code"),
    [("python", "sum(range(10**13))"), ("js", "require('child_process').execSync(`trap '' INT; sleep 60`)")],
)
def test_a_cell_that_cannot_be_interrupted_is_a_timeout_and_a_reported_restart(book, language, code):
    answer = book.run(code, language=language, timeout="0.5s", interrupt_grace="0.5s")
    assert "outlasted the interrupt grace of 500ms" in answer.error["value"]
    assert (answer.error["name"], answer.events[-1]) == (
        "TimeoutError",
        {"type": "end", "status": "timed_out", "restarted": True},
    )
    after = book.run("6*7", language=language)
    assert (after.main["text/plain"], after.events[0]["restarted"]) == ("42", False)


def test_a_long_grace_lets_a_call_that_cannot_be_interrupted_finish():
    deaf = "import signal, time; x = 42; signal.signal(2, signal.SIG_IGN); time.sleep(%s)"
    with Host(Variant.of_caller()) as host:
        host.data_dir.mkdir(0o700, exist_ok=True)
        (host.data_dir / "arenite.toml").write_text('interrupt-grace = "200ms"')
        with Server(host) as server:
            book = Notebook(Sandbox.create(server))
            kept = book.run(deaf % 1, timeout="0.5s", interrupt_grace="60s")
            assert (kept.status, kept.events[-1]["restarted"], book.text("x")) == ("timed_out", False, "42")
            lost = book.run(deaf % 60, timeout="0.5s")
            assert lost.events[-1]["restarted"] and "grace of 200ms" in lost.error["value"]


def test_a_restart_that_nobody_saw_is_told_to_the_next_caller(book):
    with book.stream(STUCK, interrupt_grace="0.5s") as events:
        until_output(events)
    assert [book.run("pass").events[0]["restarted"] for _ in range(2)] == [True, False]
    book.sandbox.output("pkill -KILL python3; while pgrep python3; do sleep 0.01; done")
    after = book.run("6*7")
    assert (after.events[0]["restarted"], after.status) == (True, "completed")


def test_running_out_of_memory_is_named(server):
    need(server.host.can(Ability.LIMITS), "cgroups")
    book = Notebook(Sandbox.create(server, "--memory", "64M"))
    assert book.run("b'x' * (200 << 20)").error["name"] == "MemoryError"
    assert book.text("6*7") == "42"


def test_a_cell_that_floods_the_channel_costs_only_its_context(book):
    answer = book.run("import os\nfor _ in range(64): os.write(3, b'x' * (1 << 20))")
    assert (answer.status, answer.error["value"], book.text("6*7")) == (
        "failed",
        "a result is over 32 MiB",
        "42",
    )


def test_a_timeout_holds_while_nobody_reads(book):
    with book.stream("while True: print('x' * 10_000)", timeout="1s", interrupt_grace="1s") as events:
        next(events)
        assert book.text("6*7") == "42"
        assert list(events)[-1]["status"] == "timed_out"


def test_javascript_has_values_errors_imports_and_declarations_again(book):
    need("node")

    def run(code: str) -> Answer:
        return book.run(code, language="javascript")

    assert run("const a = await Promise.resolve([1, { b: 2 }]); display(10n); a").main[
        "application/json"
    ] == [1, {"b": 2}]
    assert (run("const a = NaN; a").main, run("display('x')").shown) == (
        {"text/plain": "NaN"},
        [{"text/plain": "'x'"}],
    )
    imports = (
        'import os from "os"\nimport { join as j } from "node:path"\nj(os.hostname(), require("path").sep)'
    )
    assert run(imports).main == {"text/plain": "'arenite/'"}
    assert run('(await import("node:path")).sep + " import(x)"').main == {"text/plain": "'/ import(x)'"}
    error = run("function f() { null.x }\nf()").error
    assert (
        error["name"] == "TypeError"
        and "at f (cell-" in error["traceback"]
        and "inspector" not in error["traceback"]
    )
    assert [
        run(code).error["name"] for code in ("let (", "throw 5", "await Promise.reject(new RangeError())")
    ] == ["SyntaxError", "Error", "RangeError"]
    assert run(
        "setTimeout(() => { throw 1 }); await new Promise((done) => setTimeout(done, 50)); a"
    ).main == {"text/plain": "NaN"}


def test_bash_keeps_its_folder_and_functions_and_tells_a_failure(book):
    def run(code: str) -> Answer:
        return book.run(code, language="bash")

    run("cd /tmp; greet() { echo hello $1; }; cat; ls /proc/self/fd")
    assert run("greet $PWD; ls /proc/self/fd | wc -l").stdout == "hello /tmp\n4\n"
    assert [run(code).error["value"] for code in ("false", "if", "no-such-program")] == ["1", "2", "127"]
    assert run("greet again").stdout == "hello again\n"


def test_contexts_are_apart_and_can_be_listed_restarted_and_deleted(book):
    other, nap = book.context(cwd="/tmp"), Nap()
    book.text("x = 'own'")
    book.text(
        f"import os, subprocess; x = os.getcwd(); subprocess.Popen({nap.command.split()})", context_id=other
    )
    assert (book.text("x"), book.text("x", context_id=other)) == ("'own'", "'/tmp'")
    assert book.contexts() == [
        {"id": other, "language": "python", "cwd": "/tmp"},
        {"id": "python", "language": "python", "cwd": HOME},
    ]
    assert json.loads(book.server.output("ps", "--json", book.sandbox.name)) == []
    with book.stream(WORDS["python"][3], context_id=other) as events:
        until_output(events)
        book.server.json("POST", f"{book.route}/contexts/{other}/restart")
        assert list(events)[-1]["status"] == "failed"
    assert (book.run("x", context_id=other).error["name"], nap.count()) == ("NameError", 0)
    book.server.json("DELETE", f"{book.route}/contexts/{other}")
    assert [context["id"] for context in book.contexts()] == ["python"]
    book.sandbox.do("stop")
    assert (book.contexts(), book.run("x").error["name"]) == ([], "NameError")


def test_a_restart_that_meets_a_delete_leaves_no_interpreter(book):
    with ThreadPoolExecutor(4) as pool:
        for _ in range(20):
            route = f"{book.route}/contexts/{book.context()}"
            restarts = [pool.submit(book.server.request, "POST", f"{route}/restart") for _ in range(4)]
            book.server.json("DELETE", route)
            assert {restart.result()[0] for restart in restarts} <= {200, 404}
    assert book.contexts() == []
    wait_for(lambda: book.sandbox.output("pgrep python3 || true") == "", "the interpreters to end")


def test_cells_of_one_context_take_turns_and_other_contexts_do_not_wait(book):
    book.text("import time; n = 0")
    with ThreadPoolExecutor(8) as pool:
        counted = pool.map(lambda _: book.text("m = n; time.sleep(0.005); n = m + 1; n"), range(40))
        assert sorted(map(int, counted)) == list(range(1, 41))
    with book.stream(WORDS["python"][3]) as events:
        until_output(events)
        assert book.text("6*7", context_id=book.context()) == "42"


@pytest.mark.parametrize(
    ("route", "body", "words"),
    [
        ("cells:run", {"code": "1", "language": "cobol"}, 'no language "cobol"; choose one of python'),
        ("cells:run", {"code": "1", "interrupt_grace": "0s"}, "invalid interrupt_grace"),
        ("cells:run", {"code": "1", "language": "python", "context_id": "python"}, "has its own"),
        ("cells:run", {"code": "1", "context_id": "nope"}, 'no context "nope"'),
        ("cells:run", {"code": "a\0b"}, "no NUL"),
        ("cells:run", {"code": "1", "envs": {"A=B": "c"}}, "invalid envs"),
        ("cells:run", {}, "missing field `code`"),
        ("contexts", {"cwd": "/nowhere"}, "working folder"),
        ("contexts/nope/restart", {}, 'no context "nope"'),
    ],
)
def test_a_bad_request_is_refused_by_name(book, route, body, words):
    assert words in error_of(book.server, "POST", f"sandboxes/{book.sandbox.name}/{route}", body)[1]
    assert book.contexts() == []


@pytest.mark.parametrize("name", ["a.b", "1a", "echo run;A"])
def test_a_name_that_bash_would_take_for_a_command_is_refused(book, name):
    body = {"code": "true", "language": "bash", "envs": {name: "c"}}
    message = error_of(book.server, "POST", f"sandboxes/{book.sandbox.name}/cells:run", body)[1]
    assert f'bash cannot have a variable named "{name}"' in message


def test_an_image_without_the_language_says_so(server):
    book = Notebook(Sandbox.create(server, "--image", images.store(server.host, "bare")))
    answer = book.run("1")
    assert answer.status == "failed" and 'cannot run "python3"' in answer.error["value"]


def test_a_pause_holds_the_timeout_and_a_context_does_not_hold_off_idleness(server):
    book = Notebook(Sandbox.create(server, "--idle-timeout", "2s"))
    code = "print(1)\nimport os, time\nwhile not os.path.exists('go'): time.sleep(0.01)"
    with book.stream(code, timeout="6s") as events:
        until_output(events)
        book.sandbox.do("pause")
        time.sleep(7.5)
        book.sandbox.do("resume")
        book.sandbox.output("touch go")
        assert list(events)[-1]["status"] == "completed"
    wait_for(lambda: server.state(book.sandbox.name) == "stopped")


def test_contexts_outlive_the_server_even_in_the_middle_of_a_cell():
    with Host(Variant.of_caller()) as host, Server(host) as server:
        book = Notebook(Sandbox.create(server))
        idle, stuck = book.context(language="bash"), book.context()
        book.run("x=idle", context_id=idle)
        busy = book.stream(f"x = 'busy'; {WORDS['python'][3]}")
        with busy as first, book.stream(STUCK, context_id=stuck) as second:
            until_output(first)
            until_output(second)
            server.crash_and_restart()
        assert [context["id"] for context in book.contexts()] == [idle, stuck, "python"]
        assert (book.text("x"), book.run("echo $x", context_id=idle).stdout) == ("'busy'", "idle\n")
        assert book.run("pass", context_id=stuck, interrupt_grace="0.5s").events[0]["restarted"]


def test_a_languages_own_context_outlives_the_server_beside_64_others():
    with Host(Variant.of_caller()) as host, Server(host) as server:
        book = Notebook(Sandbox.create(server))
        others = [book.context(language="bash") for _ in range(64)]
        book.text("x = 42")
        server.crash_and_restart()
        assert {context["id"] for context in book.contexts()} == {*others, "python"}
        assert book.text("x") == "42"


def test_the_manuals_example_runs(default_host):
    script = (REPOSITORY / "docs/interpreter.md").read_text().split("```")[1].removeprefix("sh")
    need("curl")
    with Host(default_host.variant) as host, Server(host):
        done = host.outside(["sh", "-ec", script], {"PATH": f"{binary().parent}:{SYSTEM_PATH}"})
    assert Answer(list(map(json.loads, done.stdout.splitlines()[1:]))).main == {"text/plain": "42"}
