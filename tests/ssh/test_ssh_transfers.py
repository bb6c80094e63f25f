"""scp, sftp and rsync."""

import os
import random
from pathlib import Path

import pytest

from harness import Host, need

pytestmark = pytest.mark.one_user


def sample(client: Host) -> Path:
    big = random.Random(0).randbytes(1_500_000)
    folder = client.tree({"p/run é.sh": "echo ran", "p/sub/big": big, "p/none": "", "p/odd\udcff": "x"}) / "p"
    (folder / "run é.sh").chmod(0o750)
    (folder / "empty").mkdir()
    for path in folder.rglob("*"):
        os.utime(path, (1e9, 1e9))
    return folder


def state(folder: Path) -> dict[Path, object]:
    def describe(path: Path) -> object:
        return path.is_dir() or (path.read_bytes(), path.stat().st_mode, path.stat().st_mtime)

    return {path.relative_to(folder): describe(path) for path in folder.rglob("*")}


def assert_scp_round_trip(ssh, *options: str) -> None:
    source, back = sample(ssh.client), ssh.client.folder()
    ssh.output("scp", *options, "-rp", source, f"{ssh.host}:")
    assert ssh.inside("sh ~/p/run*; stat -c %u ~/p/sub/big").split() == ["ran", ssh.inside("id -u").strip()]
    ssh.output("scp", *options, "-rp", f"{ssh.host}:~/p", back)
    assert state(back / "p") == state(source)
    ssh.inside("rm -r ~/p")


def test_scp_copies_a_tree_both_ways(any_ssh):
    assert_scp_round_trip(any_ssh)


@pytest.mark.one_host
def test_scps_older_protocol_uses_the_images_scp(any_ssh):
    assert_scp_round_trip(any_ssh, "-O")


@pytest.mark.parametrize("protocol", ["-s", "-O"])
def test_scp_needs_nothing_in_the_image(bare, protocol):
    assert_scp_round_trip(bare, protocol)
    given, back = bare.client.tree({"a.txt": "a", "b.txt": "b"}), bare.client.folder()
    bare.output("scp", protocol, given / "a.txt", given / "b.txt", f"{bare.host}:/tmp")
    bare.output("scp", protocol, given / "a.txt", f"{bare.host}:/tmp/renamed.txt")
    done = bare.call("scp", protocol, f"{bare.host}:/tmp/missing", f"{bare.host}:/tmp/*.txt", back)
    assert (done.returncode, "no such file" in done.stderr.lower()) == (1, True), done.stderr
    assert {it.name: it.read_text() for it in back.iterdir()} == {
        "a.txt": "a",
        "b.txt": "b",
        "renamed.txt": "a",
    }
    done = bare.call("scp", protocol, given / "a.txt", f"{bare.host}:/etc")
    assert (done.returncode, "permission denied" in done.stderr.lower()) == (1, True), done.stderr
    bare.output("scp", protocol, given / "a.txt", f"root@{bare.host}:/etc")


def test_sftp_has_what_its_client_asks_for(bare):
    folder = bare.client.tree({"half": "first ", "whole": "first second"})
    bare.inside("mkdir ~/many; cd ~/many; seq 250 | xargs touch")
    script = """
        pwd
        mkdir d
        cd d
        put -f half a
        reput whole a
        chmod 640 a
        ln -s a soft
        ln a hard
        put half b
        rename b c
        mkdir gone
        rmdir gone
        put half gone
        rm gone
        get soft fetched
        df .
        ls -l
        ls -1 ../many
    """
    printed = bare.output("sftp", "-b", "-", bare.host, input=script, cwd=folder)
    rows = [line.split() for line in printed.splitlines()]
    assert "Remote working directory: /home/app" in printed and "%Capacity" in printed
    assert [row[:5] for row in rows if row[-1:] == ["hard"] and len(row) == 9] == [
        ["-rw-r-----", "2", "app", "app", "12"]
    ]
    assert sum(line.startswith("../many/") for line in printed.splitlines()) == 250
    assert (folder / "fetched").read_text() == "first second"
    assert bare.inside("cd ~/d; echo *; readlink soft") == "a c hard soft\na\n"


def test_sftp_refuses_a_bad_packet_and_goes_on(ssh):
    def packet(kind: int, number: int, rest: bytes = b"") -> bytes:
        return (5 + len(rest)).to_bytes(4) + bytes([kind]) + number.to_bytes(4) + rest

    requests = packet(1, 3) + packet(17, 1, b"\xff" * 4) + packet(99, 2) + packet(17, 3, b"\0\0\0\1/")
    answers = ssh.output("ssh", "-s", ssh.host, "sftp", input=requests + b"\xff" * 4, text=False)
    seen = []
    while answers:
        end = 4 + int.from_bytes(answers[:4])
        seen.append((answers[4], int.from_bytes(answers[9:13])))
        answers = answers[end:]
    assert seen[1:] == [(101, 5), (101, 8), (105, 15)]
    assert "subsystem request failed" in ssh.call("ssh", "-s", ssh.host, "other").stderr


@pytest.mark.one_host
def test_rsync_copies_a_tree_both_ways(any_ssh):
    source, back = sample(any_ssh.client), any_ssh.client.folder()
    rsync = [need("rsync"), "-a", "-e", f"ssh -F {any_ssh.config}"]
    for paths in ([source, f"{any_ssh.host}:synced"], [f"{any_ssh.host}:synced/p", back]):
        done = any_ssh.client.outside([*rsync, *paths])
        assert (done.returncode, done.stderr) == (0, "")
    assert state(back / "p") == state(source)
