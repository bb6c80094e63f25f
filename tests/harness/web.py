"""The test hosts' web site: a page, a Python index, an npm registry and a git repository."""

import base64
import gzip
import hashlib
import http.server
import io
import json
import socket
import ssl
import subprocess
import tarfile
import zipfile
from pathlib import Path

from .basics import need

PAGE = "hello from outside\n"
WHEEL = "pebble-1.0-py3-none-any.whl"
UPLOAD_PACK = "application/x-git-upload-pack"


def _wheel() -> bytes:
    contents = {
        "pebble.py": "print('pebble')",
        "pebble-1.0.dist-info/METADATA": "Metadata-Version: 2.1\nName: pebble\nVersion: 1.0\n",
        "pebble-1.0.dist-info/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        "pebble-1.0.dist-info/RECORD": "",
    }
    with zipfile.ZipFile(packed := io.BytesIO(), "w") as archive:
        for name, text in contents.items():
            archive.writestr(name, text)
    return packed.getvalue()


def _npm_package(origin: str) -> dict[str, tuple[str, bytes]]:
    manifest = {"name": "pebble", "version": "1.0.0"}
    contents = {"package.json": json.dumps(manifest), "index.js": "console.log('pebble')"}
    with tarfile.open(fileobj=(packed := io.BytesIO()), mode="w:gz") as archive:
        for name, text in contents.items():
            entry = tarfile.TarInfo(f"package/{name}")
            entry.size = len(text)
            archive.addfile(entry, io.BytesIO(text.encode()))
    digest = base64.b64encode(hashlib.sha512(packed.getvalue()).digest()).decode()
    version = {**manifest, "dist": {"tarball": f"{origin}/pebble.tgz", "integrity": f"sha512-{digest}"}}
    listing = {"name": "pebble", "dist-tags": {"latest": "1.0.0"}, "versions": {"1.0.0": version}}
    return {
        "/npm/pebble": ("application/json", json.dumps(listing).encode()),
        "/pebble.tgz": ("application/octet-stream", packed.getvalue()),
    }


class Site:
    """Every name serves all of it. As on the real indexes, packages come from a host of their own."""

    def __init__(self, folder: Path, names: list[str], downloads: str):
        self.folder, self.authority = folder, folder / "authority.pem"
        # While this is set, a request without that Authorization header is asked for a Basic login.
        self.login: str | None = None
        self.files = {
            "/": ("text/plain", PAGE.encode()),
            "/simple/pebble/": ("text/html", f'<a href="https://{downloads}/{WHEEL}">{WHEEL}</a>'.encode()),
            f"/{WHEEL}": ("application/octet-stream", _wheel()),
            **_npm_package(f"https://{downloads}"),
        }
        self.make_certificate("authority", "-addext", "keyUsage=keyCertSign")
        self.make_certificate(
            *("site", "-CA", "authority.pem", "-CAkey", "authority.key"),
            *("-addext", "basicConstraints=CA:FALSE"),
            *("-addext", "subjectAltName=" + ",".join(f"DNS:{name}" for name in names)),
        )
        self.authority.chmod(0o644)
        self.tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self.tls.load_cert_chain(folder / "site.pem", folder / "site.key")
        self.git("init", "-q", "-b", "main", "pebble")
        author = ["-c", "user.name=Tester", "-c", "user.email=tester@example.com"]
        self.git("-C", "pebble", *author, "commit", "-q", "--allow-empty", "-m", "pebble")

    def make_certificate(self, name: str, *more: str) -> None:
        words = f"req -x509 -days 2 -nodes -subj /CN={name} -keyout {name}.key -out {name}.pem"
        key = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256"]
        argv = [need("openssl"), *words.split(), *key, *more]
        subprocess.run(argv, cwd=self.folder, check=True, capture_output=True)

    def git(self, *args: str, input: bytes = b"") -> bytes:
        bare = {"GIT_CONFIG_NOSYSTEM": "1"}
        return subprocess.check_output([need("git"), *args], cwd=self.folder, env=bare, input=input)

    def serve(self, connection: socket.socket) -> None:
        _Handler(connection, connection.getpeername(), self)

    def serve_tls(self, connection: socket.socket) -> None:
        with self.tls.wrap_socket(connection, server_side=True) as secured:
            self.serve(secured)


class _Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: Site

    def log_message(self, *_: object) -> None:
        pass

    def parse_request(self) -> bool:
        if not super().parse_request():
            return False
        if self.server.login in (None, self.headers["Authorization"]):
            return True
        self.send_response(401)
        self.send_header("WWW-Authenticate", 'Basic realm="site"')
        self.send_header("Content-Length", "0")
        self.end_headers()
        return False

    def _send(self, kind: str, body: bytes) -> None:
        self.send_response(200)
        self.send_header("Content-Type", kind)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def do_GET(self) -> None:
        if self.path.startswith("/pebble.git/info/refs"):
            refs = self.server.git("upload-pack", "--stateless-rpc", "--advertise-refs", "pebble")
            self._send(f"{UPLOAD_PACK}-advertisement", b"001e# service=git-upload-pack\n0000" + refs)
        elif found := self.server.files.get(self.path.partition("?")[0]):
            self._send(*found)
        else:
            self.send_error(404)

    do_PROPFIND = do_GET

    def do_POST(self) -> None:
        wanted = self.rfile.read(int(self.headers["Content-Length"]))
        wanted = gzip.decompress(wanted) if self.headers["Content-Encoding"] == "gzip" else wanted
        pack = self.server.git("upload-pack", "--stateless-rpc", "pebble", input=wanted)
        self._send(f"{UPLOAD_PACK}-result", pack)
