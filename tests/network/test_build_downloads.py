"""ADD of a URL or a repository, and RUN --network. A download reaches only what the build's steps may."""

import http.server
import threading
from collections.abc import Iterator

import pytest

from harness.images import build, digest, refusal, shell, store, succeed
from harness.internet import MACHINE, PRIVATE, WEB
from harness.server import Server
from harness.web import PAGE, WHEEL


@pytest.fixture
def host(fresh_machine):
    store(fresh_machine, "base")
    return fresh_machine


def context(host, *lines: str):
    return host.tree({"Dockerfile": "\n".join(["FROM base", *lines])})


class Redirect(http.server.BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        self.send_response(302)
        self.send_header("Location", f"http:/{self.path}")
        self.end_headers()

    def log_message(self, *_: object) -> None:
        pass


@pytest.fixture
def redirector(internet) -> Iterator[str]:
    """Its `/HOST/PATH` leads to that."""
    with internet.world.entered():
        server = http.server.HTTPServer((WEB, 0), Redirect)
    with server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield f"http://example.com:{server.server_port}"
        server.shutdown()


def test_a_url_is_added_and_unpacked_only_on_request(host, internet, redirector):
    tree = context(
        host,
        f"ADD --checksum={digest(PAGE.encode())} {redirector}/example.org/ /page",
        f"ADD http://example.com/pebble.tgz?v=1 https://example.com/{WHEEL} http://example.com/ /files/",
        "ADD --unpack=true http://example.com/pebble.tgz /unpacked",
    )
    succeed(host, "image", "build", "-t", "built", tree, env={"SSL_CERT_FILE": internet.site.authority})
    found = shell(host, "built", "cat /page; stat -c %a /page; ls /files; ls /unpacked")
    assert found == f"{PAGE}600\n__unnamed__\n{WHEEL}\npebble.tgz\npackage\n"


def test_a_url_is_fetched_again_unless_it_has_a_checksum(host, internet):
    files = internet.site.files
    plain = context(host, "ADD http://example.com/moving /file")
    pinned = context(host, f"ADD --checksum={digest(b'two')} http://example.com/moving /file")
    for content in ["one", "two"]:
        files["/moving"] = ("text/plain", content.encode())
        build(host, plain)
        assert shell(host, "built", "cat /file") == content
    build(host, pinned)
    files["/moving"] = ("text/plain", b"three")
    assert "(cached)" in build(host, pinned)
    assert digest(b"three") in refusal(host, "image", "build", "-t", "no", "--no-cache", pinned)
    del files["/moving"]
    assert "404" in refusal(host, "image", "build", "-t", "no", plain)


def test_a_url_obeys_the_builds_policy(host, internet, redirector):
    def attempt(url: str, *options: str) -> str:
        internet.forget()
        # The machine's own proxy would be a way around the policy.
        env = {"http_proxy": f"http://{WEB}", "HTTP_PROXY": f"http://{WEB}"}
        said = refusal(host, "image", "build", "-t", "no", *options, context(host, f"ADD {url} /f"), env=env)
        assert "may not be reached" in said and internet.visited() == set()
        return said

    assert "does not allow" in attempt("http://example.com/", "--net=none")
    assert internet.questions() == set()
    assert "does not allow" in attempt(f"http://{WEB}/", "--allow=example.com")
    assert "does not allow" in attempt("http://example.com/", "--allow=example.com:443")
    assert "denies" in attempt("http://example.com/", f"--deny={WEB}:80")
    assert "denies" in attempt("http://example.com/", f"--deny={WEB}")
    assert "does not allow" in attempt(f"{redirector}/example.org/", "--allow=example.com")
    for url in [
        "http://intranet.example.com/",
        f"{redirector}/{PRIVATE}/",
        f"http://{MACHINE}:7/",
        "http://localhost:7/",
    ]:
        assert "--allow-private" in attempt(url)
    tree = context(host, "ADD http://intranet.example.com/ /f")
    succeed(
        host,
        "image",
        "build",
        "-t",
        "built",
        f"--allow-private={PRIVATE}",
        tree,
        env={"http_proxy": f"http://{WEB}"},
    )
    assert internet.visited() == {PRIVATE}


def test_a_url_obeys_the_servers_ceiling_for_its_owner_too(host, internet):
    with Server(host, "--deny=example.org") as server:
        words, env = (
            ["image", "build", "-t", "built"],
            {"ARENITE_URL": server.url, "ARENITE_TOKEN": server.token},
        )
        assert "server's policy" in refusal(
            host, *words, context(host, "ADD http://example.org/ /f"), env=env
        )
        assert internet.visited() == set()
        succeed(host, *words, context(host, "ADD http://example.com/ /f"), env=env)


def test_a_step_can_give_up_its_network_but_not_widen_it(host):
    fetch = "wget -q -O /page http://example.com/"
    build(host, context(host, f"RUN --network=none ! {fetch}", f"RUN --network=default {fetch}"))
    assert "no effect" in build(host, context(host, f"RUN --network=host ! {fetch}"), "--net=none")


def test_a_kept_git_folder_has_no_login_nor_has_a_submodules(host, internet):
    def git(*words: str) -> str:
        author = ["-c", "user.name=Tester", "-c", "user.email=tester@example.com"]
        return internet.site.git("-C", "pebble", *author, *words).decode().strip()

    git("checkout", "-q", "-B", "nested")
    (internet.site.folder / "pebble/.gitmodules").write_text(
        '[submodule "inner"]\npath = inner\nurl = ../pebble.git\n'
    )
    git("add", ".gitmodules")
    git("update-index", "--add", "--cacheinfo", f"160000,{git('rev-parse', 'main')},inner")
    git("commit", "-q", "-m", "nested")
    git("checkout", "-q", "main")
    build(host, context(host, "ADD --keep-git-dir http://me:hush-word@example.com/pebble.git#nested /c"))
    found = shell(host, "built", "grep -rl hush-word /c || true; grep -h url /c/.git/modules/inner/config")
    assert found == "\turl = http://example.com/pebble.git\n"


def test_a_repository_is_added_under_the_same_policy(host, internet):
    site, url = internet.site, "http://example.com/pebble.git"
    (site.folder / "pebble/docs").mkdir(exist_ok=True)
    (site.folder / "pebble/docs/note").write_text("note")
    author = ["-c", "user.name=Tester", "-c", "user.email=tester@example.com"]
    for words in ["checkout -q -B docs", "add docs", "commit -q -m docs", "checkout -q main"]:
        site.git("-C", "pebble", *author, *words.split())
    commit = site.git("-C", "pebble", "rev-parse", "docs").decode()[:10]
    tree = context(
        host,
        f"ADD --checksum={commit} {url}#docs /a",
        f"ADD {url}#docs:docs /b",
        f"ADD --keep-git-dir {url} /c",
    )
    build(host, tree)
    assert shell(host, "built", "ls -A /a /b /c").split() == ["/a:", "docs", "/b:", "note", "/c:", ".git"]
    wrong = host.call(["image", "build", "-t", "no", context(host, f"ADD --checksum={commit} {url} /a")])
    assert wrong.returncode == 125 and "--checksum says" in wrong.stderr
    internet.forget()
    assert "git failed" in refusal(
        host, "image", "build", "-t", "no", "--net=none", context(host, f"ADD {url} /a")
    )
    assert internet.visited() == set()
