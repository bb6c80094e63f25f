"""Samples, the goals that they are held to, and the table."""

import math
import statistics
from collections.abc import Iterable
from dataclasses import dataclass, field

ARENITE = "Arenite"

Samples = dict[str, list[float]]


@dataclass(frozen=True)
class Goal:
    """A bound on Arenite's figure over a contender's. One for Arenite itself bounds the figure."""

    contender: str
    bound: float
    of_tail: bool = False


@dataclass
class Result:
    """Arenite's samples come first. With `is_rate` more is better: goals are floors, and the tail is low."""

    work: str
    unit: str
    samples: Samples
    goals: list[Goal] = field(default_factory=list)
    is_rate: bool = False
    is_charted: bool = False

    @property
    def subject(self) -> str:
        return next(iter(self.samples))

    def median(self, name: str) -> float:
        return statistics.median(self.samples[name])

    def tail(self, name: str) -> float:
        """By nearest rank, so with fewer than 100 samples it is the worst one."""
        ordered = sorted(self.samples[name], reverse=self.is_rate)
        return ordered[math.ceil(len(ordered) * 0.99) - 1]

    def ratio(self, name: str, of_tail: bool = False) -> float:
        """Not a number if noise has made a difference of memory negative."""
        figure = self.tail if of_tail else self.median
        return figure(self.subject) / figure(name) if figure(name) > 0 else math.nan

    def judge(self, goal: Goal) -> tuple[str, str]:
        """The goal in words, and whether it was met."""
        is_absolute = goal.contender == self.subject
        value = self.median(self.subject) if is_absolute else self.ratio(goal.contender, goal.of_tail)
        is_met = value >= goal.bound if self.is_rate else 0 <= value <= goal.bound
        words = f"{'≥' if self.is_rate else '≤'} {goal.bound:g}{f' {self.unit}' if is_absolute else ''}"
        verdict = "met" if is_met else "**missed**"
        return (f"p99 {words}", f"{verdict} at {value:.2f}") if goal.of_tail else (words, verdict)


def number(value: float) -> str:
    return f"{value:,.{0 if value >= 100 else 1 if value >= 10 else 2}f}"


def table(results: Iterable[Result]) -> str:
    rows = [["Work", "Contender", "Samples", "p50", "p99", "Ratio", "Goal", "Result"], ["---"] * 8]
    for result in results:
        for name, samples in result.samples.items():
            judged = [result.judge(goal) for goal in result.goals if goal.contender == name]
            is_subject = name == result.subject
            rows.append(
                [
                    f"{result.work} ({result.unit})" if is_subject else "",
                    name,
                    f"{len(samples):,}",
                    number(result.median(name)),
                    number(result.tail(name)) if len(samples) > 1 else "",
                    "" if is_subject else f"{result.ratio(name):.2f}",
                    "; ".join(words for words, _ in judged),
                    "; ".join(verdict for _, verdict in judged),
                ]
            )
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)
