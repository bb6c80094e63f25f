"""What a batch's job can count on, as at a judge: stdin is a file, and the stack can be large."""

import json

import pytest

from harness import binary, need, wait_for

READ_ALL = "import os; print(os.read(0, os.fstat(0).st_size).decode())"
SEEK = "import sys; input(); sys.stdin.seek(0); print(input(), open('/dev/stdin').read())"
RECURSE = """
#include <stdio.h>
int down(int n) { volatile char frame[1000] = {1}; return n ? down(n - 1) + frame[0] : 0; }
int main(void) { printf("%d", down(100000)); }
"""


def reports(host, jobs, *options):
    done = host.run(
        "--batch", "-", "-j", "1", *options, input="".join(json.dumps(job) + "\n" for job in jobs)
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return [json.loads(line) for line in done.stdout.splitlines()]


@pytest.mark.one_user
def test_a_jobs_stdin_is_a_file_that_it_cannot_change(host):
    jobs = [
        {"code": READ_ALL, "stdin": "21"},
        {"code": SEEK, "stdin": "a\nb"},
        {"command": "test -f /dev/stdin && wc -c", "stdin": ""},
        {"command": "echo x >&0 || echo x >> /dev/stdin || cat", "stdin": "same"},
    ]
    assert [report["stdout"] for report in reports(host, jobs)] == ["21\n", "a a\nb\n", "0\n", "same"]


def test_a_python_that_starts_warm_can_seek_in_its_stdin(default_host):
    def warm_report():
        [report] = reports(default_host, [{"code": SEEK, "stdin": "a\nb"}])
        return report["warm_start"] and report

    assert wait_for(warm_report, "a warm start")["stdout"] == "a a\nb\n"


def test_stdin_counts_against_none_of_the_jobs_limits(default_host):
    job = {"command": "cat | wc -c", "stdin": "x" * (9 << 20), "memory": "8M", "disk": "8M"}
    assert reports(default_host, [job])[0]["stdout"] == f"{9 << 20}\n"


@pytest.mark.one_user
def test_a_larger_stack_lets_a_program_recurse_deeper(host):
    folder = host.tree({"deep.c": RECURSE})
    assert host.outside([need("cc"), "-o", "deep", "deep.c"], cwd=folder).returncode == 0
    jobs = [{"command": ["./deep"]}, {"command": ["./deep"], "stack": "120M"}]
    usual, large = reports(host, jobs, "--copy", folder / "deep")
    assert (usual["signal"], large["stdout"]) == (11, "100000")


def test_python_gets_the_stack_too(default_host):
    code = "import resource; print(resource.getrlimit(resource.RLIMIT_STACK)[0] >> 20)"
    report = default_host.report("--stack", "1G", "-c", code)
    assert (report["stdout"], report["warm_start"]) == ("1024\n", False)
    assert "give from 256K to 64G" in default_host.refusal("--stack", "8", "-c", code)


def test_a_stack_past_the_hard_limit_is_refused(default_host):
    limited = [need("prlimit"), f"--stack={16 << 20}", binary(), "run", "--stack"]
    assert default_host.outside([*limited, "16M", "--", "true"]).returncode == 0
    done = default_host.outside([*limited, "17M", "--", "true"])
    assert done.returncode == 125 and "ulimit -Hs" in done.stderr


def test_any_line_that_python_writes_is_taken(default_host):
    meta = {"score": float("inf"), "least": float("-inf"), "half": "\ud83d", "text": "NaN", "big": 10**30}
    job = {
        "code": "print(ascii(input()))  # \ud83d",
        "stdin": "\ude00😀",
        "meta": {**meta, "none": float("nan")},
    }
    [report] = reports(default_host, [job])
    assert (report["stdout"], report["meta"]) == ("'\\ufffd\\U0001f600'\n", {**meta, "none": None})
