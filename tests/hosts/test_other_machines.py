"""The SDKs on a laptop and the server in a lab: two network namespaces, with nothing else in reach."""

import contextlib
import shutil
import socket
import subprocess
from collections.abc import Iterator
from pathlib import Path

import pytest

from harness import Host, Variant, binary, need, wait_for
from harness.namespace import Namespace
from harness.remote import use_both_sdks
from harness.server import Server

LAB, LAPTOP = "192.0.2.1", "192.0.2.2"
API, PUBLISHED = 7457, 7458


@pytest.fixture
def machines() -> Iterator[tuple[Host, Host]]:
    need("busybox", "busybox-static")
    with contextlib.closing(Namespace()) as near, contextlib.closing(Namespace()) as far:
        near.ip(f"link add name wire type veth peer name wire netns {far.path}")
        for side, address in [(near, LAB), (far, LAPTOP)]:
            side.ip(f"address add {address}/24 dev wire", "link set wire up")
        wait_for(lambda: "state UP" in near.ip("link show wire"), "the wire to come up")
        with Host(Variant.of_caller(), near) as lab, Host(Variant.of_caller(), far) as laptop:
            yield lab, laptop


def listens(host: Host, address: str, port: int) -> bool:
    with host.in_network(), socket.socket() as probe:
        return probe.connect_ex((address, port)) == 0


@contextlib.contextmanager
def listening(host: Host, argv: list, address: str, port: int, **options) -> Iterator[None]:
    log = host.folder() / "log"
    with log.open("w") as output, host.start(argv, stdout=output, stderr=output, **options) as process:
        try:
            wait_for(lambda: process.poll() is not None or listens(host, address, port), str(argv[0]))
            assert process.poll() is None, log.read_text()
            yield
        finally:
            process.kill()


def export(lab: Host, laptop: Host, url: str) -> Path:
    folder = lab.folder() / "client"
    wait_for(lambda: lab.call(["env", "--url", url, "--export", folder]).returncode == 0, "the server")
    return shutil.move(folder, laptop.folder() / "client")


@contextlib.contextmanager
def tunnel(lab: Host, laptop: Host, ports: dict[int, int]) -> Iterator[None]:
    """`ports` leads from the laptop's to the lab's. Keys, settings and accounts are the test's own."""
    keys = lab.folder()
    for name in ("host", "user"):
        subprocess.run([need("ssh-keygen"), "-q", "-t", "ed25519", "-N", "", "-f", keys / name], check=True)
    (keys / "known").write_text(f"{LAB} {(keys / 'host.pub').read_text()}")
    (keys / "passwd").write_text("sshd:*:65534:65534::/:/bin/false\nguest:*:65533:65533::/:/bin/sh\n")
    (keys / "user.pub").chmod(0o644)
    (keys / "config").write_text(
        f"ListenAddress {LAB}\nHostKey {keys}/host\nAuthorizedKeysFile {keys}/user.pub\n"
        "AuthenticationMethods publickey\nStrictModes no\nPidFile none\n"
    )
    sshd = [need("sshd", "openssh-server"), "-D", "-e", "-f", keys / "config"]
    mounts = ["mount -n -t tmpfs tmpfs /run", "mkdir /run/sshd", f"mount -n --bind {keys}/passwd /etc/passwd"]
    ssh = [need("ssh", "openssh-client"), "-N", "-F", "none", "-i", keys / "user", f"guest@{LAB}"]
    ssh += ["-oBatchMode=yes", f"-oUserKnownHostsFile={keys}/known", "-oExitOnForwardFailure=yes"]
    ssh += [f"-L{local}:127.0.0.1:{remote}" for local, remote in ports.items()]
    with listening(lab, sshd, LAB, 22, mounts=mounts), listening(laptop, ssh, "127.0.0.1", [*ports][-1]):
        yield


def test_both_sdks_get_in_over_tls(machines):
    lab, laptop = machines
    serve = [binary(), "serve", "--listen", f"0.0.0.0:{API}", "--tls-name", LAB]
    with listening(lab, [*serve, "--publish-port", PUBLISHED], LAB, API):
        url = use_both_sdks(laptop, export(lab, laptop, f"https://{LAB}:{API}"))
    assert url.startswith(f"https://{LAB}:{PUBLISHED}/")


def test_both_sdks_get_in_through_ssh(machines):
    lab, laptop = machines
    with Server(lab, "--publish-port", str(PUBLISHED)) as server:
        assert not listens(laptop, LAB, server.port)
        # Only the API's port may differ between the two ends.
        with tunnel(lab, laptop, {API: server.port, PUBLISHED: PUBLISHED}):
            url = use_both_sdks(laptop, export(lab, laptop, f"http://127.0.0.1:{API}"))
    assert url.startswith(f"http://127.0.0.1:{PUBLISHED}/")
