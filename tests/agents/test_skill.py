"""The agent skill: its form, and every snippet in it."""

import re

import pytest

from harness import REPOSITORY, Host, Variant, binary, need
from harness.server import Server

SKILL = REPOSITORY / "skills/arenite"


def test_the_skill_has_the_open_form():
    _, head, body = (SKILL / "SKILL.md").read_text().split("---\n", 2)
    fields = dict(line.split(": ", 1) for line in head.splitlines())
    assert fields["name"] == SKILL.name and 0 < len(fields["description"]) <= 1024
    assert [(SKILL / link).is_file() for link in re.findall(r"\]\((.+?)\)", body)] == [True]


@pytest.mark.parametrize("page", sorted(path.name for path in SKILL.glob("*.md")))
def test_every_snippet_runs_and_prints_what_it_says(page):
    need("curl")
    snippets = re.findall(r"^```(\w*)\n(.*?)^```", (SKILL / page).read_text(), re.M | re.S)
    assert {language for language, _ in snippets} == {"sh"}
    with Host(Variant.of_caller()) as host, Server(host) as server:
        folder, path = host.folder(), f"{binary().parent}:{host.environment()['PATH']}"
        for _, snippet in snippets:
            done = host.outside(["bash", "-ec", snippet], {"PATH": path}, cwd=folder)
            assert done.returncode == 0, snippet + done.stderr
            for promised in re.findall(r"^# => (.*)", snippet, re.M):
                assert promised in done.stdout, snippet
        assert server.output("ls", "-q") == ""
