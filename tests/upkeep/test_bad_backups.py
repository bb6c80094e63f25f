"""A backup that is cut, damaged or crafted is refused, and leaves nothing."""

import signal
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import pytest

from harness import Host, Variant, images, sized, wait_for
from harness.backups import FIRST_LINE, back_up, blocks, plain_content, with_content
from harness.disks import Sandbox
from harness.server import Server


@dataclass
class Sample:
    host: Host
    backup: bytes
    sandbox_id: str
    # A link in the sandbox leads here.
    outside: Path

    def refusal(self, backup: bytes) -> str:
        parent = self.host.folder()
        line = images.refusal(self.host, "restore", "-", "--data-dir", parent / "a/b/c", input=backup)
        assert list(parent.iterdir()) == list(self.outside.iterdir()) == []
        return line

    def restores(self, backup: bytes) -> None:
        images.succeed(self.host, "restore", "-", "--data-dir", self.host.folder(), input=backup)


@pytest.fixture(scope="module")
def sample() -> Iterator[Sample]:
    with Host(Variant.of_caller()) as host:
        outside = host.folder()
        with Server(host, "--pool", "0") as server:
            box = Sandbox.create(server)
            box.output(f"""
                ln -s {outside} a-link; mkdir b-tree; touch b-tree/planted c-file a-name-that-is-long-enough
                head -c 1100k /dev/urandom > noise
                python3 -c "import os; os.setxattr('c-file', 'user.something.else', b'y')"
            """)
            box.snapshot()
            sandbox_id, backup = box.inspect()["id"], back_up(host)
        yield Sample(host, backup, sandbox_id, outside)


def test_a_backup_that_is_cut_anywhere_is_refused(sample):
    ends = [len(FIRST_LINE)]
    for block in blocks(sample.backup)[:-1]:
        ends.append(ends[-1] + len(block))
    for length in [*ends, ends[1] - 1, ends[1] + 3, len(sample.backup) - 1]:
        assert "it is cut short" in sample.refusal(sample.backup[:length])
    for other in (b"", b"arenite", images.tar(images.file("note"))):
        assert "it is not a backup of arenite" in sample.refusal(other)
    sample.restores(sample.backup)


def test_a_backup_that_is_damaged_anywhere_is_refused(sample):
    size = len(sample.backup)
    for at in [len(FIRST_LINE), size - 1, size - 70, *range(100, size, size // sized(3, 100))]:
        damaged = sample.backup[:at] + bytes([sample.backup[at] ^ 1]) + sample.backup[at + 1 :]
        assert "it is damaged" in sample.refusal(damaged)
    first, second, *rest = blocks(sample.backup)
    for changed in ([second, first, *rest], [first, *rest], [first, second, *rest, rest[-1]]):
        assert "it is damaged" in sample.refusal(FIRST_LINE + b"".join(changed))
    assert "newer arenite" in sample.refusal(sample.backup.replace(b"backup 1", b"backup 2", 1))


def test_a_crafted_backup_writes_nothing_outside_its_folder(sample):
    content = plain_content(sample.backup)
    (layer,) = [path.name for path in images.layers(sample.host)]
    climb = f"../../../../../../{sample.outside.name}"
    changes = [
        ("a-name-that-is-long-enough", "../../../../../x", "an entry's name is a path"),
        ("b-tree", "a-link", "file exists"),
        ("c-file", "a-link", "file exists"),
        ("user.something.else", "security.capability", "one of the kernel's"),
        (sample.sandbox_id, "../../../x", "is not an id"),
        (layer, climb, "is not an id"),
        ('"name":"token"', '"name":"../xy"', "out of place"),
        ('"table":"workspaces"', '"table":"sqlite_sch"', "does not fit"),
        ('"place":"home"', '"place":"/etc"', "unknown variant"),
        ('"catalog_version":', '"catalog_versio_":', "missing field"),
    ]
    for old, new, why in changes:
        assert old.encode() in content and len(new) <= len(old), old
        crafted = content.replace(old.encode(), new.ljust(len(old), "x").encode())
        assert why in sample.refusal(with_content(crafted)), old
    assert "ends in the middle" in sample.refusal(with_content(content[: len(content) - 500_000]))
    sample.restores(with_content(content))


def test_a_folder_that_has_anything_is_left_as_it_is(sample):
    host, backup = sample.host, sample.host.file("backup", sample.backup)
    for folder in (host.tree({"note": "mine"}), host.data_dir):
        before = sorted(folder.iterdir()), folder.stat().st_mode
        assert "is not empty" in images.refusal(host, "restore", backup, "--data-dir", folder)
        assert (sorted(folder.iterdir()), folder.stat().st_mode) == before
    missing = host.folder() / "missing"
    assert "no data folder" in images.refusal(host, "backup", host.folder() / "b", "--data-dir", missing)
    assert "is a directory" in images.refusal(host, "restore", host.folder(), "--data-dir", missing)
    assert not missing.exists()


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL], ids=["interrupted", "killed"])
def test_a_restore_that_is_ended_halfway_is_never_taken_for_a_data_folder(sample, number):
    host, folder = sample.host, sample.host.folder()
    with host.running(["restore", "-", "--data-dir", folder], stdin=subprocess.PIPE) as halfway:
        halfway.stdin.write(sample.backup[:-100])
        halfway.stdin.flush()
        wait_for(lambda: list(folder.glob("images/layers/*")), "the restore to begin")
        assert "another restore" in images.refusal(host, "restore", "-", "--data-dir", folder, input=b"")
        halfway.send_signal(number)
        assert halfway.wait() in (128 + number, -number)
        halfway.stderr.read()
    if number == signal.SIGKILL:
        assert "unfinished restore" in images.refusal(host, "serve", "--data-dir", folder)
        (folder / "secrets.key").write_text("the only copy")
        assert "secrets.key" in images.refusal(host, "restore", "-", "--data-dir", folder, input=b"")
        (folder / "secrets.key").unlink()
    else:
        assert list(folder.iterdir()) == []
    images.succeed(host, "restore", "-", "--data-dir", folder, input=sample.backup)
