from collections.abc import Iterator

import pytest

from harness import Host, Variant
from harness.cells import Notebook
from harness.disks import Sandbox
from harness.server import Server


@pytest.fixture(scope="module")
def server() -> Iterator[Server]:
    with Host(Variant.of_caller()) as host, Server(host) as running:
        yield running


@pytest.fixture
def own_server() -> Iterator[Server]:
    """For a test that restarts the server, or looks into its data folder."""
    with Host(Variant.of_caller()) as host, Server(host, "--pool", "0") as running:
        yield running


@pytest.fixture
def book(server: Server) -> Iterator[Notebook]:
    yield Notebook(Sandbox.create(server, "--env", "GIVEN=at creation", "--net", "none"))
    server.delete_all()
