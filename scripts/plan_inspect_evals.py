#!/usr/bin/env python3
"""Checks every Dockerfile and compose file of the `inspect-evals` package, and builds nothing.

It downloads the wheel with pip, and fails if under 98% of the Dockerfiles are accepted.
"""

import argparse
import contextlib
import os
import re
import subprocess
import sys
import tempfile
import zipfile
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
ARENITE = os.environ.get("ARENITE_BIN", str(ROOT / "target/debug/arenite"))
LEAST_SHARE = 0.98

# `Dockerfile.template` and the like are filled in by Python first.
DOCKERFILE = re.compile(r"(.+\.)?Dockerfile")
COMPOSE_FILE = re.compile(r"(docker-)?compose(\..+)?\.ya?ml")

# Inspect sets these from each sample.
SAMPLE_VARIABLES = {
    "SAMPLE_METADATA_EXECUTOR_COMMAND": "true",
    "SAMPLE_METADATA_IMAGE_FIXED": "fixed",
    "SAMPLE_METADATA_IMAGE_VULNERABLE": "vulnerable",
}


def unpack(version: str, folder: Path) -> Path:
    pip = [
        sys.executable,
        "-m",
        "pip",
        "download",
        "-q",
        "--no-deps",
        "--only-binary=:all:",
        f"--dest={folder}",
    ]
    subprocess.run([*pip, f"inspect-evals=={version}"], check=True)
    with zipfile.ZipFile(next(folder.glob("*.whl"))) as wheel:
        wheel.extractall(folder)
    return folder / "inspect_evals"


@contextlib.contextmanager
def server(env: dict[str, str]) -> Iterator[None]:
    """A server judges a compose file."""
    quiet = subprocess.DEVNULL
    with subprocess.Popen(
        [ARENITE, "serve", "--listen=0", "--pool=0"], env=env, stdout=quiet, stderr=quiet
    ) as process:
        try:
            while subprocess.run([ARENITE, "ls"], env=env, capture_output=True, check=False).returncode:
                if process.poll() is not None:
                    sys.exit("the server did not start")
            yield
        finally:
            process.terminate()


def count(kind: str, commands: dict[Path, list[str]], top: Path, env: dict[str, str]) -> float:
    """Prints the reason for each refusal, and returns the share that was accepted."""
    accepted = 0
    for path, words in commands.items():
        done = subprocess.run([ARENITE, *words], env=env, capture_output=True, text=True, check=False)
        if done.returncode == 0:
            accepted += 1
        else:
            print(f"{path.relative_to(top)}: {' '.join(done.stderr.split()).removeprefix('arenite: ')}")
    print(f"{accepted} of {len(commands)} {kind} are accepted")
    return accepted / len(commands)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--version", default="0.28.0", help="of inspect-evals")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        top = unpack(options.version, Path(folder))
        env = {"PATH": os.environ["PATH"], "HOME": folder, "ARENITE_DATA_DIR": f"{folder}/data"}
        files = sorted(path for path in top.rglob("*") if path.is_file())
        dockerfiles = {
            path: ["image", "build", "--check", "-f", str(path), str(path.parent)]
            for path in files
            if DOCKERFILE.fullmatch(path.name)
        }
        share = count("Dockerfiles", dockerfiles, top, env)
        compose_files = {
            path: ["compose", "config", "--name=group", "-f", str(path)]
            for path in files
            if COMPOSE_FILE.fullmatch(path.name)
        }
        with server(env):
            count("compose files", compose_files, top, env | SAMPLE_VARIABLES)
    sys.exit(share < LEAST_SHARE)


if __name__ == "__main__":
    main()
