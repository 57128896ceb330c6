"""Where overlaps are computed. A backend supplies three primitives; the rest is written once."""

import os
from importlib import import_module
from typing import NamedTuple, Protocol

from obbtool.boxes import Floats, Indices
from obbtool.errors import ObbError, one_of, quoted

AREA_MODES = ("iou", "iof", "ios")

_MODULES = {"cpu": "obbtool.backends.cpu"}
"""Each module has `create(threads) -> Backend`, and is imported only when chosen."""
BACKENDS = tuple(_MODULES)


class Pairs(NamedTuple):
    """Box `a[k]` of one set overlaps box `b[k]` of the other by `iou[k]`."""

    a: Indices
    b: Indices
    iou: Floats


class Groups(NamedTuple):
    """Boxes sorted into groups: group g is `boxes[starts[g]:starts[g + 1]]`."""

    boxes: Floats
    starts: Indices


class Backend(Protocol):
    """Boxes arrive checked, untangled and in one precision. Cutoffs are never negative."""

    def overlaps(self, a: Floats, b: Floats, mode: str, aligned: bool) -> Floats:
        """Every box of `a` against every box of `b`, or each against its counterpart."""

    def pairs(self, a: Groups, b: Groups, mode: str, cutoff: float) -> Pairs:
        """The pairs within equal groups that overlap by more than the cutoff, in any order."""

    def suppress(self, groups: Groups, mode: str, cutoffs: Floats) -> Indices:
        """Greedy suppression within groups, earlier rows first.

        `cutoffs`, in the boxes' precision, are in force once a group has kept 1, 2, 3... rows.
        They fall, and the last one stays. A kept row gets its own number. Any other gets a kept
        row that overlaps it by more than the cutoff: the first, if there is only one cutoff.
        """


def get_backend(choice: str | Backend | None = None, threads: int | None = None) -> Backend:
    """The chosen backend. `OBBTOOL_BACKEND` and `OBBTOOL_THREADS` fill in what is not given."""
    if choice is not None and not isinstance(choice, str):
        return choice
    name = one_of("backend", choice or os.environ.get("OBBTOOL_BACKEND") or "cpu", BACKENDS)
    backend: Backend = import_module(_MODULES[name]).create(threads or _default_threads())
    return backend


def _default_threads() -> int:
    if text := os.environ.get("OBBTOOL_THREADS"):
        if not (text.isdecimal() and int(text) > 0):
            raise ObbError(f"OBBTOOL_THREADS is {quoted(text)}. Set it to 1 or more, or unset it.")
        return int(text)
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1
