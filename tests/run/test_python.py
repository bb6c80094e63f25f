"""The user's own Python runs inside, with its packages and nothing else of their home."""

import shutil
from pathlib import Path

import pytest

from harness import Ability, probe

IMPORT = ["-c", "import pebble; print(pebble.NAME)"]


def make_venv(host, folder, name, *options, python="python3"):
    """A virtual environment with a package `pebble` that knows `name`."""
    made = host.outside([python, "-m", "venv", "--without-pip", *options, folder])
    assert made.returncode == 0, made.stderr
    [packages] = folder.glob("lib/python3*/site-packages")
    (packages / "pebble.py").write_text(f"NAME = {name!r}")
    return host.give(folder)


def activated(host, venv):
    return {"VIRTUAL_ENV": venv, "PATH": f"{venv}/bin:{host.environment()['PATH']}"}


@pytest.fixture(scope="session")
def pyenv(host):
    """A 0700 home in which a shim chooses between two Pythons, each a real copy with its own prefix."""
    home = host.folder(0o700)
    ask = "import os, sys; print(os.path.realpath(sys.executable)); print(os.path.dirname(os.__file__))"
    program, library = map(Path, host.outside(["python3", "-c", ask]).stdout.splitlines())
    for version in ("one", "two"):
        prefix = home / ".pyenv/versions" / version
        unneeded = shutil.ignore_patterns("test", "config-*", "site-packages", "idlelib", "*.opt-?.pyc")
        copy = shutil.copytree(library, prefix / library.parent.name / library.name, ignore=unneeded)
        (copy / "pebble.py").write_text(f"NAME = {version!r}")
        (prefix / "bin").mkdir()
        shutil.copy(program, prefix / "bin")
        (prefix / "bin/python3").symlink_to(program.name)
    shim = home / ".pyenv/shims/python3"
    shim.parent.mkdir()
    version = "${PYENV_VERSION:-$(cat .python-version 2>/dev/null || echo one)}"
    shim.write_text(f'#!/bin/sh\nexec "{home}/.pyenv/versions/{version}/bin/python3" "$@"\n')
    shim.chmod(0o755)
    (home / "secret").write_text("secret")
    host.give(home)
    return {"HOME": home, "PATH": f"{shim.parent}:{host.environment()['PATH']}"}


@pytest.mark.parametrize("kind", ["--symlinks", "--copies"])
@pytest.mark.one_user
@pytest.mark.one_example
def test_a_package_of_the_active_environment_is_imported(host, kind):
    venv = make_venv(host, host.folder(0o700) / "mon café/.venv", "active", kind)
    report = host.report(*IMPORT, env=activated(host, venv))
    assert (report["stdout"], report["interpreter"]) == ("active\n", f"{venv}/bin/python3")
    assert "No module named 'pebble'" in host.run(*IMPORT).stderr


@pytest.mark.two_hosts
def test_the_environment_is_first_on_path_for_programs_and_shebangs(host):
    env = activated(host, make_venv(host, host.folder(), "active"))
    assert host.output("--", "python", *IMPORT, env=env) == "active\n"
    assert host.output(host.file("tool", f"#!/usr/bin/python3\n{IMPORT[1]}"), env=env) == "active\n"


@pytest.mark.two_hosts
def test_a_conda_prefix_counts_as_active(host):
    assert host.output(*IMPORT, env={"CONDA_PREFIX": make_venv(host, host.folder(), "conda")}) == "conda\n"


@pytest.mark.two_hosts
def test_python_wins_over_the_active_environment(host):
    env = activated(host, make_venv(host, host.folder(), "active"))
    chosen = make_venv(host, host.folder(), "chosen")
    for spelling in (chosen, chosen / "bin/python", f"{chosen.name}/bin/python3"):
        assert host.output("--python", spelling, *IMPORT, env=env, cwd=chosen.parent) == "chosen\n"


@pytest.mark.containment
def test_the_environment_cannot_be_changed_and_its_project_stays_hidden(host):
    project = host.tree({".env": "secret"})
    venv = make_venv(host, project / ".venv", "active")
    tries = [f"open('{venv}/pyvenv.cfg')", f"write('{venv}/pyvenv.cfg')", f"open('{project}/.env')"]
    denied = ["EROFS", "ENOENT"] if host.can(Ability.CONTAINER) else ["EACCES", "EACCES"]
    assert probe.inside(host, *tries, env=activated(host, venv)) == ["ok", *denied]
    assert probe.outside(host, *tries) == ["ok"] * 3


def test_an_environment_made_with_a_strict_umask_works(host):
    venv = make_venv(host, host.folder() / "venv", "strict")
    host.outside(["chmod", "-R", "go=", venv])
    assert host.output(*IMPORT, env=activated(host, venv)) == "strict\n"


def test_a_shim_leads_to_its_python_under_a_closed_home(host, pyenv):
    report = host.report(*IMPORT, env=pyenv)
    assert report["stdout"] == "one\n"
    assert report["interpreter"] == f"{pyenv['HOME']}/.pyenv/versions/one/bin/python3"
    read = f"open('{pyenv['HOME']}/secret')"
    assert probe.inside(host, read, env=pyenv) == [
        "ENOENT" if host.can(Ability.CONTAINER) or host.is_root else "EACCES"
    ]
    assert probe.outside(host, read) == ["ok"]


@pytest.mark.two_hosts
def test_a_change_of_the_shims_version_is_followed(host, pyenv):
    project = host.folder()
    assert host.output(*IMPORT, env=pyenv, cwd=project) == "one\n"
    assert host.output(*IMPORT, env={**pyenv, "PYENV_VERSION": "two"}, cwd=project) == "two\n"
    (project / ".python-version").write_text("two")
    assert host.output(*IMPORT, env=pyenv, cwd=project) == "two\n"


@pytest.mark.also_on("native-user", "process-user")
def test_an_environment_on_a_shims_python_works(host, pyenv):
    home = pyenv["HOME"]
    venv = make_venv(host, home / "project/.venv", "", python=home / ".pyenv/shims/python3")
    [packages] = venv.glob("lib/python3*/site-packages")
    (packages / "cobble.py").write_text("")
    code = "import cobble, sqlite3, ssl, sys; print(sys.base_prefix)"
    env = {**pyenv, **activated(host, venv)}
    for user in [[], ["--user", "user"]] if host.can(Ability.CHOICE_OF_USER) else [[]]:
        assert host.output(*user, "-c", code, env=env) == f"{home}/.pyenv/versions/one\n"


@pytest.mark.two_hosts
def test_a_broken_shim_gives_way_to_the_systems_python_with_a_warning(host, pyenv):
    report = host.report("-c", "print('ran')", env={**pyenv, "PYENV_VERSION": "absent"})
    assert report["stdout"] == "ran\n"
    assert any("the system's Python is used" in warning for warning in report["warnings"])


@pytest.mark.two_hosts
def test_python_is_isolated_where_the_sandbox_is_no_container(host):
    isolated = host.output("-c", "import sys; print(sys.flags.isolated)")
    assert isolated == ("0\n" if host.can(Ability.CONTAINER) else "1\n")
