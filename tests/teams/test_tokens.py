"""Tokens: who makes them, what a revocation ends, and where their secrets never are."""

import contextlib
import hashlib
import json
from pathlib import Path

import e2b
import pytest

from harness import web_app
from harness.concave_sdk import Concave
from harness.e2b_sdk import E2b, output
from harness.mcp_client import over_http
from harness.server import Server, fresh_name
from harness.teams import SANDBOXES, Member, complaint, create, error, names, sh, team_server

TOKENS = "/arenite/v1/tokens"


def status_with(server: Server, token: str) -> int:
    return server.request("GET", SANDBOXES, headers={"Authorization": f"Bearer {token}"})[0]


def test_the_command_line_makes_lists_and_revokes_a_token(owner):
    workspace = fresh_name()
    secret = owner.output("token", "create", workspace).strip()
    listed = owner.output("token", "ls", "--json")
    (token,) = [it for it in json.loads(listed) if it["workspace"] == workspace]
    assert secret not in listed and token["id"] in owner.output("token", "ls")
    assert status_with(owner, secret) == 200
    owner.output("token", "revoke", token["id"])
    assert status_with(owner, secret) == 401 and token["id"] not in owner.output("token", "ls")
    assert "no token has that id" in complaint(owner, "token", "revoke", token["id"])


@pytest.mark.parametrize("workspace", [None, "default"])
def test_only_the_owners_token_manages_tokens_and_quotas(owner, join, workspace):
    member = join(workspace)
    for command in (
        ["token", "create", member.workspace],
        ["token", "ls"],
        ["token", "revoke", member.token_id],
        ["workspace", "set", member.workspace, "--sandboxes", "0"],
    ):
        assert "only the server's owner" in complaint(member, *command)
    assert names(member, "workspaces") == [member.workspace]


@pytest.mark.parametrize("name", ["", "Red", "../red", "a.b", "-red", "é", "a" * 64])
def test_a_workspaces_name_is_plain(owner, name):
    code, message = error(owner, "POST", TOKENS, {"workspace": name})
    assert code == "INVALID_PARAMETER_VALUE" and "invalid workspace" in message
    assert name not in names(owner, "workspaces")


def test_a_revocation_reaches_a_connection_that_is_open(red):
    def ask() -> int:
        connection.request("GET", SANDBOXES, headers={"Authorization": f"Bearer {red.token}"})
        with connection.getresponse() as response:
            response.read()
            return response.status

    with contextlib.closing(red.connection()) as connection:
        assert ask() == 200
        red.revoke()
        assert ask() == 401


def test_a_revocation_ends_the_e2b_tokens_and_urls_of_that_token_alone(red, join):
    def statuses(sandbox: e2b.Sandbox) -> list[int]:
        address = {"E2b-Sandbox-Id": sandbox.sandbox_id, "E2b-Sandbox-Port": "49999"}
        traffic = {**address, "E2B-Traffic-Access-Token": sandbox.traffic_access_token}
        signed = sandbox.download_url("mine").removeprefix(red.url)
        return [sdk.raw("GET", "/contexts", None, traffic)[0], sdk.raw("GET", signed, None, {})[0]]

    with E2b(join(red.workspace)) as sdk:
        revoked = sdk.create(api_key=red.token)
        kept = e2b.Sandbox.connect(revoked.sandbox_id)
        revoked.files.write("mine", "text")
        assert statuses(revoked) == [200, 200]
        red.revoke()
        for use in (revoked.get_info, lambda: revoked.files.read("mine"), lambda: output(revoked, "true")):
            with pytest.raises(e2b.AuthenticationException):
                use()
        assert (statuses(revoked), statuses(kept)) == ([401, 401], [200, 200])
        assert output(kept, "cat mine") == "text"


@pytest.mark.parametrize("header", ["Authorization", "X-API-Key"])
def test_the_proxy_keeps_the_token_from_the_app(red, header):
    name = create(red)["name"]
    source = Path(web_app.__file__).read_bytes()
    red.request("PUT", f"{SANDBOXES}/{name}/content", source, path="/tmp/app.py")
    wait = "until bash -c ': < /dev/tcp/127.0.0.1/8000'; do sleep 0.01; done"
    sh(red, name, f"python3 /tmp/app.py 8000 > /dev/null 2>&1 & {wait}")
    credentials = {} if header == "Authorization" else {"Authorization": "", header: red.token}
    status, _, seen = red.request("GET", f"/sandbox-proxy/sandboxes/{name}/ports/8000/", None, credentials)
    assert status == 418 and red.token.encode() not in seen


def test_tokens_revocations_quotas_and_sandboxes_outlive_a_crash():
    with team_server("--pool", "0") as owner:
        red, blue, revoked = Member(owner, sandboxes=1), Member(owner), Member(owner)
        for who in (red, blue):
            sh(who, create(who, "same")["name"], f"printf {who.workspace} > mine")
        with E2b(blue) as sdk:
            sandbox = sdk.create()
            revoked.revoke()
            owner.crash_and_restart()
            assert output(sandbox, "echo here") == "here\n"
        assert [sh(who, "same", "cat mine") for who in (red, blue)] == [red.workspace, blue.workspace]
        assert (status_with(owner, revoked.token), names(owner)) == (401, [])
        assert "quota of 1 sandboxes" in error(red, "POST", SANDBOXES, {})[1]


def test_a_new_owners_token_ends_the_old_one_and_keeps_those_of_workspaces():
    with team_server("--pool", "0") as owner:
        red, old = Member(owner), owner.token
        owner.end()
        (owner.host.data_dir / "token").unlink()
        owner.start()
        assert [status_with(owner, token) for token in (old, owner.token, red.token)] == [401, 200, 200]


def test_no_secret_is_logged_and_only_the_owners_is_stored():
    """Each level has all the lines of those above it."""
    with team_server("--pool", "0", "--log-level", "debug") as owner:
        red, wrong = Member(owner), "e2b_" + "5" * 40
        with E2b(red) as sdk, Concave(red) as other, over_http(red, "legacy") as agent:
            sandbox = sdk.create()
            signed = sandbox.download_url("/etc/passwd")
            assert sdk.raw("GET", signed.removeprefix(red.url), None, {})[0] == 200
            assert output(sandbox, "echo a") == other.create().execute("echo a").stdout
            assert agent.sh("echo a").strip() == "a"
        create(red, "kept")
        assert status_with(owner, wrong) == 401
        code, message = error(owner, "DELETE", f"{TOKENS}/{red.token}")
        assert code == "NOT_FOUND" and red.token not in message
        owner.end()
        log, data = owner.log.read_text(), owner.host.data_dir
        stored = {path: path.read_bytes() for path in data.rglob("*") if path.is_file()}
        mode = (data / "token").stat().st_mode & 0o777

    def holders(secret: str) -> list[str]:
        return [path.name for path, content in stored.items() if secret.encode() in content]

    signature = signed.partition("signature=v1_")[2][:12]
    secrets = [red.token, wrong, sandbox._envd_access_token, sandbox.traffic_access_token, signature]
    assert red.token_id in log and [it for it in [owner.token, *secrets] if it in log] == []
    assert [holders(it) for it in secrets] == [[]] * len(secrets)
    assert holders(hashlib.sha256(red.token.encode()).hexdigest()) == ["sandboxes.db"]
    assert (holders(owner.token), mode) == (["token"], 0o600)
