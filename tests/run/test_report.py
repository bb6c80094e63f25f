"""Exit codes, and the report of --json."""

import json
import signal

import pytest

from harness import Ability

pytestmark = pytest.mark.two_hosts


def ending(report):
    return report["status"], report["exit_code"], report["signal"], report["returncode"]


@pytest.mark.one_user
def test_the_report_is_one_object_with_every_promised_field(host):
    done = host.run("--json", "-c", "import sys; print('out'); print('err', file=sys.stderr)")
    report = json.loads(done.stdout)
    figures = [report.pop(name) for name in ("duration_ms", "cpu_ms", "peak_memory_bytes")]
    assert all(figure > 0 for figure in figures)
    assert report.pop("interpreter").endswith("/python3")
    assert isinstance(report.pop("warnings"), list)
    if host.backend == "native" and not report.pop("warm_start"):
        assert "memory file" in report.pop("cold_reason")
    assert report == {
        "status": "completed",
        "exit_code": 0,
        "signal": None,
        "stdout": "out\n",
        "stderr": "err\n",
        "truncated": False,
        "backend": host.backend,
        "message": None,
        "changed_files": [],
    }


@pytest.mark.one_user
def test_the_warnings_are_those_that_the_back_end_calls_for(host):
    expected = [] if host.can(Ability.CONTAINER) else ["is not a container"]
    expected += [] if host.can(Ability.LIMITS) else ["no memory or process limit is enforced"]
    expected += [] if host.can(Ability.CONFINED_SIGNALS) else ["signal your other processes"]
    expected += [] if host.can(Ability.PRIVATE_USR) else ["can read root's private files"]
    expected += [] if host.can(Ability.DISK_LIMITS) else ["no disk limit is enforced"]
    warnings = host.report("--", "true")["warnings"]
    plain = host.run("--", "true")
    assert all(any(words in warning for warning in warnings) for words in expected), warnings
    # An old Landlock has more gaps to warn of.
    others = [warning for warning in warnings if not any(words in warning for words in expected)]
    assert [warning for warning in others if "before Linux" not in warning] == []
    assert (plain.stdout, plain.stderr) == ("", "".join(f"arenite: warning: {text}\n" for text in warnings))


@pytest.mark.parametrize("code", [0, 1, 42, 124, 125, 127, 137, 255])
def test_the_exit_code_is_the_programs_own(host, code):
    words = ["--", "sh", "-c", f"exit {code}"]
    assert host.run(*words).returncode == code
    assert ending(host.report(*words)) == ("completed", code, None, code)


@pytest.mark.parametrize("fatal", [signal.SIGTERM, signal.SIGKILL, signal.SIGSEGV], ids=lambda s: s.name)
@pytest.mark.one_user
@pytest.mark.one_example
def test_death_by_a_signal_is_128_plus_its_number(host, fatal):
    words = ["--", "sh", "-c", f"kill -{fatal.value} $$"]
    assert host.run(*words).returncode == 128 + fatal
    report = host.report(*words)
    assert ending(report) == ("killed", None, fatal, 128 + fatal)
    assert report["changed_files"] == []


@pytest.mark.one_user
def test_a_missing_program_is_127(host):
    report = host.report("--", "no-such-program")
    assert ending(report) == ("failed_to_start", None, None, 127)
    assert report["message"] == (
        'cannot run "no-such-program": there is no such program in the sandbox; '
        "install it, or choose an image that has it"
    )
    done = host.run("--", "no-such-program")
    assert done.returncode == 127 and done.stderr.endswith(f"arenite: {report['message']}\n")


@pytest.mark.parametrize("program", ["/etc/passwd", "/usr"])
def test_a_program_that_cannot_run_is_126(host, program):
    report = host.report("--", program)
    assert ending(report) == ("failed_to_start", None, None, 126)
    assert report["message"] == f'cannot run "{program}": it is not an executable file'


def test_a_missing_interpreter_is_named(host):
    report = host.report(host.file("script", "#!/usr/bin/no-such-language\n"))
    assert ending(report) == ("failed_to_start", None, None, 127)
    assert "no-such-language" in report["message"]


@pytest.mark.parametrize(
    ("code", "error"),
    [
        ("def f(:\n", "SyntaxError"),
        ("import no_such_module\n", "ModuleNotFoundError"),
        ("assert 1 + 1 == 3\n", "AssertionError"),
    ],
)
def test_a_faulty_script_is_reported_with_its_name_and_line(host, code, error):
    report = host.report(host.file("check.py", f"# first\n{code}"))
    assert ending(report) == ("completed", 1, None, 1)
    assert error in report["stderr"] and 'check.py", line 2' in report["stderr"]


@pytest.mark.one_host
def test_bytes_that_are_not_text_still_give_valid_json(host):
    assert host.report("--", "printf", r"a\377\0\033é")["stdout"] == "a\ufffd\0\x1bé"


@pytest.mark.one_host
def test_a_character_split_between_writes_stays_whole(host):
    assert host.report("--", "sh", "-c", r"printf '\303'; sleep 0.1; printf '\251'")["stdout"] == "é"


@pytest.mark.one_user
def test_the_figures_count_what_children_used(host):
    child = "import time\nb = b'x' * (100 << 20)\nwhile time.process_time() < 0.3: pass"
    report = host.report("--", "sh", "-c", 'python3 -c "$0"; sleep 0.3', child)
    assert 100 << 20 <= report["peak_memory_bytes"] < 400 << 20
    assert report["cpu_ms"] >= 290 and report["duration_ms"] >= 590
