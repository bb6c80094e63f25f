"""Setting, listing and removing secrets, and the key that encrypts them."""

import json
import os
import pty
import subprocess
from collections.abc import Iterator

import pytest
from e2b import Secret
from e2b.exceptions import SecretException, SecretNotFoundException

from harness import Host, Variant
from harness.e2b_sdk import E2b
from harness.secrets import HOST, PLAIN_VALUE, set_secret
from harness.teams import SANDBOXES, error

SECRETS = "/arenite/v1/secrets"
KEY_FILE = "ARENITE_SECRETS_KEY_FILE"


@pytest.fixture
def alone() -> Iterator[Host]:
    """It has no server."""
    with Host(Variant.of_caller()) as host:
        yield host


def complaint(host: Host, *args: str, **options) -> str:
    done = host.call(args, **options)
    assert (done.returncode, done.stdout) == (125, "") and PLAIN_VALUE not in done.stderr, done
    return done.stderr


def test_a_secret_is_set_listed_changed_and_removed_with_no_server(alone):
    placeholder = set_secret(
        alone, "github-token", PLAIN_VALUE, "HTTPS://GitHub.test/", "http://a.test", "*.b.test:8443"
    )
    assert (
        alone.call(["secret", "set", "GITHUB-TOKEN"], input="\ufeffanother-value\r\n").stdout
        == "github-token\n"
    )
    [listed] = json.loads(alone.call(["secret", "ls", "--json"]).stdout)
    assert listed["hosts"] == ["github.test", "http://a.test:80", "*.b.test:8443"] and listed["version"] == 2
    assert alone.output("--secret", "github-token", "--", "printenv", "GITHUB_TOKEN") == f"{placeholder}\n"
    alone.call(["secret", "set", "github-token", "--variable", "GH_TOKEN"], input=PLAIN_VALUE)
    assert alone.output("--secret", "github-token", "--", "printenv", "GH_TOKEN") == f"{placeholder}\n"
    assert "given twice" in alone.refusal("--secret", "github-token", "-e", "GH_TOKEN=mine", "--", "true")
    assert "network" in alone.refusal("--secret", "github-token", "--backend", "process", "--", "true")
    assert alone.call(["secret", "rm", "github-token"]).stdout == "github-token\n"
    assert "there is no secret" in complaint(alone, "secret", "rm", "github-token")
    assert "there is no secret" in alone.refusal("--secret", "github-token", "--", "true")


def test_bad_input_is_refused_without_repeating_the_value(alone):
    host = ["--host", HOST]
    for args, value, cause in [
        (["KEY"], PLAIN_VALUE, "needs its hosts"),
        (["KEY", *host], "", "no value on stdin"),
        (["KEY", *host], f"{PLAIN_VALUE}\r\nX-Injected: 1", "line break"),
        (["KEY", *host], f"{PLAIN_VALUE}\0", "control character"),
        (["KEY", *host], PLAIN_VALUE * 400, "over 8 KiB"),
        (["KEY", *host], b"\xff" + PLAIN_VALUE.encode(), "not text"),
        (["KEY", PLAIN_VALUE, *host], "", "on stdin"),
        ([f"KEY={PLAIN_VALUE}", *host], "", "invalid name"),
        (["KEY", *host, "--variable", "1A"], PLAIN_VALUE, "invalid variable"),
        (["KEY", "--host", "203.0.113.9"], PLAIN_VALUE, "an address will not do"),
        (["KEY", "--host", "https://a.test/v1"], PLAIN_VALUE, "write a name"),
        (["KEY", "--host", "*"], PLAIN_VALUE, "write a name"),
    ]:
        assert cause in complaint(alone, "secret", "set", *args, input=value), args
    assert alone.call(["secret", "ls", "-q"]).stdout == ""


def test_a_value_that_is_typed_is_not_shown(alone):
    keyboard, terminal = pty.openpty()
    with alone.running(["secret", "set", "KEY", "--host", HOST], stdin=terminal) as typed:
        assert b"not shown" in typed.stderr.readline()
        os.write(keyboard, PLAIN_VALUE.encode() + b"\r")
        assert typed.wait(60) == 0
    os.write(keyboard, b"shown")
    assert os.read(keyboard, 1000) == b"shown"
    os.close(keyboard)
    os.close(terminal)


def test_the_key_can_lie_outside_the_data_folder_which_is_no_use_without_it(alone):
    outside = {KEY_FILE: alone.folder() / "key"}
    set_secret(alone, "KEY", PLAIN_VALUE, HOST, env=outside)
    assert outside[KEY_FILE].stat().st_mode & 0o777 == 0o600
    for text in (PLAIN_VALUE, outside[KEY_FILE].read_text().strip()):
        assert subprocess.run(["grep", "-rqF", text, alone.data_dir]).returncode == 1

    use = ["--secret", "KEY", "--", "true"]
    wrong = {KEY_FILE: alone.file("key", "another key, which is long enough")}
    assert "is missing" in alone.refusal(*use) and not (alone.data_dir / "secrets.key").exists()
    assert "is not the one" in alone.refusal(*use, env=wrong)
    assert "is not the one" in complaint(alone, "secret", "set", "B", "--host", HOST, input="b", env=wrong)
    assert "32 to" in alone.refusal(*use, env={KEY_FILE: alone.file("key", "short")})
    saved_on_windows = alone.file("key", "\ufeff" + outside[KEY_FILE].read_text().replace("\n", "\r\n"))
    alone.output(*use, env={KEY_FILE: saved_on_windows})

    # This is the way on after a key is lost.
    alone.call(["secret", "rm", "KEY"])
    set_secret(alone, "KEY", PLAIN_VALUE, HOST)
    alone.output(*use)


def test_the_routes_refuse_bad_input_without_repeating_the_value(server):
    for body, cause in [
        ({"value": 1234567890, "hosts": [HOST]}, "must be a string"),
        ({"value": "1234567890\nX: 1", "hosts": [HOST]}, "line break"),
        ({"value": " 1234567890", "hosts": [HOST]}, "space"),
        ({"value": "1234567890", "hosts": []}, "from 1 to 64"),
        ({"value": "1234567890", "hosts": ["ftp://a.test"]}, "hosts"),
    ]:
        code, message = error(server, "PUT", f"{SECRETS}/KEY", body)
        assert code == "INVALID_PARAMETER_VALUE" and cause in message and "1234567890" not in message
    made = server.json("PUT", f"{SECRETS}/KEY", {"value": PLAIN_VALUE, "hosts": [HOST]})
    assert server.json("GET", f"{SECRETS}/key") == made
    # Or whoever has a token could have the value sent to a host of their own.
    assert "value" in error(server, "PUT", f"{SECRETS}/KEY", {"hosts": ["mine.test"]})[1]
    assert "given twice" in error(server, "POST", SANDBOXES, {"secrets": ["KEY"], "envs": {"KEY": "a"}})[1]
    server.json("DELETE", f"{SECRETS}/KEY")


def test_e2bs_secret_calls(owner):
    with E2b(owner):
        first = Secret.create("First", PLAIN_VALUE, {"team": "a"})
        second = Secret.create("second", PLAIN_VALUE, randomized_placeholder=True)
        assert (first.name, first.version, first.placeholder) == ("first", 1, Secret.fill("first"))
        assert second.randomized_placeholder and second.placeholder.startswith("${e2b.secrets.v2.")
        with pytest.raises(SecretException, match="409"):
            Secret.create("FIRST", "again")
        with pytest.raises(SecretException, match="metadata"):
            Secret.create("third", "value", {"key": "x" * 1025})

        updated = Secret.update(first.secret_id, "another-value")
        assert (updated.version, updated.metadata, updated.placeholder) == (2, {"team": "a"}, None)
        assert Secret.update("second", "another-value", {"b": "c"}).metadata == {"b": "c"}
        assert Secret.get_info("second").placeholder == second.placeholder
        assert Secret.get_info(second.secret_id, include_placeholder=False).placeholder is None
        pages, names = Secret.list(limit=1), []
        while pages.has_next:
            names += [secret.name for secret in pages.next_items()]
        assert names == ["second", "first"]
        assert "names no hosts" in error(owner, "POST", SANDBOXES, {"secrets": ["first"]})[1]

        assert [Secret.destroy(it) for it in ("first", second.secret_id, "first")] == [True, True, False]
        assert not Secret.exists("first")
        with pytest.raises(SecretNotFoundException):
            Secret.update("first", "value")
