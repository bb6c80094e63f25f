"""The data folder's format: stored samples, migrations, and the refusal of what is newer."""

import contextlib
import json
import re
import sqlite3
import subprocess
import time
from collections.abc import Iterator
from datetime import datetime
from pathlib import Path

import pytest

from harness import REPOSITORY, Host, Variant, backups, need, wait_for
from harness.basics import IS_ROOT
from harness.cells import Notebook
from harness.disks import Sandbox
from harness.events import events
from harness.internet import Internet
from harness.server import Server
from harness.teams import SANDBOXES, Member, create, exhausted, names, sh

SAMPLES = REPOSITORY / "tests/formats"
HOME = "cat note; stat -c '%a %U' note; readlink link"


@pytest.fixture
def machine() -> Iterator[Host]:
    with Host(Variant.of_caller()) as host:
        yield host


@contextlib.contextmanager
def database(host: Host) -> Iterator[sqlite3.Connection]:
    with contextlib.closing(sqlite3.connect(host.data_dir / "sandboxes.db")) as connection, connection:
        yield connection


def restore(sample: Path, host: Host) -> None:
    need(IS_ROOT, "root, to keep the owners of the sample's files")
    options = ["--extract", "--numeric-owner", "--xattrs", "--xattrs-include=*"]
    subprocess.run([need("tar"), *options, "-C", host.data_dir, "-f", sample / "files.tar.gz"], check=True)
    (host.data_dir / "format").write_text((sample / "format").read_text())
    with database(host) as connection:
        connection.executescript((sample / "sandboxes.sql").read_text())


def content(folder: Path) -> dict[Path, bytes | None]:
    return {path: path.read_bytes() if path.is_file() else None for path in folder.rglob("*")}


def read(who: Server, name: str, path: str) -> bytes:
    return who.request("GET", f"/api/2.0/sandbox-files/sandboxes/{name}/content", path=path)[2]


def test_the_present_format_has_a_sample(owner):
    assert (SAMPLES / (owner.host.data_dir / "format").read_text().strip() / "sandboxes.sql").is_file()


def check_and_remove_saved_memory(owner: Server) -> None:
    """Its memory file must be read. It is of use only with the kernel and the Python that it was made on."""
    assert owner.state("asleep") == "suspended"
    create(owner, "awake", snapshot="with-memory")
    for name in ("asleep", "awake"):
        answer = Notebook(Sandbox(owner, name)).run("x")
        assert answer.main == {"text/plain": "6"} or re.search("has changed|cannot be opened", answer.stderr)
        assert sh(owner, name, "cat note; echo $B") == "asleep\n2\n"
        owner.output("rm", name)
    owner.output("snapshot", "rm", "with-memory")


def check_and_remove_group_project_and_high_ids(owner: Server) -> None:
    owner.output("compose", "start", "shop")
    sh(owner, "visitor", "curl -fs --retry 60 --retry-delay 1 --retry-connrefused site:8000")
    owner.output("compose", "down", "shop")

    create(owner, "redrafting", snapshot="drafted")
    for name in ("drafting", "redrafting"):
        assert owner.output("diff", name).endswith("+++ b/NOTE\n@@ -0,0 +1,1 @@\n+draft\n")
        owner.output("rm", name)
    owner.output("snapshot", "rm", "drafted")

    busybox = ["--mount", f"{Path(need('busybox')).parent}:/tools", "--", "/tools/busybox"]
    assert (
        owner.host.output("--image", "high", *busybox, "stat", "-c", "%u:%g", "/owned") == "100000:200000\n"
    )
    owner.output("image", "rm", "high")


@pytest.mark.parametrize("sample", ["1", "2", "3", "4", "5", "6", "6/backup"])
def test_the_sample_of_a_format_opens_whole(machine, sample):
    number, _, is_backup = sample.partition("/")
    if is_backup:
        need(IS_ROOT, "root, to keep the owners of the sample's files")
        backups.restore(machine, (SAMPLES / sample).read_bytes())
    else:
        restore(SAMPLES / number, machine)
    with Server(machine, "--pool", "0") as owner:
        assert [it["workspace"] for it in owner.json("GET", "/arenite/v1/tokens")["tokens"]] == ["red"]
        red = Member(owner, "red")
        red.token = (SAMPLES / number / "secret").read_text().strip()
        if int(number) >= 4:
            check_and_remove_saved_memory(owner)
        if int(number) >= 5:
            check_and_remove_group_project_and_high_ids(owner)
        if int(number) >= 6:
            owner.output("rm", "equipped")
        assert (names(owner), names(red)) == (["limited", "same"], ["on-image", "same"])
        assert (names(owner, "images"), names(red, "images")) == (["host"], ["host", "tiny"])
        quota = {"sandboxes": 4, "memory_bytes": 1 << 30, "disk_bytes": 2 << 30}
        assert red.json("GET", "/arenite/v1/workspaces")["workspaces"][0]["quota"] == quota

        for who, team in [(owner, "default"), (red, "red")]:
            same = who.json("GET", f"{SANDBOXES}/same")
            assert (same["state"], same["display_name"]) == ("stopped", f"Of {team}")
            assert same["tags"] == {"team": team}
            # Format 1 does not say that Databricks made it.
            assert same["keep"] == ("all" if number == "1" else "home")
            assert sh(who, "same", HOME) == f"{team}\n640 sandbox-agent\nnote\n"
        assert (names(owner, "snapshots"), names(red, "snapshots")) == (["ready"], ["silent"])
        create(owner, "copy", snapshot="ready"), create(red, "copy", snapshot="silent")
        assert sh(owner, "copy", HOME) == sh(owner, "same", HOME)
        assert read(red, "copy", "/root/note") == b"tiny\n" and b"NOT_FOUND" in read(red, "copy", "/says")
        assert sh(owner, "copy", "cat /tmp/note") == "outside\n"

        limited = owner.json("GET", f"{SANDBOXES}/limited")
        assert (limited["memory_bytes"], limited["home_disk_bytes"]) == (64 << 20, 8 << 20)
        assert (limited["idle_timeout"], list(limited["published"])) == ("3600s", ["8000"])
        assert limited["network"] == {"public": False, "allow": ["example.com"], "deny": []}
        assert sh(owner, "limited", "echo $A >> note; cat note") == "limited\n1\n"
        if number != "1":
            assert sh(owner, "limited", "cat /tmp/note") == "outside\n"
            assert b"NOT_FOUND" in read(red, "on-image", "/says")
        sh(owner, "limited", "echo new > /tmp/new")
        owner.output("stop", "limited")
        assert sh(owner, "limited", "cat /tmp/new") == "new\n"

        create(red, "new", image="tiny")
        assert read(red, "on-image", "/root/note") == read(red, "new", "/says") == b"tiny\n"
        assert "quota of 4 sandboxes" in exhausted(red, "POST", SANDBOXES, {})
        assert "ERROR" not in owner.log.read_text()


def test_a_samples_volume_secret_and_events_open():
    with Internet() as internet, Host(Variant.of_caller(), internet.machine) as machine:
        restore(SAMPLES / "6", machine)
        with Server(machine, "--pool", "0", "--event-retention", "36500d") as owner:
            happened = [event["event"] for event in events(owner, "equipped")]
            assert happened == ["created", "command", "command_ended", "stopped"]
            assert sh(owner, "equipped", "echo more >> /data/note; cat /data/note") == "shared\nmore\n"
            sh(owner, "equipped", 'curl -fs -H "X-Key: $KEY" example.com')
            assert b"sample-value" in internet.visits()[0].received


def time_in(seconds: float) -> dict[str, int]:
    return {"secs_since_epoch": int(time.time() + seconds), "nanos_since_epoch": 0}


def test_the_deadlines_and_pauses_of_format_1_go_on(machine):
    restore(SAMPLES / "1", machine)
    hour = {"secs": 3600, "nanos": 0}
    overdue = {"until": time_in(-60), "term": hour, "then": "delete", "wakes": True, "retention": hour}
    changes = {
        # A paused sandbox's timeout does not run, and its retention does.
        ("default", "same"): ({"since": time_in(-600), "shelved": False}, {"lease": overdue}),
        ("default", "limited"): (None, {"expires": time_in(7200)}),
        ("red", "same"): (None, {"lease": overdue}),
        ("red", "on-image"): ({"since": time_in(-7200), "shelved": True}, {"lease": overdue}),
    }
    with database(machine) as connection:
        for id, text in connection.execute("SELECT id, record FROM sandboxes").fetchall():
            record = json.loads(text)
            record["aside"], settings = changes[record["workspace"], record["name"]]
            record["settings"] |= settings
            connection.execute("UPDATE sandboxes SET record = ? WHERE id = ?", (json.dumps(record), id))

    def left(sandbox: dict) -> float:
        return datetime.fromisoformat(sandbox["expire_time"].replace("Z", "+00:00")).timestamp() - time.time()

    with Server(machine, "--pool", "0") as owner:
        red = Member(owner, "red")
        wait_for(lambda: names(red) == [], "the two that are overdue to be deleted")
        same, limited = (owner.json("GET", f"{SANDBOXES}/{name}") for name in ("same", "limited"))
        assert (same["timeout"], same["paused_retention"], same["wake_on_use"]) == ("3600s", "3600s", True)
        assert 2700 < left(same) <= 3000 and 6900 < left(limited) <= 7200
        assert sh(owner, "same", "cat note") == "default\n"
        assert 3300 < left(owner.json("GET", f"{SANDBOXES}/same")) <= 3600


def test_a_command_migrates_the_images_with_no_server(machine):
    restore(SAMPLES / "1", machine)
    layers = set(machine.data_dir.glob("images/layers/*"))
    done = machine.call(["run", "--image", "ready", "--", "sh", "-c", "cat ~/note"])
    assert (done.returncode, done.stdout) == (0, "default\n"), done.stderr
    assert machine.call(["image", "rm", "absent"]).returncode != 0
    assert set(machine.data_dir.glob("images/layers/*")) == layers
    assert list(machine.data_dir.glob("**/snapshots/*.json")) == []


def test_layers_outlast_the_loss_of_the_database(machine):
    with Server(machine, "--pool", "0") as owner:
        sh(owner, create(owner, "box")["name"], "echo kept > note")
        owner.output("snapshot", "create", "box", "saved")
        owner.end()
        saved = {path: path.read_bytes() for path in machine.data_dir.glob("sandboxes.db*")}
        for path in saved:
            path.unlink()
        for command in [
            ["serve", "--listen", "0", "--data-dir", machine.data_dir, "--", "true"],
            ["image", "ls"],
        ]:
            done = machine.call(command)
            assert done.returncode == 125 and "restore sandboxes.db" in done.stderr, done.stderr
        for path, old in saved.items():
            path.write_bytes(old)
        owner.start()
        assert sh(owner, create(owner, "copy", snapshot="saved")["name"], "cat note") == "kept\n"


def test_an_earlier_version_that_still_runs_finds_a_record_that_stops_its_collector(machine):
    """It would remove every layer that no readable JSON file in this folder lists."""
    assert machine.call(["image", "ls"]).returncode == 0
    (marker,) = machine.data_dir.glob("images/names/*")
    with pytest.raises(json.JSONDecodeError):
        json.loads(marker.read_text())


def test_a_command_leaves_its_sandboxs_record_alone(machine):
    def stored() -> tuple[str, int]:
        with database(machine) as connection:
            query = "SELECT record, count FROM sandboxes JOIN command_counts ON sandbox = id"
            return connection.execute(query).fetchone() or ("", 0)

    with Server(machine, "--pool", "0") as owner:
        sh(owner, create(owner, "box")["name"], "true")
        wait_for(lambda: stored()[1] == 1, "the first command to be counted")
        record, _ = stored()
        sh(owner, "box", "true")
        wait_for(lambda: stored()[1] == 2, "the second command to be counted")
        assert stored() == (record, 2)


@pytest.mark.parametrize("newer", ["format", "format that is not text", "database"])
def test_what_a_newer_release_wrote_is_refused_and_left_as_it_is(machine, newer):
    with Server(machine, "--pool", "0") as owner:
        sh(owner, create(owner, "box")["name"], "echo kept > note")
        owner.end()
        before = {name: (machine.data_dir / name).read_bytes() for name in ("format", "sandboxes.db")}
        if newer == "database":
            with database(machine) as connection:
                connection.executescript("PRAGMA user_version = 1000; ALTER TABLE sandboxes RENAME TO later")
            words, commands = "was written by a newer arenite; upgrade this one", []
        else:
            (machine.data_dir / "format").write_bytes(b"1000\n" if newer == "format" else b"\xff\xfe2\0")
            words = 'it has format "1000"' if newer == "format" else "cannot use the data folder"
            commands = [["run", "--", "true"], ["image", "ls"]]
        found = content(machine.data_dir)
        for command in [["serve", "--listen", "0", "--data-dir", machine.data_dir, "--", "true"], *commands]:
            done = machine.call(command)
            assert done.returncode == 125 and words in done.stderr, (command, done.stderr)
            assert content(machine.data_dir) == found
        for name, old in before.items():
            (machine.data_dir / name).write_bytes(old)
        owner.start()
        assert sh(owner, "box", "cat note") == "kept\n"
