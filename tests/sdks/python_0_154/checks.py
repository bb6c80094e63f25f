"""Every method of `w.sandbox` in databricks-sdk 0.154.0. ../test_python_0_154.py runs this file."""

import itertools
import os
import re
import time
from importlib.metadata import version
from pathlib import Path

import grpc
import pytest
from databricks.sdk import WorkspaceClient
from databricks.sdk.common.types.fieldmask import FieldMask
from databricks.sdk.config import Config
from databricks.sdk.errors import AlreadyExists, InvalidParameterValue, NotFound, Unauthenticated
from databricks.sdk.mixins.sandbox import StreamMode
from databricks.sdk.service.sandbox import (
    ComputeSpec,
    ExecuteCommandStatus,
    Sandbox,
    SandboxFileType,
    SandboxSpec,
    SandboxState,
)
from google.protobuf.duration_pb2 import Duration

HOME = "/home/sandbox-agent"
MISSING = "sandboxes/missing"
RUNNING, STOPPED = SandboxState.SANDBOX_STATE_RUNNING, SandboxState.SANDBOX_STATE_STOPPED
PATIENCE = 60

_numbers = itertools.count()


@pytest.fixture(scope="module")
def api():
    if os.environ["DATABRICKS_HOST"] != os.environ["ARENITE_URL"]:
        pytest.exit("DATABRICKS_HOST is not an Arenite server")
    return WorkspaceClient().sandbox


@pytest.fixture
def create(api):
    names = []

    def create(**fields):
        made = api.create_sandbox(Sandbox(**fields), f"old-{next(_numbers)}")
        names.append(made.name)
        return made

    yield create
    for name in names:
        api.delete_sandbox(name)


@pytest.fixture
def box(create):
    return create().name


def idle_for(seconds):
    return SandboxSpec(compute=ComputeSpec(inactivity_timeout=Duration(seconds=seconds)))


def wait_until(api, name, state):
    give_up = time.monotonic() + PATIENCE
    while (found := api.get_sandbox(name).status.state) != state:
        assert time.monotonic() < give_up, found
        time.sleep(0.05)


def sh(api, name, script):
    done = api.execute_command_sync(name, "sh", args=["-ec", script])
    assert done.exit_code == 0, done
    return done.stdout


def names_in(api, name, path, **options):
    return [entry.name for entry in api.list_directory_contents(name, path, **options)]


def test_this_file_calls_every_method_of_this_version(api):
    assert version("databricks-sdk") == "0.154.0"
    called = set(re.findall(r"\bapi\.(\w+)\(", Path(__file__).read_text()))
    assert called == {name for name in dir(api) if not name.startswith("_")}


def test_a_new_sandbox_reads_back_as_it_was_asked_for(api, create):
    made = create(display_name="Café", spec=idle_for(3600))
    wait_until(api, made.name, RUNNING)
    for sandbox in (made, api.get_sandbox(made.name)):
        assert re.fullmatch(r"sandboxes/old-\d+", sandbox.name)
        assert (sandbox.display_name, sandbox.spec.compute.inactivity_timeout.seconds) == ("Café", 3600)
        assert time.time() - PATIENCE < sandbox.create_time.seconds <= sandbox.update_time.seconds


def test_a_listing_follows_its_pages_and_includes_stopped_sandboxes(api, create):
    names = [create().name for _ in range(3)]
    api.stop_sandbox(names[0])
    assert sorted(sandbox.name for sandbox in api.list_sandboxes(page_size=2)) == sorted(names)


def test_an_update_changes_only_what_its_mask_names(api, create):
    name = create(display_name="old", spec=idle_for(3600)).name
    new = Sandbox(display_name="new", spec=idle_for(7200))
    updated = api.update_sandbox(name, new, FieldMask(["display_name"]))
    assert (updated.display_name, updated.spec.compute.inactivity_timeout.seconds) == ("new", 3600)
    api.update_sandbox(name, Sandbox(spec=idle_for(7200)), FieldMask(["spec.compute.inactivity_timeout"]))
    found = api.get_sandbox(name)
    assert (found.display_name, found.spec.compute.inactivity_timeout.seconds) == ("new", 7200)


def test_a_stop_and_a_start_keep_only_the_home_folder(api, box):
    sh(api, box, f"echo kept > {HOME}/kept; touch /tmp/lost")
    assert api.stop_sandbox(box).name == box
    wait_until(api, box, STOPPED)
    assert api.start_sandbox(box).name == box
    wait_until(api, box, RUNNING)
    assert sh(api, box, f"cat {HOME}/kept; test ! -e /tmp/lost") == "kept\n"


def test_a_deleted_sandbox_is_gone(api):
    name = api.create_sandbox(Sandbox(), "short-lived").name
    api.delete_sandbox(name)
    with pytest.raises(NotFound):
        api.get_sandbox(name)
    assert list(api.list_sandboxes()) == []


def test_a_synchronous_command_returns_its_output_and_exit_code(api, box):
    script = 'echo "$1 $WORD"; echo oops >&2; exit 3'
    done = api.execute_command_sync(box, "sh", args=["-c", script, "sh", "a  $b"], envs={"WORD": "é"})
    assert (done.stdout, done.stderr, done.exit_code) == ("a  $b é\n", "oops\n", 3)
    assert done.status == ExecuteCommandStatus.EXECUTE_COMMAND_STATUS_COMPLETED
    assert done.command_id and not done.truncated


def test_a_command_that_times_out_or_cannot_start_has_no_exit_code(api, box):
    late = api.execute_command_sync(box, "sleep", args=["600"], execution_timeout=Duration(nanos=200_000_000))
    assert (late.status, late.exit_code) == (ExecuteCommandStatus.EXECUTE_COMMAND_STATUS_TIMED_OUT, None)
    absent = api.execute_command_sync(box, "no-such-program")
    assert (absent.status, absent.exit_code) == (ExecuteCommandStatus.EXECUTE_COMMAND_STATUS_FAILED, None)


def test_long_synchronous_output_is_truncated(api, box):
    done = api.execute_command_sync(box, "sh", args=["-c", "yes | head -c 1000000"])
    assert (len(done.stdout), done.truncated, done.exit_code) == (512 * 1024, True, 0)


def test_commands_are_listed_newest_first_in_pages(api, box):
    ids = [api.execute_command_sync(box, "sh", args=["-c", f"exit {code}"]).command_id for code in range(3)]
    first = api.list_commands(box, page_size=2)
    second = api.list_commands(box, page_size=2, page_token=first.next_page_token)
    assert (len(first.commands), bool(second.next_page_token)) == (2, False)
    assert [
        (command.command_id, command.cmd, command.args, command.finished, command.exit_code)
        for command in first.commands + second.commands
    ] == [(ids[code], "sh", ["-c", f"exit {code}"], True, code) for code in (2, 1, 0)]


def test_a_streaming_command_answers_its_input_while_it_runs(api, box):
    script = 'echo $$; cat; echo "$WORD" >&2; exit 4'
    with api.execute_command(box, "sh", args=["-c", script], envs={"WORD": "bye"}) as process:
        assert process.stdout.readline(timeout=PATIENCE) == f"{process.pid}\n"
        process.stdin.write("ping\n")
        assert (process.stdout.readline(timeout=PATIENCE), process.exit_code) == ("ping\n", None)
        process.stdin.close()
        assert (process.wait(PATIENCE), process.stdout.read(), process.stderr.read()) == (4, "", "bye\n")


def test_streams_carry_any_bytes_in_and_out(api, box):
    """This version has no upload or download, so files travel this way."""
    content = bytes(range(256)) * 4096
    with api.execute_command(box, "tee", args=[f"{HOME}/data"], stdout=StreamMode.DEVNULL) as process:
        process.stdin.write(content)
        process.stdin.close()
        assert process.wait(PATIENCE) == 0
    with api.execute_command(box, "cat", args=[f"{HOME}/data"], text=False) as process:
        assert process.stdout.read(timeout=PATIENCE) == content


def test_a_second_handle_replays_the_output_and_goes_on(api, box):
    with api.execute_command(box, "sh", args=["-c", "echo early; cat"]) as first:
        assert first.stdout.readline(timeout=PATIENCE) == "early\n"
    with api.connect_command(box, first.command_id) as second:
        second.stdin.write("late\n")
        second.stdin.close()
        assert (second.wait(PATIENCE), second.stdout.read(), second.pid) == (0, "early\nlate\n", first.pid)


def test_folders_are_made_with_their_parents_and_listed_by_name(api, box):
    for name in "cab":
        api.create_directory(box, f"{HOME}/deep/er/{name}")
    assert names_in(api, box, f"{HOME}/deep/er", page_size=2) == ["a", "b", "c"]
    with pytest.raises(NotFound):
        api.create_directory(box, f"{HOME}/absent/child", parents=False)
    with pytest.raises(AlreadyExists):
        api.create_directory(box, f"{HOME}/deep", parents=False)


def test_metadata_describes_a_file_and_does_not_follow_a_link(api, box):
    sh(
        api,
        box,
        f"cd {HOME}; printf hello > note; chmod 640 note; touch -d @1700000000 note; ln -s note link",
    )
    note, link, home = (api.get_metadata(box, path).file for path in (f"{HOME}/note", f"{HOME}/link", HOME))
    assert (note.name, note.path, note.size, note.mode & 0o777) == ("note", f"{HOME}/note", 5, 0o640)
    assert (note.owner, note.modify_time.seconds) == ("sandbox-agent", 1700000000)
    assert note.file_type == SandboxFileType.SANDBOX_FILE_TYPE_FILE
    assert (link.file_type, link.symlink_target) == (SandboxFileType.SANDBOX_FILE_TYPE_SYMLINK, "note")
    assert home.file_type == SandboxFileType.SANDBOX_FILE_TYPE_DIRECTORY


def test_a_rename_moves_a_file_and_never_replaces_one(api, box):
    sh(api, box, f"cd {HOME}; echo one > a; echo two > b")
    api.rename_path(box, f"{HOME}/a", f"{HOME}/c")
    with pytest.raises(AlreadyExists):
        api.rename_path(box, f"{HOME}/c", f"{HOME}/b")
    assert sh(api, box, f"cd {HOME}; test ! -e a; cat c b") == "one\ntwo\n"


def test_a_path_is_deleted_with_all_below_it_and_may_be_absent(api, box):
    api.create_directory(box, f"{HOME}/top/full/child")
    api.delete_path(box, f"{HOME}/top/full", recursive=True)
    api.delete_path(box, f"{HOME}/top/full")
    assert names_in(api, box, f"{HOME}/top") == []


NOT_FOUND = {
    "get": lambda api, box: api.get_sandbox(MISSING),
    "update": lambda api, box: api.update_sandbox(MISSING, Sandbox(), FieldMask(["display_name"])),
    "start": lambda api, box: api.start_sandbox(MISSING),
    "stop": lambda api, box: api.stop_sandbox(MISSING),
    "delete": lambda api, box: api.delete_sandbox(MISSING),
    "command": lambda api, box: api.execute_command_sync(MISSING, "true"),
    "history": lambda api, box: api.list_commands(MISSING),
    "file": lambda api, box: api.get_metadata(box, f"{HOME}/missing"),
    "folder": lambda api, box: names_in(api, box, f"{HOME}/missing"),
    "source": lambda api, box: api.rename_path(box, f"{HOME}/missing", f"{HOME}/new"),
}


@pytest.mark.parametrize("case", NOT_FOUND)
def test_what_is_missing_raises_not_found(api, box, case):
    with pytest.raises(NotFound, match="missing"):
        NOT_FOUND[case](api, box)


INVALID = {
    "sandbox_id": lambda api, box: api.create_sandbox(Sandbox(), "Not_An_Id"),
    "update_mask": lambda api, box: api.update_sandbox(box, Sandbox(), FieldMask(["name"])),
    "page_token": lambda api, box: list(api.list_sandboxes(page_token="nonsense")),
    "execution_timeout": lambda api, box: api.execute_command_sync(
        box, "true", execution_timeout=Duration(seconds=-1)
    ),
    "path": lambda api, box: api.get_metadata(box, "relative"),
}


@pytest.mark.parametrize("field", INVALID)
def test_a_wrong_value_raises_invalid_parameter_value_naming_the_field(api, box, field):
    with pytest.raises(InvalidParameterValue, match=field):
        INVALID[field](api, box)


def test_a_taken_id_raises_already_exists(api, box):
    with pytest.raises(AlreadyExists):
        api.create_sandbox(Sandbox(), box.removeprefix("sandboxes/"))


def test_a_wrong_token_raises_unauthenticated(api):
    with pytest.raises(Unauthenticated):
        WorkspaceClient(token="wrong").sandbox.get_sandbox(MISSING)


def test_streaming_from_what_is_missing_fails_with_the_status_not_found(api, box):
    for call in (lambda: api.execute_command(MISSING, "true"), lambda: api.connect_command(box, "missing")):
        with pytest.raises(grpc.RpcError) as raised:
            call()
        assert raised.value.code() == grpc.StatusCode.NOT_FOUND


def test_a_command_runs_once_though_this_version_resends_it_after_a_timeout(api, create):
    name = create().name
    impatient = WorkspaceClient(config=Config(http_timeout_seconds=1)).sandbox
    result = impatient.execute_command_sync(name, "sh", args=["-c", "echo x >> f; sleep 1.5; cat f"])
    assert (result.stdout, api.execute_command_sync(name, "cat", args=["f"]).stdout) == ("x\n", "x\n")
