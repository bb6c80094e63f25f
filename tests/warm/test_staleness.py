"""Where a memory file would give another result than a cold start, it is not used."""

import os

import pytest

from harness import Host, Variant
from harness.warm import second_start, warm_up

SHOW = "import pebble; print(pebble.VALUE)"


def start(site, *more):
    return ["--python", site.parents[2], "--preload", "pebble", *more, "-c", SHOW]


def cold_output(report, cause):
    assert not report["warm_start"] and cause in report["cold_reason"], report
    return report["stdout"]


def test_an_upgraded_package_is_seen_at_once_and_is_warm_again_later(own_host, site):
    module = site / "pebble.py"
    module.write_text("VALUE = 1")
    assert warm_up(own_host, *start(site))["stdout"] == "1\n"
    before = module.stat()
    module.write_text("VALUE = 2")
    os.utime(module, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert cold_output(own_host.report(*start(site)), "pebble.py has changed") == "2\n"
    assert warm_up(own_host, *start(site))["stdout"] == "2\n"


def test_a_package_that_was_missing_is_found_once_it_is_installed(own_host, site):
    (site / "pebble.py").write_text("try:\n    from extra import VALUE\nexcept ImportError:\n    VALUE = 1")
    warm_up(own_host, *start(site))
    (site / "extra.py").write_text("VALUE = 2")
    assert cold_output(own_host.report(*start(site)), "site-packages has changed") == "2\n"


def test_a_file_of_the_job_shadows_a_preloaded_module_and_others_do_not_matter(own_host, site):
    (site / "pebble.py").write_text("VALUE = 1")
    script = own_host.file("main.py", SHOW)
    options = ["--python", site.parents[2], "--preload", "pebble"]
    assert warm_up(own_host, *options, "--copy", own_host.file("other.py", ""), script)["stdout"] == "1\n"
    own = own_host.file("pebble.py", "VALUE = 2")
    assert cold_output(own_host.report(*options, "--copy", own, script), "may shadow") == "2\n"
    # Code finds the working folder on PYTHONPATH.
    assert warm_up(own_host, *start(site, "--copy", own_host.file("other.py", "")))["stdout"] == "1\n"
    assert cold_output(own_host.report(*start(site, "--copy", own)), "/workspace has changed") == "2\n"


def test_a_variable_that_the_start_reads_is_honoured_and_any_other_is_passed_on(own_host, site):
    (site / "early.pth").write_text("import os, sys; sys.early = os.environ.get('BY_PTH')")
    (site / "pebble.py").write_text(
        "import ctypes, os, sys\n"
        "getenv = ctypes.CDLL(None).getenv; getenv.restype = ctypes.c_char_p\n"
        "os.environ.setdefault('SET', 'default')\n"
        "VALUE = [sys.early, os.environ.get('BY_PYTHON'), getenv(b'BY_C')]"
    )
    code = "import os, pebble; print(pebble.VALUE, os.environ['SET'], os.environ.get('UNREAD'))"
    options = ["--python", site.parents[2], "--preload", "pebble", "-c", code]
    secret = "not for other sandboxes"
    warm = warm_up(own_host, "--env", f"UNREAD={secret}", *options)
    assert warm["stdout"] == f"[None, None, None] default {secret}\n"
    for name in ("BY_PTH", "BY_PYTHON", "BY_C", "SET", "PYTHONMALLOC", "MALLOC_ARENA_MAX"):
        output = cold_output(own_host.report("--env", f"{name}=malloc", *options), f"the variable {name}")
        assert ("malloc" in output) == ("MALLOC" not in name)
    kept = [path.read_bytes() for path in own_host.data_dir.glob("cache/warm/**/*") if path.is_file()]
    assert any(b"pebble" in content for content in kept)
    assert not any(secret.encode() in content for content in kept)


UNSAVEABLE = {
    "draws random bytes": "import os; KEY = os.urandom(8)",
    "draws random": "import random; GENERATOR = random.Random()",
    "seeds or draws from": "import random; random.seed(0)",
    "started a thread": "from threading import *; Thread(target=Event().wait, daemon=True).start()",
    "keeps /etc/passwd open": "FILE = open('/etc/passwd')",
    "pebble draws": "import tempfile; NAME = tempfile.mktemp()",
    "reads sys.argv": "import sys; DEBUG = '--debug' in sys.argv",
    "keeps sys.argv": "from sys import argv",
    "runs another program": "import os; os.system('true')",
    "it prints": "import sys; print(file=sys.stderr)",
    "writes /tmp/made": "open('/tmp/made', 'w').close()",
    "shares memory": "import mmap; SHARED = mmap.mmap(-1, 10)",
    "makes system call": "import os; os.chdir('/')",
}


@pytest.mark.parametrize("cause", UNSAVEABLE)
def test_a_module_whose_import_cannot_be_copied_is_imported_each_time(own_host, site, cause):
    (site / "pebble.py").write_text(f"{UNSAVEABLE[cause]}\nVALUE = 1")
    assert cold_output(second_start(own_host, *start(site)), cause) == "1\n"


@pytest.mark.parametrize("damage", ["changed", "cut", "removed"])
def test_a_damaged_file_is_replaced(damage):
    with Host(Variant.of_caller()) as host:
        warm_up(host, "-c", "")
        (file,) = (path for path in host.data_dir.glob("cache/warm/*/files/*") if path.is_file())
        file.chmod(0o644)
        if damage == "changed":
            with file.open("r+b") as content:
                content.seek(1 << 20)
                content.write(b"\xff" * (1 << 20))
        elif damage == "cut":
            os.truncate(file, 1 << 20)
        else:
            file.unlink()
        assert cold_output(host.report("-c", "print(1)"), "no memory file") == "1\n"
        assert warm_up(host, "-c", "print(1)")["stdout"] == "1\n"
        assert host.leftovers() == {}


@pytest.mark.also_on("native-user")
def test_no_sandbox_can_change_a_memory_file(host):
    if host.backend != "native":
        pytest.skip("only native has memory files")
    code = """
import glob, os
(path, *_) = glob.glob("/dev/.arenite-warm/????????????????????????????????")
assert b"arenite" in open(path, "rb").read()[-16:]
for change in (lambda: open(path, "r+b"), lambda: os.chmod(path, 0o666), lambda: open(path + "x", "w")):
    try:
        change()
    except OSError as error:
        print(error.strerror)
"""
    lines = warm_up(host, "-c", code)["stdout"].splitlines()
    assert len(lines) == 3 and set(lines) <= {"Read-only file system", "Permission denied"}


def test_a_module_that_cannot_be_preloaded_is_named(own_host):
    done = own_host.run("--preload", "no_such_module", "-c", "print(1)")
    assert done.stdout == "1\n" and "cannot preload no_such_module" in done.stderr
    assert "such as pandas" in own_host.refusal("--preload", "os; print(1)", "-c", "")
