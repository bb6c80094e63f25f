"""Small C programs for what Python cannot do, each compiled once."""

import functools
import subprocess
from pathlib import Path

from .basics import need, public_folder


@functools.cache
def compiled(name: str, source: str, compiler: str, *flags: str) -> Path:
    """A static program that every user may run."""
    program = public_folder() / name
    words = [need(compiler), "-static", *flags, "-xc", "-", "-o", program]
    subprocess.run(words, input=source, text=True, check=True)
    program.chmod(0o755)
    return program
