"""The binary under test, a place that every user can reach, skipping and waiting."""

import atexit
import functools
import os
import shutil
import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

import pytest

REPOSITORY = Path(__file__).resolve().parents[2]
IS_ROOT = os.geteuid() == 0

Word = str | Path

# No single call takes nearly as long; this only turns a hang into a failure.
PATIENCE = 180

# Only what lies under these is in the host image, so tools are looked for here and not on the caller's PATH.
SYSTEM_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin:/usr/local/go/bin"

T = TypeVar("T")

# Set by `--all`, before the tests are imported.
in_full = False

_removals: list[subprocess.Popen] = []


def sized(default: T, full: T) -> T:
    """The size of a test's data, which is `full` under `--all`."""
    return full if in_full else default


@functools.cache
def public_folder() -> Path:
    """A folder on disk that everyone may enter, which lasts as long as this process."""
    folder = Path(tempfile.mkdtemp(prefix="arenite-test-", dir="/var/tmp")).resolve()
    folder.chmod(0o755)
    atexit.register(_remove_after_the_others, folder)
    return folder


def _start_removal(folder: Path) -> subprocess.Popen:
    """Unlike `shutil.rmtree`, copes with closed folders and with any depth."""
    remove = 'rm -rf --one-file-system "$0"'
    script = f'{remove} 2> /dev/null || {{ chmod -R u+rwX "$0" 2> /dev/null; {remove}; }}'
    return subprocess.Popen(["sh", "-c", script, folder], stdin=subprocess.DEVNULL)


def remove_tree(folder: Path) -> None:
    """For a folder within `public_folder`. It goes in the background, since on a disk that discards
    each freed block that takes longer than most tests."""
    _removals[:] = [removal for removal in _removals if removal.poll() is None]
    _removals.append(_start_removal(folder))


def _remove_after_the_others(folder: Path) -> None:
    for removal in _removals:
        removal.wait()
    _start_removal(folder).wait()


@functools.cache
def binary() -> Path:
    """A copy of ARENITE_BIN, else of the debug build. The checkout may be closed to other users."""
    target = Path(os.environ.get("CARGO_TARGET_DIR", REPOSITORY / "target"))
    built = Path(os.environ.get("ARENITE_BIN") or target / "debug/arenite")
    if not built.is_file():
        pytest.exit(f"there is no binary at {built}; run scripts/test, or set ARENITE_BIN")
    copy = public_folder() / "bin/arenite"
    copy.parent.mkdir()
    shutil.copyfile(built, copy)
    for path in (copy.parent, copy):
        path.chmod(0o755)
    return copy


def need(condition_or_tool: object, name: str | None = None) -> str:
    """Skips the test, naming what is missing; with CI set, fails it. A string is a tool to look for
    among the system's programs, and its path is returned."""
    found = condition_or_tool
    if isinstance(condition_or_tool, str):
        found = shutil.which(condition_or_tool, path=SYSTEM_PATH)
    if not found:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {name or condition_or_tool}")
    return str(found)


def wait_for(condition: Callable[[], T], what: str = "the condition", timeout: float = 60) -> T:
    """Returns the first true value of `condition`."""
    give_up = time.monotonic() + timeout
    pause = 0.002
    while not (value := condition()):
        if time.monotonic() > give_up:
            pytest.fail(f"waited {timeout:g} s for {what}")
        time.sleep(pause)
        pause = min(pause * 2, 0.1)
    return value
