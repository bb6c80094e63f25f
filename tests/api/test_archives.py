"""A folder as one tar stream, each way."""

import gzip
import http.client
import io
import random
import tarfile

import pytest

from harness.images import MTIME, entry, file, folder, hard_link, symlink, tar
from harness.teams import error

LONG = "long-" * 30
BIG = random.Random(0).randbytes(700_000)


def read(server, box: str, path: str, **query: str) -> tarfile.TarFile:
    status, _, content = server.request("GET", f"{box}/archive", path=path, **query)
    assert status == 200, content
    return tarfile.open(fileobj=io.BytesIO(content))


@pytest.mark.parametrize("format", [tarfile.PAX_FORMAT, tarfile.GNU_FORMAT], ids=["pax", "gnu"])
def test_what_tarfile_writes_comes_back_for_it_to_read(server, box, shell, format):
    entries = [folder("./"), folder("./empty"), file(f"{LONG}/é\n", "text", mode=0o4751), file("big", BIG)]
    entries += [file("odd\udcff"), symlink("soft", f"{LONG}/é\n"), hard_link("hard", "./big")]
    packed = gzip.compress(tar(*entries, format=format), 1)
    for _ in range(2):
        sent = server.request(
            "PUT", f"{box}/archive", packed, {"Content-Encoding": "gzip"}, path="/tmp/new/d"
        )
        assert sent[0] == 200, sent
    assert shell("cd /tmp/new/d; cat soft; stat -c ' %h %U' hard") == "text 2 sandbox-agent\n"
    with read(server, box, "/tmp/new/d") as archive:
        found = {member.name: member for member in archive}
        assert found.keys() == {".", "empty", LONG, f"{LONG}/é\n", "big", "odd\udcff", "soft", "hard"}
        assert (found[f"{LONG}/é\n"].mode, found["big"].mtime) == (0o751, MTIME)
        assert found["soft"].linkname == f"{LONG}/é\n" and archive.extractfile("hard").read() == BIG


def test_a_second_copy_replaces_what_differs(server, box, shell):
    def send(*entries) -> None:
        server.json("PUT", f"{box}/archive", tar(*entries), path="/tmp/d")

    send(file("same", "a"), file("other", "a"), file("linked", "a"))
    shell("ln /tmp/d/linked /tmp/kept")
    send(file("same", "a", mode=0o600), file("other", "b"), file("linked", "a", mode=0o600))
    assert shell("cd /tmp/d; cat same other; stat -c %a same linked ../kept") == "ab600\n600\n644\n"


@pytest.mark.parametrize(
    ("body", "words"),
    [
        (tar(file("../out")), "leaves the folder"),
        (tar(file("/tmp/out")), "leaves the folder"),
        (tar(hard_link("a", "../out")), "leaves the folder"),
        (tar(entry("a", tarfile.FIFOTYPE)), "not a plain file"),
        (tar(file("a", pax_headers={"comment": "x" * (1 << 20)})), "over 1 MiB"),
        (tar(file("small", "x" * 2000))[:1500], "cut short"),
        (tar(file("big", BIG))[:600_000], "cut short"),
        (b"", "cut short"),
        (b"text" * 200, "not an uncompressed tar"),
    ],
    ids=range(9),
)
def test_a_bad_archive_is_refused_and_leaves_no_part_of_a_file(server, box, shell, body, words):
    code, message = error(server, "PUT", f"{box}/archive", body, path="/tmp/d")
    assert (code, words in message) == ("INVALID_PARAMETER_VALUE", True), message
    assert shell("find /tmp ! -type d") == ""


def test_a_failure_names_its_file(server, box, shell):
    shell("mkdir -p /tmp/d/closed; chmod 555 /tmp/d/closed")
    body = tar(file("first"), file("closed/a"), file("big", BIG))
    denied = ("PERMISSION_DENIED", 'cannot write "/tmp/d/closed/a": permission denied')
    assert error(server, "PUT", f"{box}/archive", body, path="/tmp/d") == denied
    assert shell("ls /tmp/d") == "closed\nfirst\n"
    assert error(server, "GET", f"{box}/archive", path="/tmp/none")[0] == "NOT_FOUND"
    assert "not a directory" in error(server, "GET", f"{box}/archive", path="/tmp/d/first")[1]


def test_an_unreadable_entry_breaks_the_stream_unless_it_may_be_skipped(server, box, shell):
    shell("mkdir /tmp/d; cd /tmp/d; touch open closed; chmod 0 closed; mkfifo fifo")
    with pytest.raises(http.client.IncompleteRead):
        read(server, box, "/tmp/d")
    with read(server, box, "/tmp/d", skip_unreadable="true") as archive:
        records = [member.pax_headers for member in archive if "ARENITE.skipped" in member.pax_headers]
        assert set(archive.getnames()) == {".", "open"}
    assert {it["ARENITE.skipped"]: it.get("ARENITE.errno") for it in records} == {
        "closed": "13",
        "fifo": None,
    }
