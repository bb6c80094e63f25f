from collections.abc import Iterator

import pytest

from harness.server import Server
from harness.teams import Member, team_server


@pytest.fixture(scope="session")
def owner() -> Iterator[Server]:
    with team_server() as server:
        yield server


@pytest.fixture
def server(owner: Server) -> Iterator[Member]:
    """A workspace of the test's own, so that its record has nothing else."""
    member = Member(owner)
    yield member
    member.delete_all()
