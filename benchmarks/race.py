"""Time obbtool and another tool on one job, in alternation, and compare their results."""

import time
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

MIN_ROUNDS, MIN_SECONDS = 5, 3


def largest_difference(ours: Any, baseline: Any) -> str:
    return f"{np.abs(ours - baseline).max():.0e}"


def differing_boxes(ours: Any, baseline: Any) -> str:
    return f"{len(np.setxor1d(ours, baseline))} boxes"


def not_comparable(ours: Any, baseline: Any) -> str:
    return ""


class Race(NamedTuple):
    workload: str
    baseline_name: str
    ours: Callable[[], Any]
    baseline: Callable[[], Any]
    difference: Callable[[Any, Any], str] = largest_difference

    def row(self) -> str:
        """Return a Markdown row with the best time of each, and how their results differ."""
        difference = self.difference(self.ours(), self.baseline())
        rounds: list[tuple[float, float]] = []
        end = time.perf_counter() + MIN_SECONDS
        while len(rounds) < MIN_ROUNDS or time.perf_counter() < end:
            rounds.append((_seconds(self.ours), _seconds(self.baseline)))
        ours, baseline = np.min(rounds, axis=0)
        cells = [
            self.workload,
            _format_duration(ours),
            f"{self.baseline_name}, {_format_duration(baseline)}",
            f"{baseline / ours:.{1 + (baseline < ours)}f}x",
            difference,
        ]
        return f"| {' | '.join(cells)} |"


def _seconds(call: Callable[[], Any]) -> float:
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def _format_duration(seconds: float) -> str:
    amount, unit = (seconds * 1e6, "µs") if seconds < 1e-3 else (seconds * 1e3, "ms")
    return f"{float(f'{amount:.3g}'):,g} {unit}"
