"""A connection that breaks, and a server that restarts: nothing runs twice, and no output is lost."""

import sys
from collections.abc import Iterator

import pytest

import arenite
from arenite import Client
from harness import Host, Variant, wait_for
from harness.python_sdk import FaultyProxy
from harness.server import Server, free_port
from harness.teams import names

FAULTS = ["lose the request", "lose the answer", "refuse"]


@pytest.fixture
def proxy(server) -> Iterator[FaultyProxy]:
    with FaultyProxy(server) as made:
        yield made
        assert not made.faults


@pytest.fixture
def client(proxy, server) -> Iterator[Client]:
    with Client(proxy.url, server.token) as made:
        yield made


def test_a_whole_life_takes_three_requests_on_one_connection(client, proxy):
    with client.sandboxes.create() as box:
        box.exec("true")
    assert (len(proxy.requests), proxy.connections) == (3, 1)


@pytest.mark.parametrize("name", [None, "named"])
@pytest.mark.parametrize("fault", FAULTS)
def test_a_create_makes_one_sandbox(client, proxy, server, fault, name):
    proxy.plan("POST /arenite/v1/sandboxes ", fault)
    assert [client.sandboxes.create(name).name] == names(server)


@pytest.mark.parametrize("fault", FAULTS)
def test_a_command_runs_once(client, proxy, fault):
    box = client.sandboxes.create()
    proxy.plan("commands:run", fault)
    proxy.plan("/stdin", fault)
    assert box.exec("cat >> log; cat log", input="once\n").stdout == "once\n"
    proxy.plan("/commands ", fault)
    assert box.spawn("echo more >> log; cat log").wait().stdout == box.files.read("log") == "once\nmore\n"


def test_a_stream_that_is_cut_goes_on_without_a_gap_or_a_repeat(client, proxy):
    box = client.sandboxes.create()
    proxy.plan("commands:run", "cut the answer")
    proxy.plan("/events", "lose the answer")
    assert box.exec("sleep 0.05; seq 99999").stdout.split() == list(map(str, range(1, 100_000)))


def test_a_command_that_its_sandbox_may_have_forgotten_is_not_sent_again(client, proxy, box):
    def restart():
        wait_for(lambda: box.files.exists("log"))
        box.stop()
        box.start()

    through_proxy = client.sandboxes.connect(box.name)
    proxy.plan("commands:run", "lose the answer", restart)
    with pytest.raises(arenite.ConnectionLostError, match="not sent again"):
        through_proxy.exec("echo ran >> new; cp new log")
    assert box.files.read("new") == "ran\n"


@pytest.mark.parametrize(
    ("route", "call"),
    [
        ("cells:run", lambda client, box: box.run_code("true", "bash")),
        ("jobs:run", lambda client, box: client.sandboxes.map(["true"])),
        ("/fork", lambda client, box: box.fork()),
        ("PUT", lambda client, box: box.files.write("a", "")),
    ],
)
def test_what_has_no_id_is_repeated_only_if_the_server_has_refused_it(client, proxy, route, call):
    box = client.sandboxes.create()
    proxy.plan(route, "refuse")
    proxy.plan(route, "lose the answer")
    with pytest.raises(arenite.ConnectionLostError, match="may have had its effect"):
        call(client, box)
    assert sum(route in request for request in proxy.requests) == 2


@pytest.mark.parametrize(
    ("route", "fault", "next_route", "call"),
    [
        ("commands:run", "lose the answer", "GET", lambda client, box: box.exec("true")),
        ("commands:run", "cut the answer", "/events", lambda client, box: box.exec("sleep 0.05; seq 99999")),
        ("/sandboxes ", "lose the answer", "/sandboxes ", lambda client, box: client.sandboxes.create()),
        ("/sandboxes ", "lose the answer", "/sandboxes ", lambda client, box: client.sandboxes.create("a")),
    ],
)
def test_a_server_that_stays_away_does_not_pass_for_one_that_did_nothing(
    proxy, server, box, route, fault, next_route, call
):
    with Client(proxy.url, server.token, retry_for=0) as client:
        through_proxy = client.sandboxes.connect(box.name)
        proxy.plan(route, "refuse")
        with pytest.raises(arenite.UnavailableError):
            call(client, through_proxy)
    with Client(proxy.url, server.token, retry_for=0.05) as client:
        through_proxy = client.sandboxes.connect(box.name)
        proxy.plan(route, fault)
        for _ in range(100):
            proxy.plan(next_route, "refuse")
        with pytest.raises(arenite.ConnectionLostError, match="may have"):
            call(client, through_proxy)
    proxy.faults.clear()


def test_a_command_and_the_events_carry_on_through_a_crash_of_the_server():
    with Host(Variant.of_caller()) as host, Server(host, "--pool", "0") as server:
        client = Client(f"https://localhost:{server.port}", server.token, ca_file=host.data_dir / "roots.pem")
        box = client.sandboxes.create()
        events = client.events.stream(event=["paused", "resumed"])
        box.pause()
        assert events.next(60).event == "paused"

        def crash(output):
            if output.text == "before\n":
                server.crash_and_restart()
                box.files.write("go", "")

        box.resume()
        done = box.exec("echo before; until [ -e go ]; do sleep 0.02; done; echo after", on_output=crash)
        assert done.stdout == "before\nafter\n"
        box.pause()
        assert [events.next(60).event for _ in range(2)] == ["resumed", "paused"]
        with pytest.raises(arenite.AuthenticationError, match="cannot trust"):
            Client(f"https://localhost:{server.port}", server.token).sandboxes.list()


def test_a_wrong_address_or_token_fails_at_once_and_says_what_to_do(server):
    with pytest.raises(arenite.UnavailableError, match="arenite serve"):
        Client(f"http://127.0.0.1:{free_port()}", "token", retry_for=sys.maxsize).sandboxes.list()
    with pytest.raises(arenite.AuthenticationError, match="arenite env"):
        Client(server.url, "wrong").sandboxes.list()
    with pytest.raises(arenite.InvalidRequestError, match="address 'localhost:7457' is not valid"):
        Client("localhost:7457", "token")
    # The token in the variables is for another server.
    with pytest.raises(arenite.AuthenticationError, match="without a token"):
        Client(f"{server.url}/other")
    assert Client(f" {server.url.upper()}/", f"{server.token}\r\n").sandboxes.list() == []
