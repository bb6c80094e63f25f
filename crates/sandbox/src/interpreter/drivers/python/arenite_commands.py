"""`!command`, with IPython too. Its own way needs a terminal, and hides an interrupt from the cell."""

from __future__ import annotations

import codecs
import importlib
import os
import site
import subprocess
import sys


def arguments(command: str) -> list[str]:
    return ["/bin/bash" if os.path.exists("/bin/bash") else "/bin/sh", "-c", command]


def run(command: str) -> int:
    """Both of its streams go to `sys.stdout`, as in a notebook. Returns the exit code."""
    try:
        sys.stdout.flush()
        descriptor = sys.stdout.fileno()
    except (AttributeError, OSError, ValueError):
        descriptor = subprocess.PIPE
    with subprocess.Popen(arguments(command), stdout=descriptor, stderr=subprocess.STDOUT) as process:
        if process.stdout:
            decoder = codecs.getincrementaldecoder("utf-8")("replace")
            while chunk := os.read(process.stdout.fileno(), 1 << 16):
                sys.stdout.write(decoder.decode(chunk))
            sys.stdout.write(decoder.decode(b"", final=True))
        process.wait()
    notice_new_packages()
    return process.returncode


def capture(command: str) -> tuple[int, str]:
    done = subprocess.run(arguments(command), stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
    notice_new_packages()
    return done.returncode, done.stdout.decode(errors="replace")


def notice_new_packages() -> None:
    """The user's own folder is put on the path only if it is there when Python starts."""
    if site.ENABLE_USER_SITE and os.path.isdir(own := site.getusersitepackages()) and own not in sys.path:
        site.addsitedir(own)
    importlib.invalidate_caches()
