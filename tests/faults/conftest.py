"""Faults and load. Here each test is short; `scripts/soak` runs the same ones at length."""

from collections.abc import Iterator

import pytest

from harness import Host, Variant
from harness.load import Client
from harness.server import Server


@pytest.fixture
def machine() -> Iterator[Host]:
    with Host(Variant.of_caller()) as host:
        yield host


@pytest.fixture
def server(machine: Host) -> Iterator[Server]:
    with Server(machine) as made:
        yield made


@pytest.fixture
def client(server: Server) -> Iterator[Client]:
    with Client(server) as made:
        yield made
