"""What `--help` and the manual say of each command."""

import re
from collections.abc import Iterator

import pytest

from harness import REPOSITORY, Host


def help_texts(host: Host, *command: str) -> Iterator[tuple[str, str]]:
    text = host.call([*command, "--help"]).stdout
    if command:
        yield " ".join(command), text
    listing = text.partition("Commands:\n")[2].partition("\n\n")[0]
    for name in re.findall(r"^  (\S+)", listing, re.M):
        if name != "help":
            yield from help_texts(host, *command, name)


@pytest.fixture(scope="module")
def helps(default_host) -> dict[str, str]:
    found = dict(help_texts(default_host))
    assert {"run", "image", "image build"} <= found.keys()
    return found


def test_every_command_and_subcommand_has_an_example_of_itself(helps):
    assert len([name for name in helps if " " not in name]) == 44
    lacking = [
        name for name, text in helps.items() if f"arenite {name}" not in text.partition("\nExample")[2]
    ]
    assert lacking == []


def test_the_page_of_the_command_line_names_every_command(helps):
    page = (REPOSITORY / "docs/command-line.md").read_text()
    assert [name for name in helps if not re.search(rf"`(arenite )?{name.split()[0]}[` ]", page)] == []
