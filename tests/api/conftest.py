"""Arenite's own API and its command line. They only translate, so one kind of host is enough."""

from collections.abc import Iterator

import pytest

from harness import need
from harness.server import Server
from harness.teams import SANDBOXES, Member, create, team_server


@pytest.fixture(scope="session")
def owner() -> Iterator[Server]:
    with team_server() as server:
        yield server


@pytest.fixture
def server(owner: Server) -> Iterator[Member]:
    """A workspace of the test's own, so that its listings have nothing else."""
    member = Member(owner)
    yield member
    member.delete_all()


@pytest.fixture
def box(server: Member) -> str:
    """The route of a running sandbox, which is named `box`."""
    return f"{SANDBOXES}/{create(server, 'box')['name']}"


@pytest.fixture
def shell(server: Member, box: str):
    """Runs a line in `box` that must succeed, and returns its output."""

    def run(line: str, **options) -> str:
        done = server.json("POST", f"{box}/commands:exec", {"shell": line, **options})
        assert done["result"]["exit_code"] == 0, done
        return done["stdout"]

    return run


@pytest.fixture
def other_user(server: Member) -> str:
    need(server.host.is_root or server.host.has_subordinate_ids, "more than one id")
    return "nobody"
