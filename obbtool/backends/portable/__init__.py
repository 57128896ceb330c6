"""The three primitives as array code, for any device that NumPy or torch supports.

A device only computes batches of pairs. The C++ core recomputes the rare pairs that are too thin or
too near a threshold for the device's precision, so all backends agree.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from obbtool.backends import NO_LIMIT, Gradients, Groups, Pairs, get_backend
from obbtool.backends.host import SUPPRESSED_LATE, UNDECIDED, GreedyRounds
from obbtool.backends.portable import bins, geometry
from obbtool.backends.portable.device import Device
from obbtool.backends.portable.gradients import overlap_gradients
from obbtool.backends.portable.shapes import AXIS_ALIGNED, NEAR_ZERO, UNCERTAIN, Shapes, prepare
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

_CHUNK_ELEMENTS = 1 << 26
"""How many matrix elements a device holds at once, when the result goes to the host."""
_EDGE_PAIRS = 1 << 22
"""How many pairs of edges are processed at once. This limits the memory that gradients need."""
_PAIRS_PER_BOX, _SPARE_BATCHES = 64, 2
"""These set the limit on how many pairs NMS holds at once."""


class Side(NamedTuple):
    """A subset of the shapes, as ascending row indices, and the group of each."""

    shapes: Shapes
    rows: Array
    groups: Array

    def select(self, mask: Array) -> "Side":
        return Side(self.shapes, self.rows[mask], self.groups[mask])


class PortableBackend:
    """A backend in array code. A subclass may replace the `run_` methods with kernels."""

    def __init__(self, device: Device, description: str, threads: int) -> None:
        self.device, self.description = device, description
        self.uses_tensors = device.handle is not None
        self.host, self._has_used_host = get_backend("cpu", threads), False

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
            values = [self._measure(rows, columns, i, i, mode)[0] for i in pieces]
            return _convert_like(self.device.xp.concat(values), a)
        if is_tensor(a):
            return _convert_like(self._matrix(prepare(a, b, self.device), columns, mode), a)
        matrix = np.empty((len(a), len(b)), a.dtype)
        for start in range(0, len(a), step := max(_CHUNK_ELEMENTS // len(b), 1)):
            rows = prepare(a[start : start + step], b, self.device)
            matrix[start : start + step] = to_numpy(self._matrix(rows, columns, mode))
        return matrix

    @np.errstate(all="ignore")
    def gradients(self, a: Array, b: Array, mode: str, needed: tuple[bool, bool]) -> Gradients:
        """Aligned overlaps and their gradients. The gradients are computed on the boxes' device."""
        values = self.overlaps(a, b, mode, aligned=True)
        step = max(_EDGE_PAIRS // (a.shape[1] * b.shape[1]), 1)

        def gradient_of(boxes: Array, other: Array, is_first: bool) -> Array:
            result = new_empty(boxes, (len(boxes), boxes.shape[1] if needed[not is_first] else 0))
            for start in range(0, len(boxes) if result.shape[1] else 0, step):
                rows = slice(start, start + step)
                result[rows] = overlap_gradients(
                    boxes[rows], other[rows], values[rows], mode, is_first
                )
            return result

        return Gradients(values, gradient_of(a, b, True), gradient_of(b, a, False))

    @np.errstate(all="ignore")
    def pairs(self, a: Groups, b: Groups, mode: str, cutoff: float, limit: int = NO_LIMIT) -> Pairs:
        pieces = [Pairs(np.empty(0, np.int64), np.empty(0, np.int64), np.empty(0, a.boxes.dtype))]
        if len(a.boxes) and len(b.boxes):
            first, second = self._make_side(a, b.boxes), self._make_side(b, a.boxes)
            for i, j in self._candidates(first, second):
                found = self._pairs_above(first.shapes, second.shapes, i, j, mode, cutoff)
                pieces.append(_copy_to_host(found, a.boxes.dtype, cutoff))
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
        xp, undecided = self.device.xp, self._make_side(groups, groups.boxes)
        suppressors, max_rows = self.device.arange(len(undecided.rows)), len(undecided.rows)
        group_starts = self.place(groups.starts)[undecided.groups]
        greedy = GreedyRounds(len(suppressors), len(groups.starts) - 1, cutoffs)
        while len(undecided.rows):
            leading = undecided
            if max_rows < len(undecided.rows):
                firsts = bins.group_ranges(undecided.groups, self.device)[0]
                ranks = self.device.arange(len(undecided.rows)) - firsts
                leading = undecided.select(ranks < max_rows)
            if (
                overlapping := self._find_overlapping(leading, undecided, mode, float(cutoffs[-1]))
            ) is None:
                max_rows = max(max_rows // 8, _PAIRS_PER_BOX)
                continue
            outcome = self._decide_round(leading, overlapping, greedy)[undecided.rows]
            suppressors[undecided.rows] = xp.where(
                outcome == SUPPRESSED_LATE, group_starts[undecided.rows], outcome
            )
            undecided, max_rows = undecided.select(outcome == UNDECIDED), max_rows * 2
        return to_device_of(suppressors, groups.boxes)

    def run_pair_overlaps(self, a: Shapes, b: Shapes, i: Array, j: Array, mode: str) -> Array:
        """The overlap of shape `i[k]` with shape `j[k]`, or UNCERTAIN."""
        step = max(self.device.batch * 4 // max(a.corners, b.corners), 1)
        pieces = (slice(start, start + step) for start in range(0, len(i), step))
        return self.device.xp.concat([geometry.overlaps(a, b, i[k], j[k], mode) for k in pieces])

    def run_bin_intersections(self, a: bins.Tier, b: bins.Tier, i: Array, j: Array) -> Array:
        return bins.bin_intersections(a, b, i, j)

    def _matrix(self, a: Shapes, b: Shapes, mode: str) -> Array:
        """The overlap matrix, computed only for the pairs whose bounding boxes intersect."""
        matrix = self.device.full((len(a), len(b)), 0, dtype_name(a.fields))
        sides = (Side(s, rows := self.device.arange(len(s)), rows * 0) for s in (a, b))
        for i, j in self._candidates(*sides):
            matrix[i, j] = self._measure(a, b, i, j, mode)[0]
        return matrix

    def _decide_round(self, leading: Side, overlapping: Pairs, greedy: GreedyRounds) -> Array:
        """Every row's outcome in this round, from `GreedyRounds.advance` on the host."""
        order = self.device.xp.argsort(overlapping.a)
        ordered = Pairs(*(column[order] for column in overlapping))
        found = _copy_to_host(ordered, greedy.cutoffs.dtype, greedy.cutoffs[-1])
        return self.place(greedy.advance(to_numpy(leading.rows), to_numpy(leading.groups), found))

    def _recompute_on_host(
        self, a: Shapes, b: Shapes, i: Array, j: Array, mode: str, in_float64: bool = False
    ) -> Floats:
        """Recompute these pairs on the `cpu` backend. The result is in the boxes' precision."""
        if not self._has_used_host:
            self._has_used_host = True
            progress.note("Pairs that are very thin or near a threshold were computed on the host.")
        first, second = (to_numpy(s.boxes[to_device_of(k, s.boxes)]) for s, k in ((a, i), (b, j)))
        sides = (side.astype(np.float64) if in_float64 else side for side in (first, second))
        values: Floats = self.host.overlaps(next(sides), next(sides), mode, aligned=True)
        return values.astype(first.dtype)

    def _make_side(self, groups: Groups, other: Array) -> Side:
        starts = self.place(groups.starts)
        group_numbers = self.device.xp.repeat(
            self.device.arange(len(starts) - 1), starts[1:] - starts[:-1]
        )
        shapes = prepare(groups.boxes, other, self.device)
        return Side(shapes, self.device.arange(len(shapes)), group_numbers)

    def _candidates(self, a: Side, b: Side) -> Iterator[tuple[Array, Array]]:
        depth = bins.depth_for(len(a.rows), len(b.rows))
        first = bins.Bins.build(*a, depth, self.device)
        second = first if b is a else bins.Bins.build(*b, depth, self.device)
        return bins.candidates(first, second, self.run_bin_intersections, self.device)

    def _find_overlapping(
        self, leading: Side, undecided: Side, mode: str, cutoff: float
    ) -> Pairs | None:
        """The pairs of a leading row and a later row above the cutoff, or None if too many."""
        capacity = _PAIRS_PER_BOX * len(undecided.rows) + _SPARE_BATCHES * self.device.batch
        empty = self.device.arange(0)
        pieces = [Pairs(empty, empty, undecided.shapes.fields[0, :0])]
        for i, j in self._candidates(leading, undecided):
            if (capacity := capacity - len(i)) < 0:
                return None
            (later,) = self.device.xp.nonzero(i < j)
            if len(later):
                pieces.append(
                    self._pairs_above(
                        undecided.shapes,
                        undecided.shapes,
                        i[later],
                        j[later],
                        mode,
                        cutoff,
                        strict=True,
                    )
                )
        return Pairs(*map(self.device.xp.concat, zip(*pieces, strict=True)))

    def _pairs_above(
        self,
        a: Shapes,
        b: Shapes,
        i: Array,
        j: Array,
        mode: str,
        cutoff: float,
        strict: bool = False,
    ) -> Pairs:
        values, is_above = self._measure(a, b, i, j, mode, cutoff, strict)
        (kept,) = self.device.xp.nonzero(is_above)
        return Pairs(i[kept], j[kept], values[kept])

    def _measure(
        self,
        a: Shapes,
        b: Shapes,
        i: Array,
        j: Array,
        mode: str,
        cutoff: float | None = None,
        strict: bool = False,
    ) -> tuple[Array, Array]:
        """The overlaps of the pairs, and whether each is above the cutoff.

        NMS passes `strict`. An uncertain pair is then computed in float64 and rounded. If the
        cutoff is near 0, overlaps of 0 are rechecked instead.
        """
        values = self.run_pair_overlaps(a, b, i, j, mode)
        is_above, is_uncertain = values > (cutoff or 0), values == UNCERTAIN
        # Axis-aligned boxes are bit-exact, and float64 is covered by the tolerance for ties.
        if cutoff is not None and a.form != AXIS_ALIGNED and dtype_name(values) == "float32":
            is_uncertain |= (abs(values - cutoff) < a.precision.tolerance) & ((values > 0) | strict)
        (uncertain,) = self.device.xp.nonzero(is_uncertain)
        if len(uncertain):
            in_float64 = strict and (cutoff or 0) >= np.float32(NEAR_ZERO)
            precise = self._recompute_on_host(
                a, b, i[uncertain], j[uncertain], mode, bool(in_float64)
            )
            values[uncertain] = self.place(precise)
            is_above[uncertain] = self.place(precise > (cutoff or 0))
        return values, is_above


def _convert_like(values: Array, boxes: Array) -> Array:
    return cast(to_device_of(values, boxes), dtype_name(boxes))


def _copy_to_host(pairs: Pairs, dtype: np.dtype, cutoff: float) -> Pairs:
    """Copy pairs to the host in the input's dtype. Rounded overlaps stay above the cutoff."""
    lowest = np.nextafter(dtype.type(cutoff), dtype.type(2))
    return Pairs(
        to_numpy(pairs.a), to_numpy(pairs.b), to_numpy(pairs.iou).astype(dtype).clip(lowest)
    )
