"""Takes and restores backups, and opens them up."""

import contextlib
import hashlib
import subprocess
from collections.abc import Iterator

from .basics import need
from .host import Host, Variant
from .images import compress, succeed
from .server import Server

FIRST_LINE = b"arenite backup 1\n"

# Each round goes to a database with a journal, to one with a mapped log, and to a file outside the home.
WRITER = """
import os, sqlite3, tempfile
databases = [sqlite3.connect(name, isolation_level=None) for name in ("journal.db", "wal.db")]
databases[1].execute("PRAGMA journal_mode = WAL")
for db in databases:
    db.executescript("PRAGMA synchronous = OFF; CREATE TABLE t (n, data); CREATE INDEX i ON t (data)")
with open(tempfile.gettempdir() + "/rounds", "wb", 0) as rounds:
    for n in range(1, 10**6):
        for db in databases:
            db.execute("BEGIN")
            db.execute("DELETE FROM t WHERE n = ?", [n - 300])
            db.executemany("INSERT INTO t VALUES (?, ?)", [(n, os.urandom(500)) for _ in range(5)])
            db.execute("COMMIT")
        rounds.write(b".")
"""
CHECK = """
import sqlite3
for name in ("journal.db", "wal.db"):
    db = sqlite3.connect(name)
    print(*db.execute("PRAGMA integrity_check").fetchone(), *db.execute("SELECT max(n) FROM t").fetchone())
"""


def back_up(host: Host, *options: str) -> bytes:
    file = host.folder() / "arenite.backup"
    succeed(host, "backup", file, *options)
    assert file.stat().st_mode & 0o777 == 0o600
    return file.read_bytes()


def restore(host: Host, backup: bytes) -> None:
    """Into the host's data folder."""
    succeed(host, "restore", host.file("copy.backup", backup), "--data-dir", host.data_dir)


@contextlib.contextmanager
def restored(backup: bytes, kind: Variant) -> Iterator[Server]:
    """A server of a new user, on what the backup has."""
    with Host(kind) as host:
        restore(host, backup)
        with Server(host, "--pool", "0") as server:
            yield server


def blocks(backup: bytes) -> list[bytes]:
    found, at = [], len(FIRST_LINE)
    while at < len(backup):
        end = at + 5 + int.from_bytes(backup[at + 1 : at + 5], "little") + 64
        found.append(backup[at:end])
        at = end
    return found


def plain_content(backup: bytes) -> bytes:
    compressed = b"".join(block[5:-64] for block in blocks(backup)[:-1])
    return subprocess.check_output([need("zstd"), "-dq"], input=compressed)


def with_content(content: bytes) -> bytes:
    """A backup whose checksums are right, whatever it says."""
    pieces = [content[at : at + (1 << 20)] for at in range(0, len(content), 1 << 20)]
    backup, digest = FIRST_LINE, b""
    for kind, body in [*((b"D", compress(piece, "zstd")) for piece in pieces), (b"E", b"{}")]:
        block = kind + len(body).to_bytes(4, "little") + body
        digest = hashlib.sha256(digest + block).hexdigest().encode()
        backup += block + digest
    return backup
