"""For the tests of the Python package: programs that use it, and a network that fails."""

import contextlib
import shutil
import socket
import socketserver
import threading
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Literal

from .basics import REPOSITORY, binary, public_folder
from .server import Server


@cache
def package_folder() -> Path:
    """A copy of the package that every user can read, with the wheel's entry point."""
    folder = public_folder() / "python"
    shutil.copytree(REPOSITORY / "python/arenite", folder / "arenite")
    settings = (REPOSITORY / "pyproject.toml").read_text()
    entry_point = settings.partition("[project.entry-points.inspect_ai]\n")[2].splitlines()[0]
    (metadata := folder / "arenite-0.dist-info").mkdir()
    (metadata / "METADATA").write_text("Metadata-Version: 2.1\nName: arenite\nVersion: 0\n")
    (metadata / "entry_points.txt").write_text(f"[inspect_ai]\n{entry_point.replace(chr(34), '')}\n")
    return folder


def variables(server: Server | None = None) -> dict[str, str]:
    """For a program that imports the package. Without a server, it finds or starts one."""
    found = {"PYTHONPATH": str(package_folder()), "ARENITE_BIN": str(binary())}
    return {**found, "ARENITE_URL": server.url, "ARENITE_TOKEN": server.token} if server else found


Fault = Literal["lose the request", "lose the answer", "cut the answer", "refuse"]

REFUSAL = b'{"error_code":"TEMPORARILY_UNAVAILABLE","message":"wait"}'


class FaultyProxy(socketserver.ThreadingTCPServer):
    """Passes connections to the server, but does each fault that it is given to one request."""

    daemon_threads = True

    def __init__(self, server: Server):
        super().__init__(("127.0.0.1", 0), socketserver.BaseRequestHandler)
        self.url, self.target = f"http://127.0.0.1:{self.server_address[1]}", server.port
        self.faults: list[tuple[bytes, Fault, Callable[[], object]]] = []
        self.requests: list[str] = []
        self.connections = 0
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def __exit__(self, *_: object) -> None:
        self.shutdown()
        self.server_close()

    def plan(self, request: str, fault: Fault, meanwhile: Callable[[], object] = lambda: None) -> None:
        """For the next request whose first line has that text. `meanwhile` runs just before the hang-up."""
        self.faults.append((request.encode(), fault, meanwhile))

    def finish_request(self, client, _) -> None:
        self.connections += 1
        due: list[tuple[Fault, Callable[[], object]]] = []
        with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", self.target)) as server:
            threading.Thread(target=self._pass_answers, args=(server, client, due), daemon=True).start()
            while data := client.recv(1 << 16):
                line = data.partition(b"\r\n")[0]
                if line.endswith(b" HTTP/1.1"):
                    self.requests.append(line.decode())
                    if self.faults and self.faults[0][0] in line:
                        due.append(self.faults.pop(0)[1:])
                if due and due[0][0] == "refuse":
                    client.sendall(b"HTTP/1.1 503 \r\nContent-Length: %d\r\n\r\n%b" % (len(REFUSAL), REFUSAL))
                    due.clear()
                elif due and due[0][0] == "lose the request":
                    break
                else:
                    server.sendall(data)
            server.shutdown(socket.SHUT_RDWR)

    def _pass_answers(self, server: socket.socket, client: socket.socket, due: list) -> None:
        with contextlib.suppress(OSError):
            while data := server.recv(1 << 16):
                if due and due[0][0] == "cut the answer":
                    # Within a line of a stream.
                    if (at := data.find(b'"sequence_number":', 1)) < 0 or b'"start"' in data[:at]:
                        client.sendall(data)
                        continue
                    client.sendall(data[:at])
                if due:
                    due[0][1]()
                    break
                client.sendall(data)
            client.shutdown(socket.SHUT_RDWR)
