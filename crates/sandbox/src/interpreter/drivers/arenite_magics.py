"""The commonest of IPython's additions to Python: `!command`, `%magic` and `%%magic`."""

from __future__ import annotations

import os
import re
import shlex
import subprocess
import sys
import time

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

LINE = re.compile(r"(\s*(?:[\w.]+(?:\s*,\s*[\w.]+)*\s*=\s*)?)(?:!(.*)|%([A-Za-z]\w*)\s*(.*))")
CELL = re.compile(r"\s*%%(\w+)[ \t]*(.*)\n?((?s:.*))")
VARIABLE = re.compile(r"\{\{|\}\}|(?<!\$)\{([^{}]+)\}|\$([A-Za-z_]\w*)")
SHELL = "/bin/bash" if os.path.exists("/bin/bash") else "/bin/sh"


class UsageError(Exception):
    pass


def parse(source: str, parse_python: Callable[[str], Any]) -> Any:
    """Only a line at which Python stumbles is taken for a magic, so none within a string is."""
    if cell := CELL.fullmatch(source):
        return parse_python(f"_arenite.cell{cell.groups()!r}")
    lines = source.replace("\r\n", "\n").split("\n")
    # As when code is pasted from within a block.
    first = next((line for line in lines if line.strip()), "")
    indent = first[: len(first) - len(first.lstrip())]
    lines = [line[len(indent) :] if line.startswith(indent) else line for line in lines]
    while True:
        try:
            return parse_python("\n".join(lines))
        except SyntaxError as error:
            at = min(error.lineno or 1, len(lines)) - 1
            while at > 0 and lines[at - 1].endswith("\\"):
                at -= 1
            end = at
            while end + 1 < len(lines) and lines[end].endswith("\\"):
                end += 1
            magic = LINE.fullmatch("".join(line[:-1] for line in lines[at:end]) + lines[end])
            if not magic:
                raise
        before, command, name, rest = magic.groups()
        call = f"line({name!r}, {rest!r}" if name else f"shell({command!r}, {bool(before.strip())}"
        lines[at : end + 1] = [f"{before}_arenite.{call}, locals())", *[""] * (end - at)]


class Magics:
    def __init__(self, namespace: dict[str, Any], evaluate: Callable[[str], object]):
        self.namespace, self.evaluate = namespace, evaluate

    def expand(self, text: str, local: dict[str, Any]) -> str:
        """Fills in `{expression}` and `$name`. What Python does not know is left for the shell."""

        def fill(found: re.Match[str]) -> str:
            expression = found[1] or found[2]
            if not expression:
                return found[0][0]
            try:
                known = {**self.namespace, **local}
                return str(known[expression] if found[2] else eval(expression, known))
            except Exception:
                return found[0]

        return VARIABLE.sub(fill, text)

    def shell(self, command: str, capture: bool, local: dict[str, Any]) -> list[str] | None:
        outputs: Any = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT} if capture else {}
        done = subprocess.run([SHELL, "-c", self.expand(command, local)], **outputs)
        self.namespace["_exit_code"] = done.returncode
        return done.stdout.decode(errors="replace").splitlines() if capture else None

    def timed(self, source: str) -> object:
        began = time.perf_counter()
        value = self.evaluate(source)
        print(f"Wall time: {time.perf_counter() - began:.3g} s")
        return value

    def line(self, name: str, rest: str, local: dict[str, Any]) -> object:
        if name == "time":
            return self.timed(rest)
        if name == "pip":
            self.shell(f"{shlex.quote(sys.executable)} -m pip {rest}", False, local)
            notice_new_packages()
        elif name == "cd":
            os.chdir(os.path.expanduser(" ".join(shlex.split(self.expand(rest, local))) or "~"))
            print(os.getcwd())
        elif name == "pwd":
            return os.getcwd()
        elif name == "env":
            variable, *value = re.split(r"\s*=\s*|\s+", self.expand(rest, local).strip(), maxsplit=1)
            if not value:
                return os.environ[variable] if variable else dict(os.environ)
            os.environ[variable] = value[0]
        elif name not in ("matplotlib", "config"):
            raise UsageError(f"%{name} is not supported; there are %pip, %cd, %pwd, %env, %time and !command")
        return None

    def cell(self, name: str, rest: str, body: str) -> object:
        if name == "time":
            return self.timed(body)
        if name in ("bash", "sh"):
            subprocess.run([name], input=body.encode()).check_returncode()
        elif name == "writefile" and (words := shlex.split(rest)):
            with open(
                os.path.expanduser(words[-1]), "a" if "-a" in words[:-1] else "w", encoding="utf-8"
            ) as file:
                file.write(body if body.endswith("\n") else body + "\n")
        else:
            raise UsageError(
                f"%%{name} is not supported; there are %%bash, %%sh, %%time and %%writefile FILE"
            )
        return None


def notice_new_packages() -> None:
    """The user's own folder is put on the path only if it is there when Python starts."""
    import importlib
    import site

    if site.ENABLE_USER_SITE and os.path.isdir(own := site.getusersitepackages()) and own not in sys.path:
        site.addsitedir(own)
    importlib.invalidate_caches()
