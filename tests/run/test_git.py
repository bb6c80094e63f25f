"""Git in a project behaves as outside, on the repositories that people have, and the patch applies."""

import subprocess
from collections.abc import Iterator
from pathlib import Path

import pytest

from harness import Host, Variant, need
from harness.disks import GVISOR, NATIVE, variant_name
from harness.projects import (
    GIT,
    assert_reproduced,
    contents,
    fingerprint,
    git,
    inside,
    names_in,
    patch_of,
    repository,
    shell,
)


@pytest.fixture(scope="module", params=[*NATIVE, GVISOR], ids=variant_name)
def able(request: pytest.FixtureRequest) -> Iterator[Host]:
    with Host(request.param) as made:
        yield made


@pytest.fixture
def fresh() -> Iterator[Host]:
    """With a home of the test's own, for git's settings."""
    with Host(Variant.of_caller()) as made:
        yield made


def test_lfs_files_are_clean_inside_and_their_patch_applies(fresh):
    need("git-lfs")
    shell(fresh, fresh.home, "git lfs install --skip-repo")
    files = {"model.bin": b"\0old", "words.bin": "old\n", "gone.bin": b"\0gone", "a.py": "1\n"}
    project = repository(fresh, {".gitattributes": "*.bin filter=lfs diff=lfs merge=lfs -text\n", **files})
    assert "oid sha256" in git(fresh, project, "show", "HEAD:model.bin")
    script = "touch *; git status --short; echo new > new.bin; git add new.bin; git show :new.bin | head -c 7"
    assert inside(fresh, project, script) == "version"
    script = "printf x >> model.bin; echo new | tee words.bin a.py > new.bin; rm gone.bin"
    assert_reproduced(fresh, project, script)


@pytest.mark.also_on("native-user", "gvisor-root")
@pytest.mark.containment
def test_a_filter_runs_in_a_sandbox_and_not_on_the_host(able):
    project, marker = able.tree({".gitattributes": "*.gz filter=zip\n", "a.gz": "a\n"}), able.folder() / "ran"
    settings = f"git config filter.zip.clean 'touch {marker}; gzip -n'; git config filter.zip.smudge gunzip"
    shell(able, project, f"git init -q; {settings}; git add -A; {GIT} commit -qm first; rm {marker}")
    patch = patch_of(able, project, "echo b >> a.gz; echo c > c.gz")
    assert not marker.exists()
    git(able, project, "apply", patch)
    assert ((project / "a.gz").read_text(), (project / "c.gz").read_text()) == ("a\nb\n", "c\n")
    assert marker.exists() and able.scratch_folders() == []


def test_a_filter_that_no_sandbox_has_loses_nothing(default_host):
    host, outside = default_host, default_host.folder()
    project = host.tree({".gitattributes": "a filter=strip\nb filter=both\n", "a": "a\n#\n", "b": "b\n"})
    script = f"""cp /bin/sed {outside}; git init -q; git config filter.strip.clean '{outside}/sed /#/d'
        git config filter.both.clean '{outside}/sed s/b/B/'
        git config filter.both.smudge '{outside}/sed s/B/b/'
        git add -A; {GIT} commit -qm first"""
    shell(host, project, script)
    done = host.run("--project", project, "--diff", outside / "p", "--", "sh", "-c", "echo x | tee -a a >> b")
    assert done.returncode == 125 and '"b" was not converted' in done.stderr
    git(host, project, "apply", outside / "p")
    assert [(project / name).read_text() for name in ("a", "b", "b.sandbox")] == [
        "a\n#\nx\n",
        "b\n",
        "b\nx\n",
    ]


def test_encodings_ids_and_mixed_line_ends_take_the_patch(default_host):
    rules = "wide working-tree-encoding=UTF-16LE\nid ident\nmixed text=auto\nturns text eol=crlf\n"
    files = {"wide": "a\n".encode("utf-16le"), "id": "$Id$\n", "mixed": "a\r\n" + "b\n" * 9, "turns": "a\r\n"}
    project = repository(default_host, {".gitattributes": rules, **files})
    shell(default_host, project, "rm id; git checkout -q id")
    script = r"printf 'b\0\n\0' >> wide; echo b | tee -a id >> mixed; printf '\0' > turns"
    git(default_host, project, "apply", patch_of(default_host, project, script))
    assert (project / "wide").read_bytes() == "a\nb\n".encode("utf-16le")
    assert (project / "id").read_text().endswith(" $\nb\n")
    assert (project / "mixed").read_bytes() == b"a\r\n" + b"b\n" * 10
    assert (project / "turns").read_bytes() == b"\0"


def test_the_callers_own_settings_hold_inside_but_no_login_does(fresh):
    (fresh.home / "work").write_text('[user]\nemail = "me@work.test"\n')
    (fresh.home / "ignore").write_text("*.swp\n")
    project = repository(fresh, {"a": "one\ntwo\n"})
    (fresh.home / ".gitconfig").write_text(f"""
        [user]\nname = "Zoë \\"Z\\" O'Neil"\nemail = me@home.test
        [includeIf "gitdir:{project}/"]\npath = ~/work
        [core]\nautocrlf = true\nexcludesFile = ~/ignore\nhooksPath = /hunter2
        [commit]\ngpgSign = true
        [alias]\nst = status --short\nup = !curl -u hunter2
        [github]\ntoken = hunter2
        [url "https://hunter2@git.test/"]\ninsteadOf = https://git.test/
    """)
    shell(fresh, project, "rm a; git checkout -q a; git config commit.gpgSign true")
    script = """touch a b.swp; git st; ! git config --list | grep hunter2
        sed -i s/two/three/ a; git commit -qam second; git log -1 --format='%an <%ae> %ce'; git show HEAD:a"""
    patch = fresh.folder() / "p"
    printed = inside(fresh, project, script, "--diff", patch)
    assert printed == 'Zoë "Z" O\'Neil <me@work.test> me@work.test\none\nthree\n'
    git(fresh, project, "apply", "--index", patch)
    assert (project / "a").read_bytes() == b"one\r\nthree\r\n"


def test_an_identity_from_the_environment_holds_in_any_repository_inside(able):
    env = {"GIT_AUTHOR_NAME": "A", "GIT_COMMITTER_NAME": "C", "EMAIL": "me@env.test"}
    script = "git init -q; git commit -q --allow-empty -m first; git log --format='%an %cn %ae'"
    assert able.output("--project", able.folder(), "--", "sh", "-ec", script, env=env) == "A C me@env.test\n"


@pytest.mark.also_on("native-user", "gvisor-root")
@pytest.mark.containment
def test_hiding_a_tracked_secret_makes_no_change_that_git_sees(able):
    project = repository(able, {".env.test": "A=1\n", "api/tls.key": "k", "a": "a\n"})
    git(able, project, "submodule", "add", "-q", repository(able, {".env": "B=2\n"}), "lib")
    shell(
        able,
        project,
        f"{GIT} commit -qm second; echo A=hunter2 > .env.test; git update-index --index-version 4",
    )
    before = fingerprint(project)
    script = f"""git status --short; git diff; echo b > a; {GIT} stash -q; git stash pop -q; git add -A
        {GIT} commit -qam third; git show --format= --name-status; git reset -q --hard HEAD~
        git status --short; find . -name '.env*' -o -name '*.key'; ! grep -r hunter2 ."""
    assert inside(able, project, script) == "M\ta\n"
    assert fingerprint(project) == before


def test_only_a_password_is_missing_from_gits_settings(default_host):
    project = repository(default_host, {"a": "a\n"})
    shell(default_host, project, "git remote add origin https://someone@git.test/r; git config own.key kept")
    done = default_host.run("--project", project, "--", "cat", ".git/config")
    assert (done.stdout, "hidden" in done.stderr) == ((project / ".git/config").read_text(), False)

    script = "git remote add ci https://me:hunter2@git.test/r; git config http.extraHeader 'Basic hunter2'"
    shell(default_host, project, script)
    script = "git remote get-url origin; git remote get-url ci; git config own.key; ! grep -r hunter2 ."
    done = default_host.run("--project", project, "--", "sh", "-ec", script)
    assert (done.returncode, done.stdout) == (0, "https://someone@git.test/r\nhttps://me@git.test/r\nkept\n")
    assert "the password in .git/config" in done.stderr


def test_a_password_is_hidden_in_a_repository_folder_of_any_name(default_host):
    project = default_host.folder()
    script = "git init -q --separate-git-dir .bare; git remote add origin https://me:hunter2@git.test/r"
    shell(default_host, project, script)
    printed = inside(default_host, project, "git remote get-url origin; ! grep -r hunter2 .")
    assert printed == "https://me@git.test/r\n"


def test_a_repository_folder_of_any_name_is_not_in_the_patch(default_host):
    project = repository(default_host, {"a": "a\n"})
    shell(default_host, project, "git init -q --separate-git-dir .bare")
    script = "echo b > a; git add a; git config core.editor trap; mkdir -p .bare/hooks; echo > .bare/hooks/x"
    assert names_in(default_host, patch_of(default_host, project, script)) == {"a"}


@pytest.mark.parametrize(
    "setup",
    [
        "git clone -q --shared ORIGIN middle; git clone -q --shared middle work",
        "git clone -q --reference ORIGIN file://ORIGIN main; git -C main worktree add -q ../work",
        "git clone -q --separate-git-dir elsewhere ORIGIN work",
        "git clone -q --depth 1 file://ORIGIN work; git -C work sparse-checkout set --sparse-index in",
        "git clone -q ORIGIN work; git -C work update-index --split-index",
    ],
    ids=["shared", "reference", "separate", "sparse", "split-index"],
)
@pytest.mark.also_on("native-user", "gvisor-root")
@pytest.mark.one_example
def test_git_works_wherever_the_repository_keeps_its_files(able, setup):
    origin = repository(able, {"in/a": "a\n", "in/.env": "A=1\n", "out/b": "b\n"})
    project, patch = able.folder() / "work", able.folder() / "p"
    shell(able, project.parent, setup.replace("ORIGIN", str(origin)))
    script = f"""git status --short; echo b > in/a; {GIT} commit -qam second
        git show HEAD~:out/b; test ! -e {origin}/in"""
    assert inside(able, project, script, "--diff", patch) == "b\n"
    git(able, project, "apply", patch)
    assert git(able, project, "status", "--short") == " M in/a\n"


def test_a_repository_cannot_borrow_objects_that_it_has_nothing_to_do_with(default_host):
    other, project = (repository(default_host, {name: name}) for name in ("private", "a"))
    (project / ".git/objects/info/alternates").write_text(f"{other}/.git/objects\n")
    blob = git(default_host, other, "rev-parse", "HEAD:private").strip()
    assert git(default_host, project, "show", blob) == "private"
    assert inside(default_host, project, f"! git show {blob}; test ! -e {other}; git show HEAD:a") == "a"


@pytest.mark.also_on("native-user", "native-delegated", "gvisor-root")
def test_git_moves_a_folder(able):
    project = repository(able, {"src/a": "a\n", "src/deep/er/b": "b\n", "docs/c": "c\n"})
    shell(able, project, "ln -s a src/link; chmod 750 src/deep; mkdir into")
    script = "git mv src lib; git mv docs into/; git status --short; stat -c %a lib/deep; ls -A"
    assert inside(able, project, script, "-u", "user").splitlines() == [
        "R  docs/c -> into/docs/c",
        "R  src/a -> lib/a",
        "R  src/deep/er/b -> lib/deep/er/b",
        "?? lib/link",
        *["750", ".git", "into", "lib"],
    ]
    assert_reproduced(able, project, "git mv src lib")


RENAMES = """
import errno, os
def rename(*paths, **folders):
    try:
        os.rename(*paths, **folders)
    except OSError as error:
        return errno.errorcode[error.errno]
log = open("a/log", "a", buffering=1)
os.mkdir("empty")
print(rename("a", "full"), rename("a", "file"), rename("a", "a/in/a"), end=" ")
print(rename("a", "no/a"), rename("a/.", "b"))
print(rename("a/", os.path.abspath("empty")), rename("in", "out", src_dir_fd=os.open("empty", os.O_PATH)))
log.write("later")
log.close()
print(sorted(os.listdir()), open("empty/log").read())
print(os.listdir("out/shut"), oct(os.stat("out/shut").st_mode))
"""


@pytest.mark.also_on("native-user")
def test_renaming_a_folder_has_the_results_and_errors_that_it_has_outside(able):
    project = able.tree({"a/log": "", "a/in/shut/b": "", "full/c": "", "file": ""})
    (project / "a/in/shut").chmod(0o555)
    printed = able.output("--project", project, "-u", "user", "-c", RENAMES)
    assert printed == able.outside(["python3", "-c", RENAMES], cwd=project).stdout
    assert printed.startswith("ENOTEMPTY ENOTDIR EINVAL ENOENT EBUSY\nNone None\n")


@pytest.mark.also_on("gvisor-root")
def test_the_projects_environment_runs_without_being_active(able):
    project, base = able.folder(), able.folder()
    version = able.outside(
        ["python3", "-c", "import os, sys; print(sys.executable, os.path.dirname(os.__file__))"]
    )
    program, library = map(Path, version.stdout.split())
    script = f"""mkdir -p bin lib/{library.name}; cp {program} bin/python3
        ln -s {library}/* lib/{library.name}
        bin/python3 -m venv --without-pip {project}/.venv"""
    shell(able, base, script)
    code = "import sys; print(sys.prefix, sys.base_prefix)"
    printed = able.output("--project", ".", "--", ".venv/bin/python", "-c", code, cwd=project)
    assert printed == f"{project}/.venv {base}\n"


def test_a_false_environment_shows_and_runs_nothing_of_the_host(default_host):
    private = default_host.folder()
    script = (
        f"mkdir bin; echo 'touch {private}/ran' > bin/python3; chmod +x bin/python3; cp /bin/true python3"
    )
    shell(default_host, private, script)
    project = default_host.tree({".venv/pyvenv.cfg": f"home = {private}\n", ".venv/bin/activate": ""})
    (project / ".venv/bin/python").symlink_to(private / "bin/python3")
    inside(default_host, project, f"test ! -e {private}")
    assert not (private / "ran").exists()


def test_what_git_would_refuse_does_not_spoil_the_patch(default_host):
    project = repository(default_host, {".gitignore": "*.pyc\n", "pkg/a": "", "pkg/a.pyc": "", "b.pyc": ""})
    patch = default_host.folder() / "p"
    script = "rm -r pkg; echo file > pkg; touch 'git~1' '.git ' ok; ln -s ok .gitmodules"
    done = default_host.run("--project", project, "--diff", patch, "--", "sh", "-ec", script)
    assert done.returncode == 125 and "git takes no file of that name" in done.stderr
    assert names_in(default_host, patch) == {"ok", "pkg/a", "pkg.sandbox"}
    git(default_host, project, "apply", patch)


@pytest.mark.containment
def test_a_moved_folders_secret_is_not_in_the_patch(able):
    project = able.tree({"api/.env": "A=hunter2", "api/a": "a"})
    assert names_in(able, patch_of(able, project, "mv api moved")) == {"api/a", "moved/a"}


def test_a_change_to_the_real_folder_during_a_run_is_not_undone(default_host):
    host, lines = default_host, "".join(f"{number}\n" for number in range(20))
    project, patch = repository(host, {"apart": lines, "same": "old\n"}), host.folder() / "p"
    script = "sed -i 2s/^/inside/ apart; echo inside > same; echo ready; read go"
    options = ["run", "--project", project, "--diff", patch, "--", "sh", "-ec", script]
    with host.running(options, stdin=subprocess.PIPE) as run:
        assert run.stdout.readline() == b"ready\n"
        shell(host, project, "echo outside >> apart; echo outside > same")
        warnings = run.communicate(b"\n")[1].decode()
    assert run.returncode == 125 and '"same" was not merged' in warnings and '"apart" was also' in warnings
    git(host, project, "apply", patch)
    assert contents(project) == {
        "apart": ("file", f"{lines}outside\n".replace("1\n", "inside1\n", 1).encode()),
        "same": ("file", b"outside\n"),
        "same.sandbox": ("file", b"inside\n"),
    }


def test_a_folder_that_is_moved_out_of_gits_sight_takes_no_real_change_along(default_host):
    host = default_host
    project = repository(host, {".gitignore": "*.bak\n", "src/a": "a\n", "src/b": "b\n"})
    patch, script = host.folder() / "p", "mv src src.bak; echo ready; read go"
    options = ["run", "--project", project, "--diff", patch, "--", "sh", "-ec", script]
    with host.running(options, stdin=subprocess.PIPE) as run:
        assert run.stdout.readline() == b"ready\n"
        shell(host, project, "echo outside | tee -a src/a > src/new")
        warnings = run.communicate(b"\n")[1].decode()
    assert run.returncode == 125 and '"src/a", "src/new" were not deleted' in warnings
    assert names_in(host, patch) == {"src/b"}
