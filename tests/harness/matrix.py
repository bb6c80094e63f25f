"""Which cases run by default, and in what order. `--all` runs every case.

A test always runs on the usual host: the native back end, as whoever runs the tests. Its other hosts are
those of its fixtures, unless a marker names fewer. A test of containment runs on all of them. Any other
runs on a third, which its name picks. pyproject.toml describes the markers.
"""

import math
import random
from collections import defaultdict

import pytest

from .host import Variant, variant

# The hosts that each marker adds to the usual one.
MORE_HOSTS = {
    "one_host": [],
    "two_hosts": ["process-user"],
    "one_user": ["process-user", "gvisor-root", "docker-user"],
}


def variant_of(item: pytest.Item) -> Variant | None:
    """The kind of host among a case's parameters, where it may stand alone or first in a tuple."""
    params = item.callspec.params.values() if hasattr(item, "callspec") else []
    for param in params:
        first = param[0] if isinstance(param, tuple) and param else param
        if isinstance(first, Variant):
            return first
    return None


def marked_hosts(item: pytest.Item) -> list[Variant] | None:
    """The hosts besides the usual one, or `None` for all. A test's own marker wins over its module's."""
    for marker in item.iter_markers():
        if marker.name == "every_host":
            return None
        if marker.name == "also_on":
            return [variant(name) for name in marker.args]
        if marker.name in MORE_HOSTS:
            return [variant(name) for name in MORE_HOSTS[marker.name]]
    return None


def is_slow(host: Variant | None, case: pytest.Item) -> bool:
    """A start on these back ends costs as much as twenty others. Containment gets every case all the same."""
    is_containment = case.path.name in ("test_containment.py", "test_system_calls.py")
    return host is not None and host.backend in ("gvisor", "docker") and not is_containment


def other_hosts(case: pytest.Item, hosts: list[Variant | None]) -> list[Variant | None]:
    """Those of `hosts` that a case runs on, besides the usual one."""
    marked = marked_hosts(case)
    hosts = [host for host in dict.fromkeys(hosts) if marked is None or host in marked]
    if case.get_closest_marker("containment"):
        return hosts
    return random.Random(case.originalname).sample(hosts, math.ceil(len(hosts) / 3))


def default_cases_of_one_test(cases: list[pytest.Item]) -> list[pytest.Item]:
    hosts = [variant_of(case) for case in cases]
    # So that no marker can leave a test without a host.
    usual = Variant.of_caller() if Variant.of_caller() in hosts else hosts[0]
    others = [host for host in hosts if host != usual]
    chosen, seen = [], set()
    for case, host in zip(cases, hosts, strict=True):
        if case.get_closest_marker("only_with_all"):
            continue
        if host != usual:
            if host not in other_hosts(case, others):
                continue
            if host in seen and (case.get_closest_marker("one_example") or is_slow(host, case)):
                continue
        seen.add(host)
        chosen.append(case)
    return chosen


def default_cases(items: list[pytest.Item]) -> set[pytest.Item]:
    by_test = defaultdict(list)
    for item in items:
        by_test[item.nodeid.partition("[")[0]].append(item)
    return {case for cases in by_test.values() for case in default_cases_of_one_test(cases)}


def with_long_tests_first(items: list[pytest.Item], workers: int) -> list[pytest.Item]:
    """xdist gives each worker an equal slice of the list. The long tests are dealt out to the start of
    each slice, so that no core is idle while the last of them ends."""
    long = [item for item in items if item.get_closest_marker("long")]
    rest = [item for item in items if not item.get_closest_marker("long")]
    ordered = []
    for worker in range(workers):
        share = (len(items) - len(ordered)) // (workers - worker)
        first = long[worker::workers]
        room = max(share - len(first), 0)
        ordered += first + rest[:room]
        del rest[:room]
    return ordered + rest
