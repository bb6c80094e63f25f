"""Random changes in random repositories: the patch always applies, and gives the sandbox's tree.

`ARENITE_TEST_SEEDS=200` tries more of them."""

import os
import random
import shutil
from collections.abc import Iterator
from pathlib import Path

import pytest

from harness import Host, need, sized
from harness.disks import GVISOR, NATIVE, variant_name
from harness.projects import GIT, contents, fingerprint, git, patch_of, shell
from harness.random_changes import NAMES, random_files, random_step

SEEDS = int(os.environ.get("ARENITE_TEST_SEEDS", sized(6, 30)))

FILTERS = """git config filter.swap.clean 'tr a-mn-z n-za-m'; git config filter.swap.smudge 'tr a-mn-z n-za-m'
    git config filter.strip.clean 'sed /^two/d'; git lfs install --local --skip-repo"""
# With these, git writes the very bytes that it has read.
EXACT = ["-text", "binary", "filter=lfs -text", "filter=swap -text", "filter=strip -text"]
LOSSY = ["text", "text=auto", "text eol=crlf", "text=auto eol=crlf", "eol=lf", "ident", "filter=swap"]
SETTINGS = ["core.autocrlf true", "core.autocrlf input", "core.eol crlf"]


@pytest.fixture(scope="module", params=[*NATIVE, GVISOR], ids=variant_name)
def able(request: pytest.FixtureRequest) -> Iterator[Host]:
    with Host(request.param) as made:
        yield made


def random_repository(host: Host, chance: random.Random, attributes: list[str], settings: list[str]) -> Path:
    """Its files are as git checks them out."""
    project = host.tree(random_files(chance, 40))
    git(host, project, "init", "-q", f"--object-format={chance.choice(['sha1', 'sha256'])}")
    # A pattern for the names that begin with a letter.
    starts = sorted({name[0] for name in NAMES if name[0].isascii() and name[0].isalpha()})
    rules = [f"{start}* {chance.choice(attributes)}\n" for start in starts if chance.random() < 0.8]
    (project / ".git/info/attributes").write_text("".join(rules))
    lines = [FILTERS, *(f"git config {setting}" for setting in settings if chance.random() < 0.3)]
    lines += ["git add -A", f"{GIT} commit -qm first", "git rm -qrf .", "git reset -q --hard"]
    shell(host, host.give(project), "\n".join(lines))
    return project


def tree_id(host: Host, folder: Path) -> str:
    return shell(host, folder, "rm .git/index; git add -A; git write-tree")


@pytest.mark.parametrize("seed", range(SEEDS))
@pytest.mark.also_on("native-user", "gvisor-root")
@pytest.mark.one_example
def test_the_patch_reproduces_random_changes(able, seed):
    need("git-lfs")
    chance, is_exact = random.Random(f"{able.name} {seed}"), seed % 2 == 0
    project = random_repository(able, chance, *((EXACT, []) if is_exact else (EXACT + LOSSY * 2, SETTINGS)))
    model = able.give(Path(shutil.copytree(project, able.folder() / "model")))
    steps = []
    for _ in range(25):
        steps.append(random_step(chance, model))
        shell(able, model, steps[-1])
    before = fingerprint(project)
    patch = patch_of(able, project, "\n".join(steps))
    assert fingerprint(project) == before
    git(able, project, "apply", patch)
    if is_exact:
        assert contents(project) == contents(model), steps
    else:
        # Git chooses the line ends as it writes, so the two can be the same only in its own form.
        assert tree_id(able, project) == tree_id(able, model), steps
