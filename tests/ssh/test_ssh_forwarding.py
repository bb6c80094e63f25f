"""Ports, Unix sockets and the SSH agent."""

import contextlib
import random
import socket
import socketserver
import subprocess
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import Ability, need, wait_for
from harness.server import free_port

pytestmark = pytest.mark.one_user

# Each answers only once its input has ended, so a half-close has to pass.
SERVER = """
import socket, sys
with socket.socket(socket.AF_UNIX if "/" in sys.argv[1] else socket.AF_INET) as listener:
    listener.bind(sys.argv[1] if "/" in sys.argv[1] else ("127.0.0.1", int(sys.argv[1])))
    listener.listen()
    open("ready", "w").close()
    while True:
        with listener.accept()[0] as peer:
            peer.sendall(peer.makefile("rb").read()[::-1])
"""
CLIENT = """
import socket, sys, time
with socket.socket(socket.AF_UNIX if "/" in sys.argv[1] else socket.AF_INET) as peer:
    peer.connect(sys.argv[1] if "/" in sys.argv[1] else ("127.0.0.1", int(sys.argv[1])))
    peer.sendall(b"ab" * 500_000)
    peer.shutdown(socket.SHUT_WR)
    # A slow reader, whose channel closes while the last bytes are on their way.
    time.sleep(0.3)
    assert peer.makefile("rb").read() == b"ba" * 500_000
"""


class Reverser(socketserver.StreamRequestHandler):
    def handle(self) -> None:
        self.wfile.write(self.rfile.read()[::-1])


@contextlib.contextmanager
def serving_outside() -> Iterator[int]:
    with socketserver.TCPServer(("127.0.0.1", 0), Reverser) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield server.server_address[1]
        finally:
            server.shutdown()


def serve_inside(ssh, address: str) -> None:
    ssh.server.output("exec", "-d", ssh.name, "python3", "-c", SERVER, address)
    ssh.inside("until rm ready 2> /dev/null; do sleep 0.02; done")


def call_from_inside(ssh, address: str) -> subprocess.CompletedProcess:
    return ssh.server.call("exec", ssh.name, "python3", "-c", CLIENT, address)


def is_reversed(port: int, socks_request: bytes = b"") -> bool:
    content = random.randbytes(300_000)
    with socket.create_connection(("127.0.0.1", port), timeout=60) as peer, peer.makefile("rb") as answer:
        if socks_request:
            peer.sendall(socks_request)
            assert answer.read(8)[1] == 90
        peer.sendall(content)
        peer.shutdown(socket.SHUT_WR)
        return answer.read() == content[::-1]


def test_ports_are_forwarded_each_way(any_ssh):
    local, dynamic = free_port(), free_port()
    with serving_outside() as outside:
        if not any_ssh.server.host.can(Ability.NETWORK):
            # Its loopback is the host's.
            assert (
                "cannot give a sandbox network"
                in any_ssh.call("ssh", "-W", f"localhost:{outside}", any_ssh.host).stderr
            )
            refused = any_ssh.call("ssh", "-R", f"{local}:127.0.0.1:{outside}", any_ssh.host, "true")
            assert "remote port forwarding failed" in refused.stderr
            return
        serve_inside(any_ssh, "8000")
        forwards = ["-L", f"{local}:localhost:8000", "-D", str(dynamic), "-R", f"9000:127.0.0.1:{outside}"]
        forwards += ["-R", f"/tmp/back:127.0.0.1:{outside}"]
        with any_ssh.connected(*forwards), ThreadPoolExecutor(4) as pool:
            assert list(pool.map(is_reversed, [local] * 4)) == [True] * 4
            assert is_reversed(dynamic, b"\4\1" + (8000).to_bytes(2) + b"\x7f\0\0\1\0")
            assert [call_from_inside(any_ssh, it).stderr for it in ("9000", "/tmp/back")] == ["", ""]
        wait_for(lambda: "ConnectionRefusedError" in call_from_inside(any_ssh, "9000").stderr)


def test_a_local_forward_never_leads_to_the_host(ssh):
    with serving_outside() as outside:
        for host in ("localhost", "127.0.0.1"):
            done = ssh.call("ssh", "-W", f"{host}:{outside}", ssh.host, input="ab")
            assert (done.stdout, "connection refused" in done.stderr) == ("", True), done.stderr
        serve_inside(ssh, str(outside))
        assert ssh.output("ssh", "-W", f"localhost:{outside}", ssh.host, input="ab") == "ba"


def test_unix_sockets_are_forwarded_with_the_users_rights(ssh):
    local = free_port()
    serve_inside(ssh, "/tmp/app")
    with serving_outside() as outside:
        with ssh.connected("-L", f"{local}:/tmp/app", "-R", f"/tmp/back:127.0.0.1:{outside}"):
            assert is_reversed(local) and call_from_inside(ssh, "/tmp/back").stderr == ""
            assert ssh.inside("stat -c '%a %U' /tmp/back") == "600 sandbox-agent\n"
        wait_for(lambda: ssh.inside("ls /tmp") == "app\n")
        for taken in ("/etc/socket", "/tmp/app"):
            done = ssh.call("ssh", "-R", f"{taken}:127.0.0.1:{outside}", ssh.host, "test -S /tmp/app")
            assert (done.returncode, "forwarding failed" in done.stderr) == (0, True), done.stderr


def test_a_remote_port_can_be_chosen_by_the_sandbox_and_cancelled(ssh):
    shared = ["-S", ssh.client.folder() / "control"]
    with serving_outside() as outside, ssh.connected("-M", *shared):
        chosen = ssh.call("ssh", *shared, "-O", "forward", "-R", f"0:127.0.0.1:{outside}", ssh.host).stdout
        assert call_from_inside(ssh, chosen.strip()).stderr == ""
        forward = ["-R", f"9000:127.0.0.1:{outside}", ssh.host]
        for _ in range(2):
            ssh.output("ssh", *shared, "-O", "forward", *forward)
            assert call_from_inside(ssh, "9000").stderr == ""
            ssh.output("ssh", *shared, "-O", "cancel", *forward)
            wait_for(lambda: "ConnectionRefusedError" in call_from_inside(ssh, "9000").stderr)


@pytest.mark.containment
def test_the_agent_is_forwarded_only_when_asked(any_ssh):
    client, folder = any_ssh.client, any_ssh.client.folder()
    env = {"SSH_AUTH_SOCK": folder / "agent"}
    client.outside([need("ssh-keygen"), "-t", "ed25519", "-N", "", "-C", "test-key", "-f", folder / "key"])
    with client.start([need("ssh-agent"), "-D", "-a", folder / "agent"], stdout=subprocess.DEVNULL) as agent:
        try:
            wait_for(lambda: client.outside(["ssh-add", folder / "key"], env).returncode == 0)
            line = "echo ${SSH_AUTH_SOCK-none}; ssh-add -l"
            assert any_ssh.call("ssh", any_ssh.host, line, env=env).stdout == "none\n"
            asked = any_ssh.call("ssh", "-A", any_ssh.host, line, env=env)
        finally:
            agent.kill()
    if not any_ssh.server.host.can(Ability.NETWORK):
        assert "your SSH agent is not forwarded" in asked.stderr
        return
    assert "test-key" in asked.stdout, asked.stderr
    wait_for(lambda: any_ssh.inside(f"test -e {asked.stdout.split()[0]} || echo gone"))
