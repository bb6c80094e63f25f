"""`run --from`: one job, or a batch of them, goes on from a snapshot."""

import json
import subprocess
import sys
import tarfile
from collections.abc import Iterator

import pytest

from harness import REPOSITORY, Ability, Host, Variant, binary, packages
from harness.basics import SYSTEM_PATH
from harness.disks import Sandbox
from harness.images import store
from harness.server import Server

LOOK = "echo $(id -un) $PWD $WORD $(cat note /tmp/note)"


@pytest.fixture(scope="module")
def server() -> Iterator[Server]:
    with Host(Variant.of_caller()) as host, Server(host, "--pool", "0") as running:
        yield running


def prepared(server: Server, script: str, *options) -> str:
    sandbox = Sandbox.create(server, *options)
    sandbox.output(script)
    snapshot = sandbox.snapshot()
    sandbox.do("rm")
    return snapshot


def batch(host: Host, jobs: list[dict], *options, code: int = 0) -> list[dict]:
    done = host.run("--batch", "-", *options, input="".join(json.dumps(job) + "\n" for job in jobs))
    assert done.returncode == code, done.stdout + done.stderr
    return sorted(map(json.loads, done.stdout.split("\n")[:-1]), key=lambda report: report["line"])


@pytest.mark.also_on("native-user", "native-delegated", "gvisor-root")
def test_a_run_has_the_snapshots_files_user_variables_and_folder_with_no_server(host):
    with Server(host, "--pool", "0") as server:
        snapshot = prepared(server, "echo home > note; echo tmp > /tmp/note", "-e", "WORD=kept")
    seen = host.output("--from", snapshot, "--", "sh", "-c", f"{LOOK}; echo changed > note")
    assert seen == "sandbox-agent /home/sandbox-agent kept home tmp\n"
    assert host.output("--from", snapshot, "-e", "WORD=own", "--", "sh", "-c", LOOK) == seen.replace(
        "kept", "own"
    )
    assert 'there is no snapshot "absent"' in host.refusal("--from", "absent", "--", "true")


def test_each_job_starts_from_the_batchs_snapshot_or_from_its_own(server):
    first = prepared(server, "echo first > note", "-e", "WORD=one", "--memory", "100M")
    second = prepared(server, "echo second > note", "--image", store(server.host, "small"))
    command = "echo $WORD $(cat note) $(head -1 /proc/meminfo); rm note"
    jobs = [{}, {"from": second}, {"memory": "90M"}, {"from": "absent"}]
    reports = batch(server.host, [{"command": command, **job} for job in jobs], "--from", first, code=125)
    assert [report["stdout"] for report in reports[::2]] == [
        "one first MemTotal: 102400 kB\n",
        "one first MemTotal: 92160 kB\n",
    ]
    assert reports[1]["stdout"].startswith("second MemTotal") and "102400" not in reports[1]["stdout"]
    assert 'line 4: there is no snapshot "absent"' in reports[3]["error"]


def test_a_run_has_the_snapshots_packages_and_installs_others_without_its_files(server):
    packages.use_wheel_folder(server.host, {**packages.wheel("early"), **packages.wheel("late")})
    broken_pip = (
        "sudo sh -c 'printf \"#!/bin/sh\\nexit 9\" > /usr/local/bin/python3; chmod +x /usr/local/bin/python3'"
    )
    snapshot = prepared(server, broken_pip, "--with", "early", "--sudo")
    python = ["--", "/usr/bin/python3", "-c"]
    server.host.output("--from", snapshot, *python, "import early")
    server.host.output("--from", snapshot, "--with", "late", *python, "import late")


def test_each_job_gets_the_patch_of_its_own_changes(server):
    host = server.host
    project = host.tree({"a": "real\n", "b": "real\n", "latin": b"\xe9\n"})
    snapshot = prepared(server, "echo prepared >> a", "--project", project)
    jobs = [
        {"command": "echo mine >> b; printf '\\350\\n' > latin", "diff": True},
        {"command": "cat a", "diff": True},
        {"command": "rm b"},
    ]
    changed, unchanged, unasked = batch(host, jobs, "--from", snapshot)
    assert (unchanged["stdout"], unchanged["diff"], "diff" in unasked) == ("real\nprepared\n", "", False)
    assert host.outside(["git", "apply"], input=changed["diff"], cwd=project).returncode == 0
    assert [(project / name).read_bytes() for name in ("a", "b", "latin")] == [
        b"real\n",
        b"real\nmine\n",
        b"\xe8\n",
    ]


def test_without_a_project_the_patch_is_of_the_working_folder(server):
    snapshot = prepared(server, "echo old > note")
    [report] = batch(server.host, [{"command": "echo new > note", "diff": True, "from": snapshot}])
    patch = server.host.output("--from", snapshot, "--diff", "-", "--", "sh", "-c", "echo new > note")
    assert report["diff"] == patch and patch.endswith("-old\n+new\n") and "+++ b/note\n" in patch


@pytest.mark.long
def test_the_example_tries_twenty_fixes_on_a_real_project(server):
    folder = server.host.folder()
    download = ["download", "--quiet", "--no-deps", "--no-binary", "more-itertools", "more-itertools==10.5.0"]
    subprocess.run([sys.executable, "-m", "pip", *download], cwd=folder, check=True)
    with tarfile.open(next(folder.glob("*.tar.gz"))) as archive:
        archive.extractall(folder, filter="data")
    words = [
        sys.executable,
        REPOSITORY / "examples/evaluation/evaluate.py",
        "more-itertools-10.5.0",
        "patches",
    ]
    done = server.host.outside(words, {"PATH": f"{binary().parent}:{SYSTEM_PATH}"}, cwd=folder)
    assert done.returncode == 0, done.stderr
    results = [line.split()[:2] for line in done.stdout.splitlines()]
    assert (len(results), [number for result, number in results if result == "passed"]) == (20, ["13", "17"])
    changed = [
        line for line in (folder / "patches/13.patch").read_text().splitlines() if line[:2] in ("- ", "+ ")
    ]
    assert changed == [
        "-    return chain.from_iterable(repeat(iterable, 1))",
        "+    return chain.from_iterable(repeat(list(iterable), n))",
    ]


@pytest.mark.parametrize("index", ["2", "4"])
def test_the_patch_of_an_images_repository_goes_by_its_rules(server, index):
    script = f"""git init -q; mkdir -p src/deep; echo '*.log' > .gitignore; echo mine >> .git/info/exclude
        seq 3 | tee src/deep/kept.log src/deep/a > old.log; git add -f src .gitignore
        git update-index --index-version {index}"""
    snapshot = prepared(server, script)
    script = "echo 4 | tee -a mine old.log new.log >> src/deep/kept.log; mv src/deep/a b"
    patch = server.host.output("--from", snapshot, "--diff", "-", "--", "sh", "-ec", script)
    names = [line.split(" b/")[1] for line in patch.splitlines() if line.startswith("diff --git")]
    assert names == ["b", "src/deep/a", "src/deep/kept.log"]


def test_a_run_with_no_image_gets_the_patch_of_its_working_folder(host):
    options = ["--diff", "-", "--", "sh", "-c", "echo new > a"]
    if host.can(Ability.PROJECTS):
        assert host.output(*options).endswith("+++ b/a\n@@ -0,0 +1,1 @@\n+new\n")
    else:
        assert "native or gvisor" in host.run(*options).stderr
