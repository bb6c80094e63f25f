"""The manual's links lead somewhere."""

import re
from pathlib import Path

import pytest

from harness.manual import PAGES, anchors, prose


def links(page: Path) -> list[str]:
    return [link for link in re.findall(r"\]\(([^)\s]+)\)", prose(page.read_text())) if "://" not in link]


def broken_links(page: Path) -> list[str]:
    def resolves(link: str) -> bool:
        path, _, anchor = link.partition("#")
        target = page.parent / (path or page.name)
        return target.exists() and (not anchor or anchor in anchors(target.read_text()))

    return [link for link in links(page) if not resolves(link)]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_relative_link_and_anchor_resolves(page):
    assert broken_links(page) == []


def test_a_missing_page_or_heading_is_noticed(tmp_path):
    page = tmp_path / "page.md"
    page.write_text("# `run`, twice\n```sh\n# code\n```\n[a](#run-twice) [b](page.md#code) [c](gone.md)\n")
    assert broken_links(page) == ["page.md#code", "gone.md"]


def test_the_readme_lists_every_page():
    readme, *others = PAGES
    listed = re.findall(r"^\| \[.*?\]\(docs/([\w.-]+)\)", readme.read_text().split("## Manual")[1], re.M)
    assert sorted(listed) == sorted(page.name for page in others)
