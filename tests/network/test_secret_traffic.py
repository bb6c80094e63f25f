"""A value reaches its hosts and no others, and does not come back."""

import base64
import hashlib
import json
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import quote

import pytest
import websockets

from harness import Host, Variant, wait_for
from harness.internet import OTHER, WEB
from harness.secrets import (
    BOTH,
    HOST,
    IMPOSTOR,
    OLD,
    OTHER_PLAIN,
    PLAIN,
    STRANGER,
    VALUE,
    curl,
    set_secret,
)

REAL = f"Bearer {VALUE}"
VERSIONS = pytest.mark.parametrize("version", ["--http1.1", "--http2"])


class Box:
    """A sandbox with the secret KEY, which also trusts the test hosts' own authority."""

    def __init__(self, server, authority: Path):
        self.server = server
        self.placeholder = set_secret(
            server.host, "KEY", VALUE, HOST, "unlisted.example.com", f"http://{HOST}:{PLAIN}"
        )
        self.shown = f"Bearer {self.placeholder}"
        library = Path(websockets.__file__).parent
        options = [
            "--secret",
            "KEY",
            "-e",
            "SSL_CERT_FILE=/tmp/own.pem",
            "--mount",
            f"{library}:/opt/websockets",
        ]
        server.output("create", "box", *options)
        # Its first command runs before that file exists.
        self.sh("true")
        server.output("cp", authority, "box:/tmp/own.pem")

    def call(self, script: str):
        return self.server.call("exec", "box", "--", "sh", "-c", script)

    def sh(self, script: str) -> str:
        return self.server.output("exec", "box", "--", "sh", "-ec", script)

    def last_refusal(self) -> str:
        return self.server.json("GET", "/arenite/v1/sandboxes/box/network")["refused"][-1]["reason"]


@pytest.fixture(scope="module")
def box(lasting_internet, lasting_api) -> Iterator[Box]:
    with Host(Variant.of_caller(), lasting_internet.machine) as host, lasting_api.server(host) as server:
        yield Box(server, lasting_internet.site.authority)
        assert VALUE[:12] not in server.log.read_text()


def test_the_value_goes_into_headers_but_into_no_url_or_body(box, api):
    extras = '-H "X-Twice: $KEY,$KEY" --data "$KEY"'
    printed = box.sh(f"echo $KEY; {curl('/digest?' + box.placeholder, extras)}")
    assert printed.split() == [box.placeholder, hashlib.sha256(box.placeholder.encode()).hexdigest()]
    [request] = api.take_requests()
    assert request["url"] == f"/digest?{box.placeholder}"
    assert (request["headers"]["authorization"], request["headers"]["x-twice"]) == (REAL, f"{VALUE},{VALUE}")


def test_a_header_that_hosts_take_apart_keeps_the_placeholder(box, api):
    names = ["origin", "content-type", "access-control-request-headers", "x-forwarded-host"]
    box.sh(curl("/", *(f'-H "{name}: $KEY"' for name in [*names, "x-api-key"])))
    [request] = api.take_requests()
    assert {request["headers"][name] for name in names} == {box.placeholder}
    assert request["headers"]["x-api-key"] == VALUE


@pytest.mark.parametrize(
    ("version", "port", "spoken"),
    [("--http2", BOTH, "2.0"), ("--http1.1", BOTH, "1.1"), ("--http2", OLD, "1.1")],
)
def test_the_client_and_the_host_agree_on_the_version_and_keep_their_connection(
    box, api, version, port, spoken
):
    line = curl("/", version, "-w '%{num_connects} %header{content-length}\\n'", port=port)
    answer = f"<{box.shown}>"
    printed = box.sh(f"{line} https://{HOST}:{port}/").splitlines()
    assert [line.rpartition(" ")[0] for line in printed] == [f"{answer}1", f"{answer}0"]
    assert {line.rpartition(" ")[2] for line in printed} <= {"", str(len(answer))}
    assert [(it["httpVersion"], it["headers"]["authorization"]) for it in api.take_requests()] == [
        (spoken, REAL)
    ] * 2


@pytest.mark.parametrize("login", ["me:{}", "{}:", "x-access-token:{}"])
def test_a_basic_login_gets_the_value_and_comes_back_as_it_was_sent(box, api, login):
    real, sent = (base64.b64encode(login.format(it).encode()).decode() for it in (VALUE, box.placeholder))
    assert box.sh(f'curl -sS -u "{login.format("$KEY")}" https://{HOST}:{BOTH}/') == f"<Basic {sent}>"
    assert api.take_logins() == [f"Basic {real}"]


def test_only_the_hosts_connections_are_opened_and_another_host_gets_the_placeholder(box, api):
    def issuer(host: str) -> str:
        return box.sh(f"{curl('/', '-v', host=host)} 2>&1 | grep issuer:")

    assert "Arenite" in issuer(HOST)
    assert ["CN=authority" in issuer(it) for it in (STRANGER, f"www.{HOST}")] == [True, True]
    assert api.take_logins() == [REAL, box.shown, box.shown]


def test_a_redirect_takes_the_value_to_the_same_host_but_to_no_other(box, api):
    for host in (HOST, STRANGER):
        box.sh(curl(f"/redirect?to=https://{host}:{BOTH}/", "--location-trusted"))
    box.sh(curl(f"/redirect?to=http://{HOST}:{OTHER_PLAIN}/", "--location-trusted"))
    assert api.take_logins() == [REAL, REAL, REAL, box.shown, REAL, box.shown]


@VERSIONS
def test_a_request_whose_host_is_not_the_tls_name_is_refused(box, api, version):
    for named in (STRANGER, f"{HOST}:1", f"{HOST}.{STRANGER}", "unlisted.example.com"):
        assert box.sh(curl("/", version, f"-H 'Host: {named}' -o /dev/null -w %{{http_code}}")) == "421"
    assert "Host is another" in box.last_refusal() and api.take_requests() == []
    box.sh(curl("/", version, f"-H 'Host: {HOST.upper()}'"))
    box.sh(curl("/", version, f"-H 'Host: {HOST}'", host=STRANGER))
    assert api.take_logins() == [REAL, box.shown]


@pytest.mark.parametrize(("scheme", "port"), [("https", BOTH), ("http", PLAIN)])
def test_the_name_must_lead_to_the_address_that_is_dialled(box, api, scheme, port):
    def at(address: str):
        return box.call(curl("/", f"--resolve {HOST}:{port}:{address}", port=port, scheme=scheme))

    assert at(OTHER).returncode != 0 and f"{OTHER} is not its address" in box.last_refusal()
    assert api.take_requests() == []
    assert at(WEB).returncode == 0 and api.take_logins() == [REAL]


@VERSIONS
def test_a_host_with_a_wrong_certificate_is_sent_nothing(box, api, internet, version):
    internet.dns.zone["unlisted.example.com"] = internet.dns.zone[HOST]
    status = "--insecure -o /dev/null -w %{http_code}"
    assert box.sh(curl("/", version, status, port=IMPOSTOR)) == "502"
    assert "no known authority" in box.last_refusal()
    assert box.sh(curl("/", version, status, host="unlisted.example.com")) == "502"
    assert "not valid for name" in box.last_refusal() and api.take_requests() == []
    assert box.sh(curl("/", version, status)) == "200"


def test_plain_http_gets_the_value_only_where_the_secret_names_it(box, api):
    for host, port in [(HOST, PLAIN), (HOST, OTHER_PLAIN), (STRANGER, PLAIN), (HOST, PLAIN)]:
        assert box.sh(curl(host=host, port=port, scheme="http")) == f"<{box.shown}>"
    assert api.take_logins() == [REAL, box.shown, box.shown, REAL]
    second = curl("/", f"-H 'Host: {STRANGER}' -w %{{http_code}}", port=PLAIN, scheme="http")
    assert box.sh(f"{curl(port=PLAIN, scheme='http')} --next {second.removeprefix('curl ')}").endswith("421")
    assert api.take_logins() == [REAL]


def test_other_protocols_to_the_host_pass_whoever_speaks_first(box):
    program = f"""
import socket
with socket.create_connection(("{HOST}", 25)) as greeter, socket.create_connection(("{HOST}", 7)) as echo:
    echo.sendall(b"GET")
    print(greeter.recv(3), echo.recv(3))
"""
    assert box.server.output("exec", "box", "--", "python3", "-c", program) == "b'220' b'GET'\n"


@VERSIONS
def test_the_placeholder_goes_back_into_the_head_and_the_trailers(box, version):
    printed = box.sh(curl("/head", version, "-i -H 'TE: trailers'")).lower()
    assert "9ftw2lm4rv8" not in printed
    assert f"x-login: {box.shown.lower()}" in printed and f"x-late: {box.shown.lower()}" in printed


@VERSIONS
def test_the_placeholder_goes_back_into_a_body_however_it_comes(box, version):
    answer = f"<{box.shown}>"
    assert box.sh(curl("/trickle", version)) == answer
    assert box.sh(curl("/large", version)) == ("x" * 16_381 + answer) * 100
    for packing in ("gzip", "deflate", "raw", "zstd"):
        assert box.sh(curl(f"/packed?as={packing}", version, "--compressed")) == answer + " " * 100_000, (
            packing
        )
    assert "cannot be searched" in box.sh(curl("/packed?as=br", version, "--compressed"))
    # A gRPC message says how long it is.
    assert box.sh(curl("/grpc", version)) == f"<Bearer {box.placeholder[: len(VALUE)]}>"


@VERSIONS
def test_a_range_has_the_bytes_that_it_names_but_no_part_of_the_value(box, version):
    digits = "0123456789" * 20
    whole = f"{digits}<Bearer {box.placeholder[: len(VALUE)]}>{digits}"
    total = len(whole)

    def fetch(*ranges: str) -> list[str]:
        shown = "-w '|%{http_code}|%header{content-range}\\n'"
        return box.sh("; ".join(curl("/ranged", version, f"-r {it}", shown) for it in ranges)).splitlines()

    parts = {"0-4": (0, 4), "205-214": (205, 214), "215-224": (215, 224), "225-": (225, total - 1)}
    parts |= {"-210": (total - 210, total - 1), "400-999": (400, total - 1)}
    assert fetch(*parts) == [
        f"{whole[first : last + 1]}|206|bytes {first}-{last}/{total}" for first, last in parts.values()
    ]
    beyond, several = fetch(f"{total}-")[-1], fetch("205-214,215-224")
    assert (beyond, several) == (f"|416|bytes */{total}", [f"{digits}<{box.shown}>{digits}|200|"])


def test_a_value_that_is_escaped_or_in_base64_does_not_come_back(box):
    in_url, in_json, *in_base64 = box.sh(curl("/spellings")).splitlines()
    assert (in_url, json.loads(in_json)) == (quote(box.shown), box.shown)
    for prefix, text in zip(("", "x", "xy"), in_base64, strict=True):
        real = base64.b64encode((prefix + REAL).encode()).decode()
        assert text[:8] == real[:8] and real[16:-4] not in text


def test_a_value_in_another_case_or_with_characters_as_codes_does_not_come_back(box):
    assert box.sh(curl("/respelled")).splitlines() == [box.shown.lower(), box.shown.upper(), box.shown]


@VERSIONS
def test_an_answer_that_breaks_off_is_seen_to_and_gives_no_part_of_the_value(box, version):
    done = box.call(curl("/cut", version))
    assert done.returncode != 0 and "<Bearer ".startswith(done.stdout)
    assert box.sh(curl("/until-closed", version, port=OLD)) == f"<{box.shown}>"


@VERSIONS
@pytest.mark.parametrize("query", ["", "?gzip"])
def test_a_streamed_answer_is_not_held_back(box, version, query):
    # The host sends no more until the first event has arrived.
    script = (
        f'{curl("/events" + query, version, "-N")} | (read -r first; echo "$first"; {curl("/go-on")}; cat)'
    )
    assert box.sh(script) == f"data: {box.shown}\n\ndata: done\n\n"


@VERSIONS
def test_an_upload_arrives_whole(box, version):
    upload = curl("/digest", version, "-T -")
    assert box.sh(f"head -c 3000000 /dev/zero | {upload}") == hashlib.sha256(bytes(3_000_000)).hexdigest()


def test_a_websocket_gets_the_value_and_its_messages_the_placeholder(box, api):
    program = f"""
import json, os, sys
sys.path.insert(0, "/opt")
from websockets.sync.client import connect
headers = {{"Authorization": "Bearer " + os.environ["KEY"]}}
with connect("wss://{HOST}:{OLD}/", additional_headers=headers) as socket:
    heard = [socket.recv()]
    socket.send("hello")
    heard += [socket.recv().strip() for _ in range(3)]
    try:
        socket.recv()
    except Exception as closed:
        print(json.dumps([*heard, closed.rcvd.code, closed.rcvd.reason]))
"""
    heard = json.loads(box.server.output("exec", "box", "--", "python3", "-c", program))
    assert heard == [box.shown, "hello", box.shown, box.shown, 4000, box.shown]
    [request] = api.take_requests()
    assert (
        request["headers"]["authorization"] == REAL and "sec-websocket-extensions" not in request["headers"]
    )


def test_a_request_with_too_many_placeholders_is_refused(box, api):
    for count, status in [(63, "200"), (64, "431")]:
        header = f"-H 'X-Many: {box.placeholder * count}' -o /dev/null -w %{{http_code}}"
        assert box.sh(curl("/", header)) == status
    assert api.take_logins() == [REAL]


def test_the_authority_is_good_only_for_the_hosts_and_its_key_is_not_in_the_sandbox(box):
    text = box.sh("openssl x509 -in $NODE_EXTRA_CA_CERTS -noout -ext nameConstraints,basicConstraints")
    permitted, _, excluded = text.partition("Permitted:")[2].partition("Excluded:")
    assert permitted.split() == [f"DNS:{HOST}", "DNS:unlisted.example.com"]
    assert "IP:0.0.0.0/0.0.0.0" in excluded and "pathlen:0" in text and "Name Constraints: critical" in text
    assert box.sh("cat $(dirname $SSL_CERT_FILE)/* | grep BEGIN | sort -u") == "-----BEGIN CERTIFICATE-----\n"


def test_a_program_that_does_not_trust_the_authority_is_told_why(box, api):
    assert box.call(curl("/", "--cacert /tmp/own.pem")).returncode == 60
    wait_for(lambda: "trust the file that SSL_CERT_FILE names" in box.last_refusal())
    assert api.take_requests() == []
