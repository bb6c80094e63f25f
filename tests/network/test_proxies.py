"""Outbound connections through the machine's proxy, and through one that E2B's SDK names."""

import hashlib
import json
import sys
from collections.abc import Iterator

import pytest

from harness import proxies as at
from harness.e2b_sdk import E2b
from harness.internet import GREETING, OTHER, PRIVATE, UNROUTED, WEB, Port, bulk
from harness.proxies import ADDRESS, NAME, PASSWORD, TWO_FACED, UNKNOWN_TO_THE_MACHINE, USER, Proxies
from harness.secrets import BOTH, HOST, PLAIN, PLAIN_VALUE, curl, set_secret
from harness.server import Server
from harness.teams import Member, create
from harness.visitor import REFUSED, UNKNOWN_NAME, in_run, report
from harness.web import PAGE

HTTP = {"HTTPS_PROXY": f"http://{ADDRESS}:{at.HTTP}"}
KINDS = {
    "http": {"https_proxy": f"{NAME}:{at.HTTP}"},
    "http-login": {
        "HTTPS_PROXY": f"http://{USER}:{PASSWORD.replace('_', '%5F')}@{NAME}:{at.HTTP_WITH_LOGIN}"
    },
    "https": {"ARENITE_PROXY": f"https://{NAME}:{at.HTTP_OVER_TLS}"},
    "socks": {"ALL_PROXY": f"socks5://{ADDRESS}:{at.SOCKS}"},
    "socks-login": {"all_proxy": f"socks5h://{USER}:{PASSWORD}@{NAME}:{at.SOCKS_WITH_LOGIN}"},
}


@pytest.fixture(scope="module")
def lasting_proxies(lasting_internet) -> Iterator[Proxies]:
    with Proxies(lasting_internet) as made:
        yield made


@pytest.fixture(autouse=True)
def proxies(lasting_proxies: Proxies) -> Proxies:
    lasting_proxies.forget()
    return lasting_proxies


def results(machine, env: dict, options: str, *calls: tuple) -> list:
    return report(machine, options.split(), *calls, env=env)["results"]


@pytest.mark.parametrize("kind", KINDS)
def test_only_what_the_policy_permits_goes_through_the_proxy(machine, internet, kind):
    assert results(machine, {}, "--net public", ("echo", UNROUTED)) != ["ok"]
    env = {**KINDS[kind], "SSL_CERT_FILE": internet.site.authority}
    with in_run(machine, "--net", "public", "--deny", OTHER, env=env) as inside:
        assert [inside.echo(host) for host in (UNROUTED, OTHER, PRIVATE)] == ["ok", REFUSED, REFUSED]
        inside.hold("mail", UNROUTED, Port.GREETS_THEN_ECHOES)
        assert inside.receive("mail") == GREETING
    assert internet.visited() == {UNROUTED}
    assert "proxy" not in machine.output("--net", "public", "--", "env", env=env).lower()


def test_a_large_download_is_whole_through_a_proxy_with_tls(machine, internet):
    env = {**KINDS["https"], "SSL_CERT_FILE": internet.site.authority}
    calls = [("hold", "a", UNROUTED, Port.SENDS_BULK), ("digest_of_rest", "a")]
    assert results(machine, env, "--net public", *calls)[1] == hashlib.sha256(bulk()).hexdigest()


@pytest.mark.parametrize(
    ("url", "reason"),
    [
        (f"http://{ADDRESS}:{Port.CLOSED}", "cannot be reached"),
        (f"http://{ADDRESS}:{at.HTTP_WITH_LOGIN}", "login"),
        (f"http://{ADDRESS}:{at.HTTP_FOR_443}", "403"),
        (f"https://{NAME}:{at.HTTP_OVER_TLS}", "certificate"),
        (f"socks5://{USER}:wrong-word@{ADDRESS}:{at.SOCKS_WITH_LOGIN}", "auth"),
        (f"ftp://{USER}:wrong-word@{ADDRESS}", "ALL_PROXY"),
    ],
)
def test_when_the_proxy_fails_nothing_goes_around_it(machine, internet, url, reason):
    made = report(machine, ["--net", "public"], ("echo", WEB), env={"ALL_PROXY": url})
    assert made["results"] == [REFUSED] and reason in made["refused"][0]["reason"]
    assert "wrong-word" not in json.dumps(made) and internet.visited() == set()


def test_a_secret_reaches_its_host_through_the_proxy(fresh_machine, proxies, api):
    set_secret(fresh_machine, "KEY", PLAIN_VALUE, HOST, f"http://{HOST}:{PLAIN}")
    script = f"{curl()}; {curl(port=PLAIN, scheme='http')}"
    fresh_machine.output("--secret", "KEY", "--", "sh", "-ec", script, env={**HTTP, **api.env})
    assert api.take_logins() == [f"Bearer {PLAIN_VALUE}"] * 2
    assert proxies.asked_by_http() == [f"CONNECT {HOST}:{BOTH}", f"CONNECT {HOST}:{PLAIN}"]


def test_no_proxy_and_the_proxy_itself_are_reached_directly(machine, proxies):
    env = {**HTTP, "NO_PROXY": f"localhost, .Example.COM,{OTHER}/32"}
    calls = [("echo", "www.example.com"), ("echo", OTHER), ("connect", ADDRESS, at.HTTP), ("echo", UNROUTED)]
    assert results(machine, env, "--net public", *calls) == ["ok"] * 4
    assert proxies.asked_by_http() == [f"CONNECT {UNROUTED}:7"]
    assert results(machine, {**HTTP, "ARENITE_PROXY": "none"}, "--net public", ("echo", WEB)) == ["ok"]
    assert len(proxies.asked_by_http()) == 1


def test_the_proxy_looks_up_only_the_names_that_a_rule_lists(machine, internet, proxies):
    calls = [("echo", UNKNOWN_TO_THE_MACHINE), ("echo", TWO_FACED)]
    assert results(machine, HTTP, "--net public", *calls) == [UNKNOWN_NAME, "ok"]
    assert results(machine, HTTP, f"--allow *.example.net,{TWO_FACED} --deny {WEB}", *calls) == [
        UNKNOWN_NAME,
        "ok",
    ]
    assert internet.visited() == {OTHER}
    more = [("echo", UNKNOWN_TO_THE_MACHINE, 25), ("echo", "241.0.0.1")]
    assert results(machine, HTTP, "--allow *.example.net:7", *calls, *more) == [
        "ok",
        UNKNOWN_NAME,
        REFUSED,
        REFUSED,
    ]
    assert proxies.asked_by_http()[2:] == [f"CONNECT {UNKNOWN_TO_THE_MACHINE}:7"]
    env = {**HTTP, "ARENITE_PROXY_NAMES": "all"}
    assert results(machine, env, "--net public", calls[0], ("echo", "a.localhost"))[0] == "ok"
    assert proxies.asked_by_http()[3:] == [f"CONNECT {UNKNOWN_TO_THE_MACHINE}:7"]


def test_another_workspace_cannot_make_the_proxy_look_a_name_up(fresh_machine, internet):
    connect = f"import socket; s = socket.create_connection(('{TWO_FACED}', 7)); s.send(b'a'); s.recv(1)"
    with Server(fresh_machine, wrapper=["env", f"HTTPS_PROXY={HTTP['HTTPS_PROXY']}"]) as server:
        for client, address in [(Member(server), OTHER), (server, PRIVATE)]:
            internet.forget()
            name = client.output("create", "--allow", TWO_FACED).strip()
            client.output("exec", name, "--", "python3", "-Sc", connect)
            assert internet.visited() == {address}
            client.delete_all()


def test_plain_http_passes_a_proxy_that_tunnels_only_to_port_443(machine, internet, proxies):
    env = {"HTTPS_PROXY": f"http://{ADDRESS}:{at.HTTP_FOR_443}"}
    script = (
        "curl -sf example.com example.com/?again --next -sf -H 'Host: example.org' example.com || echo cut"
    )
    assert machine.output("--allow", "example.com", "--", "sh", "-c", script, env=env) == PAGE * 2 + "cut\n"
    asked = [request for request in proxies.asked_by_http() if request.startswith("GET")]
    assert asked == ["GET http://example.com/", "GET http://example.com/?again"]


# The SDK dials from threads of its own, so all of its process has to be in the machine's network.
WITH_E2B = """
import json, sys
from e2b import Sandbox, SandboxException
proxy, refused, hosts = json.load(sys.stdin)
def reach(sbx):
    script = f"for a in {hosts}; do curl -sfo /dev/null $a && echo $a; done; true"
    return sbx.commands.run(script).stdout.split()
def refusal(proxy):
    try:
        Sandbox.create(network={"egress_proxy": proxy})
    except SandboxException as error:
        return str(error)
deny = [hosts.split()[-1]]
sbx = Sandbox.create(network={"egress_proxy": proxy, "deny_out": deny})
seen = {"described": sbx.get_info().network["egress_proxy"], "created": reach(sbx)}
seen["forked"] = reach(sbx.fork()[0])
sbx.pause()
seen["resumed"] = reach(sbx.connect())
sbx.update_network({"egress_proxy": {**proxy, "tls": True}})
seen["untrusted"] = reach(sbx)
sbx.update_network({})
print(json.dumps([{**seen, "removed": reach(sbx)}, [refusal(proxy) for proxy in refused]]))
"""


@pytest.mark.parametrize(
    "behind", [[], [f"HTTPS_PROXY={HTTP['HTTPS_PROXY']}"]], ids=["direct", "behind-a-proxy"]
)
def test_e2bs_egress_proxy_carries_what_its_rules_permit(fresh_machine, internet, proxies, behind):
    address, tls = f"{WEB}:{at.SOCKS_OVER_TLS}", {"server_name": NAME}
    authority = {"ca_cert": internet.site.authority.read_text()}
    proxy = {"address": address, "username": USER, "password": PASSWORD, "tls": {**tls, **authority}}
    refused = {
        "--allow-private": {"address": f"{PRIVATE}:1080"},
        "loopback": {"address": "localhost:1080"},
        "server's policy": {"address": f"{WEB}:1080"},
        "no IPv4 address": {"address": "nowhere.example.com:1080"},
        "a port": {"address": NAME},
        "PEM": {"address": address, "tls": {"ca_cert": "text"}},
    }
    given = [proxy, list(refused.values()), f"{UNROUTED} {OTHER}"]
    with (
        Server(fresh_machine, "--deny", f"{WEB}:1080", wrapper=["env", *behind]) as server,
        E2b(server) as e2b,
    ):
        done = fresh_machine.outside([sys.executable, "-c", WITH_E2B], e2b.env, input=json.dumps(given))
        assert PASSWORD not in server.output("ls", "--json") + server.log.read_text()
    assert done.returncode == 0, done.stderr
    seen, refusals = json.loads(done.stdout)
    assert seen == {
        "described": {"address": address, "username": USER, "tls": tls},
        **{step: [UNROUTED] for step in ("created", "forked", "resumed")},
        "untrusted": [],
        "removed": [UNROUTED, OTHER] if behind else [OTHER],
    }
    assert all(words in said for words, said in zip(refused, refusals, strict=True)), refusals
    assert (f"CONNECT {address}" in proxies.asked_by_http()) == bool(behind)


DROPS_ITS_PROXY = f"""
import json, sys
from e2b import Sandbox
name, proxy = json.load(sys.stdin)
sbx = Sandbox.connect(name)
sbx.update_network({{"egress_proxy": proxy}})
program = '''
import http.client, os, time
early, late = (http.client.HTTPConnection("{HOST}", {PLAIN}) for _ in range(2))
early.connect()
open("/tmp/dialled", "w").close()
while not os.path.exists("/tmp/dropped"):
    time.sleep(0.01)
for path, connection in [("/early", early), ("/late", late)]:
    try:
        connection.request("GET", path, headers={{"Authorization": os.environ["KEY"]}})
        connection.getresponse().read()
    except OSError:
        pass
'''
sbx.files.write("/tmp/program.py", program)
running = sbx.commands.run("python3 /tmp/program.py", background=True)
sbx.commands.run("until [ -e /tmp/dialled ]; do sleep 0.01; done")
sbx.update_network({{}})
sbx.files.write("/tmp/dropped", "")
running.wait()
"""


def test_a_proxy_that_has_been_dropped_gets_no_secret_in_plain_http(fresh_machine, internet, api):
    tls = {"server_name": NAME, "ca_cert": internet.site.authority.read_text()}
    given = {"address": f"{WEB}:{at.SOCKS_OVER_TLS}", "username": USER, "password": PASSWORD, "tls": tls}
    with api.server(fresh_machine) as server, E2b(server) as e2b:
        set_secret(fresh_machine, "KEY", PLAIN_VALUE, f"http://{HOST}:{PLAIN}")
        box = create(server, "box", secrets=["KEY"], network={"public": True})
        argv = [sys.executable, "-c", DROPS_ITS_PROXY]
        done = fresh_machine.outside(argv, e2b.env, input=json.dumps([box["id"], given]))
    assert done.returncode == 0, done.stderr
    assert [(it["url"], it["headers"]["authorization"]) for it in api.take_requests()] == [
        ("/late", PLAIN_VALUE)
    ]
