"""SIGKILLs of the server under a mixed load. The seed fixes each tenant's choices and the plan of the
kills; which requests a kill meets is up to the machine."""

import hashlib
import itertools
import random
import signal
import subprocess
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace

import pytest

from harness import Host, Variant, sized, variant, wait_for
from harness.load import CUT_OFF, LONG, SEED, Client, assert_nothing_is_left, once, show, size
from harness.server import Server

TENANTS, MOST_SANDBOXES, MOST_SNAPSHOTS = 4, 3, 2
VERBS = {
    "running": {"stop": "stopped", "pause": "paused"},
    "paused": {"stop": "stopped", "resume": "running"},
    "stopped": {"start": "running"},
}

# The digest of each file, by name.
Files = Mapping[str, str]


@dataclass(frozen=True)
class Box:
    state: str
    files: Files


@dataclass(frozen=True)
class Belongings:
    boxes: Mapping[str, Box] = field(default_factory=dict)
    snapshots: Mapping[str, Files] = field(default_factory=dict)

    def with_box(self, name: str, box: Box | None) -> "Belongings":
        return replace(self, boxes=changed(self.boxes, name, box))

    def with_snapshot(self, name: str, files: Files | None) -> "Belongings":
        return replace(self, snapshots=changed(self.snapshots, name, files))


def changed(mapping: Mapping, key: str, value: object) -> dict:
    return {name: item for name, item in {**mapping, key: value}.items() if item is not None}


def files_in(client: Client, name: str) -> Files:
    lines = client.sh(name, "find . -type f -path './kept/*' -exec sha256sum {} +").splitlines()
    return {path.removeprefix("./"): digest for digest, path in map(str.split, lines)}


class Tenant:
    """Works on sandboxes and snapshots of its own, one request at a time. So after a kill they must be
    as it was last told, or as its one unanswered request would have made them."""

    def __init__(self, prefix: str):
        self.prefix, self.random = prefix, random.Random(f"{SEED} {prefix}")
        self.names = (f"{prefix}-{number}" for number in itertools.count())
        self.told = self.asked = Belongings()
        self.answered, self.cut = Counter[str](), Counter[str]()

    def choices(self, client: Client) -> Iterator[tuple[str, Belongings, Callable[[], object]]]:
        """What could be asked now: its kind, its outcome, and the request."""
        told, pick, new = self.told, self.random.choice, next(self.names)
        if len(told.boxes) < MOST_SANDBOXES:
            yield "create", told.with_box(new, Box("running", {})), lambda: client.create(new)
        if told.snapshots:
            saved = pick(sorted(told.snapshots))
            yield "delete snapshot", told.with_snapshot(saved, None), lambda: client.delete_snapshot(saved)
            if len(told.boxes) < MOST_SANDBOXES:
                copy = Box("running", told.snapshots[saved])
                yield "restore", told.with_box(new, copy), lambda: client.create(new, snapshot=saved)
        if not told.boxes:
            return
        name = pick(sorted(told.boxes))
        box = told.boxes[name]
        yield "delete", told.with_box(name, None), lambda: client.delete(name)
        for verb, state in VERBS[box.state].items():
            yield verb, told.with_box(name, Box(state, box.files)), lambda verb=verb: client.do(verb, name)
        if len(told.snapshots) < MOST_SNAPSHOTS:
            yield "snapshot", told.with_snapshot(new, box.files), lambda: client.snapshot(name, new)
        if box.state == "running":
            path = f"kept/{self.random.randrange(3)}"
            content = self.random.randbytes(64) * pick([0, 1, 100, 10_000])
            after = Box("running", {**box.files, path: hashlib.sha256(content).hexdigest()})
            yield from [
                ("upload", told.with_box(name, after), lambda: client.upload(name, path, content))
            ] * 4
            # An equal request would be taken for the resend of one that a kill has cut off.
            yield "run", told, lambda: client.run(name, "true", new)

    def work_until_cut_off(self, client: Client) -> None:
        while True:
            kind, self.asked, request = self.random.choice(list(self.choices(client)))
            try:
                request()
            except CUT_OFF:
                self.cut[kind] += 1
                return
            self.told = self.asked
            self.answered[kind] += 1

    def look(self, client: Client) -> Belongings:
        """Reads every file of every sandbox and snapshot, and leaves each in the state that it had."""
        boxes, snapshots = {}, {}
        for name, state in client.states().items():
            if name.startswith(self.prefix):
                assert state in VERBS, name
                if state == "paused":
                    client.do("resume", name)
                boxes[name] = Box(state, files_in(client, name))
                if state != "running":
                    client.do("pause" if state == "paused" else "stop", name)
        for name in client.snapshots():
            if name.startswith(self.prefix):
                copy = client.create(f"copy-of-{name}", snapshot=name)
                snapshots[name] = files_in(client, copy)
                client.delete(copy)
        return Belongings(boxes, snapshots)

    def check(self, client: Client) -> None:
        found = self.look(client)
        if found != self.asked:
            assert found == self.told, f"nor is it what the unanswered request would give: {self.asked}"
        self.told = self.asked = found


def kill_under_load(server: Server, tenants: list[Tenant], plan: random.Random) -> None:
    def answers() -> int:
        return sum(sum(list(tenant.answered.values())) for tenant in tenants)

    enough = answers() + plan.randrange(40)
    with ThreadPoolExecutor(len(tenants)) as pool:
        workers = [pool.submit(once, server, tenant.work_until_cut_off) for tenant in tenants]
        try:
            wait_for(lambda: answers() >= enough or any(worker.done() for worker in workers), "some load")
            time.sleep(plan.uniform(0, 0.02))
            assert not [worker.result() for worker in workers if worker.done()], "cut off before the kill"
        finally:
            server.end(signal.SIGKILL)
    for worker in workers:
        worker.result()


def kill_while_it_recovers(server: Server, after: float) -> None:
    with server.host.running(["serve", "--listen", "127.0.0.1:0"], stderr=subprocess.STDOUT) as process:
        time.sleep(after)
        assert process.poll() is None, process.stdout.read()


@pytest.mark.parametrize(
    "who", [Variant.of_caller(), *([] if LONG else [variant("native-user")])], ids=lambda who: who.name
)
def test_all_that_was_acknowledged_holds_after_each_kill_and_nothing_leaks(who):
    plan, kills, recoveries = random.Random(SEED), size(sized(4, 6)), []
    tenants = [Tenant(f"tenant{number}") for number in range(TENANTS)]
    with Host(who) as host, Server(host) as server:
        for number in range(kills):
            kill_under_load(server, tenants, plan)
            if number % 4 == 3:
                kill_while_it_recovers(server, plan.uniform(0, recoveries[-1]))
            began = time.monotonic()
            server.start()
            recoveries.append(time.monotonic() - began)
            with Client(server) as client:
                for tenant in tenants:
                    tenant.check(client)
                ids = {found["id"] for found in client.sandboxes()}
            assert {folder.name for folder in host.data_dir.glob("sandboxes/*")} == ids

        with Client(server) as client:
            for tenant in tenants:
                for name in tenant.told.boxes:
                    client.delete(name)
                for name in tenant.told.snapshots:
                    client.delete_snapshot(name)
        assert_nothing_is_left(server)

    show("kills", f"{kills} under load, and {kills // 4} more of a server that was starting")
    show("requests answered", dict(sum((tenant.answered for tenant in tenants), Counter()).most_common()))
    show("requests cut off", dict(sum((tenant.cut for tenant in tenants), Counter()).most_common()))
    show("slowest recovery", f"{max(recoveries):.2f} s")
