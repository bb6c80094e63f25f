"""The tabs of one sandbox."""

import base64
import re

import pytest
from playwright.sync_api import expect

from harness.basics import need, wait_for

PIXEL = base64.b64decode("R0lGODlhAQABAIAAAAAAAP///yH5BAEAAAAALAAAAAABAAEAAAIBRAA7")


@pytest.fixture
def sh(server, box):
    return lambda script: server.output("exec", box, "--", "sh", "-c", f"cd; {script}")


@pytest.fixture
def screen(page, visit, press, box):
    """A shell that is ready for keys."""
    visit(f"sandboxes/{box}/terminal")
    press("Open a shell")
    screen = page.get_by_role("group", name="Screen")
    expect(screen).to_contain_text(re.compile(r"[$#]"))
    return screen


def test_cpu_and_memory_are_plotted(page, visit, server, box):
    need(server.json("GET", f"/arenite/v1/sandboxes/{box}/usage")["memory_bytes"] is not None, "a cgroup")
    visit(f"sandboxes/{box}")
    for name in ("CPU", "Memory"):
        figure = page.get_by_role("figure", name=name)
        expect(figure.locator("strong")).to_contain_text(re.compile(r"\d"))
        expect(figure.locator(".curve")).to_have_attribute("d", re.compile(r"^M[\d. ]+[Lh]"))


def test_output_is_live_and_a_command_can_be_killed(page, visit, press, box, sh):
    sh(r"printf '\033[31mred\033[0m 1%%\rred 100%%\n'; mkfifo gate")
    visit(f"sandboxes/{box}/commands")
    output, detail = page.get_by_role("log"), page.get_by_role("region", name="Command")
    expect(output).to_have_text("red 100%", use_inner_text=True)

    page.get_by_label("Shell command").fill("echo first; cat ~/gate >&2; sleep infinity")
    press("Run")
    expect(output).to_have_text("first", use_inner_text=True)
    sh("echo second > gate")
    expect(output.locator(".stderr")).to_have_text("second")
    press("Kill")
    expect(detail.locator(".badge")).to_have_text("killed")


def test_a_flood_of_output_keeps_its_end(page, visit, box, sh):
    sh("seq 300000")
    visit(f"sandboxes/{box}/commands")
    expect(page.get_by_role("log")).to_contain_text("299999\n300000")
    expect(page.get_by_text("Earlier output is not shown")).to_be_visible()
    assert len(page.get_by_role("log").inner_text()) < 300_000


def test_streams_out_of_view_are_closed(page, visit, server, box):
    """With six left open, the browser would make no further request."""
    for number in range(8):
        server.output("exec", "-d", box, "--", "sh", "-c", f"echo out-{number}; sleep infinity")
    visit(f"sandboxes/{box}/commands")
    for number in range(8):
        page.get_by_role("button", name=f"out-{number}").click()
        expect(page.get_by_role("log")).to_contain_text(f"out-{number}")


def test_vim_and_top_work(page, screen, sh):
    need("vim")
    need("top")
    page.keyboard.type("vim -u NONE -N ~/poem\n")
    expect(screen).to_contain_text("[New")
    page.keyboard.type("iroses é")
    page.keyboard.press("ArrowLeft")
    page.keyboard.type("and ")
    page.keyboard.press("Escape")
    page.keyboard.type(":wq\n")
    wait_for(lambda: sh("cat poem || true") == "roses and é\n")
    expect(screen).to_contain_text("NONE -N")

    page.keyboard.type("top; echo $((6 * 7))-done\n")
    expect(screen).to_contain_text("%CPU")
    page.keyboard.type("q")
    expect(screen).to_contain_text("42-done")


def test_the_terminal_resizes_scrolls_survives_a_reload_and_lets_the_keyboard_go(page, screen):
    rows = screen.locator(".line")
    before = rows.count()
    page.set_viewport_size({"width": 1000, "height": 900})
    expect(rows).not_to_have_count(before)
    page.keyboard.type("seq -f line-%g. 60; echo rows $(stty size); cat\n")
    expect(screen).to_contain_text(f"rows {rows.count()} ")
    expect(screen).not_to_contain_text("line-1.")
    page.keyboard.press("Shift+PageUp")
    expect(screen).to_contain_text("line-1.")
    page.keyboard.press("Control+c")
    expect(screen).to_contain_text("^C")

    page.keyboard.press("Shift+Tab")
    expect(page.get_by_role("button", name="End shell")).to_be_focused()
    page.reload()
    expect(screen).to_contain_text("line-60.")
    screen.click()
    page.keyboard.type("exit\n")
    expect(page.get_by_role("button", name="Open a shell")).to_be_focused()


def test_files_are_uploaded_previewed_downloaded_and_deleted(page, visit, press, box, sh, statuses):
    statuses.add(416)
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


def test_the_policy_is_edited_and_a_refusal_is_listed(page, visit, press, server, box, sh):
    visit(f"sandboxes/{box}/network")
    press("Edit policy")
    page.get_by_label("Other public hosts").select_option("Refused")
    page.get_by_role("textbox", name="Allow").fill("allowed.test")
    press("Save")
    expect(page.get_by_role("definition").first).to_have_text("allowed.test")
    assert not server.json("GET", f"/arenite/v1/sandboxes/{box}/network")["policy"]["public"]
    sh("getent hosts refused.test || true")
    expect(page.get_by_role("table", name="Refused connections")).to_contain_text("refused.test")
