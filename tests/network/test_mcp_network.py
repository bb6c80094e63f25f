"""Only whoever configures MCP gives its sandboxes a network."""

from harness.internet import OTHER, WEB
from harness.mcp_client import Agent, on_stdio, over_http
from harness.server import Server


def reached(agent: Agent) -> list[str]:
    script = f"for a in {WEB} {OTHER}; do curl -sfo /dev/null $a && echo $a; done; true"
    return [line for line in agent.sh(script).splitlines() if not line.startswith("[")]


def test_on_stdio_the_network_is_off_until_an_option_gives_it(fresh_machine):
    with on_stdio(fresh_machine) as agent:
        assert reached(agent) == []
        assert "only the user can change that" in agent.complains("run_command", command=f"curl -sS {WEB}")
    with on_stdio(fresh_machine, "--allow", WEB) as agent:
        assert reached(agent) == [WEB]
        assert f"{OTHER}:80 was refused" in agent.complains("run_command", command=f"curl -sS {OTHER}")


def test_over_http_a_sandbox_has_the_network_of_the_server_that_runs_now(fresh_machine):
    with Server(fresh_machine) as server:
        for options, expected in [
            (["--mcp-net", "public"], [WEB, OTHER]),
            (["--mcp-allow", OTHER], [OTHER]),
            ([], []),
        ]:
            server.end()
            server.start(*options)
            with over_http(server) as agent:
                assert reached(agent) == expected
