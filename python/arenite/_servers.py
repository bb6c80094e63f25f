"""Finds the server on this machine's data folder, or else starts a private one."""

from __future__ import annotations

import atexit
import contextlib
import json
import os
import subprocess
import tempfile
import threading
from urllib.parse import urlsplit

from . import _binary
from .errors import InvalidRequestError, ServerError, UnavailableError

# `arenite serve -- COMMAND` lasts as long as its command. This one ends when the pipe on its stdin is closed,
# and the kernel closes that however this program ends.
_HOLDER = 'echo "$ARENITE_URL $ARENITE_TOKEN $GRPC_DEFAULT_SSL_ROOTS_FILE_PATH"; read -r _'


class Address:
    def __init__(self, url: str, token: str, private: PrivateServer | None = None) -> None:
        try:
            parts = urlsplit(url.strip())
            port = parts.port
            if parts.scheme not in ("http", "https") or not parts.hostname or parts.username is not None:
                raise ValueError
            self.authority = parts.netloc.encode("idna")
        except ValueError:
            fix = "write one such as https://lab.example.com:7457"
            raise InvalidRequestError(f"the server's address {url!r} is not valid; {fix}") from None
        self.token = token.strip().removeprefix("\ufeff")
        if not (self.token and self.token.isascii() and self.token.isprintable()):
            raise InvalidRequestError("the token is empty or has odd characters; `arenite env` prints one")
        self.has_tls, self.host = parts.scheme == "https", parts.hostname
        self.port = port or (443 if self.has_tls else 80)
        self.prefix = parts.path.rstrip("/")
        self.url = f"{parts.scheme}://{parts.netloc}{self.prefix}"
        self.private = private


class PrivateServer:
    """A temporary server, whose sandboxes are deleted when it ends."""

    def __init__(self) -> None:
        program = _binary.find()
        with tempfile.TemporaryFile() as log:
            self._log = os.dup(log.fileno())
        # In a session of its own, so that Ctrl-C, or a signal to this program's group, leaves it time to
        # clean up.
        self._process = subprocess.Popen(
            [program, "serve", "--", "/bin/sh", "-c", _HOLDER],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
            start_new_session=True,
        )
        assert self._process.stdout
        try:
            with self._process.stdout as output:
                words = os.fsdecode(output.readline()).removesuffix("\n").split(" ", 2)
            if len(words) != 3:
                raise ServerError(f"cannot start a private server: {self.last_words()}")
        except BaseException:
            self.end()
            raise
        url, token, roots = words
        self.address = Address(url, token, self)
        self.folder = os.path.dirname(roots)
        """Its own data folder, by which the command line finds it."""

    def last_words(self) -> str:
        start = max(os.fstat(self._log).st_size - 2000, 0)
        said = os.pread(self._log, 2000, start).decode(errors="replace")
        return said.strip().removeprefix("arenite: ") or "it gave no reason"

    def release(self) -> None:
        """The server ends once no process holds its pipe."""
        assert self._process.stdin
        self._process.stdin.close()

    def end(self) -> None:
        """In a forked child, the wait returns at once."""
        self.release()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(60)


_lock = threading.Lock()
_private: PrivateServer | None = None


def find(token: str | None) -> Address:
    """A program that has started a private server stays with it. `token` is for a server that is running."""
    global _private
    with _lock:
        if _private:
            return _private.address
        try:
            found = _binary.run("env", "--json", "--if-running")
        except InvalidRequestError as error:
            raise UnavailableError(str(error)) from None
        if found:
            variables = json.loads(found)
            return Address(variables["ARENITE_URL"], token or variables["ARENITE_TOKEN"])
        if token:
            fix = "set ARENITE_URL too, or leave the token out to get a private server"
            raise UnavailableError(f"a token is given, but no server is running on this machine; {fix}")
        _private = PrivateServer()
        return _private.address


def give_up(private: PrivateServer) -> str:
    """For a private server that no longer answers, so that the next call starts another. Returns its last
    words."""
    global _private
    with _lock:
        if _private is private:
            _private = None
        private.release()
    return private.last_words()


def _end_private_server() -> None:
    if _private:
        _private.end()


def _after_fork_in_child() -> None:
    """A child may use its parent's server, but must not keep it alive."""
    _lock.release()
    if _private:
        _private.release()


atexit.register(_end_private_server)
os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_after_fork_in_child)
