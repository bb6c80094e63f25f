"""HTTP by hand on a kept-alive socket, since Python's clients take as long as the server does."""

import functools
import io
import json
import secrets
import socket
import struct
from collections.abc import Iterator
from typing import Any

BLOCK = 1 << 20
# No answer takes nearly as long; this only turns a hang into a failure.
PATIENCE = 120
HOME = "/home/sandbox-agent"
SUCCESS = b'"exit_code":0'


class Connection:
    def __init__(self, port: int, token: str = ""):
        self.socket = socket.create_connection(("127.0.0.1", port), PATIENCE)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        # Python's own timeout costs a `poll` before every call, and its `makefile` is written in Python.
        self.socket.settimeout(None)
        for option in (socket.SO_RCVTIMEO, socket.SO_SNDTIMEO):
            self.socket.setsockopt(socket.SOL_SOCKET, option, struct.pack("ll", PATIENCE, 0))
        self._reader = io.BufferedReader(io.FileIO(self.socket.fileno(), closefd=False), 1 << 16)
        self._head = f"HTTP/1.1\r\nHost: 127.0.0.1\r\nAuthorization: Bearer {token}"

    def close(self) -> None:
        self._reader.close()
        self.socket.close()

    def send(self, method: str, route: str, body: bytes = b"") -> None:
        head = f"{method} {route} {self._head}\r\nContent-Length: {len(body)}\r\n\r\n".encode()
        for part in [head + body] if len(body) < BLOCK else [head, body]:
            self.socket.sendall(part)

    def pieces(self) -> Iterator[bytes]:
        """The body of the next answer, which must be a success, as it comes."""
        head = self._head_of_answer().lower()
        status = head[: head.find(b"\r")]
        if b"\ntransfer-encoding: chunked" in head:
            body = self._chunks()
        else:
            body = self._blocks(int(head.partition(b"\ncontent-length:")[2].partition(b"\r")[0] or 0))
        if status[9:10] != b"2":
            raise RuntimeError(f"the server answered {status!r}: {b''.join(body)!r}")
        return body

    def _head_of_answer(self) -> bytes:
        if (end := self._reader.peek().find(b"\r\n\r\n")) >= 0:
            return self._reader.read(end + 4)
        head = b""
        while (line := self._reader.readline()).strip():
            head += line
        return head

    def _chunks(self) -> Iterator[bytes]:
        while size := int(self._reader.readline(), 16):
            yield self._reader.read(size)
            self._reader.readline()
        self._reader.readline()

    def _blocks(self, length: int) -> Iterator[bytes]:
        while length:
            if not (block := self._reader.read(min(length, BLOCK))):
                raise RuntimeError("the server cut its answer short")
            length -= len(block)
            yield block

    def answer(self, expected: bytes = b"") -> bytes:
        body = b"".join(self.pieces())
        if expected not in body:
            raise RuntimeError(f"the answer lacks {expected!r}: {body!r}")
        return body

    def call(self, method: str, route: str, body: bytes = b"", expected: bytes = b"") -> bytes:
        self.send(method, route, body)
        return self.answer(expected)


def command(argv: list[str]) -> bytes:
    return _encode_command(*argv)


@functools.lru_cache
def _encode_command(program: str, *arguments: str) -> bytes:
    return json.dumps({"cmd": program, "args": arguments}).encode()


def content_route(name: str, file: str) -> str:
    return f"/api/2.0/sandbox-files/sandboxes/{name}/content?path={HOME}/{file}"


class Client(Connection):
    """Arenite's API. Every sandbox has the default settings."""

    def begin_create(self) -> str:
        name = f"bench-{secrets.token_hex(6)}"
        self.send("POST", f"/api/2.0/sandboxes?sandbox_id={name}", b"{}")
        return name

    def finish_create(self) -> None:
        self.answer(b"RUNNING")

    def create(self) -> str:
        name = self.begin_create()
        self.finish_create()
        return name

    def delete(self, name: str) -> None:
        self.call("DELETE", f"/api/2.0/sandboxes/{name}")

    def run(self, name: str, argv: list[str]) -> None:
        self.call("POST", f"/api/2.0/sandbox-exec/sandboxes/{name}/exec-sync", command(argv), SUCCESS)

    def begin_stream(self, name: str, argv: list[str]) -> None:
        self.send("POST", f"/arenite/v1/sandboxes/{name}/commands:run", command(argv))

    def first_output(self) -> Iterator[bytes]:
        """Waits for a streamed command's first output, and returns the rest of the stream."""
        pieces = self.pieces()
        if not any(b'{"output"' in piece for piece in pieces):
            raise RuntimeError("the command printed nothing")
        return pieces

    def page(self, size: int) -> bytes:
        return self.call("GET", f"/api/2.0/sandboxes?page_size={size}")

    def names(self) -> list[str]:
        listing: dict[str, Any] = json.loads(self.page(5000))
        return [one["name"].removeprefix("sandboxes/") for one in listing.get("sandboxes", [])]
