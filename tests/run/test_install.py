"""`cargo install --git` gives a binary that needs no checkout. Its agent is static, though that install reads
no `.cargo/config.toml`."""

import os
import shutil
import subprocess
import sys

import pytest

from harness import REPOSITORY, binary, need, small_usr


def run_with_only_busybox(host, arenite):
    """Nothing dynamic can start under that /usr, so arenite brings its own loader and libraries."""
    usr, libraries = small_usr.busybox_usr(host.folder()), host.folder()
    needed = [shutil.copy(library, libraries) for library in small_usr.libraries(arenite)]
    loader = [
        [path, "--library-path", libraries] for path in needed if os.path.basename(path).startswith("ld-")
    ]
    words = [
        *(loader[0] if loader else []),
        arenite,
        "run",
        "--",
        "sh",
        "-c",
        "ls /usr/ /usr/bin/busybox /lib/",
    ]
    done = host.outside(words, mounts=[f"mount --bind {usr} /usr"])
    assert done.stdout.split() == ["/usr/bin/busybox", "/usr/:", "bin"], done.stderr
    assert "/lib/: No such file or directory" in done.stderr


def run_an_example_and_a_server(host, arenite):
    folder = host.folder()
    shutil.copytree(REPOSITORY / "examples", folder / "examples")
    done = host.outside([arenite, "run", "examples/primes.py"], cwd=folder)
    assert done.returncode == 0 and done.stdout.startswith("1229 primes"), done.stderr
    tour = [sys.executable, "examples/e2b/python/quickstart.py"]
    done = host.outside([arenite, "serve", "--", *tour], cwd=folder)
    assert done.returncode == 0 and done.stdout.endswith("shortest: fig\n"), done.stderr


def test_the_agent_starts_in_a_root_with_only_busybox(default_host):
    run_with_only_busybox(default_host, binary())


@pytest.mark.only_with_all
@pytest.mark.long
def test_a_cargo_install_runs_an_example_a_server_and_a_root_with_only_busybox(default_host):
    need(os.geteuid() == 0, "root, to make a mount namespace")
    need(shutil.which("cargo") is not None, "cargo")
    need((REPOSITORY / ".git").exists(), "a git checkout")
    root = default_host.folder()
    install = ["cargo", "install", "--locked", "--debug", "--git", REPOSITORY.as_uri(), "arenite"]
    places = ["--root", root, "--target-dir", REPOSITORY / "target/install"]
    # Other people's crates need not be compiled again.
    env = {**os.environ, "CARGO_BUILD_BUILD_DIR": str(REPOSITORY / "target")}
    done = subprocess.run(
        [*install, *places], cwd=root, env=env, capture_output=True, text=True, timeout=3600
    )
    assert done.returncode == 0, done.stderr
    run_with_only_busybox(default_host, root / "bin/arenite")
    run_an_example_and_a_server(default_host, root / "bin/arenite")
