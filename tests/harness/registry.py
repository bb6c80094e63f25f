"""Registries on loopback: Debian's `docker-registry`, and a stand-in that misbehaves on request."""

import base64
import contextlib
import json
import re
import secrets
import subprocess
import threading
import time
import urllib.request
from collections import defaultdict
from collections.abc import Callable, Mapping
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any
from urllib.parse import parse_qs, urlsplit

from .basics import need, wait_for
from .host import PATIENCE, Host, Word
from .images import Blob, Image, skopeo_copy

USER, PASSWORD = "reader", "s3cret: with spaces/+"


def basic(user: str = USER, password: str = PASSWORD) -> str:
    return base64.b64encode(f"{user}:{password}".encode()).decode()


def make_certificate(host: Host, name: str, *options: Word) -> tuple[Path, Path]:
    """A key and its certificate. The options are those of `openssl req`."""
    folder = host.folder()
    key, certificate = folder / "key.pem", folder / "certificate.pem"
    words = ["req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", f"/CN={name}", "-days", "1", *options]
    subprocess.run(
        [need("openssl"), *words, "-keyout", key, "-out", certificate], check=True, capture_output=True
    )
    return key, certificate


class Request(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self) -> None:
        with contextlib.suppress(ConnectionError):
            self.server.serve(self)

    do_HEAD = do_POST = do_PUT = do_GET

    def log_message(self, *_: object) -> None:
        pass

    def begin(self, status: int, headers: Mapping[str, object]) -> None:
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, str(value))
        self.end_headers()

    def answer(self, status: int, content: bytes = b"", headers: Mapping[str, object] | None = None) -> None:
        self.begin(status, {"Content-Length": len(content), **(headers or {})})
        if self.command != "HEAD":
            self.wfile.write(content)


class Service:
    """An HTTP server in the host's network."""

    def __init__(self, host: Host, loopback: str = "127.0.0.1"):
        with host.in_network():
            self._server = ThreadingHTTPServer((loopback, 0), Request)
        self._server.serve = self.serve
        self.address = f"{loopback}:{self._server.server_port}"

    def serve(self, request: Request) -> None:
        raise NotImplementedError

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._server.shutdown()
        self._server.server_close()


class TokenService(Service):
    """Signs the tokens that `docker-registry` checks. Anyone may pull what is under `public/`."""

    NAME = "test-registry"

    def __init__(self, host: Host):
        super().__init__(host)
        self.key, self.certificate = make_certificate(host, "tokens")

    def _sign(self, access: list[dict[str, Any]]) -> str:
        def encoded(content: bytes) -> bytes:
            return base64.urlsafe_b64encode(content).rstrip(b"=")

        now = int(time.time())
        header = {"alg": "RS256", "x5c": ["".join(self.certificate.read_text().splitlines()[1:-1])]}
        claims = {"iss": self.NAME, "aud": self.NAME, "nbf": now - 60, "exp": now + 600, "access": access}
        signed = b".".join(encoded(json.dumps(part).encode()) for part in (header, claims))
        signature = subprocess.check_output(
            [need("openssl"), "dgst", "-sha256", "-sign", self.key], input=signed
        )
        return (signed + b"." + encoded(signature)).decode()

    def serve(self, request: Request) -> None:
        query, given = parse_qs(urlsplit(request.path).query), request.headers["Authorization"]
        if given not in (None, f"Basic {basic()}") or query.get("service") != [self.NAME]:
            return request.answer(401)
        access = [
            {"type": kind, "name": name, "actions": actions.split(",")}
            for kind, name, actions in (scope.split(":") for scope in query.get("scope", []))
            if given or name.startswith("public/")
        ]
        request.answer(200, json.dumps({"token": self._sign(access)}).encode())


class Registry:
    """The real one. `auth` is none, basic or token. `tls` may be a key and its certificate."""

    def __init__(self, host: Host, auth: str = "none", *, tls: bool | tuple[Path, Path] = False):
        self.host, self.auth, self.tls, self._cleanup = host, auth, tls, contextlib.ExitStack()

    def _tls_settings(self) -> dict[str, Any]:
        if not self.tls:
            return {}
        if isinstance(self.tls, tuple):
            return {"tls": {"key": str(self.tls[0]), "certificate": str(self.tls[1])}}
        authority_key, self.authority = make_certificate(self.host, "authority")
        options = ["-CA", self.authority, "-CAkey", authority_key, "-addext", "basicConstraints=CA:false"]
        key, certificate = make_certificate(
            self.host, "registry", *options, "-addext", "subjectAltName=IP:127.0.0.1"
        )
        return {"tls": {"key": str(key), "certificate": str(certificate)}}

    def _auth_settings(self) -> dict[str, Any]:
        if self.auth == "basic":
            users = subprocess.check_output([need("htpasswd"), "-nbB", "-C", "4", USER, PASSWORD])
            return {"auth": {"htpasswd": {"realm": "tests", "path": str(self.host.file("users", users))}}}
        if self.auth == "token":
            tokens = self._cleanup.enter_context(TokenService(self.host))
            token = {"realm": f"http://{tokens.address}/token", "rootcertbundle": str(tokens.certificate)}
            return {"auth": {"token": {**token, "service": tokens.NAME, "issuer": tokens.NAME}}}
        return {}

    def __enter__(self) -> "Registry":
        program, folder = need("docker-registry"), self.host.folder()
        settings = {
            "version": "0.1",
            "storage": {"filesystem": {"rootdirectory": str(folder / "storage")}},
            "http": {"addr": "127.0.0.1:0", **self._tls_settings()},
            **self._auth_settings(),
        }
        config, log = self.host.file("config.yml", json.dumps(settings)), folder / "log"
        with log.open("w") as output:
            process = self.host.start([program, "serve", config], stdout=output, stderr=output)
        self._cleanup.enter_context(process)
        self._cleanup.callback(process.kill)

        def listening() -> re.Match | None:
            assert process.poll() is None, log.read_text()
            return re.search(r"listening on (127.0.0.1:\d+)", log.read_text())

        self.address = wait_for(listening, "the registry")[1]
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    def push(self, source: Image | str, name: str, *options: str) -> str:
        """Returns the full reference. A string is a source as skopeo names it; the options are skopeo's."""
        if isinstance(source, Image):
            source = f"oci:{self.host.tree(source.layout())}:latest"
        login = [] if self.auth == "none" else [f"--dest-creds={USER}:{PASSWORD}"]
        with self.host.in_network():
            skopeo_copy(
                "--dest-tls-verify=false", *login, *options, source, f"docker://{self.address}/{name}"
            )
        return f"{self.address}/{name}"

    def _open(self, name: str, headers: dict[str, str], content: bytes | None = None) -> Blob:
        url = f"http://{self.address}/v2/{name.replace(':', '/manifests/')}"
        request = urllib.request.Request(url, content, headers, method="PUT" if content else "GET")
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with self.host.in_network(), direct.open(request, timeout=PATIENCE) as response:
            return Blob(response.headers["Content-Type"], response.read())

    def manifest(self, name: str, media_type: str) -> Blob:
        return self._open(name, {"Accept": media_type})

    def put_index(self, name: str, index: Blob) -> str:
        self._open(name, {"Content-Type": index.media_type}, index.content)
        return f"{self.address}/{name}"


# Answers one request for a blob or a manifest in place of the registry.
Fault = Callable[[Request, Blob], None]


class StandIn(Service):
    """Serves from memory, and notes every request."""

    def __init__(self, host: Host, loopback: str = "127.0.0.1"):
        super().__init__(host, loopback)
        self.blobs: dict[str, Blob] = {}
        self.requests: list[tuple[str, Any]] = []
        # By digest or tag. Each is used once.
        self.faults: dict[str, list[Fault]] = defaultdict(list)
        self.needs_password = False
        self.holding, self.release = threading.Semaphore(0), threading.Event()

    def __exit__(self, *_: object) -> None:
        self.release.set()
        super().__exit__()

    def offer(self, image: Image, tag: str | None = None) -> str:
        tag = tag or f"t{secrets.token_hex(4)}"
        self.blobs |= {blob.digest: blob for blob in [image.manifest, *image.blobs]} | {tag: image.manifest}
        return f"{self.address}/team/app:{tag}"

    def asked_for(self, key: str) -> list[Any]:
        """The headers of each request for this digest or tag."""
        return [headers for asked, headers in self.requests if asked == key]

    def serve(self, request: Request) -> None:
        key = urlsplit(request.path).path.rpartition("/")[2]
        self.requests.append((key, request.headers))
        if self.needs_password and request.headers["Authorization"] != f"Basic {basic()}":
            request.answer(401, headers={"WWW-Authenticate": 'Basic realm="tests"'})
        elif key not in self.blobs:
            request.answer(404 if key else 200)
        else:
            (self.faults[key].pop(0) if self.faults[key] else send)(request, self.blobs[key])

    def hold(self, request: Request, blob: Blob) -> None:
        """A fault that sends half, and the rest once `release` is set."""
        send_half(request, blob)
        self.holding.release()
        self.release.wait(PATIENCE)
        request.wfile.write(blob.content[len(blob.content) // 2 :])

    def wait_until_holding(self) -> None:
        assert self.holding.acquire(timeout=60), "nothing asked for the blob"


def send(request: Request, blob: Blob) -> None:
    if not (wanted := re.fullmatch(r"bytes=(\d+)-\d*", request.headers.get("Range", ""))):
        return send_whole(request, blob)
    start, size = int(wanted[1]), len(blob.content)
    request.answer(206, blob.content[start:], {"Content-Range": f"bytes {start}-{size - 1}/{size}"})


def send_whole(request: Request, blob: Blob) -> None:
    request.answer(200, blob.content, {"Content-Type": blob.media_type})


def send_half(request: Request, blob: Blob) -> None:
    request.begin(200, {"Content-Length": len(blob.content), "Content-Type": blob.media_type})
    request.wfile.write(blob.content[: len(blob.content) // 2])
    request.close_connection = True


def hang_up(request: Request, _: Blob) -> None:
    request.close_connection = True


def status(code: int, headers: Mapping[str, object] | None = None, content: bytes = b"") -> Fault:
    return lambda request, _: request.answer(code, content, headers)
