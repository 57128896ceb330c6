"""Two ways to do one job, timed in turns."""

import time
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

LEAST_ROUNDS, LEAST_SECONDS = 5, 3


def largest_difference(ours: Any, theirs: Any) -> str:
    return f"{np.abs(ours - theirs).max():.0e}"


def boxes_apart(ours: Any, theirs: Any) -> str:
    return f"{len(np.setxor1d(ours, theirs))} boxes"


def unrelated(ours: Any, theirs: Any) -> str:
    return ""


class Race(NamedTuple):
    workload: str
    peer: str
    ours: Callable[[], Any]
    theirs: Callable[[], Any]
    difference: Callable[[Any, Any], str] = largest_difference

    def row(self) -> str:
        """The best time of each, and how their answers differ, in Markdown."""
        difference = self.difference(self.ours(), self.theirs())
        rounds: list[tuple[float, float]] = []
        end = time.perf_counter() + LEAST_SECONDS
        while len(rounds) < LEAST_ROUNDS or time.perf_counter() < end:
            rounds.append((_timed(self.ours), _timed(self.theirs)))
        ours, theirs = np.min(rounds, axis=0)
        return (
            f"| {self.workload} | {_duration(ours)} | {self.peer}, {_duration(theirs)} "
            f"| {theirs / ours:.{1 + (theirs < ours)}f}x | {difference} |"
        )


def _timed(call: Callable[[], Any]) -> float:
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def _duration(seconds: float) -> str:
    amount, unit = (seconds * 1e6, "µs") if seconds < 1e-3 else (seconds * 1e3, "ms")
    return f"{float(f'{amount:.3g}'):,g} {unit}"
