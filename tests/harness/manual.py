"""The pages of the manual, with their headings and fenced blocks."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from .basics import REPOSITORY

PAGES = [REPOSITORY / "README.md", *sorted(REPOSITORY.glob("docs/*.md"))]
FENCED = re.compile(r"^ *```(\w*)\n(.*?)^ *```$", re.M | re.S)


@dataclass(frozen=True)
class Block:
    # The page, and the heading above it. The second under one heading has `-2`.
    name: str
    language: str
    text: str


def prose(text: str) -> str:
    return FENCED.sub("", text)


def anchors(text: str) -> list[str]:
    """As GitHub makes them."""
    headings = re.findall(r"^#+ (.*)", prose(text), re.M)
    return [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


def blocks(page: Path) -> Iterator[Block]:
    text, places = page.read_text(), []
    for found in FENCED.finditer(text):
        places.append(place := f"{page.name}#{anchors(text[: found.start()])[-1]}")
        count = places.count(place)
        yield Block(place if count == 1 else f"{place}-{count}", found[1], found[2])
