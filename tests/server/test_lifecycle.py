import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from databricks.sdk import errors
from databricks.sdk.common.types.fieldmask import FieldMask
from databricks.sdk.service import sandbox as model
from databricks.sdk.service.sandbox import ComputeSpec, Sandbox, SandboxMetadata, SandboxSpec

from harness import Ability, Nap, need, sized, wait_for
from harness.box import HOME, Box, seconds
from harness.server import fresh_name

TIMEOUT_PATH = "spec.compute.inactivity_timeout"


def with_compute(**fields) -> Sandbox:
    return Sandbox(spec=SandboxSpec(compute=ComputeSpec(**fields)))


def test_a_sandbox_is_created_used_stopped_and_deleted_on_every_back_end(any_server):
    api = any_server.client().sandbox
    box, nap = Box.create(api), Nap()
    assert box.output(f"echo kept > note; echo lost > ${{TMPDIR:-/tmp}}/note; {nap} >/dev/null & pwd") == (
        box.output("echo $HOME")
    )
    wait_for(nap.count)
    assert api.stop_sandbox(box.name).status.state == model.SandboxState.SANDBOX_STATE_STOPPED
    assert not nap.count()
    assert any_server.host.cgroups() == []
    assert box.output("cat note; ls ${TMPDIR:-/tmp}") == "kept\n"
    box.output("mkdir -p a/b/c; touch a/b/c/d; ln -s / a/root; chmod 0 a/b/c a/b a .")
    api.delete_sandbox(box.name)
    with pytest.raises(errors.NotFound, match=box.id):
        api.get_sandbox(box.name)
    assert list(any_server.host.data_dir.glob("sandboxes/*")) == []
    assert any_server.host.cgroups() == []


def test_what_was_given_at_creation_comes_back(api):
    tags = {"team": "ünï <b>", "k" * 512: "v" * 256}
    wanted = with_compute(inactivity_timeout=seconds(3600.5))
    wanted.display_name, wanted.metadata, wanted.name = "é" * 256, SandboxMetadata(tags), "sandboxes/ignored"
    name = fresh_name()
    created = api.create_sandbox(wanted, name)
    assert created == api.get_sandbox(f"sandboxes/{name}")
    assert (created.name, created.display_name) == (f"sandboxes/{name}", "é" * 256)
    assert created.metadata.custom_tags == tags
    assert created.spec.compute.inactivity_timeout == seconds(3600.5)
    assert (created.spec.compute.memory_mib, created.spec.storage.persistence_enabled) == (8192, True)
    assert abs(created.create_time.ToSeconds() - time.time()) < 600
    with pytest.raises(errors.AlreadyExists, match=name):
        api.create_sandbox(Sandbox(), name)
    assert api.get_sandbox(created.name) == created


def test_the_user_owns_its_home_and_not_the_folder_above(box, server):
    assert box.output("id -un; echo $HOME; pwd; stat -c %U .").split() == [
        "sandbox-agent",
        HOME,
        HOME,
        "sandbox-agent",
    ]
    if server.host.is_root:
        assert "Permission denied" in box.run("touch /home/x").stderr
    assert server.token not in box.output("env; cat /proc/*/cmdline")


@pytest.mark.containment
def test_cpu_and_memory_are_enforced_or_refused(any_server):
    api = any_server.client().sandbox
    if not any_server.host.can(Ability.LIMITS):
        with pytest.raises(errors.InvalidParameterValue, match="cannot enforce the memory limit"):
            Box.create(api, memory_mib=64)
        assert list(api.list_sandboxes()) == []
        return
    box = Box.create(api, cpu=1, memory_mib=64)
    assert box.output("nproc") == "1\n"
    assert box.output("head -c 20M /dev/zero | tail -c 20M | wc -c") == f"{20 << 20}\n"
    hog = box.run("head -c 200M /dev/zero | tail -c 200M >/dev/null")
    assert (hog.exit_code, "out of memory" in hog.stderr) == (None, True)
    assert box.output("echo ok") == "ok\n"


@pytest.mark.parametrize(
    ("field", "name", "sandbox"),
    [
        *[
            ("sandbox_id", name, Sandbox())
            for name in ["", "A", "1a", "a-", "a_b", "a/b", "a" * 64, "abcdef12-1234-1234-1234-123456789abc"]
        ],
        ("display_name", "ok", Sandbox(display_name="x" * 257)),
        ("custom_tags", "ok", Sandbox(metadata=SandboxMetadata({str(n): "" for n in range(55)}))),
        ("custom_tags", "ok", Sandbox(metadata=SandboxMetadata({"": "v"}))),
        ("custom_tags", "ok", Sandbox(metadata=SandboxMetadata({"k": "v" * 257}))),
        ("cpu", "ok", with_compute(cpu=-1)),
        ("memory_mib", "ok", with_compute(memory_mib=-1)),
        ("memory_mib", "ok", with_compute(memory_mib=2**62)),
        ("inactivity_timeout", "ok", with_compute(inactivity_timeout=seconds(-1))),
        ("api_scopes", "ok", Sandbox(spec=SandboxSpec(identity=model.IdentitySpec(["sql"])))),
        ("image_uri", "ok", Sandbox(spec=SandboxSpec(environment=model.EnvironmentSpec("No Good!")))),
    ],
)
def test_a_wrong_value_is_named_and_makes_nothing(api, field, name, sandbox):
    with pytest.raises(errors.InvalidParameterValue, match=field):
        api.create_sandbox(sandbox, name)
    assert f"sandboxes/{name}" not in [found.name for found in api.list_sandboxes()]


def test_an_update_changes_only_what_the_mask_names(api, box):
    new = with_compute(inactivity_timeout=seconds(900), cpu=1)
    new.display_name = "renamed"
    before = api.get_sandbox(box.name)
    first = api.update_sandbox(box.name, new, FieldMask(["display_name"]))
    assert (first.display_name, first.spec) == ("renamed", before.spec)
    assert first.update_time.ToNanoseconds() > before.update_time.ToNanoseconds()
    new.display_name = "other"
    second = api.update_sandbox(box.name, new, FieldMask(["spec.compute.inactivityTimeout"]))
    assert (second.display_name, second.spec.compute.inactivity_timeout) == ("renamed", seconds(900))
    for mask in [[""], ["name"], ["*"], ["display_name", "spec.compute.cpu"]]:
        with pytest.raises(errors.InvalidParameterValue, match="update_mask"):
            api.update_sandbox(box.name, new, FieldMask(mask))
    assert api.get_sandbox(box.name) == second
    cleared = api.update_sandbox(box.name, Sandbox(), FieldMask(["display_name", TIMEOUT_PATH]))
    assert (cleared.display_name, cleared.spec) == (None, before.spec)


def test_listing_pages_through_running_and_stopped_sandboxes(own_server):
    api = own_server.client().sandbox
    names = [api.create_sandbox(Sandbox(), f"n{number}").name for number in range(5)]
    api.stop_sandbox(names[1])
    for size in (None, 1, 2, 5, 10**6):
        assert [found.name for found in api.list_sandboxes(page_size=size)] == names
    assert len(own_server.json("GET", "/api/2.0/sandboxes", page_size=2)["sandboxes"]) == 2
    for wrong in [{"page_size": -1}, {"page_token": "nonsense"}]:
        with pytest.raises(errors.InvalidParameterValue, match=next(iter(wrong))):
            list(api.list_sandboxes(**wrong))


def test_stop_and_start_can_be_repeated_and_a_call_starts_a_stopped_sandbox(api, box):
    box.write(f"{HOME}/note", b"kept")
    for wake in [
        lambda: (api.start_sandbox(box.name), api.start_sandbox(box.name)),
        lambda: box.output("true"),
        lambda: box.stream("true").wait(),
        lambda: api.get_metadata(box.name, HOME),
    ]:
        api.stop_sandbox(box.name)
        api.stop_sandbox(box.name)
        assert box.state() == "STOPPED"
        wake()
        assert box.state() == "RUNNING"
    assert box.output("cat note; stat -c ' %U' note") == "kept sandbox-agent\n"


def test_without_persistence_a_stop_clears_the_home(api):
    spec = SandboxSpec(storage=model.StorageSpec(persistence_enabled=False))
    box = Box(api, api.create_sandbox(Sandbox(spec=spec), fresh_name()).name)
    assert box.output("touch note; ls") == "note\n"
    assert api.stop_sandbox(box.name).spec.storage.persistence_enabled is False
    assert box.output("ls") == ""


def test_a_stop_in_the_middle_of_a_command_is_an_error_that_is_not_retried(api, box):
    nap = Nap()
    with ThreadPoolExecutor() as pool:
        running = pool.submit(box.run, f"echo once >> count; {nap}")
        wait_for(nap.count)
        api.stop_sandbox(box.name)
        with pytest.raises(errors.Aborted, match="the sandbox stopped"):
            running.result()
    assert box.output("cat count") == "once\n"


def test_an_idle_sandbox_stops_and_one_with_a_running_command_does_not(api):
    busy = Box.create(api)
    with busy.stream("read line") as command:
        command_id = command.command_id
    api.update_sandbox(busy.name, with_compute(inactivity_timeout=seconds(1)), FieldMask([TIMEOUT_PATH]))
    never, idle = (
        Box.create(api, inactivity_timeout=seconds(0)),
        Box.create(api, inactivity_timeout=seconds(3)),
    )
    wait_for(lambda: idle.state() == "STOPPED")
    assert (busy.state(), never.state()) == ("RUNNING", "RUNNING")
    api.connect_command(busy.name, command_id).stdin.close()
    wait_for(lambda: busy.state() == "STOPPED")


def test_a_timeout_that_is_raised_in_time_is_the_one_that_counts(api):
    box, clock = (
        Box.create(api, inactivity_timeout=seconds(3)),
        Box.create(api, inactivity_timeout=seconds(4)),
    )
    api.update_sandbox(box.name, with_compute(inactivity_timeout=seconds(900)), FieldMask([TIMEOUT_PATH]))
    box.output("touch /tmp/same-run")
    wait_for(lambda: clock.state() == "STOPPED")
    assert box.output("ls /tmp") == "same-run\n"


def test_racing_requests_give_no_server_error_and_leave_nothing(own_server):
    def race(number: int) -> list[int]:
        route = f"/api/2.0/sandboxes/r{number}"
        requests = [
            ("POST", f"/api/2.0/sandboxes?sandbox_id=r{number}", {}),
            *[("DELETE", route, None)] * 2,
            ("POST", f"{route}/stop", {}),
            ("POST", f"/api/2.0/sandbox-exec/sandboxes/r{number}/exec-sync", {"cmd": "true"}),
            ("POST", f"{route}/start", {}),
        ]
        with ThreadPoolExecutor(len(requests)) as pool:
            statuses = list(pool.map(lambda request: own_server.request(*request)[0], requests))
        return [*statuses, own_server.request("DELETE", route)[0]]

    assert {status for number in range(sized(15, 40)) for status in race(number)} <= {200, 404, 409}
    assert own_server.json("GET", "/api/2.0/sandboxes")["sandboxes"] == []
    assert list(own_server.host.data_dir.glob("sandboxes/*")) == []
    assert own_server.host.cgroups() == []


def test_sandboxes_of_one_server_do_not_see_each_other(api, box):
    other, nap = Box.create(api), Nap()
    need("pgrep")
    box.output(f"echo secret > note; echo secret > /tmp/note; {nap} >/dev/null &")
    wait_for(nap.count)
    look = "cat note /tmp/note; pgrep -c sleep"
    assert box.run(look).stdout == "secret\nsecret\n1\n"
    assert other.run(look).stdout == "0\n"


def test_a_sandbox_can_recover_from_a_closed_home_and_from_full_shared_memory(api, server):
    need(server.host.can(Ability.LIMITS), "cgroups")
    box = Box.create(api, memory_mib=32)
    assert "No space left" in box.run("head -c 100M /dev/zero > /dev/shm/full").stderr
    box.output("rm /dev/shm/full; chmod 0 ~")
    assert "working folder" in box.run("true").stderr
    api.stop_sandbox(box.name)
    assert box.output("echo ok") == "ok\n"
