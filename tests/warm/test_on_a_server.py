"""Warm starts of a server's commands and contexts."""

import shutil
from collections.abc import Iterator

import pytest

from harness import Host, Variant, images, wait_for
from harness.cells import Notebook
from harness.disks import Sandbox, refusal
from harness.notebook_python import notebook_python
from harness.server import Server
from harness.teams import Member
from harness.warm import IS_WARM

LOADED = "import sys; print(sorted({'fractions', 'shlex', 'wave'} & set(sys.modules)))"


@pytest.fixture(scope="module")
def server() -> Iterator[Server]:
    with Host(Variant.of_caller()) as host, Server(host, "--preload", "shlex,absent_everywhere") as running:
        yield running


def warm_output(sandbox: Sandbox, code: str) -> str:
    def output() -> str:
        sandbox.server.host.wait_for_memory_files()
        is_warm, _, rest = sandbox.python(f"print({IS_WARM}); {code}").partition("\n")
        return rest if is_warm == "True" else ""

    return wait_for(output, "a warm start")


def test_the_servers_the_images_and_the_sandboxs_modules_are_all_preloaded(server):
    context = server.host.tree({"Dockerfile": "FROM host\n"})
    images.build(server.host, context, "--preload", "wave", name="with-wave")
    options = ["--image", "with-wave", "--preload", "fractions"]
    expected = "['fractions', 'shlex', 'wave']\n"
    assert warm_output(Sandbox.create(server, *options), LOADED) == expected
    cold = Sandbox.create(server, *options, "--cold")
    for sandbox in (cold, cold.fork()):
        report = sandbox.report("python3", "-c", f"print({IS_WARM}); {LOADED}")
        assert (report["stdout"], report["stderr"]) == (f"False\n{expected}", "")
    assert "such as pandas" in refusal(server, "create", "--preload", "a b")


def test_workspaces_share_no_memory_file(server):
    code = "import os; print(hash('a'), id(os), os.stat('/dev/.arenite-warm').st_ino)"
    red, blue = Member(server), Member(server)
    first, second, other = (warm_output(Sandbox.create(who), code).split() for who in (red, red, blue))
    assert first == second
    assert not set(first) & set(other)


def test_what_one_sandbox_installs_is_seen_there_and_nowhere_else(server):
    changed, untouched = Sandbox.create(server), Sandbox.create(server)
    assert warm_output(changed, "print(1)") == "1\n"
    site = changed.output("python3 -m site --user-site").strip()
    changed.output(f"mkdir -p {site}; echo 'import sys; sys.own = 1' > {site}/own.pth")
    code = f"import sys; print(hasattr(sys, 'own'), {IS_WARM})"
    assert changed.python(code) == "True False\n"
    server.host.wait_for_memory_files()
    assert untouched.python(code) == "False True\n"


def test_a_sandbox_starts_python_warm_under_the_next_server_too(server):
    sandbox = Sandbox.create(server)
    warm_output(sandbox, "print(1)")
    server.crash_and_restart()
    assert sandbox.python(f"print({IS_WARM})") == "True\n"


def test_a_sandbox_does_without_a_cache_that_has_been_deleted(server):
    sandbox = Sandbox.create(Member(server))
    warm_output(sandbox, "print(1)")
    inode = int(sandbox.output("stat -c %i /dev/.arenite-warm"))
    (files,) = (
        path for path in server.host.data_dir.glob("cache/warm/*/files") if path.stat().st_ino == inode
    )
    shutil.rmtree(files.parent)
    code = f"import os; print({IS_WARM}, [it for it in os.environ if 'HOOK' in it or it == 'PYTHONPATH'])"
    assert sandbox.python(code) == "False []\n"


@pytest.mark.long
def test_a_context_starts_with_the_libraries_that_its_first_cell_imports_and_no_others(server):
    book = Notebook(Sandbox.create(server, "--python", notebook_python(), "--net", "none"))
    # The addresses show which libraries were in the memory file.
    mapped = "[line.split()[0] for line in open('/proc/self/maps') if 'pandas/_libs/lib.' in line][0]"
    first_cell = f"import pandas as pd\nimport matplotlib.pyplot as plt\n{IS_WARM} and {mapped}"
    book.text(first_cell)
    server.host.wait_for_memory_files()

    contexts = [book.context(), book.context()]
    (address,) = {book.text(first_cell, context_id=context) for context in contexts}
    assert address != "False"
    answer = book.run("pd.Series([1, 2]).plot(); get_ipython().execution_count", context_id=contexts[0])
    assert answer.status == "completed" and "image/png" in answer.shown[0], answer
    draws = {book.text("import numpy; numpy.random.random()", context_id=context) for context in contexts}
    assert len(draws) == 2

    untouched = f"import sys; {IS_WARM}, 'IPython' in sys.modules, 'numpy' in sys.modules"
    assert book.text(untouched, context_id=book.context()) == "(True, True, False)"
