import signal
from collections.abc import Iterator

import pytest

pytest.register_assert_rewrite("harness")

from harness import VARIANTS, Host, Variant, cgroups  # noqa: E402


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption(
        "--all-cpython", action="store_true", help="compare all of the chosen CPython tests, which is slow"
    )


def pytest_configure() -> None:
    cgroups.claim()
    # A background job, or one under `nohup`, starts with these ignored, and every child would inherit that.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.signal(signal.SIGQUIT, signal.SIG_DFL)
    signal.signal(signal.SIGHUP, signal.SIG_DFL)


@pytest.fixture(scope="session", params=VARIANTS, ids=lambda variant: variant.name)
def host(request: pytest.FixtureRequest) -> Iterator[Host]:
    """Each back end, as each kind of user."""
    with Host(request.param) as made:
        yield made


@pytest.fixture
def fresh_host(host: Host) -> Iterator[Host]:
    """As `host`, with a data folder and cgroups that no other test has used."""
    with Host(host.variant) as made:
        yield made


@pytest.fixture(scope="session")
def default_host() -> Iterator[Host]:
    """The native back end, as whoever runs the tests."""
    with Host(Variant.of_caller()) as made:
        yield made
