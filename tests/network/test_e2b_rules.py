"""E2B's network rules, in which what is allowed beats what is denied."""

import json
import sys

from harness import Ability
from harness.e2b_sdk import E2b
from harness.internet import NEIGHBOUR, OTHER, PRIVATE, WEB
from harness.server import Server

ALL = "0.0.0.0/0"
NAMED, BELOW = "example.com", "files.example.com"
PUBLIC = {WEB, NEIGHBOUR, OTHER, NAMED, BELOW}

# The SDK dials from threads of its own, so all of its process has to be in the machine's network.
PROGRAM = """
import json, sys
from e2b import Sandbox
steps, targets = json.load(sys.stdin)
for verb, options in steps:
    if verb == "create":
        sbx = Sandbox.create(**options)
    elif verb == "update":
        sbx.update_network(options)
    elif verb == "fork":
        (sbx,) = sbx.fork()
    else:
        sbx.pause(**options)
        sbx.connect()
    reached = sbx.commands.run(f"for a in {targets}; do curl -sfo /dev/null $a && echo $a; done; true")
    print(json.dumps([reached.stdout.split(), sbx.get_info().network]))
"""


def follow(server: Server, *steps: tuple[str, dict, set[str]]) -> list[dict]:
    """Checks what is reached after each step, and returns the rules as they were described."""
    # Addresses come first, as a name that has been resolved opens its address.
    given = [[step[:2] for step in steps], " ".join([WEB, NEIGHBOUR, OTHER, PRIVATE, NAMED, BELOW])]
    with E2b(server) as e2b:
        done = server.host.outside([sys.executable, "-c", PROGRAM], e2b.env, input=json.dumps(given))
    assert done.returncode == 0, done.stderr
    answers = [json.loads(line) for line in done.stdout.splitlines()]
    assert [set(reached) for reached, _ in answers] == [step[2] for step in steps]
    return [rules for _, rules in answers]


def test_create_takes_rules_and_none_opens_a_private_address(server, internet):
    follow(
        server,
        ("create", {}, PUBLIC),
        ("create", {"allow_internet_access": False}, set()),
        ("create", {"network": {"deny_out": [ALL]}}, set()),
        ("create", {"network": {"deny_out": ["203.0.113.0/24"]}}, {OTHER}),
        ("create", {"network": {"allow_out": [OTHER]}}, PUBLIC),
        ("create", {"network": {"allow_out": [OTHER, PRIVATE], "deny_out": [ALL]}}, {OTHER}),
        (
            "create",
            {"network": {"allow_out": ["203.0.113.0/24"], "deny_out": [WEB, OTHER]}},
            PUBLIC - {OTHER},
        ),
        ("create", {"network": {"allow_out": [NAMED], "deny_out": [ALL]}}, {NAMED}),
        ("create", {"network": {"allow_out": ["*.example.com"]}, "allow_internet_access": False}, {BELOW}),
    )
    assert PRIVATE not in internet.visited()


def test_an_update_replaces_the_rules_and_they_outlast_a_pause_and_a_fork(server):
    rules = {"allow_out": [OTHER], "deny_out": [ALL]}
    described = follow(
        server,
        ("create", {"allow_internet_access": False}, set()),
        ("update", rules, {OTHER}),
        ("pause", {}, {OTHER}),
        *([("pause", {"mode": "filesystem"}, {OTHER})] if server.host.can(Ability.KEEPING_ALL_FILES) else []),
        *([("fork", {}, {OTHER})] if server.host.can(Ability.SNAPSHOTS) else []),
        ("update", {}, PUBLIC),
        ("update", {"allow_internet_access": False}, set()),
    )
    assert described[1].items() >= rules.items()
