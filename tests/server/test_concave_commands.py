"""Concave's `execute` and `run`, plain and streaming."""

import contextlib
import json
from concurrent.futures import ThreadPoolExecutor

import concave
import pytest

from harness import Nap, need, wait_for
from harness.concave_sdk import HOME, SANDBOXES, output, raises_exactly

MIB = 1 << 20

both_ways = pytest.mark.parametrize("streaming", [False, True], ids=["plain", "streaming"])


def seen(result) -> tuple[str, str, int]:
    return result.stdout, result.stderr, result.returncode


def numbers(last: int) -> str:
    return "".join(f"{number}\n" for number in range(1, last + 1))


@both_ways
def test_a_result_has_both_streams_and_the_exit_code(sbx, streaming):
    for command, expected in [
        ("echo out; echo err >&2; exit 3", ("out\n", "err\n", 3)),
        ("true", ("", "", 0)),
        ("cat", ("", "", 0)),
        ("kill -9 $$", ("", "", 137)),
        ("kill -TERM $$", ("", "", 143)),
        ("exit 124", ("", "", 124)),
        ("echo sandbox not found, timed out", ("sandbox not found, timed out\n", "", 0)),
    ]:
        assert seen(sbx.execute(command, streaming=streaming)) == expected, command


@both_ways
def test_a_command_is_source_for_bash(sbx, streaming):
    need("bash")
    script = "cat <<'END'\n$a 'b' \"c\"\nEND\n[[ 1 ]] && echo {x,y} # comment"
    assert seen(sbx.execute(script, streaming=streaming)) == ("$a 'b' \"c\"\nx y\n", "", 0)
    for command, code, words in [
        ("echo 'open", 2, "unexpected EOF"),
        ("absent-program", 127, "not found"),
        ("--version", 127, "not found"),
    ]:
        result = sbx.execute(command, streaming=streaming)
        assert (result.returncode, words in result.stderr) == (code, True), result


@both_ways
def test_python_runs_as_a_program(sbx, streaming):
    sbx.files.write(f"{HOME}/mine.py", "ANSWER = 42")
    code = "import mine, sys\nif __name__ == '__main__': print(mine.ANSWER, 'é', repr(sys.stdin.read()))"
    assert seen(sbx.run(code, streaming=streaming)) == ("42 é ''\n", "", 0)
    pool = "import multiprocessing\ndef f(n): return -n\nprint(multiprocessing.Pool(2).map(f, [-4, 5]))"
    assert sbx.run(pool, streaming=streaming).stdout == "[4, -5]\n"
    failed = sbx.run("\n1 / 0", streaming=streaming)
    assert (failed.returncode, "line 2" in failed.stderr) == (1, True)
    assert failed.stderr.endswith("ZeroDivisionError: division by zero\n")
    assert sbx.run("-1; raise SystemExit(7)", streaming=streaming).returncode == 7


@both_ways
def test_javascript_runs_as_a_program(sbx, streaming):
    need("node")
    sbx.files.write(f"{HOME}/mine.js", "exports.answer = 42")

    def run(code: str):
        return sbx.run(code, language="javascript", streaming=streaming, timeout=60_000)

    code = "-1; setTimeout(() => console.log(require('./mine').answer, 'é'), 1); console.error('err')"
    assert seen(run(code)) == ("42 é\n", "err\n", 0)
    failed = run("throw new Error('mine')")
    assert (failed.returncode, "Error: mine" in failed.stderr) == (1, True)


def test_javascript_may_be_a_module(sbx):
    need("node")
    code = "import path from 'path'; console.log(await Promise.resolve(path.sep))"
    assert seen(sbx.run(code, language="javascript", timeout=60_000)) == ("/\n", "", 0)


def test_a_child_that_javascript_forks_runs_its_own_file(sbx):
    need("node")
    sbx.files.write(f"{HOME}/child.js", "console.log('child')")
    code = "if (process.send) console.log('the parent again'); else require('child_process').fork('child.js')"
    assert seen(sbx.run(code, language="javascript", timeout=60_000)) == ("child\n", "", 0)


@pytest.mark.parametrize("size", [128 << 10, 3 * MIB])
@pytest.mark.parametrize("language", ["shell", "python", "javascript"])
def test_code_may_be_far_longer_than_one_argument(sbx, language, size):
    text = "x" * size
    if language == "shell":
        result = sbx.execute(f"text='{text}'; cat; echo ${{#text}}", timeout=60_000)
    elif language == "python":
        result = sbx.run(f"import sys; print(len('{text}' + sys.stdin.read()))", timeout=60_000)
    else:
        need("node")
        code = f"console.log(('{text}' + require('fs').readFileSync(0)).length)"
        result = sbx.run(code, language=language, timeout=60_000)
    assert seen(result) == (f"{size}\n", "", 0)
    assert output(sbx, "find . /tmp -type f -size +64k") == ""


def test_commands_and_code_start_alike_and_keep_nothing(sdk):
    need("node")
    sbx = sdk.create(env={"GIVEN": "a 'b' $c=é", "EMPTY": ""})
    names = ["GIVEN", "EMPTY", "CONCAVE_SANDBOX", "CONCAVE_SANDBOX_ID", "HOME", "USER"]
    expected = f"a 'b' $c=é\n\ntrue\n{sbx.id}\n{HOME}\nuser\n{HOME}\n"
    output(sbx, "export GIVEN=changed; cd /tmp")
    assert output(sbx, f"printenv {' '.join(names)}; pwd") == expected
    python = f"import os; print(*[os.environ[name] for name in {names}], os.getcwd(), sep='\\n')"
    assert sbx.run(python).stdout == expected
    javascript = f"console.log([...{names}.map(name => process.env[name]), process.cwd()].join('\\n'))"
    assert sbx.run(javascript, language="javascript", timeout=60_000).stdout == expected
    assert output(sbx, "id -un; stat -c %U .; ls -A") == "user\nuser\n"
    assert sdk.server.token not in output(sbx, "env")


def test_plain_output_is_exact_and_bad_bytes_are_replaced(sbx):
    assert output(sbx, r"printf 'a\n\nb\r\nc'") == "a\n\nb\r\nc"
    assert output(sbx, r"printf 'a\0\377b\303'; sleep 0.1; printf '\251'") == "a\0\ufffdbé"


def test_an_event_is_one_line_without_its_newline(sbx):
    events = []
    script = r"printf 'a\n\nb\r\n\377\0\303'; sleep 0.1; printf '\251\nlast'; printf err >&2; exit 5"
    result = sbx.execute(script, streaming=True, callback=events.append)
    lines = [event["data"] for event in events if event["type"] == "stdout"]
    assert lines == ["a", "", "b\r", "\ufffd\0é", "last"]
    assert {"type": "stderr", "data": "err"} in events
    assert (len(events), events[-1], result.returncode) == (7, {"type": "exit", "code": 5}, 5)


def test_what_the_client_takes_for_a_line_break_stays_inside_an_event(sbx):
    line = "a\x85b\u2028c\u2029d\x0b\x0c\x1c\x1d\x1e\re"
    assert sbx.run(f"print({line!r})", streaming=True).stdout == f"{line}\n"


def test_a_long_line_is_one_event(sbx):
    result = sbx.run("print('é' * 500_000)", streaming=True)
    assert (result.stdout == "é" * 500_000 + "\n", result.returncode) == (True, 0)


@pytest.mark.parametrize("language", ["shell", "python", "javascript"])
def test_a_line_reaches_the_callback_while_the_command_runs(sbx, language):
    def answer(event: dict) -> None:
        if event.get("data") == "ready":
            sbx.files.write(f"{HOME}/go", "")

    options = {"streaming": True, "callback": answer, "timeout": 30_000}
    if language == "shell":
        result = sbx.execute("echo ready; until [ -e go ]; do sleep 0.01; done", **options)
    elif language == "python":
        result = sbx.run("import os\nprint('ready')\nwhile not os.path.exists('go'): pass", **options)
    else:
        need("node")
        code = "console.log('ready'); while (!require('fs').existsSync('go'));"
        result = sbx.run(code, language=language, **options)
    assert seen(result) == ("ready\n", "", 0)


@both_ways
def test_no_line_is_lost_at_exit(sbx, streaming):
    expected = (numbers(30_000), numbers(30_000), 0)
    for _ in range(3 if streaming else 30):
        assert seen(sbx.execute("seq 30000; seq 30000 >&2", streaming=streaming)) == expected


def test_plain_output_is_cut_at_16_mib_and_says_so(sbx):
    whole = sbx.execute(f"yes | head -c {16 * MIB}", timeout=60_000)
    assert (len(whole.stdout), whole.stderr) == (16 * MIB, "")
    cut = sbx.execute(f"yes | head -c {17 * MIB}; printf mine >&2; exit 3", timeout=60_000)
    mine, notice = cut.stderr.splitlines()
    assert (len(cut.stdout), mine, "16 MiB" in notice, cut.returncode) == (16 * MIB, "mine", True, 3)


def test_a_stream_is_never_cut_but_a_line_past_16_mib_is_split(sbx):
    result = sbx.run(f"print('x' * {17 * MIB})", streaming=True)
    assert (result.stdout.count("x"), result.stdout.count("\n")) == (17 * MIB, 2)
    assert (result.stderr, result.returncode) == ("", 0)


@both_ways
def test_a_background_job_outlives_the_call_with_its_output_attached(sbx, streaming):
    job = "(until [ -e go ]; do sleep 0.01; done; seq 100000 && echo late >&2 && touch ok) & echo up"
    assert seen(sbx.execute(job, streaming=streaming)) == ("up\n", "", 0)
    output(sbx, "touch go; until [ -e ok ]; do sleep 0.01; done")


@both_ways
def test_a_timeout_raises_and_ends_the_whole_tree(sbx, streaming):
    nap, bystander = Nap(), Nap()
    output(sbx, f"{bystander} &")
    wait_for(bystander.count)
    # The SDK's own clock raises the same exception, without these words.
    from_server = "timed out: "
    with raises_exactly(concave.SandboxTimeoutError, from_server):
        sbx.execute(f"trap '' TERM; setsid {nap} & {nap}", timeout=300, streaming=streaming)
    assert (nap.count(), bystander.count()) == (0, 1)
    with raises_exactly(concave.SandboxTimeoutError, from_server):
        sbx.run("sum(range(10**13))", timeout=300, streaming=streaming)
    assert sbx.run("print(6 * 7)", streaming=streaming).stdout == "42\n"


def test_a_timeout_after_the_first_event_is_a_line_and_exit_code_124(sbx):
    result = sbx.run("print('a'); print('b', end='')\nwhile True: pass", timeout=1500, streaming=True)
    assert (result.stdout, "timed out" in result.stderr, result.returncode) == ("a\nb\n", True, 124)


@both_ways
def test_a_timeout_of_zero_or_less_is_the_default_and_a_long_one_is_taken(sbx, streaming):
    for timeout in (0, -1, 48 * 3600 * 1000, 30_000.5):
        assert sbx.execute("sleep 0.05; echo a", timeout=timeout, streaming=streaming).stdout == "a\n"


@both_ways
def test_an_out_of_memory_kill_is_named(sdk, streaming):
    need(sdk.server.host.has_cgroups, "cgroups")
    with concave.Sandbox.get(sdk.server.output("create", "--memory", "64M").strip()) as sbx:
        result = sbx.run("a = b'x' * (1 << 30)", streaming=streaming, timeout=60_000)
        assert (result.returncode, "memory" in result.stderr) == (137, True), result
        assert output(sbx, "echo ok") == "ok\n"


def test_deleting_a_sandbox_answers_its_waiting_commands(sbx):
    nap = Nap()
    with ThreadPoolExecutor() as pool:
        calls = [pool.submit(sbx.execute, str(nap), 120_000, streaming) for streaming in (False, True)]
        wait_for(lambda: nap.count() == 2)
        assert sbx.delete()
    assert [type(call.exception()) for call in calls] == [concave.SandboxNotFoundError] * 2


def test_a_client_that_leaves_a_stream_does_not_hold_its_command_up(sdk, sbx):
    body = json.dumps({"command": "seq 3000000; touch done"})
    headers = {"Authorization": f"Bearer {sdk.server.token}"}
    with contextlib.closing(sdk.server.connection()) as connection:
        connection.request("POST", f"{SANDBOXES}/{sbx.id}/execute_stream", body, headers)
        with connection.getresponse() as response:
            assert json.loads(response.readline()) == {"type": "stdout", "data": "1"}
    wait_for(lambda: sbx.execute("grep -qsx seq /proc/[0-9]*/comm").returncode == 1)


def test_many_commands_overlap_and_each_is_counted(sbx):
    count = 40
    sbx.execute("mkfifo gate")

    def wait_at_the_gate(number: int) -> str:
        script = f"touch in.{number}; read <> gate; echo {number}"
        return sbx.execute(script, timeout=120_000, streaming=bool(number % 2)).stdout

    with ThreadPoolExecutor(count) as pool:
        results = pool.map(wait_at_the_gate, range(1, count + 1))
        output(sbx, f"until set -- in.*; [ $# = {count} ]; do sleep 0.02; done; exec 3<> gate; {Nap()} &")
        assert concave.Sandbox.list(limit=1)[0].id == sbx.id
        output(sbx, f"seq {count} > gate")
        assert "".join(results) == numbers(count)
    assert sbx.monitor.status()["exec_count"] == count + 3
