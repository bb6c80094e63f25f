"""Secrets, and a host in the test internet that shows what it is sent."""

import json
import subprocess
from pathlib import Path
from typing import Any

from .basics import need
from .host import Host
from .internet import Internet
from .server import Server

# It has characters that URLs and JSON write otherwise.
VALUE = 'sk-live-7Qx/p+Zk"9fTw2Lm4Rv8'
PLAIN_VALUE = "sk-live-Hn3Bc6Yd1Gs5Jk0Pw7"
HOST, STRANGER = "example.com", "tenant.example.org"
# The ports of api_host.mjs: HTTP/2 and 1.1; HTTP/1.1 and WebSocket; an untrusted certificate; no TLS.
BOTH, OLD, IMPOSTOR, PLAIN, OTHER_PLAIN = 8443, 8444, 8445, 8080, 8081


class ApiHost:
    """It answers at every address and name of the test internet."""

    def __init__(self, internet: Internet):
        site = internet.site
        site.make_certificate("impostor", "-addext", f"subjectAltName=DNS:{HOST}")
        self._log = site.folder / "requests.jsonl"
        # What arenite itself needs in order to trust the test hosts.
        self.env = {"SSL_CERT_FILE": site.authority}
        argv = [need("node"), Path(__file__).with_name("api_host.mjs"), site.folder, self._log]
        with internet.world.entered():
            self._process = subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        assert self._process.stdout.readline() == b"listening\n"

    def close(self) -> None:
        self._process.communicate(timeout=60)

    def server(self, host: Host, *variables: str) -> Server:
        return Server(host, wrapper=["env", f"SSL_CERT_FILE={self.env['SSL_CERT_FILE']}", *variables])

    def take_requests(self) -> list[dict[str, Any]]:
        """Those since the last call."""
        lines = self._log.read_text().splitlines() if self._log.exists() else []
        self._log.write_text("")
        return [json.loads(line) for line in lines]

    def take_logins(self) -> list[str | None]:
        return [request["headers"].get("authorization") for request in self.take_requests()]


def set_secret(host: Host, name: str, value: str, *hosts: str, env: Any = None) -> str:
    """Returns its placeholder."""
    done = host.call(["secret", "set", name, *(f"--host={it}" for it in hosts)], env, input=value + "\n")
    assert done.returncode == 0, done.stderr
    listed = json.loads(host.call(["secret", "ls", "--json"], env).stdout)
    return next(secret["placeholder"] for secret in listed if secret["name"] == name)


def curl(path: str = "/", *options: str, host: str = HOST, port: int = BOTH, scheme: str = "https") -> str:
    """A line for the shell, which sends the variable KEY as a bearer token."""
    return (
        f"""curl -sS -H "Authorization: Bearer $KEY" {" ".join(options)} '{scheme}://{host}:{port}{path}'"""
    )
