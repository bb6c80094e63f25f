"""Registries as they are: their certificates, their own words, their challenges, and mirrors of them."""

import json
import os
import shlex
import subprocess
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

import pytest

from harness import need, wait_for
from harness.basics import IS_ROOT
from harness.images import Image, Layer, file, layer, listing, refusal, staging, succeed, tar
from harness.registry import PASSWORD, Registry, StandIn, basic, make_certificate, send, status

IMAGE = Image(layer(file("says", "text")))
BLOB = IMAGE.layers[0].blob
FOR_LOOPBACK = ["-addext", "subjectAltName=IP:127.0.0.1"]
MIRROR = "ARENITE_REGISTRY_MIRROR"


def logins(host, *addresses: str) -> dict:
    auths = {address: {"auth": basic()} for address in addresses}
    return {"DOCKER_CONFIG": host.tree({"config.json": json.dumps({"auths": auths})})}


def test_a_self_signed_registry_is_trusted_once_its_certificate_is_named(empty):
    key, certificate = make_certificate(empty, "registry", *FOR_LOOPBACK)
    _, impostor = make_certificate(empty, "registry", *FOR_LOOPBACK)
    with Registry(empty, tls=(key, certificate)) as registry:
        pull = ("image", "pull", registry.push(IMAGE, "app"))
        assert "in SSL_CERT_FILE" in refusal(empty, *pull)
        assert f'nor has any in "{impostor}"' in refusal(empty, *pull, env={"SSL_CERT_FILE": impostor})
        assert "cannot be read" in refusal(empty, *pull, env={"SSL_CERT_FILE": "/nowhere"})
        elsewhere = empty.tree({"certs.d/127.0.0.1:1/ca.crt": certificate.read_text()})
        assert "not trusted" in refusal(empty, *pull, env={"DOCKER_CONFIG": elsewhere})
        from_windows = "\ufeff" + (impostor.read_text() + certificate.read_text()).replace("\n", "\r\n")
        for env in (
            {"SSL_CERT_FILE": certificate},
            {"SSL_CERT_FILE": empty.file("both.pem", from_windows.encode())},
            {"SSL_CERT_DIR": certificate.parent},
            {"DOCKER_CONFIG": empty.tree({f"certs.d/{registry.address}/ca.crt": certificate.read_text()})},
        ):
            succeed(empty, *pull, env=env)
        succeed(empty, "image", "push", pull[2], f"{registry.address}/again", env=env)


@pytest.mark.parametrize("fault", ["name", "expired"])
def test_a_named_certificate_must_still_be_valid(empty, fault):
    address = "127.0.0.9" if fault == "name" else "127.0.0.1"
    key, certificate = make_certificate(empty, "registry", "-addext", f"subjectAltName=IP:{address}")
    if fault == "expired":
        words = ["x509", "-in", certificate, "-signkey", key, "-days", "-1"]
        certificate.write_bytes(subprocess.check_output([need("openssl"), *words]))
    with Registry(empty, tls=(key, certificate)) as registry:
        said = refusal(empty, "image", "pull", f"{registry.address}/app", env={"SSL_CERT_FILE": certificate})
    assert "certificate is not valid" in said and fault in said.lower() and "SSL_CERT_FILE" not in said


def test_the_systems_authorities_stay_trusted_beside_a_named_one(empty):
    bundle = Path("/etc/ssl/certs/ca-certificates.crt")
    need(IS_ROOT and bundle.exists(), "root, to stand in for Debian's authorities")
    env = {"SSL_CERT_FILE": make_certificate(empty, "other")[1]}
    with Registry(empty, tls=True) as registry:
        pull = ("image", "pull", registry.push(IMAGE, "app"))
        assert "not trusted" in refusal(empty, *pull, env=env)
        succeed(
            empty,
            *pull,
            env=env,
            mounts=[shlex.join(["mount", "--bind", str(registry.authority), str(bundle)])],
        )


@pytest.mark.parametrize(
    ("code", "body", "expected"),
    [
        (
            429,
            {"errors": [{"code": "TOOMANYREQUESTS", "message": "Pull limit\nreached."}]},
            "Pull limit reached.",
        ),
        (
            403,
            {"errors": [{"code": "DENIED", "message": "Billing is off", "detail": "See"}]},
            "Billing is off; See",
        ),
        (403, "<Error><Message>Expired</Message><Signature>secret</Signature></Error>", "Expired"),
        (401, {"details": "the account is locked"}, "the account is locked"),
        (404, "moved \x1b[2J away", "moved [2J away"),
        (403, f"wrong: {PASSWORD}", "wrong: …"),
    ],
    ids=["429", "403", "xml", "401", "text", "echo"],
)
def test_a_refusal_has_the_registrys_own_words(empty, stand_in, code, body, expected):
    content = body if isinstance(body, str) else json.dumps(body)
    stand_in.faults["1"] = [status(code, {"Retry-After": 21_600}, content.encode())] * 2
    said = refusal(empty, "image", "pull", stand_in.offer(IMAGE, "1"), env=logins(empty, stand_in.address))
    assert f"({expected})" in said
    assert ("21600 seconds" in said) == (code == 429)


def test_a_refusal_after_a_redirect_names_that_host_and_asks_for_no_login(empty, stand_in):
    with StandIn(empty) as storage:
        storage.needs_password = True
        target = f"http://{storage.address}/{BLOB.digest}?signature=secret"
        stand_in.faults[BLOB.digest] = [status(307, {"Location": target})]
        said = refusal(empty, "image", "pull", stand_in.offer(IMAGE))
    assert f"on to http://{storage.address}, which answered 401" in said
    assert "login" not in said and "secret" not in said


def test_a_redirect_to_another_registry_gets_a_token_there_without_the_login(empty, stand_in):
    stand_in.needs_password, asked = True, []

    def grant(request, _) -> None:
        asked.append((parse_qs(urlsplit(request.path).query), request.headers["Authorization"]))
        request.answer(200, b'{"token": "for-everyone"}')

    with StandIn(empty) as other:
        other.offer(IMAGE, "token")
        bearer = f'Bearer realm="http://{other.address}/token",scope="repository:far/app:pull"'
        other.faults = other.faults | {
            "token": [grant],
            BLOB.digest: [status(401, {"WWW-Authenticate": f'Basic realm="a, b", {bearer}'})],
        }
        stand_in.faults[BLOB.digest] = [status(307, {"Location": f"http://{other.address}/{BLOB.digest}"})]
        succeed(empty, "image", "pull", stand_in.offer(IMAGE), env=logins(empty, stand_in.address))
    ((query, login),) = asked
    assert "repository:far/app:pull" in query["scope"] and login is None
    assert [it["Authorization"] for it in other.asked_for(BLOB.digest)] == [None, "Bearer for-everyone"]


def test_a_mirror_is_asked_first_and_never_gets_the_registrys_login(empty, stand_in):
    stand_in.needs_password, reference, paths = True, stand_in.offer(IMAGE, "1"), []
    with StandIn(empty) as mirror:
        setting = f"127.0.0.1:1=127.0.0.1:2, {stand_in.address}=http://{mirror.address}/cache/"
        env = {**logins(empty, stand_in.address), MIRROR: setting}
        mirror.needs_password = True
        assert (
            f"the mirror {mirror.address} failed"
            in succeed(empty, "image", "pull", reference, env=env).stderr
        )
        assert {headers["Authorization"] for _, headers in mirror.requests} == {None}
        assert not listing(empty)[reference]["shared"]

        succeed(empty, "image", "rm", reference)
        stand_in.requests.clear()
        mirror.offer(IMAGE, "1")
        mirror.faults["1"] = [lambda request, blob: (paths.append(request.path), send(request, blob))]
        succeed(empty, "image", "pull", reference, env={**logins(empty, mirror.address), MIRROR: setting})
    assert paths == [f"/v2/cache/team/app/manifests/1?ns={stand_in.address.replace(':', '%3A')}"]
    assert stand_in.requests == [] and not listing(empty)[reference]["shared"]


def test_a_mirror_with_no_registry_named_is_docker_hubs(empty, registry):
    need(bool(empty.network), "root, for a network without Docker Hub")
    registry.push(IMAGE, "library/mirrored:1")
    succeed(empty, "image", "pull", "mirrored:1", env={MIRROR: registry.address})
    assert list(listing(empty)) == ["mirrored:1"]
    said = refusal(empty, "image", "pull", "mirrored:1", env={MIRROR: f"http://me:secret@{registry.address}"})
    assert MIRROR in said and "secret" not in said


def test_layers_are_downloaded_and_unpacked_side_by_side_as_they_arrive(empty, stand_in):
    layers = [Layer.of(tar(file(f"early-{n}"), file(f"late-{n}", os.urandom(2 << 20)))) for n in range(3)]
    for part in layers:
        stand_in.faults[part.blob.digest] = [stand_in.hold]

    def begun() -> list[str]:
        return sorted(path.name for folder in staging(empty) for path in folder.rglob("early-*"))

    with empty.running(["image", "pull", reference := stand_in.offer(Image(*layers))]) as process:
        wait_for(lambda: begun() == ["early-0", "early-1", "early-2"], "a file of each half-sent layer")
        stand_in.release.set()
        assert process.wait(60) == 0, process.stderr.read()
    assert listing(empty)[reference]["layers"] == 3
