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
def book(server: Server) -> Iterator[Notebook]:
    sandbox = Sandbox.create(server, "--env", "GIVEN=at creation", "--net", "none")
    yield Notebook(sandbox)
    sandbox.do("rm")
