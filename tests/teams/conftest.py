from collections.abc import Callable, Iterator

import pytest

from harness.server import Server
from harness.teams import Member, team_server


@pytest.fixture(scope="session")
def owner() -> Iterator[Server]:
    with team_server() as server:
        yield server


@pytest.fixture
def join(owner: Server) -> Iterator[Callable[..., Member]]:
    """Makes members of the shared server, whose sandboxes go with the test."""
    workspaces = set()

    def make(workspace: str | None = None, **quota: int) -> Member:
        member = Member(owner, workspace, **quota)
        workspaces.add(member.workspace)
        return member

    yield make
    for workspace in workspaces:
        Member(owner, workspace).delete_all()
    owner.delete_all()


@pytest.fixture
def red(join) -> Member:
    return join()


@pytest.fixture
def blue(join) -> Member:
    return join()
