"""Python packages made on the spot, and an index on loopback that serves them."""

import base64
import io
import tarfile
import threading
import zipfile
from collections.abc import Mapping
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from .host import Host

# PEP 517, with nothing to download. The module that it builds knows where that happened.
BACKEND = """
import os, zipfile

def build_wheel(folder, config_settings=None, metadata_directory=None):
    with zipfile.ZipFile(f"{folder}/NAME-1-py3-none-any.whl", "w") as wheel:
        wheel.writestr("NAME.py", open("NAME.py").read() + f"\\nSEEN = {SEEN!r}")
        wheel.writestr("NAME-1.dist-info/METADATA", "Metadata-Version: 2.1\\nName: NAME\\nVersion: 1\\n")
        wheel.writestr("NAME-1.dist-info/WHEEL", "Wheel-Version: 1.0\\nRoot-Is-Purelib: true\\n")
        wheel.writestr("NAME-1.dist-info/RECORD", "")
    return os.path.basename(wheel.filename)
"""


def wheel(
    name: str, version: str = "1", *, needs: str = "", more: Mapping[str, str] = {}
) -> dict[str, bytes]:
    """By its file's name. It has a module that knows its `VERSION`, and a program that prints it."""
    about = f"{name}-{version}.dist-info"
    files = {
        f"{name}.py": f"VERSION = {version!r}\ndef main(): print({name!r}, VERSION)\n",
        f"{about}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"
        + (f"Requires-Dist: {needs}\n" if needs else ""),
        f"{about}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        f"{about}/entry_points.txt": f"[console_scripts]\n{name} = {name}:main\n",
        f"{about}/RECORD": "",
        **more,
    }
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        for path, text in files.items():
            archive.writestr(path, text)
    return {f"{name}-{version}-py3-none-any.whl": content.getvalue()}


def source(name: str, seen: str = "None") -> dict[str, str]:
    """A project's files. Its module's `SEEN` is the value of the expression `seen` during the build."""
    return {
        "pyproject.toml": '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]\n',
        "backend.py": BACKEND.replace("NAME", name) + f"SEEN = {seen}\n",
        f"{name}.py": "VERSION = '1'",
    }


def source_archive(name: str, seen: str = "None") -> dict[str, bytes]:
    content = io.BytesIO()
    with tarfile.open(fileobj=content, mode="w:gz") as archive:
        for path, text in source(name, seen).items():
            entry = tarfile.TarInfo(f"{name}-1/{path}")
            entry.size = len(text)
            archive.addfile(entry, io.BytesIO(text.encode()))
    return {f"{name}-1.tar.gz": content.getvalue()}


def use_wheel_folder(host: Host, files: Mapping[str, bytes]) -> None:
    """Makes these all that the host's pip settings offer."""
    (host.home / ".pip").mkdir()
    (host.home / ".pip/pip.conf").write_text(f"[install]\nno-index = yes\nfind-links = {host.tree(files)}\n")
    host.give(host.home)


class Index:
    """PEP 503. With a `login`, as "user:password", it serves nobody else."""

    def __init__(self, host: Host, files: Mapping[str, bytes], login: str | None = None):
        self.requests: list[str] = []
        requests, wanted = self.requests, login and f"Basic {base64.b64encode(login.encode()).decode()}"

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self) -> None:
                requests.append(self.path)
                name = self.path.strip("/").rpartition("/")[2]
                links = [f'<a href="/{file}">{file}</a>' for file in files if file.startswith(f"{name}-")]
                body = files.get(name) or "".join(links).encode()
                is_stranger = wanted and self.headers["Authorization"] != wanted
                self.send_response(401 if is_stranger else 200 if body else 404)
                self.send_header("Content-Type", "application/octet-stream" if name in files else "text/html")
                self.end_headers()
                self.wfile.write(b"" if is_stranger else body)

            def log_message(self, *_: object) -> None:
                pass

        with host.in_network():
            self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.port = self._server.server_port
        self.url = f"http://127.0.0.1:{self.port}/simple"
        self.env = {"PIP_INDEX_URL": self.url, "PIP_CONFIG_FILE": "/dev/null"}

    def __enter__(self) -> "Index":
        threading.Thread(target=self._server.serve_forever, args=[0.02], daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._server.shutdown()
        self._server.server_close()
