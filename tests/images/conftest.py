"""An unknown image is pulled from Docker Hub. So where root runs these tests, all that they start
lives in a network that has only loopback."""

from collections.abc import Iterator

import pytest

from harness import VARIANTS, Host, Variant, variant
from harness.basics import IS_ROOT
from harness.images import store
from harness.namespace import Namespace
from harness.registry import Registry, StandIn
from harness.server import Server

NATIVE = [variant for variant in VARIANTS if variant.backend == "native"]


@pytest.fixture(scope="session")
def island() -> Iterator[Namespace | None]:
    made = Namespace() if IS_ROOT else None
    yield made
    if made:
        made.close()


@pytest.fixture(scope="session", params=[*NATIVE, variant("gvisor-root")], ids=lambda variant: variant.name)
def native(request: pytest.FixtureRequest, island) -> Iterator[Host]:
    """Each kind of user, and gVisor, with the image `base` stored."""
    with Host(request.param, island) as made:
        store(made, "base")
        yield made


@pytest.fixture(params=NATIVE, ids=lambda variant: variant.name)
def empty_native(request: pytest.FixtureRequest, island) -> Iterator[Host]:
    """Each kind of user, with nothing stored."""
    with Host(request.param, island) as made:
        yield made


@pytest.fixture(scope="session")
def caller(island) -> Iterator[Host]:
    """Whoever runs the tests, with the image `base` stored."""
    with Host(Variant.of_caller(), island) as made:
        store(made, "base")
        yield made


@pytest.fixture
def empty(island) -> Iterator[Host]:
    """Whoever runs the tests, with nothing stored."""
    with Host(Variant.of_caller(), island) as made:
        yield made


@pytest.fixture(scope="session")
def registry(caller: Host) -> Iterator[Registry]:
    with Registry(caller) as running:
        yield running


@pytest.fixture
def stand_in(caller: Host) -> Iterator[StandIn]:
    with StandIn(caller) as running:
        yield running


@pytest.fixture
def served(empty: Host) -> Iterator[Server]:
    with Server(empty) as running:
        yield running
