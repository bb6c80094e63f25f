"""What a backup of a running server has, as a server on the restored folder shows it."""

import json
import time
from datetime import datetime

import pytest

from harness import Host, Variant, groups, images, need, projects, sized, variant, wait_for
from harness.backups import CHECK, WRITER, back_up, restore, restored
from harness.basics import IS_ROOT
from harness.cells import Notebook
from harness.disks import FILL, FULL, MIB, Sandbox, outcome, refusal, variant_name
from harness.server import Server
from harness.teams import Member, create, names, sh

ROUNDS = """
import os, tempfile
path = tempfile.gettempdir() + "/rounds"
print(os.path.getsize(path) if os.path.exists(path) else 0)
"""

MAKE_ODD_FILES = """
import os, struct
os.mkdir("odd"); os.chdir("odd")
with open("sparse", "wb") as file:
    file.seek(1 << 30); file.write(b"middle"); file.truncate(1 << 31)
for name in ("first", ".wh.name", "line\\nbreak \\udcff"):
    open(name, "w").write("text")
os.makedirs("closed/inner"); os.link("first", "closed/inner/second"); os.chmod("closed", 0o500)
os.symlink("/etc/passwd", "link"); os.mkfifo("fifo"); os.chmod("first", 0o4750)
os.setxattr(".wh.name", "user.colour", b"red")
os.utime("first", ns=(0, 1234567890123456789))
"""
DESCRIBE = """
import os, sys
for top in sys.argv[1:]:
    for folder, folders, files in sorted(os.walk(top)):
        for path in [folder, *sorted(f"{folder}/{name}" for name in files)]:
            it = os.lstat(path)
            line = [ascii(path), oct(it.st_mode), it.st_uid, it.st_gid, it.st_mtime_ns]
            if os.path.isfile(path) and not os.path.islink(path):
                file = open(path, "rb"); file.seek(it.st_size // 2)
                line += [it.st_size, it.st_nlink, it.st_blocks < 100, file.read(9)]
                line += [(name, os.getxattr(path, name)) for name in os.listxattr(path)]
            print(*line)
"""
GIVE_AWAY = """
import os, struct
os.makedirs("/var/made/owned"); os.chdir("/var/made/owned")
for owner in (0, 1, 999, 1000, 1001, 20000, 65534):
    open(str(owner), "w").close(); os.chown(str(owner), owner, 65534 - owner)
entries = [(1, 6, -1), (2, 4, 7), (4, 0, -1), (16, 4, -1), (32, 0, -1)]
acl = struct.pack("<I", 2) + b"".join(struct.pack("<HHi", *entry) for entry in entries)
os.setxattr("1", "system.posix_acl_access", acl)
"""


def states(server: Server) -> dict[str, str]:
    return {it["name"]: it["state"] for it in json.loads(server.output("ls", "--json"))}


def as_root(box: Sandbox, *argv: str) -> str:
    return box.server.output("exec", "-u", "root", box.name, "--", *argv)


@pytest.mark.one_user
def test_a_backup_under_a_write_load_has_each_sandbox_at_one_moment(fresh_host):
    with Server(fresh_host, "--pool", "0") as server:
        box = Sandbox.create(server)
        box.detach("python3", "-c", WRITER)
        wait_for(lambda: int(box.python(ROUNDS)) > 20, "the writer to begin")
        backups = [back_up(fresh_host, "--files-only") for _ in range(sized(1, 10))]
        so_far = int(box.python(ROUNDS))
        wait_for(lambda: int(box.python(ROUNDS)) > so_far, "the writer to go on")
        box.do("pause")
        for backup in backups:
            with restored(backup, fresh_host.variant) as other:
                assert states(other) == {box.name: "stopped"}
                copy = Sandbox(other, box.name)
                first, in_first, second, in_second = copy.python(CHECK).split()
                assert (first, second) == ("ok", "ok")
                rounds = int(copy.python(ROUNDS))
                assert 20 < rounds <= int(in_second) <= int(in_first) <= rounds + 1
        # The copies had its id, and have come and gone beside it.
        box.do("resume")
        assert server.json("GET", f"/arenite/v1/sandboxes/{box.name}/commands")["commands"]
        box.do("stop", "start")
        assert box.python(CHECK).split()[::2] == ["ok", "ok"]


def test_sandboxes_of_every_state_come_back_with_their_memory_and_settings(own_server):
    server, host = own_server, own_server.host
    books = {
        name: Notebook(Sandbox(server, create(server, name)["name"])) for name in ("running", "suspended")
    }
    for name, book in books.items():
        book.text(f"kept = {name!r}; open('/tmp/note', 'w').write(kept)")
    server.output("snapshot", "create", "running", "saved")
    server.output("suspend", "suspended")
    server.output("create", "paused", "--tag", "team=ml", "--env", "A=b", "--lifetime", "1h")
    server.output("create", "home", "--keep", "home")
    for name in ("paused", "home"):
        sh(server, name, "echo inside > note; echo outside > /tmp/note")
    server.output("pause", "paused")
    fork = server.output("fork", "home").strip()
    server.output("stop", fork)
    for name in ("one", "two"):
        server.output("create", name, "--group", "pair")
    project = projects.repository(host, {"a.txt": "old\n"})
    server.output("create", "patched", "--project", project)
    sh(server, "patched", f"cd {project}; echo new > a.txt")
    (host.data_dir / "arenite.toml").write_text('memory = "1G"\n')
    before, patch = states(server), server.output("diff", "patched")

    backup = back_up(host)
    assert states(server) == before
    assert books["running"].text("kept") == "'running'"
    with restored(backup, host.variant) as other:
        assert other.token == server.token
        for name in ("authority.pem", "authority.key", "arenite.toml"):
            assert (other.host.data_dir / name).read_bytes() == (host.data_dir / name).read_bytes()
        assert states(other) == {**dict.fromkeys(before, "stopped"), "suspended": "suspended"}
        other.output("create", "from-snapshot", "--from", "saved")
        for name, kept in [("running", "running"), ("suspended", "suspended"), ("from-snapshot", "running")]:
            assert Notebook(Sandbox(other, name)).text("kept + open('/tmp/note').read()") == repr(2 * kept)

        old, new = (Sandbox(it, "paused").inspect() for it in (server, other))
        assert (new["id"], new["tags"]) == (old["id"], {"team": "ml"})
        assert datetime.fromisoformat(new["expire_time"]) > datetime.fromisoformat(old["expire_time"])
        assert sh(other, "paused", "cat note /tmp/note; echo $A") == "inside\noutside\nb\n"
        assert sh(other, "home", "cat note /tmp/note") == "inside\noutside\n"
        other.output("stop", "home")
        assert sh(other, "home", "cat note; ls /tmp") == sh(other, fork, "cat note") == "inside\n"
        groups.start_greeter(other, "one")
        assert groups.reached(other, "two", "one") == ["one"]
        assert other.output("diff", "patched") == patch and "+new" in patch


def test_tokens_quotas_and_images_come_back_with_or_without_a_server(own_server):
    server, host = own_server, own_server.host
    member, revoked = Member(server, "red", sandboxes=1), Member(server, "red")
    revoked.revoke()
    create(member, "theirs")
    sh(member, "theirs", "echo red > note")
    images.store(host, "tiny")
    used = member.used()

    assert server.end(9)
    assert "only a server can hold it still" in refusal(server, "backup", host.folder() / "refused")
    server.start()
    assert "only the server's owner" in refusal(member, "backup", host.folder() / "refused")
    assert server.end() == 0
    with restored(back_up(host), host.variant) as other:
        assert images.shell(other.host, "tiny", "id -u app") == "1234\n"
        status, _, _ = other.request("GET", "/arenite/v1/sandboxes", headers=bearing(revoked))
        assert status == 401
        member.server = other
        assert names(member) == ["theirs"] and sh(member, "theirs", "cat note") == "red\n"
        assert member.used() == used
        assert "quota of 1 sandbox" in refusal(member, "create")


def bearing(member: Member) -> dict[str, str]:
    return {"Authorization": f"Bearer {member.token}"}


MOVES = [(Variant.of_caller(), Variant.of_caller())]
if IS_ROOT:
    MOVES = [
        (variant(a), variant(b))
        for a, b in [("native-root", "native-delegated"), ("native-delegated", "native-root")]
    ]


@pytest.mark.parametrize(("source", "target"), MOVES, ids=variant_name)
@pytest.mark.every_host
def test_files_look_the_same_inside_after_a_restore_under_other_ids(source, target):
    with Host(source) as host, Server(host, "--pool", "0") as server:
        box = Sandbox.create(server)
        box.python(MAKE_ODD_FILES)
        as_root(box, "python3", "-c", GIVE_AWAY)
        as_root(box, "sh", "-ec", "mkdir -p /var/made/gone/old /var/made/replaced/old")
        fork = box.fork()
        as_root(
            fork,
            "sh",
            "-ec",
            "rm -r /var/made/gone /var/made/replaced; mkdir /var/made/replaced; touch /var/made/replaced/new",
        )
        looks = ["python3", "-c", DESCRIBE, box.output("pwd").strip() + "/odd", "/var/made"]
        expected = {it.name: as_root(it, *looks) for it in (box, fork)}
        assert "/var/made/gone" not in expected[fork.name] and "system.posix_acl_access" in expected[box.name]
        backup = back_up(host)
    assert len(backup) < MIB
    with restored(backup, target) as other:
        assert {name: as_root(Sandbox(other, name), *looks) for name in expected} == expected


@pytest.mark.parametrize(
    ("source", "target"), [("native-root", "native-user"), ("process-user", "process-root")]
)
def test_a_user_with_one_id_gets_all_files_and_gives_them_back(source, target):
    with Host(variant(source)) as host, Server(host, "--pool", "0") as server:
        Sandbox(server, create(server, "box")["name"]).output("mkdir -m 700 own; echo a > own/note")
        backup = back_up(host)
    with restored(backup, variant(target)) as other:
        assert sh(other, "box", "echo b >> own/note; cat own/note") == "a\nb\n"
        backup = back_up(other.host)
    with restored(backup, variant(source)) as back:
        assert sh(back, "box", "echo c >> own/note; cat own/note") == "a\nb\nc\n"


def test_a_disk_limit_is_still_the_kernels_and_a_renamed_folder_needs_root():
    with Host(variant("native-root")) as host, Server(host, "--pool", "0") as server:
        images.store(host, "tiny", images.busybox_tar(images.folder("old"), images.file("old/note", "text")))
        box = Sandbox.create(server, "--disk", "16M")
        box.output("echo kept > note; ln note twin")
        server.output("create", "moved", "--image", "tiny")
        sh(server, "moved", "mv /old /new")
        backup = back_up(host)
    with restored(backup, host.variant) as other:
        copy = Sandbox(other, box.name)
        assert copy.output("cat twin") == "kept\n" and sh(other, "moved", "cat /new/note") == "text"
        written, why = outcome(copy.python(FILL, "fill", 64 * MIB))
        assert why in FULL and written < 20 * MIB
    with Host(variant("native-user")) as user:
        own = user.file("copy", backup)
        assert "restore as root" in images.refusal(user, "restore", own, "--data-dir", user.data_dir)
        assert list(user.data_dir.iterdir()) == []


def test_docker_gives_and_takes_an_images_volumes_and_leaves_mounted_folders_alone(own_host):
    shared = own_host.tree({"note": "old"})
    with Host(variant("docker-user")) as host, Server(host, "--pool", "0") as server:
        root = host.file("root.tar", images.busybox_tar(images.folder("data")))
        host.engine.import_image(root, "backed-up", ["VOLUME /data"])
        server.output("create", "box", "--image", "backed-up", "--mount", f"{shared}:/root/shared:rw")
        sh(server, "box", "for to in /data /root /; do echo $to > $to/own; chown 7:8 $to/own; done")
        server.output("stop", "box")
        backup = back_up(host)
    (shared / "note").write_text("new")
    with Host(variant("docker-root")) as between:
        restore(between, backup)
        backup = back_up(between)
    with restored(backup, variant("docker-root")) as other:
        for _ in range(2):
            script = "cat /data/own /root/own /own /root/shared/note; stat -c %u:%g /data/own /root/own /own"
            assert sh(other, "box", script) == "/data\n/root\n/\nnew" + 3 * "7:8\n"
            other.output("stop", "box")
        own_id = Sandbox(other, "box").inspect()["id"]
        assert [name for name in other.host.engine.volumes() if own_id in name]
    assert not [name for name in other.host.engine.volumes() if own_id in name]


def test_a_sandbox_that_cannot_be_copied_is_read_where_it_lies(own_server):
    box = Sandbox.create(own_server)
    descend = "import os\nfor _ in range(1500): os.makedirs('deep', exist_ok=True); os.chdir('deep')\n"
    box.python(descend + "open('note', 'w').write('at the bottom')")
    backup = own_server.host.folder() / "backup"
    assert "had to wait" in images.succeed(own_server.host, "backup", backup).stderr
    assert box.output("echo running") == "running\n"
    with restored(backup.read_bytes(), own_server.host.variant) as other:
        assert Sandbox(other, box.name).python(descend + "print(open('note').read())") == "at the bottom\n"


def test_a_backup_says_so_if_it_lacks_files_that_are_held_in_memory(own_host):
    need(IS_ROOT, "root, to make a mount namespace")
    host, layers = own_host, own_host.folder()
    # One overlay cannot hold the upper layer of another.
    script = f"""
        cd {layers}; mkdir lower upper work; mkdir -p {host.data_dir}/sandboxes
        mount -t overlay overlay -o lowerdir=lower,upperdir=upper,workdir=work {host.data_dir}/sandboxes
        cd /; exec "$@"
    """
    wrapper = [need("unshare"), "--mount", "sh", "-ec", script, "sh"]
    with Server(host, "--pool", "0", wrapper=wrapper) as server:
        box = Sandbox.create(server)
        assert box.inspect()["keep"] == "home"
        assert b"has only the home" in images.succeed(host, "backup", "-", text=False).stderr
        box.do("stop")
        assert b"warning" not in images.succeed(host, "backup", "-", text=False).stderr


def test_a_reader_that_stalls_or_hangs_up_holds_up_no_sandbox_and_leaves_nothing(own_server):
    server, host = own_server, own_server.host
    for name in ("first", "second"):
        create(server, name)
        sh(server, name, "head -c 24M /dev/urandom > noise")
    with host.running(["backup", "-"]) as stalled:
        head = stalled.stdout.read(2 * MIB)
        assert sh(server, "first", "echo awake") == "awake\n"
        server.output("rm", "second")
        backup = head + stalled.stdout.read()
        assert stalled.wait() == 0
    with host.running(["backup", "-"]) as abandoned:
        abandoned.stdout.read(2 * MIB)
    wait_for(lambda: not images.staging(host), "the copy to go")
    with restored(backup, host.variant) as other:
        assert names(other) == ["first"] and len(list(other.host.data_dir.glob("sandboxes/*"))) == 1


def test_a_backup_does_not_keep_a_sandbox_from_idling(own_server):
    box = Sandbox.create(own_server, "--idle-timeout", "1s")

    def has_stopped_between_backups() -> bool:
        until = time.monotonic() + 0.2
        while time.monotonic() < until:
            assert own_server.request("GET", "/arenite/v1/backup")[0] == 200
        return own_server.state(box.name) == "stopped"

    wait_for(has_stopped_between_backups, "the idle timeout")
