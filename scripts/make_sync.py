#!/usr/bin/env python3
"""Makes the blocking Python client, python/arenite/_sync, from the asyncio one in python/arenite/_async.

Run it with .venv/bin/python, which has ruff. With --check, it changes nothing, and fails if a file is out of
date."""

import argparse
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
PACKAGE = ROOT / "python/arenite"
WRITTEN_BY_HAND = {"__init__.py", "runtime.py"}

REPLACEMENTS = [
    (r"\basync (def|with|for)\b", r"\1"),
    (r"\bawait ", ""),
    (r"\bAwaitable\[(\w+)\]", r"\1"),
    (r"__a(enter|exit|iter|next)__", r"__\1__"),
    (r"\basynccontextmanager\b", "contextmanager"),
    (r"\bStopAsyncIteration\b", "StopIteration"),
    (r"\b(_?)Async(?=[A-Z])", r"\1"),
]


def translate(source: Path) -> str:
    text = source.read_text()
    for pattern, replacement in REPLACEMENTS:
        text = re.sub(pattern, replacement, text)
    return f"# Made by scripts/make_sync.py from _async/{source.name}, which is the one to edit.\n{text}"


def make() -> dict[str, str]:
    """Each file's text, as ruff leaves it."""
    with tempfile.TemporaryDirectory() as folder:
        for source in (PACKAGE / "_async").glob("*.py"):
            if source.name not in WRITTEN_BY_HAND:
                Path(folder, source.name).write_text(translate(source))
        shutil.copy(ROOT / "pyproject.toml", folder)
        for words in (["check", "--fix-only", "--select=F401,I,UP034"], ["format"]):
            subprocess.run(
                [sys.executable, "-m", "ruff", *words, "--quiet", "--no-cache"], cwd=folder, check=True
            )
        return {path.name: path.read_text() for path in Path(folder).glob("*.py")}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true")
    is_check, folder, made = parser.parse_args().check, PACKAGE / "_sync", make()
    found = {path.name: path.read_text() for path in folder.glob("*.py") if path.name not in WRITTEN_BY_HAND}
    stale = sorted(name for name in {*made, *found} if made.get(name) != found.get(name))
    if is_check and stale:
        raise SystemExit(f"run scripts/make_sync.py; out of date in python/arenite/_sync: {', '.join(stale)}")
    for name in stale:
        if name in made:
            (folder / name).write_text(made[name])
        else:
            (folder / name).unlink()


if __name__ == "__main__":
    main()
