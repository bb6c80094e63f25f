#!/usr/bin/env python3
"""Compares `arenite image pull` with `docker pull`, from one `docker-registry` on loopback into empty stores.
The images are made of this machine's /usr. Needs root, dockerd, skopeo, and the tests' Python."""

import argparse
import contextlib
import gzip
import hashlib
import io
import json
import os
import platform
import random
import shutil
import subprocess
import sys
import tarfile
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from harness import REPOSITORY, release_binary, report, spawner

MIB = 1 << 20
OURS, PEER = "`arenite image pull`", "`docker pull`"
REGISTRY = "127.0.0.1:5000"

# A layer each: large programs, and many small files.
SOURCES = ["/usr/bin", "/usr/lib", "/usr/share", "/usr/lib/python3", "/usr/include"]

# The tests' engine, in a network of its own. Their `harness` has the name of ours, so it runs in a
# process of its own, until its stdin closes.
ENGINE = """
import signal, sys
from harness.cgroups import claim
from harness.docker import Engine
signal.signal(signal.SIGINT, lambda *_: None)
claim()
with Engine() as engine:
    print(engine.url, engine.process.pid, engine.folder.parent, flush=True)
    sys.stdin.read()
"""


def entries(top: str, most_bytes: int) -> Iterator[str]:
    """The first paths below `top`, each folder before its files."""
    for folder, folders, files in os.walk(top):
        folders.sort()
        yield folder
        for path in (os.path.join(folder, name) for name in sorted(files)):
            size = os.lstat(path).st_size
            if size <= most_bytes:
                most_bytes -= max(size, 512)
                yield path
            if most_bytes < MIB // 4:
                return


def archive(sources: list[str], bytes_each: int) -> bytes:
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w") as tar:
        for top in sources:
            for path in entries(top, bytes_each):
                tar.add(path, f"{SOURCES.index(top)}{path.removeprefix(top)}", recursive=False)
    return packed.getvalue()


def write_layout(folder: Path, layers: list[bytes]) -> None:
    def digest(content: bytes) -> str:
        return f"sha256:{hashlib.sha256(content).hexdigest()}"

    def blob(kind: str, content: bytes) -> dict[str, object]:
        (folder / "blobs" / digest(content).replace(":", "/")).write_bytes(content)
        return {
            "mediaType": f"application/vnd.oci.image.{kind}",
            "digest": digest(content),
            "size": len(content),
        }

    (folder / "blobs/sha256").mkdir(parents=True)
    architecture = {"x86_64": "amd64", "aarch64": "arm64"}[platform.machine()]
    rootfs = {"type": "layers", "diff_ids": [digest(layer) for layer in layers]}
    config = {"os": "linux", "architecture": architecture, "rootfs": rootfs}
    manifest = {
        "schemaVersion": 2,
        "config": blob("config.v1+json", json.dumps(config).encode()),
        "layers": [blob("layer.v1.tar+gzip", gzip.compress(layer, 6)) for layer in layers],
    }
    index = {"schemaVersion": 2, "manifests": [blob("manifest.v1+json", json.dumps(manifest).encode())]}
    (folder / "index.json").write_text(json.dumps(index))
    (folder / "oci-layout").write_text('{"imageLayoutVersion": "1.0.0"}')


@contextlib.contextmanager
def registry(in_network: list[str], scratch: Path) -> Iterator[None]:
    storage = {"filesystem": {"rootdirectory": str(scratch / "registry")}}
    settings, log = scratch / "registry.yml", scratch / "registry.log"
    settings.write_text(json.dumps({"version": "0.1", "storage": storage, "http": {"addr": REGISTRY}}))
    words = [*in_network, "docker-registry", "serve", str(settings)]
    with log.open("w") as output, subprocess.Popen(words, stdout=output, stderr=output) as process:
        try:
            while "listening on" not in log.read_text():
                if process.poll() is not None:
                    raise SystemExit(log.read_text())
                time.sleep(0.05)
            yield
        finally:
            process.kill()


def measure(clients: dict[str, list[str]], image: str, rounds: int) -> dict[str, list[float]]:
    """Milliseconds for each pull. The first round is not counted."""
    times: dict[str, list[float]] = {name: [] for name in clients}
    order, shuffler = list(clients), random.Random(0)
    for _ in range(rounds + 1):
        shuffler.shuffle(order)
        for name in order:
            pull = spawner([*clients[name], "pull", image])
            # Neither pays for what the other has left unwritten.
            os.sync()
            started = time.perf_counter()
            pull()
            times[name].append((time.perf_counter() - started) * 1000)
            spawner([*clients[name], "rm", image])()
    return {name: samples[1:] for name, samples in times.items()}


def compare(arenite: str, url: str, pid: str, scratch: Path, options: argparse.Namespace) -> None:
    in_network = [shutil.which("nsenter") or "nsenter", f"--net=/proc/{pid}/ns/net"]
    os.environ.update(ARENITE_DATA_DIR=str(scratch / "data"), DOCKER_CONFIG=str(scratch), DOCKER_HOST=url)
    for name in ("ARENITE_URL", "ARENITE_REGISTRY_MIRROR"):
        os.environ.pop(name, None)
    clients = {OURS: [*in_network, arenite, "image"], PEER: [*in_network, "docker", "image"]}
    subprocess.run(["docker", "info", "--format=Docker {{.ServerVersion}}, with {{.Driver}}"], check=True)
    bytes_each = options.size * MIB // len(SOURCES)
    shapes = {"five-layers": [[top] for top in SOURCES], "one-layer": [SOURCES]}
    with registry(in_network, scratch):
        for shape, groups in shapes.items():
            layers, image = [archive(group, bytes_each) for group in groups], f"{REGISTRY}/{shape}"
            write_layout(scratch / shape, layers)
            copy = ["skopeo", "--insecure-policy", "copy", "--quiet", "--dest-tls-verify=false"]
            subprocess.run([*in_network, *copy, f"oci:{scratch / shape}", f"docker://{image}"], check=True)
            files = sum(len(tarfile.TarFile(fileobj=io.BytesIO(layer)).getnames()) for layer in layers)
            print(f"\n{shape}: {sum(map(len, layers)) // MIB} MiB unpacked, {files} files")
            report(measure(clients, image, options.rounds), OURS)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=7, help="at least 2")
    parser.add_argument("--size", type=int, default=300, help="the most MiB that an image unpacks to")
    options = parser.parse_args()
    arenite = release_binary()
    words, pipe = [sys.executable, "-c", ENGINE], subprocess.PIPE
    with subprocess.Popen(words, cwd=REPOSITORY / "tests", stdin=pipe, stdout=pipe, text=True) as engine:
        assert engine.stdout
        if not (started := engine.stdout.readline().split()):
            raise SystemExit("this needs a Docker engine that starts")
        url, pid, beside_engine = started
        # Both stores are on one file system.
        with tempfile.TemporaryDirectory(dir=beside_engine) as scratch:
            compare(arenite, url, pid, Path(scratch), options)


if __name__ == "__main__":
    main()
