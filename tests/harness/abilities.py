"""What each back end can do, as the product's own table has it. Where an ability is lacking, a test
asserts the refusal, the warning or the other behaviour."""

import enum
import functools
import json
import os
import re
import subprocess

from .basics import binary

KERNEL = tuple(map(int, re.findall(r"\d+", os.uname().release)[:2]))


@functools.cache
def table() -> dict[str, dict[str, str]]:
    rows = json.loads(subprocess.check_output([binary(), "doctor", "--abilities", "--json"]))
    return {row["ability"].upper(): row["backends"] for row in rows}


# The last two depend on the machine, and not on the back end alone.
Ability = enum.Enum("Ability", [*table(), "LIMITS", "CONFINED_SIGNALS"])


def abilities(backend: str, *, root: bool, subordinate_ids: bool, cgroups: bool) -> set[Ability]:
    holds = {
        "yes": True,
        "no": False,
        "as_root": root,
        "with_ids": root or subordinate_ids,
    }
    held = {name: holds[row[backend]] for name, row in table().items()}
    held["LIMITS"] = cgroups
    held["CONFINED_SIGNALS"] = held["CONTAINER"] or root or KERNEL >= (6, 12)
    return {ability for ability in Ability if held[ability.name]}
