"""The Python package. It only translates, so one kind of host is enough."""

from collections.abc import Iterator

import pytest

from arenite import Client, Sandbox
from harness import binary
from harness.server import Server
from harness.teams import Member, team_server


@pytest.fixture(scope="session")
def python_server() -> Iterator[Server]:
    with team_server() as server:
        yield server


@pytest.fixture(autouse=True)
def server(python_server: Server, monkeypatch: pytest.MonkeyPatch) -> Iterator[Member]:
    """A workspace of the test's own. The variables name it, so no test starts a server in this process."""
    member = Member(python_server)
    monkeypatch.setenv("ARENITE_URL", member.url)
    monkeypatch.setenv("ARENITE_TOKEN", member.token)
    monkeypatch.setenv("ARENITE_BIN", str(binary()))
    yield member
    member.delete_all()


@pytest.fixture
def client() -> Iterator[Client]:
    with Client() as made:
        yield made


@pytest.fixture
def owner(python_server: Server) -> Iterator[Client]:
    with Client(python_server.url, python_server.token) as made:
        yield made


@pytest.fixture
def box() -> Iterator[Sandbox]:
    with Sandbox.create() as made:
        yield made
