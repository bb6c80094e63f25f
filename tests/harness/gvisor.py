"""The runsc to test with, and a look into its sandboxes, whose processes the host does not list."""

import functools
import os
import re
import shutil
import subprocess
from pathlib import Path

from .basics import REPOSITORY, SYSTEM_PATH, need, public_folder

# Before this year it failed coreutils' `ls` and `stat`.
GOOD_SINCE = 2023


def year(program: str | Path) -> int:
    return int(re.search(r"20\d\d", subprocess.check_output([program, "--version"], text=True))[0])


def saves_everything() -> bool:
    """Whether this runsc can save open files that were deleted, and leave outbound connections alone."""
    date = re.search(r"\d{8}", subprocess.check_output([runsc(), "--version"], text=True))
    return bool(date) and int(date[0]) >= 20260224


@functools.cache
def runsc() -> Path:
    """A copy of ARENITE_RUNSC, else of the one from scripts/fetch-runsc, else of the system's."""
    known = [
        os.environ.get("ARENITE_RUNSC"),
        REPOSITORY / "target/runsc",
        shutil.which("runsc", path=SYSTEM_PATH),
    ]
    found = next((path for path in known if path and os.path.isfile(path)), None)
    need(
        bool(found) and year(found) >= GOOD_SINCE,
        f"runsc from {GOOD_SINCE} or later, as scripts/fetch-runsc gets",
    )
    sidecars = Path(found).resolve().with_name("gvisor-bin")
    if sidecars.is_dir():
        shutil.copytree(sidecars, public_folder() / "gvisor-bin", dirs_exist_ok=True)
    return Path(shutil.copy(found, public_folder() / "runsc"))


def read_all(porter: int, name: str) -> list[str]:
    """That file of each process inside. `porter` is the first on the host. The image needs `grep`."""
    enter = [need("nsenter"), f"--target={porter}", "--user", "--mount", "--pid", "--net", "--root"]
    inside = ["/bin/sh", "-c", f"exec /bin/grep -ah '' /proc/[0-9]*/{name}"]
    words = [*enter, "/runsc", "--root=/state", "exec", "--user=65534", "--cwd=/", "sandbox", *inside]
    listed = subprocess.run(words, stdin=subprocess.DEVNULL, capture_output=True, timeout=60, env={}).stdout
    return [line.replace("\0", " ").strip() for line in os.fsdecode(listed).split("\n")]
