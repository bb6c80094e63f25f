"""Jupyter kernels as languages: R's, and a small one of our own."""

import base64
import json
import shlex
from collections.abc import Iterator
from pathlib import Path

import pytest

from harness import Host, Nap, images, need, wait_for
from harness.box import HOME
from harness.cells import Answer, Notebook, need_r, until_output
from harness.disks import Sandbox, error_of
from harness.host import variant
from harness.mcp_client import over_http
from harness.server import Server

PNG = b"\x89PNG\r\n\x1a\n"
KERNELS = "/tmp/jupyter/kernels"


def install(sandbox: Sandbox, name: str, *argv: str, language: str = "Toy") -> None:
    spec = {"argv": argv, "display_name": name, "language": language, "interrupt_mode": "message"}
    folder = f"{KERNELS}/{name}"
    sandbox.output(f"mkdir -p {folder}; printf %s {shlex.quote(json.dumps(spec))} > {folder}/kernel.json")


def install_toy(sandbox: Sandbox, name: str, sockets: str) -> None:
    source = Path(__file__).with_name("toy_kernel.py").read_text()
    install(sandbox, name, "/usr/bin/python3", "-Ic", source, "{connection_file}", sockets)


@pytest.fixture(scope="module")
def shared(server: Server) -> Iterator[Notebook]:
    """A kernel takes a second or two to start, so the tests share them."""
    need_r()
    variables = ["--env", "GIVEN=at creation", "--env", "JUPYTER_PATH=/tmp/jupyter"]
    sandbox = Sandbox.create(server, *variables, "--net", "none")
    sandbox.output("echo 'raise SystemExit(7)' > json.py")
    install_toy(sandbox, "a-toy", "ipc")
    yield Notebook(sandbox)
    sandbox.do("rm")


def r(book: Notebook, code: str, **fields: object) -> Answer:
    return book.run(code, language="r", **fields)


def refusal(book: Notebook, route: str, **body: object) -> str:
    return error_of(book.server, "POST", f"sandboxes/{book.sandbox.name}/{route}", body)[1]


def test_a_kernels_name_and_its_language_lead_to_one_context(shared):
    # The timeout is shorter than R's start, which does not count.
    assert shared.run("x <- 6", language="IR", timeout="1s").status == "completed"
    assert r(shared, "x * 7").shown[0]["text/plain"] == "[1] 42"
    assert shared.run("cat(x)", context_id="r").stdout == "6"
    assert {"id": "r", "language": "r", "cwd": HOME} in shared.contexts()
    assert "ARENITE_DRIVER" not in shared.server.output("ps", "--json", shared.sandbox.name)


def test_output_and_results_come_in_order(shared):
    answer = r(shared, 'cat("é\\n"); data.frame(a = 1); message("b"); plot(1:3)')
    assert [event["type"] for event in answer.events[1:-1]] == ["stdout", "result", "stderr", "result"]
    table, plot = answer.shown
    assert (answer.stdout, answer.stderr.strip(), "<table" in table["text/html"]) == ("é\n", "b", True)
    assert base64.b64decode(plot["image/png"], validate=True).startswith(PNG)


def test_a_child_process_is_heard_and_a_question_is_not_waited_for(shared):
    assert r(shared, 'system("echo child")').stdout == "child\n"
    assert r(shared, 'cat(nchar(readline("name?")))').stdout == "0"


def test_an_error_fails_the_cell_and_the_next_one_runs(shared):
    answer = r(shared, 'f <- function() stop("no good"); f()\ncat("late")')
    assert (answer.status, answer.stdout, len(answer.of("error"))) == ("failed", "", 1)
    assert "no good" in answer.error["value"] and "f()" in answer.error["traceback"]
    assert r(shared, "cat(is.function(f))").stdout == "TRUE"


def test_a_cells_variables_last_for_that_cell(shared):
    show, odd = 'cat(Sys.getenv(c("GIVEN", "A.B"), "unset"), sep = "|")', "a 'b' \"\\c\"\n=é😀"
    printed = [r(shared, show, envs=envs).stdout for envs in ({"GIVEN": odd, "A.B": "%s"}, {})]
    assert printed == [f"{odd}|%s", "at creation|unset"]


def test_a_kernel_that_cannot_take_variables_refuses_them(shared):
    message = refusal(shared, "cells:run", code="", language="toy", envs={"A": "b"})
    assert 'the kernel "a-toy" cannot have variables' in message
    assert shared.run("", language="toy").status == "completed"


def test_a_timeout_and_a_hang_up_interrupt_and_keep_the_state(shared):
    answer = r(shared, "kept <- 42; Sys.sleep(60)", timeout="0.5s", interrupt_grace="60s")
    assert (answer.error["name"], answer.events[-1]["restarted"]) == ("TimeoutError", False)
    with shared.stream('cat("a"); Sys.sleep(60)', language="r", interrupt_grace="60s") as events:
        until_output(events)
    assert r(shared, "cat(kept)").stdout == "42"


def test_a_kernel_that_asks_for_it_is_interrupted_by_a_message(shared):
    code = "interrupted.wait(); publish('stream', name='stdout', text='told')"
    answer = shared.run(code, language="toy", timeout="0.2s", interrupt_grace="60s")
    assert (answer.status, answer.stdout, answer.events[-1]["restarted"]) == ("timed_out", "told", False)


def test_a_running_kernel_has_no_port_or_file_and_leaves_the_home_alone(shared):
    need("ss")
    r(shared, "1")
    # R keeps a cache of fonts once it has drawn.
    found = shared.sandbox.output("find . /dev/shm ! -type d ! -path './.cache/fontconfig/*'; ss -Htln")
    assert found.split() == ["./json.py"]
    assert shared.sandbox.output("ls -A -I .cache . /dev/shm").split() == [".:", "json.py", "/dev/shm:"]
    # Its sockets are there, but their names are gone.
    assert "/dev/shm/arenite-kernel-" in shared.sandbox.output("ss -Hxl")


@pytest.mark.parametrize(("sockets", "transport"), [("colon", "ipc"), ("refuse", "tcp")])
def test_a_kernel_with_other_ways_to_listen_works_and_its_key_is_gone(shared, sockets, transport):
    install_toy(shared.sandbox, sockets, sockets)
    facts = "info['transport'], len(info['key']) > 30, os.path.exists(sys.argv[1])"
    answer = shared.run(f"publish('stream', name='stdout', text=str([{facts}]))", language=sockets)
    assert (answer.stdout, answer.stderr) == (str([transport, True, False]), "")
    shared.server.json("DELETE", f"{shared.route}/contexts/{sockets}")


def test_no_output_is_lost_and_odd_values_arrive(shared):
    code = (
        "for n in range(2500): publish('stream', name='stdout', text=f'{n} ')\n"
        "session.pack = lambda value: json.dumps(value, default=str).encode()\n"
        "publish('execute_result', data={'application/json': [float('nan')], 'a/b': '\\ud800'})"
    )
    answer = shared.run(code, language="toy")
    assert answer.stdout.split() == list(map(str, range(2500)))
    assert answer.main == {"application/json": [None], "a/b": "?"}


def test_an_update_is_a_result_and_a_clear_comes_only_if_asked_for(shared):
    code = (
        "publish('display_data', data={'text/plain': 'a'}, transient={'display_id': 'd'})\n"
        "publish('update_display_data', data={'text/plain': 'b'}, transient={'display_id': 'd'})\n"
        "publish('clear_output', wait=True)"
    )
    result = {"type": "result", "is_main": False, "display_id": "d"}
    results = [
        {**result, "formats": {"text/plain": "a"}},
        {**result, "formats": {"text/plain": "b"}, "is_update": True},
    ]
    assert shared.run(code, language="toy").events[1:-1] == results
    asked = shared.run(code, language="toy", clear_events=True)
    assert asked.events[1:-1] == [*results, {"type": "clear", "wait": True}]


def test_a_kernel_that_dies_gives_its_last_output_and_is_started_again(shared):
    code = "publish('stream', name='stdout', text='last'); iopub.close(); output_context.term(); os._exit(3)"
    answer = shared.run(code, language="toy")
    assert (answer.status, answer.stdout, answer.events[-1]["restarted"]) == ("failed", "last", True)
    assert "exited with code 3" in answer.error["value"]
    assert (
        "signal 15" in shared.run("os.kill(os.getpid(), 15); signal.pause()", language="toy").error["value"]
    )


def test_a_kernel_that_cannot_start_says_why(shared):
    install(shared.sandbox, "broken", "sh", "-c", "echo no licence >&2; exit 4", language="")
    answer = shared.run("1", language="broken")
    assert (answer.stderr, "exited with code 4" in answer.error["value"]) == ("no licence\n", True)


def test_a_context_outlives_the_server_and_a_restart_or_a_delete_ends_all_of_it(shared):
    context, nap = shared.context(language="a-toy", cwd="/tmp"), Nap()
    start = f"import subprocess; child = subprocess.Popen({nap.command.split()}, start_new_session=True)"
    show = "publish('stream', name='stdout', text=f'{os.getcwd()} {\"child\" in globals()}')"
    with shared.stream(f"{start}; {show}; interrupted.wait()", context_id=context) as events:
        until_output(events)
        shared.server.crash_and_restart()
    assert shared.run(show, context_id=context).stdout == "/tmp True"
    shared.server.json("POST", f"{shared.route}/contexts/{context}/restart")
    assert (shared.run(f"{show}; {start}", context_id=context).stdout, nap.count()) == ("/tmp False", 1)
    shared.server.json("DELETE", f"{shared.route}/contexts/{context}")
    wait_for(lambda: nap.count() == 0, "the kernel's child to end")


def test_an_unknown_language_lists_those_that_there_are(shared):
    message = refusal(shared, "contexts", language="cobol")
    assert 'no language "cobol"; choose one of python, javascript, typescript, bash, toy' in message
    assert ", r," in message and "install a Jupyter kernel" in message


def test_an_image_without_jupyter_client_says_how_to_get_it(server):
    book = Notebook(Sandbox.create(server, "--image", images.store(server.host, "bare")))
    message = refusal(book, "cells:run", code="1", language="r")
    assert "python, javascript, typescript, bash" in message and "python3-jupyter-client" in message
    assert book.contexts() == []


def test_a_back_end_without_sockets_refuses_kernels():
    with Host(variant("process-user")) as host, Server(host) as server:
        assert "needs sockets" in refusal(Notebook(Sandbox.create(server)), "contexts", language="r")


def test_a_model_gets_a_plot_and_the_output_that_a_notebook_would_end_with(server):
    need_r()
    with over_http(server, "legacy") as agent:
        text, image = agent.call("run_code", code="plot(1:3); 6 * 7", language="R").content
        assert (text.text, base64.b64decode(image.data)[:8]) == ("[1] 42", PNG)
        code = """
            for (n in 1:10) { IRdisplay::clear_output(TRUE); IRdisplay::display_text(paste("step", n)) }
            IRdisplay::publish_mimebundle(list("text/markdown" = "**a**"))
            IRdisplay::publish_mimebundle(list("a/b" = "c"))"""
        *shown, other = agent.says("run_code", code=code, language="r").splitlines()
        assert shown == ["step 10", "**a**"] and "a/b, which cannot be shown" in other
