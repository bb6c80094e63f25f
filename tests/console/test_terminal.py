"""The terminal. tests/server/test_screen.py has more of the emulator itself."""

import re

import pytest
from playwright.sync_api import expect

from harness.basics import need, wait_for

# Prints `argv[1]`, and then shows what the terminal sends, up to a q.
LISTEN = r"""
import os, sys, termios, tty
before = termios.tcgetattr(0)
tty.setraw(0)
os.write(1, sys.argv[1].replace("ESC", "\x1b").encode() + b"listening\r\n")
heard = b""
while not heard.endswith(b"q"):
    heard += os.read(0, 4096)
termios.tcsetattr(0, termios.TCSANOW, before)
open("heard.new", "wb").write(heard[:-1].replace(b"\x1b", b"ESC"))
os.rename("heard.new", "heard")
"""


@pytest.fixture
def screen(page, visit, press, box):
    """A shell that is ready for keys, with the prompt `>`."""
    visit(f"sandboxes/{box}/terminal")
    press("Open a shell")
    screen = page.get_by_role("group", name="Screen")
    expect(screen).to_contain_text(re.compile(r"[$#]"))
    page.keyboard.insert_text(r"cd; PS1='> '; printf '\033c'" + "\n")
    expect(screen).to_have_text(">")
    return screen


@pytest.fixture
def run(page, screen):
    return lambda line: page.keyboard.insert_text(f"{line}\n")


def row(screen, text: str):
    return screen.locator(".line", has_text=re.compile(rf"^{re.escape(text)}\s*$"))


def drag(page, first, last) -> None:
    """From the start of one row to the far end of another."""
    start, end = first.bounding_box(), last.bounding_box()
    page.mouse.move(start["x"] + 1, start["y"] + 8)
    page.mouse.down()
    page.mouse.move(end["x"] + end["width"] - 2, end["y"] + 8)
    page.mouse.up()


def clipboard(page) -> str:
    return page.evaluate("navigator.clipboard.readText()")


def test_vim_and_top_work(page, screen, run, sh):
    need("vim")
    need("top")
    run("vim -u NONE -N ~/poem")
    expect(screen).to_contain_text("[New")
    page.keyboard.type("iroses é")
    page.keyboard.press("ArrowLeft")
    page.keyboard.type("and ")
    page.keyboard.press("Escape")
    page.keyboard.type(":wq\n")
    wait_for(lambda: sh("cat poem || true") == "roses and é\n")
    expect(screen).to_contain_text("NONE -N")

    run("top; echo $((6 * 7))-done")
    expect(screen).to_contain_text("%CPU")
    page.keyboard.type("q")
    expect(screen).to_contain_text("42-done")


def test_it_resizes_scrolls_survives_a_reload_and_lets_the_keyboard_go(page, screen, run):
    rows = screen.locator(".line")
    before = rows.count()
    page.set_viewport_size({"width": 1000, "height": 900})
    expect(rows).not_to_have_count(before)
    height = rows.count()
    run("seq -f line-%g. 60; echo rows $(stty size); cat")
    expect(screen).to_contain_text(f"rows {height} ")
    expect(row(screen, "line-1.")).not_to_be_in_viewport()
    page.keyboard.press("Shift+PageUp")
    expect(row(screen, "line-1.")).to_be_in_viewport()
    page.keyboard.press("Control+c")
    expect(row(screen, "^C")).to_be_in_viewport()

    page.keyboard.press("Shift+Tab")
    expect(page.get_by_role("button", name="End shell")).to_be_focused()
    page.reload()
    expect(row(screen, "line-60.")).to_be_in_viewport()
    screen.click()
    page.keyboard.type("exit\n")
    expect(page.get_by_role("button", name="Open a shell")).to_be_focused()


def test_copied_text_is_what_was_printed_and_typing_goes_on(page, screen, run, server, box):
    printed = "echo one \\\ntwo\n\n\ta\tb  \n" + "word " * 60 + "\n" + "x" + "日本" * 70 + " e\u0301\nlast"
    coloured = printed.replace("two", "\x1b[41mtwo\x1b[K\x1b[m")
    server.request("PUT", f"/arenite/v1/sandboxes/{box}/content", f"{coloured}\n".encode(), path="/tmp/text")
    run("cat /tmp/text")
    expect(row(screen, "last")).to_be_visible()
    for number, keys in enumerate(["Control+c", "Control+Shift+C"]):
        page.evaluate("navigator.clipboard.writeText('')")
        drag(page, row(screen, "echo one \\"), row(screen, "last"))
        assert page.evaluate("String(getSelection())") == printed
        page.keyboard.press(keys)
        assert clipboard(page) == printed
        page.keyboard.type(f"echo $(({number} + 40))\n")
        expect(row(screen, str(number + 40))).to_be_visible()
    expect(screen).not_to_contain_text("^C")

    screen.locator(".line", has_text="word").nth(1).click(click_count=3)
    assert page.evaluate("String(getSelection())") == "word " * 60
    # Without a copy too, no key is lost.
    page.keyboard.type("echo $((6 * 7))\n")
    expect(row(screen, "42")).to_be_visible()

    page.evaluate("navigator.clipboard.writeText('echo one \\\\\\ntwo')")
    drag(page, row(screen, "two"), row(screen, "last"))
    page.keyboard.press("Control+Shift+V")
    page.keyboard.press("Enter")
    expect(row(screen, "one two")).to_be_visible()


def test_curses_draws_lines(screen, run):
    run(f"{need('python3')} -c 'import curses as c; w = c.initscr(); w.border(); w.getch()'")
    expect(screen).to_contain_text(re.compile("^┌─+┐.*└─+┘", re.DOTALL))


def test_earlier_lines_are_wrapped_anew_in_a_narrow_window(page, screen, run):
    # The second line is printed for this width, so a replay at another would garble it.
    run(r"printf '%s\n' $(seq -s - 35); printf 'right\r\033[99Cedge\n'")
    numbers, edge = "-".join(map(str, range(1, 36))), "right" + " " * 94 + "edge"
    expect(row(screen, numbers)).to_be_visible()
    for width, rows in [(500, 0), (1100, 1)]:
        page.set_viewport_size({"width": width, "height": 640})
        expect(row(screen, numbers)).to_have_count(rows)
        page.reload()
        expect(screen).to_contain_text(numbers)
        assert f"\n{numbers}\n{edge}\n" in screen.text_content()
        expect(screen.locator(".line").first).to_be_in_viewport()


def test_a_query_is_answered_once_even_while_nobody_looks(page, screen, run, sh, server, box):
    ask = r"printf '\033[6n'; IFS= read -rs -d R at; echo ${at#??} > at"
    run(f"mkfifo gate; clear; cat gate; {ask}; echo asked")
    wait_for(lambda: sh("ls") == "gate\n")
    page.get_by_role("link", name="Overview").click()
    expect(screen).to_have_count(0)
    sh("printf abc > gate")
    wait_for(lambda: sh("cat at || true") == "1;4\n")

    # A new server replays the output, and must not answer again.
    page.goto("about:blank")
    server.crash_and_restart()
    page.goto(f"{server.url}/console#/sandboxes/{box}/terminal")
    expect(screen).to_contain_text("asked")
    screen.click()
    run(f"clear; {ask}")
    wait_for(lambda: sh("cat at") == "1;1\n")


@pytest.fixture
def listen(page, screen, run, server, box, sh):
    """Calls `act` while a program has set some modes, and returns what the program is sent."""
    server.request("PUT", f"/arenite/v1/sandboxes/{box}/content", LISTEN.encode(), path="/tmp/listen.py")

    def each(modes: str, act) -> str:
        run(rf"{need('python3')} /tmp/listen.py '{modes}'; printf '\033c'")
        expect(row(screen, "listening")).to_be_visible()
        act()
        page.keyboard.type("q")
        expect(screen).to_have_text(">")
        return sh("cat heard")

    return each


def test_programs_that_ask_get_the_mouse(page, screen, listen):
    corner = screen.locator(".line").first.bounding_box()
    cell_width = screen.locator(".ruler").bounding_box()["width"] / 100

    def move(column: int, line: int) -> None:
        page.mouse.move(corner["x"] + (column - 0.5) * cell_width, corner["y"] + (line - 0.5) * 17)

    def drag_and_scroll() -> None:
        move(3, 2)
        page.mouse.down()
        move(5, 4)
        page.mouse.up()
        page.evaluate("window.wheeled = false; onwheel = () => { window.wheeled = true }")
        page.mouse.wheel(0, -51)
        wait_for(lambda: page.evaluate("wheeled"))

    def with_shift() -> None:
        page.keyboard.down("Shift")
        page.mouse.click(corner["x"] + 200, corner["y"] + 200)
        page.keyboard.up("Shift")

    assert listen("ESC[?1002;1006h", drag_and_scroll) == "ESC[<0;3;2MESC[<32;5;4MESC[<0;5;4mESC[<64;5;4M"
    assert listen("ESC[?1000h", drag_and_scroll) == 'ESC[M #"ESC[M#%$ESC[M`%$'
    assert listen("ESC[?1049h", drag_and_scroll) == "ESC[A" * 3
    assert listen("", drag_and_scroll) == listen("ESC[?1000h", with_shift) == ""


def test_a_flood_can_be_interrupted(page, screen, run):
    run("yes")
    expect(row(screen, "y").nth(900)).to_be_attached()
    page.keyboard.press("Control+c")
    run("echo $((6 * 7))")
    expect(row(screen, "42")).to_be_in_viewport()
    assert screen.locator(".line").count() < 1100
