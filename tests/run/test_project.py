"""`--project`: the program works in an overlay of a folder, which never changes and keeps its secrets."""

import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import pytest

from harness import Ability, Host, Variant, need, variant, wait_for
from harness.basics import IS_ROOT
from harness.disks import GVISOR, NATIVE, variant_name
from harness.projects import GIT, contents, fingerprint, git, inside, repository, shell

LIST = "find . -name .git -prune -o ! -type d -printf '%P\\n'"
KEY = "-----BEGIN PRIVATE KEY-----\n"
SECRETS = {
    ".env": "A=1",
    ".env.local": "A=1",
    "api/.ENV": "A=1",
    "deploy/prod.env": "A=1",
    "deploy/id_ed25519": KEY,
    "deploy/tls.key": KEY,
    "deploy/both.pem": "-----BEGIN CERTIFICATE-----\n" + KEY,
    ".aws/sso/cache.json": "{}",
    ".netrc": "machine a.test",
    "web/.npmrc": "//a.test/:_authToken=1",
    "mon café/credentials.json": "{}",
}
HARMLESS = {
    ".env.example": "A=",
    "deploy/id_ed25519.pub": "ssh-ed25519",
    "deploy/ca.pem": "-----BEGIN CERTIFICATE-----\n",
    ".npmrc": "save-exact=true",
    "secrets.py": "",
    "credentials/__init__.py": "",
    "node_modules/a/test.key": KEY,
}

# PEP 660, with nothing to download.
BACKEND = """
import os, zipfile

def build_editable(folder, config_settings=None, metadata_directory=None):
    with zipfile.ZipFile(f"{folder}/abacus-1-py3-none-any.whl", "w") as wheel:
        wheel.writestr("abacus.pth", os.path.abspath("src"))
        wheel.writestr("abacus-1.dist-info/METADATA", "Metadata-Version: 2.1\\nName: abacus\\nVersion: 1\\n")
        wheel.writestr("abacus-1.dist-info/WHEEL", "Wheel-Version: 1.0\\nRoot-Is-Purelib: true\\n")
        wheel.writestr("abacus-1.dist-info/RECORD", "")
    return os.path.basename(wheel.filename)
"""
ABACUS = {
    ".gitignore": ".venv/\n__pycache__/\n",
    "pyproject.toml": '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]\n',
    "backend.py": BACKEND,
    "src/abacus/__init__.py": "def add(a, b):\n    return a + b\n",
    "tests/test_add.py": (
        "import unittest, abacus\n"
        "class Add(unittest.TestCase):\n"
        "    def test_add(self):\n"
        "        self.assertEqual(abacus.add(2, 3), 5)\n"
    ),
}


@pytest.fixture(scope="module", params=[*NATIVE, GVISOR], ids=variant_name)
def able(request: pytest.FixtureRequest) -> Iterator[Host]:
    """Each back end that has projects, as each kind of user."""
    with Host(request.param) as made:
        yield made


def test_a_back_end_works_in_the_project_or_says_that_it_cannot(host):
    project = host.tree({"a": "real\n"})
    if host.can(Ability.PROJECTS):
        assert inside(host, project, "pwd; cat a") == f"{project}\nreal\n"
    else:
        assert "overlay of a project" in host.refusal("--project", project, "--", "true")


@pytest.mark.containment
def test_the_real_folder_never_changes_and_each_run_starts_afresh(able):
    project = repository(able, {"a": "a\n", "b": "b\n", "deep/c": "c\n", ".env": "A=1"})
    before = fingerprint(project)
    script = f"echo new > a; chmod 700 b; mv deep moved; touch d; git add -A; {GIT} commit -qm second"
    assert inside(able, project, f"{script}; git log --format=%s; rm -r .git *; ls -A") == "second\nfirst\n"
    assert inside(able, project, "cat a deep/c; git log --format=%s") == "a\nc\nfirst\n"
    assert fingerprint(project) == before
    assert able.scratch_folders() == []


@pytest.mark.one_host
def test_a_change_to_an_editable_install_breaks_its_tests_inside_and_the_patch_does_outside(able):
    project, patch = repository(able, ABACUS), able.folder() / "fix.patch"
    shell(able, project, "python3 -m venv --without-pip .venv")
    pip = [sys.executable, "-m", "pip", "--isolated", "--python", project / ".venv/bin/python", "install"]
    subprocess.run([*pip, "-q", "--no-index", "--no-build-isolation", "-e", project], check=True, umask=0o022)
    before, tests = fingerprint(able.give(project)), "python -m unittest discover -s tests"

    def run(script):
        options = ["--project", ".", "--diff", patch, "--", "sh", "-c", script]
        return able.run(*options, cwd=project, env={"VIRTUAL_ENV": project / ".venv"})

    assert (run(tests).returncode, patch.read_text()) == (0, "")
    broken = run(f"sed -i 's/a + b/a * b/' src/abacus/__init__.py; {tests}")
    assert broken.returncode == 1 and "6 != 5" in broken.stderr
    assert fingerprint(project) == before
    git(able, project, "apply", patch)
    assert git(able, project, "status", "--short") == " M src/abacus/__init__.py\n"
    assert "6 != 5" in shell(able, project, f"! .venv/bin/{tests} 2>&1")


def test_the_projects_environment_may_be_a_link_to_one_elsewhere(default_host):
    project, elsewhere = default_host.tree({"a": "a"}), default_host.folder()
    shell(default_host, elsewhere, "python3 -m venv --without-pip env")
    (project / ".venv").symlink_to(elsewhere / "env")
    options = ["--project", project, "--python", project / ".venv"]
    assert default_host.output(*options, "-c", "import sys; print(sys.prefix)") == f"{project}/.venv\n"


def test_nothing_beside_the_project_is_seen(default_host):
    above = default_host.tree({"project/a": "a", "beside": "private"})
    (above / "project/link").symlink_to(above / "beside")
    assert inside(default_host, above / "project", "ls ..; cat link 2>&1 || cat a") == (
        "project\ncat: link: No such file or directory\na"
    )


def test_an_ordinary_user_inside_owns_the_project(able):
    project = repository(able, {"deep/a": "a\n"})
    script = "id -un; echo b >> deep/a; touch deep/b c; git status --short"
    assert inside(able, project, script, "-u", "user") == "user\n M deep/a\n?? c\n?? deep/b\n"


def test_root_works_in_a_project_of_another_user():
    with Host(variant("native-root")) as root, Host(variant("native-user")) as owner:
        project, patch = repository(owner, {"a": "a\n"}), root.folder() / "fix.patch"
        project.chmod(0o700)
        assert inside(root, project, "echo b > a; git status --short", "--diff", patch) == " M a\n"
        git(owner, project, "apply", patch)
        assert (project / "a").read_text() == "b\n"


@pytest.mark.parametrize("name", ["mon café (1)", "a,b:c\\d", "-x"])
def test_the_name_of_the_folder_makes_no_difference(default_host, name):
    above = default_host.tree({f"{name}/a": "a", f"{name}/.env": "A=1"})
    (above / "link").symlink_to(name)
    for written in (f"./{name}/", "link"):
        listed = default_host.output("--project", written, "--", "sh", "-c", "pwd; ls -A", cwd=above)
        assert listed == f"{above / name}\na\n"


def test_a_project_may_lie_in_tmp(default_host):
    with tempfile.TemporaryDirectory(dir="/tmp") as project:
        assert inside(default_host, Path(project), "touch a ../b; pwd; ls") == f"{project}\na\n"
        assert list(Path(project).iterdir()) == []


def test_scripts_and_code_import_from_the_project(default_host):
    main = "import near; print(__file__, near.NAME)"
    project = default_host.tree(
        {"top.py": "NAME = 't'", "tools/near.py": "NAME = 'n'", "tools/main.py": main}
    )
    assert default_host.output("--project", project, "-c", "import top; print(top.NAME)") == "t\n"
    printed = default_host.output("--project", ".", "tools/main.py", cwd=project)
    assert printed == f"{project}/tools/main.py n\n"


def test_the_report_and_out_have_what_changed(able):
    project, out = (
        able.tree({"same": "s", "touched": "t", "a": "a", "gone/b": "b", ".env": "A=1"}),
        able.folder(),
    )
    options = ["--project", project, "--out", out, "--copy", able.file("given", "g")]
    report = able.report(*options, "--", "sh", "-ec", "touch touched; cat given >> a; rm -r gone given")
    assert (report["changed_files"], report["deleted_files"]) == (["a"], ["gone/b"])
    assert contents(out) == {"a": ("file", b"ag")}


@pytest.mark.also_on("native-user")
def test_git_works_in_a_worktree_and_the_main_repository_stays_as_it_was(able):
    main, worktree = repository(able, {"a": "a\n"}), able.folder() / "topic"
    git(able, main, "worktree", "add", "-q", worktree)
    before = fingerprint(main), fingerprint(worktree)
    script = (
        f"echo b > a; {GIT} commit -qam second; git branch --show-current; git log --format=%s; ls -A {main}"
    )
    assert inside(able, worktree, script) == "topic\nsecond\nfirst\n.git\n"
    assert (fingerprint(main), fingerprint(worktree)) == before


def test_git_works_in_a_worktree_of_a_bare_repository(default_host):
    above, origin = default_host.folder(), repository(default_host, {"a": "a\n"})
    shell(default_host, above, f"git clone -q --bare {origin} bare; git -C bare worktree add -q ../topic")
    assert inside(default_host, above / "topic", "rm a; git status --short") == " D a\n"


def test_git_works_in_a_submodule_from_above_and_from_within(default_host):
    top = repository(default_host, {"a": "a\n"})
    git(default_host, top, "submodule", "add", "-q", repository(default_host, {"b": "b\n"}), "lib")
    assert inside(default_host, top, "cd lib; rm b; git status --short") == " D b\n"
    assert inside(default_host, top / "lib", "rm b; git status --short") == " D b\n"


def test_a_git_file_cannot_bring_in_a_repository_that_does_not_know_the_project(default_host):
    other = repository(default_host, {"a": "a\n"})
    project = default_host.tree({".git": f"gitdir: {other}/.git\n"})
    assert git(default_host, project, "show", "HEAD:a") == "a\n"
    assert "not a git repository" in inside(default_host, project, "! git show HEAD:a 2>&1")


def test_a_folder_with_a_mount_below_it_is_copied_with_a_warning():
    with Host(variant("native-root")) as host:
        project = host.tree({"a": "a", "data/covered": ""})
        mounts = [f"mount -t tmpfs none {project}/data", f"touch {project}/data/b {project}/data/.env"]
        report = host.report("--project", project, "--", "sh", "-c", f"rm a; {LIST}", mounts=mounts)
        assert (report["stdout"], report["deleted_files"]) == ("data/b\n", ["a"])
        assert "so it was copied" in report["warnings"][-1]


@pytest.mark.containment
def test_secrets_are_hidden_with_a_note_and_their_harmless_kin_are_not(able):
    project = able.tree({**SECRETS, **HARMLESS})
    done = able.run("--project", project, "--", "sh", "-c", LIST)
    assert set(done.stdout.splitlines()) == set(HARMLESS)
    [note] = [line for line in done.stderr.splitlines() if "secrets" in line]
    assert ".env, " in note and f"and {len(SECRETS) - 5} more" in note and "--include-secrets" in note


@pytest.mark.parametrize(
    ("options", "shown"),
    [
        (["--include-secrets"], {".env", "api/.env", "api/tls.key"}),
        (["--include-secrets=.env"], {".env"}),
        (["--include-secrets=api/"], {"api/.env", "api/tls.key"}),
        (["--include-secrets=./.env", "--include-secrets=api/tls.key"], {".env", "api/tls.key"}),
    ],
)
def test_secrets_can_be_included(default_host, options, shown):
    project = default_host.tree({".env": "", "api/.env": "", "api/tls.key": ""})
    done = default_host.run("--project", project, *options, "--", "sh", "-c", LIST)
    assert set(done.stdout.splitlines()) == shown
    assert ("hidden as secrets" in done.stderr) == (len(shown) < 3)


@pytest.mark.containment
def test_a_hidden_file_does_not_show_through_a_link_or_after_a_move(able):
    project = able.tree({"api/.env": "A=1", "api/a": "a"})
    (project / "link").symlink_to("api/.env")
    assert inside(able, able.give(project), "test ! -e link; mv api moved; ls -A moved") == "a\n"


def test_a_secret_made_after_the_last_search_is_hidden(default_host):
    project = default_host.tree({"deep/er/a": "", "b.pem": "-----BEGIN CERTIFICATE-----"})
    kept = set(default_host.data_dir.glob("cache/project-*"))

    def is_remembered():
        assert set(inside(default_host, project, LIST).split()) == {"deep/er/a", "b.pem"}
        return set(default_host.data_dir.glob("cache/project-*")) - kept

    wait_for(is_remembered, "a search that is kept")
    (project / "deep/er/.env").write_text("A=1")
    (project / "b.pem").write_text(KEY)
    assert inside(default_host, project, LIST) == "deep/er/a\n"


def test_a_secret_in_a_folder_of_another_user_does_not_stop_the_run():
    """As a container leaves one, in a folder that it was given."""
    need(IS_ROOT, "root, to own a part of the project")
    with Host(variant("native-user")) as host:
        project = host.tree({"a": "a"})
        (project / "certs").mkdir(0o755)
        (project / "certs/tls.key").write_text(KEY)
        assert inside(host, project, "cat a; cat certs/tls.key 2>/dev/null || true") == "a"


@pytest.mark.parametrize("place", ["repository", "worktree", "submodule"])
def test_a_login_in_gits_settings_is_hidden_and_git_still_works(default_host, place):
    host = default_host
    project = holder = repository(host, {"a": "a\n"})
    if place == "worktree":
        git(host, holder, "worktree", "add", "-q", project := host.folder() / "topic")
    if place == "submodule":
        git(host, project, "submodule", "add", "-q", repository(host, {"b": "b\n"}), "lib")
        holder = project / "lib"
    git(host, holder, "config", "remote.origin.url", "https://me:hunter2@git.test/a")
    script = 'git log --format=%s; grep -rho hunter2 "$(git rev-parse --git-common-dir)" || true'
    assert inside(host, project, script, "--include-secrets") == "first\nhunter2\n"
    assert inside(host, project, script) == "first\n"


def test_a_tracked_secret_is_hidden_but_stays_in_the_history(default_host):
    project = repository(default_host, {".env": "A=1\n"})
    assert inside(default_host, project, "ls -A; git status --short; git show HEAD:.env") == ".git\nA=1\n"


def test_an_unfit_project_is_refused_with_the_fix():
    with Host(Variant.of_caller()) as host:
        folder = host.tree({"a": "", "home/a": ""})
        for project, env, words in [
            (folder / "missing", {}, "check the path given to --project"),
            (folder / "a", {}, "it is not a folder"),
            (host.home, {}, "your whole home"),
            (folder, {"HOME": folder / "home"}, "your whole home"),
            ("/", {}, "your whole home"),
            (host.data_dir, {}, "data folder"),
            (folder, {"ARENITE_DATA_DIR": folder / "data"}, "data folder"),
            ("/etc", {}, "the sandbox needs its own folder there"),
        ]:
            assert words in host.refusal("--project", project, "--", "true", env=env)
        assert "--project" in host.refusal("--include-secrets", "--", "true")
