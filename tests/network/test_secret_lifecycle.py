"""Secrets on a server: changes, forks, snapshots, restarts, workspaces, the audit, and E2B's calls."""

import json
import sys
from collections.abc import Iterator

import pytest

from harness import Ability, Host, need, wait_for
from harness.e2b_sdk import E2b
from harness.host import usual_variants
from harness.secrets import BOTH, HOST, PLAIN_VALUE, STRANGER, curl, set_secret
from harness.server import Server, fresh_name
from harness.teams import SANDBOXES, Member, create, error, sh

REAL = f"Bearer {PLAIN_VALUE}"
# It keeps its roots and its connection, as an SDK's client does.
CLIENT = f"""
import http.client, os
connection = http.client.HTTPSConnection("{HOST}", {BOTH})
def ask(path="/"):
    connection.request("GET", path, headers={{"Authorization": "Bearer " + os.environ["KEY"]}})
    return connection.getresponse().read().decode()
"""


@pytest.fixture(scope="module", params=usual_variants(), ids=lambda variant: variant.backend)
def server(request, lasting_internet, lasting_api) -> Iterator[Server]:
    with Host(request.param, lasting_internet.machine) as host, lasting_api.server(host) as running:
        yield running


@pytest.fixture
def placeholder(server) -> str:
    return set_secret(server.host, "KEY", PLAIN_VALUE, HOST)


def new_box(who: Server, **settings) -> str:
    return create(who, fresh_name(), secrets=["KEY"], network={"public": True}, **settings)["name"]


def cell(server: Server, name: str, code: str) -> str:
    _, _, lines = server.request("POST", f"{SANDBOXES}/{name}/cells:run", {"code": code})
    outputs = [json.loads(line) for line in lines.splitlines()]
    assert all(output["type"] != "error" for output in outputs), outputs
    return "".join(output["text"] for output in outputs if output["type"] == "stdout")


def test_a_change_or_a_removal_holds_from_the_next_request_on_an_open_connection(server, placeholder, api):
    box = new_box(server)
    cell(server, box, f"{CLIENT}\nask('/remember'); first = connection.sock")
    set_secret(server.host, "KEY", "another-value")
    # The old value may still be valid.
    assert cell(server, box, "print(ask('/recall'))") == f"Bearer {placeholder}\n"
    server.output("secret", "rm", "KEY")
    cell(server, box, "ask()")
    set_secret(server.host, "KEY", "a-third-value", STRANGER)
    cell(server, box, "ask(); assert connection.sock is first")
    cell(server, box, f"import subprocess; subprocess.run({curl(host=STRANGER)!r}, shell=True, check=True)")
    shown = f"Bearer {placeholder}"
    assert api.take_logins() == [REAL, "Bearer another-value", shown, shown, "Bearer a-third-value"]


def test_a_fork_has_the_secret_and_a_snapshot_only_if_it_is_given_again(server, placeholder, api):
    need(server.host.can(Ability.SNAPSHOTS), "a back end with snapshots")
    box, snapshot = new_box(server), fresh_name()
    cell(server, box, f"{CLIENT}\nask(); connection.close()")
    [fork] = server.output("fork", box).split()
    assert server.json("POST", f"{SANDBOXES}/{box}/snapshots", {"name": snapshot})["not_carried"] == []
    server.output("suspend", box)
    for name in (box, fork, new_box(server, snapshot=snapshot)):
        # Restored memory has the authority from before, and a new program finds it too.
        cell(server, name, f"ask(); import subprocess; subprocess.run({curl()!r}, shell=True, check=True)")
    assert api.take_logins() == [REAL] * 7

    without = create(server, snapshot=snapshot, keep_memory=False, network={"public": True})
    assert without["secrets"] == [] and without["envs"] == {}
    sh(server, without["name"], f'test -z "$KEY" && KEY={placeholder} && {curl("/", "-k")}')
    assert api.take_logins() == [f"Bearer {placeholder}"]
    server.output("snapshot", "rm", snapshot)


def test_a_running_program_goes_on_with_its_secret_under_the_next_server(server, placeholder, api):
    box = new_box(server)
    cell(server, box, f"{CLIENT}\nask(); connection.close()")
    server.crash_and_restart()
    cell(server, box, "ask()")
    server.output("stop", box)
    server.output("start", box)
    sh(server, box, curl())
    assert api.take_logins() == [REAL] * 3


def test_a_policy_that_no_longer_allows_the_host_cuts_its_open_connection(server, placeholder, api):
    box = new_box(server)
    cell(server, box, f"{CLIENT}\nask()")
    server.output("net", box, "--net", "public", "--deny", HOST)
    assert cell(server, box, "try: ask()\nexcept OSError: print('cut')") == "cut\n"
    assert api.take_logins() == [REAL]


def test_a_job_reaches_its_secrets_hosts_and_no_others(server, placeholder, api):
    command = {"cmd": "sh", "args": ["-c", f"{curl()} && ! {curl('/', '-k', host=STRANGER)}"]}
    report = server.json(
        "POST", "/arenite/v1/jobs:run", {"command": command, "sandbox": {"secrets": ["KEY"]}}
    )
    assert report["result"]["exit_code"] == 0 and api.take_logins() == [REAL]


def test_another_workspace_can_neither_see_nor_use_a_secret(server, placeholder, api):
    other = Member(server, fresh_name())
    assert other.json("GET", "/arenite/v1/secrets") == {"secrets": []}
    for request in [("GET", "/arenite/v1/secrets/KEY"), ("DELETE", "/arenite/v1/secrets/KEY")]:
        assert error(other, *request)[0] == "NOT_FOUND"
    assert error(other, "POST", SANDBOXES, {"secrets": ["KEY"]})[0] == "NOT_FOUND"
    other.json("PUT", "/arenite/v1/secrets/KEY", {"value": "the-others-value", "hosts": [HOST]})
    box = new_box(other)
    sh(other, box, f"{curl()}; KEY={placeholder}; {curl()}")
    sh(server, new_box(server), curl())
    assert api.take_logins() == ["Bearer the-others-value", f"Bearer {placeholder}", REAL]
    other.json("DELETE", f"{SANDBOXES}/{box}")


def test_each_use_is_audited_and_the_value_is_written_nowhere(server, placeholder, api):
    box = new_box(server)
    sh(
        server,
        box,
        f"{curl('/one?query')} > answer; {curl('/two', '-X POST')}; curl -sS https://{HOST}:{BOTH}/none",
    )

    def uses() -> list[str]:
        return [line for line in server.log.read_text().splitlines() if "secret_used" in line and box in line]

    wait_for(lambda: len(uses()) >= 2)
    details = [f"KEY: GET {HOST}/one", f"KEY: POST {HOST}/two"]
    assert [line.partition("detail=")[2].strip('"') for line in uses()] == details

    def recorded(**query: str) -> list[str]:
        return [event["detail"] for event in server.json("GET", "/arenite/v1/events", **query)["events"]]

    wait_for(lambda: recorded(sandbox=box, event="secret_used") == details)
    assert "KEY" in recorded(event="secret_set")
    cell(server, box, f"{CLIENT}\nfor _ in range(130): ask()")
    wait_for(lambda: len(uses()) == 132)
    assert len(recorded(sandbox=box, event="secret_used", page_size="1000")) <= 120
    server.host.output("--secret", "KEY", "--", "sh", "-c", curl(), env=api.env)
    assert recorded(sandbox="run") == [f"KEY: 1 of its requests to {HOST}"]
    shown = server.output("inspect", box) + server.output("secret", "ls", "--json") + server.log.read_text()
    assert PLAIN_VALUE not in shown and json.loads(server.output("inspect", box))["secrets"] == ["KEY"]

    def files_with(text: str) -> str:
        places = [*server.host.data_dir.glob("sandboxes.db*"), server.host.data_dir / "sandboxes"]
        return server.host.outside(["grep", "-rlF", "--devices=skip", text, *places]).stdout

    assert files_with(PLAIN_VALUE) == "" and "sandboxes.db" in files_with(placeholder)


# The SDK dials from threads of its own, so all of its process has to be in the machine's network.
E2B_RULES = f"""
import json
from e2b import Sandbox, Secret
named = Secret.create("Named", "named-value-1")
random = Secret.create("random", "random-value", randomized_placeholder=True)
hidden = "Bearer " + Secret.fill(random)
def rule(**headers):
    return [{{"transform": {{"headers": headers}}}}]
rules = {{
    "{HOST}": rule(Authorization="Bearer " + Secret.fill("named"), Plain="text", Bound=Secret.fill("KEY")),
    "*.example.com": rule(Authorization=hidden, Bound=Secret.fill("KEY"), Guessed=Secret.fill("random")),
}}
sbx = Sandbox.create(network={{"rules": rules}})
def ask(sbx, host, login="mine"):
    return sbx.commands.run(f"curl -sS -H 'Authorization: {{login}}' https://{{host}}:{BOTH}/").stdout
answers = [ask(sbx, "{HOST}"), ask(sbx, "www.example.com"), ask(sbx, "www.example.com", hidden)]
Secret.update("named", "named-value-2")
ask(sbx, "{HOST}")
described = sbx.get_info().network["rules"]
sbx.update_network({{}})
sbx.commands.run("curl -sSk https://{HOST}:{BOTH}/")
late = Sandbox.create()
late.update_network({{"rules": rules}})
ask(late, "{HOST}")
closed = Sandbox.create(network={{"rules": rules}}, allow_internet_access=False)
closed.commands.run("! curl -sS https://{HOST}:{BOTH}/")
print(json.dumps([answers, hidden, described]))
"""


def test_e2bs_header_rules_put_secrets_and_text_into_requests(server, placeholder, api):
    with E2b(server) as e2b:
        done = server.host.outside([sys.executable, "-c", E2B_RULES], e2b.env)
    assert done.returncode == 0, done.stderr
    answers, hidden, described = json.loads(done.stdout)
    assert answers == ["<Bearer ${e2b.secrets.named}>", "<>", f"<{hidden}>"]
    names = ("authorization", "plain", "bound", "guessed")
    # A secret that names its hosts goes to no other, and a randomized one is not found by its name.
    assert [tuple(map(it["headers"].get, names)) for it in api.take_requests()] == [
        ("Bearer named-value-1", "text", PLAIN_VALUE, None),
        (None, None, None, None),
        ("Bearer random-value", None, None, None),
        ("Bearer named-value-2", "text", PLAIN_VALUE, None),
        (None, None, None, None),
        ("Bearer named-value-2", "text", PLAIN_VALUE, None),
    ]
    assert described[HOST][0]["transform"]["headers"]["Authorization"] == "Bearer ${e2b.secrets.named}"
    assert hidden not in json.dumps(described)
