"""Tries Python statements, in a sandbox or outside, and names the exact error of each."""

import json
from typing import Any

from .host import Host, Word

PROGRAM = """
import ctypes, errno, fcntl, json, os, resource, signal, socket, sys

libc = ctypes.CDLL(None, use_errno=True)

def checked(result):
    if result == -1:
        raise OSError(ctypes.get_errno(), "")

def write(path, text="x"):
    with open(path, "w") as file:
        file.write(text)

def attempt(statement):
    try:
        exec(statement, globals())
    except OSError as error:
        return errno.errorcode[error.errno]
    return "ok"

print(json.dumps([attempt(statement) for statement in sys.argv[1:]]))
"""


def inside(host: Host, *statements: str, options: tuple[Word, ...] = (), **more: Any) -> list[str]:
    """For each statement, `ok` or the name of its errno."""
    return json.loads(host.output(*options, "-c", PROGRAM, *statements, **more))


def outside(host: Host, *statements: str, **more: Any) -> list[str]:
    """The control: the same, as the same user, with no sandbox."""
    done = host.outside(["python3", "-c", PROGRAM, *statements], **more)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)
