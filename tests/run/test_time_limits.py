"""--timeout and --cpu-time end the whole process tree."""

import subprocess

import pytest

from harness import Nap, wait_for

pytestmark = pytest.mark.one_user


@pytest.mark.containment
def test_a_timeout_keeps_the_output_and_ends_processes_that_left_the_session(host):
    nap, limit = Nap(), host.time_limit(1)
    report = host.report("--timeout", f"{limit}s", "--", "sh", "-c", f"echo a; setsid {nap} & {nap}")
    assert (report["status"], report["exit_code"], report["returncode"]) == ("timed_out", None, 124)
    assert report["stdout"] == "a\n"
    assert limit * 1000 <= report["duration_ms"] < 10_000
    assert nap.count() == 0


@pytest.mark.two_hosts
def test_what_python_printed_before_an_endless_loop_is_kept(host):
    done = host.run("--timeout", "3", "-c", "print('a')\nimport time\nwhile True: time.sleep(1)")
    assert (done.returncode, done.stdout) == (124, "a\n")
    assert done.stderr.endswith("arenite: timed out after 3s; allow more with --timeout, or 0 for no limit\n")


@pytest.mark.parametrize(
    "code",
    [
        "trap '' TERM INT HUP; {nap}",
        "exec >&- 2>&- <&-; {nap}",
        "{nap} & kill -STOP $! $$",
        "(setsid sh -c '{nap} &' &); {nap}",
        "for i in $(seq 200); do setsid {nap} & sleep 0.01; done; wait",
    ],
    ids=["ignores signals", "closes its streams", "is stopped", "is a daemon", "keeps forking"],
)
def test_a_timeout_ends_a_program_that(host, code):
    nap = Nap()
    assert host.run("--timeout", "500ms", "--", "sh", "-c", code.format(nap=nap)).returncode == 124
    assert nap.count() == 0


@pytest.mark.two_hosts
def test_a_timeout_ends_the_program_while_nobody_reads_its_output(host):
    nap = Nap()
    with host.running(
        ["run", "--timeout", f"{host.time_limit(4)}s", "--", "sh", "-c", f"{nap} & yes"]
    ) as run:
        wait_for(nap.count, "the program to start")
        wait_for(lambda: not nap.count(), "the timeout")
        run.communicate(timeout=60)
        assert run.returncode == 124


@pytest.mark.one_host
@pytest.mark.long
def test_code_gets_15_seconds_while_a_program_and_timeout_0_get_no_limit(host):
    runs = {
        "code": ["--lang", "bash", "-c", "sleep 17"],
        "script": [host.file("slow.sh", "sleep 17")],
        "program": ["--", "sleep", "17"],
        "unlimited": ["--timeout", "0", "--lang", "bash", "-c", "sleep 17"],
    }
    started = {name: host.popen(["run", *words], stderr=subprocess.PIPE) for name, words in runs.items()}
    said = {name: run.communicate(timeout=120)[1] for name, run in started.items()}
    codes = {name: run.returncode for name, run in started.items()}
    assert codes == {"code": 124, "script": 124, "program": 0, "unlimited": 0}
    assert b"timed out after 15s" in said["code"]


@pytest.mark.parametrize("duration", ["90", "1h30m", "60000ms", "90.5s", "2m"])
@pytest.mark.one_host
def test_a_program_within_its_timeout_is_left_alone(host, duration):
    assert host.output("--timeout", duration, "--", "sh", "-c", "sleep 0.1; echo ok") == "ok\n"


@pytest.mark.parametrize(
    "code",
    ["while :; do :; done", "setsid sh -c 'while :; do :; done' & wait", "while :; do seq 99999 | wc; done"],
    ids=["itself", "a child", "short-lived children"],
)
def test_cpu_time_counts_what_is_spent_by(host, code):
    report = host.report("--cpu-time", "300ms", "--timeout", "60", "--", "sh", "-c", code)
    assert (report["status"], report["returncode"]) == ("timed_out", 124)
    assert report["message"] == "timed out at the CPU time limit of 300ms; raise it with --cpu-time"
    assert 250 <= report["cpu_ms"] < 5000


def test_waiting_costs_no_cpu_time(host):
    assert host.report("--cpu-time", "500ms", "--", "sleep", "1")["status"] == "completed"


def test_an_orphan_does_not_stay_a_zombie(host):
    code = "pid=$(sh -c 'sleep 0.1 >/dev/null & echo $!'); while [ -e /proc/$pid ]; do sleep 0.05; done"
    assert host.report("--timeout", "30", "--", "sh", "-c", code)["status"] == "completed"
