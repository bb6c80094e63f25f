"""`arenite ssh` and `ssh-config`: who gets in, and how the host key is checked."""

import shlex

from harness import Host, Variant, need
from harness.server import Server
from harness.ssh import Ssh
from harness.teams import Member, complaint


def test_the_block_needs_no_variable_and_lasts_through_a_restart():
    with Host(Variant.of_caller()) as host:
        host.data_dir = host.folder() / 'it\'s 100% "odd"'
        config = host.file("config", "Host other" + host.call(["ssh-config"]).stdout)
        argv = ["env", "-i", "PATH=/usr/bin:/bin", need("ssh"), "-F", config, "box.arenite", "echo in"]
        with Server(host) as server:
            server.output("create", "box")
            for _ in range(2):
                done = host.outside(argv)
                assert (done.returncode, done.stdout, done.stderr) == (0, "in\n", "")
                server.crash_and_restart()
            assert server.token not in config.read_text()
        assert len((host.data_dir / "ssh_known_hosts").read_text().splitlines()) == 1


def test_a_host_that_is_reached_another_way_is_not_trusted(ssh):
    proxy = ssh.config.read_text().partition("ProxyCommand ")[2].splitlines()[0]
    # This one reaches the same server, but stores its key elsewhere.
    other = proxy.replace(str(ssh.client.data_dir), str(ssh.client.folder()))
    (ssh.client.data_dir / "ssh_known_hosts").unlink(missing_ok=True)
    done = ssh.call("ssh", "-o", f"ProxyCommand={other}", ssh.host, "true")
    assert (done.returncode, "Host key verification failed" in done.stderr) == (255, True), done.stderr
    assert ssh.sh("echo in", "-o", f"ProxyCommand={proxy}") == "in\n"


def test_arenite_ssh_takes_the_options_of_ssh_on_either_side(ssh):
    server, name = ssh.server, ssh.name
    assert server.output("ssh", name, "--", "ls", "-d", "/") == "/\n"
    assert server.output("ssh", "-o", "SetEnv=A=1", name, "-tt", "echo $A; tty").startswith("1\r\n/dev/pts/")
    assert server.output("ssh", name, input="id -un") == "sandbox-agent\n"
    assert server.output("ssh", f"root@{name}", "id -un") == "root\n"
    assert server.output("ssh", name, "-l", "root", "id -un") == "root\n"
    assert server.call("ssh", name, "exit 9").returncode == 9
    assert "sandbox not found" in complaint(server, "ssh", "nowhere")
    assert "install OpenSSH's client" in complaint(server, "ssh", name, env={"PATH": "/nowhere"})


def test_a_token_reaches_only_its_workspace_and_only_until_it_is_revoked(client, owner, ssh):
    member = Member(owner)
    own = Ssh(client, member)
    done = own.call("ssh", ssh.host, "true")
    assert (done.returncode, "sandbox not found" in done.stderr) == (255, True), done.stderr
    with own.connected() as process:
        member.revoke()
        assert process.wait(60) == 255
    assert "the token is missing or wrong" in own.call("ssh", own.host, "true").stderr
    Member(owner, member.workspace).delete_all()


def test_ssh_config_warns_of_settings_that_would_forward_the_agent(client):
    def warning(settings: str) -> str:
        wrapper = f'#!/bin/sh\nexec {need("ssh")} -F {shlex.quote(str(client.file("config", settings)))} "$@"'
        program = client.file("ssh", wrapper)
        program.chmod(0o755)
        return client.call(["ssh-config"], {"PATH": program.parent}).stderr

    assert "put this block above" in warning("Host *\nForwardAgent yes\n")
    assert warning("Host work\nForwardAgent yes\n") == ""
