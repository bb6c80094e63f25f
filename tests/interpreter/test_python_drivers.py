"""What holds for Python cells with IPython, new or old, and without it."""

import json
from collections.abc import Iterator

import pytest

from harness.box import HOME
from harness.cells import Notebook
from harness.notebook_python import WITH_IPYTHON_7, WITHOUT_IPYTHON, notebook

STARTUPS = {"ipython": None, "ipython-7": WITH_IPYTHON_7, "plain": WITHOUT_IPYTHON}

# After each of these, cells go on as before.
HARMS = [
    "list = dict = str = len = type = open = display = None",
    "del list, dict, str, len, type, open, display",
    "globals().clear(); kept = 1",
    "del __builtins__",
    "import sys; sys.stdout.close(); sys.stderr.close(); sys.stdin.close()",
    "import sys; sys.stdout = sys.stderr = None",
    "import sys; del sys.stdout",
    "import sys; sys.stdout.detach()",
    "import sys; sys.displayhook = sys.excepthook = None",
    "import os; os.close(0); os.close(1); os.close(2)",
    "import os; os.set_blocking(3, False)",
    "import os; os.close(3); taken = open('taken', 'w')",
    "import os; os.closerange(3, 1 << 16)",
    "import os, sys; sys.stdout = sys.__stdout__; os.dup2(os.open('/dev/null', os.O_WRONLY), 1)",
    "import os; os.write = os.read = os._exit = None",
    "import os; os.mkdir('gone'); os.chdir('gone'); os.rmdir('../gone')",
    "import os; os.chdir('/tmp'); os.environ.clear()",
    "import sys; sys.setrecursionlimit(30)",
    "import sys; sys.setrecursionlimit(1000); sys.modules['json'] = sys.modules['traceback'] = None",
    "import sys; sys.path.clear(); sys.meta_path.clear()",
    "import sys; sys.modules.clear()",
]


@pytest.fixture(scope="module", params=STARTUPS)
def shared(request, server) -> Iterator[Notebook]:
    with notebook(server, STARTUPS[request.param]) as book:
        version = book.text("import sys; (it := sys.modules['IPython']) and it.version_info[0]")
        assert version == {"ipython": "9", "ipython-7": "7", "plain": None}[request.param]
        yield book


def assert_works(book: Notebook, after: str, **fields: str) -> None:
    answer = book.run("print('out'); [kept, 2]", **fields)
    assert (answer.stdout, (answer.main or {}).get("application/json")) == ("out\n", [1, 2]), (after, answer)
    error = book.run("1 / 0", **fields).error
    assert error["name"] == "ZeroDivisionError" and "division by zero" in error["traceback"], (after, error)


def test_a_context_survives_what_cells_do_to_it(shared):
    shared.sandbox.output(
        "mkdir /tmp/shadows; cd /tmp/shadows\n"
        "for name in token json traceback linecache ast re _json __future__ IPython; do\n"
        "  echo 'raise SystemExit(9)' > $name.py\n"
        "done"
    )
    own = {"context_id": shared.context(cwd="/tmp/shadows")}
    shared.text("kept = 1; import sys; sys.path.insert(0, '')", **own)
    assert_works(shared, "files with the names of modules", **own)
    shared.text("del sys.path[0]", **own)

    for name in ("len", "isinstance", "compile", "getattr", "__import__"):
        shared.run(f"import builtins; saved = {name}; builtins.{name} = None", **own)
        assert shared.run("print(kept)", **own).stdout == "1\n", name
        shared.run(f"builtins.{name} = saved", **own)
        assert_works(shared, name, **own)

    for harm in HARMS:
        assert not shared.run(harm, **own).events[-1]["restarted"], harm
        assert_works(shared, harm, **own)


def test_a_signal_between_cells_costs_no_state(shared):
    code = "import os, signal\nkept = 1\nsignal.signal(signal.SIGUSR1, lambda *_: 1 / 0)\nos.getpid()"
    shared.sandbox.output(f"kill -USR1 {shared.text(code)}")
    assert_works(shared, "a signal")


def test_a_signal_handler_may_show_things(shared):
    code = """
import signal
signal.signal(signal.SIGALRM, lambda *_: display({"text/plain": "tick"}, raw=True))
for _ in range(20):
    signal.setitimer(signal.ITIMER_REAL, 0.0002)
    display({"text/plain": "x" * 10_000}, raw=True)
signal.setitimer(signal.ITIMER_REAL, 0);
"""
    texts = [formats["text/plain"] for formats in shared.run(code, timeout="60s").shown]
    assert texts.count("x" * 10_000) == 20 and "tick" in texts


@pytest.mark.parametrize(
    "wait", ["time.sleep(60)", "await asyncio.sleep(60)", "!sleep 60", "lines = !sleep 60"]
)
def test_a_timeout_ends_the_whole_cell_and_keeps_the_state(shared, wait):
    shared.text("import asyncio, time; kept = 1")
    answer = shared.run(f"{wait}\nkept = 2", timeout="0.2s", interrupt_grace="60s")
    assert (answer.status, answer.events[-1]["restarted"]) == ("timed_out", False)
    assert shared.text("await asyncio.sleep(0.01); kept") == "1"


def test_children_c_code_and_results_keep_their_order(shared):
    code = """
import ctypes, os
for number in range(20):
    print("python")
    display(number)
    os.system("echo child")
    !echo command
    ctypes.CDLL(None).printf(b"c\\n")
if os.fork(): os.wait()
"""
    events = [event for event in shared.run(code).events if event["type"] in ("stdout", "result")]
    seen = "".join(event.get("text") or f"<{event['formats']['text/plain']}>" for event in events)
    assert seen == "".join(f"python\n<{n}>child\ncommand\nc\n" for n in range(20))


@pytest.mark.parametrize(
    ("code", "name"),
    [
        ("input('name: ')", "EOFError"),
        ("exit()", "SystemExit"),
        ("%nonsense", "UsageError"),
        ("%%bash\nexit 4", "CalledProcessError"),
        ("raise ExceptionGroup('two', [KeyError(), OSError()])", "ExceptionGroup"),
        ("class E(Exception):\n    def __str__(self): raise KeyError\nraise E", "E"),
        ("class A:\n    def __repr__(self): raise KeyError\nA()", "KeyError"),
    ],
)
def test_an_error_fails_the_cell_and_costs_no_state(shared, code, name):
    shared.text("kept = 1")
    answer = shared.run(code)
    assert (answer.status, answer.error["name"], shared.text("kept")) == ("failed", name, "1"), answer


def test_the_loop_runs_only_while_a_cell_awaits(shared):
    assert shared.text("import asyncio; asyncio.run(asyncio.sleep(0, 1))") == "1"
    assert shared.text("await asyncio.sleep(0, 2)") == "2"


def test_long_text_is_whole_up_to_a_limit_and_then_its_cut_is_marked(shared):
    assert shared.text("'a' * (2 << 20)") == repr("a" * (2 << 20))
    error = shared.run("raise ValueError('a' * (2 << 20))").error
    assert error["value"] == "a" * (2 << 20) and error["value"] in error["traceback"]
    head, mark, tail = shared.text("'a' + 'b' * (9 << 20) + 'c'").split("\n")
    assert (head[:3], tail[-3:]) == ("'ab", "bc'")
    assert mark == f"[arenite: {(9 << 20) + 4 - len(head) - len(tail)} characters were cut here]"


def test_a_saved_picture_is_a_result(shared):
    shared.text("import io; from PIL import Image; image = Image.new('RGB', (2, 2))")
    (saved,) = shared.run("image.save('a.png')").shown
    assert saved["image/png"] == shared.run("image").main["image/png"]
    assert shared.run("image.save(io.BytesIO(), 'png')").shown == []
    assert shared.run("image.convert('CMYK').save('a.jpg')").status == "completed"


@pytest.mark.parametrize(
    "fault",
    [
        "sys.modules['traitlets'] = None",
        "import IPython; IPython.InteractiveShell.init_magics = lambda _: sys.exit('no magics')",
    ],
)
def test_a_broken_ipython_costs_only_what_needs_it(server, fault):
    with notebook(server, f"import sys; {fault}") as book:
        book.text("kept = 1")
        assert_works(book, fault)
        assert book.run("display(1)").shown == [{"text/plain": "1"}]
        assert "needs IPython, which failed here" in book.run("%timeit 1").error["value"]


def test_an_ipython_that_a_cell_installs_displays_before_a_restart(server):
    with notebook(server, WITHOUT_IPYTHON) as book:
        book.text("import sys; del sys.modules['IPython']; from IPython.display import HTML, display")
        assert book.run("display(HTML('<b>x</b>'))").shown[0]["text/html"] == "<b>x</b>"


def test_without_ipython_a_chosen_back_end_keeps_its_figures_open(server):
    with notebook(server, WITHOUT_IPYTHON) as book:
        book.text("import matplotlib.pyplot as plt; plt.switch_backend('Agg')")
        assert len(book.run("plt.plot([1, 2]); plt.show()").shown) == 1
        assert book.run("pass").shown == []
        assert book.text("plt.savefig('p.png'); bool(plt.imread('p.png').min() < 1)") == "True"


# As a warm start does: before the program, in other surroundings, and with libraries imported in between.
PREPARE_AHEAD = """
import os, sys

def surroundings():
    return [os.listdir(path) for path in ("/proc/self/fd", "/proc/self/task", "/tmp/elsewhere")]

def notice(event, arguments):
    is_write = event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR) and arguments[0] != os.devnull
    if is_write or event in ("os.mkdir", "subprocess.Popen", "os.fork", "socket.__new__", "sqlite3.connect"):
        traces.append([event, repr(arguments)])

if source := os.environ.get("ARENITE_DRIVER"):
    variables, folder, traces, sys.dont_write_bytecode = dict(os.environ), os.getcwd(), [], True
    os.mkdir("/tmp/elsewhere")
    os.chdir("/tmp/elsewhere")
    os.environ.clear()
    os.environ["HOME"] = "/tmp/elsewhere"
    before = surroundings()
    sys.addaudithook(notice)
    exec(source.removesuffix("prepare()\\n") + "prepare_ahead()", {})
    LEFT = [*traces, *([] if surroundings() == before else [before, surroundings()])]
    os.chdir(folder)
    os.environ.update(variables)
    import matplotlib.pyplot, pandas
"""


def test_a_driver_that_was_prepared_ahead_leaves_no_trace_and_works_the_same(server):
    with notebook(server, PREPARE_AHEAD) as book:
        assert json.loads(book.run("import json, sitecustomize as s; print(json.dumps(s.LEFT))").stdout) == []
        assert book.text("[name for name in ('os', 'sys', 'source') if name in globals()]") == "[]"
        assert book.text("str(_dh[0]), get_ipython().home_dir") == repr((HOME, HOME))
        assert book.text("import pandas; pandas.get_option('display.max_columns')") == "20"
        (figure,) = book.run("import matplotlib.pyplot as plt; plt.plot([1]); plt.savefig('p.png')").shown
        assert "image/png" in figure and "inline" in book.text("plt.get_backend()")
        assert len(book.run("import PIL.Image; PIL.Image.open('p.png').save('q.png')").shown) == 1
