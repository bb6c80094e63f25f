"""`create --project` and `diff`: an overlay that lasts, while the real folder goes on changing."""

import json
import random
import shutil
from collections.abc import Iterator
from pathlib import Path

import pytest

from harness import Host, Variant
from harness.disks import GVISOR, NATIVE, variant_name
from harness.mcp_client import on_stdio
from harness.projects import GIT, contents, fingerprint, git, repository, shell
from harness.random_changes import random_files, random_step
from harness.server import Server, fresh_name
from harness.teams import SANDBOXES, Member, complaint, error, names, sh

LINES = "".join(f"{number}\n" for number in range(20))


@pytest.fixture(scope="module", params=[*NATIVE, GVISOR], ids=variant_name)
def able(request: pytest.FixtureRequest) -> Iterator[Server]:
    with Host(request.param) as host, Server(host, "--pool", "0") as server:
        yield server


@pytest.fixture(scope="module")
def usual() -> Iterator[Server]:
    with Host(Variant.of_caller()) as host, Server(host, "--pool", "0") as server:
        yield server


def create(server: Server, project: Path, *options: str, **more) -> str:
    return server.output("create", fresh_name(), "--project", project, *options, **more).strip()


def apply(server: Server, name: str, project: Path, code: int = 0) -> str:
    """Returns the warnings."""
    done = server.call("diff", name, text=False)
    assert done.returncode == code, done.stderr
    git(server.host, project, "apply", "--allow-empty", server.host.file("p", done.stdout))
    return done.stderr.decode()


def texts(folder: Path) -> dict[str, str]:
    return {name: content.decode() for name, (_, content) in contents(folder).items()}


@pytest.mark.also_on("native-user", "gvisor-root")
def test_the_patch_is_the_same_in_every_state_and_in_forks_and_snapshots(able):
    project = repository(able.host, {"a": "a\n", "src/b": "b\n", "gone": "", ".env": "A=1\n"})
    before = fingerprint(project)
    done = able.call(
        "create", name := fresh_name(), "--project", ".", cwd=project, env={"EMAIL": "me@a.test"}
    )
    assert done.returncode == 0 and "hidden as secrets: .env" in done.stderr
    assert json.loads(able.output("inspect", name))["project"] == str(project)
    assert able.output("diff", name) == ""
    sh(able, name, "echo new > a; mv src lib; rm gone; git add -A; git -c user.name=Me commit -qm second")
    patch = able.output("diff", name)
    for verb, state in [("pause", "paused"), ("suspend", "suspended"), ("stop", "stopped")]:
        able.output(verb, name)
        seen = able.state(name)
        assert (able.output("diff", name), able.state(name)) == (patch, seen)
        assert seen == state or verb == "suspend"
    able.crash_and_restart()
    able.output("snapshot", "create", name, name)
    copies = [able.output("fork", name).strip(), able.output("create", "--from", name).strip()]
    for copy in [name, *copies]:
        assert (
            sh(able, copy, "git status --short; git log -1 --format=%ae; ls -A")
            == "me@a.test\n.git\na\nlib\n"
        )
        assert able.output("diff", copy) == patch
    sh(able, copies[0], "echo own >> lib/b")
    assert (able.output("diff", name), fingerprint(project)) == (patch, before)
    assert apply(able, copies[0], project) == ""
    assert texts(project) == {"a": "new\n", "lib/b": "b\nown\n", ".env": "A=1\n"}
    able.delete_all()


@pytest.mark.also_on("native-user")
def test_random_changes_over_a_chain_of_forks_are_in_one_patch(able):
    host, chance = able.host, random.Random(able.host.name)
    project = repository(host, random_files(chance, 30))
    model = host.give(Path(shutil.copytree(project, host.folder() / "model")))
    name = create(able, project)
    for _ in range(3):
        steps = []
        for _ in range(15):
            steps.append(random_step(chance, model))
            shell(host, model, steps[-1])
        able.output(
            "exec", "-i", name, "--", "sh", "-e", input="\n".join(steps).encode(errors="surrogateescape")
        )
        name = able.output("fork", name).strip()
    assert apply(able, name, project) == ""
    assert contents(project) == contents(model)
    able.delete_all()


@pytest.mark.parametrize("kind", ["committed", "crlf", "uncommitted", "no repository"])
def test_no_change_to_the_real_folder_is_undone(usual, kind):
    names = ["apart", "same", "edited", "deleted", "touched", "theirs", "old/a"]
    project = usual.host.tree(dict.fromkeys(names, LINES.replace("\n", "\r\n") if kind == "crlf" else LINES))
    if kind != "no repository":
        shell(usual.host, project, f"git init -q; git config core.autocrlf {kind == 'crlf'}")
    if kind in ("committed", "crlf"):
        shell(usual.host, project, f"git add -A; {GIT} commit -qm first")
    name = create(usual, project)
    sh(usual, name, "sed -i 2s/^/in/ apart same edited; rm -r deleted old; touch touched; echo in > new")
    script = """sed -i 2s/^/out/ same; sed -i 15s/^/out/ apart deleted touched theirs
        rm edited; echo out | tee new > old/b"""
    shell(usual.host, project, script)
    outside = texts(project)
    fork = usual.output("fork", name).strip()
    warnings = apply(usual, fork, project, code=125)
    assert '"edited", "new", "same" were not merged' in warnings
    assert '"apart" was also changed' in warnings and '"deleted", "old/b" were not deleted' in warnings
    now = texts(project)
    assert (
        "in1" in now["same.sandbox"] and "in1" in now["edited.sandbox"] and now["new.sandbox"].strip() == "in"
    )
    del outside["old/a"]
    outside["apart"] = outside["apart"].replace("1", "in1", 1)
    assert {name: text for name, text in now.items() if not name.endswith(".sandbox")} == outside
    assert usual.call("diff", fork).stdout == ""


def test_a_real_folder_that_was_moved_is_not_taken_for_one_that_git_ignored(usual):
    project = repository(usual.host, {"src/a": "a\n", "src/b": "b\n"})
    name = create(usual, project)
    sh(usual, name, "mkdir lib cache; echo '*' > cache/.gitignore; echo inside > lib/a")
    shell(usual.host, project, "git mv src lib")
    apply(usual, name, project, code=125)
    assert texts(project) == {"lib/a": "a\n", "lib/a.sandbox": "inside\n", "lib/b": "b\n"}


def test_a_patch_that_brings_back_what_was_applied_and_reverted_says_so(usual):
    project = repository(usual.host, {"a": LINES})
    name = create(usual, project)
    for script, files in [
        ("mkdir deep; echo new > deep/new", '"deep/new"'),
        ("echo 1 >> a", '"a"'),
        ("echo 2 >> a", '"a"'),
    ]:
        sh(usual, name, script)
        patch = usual.host.file("p", usual.output("diff", name))
        assert usual.call("diff", name).stderr == ""
        git(usual.host, project, "apply", patch)
        git(usual.host, project, "apply", "--reverse", patch)
        assert f"{files} was in an earlier patch too" in apply(usual, name, project)
    assert texts(project) == {"a": LINES + "1\n2\n", "deep/new": "new\n"}


def test_a_sandbox_goes_on_after_its_patch_has_been_applied(usual):
    project = repository(usual.host, {"a": LINES, "gone": ""})
    name = create(usual, project)
    for version in ("first", "second"):
        sh(usual, name, f"sed -i '2s/.*/{version}/' a; echo {version} > new; rm -f gone")
        assert apply(usual, name, project) == "" == usual.output("diff", name)
        assert texts(project) == {"a": LINES.replace("1", version, 1), "new": f"{version}\n"}
    shell(usual.host, project, f"echo outside >> a; git add -A; {GIT} commit -qm applied")
    for version in ("third", "fourth"):
        sh(usual, name, f"sed -i '2s/.*/{version}/' a")
        assert '"a" was also changed' in apply(usual, name, project)
        assert texts(project)["a"] == LINES.replace("1", version, 1) + "outside\n"


@pytest.mark.also_on("native-user", "gvisor-root")
def test_a_moved_folder_keeps_its_files_after_the_patch_has_been_applied(able):
    project = repository(able.host, {"src/a": "a\n", "src/deep/b": "b\n"})
    name = create(able, project)
    sh(able, name, "mv src lib" if able.host.name.startswith("gvisor") else "git mv src lib")
    assert apply(able, name, project) == "" == able.output("diff", name)
    assert texts(project) == {"lib/a": "a\n", "lib/deep/b": "b\n"}
    able.output("stop", name)
    assert sh(able, name, "cat lib/a lib/deep/b") == "a\nb\n"
    able.delete_all()


def test_a_file_that_the_sandbox_has_not_changed_follows_the_real_folder(usual):
    project = repository(usual.host, {"a": LINES})
    name = create(usual, project, "--include-secrets=a")
    usual.output("stop", name)
    shell(usual.host, project, "echo outside | tee -a a .env > b")
    assert sh(usual, name, "tail -qn1 a b; test ! -e .env; echo inside | tee -a a >> b") == "outside\n" * 2
    apply(usual, name, project)
    assert texts(project) == {"a": f"{LINES}outside\ninside\n", "b": "outside\ninside\n", ".env": "outside\n"}


def test_a_stop_that_keeps_only_the_home_begins_anew(usual):
    project = repository(usual.host, {"a": "first\n"})
    name = create(usual, project, "--keep", "home")
    sh(usual, name, "echo lost > a")
    usual.output("stop", name)
    assert usual.output("diff", name) == ""
    shell(usual.host, project, "echo second > a")
    sh(usual, name, "echo third > a")
    assert (apply(usual, name, project), texts(project)) == ("", {"a": "third\n"})


def test_the_route_gives_the_bytes_and_says_what_they_lack(usual):
    project = usual.host.tree({"é": "old\n", ".env": "A=1"})
    name = usual.json("POST", SANDBOXES, {"project": str(project), "include_secrets": [".env"]})["name"]
    sh(usual, name, r"test -e .env; printf 'caf\351\n' > é")
    status, headers, patch = usual.request("GET", f"{SANDBOXES}/{name}/diff")
    assert (status, headers["Arenite-Patch-Complete"]) == (200, "true") and b"-old\n+caf\xe9\n" in patch
    (project / "é").write_text("outside\n")
    headers = usual.request("GET", f"{SANDBOXES}/{name}/diff")[1]
    assert headers["Arenite-Patch-Complete"] == "false"
    assert json.loads(headers["Arenite-Patch-Warning"]).startswith('"é" was not merged')


def test_only_the_owners_token_gets_a_project(usual):
    project, member = usual.host.tree({"a": ""}), Member(usual, "default")
    name = create(usual, project)
    usual.output("snapshot", "create", name, name)
    for asked in ({"project": str(project)}, {"project": "/no/such"}, {"snapshot": name}, {"image": name}):
        code, message = error(member, "POST", SANDBOXES, asked)
        assert code == "PERMISSION_DENIED" and "owner's token" in message
    assert name not in names(member) and name in names(usual)
    assert error(member, "GET", f"{SANDBOXES}/{name}/diff")[0] == "NOT_FOUND"


def test_no_build_or_tag_takes_a_snapshot_that_has_a_project(usual):
    name, member = create(usual, usual.host.tree({"a": ""})), Member(usual, "default")
    sh(usual, name, "echo private > a")
    usual.output("snapshot", "create", name, name)
    for text in (f"FROM {name}\n", f"FROM host\nRUN --mount=from={name},target=/m cat /m/dev/drafts/0/a\n"):
        tree = usual.host.tree({"Dockerfile": text})
        assert "files of a project" in complaint(member, "image", "build", "-t", "taken", tree)
    route = f"/arenite/v1/images/{name}/tag"
    assert "files of a project" in error(member, "POST", route, {"name": "taken"})[1]


def test_a_group_that_gets_a_project_from_a_snapshot_is_the_owners_alone(usual):
    name, member = create(usual, usual.host.tree({"a": ""})), Member(usual, "default")
    usual.output("snapshot", "create", name, name)
    text = json.dumps({"services": {"a": {"image": name}, "b": {"image": "host"}}})
    usual.output("compose", "up", "-f", usual.host.file("compose.yaml", text), "--name", name)
    assert f"{name}-b" in names(usual) and f"{name}-b" not in names(member)
    assert "owner's token" in complaint(member, "create", "--group", name)
    usual.output("compose", "down", name)


def test_what_cannot_work_is_refused_with_the_fix(usual):
    project, plain = usual.host.tree({"a": ""}), usual.output("create").strip()
    assert "has no project" in complaint(usual, "diff", plain)
    assert "check the path given to --project" in complaint(usual, "create", "--project", project / "no")
    for asked, words in [
        ({"project": "relative"}, "absolute path"),
        ({"include_secrets": ["."]}, "need it"),
        ({"project": str(project), "git_settings": {"config": {"core.fsmonitor": "x"}}}, "core.fsmonitor"),
    ]:
        assert words in error(usual, "POST", SANDBOXES, asked)[1]
    name = create(usual, project)
    sh(usual, name, "echo kept > a")
    usual.output("snapshot", "create", name, name)
    assert "leave --project out" in complaint(
        usual, "create", "--from", name, "--project", usual.host.folder()
    )
    usual.output("stop", name)
    aside = project.rename(usual.host.folder() / "aside")
    assert all("put it back" in complaint(usual, verb, name) for verb in ("start", "diff"))
    aside.rename(project)
    assert "+kept" in usual.output("diff", name)


def test_a_model_gets_the_patch_in_parts_that_apply(default_host):
    project = repository(default_host, {"a": "a\n", ".env": "A=1\n"})
    with on_stdio(default_host, "--project", str(project)) as agent:
        assert agent.says("diff_project") == "the patch is empty"
        agent.sh(r"printf 'caf\351\n' > a; seq 10000 > long")
        first, note = (block.text for block in agent.call("diff_project").content)
        assert f"offset {len(first)}" in note
        patch = first + agent.says("diff_project", offset=len(first))
    git(default_host, project, "apply", default_host.file("p", patch))
    assert (project / "a").read_bytes() == b"caf\xe9\n" and (project / "long").read_text().endswith(
        "\n10000\n"
    )
