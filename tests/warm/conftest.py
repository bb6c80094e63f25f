from collections.abc import Iterator
from pathlib import Path

import pytest

from harness import Host, Variant, need

PYTHON = "/usr/bin/python3"


@pytest.fixture(scope="module")
def own_host() -> Iterator[Host]:
    with Host(Variant.of_caller()) as host:
        yield host


@pytest.fixture
def site(own_host: Host) -> Path:
    """The site-packages of a new virtual environment, which is its `parents[2]`."""
    need(Path(PYTHON).exists(), PYTHON)
    folder = own_host.folder() / "venv"
    assert own_host.outside([PYTHON, "-m", "venv", "--without-pip", folder]).returncode == 0
    return next(folder.glob("lib/python*/site-packages"))
