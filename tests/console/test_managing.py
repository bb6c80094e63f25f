"""The list, the life of a sandbox, and images and snapshots."""

import re
import subprocess

from playwright.sync_api import expect

from harness.basics import wait_for
from harness.images import busybox, file, layer
from harness.registry import StandIn
from harness.teams import Member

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
    for tab, text in [
        ("Commands", "Stopped by the owner"),
        ("Terminal", "Its terminal and files are here while it runs"),
        ("Network", "Refused connections are listed while it runs"),
        ("Files", "Its terminal and files are here while it runs"),
    ]:
        page.get_by_role("link", name=tab).click()
        expect(page.get_by_text(text)).to_be_visible()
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


def test_a_filter_on_a_tag_is_exact_and_long_names_show_whole(page, visit, server):
    names = [f"{'evaluation-' * 5}{shard}" for shard in (1, 10)]
    for name, shard in zip(names, ("1", "10"), strict=True):
        server.json("POST", SANDBOXES, {"name": name, "tags": {"shard": shard, f"sub{shard}": "a b"}})
    visit("sandboxes")
    links = page.get_by_role("table").get_by_role("link")
    expect(links).to_have_count(2)
    assert links.evaluate_all("all => all.every((link) => link.scrollWidth <= link.clientWidth)")
    for text, found in [
        ("shard=1", names[:1]),
        ("shard=", names[::-1]),
        ("hard=1", []),
        ("state=running SHARD=10", names[1:]),
        ('"sub1=a b"', names[:1]),
    ]:
        page.get_by_label("Filter").fill(text)
        expect(links).to_have_text(found)
    page.reload()
    expect(links).to_have_text(names[:1])


def test_a_slow_create_that_is_cancelled_leaves_no_sandbox(page, announced, visit, press, server):
    visit("sandboxes")
    with StandIn(server.host) as registry:
        image = busybox(layer(file("slow", "create")))
        name = registry.offer(image)
        registry.faults[image.blobs[-1].digest].append(registry.hold)
        press("New sandbox")
        page.get_by_label("Image").fill(name)
        press("Create")
        registry.wait_until_holding()
        press("Cancel")
        registry.release.set()
        announced("Cancelled")
    assert server.output("ls", "-q") == ""
    assert page.url.endswith("#/sandboxes")
    server.output("image", "rm", name)


def test_what_cannot_be_undone_offers_no_cancel_once_it_has_begun(page, visit, press, server, box):
    held = []
    page.route(re.compile("/stop$"), lambda route: held.append(route))
    visit(f"sandboxes/{box}")
    press("Stop", "Stop")
    page.keyboard.press("Escape")
    expect(page.get_by_role("button", name="Cancel")).to_be_disabled()
    wait_for(lambda: page.title() and held)
    held[0].continue_()
    expect(page.locator(".title .badge")).to_have_text("stopped")


def test_a_forms_errors_are_in_its_own_words_beside_the_field(page, visit, press, box, statuses):
    statuses.update({400, 409})
    visit("sandboxes")
    press("New sandbox")
    for label, value, words in [
        ("Name", "Capital", "^Use 1 to 63 lower-case letters"),
        ("Name", box, "exists"),
        ("Memory (MiB)", "1", r"^It must be .*\b\d{1,2}\b"),
        ("CPUs", "100000", "^It must be from"),
        ("Image", "Not An Image", "Not An Image"),
    ]:
        control = page.get_by_role("dialog").get_by_label(label)
        control.fill(value)
        press("Create")
        expect(page.locator(".field", has_text=label).get_by_role("alert")).to_contain_text(re.compile(words))
        expect(page.get_by_role("alert")).not_to_contain_text(re.compile(r"invalid|_|bytes|\d{7}"))
        expect(control).to_be_focused()
        control.fill("")


def test_connect_gives_a_workspace_commands_that_work_with_its_token(page, announced, visit, server):
    owners = page.get_by_text('eval "$(arenite env)"')
    visit("connect")
    expect(owners).to_be_visible()
    member = Member(server)
    visit("connect", member)
    page.locator(".card", has_text=f"the workspace {member.workspace}").get_by_role("button").click()
    announced("Copied, with your token")
    expect(owners).to_have_count(0)
    assert member.token not in page.content()

    script = page.evaluate("navigator.clipboard.readText()") + "\nenv"
    printed = subprocess.run(["/bin/sh", "-c", script], env={}, capture_output=True, text=True, check=True)
    exported = dict(line.split("=", 1) for line in printed.stdout.splitlines() if not line.startswith("PWD="))
    assert exported.items() <= member.env.items()
    assert {name for name, value in member.env.items() if value in (member.url, member.token)} <= {*exported}
