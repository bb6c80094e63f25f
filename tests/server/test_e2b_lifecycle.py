"""E2B's control plane: create, list, timeouts, pause, snapshots, forks, metrics and what is refused."""

import signal
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime, timedelta, timezone

import pytest
from e2b import (
    Sandbox,
    SandboxException,
    SandboxNotFoundException,
    SandboxNotRunningException,
    SandboxQuery,
    SandboxState,
)

from harness import Ability, Host, Nap, Variant, wait_for
from harness.box import Box
from harness.e2b_sdk import HOME, E2b, output
from harness.server import Server, fresh_name

RUNNING, PAUSED = SandboxState.RUNNING, SandboxState.PAUSED
PLACES = [f"{folder}/note" for folder in ("/etc", "/usr/local", "/tmp", HOME)]


def ids(order=None, **filters) -> list[str]:
    return [found.sandbox_id for found in Sandbox.list(SandboxQuery(**filters), order=order).next_items()]


def ends_in(sbx: Sandbox, seconds: int) -> bool:
    return -20 < sbx.get_info().end_at.timestamp() - time.time() - seconds < 2


def leave_notes(sbx: Sandbox, places: Sequence[str] = PLACES) -> None:
    sbx.files.write_files([{"path": path, "data": path} for path in places])


def has_notes(sbx: Sandbox, places: Sequence[str] = PLACES) -> bool:
    return output(sbx, f"cat {' '.join(places)}") == "".join(places)


def test_a_sandbox_is_described_as_it_was_made(e2b):
    metadata, before = {"a.b": 'é "\\\n\u2028😀', "empty": ""}, time.time()
    sbx = e2b.create(metadata=metadata, timeout=900, cpu_count=1, memory_mb=256)
    info = sbx.get_info()
    assert (info.sandbox_id, info.template_id, info.state) == (sbx.sandbox_id, "base", RUNNING)
    assert (info.metadata, info.cpu_count, info.memory_mb) == (metadata, 1, 256)
    assert (info.allow_internet_access, info.paused_expires_at) == (False, None)
    assert int(before) <= info.started_at.timestamp() <= time.time() and ends_in(sbx, 900)
    assert sbx.is_running() and e2b.server.state(sbx.sandbox_id) == "running"


@pytest.mark.parametrize("prefix", ["", "/v2"])
def test_old_and_new_routes_make_a_sandbox_and_resume_it_with_the_same_tokens(e2b, prefix):
    status, made = e2b.raw("POST", f"{prefix}/sandboxes", {"templateID": "base", "timeout": 60, "new": 1})
    assert status == 201 and made["envdAccessToken"] != made["trafficAccessToken"], made
    route = f"/sandboxes/{made['sandboxID']}"
    assert e2b.raw("POST", f"{prefix}{route}/connect", {"timeout": 60}) == (200, made)
    assert [e2b.raw("POST", f"{route}/pause")[0] for _ in range(2)] == [204, 409]
    assert e2b.raw("POST", f"{prefix}{route}/connect", {"timeout": 60}) == (201, made)


def test_creates_with_one_idempotency_key_make_one_sandbox(e2b):
    for _ in range(20):
        keys, before = [fresh_name()] * 6, e2b.ids()
        with ThreadPoolExecutor(len(keys)) as pool:
            made = set(pool.map(lambda key: e2b.create(idempotency_key=key).sandbox_id, keys))
        assert len(made) == 1 and e2b.ids() - before == made
    assert e2b.create(idempotency_key=fresh_name()).sandbox_id not in made


@pytest.mark.parametrize(
    ("options", "status", "word"),
    [
        ({"template": "no-such-template"}, 404, "no-such-template"),
        ({"timeout": -1}, 400, "timeout"),
        ({"volume_mounts": {"/data": "data"}}, 404, "volume"),
        ({"template": "base", "mcp": {"time": {}}}, 400, "mcp"),
        ({"iam": {"tokens": {"a": {"audience": "b", "token_type": "JWT-SVID"}}}}, 400, "iam"),
        ({"network": {"rules": {"example.com": [{"transform": {"headers": {"Host": "b"}}}]}}}, 400, "Host"),
        (
            {"network": {"rules": {"example.com": [{"transform": {"headers": {"A": "b\nc"}}}]}}},
            400,
            "line break",
        ),
        ({"network": {"rules": {"*": [{"transform": {"headers": {"A": "b"}}}]}}}, 400, "write a name"),
        ({"network": {"egress_proxy": {"address": "127.0.0.1:1080"}}}, 400, "proxy"),
        ({"network": {"dns_servers": ["192.0.2.53"]}}, 400, "dns"),
        ({"network": {"expose_localhost_ports": False}}, 400, "localhost"),
        ({"network": {"allow_out": ["https://example.com"]}}, 400, "https://example.com"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
@pytest.mark.about(Ability.STORED_IMAGES)
def test_a_refused_create_names_the_cause_and_makes_nothing(e2b, options, status, word):
    before = e2b.ids()
    with pytest.raises(SandboxException, match=f"(?i)^{status}: .*{word}"):
        e2b.create(**options)
    assert e2b.ids() <= before


def test_errors_are_json_with_a_numeric_code(e2b):
    for route, body, word in [
        ("/volumes", {"name": "a/b"}, "volume"),
        ("/secrets", {"name": "a", "value": ""}, "secret"),
        ("/v2/sandboxes", b"{", ""),
        ("/v2/sandboxes", {"templateID": 7}, ""),
    ]:
        status, error = e2b.raw("POST", route, body)
        assert (status, error["code"], word in error["message"].lower()) == (400, 400, True), error


def test_kill_ends_the_processes_and_streams_and_then_nothing_is_found(e2b):
    nap = Nap()
    with e2b.create() as sbx:
        handle = sbx.commands.run(f"setsid {nap} & {nap}", background=True)
        wait_for(lambda: nap.count() == 2)
    assert (nap.count(), sbx.is_running(), sbx.kill()) == (0, False, False)
    for call in (handle.wait, sbx.commands.list, lambda: output(sbx, "true"), lambda: sbx.files.read("a")):
        with pytest.raises(SandboxNotRunningException):
            call()
    for call in (sbx.get_info, sbx.connect, sbx.pause, sbx.fork, sbx.get_metrics, sbx.create_snapshot):
        with pytest.raises(SandboxNotFoundException):
            call()


def test_filters_narrow_the_list_and_pages_cover_it(own_e2b):
    odd = {"team": "a", "k &=%41": "http://x/?a=b&c,d +é%20"}
    old, paused = (own_e2b.create(metadata=metadata).sandbox_id for metadata in (odd, {"team": "b"}))
    boundary = int(time.time()) + 1
    wait_for(lambda: time.time() > boundary)
    new = own_e2b.create("code-interpreter-v1").sandbox_id
    Sandbox.pause(paused)
    for filters, expected in [
        ({}, [new, paused, old]),
        ({"order": "asc"}, [old, paused, new]),
        ({"state": [RUNNING]}, [new, old]),
        ({"state": [PAUSED]}, [paused]),
        ({"state": [PAUSED, RUNNING]}, [new, paused, old]),
        ({"metadata": odd}, [old]),
        ({"metadata": {**odd, "team": "b"}}, []),
        ({"template": "base"}, [paused, old]),
        ({"started_after": datetime.fromtimestamp(boundary, timezone.utc)}, [new]),
        ({"started_after": Sandbox.get_info(new).started_at}, [new]),
    ]:
        assert ids(**filters) == expected, filters
    pages, seen = Sandbox.list(limit=2), []
    while pages.has_next:
        seen.append([found.sandbox_id for found in pages.next_items()])
        assert Sandbox.kill(seen[-1][-1])
    assert seen == [[new, paused], [old]]


def test_set_timeout_counts_from_now_and_connect_only_extends(sandbox):
    assert ends_in(sandbox, 300) and ends_in(sandbox.connect(100), 300)
    assert ends_in(Sandbox.connect(sandbox.sandbox_id, timeout=900), 900)
    sandbox.set_timeout(100)
    assert ends_in(sandbox, 100)
    sandbox.set_timeout(0)
    wait_for(lambda: sandbox.sandbox_id not in ids())


@pytest.mark.about(Ability.KEEPING_ALL_FILES)
def test_expiry_kills_or_pauses_and_traffic_wakes_only_what_asked_for_it(e2b):
    nap = Nap()
    waking = e2b.create(lifecycle={"on_timeout": "pause", "auto_resume": True})
    frozen = e2b.create(lifecycle={"on_timeout": "pause"})
    cold = e2b.create(lifecycle={"on_timeout": {"action": "pause", "mode": "filesystem"}})
    for sbx in (waking, frozen, cold):
        output(sbx, f"echo kept > /tmp/a; {nap} &")
    wait_for(lambda: nap.count() == 3)
    for sbx in (waking, frozen, cold):
        sbx.set_timeout(1)
    killed = e2b.create(timeout=1)
    wait_for(lambda: all(sbx.get_info().state == PAUSED for sbx in (waking, frozen, cold)))
    wait_for(lambda: killed.sandbox_id not in ids() and nap.count() == 2)
    assert waking.get_info().lifecycle.items() >= {"on_timeout": "pause", "auto_resume": True}.items()
    stranger = {"E2b-Sandbox-Id": waking.sandbox_id, "E2b-Sandbox-Port": "49983", "X-Access-Token": "wrong"}
    assert (e2b.raw("GET", "/files?path=/tmp/a", None, stranger)[0], waking.get_info().state) == (401, PAUSED)
    assert waking.files.read("/tmp/a") == "kept\n" and ends_in(waking, 300)
    waking.pause(mode="filesystem")
    for sbx in (waking, frozen, cold):
        with pytest.raises(SandboxNotRunningException):
            output(sbx, "true")
        assert output(sbx.connect(60), "cat /tmp/a") == "kept\n"


@pytest.mark.every_backend
def test_pause_keeps_processes_and_their_memory(sandbox):
    handle = sandbox.commands.run("a=kept; read b; echo $a $b", background=True, stdin=True)
    handle.disconnect()
    assert (sandbox.pause(), sandbox.beta_pause(), sandbox.is_running()) == (True, False, False)
    assert sandbox.get_info().state == PAUSED
    again = Sandbox.connect(sandbox.sandbox_id).commands.connect(handle.pid)
    sandbox.commands.send_stdin(handle.pid, "given\n")
    assert (again.wait().stdout, sandbox.get_info().state) == ("kept given\n", RUNNING)


@pytest.mark.every_backend
def test_a_pause_of_files_only_keeps_every_file_and_ends_the_processes(e2b, sandbox):
    nap = Nap()
    output(sandbox, f"{nap} &")
    wait_for(nap.count)
    has_usr = e2b.server.host.can(Ability.INSTALLING_IN_USR)
    places = [path for path in PLACES if has_usr or not path.startswith("/usr/")]
    leave_notes(sandbox, places)
    for turn in ("first", "second"):
        sandbox.files.write(f"/data/{turn}", turn)
        assert sandbox.pause(mode="filesystem") and (sandbox.get_info().state, nap.count()) == (PAUSED, 0)
        assert has_notes(sandbox.connect(), places) and sandbox.commands.list() == []
        assert output(sandbox, f"sudo mv /data/{turn} .; ls /data; cat {turn}") == turn


@pytest.mark.about(Ability.KEEPING_ALL_FILES)
def test_a_frozen_sandbox_can_be_resumed_with_its_files_alone(sandbox):
    leave_notes(sandbox)
    sandbox.commands.run(str(Nap()), background=True).disconnect()
    sandbox.pause()
    assert has_notes(sandbox.connect(on_resume="reboot")) and sandbox.commands.list() == []


def test_retention_counts_from_the_pause_can_be_lifted_and_ends_in_deletion(e2b):
    sbx = e2b.create(lifecycle={"paused_retention": 3600})
    sbx.set_paused_retention(7200)
    sbx.pause()
    info = sbx.get_info()
    assert info.lifecycle["paused_retention"] == 7200
    assert info.paused_expires_at.timestamp() == pytest.approx(time.time() + 7200, abs=20)
    sbx.set_paused_retention(None)
    assert sbx.get_info().paused_expires_at is None
    sbx.set_paused_retention(1)
    wait_for(lambda: sbx.sandbox_id not in e2b.ids())


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM], ids=["crash", "shutdown"])
def test_files_tokens_and_settings_outlive_the_server_and_processes_its_crash(own_e2b, number):
    sbx, paused = own_e2b.create(envs={"GIVEN": "kept"}, metadata={"a": "b"}), own_e2b.create()
    for one in (sbx, paused):
        leave_notes(one)
    paused.pause()
    handle, before = sbx.commands.run("cat", background=True, stdin=True, timeout=0), sbx.get_info()
    handle.disconnect()
    own_e2b.server.end(number)
    own_e2b.server.start()
    assert has_notes(sbx) and output(sbx, "echo $GIVEN; sudo id -u") == "kept\n0\n"
    after = sbx.get_info()
    assert (after.metadata, after.end_at, after.state) == (before.metadata, before.end_at, RUNNING)
    assert paused.get_info().state == PAUSED and has_notes(paused.connect())
    if number == signal.SIGKILL:
        assert [process.pid for process in sbx.commands.list()] == [handle.pid]
        again = sbx.commands.connect(handle.pid)
        again.send_stdin("still here")
        again.close_stdin()
        assert again.wait().stdout == "still here"


@pytest.mark.about(Ability.SNAPSHOTS)
def test_a_snapshot_is_a_template_until_it_is_deleted(e2b, sandbox):
    name = fresh_name()
    leave_notes(sandbox)
    named, unnamed = sandbox.create_snapshot(name), sandbox.create_snapshot(mode="filesystem")
    assert named.snapshot_id == f"{name}:default" and sandbox.is_running()
    copies = [e2b.create(template) for template in (name, named.snapshot_id, unnamed.snapshot_id)]
    listed = sandbox.list_snapshots(limit=1)
    found = {listed.next_items()[0].snapshot_id for _ in range(2)}
    assert (found, listed.has_next) == ({named.snapshot_id, unnamed.snapshot_id}, False)
    assert Sandbox.list_snapshots(name=name).next_items() == [named]
    assert copies[0].list_snapshots().next_items() == []
    assert [Sandbox.delete_snapshot(named.snapshot_id) for _ in range(2)] == [True, False]
    assert all(map(has_notes, copies)) and output(copies[0], "whoami; sudo whoami") == "user\nroot\n"
    with pytest.raises(SandboxException, match=r"^404"):
        e2b.create(name)


@pytest.mark.about(Ability.SNAPSHOTS)
def test_forks_have_the_files_and_variables_but_their_own_identity(e2b):
    source = e2b.create(envs={"GIVEN": "kept"})
    leave_notes(source)
    first, second = source.fork(timeout=900, count=2)
    first.files.write("own", "")
    for fork in (first, second):
        assert has_notes(fork) and ends_in(fork, 900)
        assert output(fork, "echo $GIVEN $E2B_SANDBOX_ID; sudo id -u") == f"kept {fork.sandbox_id}\n0\n"
    assert [sbx.files.exists("own") for sbx in (source, first, second)] == [False, True, False]
    assert len({sbx.traffic_access_token for sbx in (source, first, second)}) == 3


@pytest.mark.every_backend
def test_metrics_come_at_the_first_call_and_follow_use(e2b):
    sbx = e2b.create(cpu_count=1, memory_mb=512)
    first = sbx.get_metrics()[-1]
    assert (first.cpu_count, first.mem_total) == (1, 512 << 20) and 0 <= first.disk_used < first.disk_total
    assert first.timestamp.timestamp() == pytest.approx(time.time(), abs=20)
    if e2b.server.host.can(Ability.LIMITS):
        sbx.commands.run("python3 -c 'held = b\"x\" * (128 << 20)\nwhile True: pass'", background=True)
        wait_for(lambda: sbx.get_metrics()[-1].mem_used > 128 << 20, "the memory to show", 20)
        wait_for(lambda: sbx.get_metrics()[-1].cpu_used_pct > 0)
    assert sbx.get_metrics(first.timestamp - timedelta(hours=2), first.timestamp - timedelta(hours=1)) == []


def test_sandboxes_are_shared_with_the_other_dialects(e2b, sandbox, api):
    sandbox.files.write("a", "from e2b")
    assert Box(api, f"sandboxes/{sandbox.sandbox_id}").output("cat a") == "from e2b"
    box = Box.create(api)
    other = Sandbox.connect(ids()[0])
    other.files.write("b", "from e2b")
    assert box.output("cat b") == output(other, "cat b") == "from e2b"
    assert other.kill() and box.id not in e2b.ids()


def test_a_pause_breaks_off_what_is_in_flight_and_a_zero_timeout_is_the_default(sandbox):
    nap = Nap()
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(sandbox.commands.run, str(nap), timeout=0)
        wait_for(nap.count)
        sandbox.pause()
        assert isinstance(waiting.exception(60), SandboxNotRunningException)
    assert ends_in(sandbox.connect(timeout=0), 300) and nap.count() == 1


def test_a_visitor_does_not_start_a_stopped_sandbox(e2b, sandbox):
    e2b.server.output("stop", sandbox.sandbox_id)
    assert e2b.raw("GET", "/", headers={"Host": sandbox.get_host(8000)})[0] == 502
    assert e2b.server.state(sandbox.sandbox_id) == "stopped"
    assert output(sandbox, "echo back") == "back\n"


def test_an_app_under_the_published_domain_keeps_its_own_files_route():
    with (
        Host(Variant.of_caller()) as host,
        Server(host, "--publish-domain", "apps.test") as server,
        E2b(server) as e2b,
    ):
        sbx = e2b.create()
        sbx.files.write("files", "the app's")
        sbx.commands.run("python3 -m http.server 8000", background=True)
        published = server.output("publish", sbx.sandbox_id, "8000").strip().removeprefix("http://")
        for name in (published, sbx.get_host(8000)):
            wait_for(
                lambda name=name: e2b.raw("GET", "/files", headers={"Host": name}) == (200, b"the app's")
            )
