"""`Sandbox.map`, and the route that runs each of its jobs."""

import pytest

import arenite
from arenite import Job, Sandbox
from harness import Nap, projects, wait_for
from harness.teams import error, names

JOBS = "/arenite/v1/jobs:run"


def test_each_job_has_a_sandbox_of_its_own_and_a_result_in_its_place(server):
    server.set_quota(sandboxes=2)
    ended = []
    results = Sandbox.map(
        iter(
            [
                Job("sleep 600", timeout=0.3),
                "ls; touch left",
                ["ls"],
                Job(code="import sys; print(2 * int(input())); sys.stdin.seek(0)", input="21"),
                {"command": ["./run"], "files": {"run": "#!/bin/sh\ncat d/a", "d/a": b"\xff"}},
                Job("echo $A $B; exit 3", env={"A": "a"}, options={"env": {"B": "own"}}),
                Job("while :; do :; done", cpu_time=0.05),
                Job("seq 999", max_output=2),
                ["no-such-program"],
            ]
        ),
        concurrency=2,
        on_result=lambda index, result: ended.append(index),
        env={"B": "shared"},
    )
    assert [result.stdout for result in results] == ["", "", "", "42\n", "\ufffd", "a own\n", "", "1\n", ""]
    assert [result.returncode for result in results] == [124, 0, 0, 0, 0, 3, 124, 0, 127]
    assert results[6].report.out_of_cpu_time and results[7].truncated
    assert sorted(ended) == list(range(9)) and names(server) == []
    assert Sandbox.map([]) == []


def test_a_job_has_no_network_unless_it_asks_and_an_error_ends_the_others(server, client):
    nap, policies = Nap(), []

    def jobs():
        yield str(nap)
        yield Job(str(nap), options={"allow": "example.com"})
        wait_for(lambda: nap.count() == 2)
        policies.extend(box.details.network.to_json() for box in client.sandboxes.list())
        yield Job("true", options={"user": "no-such-user"})

    with pytest.raises(arenite.InvalidRequestError, match=r"job 2: .*no-such-user"):
        Sandbox.map(jobs(), concurrency=3)
    assert sorted((policy["public"], policy["allow"]) for policy in policies) == [
        (False, []),
        (False, ["example.com"]),
    ]
    wait_for(lambda: not nap.count() and not names(server))


def test_a_job_gives_the_patch_of_its_project(owner, server):
    project = projects.repository(server.host, {"a": "old\n"})
    changed, plain = owner.sandboxes.map([Job("echo new > a", diff=True), "cat a"], project=project)
    assert "-old\n+new\n" in changed.diff
    assert (plain.stdout, plain.diff) == ("old\n", None)
    with pytest.raises(arenite.PermissionDeniedError, match="owner's token"):
        Sandbox.map(["true"], project=project)


@pytest.mark.parametrize(
    ("changes", "complaint"),
    [
        ({"command": {"cmd": "true", "stdin": True}}, "no open stdin"),
        ({"command": {}}, "name a program"),
        ({"files": {"a": "?"}}, "base64"),
        ({"files": {"": ""}}, "file's name"),
        ({"max_output_bytes": 1 << 30}, "at most 16 MiB"),
    ],
)
def test_a_bad_job_is_refused_and_leaves_nothing(server, changes, complaint):
    code, message = error(server, "POST", JOBS, {"command": {"cmd": "true"}, **changes})
    assert (code, names(server)) == ("INVALID_PARAMETER_VALUE", []) and complaint in message
