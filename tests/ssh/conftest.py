from collections.abc import Iterator

import pytest

from harness import VARIANTS, Host, Variant, images
from harness.server import Server
from harness.ssh import Ssh
from harness.teams import team_server


@pytest.fixture(scope="session")
def client() -> Iterator[Host]:
    with Host(Variant.of_caller()) as host:
        yield host


@pytest.fixture(scope="module", params=VARIANTS, ids=lambda it: it.name)
def any_ssh(request: pytest.FixtureRequest, client: Host) -> Iterator[Ssh]:
    """One sandbox on each back end, which a module's tests share."""
    with Host(request.param) as host, Server(host, "--pool", "0") as server:
        yield Ssh(client, server)


@pytest.fixture(scope="session")
def owner() -> Iterator[Server]:
    with team_server() as server:
        yield server


@pytest.fixture
def ssh(client: Host, owner: Server) -> Iterator[Ssh]:
    made = Ssh(client, owner)
    yield made
    owner.call("rm", made.name)


@pytest.fixture(scope="session")
def bare_image(owner: Server) -> str:
    """It has only busybox, which has no sshd, sftp-server or scp."""
    return images.store(owner.host, "bare")


@pytest.fixture
def bare(client: Host, owner: Server, bare_image: str) -> Iterator[Ssh]:
    made = Ssh(client, owner, "--image", bare_image, "--user", "app")
    assert made.inside("command -v scp sshd || echo none") == "none\n"
    yield made
    owner.call("rm", made.name)
