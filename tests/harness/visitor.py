"""Uses the network from inside a sandbox, one step at a time."""

import contextlib
import functools
import json
import select
import subprocess
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from . import dns
from .basics import binary
from .host import PATIENCE, Host, Word

PROGRAM = ["python3", "-Sc", Path(__file__).with_name("visitor_program.py").read_text()]
OWN_ADDRESS, RESOLVER = "192.0.0.2", "192.0.0.1"

REFUSED, RESET, UNKNOWN_NAME = "ECONNREFUSED", "ECONNRESET", "EAI_NONAME"
# Linux says the first, and gVisor the second.
NO_ROUTE = ("ENETUNREACH", "EHOSTUNREACH")


def is_standing_warning(line: str) -> bool:
    """Whether every run of some back end or user has it."""
    return any(words in line for words in ("no cgroup is delegated", "no disk limit", "is the host's root"))


class Visitor:
    """Has each function of `visitor_program` as a method."""

    def __init__(self, process: subprocess.Popen):
        self.process = process

    def __getattr__(self, function: str) -> Callable[..., Any]:
        return functools.partial(self._call, function)

    def __repr__(self) -> str:
        return "visitor"

    def _call(self, *call: object) -> Any:
        self.process.stdin.write(json.dumps(call) + "\n")
        self.process.stdin.flush()
        assert select.select([self.process.stdout], [], [], PATIENCE)[0], f"no answer to {call}"
        line = self.process.stdout.readline()
        assert line, self.process.stderr.read()
        return json.loads(line)

    def ask(
        self,
        name: str,
        kind: dns.Type = dns.Type.A,
        *,
        at: str = RESOLVER,
        tcp: bool = False,
        udp_size: int | None = None,
    ) -> dns.Reply:
        asked = dns.query(name, kind, udp_size)
        reply = self._call("framed" if tcp else "datagram", at, 53, asked.decode("latin-1"))
        assert not reply.startswith("E"), reply
        return dns.Reply.parse(reply.encode("latin-1"), asked)

    def leave(self) -> str:
        """Returns what was written to stderr, but for standing warnings."""
        errors = self.process.communicate(timeout=PATIENCE)[1]
        assert self.process.returncode == 0, errors
        return "".join(line for line in errors.splitlines(keepends=True) if not is_standing_warning(line))


@contextlib.contextmanager
def _visitor(host: Host, wrapper: Sequence[Word], env: Mapping[str, Word] | None = None) -> Iterator[Visitor]:
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with host.start([*wrapper, *PROGRAM], env, text=True, **pipes) as process:
        try:
            yield (visitor := Visitor(process))
            if process.returncode is None:
                visitor.leave()
        finally:
            process.kill()


def in_run(
    host: Host, *options: Word, env: Mapping[str, Word] | None = None
) -> contextlib.AbstractContextManager[Visitor]:
    return _visitor(host, [binary(), "run", *options, "--"], env)


def in_sandbox(host: Host, name: str) -> contextlib.AbstractContextManager[Visitor]:
    return _visitor(host, [binary(), "exec", "-i", name, "--"])


def outside(host: Host) -> contextlib.AbstractContextManager[Visitor]:
    """The control: the same user on the same machine, with no sandbox."""
    return _visitor(host, [])


def report(
    host: Host, options: Sequence[Word], *calls: Sequence[object], env: Mapping[str, Word] | None = None
) -> dict[str, Any]:
    """The report of a run that makes these calls, with their results added as `results`."""
    made = host.report(
        *options, "--", *PROGRAM, env=env, input="".join(json.dumps(call) + "\n" for call in calls)
    )
    assert made["returncode"] == 0, made
    return {**made, "results": [json.loads(line) for line in made["stdout"].splitlines()]}


def tally(refused: list[dict[str, Any]]) -> dict[tuple[str, str], int]:
    """The count for each protocol and destination in a list of refusals."""
    assert all(entry["reason"] for entry in refused), refused
    return {(entry["protocol"], entry["destination"]): entry["count"] for entry in refused}
