"""Find the anchors near each object by index arithmetic, without generating the grid."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from obbtool.backends import Backend
from obbtool.backends.host import quickly_untangled
from obbtool.core.affine import Affine
from obbtool.core.arrays import Array, Floats, Indices, Rows
from obbtool.core.boxes import Boxes
from obbtool.core.errors import Locate, ObbError
from obbtool.ops.anchor_grid import Level
from obbtool.ops.measures import IOU
from obbtool.ops.pairing import ALIGNED

MAX_ANCHORS_PER_OBJECT = 10_000_000
_BATCH = 1 << 18
_MIN_RELATIVE_FIT = 0.3
"""Shapes whose area match is below this fraction of the best are skipped: they hardly ever win."""


@dataclass(frozen=True)
class Extents:
    """Boxes in float64, with the bounding boxes and areas that limit their overlaps."""

    boxes: Boxes
    centres: Floats
    sizes: Floats
    """The widths and heights of the bounding boxes. `centres` are the bounding boxes' too."""
    areas: Floats

    @classmethod
    def of(cls, boxes: Boxes) -> Self:
        boxes = quickly_untangled(boxes).astype(np.float64)
        low, high = np.hsplit(boxes.bounding_boxes(), 2)
        return cls(boxes, (low + high) / 2, high - low, boxes.area())

    def __getitem__(self, rows: Rows) -> Self:
        return type(self)(self.boxes[rows], self.centres[rows], self.sizes[rows], self.areas[rows])


class Near(NamedTuple):
    """The anchor of shape `shapes[k]` in cell `cells[k]` overlaps `objects[k]` by `iou[k]`."""

    objects: Indices
    shapes: Indices
    cells: Floats
    iou: Floats


@dataclass(frozen=True)
class Lattice:
    """The base anchors of all levels, here called shapes, each with its own grid.

    `endless` says, for each object and axis, whether the grids run on past their last cell.
    """

    levels: Sequence[Level]
    backend: Backend

    @cached_property
    def shapes(self) -> Extents:
        bases = np.concatenate([level.real_base().numbers for level in self.levels])
        return Extents.of(Boxes(bases, self.levels[0].kind))

    @cached_property
    def level_of(self) -> Indices:
        return np.repeat(np.arange(len(self.levels)), [len(level.base) for level in self.levels])

    @cached_property
    def strides(self) -> Floats:
        return np.array([level.stride for level in self.levels], np.float64)[self.level_of]

    @cached_property
    def last_cells(self) -> Floats:
        return np.array([level.cells for level in self.levels], np.float64)[self.level_of] - 1

    def likely_best(self, objects: Extents, endless: Floats) -> Floats:
        """A lower bound on each object's best IoU, from testing only the likeliest anchors."""
        own, others = objects.areas[:, None], self.shapes.areas
        fit = np.minimum(own, others) / np.maximum(np.maximum(own, others), np.finfo(float).tiny)
        rows, shapes = np.nonzero(fit > fit.max(axis=1, keepdims=True) * _MIN_RELATIVE_FIT)
        cells = np.rint(
            (objects.centres[rows] - self.shapes.centres[shapes]) / self.strides[shapes]
        )
        cells = cells.clip(0, self.last_cells[shapes] + endless[rows])
        best = np.zeros(len(objects.boxes))
        np.maximum.at(best, rows, self._overlaps(objects, rows, shapes, cells))
        return best

    def near(
        self, objects: Extents, endless: Floats, floors: Floats, locate: Locate
    ) -> Iterator[Near]:
        """Yield, in chunks, every anchor whose IoU with an object is above that object's floor."""
        own, others = objects.areas[:, None], self.shapes.areas
        # An IoU above the floor needs this much intersection, so the bounding boxes need it too.
        needed = (own + others) * (floors / (1 + floors))[:, None]
        rows, shapes = np.nonzero(needed < np.minimum(own, others))
        sizes = objects.sizes[rows], self.shapes.sizes[shapes]
        reach = (sizes[0] + sizes[1]) / 2 - needed[rows, shapes, None] / np.minimum(*sizes)[:, ::-1]
        offsets, strides = objects.centres[rows] - self.shapes.centres[shapes], self.strides[shapes]
        first = np.maximum(np.ceil((offsets - reach) / strides), 0)
        last = np.floor((offsets + reach) / strides)
        spans = (np.minimum(last, self.last_cells[shapes] + endless[rows]) - first + 1).clip(0)

        counts = spans.prod(axis=1)
        if (totals := np.bincount(rows, counts)).max(initial=0) > MAX_ANCHORS_PER_OBJECT:
            raise ObbError(
                f"{locate(int(totals.argmax()))}: more than {MAX_ANCHORS_PER_OBJECT:,} anchors lie "
                "on this object. Check that labels and strides are both in pixels."
            )
        starts = np.append(0, np.cumsum(counts.astype(np.int64)))
        for begin in range(0, starts[-1], _BATCH):
            turns = np.arange(begin, min(begin + _BATCH, starts[-1]))
            window = np.searchsorted(starts, turns, side="right") - 1
            down, across = np.divmod(turns - starts[window], spans[window, 0].astype(np.int64))
            cells = first[window] + np.column_stack([across, down])
            iou = self._overlaps(objects, rows[window], shapes[window], cells)
            kept = np.flatnonzero(iou > floors[rows[window]])
            yield Near(rows[window[kept]], shapes[window[kept]], cells[kept], iou[kept])

    def _overlaps(self, objects: Extents, rows: Indices, shapes: Indices, cells: Floats) -> Array:
        dx, dy = (cells * self.strides.take(shapes, 0)).T
        anchors = self.shapes.boxes[shapes].transformed(Affine(dx=dx, dy=dy))
        return IOU.overlaps(anchors, objects.boxes[rows], ALIGNED, self.backend)
