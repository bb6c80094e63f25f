"""The server does not hold what passes through it, in either direction."""

import contextlib
import sys
from pathlib import Path

from harness import sized
from harness.box import HOME, Box

SIZE, BOUND = sized(256 << 20, 1 << 30), 64 << 20

COUNT_OUTPUT = """
import sys
from databricks.sdk import WorkspaceClient
api = WorkspaceClient().sandbox
process = api.execute_command(sys.argv[1], "head", args=["-c", sys.argv[2], "/dev/zero"], text=False)
print(sum(map(len, iter(process.stdout.read1, b""))), process.wait())
"""


@contextlib.contextmanager
def within_bound(server):
    # This resets the peak to what the server holds now.
    Path(f"/proc/{server.process.pid}/clear_refs").write_text("5")
    before = server.peak_memory()
    yield
    assert server.peak_memory() - before < BOUND


def test_an_upload_and_a_download_are_streamed(own_server):
    box, source = Box.create(own_server.client().sandbox), own_server.host.folder() / "sparse"
    with source.open("wb") as file:
        file.truncate(SIZE)
    with within_bound(own_server), source.open("rb") as file:
        box.api.upload_file(box.name, file, f"{HOME}/big")
    with within_bound(own_server), box.api.download_file(box.name, f"{HOME}/big").contents as contents:
        assert sum(map(len, iter(lambda: contents.read(1 << 20), b""))) == SIZE


def test_output_is_streamed(own_server):
    box = Box.create(own_server.client().sandbox)
    with within_bound(own_server):
        done = own_server.host.outside(
            [sys.executable, "-c", COUNT_OUTPUT, box.name, str(SIZE)], own_server.env
        )
    assert done.stdout == f"{SIZE} 0\n", done.stderr
