from collections.abc import Iterator

import pytest

from harness import Host, Variant
from harness.server import Server


@pytest.fixture
def own_host() -> Iterator[Host]:
    with Host(Variant.of_caller()) as host:
        yield host


@pytest.fixture
def own_server(own_host: Host) -> Iterator[Server]:
    with Server(own_host, "--pool", "0") as server:
        yield server
