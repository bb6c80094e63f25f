import contextlib
import os
import shutil
from collections.abc import Callable, Iterator

import pytest
from databricks.sdk.service.sandbox import Sandbox

from harness import Ability, Host, Variant
from harness.abilities import table
from harness.box import Box
from harness.concave_sdk import Concave
from harness.e2b_sdk import E2b
from harness.host import EVERYWHERE, usual_variants
from harness.server import Server, fresh_name

ROOTS = "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH"


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    if "shared_variant" in metafunc.fixturenames:
        chosen = usual_variants(EVERYWHERE or bool(metafunc.definition.get_closest_marker("every_backend")))
        for mark in metafunc.definition.iter_markers("about"):
            chosen = [variant for variant in chosen if table()[mark.args[0].name][variant.backend] != "no"]
        metafunc.parametrize("shared_variant", chosen, ids=lambda variant: variant.backend)


@pytest.fixture(scope="session")
def shared_servers() -> Iterator[Callable[[Variant], Server]]:
    """Shared by the tests of one worker, and the only servers that they stream from in-process. gRPC
    reads its roots once, so they have one authority."""
    started: dict[Variant, Server] = {}
    with contextlib.ExitStack() as stack:

        def on(variant: Variant) -> Server:
            if variant not in started:
                host = stack.enter_context(Host(variant))
                for first in list(started.values())[:1]:
                    for name in ("authority.pem", "authority.key"):
                        host.give(shutil.copy(first.host.data_dir / name, host.data_dir / name))
                started[variant] = stack.enter_context(Server(host))
                os.environ[ROOTS] = next(iter(started.values())).env[ROOTS]
            return started[variant]

        yield on


@pytest.fixture
def server(shared_servers, shared_variant: Variant) -> Server:
    return shared_servers(shared_variant)


@pytest.fixture
def own_server() -> Iterator[Server]:
    """For a test that restarts the server, or counts what it holds."""
    with Host(Variant.of_caller()) as host, Server(host) as running:
        yield running


@pytest.fixture
def any_server(fresh_host: Host) -> Iterator[Server]:
    """On each back end, as each kind of user."""
    with Server(fresh_host) as running:
        yield running


@pytest.fixture
def api(server: Server):
    return server.client().sandbox


@pytest.fixture
def box(api) -> Iterator[Box]:
    made = Box(api, api.create_sandbox(Sandbox(), fresh_name()).name)
    yield made
    api.delete_sandbox(made.name)


@pytest.fixture
def sdk(server: Server) -> Iterator[Concave]:
    with Concave(server) as pointed:
        yield pointed


@pytest.fixture
def own_sdk(own_server: Server) -> Iterator[Concave]:
    with Concave(own_server) as pointed:
        yield pointed


@pytest.fixture
def sbx(sdk: Concave):
    """As `box`, through the Concave SDK."""
    return sdk.create()


@pytest.fixture
def e2b(server: Server) -> Iterator[E2b]:
    with E2b(server) as pointed:
        yield pointed


@pytest.fixture
def own_e2b(own_server: Server) -> Iterator[E2b]:
    with E2b(own_server) as pointed:
        yield pointed


@pytest.fixture
def sandbox(e2b: E2b):
    """As `box`, through the E2B SDK."""
    return e2b.create()


@pytest.fixture(autouse=True)
def no_idle_kernels(request: pytest.FixtureRequest) -> Iterator[None]:
    """Sandboxes with a kernel of their own cost CPU time even when idle, so none outlasts its test."""
    servers = [request.getfixturevalue(name) for name in ("server", "native") if name in request.fixturenames]
    yield
    for server in servers:
        if server.host.can(Ability.OWN_KERNEL):
            server.delete_all()
