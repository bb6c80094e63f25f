"""Credentials come from Docker's configuration, and go only to the registry that they are for."""

import json
from collections.abc import Iterator

import pytest

from harness.basics import SYSTEM_PATH
from harness.images import Image, assert_nothing_stored, file, layer, listing, refusal, succeed
from harness.registry import PASSWORD, USER, Registry, StandIn, basic, status

IMAGE = Image(layer(file("private", "text")))


@pytest.fixture(scope="module", params=["basic", "token"])
def closed(request, caller) -> Iterator[Registry]:
    with Registry(caller, request.param) as running:
        running.reference = running.push(IMAGE, "team/app:1")
        yield running


def configured(host, config: dict | str) -> dict:
    text = config if isinstance(config, str) else json.dumps(config)
    return {"DOCKER_CONFIG": host.tree({"config.json": text})}


def with_helper(host, config: dict, address: str) -> dict:
    """Puts `docker-credential-test` on PATH, which knows one registry."""
    answer = json.dumps({"ServerURL": address, "Username": USER, "Secret": PASSWORD})
    script = f"""#!/bin/sh
[ "$1 $(cat)" = "get {address}" ] && exec echo '{answer}'
echo "credentials not found in native keychain"
exit 1
"""
    helper = host.file("docker-credential-test", script)
    helper.chmod(0o755)
    return {**configured(host, config), "PATH": f"{helper.parent}:{SYSTEM_PATH}"}


def assert_pulls(host, reference: str, env: dict) -> None:
    said = succeed(host, "image", "pull", reference, env=env).stderr
    assert list(listing(host)) == [reference]
    kept = [path.read_bytes() for path in host.data_dir.rglob("*") if path.is_file()]
    assert not any(
        secret.encode() in text for secret in (PASSWORD, basic()) for text in [said.encode(), *kept]
    )


@pytest.mark.parametrize(
    ("key", "login"),
    [
        ("{}", {"auth": basic()}),
        ("http://{}/v2/", {"auth": basic()}),
        ("https://{}", {"username": USER, "password": PASSWORD}),
    ],
    ids=["host", "url", "name and password"],
)
def test_a_login_in_the_configuration_is_used(empty, closed, key, login):
    auths = {"127.0.0.1:1": {"auth": basic("other", "other")}, key.format(closed.address): login}
    assert_pulls(empty, closed.reference, configured(empty, {"auths": auths, "psFormat": "table"}))


def test_the_configuration_is_in_the_home_unless_docker_config_says_otherwise(empty, closed):
    home = empty.tree({".docker/config.json": json.dumps({"auths": {closed.address: {"auth": basic()}}})})
    elsewhere = {"HOME": home, "DOCKER_CONFIG": empty.folder()}
    assert "docker login" in refusal(empty, "image", "pull", closed.reference, env=elsewhere)
    assert_pulls(empty, closed.reference, {"HOME": home})


def test_a_registrys_own_helper_comes_before_all_else(empty, closed):
    config = {
        "credHelpers": {closed.address: "test"},
        "credsStore": "missing",
        "auths": {closed.address: {"auth": basic(password="stale")}},
    }
    assert_pulls(empty, closed.reference, with_helper(empty, config, closed.address))


def test_the_credential_store_is_asked(empty, closed):
    config = {"credsStore": "test", "auths": {closed.address: {}}}
    assert_pulls(empty, closed.reference, with_helper(empty, config, closed.address))


def test_a_wrong_or_missing_login_is_refused_with_a_way_out(empty, closed):
    for auths in ({closed.address: {"auth": basic(password="mistyped")}}, {"127.0.0.1:1": {"auth": basic()}}):
        said = refusal(empty, "image", "pull", closed.reference, env=configured(empty, {"auths": auths}))
        assert closed.address in said and "docker login" in said and "mistyped" not in said
    assert_nothing_stored(empty)


def test_a_broken_configuration_or_a_missing_helper_is_named(empty, closed):
    for config, cause in [
        ('{"auths": ', "config.json"),
        ({"auths": {closed.address: {"auth": "not base64!"}}}, "config.json"),
        ({"credHelpers": {closed.address: "missing"}}, "docker-credential-missing"),
    ]:
        assert cause in refusal(empty, "image", "pull", closed.reference, env=configured(empty, config))


def test_a_public_image_needs_only_an_anonymous_token(empty):
    with Registry(empty, "token") as registry:
        reference = registry.push(IMAGE, "public/app:1")
        assert_pulls(empty, reference, {})
        assert_pulls(empty, reference, with_helper(empty, {"credsStore": "test"}, "127.0.0.1:1"))
        # A configuration that came from Docker Desktop, on a machine without it.
        assert_pulls(empty, reference, configured(empty, {"credsStore": "desktop"}))


def test_a_registry_with_tls_must_have_a_trusted_certificate(empty):
    with Registry(empty, "basic", tls=True) as registry:
        reference = registry.push(IMAGE, "team/app:1")
        env = configured(empty, {"auths": {registry.address: {"auth": basic()}}})
        said = refusal(empty, "image", "pull", reference, env=env)
        assert_pulls(empty, reference, {**env, "SSL_CERT_FILE": registry.authority})
        assert "certificate" in said and "SSL_CERT_FILE" in said


def test_a_redirect_to_another_server_carries_no_credentials(empty, stand_in):
    key, stand_in.needs_password = IMAGE.layers[0].blob.digest, True
    with StandIn(empty) as storage:
        storage.offer(IMAGE)
        stand_in.faults[key] = [status(307, {"Location": f"http://{storage.address}/{key}"})]
        env = configured(empty, {"auths": {stand_in.address: {"auth": basic()}}})
        assert_pulls(empty, stand_in.offer(IMAGE), env)
        assert [headers["Authorization"] for headers in storage.asked_for(key)] == [None]


@pytest.mark.parametrize("then", ["within itself", "back to the registry", "to a challenge"])
def test_no_later_hop_of_a_redirect_gets_the_login(empty, stand_in, then):
    key, stand_in.needs_password = IMAGE.layers[0].blob.digest, True
    env = configured(empty, {"auths": {stand_in.address: {"auth": basic()}}})
    with StandIn(empty) as storage:
        storage.offer(IMAGE)
        stand_in.faults[key] = [status(307, {"Location": f"http://{storage.address}/{key}"})]
        storage.faults[key] = [
            {
                "within itself": status(307, {"Location": f"/again/{key}"}),
                "back to the registry": status(302, {"Location": f"http://{stand_in.address}/chosen"}),
                "to a challenge": status(
                    401, {"WWW-Authenticate": f'Bearer realm="http://{storage.address}/t"'}
                ),
            }[then]
        ]
        done = empty.call(["image", "pull", stand_in.offer(IMAGE)], env)
    assert (done.returncode == 0) == (then == "within itself"), done.stderr
    later = [headers for _, headers in storage.requests] + stand_in.asked_for("chosen")
    assert {headers["Authorization"] for headers in later} == {None}
    assert stand_in.asked_for(key)[0]["Authorization"] == f"Basic {basic()}"


@pytest.mark.parametrize(
    "login", [{"auth": basic()}, {"identitytoken": "refresh"}], ids=["password", "token"]
)
def test_a_token_service_cannot_pass_the_login_on(empty, stand_in, login):
    with StandIn(empty) as tokens, StandIn(empty) as other:
        tokens.offer(IMAGE, "token"), other.offer(IMAGE, "token")
        stand_in.faults["1"] = [
            status(401, {"WWW-Authenticate": f'Bearer realm="http://{tokens.address}/token"'})
        ]
        tokens.faults["token"] = [status(307, {"Location": f"http://{other.address}/token"})]
        other.faults["token"] = [status(308, {"Location": "/again/token"})]
        assert_pulls(
            empty, stand_in.offer(IMAGE, "1"), configured(empty, {"auths": {stand_in.address: login}})
        )

    def with_secret(service: StandIn) -> list[bool]:
        return [bool(it["Authorization"] or it["Content-Length"]) for it in service.asked_for("token")]

    assert (with_secret(tokens), with_secret(other)) == ([True], [False, False])
