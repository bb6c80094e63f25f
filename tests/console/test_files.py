"""The Files tab: it keeps its place, and loses no upload."""

import base64
import re
from pathlib import Path

import pytest
from playwright.sync_api import expect

from harness.basics import wait_for

PIXEL = base64.b64decode("R0lGODlhAQABAIAAAAAAAP///yH5BAEAAAAALAAAAAABAAEAAAIBRAA7")


@pytest.fixture
def drop(page):
    """Drops real files and folders on the page, as from a file manager."""
    session = page.context.new_cdp_session(page)

    def each(*paths: Path) -> None:
        data = {"items": [], "files": [str(path) for path in paths], "dragOperationsMask": 1}
        for step in ("dragEnter", "dragOver", "drop"):
            session.send("Input.dispatchDragEvent", {"type": step, "x": 300, "y": 400, "data": data})

    yield each
    session.detach()


def made(folder: Path, files: dict[str, str]) -> list[Path]:
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return [folder / name for name in files]


def entry(page, name: str):
    return page.get_by_role("button", name=name, exact=True)


def delete(page, press, name: str) -> None:
    page.get_by_role("row").filter(has=entry(page, name)).get_by_role("button", name="Delete").click()
    press("Delete")
    expect(entry(page, name)).to_have_count(0)


def test_files_are_uploaded_previewed_downloaded_and_deleted(page, visit, press, box, sh, statuses):
    statuses.update({412, 416})
    sh("seq 500000 > long; touch empty")
    visit(f"sandboxes/{box}/files")
    preview = page.get_by_role("region", name="Preview")
    press("long")
    expect(preview).to_contain_text("The first 128 KiB of 3.2 MiB")
    press("empty")
    expect(preview).to_contain_text("This file is empty")

    press("New folder")
    page.get_by_label("Name").fill("a #1?")
    press("Create")
    expect(page.get_by_role("dialog")).to_have_count(0)
    press("a #1?")
    expect(page.get_by_text("This folder is empty")).to_be_visible()

    def upload(content: bytes) -> None:
        with page.expect_file_chooser() as chooser:
            press("Upload")
        chooser.value.set_files({"name": "dot.gif", "mimeType": "image/gif", "buffer": content})

    upload(b"\0old")
    press("dot.gif")
    expect(preview).to_contain_text("a binary file of 4 B")
    upload(PIXEL)
    press("Replace")
    expect(page.get_by_role("cell", name=f"{len(PIXEL)} B")).to_be_visible()
    press("dot.gif")
    expect(preview.get_by_role("img")).to_have_js_property("naturalWidth", 1)
    with page.expect_download() as download:
        preview.get_by_role("button", name="Download").click()
    assert (download.value.suggested_filename, download.value.path().read_bytes()) == ("dot.gif", PIXEL)

    press("Up")
    page.get_by_role("row", name="a #1?").get_by_role("button", name="Delete").click()
    press("Delete")
    expect(page.get_by_role("button", name="a #1?")).to_have_count(0)
    assert sh("ls").split() == ["empty", "long"]


def test_replacing_any_file_is_asked_about_and_the_rest_go_on(
    page, announced, visit, press, box, sh, drop, tmp_path, statuses
):
    statuses.add(412)
    sh("seq -f file-%04g 1200 | xargs touch; for name in zy zz; do echo old > $name; done")
    visit(f"sandboxes/{box}/files")
    expect(page.get_by_text("1,202 items")).to_be_visible()
    # The list cannot know of this one. It is large, so the server is asked first.
    sh("echo old > late")
    drop(*made(tmp_path, {"zy": "new\n", "zz": "new\n", "late": "new\n" * 300_000, "after": "new\n"}))
    for name, answer in [("zy", "Skip"), ("zz", "Replace"), ("late", "Skip")]:
        page.get_by_role("dialog", name=f"Replace {name}?").get_by_role("button", name=answer).click()
    announced("Uploaded 2 files, skipped 2")
    assert sh("cat zy zz late after").split() == ["old", "new", "old", "new"]

    drop(tmp_path / "zy", tmp_path / "late")
    page.get_by_label("Do the same for the other files").check()
    press("Replace")
    expect(page.get_by_text("Uploading")).to_have_count(0)
    assert sh("cat zy late | uniq -c").split() == ["300001", "new"]


def test_a_drop_during_an_upload_waits_its_turn_in_any_view(page, announced, visit, box, sh, drop, tmp_path):
    held = []
    page.route(re.compile("first"), lambda route: held.append(route))
    first, second = made(tmp_path, {"first": "1", "second": "2"})
    visit(f"sandboxes/{box}/files")
    expect(page.get_by_text("This folder is empty")).to_be_visible()
    drop(first)
    expect(page.get_by_text("Uploading 1 of 1")).to_be_visible()
    drop(second)
    page.get_by_role("link", name="Images").click()
    wait_for(lambda: page.title() and held)
    held[0].continue_()
    announced("Uploaded 2 files")
    assert sh("cat first second") == "12"


def test_a_folder_is_uploaded_whole(page, visit, box, sh, drop, tmp_path):
    # The browser lists a folder 100 entries at a time.
    files = {"app/a 100%.txt": "a", "app/.hidden/b": "b", **{f"app/many/{n}": "" for n in range(101)}}
    made(tmp_path, {**files, "picked/in/c": "c"})
    (tmp_path / "app/empty").mkdir()
    visit(f"sandboxes/{box}/files")
    expect(page.get_by_text("This folder is empty")).to_be_visible()
    drop(tmp_path / "app")
    expect(entry(page, "app")).to_be_visible()
    assert set(sh("find app -type f -o -empty").splitlines()) == {*files, "app/empty"}

    page.locator("input[webkitdirectory]").set_input_files(tmp_path / "picked")
    expect(entry(page, "picked")).to_be_visible()
    assert sh("cat picked/in/c app/a* app/.hidden/b") == "cab"


def test_a_failed_upload_is_named_and_can_be_tried_again(
    page, visit, press, box, sh, drop, tmp_path, statuses
):
    statuses.add(403)
    made(tmp_path, {"locked/a": "a", "b": "b"})
    sh("mkdir -m 555 locked")
    visit(f"sandboxes/{box}/files")
    expect(entry(page, "locked")).to_be_visible()
    drop(tmp_path / "locked", tmp_path / "b")
    expect(page.get_by_role("alert")).to_contain_text(re.compile("1 upload failed.*a: .*denied"))
    sh("chmod 755 locked")
    press("Try again")
    wait_for(lambda: page.title() and sh("cat locked/a b || true") == "ab")


def test_names_that_are_not_utf8_are_told_apart_opened_and_deleted(page, visit, press, server, box, sh):
    sh(r"""mkdir "$(printf 'd\377')" """)
    sh(r"""cd d*; for end in '\376' '\377' %%FF; do echo "is $end" > "$(printf "f$end")"; done""")
    visit(f"sandboxes/{box}/files")
    press(r"d\xFF", r"f\xFE")
    expect(page.locator(".preview-text")).to_contain_text("is")
    delete(page, press, r"f\xFF")
    delete(page, press, "f%FF")
    assert sh("ls -b d*") == "f\\376\n"

    files = f"/arenite/v1/sandboxes/{box}/files"
    for path in ("/tmp/%2F", "/tmp/%2E", "/tmp/%00", "/tmp/%", "/tmp/%é"):
        status, _, answer = server.request("POST", f"{files}:remove", {"path": path}, encoded="true")
        assert (status, b"in an encoded path" in answer) == (400, True)


def test_the_place_outlasts_a_delete_a_reload_and_another_tab(page, visit, press, box, sh, statuses):
    statuses.add(404)
    sh("mkdir many; cd many; seq -f file-%04g 5000 | xargs touch; echo chosen > file-4003")
    visit(f"sandboxes/{box}/files")
    press("many")
    expect(page.get_by_text("5,000 items")).to_be_visible()
    assert page.get_by_role("row").count() < 100
    page.locator(".scroll").evaluate("list => { list.scrollTop = list.scrollHeight * 0.8 }")
    press("file-4003")
    top = entry(page, "file-4003").bounding_box()["y"]

    def assert_in_place() -> None:
        expect(page.get_by_text("4,999 items")).to_be_visible()
        expect(page.get_by_role("region", name="Preview")).to_contain_text("chosen")
        assert entry(page, "file-4003").bounding_box()["y"] == top

    delete(page, press, "file-4004")
    assert_in_place()
    page.reload()
    assert_in_place()
    page.get_by_role("link", name="Network").click()
    expect(page.get_by_text("Outbound policy")).to_be_visible()
    page.get_by_role("link", name="Files").click()
    assert_in_place()
    page.get_by_label("Filter").fill("0777")
    expect(page.locator(".entry")).to_have_text(["file-0777"])

    sh("mv many gone")
    page.reload()
    expect(entry(page, "gone")).to_be_visible()


def test_long_names_show_their_ends(page, visit, box, sh):
    sh(f"for end in 01 02; do touch {'checkpoint-' * 12}$end; done")
    visit(f"sandboxes/{box}/files")
    for end in ("01", "02"):
        expect(page.get_by_text(re.compile(f"^[a-z-]*{end}$")).last).to_be_in_viewport(ratio=1)
