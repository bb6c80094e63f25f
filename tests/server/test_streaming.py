import base64
import hashlib
import json
import random
import time

import grpc
import pytest
from databricks.sdk._sandbox_grpc import sandbox_service_pb2 as pb
from databricks.sdk._sandbox_grpc.sandbox_service_pb2_grpc import SandboxServiceStub
from databricks.sdk.mixins.sandbox import PtySize, StreamMode

from harness import Ability, wait_for


def read_until(process, text: str) -> str:
    seen = ""
    while text not in seen:
        more = process.stdout.read1(timeout=60)
        assert more, seen
        seen += more
    return seen


def failure(call) -> tuple[grpc.StatusCode, str]:
    with pytest.raises(grpc.RpcError) as caught:
        call()
    return caught.value.code(), caught.value.details()


@pytest.fixture
def stub(server, box):
    """For what the SDK's handles hide: sequence numbers, and a reader that does not read."""
    credentials = grpc.ssl_channel_credentials()
    options = [("grpc.http2.bdp_probe", 0), ("grpc.use_local_subchannel_pool", 1)]
    with grpc.secure_channel(f"localhost:{server.port}", credentials, options) as channel:
        stub = SandboxServiceStub(channel)
        stub.metadata = [("authorization", f"Bearer {server.token}"), ("x-databricks-sandbox-name", box.name)]
        yield stub


@pytest.mark.every_backend
def test_output_arrives_while_the_command_waits_for_input(box):
    with box.stream('echo $$; read name; echo "hello $name" >&2; exit 4') as process:
        assert process.stdout.readline(timeout=60) == f"{process.pid}\n"
        assert process.exit_code is None
        process.stdin.write("wörld\n")
        assert (process.wait(60), process.stderr.read()) == (4, "hello wörld\n")


@pytest.mark.every_backend
@pytest.mark.one_host
def test_a_command_ends_though_its_stdin_is_open(api, box):
    assert api.execute_command(box.name, "date").wait(60) == 0


@pytest.mark.every_backend
@pytest.mark.one_host
def test_streams_can_be_bytes_joined_or_discarded(box):
    script = r"printf 'a\377\r\n'; printf b >&2"
    assert box.stream(script, text=False).stdout.read() == b"a\xff\r\n"
    assert sorted(box.stream(script, text=False, stderr=StreamMode.STDOUT).stdout.read()) == sorted(
        b"a\xff\r\nb"
    )
    assert box.stream(script, stdout=StreamMode.DEVNULL).stderr.read() == "b"
    assert box.stream("echo $A", envs={"A": "1"}).stdout.read() == "1\n"


@pytest.mark.parametrize("piece", [64 << 20, pytest.param(1 << 20, marks=pytest.mark.only_with_all)])
def test_64_mib_pass_through_stdin_and_back(box, piece):
    content = random.Random(1).randbytes(64 << 20)
    for script, expected in [
        ("sha256sum", f"{hashlib.sha256(content).hexdigest()}  -\n".encode()),
        ("cat", content),
    ]:
        with box.stream(script, text=False) as process:
            for start in range(0, len(content), piece):
                process.stdin.write(content[start : start + piece])
            process.stdin.close()
            assert (
                hashlib.sha256(process.stdout.read(timeout=120)).digest() == hashlib.sha256(expected).digest()
            )


@pytest.mark.every_backend
def test_input_that_the_command_does_not_want_is_no_error(box):
    with box.stream("exec <&-; echo closed; until [ -e go ]; do sleep 0.05; done") as process:
        assert process.stdout.readline(timeout=60) == "closed\n"
        process.stdin.write("x" * 1_000_000)
        process.stdin.close()
        box.output("touch go")
        assert process.wait(60) == 0


@pytest.mark.every_backend
@pytest.mark.one_host
def test_closing_a_handle_kills_nothing_and_another_replays_from_the_start(api, box):
    with box.stream("echo one; read line; echo $line") as first:
        assert first.stdout.readline(timeout=60) == "one\n"
    with api.connect_command(box.name, first.command_id) as second:
        second.stdin.write("two\n")
        assert (second.pid, second.stdout.read(timeout=60), second.wait()) == (first.pid, "one\ntwo\n", 0)
    assert api.connect_command(box.name, first.command_id).stdout.read() == "one\ntwo\n"


@pytest.mark.every_backend
@pytest.mark.one_host
def test_bin_kill_ends_a_command_with_128_plus_the_signal(api, box):
    with api.execute_command(box.name, "sleep", args=["300"]) as process:
        assert api.execute_command_sync(box.name, "/bin/kill", args=[str(process.pid)]).exit_code == 0
        assert process.wait(60) == 143


@pytest.mark.every_backend
def test_a_terminal_has_a_size_job_control_and_keys(api, box):
    with api.execute_command(box.name, "bash", args=["--norc"], pty=PtySize(cols=100, rows=30)) as shell:
        shell.stdin.write("stty size; echo $TERM; test -O $(tty) && echo own$?\n")
        assert "30 100\r\nxterm-256color\r\n" in read_until(shell, "own0")
        shell.resize(65535, 50)
        shell.stdin.write("PS1='after $? '; stty size; sh -c 'echo nap$?; exec sleep 300'\n")
        assert "50 65535" in read_until(shell, "nap0")
        shell.stdin.write("\x03")
        read_until(shell, "after 130")
        shell.stdin.write("exit\n")
        assert shell.wait(60) == 130


def test_a_terminal_loses_no_output_at_the_end(box):
    expected = "".join(f"{number}\r\n" for number in range(1, 20001))
    for _ in range(20):
        assert box.stream("seq 20000", pty=PtySize(80, 24)).stdout.read(timeout=60) == expected


@pytest.mark.every_backend
def test_a_writer_that_leaves_does_not_hang_a_terminal_up(api, box):
    with box.stream('read a; echo "got $a"; read b; echo "then $b"', pty=PtySize(80, 24)) as first:
        first.stdin.write("x\n")
        read_until(first, "got x")
    first.stdin._sender.join(60)
    with api.connect_command(box.name, first.command_id) as second:
        second.stdin.write("y\n")
        read_until(second, "then y")
        assert second.wait(60) == 0


@pytest.mark.every_backend
@pytest.mark.one_host
def test_each_failure_has_its_status(api, box, server):
    codes = grpc.StatusCode
    with box.stream("read line") as piped:
        for code, word, call in [
            (codes.NOT_FOUND, "no-such-program", lambda: api.execute_command(box.name, "no-such-program")),
            (codes.FAILED_PRECONDITION, "/etc/passwd", lambda: api.execute_command(box.name, "/etc/passwd")),
            (codes.NOT_FOUND, "nowhere", lambda: api.execute_command("sandboxes/nowhere", "true")),
            (codes.NOT_FOUND, "nothing", lambda: api.connect_command(box.name, "nothing")),
            (codes.INVALID_ARGUMENT, "cmd", lambda: api.execute_command(box.name, "")),
            (codes.INVALID_ARGUMENT, "cols", lambda: box.stream("true", pty=PtySize(501, 24))),
            (codes.INVALID_ARGUMENT, "rows", lambda: box.stream("true", pty=PtySize(80, 0))),
            (codes.INVALID_ARGUMENT, "cols", lambda: piped.resize(65536, 24)),
            (codes.FAILED_PRECONDITION, "no terminal", lambda: piped.resize(80, 24)),
            (
                codes.UNAUTHENTICATED,
                "token",
                lambda: server.client(token="x").sandbox.execute_command(box.name, "true"),
            ),
        ]:
            found, details = failure(call)
            assert (found, word in details) == (code, True), details
        api.stop_sandbox(box.name)
        assert failure(lambda: piped.wait(60))[0] == codes.ABORTED


@pytest.mark.every_backend
@pytest.mark.one_host
def test_events_are_numbered_from_one_and_attach_goes_on_from_a_number(stub):
    request = pb.ExecuteCommandRequest(cmd="sh", args=["-c", "seq 200000; echo e >&2"])
    events = list(stub.ExecuteCommand(request, metadata=stub.metadata))
    kinds = [event.process_event.WhichOneof("event") for event in events]
    assert kinds == ["start", *["data"] * (len(events) - 2), "end"]
    assert [event.sequence_number for event in events] == list(range(1, len(events) + 1))
    command_id = events[0].process_event.start.command_id

    def attach(after: int) -> list:
        request = pb.AttachCommandRequest(command_id=command_id, last_sequence_number=after)
        return [
            (e.sequence_number, e.process_event) for e in stub.AttachCommand(request, metadata=stub.metadata)
        ]

    for after in (0, 2, len(events)):
        assert attach(after) == [(event.sequence_number, event.process_event) for event in events[after:]]
    assert failure(lambda: attach(len(events) + 1))[0] == grpc.StatusCode.INVALID_ARGUMENT
    listed = stub.ListCommands(pb.ListCommandsRequest(), metadata=stub.metadata).commands
    assert [(found.command_id, found.finished, found.exit_code) for found in listed] == [
        (command_id, True, 0)
    ]


def test_a_reader_is_told_where_the_log_has_dropped_output(api, box, stub):
    with box.stream("head -c 40M /dev/zero; echo end", stdout=StreamMode.DEVNULL) as process:
        assert process.wait(120) == 0
    replay = api.connect_command(box.name, process.command_id)
    kept = replay.stdout.read(timeout=120)
    assert 8 << 20 < len(kept) <= 16 << 20 and kept.endswith("end\n")
    assert "earlier output was dropped" in replay.stderr.read()
    resume = pb.AttachCommandRequest(command_id=process.command_id, last_sequence_number=2)
    assert (
        failure(lambda: list(stub.AttachCommand(resume, metadata=stub.metadata)))[0]
        == grpc.StatusCode.DATA_LOSS
    )


def test_a_slow_reader_slows_the_command_and_loses_nothing(box, stub):
    size, received = 60 << 20, 0
    request = pb.ExecuteCommandRequest(cmd="sh", args=["-c", f"head -c {size} /dev/zero; touch done"])
    events = stub.ExecuteCommand(request, metadata=stub.metadata)
    for _ in range(20):
        received += len(next(events).process_event.data.stdout)
        time.sleep(0.1)
    assert box.output("ls") == ""
    assert received + sum(len(event.process_event.data.stdout) for event in events) == size


@pytest.mark.long
def test_a_stalled_reader_is_dropped_and_the_other_gets_everything(box, stub):
    with box.stream("read line; seq 5000000", text=False) as reading:
        stalled = stub.AttachCommand(
            pb.AttachCommandRequest(command_id=reading.command_id), metadata=stub.metadata
        )
        next(stalled)
        reading.stdin.write("\n")
        expected = "".join(f"{number}\n" for number in range(1, 5000001)).encode()
        assert hashlib.sha256(reading.stdout.read(timeout=120)).digest() == hashlib.sha256(expected).digest()
    code, details = failure(lambda: list(stalled))
    assert (code, "took nothing" in details) == (grpc.StatusCode.RESOURCE_EXHAUSTED, True)


def test_chatty_commands_share_one_log_budget_and_none_is_held_up(server, box):
    commands = f"/arenite/v1/sandboxes/{box.id}/commands"
    ids = [
        server.json("POST", commands, {"cmd": "head", "args": ["-c15M", "/dev/zero"]})["command_id"]
        for _ in range(6)
    ]
    wait_for(lambda: all(found["finished"] for found in server.json("GET", commands)["commands"]))
    logs = [server.request("GET", f"{commands}/{id}/events")[2].splitlines() for id in ids]
    kept = sum(
        len(json.loads(line).get("output", {}).get("data", "")) * 3 // 4 for log in logs for line in log
    )
    assert 24 << 20 < kept <= 32 << 20
    assert all("end" in json.loads(log[-1]) for log in logs)


@pytest.mark.every_backend
def test_a_command_can_close_its_terminal_and_open_it_again(server, box):
    script = "exec </dev/null >/dev/null 2>&1; sleep 0.3; echo again > /dev/tty"
    shown = box.stream(script, pty=PtySize(80, 24)).stdout.read(timeout=60)
    assert shown == ("again\r\n" if server.host.can(Ability.DEV_TTY) else "")


@pytest.mark.long
def test_a_steady_slow_reader_beside_a_fast_one_is_kept(server, box):
    size = 20 << 20
    with box.stream(f"read line; head -c {size} /dev/zero", stdout=StreamMode.DEVNULL) as fast:
        connection = server.connection()
        route = f"/arenite/v1/sandboxes/{box.id}/commands/{fast.command_id}/events"
        connection.request("GET", route, headers={"Authorization": f"Bearer {server.token}"})
        slow, text = connection.getresponse(), b""
        fast.stdin.write("\n")
        for _ in range(150):
            text += slow.read(10_000)
            time.sleep(0.1)
        events = [json.loads(line) for line in (text + slow.read()).splitlines()]
    assert sum(len(base64.b64decode(event["output"]["data"])) for event in events[1:-1]) == size
    assert events[-1]["end"]["result"]["exit_code"] == 0
