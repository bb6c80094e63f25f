"""Installs packages into the working folder. It runs in a sandbox, with the Python that will use them."""

from __future__ import annotations

import contextlib
import glob
import importlib.util
import json
import os
import re
import shutil
import socket
import subprocess
import sys
import threading

# A folder on PYTHONPATH is not searched for .pth files.
CUSTOMISATION = "import os, site\nsite.addsitedir(os.path.dirname(__file__))\n"


def pump(source: socket.socket, sink: socket.socket) -> None:
    with contextlib.suppress(OSError):
        while data := source.recv(1 << 16):
            sink.sendall(data)
        sink.shutdown(socket.SHUT_WR)


def relay(listener: socket.socket) -> None:
    """Leads a port of this loopback to the same of the host's, which shows here as 240.0.0.0/8."""
    host, port = listener.getsockname()
    while True:
        near = listener.accept()[0]
        try:
            far = socket.create_connection(("240" + host[len("127") :], port))
        except OSError:
            near.close()
            continue
        for ends in (near, far), (far, near):
            threading.Thread(target=pump, args=ends, daemon=True).start()


def find_pip() -> str:
    """The folder or wheel that holds pip. An environment made by uv has none of its own."""
    own = importlib.util.find_spec("pip")
    if own and own.origin:
        return os.path.dirname(own.origin)
    bundled = os.path.join(os.path.dirname(os.__file__), "ensurepip", "_bundled")
    for folder in bundled, "/usr/share/python-wheels":
        for wheel in glob.glob(folder + "/pip-*.whl"):
            return wheel + "/pip"
    if os.path.isdir("/usr/lib/python3/dist-packages/pip"):
        return "/usr/lib/python3/dist-packages/pip"
    sys.exit(f"{sys.executable} has no pip; install it, or choose another Python with --python")


def check_version(wanted: str, pip: str) -> None:
    sys.path.append(os.path.dirname(pip))
    specifiers = importlib.import_module("pip._vendor.packaging.specifiers")
    version = ".".join(map(str, sys.version_info[:3]))
    try:
        fits = version in specifiers.SpecifierSet(wanted)
    except ValueError:
        sys.exit(f"requires-python is {wanted!r}, which is no version specifier")
    if not fits:
        sys.exit(f"the script requires Python {wanted}, and this is {version}; choose another with --python")


def main() -> None:
    brief, pip = json.loads(sys.argv[1]), find_pip()
    if brief["python"]:
        check_version(brief["python"], pip)
    if not brief["requirements"]:
        return
    for address in brief["loopback"]:
        host, port = address.split(":")
        threading.Thread(target=relay, args=[socket.create_server((host, int(port)))], daemon=True).start()
    options = ["--target", ".", "--no-input", "--no-cache-dir", "--disable-pip-version-check", "--quiet"]
    if brief["buildable"] is not None:
        names = [re.split(r"[^\w.-]", requirement)[0] for requirement in brief["buildable"]]
        options += ["--only-binary", ":all:", *(f"--no-binary={name}" for name in names if name.strip("."))]
    # Root here owns nothing but the sandbox.
    os.environ["PIP_ROOT_USER_ACTION"] = "ignore"
    code = subprocess.call([sys.executable, pip, "install", *options, "--", *brief["requirements"]])
    if code and brief["buildable"] is not None:
        sys.exit("from a private index, a script gets only wheels; to build one, name it with --with too")
    if code:
        sys.exit(code)
    shutil.rmtree(".sources", ignore_errors=True)
    if glob.glob("*.pth") and not os.path.exists("sitecustomize.py"):
        with open("sitecustomize.py", "w") as file:
            file.write(CUSTOMISATION)


main()
