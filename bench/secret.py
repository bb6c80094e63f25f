#!/usr/bin/env python3
"""Measures what a secret adds to a new TLS request, to one on an open connection, and to each event of a
streamed answer. All of it happens in network namespaces of its own, so no traffic leaves. Needs root."""

import argparse
import contextlib
import ctypes
import http.server
import os
import random
import ssl
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

from harness import release_binary, report

IN_NAMESPACE, UNDER_SERVER = "--in-namespace", "--under-server"
CLONE_NEWNET = 0x4000_0000
MACHINE, HOST_ADDRESS = "203.0.113.1", "203.0.113.9"
HOST, OTHER_HOST = "api.example.com", "other.example.com"
VALUE = "sk-a-value-for-the-benchmark"
EVENTS, EVENT_PAUSE = 20, 0.002
WARM_UP = 5

# It times itself, and loads its roots once, as an SDK does. A line on stdin says what to do.
CLIENT = """
import http.client, os, ssl, subprocess, sys, time
host, context = sys.argv[1], ssl.create_default_context()
context.set_alpn_protocols(["http/1.1"])
login = "Bearer " + os.environ["KEY"]
def ask(connection, path):
    connection.request("GET", path, headers={"Authorization": login})
    response = connection.getresponse()
    assert response.status == 200
    return response
kept = http.client.HTTPSConnection(host, context=context)
for line in sys.stdin:
    started = time.monotonic()
    if line == "new\\n":
        connection = http.client.HTTPSConnection(host, context=context)
        ask(connection, "/").read()
        connection.close()
    elif line == "open\\n":
        ask(kept, "/").read()
    elif line == "curl\\n":
        subprocess.run(["curl", "-sfo/dev/null", "-HAuthorization: " + login, f"https://{host}/"], check=True)
    else:
        print(*[time.monotonic() - float(sent) for sent in ask(kept, "/events")])
        continue
    print(time.monotonic() - started)
"""
PARTS = {
    "new": "A request on a new TLS connection, from Python",
    "curl": "A request by a new curl",
    "open": "A request on an open connection",
    "events": "From the host's write of an event to the client's read",
}
SUBJECT = "With a secret"


class Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_: object) -> None:
        pass

    def do_GET(self) -> None:
        if self.headers["Host"] == HOST and self.headers["Authorization"] != f"Bearer {VALUE}":
            self.send_error(401)
        elif self.path == "/events":
            self.wfile.write(b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n")
            for _ in range(EVENTS):
                time.sleep(EVENT_PAUSE)
                event = b"%.7f\n" % time.monotonic()
                self.wfile.write(b"%x\r\n%b\r\n" % (len(event), event))
            self.wfile.write(b"0\r\n\r\n")
        else:
            self.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\n{}")


def ip(*commands: str) -> None:
    subprocess.run(["ip", "-batch", "-"], input="\n".join(commands) + "\n", text=True, check=True)


def make_certificates(folder: Path) -> None:
    """An authority, and its certificate for both hosts. Their keys are RSA's, as most public hosts' are."""
    names = f"subjectAltName=DNS:{HOST},DNS:{OTHER_HOST}"
    signed = f"-CA authority.pem -CAkey authority.key -addext basicConstraints=CA:FALSE -addext {names}"
    for name, more in [("authority", "-addext keyUsage=keyCertSign"), ("host", signed)]:
        words = (
            f"openssl req -x509 -newkey rsa:2048 -nodes -subj /CN={name} -keyout {name}.key -out {name}.pem"
        )
        subprocess.run(f"{words} {more}".split(), cwd=folder, check=True, capture_output=True)


def start_host(folder: Path) -> None:
    """In a namespace of its own, since Arenite refuses the machine's own addresses."""
    ready = threading.Event()

    def serve() -> None:
        if ctypes.CDLL(None).unshare(CLONE_NEWNET) != 0:
            return
        ip(
            f"link add name wire type veth peer name wire netns {os.getpid()}",
            f"address add {HOST_ADDRESS}/24 dev wire",
            "link set wire up",
        )
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(folder / "host.pem", folder / "host.key")
        with http.server.ThreadingHTTPServer((HOST_ADDRESS, 443), Handler) as server:
            server.socket = context.wrap_socket(
                server.socket, server_side=True, do_handshake_on_connect=False
            )
            ready.set()
            server.serve_forever()

    (folder / "hosts").write_text(f"127.0.0.1 localhost\n{HOST_ADDRESS} {HOST} {OTHER_HOST}\n")
    subprocess.run(["mount", "--bind", folder / "hosts", "/etc/hosts"], check=True)
    threading.Thread(target=serve, daemon=True).start()
    if not ready.wait(10):
        raise SystemExit("the host did not start")
    ip(f"address add {MACHINE}/24 dev wire", "link set wire up")


def measure(arenite: str, folder: Path, rounds: int) -> None:
    def call(*args: str | Path, input: str = "") -> str:
        return subprocess.check_output([arenite, *args], input=input, text=True).strip()

    call("secret", "set", "KEY", "--host", HOST, input=VALUE)
    contenders = {
        SUBJECT: (["--secret", "KEY"], HOST),
        "Without one": (["-e", f"KEY={VALUE}"], HOST),
        "With one that is for another host": (["--secret", "KEY"], OTHER_HOST),
    }
    with contextlib.ExitStack() as stack:
        clients = {}
        for name, (options, host) in contenders.items():
            sandbox = call("create", *options, "-e", "SSL_CERT_FILE=/tmp/roots.pem")
            call("cp", folder / "roots.pem", f"{sandbox}:/tmp/roots.pem")
            argv = [arenite, "exec", "-i", sandbox, "--", "python3", "-c", CLIENT, host]
            pipe = subprocess.PIPE
            clients[name] = stack.enter_context(subprocess.Popen(argv, stdin=pipe, stdout=pipe, bufsize=0))
        shuffler = random.Random(0)
        for part, title in PARTS.items():
            times: dict[str, list[float]] = {name: [] for name in clients}
            count = rounds if part in ("new", "open") else max(2, rounds // 10)
            for round_number in range(-WARM_UP, count):
                for name, client in shuffler.sample(list(clients.items()), len(clients)):
                    assert client.stdin and client.stdout
                    client.stdin.write(f"{part}\n".encode())
                    if not (seconds := client.stdout.readline().split()):
                        raise SystemExit(f"{name}: the client failed")
                    if round_number >= 0:
                        times[name] += [float(it) * 1000 for it in seconds]
            print(f"{title}\n")
            report(times, SUBJECT)
            cost = statistics.median(times[SUBJECT]) - statistics.median(times["Without one"])
            print(f"\nA secret adds {cost:.2f} ms.\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=1000)
    parser.add_argument(IN_NAMESPACE, metavar="ARENITE", help=argparse.SUPPRESS)
    parser.add_argument(UNDER_SERVER, type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.under_server:
        return measure(options.in_namespace, options.under_server, options.rounds)
    if not (arenite := options.in_namespace):
        if os.geteuid() != 0:
            raise SystemExit("this needs root, to make network namespaces")
        os.execvp(
            "unshare",
            ["unshare", "--net", "--mount", sys.executable, *sys.argv, IN_NAMESPACE, release_binary()],
        )
    ip("link set lo up")
    with tempfile.TemporaryDirectory(dir="/var/tmp") as name:
        folder = Path(name)
        make_certificates(folder)
        start_host(folder)
        system = Path(ssl.get_default_verify_paths().cafile or "/etc/ssl/certs/ca-certificates.crt")
        (folder / "roots.pem").write_text(system.read_text() + (folder / "authority.pem").read_text())
        env = {name: value for name, value in os.environ.items() if not name.lower().endswith("_proxy")}
        env |= {"ARENITE_DATA_DIR": str(folder / "data"), "SSL_CERT_FILE": str(folder / "authority.pem")}
        env.pop("ARENITE_SECRETS_KEY_FILE", None)
        under_server = [sys.executable, *sys.argv, UNDER_SERVER, name]
        subprocess.run([arenite, "serve", "--backend", "native", "--", *under_server], env=env, check=True)


if __name__ == "__main__":
    main()
