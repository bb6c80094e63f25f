import os
from collections.abc import Iterator

import pytest
from databricks.sdk.service.sandbox import Sandbox

from harness import Host, Variant
from harness.box import Box
from harness.concave_sdk import Concave
from harness.server import Server, fresh_name


@pytest.fixture(scope="session")
def server() -> Iterator[Server]:
    """Shared by the tests of one worker, and the only server that they stream from in-process."""
    with Host(Variant.of_caller()) as host, Server(host) as running:
        roots = "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH"
        os.environ[roots] = running.env[roots]
        yield running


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


@pytest.fixture(scope="session")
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
