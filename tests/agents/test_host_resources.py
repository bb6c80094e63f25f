"""What `serve` and `mcp` give to every sandbox: an image, a Python, packages, folders and a project."""

from collections.abc import Iterator
from pathlib import Path

import pytest
from e2b_code_interpreter import Sandbox

from harness import Host, Variant, variant
from harness.e2b_sdk import E2b, output
from harness.images import store
from harness.mcp_client import on_stdio, over_http
from harness.packages import use_wheel_folder, wheel
from harness.projects import GIT, fingerprint, git, repository
from harness.server import Server

CODE = "import own, pebble; print(own.NAME, pebble.VERSION, open('/data/a').read())"
COMMAND = f'python3 -c "{CODE}"; pebble'


@pytest.fixture(scope="module")
def machine() -> Iterator[Host]:
    with Host(Variant.of_caller()) as host:
        use_wheel_folder(host, wheel("pebble"))
        store(host, "base")
        yield host


@pytest.fixture(scope="module")
def venv(machine: Host) -> Path:
    folder = machine.folder(0o700) / "venv"
    assert machine.outside(["python3", "-m", "venv", "--without-pip", folder]).returncode == 0
    [packages] = folder.glob("lib/*/site-packages")
    (packages / "own.py").write_text("NAME = 'own'")
    return folder


@pytest.fixture
def options(machine: Host, venv: Path) -> list[str]:
    return ["--python", str(venv), "--with", "pebble", "--mount", f"{machine.tree({'a': 'mounted'})}:/data"]


def inside(server: Server, name: str, script: str) -> str:
    return server.output("exec", name, "--", "sh", "-ec", script)


def test_every_client_of_a_server_sees_its_python_packages_and_mounts(machine, options):
    with Server(machine, *options) as server, E2b(server) as e2b, over_http(server) as agent:
        server.output("create", "box", "--net", "none")
        assert inside(server, "box", COMMAND) == "own 1 mounted\npebble 1\n"
        assert "Read-only" in inside(server, "box", "! touch /data/b 2>&1")
        assert agent.says("run_code", code=CODE) == "own 1 mounted"
        sandbox = e2b.create(kind=Sandbox, envs={"PYTHONPATH": "/tmp"})
        assert sandbox.run_code(CODE).logs.stdout == ["own 1 mounted\n"]
        assert output(sandbox, COMMAND) == "own 1 mounted\npebble 1\n"
        assert output(sandbox, COMMAND, envs={"PYTHONPATH": "/var"}) == "own 1 mounted\npebble 1\n"


def test_they_are_there_after_a_stop_a_fork_and_a_crash(machine, options):
    with Server(machine, *options) as server:
        server.output("create", "box", "--net", "none")
        fork = server.output("fork", "box").strip()
        server.output("stop", "box")
        server.crash_and_restart()
        for name in ("box", fork):
            assert inside(server, name, COMMAND) == "own 1 mounted\npebble 1\n"


def test_a_sandbox_of_another_image_gets_the_mounts_and_no_python(machine, options, venv):
    with Server(machine, *options) as server:
        server.output("create", "box", "--net", "none", "--image", "base")
        script = f"cat /data/a; test ! -e {venv}; test ! -e /opt/arenite/packages; echo $PYTHONPATH"
        assert inside(server, "box", script) == "mounted\n"


def test_the_image_is_the_default_and_a_mount_can_be_writable(machine):
    folder, script = machine.folder(0o777), "test ! -e /usr/bin/python3 && echo {0} > /data/{0}"
    options = ["--image", "base", "--mount", f"{folder}:/data:rw"]
    with Server(machine, *options) as server:
        server.output("create", "box", "--net", "none")
        inside(server, "box", script.format("serve"))
    with on_stdio(machine, *options) as agent:
        agent.sh(script.format("mcp"))
    assert {path.name: path.read_text() for path in folder.iterdir()} == {"serve": "serve\n", "mcp": "mcp\n"}


def test_they_may_stand_in_the_servers_file_with_paths_from_its_folder(machine, venv):
    settings, data = machine.data_dir / "arenite.toml", machine.tree({"a": "mounted"})
    (machine.data_dir / "near").symlink_to(venv.parent)
    settings.write_text(f'python = "near/venv"\nwith = ["pebble>=1,<2"]\nmount = "../{data.name}:/data"\n')
    try:
        with Server(machine, "--mount", f"{data}:/more") as server:
            server.output("create", "box", "--net", "none")
            assert inside(server, "box", f"{COMMAND}; ls /more") == "own 1 mounted\npebble 1\na\n"
    finally:
        settings.unlink()


@pytest.mark.parametrize("command", [["serve", "--listen", "0"], ["mcp"]], ids=lambda words: words[0])
def test_what_cannot_be_given_stops_the_start(machine, command):
    for options, words in [
        (["--python", "/no/python"], "there is no Python at"),
        (["--mount", "/no/folder:/data"], "there is no such folder"),
        (["--with", "boulder"], "No matching distribution found for boulder"),
    ]:
        done = machine.call([*command, *options])
        assert (done.returncode, done.stdout) == (125, "") and words in done.stderr


def test_an_agent_sees_the_python_packages_and_mounts(machine, options):
    with on_stdio(machine, *options) as agent:
        assert agent.says("run_code", code=CODE) == "own 1 mounted"
        assert agent.sh(COMMAND) == "own 1 mounted\npebble 1"


def test_each_sandbox_of_an_agent_has_its_own_overlay_of_the_project(machine):
    project = repository(
        machine, {"own.py": "NAME = 'real'\n", ".gitignore": ".env\n__pycache__\n", ".env": "A=1"}
    )
    before = fingerprint(project)
    with on_stdio(machine, "--project", str(project)) as agent:
        assert str(project) in agent.client.instructions
        assert agent.sh("pwd; ls -A").split() == [str(project), ".git", ".gitignore", "own.py"]
        agent.says("write_file", path="own.py", content="NAME = 'changed'\n")
        assert agent.says("run_code", code="import own; own.NAME") == "'changed'"
        assert agent.sh("git status --short").strip() == "M own.py"
        agent.says("create_sandbox", name="other")
        assert "real" in agent.says("read_file", path="own.py", sandbox="other")
    with on_stdio(machine, "--project", str(project), "--include-secrets") as agent:
        assert agent.sh("cat .env") == "A=1"
    assert fingerprint(project) == before


@pytest.mark.parametrize("kind", [Variant.of_caller(), variant("gvisor-root")], ids=lambda kind: kind.name)
def test_snapshots_and_forks_keep_the_projects_changes(kind):
    state = "git log --format=%s; grep -r . --exclude=.git | sort"
    with Host(kind) as host:
        main, project = (
            repository(host, {name: name for name in ("a", "b", "d/e", "f/g")}),
            host.folder() / "topic",
        )
        git(host, main, "worktree", "add", "-q", project)
        (project / ".env").write_text("A=1")
        with on_stdio(host, "--project", str(project)) as agent:
            first = agent.sh(f"echo new > a; rm b; mv d moved; {GIT} commit -qam second; {state}")
            assert first.split() == ["second", "first", "a:new", "f/g:f/g", "moved/e:d/e"]
            agent.says("snapshot_sandbox", name="one")
            agent.says("create_sandbox", name="child", snapshot="one")
            assert agent.sh(state, sandbox="child") == first
            second = agent.sh(f"rm -r f; mkdir f; mv moved f/again; echo b > b; {state}", sandbox="child")
            fork = agent.says("fork_sandbox", sandbox="child")
            assert agent.sh(state, sandbox=fork_name(fork)) == second
            assert agent.sh(state) == first


def test_a_fork_keeps_what_the_agent_wrote_in_place_of_a_hidden_file(machine):
    with on_stdio(
        machine, "--project", str(machine.tree({".env": "A=real", ".env.example": "A=test"}))
    ) as agent:
        agent.sh("cp .env.example .env")
        assert agent.sh("cat .env", sandbox=fork_name(agent.says("fork_sandbox"))) == "A=test"


def fork_name(said: str) -> str:
    return said.removeprefix("made ").split(";")[0]
