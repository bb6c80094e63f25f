"""Folders of many pages."""

import itertools

from harness.box import HOME
from harness.e2b_sdk import output

NAMES = sorted(str(number) for number in range(1, 9001))


def test_a_listing_goes_on_past_removed_files_and_a_restart_of_its_sandbox(api, box):
    box.output("seq 9000 | xargs touch")
    names = (entry.name for entry in api.list_directory_contents(box.name, HOME))
    listed = list(itertools.islice(names, 3000))
    box.output("rm 5???")
    listed += itertools.islice(names, 3000)
    api.stop_sandbox(box.name)
    listed += names
    assert listed == [name for name in NAMES if not (name[0] == "5" and len(name) == 4)]


def test_a_long_folder_is_listed_in_order_within_another(sandbox):
    output(sandbox, "mkdir -p d/45x; cd d; seq 9000 | xargs touch; cd 45x; seq 4500 | xargs touch")
    inner = [f"45x/{name}" for name in NAMES if int(name) <= 4500]
    listed = [entry.path.partition("/d/")[2] for entry in sandbox.files.list("d", 2)]
    assert listed == sorted([*NAMES, "45x", *inner])
