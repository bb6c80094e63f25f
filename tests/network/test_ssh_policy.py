"""An SSH forward to another host leaves from the sandbox, under its policy."""

from harness.ssh import Ssh
from harness.web import PAGE


def test_a_forward_reaches_only_what_the_sandbox_may(server, fresh_machine, internet):
    ssh = Ssh(fresh_machine, server, "--allow", "example.com")

    def visit(host: str):
        request = f"GET / HTTP/1.0\r\nHost: {host}\r\n\r\n"
        return ssh.call("ssh", "-W", f"{host}:80", ssh.host, input=request)

    assert 'cannot resolve "example.org"' in visit("example.org").stderr
    assert internet.visited() == set()
    assert visit("example.com").stdout.endswith(PAGE)
    server.output("net", ssh.name, "--net", "none")
    assert "open failed" in visit("example.com").stderr
    server.output("rm", ssh.name)
