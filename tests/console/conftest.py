"""The console in a real Chromium. Any error that a page logs or throws fails its test, and so does a call of
the console's to any route but those of /arenite/v1."""

import shutil
from collections.abc import Callable, Iterator

import pytest
from playwright.sync_api import Page, Request, expect, sync_playwright

from harness import Host, Variant
from harness.basics import need, wait_for
from harness.server import Server

expect.set_options(timeout=30_000)

# A notice goes after a few seconds, which a test on a loaded machine could miss.
RECORD_NOTICES = """
window.announced = [];
new MutationObserver((changes) => {
  for (const { target, addedNodes } of changes)
    if (target.id === "notices") announced.push(...[...addedNodes].map((notice) => notice.textContent));
}).observe(document, { childList: true, subtree: true });
"""


@pytest.fixture(scope="module")
def tab() -> Iterator[Page]:
    """Shared, since a window costs more than most tests. It lasts no longer than a module: Playwright
    keeps an event loop running, which would break `asyncio.run` in another."""
    chromium = shutil.which("chromium")
    need(bool(chromium), "chromium")
    with sync_playwright() as playwright:
        options = ["--disable-gpu", "--disable-software-rasterizer", "--disable-quic"]
        browser = playwright.chromium.launch(executable_path=chromium, args=options)
        page = browser.new_context(permissions=["clipboard-read", "clipboard-write"]).new_page()
        page.add_init_script(RECORD_NOTICES)
        yield page


@pytest.fixture(scope="module")
def shared_server() -> Iterator[Server]:
    with Host(Variant.of_caller()) as host, Server(host) as running:
        yield running


@pytest.fixture
def server(shared_server: Server) -> Iterator[Server]:
    yield shared_server
    shared_server.delete_all()


@pytest.fixture
def box(server: Server) -> str:
    return server.json("POST", "/arenite/v1/sandboxes", {"name": "box"})["name"]


@pytest.fixture
def sh(server: Server, box: str) -> Callable[[str], str]:
    """Runs a script in the sandbox's home."""
    return lambda script: server.output("exec", box, "--", "sh", "-c", f"cd; {script}")


@pytest.fixture
def statuses() -> set[int]:
    """Chromium logs each answer that is not a success. A test adds those that it means to provoke."""
    return set()


@pytest.fixture
def page(tab: Page, server: Server, statuses: set[int]) -> Iterator[Page]:
    """Signed out, and away from the console."""
    errors: list[str] = []

    def check_route(request: Request) -> None:
        is_of_console = request.frame.url.startswith(f"{server.url}/console")
        is_call = request.resource_type in ("fetch", "xhr")
        if is_of_console and is_call and not request.url.startswith(f"{server.url}/arenite/v1/"):
            errors.append(f"the console called {request.url}")

    listeners = {
        "request": check_route,
        "console": lambda message: message.type == "error" and errors.append(message.text),
        "pageerror": lambda error: errors.append(f"{error}\n{error.stack}"),
    }
    for event, listener in listeners.items():
        tab.on(event, listener)
    tab.set_viewport_size({"width": 1100, "height": 640})
    yield tab
    for event, listener in listeners.items():
        tab.remove_listener(event, listener)
    if tab.url.startswith(server.url):
        tab.evaluate("sessionStorage.clear()")
        tab.goto("about:blank")
    tab.unroute_all()
    assert [text for text in errors if not any(f"status of {code} " in text for code in statuses)] == []


@pytest.fixture
def visit(page: Page, server: Server) -> Callable[..., None]:
    """Signs in, and goes to a view."""

    def go(place: str, at: Server = server) -> None:
        page.goto(f"{at.url}/console#token={at.token}")
        page.goto(f"{at.url}/console#/{place}")

    return go


@pytest.fixture
def press(page: Page) -> Callable[..., None]:
    """Presses buttons in turn, each in the open dialog if there is one."""

    def each(*names: str) -> None:
        for name in names:
            dialog = page.get_by_role("dialog")
            (dialog if dialog.count() else page).get_by_role("button", name=name, exact=True).click()

    return each


@pytest.fixture
def announced(page: Page) -> Callable[[str], object]:
    """Waits until a notice has had this text."""
    return lambda text: wait_for(lambda: text in page.evaluate("announced.join()"), f"the notice {text!r}")
