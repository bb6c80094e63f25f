"""Every block of sh and Python in the manual runs as it stands, in a network that has only loopback."""

import contextlib
import json
import re
import shlex
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path

import pytest

from harness import REPOSITORY, Host, Variant, binary, images, need, packages, projects, python_sdk
from harness.manual import PAGES, blocks
from harness.namespace import Namespace
from harness.server import Server

BLOCKS = {block.name: block for page in PAGES for block in blocks(page)}

NOT_RUN = {
    "README.md#arenite": "builds Arenite, and runs this suite; tests/python/test_install.py stands in",
    "back-ends.md#your-machine": "needs a second machine; tests/hosts/test_other_machines.py stands in",
    "e2b.md#e2b-sdks-2": "needs PyPI; tests/interpreter/test_example_image.py stands in",
    "linux-differences.md#cpythons-tests-inside-and-outside": "runs this suite",
    "mcp.md#the-skill": "needs the npm registry",
    "network.md#network": "needs the internet",
    "teams.md#images": "needs a registry with a login; tests/teams/test_sealed_images.py stands in",
}
RUN = [name for name, block in BLOCKS.items() if block.language in ("sh", "python") and name not in NOT_RUN]

# What the text before a block takes for granted.
NEEDS_A_SERVER = {
    "api.md#detached-builds",
    "command-line.md#example-test-a-project-in-a-sandbox",
    "compose.md#groups-and-compose-files",
    "events.md#events",
    "events.md#from-a-program",
    "interpreter.md#the-code-interpreter",
    "lifecycle.md#stops-restarts-and-deadlines",
    "memory.md#suspend",
    "network.md#groups",
    "network.md#network-2",
    "projects.md#a-sandbox-that-lasts",
    "ssh.md#ssh",
    "upkeep.md#backup-upgrade-and-uninstall",
    "volumes.md#on-a-server",
}
NEEDS_PACKAGES = {"projects.md#the-cache"}

# What a block must print, where its exit code would not tell.
PRINTS = {
    "api.md#detached-builds": '"image":"app"',
    "builds.md#building-images": "COPY Makefile .\napp\n",
    "README.md#arenite-2": "['42', '42']",
    "README.md#use": "1229 primes",
    "command-line.md#example-test-a-project-in-a-sandbox": "pytest 1",
    "compose.md#groups-and-compose-files": "200\n",
    "events.md#events": "out_of_memory",
    "network.md#groups": "200\n",
    "images.md#moving-images-and-snapshots": "prepared\n",
    "interpreter.md#the-code-interpreter": '"42"',
    "memory.md#memory-in-forks-snapshots-and-suspends": "[1, 2, 3]\n[3, 1]\n",
    "network.md#network-2": "*.example.com",
    "lifecycle.md#stops-restarts-and-deadlines": "kept\n",
    "python.md#python": "6\n['42', '42']\n",
    "python.md#commands": "a\nb\n\n1\n2\n3\n3 no luck\n\nhello world\n40 120",
    "python.md#files": "['out/report.txt']",
    "python.md#cells": "working\n 45\nZeroDivisionError\n42\n",
    "python.md#many-jobs": r"['0\n', '1\n', '4\n', '9\n', '2\n']",
    "python.md#images-groups-and-ports": "welcome\n\nwelcome\n",
    "python.md#volumes-secrets-and-events": "completed\nFalse\n",
    "python.md#asyncio": r"['0\n', '1\n', '4\n']",
    "secrets.md#secrets": "arenite-secret-",
    "server.md#the-server": "hello\nhello\n",
    "ssh.md#ssh": "Linux\nhello\n",
    "teams.md#teams": "research",
    "upkeep.md#backup-upgrade-and-uninstall": "sandboxes",
    "volumes.md#volumes": "hello\n",
    "volumes.md#on-a-server": "hello\n",
    "warm-starts.md#warm-starts": "starts warm",
}

# The reader's own files, which the blocks name.
FILES = {
    "agent.py": "from concave import Sandbox\nprint(Sandbox.create().execute('echo hello').stdout, end='')\n",
    "check.py": "print('checked')\n",
    "try-a-fix.sh": "echo '# fixed' >> check.py\n",
    "Dockerfile": "FROM host\nWORKDIR /app\nCOPY Makefile .\n",
    "Makefile": "deps:\n\ttrue\n",
    "app/requirements.txt": "--no-index\n--find-links .\npytest\n",
}
# Each has a module and a program, and nothing else of the real one.
WHEELS = packages.wheel("pytest") | packages.wheel("rich", "13")

# Ends what a block has left in the background.
END_JOBS = "trap 'status=$?; kill $(jobs -p) 2> /dev/null || true; wait; exit $status' EXIT\n"


@pytest.fixture
def reader() -> Iterator[Host]:
    with contextlib.closing(Namespace()) as network, Host(Variant.of_caller(), network) as host:
        packages.use_wheel_folder(host, WHEELS)
        yield host


def stand_in_for_the_internet(host: Host, text: str) -> None:
    """What a block would download is there already."""
    if "python:3.12-slim" in text:
        images.build(host, host.tree({"Dockerfile": "FROM host\nENV A=b\n"}), name="python:3.12-slim")


@pytest.mark.parametrize("name", RUN)
def test_a_block_runs(reader, name):
    block = BLOCKS[name]
    for tool in {"curl", "make", "rsync", "ssh"} & set(block.text.split()):
        need(tool)
    folder = projects.repository(reader, FILES | {f"app/{file}": wheel for file, wheel in WHEELS.items()})
    shutil.copytree(REPOSITORY / "examples", folder / "examples")
    stand_in_for_the_internet(reader, block.text)
    if name in NEEDS_PACKAGES:
        reader.output("--with", "rich", "-c", "import rich")
    # The Python of the tests has the SDKs, so `pip install` finds nothing to do.
    env = {"PATH": f"{binary().parent}:{Path(sys.executable).parent}:{reader.environment()['PATH']}"}
    with Server(reader) if name in NEEDS_A_SERVER else contextlib.nullcontext():
        if block.language == "python" and "from arenite import" in block.text:
            done = reader.outside([sys.executable, "-c", block.text], python_sdk.variables(), cwd=folder)
        elif block.language == "python" and "from e2b import" in block.text:
            done = reader.call(["serve", "--", sys.executable, "-c", block.text], env, cwd=folder)
        elif block.language == "python":
            done = reader.run(reader.file("script.py", block.text), env=env, cwd=folder)
        else:
            done = reader.outside(["bash", "-eo", "pipefail", "-c", END_JOBS + block.text], env, cwd=folder)
    assert done.returncode == 0, done.stdout + done.stderr
    assert PRINTS.get(name, "") in done.stdout


def complaint_of_the_parser(host: Host, line: str) -> str | None:
    """With a data folder that cannot exist, a command that is understood gets no further."""
    words = shlex.split(line, comments=True)[1:]
    done = host.call(words, {"ARENITE_DATA_DIR": "/dev/null/data"})
    assert done.returncode == 125, line
    return None if "/dev/null/data" in done.stderr else done.stderr


def test_the_option_parser_accepts_the_blocks_that_are_not_run(reader):
    lines = [line for name in NOT_RUN for line in re.findall(r"^arenite .*", BLOCKS[name].text, re.M)]
    assert lines
    assert [complaint_of_the_parser(reader, line) for line in lines] == [None] * len(lines)
    assert "unexpected argument '--prot'" in complaint_of_the_parser(reader, "arenite serve --prot 1")


def test_the_lists_name_blocks_that_exist():
    assert NOT_RUN.keys() <= BLOCKS.keys()
    assert NEEDS_A_SERVER | NEEDS_PACKAGES | PRINTS.keys() <= set(RUN)


def test_no_block_escapes_under_another_language():
    assert {block.language for block in BLOCKS.values()} <= {"sh", "python", "json", ""}


def test_the_settings_for_mcp_clients_are_understood(reader):
    documents = [json.loads(block.text) for block in BLOCKS.values() if block.language == "json"]
    servers = [document["mcpServers"]["arenite"] for document in documents if "mcpServers" in document]
    assert servers
    folder = projects.repository(reader, FILES)
    projects.shell(reader, folder, "python3 -m venv --without-pip .venv")
    for server in servers:
        args = [word.replace("/srv/app", str(folder)) for word in server["args"]]
        done = reader.call(args)
        assert (server["command"], done.returncode) == ("arenite", 0), done.stderr
