"""The network, groups, a project's changes, volumes and secrets."""

import json
import re

from playwright.sync_api import expect

from harness import Host, Variant, groups, projects
from harness.basics import need
from harness.registry import Request, Service
from harness.server import Server


class Greeter(Service):
    def serve(self, request: Request) -> None:
        request.answer(200, b"hello")


def test_an_edited_policy_lets_a_connection_through_and_lists_refusals(page, visit, press, statuses):
    statuses.add(400)
    with (
        Host(Variant.of_caller()) as host,
        Greeter(host) as greeter,
        Server(host, "--pool", "0", "--allow-private", "127.0.0.1") as server,
    ):
        server.output("create", "box", "--allow", "allowed.test")
        url = f"http://host.arenite.internal:{greeter.address.partition(':')[2]}"
        fetch = ["exec", "box", "--", need("curl"), "-s", url]
        assert server.call(*fetch).stdout == ""
        visit("sandboxes/box/network", server)
        expect(page.get_by_role("table", name="Refused connections")).to_contain_text("host.arenite.internal")
        expect(page.get_by_role("definition")).to_have_text(["allowed.test", "None", "Refused"])

        press("Edit policy")
        allow = page.get_by_role("textbox", name="Allow")
        allow.fill("host.arenite.internal\nnot/a/rule")
        press("Save")
        expect(page.get_by_role("alert")).to_contain_text("not/a/rule")
        expect(page.get_by_role("alert")).not_to_contain_text("allow[")
        allow.fill("host.arenite.internal")
        press("Save")
        expect(page.get_by_role("definition").first).to_have_text("host.arenite.internal")
        assert server.output(*fetch) == "hello"
        page.goto("about:blank")


def test_without_a_network_nothing_is_called_allowed(page, visit, server):
    def assert_cut_off() -> None:
        expect(page.get_by_text("This sandbox has no network")).to_be_visible()
        expect(page.locator("main")).not_to_contain_text(re.compile("Allowed|Nothing has been refused"))

    server.output("create", "closed", "--net", "none")
    visit("sandboxes/closed/network")
    assert_cut_off()
    with Host(Variant.of_caller()) as host, Server(host, "--pool", "0", "--net", "none") as closed:
        closed.output("create", "box")
        visit("sandboxes/box/network", closed)
        assert_cut_off()
        page.goto("about:blank")


def test_a_group_is_shown_stopped_started_and_deleted(page, visit, press, server, statuses):
    statuses.add(404)
    services = {
        "web": {"image": "host", "command": ["sleep", "infinity"]},
        "job": {"image": "host", "command": ["sh", "-c", "until rm /tmp/end; do sleep 0.1; done; exit 1"]},
    }
    request = {
        "name": "shop",
        "compose_files": ["c"],
        "files": {"c": json.dumps({"services": services}), ".env": None},
    }
    server.json("POST", "/arenite/v1/groups", request)
    server.output("exec", "shop-job", "--", "touch", "/tmp/end")
    visit("groups")
    page.get_by_role("link", name="shop", exact=True).click()
    address = groups.members(server, "shop")["web"]["address"]
    expect(page.get_by_role("row", name="shop-web")).to_contain_text(address)
    expect(page.get_by_role("row", name="shop-job")).to_contain_text("exit 1")
    for buttons, running in [(["Stop", "Stop"], 0), (["Start"], 2)]:
        press(*buttons)
        expect(page.locator(".title .badge")).to_have_text(f"{running} of 2 running")
        expect(page.get_by_role("dialog")).to_have_count(0)
    press("Delete", "Delete")
    expect(page.get_by_text("No groups yet")).to_be_visible()
    assert server.output("ls", "-q") == ""


def test_a_projects_changes_are_shown_and_downloaded_without_starting_it(page, visit, press, server, box):
    project = projects.repository(server.host, {"a b.txt": "one\n-- two\nthree\n", "old": "gone\n"})
    server.output("create", "dev", "--project", project)
    visit(f"sandboxes/{box}")
    expect(page.get_by_role("heading", name="Settings")).to_be_visible()
    expect(page.get_by_role("link", name="Changes")).to_have_count(0)
    visit("sandboxes/dev/changes")
    expect(page.get_by_text("No changes")).to_be_visible()

    script = r"sed -i 's/-- two/<b>2/' a*; rm old; printf '\0' > é.bin; seq 5000 > long"
    server.output("exec", "dev", "--", "sh", "-c", script)
    server.output("stop", "dev")
    press("Refresh")
    expect(page.locator("summary .wrapped")).to_have_text(["a b.txt", "long", "old", "é.bin"])
    expect(page.locator(".patch .added")).to_have_text(["<b>2"])
    expect(page.locator(".patch .removed")).to_have_text(["-- two", "gone"])
    expect(page.locator(".patch .added")).to_have_attribute("data-after", "2")
    expect(page.get_by_text("A binary file")).to_be_visible()
    with page.expect_download() as download:
        press("Download patch")
    assert download.value.path().read_text() == server.output("diff", "dev")
    assert server.state("dev") == "stopped"


def test_a_volume_is_made_filled_mounted_and_deleted(page, visit, press, server, statuses):
    statuses.add(400)
    visit("volumes")
    press("New volume")
    page.get_by_label("Name").fill("shared")
    page.get_by_label("Size").fill("16")
    press("Create")
    page.get_by_role("link", name="shared").click()
    with page.expect_file_chooser() as chooser:
        press("Upload")
    chooser.value.set_files({"name": "note", "mimeType": "text/plain", "buffer": b"kept"})
    press("note")
    expect(page.get_by_role("region", name="Preview")).to_contain_text("kept")

    press("New sandbox")
    page.get_by_label("Name").fill("user")
    press("Create")
    expect(page.get_by_text("shared at /data")).to_be_visible()
    assert server.output("exec", "user", "--", "cat", "/data/note") == "kept"
    page.get_by_role("link", name="Volumes").click()
    expect(page.get_by_role("row", name="shared")).to_contain_text("of 16 MiB")
    press("Delete", "Delete")
    expect(page.get_by_role("alert")).to_contain_text("that mount it: user")
    server.output("rm", "user")
    press("Delete")
    expect(page.get_by_text("No volumes yet")).to_be_visible()


def test_a_secret_is_set_given_and_deleted_and_never_shown(page, visit, press, server):
    def save(name: str) -> None:
        press("New secret")
        page.get_by_label("Name").fill(name)
        page.get_by_label("Value").fill("very-secret")
        page.get_by_label("Hosts").fill("api.example.test")
        press("Save")

    visit("secrets")
    save("API_KEY")
    expect(page.get_by_role("row", name="API_KEY")).to_contain_text("api.example.test")
    save("api_key")
    expect(page.get_by_role("alert")).to_have_text("There is a secret named API_KEY.")
    press("Cancel")
    expect(page.get_by_role("dialog")).to_have_count(0)
    version = server.json("GET", "/arenite/v1/secrets/API_KEY")["version"]
    press("Replace")
    page.get_by_label("Value").fill("very-secret-too")
    press("Save")
    expect(page.get_by_role("dialog")).to_have_count(0)
    assert server.json("GET", "/arenite/v1/secrets/API_KEY")["version"] == version + 1
    assert "very-secret" not in page.content() + page.evaluate("JSON.stringify(sessionStorage)")

    page.get_by_role("link", name="Sandboxes").click()
    press("New sandbox")
    page.get_by_label("Name").fill("user")
    page.get_by_label("API_KEY").check()
    press("Create")
    expect(page.locator(".facts")).to_contain_text("API_KEY")
    page.get_by_role("link", name="Secrets").click()
    expect(page.get_by_role("heading", name="Secrets", exact=True)).to_be_visible()
    press("Delete", "Delete")
    expect(page.get_by_text("No secrets yet")).to_be_visible()
