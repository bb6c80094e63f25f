"""OpenSSH's own programs, set up as the manual says."""

import contextlib
import subprocess
from collections.abc import Iterator
from typing import Any

from .basics import Word, need
from .host import Host
from .server import Server


class Ssh:
    """For one sandbox. The client is on a `Host` of its own, since OpenSSH needs a user that has a name."""

    def __init__(self, client: Host, server: Server, *options: Word):
        self.client, self.server = client, server
        self.name = server.output("create", *options).strip()
        self.host = f"{self.name}.arenite"
        variables = client.file("env.sh", f"export ARENITE_URL={server.url} ARENITE_TOKEN={server.token}\n")
        self.config = client.file("config", client.call(["ssh-config", "--env-file", variables]).stdout)

    def argv(self, tool: str, *args: Word) -> list[Word]:
        return [need(tool), "-F", self.config, *args]

    def call(self, tool: str, *args: Word, **options: Any) -> subprocess.CompletedProcess:
        return self.client.outside(self.argv(tool, *args), **options)

    def output(self, tool: str, *args: Word, **options: Any) -> Any:
        """It must succeed, with no warning."""
        done = self.call(tool, *args, **options)
        assert done.returncode == 0 and not done.stderr, (done.returncode, done.stderr)
        return done.stdout

    def sh(self, line: str, *args: Word, **options: Any) -> Any:
        return self.output("ssh", *args, self.host, line, **options)

    def inside(self, script: str) -> str:
        """Without SSH."""
        return self.server.output("exec", self.name, "--", "sh", "-ec", script)

    @contextlib.contextmanager
    def running(self, *args: Word, **options: Any) -> Iterator[subprocess.Popen]:
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        with self.client.start(self.argv("ssh", *args), **{**pipes, **options}) as process:
            try:
                yield process
            finally:
                process.kill()

    @contextlib.contextmanager
    def connected(self, *args: Word) -> Iterator[subprocess.Popen]:
        """In the block, its forwards are open."""
        with self.running("-o", "ExitOnForwardFailure=yes", *args, self.host, "echo; cat") as process:
            assert process.stdout.readline() == b"\n", process.stderr.read()
            yield process
