"""What a sandbox has run, how that ended, and what it used."""

import base64
import concurrent.futures
import re

import pytest
from playwright.sync_api import expect

from harness.basics import need, wait_for

PNG = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="
MARKUP = "<img src=x onerror=alert(1)>"
PLOT = f"""class Plot:
    def _repr_png_(self): return {base64.b64decode(PNG)!r}
Plot()"""
TABLE = f"""class Table:
    def _repr_html_(self): return {MARKUP!r}
    def __repr__(self): return "plain " + "table"
Table()"""


@pytest.fixture
def detail(page):
    return page.get_by_role("region", name="Command")


@pytest.fixture
def cell(server, box):
    def run(code: str) -> bytes:
        return server.request("POST", f"/arenite/v1/sandboxes/{box}/cells:run", {"code": code})[2]

    return run


@pytest.fixture
def start(server, box):
    route = f"/arenite/v1/sandboxes/{box}/commands"
    return lambda script: server.json("POST", route, {"cmd": "sh", "args": ["-c", script]})["command_id"]


def item(page, text: str):
    return page.locator(".command", has_text=text)


def test_cells_are_listed_with_their_code_output_plots_and_errors(page, visit, server, box, cell, detail, sh):
    for code in ("x = 6\nprint(x * 7)", PLOT, TABLE, "1 / 0", "x"):
        cell(code)
    sh("echo between")
    visit(f"sandboxes/{box}/commands")
    expect(page.locator(".command")).to_have_count(6)
    output = page.get_by_role("log")

    def look() -> None:
        item(page, "print").click()
        expect(output).to_have_text("42")
        assert detail.get_by_label("Code").text_content() == "x = 6\nprint(x * 7)"
        item(page, "Plot").click()
        expect(output.get_by_role("img")).to_have_js_property("naturalWidth", 1)
        item(page, "Table").click()
        expect(output).to_have_text("plain table")
        item(page, "1 / 0").click()
        expect(detail.locator(".badge.bad")).to_have_text("failed")
        expect(output).to_contain_text("ZeroDivisionError")
        item(page, "between").click()
        expect(output).to_have_text("between")

    look()
    server.output("stop", box)
    expect(page.get_by_text("Stopped by the owner")).to_be_visible()
    page.reload()
    look()
    assert server.state(box) == "stopped"


def test_a_cell_that_floods_is_interrupted_and_keeps_its_state(page, visit, press, box, cell, detail):
    visit(f"sandboxes/{box}/commands")
    with concurrent.futures.ThreadPoolExecutor() as pool:
        running = pool.submit(cell, "kept = 42\nfor _ in range(10**8): print('again')")
        expect(page.get_by_role("log")).to_contain_text("again")
        press("Interrupt")
        expect(detail.locator(".badge")).to_have_text("interrupted")
        running.result(60)
    assert b"42" in cell("kept")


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


@pytest.mark.parametrize("flood", ["yes", "cat /dev/urandom", "yes | tr -d '\\n'"])
def test_a_flood_leaves_the_page_quick_and_can_be_killed(page, visit, press, box, detail, start, flood):
    start(f"timeout 120 {flood}")
    visit(f"sandboxes/{box}/commands")
    expect(page.get_by_text("Earlier output is not shown")).to_be_attached()
    # It goes on drawing frames, and holds only the end.
    page.evaluate("async () => { for (let n = 0; n < 10; n++) await new Promise(requestAnimationFrame) }")
    assert page.get_by_role("log").evaluate("log => log.textContent.length") < 300_000
    press("Kill")
    expect(detail.locator(".badge")).to_have_text("killed")


def test_a_flood_of_output_keeps_its_end(page, visit, box, sh):
    sh("seq 300000")
    visit(f"sandboxes/{box}/commands")
    output = page.get_by_role("log")
    expect(output).to_contain_text("299999\n300000")
    expect(page.get_by_text("Earlier output is not shown")).to_be_attached()
    numbers = [int(word) for word in output.text_content().split(".")[1].split()[1:]]
    assert 25_000 < len(numbers) < 40_000 and numbers == list(range(numbers[0], 300_001))
    wait_for(lambda: output.evaluate("log => log.scrollHeight - log.scrollTop - log.clientHeight < 2"))


def test_streams_out_of_view_are_closed(page, visit, server, box):
    """With six left open, the browser would make no further request."""
    for number in range(8):
        server.output("exec", "-d", box, "--", "sh", "-c", f"echo out-{number}; sleep infinity")
    visit(f"sandboxes/{box}/commands")
    for number in range(8):
        page.get_by_role("button", name=f"out-{number}").click()
        expect(page.get_by_role("log")).to_contain_text(f"out-{number}")


def test_the_cause_of_a_failure_is_shown(page, visit, server, detail):
    made = server.json("POST", "/arenite/v1/sandboxes", {"name": "small", "memory_bytes": 64 << 20})
    need(made["memory_bytes"] is not None, "a cgroup")
    for script in ("head -c 200M /dev/zero | tail -c 200M | cat", "kill -SEGV $$", "exit 3", "true"):
        server.call("exec", "small", "--", "sh", "-c", script)
    visit("sandboxes/small/commands")
    expect(page.locator(".command .badge")).to_have_text(["exit 0", "exit 3", "crashed", "out of memory"])
    expect(page.locator(".command .badge.good")).to_have_count(1)
    item(page, "SEGV").click()
    expect(detail.get_by_role("status")).to_contain_text("segmentation fault")
    page.get_by_role("button", name="Failed 3").click()
    expect(page.locator(".command")).to_have_count(3)


def test_the_chosen_command_stays_however_many_follow(page, visit, press, server, box, detail, start):
    chosen = start("echo chosen; sleep infinity")
    visit(f"sandboxes/{box}/commands")
    item(page, "chosen").click()
    commands = f"/arenite/v1/sandboxes/{box}/commands"
    for _ in range(110):
        server.json("POST", f"{commands}:exec", {"cmd": "true"})
    newer = start("echo newer; sleep infinity")
    expect(item(page, "newer")).to_be_visible()
    expect(page.get_by_role("log")).to_have_text("chosen")
    press("Kill")
    expect(detail.locator(".badge")).to_have_text("killed")
    assert [server.json("GET", f"{commands}/{it}")["finished"] for it in (chosen, newer)] == [True, False]

    press("Follow the newest")
    expect(page.get_by_role("log")).to_have_text("newer")
    press("Show older")
    expect(page.locator(".command")).to_have_count(112)


def test_use_is_plotted_though_nobody_watched_and_a_gap_stays_a_gap(page, visit, server, box, sh):
    need(server.json("GET", f"/arenite/v1/sandboxes/{box}/usage")["memory_bytes"] is not None, "a cgroup")
    sh(f"{need('python3')} -c 'import time; held = b\"x\" * (200 << 20); time.sleep(3)'")
    server.output("stop", box)
    visit(f"sandboxes/{box}")
    memory = page.get_by_role("figure", name="Memory")
    expect(memory.locator("figcaption")).to_contain_text(re.compile(r"stopped, peak 2\d\d MiB"))
    expect(page.locator("figure strong")).to_have_text(["\N{EN DASH}"] * 3)
    expect(page.get_by_text("Stopped by the owner")).to_be_visible()
    stretches = memory.locator(".curve").get_attribute("d").count("M")

    server.output("start", box)
    for name in ("CPU", "Memory"):
        expect(page.get_by_role("figure", name=name).locator("strong")).to_contain_text(re.compile(r"\d"))
    assert memory.locator(".curve").get_attribute("d").count("M") > stretches


def test_a_sandbox_that_has_gone_still_says_why(page, visit, server, statuses):
    statuses.add(404)
    server.output("create", "brief")
    server.output("exec", "brief", "--", "echo", "words")
    server.output("update", "brief", "--lifetime", "1s")
    visit("events")
    deleted = page.get_by_role("row", name="Deleted at the end of its lifetime")
    deleted.get_by_role("link", name="brief").click()
    expect(page.locator(".title .badge")).to_have_text("deleted")
    expect(item(page, "echo words")).to_be_visible()
    expect(page.get_by_role("log")).to_have_text("Its output is no longer kept.")
