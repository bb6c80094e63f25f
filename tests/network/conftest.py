import contextlib
from collections.abc import Iterator

import pytest

from harness import VARIANTS, Host, Variant
from harness.host import usual_variants
from harness.internet import Internet
from harness.secrets import ApiHost
from harness.server import Server


@pytest.fixture(scope="session")
def lasting_internet() -> Iterator[Internet]:
    with Internet() as made:
        yield made


@pytest.fixture(autouse=True)
def internet(lasting_internet: Internet) -> Internet:
    """With the usual names, and no memory of earlier visits."""
    lasting_internet.reset()
    return lasting_internet


@pytest.fixture(scope="session", params=usual_variants(), ids=lambda variant: variant.backend)
def machine(request: pytest.FixtureRequest, lasting_internet: Internet) -> Iterator[Host]:
    """The machine of the test internet."""
    with Host(request.param, lasting_internet.machine) as made:
        yield made


@pytest.fixture(
    scope="session",
    params=[variant for variant in VARIANTS if variant.backend != "process"],
    ids=lambda variant: variant.name,
)
def any_machine(request: pytest.FixtureRequest, lasting_internet: Internet) -> Iterator[Host]:
    """As `machine`, on each back end that has a network, and as each kind of user."""
    with Host(request.param, lasting_internet.machine) as made:
        yield made


@pytest.fixture
def fresh_machine(internet: Internet) -> Iterator[Host]:
    """For a test that starts a server of its own."""
    with Host(Variant.of_caller(), internet.machine) as made:
        yield made


@pytest.fixture
def process_machine(internet: Internet) -> Iterator[Host]:
    variant = next(variant for variant in VARIANTS if variant.backend == "process")
    with Host(variant, internet.machine) as made:
        yield made


@pytest.fixture(scope="module", params=usual_variants(), ids=lambda variant: variant.backend)
def server(request: pytest.FixtureRequest, lasting_internet: Internet) -> Iterator[Server]:
    with Host(request.param, lasting_internet.machine) as host, Server(host) as running:
        yield running


@pytest.fixture(scope="session")
def lasting_api(lasting_internet: Internet) -> Iterator[ApiHost]:
    with contextlib.closing(ApiHost(lasting_internet)) as made:
        yield made


@pytest.fixture
def api(lasting_api: ApiHost) -> ApiHost:
    """With no memory of earlier requests."""
    lasting_api.take_requests()
    return lasting_api
