"""Concave's create, get, list, delete, pause and monitor, and its sandboxes in the other dialect."""

import inspect
import json
import signal
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime

import concave
import pytest
from concave import Sandbox
from databricks.sdk import errors

from harness import REPOSITORY, Ability, Nap, wait_for
from harness.box import HOME as DATABRICKS_HOME
from harness.box import Box
from harness.concave_sdk import HOME, Concave, output, raises_exactly
from harness.server import fresh_name

CLASSES = (Sandbox, concave.FilesNamespace, concave.NetworkNamespace, concave.MonitorNamespace)
METHODS = {
    name: getattr(owner, name) for owner in CLASSES for name in dir(owner) if not name.startswith("_")
} | {"sandbox": concave.sandbox}


def instant(text: str) -> float:
    return datetime.strptime(text[:19] + "Z", "%Y-%m-%dT%H:%M:%S%z").timestamp()


def described(server, name: str) -> dict:
    return json.loads(server.output("inspect", name))


def exists(server, name: str) -> bool:
    return server.request("GET", f"/arenite/v1/sandboxes/{name}")[0] != 404


def ids(**filters) -> list[str]:
    return [found.id for found in Sandbox.list(**filters)]


def test_every_public_method_works(sdk, tmp_path):
    called = set()
    sys.setprofile(lambda frame, *_: called.add(frame.f_code))
    try:
        with concave.sandbox(internet_access=False) as sbx:
            assert Sandbox.get(sbx.id).id == ids(limit=1)[0] == sbx.id
            assert sbx.files.write(f"{HOME}/a", "6")
            assert sbx.files.download(f"{HOME}/a", str(tmp_path / "a"))
            assert sbx.files.upload(str(tmp_path / "a"), f"{HOME}/b")
            assert sbx.run("print(int(open('b').read()) * 7, file=open('c', 'w'))").returncode == 0
            assert sbx.execute("cat c").stdout == sbx.files.read(f"{HOME}/c") == "42\n"
            assert sbx.pause()["paused"] and not sbx.resume()["paused"]
            assert sbx.network.publish(8000) and sbx.network.unpublish(8000)
            assert sbx.monitor.ping() and sbx.monitor.uptime() > 0
            assert sbx.monitor.info()["state"] == "running"
    finally:
        sys.setprofile(None)
    assert not exists(sdk.server, sbx.id)
    assert [name for name, method in METHODS.items() if inspect.unwrap(method).__code__ not in called] == []


def test_the_manual_lists_every_public_method():
    manual = (REPOSITORY / "docs/concave.md").read_text()
    assert [name for name in METHODS if f"`{name}`" not in manual and f".{name}`" not in manual] == []


@pytest.mark.one_user
def test_commands_and_files_work_on_every_back_end(any_server):
    with Concave(any_server) as sdk:
        sbx = sdk.create()
        home = output(sbx, "echo $HOME").strip()
        assert home == HOME or not any_server.host.can(Ability.CONTAINER)
        sbx.files.write(f"{home}/p/q", "text")
        assert sbx.run("print(open('p/q').read())", streaming=True).stdout == "text\n"
        assert output(sbx, "touch p/r && rm -r p && echo gone") == "gone\n"


def test_the_status_has_every_field(sdk):
    metadata = {"a.b-c_D": 'é "\\\n\u2028😀', "empty": "", "error": "timed out"}
    before = time.time()
    sbx = sdk.create(metadata=metadata)
    status = sbx.monitor.status()
    assert sbx.metadata == metadata
    expected = {"id": sbx.id, "state": "running", "exec_count": 0, "internet_access": False}
    assert status.items() >= {**expected, "metadata": metadata}.items()
    assert isinstance(status["user_id"], str) and isinstance(status["ip"], str)
    assert sbx.monitor.info() == status
    assert int(before) <= sbx.started_at <= time.time()
    assert sbx.started_at == Sandbox.get(sbx.id).started_at == Sandbox.list(limit=1)[0].started_at


@pytest.mark.parametrize("body", [None, {}, {"metadata": None, "env": None, "lifetime": None, "new": 1}])
def test_by_default_a_sandbox_has_the_internet_and_a_day_to_live(sdk, body):
    status, made = sdk.raw("PUT", "", body)
    assert status == 200, made
    with Sandbox.get(made["id"]) as sbx:
        assert sbx.monitor.status()["internet_access"] is True
        left = instant(described(sdk.server, sbx.id)["expire_time"]) - sbx.started_at
        assert left == pytest.approx(24 * 3600, abs=2)


@pytest.mark.parametrize(("lifetime", "seconds"), [("60s", 60), ("1h30m5s", 5405), ("48h", 48 * 3600)])
def test_a_lifetime_counts_from_the_start(sdk, lifetime, seconds):
    sbx = sdk.create(lifetime=lifetime)
    left = instant(described(sdk.server, sbx.id)["expire_time"]) - sbx.started_at
    assert left == pytest.approx(seconds, abs=2)


def test_the_largest_maps_that_the_sdk_sends_are_taken(sdk):
    full = {f"K{number:03}": "é" * 62 for number in range(32)}
    sbx = sdk.create(metadata=full, env=full)
    assert (sbx.metadata, output(sbx, "echo $K000 $K031")) == (full, f"{'é' * 62} {'é' * 62}\n")


def test_delete_ends_everything_and_may_be_repeated_at_once(sdk, sbx):
    nap = Nap()
    output(sbx, f"mkdir -p closed/inner; chmod 0 closed; setsid {nap} &")
    wait_for(nap.count)
    with ThreadPoolExecutor() as pool:
        answers = list(pool.map(lambda _: sdk.raw("DELETE", f"/{sbx.id}"), range(4)))
    assert (200, {"status": "deleted"}) in [
        (status, {"status": body.get("status")}) for status, body in answers
    ]
    assert {status for status, _ in answers} <= {200, 404}
    assert (nap.count(), sbx.id in ids(), sbx.delete()) == (0, False, True)


def test_pause_freezes_the_processes_and_keeps_their_memory(sdk, sbx):
    output(
        sbx, "(secret=$RANDOM; echo $secret > a; until [ -e go ]; do sleep 0.01; done; echo $secret > b) &"
    )
    wait_for(lambda: sbx.execute("test -s a").returncode == 0)
    paused = sbx.pause()
    assert (paused["sandbox_id"], paused["paused"], bool(paused["paused_at"])) == (sbx.id, True, True)
    assert (sbx.monitor.status()["state"], sbx.monitor.ping(), sbx.id in ids()) == ("paused", False, True)
    assert sbx.monitor.uptime() > 0
    with raises_exactly(concave.SandboxClientError, "already paused"):
        sbx.pause()
    assert sbx.resume().items() >= {"sandbox_id": sbx.id, "paused": False}.items()
    with raises_exactly(concave.SandboxClientError, "not paused"):
        sbx.resume()
    output(sbx, "touch go; until [ -s b ]; do sleep 0.01; done; cmp a b")


def test_of_several_pauses_or_resumes_at_once_one_wins(sdk, sbx):
    for verb in ("pause", "resume"):
        with ThreadPoolExecutor() as pool:
            answers = [pool.submit(sdk.raw, "POST", f"/{sbx.id}/{verb}") for _ in range(5)]
        assert sorted(answer.result()[0] for answer in answers) == [200, 409, 409, 409, 409]


def test_a_paused_sandbox_refuses_work_and_can_be_deleted(sdk, sbx, tmp_path):
    sbx.files.write(f"{HOME}/a", "a")
    sbx.pause()
    for call in (sbx.execute, sbx.run):
        with raises_exactly(concave.SandboxError, "HTTP 409.*paused"):
            call("1")
        with raises_exactly(concave.SandboxExecutionError, "paused"):
            call("1", streaming=True)
    # The SDK takes any 409 from a file call to mean that the file exists, so these are 503.
    for call in (
        lambda: sbx.files.read(f"{HOME}/a"),
        lambda: sbx.files.write(f"{HOME}/b", "b"),
        lambda: sbx.files.upload(__file__, f"{HOME}/b"),
        lambda: sbx.files.download(f"{HOME}/a", str(tmp_path / "a")),
    ):
        with raises_exactly(concave.SandboxUnavailableError, "paused"):
            call()
    assert sbx.monitor.status().items() >= {"state": "paused", "exec_count": 0}.items()
    assert sbx.delete() and not exists(sdk.server, sbx.id)


def test_uptime_grows_and_watching_is_not_a_command(sbx):
    first = sbx.monitor.uptime()
    wait_for(lambda: sbx.monitor.ping() and sbx.monitor.uptime() > first)
    assert sbx.monitor.uptime() <= time.time() - sbx.started_at + 1
    sbx.files.write(f"{HOME}/a", "a")
    assert (sbx.files.read(f"{HOME}/a"), sbx.monitor.status()["exec_count"]) == ("a", 0)


def test_each_filter_narrows_the_list(own_sdk):
    assert (ids(), Sandbox.list().count, Sandbox.list().has_more) == ([], 0, False)
    old = own_sdk.create(metadata={"team": "a", "url": "http://x:1/?a=b&c,d +é"})
    boundary = int(time.time()) + 1
    wait_for(lambda: time.time() > boundary)
    busy = own_sdk.create(metadata={"team": "b", "empty": ""})
    online = own_sdk.create(internet_access=True)
    for sbx in (old, busy, busy):
        output(sbx, "true")
    for filters, expected in [
        ({}, [online, busy, old]),
        ({"since": boundary}, [online, busy]),
        ({"since": int(old.started_at)}, [online, busy, old]),
        ({"since": 0, "until": 2**40}, [online, busy, old]),
        ({"until": boundary}, [old]),
        ({"until": int(old.started_at)}, []),
        ({"internet_access": True}, [online]),
        ({"internet_access": False}, [busy, old]),
        ({"min_exec_count": 1}, [busy, old]),
        ({"max_exec_count": 0}, [online]),
        ({"min_exec_count": 1, "max_exec_count": 1}, [old]),
        ({"metadata_exists": ["team"]}, [busy, old]),
        ({"metadata_exists": ["team", "empty"]}, [busy]),
        ({"metadata_exists": ["Team"]}, []),
        ({"metadata_equals": {"team": "a"}}, [old]),
        ({"metadata_equals": {"empty": ""}}, [busy]),
        ({"metadata_equals": old.metadata}, [old]),
        ({"metadata_equals": {"team": "a", "empty": ""}}, []),
        ({"metadata_exists": ["team"], "since": boundary, "internet_access": False}, [busy]),
    ]:
        assert ids(**filters) == [sbx.id for sbx in expected], filters


def test_pages_are_newest_first_and_hold_still_among_creates_and_deletes(sdk):
    ours = {"batch": fresh_name()}
    made = [sdk.raw("PUT", "", {"metadata": ours, "internet_access": False})[1]["id"] for _ in range(12)][
        ::-1
    ]
    sdk.create()
    status, default = sdk.raw("GET", "", metadata_equals=f"batch:{ours['batch']}")
    assert (status, default["count"], default["has_more"]) == (200, 10, True)
    assert [found["id"] for found in default["sandboxes"]] == made[:10]
    assert default["sandboxes"][0] == sdk.raw("GET", f"/{made[0]}")[1]
    seen, cursor = [], None
    for has_more in (True, True, False):
        page = Sandbox.list(limit=4, cursor=cursor, metadata_equals=ours)
        assert (page.count, page.has_more, bool(page.next_cursor)) == (4, has_more, has_more)
        seen, cursor = seen + [found.id for found in page], page.next_cursor
        assert all(found.delete() for found in page)
        sdk.create(metadata=ours)
    assert seen == made


def test_a_concave_sandbox_is_usable_through_databricks(sdk, api):
    sbx = sdk.create(env={"GIVEN": "at create"})
    box = Box(api, f"sandboxes/{sbx.id}")
    assert box.name in [found.name for found in api.list_sandboxes()]
    sbx.files.write(f"{HOME}/a", "from concave")
    box.write(f"{HOME}/b", b"from databricks")
    assert (box.read(f"{HOME}/a"), sbx.files.read(f"{HOME}/b")) == (b"from concave", "from databricks")
    assert box.output("echo $GIVEN; id -un; rm a") == "at create\nuser\n"
    assert box.stream("true").wait() == 0
    sdk.server.output("exec", sbx.id, "--", "true")
    output(sbx, "true")
    assert (sbx.monitor.status()["exec_count"], len(api.list_commands(box.name).commands)) == (4, 4)
    api.stop_sandbox(box.name)
    assert (sbx.monitor.ping(), sbx.monitor.status()["state"]) == (False, "stopped")
    with raises_exactly(concave.SandboxError, "HTTP 400.*stopped"):
        sbx.pause()
    assert output(sbx, "cat b; echo , $GIVEN") == "from databricks, at create\n"
    assert sbx.monitor.status().items() >= {"state": "running", "exec_count": 5}.items()
    api.delete_sandbox(box.name)
    with raises_exactly(concave.SandboxNotFoundError):
        sbx.monitor.status()


def test_a_databricks_sandbox_is_usable_through_concave(sdk, api):
    box = Box.create(api)
    sbx = Sandbox.get(box.id)
    assert ids(limit=1) == [box.id]
    box.write(f"{DATABRICKS_HOME}/a", b"from databricks")
    assert sbx.run("print(open('a').read())").stdout == "from databricks\n"
    sbx.files.write(f"{DATABRICKS_HOME}/b", "from concave")
    assert box.output("cat b; rm b") == "from concave"
    sbx.pause()
    with pytest.raises(errors.InvalidState):
        box.output("true")
    sbx.resume()
    assert sbx.delete()
    with pytest.raises(errors.NotFound):
        box.state()


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM], ids=["crash", "shutdown"])
def test_a_sandbox_and_its_count_outlive_the_server(own_sdk, number):
    sbx = own_sdk.create(metadata={"a": "b"}, env={"GIVEN": "kept"})
    sbx.execute("echo $GIVEN > note; exit 1")
    sbx.execute("true", streaming=True)
    sbx.run("pass")
    sbx.run("pass", streaming=True)
    before = sbx.monitor.status()
    own_sdk.server.end(number)
    assert (before["exec_count"], sbx.monitor.ping()) == (4, False)
    with raises_exactly(concave.SandboxConnectionError):
        sbx.execute("true")
    own_sdk.server.start()
    assert sbx.monitor.status()["exec_count"] == 4
    assert output(sbx, "cat note; echo $GIVEN") == "kept\nkept\n"
    assert sbx.monitor.status() == {**before, "exec_count": 5}


def test_the_command_line_takes_a_lifetime_of_any_length(own_server):
    lasting = own_server.output("create").strip()
    assert not described(own_server, lasting).get("expire_time")
    assert "lifetime" in own_server.call("create", "--lifetime", "soon").stderr
    stopped = own_server.output("create", "--lifetime", "2s").strip()
    own_server.call("stop", stopped)
    instant_one = own_server.output("create", "--lifetime", "1ms").strip()
    wait_for(lambda: not exists(own_server, stopped) and not exists(own_server, instant_one))
    unattended = own_server.output("create", "--lifetime", "1s").strip()
    overdue = time.time() + 1
    own_server.end(signal.SIGKILL)
    wait_for(lambda: time.time() > overdue)
    own_server.start()
    wait_for(lambda: not exists(own_server, unattended))
    assert own_server.output("ls", "-q").split() == [lasting]


@pytest.mark.long
def test_a_lifetime_runs_on_through_a_pause_and_a_restart_and_ends_in_deletion(own_sdk):
    server, nap = own_sdk.server, Nap()
    running, paused, lasting = (own_sdk.create(lifetime=lifetime) for lifetime in ("1m", "1m", "10m"))
    for sbx in (running, paused):
        output(sbx, f"{nap} &")
    wait_for(lambda: nap.count() == 2)
    paused.pause()
    deadlines = {sbx: described(server, sbx.id)["expire_time"] for sbx in (running, paused)}

    # There is a minute to spare, so the default timeouts are tried here: a stream's is the longer.
    with ThreadPoolExecutor() as pool:
        plain = pool.submit(own_sdk.raw, "POST", f"/{lasting.id}/exec", {"command": "sleep 30"})
        streamed = pool.submit(own_sdk.raw, "POST", f"/{lasting.id}/execute_stream", {"command": "sleep 12"})
    assert (plain.result()[0], streamed.result()) == (408, (200, {"type": "exit", "code": 0}))

    server.crash_and_restart()
    assert {sbx: described(server, sbx.id)["expire_time"] for sbx in deadlines} == deadlines
    assert (server.state(running.id), server.state(paused.id)) == ("running", "paused")
    cut_short = running.execute("echo a; sleep 200", streaming=True)
    assert (cut_short.stdout, cut_short.returncode != 0, bool(cut_short.stderr)) == ("a\n", True, True)
    for sbx, deadline in deadlines.items():
        wait_for(lambda sbx=sbx: not exists(server, sbx.id))
        assert time.time() >= instant(deadline)
        with raises_exactly(concave.SandboxNotFoundError):
            sbx.execute("true")
    assert ids() == [lasting.id]
    wait_for(lambda: not nap.count() and len(list(server.host.data_dir.glob("sandboxes/*"))) == 1)
