"""`!command` and a few magics, for a Python without IPython. Every other use says that it needs IPython."""

from __future__ import annotations

import os
import re
import shlex
import subprocess
import sys
import time

import arenite_commands as commands
import arenite_errors as errors

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

LINE = re.compile(r"(\s*(?:[\w.]+(?:\s*,\s*[\w.]+)*\s*=\s*)?)(?:!(.*)|%([A-Za-z]\w*)\s*(.*))")
CELL = re.compile(r"\s*%%(\w+)[ \t]*(.*)\n?((?s:.*))")
# Help, a pasted prompt, and the usual magics without their `%`.
IPYTHON_ONLY = re.compile(
    r"\s*(\?.*|[\w.*%]+\?\??\s*|>>> .*|(pip|conda|cd|ls|cat|mkdir|run|timeit) +[^ =(].*)"
)
VARIABLE = re.compile(r"\{\{|\}\}|(?<!\$)\{([^{}]+)\}|\$(\$?[A-Za-z_]\w*)((?:\.\w+)*)")


class UsageError(Exception):
    pass


def refusal(what: str) -> UsageError:
    return UsageError(errors.needs_ipython(f"`{what.strip()}`"))


def translate(source: str, parse: Callable[[str], Any]) -> tuple[str, Any]:
    """Returns Python, and its tree. Only a line at which Python stumbles is taken for a magic."""
    if cell := CELL.fullmatch(source):
        source = f"_arenite.cell{cell.groups()!r}"
        return source, parse(source)
    lines = source.split("\n")
    # As when code is pasted from within a block.
    first = next((line for line in lines if line.strip()), "")
    indent = first[: len(first) - len(first.lstrip())]
    lines = [line[len(indent) :] if line.startswith(indent) else line for line in lines]
    while True:
        source = "\n".join(lines)
        try:
            return source, parse(source)
        except SyntaxError as error:
            at = min(error.lineno or 1, len(lines)) - 1
            while at > 0 and lines[at - 1].endswith("\\"):
                at -= 1
            end = at
            while end + 1 < len(lines) and lines[end].endswith("\\"):
                end += 1
            whole = " ".join([*(line[:-1] for line in lines[at:end]), lines[end]])
            if IPYTHON_ONLY.fullmatch(whole):
                raise refusal(whole) from None
            magic = LINE.fullmatch(whole)
            if not magic:
                raise
        before, command, name, rest = magic.groups()
        call = f"line({name!r}, {rest!r}" if name else f"shell({command!r}, {bool(before.strip())}"
        lines[at : end + 1] = [f"{before}_arenite.{call})", *[""] * (end - at)]


class Magics:
    def __init__(self, namespace: dict[str, Any], evaluate: Callable[..., object]):
        self.namespace, self.evaluate = namespace, evaluate

    def expand(self, text: str, local: Any) -> str:
        """Fills in `{expression}` and `$name`. What Python does not know is left for the shell."""
        known = {**self.namespace, **local}

        def fill(found: re.Match[str]) -> str:
            expression, name, attributes = found.groups()
            if not expression and not name:
                return found[0][0]
            if name and text.count("'", found.end()) % 2:
                return found[0]
            if name and name.startswith("$"):
                return found[0][1:]
            try:
                if expression or name in known:
                    return str(eval(expression or name + attributes, known))
            except Exception:
                if name:
                    return f"{known[name]}{attributes}"
            return found[0]

        return VARIABLE.sub(fill, text)

    def shell(self, command: str, is_assigned: bool) -> list[str] | None:
        expanded = self.expand(command, sys._getframe(1).f_locals)
        if not is_assigned and not command.startswith("!"):
            self.namespace["_exit_code"] = commands.run(expanded)
            return None
        self.namespace["_exit_code"], output = commands.capture(expanded.lstrip("!"))
        return output.splitlines()

    def timed(self, source: str, caller: Any) -> object:
        name = f"{caller.f_code.co_filename[:-1]}, timed from line {caller.f_lineno}>"
        began = time.perf_counter()
        value = self.evaluate(source, name, self.namespace, caller.f_locals)
        print(f"Wall time: {time.perf_counter() - began:.3g} s")
        return value

    def line(self, name: str, rest: str) -> object:
        caller = sys._getframe(1)
        if name == "time" and not rest.startswith("--"):
            return self.timed(rest, caller)
        rest = self.expand(rest, caller.f_locals).strip()
        if name == "pip":
            self.namespace["_exit_code"] = commands.run(f"{shlex.quote(sys.executable)} -m pip {rest}")
        elif name == "cd" and not rest.startswith("-"):
            os.chdir(os.path.expanduser(" ".join(shlex.split(rest)) or "~"))
            print(os.getcwd())
        elif name == "pwd":
            return os.getcwd()
        elif name == "env":
            variable, *value = re.split(r"\s*=\s*|\s+", rest, maxsplit=1)
            if not value:
                return os.environ[variable] if variable else dict(os.environ)
            os.environ[variable] = value[0]
        elif name not in ("matplotlib", "config"):
            raise refusal(f"%{name} {rest}")
        elif (name, rest) != ("matplotlib", "inline"):
            print(f"arenite: this line did nothing. {refusal(f'%{name} {rest}')}", file=sys.stderr)
        return None

    def cell(self, name: str, rest: str, body: str) -> object:
        caller = sys._getframe(1)
        words = shlex.split(self.expand(rest, caller.f_locals))
        if name == "time" and not words:
            return self.timed(body, caller)
        if name in ("bash", "sh") and not words:
            subprocess.run([name], input=body.encode()).check_returncode()
            commands.notice_new_packages()
            return None
        paths = [word for word in words if word not in ("-a", "--append")]
        if name != "writefile" or len(paths) != 1 or paths[0].startswith("-"):
            raise refusal(f"%%{name} {rest}")
        with open(os.path.expanduser(paths[0]), "w" if paths == words else "a", encoding="utf-8") as file:
            file.write(body if body.endswith("\n") else body + "\n")
        return None
