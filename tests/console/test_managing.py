"""The list, the life of a sandbox, and images and snapshots."""

import re

from playwright.sync_api import expect

from harness.images import busybox
from harness.registry import StandIn

SANDBOXES = "/arenite/v1/sandboxes"


def test_the_empty_state_shows_how_to_connect_without_the_token(page, visit, server):
    visit("sandboxes")
    for name in ("No sandboxes yet", "Databricks SDK", "Concave SDK", "E2B SDK", "MCP"):
        expect(page.get_by_role("heading", name=name)).to_be_visible()
    expect(page.get_by_text("claude mcp add arenite -- arenite mcp")).to_be_visible()
    assert server.token not in page.content()

    for snippet in page.locator("pre", has_text="pip install").all_inner_texts():
        compile(snippet, "snippet", "exec")
    server.output("create", "newcomer")
    expect(page.get_by_role("link", name="newcomer")).to_be_visible()


def test_a_sandbox_is_created_paused_stopped_started_forked_and_deleted(page, visit, press, server, statuses):
    statuses.update({400, 404})
    visit("sandboxes")
    press("New sandbox")
    page.get_by_label("Name").fill("Not A Name")
    press("Create")
    expect(page.get_by_role("alert")).to_contain_text("lower-case letters")
    page.get_by_label("Name").fill("made")
    page.get_by_label("Network").select_option("None")
    press("Create")
    expect(page.get_by_role("heading", name="made")).to_be_visible()
    assert not server.json("GET", f"{SANDBOXES}/made")["network"]["public"]

    steps = [
        (["Pause"], "paused"),
        (["Resume"], "running"),
        (["Stop"] * 2, "stopped"),
        (["Start"], "running"),
    ]
    for buttons, state in steps:
        press(*buttons)
        expect(page.locator(".title .badge")).to_have_text(state)
        expect(page.get_by_role("dialog")).to_have_count(0)
        assert server.state("made") == state

    press("Fork")
    page.get_by_label("Copies").fill("2")
    press("Fork")
    expect(page.get_by_role("dialog")).to_have_count(0)
    press("Delete", "Cancel")
    assert server.state("made") == "running"
    press("Delete", "Delete")
    expect(page.get_by_role("table", name="Sandboxes").get_by_role("link")).to_have_count(2)
    assert "made" not in server.output("ls", "-q").split()


def test_of_2000_sandboxes_one_page_is_drawn_and_all_are_searched(page, visit, press, server, box):
    real = server.json("GET", f"{SANDBOXES}/{box}")
    many = [{**real, "id": str(n), "name": f"box-{n}", "tags": {"team": f"t{n % 100}x"}} for n in range(2000)]
    many[1234]["state"] = "paused"
    page.route(re.compile(r"/sandboxes\?"), lambda route: route.fulfill(json={"sandboxes": many}))
    visit("sandboxes")
    names = page.get_by_role("table").get_by_role("link")
    expect(names).to_have_count(50)
    assert page.locator("*").count() < 2000
    press("Next")
    expect(names.first).to_have_text("box-50")
    page.get_by_label("Filter").fill("team=t34x")
    expect(names).to_have_count(20)
    press("Paused 1")
    expect(names).to_have_text(["box-1234"])
    page.get_by_label("Filter").fill("nothing")
    expect(page.get_by_text("No sandbox matches")).to_be_visible()


def test_the_keyboard_alone_finds_pauses_and_deletes_a_sandbox(page, visit, server, box):
    server.output("create", "other")
    visit("sandboxes")
    expect(page.get_by_role("link", name=box, exact=True)).to_be_visible()

    def tab_to(label: str) -> None:
        for _ in range(20):
            page.keyboard.press("Tab")
            if page.evaluate("document.activeElement.textContent") == label:
                return page.keyboard.press("Enter")
        raise AssertionError(f"Tab does not reach {label}")

    page.keyboard.type("/box")
    expect(page.get_by_role("link", name="other")).to_have_count(0)
    tab_to("Pause")
    expect(page.get_by_role("button", name="Resume")).to_be_focused()
    tab_to("Delete")
    page.keyboard.press("Escape")
    expect(page.get_by_role("row").get_by_role("button", name="Delete")).to_be_focused()
    page.keyboard.press("Enter")
    tab_to("Delete")
    expect(page.get_by_text("No sandbox matches")).to_be_visible()
    assert server.output("ls", "-q").split() == ["other"]


def test_looking_at_a_stopped_sandbox_does_not_start_it(page, visit, press, server, box):
    server.output("stop", box)
    methods = set()
    page.on("request", lambda request: methods.add(request.method))
    visit(f"sandboxes/{box}")
    stopped = "This sandbox is stopped"
    for tab in ("Commands", "Terminal", "Files"):
        page.get_by_role("link", name=tab).click()
        expect(page.get_by_text(stopped)).to_be_visible()
        page.get_by_role("link", name="Network").click()
        expect(page.get_by_text("Nothing has been refused")).to_be_visible()
    assert (server.state(box), methods) == ("stopped", {"GET"})


def test_a_snapshot_is_taken_used_and_deleted(page, visit, press, server, box):
    server.output("exec", box, "--", "sh", "-c", "echo kept > ~/note")
    visit(f"sandboxes/{box}")
    press("Snapshot")
    page.get_by_label("Snapshot name").fill("prepared")
    press("Take snapshot")
    page.get_by_role("link", name="Snapshots").click()
    press("New sandbox")
    page.get_by_label("Name").fill("copy")
    press("Create")
    expect(page.get_by_role("heading", name="copy")).to_be_visible()
    assert server.output("exec", "copy", "--", "sh", "-c", "cat ~/note") == "kept\n"
    page.get_by_role("link", name="Snapshots").click()
    expect(page.get_by_role("cell", name="prepared")).to_be_visible()
    press("Delete", "Delete")
    expect(page.get_by_text("No snapshots yet")).to_be_visible()


def test_an_image_is_pulled_and_deleted(page, visit, press, server):
    visit("images")
    with StandIn(server.host) as registry:
        name = registry.offer(busybox())
        press("Pull an image")
        page.get_by_role("textbox", name="Image").fill(name)
        press("Pull")
        expect(page.get_by_role("cell", name=name)).to_be_visible()
    press("Delete", "Delete")
    expect(page.get_by_role("cell", name=name)).to_have_count(0)
    assert [image["name"] for image in server.json("GET", "/arenite/v1/images")["images"]] == ["host"]
