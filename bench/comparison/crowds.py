"""The rows with many sandboxes: one after another, all at once, and idle."""

import contextlib
import multiprocessing
import os
import selectors
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from harness import settled_memory, spawner, used_memory

from .client import Client
from .peers import BARE, BWRAP, BWRAPS, DOCKER, output
from .results import ARENITE, Goal, Result, Samples
from .server import CORES, Server
from .setting import Setting
from .starts import ECHO, PAUSE, TRUE, Printer, create_until_output, until_output
from .turns import Turn, since, take_turns, timed

LANES = 2 * CORES
# Filling a server looks like a burst. Its spares would be counted with the sandboxes that are measured.
SMALL_POOL = ("--pool", "4")


def repeat(cycle: Callable[[], None], seconds: float) -> list[float]:
    end, turn, times = time.monotonic() + seconds, timed(cycle), []
    while time.monotonic() < end:
        times.append(turn())
    return times


def lane(contender: Server | list[str], seconds: float) -> list[float]:
    if not isinstance(contender, Server):
        return repeat(spawner(contender), seconds)
    with contender.connect() as client:

        def cycle() -> None:
            name = client.create()
            client.run(name, TRUE)
            client.delete(name)

        return repeat(cycle, seconds)


def sustained(setting: Setting) -> list[Result]:
    """create, run and delete with no rest, two at a time for each core"""
    # Arenite's time is in one piece, or a pool could refill. Each peer has a tenth of it before, and again
    # after. Lanes are processes, since threads would queue for Python's lock.
    seconds = setting.size(30, 1)
    peers = [(*peer, seconds / 10) for peer in setting.peers.commands(BWRAPS, TRUE).items()]
    cycles: Samples = {ARENITE: []}
    spent: dict[str, float] = {}
    with setting.server() as server, ProcessPoolExecutor(LANES, multiprocessing.get_context("fork")) as pool:
        list(pool.map(time.sleep, [0.01] * LANES))
        plan: list[tuple[str, Server | list[str], float]] = [*peers, (ARENITE, server, seconds), *peers]
        for name, contender, length in plan:
            started = time.perf_counter()
            for times in pool.map(lane, [contender] * LANES, [length] * LANES):
                cycles.setdefault(name, []).extend(times)
            spent[name] = spent.get(name, 0) + since(started) / 1000
            time.sleep(seconds / 30)
    rates = {name: [len(times) / spent[name]] for name, times in cycles.items()}
    work = f"Create, run and delete for {seconds} s, {LANES} at a time"
    return [
        Result(work, "cycles/s", rates, [Goal(BWRAP, 1)], is_rate=True),
        Result("One such cycle", "ms", cycles),
    ]


def creates_at_once(server: Server, count: int) -> Turn:
    """Each has a connection that is already open, and sends its command as soon as its create is answered."""

    def turn() -> float:
        with contextlib.ExitStack() as undo, selectors.DefaultSelector() as creating:
            clients = [undo.enter_context(server.connect()) for _ in range(count)]
            for client in clients:
                client.call("GET", "/healthz")
                creating.register(client.socket, selectors.EVENT_READ, client)
            started = time.perf_counter()
            names = {client: client.begin_create() for client in clients}
            while creating.get_map():
                for key, _ in creating.select():
                    creating.unregister(key.fileobj)
                    key.data.finish_create()
                    key.data.begin_stream(names[key.data], ECHO)
            rests = [client.first_output() for client in clients]
            took = since(started)
            for rest in rests:
                list(rest)
        server.delete(list(names.values()))
        return took

    return turn


def burst(setting: Setting) -> list[Result]:
    """100 creates at once, to the last first output: on a new server, and on one that has seen a burst"""
    count, commands = setting.size(100, 10), setting.peers.commands([BARE, *BWRAPS], ECHO)
    repeated, first = f"{ARENITE}, after an earlier burst", f"{ARENITE}, a new server"

    def on_a_new_server() -> float:
        with setting.server() as new:
            time.sleep(0.5)
            return creates_at_once(new, count)()

    def on_the_same_server() -> float:
        took = creates_at_once(server, count)()
        if not setting.is_quick:
            server.settle()
        return took

    with setting.server() as server:
        turns = {repeated: on_the_same_server, first: on_a_new_server}
        turns |= {name: until_output(argv, count) for name, argv in commands.items()}
        samples = take_turns(turns, setting.size(6, 1), pause=count * 0.004)
    peers = {name: samples[name] for name in commands}
    work = f"{count} creates at once, to the last first output"
    return [
        Result(work, "ms", {ours: samples[ours], **peers}, [Goal(BWRAP, 1)]) for ours in (repeated, first)
    ]


def cpu_seconds(server: Server, sandboxes: int) -> dict[int, float]:
    """The CPU time of the server and of each process under it, with that of the children that it reaped."""
    stats: dict[int, list[str]] = {}
    for file in Path("/proc").glob("[0-9]*/stat"):
        with contextlib.suppress(OSError):
            stats[int(file.parent.name)] = file.read_text().rpartition(")")[2].split()
    family = {server.pid}
    while children := {pid for pid, stat in stats.items() if int(stat[1]) in family} - family:
        family |= children
    if len(family) <= sandboxes:
        raise SystemExit("the agents are not under the server, so their CPU time would be missed")
    used = {}
    for pid in family:
        reaped = (int(stats[pid][13]) + int(stats[pid][14])) / os.sysconf("SC_CLK_TCK")
        with contextlib.suppress(OSError):
            # The id that clock_getcpuclockid gives. Ticks would round each agent's time down to nothing.
            used[pid] = time.clock_gettime(~pid << 3 | 2) + reaped
    return used


def idle_percent(server: Server, sandboxes: int, seconds: float) -> float:
    before = cpu_seconds(server, sandboxes)
    time.sleep(seconds)
    after = cpu_seconds(server, sandboxes)
    return sum(used - before.get(pid, 0) for pid, used in after.items()) / seconds * 100


@contextlib.contextmanager
def waiting(argv: list[str], count: int) -> Iterator[None]:
    """Processes that print a line and then read their stdin."""
    reader, writer = os.pipe()
    printers = []
    try:
        for _ in range(count):
            printers.append(Printer(argv, reader))
            printers[-1].first_output()
        yield
    finally:
        os.close(reader)
        os.close(writer)
        for printer in printers:
            printer.finish()


def idle(setting: Setting) -> list[Result]:
    """the memory and CPU of 1,000 idle sandboxes"""
    # Memory is the whole machine's growth: the kernel's share, the server's and the daemons' are in it, and
    # the page cache is not. The peers have fewer sandboxes, since Docker takes minutes over 1,000.
    peers, memory = setting.peers, used_memory if setting.is_quick else settled_memory
    count, bwraps, containers = setting.size(1000, 20), setting.size(300, 20), setting.size(40, 2)
    each: Samples = {}
    with setting.server(*SMALL_POOL) as server:
        before = memory()
        server.fill(count)
        each[ARENITE] = [(memory() - before) / 1024 / count]
        time.sleep(1)
        percent = idle_percent(server, count, setting.size(10, 1))
    for argv in peers.commands([BWRAP], ["/bin/sh", "-c", "echo; exec /bin/cat"]).values():
        before = memory()
        with waiting(argv, bwraps):
            each[f"{BWRAP}, over {bwraps}"] = [(memory() - before) / 1024 / bwraps]
    docker = f"{DOCKER}, over {containers}"
    if peers.has_docker():
        # The daemons grow at their first container.
        output(*peers.docker_run(TRUE))
        before = memory()
        with peers.containers(containers):
            each[docker] = [(memory() - before) / 1024 / containers]
    goals = [Goal(ARENITE, 1.25), Goal(docker, 0.25)]
    return [
        Result(f"Memory of an idle sandbox, over {count:,}", "MiB", each, goals),
        Result(f"CPU of {count:,} idle sandboxes", "% of a core", {ARENITE: [percent]}, [Goal(ARENITE, 1)]),
    ]


def scale(setting: Setting) -> list[Result]:
    """a create, a command and a list page with 2,000 sandboxes alive, beside the same with 200"""
    # The two cannot be interleaved, as the kernel's tables are shared. So the few are measured before and
    # after the many, which cancels a steady drift.
    few, many, rounds = setting.size(200, 4), setting.size(2000, 40), setting.size(60, 2)
    page = few // 2

    def measure(client: Client, name: str, rounds: int) -> Samples:
        time.sleep(setting.size(2, 0))
        creates = {"Create to first output": create_until_output(client)}
        others = {
            "A command": timed(lambda: client.run(name, TRUE)),
            f"A list page of {page}": timed(lambda: client.page(page)),
        }
        return take_turns(creates, rounds, pause=PAUSE) | take_turns(others, 5 * rounds)

    with setting.server(*SMALL_POOL) as server, server.connect() as client:
        names = server.fill(few)
        before = measure(client, names[0], rounds)
        extra = server.fill(many - few)
        crowded = measure(client, names[1], 2 * rounds)
        server.delete(extra)
        after = measure(client, names[2], rounds)
    ours, base = f"{ARENITE}, {many:,} alive", f"{ARENITE}, {few:,} alive"
    return [
        Result(
            f"{work}, in a crowd", "ms", {ours: times, base: before[work] + after[work]}, [Goal(base, 1.25)]
        )
        for work, times in crowded.items()
    ]
