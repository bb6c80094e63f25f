import signal
from collections.abc import Iterator

import pytest

pytest.register_assert_rewrite("harness")

from harness import VARIANTS, Host, Variant, cgroups  # noqa: E402


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption(
        "--all", action="store_true", help="run each case on every kind of host, even where none differs"
    )
    parser.addoption(
        "--all-cpython", action="store_true", help="compare all of the chosen CPython tests, which is slow"
    )


def pytest_configure(config: pytest.Config) -> None:
    Host.repeats_everywhere = config.getoption("--all")
    cgroups.claim()
    # A background job, or one under `nohup`, starts with these ignored, and every child would inherit that.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.signal(signal.SIGQUIT, signal.SIG_DFL)
    signal.signal(signal.SIGHUP, signal.SIG_DFL)


def is_worth_running(item: pytest.Item) -> bool:
    params = item.callspec.params.values() if hasattr(item, "callspec") else []
    variants = [param for param in params if isinstance(param, Variant)]
    if not variants or variants[0] == Variant.of_caller():
        return True
    if item.get_closest_marker("one_host"):
        return False
    if item.get_closest_marker("two_hosts"):
        return variants[0].name == "process-user"
    if item.get_closest_marker("one_user"):
        return variants[0].name in ("process-user", "gvisor-root", "docker-user")
    return True


def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    if not config.getoption("--all"):
        config.hook.pytest_deselected(items=[item for item in items if not is_worth_running(item)])
        items[:] = filter(is_worth_running, items)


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
