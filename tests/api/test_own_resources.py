"""`create --mount`, `--python` and `--with`: what of the host one sandbox is given, and by whom."""

import json
import shutil
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from harness import Host, Nap, Variant, wait_for
from harness.packages import Index, source, use_wheel_folder, wheel
from harness.server import Server
from harness.teams import SANDBOXES, Member, complaint, create, error, names, sh

INVALID = "INVALID_PARAMETER_VALUE"
WHEELS = {**wheel("pebble"), **wheel("cairn")}
CODE = "import own, pebble; print(own.NAME, pebble.VERSION, open('/data/a').read())"


@pytest.fixture(scope="module")
def machine() -> Iterator[Host]:
    with Host(Variant.of_caller()) as host:
        use_wheel_folder(host, WHEELS)
        yield host


@pytest.fixture
def server(machine: Host) -> Iterator[Server]:
    with Server(machine) as running:
        yield running


def environment(machine: Host, name: str = "own") -> Path:
    """With a module `own` that knows its `NAME`."""
    folder = machine.folder() / "venv"
    assert machine.outside(["python3", "-m", "venv", "--without-pip", folder]).returncode == 0
    [packages] = folder.glob("lib/*/site-packages")
    (packages / "own.py").write_text(f"NAME = {name!r}")
    return folder


def mount(folder: Path | str, destination: str = "/data", writable: bool = False) -> dict:
    return {"source": str(folder), "destination": destination, "writable": writable}


def clear_cache(machine: Host) -> None:
    shutil.rmtree(machine.data_dir / "cache")


def test_they_are_one_sandboxs_own_and_hold_after_a_stop_a_fork_and_a_restart(machine, server):
    venv, data, out = environment(machine), machine.tree({"a": "mounted"}), machine.folder(0o777)
    options = ["--mount", f"../{data.name}:/data", "--mount", f"{out}:/out:rw", "--python", "venv"]
    server.output("create", "box", *options, "--with", "pebble", cwd=venv.parent)
    details = json.loads(server.output("inspect", "box"))
    assert details["mounts"] == [mount(data), mount(out, "/out", writable=True)]
    assert (details["python"], details["packages"]) == (f"{venv}/bin/python3", ["pebble"])
    assert "Read-only" in sh(server, "box", "echo written > /out/b; ! touch /data/b 2>&1")
    assert (out / "b").read_text() == "written\n"

    fork = server.output("fork", "box").strip()
    server.output("snapshot", "create", "box", "saved")
    server.output("stop", "box")
    server.crash_and_restart()
    for name in ("box", fork):
        assert sh(server, name, f'python3 -c "{CODE}"; pebble') == "own 1 mounted\npebble 1\n"
    for plain in (create(server), create(server, snapshot="saved")):
        assert (plain["mounts"], plain["python"], plain["packages"]) == ([], None, [])
        sh(server, plain["name"], f"test ! -e /data/a; test ! -e /out/b; test ! -e {venv}/bin; ! pebble")


def test_they_add_to_the_servers_mounts_and_packages_and_replace_its_python(machine):
    servers, own = (machine.tree({"a": text}) for text in ("servers", "mounted"))
    options = ["--mount", f"{servers}:/shared", "--mount", f"{servers}:/data", "--with", "cairn"]
    with Server(machine, *options, "--python", environment(machine, "servers")) as server:
        create(server, "box", mounts=[mount(own)], python=str(environment(machine)), packages=["pebble"])
        script = f'python3 -c "{CODE}"; cairn; cat /shared/a'
        assert sh(server, "box", script) == "own 1 mounted\ncairn 1\nservers"
        clear_cache(machine)
        create(server, "plain", mounts=[mount(own, "/more")])
        script = "python3 -c 'import own; print(own.NAME)'; cairn; ! pebble; cat /data/a"
        assert sh(server, "plain", script) == "servers\ncairn 1\nservers"


def test_no_other_token_can_ask_for_them_or_learn_which_paths_exist(machine, server):
    there = machine.tree(WHEELS)
    for member in (Member(server), Member(server, "default")):
        answers = set()
        for path in (str(there), "/no/such/folder", "relative"):
            for asked in ({"mounts": [mount(path)]}, {"python": path}, {"packages": [path]}):
                answers.add(error(member, "POST", SANDBOXES, asked))
        [(code, message)] = answers
        assert code == "PERMISSION_DENIED" and "owner's token" in message
        assert "owner's token" in complaint(member, "create", "--with", "pebble")
        assert names(member) == []
        create(member, mounts=[], python=None, packages=[])
        member.delete_all()
    assert create(server, mounts=[mount(there)])["state"] == "running"


def test_no_other_token_sees_or_uses_a_sandbox_that_has_them(machine, server):
    data, member = machine.tree({"a": "mounted"}), Member(server, "default")
    private, plain = create(server, "private", mounts=[mount(data)]), create(server, "plain")
    fork = server.output("fork", "private").strip()
    server.output("stop", "private")
    calls = [
        ("GET", SANDBOXES + "/{name}", None),
        ("GET", SANDBOXES + "/{id}", None),
        ("POST", SANDBOXES + "/{name}/start", None),
        ("POST", SANDBOXES + "/{name}/commands:exec", {"shell": "cat /data/a"}),
        ("GET", SANDBOXES + "/{name}/content?path=/etc/passwd", None),
        ("POST", SANDBOXES + "/{name}/fork", {}),
        ("POST", "/api/2.0/sandbox-exec/sandboxes/{name}/exec-sync", {"cmd": "true"}),
        ("GET", "/api/v1/sandboxes/{name}", None),
        ("POST", "/sandboxes/{id}/connect", {"timeout": 60}),
    ]
    for method, route, body in calls:
        assert member.request(method, route.format(**private), body)[0] == 404, route
    assert server.state("private") == "stopped" and names(member) == ["plain"]
    assert member.request("DELETE", f"{SANDBOXES}/{fork}")[0] == 404
    for listing in (SANDBOXES, "/api/2.0/sandboxes", "/api/v1/sandboxes", "/v2/sandboxes"):
        assert fork not in json.dumps(member.json("GET", listing))
        assert fork in json.dumps(server.json("GET", listing)), listing
    for method, route, body in calls:
        assert server.request(method, route.format(**private), body)[0] == 200, route
        assert member.request(method, route.format(**plain), body)[0] == 200, route


def test_what_cannot_be_given_is_refused_and_makes_no_sandbox(machine, server):
    there = machine.folder()
    for asked, words in [
        ({"mounts": [mount(".")]}, "is relative"),
        ({"python": "python3"}, "is relative"),
        ({"packages": ["./project"]}, "is relative"),
        ({"mounts": [mount("/no/folder")]}, "there is no such folder"),
        ({"mounts": [mount(there, "data")]}, "an absolute path below /"),
        ({"mounts": [mount(there, "/data/../proc")]}, "an absolute path below /"),
        ({"mounts": [mount(there, "/proc/sys")]}, "which the sandbox needs"),
        ({"python": "/no/python"}, "there is no Python at"),
        ({"packages": ["/no/project"]}, '"/no/project"'),
        ({"packages": ["--pre"]}, "is not a requirement"),
    ]:
        code, message = error(server, "POST", SANDBOXES, asked)
        assert code == INVALID and words in message, asked
    done = server.call("create", "--with", "boulder")
    assert done.returncode == 125 and "cannot install boulder: " in done.stderr
    assert "No matching distribution found for boulder" in done.stderr
    assert names(server) == []


@pytest.mark.parametrize("option", ["mount", "python"])
def test_a_source_that_has_gone_or_become_a_link_stops_a_start_and_loses_nothing(machine, server, option):
    folder = environment(machine)
    create(server, "box", **({"mounts": [mount(folder)]} if option == "mount" else {"python": str(folder)}))
    sh(server, "box", "echo kept > /tmp/note")
    server.output("stop", "box")
    moved = folder.rename(folder.with_name("moved"))
    assert f'"{folder}": there is no such folder' in complaint(server, "start", "box")
    folder.symlink_to(moved)
    assert "a link now leads elsewhere" in complaint(server, "start", "box")
    assert "a link now leads elsewhere" in complaint(server, "fork", "box")
    assert server.state("box") == "stopped" and names(server) == ["box"]
    folder.unlink()
    moved.rename(folder)
    assert sh(server, "box", "cat /tmp/note") == "kept\n"


def test_creates_at_once_share_one_installation_with_run_and_a_deleted_cache_is_rebuilt(machine):
    download = "/gravel-1-py3-none-any.whl"
    with Index(machine, wheel("gravel")) as index:
        variables = [f"{name}={value}" for name, value in index.env.items()]
        with Server(machine, wrapper=["env", *variables]) as server:
            with ThreadPoolExecutor() as pool:
                list(pool.map(lambda name: create(server, name, packages=["gravel"]), "abc"))
            server.output("fork", "a")
            run = ["--python", "/usr/bin/python3", "--with", "gravel", "--", "gravel"]
            assert machine.output(*run, env=index.env) == "gravel 1\n"
            assert index.requests.count(download) == 1
            server.output("stop", "a", "b")
            clear_cache(machine)
            assert [sh(server, name, "gravel") for name in "ab"] == ["gravel 1\n"] * 2
            assert index.requests.count(download) == 2


def test_no_start_runs_what_a_sandbox_wrote_on_the_host_or_in_the_installer(machine, server):
    venv, project = environment(machine), machine.tree(source("gravel"))
    mounts = [mount(venv, "/venv", writable=True), mount(project, "/project", writable=True)]
    create(server, "python", user="root", mounts=mounts, python=str(venv))
    create(server, "package", user="root", mounts=mounts, packages=[str(project)])
    mark = machine.folder(0o777) / "ran"
    sh(
        server,
        "python",
        f"cd /venv/bin; rm python3; printf '#!/bin/sh\\ntouch {mark}' > python3; chmod +x python3",
    )
    sh(server, "package", "echo \"VERSION = '2'\" > /project/gravel.py")
    server.output("stop", "python", "package")
    server.output("start", "python")
    assert not mark.exists()
    assert sh(server, "package", "python3 -c 'import gravel; print(gravel.VERSION)'") == "1\n"
    server.output("stop", "package")
    clear_cache(machine)
    assert "which a sandbox can write to" in complaint(server, "start", "package")


def test_an_installation_ends_with_the_create_or_the_start_that_waits_for_it(machine, server):
    nap, project = Nap(), machine.tree(source("gravel"))
    create(server, "box", packages=[str(project)])
    server.output("stop", "box")
    clear_cache(machine)
    (project / "backend.py").write_text(source("gravel", seen=f"os.system('{nap}')")["backend.py"])
    with machine.running(["create", "other", "--with", project]) as client:
        wait_for(nap.count, "the build")
        client.kill()
    wait_for(lambda: not nap.count(), "the installer's end")
    with machine.running(["start", "box"]) as client:
        wait_for(nap.count, "the build")
        server.output("rm", "box")
        assert client.wait() == 125
    wait_for(lambda: not nap.count() and not machine.scratch_folders(), "the installer's end")
    assert names(server) == []
