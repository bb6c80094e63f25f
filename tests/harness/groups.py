"""Programs by which the sandboxes of a group call each other, and compose files written on the spot."""

import json
from pathlib import Path
from typing import Any

from .basics import wait_for
from .server import Server

OPEN_PORT, LOOPBACK_PORT = 8000, 8001
UNKNOWN, REFUSED = "unknown name", "ECONNREFUSED"

# Greets with its argument and the caller's address, and then echoes.
GREETER = f"""
import socket, sys, threading
def attend(connection, caller):
    with connection:
        connection.sendall(f"{{sys.argv[1]}} {{caller[0]}}\\n".encode())
        while data := connection.recv(1 << 16):
            connection.sendall(data)
def serve(listener):
    while True:
        threading.Thread(target=attend, args=listener.accept()).start()
for address in [("127.0.0.1", {LOOPBACK_PORT}), ("0.0.0.0", {OPEN_PORT})]:
    threading.Thread(target=serve, args=[socket.create_server(address)]).start()
"""

CALLER = f"""
import errno, json, socket, sys
def call(target):
    host, _, port = target.partition(":")
    try:
        with socket.create_connection((host, int(port or {OPEN_PORT})), 20) as connection:
            return connection.makefile().readline().strip()
    except socket.gaierror:
        return {UNKNOWN!r}
    except OSError as error:
        return errno.errorcode.get(error.errno, "timed out")
print(json.dumps([call(target) for target in sys.argv[1:]]))
"""


def greeter(says: str) -> list[str]:
    return ["python3", "-c", GREETER, says]


def greetings(who: Server, sandbox: str, *targets: str) -> list[str]:
    """For each `HOST` or `HOST:PORT`: what a greeter there says, or else the error."""
    return json.loads(who.output("exec", sandbox, "--", "python3", "-c", CALLER, *targets))


def reached(who: Server, sandbox: str, *targets: str) -> list[str]:
    """As `greetings`, without the caller's address."""
    return [it if it == UNKNOWN else it.split()[0] for it in greetings(who, sandbox, *targets)]


def start_greeter(who: Server, sandbox: str, says: str | None = None) -> None:
    who.output("exec", "-d", sandbox, "--", *greeter(says or sandbox))
    wait_for(lambda: reached(who, sandbox, "127.0.0.1") == [says or sandbox], "the greeter to listen")


def members(who: Server, group: str) -> dict[str, dict[str, Any]]:
    """By the service's name, or else the sandbox's."""
    listed = json.loads(who.output("compose", "ps", group, "--json"))
    return {member["service"] or member["sandbox"]: member for member in listed}


def compose_file(
    who: Server, services: dict[str, Any], files: dict[str, str] | None = None, **more: Any
) -> Path:
    """JSON is YAML. A service that names no image or build gets `host`."""
    services = {name: it if "build" in it else {"image": "host", **it} for name, it in services.items()}
    text = json.dumps({"services": services, **more})
    return who.host.tree({"compose.yaml": text, **(files or {})}) / "compose.yaml"


def up(who: Server, group: str, file: Path, *options: str) -> list[str]:
    return who.output("compose", "up", "-f", file, "--name", group, *options).split()
