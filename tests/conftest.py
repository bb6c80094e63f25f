import gc
import signal
from collections.abc import Iterator

import pytest

pytest.register_assert_rewrite("harness")

from harness import VARIANTS, Host, Variant, basics, cgroups, matrix  # noqa: E402


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--all", action="store_true", help="run every case on every kind of host, at full size")
    parser.addoption(
        "--all-cpython", action="store_true", help="compare all of the chosen CPython tests, which is slow"
    )


def pytest_configure(config: pytest.Config) -> None:
    basics.in_full = config.getoption("--all")
    cgroups.claim()
    # A background job, or one under `nohup`, starts with these ignored, and every child would inherit that.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.signal(signal.SIGQUIT, signal.SIG_DFL)
    signal.signal(signal.SIGHUP, signal.SIG_DFL)


@pytest.hookimpl(wrapper=True)
def pytest_collection() -> Iterator[None]:
    """What the SDKs make as they are imported lasts to the end, so searching it for garbage is wasted."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()


@pytest.hookimpl(wrapper=True)
def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> Iterator[None]:
    if not config.getoption("--all"):
        chosen = matrix.default_cases(items)
        config.hook.pytest_deselected(items=[item for item in items if item not in chosen])
        items[:] = [item for item in items if item in chosen]
    # Here pytest applies `-k`, and groups the cases by their fixtures.
    yield
    if hasattr(config, "workerinput"):
        items[:] = matrix.with_long_tests_first(items, config.workerinput["workercount"])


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
