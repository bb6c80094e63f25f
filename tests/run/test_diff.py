"""`--diff`: a patch that makes the same changes outside, and whose making runs nothing of the sandbox's."""

from collections.abc import Iterator

import pytest

from harness import Host
from harness.disks import GVISOR, NATIVE, variant_name
from harness.projects import (
    GIT,
    assert_reproduced,
    contents,
    git,
    inside,
    names_in,
    patch_of,
    repository,
    shell,
)


@pytest.fixture(scope="module", params=[*NATIVE, GVISOR], ids=variant_name)
def able(request: pytest.FixtureRequest) -> Iterator[Host]:
    """Each back end that has projects, as each kind of user."""
    with Host(request.param) as made:
        yield made


@pytest.mark.also_on("native-user")
def test_each_kind_of_entry_can_turn_into_each_other(able):
    make = {
        "none": "true",
        "empty": "touch {0}",
        "text": "echo {1} > {0}",
        "binary": "printf '\\0{1}' > {0}",
        "program": "echo same > {0}; chmod +x {0}",
        "link": "ln -s {1} {0}",
        "folder": "mkdir {0}; echo {1} > {0}/file",
    }
    project, pairs = repository(able, {"a": ""}), [(old, new, f"{old}-{new}") for old in make for new in make]
    shell(able, project, "\n".join(make[old].format(name, "old") for old, _, name in pairs))
    script = "\n".join(f"rm -rf {name}; {make[new].format(name, 'new')}" for _, new, name in pairs)
    assert_reproduced(able, project, script)


@pytest.mark.also_on("native-user", "gvisor-root")
def test_folders_can_be_swapped_nested_and_made_again(able):
    project = repository(able, {f"{top}/{rest}": top + rest for top in "abcd" for rest in ("f", "in/g")})
    script = """mv a t; mv b a; mv t b; mv a/in b/in/deeper; rm b/in/deeper/g
        mv c/in out; rm -r c; mkdir -p c/in; echo new > c/in/h; mv d out/d; mkdir d; mv out/d/in d/in"""
    assert_reproduced(able, project, script)


def test_a_patch_is_as_short_as_gits_own_and_can_be_taken_back(default_host):
    host = default_host
    project = repository(host, {"long": "".join(f"{n}\n" for n in range(99)), "gone": "g", "bits": b"\0a"})
    first, script = contents(project), "sed -i '10d;60s/$/!/' long; rm gone; printf b >> bits; chmod +x long"
    patch = patch_of(host, project, script)
    git(host, project, "apply", "--index", patch)
    assert git(host, project, "diff", "--cached", "--full-index", "long") in patch.read_text()
    git(host, project, "apply", "--reverse", patch)
    assert contents(project) == first


@pytest.mark.parametrize(
    "setting", ["echo '* text eol=crlf' > .gitattributes", "git config core.autocrlf true"]
)
def test_a_checkout_with_windows_line_ends_takes_the_patch(default_host, setting):
    project = repository(default_host, {"a": "one\ntwo\n"})
    shell(default_host, project, f"{setting}; rm a; git checkout -q a")
    assert (project / "a").read_bytes() == b"one\r\ntwo\r\n"
    assert_reproduced(default_host, project, "sed -i s/two/three/ a")


def test_a_repository_with_sha_256_takes_a_binary_patch(default_host):
    project = default_host.tree({"bits": b"\0a"})
    git(default_host, project, "init", "-q", "--object-format=sha256")
    assert_reproduced(default_host, project, "printf b >> bits")


def test_closed_files_are_in_the_patch_and_special_ones_are_not(able):
    script = "mkdir shut empty; echo a > shut/a; chmod 0 shut/a shut; mkfifo pipe; ln old hard"
    assert names_in(able, patch_of(able, able.tree({"old": "o"}), script)) == {"shut/a", "hard"}


def test_what_git_ignores_is_left_out_unless_it_is_tracked(default_host):
    host = default_host
    rules = {".gitignore": "*.log\n!keep.log\nbuild/\n", "sub/.gitignore": "\ufeff/local\r\n"}
    project = repository(host, {**rules, "forced.log": "", "build/forced": "", "old.log": "", "gone.log": ""})
    shell(
        host, project, f"git add -f forced.log build; {GIT} commit -qm forced; echo mine >> .git/info/exclude"
    )
    settings = host.tree({"git/ignore": "*.swp\n"})
    script = """mkdir cache; echo '*' > cache/.gitignore; echo late >> .gitignore; rm gone.log build/forced
        for name in new.log keep.log forced.log old.log build/x sub/local local mine a.swp cache/x late
        do echo x > $name; done"""
    patch = host.folder() / "fix.patch"
    host.output(
        "--project", project, "--diff", patch, "--", "sh", "-ec", script, env={"XDG_CONFIG_HOME": settings}
    )
    assert names_in(host, patch) == {".gitignore", "keep.log", "forced.log", "build/forced", "local"}


def test_links_to_one_large_ignore_file_do_not_fill_the_hosts_disk(default_host):
    project, patch = repository(default_host, {"a": ""}), default_host.folder() / "p"
    script = "truncate -s 4M a; for n in 1 2 3 4 5; do mkdir $n; ln a $n/.gitignore; done"
    done = default_host.run("--project", project, "--diff", patch, "--", "sh", "-ec", script)
    assert done.returncode == 0 and "over 16M in all" in done.stderr


def test_what_is_committed_inside_is_in_the_patch(default_host):
    project = repository(default_host, {"a": "a\n"})
    assert_reproduced(default_host, project, f"echo b > a; touch b; git add b; {GIT} commit -qam second")
    assert git(default_host, project, "log", "--format=%s") == "first\n"


def test_a_folder_that_is_no_repository_gets_a_patch_by_its_own_rules(default_host):
    project = default_host.tree({".gitignore": "*.log\n", "a": "a\n"})
    git(default_host, project, "apply", patch_of(default_host, project, "echo b > a; touch new.log"))
    assert contents(project) == {".gitignore": ("file", b"*.log\n"), "a": ("file", b"b\n")}


@pytest.mark.parametrize("place", [".", "pkg"])
def test_the_patch_of_a_sub_folder_applies_there_and_at_the_top(default_host, place):
    top = repository(default_host, {".gitignore": "/pkg/*.log\n", "pkg/a": "a\n"})
    git(default_host, top / place, "apply", patch_of(default_host, top / "pkg", "echo b > a; touch new.log"))
    assert git(default_host, top, "status", "--short", "--ignored") == " M pkg/a\n"


def test_the_patch_of_a_worktree_applies_in_it(default_host):
    main, worktree = repository(default_host, {"a": "a\n"}), default_host.folder() / "topic"
    shell(default_host, main, f"git worktree add -q {worktree}; echo mine >> .git/info/exclude")
    git(default_host, worktree, "apply", patch_of(default_host, worktree, "echo b > a; touch mine"))
    assert git(default_host, worktree, "status", "--short", "--ignored") == " M a\n"


def test_a_submodules_files_go_by_its_own_rules(default_host):
    host = default_host
    top, library = (
        repository(host, {".gitignore": "*.c\n"}),
        repository(host, {".gitignore": "*.o\n", "a.c": ""}),
    )
    git(host, top, "submodule", "add", "-q", library, "lib")
    git(host, top, "apply", patch_of(host, top, "cd lib; echo a > a.c; touch b.c b.o"))
    assert git(host, top / "lib", "status", "--short", "--ignored") == " M a.c\n?? b.c\n"


@pytest.mark.containment
def test_a_hidden_file_is_neither_deleted_nor_replaced_nor_quoted(able):
    project, patch = (
        repository(able, {".env": "A=1\n", "old/.env": "B=2\n", "old/a": ""}),
        able.folder() / "p",
    )
    done = able.run("--project", project, "--diff", patch, "--", "sh", "-ec", "echo A=3 > .env; rm -r old")
    assert (done.returncode, names_in(able, patch)) == (0, {"old/a"})
    assert '".env" was left out' in done.stderr


@pytest.mark.containment
def test_nothing_that_the_sandbox_wrote_is_run_on_the_host(able):
    project, marker = repository(able, {"a": "a\n"}), able.folder() / "ran"
    script = f"""printf '#!/bin/sh\\ntouch {marker}\\ncat\\n' > trap; chmod +x trap; cp trap git
        for hook in post-index-change pre-commit reference-transaction; do cp trap .git/hooks/$hook; done
        for key in core.fsmonitor core.pager diff.external diff.x.textconv filter.x.clean
        do git config $key "$PWD/trap"; done
        echo '* filter=x diff=x' | tee .gitattributes > .git/info/attributes
        echo b > a; mkdir nested; cp -r .git nested/.git; cp -r .git nested/.GIT; touch nested/b"""
    patch = patch_of(able, project, script)
    assert names_in(able, patch) == {"a", "trap", "git", ".gitattributes", "nested/b"}
    shell(able, project, f"git apply {patch}; git add -A; git diff --cached")
    assert not marker.exists()
    shell(able, repository(able, {"a": "a\n"}), f"{script}\ngit add a")
    assert marker.exists()


@pytest.mark.containment
def test_a_link_made_inside_is_not_followed_on_the_host(able):
    private = able.tree({"file": "private\n", "rules": "*\n"})
    project = repository(able, {"folder/file": "a\n", "file": "a\n"})
    script = (
        f"rm -r folder file; ln -s {private} folder; ln -s {private}/file; ln -s {private}/rules .gitignore"
    )
    patch = patch_of(able, project, script)
    assert names_in(able, patch) == {"folder", "folder/file", "file", ".gitignore"}
    assert "private" not in patch.read_text()


@pytest.mark.parametrize(("ending", "code"), [("exit 3", 3), ("kill -9 $$", 137), ("sleep 300", 124)])
def test_the_patch_is_written_however_the_program_ends(default_host, ending, code):
    patch = default_host.file("fix.patch", "an older one")
    options = ["--project", default_host.folder(), "--diff", patch, "--timeout", "1s" if code == 124 else "0"]
    assert default_host.run(*options, "--", "sh", "-c", f"echo a > a; {ending}").returncode == code
    assert names_in(default_host, patch) == {"a"}


def test_the_patch_can_go_to_stdout(default_host):
    project = default_host.tree({"a": "a\n"})
    printed = inside(default_host, project, "echo b > a", "--diff", "-")
    assert printed == patch_of(default_host, project, "echo b > a").read_text()


def test_a_file_too_large_for_the_patch_is_named_and_the_rest_is_written(default_host):
    patch = default_host.folder() / "fix.patch"
    options = ["--project", default_host.folder(), "--diff", patch]
    done = default_host.run(*options, "--", "sh", "-c", "truncate -s 257M huge; echo a > a")
    assert (done.returncode, names_in(default_host, patch)) == (125, {"a"})
    assert '"huge" was left out of the patch' in done.stderr


def test_a_patch_that_could_not_be_delivered_is_refused_before_the_run(default_host):
    folder = default_host.folder()
    for options, words in [
        (["--diff", folder / "p", "--mount", f"{folder}:/workspace"], "use --project"),
        (["--project", folder, "--diff", folder], "is a folder"),
        (["--project", folder, "--diff", folder / "missing/p"], "cannot write"),
        (["--project", folder, "--diff", "-", "--json"], "would share stdout"),
    ]:
        assert words in default_host.refusal(*options, "--", "echo", "ran")
