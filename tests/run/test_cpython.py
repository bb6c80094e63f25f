"""CPython's own tests give the same results inside a sandbox as outside, case by case. Inside, the
runner starts warm.

docs/linux-differences.md explains each difference that is listed here.
"""

import shutil
import subprocess
import sysconfig
from collections import Counter
from pathlib import Path
from xml.etree import ElementTree

import pytest

from harness import VARIANTS, Host, need, sized
from harness.warm import warm_up

PYTHON = "/usr/bin/python3"
# The first run by default, the second with `--all`, and the third with `--all-cpython`.
QUICK = ["os", "pty", "mmap"]
MORE = ["tempfile", "shutil", "sqlite3", "threading"]
SLOW = ["subprocess", "socket", "signal", "asyncio"]
SLOW += [f"multiprocessing_{method}" for method in ("fork", "forkserver", "spawn")]

# VSOCK would reach beyond the machine. Where the kernel has no UDP-Lite, its tests crash the runner.
LEFT_OUT = ["--ignore", "*VSOCK*", "--ignore", "*UDPLITE*"]

# The result outside and inside, by user and case.
DIFFERENCES = {
    "root": {
        "test_shutil.TestCopy.test_copy2_xattr": ("passed", "skipped"),
        "test_shutil.TestCopy.test_copyxattr": ("passed", "skipped"),
        "test_shutil.TestCopy.test_copyxattr_symlinks": ("passed", "skipped"),
        "test_socket.GeneralModuleTests.test_sethostname": ("passed", "skipped"),
        "test_subprocess.POSIXProcessTestCase.test_preexec_fork_failure": ("skipped", "passed"),
    },
    "user": {},
}


def pytest_generate_tests(metafunc):
    if metafunc.config.getoption("--all-cpython"):
        metafunc.parametrize("module", QUICK + MORE + SLOW)
    else:
        metafunc.parametrize("module", sized(QUICK, QUICK + MORE))


@pytest.fixture(scope="module", params=[VARIANTS[0], VARIANTS[2]], ids=["root", "user"])
def caller(request):
    """The tests need a name for the user, which the variant with one id lacks on the host."""
    with Host(request.param) as made:
        yield made


def results(junit):
    def result(case):
        kinds = {child.tag for child in case}
        return "failed" if kinds & {"failure", "error"} else "skipped" if "skipped" in kinds else "passed"

    cases = ElementTree.parse(junit).iter("testcase")
    return {case.get("name").removeprefix("test."): result(case) for case in cases}


def debians_tests(caller):
    need(Path(PYTHON).exists(), PYTHON)
    found = caller.outside([PYTHON, "-c", "import test.test_os; print(*test.__path__)"])
    need(found.returncode == 0, "CPython's test suite")
    return Path(found.stdout.strip())


def complete(caller, tests, name):
    """Debian's package lacks the tests of sqlite3. Returns a folder for PYTHONPATH with a copy that
    has them too, from the Python that runs this suite."""
    missing = Path(sysconfig.get_path("stdlib"), "test", name)
    need(missing.is_dir() and missing.parents[1].name == tests.parent.name, f"CPython's {name}")
    folder = caller.folder()
    shutil.copytree(tests, folder / "test", ignore=shutil.ignore_patterns("test_*", "*data*"))
    shutil.copytree(missing, folder / "test" / name)
    return caller.give(folder)


@pytest.mark.one_host
def test_a_module_of_cpythons_tests_gives_the_same_results_inside(caller, module, record_property):
    tests, name, user = debians_tests(caller), f"test_{module}", "root" if caller.is_root else "user"
    words, options = [PYTHON, "-m", "test", *LEFT_OUT, "--junit-xml", "results.xml", name], ["--user", user]
    if not any((tests / file).exists() for file in (name, f"{name}.py")):
        copy = complete(caller, tests, name)
        words = ["env", f"PYTHONPATH={copy}", *words]
        options += ["--mount", f"{copy}:{copy}"]
    outside, inside = caller.folder(), caller.folder()
    waiting = {"timeout": 3600, "stderr": subprocess.STDOUT}

    # As short a path as inside, or the address of a Unix socket does not fit.
    own_tmp = [f"mount --bind {caller.folder(0o1777)} /tmp"]
    control = caller.outside(words, cwd=outside, mounts=own_tmp, loopback_only=True, **waiting)
    if words[0] == PYTHON:
        warm_up(caller, *options, "--", PYTHON, "-c", "")
    done = caller.run(*options, "--out", inside, "--", *words, **waiting)

    before, after = results(outside / "results.xml"), results(inside / "results.xml")
    assert "passed" in before.values(), control.stdout
    record_property("outside", dict(Counter(before.values())))
    record_property("inside", dict(Counter(after.values())))
    pairs = {case: (before.get(case), after.get(case)) for case in before | after}
    differences = {case: pair for case, pair in pairs.items() if pair[0] != pair[1]}
    # On a host that lacks a feature itself, both halves skip its case.
    known = DIFFERENCES[user].items()
    expected = {case: pair for case, pair in known if pairs.get(case) not in (None, ("skipped", "skipped"))}
    assert differences == expected, done.stdout[-5000:]
