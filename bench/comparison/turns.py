"""Contenders take turns. Each times its own, so that it can prepare and clean up off the clock."""

import random
import time
from collections.abc import Callable, Collection

from .results import Samples

Turn = Callable[[], float]

# The slow contenders' daemons are still busy when their command has returned.
AFTER_SLOW = 0.1


def since(started: float) -> float:
    return (time.perf_counter() - started) * 1000


def timed(work: Callable[[], object], after: Callable[[], object] = lambda: None) -> Turn:
    def turn() -> float:
        started = time.perf_counter()
        work()
        took = since(started)
        after()
        return took

    return turn


def take_turns(
    turns: dict[str, Turn],
    rounds: int,
    *,
    warm_up: int = 1,
    pause: float = 0,
    slow: Collection[str] = (),
    slow_share: int = 12,
) -> Samples:
    """Milliseconds for each turn. Each round takes a new order, so that none always pays for what another
    leaves to the kernel. `pause` comes before every turn. The `slow` play one round in `slow_share`."""
    order = list(turns)
    shuffler = random.Random(0)
    samples: Samples = {name: [] for name in order}
    for round_number in range(-warm_up, rounds):
        shuffler.shuffle(order)
        for name in order:
            if name in slow and round_number != -1 and round_number % slow_share:
                continue
            if pause:
                time.sleep(pause)
            took = turns[name]()
            if round_number >= 0:
                samples[name].append(took)
            if name in slow:
                time.sleep(AFTER_SLOW)
    return samples
