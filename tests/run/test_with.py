"""`--with` and PEP 723: packages are installed once, from the user's index, and used with no network."""

import contextlib
import json
import signal
from collections.abc import Iterator

import pytest

from harness import Ability, Host, Nap, Variant, variant, wait_for
from harness.basics import IS_ROOT
from harness.disks import GVISOR, NATIVE, variant_name
from harness.namespace import Namespace
from harness.packages import Index, source, source_archive, use_wheel_folder, wheel

PEBBLE = ["-c", "import pebble; print(pebble.VERSION)"]
FILES = {
    **wheel("pebble", "1"),
    **wheel("pebble", "2"),
    **wheel("cairn", needs="pebble<2", more={"cairn.pth": "below\n", "below/moss.py": "NAME = 'moss'"}),
    **source_archive("gravel"),
}


@contextlib.contextmanager
def isolated(kind: Variant) -> Iterator[Host]:
    """Where root runs the tests, nothing but loopback can be reached, whatever the settings say."""
    with contextlib.ExitStack() as stack:
        island = stack.enter_context(contextlib.closing(Namespace())) if IS_ROOT else None
        yield stack.enter_context(Host(kind, island))


@pytest.fixture
def machine() -> Iterator[Host]:
    """With nothing installed."""
    with isolated(Variant.of_caller()) as made:
        yield made


@pytest.fixture
def index(machine: Host) -> Iterator[Index]:
    with Index(machine, FILES) as running:
        yield running


def script(*dependencies: str, more: str = "") -> str:
    block = f"# /// script\n{more}# dependencies = [\n" + "".join(f'#   "{one}",\n' for one in dependencies)
    return f"{block}# ]\n# ///\n{PEBBLE[1]}\n"


def layers(host: Host) -> list[str]:
    return [path.name for path in host.data_dir.glob("cache/packages/*") if path.is_dir()]


@pytest.mark.parametrize("kind", [*NATIVE, GVISOR, variant("docker-user")], ids=variant_name)
@pytest.mark.also_on("native-user", "gvisor-root", "docker-user")
def test_a_package_is_installed_once_and_used_with_no_network(kind):
    with isolated(kind) as host, Index(host, FILES) as index:
        first = host.run("--with", "cairn", *PEBBLE, env=index.env)
        assert (first.returncode, first.stdout) == (0, "1\n"), first.stderr
        assert "arenite: installing cairn\n" in first.stderr
        index.requests.clear()
        commands = f"""cairn; python3 -c 'import moss; print(moss.NAME)'; env | grep -c PIP_
            touch /opt/arenite/packages/new 2>&1 | grep -c 'Read-only\\|denied'
            bash -c 'echo > /dev/tcp/240.0.0.1/{index.port}' 2>&1 | grep -cm1 'unreachable\\|No route'"""
        second = host.run("--with", "cairn", "-u", "user", "--", "sh", "-c", commands, env=index.env)
        assert second.stdout.splitlines() == ["cairn 1", "moss", "0", "1", "1"], second.stderr
        assert "installing" not in second.stderr and index.requests == []
        assert "No module named 'pebble'" in host.run(*PEBBLE).stderr
        assert host.scratch_folders() == []


def test_a_back_end_without_mounts_says_so():
    with isolated(variant("process-user")) as host:
        assert not host.can(Ability.MOUNTS)
        use_wheel_folder(host, FILES)
        done = host.run("--with", "pebble", *PEBBLE)
        assert done.returncode == 125 and "process" in done.stderr.splitlines()[-1], done.stderr


def test_runs_at_once_share_one_installation_in_any_order_of_requirements(machine, index):
    orders = [["--with", "pebble", "--with", "cairn"], ["--with", "cairn", "--with", " pebble "]] * 2
    with contextlib.ExitStack() as stack:
        runs = [stack.enter_context(machine.running(["run", *it, *PEBBLE], env=index.env)) for it in orders]
        assert [run.communicate()[0] for run in runs] == [b"1\n"] * 4
    assert index.requests.count("/cairn-1-py3-none-any.whl") == 1 and len(layers(machine)) == 1


def test_a_failed_install_shows_the_installers_message_and_is_tried_again(machine):
    files = {}
    with Index(machine, files) as index:
        done = machine.run("--with", "pebble", "-c", "print('ran')", env=index.env)
        assert (done.returncode, done.stdout, layers(machine)) == (125, "", [])
        assert "No matching distribution found for pebble" in done.stderr
        assert done.stderr.splitlines()[-1].startswith("arenite: cannot install pebble: ")
        files.update(FILES)
        assert machine.output("--with", "pebble", *PEBBLE, env=index.env) == "2\n"


def test_an_interrupted_install_leaves_nothing(machine):
    nap = Nap()
    use_wheel_folder(machine, {})
    project = machine.tree(source("gravel", seen=f"os.system('{nap}')"))
    with machine.running(["run", "--with", project, "-c", "print('ran')"]) as process:
        wait_for(nap.count, "the build")
        process.send_signal(signal.SIGINT)
        assert process.communicate()[0] == b""
    wait_for(lambda: not machine.leftovers(), "the installer's end")
    assert layers(machine) == []


def test_pip_conf_and_netrc_lead_to_a_private_index_and_the_login_stays_behind(machine):
    password = "hunter2@:/%41"
    with Index(machine, FILES, login=f"me:{password}") as index:
        settings = (
            f"[global]\r\n; ours\r\nindex_url = http://localhost:{index.port}/simple\r\nuser = true\r\n"
        )
        home = machine.tree({".config/pip/pip.conf": settings})
        (home / ".netrc").write_text(
            f"machine a.test login no password no\nmachine localhost\n  login me\n  password {password}\n"
        )
        search = "pebble; env | cat - $(find /opt/arenite/packages -type f) | grep -c 'hunter[2]' || true"
        assert (
            machine.output("--with", "pebble", "--", "sh", "-c", search, env={"HOME": home})
            == "pebble 2\n0\n"
        )


def test_a_wrong_login_is_not_printed(machine):
    with Index(machine, FILES, login="me:right") as index:
        env = {**index.env, "PIP_INDEX_URL": index.url.replace("//", "//me:hunter2@")}
        done = machine.run("--with", "pebble", *PEBBLE, env=env)
        assert done.returncode == 125 and index.requests and "hunter2" not in done.stderr


def test_variables_win_over_pip_conf_and_other_settings_get_their_own_installation(machine):
    use_wheel_folder(machine, wheel("pebble", "1"))
    folder = machine.tree({**{f"wheels/{name}": it for name, it in FILES.items()}, "pins.txt": "pebble==2"})
    assert machine.output("--with", "pebble", *PEBBLE) == "1\n"
    env = {"PIP_FIND_LINKS": "wheels", "PIP_CONSTRAINT": "pins.txt"}
    assert machine.output("--with", "pebble", *PEBBLE, env=env, cwd=folder) == "2\n"
    (folder / "pins.txt").write_text("pebble<2")
    assert machine.output("--with", "pebble", *PEBBLE, env=env, cwd=folder) == "1\n"


def test_an_environment_without_pip_keeps_its_own_packages_and_is_not_changed(machine):
    use_wheel_folder(machine, FILES)
    venv = machine.folder()
    assert machine.outside(["python3", "-m", "venv", "--without-pip", venv]).returncode == 0
    [packages] = venv.glob("lib/*/site-packages")
    for name in ("own", "pebble"):
        (packages / f"{name}.py").write_text("VERSION = 'own'")
    code = "import sys, own, pebble, near; print(sys.prefix, own.VERSION, pebble.VERSION)"
    options = ["--python", venv, "--with", "pebble", "--copy", machine.file("near.py", "")]
    assert machine.output(*options, "-c", code) == f"{venv} own 2\n"
    assert machine.output(*options, "-e", "PYTHONPATH=/workspace", "-c", code) == f"{venv} own 2\n"
    assert sorted(path.name for path in packages.iterdir()) == ["own.py", "pebble.py"]


def test_a_local_project_is_built_in_a_sandbox_and_again_once_it_has_changed(machine):
    use_wheel_folder(machine, {})
    private = machine.file("private", "")
    seen = f"[os.path.exists(path) for path in ('backend.py', '.env', '{private}')], os.environ.get('TOKEN')"
    project = machine.tree({**source("gravel", seen), ".env": "A=1"})
    options = ["--with", ".", "-c", "import gravel; print(gravel.VERSION, *gravel.SEEN)"]
    assert machine.output(*options, cwd=project, env={"TOKEN": "t"}) == "1 [True, False, False] None\n"
    assert machine.run(*options, cwd=project).stderr.count("installing") == 0
    assert len(list(project.iterdir())) == 4
    (project / "gravel.py").write_text("VERSION = '2'")
    assert machine.output(*options, cwd=project).startswith("2 ")


def test_a_wheel_is_named_by_its_path_and_works_beside_a_project(machine):
    use_wheel_folder(machine, {})
    project = machine.tree({**wheel("pebble", "3"), "own.py": "from pebble import VERSION"})
    options = [
        "--project",
        ".",
        "--with",
        "pebble-3-py3-none-any.whl",
        "-c",
        "import own; print(own.VERSION)",
    ]
    assert machine.output(*options, cwd=project) == "3\n"


def test_a_scripts_block_is_read_however_it_was_saved_or_given(machine, index):
    text = "#!/usr/bin/env -S uv run --script\n" + script("pebble<2", more='# requires-python = ">=3.8"\n#\n')
    windows = text.replace("\n", "\r\n")
    block_first = windows.partition("\n")[2].encode("utf-8-sig")
    for saved in [text, windows, block_first, windows.encode("utf-16"), text.replace("\n", " \n").rstrip()]:
        assert machine.output(machine.file("a.py", saved), env=index.env) == "1\n"
    assert machine.output("-", input=block_first, env=index.env) == "1\n"
    assert machine.output("-c", windows, env=index.env) == "1\n"
    jobs = "".join(json.dumps({"code": code}) + "\n" for code in [text, PEBBLE[1], script("./local")])
    printed = machine.run("--batch", "-", input=jobs, env=index.env).stdout
    reports = sorted(map(json.loads, printed.splitlines()), key=lambda report: report["line"])
    assert [report["exit_code"] for report in reports] == [0, 1, None]
    assert len(layers(machine)) == 1


def test_every_job_of_a_batch_has_the_packages(machine):
    use_wheel_folder(machine, FILES)
    done = machine.run("--with", "pebble", "--batch", "-", input='{"command": "pebble"}\n' * 3)
    assert [json.loads(line)["stdout"] for line in done.stdout.splitlines()] == ["pebble 2\n"] * 3
    assert done.stderr.count("installing") == 1


def test_a_script_cannot_have_code_built_beside_a_private_index_unless_the_user_names_it(machine, index):
    path = machine.file("a.py", script("pebble", "gravel"))
    done = machine.run(path, env=index.env)
    assert done.returncode == 125 and "a script gets only wheels" in done.stderr
    assert machine.output("--with", "gravel", path, env=index.env) == "2\n"


@pytest.mark.parametrize("dependencies", [["pebble"], []])
def test_a_script_that_needs_another_python_says_so(machine, index, dependencies):
    done = machine.run("-c", script(*dependencies, more='# requires-python = ">=4"\n'), env=index.env)
    assert "requires Python >=4" in done.stderr and "--python" in done.stderr


def test_a_block_that_is_not_closed_or_not_pythons_installs_nothing(machine, index):
    unclosed = script("pebble").replace("# ///\n", "")
    assert "No module named 'pebble'" in machine.run("-c", unclosed, env=index.env).stderr
    in_bash = script("pebble").replace(PEBBLE[1], "echo ran")
    assert machine.output("--lang", "bash", "-c", in_bash, env=index.env) == "ran\n"
    assert index.requests == []


def test_what_is_no_requirement_is_refused_before_any_install(machine, index):
    for options, words in [
        (["--with", "", "-c", ""], "is not a requirement"),
        (["--with=--index-url=x", "-c", ""], "is not a requirement"),
        (["--with", "./missing", "-c", ""], '"./missing"'),
        (["-c", script(f"pebble @ {index.url}/pebble.whl")], "move it to --with"),
        (["-c", script("../pebble")], "move it to --with"),
        (["-c", script("--pre")], "move it to --with"),
        (
            ["-c", "# /// script\n# dependencies = pebble\n# ///"],
            "cannot read the script's `# /// script` block",
        ),
    ]:
        assert words in machine.refusal(*options, env=index.env)
    assert index.requests == []


def test_a_missing_import_suggests_the_three_ways(default_host):
    done = default_host.run("-c", "import pebble.deep")
    hint = done.stderr.splitlines()[-1]
    assert done.returncode == 1 and all(way in hint for way in ("--with pebble,", "--python", "--project"))
    assert "--with pebble," in default_host.report("--", "python3", "-m", "pebble")["hint"]
    assert "--with pyyaml," in default_host.report("--", "python3", "-S", "-c", "import yaml")["hint"]


@pytest.mark.parametrize(
    "code", ["1 / 0", "print(\"Error: No module named 'pebble'\")", "import json.pebble"], ids=str
)
def test_there_is_no_hint_where_no_package_is_missing(default_host, code):
    assert "hint" not in default_host.report("-c", code)


def test_a_program_that_lacks_the_network_or_its_file_is_told_the_option(default_host):
    offline = default_host.report("-c", "import socket; socket.getaddrinfo('example.test', 80)")
    assert "--net public" in offline["hint"]
    assert "--copy" in default_host.report("--", "python3", "absent.py")["hint"]
