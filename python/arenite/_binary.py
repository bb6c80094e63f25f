"""Finds and runs the `arenite` program, which the wheel installs beside this package."""

import os
import subprocess
from typing import IO

from .errors import InvalidRequestError, ServerError


def find() -> str:
    if chosen := os.environ.get("ARENITE_BIN"):
        if not _is_program(chosen):
            raise ServerError(f"ARENITE_BIN is {chosen!r}, which is not a program; correct it, or unset it")
        return os.path.abspath(chosen)
    packages = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))
    folders = []
    if os.path.basename(packages) in ("site-packages", "dist-packages"):
        # PREFIX/lib/python3.N/site-packages, whether or not that environment is active.
        folders.append(os.path.normpath(f"{packages}/../../../bin"))
    # The first is where `pip install --target` puts it.
    for folder in [*folders, f"{packages}/bin", *filter(os.path.isabs, os.get_exec_path())]:
        if _is_program(path := os.path.join(folder, "arenite")):
            return path
    raise ServerError("cannot find the program `arenite`; install the package with pip, or set ARENITE_BIN")


def _is_program(path: str) -> bool:
    return os.path.isfile(path) and os.access(path, os.X_OK)


def run(*words: str, stdout: IO[bytes] | int = subprocess.PIPE) -> bytes:
    """Returns its stdout. If it fails, the error has its reason."""
    done = subprocess.run([find(), *words], stdin=subprocess.DEVNULL, stdout=stdout, stderr=subprocess.PIPE)
    if done.returncode != 0:
        reason = done.stderr.decode(errors="replace").strip().removeprefix("arenite: ")
        raise InvalidRequestError(reason or f"`arenite {words[0]}` ended with code {done.returncode}")
    return done.stdout
