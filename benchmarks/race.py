"""Time obbtool and other tools on one job, in alternation, and compare their results."""

import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

Call = Callable[[], Any]

_MIN_ROUNDS, _MAX_OVERTIME = 10, 15
"""A slow row may take this many times its seconds to reach the minimum number of rounds."""
_MEMORY_LAUNCHER = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


class Process:
    """A call that runs a program, and returns its output."""

    def __init__(self, *arguments: object) -> None:
        self.arguments = list(map(str, arguments))

    def __call__(self) -> bytes:
        return subprocess.check_output(self.arguments)

    def peak_bytes(self) -> int:
        """Run the program from a small process, because a child inherits its parent's peak."""
        peak = int(python("-c", _MEMORY_LAUNCHER, *self.arguments)())
        return peak if sys.platform == "darwin" else peak * 1024


def python(*arguments: object) -> Process:
    return Process(sys.executable, *arguments)


def command(*arguments: object) -> Process:
    """The `obbtool` command of this environment, without its notes and warnings."""
    return Process(Path(sys.executable).with_name("obbtool"), *arguments, "-q")


def largest_difference(ours: Any, theirs: Any) -> str:
    difference = np.abs(np.asarray(ours, np.float64) - np.asarray(theirs, np.float64)).max()
    return f"{difference:.0e}" if difference else "0"


def differing_boxes(ours: Any, theirs: Any) -> str:
    return f"{len(np.setxor1d(ours, theirs))} boxes"


class Peer(NamedTuple):
    """Another tool, or a baseline. It has a `difference` if it computes the same as obbtool."""

    name: str
    call: Call
    difference: Callable[[Any, Any], str] | None = None


IMPORT_NUMPY = Peer("`import numpy`", python("-c", "import numpy"))
"""A lower bound for any command."""


class Race:
    def __init__(self, ours: Call, *peers: Peer, shows_memory: bool = False) -> None:
        """Memory can be shown only if each call is a `Process`."""
        self.ours, self.peers, self.shows_memory = ours, peers, shows_memory

    def run(self, seconds: float) -> Iterator[list[str]]:
        """Yield for each peer: our best time, its best time, their ratio and the difference."""
        calls = [self.ours, *(peer.call for peer in self.peers)]
        (our_time, *times), (our_result, *results) = _best_times(calls, seconds)
        our_cost = self._format_cost(self.ours, our_time)
        for peer, best, result in zip(self.peers, times, results, strict=True):
            yield [
                our_cost,
                f"{peer.name}, {self._format_cost(peer.call, best)}",
                f"{_format_number(best / our_time, 2 + (best > 10 * our_time))}x",
                peer.difference(our_result, result) if peer.difference else "",
            ]

    def _format_cost(self, call: Call, seconds: float) -> str:
        amount, unit = (seconds * 1e6, "µs") if seconds < 1e-3 else (seconds * 1e3, "ms")
        text = f"{_format_number(amount, 3)} {unit}"
        if self.shows_memory and isinstance(call, Process):
            text += f", {call.peak_bytes() / 1e6:.0f} MB"
        return text


Rows = dict[str, tuple[str, Callable[[np.random.Generator], Race]]]
"""For each row's name: the description of its workload, and a function that builds it."""


def _best_times(calls: Sequence[Call], seconds: float) -> tuple[list[float], list[Any]]:
    """Make the calls in turn, at least once. Return the best time and the first result of each."""
    start = time.perf_counter()
    best, results = map(list, zip(*map(_time_call, calls), strict=True))
    rounds = 1
    while time.perf_counter() - start < seconds * (_MAX_OVERTIME if rounds < _MIN_ROUNDS else 1):
        best = [min(old, _time_call(call)[0]) for old, call in zip(best, calls, strict=True)]
        rounds += 1
    return best, results


def _time_call(call: Call) -> tuple[float, Any]:
    start = time.perf_counter()
    result = call()
    return time.perf_counter() - start, result


def _format_number(number: float, digits: int) -> str:
    return f"{float(f'{number:.{digits}g}'):,g}"
