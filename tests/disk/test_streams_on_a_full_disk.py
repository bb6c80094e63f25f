"""SFTP and a copied folder stop at a watched disk limit, as an upload does."""

from harness import Host, Variant, wait_for
from harness.disks import MIB, USER, DiskHost, Sandbox, upload
from harness.server import Server
from harness.ssh import Ssh


def test_sftp_and_cp_are_refused_until_there_is_room():
    with DiskHost(USER) as host, Server(host) as server, Host(Variant.of_caller()) as client:
        ssh = Ssh(client, server, "--disk", "16M")
        sandbox, folder = Sandbox(server, ssh.name), host.tree({"small": "a"})
        ssh.call("scp", client.file("big", b"a" * 24 * MIB), f"{ssh.host}:")
        wait_for(lambda: upload(sandbox, f"{sandbox.inspect()['home']}/more", 1) == "RESOURCE_EXHAUSTED")

        def copies() -> list[bool]:
            done = (
                ssh.call("scp", folder / "small", f"{ssh.host}:"),
                server.call("cp", folder, f"{ssh.name}:d"),
            )
            return [it.returncode == 0 for it in done]

        assert copies() == [False, False]
        ssh.output("sftp", "-b", "-", ssh.host, input="rm big")
        wait_for(lambda: copies() == [True, True], "room")
