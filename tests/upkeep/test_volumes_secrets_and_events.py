"""Backups, `df` and the deletion of a workspace cover more than sandboxes and images."""

import base64
import json
import shutil

import pytest

from harness import Host, Variant, images, variant, wait_for
from harness.backups import CHECK, WRITER, back_up, plain_content, restore, restored
from harness.basics import IS_ROOT
from harness.disks import FILL, FULL, MIB, Sandbox, outcome, refusal, variant_name
from harness.secrets import HOST, PLAIN_VALUE, set_secret
from harness.server import Server
from harness.teams import Member, create, names, sh

MOVES = [(Variant.of_caller(), Variant.of_caller())]
if IS_ROOT:
    MOVES += [
        (variant("native-delegated"), variant("native-root")),
        (variant("docker-user"), variant("docker-user")),
    ]


@pytest.mark.parametrize(("source", "target"), MOVES, ids=variant_name)
@pytest.mark.every_host
def test_a_volume_is_backed_up_at_one_moment_of_all_its_writers(source, target):
    with Host(source) as host, Server(host, "--pool", "0") as server:
        server.output("volume", "create", "data", "--size", "64M")
        for name in ("first", "second"):
            box = Sandbox(server, server.output("create", name, "--volume", "data:/data").strip())
            box.output(f"mkdir -m 700 /data/{name}")
            box.detach("env", "-C", f"/data/{name}", f"TMPDIR=/data/{name}", "python3", "-c", WRITER)
            box.output(f"until [ -s /data/{name}/rounds ]; do sleep 0.01; done")
        backup = back_up(host, "--files-only")
    with restored(backup, target) as other:
        copy = Sandbox(other, "first")
        for name in ("first", "second"):
            first, in_first, second, in_second = copy.python(
                f"import os; os.chdir('/data/{name}')\n{CHECK}"
            ).split()
            rounds = int(copy.output(f"wc -c < /data/{name}/rounds"))
            assert (first, second) == ("ok", "ok")
            assert 0 < rounds <= int(in_second) <= int(in_first) <= rounds + 1
        assert "in use by 2 sandboxes" in refusal(other, "volume", "rm", "data")
        if target.root:
            written, why = outcome(copy.python(FILL, "/data/fill", 128 * MIB))
            assert why in FULL and written < 70 * MIB


def test_a_backup_says_so_if_a_job_has_a_volume(own_host):
    host = own_host
    images.succeed(host, "volume", "create", "data", "--size", "16M")
    with host.running(
        ["run", "--volume", "data:/data", "--", "sh", "-c", "echo a > /data/a; echo; sleep 300"]
    ) as job:
        job.stdout.readline()
        done = images.succeed(host, "backup", "-", text=False)
        assert b"is in use by a job" in done.stderr
    with Host(host.variant) as other:
        restore(other, done.stdout)
        assert other.output("--volume", "data:/data", "--", "cat", "/data/a") == "a\n"
        assert b"warning" not in images.succeed(other, "backup", "-", text=False).stderr
        images.succeed(other, "remove-data", other.data_dir, "--yes")
        assert not other.data_dir.exists()


def test_a_backup_says_so_if_a_volume_gets_a_new_sandbox_while_it_is_read(own_server):
    server = own_server
    server.output("volume", "create", "data", "--size", "128M")
    first = Sandbox.create(server, "--volume", "data:/data")
    first.output("head -c 48M /dev/urandom > /data/noise")
    # It is too deep to copy, so the backup reads it where it lies.
    first.python("import os\nos.chdir('/data')\nfor _ in range(1500): os.mkdir('deep'); os.chdir('deep')")
    first.do("rm")
    with server.host.running(["backup", "-"]) as backup:
        # Only the volume has this much, and the rest is more than the buffers on the way can take.
        assert len(backup.stdout.read(MIB)) == MIB
        Sandbox.create(server, "--volume", "data:/data")
        _, said = backup.communicate()
    assert backup.returncode == 0 and b"had to wait" in said
    assert b"got a new sandbox" in said


def test_a_secret_comes_back_only_with_its_key_which_no_backup_has(own_host):
    host = own_host
    set_secret(host, "KEY", PLAIN_VALUE, HOST)
    key = host.data_dir / "secrets.key"
    done = images.succeed(host, "backup", "-", text=False)
    assert b"secrets.key" in done.stderr

    content = plain_content(done.stdout)
    assert HOST.encode() in content
    for private in (PLAIN_VALUE.encode(), key.read_bytes().strip()):
        as_numbers = ",".join(map(str, private)).encode()
        for spelling in (private, private.hex().encode(), base64.b64encode(private)[:-4], as_numbers):
            assert spelling not in content
    with Host(host.variant) as other:
        restore(other, done.stdout)
        assert "is missing" in other.refusal("--secret", "KEY", "--", "true")
        shutil.copy(key, other.data_dir)
        assert other.output("--secret", "KEY", "--", "printenv", "KEY").startswith("arenite-secret-")
        images.succeed(other, "remove-data", other.data_dir, "--yes")
        assert not other.data_dir.exists()


def events(who: Server) -> list[dict]:
    return who.json("GET", "/arenite/v1/events", page_size=1000)["events"]


def test_events_come_back_and_go_on(own_server):
    create(own_server, "box")
    sh(own_server, "box", "echo before")
    wait_for(lambda: any(event["event"] == "command_ended" for event in events(own_server)))
    before = events(own_server)
    with restored(back_up(own_server.host), own_server.host.variant) as other:
        sh(other, "box", "echo after")
        wait_for(lambda: any("echo after" in event.get("text", "") for event in events(other)))
        after = events(other)
        assert after[: len(before)] == before
        numbers = [event["sequence_number"] for event in after]
        assert numbers == sorted(set(numbers))


def test_df_shows_a_workspaces_volumes_and_its_deletion_takes_volumes_secrets_and_events(own_server):
    server = own_server
    red = Member(server, "red")
    red.output("volume", "create", "data", "--size", "16M")
    red.output("secret", "set", "KEY", "--host", HOST, input=PLAIN_VALUE)
    red.output("create", "box", "--volume", "data:/data", "--secret", "KEY")
    sh(red, "box", "head -c 5M /dev/urandom > /data/noise; sync /data/noise")
    (row,) = [row for row in json.loads(server.output("df", "--json")) if row["kind"] == "volumes"]
    assert (row["workspace"], row["count"]) == ("red", 1) and 5 * MIB <= row["bytes"] < 16 * MIB
    assert "volumes: 1, secrets: 1" in refusal(server, "workspace", "rm", "red")
    assert "box" in json.dumps(events(red))

    server.output("workspace", "rm", "red", "--force")
    assert list(server.host.data_dir.glob("volumes/*")) == []
    heir = Member(server, "red")
    assert (names(heir, "volumes"), names(heir, "secrets"), events(heir)) == ([], [], [])
    assert b"noise" not in plain_content(back_up(server.host))
