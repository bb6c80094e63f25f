"""The rows that time one start or one command, on a machine that is otherwise at rest."""

import os
import time

from harness import spawner

from .client import Client
from .peers import BARE, BWRAP, BWRAPS, DOCKER, RUNC, SLOW
from .results import ARENITE, Goal, Result
from .setting import Setting
from .turns import Turn, since, take_turns, timed

TRUE, ECHO = ["/bin/true"], ["/bin/echo", "ready"]
EVERY_COMMAND = [BARE, *BWRAPS, RUNC, *SLOW]
# Lets a pool refill and a tear-down end, Arenite's and the kernel's alike. `sustained` leaves no such time.
PAUSE = 0.05
ENVIRONMENT = dict(os.environ)


class Printer:
    """A process whose stdout is a pipe, started with as little of Python around it as can be."""

    def __init__(self, argv: list[str], stdin: int | None = None):
        self._argv = argv
        self._pipe, writer = os.pipe()
        nothing = (os.POSIX_SPAWN_OPEN, 0, os.devnull, os.O_RDONLY, 0)
        reads = nothing if stdin is None else (os.POSIX_SPAWN_DUP2, stdin, 0)
        actions = [reads, (os.POSIX_SPAWN_DUP2, writer, 1)]
        self._pid = os.posix_spawn(argv[0], argv, ENVIRONMENT, file_actions=actions)
        os.close(writer)

    def first_output(self) -> None:
        if not os.read(self._pipe, 4096):
            raise SystemExit(f"{' '.join(self._argv)} printed nothing")

    def finish(self) -> None:
        _, status = os.waitpid(self._pid, 0)
        os.close(self._pipe)
        if status != 0:
            raise SystemExit(f"{' '.join(self._argv)} failed")


def until_output(argv: list[str], count: int = 1) -> Turn:
    """Starts `count` at once, and stops the clock when all have printed. Their exit is not counted."""

    def turn() -> float:
        started = time.perf_counter()
        printers = [Printer(argv) for _ in range(count)]
        for printer in printers:
            printer.first_output()
        took = since(started)
        for printer in printers:
            printer.finish()
        return took

    return turn


def create_until_output(client: Client) -> Turn:
    """Two requests: a create, and a streamed command. The delete is not counted."""

    def turn() -> float:
        started = time.perf_counter()
        name = client.create()
        client.begin_stream(name, ECHO)
        rest = client.first_output()
        took = since(started)
        list(rest)
        client.delete(name)
        return took

    return turn


def whole_run(setting: Setting) -> list[Result]:
    """`arenite run -- /bin/true`, from its start to its exit"""
    arenite = [setting.arenite, "run", "--backend", "native", "--", *TRUE]
    commands = {ARENITE: arenite, **setting.peers.commands(EVERY_COMMAND, TRUE)}
    turns = {name: timed(spawner(argv)) for name, argv in commands.items()}
    turns |= setting.peers.sandlock(TRUE, until_output=False)
    # Arenite and bwrap both return before their tear-down, which must not slow the next contender.
    samples = take_turns(turns, setting.size(240, 5), warm_up=setting.size(10, 1), pause=PAUSE, slow=SLOW)
    goals = [Goal(BWRAP, 1)]
    return [Result("A whole run of `/bin/true`", "ms", samples, goals, is_charted=True)]


def first_output(setting: Setting) -> list[Result]:
    """from a create over HTTP to a command's first output"""
    peers = {name: until_output(argv) for name, argv in setting.peers.commands(EVERY_COMMAND, ECHO).items()}
    peers |= setting.peers.sandlock(ECHO, until_output=True)
    with setting.server() as server, server.connect() as client:
        turns = {ARENITE: create_until_output(client), **peers}
        samples = take_turns(turns, setting.size(150, 3), pause=PAUSE, slow=SLOW)
    goals = [goal for name in BWRAPS for goal in (Goal(name, 0.75), Goal(name, 3, of_tail=True))]
    return [Result("Create to first output", "ms", samples, goals, is_charted=True)]


def command(setting: Setting) -> list[Result]:
    """`exec-sync` of `/bin/true` in a running sandbox, beside `posix_spawn` and `docker exec`"""
    peers = setting.peers
    with setting.server() as server, server.connect() as client:
        name = client.create()
        turns = {ARENITE: timed(lambda: client.run(name, TRUE)), BARE: timed(spawner(TRUE))}
        with peers.containers(1 if peers.has_docker() else 0) as containers:
            if containers:
                turns[DOCKER] = timed(spawner([*peers.docker, "exec", *containers, *TRUE]))
            rounds = setting.size(1000, 20)
            samples = take_turns(turns, rounds, warm_up=20, slow=SLOW, slow_share=50)
    return [Result("A command in a running sandbox", "ms", samples, [Goal(BARE, 2)], is_charted=True)]
