"""docs/security.md puts each promise beside its test."""

import re

from harness import REPOSITORY


def test_each_promise_names_a_test_that_exists():
    page = (REPOSITORY / "docs/security.md").read_text()
    promises = page.partition("## Promises")[2].partition("## Gaps")[0]
    rows = [line for line in promises.splitlines() if re.match(r"\| (?!Promise)", line)]
    assert rows
    for row in rows:
        links = re.findall(r"\[`(\w+)`\]\(\.\./(.*?)\)", row)
        assert links and len(links) == row.count("]("), row
        for name, file in links:
            assert re.search(rf"\b(def|fn) {name}\(", (REPOSITORY / file).read_text()), (name, file)
