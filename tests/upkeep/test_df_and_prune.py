"""`df` says what takes the room, and `prune` frees what nothing is using."""

import contextlib
import json
import os
import shutil
import subprocess
import time
from pathlib import Path

import pytest

from harness import Host, images, need, packages, wait_for
from harness.disks import MIB, Sandbox, refusal
from harness.server import Server, fresh_name
from harness.teams import Member, create, sh
from harness.terminal import Terminal

DAY = 86_400


def usage(call) -> dict[tuple[str | None, str], tuple[int, int]]:
    """The count and the whole mebibytes of each row."""
    rows = json.loads(call("df", "--json"))
    return {(row["workspace"], row["kind"]): (row["count"], row["bytes"] // MIB) for row in rows}


def pruned(host: Host, *options: str) -> set[str]:
    return {item["id"] for item in json.loads(images.succeed(host, "prune", "--json", *options).stdout)}


def cached(host: Host, kind: str, days_ago: float, size: int = 1) -> Path:
    """As an earlier run has left it."""
    folder = host.data_dir / "cache" / kind / os.urandom(16).hex()
    folder.mkdir(parents=True)
    (folder / "content").write_bytes(os.urandom(size))
    os.utime(folder, (0, time.time() - days_ago * DAY))
    return folder


@pytest.mark.also_on("native-delegated")
def test_df_counts_each_byte_once_by_workspace_and_kind(fresh_host):
    with Server(fresh_host, "--pool", "0") as server:
        red = Member(server, "red")
        create(server, "own")
        server.output(
            "exec", "-u", "root", "own", "--", "sh", "-ec", "mkdir -m 700 /x; head -c 3M /dev/zero > /x/a"
        )
        create(red, "theirs")
        sh(red, "theirs", "head -c 5M /dev/zero > a; ln a b; truncate -s 1G sparse")
        for name in ("first", "second"):
            red.output("snapshot", "create", "theirs", name)
        red.output("create", "copy", "--from", "first")
        theirs = {("red", "sandboxes"): (2, 5), ("red", "snapshots"): (2, 5)}
        assert usage(red.output) == theirs and "free_bytes" not in red.json("GET", "/arenite/v1/disk-usage")
        everything = usage(server.output)
        assert everything.items() >= {**theirs, ("default", "sandboxes"): (1, 3)}.items()
        assert everything[None, "agents"][0] == 1
        table = server.output("df").splitlines()
        assert table[0].split() == ["WORKSPACE", "KIND", "COUNT", "SIZE"] and table[-1].endswith(" is free")
        red.output("snapshot", "rm", "first", "second")
        assert server.end() == 0
        assert usage(server.output)["red", "sandboxes"] == (2, 10)
        assert "no server is running" in refusal(server, "ls")


def test_prune_says_what_it_would_remove_and_removes_only_that_when_told(own_host):
    host = own_host
    context = host.tree({"Dockerfile": "FROM host\nRUN echo $RANDOM > /one\n"})
    images.build(host, context)
    images.build(host, host.tree({"Dockerfile": "FROM host\nRUN touch /two\n"}))
    old, recent = cached(host, "packages", 8), cached(host, "packages", 1)
    warm, agent = cached(host, "warm", 8), host.data_dir / "images/agent-0123"
    agent.write_text("of another version")
    leftovers = [host.data_dir / "scratch/killed", host.data_dir / "images/layers/unlisted"]
    for folder in leftovers:
        folder.mkdir(parents=True)
    due = {f"packages/{old.name}", f"warm_starts/{warm.name}", "agents/0123", "temporary", "unused_layers"}
    doomed = [old, warm, agent, *leftovers]

    for options in ([], ["--dry-run"]):
        done = images.succeed(host, "prune", *options)
        assert {line.split()[0] for line in done.stdout.splitlines()[1:]} == due
        assert "nothing was removed" in done.stderr
    with contextlib.closing(Terminal(host, "prune")) as terminal:
        wait_for(lambda: terminal.shows("[y/N]"))
        terminal.type("\n", "nothing was removed")
    assert pruned(host) == due and all(path.exists() for path in doomed)
    with contextlib.closing(Terminal(host, "prune")) as terminal:
        wait_for(lambda: terminal.shows("[y/N]"))
        unlisted = cached(host, "packages", 9)
        terminal.type("y\n", "freed")
    assert [path.exists() for path in [*doomed, recent, unlisted]] == [False] * 5 + [True] * 2

    rest = {f"packages/{recent.name}", f"packages/{unlisted.name}", "build_cache/default"}
    assert pruned(host, "--all", "--yes") == rest and len(images.layers(host)) == 1
    assert "nothing to remove" in images.succeed(host, "prune", "--all").stderr
    assert images.shell(host, "built", "ls /two") == "/two\n"


def test_the_package_cache_is_bounded_by_removing_what_was_used_longest_ago(own_server):
    host = own_server.host
    sets = [cached(host, "packages", days, MIB) for days in (1, 3, 2)]
    assert pruned(host, "--package-cache", "4M") == set()
    assert "freed" in images.succeed(host, "prune", "--package-cache", "1.5M", "--yes").stderr
    assert [folder.exists() for folder in sets] == [True, False, False]
    assert "only the server's owner" in refusal(Member(own_server), "prune")


def test_the_packages_of_a_running_job_or_a_stopped_sandbox_stay(own_host):
    host, name = own_host, fresh_name().replace("-", "_")
    packages.use_wheel_folder(host, packages.wheel(name))
    waits = f"print(flush=True); input(); import {name}; print('imported')"
    with host.running(["run", "--with", name, "-c", waits], stdin=subprocess.PIPE) as job:
        assert job.stdout.readline(), job.stderr.read()
        assert not any(item.startswith(("packages", "temporary")) for item in pruned(host, "--all", "--yes"))
        assert job.communicate(b"\n")[0] == b"imported\n"
    host.wait_for_finishers()
    with Server(host, "--pool", "0") as server:
        box = Sandbox.create(server, "--with", name)
        box.do("stop")
        assert not any(item.startswith("packages") for item in pruned(host, "--all", "--yes"))
        box.do("rm")
        wait_for(lambda: any(item.startswith("packages") for item in pruned(host, "--all", "--yes")))


def test_a_create_counts_as_a_use_of_its_packages(own_host):
    host, name = own_host, fresh_name().replace("-", "_")
    packages.use_wheel_folder(host, packages.wheel(name))

    def is_due(*options: str) -> bool:
        return any(item.startswith("packages") for item in pruned(host, *options))

    with Server(host, "--pool", "0") as server:
        Sandbox.create(server, "--with", name).do("rm")
        (lock,) = host.data_dir.glob("cache/packages/*.lock")
        os.utime(lock, (0, time.time() - 8 * DAY))
        wait_for(is_due)
        Sandbox.create(server, "--with", name).do("rm")
        wait_for(lambda: is_due("--all"))
        assert not is_due()


def test_what_a_process_of_an_earlier_version_uses_stays_though_it_holds_no_lock(own_host):
    host = own_host
    host.output("--", "true")
    mounted = cached(host, "packages", 8)
    agent = Path(shutil.copy(need("sleep"), host.data_dir / "images/agent-0123"))
    mount = f"mount --bind {mounted} {host.folder()}"
    with host.start([agent, "300"], mounts=[mount]) as user:
        try:
            wait_for(lambda: Path(f"/proc/{user.pid}/exe").resolve() == agent)
            assert pruned(host, "--yes") == set()
        finally:
            user.kill()
    assert pruned(host, "--yes") == {f"packages/{mounted.name}", "agents/0123"}
