"""Arenite inside a container: packaging/Dockerfile as its comment says to use it, and Docker's defaults.
The image is built on stand-ins, in which nothing is compiled or installed; scripts/container does that."""

import contextlib
import json
import re
import shlex
import shutil
import subprocess
import tarfile
from collections.abc import Iterator
from pathlib import Path

import pytest

from harness import REPOSITORY, Host, Variant, binary, need, wait_for
from harness.docker import Engine
from harness.images import busybox_tar, debian_tar, file
from harness.namespace import Namespace
from harness.remote import use_both_sdks

COMMENT = (REPOSITORY / "packaging/Dockerfile").read_text().split("\n\n")[0].replace("\\\n#", "")
BUILD, RUN, EXPORT, COPY = (
    shlex.split(line.split("&&")[0]) for line in re.findall(r"^#   docker (.*)", COMMENT, re.MULTILINE)
)
IMAGE = RUN[-1]
# Each is one word, so that it can be left out.
RIGHTS = ["=".join(pair) for pair in re.findall(r"(--security-opt|--cap-\w+) (\S+)", shlex.join(RUN))]

UNAVAILABLE = "the native back end is unavailable: "
DOES_NOTHING = "#!/bin/sh\n"
# Root refuses the image's data folder, which is the user's.
ELSEWHERE = "--env=ARENITE_DATA_DIR=/var/tmp/data"

either_user = pytest.mark.parametrize(
    "user", [["--user=0", ELSEWHERE], ["--user=1000", ELSEWHERE]], ids=["root", "user"]
)


def stand_in_base(copy: Path) -> Path:
    """Debian, with this machine's copies of the programs that the build and the tests need."""
    programs = [need("newuidmap"), need("newgidmap"), need("setcap", "libcap2-bin")]
    libraries = re.findall(r"=> (/\S+)", subprocess.check_output(["ldd", *programs], text=True))
    with tarfile.open(shutil.copyfile(debian_tar(), copy), "a", dereference=True) as archive:
        present = {Path("/", name) for name in archive.getnames()}
        wanted = map(Path, [*programs, *libraries, need("busybox", "busybox-static")])
        for missing in {path.parent.resolve() / path.name for path in wanted} - present:
            archive.add(missing)
        archive.add("/bin/true", "usr/bin/apt-get")
    return copy


@pytest.fixture(scope="module")
def docker() -> Iterator[Engine]:
    with contextlib.closing(Namespace()) as network, Engine(network) as engine:
        built = file("out/bin/arenite", binary().read_bytes(), mode=0o755)
        rust = engine.folder / "rust.tar"
        rust.write_bytes(busybox_tar(file("bin/cargo", DOES_NOTHING, mode=0o755), built))
        engine.import_image(rust, "rust")
        engine.import_image(stand_in_base(engine.folder / "base.tar"), "base")
        stand_ins = ["--build-arg=RUST=rust", "--build-arg=BASE=base", "--network=none"]
        engine.cli(*BUILD, *stand_ins, cwd=REPOSITORY, env={"DOCKER_BUILDKIT": "0"})
        yield engine


def inside(docker: Engine, options: list[str], *args: str) -> subprocess.CompletedProcess:
    return docker.cli("run", "--rm", "--network=none", *options, IMAGE, *args, check=False)


def native(docker: Engine, options: list[str], script: str = "echo ran") -> subprocess.CompletedProcess:
    return inside(docker, options, "run", "--backend", "native", "--", "sh", "-ec", script)


def without(word: str) -> list[str]:
    kept = [right for right in RIGHTS if word not in right]
    assert len(kept) < len(RIGHTS)
    return kept


@pytest.mark.only_with_all
def test_the_commands_in_the_comment_give_a_server_that_both_sdks_can_use(docker):
    # This engine has no default bridge.
    docker.cli("network", "create", "usual")
    container = docker.cli(RUN[0], "--network=usual", *RUN[1:]).stdout.strip()
    with Host(Variant.of_caller(), docker.network) as client:
        wait_for(lambda: docker.cli(*EXPORT, check=False).returncode == 0, "the server")
        docker.cli(*COPY, cwd=client.home)
        assert use_both_sdks(client, client.home / "client").startswith("https://localhost:7458/")
    docker.cli("exec", container, "arenite", "create", "kept")
    docker.cli("exec", container, "arenite", "exec", "kept", "--", "sh", "-c", "echo lasting > ~/note")
    docker.cli("stop", container)
    assert docker.api("GET", f"/containers/{container}/json")["State"]["ExitCode"] == 0
    docker.cli("rm", container)

    container = docker.cli(RUN[0], "--network=usual", *RUN[1:]).stdout.strip()
    start = ["exec", container, "arenite", "start", "kept"]
    wait_for(lambda: docker.cli(*start, check=False).returncode == 0, "the next server")
    read = docker.cli("exec", container, "arenite", "exec", "kept", "--", "sh", "-c", "cat ~/note")
    assert read.stdout == "lasting\n"
    docker.cli("rm", "--force", container)


def test_a_sandbox_has_a_filter_a_writable_usr_and_with_two_capabilities_many_users(docker):
    script = "grep Seccomp: /proc/self/status; cd /usr/local/bin; touch f; chown 1234 f || :; stat -c %u f"
    assert native(docker, RIGHTS, script).stdout.split() == ["Seccomp:", "2", "1234"]
    assert native(docker, without("cap-add"), script).stdout.split() == ["Seccomp:", "2", "0"]


@pytest.mark.parametrize(("option", "step"), [("seccomp", "make the namespaces"), ("systempaths", "/proc")])
def test_an_option_that_is_left_out_is_named(docker, option, step):
    done = native(docker, without(option))
    assert (done.returncode, done.stdout) == (125, "")
    assert step in done.stderr and f"--security-opt {option}=unconfined" in done.stderr


def test_limits_are_refused_with_advice_that_suits_a_container(docker):
    done = inside(docker, RIGHTS, "run", "--memory", "100M", "--", "true")
    assert (done.returncode, "cannot enforce the memory limit" in done.stderr) == (125, True)
    assert "limit the container" in done.stderr and "systemd-run" not in done.stderr


@either_user
def test_by_default_a_run_falls_to_process_and_says_so(docker, user):
    done = inside(docker, user, "run", "--json", "--", "echo", "ran")
    report = json.loads(done.stdout)
    assert (done.returncode, report["backend"], report["stdout"]) == (0, "process", "ran\n"), report
    assert UNAVAILABLE in str(report["warnings"]) and "not a container" in str(report["warnings"])


@either_user
def test_by_default_doctor_says_what_works(docker, user):
    done = inside(docker, user, "doctor")
    assert "native: does not work" in done.stdout and UNAVAILABLE in done.stdout
    assert (done.returncode, "process: works" in done.stdout) == (0, True), done.stdout


@either_user
def test_by_default_native_and_a_server_fail_with_a_fix_that_works(docker, user):
    for done in (native(docker, user), inside(docker, user, "serve")):
        assert (done.returncode, done.stdout) == (125, "")
        assert re.search(f"{UNAVAILABLE}.*cannot make (the )?namespaces", done.stderr), done.stderr
        fix = re.search(r"in a container, add `(--[^`]*)`", done.stderr)
        assert fix and "--cap-add" not in fix[1] and "--privileged" not in fix[1], done.stderr
    assert native(docker, [*user, *fix[1].split()]).stdout == "ran\n"
