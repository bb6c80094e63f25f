"""Changes to one workspace's quota that are made at the same time."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial

from harness.server import Server

WORKSPACES = "/arenite/v1/workspaces"


def test_changes_to_different_quotas_of_a_workspace_all_take_effect(own_server: Server):
    quota = {"sandboxes": 3, "memory_bytes": 1 << 30, "disk_bytes": 2 << 30}
    changes = [{field: amount} for field, amount in quota.items()]
    names = [f"team-{number}" for number in range(20)]
    with ThreadPoolExecutor(len(changes)) as pool:
        for name in names:
            list(pool.map(partial(own_server.json, "PATCH", f"{WORKSPACES}/{name}"), changes))
    found = {it["name"]: it["quota"] for it in own_server.json("GET", WORKSPACES)["workspaces"]}
    assert [found[name] for name in names] == [quota] * len(names)
