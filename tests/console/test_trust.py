"""Signing in, and what a sandbox or another site can do to the console: nothing."""

import pytest
from playwright.sync_api import expect

from harness.basics import need, wait_for

MARKUP = "<img src=x onerror=alert(1)><b>bold"
DRAWING = '<svg xmlns="http://www.w3.org/2000/svg"><script>alert(1)</script></svg>'

# What a page tries with the browser of someone who is signed in.
ATTEMPTS = """async (url) => {
  const sandboxes = `${url}/arenite/v1/sandboxes`;
  const signed = {credentials: "include"};
  const read = await fetch(sandboxes, signed).then((answer) => answer.status, () => "blocked");
  await fetch(sandboxes, {...signed, method: "POST", mode: "no-cors", body: "{}"}).catch(() => {});
  const frame = Object.assign(document.createElement("iframe"), {src: `${url}/console`});
  await new Promise((loaded) => { frame.onload = loaded; document.body.append(frame); });
  return {read, opener, stored: sessionStorage.length + localStorage.length, cookie: document.cookie};
}"""


def test_the_printed_address_signs_in_and_the_token_leaves_it(page, press, server):
    urls = []
    page.on("request", lambda request: urls.append(request.url.partition("#")[0]))
    page.goto(server.output("console").strip())
    expect(page.get_by_text("No sandboxes yet")).to_be_visible()
    assert page.url == f"{server.url}/console"
    assert page.context.cookies() == [] and page.evaluate("localStorage.length") == 0
    assert all(url.startswith(f"{server.url}/") and server.token not in url for url in urls)
    press("Sign out")
    expect(page.get_by_text("arenite console")).to_be_visible()
    assert page.evaluate("sessionStorage.length") == 0


def test_a_wrong_token_leads_back_to_the_form(page, server, statuses):
    statuses.add(401)
    page.goto(f"{server.url}/console#token=wrong")
    expect(page.get_by_role("alert")).to_contain_text("token")
    page.keyboard.type(f"{server.token}\n")
    expect(page.get_by_text("No sandboxes yet")).to_be_visible()


def test_the_policy_is_strict(server):
    status, headers, _ = server.request("GET", "/console", headers={"Authorization": ""})
    policy = dict(part.strip().split(" ", 1) for part in headers["Content-Security-Policy"].split(";"))
    assert status == 200
    assert policy == {
        **dict.fromkeys(
            ["default-src", "base-uri", "form-action", "frame-ancestors", "trusted-types"], "'none'"
        ),
        **dict.fromkeys(["script-src", "style-src", "connect-src"], "'self'"),
        "img-src": "'self' blob:",
        "require-trusted-types-for": "'script'",
    }


def test_names_tags_files_and_output_stay_text(page, visit, press, server):
    settings = {"display_name": MARKUP, "metadata": {"custom_tags": {"<i>": MARKUP}}}
    server.json("POST", "/api/2.0/sandboxes", settings, sandbox_id="hostile")
    script = 'cd; echo "$1" > "$1.html"; echo "$2" > drawing.svg; touch "$3"; echo "$1"'
    server.output("exec", "hostile", "--", "sh", "-c", script, "sh", MARKUP, DRAWING, "a\u202egnp.exe")

    def shown(selector: str, text: str = MARKUP) -> None:
        expect(page.locator(selector)).to_contain_text(text)
        assert page.locator("main :is(img, b, i, script, iframe)").count() == 0

    visit("sandboxes")
    shown("td small")
    shown(".tag", f"<i>={MARKUP}")
    page.get_by_role("link", name="hostile").click()
    shown(".title")
    shown(".facts")
    page.get_by_role("link", name="Commands").click()
    shown(".command")
    shown(".output")
    page.get_by_role("link", name="Files").click()
    shown("tbody", r"a\u{202e}gnp.exe")
    press(f"{MARKUP}.html")
    shown(".preview-text")
    press("drawing.svg")
    shown(".preview-text", DRAWING)
    page.get_by_role("link", name="Terminal").click()
    press("Open a shell")
    expect(page.get_by_role("textbox", name="Terminal")).to_be_focused()
    page.keyboard.type("cat ~/*.html\n")
    shown(".screen")


@pytest.mark.parametrize("origin", ["its own name", "another port of the same host"])
def test_a_published_page_cannot_use_the_credentials(page, visit, press, server, box, origin):
    python = need("python3")
    server.output("exec", "-d", box, "--", python, "-m", "http.server", "-b", "127.0.0.1", "8000")
    probe = "import socket; socket.create_connection(('127.0.0.1', 8000))"
    wait_for(lambda: server.call("exec", box, "--", python, "-c", probe).returncode == 0)
    visit(f"sandboxes/{box}/network")
    press("Publish a port")
    page.get_by_role("spinbutton", name="Port").fill("8000")
    press("Publish")
    link = page.get_by_role("table", name="Published ports").get_by_role("link")
    address = link.get_attribute("href")
    if origin != "its own name":
        # As for a browser on another machine, which is not redirected.
        page.context.route(
            address, lambda route: route.fulfill(content_type="text/html", body="Directory listing")
        )
    with page.context.expect_page() as opened:
        link.click()
    app = opened.value
    expect(app.locator("body")).to_contain_text("Directory listing")

    assert app.evaluate(ATTEMPTS, server.url) == {
        "read": "blocked",
        "opener": None,
        "stored": 0,
        "cookie": "",
    }
    assert app.frames[1].locator("#bar").count() == 0
    assert server.output("ls", "-q").split() == [box]
    app.goto(f"{server.url}/console")
    expect(app.get_by_role("heading", name="Sign in")).to_be_visible()

    app.close()
    press("Unpublish")
    expect(page.get_by_text("No port is published")).to_be_visible()


def test_it_works_over_tls(page, server, box):
    """There the browser speaks HTTP/2."""
    with page.context.browser.new_context(ignore_https_errors=True) as context:
        secure = context.new_page()
        console = f"https://localhost:{server.port}/console"
        secure.goto(f"{console}#token={server.token}")
        secure.goto(f"{console}#/sandboxes/{box}/files")
        note = {"name": "note", "mimeType": "text/plain", "buffer": b"over " * 100_000 + b"\nsecurely\n"}
        secure.locator("input[multiple]").set_input_files(note)
        expect(secure.get_by_role("button", name="note")).to_be_visible()
        secure.get_by_role("link", name="Terminal").click()
        secure.get_by_role("button", name="Open a shell").click()
        expect(secure.get_by_role("textbox", name="Terminal")).to_be_focused()
        secure.keyboard.insert_text("tail -1 ~/note\n")
        expect(secure.get_by_role("group", name="Screen")).to_contain_text("securely")
        protocols = secure.evaluate(
            "performance.getEntriesByType('resource').map((it) => it.nextHopProtocol)"
        )
        assert "h2" in protocols
