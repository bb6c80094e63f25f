"""A port that is published at a secret URL: by path, at an origin of its own, and under a domain."""

import contextlib
import gzip
import http.client
import json
import re
import signal
import socket
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from urllib.parse import quote, urlsplit

import pytest
from concave import Sandbox
from websockets.exceptions import ConnectionClosed
from websockets.sync.client import connect

from harness import Host, Variant, need, wait_for, web_app
from harness.concave_sdk import HOME, Concave, output
from harness.server import Server, free_port

SECRET = "[0-9a-f]{32}"
DOMAIN = "apps.example.test"
NAVIGATE = {"Sec-Fetch-Mode": "navigate"}


class Site:
    """A published URL. Whatever host it names, loopback is dialled, so no name is looked up."""

    def __init__(self, url: str, port: int | None = None):
        parts = urlsplit(url)
        self.url, self.host, self.prefix, self.port = url, parts.netloc, parts.path, port or parts.port
        self.secret = re.search(SECRET, url)[0]

    def at_own_origin(self) -> "Site":
        return Site(f"http://{self.secret}.localhost:{self.port}")

    @contextlib.contextmanager
    def open(self, path="/", method="GET", body=None, headers=None) -> Iterator[http.client.HTTPResponse]:
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", self.port, timeout=60)) as connection:
            connection.request(method, self.prefix + path, body, {"Host": self.host, **(headers or {})})
            yield connection.getresponse()

    def status(self, path="/", **options) -> int:
        with self.open(path, **options) as response:
            return response.status

    def location(self, path: str, **options) -> str:
        with self.open(path, **options) as response:
            assert response.status in (302, 307), response.read()
            (location,) = response.headers.get_all("Location")
            return location

    def seen(self, path="/", **options) -> dict:
        """The request, as the app got it."""
        with self.open(path, **options) as response:
            assert response.status == 418, response.read()
            return json.load(response)

    def websocket(self, path: str = "/socket"):
        dialled = socket.create_connection(("127.0.0.1", self.port), 60)
        return connect(f"ws://{self.host}{self.prefix}{path}", sock=dialled)


def start_app(sbx: Sandbox, port: int = 8000) -> None:
    sbx.files.write(f"{HOME}/app.py", Path(web_app.__file__).read_text(), overwrite=True)
    output(sbx, f"python3 app.py {port} & until : < /dev/tcp/127.0.0.1/{port}; do sleep 0.01; done")


def publish_app(sbx: Sandbox, port: int = 8000) -> Site:
    start_app(sbx, port)
    return Site(sbx.network.publish(port))


def listening(server: Server) -> set[str]:
    lines = server.host.outside([need("ss"), "-Hltnp"]).stdout.splitlines()
    return {line.split()[3] for line in lines if f"pid={server.process.pid}," in line}


@pytest.fixture
def machine() -> Iterator[Host]:
    with Host(Variant.of_caller()) as host:
        yield host


@pytest.fixture
def site(sbx) -> Site:
    return publish_app(sbx)


@pytest.fixture(scope="module")
def domain_server() -> Iterator[Server]:
    with Host(Variant.of_caller()) as host, Server(host, "--publish-domain", DOMAIN) as running:
        yield running


@pytest.fixture(params=["by path", "own origin", "under a domain"])
def published(request, server) -> Iterator[tuple[Sandbox, Site]]:
    """The app, by each of the ways to reach it."""
    server = request.getfixturevalue("domain_server") if request.param == "under a domain" else server
    with Concave(server) as sdk:
        sbx = sdk.create()
        site = publish_app(sbx)
        yield sbx, site.at_own_origin() if request.param == "own origin" else site


def test_the_second_port_opens_at_the_first_publish_and_no_wider_than_the_first(own_sdk):
    server, sbx = own_sdk.server, own_sdk.create()
    assert listening(server) == {f"127.0.0.1:{server.port}"}
    site = Site(sbx.network.publish(8000))
    assert re.fullmatch(rf"http://127\.0\.0\.1:\d+/{SECRET}", site.url) and site.port != server.port
    assert listening(server) == {f"127.0.0.1:{server.port}", site.host}


def test_a_request_and_its_answer_pass_untouched(published):
    _, site = published
    sent = {"Authorization": "Bearer the-apps-own", "X-Mixed-Case": "kept", "Cookie": "a=1"}
    path = f"/a%20b//%2F/../{site.secret}?q=%26&r"
    seen = site.seen(path, method="POST", body=bytes(20 << 20), headers=sent)
    assert (seen["method"], seen["path"], seen["size"]) == ("POST", path, 20 << 20)
    assert seen["headers"].items() >= {**sent, "Host": site.host}.items()
    assert site.seen(method="OPTIONS")["method"] == "OPTIONS"
    with site.open("/gzip") as response:
        assert (response.status, response.headers.get_all("Set-Cookie")) == (418, ["a=1", "b=2"])
        assert json.loads(gzip.decompress(response.read()))["path"] == "/gzip"


def test_bodies_stream_both_ways_at_once(published):
    _, site = published
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", site.port, timeout=60)) as connection:
        headers = {"Host": site.host, "Transfer-Encoding": "chunked"}
        connection.request("POST", f"{site.prefix}/duplex", b"3\r\none\r\n", headers)
        response = connection.getresponse()
        assert response.read(3) == b"one"
        connection.sock.sendall(b"3\r\ntwo\r\n0\r\n\r\n")
        assert response.read() == b"two"


def test_a_websocket_carries_frames_both_ways(published):
    _, site = published
    with site.websocket("/socket?a=b") as peer:
        head = json.loads(peer.recv(60))
        assert (head["path"], head["headers"]["Host"]) == ("/socket?a=b", site.host)
        for message in ("héllo", b"\0\xff"):
            peer.send(message)
            assert peer.recv(60) == message


def test_the_apis_paths_are_the_apps(published):
    sbx, site = published
    token = {"Authorization": f"Bearer {sbx.api_key}"}
    for path in ("/healthz", "/openapi.json", "/api/v1/sandboxes", "/arenite/v1/sandboxes"):
        assert site.seen(path, headers=token)["path"] == path


@pytest.mark.parametrize("ending", ["unpublish", "delete"])
def test_the_end_of_a_url_cuts_its_streams_and_websockets(published, ending):
    sbx, site = published
    with site.open("/wait") as response, site.websocket() as peer:
        assert response.read(1) == b"{" and peer.recv(60)
        assert sbx.network.unpublish(8000) if ending == "unpublish" else sbx.delete()
        assert site.status() == 404
        with pytest.raises((http.client.IncompleteRead, ConnectionResetError)):
            response.read()
        with pytest.raises(ConnectionClosed):
            peer.recv(60)


def test_a_kept_connection_does_not_keep_a_url_alive(sbx, site):
    with contextlib.closing(http.client.HTTPConnection(site.host, timeout=60)) as connection:
        for expected in (418, 404):
            connection.request("GET", site.prefix)
            response = connection.getresponse()
            assert (response.status, bool(response.read())) == (expected, True)
            sbx.network.unpublish(8000)


def test_the_bare_url_is_the_apps_root(site):
    assert [site.seen(path)["path"] for path in ("", "/", "?a=b", "//a")] == ["/", "/", "/?a=b", "//a"]


def test_a_location_on_the_same_site_gets_the_prefix_back(site):
    def answered(site: Site, location: str) -> str:
        return site.location(f"/redirect?{quote(location)}")

    for location in ("/", "/a/b?c=/d"):
        assert answered(site, location) == site.prefix + location
        assert answered(site.at_own_origin(), location) == location
    assert answered(site, f"http://{site.host}/a") == f"{site.url}/a"
    for location in ("relative", "//other.test/a", "https://other.test/a"):
        assert answered(site, location) == location


def test_curl_follows_a_redirect_within_the_app(server, site):
    done = server.host.outside([need("curl"), "-sSL", f"{site.url}/redirect?/there"])
    assert json.loads(done.stdout)["path"] == "/there"


def test_a_navigation_is_sent_to_an_origin_of_its_own(site):
    origin = site.at_own_origin()
    assert site.location("", headers=NAVIGATE) == f"{origin.url}/"
    assert site.location("/a%20b?c=d", headers=NAVIGATE) == f"{origin.url}/a%20b?c=d"
    assert site.location("//other.test", headers=NAVIGATE) == f"{origin.url}//other.test"
    assert site.status("/form", method="POST", body=b"a=b", headers=NAVIGATE) == 307
    assert origin.seen("/a", headers=NAVIGATE)["path"] == "/a"
    assert site.seen("/a", headers={"Sec-Fetch-Mode": "cors"})["path"] == "/a"


def test_a_page_that_came_by_path_finds_its_absolute_paths_but_may_have_no_service_worker(site):
    bare = Site(site.url)
    bare.prefix = ""
    assert bare.location("/app.js?a", headers={"Referer": f"{site.url}/page"}) == f"{site.prefix}/app.js?a"
    worker = {"Service-Worker": "script"}
    assert [way.status("/app.js", headers=worker) for way in (site, site.at_own_origin())] == [403, 200]


def test_in_a_browser_absolute_paths_and_websockets_work(server, site):
    flags = [
        *("--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
        *("--disable-background-networking", "--disable-component-update"),
        *(["--no-sandbox"] if server.host.is_root else []),
        "--host-resolver-rules=MAP *.localhost 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
        f"--user-data-dir={server.host.folder()}",
    ]
    done = server.host.outside([need("chromium"), *flags, "--dump-dom", f"{site.url}/page?a=b"])
    assert f"echoed at {site.at_own_origin().url}/page?a=b" in done.stdout, done.stdout + done.stderr


def test_without_the_secret_there_is_neither_an_app_nor_the_api(server, sbx, site):
    token = {"Authorization": f"Bearer {server.token}"}
    wrong = site.secret[:-1] + ("1" if site.secret.endswith("0") else "0")
    bare = Site(site.url)
    bare.prefix = ""
    api = ["/healthz", "/openapi.json", "/api/v1/sandboxes", "/api/2.0/sandboxes", "/arenite/v1/sandboxes"]
    near = [f"/{wrong}", site.prefix[:-1], f"{site.prefix}0", f"/a{site.prefix}", f"/{sbx.id}"]
    for path in ("/", *api, *near):
        assert bare.status(path, headers=token) == bare.status(path, headers=NAVIGATE) == 404, path
    assert Site(f"http://{wrong}.localhost:{site.port}").status() == 404
    assert server.request("GET", site.prefix)[0] == 404
    assert site.status() == 418


def test_each_port_has_one_url_until_it_is_unpublished(sdk, sbx, site):
    with ThreadPoolExecutor() as pool:
        (other_port,) = set(pool.map(sbx.network.publish, [65535] * 5))
    other_sandbox = publish_app(sdk.create())
    assert len({site.url, other_port, other_sandbox.url}) == 3
    assert (sbx.network.publish(8000), Site(other_port).status()) == (site.url, 502)
    with other_sandbox.websocket() as peer:
        assert peer.recv(60)
        assert [sbx.network.unpublish(port) for port in (8000, 8000, 1)] == [True, False, False]
        peer.send("undisturbed")
        assert peer.recv(60) == "undisturbed"
    again = Site(sbx.network.publish(8000))
    assert [found.status() for found in (site, again, Site(other_port))] == [404, 418, 502]


def test_the_port_is_dialled_inside_the_sandbox(server, sbx):
    assert Site(sbx.network.publish(server.port)).status("/healthz") == 502


def test_many_requests_at_once_are_each_answered(site):
    paths = [f"/{number}" for number in range(100)]
    with ThreadPoolExecutor(25) as pool:
        assert [seen["path"] for seen in pool.map(site.seen, paths)] == paths


def test_a_url_is_a_502_while_nothing_can_answer_and_starts_nothing(server, sbx):
    site = Site(sbx.network.publish(8000))
    assert site.status() == 502
    start_app(sbx)
    sbx.pause()
    assert (site.status(), server.state(sbx.id)) == (502, "paused")
    sbx.resume()
    assert site.status() == 418
    server.output("stop", sbx.id)
    assert (site.status(), server.state(sbx.id)) == (502, "stopped")
    server.output("start", sbx.id)
    start_app(sbx)
    assert site.status() == 418


def test_a_url_outlives_the_server_and_an_ended_one_stays_ended(own_sdk):
    server, sbx = own_sdk.server, own_sdk.create()
    ended = Site(sbx.network.publish(8000))
    sbx.network.unpublish(8000)
    site = publish_app(sbx)
    server.crash_and_restart()
    assert (site.status(), ended.status(), sbx.network.publish(8000)) == (418, 404, site.url)
    assert server.end(signal.SIGTERM) == 0
    server.start()
    assert site.status() == 502
    start_app(sbx)
    assert site.status() == 418


def test_a_server_starts_although_its_second_port_has_been_taken(own_sdk):
    server, sbx = own_sdk.server, own_sdk.create()
    site = publish_app(sbx)
    server.end(signal.SIGKILL)
    with socket.create_server(("127.0.0.1", site.port)):
        server.start()
        moved = Site(sbx.network.publish(8000))
        assert (moved.port != site.port, moved.secret) == (True, site.secret)
        assert moved.status() == 418


def test_a_sandbox_that_expires_takes_its_url_along(server):
    name = server.output("create", "--lifetime", "6s").strip()
    site = Site(server.output("publish", name, "8000").strip())
    wait_for(lambda: site.status() == 404)


def test_a_new_sandbox_does_not_inherit_the_url_of_its_namesake(server):
    name = server.output("create").strip()
    site = Site(server.output("publish", name, "8000").strip())
    server.output("rm", name)
    server.output("create", name)
    assert (site.status(), json.loads(server.output("inspect", name))["published"]) == (404, {})
    server.output("rm", name)


def test_the_command_line_and_the_api_publish_the_same_url(server, sbx, site):
    def listed() -> dict:
        return json.loads(server.output("inspect", sbx.id))["published"]

    ports = f"/arenite/v1/sandboxes/{sbx.id}/ports"
    assert server.output("publish", sbx.id, "8000") == f"{site.url}\n"
    other = server.json("POST", f"{ports}/9000/publish")["url"]
    assert listed() == {"8000": site.url, "9000": other}
    server.output("unpublish", sbx.id, "9000")
    server.json("POST", f"{ports}/8000/unpublish")
    assert (listed(), site.status(), Site(other).status()) == ({}, 404, 404)
    for verb in ("publish", "unpublish"):
        for port in ("0", "65536", "x"):
            status, _, body = server.request("POST", f"{ports}/{port}/{verb}")
            done = server.call(verb, sbx.id, port)
            assert (status, b"port" in body, done.returncode, "port" in done.stderr.lower()) == (
                400,
                True,
                125,
                True,
            )
        done = server.call(verb, "absent", "80")
        assert (done.returncode, "absent" in done.stderr) == (125, True)


def test_the_operator_may_choose_the_second_port(machine):
    port = free_port()
    with Server(machine, "--publish-port", str(port)) as server, Concave(server) as sdk:
        site = publish_app(sdk.create())
        assert (site.port, site.status()) == (port, 418)


def test_under_a_domain_the_host_decides_and_never_leads_to_the_api(domain_server):
    server, token = domain_server, {"Authorization": f"Bearer {domain_server.token}"}
    with Concave(server) as sdk:
        site = publish_app(sdk.create())
        assert site.url == f"http://{site.secret}.{DOMAIN}:{server.port}"
        assert listening(server) == {f"127.0.0.1:{server.port}"}
        curl = [need("curl"), "-sS", "--resolve", f"{site.host}:127.0.0.1", f"{site.url}/a"]
        assert json.loads(server.host.outside(curl).stdout)["path"] == "/a"
        assert site.seen("/a", headers=NAVIGATE)["path"] == "/a"
        assert site.location("/redirect?/a") == "/a"
        name = f"{site.secret}.{DOMAIN}"
        for host, expected in [
            *((host, 418) for host in (name, name.upper(), f"{name}.", f"{name}:443")),
            *((f"{label}.{DOMAIN}", 404) for label in ("0" * 32, "www", f"a.{site.secret}")),
            (f"WWW.{DOMAIN.upper()}.:1", 404),
            (f"other{DOMAIN}", 200),
        ]:
            assert site.status("/api/v1/sandboxes", headers={**token, "Host": host}) == expected, host


@pytest.mark.parametrize(
    ("setting", "url"),
    [
        (f"*.{DOMAIN}", "http://{secret}.apps.example.test:{port}"),
        (f"https://{DOMAIN}:8443", "https://{secret}.apps.example.test:8443"),
        (f"https://*.{DOMAIN.upper()}/", "https://{secret}.apps.example.test"),
    ],
    ids=["wildcard", "scheme and port", "scheme"],
)
def test_the_domain_may_stand_in_the_file_with_what_the_public_sees(machine, setting, url):
    (machine.data_dir / "arenite.toml").write_text(f'publish_domain = "{setting}"')
    with Server(machine) as server, Concave(server) as sdk:
        sbx = sdk.create()
        start_app(sbx)
        site = Site(sbx.network.publish(8000), server.port)
        assert (site.url, site.status()) == (url.format(secret=site.secret, port=server.port), 418)


@pytest.mark.parametrize(
    ("option", "value"),
    [
        *(("--publish-domain", value) for value in ("", "a b.test", "a.*.test", "ftp://a.test", "a.test/b")),
        *(("--publish-domain", value) for value in ("127.0.0.1", "a.test:port")),
        *(("--publish-port", value) for value in ("65536", "x")),
    ],
)
def test_a_wrong_setting_is_refused_by_name(default_host, option, value):
    done = default_host.call(["serve", option, value, "--", "true"])
    assert (done.returncode, option in done.stderr) == (125, True), done.stderr
