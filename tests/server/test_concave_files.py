"""Concave's `files`: small ones as JSON, and streamed transfers."""

import base64
import contextlib
import json
import os
import socket
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import concave
import pytest

from harness import Host, Variant, need, wait_for
from harness.concave_sdk import HOME, SANDBOXES, output, raises_exactly

MIB = 1 << 20
BOUNDARY = b"concave-boundary"
MULTIPART = {"Content-Type": f"multipart/form-data; boundary={BOUNDARY.decode()}"}
LAST = b"\r\n--" + BOUNDARY + b"--\r\n"

FILL_THE_DISK = """
import concave
with concave.sandbox(internet_access=False) as sbx:
    sbx.files.write("/home/user/a", "old")
    open("big", "wb").truncate(40 << 20)
    def attempt(call, *args):
        try:
            call(*args, overwrite=True)
        except concave.SandboxError as error:
            print(type(error).__name__, sbx.files.read("/home/user/a"), *sbx.execute("ls -A").stdout.split())
    attempt(sbx.files.upload, "big", "/home/user/a")
    sbx.execute("cat /dev/zero > filler")
    attempt(sbx.files.write, "/home/user/a", "x" * (3 << 20))
    sbx.execute("rm filler")
    print(sbx.files.write("/home/user/b", "x" * (3 << 20)))
"""


def first(name: str = "file") -> bytes:
    return b"--%s\r\nContent-Disposition: form-data; name=%s\r\n\r\n" % (BOUNDARY, json.dumps(name).encode())


@pytest.fixture
def local(tmp_path) -> Path:
    path = tmp_path / "local"
    path.write_text("new")
    return path


@pytest.fixture(params=["write", "upload"])
def put(request, sbx, local):
    """Stores `new`, by each of the two routes."""
    if request.param == "write":
        return lambda path, **options: sbx.files.write(path, "new", **options)
    return lambda path, **options: sbx.files.upload(str(local), path, **options)


@pytest.fixture(params=["read", "download"])
def get(request, sbx, tmp_path):
    """Fetches text, by each of the two routes."""

    def download(path: str) -> str:
        assert sbx.files.download(path, str(tmp_path / "fetched"), overwrite=True)
        return (tmp_path / "fetched").read_text()

    return sbx.files.read if request.param == "read" else download


def test_text_comes_back_as_it_went(sbx):
    every_byte = bytes(range(256)).decode("latin-1")
    for text, encoding in [("", "utf-8"), ("\n", "utf-8"), ("é\r\n😀", "utf-16"), (every_byte, "latin-1")]:
        assert sbx.files.write("/tmp/a", text, overwrite=True, encoding=encoding) is True
        assert sbx.files.read("/tmp/a", encoding=encoding) == text
        assert output(sbx, "base64 -w0 /tmp/a") == base64.b64encode(text.encode(encoding)).decode()


def test_read_and_write_take_4_mib_and_no_more(sdk, sbx):
    text = "x" * (4 * MIB)
    assert sbx.files.write("/tmp/a", text) and sbx.files.read("/tmp/a") == text
    output(sbx, "printf x >> /tmp/a; truncate -s 1T /tmp/sparse")
    for path in ("/tmp/a", "/tmp/sparse"):
        with raises_exactly(concave.SandboxValidationError, path):
            sbx.files.read(path)
    assert sdk.raw("POST", f"/{sbx.id}/read_file", {"path": "/tmp/a"})[0] == 413
    body = {"path": "/tmp/b", "content": base64.b64encode(bytes(4 * MIB + 1)).decode()}
    assert sdk.raw("POST", f"/{sbx.id}/write_file", body)[0] == 413
    output(sbx, "test ! -e /tmp/b")


def test_a_new_file_and_its_folders_belong_to_the_user(sbx, put):
    assert put(f"{HOME}/p/q/r.txt") is True
    assert output(sbx, "stat -c '%U %a' p p/q p/q/r.txt") == "user 755\nuser 755\nuser 644\n"
    assert output(sbx, "cat p/q/r.txt; touch p/q/s && rm -r p") == "new"


def test_a_file_is_replaced_only_when_asked_and_keeps_its_mode_and_links(sbx, put):
    output(sbx, "echo older > a; chmod 750 a; ln -s a link")
    with raises_exactly(concave.SandboxFileExistsError, f"{HOME}/a"):
        put(f"{HOME}/a")
    assert output(sbx, "cat a") == "older\n"
    assert put(f"{HOME}/link", overwrite=True)
    assert output(sbx, "stat -c %a a; readlink link; cat a") == "750\na\nnew"


def test_overwrite_is_off_unless_it_is_sent(sdk, sbx):
    output(sbx, "touch /tmp/a")
    for status, answer in (
        sdk.raw("POST", f"/{sbx.id}/write_file", {"path": "/tmp/a", "content": ""}),
        sdk.raw("PUT", f"/{sbx.id}/files", first() + LAST, MULTIPART, path="/tmp/a"),
    ):
        assert (status, answer["error_code"]) == (409, "FILE_EXISTS")


def test_of_several_writers_of_a_new_file_one_wins(sbx, put):
    with ThreadPoolExecutor(8) as pool:
        calls = [pool.submit(put, "/tmp/a") for _ in range(8)]
    assert [type(call.exception()) for call in calls].count(concave.SandboxFileExistsError) == 7


def test_a_path_is_decoded_once_and_is_no_shell_source(sbx, put, get):
    names = ["a b+c", "%41%2F", "é&?#=;", "$(id)'\"*\\", "-rf", "line\nbreak"]
    for name in names:
        put(f"{HOME}/{name}")
        assert get(f"{HOME}/{name}") == "new"
    assert sorted(output(sbx, r"printf '%s/' *").split("/")[:-1]) == sorted(names)


def test_each_failure_to_store_has_its_exception(sbx, put):
    output(sbx, "mkdir folder closed; chmod 500 closed; touch file")
    for path in ("/etc/passwd", "/usr/new", f"{HOME}/closed/a"):
        with raises_exactly(concave.SandboxPermissionDeniedError, path):
            put(path, overwrite=True)
    for path in (f"{HOME}/folder", f"{HOME}/file/below", f"{HOME}/{'x' * 300}", "/tmp/a\0b", "/"):
        with raises_exactly(concave.SandboxFileError):
            put(path, overwrite=True)


def test_each_failure_to_fetch_has_its_exception_and_none_blocks(sbx, get):
    output(sbx, "mkfifo pipe; ln -s nowhere dangling; ln -s loop loop; touch closed; chmod 0 closed")
    for name in ("absent", "absent/below", "dangling"):
        with raises_exactly(concave.SandboxFileNotFoundError, name):
            get(f"{HOME}/{name}")
    with raises_exactly(concave.SandboxPermissionDeniedError, "closed"):
        get(f"{HOME}/closed")
    for path in (HOME, f"{HOME}/pipe", f"{HOME}/loop", "/dev/zero"):
        with raises_exactly(concave.SandboxFileError, path):
            get(path)


def test_paths_are_those_of_the_sandbox(sbx, get, local):
    output(sbx, f"ln -s {local} link")
    for path in (str(local), f"/../..{local}", f"{HOME}/link"):
        with raises_exactly(concave.SandboxFileNotFoundError):
            get(path)
    assert get("/proc/version") == output(sbx, "cat /proc/version")


@pytest.mark.parametrize("size", [0, 64 << 10, 64 * MIB + 1])
def test_a_transfer_is_streamed_whole_with_progress_and_checksums(own_sdk, local, tmp_path, size):
    sbx, content, sent, received = own_sdk.create(), os.urandom(size), [0], [0]
    local.write_bytes(content)
    before = own_sdk.server.peak_memory()
    assert sbx.files.upload(str(local), f"{HOME}/a", progress=sent.append, verify_checksum=True)
    assert sbx.files.download(
        f"{HOME}/a", str(tmp_path / "b"), progress=received.append, verify_checksum=True
    )
    assert ((tmp_path / "b").read_bytes() == content, sent[-1], received[-1]) == (True, size, size)
    assert own_sdk.server.peak_memory() - before < 32 * MIB


def test_a_refused_large_upload_still_gets_its_answer(sbx, local):
    local.write_bytes(bytes(32 * MIB))
    output(sbx, "touch a")
    with raises_exactly(concave.SandboxFileExistsError):
        sbx.files.upload(str(local), f"{HOME}/a")


def test_content_may_contain_the_boundary_that_the_sdk_always_uses(sbx, local):
    for content in (
        b"a" + LAST + b"b",
        b"a" + LAST,
        LAST * 2,
        b"a\r\n" + first() + b"b",
        first() + b"a whole request" + LAST,
        b"a\r\n",
        bytes(MIB - 5) + LAST + bytes(MIB) + LAST[:-3],
    ):
        local.write_bytes(content)
        assert sbx.files.upload(str(local), "/tmp/a", overwrite=True)
        assert (sbx.files.read("/tmp/a").encode() == content) is True, content[-100:]


def test_the_name_of_the_local_file_does_not_matter(sbx, local):
    odd = local.rename(local.with_name('a"; name="b é'))
    assert sbx.files.upload(str(odd), "/tmp/a") and sbx.files.read("/tmp/a") == "new"


@pytest.mark.parametrize(
    "parts", [["file=@{}"], ["note=a", "file=@{}"], ["file=@{}", "note=a"]], ids=" ".join
)
def test_curl_uploads_a_form(server, sbx, local, parts):
    local.write_bytes(b"line\r\n" * 400_000)
    form = [word for part in parts for word in ("-F", part.format(local))]
    url = f"{server.url}{SANDBOXES}/{sbx.id}/files?path=/tmp/a"
    curl = [need("curl"), "-sS", "-X", "PUT", "-H", f"Authorization: Bearer {server.token}", *form, url]
    assert json.loads(server.host.outside(curl).stdout)["success"] is True
    assert (sbx.files.read("/tmp/a").encode() == local.read_bytes()) is True


def test_an_upload_that_is_cut_off_leaves_the_old_file(sdk, sbx):
    output(sbx, "printf old > a")
    route, query = f"/{sbx.id}/files", f"path={HOME}/a&overwrite=true"
    status, answer = sdk.raw("PUT", f"{route}?{query}", first() + b"no last boundary", MULTIPART)
    assert (status, "closing boundary" in answer["error"]) == (400, True), answer
    for sent in (first() + bytes(MIB), first() + bytes(MIB) + LAST):
        with contextlib.closing(sdk.server.connection()) as connection:
            headers = {**MULTIPART, "Authorization": f"Bearer {sdk.server.token}", "Content-Length": 9 * MIB}
            connection.request("PUT", f"{SANDBOXES}{route}?{query}", sent, headers)
            assert sbx.files.read(f"{HOME}/a") == "old"
            connection.sock.shutdown(socket.SHUT_WR)
            assert b" 200 " not in connection.sock.recv(20)
    wait_for(lambda: output(sbx, "ls -A") == "a\n")
    assert sbx.files.read(f"{HOME}/a") == "old"


def test_an_upload_must_be_a_form_with_a_part_named_file(sdk, sbx):
    def upload(body: bytes, headers: dict) -> tuple[int, str]:
        status, answer = sdk.raw("PUT", f"/{sbx.id}/files", body, headers, path=f"{HOME}/a")
        return status, answer.get("error", "")

    for kind in ("application/octet-stream", "multipart/form-data"):
        status, message = upload(first() + b"a" + LAST, {"Content-Type": kind})
        assert (status, "multipart/form-data" in message) == (415, True), message
    for body, words in [(first("other") + b"a" + LAST, "file"), (b"", "body"), (b"x" * MIB, "body")]:
        status, message = upload(body, MULTIPART)
        assert (status, words in message) == (400, True), message
    assert output(sbx, "ls -A") == ""
    assert upload(
        first() + LAST, {"Content-Type": 'Multipart/Form-Data; a=b; boundary="concave-boundary"'}
    ) == (
        200,
        "",
    )


def test_a_full_disk_is_insufficient_storage_and_spoils_nothing():
    with Host(Variant.of_caller()) as host:
        mounts = [f"mount -t tmpfs -o size=32m,mode=700 tmpfs {host.data_dir}"]
        program = [sys.executable, "-c", FILL_THE_DISK]
        done = host.call(["serve", "--data-dir", host.data_dir, "--", *program], mounts=mounts)
    refused = "SandboxInsufficientStorageError old a"
    assert (done.returncode, done.stdout) == (0, f"{refused}\n{refused} filler\nTrue\n"), done.stderr
