"""The three primitives as array code, for any device that NumPy or torch can reach.

A device only ever sees batches of pairs. The rare pair that its precision cannot decide, being too
thin or too near a threshold, is recomputed by the C++ core, so all backends agree.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from obbtool.backends import NO_LIMIT, Groups, Pairs, Slopes, get_backend
from obbtool.backends.host import FORMER_RIVAL, UNDECIDED, Greedy
from obbtool.backends.portable import bins, geometry
from obbtool.backends.portable.device import Device
from obbtool.backends.portable.shapes import DOUBTFUL, NEAR_ZERO, UPRIGHT, Shapes, prepare
from obbtool.backends.portable.slopes import slopes
from obbtool.core import progress
from obbtool.core.arrays import (
    Array,
    Floats,
    cast,
    dtype_name,
    is_tensor,
    new_empty,
    to_device_of,
    to_numpy,
)

_BAND = 1 << 26
"""How many matrix elements a device holds at once, when the result goes to the host."""
_EDGE_PAIRS = 1 << 22
"""How many pairs of edges are processed at once, which bounds the memory of the derivatives."""
_PAIRS_A_BOX, _SPARE_BATCHES = 64, 2
"""These set the limit on how many pairs NMS holds at once."""


class Side(NamedTuple):
    """A subset of the shapes, as ascending row indices, and the group of each."""

    shapes: Shapes
    rows: Array
    groups: Array

    def only(self, wanted: Array) -> "Side":
        return Side(self.shapes, self.rows[wanted], self.groups[wanted])


class PortableBackend:
    """A subclass may put kernels of its own in place of the methods that begin with `run_`."""

    def __init__(self, device: Device, description: str, threads: int) -> None:
        self.device, self.description = device, description
        self.uses_tensors = device.handle is not None
        self.host, self._has_asked_host = get_backend("cpu", threads), False

    def place(self, array: Array) -> Array:
        return self.device.place(array)

    def empty(self, shape: tuple[int, ...], dtype: str) -> Array:
        return self.device.empty(shape, dtype)

    @np.errstate(all="ignore")
    def overlaps(self, a: Array, b: Array, mode: str, aligned: bool) -> Array:
        if not (len(a) and len(b)):
            return to_device_of(np.zeros(len(a) if aligned else (len(a), len(b)), dtype_name(a)), a)
        columns = prepare(b, a, self.device)
        if aligned:
            rows, numbers = prepare(a, b, self.device), self.device.arange(len(a))
            pieces = (
                numbers[k : k + self.device.batch] for k in range(0, len(a), self.device.batch)
            )
            values = [self._rboxes_and_units(rows, columns, i, i, mode)[0] for i in pieces]
            return _like(self.device.xp.concat(values), a)
        if is_tensor(a):
            return _like(self._matrix(prepare(a, b, self.device), columns, mode), a)
        matrix = np.empty((len(a), len(b)), a.dtype)
        for start in range(0, len(a), step := max(_BAND // len(b), 1)):
            rows = prepare(a[start : start + step], b, self.device)
            matrix[start : start + step] = to_numpy(self._matrix(rows, columns, mode))
        return matrix

    @np.errstate(all="ignore")
    def slopes(self, a: Array, b: Array, mode: str, wanted: tuple[bool, bool]) -> Slopes:
        """The derivatives are computed where the boxes lie."""
        values = self.overlaps(a, b, mode, aligned=True)
        step = max(_EDGE_PAIRS // (a.shape[1] * b.shape[1]), 1)

        def by_side(own: Array, other: Array, is_first: bool) -> Array:
            result = new_empty(own, (len(own), own.shape[1] if wanted[not is_first] else 0))
            for start in range(0, len(own) if result.shape[1] else 0, step):
                rows = slice(start, start + step)
                result[rows] = slopes(own[rows], other[rows], values[rows], mode, is_first)
            return result

        return Slopes(values, by_side(a, b, True), by_side(b, a, False))

    @np.errstate(all="ignore")
    def pairs(self, a: Groups, b: Groups, mode: str, cutoff: float, limit: int = NO_LIMIT) -> Pairs:
        pieces = [Pairs(np.empty(0, np.int64), np.empty(0, np.int64), np.empty(0, a.boxes.dtype))]
        if len(a.boxes) and len(b.boxes):
            own, other = self._side(a, b.boxes), self._side(b, a.boxes)
            for i, j in self._candidates(own, other):
                found = self._above(own.shapes, other.shapes, i, j, mode, cutoff)
                pieces.append(_on_host(found, a.boxes.dtype, cutoff))
                if (limit := limit - len(found.a)) < 0:
                    break
        return Pairs(*map(np.concatenate, zip(*pieces, strict=True)))

    @np.errstate(all="ignore")
    def suppress(self, groups: Groups, mode: str, cutoffs: Floats) -> Array:
        """Greedy NMS in rounds. Each decides every group's first rows, and all that they suppress.

        One round is usually enough. If a dense cluster has too many pairs to hold, the round is
        retried with fewer rows.
        """
        if not len(groups.boxes):
            return to_device_of(np.empty(0, np.int64), groups.boxes)
        xp, rest = self.device.xp, self._side(groups, groups.boxes)
        suppressors, most = self.device.arange(len(rest.rows)), len(rest.rows)
        firsts = self.place(groups.starts)[rest.groups]
        greedy = Greedy(len(suppressors), len(groups.starts) - 1, cutoffs)
        while len(rest.rows):
            leads = (
                self.device.arange(len(rest.rows)) - bins.runs(rest.groups, self.device)[0] < most
            )
            leaders = rest if most >= len(rest.rows) else rest.only(leads)
            if (rivals := self._rivals(leaders, rest, mode, float(cutoffs[-1]))) is None:
                most = max(most // 8, _PAIRS_A_BOX)
                continue
            outcome = self._greedy(leaders, rivals, greedy)[rest.rows]
            suppressors[rest.rows] = xp.where(outcome == FORMER_RIVAL, firsts[rest.rows], outcome)
            rest, most = rest.only(outcome == UNDECIDED), most * 2
        return to_device_of(suppressors, groups.boxes)

    def run_listed(self, a: Shapes, b: Shapes, i: Array, j: Array, mode: str) -> Array:
        """The overlap of shape `i[k]` with shape `j[k]`, or DOUBTFUL."""
        step = max(self.device.batch * 4 // max(a.corners, b.corners), 1)
        pieces = (slice(start, start + step) for start in range(0, len(i), step))
        return self.device.xp.concat([geometry.overlaps(a, b, i[k], j[k], mode) for k in pieces])

    def run_meeting(self, a: bins.Tier, b: bins.Tier, i: Array, j: Array) -> Array:
        return bins.meeting(a, b, i, j)

    def _matrix(self, a: Shapes, b: Shapes, mode: str) -> Array:
        """The overlap matrix, computed only for the pairs whose bounding boxes intersect."""
        matrix = self.device.full((len(a), len(b)), 0, dtype_name(a.fields))
        sides = (Side(s, rows := self.device.arange(len(s)), rows * 0) for s in (a, b))
        for i, j in self._candidates(*sides):
            matrix[i, j] = self._rboxes_and_units(a, b, i, j, mode)[0]
        return matrix

    def _greedy(self, leaders: Side, rivals: Pairs, greedy: Greedy) -> Array:
        """Every row's outcome in this round, from the sequential `Greedy.advance` on the host."""
        order = self.device.xp.argsort(rivals.a)
        ordered = Pairs(*(column[order] for column in rivals))
        found = _on_host(ordered, greedy.cutoffs.dtype, greedy.cutoffs[-1])
        return self.place(greedy.advance(to_numpy(leaders.rows), to_numpy(leaders.groups), found))

    def _ask_host(
        self, a: Shapes, b: Shapes, i: Array, j: Array, mode: str, in_float64: bool = False
    ) -> Floats:
        """Recompute these pairs on the `cpu` backend. The result is in the boxes' precision."""
        if not self._has_asked_host:
            self._has_asked_host = True
            progress.note("The pairs too thin, or too near a threshold, were checked on the host.")
        own, other = (to_numpy(s.boxes[to_device_of(k, s.boxes)]) for s, k in ((a, i), (b, j)))
        sides = (side.astype(np.float64) if in_float64 else side for side in (own, other))
        values: Floats = self.host.overlaps(next(sides), next(sides), mode, aligned=True)
        return values.astype(own.dtype)

    def _side(self, groups: Groups, other: Array) -> Side:
        starts = self.place(groups.starts)
        numbers = self.device.xp.repeat(
            self.device.arange(len(starts) - 1), starts[1:] - starts[:-1]
        )
        shapes = prepare(groups.boxes, other, self.device)
        return Side(shapes, self.device.arange(len(shapes)), numbers)

    def _candidates(self, a: Side, b: Side) -> Iterator[tuple[Array, Array]]:
        depth = bins.depth_for(len(a.rows), len(b.rows))
        own = bins.Bins.of(*a, depth, self.device)
        other = own if b is a else bins.Bins.of(*b, depth, self.device)
        return bins.candidates(own, other, self.run_meeting, self.device)

    def _rivals(self, leaders: Side, rest: Side, mode: str, cutoff: float) -> Pairs | None:
        """Each leader's pairs with later rows above the cutoff; None if there are too many."""
        room = _PAIRS_A_BOX * len(rest.rows) + _SPARE_BATCHES * self.device.batch
        nothing = self.device.arange(0)
        pieces = [Pairs(nothing, nothing, rest.shapes.fields[0, :0])]
        for i, j in self._candidates(leaders, rest):
            if (room := room - len(i)) < 0:
                return None
            (later,) = self.device.xp.nonzero(i < j)
            if len(later):
                pieces.append(
                    self._above(
                        rest.shapes, rest.shapes, i[later], j[later], mode, cutoff, strict=True
                    )
                )
        return Pairs(*map(self.device.xp.concat, zip(*pieces, strict=True)))

    def _above(
        self,
        a: Shapes,
        b: Shapes,
        i: Array,
        j: Array,
        mode: str,
        cutoff: float,
        strict: bool = False,
    ) -> Pairs:
        values, is_above = self._rboxes_and_units(a, b, i, j, mode, cutoff, strict)
        (kept,) = self.device.xp.nonzero(is_above)
        return Pairs(i[kept], j[kept], values[kept])

    def _rboxes_and_units(
        self,
        a: Shapes,
        b: Shapes,
        i: Array,
        j: Array,
        mode: str,
        cutoff: float | None = None,
        strict: bool = False,
    ) -> tuple[Array, Array]:
        """The pairs' overlaps, and whether each is above the cutoff.

        With `strict`, as for NMS, a doubtful pair is computed in float64 and then rounded; or, if
        the cutoff is near 0, an overlap of 0 is rechecked too.
        """
        values = self.run_listed(a, b, i, j, mode)
        is_above, is_doubtful = values > (cutoff or 0), values == DOUBTFUL
        # Upright boxes are bit-exact, and float64 is covered by the tolerance for ties.
        if cutoff is not None and a.form != UPRIGHT and dtype_name(values) == "float32":
            is_doubtful |= (abs(values - cutoff) < a.precision.tolerance) & ((values > 0) | strict)
        (doubtful,) = self.device.xp.nonzero(is_doubtful)
        if len(doubtful):
            in_float64 = strict and (cutoff or 0) >= np.float32(NEAR_ZERO)
            settled = self._ask_host(a, b, i[doubtful], j[doubtful], mode, bool(in_float64))
            values[doubtful] = self.place(settled)
            is_above[doubtful] = self.place(settled > (cutoff or 0))
        return values, is_above


def _like(values: Array, boxes: Array) -> Array:
    return cast(to_device_of(values, boxes), dtype_name(boxes))


def _on_host(pairs: Pairs, dtype: np.dtype, cutoff: float) -> Pairs:
    """Copy pairs to the host in the input's dtype, keeping narrowed overlaps above the cutoff."""
    lowest = np.nextafter(dtype.type(cutoff), dtype.type(2))
    return Pairs(
        to_numpy(pairs.a), to_numpy(pairs.b), to_numpy(pairs.iou).astype(dtype).clip(lowest)
    )
