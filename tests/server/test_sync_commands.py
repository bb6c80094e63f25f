from concurrent.futures import ThreadPoolExecutor

import pytest
from databricks.sdk import errors
from databricks.sdk.service.sandbox import ExecuteCommandStatus as Status

from harness import Nap, wait_for
from harness.box import Box, seconds

pytestmark = pytest.mark.every_backend


@pytest.mark.one_host
def test_a_program_gets_its_arguments_with_no_shell_between(api, box):
    result = api.execute_command_sync(box.name, "printf", args=["%s|", "$HOME", "a b", "", "*"])
    assert (result.stdout, result.stderr, result.exit_code) == ("$HOME|a b||*|", "", 0)
    assert (result.status, result.truncated) == (Status.EXECUTE_COMMAND_STATUS_COMPLETED, False)


@pytest.mark.one_host
def test_bytes_come_back_as_they_were_and_bad_utf8_is_replaced(box):
    result = box.run(r"printf 'a\n\nb\r\nc'; printf 'x\377y\0' >&2; exit 3")
    assert (result.stdout, result.stderr, result.exit_code) == ("a\n\nb\r\nc", "x\ufffdy\0", 3)


@pytest.mark.one_host
def test_shell_text_behaves_as_in_any_shell(box):
    assert box.output("cat <<END\nhere\nEND\necho a # comment") == "here\na\n"
    assert box.run("echo 'unclosed").exit_code == 2
    assert box.output("cat") == ""


@pytest.mark.one_host
def test_a_variable_lasts_for_its_call_alone(box):
    assert box.output('echo "$A $HOME"', envs={"A": "é=1", "HOME": "/x"}) == "é=1 /x\n"
    assert box.output('echo "$A$HOME"') == "/home/sandbox-agent\n"


@pytest.mark.one_host
def test_each_stream_keeps_its_first_512_kib_and_the_command_finishes(box):
    exact = box.run("head -c 524288 /dev/zero")
    assert (len(exact.stdout), exact.truncated) == (524288, False)
    cut = box.run("seq 1000000; echo fine >&2; exit 3")
    whole = "".join(f"{number}\n" for number in range(1, 1000001))
    assert (cut.stdout, cut.stderr, cut.truncated, cut.exit_code) == (whole[:524288], "fine\n", True, 3)


def test_no_output_is_lost_at_the_end_of_a_command(server, box):
    expected = "".join(f"{number}\n" for number in range(1, 30001))
    for _ in server.host.repeats(200):
        result = box.run("seq 30000; seq 30000 >&2")
        assert result.stdout == result.stderr == expected


def test_a_command_ends_with_its_main_process_and_background_jobs_live_on(box):
    job = "(until [ -e go ]; do sleep 0.05; done; seq 100000; touch ok) & echo up"
    assert box.output(job, execution_timeout=seconds(20)) == "up\n"
    box.output("touch go")
    wait_for(lambda: box.run("test -e ok").exit_code == 0)


def test_a_timeout_ends_its_own_tree_and_no_other(server, box):
    ours, other, limit = Nap(), Nap(), seconds(server.host.time_limit(1))
    box.output(f"setsid {other} >/dev/null &")
    wait_for(other.count)
    result = box.run(f"echo a; setsid {ours} & {ours}", execution_timeout=limit)
    assert (result.status, result.stdout, result.exit_code) == (
        Status.EXECUTE_COMMAND_STATUS_TIMED_OUT,
        "a\n",
        None,
    )
    assert (ours.count(), other.count()) == (0, 1)
    assert "Z" not in box.output("cut -d' ' -f3 /proc/[0-9]*/stat")


@pytest.mark.one_user
def test_the_first_commands_timeout_spares_those_that_came_later(any_server):
    box, ours, other = Box.create(any_server.client().sandbox), Nap(), Nap()
    limit = seconds(any_server.host.time_limit(5))
    with ThreadPoolExecutor() as pool:
        first = pool.submit(box.run, f"(setsid {ours} &); {ours}", execution_timeout=limit)
        wait_for(lambda: ours.count() == 2)
        box.output(f"(setsid {other} >/dev/null &)")
        wait_for(other.count)
        assert first.result().status == Status.EXECUTE_COMMAND_STATUS_TIMED_OUT
    assert (ours.count(), other.count()) == (0, 1)


@pytest.mark.parametrize("others", [0, 1], ids=["alone", "beside_another"])
@pytest.mark.parametrize("signal", ["KILL", "STOP"])
@pytest.mark.containment
def test_a_command_cannot_escape_through_its_keeper(any_server, signal, others):
    box, nap, other = Box.create(any_server.client().sandbox), Nap(), Nap()
    if others:
        start = {"cmd": "sh", "args": ["-c", f"exec {other}"]}
        any_server.json("POST", f"/arenite/v1/sandboxes/{box.id}/commands", start)
        wait_for(other.count)
    assert box.run(f"kill -{signal} $PPID; exit 7").exit_code == 7
    result = box.run(f"kill -{signal} $PPID; (setsid {nap} &); {nap}", execution_timeout=seconds(1))
    assert (result.status, nap.count(), other.count()) == (Status.EXECUTE_COMMAND_STATUS_TIMED_OUT, 0, others)


def test_a_killed_command_is_not_charged_for_the_cpu_time_of_earlier_ones(server, box):
    box.output("python3 -c 'import time\nwhile time.process_time() < 1: pass'")
    assert box.run("sleep 60", execution_timeout=seconds(1)).exit_code is None
    last, before = server.json("GET", f"/arenite/v1/sandboxes/{box.id}/commands")["commands"]
    # gVisor also counts the time that a program waits for a busy host's core, up to the timeout.
    assert before["result"]["cpu_ms"] >= 1000 > last["result"]["cpu_ms"]


def test_a_timeout_catches_a_process_that_keeps_changing_its_pid(api, box):
    hop = (
        "import os, time\n"
        "if os.fork(): time.sleep(300)\n"
        "end = time.time() + 60\n"
        "while time.time() < end:\n"
        "    if os.fork(): os._exit(0)\n"
        "    os.setsid(); open('beat', 'a').write('.')"
    )
    result = api.execute_command_sync(box.name, "python3", args=["-c", hop], execution_timeout=seconds(2))
    assert result.status == Status.EXECUTE_COMMAND_STATUS_TIMED_OUT
    assert box.output("rm beat; sleep 0.5; ls") == ""


@pytest.mark.one_host
def test_python_keeps_what_it_printed_before_a_timeout(api, box):
    code = ["-c", "print('a')\nimport time\nwhile True: time.sleep(1)"]
    assert (
        api.execute_command_sync(box.name, "python", args=code, execution_timeout=seconds(3)).stdout == "a\n"
    )


@pytest.mark.one_host
def test_a_signal_or_a_failed_start_gives_no_exit_code(api, box):
    killed = box.run("kill -9 $$")
    assert (killed.status, killed.exit_code) == (Status.EXECUTE_COMMAND_STATUS_COMPLETED, None)
    missing = api.execute_command_sync(box.name, "no-such-program")
    assert (missing.status, missing.exit_code) == (Status.EXECUTE_COMMAND_STATUS_FAILED, None)
    assert "no-such-program" in missing.stderr


@pytest.mark.one_host
def test_arguments_reach_the_kernels_limits_and_fail_clearly_past_them(api, box):
    count = ["-c", 'printf %s "$@" | wc -c', "sh"]
    assert api.execute_command_sync(box.name, "sh", args=[*count, *["x" * 131000] * 12]).stdout == "1572000\n"
    assert "too long" in api.execute_command_sync(box.name, "echo", args=["x" * 140000]).stderr
    for size, limit in [(9 << 20, "8 MiB"), (20 << 20, "16 MiB")]:
        with pytest.raises(errors.InvalidParameterValue, match=limit):
            api.execute_command_sync(box.name, "echo", args=["x" * size])


@pytest.mark.one_host
def test_a_shell_string_or_code_may_be_longer_than_one_argument(box):
    text = "x" * 1_000_000
    assert box.output(f"cat <<END | wc -c\n{text}\nEND\necho $0 $#") == "1000001\n/bin/sh 0\n"
    strict = ["-euo", "pipefail", "-c", f": {text}; echo $1", "name", "one"]
    assert box.api.execute_command_sync(box.name, "bash", args=strict).stdout == "one\n"
    code = ["-c", f"import sys; print(len('{text}'), sys.argv)", "a"]
    assert box.api.execute_command_sync(box.name, "python3", args=code).stdout == "1000000 ['-c', 'a']\n"


@pytest.mark.parametrize(
    ("field", "cmd", "options"),
    [
        ("cmd", "", {}),
        ("args", "touch", {"args": ["a\0b"]}),
        ("envs", "true", {"envs": {"A=B": "c"}}),
        ("execution_timeout", "true", {"execution_timeout": seconds(0)}),
        ("execution_timeout", "true", {"execution_timeout": seconds(-1)}),
    ],
)
@pytest.mark.one_host
def test_a_wrong_command_is_named_and_starts_nothing(api, box, field, cmd, options):
    api.stop_sandbox(box.name)
    with pytest.raises(errors.InvalidParameterValue, match=field):
        api.execute_command_sync(box.name, cmd, **options)
    assert box.state() == "STOPPED"


@pytest.mark.one_host
def test_the_history_pages_newest_first(api, box):
    ids = [box.run(f"exit {code}").command_id for code in range(3)]
    with box.stream("read line") as running:
        first = api.list_commands(box.name, page_size=3)
    rest = api.list_commands(box.name, page_size=3, page_token=first.next_page_token)
    found = [(c.command_id, c.finished, c.exit_code) for c in first.commands + rest.commands]
    assert found == [(running.command_id, False, None), *[(ids[code], True, code) for code in (2, 1, 0)]]
    newest = first.commands[0]
    assert (newest.cmd, newest.args, newest.pid) == ("/bin/sh", ["-c", "read line"], running.pid)
    assert not rest.next_page_token
    with pytest.raises(errors.InvalidParameterValue, match="page_token"):
        api.list_commands(Box.create(api).name, page_token=first.next_page_token)


@pytest.mark.long
def test_commands_outlast_the_idle_threads_of_the_server(own_server):
    """A parent-death signal would come when the thread that launched a sandbox ends, after 10 s."""
    api = own_server.client(max_connections_per_pool=20).sandbox
    with ThreadPoolExecutor(20) as pool:
        assert list(pool.map(lambda _: Box.create(api).run("sleep 13").exit_code, range(20))) == [0] * 20
