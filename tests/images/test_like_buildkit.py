"""Arenite's images have the files, owners, modes and settings that BuildKit's have."""

import json
from collections.abc import Iterator

import pytest

from harness import Host, variant
from harness.builders import FAILED, RECORD, base_image, build_with_arenite, build_with_docker, load_base
from harness.docker import Engine
from harness.dockerfile_cases import CLASSIC, RECENT
from harness.images import store


@pytest.fixture(scope="module")
def root(island) -> Iterator[Host]:
    with Host(variant("native-root"), island) as made:
        store(made, "base", base_image())
        yield made


@pytest.fixture(scope="module")
def docker() -> Iterator[Engine]:
    with Engine(builds=True) as engine:
        load_base(engine)
        yield engine


@pytest.mark.parametrize("name", CLASSIC)
def test_a_case_is_built_as_docker_builds_it(root, docker, name):
    theirs, their_log = build_with_docker(docker, root, CLASSIC[name])
    assert (theirs == FAILED) == CLASSIC[name].fails, their_log
    ours, log = build_with_arenite(root, CLASSIC[name])
    assert ours == theirs, log


@pytest.mark.parametrize("name", RECENT)
def test_a_case_is_built_as_a_recent_buildkit_has_built_it(root, name):
    ours, log = build_with_arenite(root, RECENT[name])
    assert ours == json.loads(RECORD.read_text())[name], log
