"""Assign anchors to ground-truth objects as training would, without generating all the anchors.

The anchors lie on regular grids, so those near an object are found by index arithmetic. A "shape"
is one base anchor of one level, which its grid repeats in every cell.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from obbtool.backends import Backend, Pairs
from obbtool.backends.host import untangle_boxes
from obbtool.core import progress
from obbtool.core.affine import Affine
from obbtool.core.arrays import Array, Floats, Indices, Rows
from obbtool.core.boxes import HBOX, Boxes
from obbtool.core.coordinates import NeedsPixels, to_pixels_advice
from obbtool.core.detections import Detections
from obbtool.core.errors import ObbError, RowLocator, plural
from obbtool.core.images import format_size
from obbtool.core.validation import check_boxes
from obbtool.ops.anchor_grid import Level
from obbtool.ops.assignment import IGNORED, Assigner, best_overlaps
from obbtool.ops.checking import ALIGNED
from obbtool.ops.measures import IOU

_MAX_ANCHORS_PER_OBJECT = 10_000_000
_ANCHORS_AT_ONCE, _SHAPES_AT_ONCE = 1 << 18, 1 << 19
_MIN_RELATIVE_FIT = 0.3
"""A shape is rarely the best if its area fits an object this much worse than another shape's."""


@dataclass(frozen=True)
class Extents:
    """Boxes in float64, with their bounding boxes and areas, which bound their overlaps."""

    boxes: Boxes
    centres: Floats
    """The centres of the bounding boxes."""
    sizes: Floats
    """The widths and heights of the bounding boxes."""
    areas: Floats

    @classmethod
    def of(cls, boxes: Boxes) -> Self:
        boxes = untangle_boxes(boxes).astype(np.float64)
        low, high = np.hsplit(boxes.bounding_boxes(), 2)
        return cls(boxes, (low + high) / 2, high - low, boxes.area())

    def __getitem__(self, rows: Rows) -> Self:
        return type(self)(self.boxes[rows], self.centres[rows], self.sizes[rows], self.areas[rows])


class GroundTruth(NamedTuple):
    """Ground-truth objects, prepared for matching with anchors."""

    table: Detections
    objects: Extents
    extra_cells: Floats
    """For each object and axis: how far the grids go on past their last cell.

    It is infinite if the object's image is larger than the grids, and otherwise 0.
    """
    sizes: Floats
    """The square roots of the objects' areas."""

    @classmethod
    def of(cls, table: Detections, image_size: tuple[float, float], axis_aligned: bool) -> Self:
        """Prepare a table. `axis_aligned` replaces each object with its bounding box."""
        if not len(table):
            raise ObbError("the ground truth has no objects. Check its path.")
        NeedsPixels("matching anchors", to_pixels_advice()).check(table)
        objects = Extents.of(table.shapes)
        max_centres = np.zeros((len(table.images.table), 2))
        np.maximum.at(max_centres, table.images.codes, objects.centres)
        if larger := int((max_centres > image_size).any(axis=1).sum()):
            progress.note(
                f"In {plural(larger, 'image')}, objects lie outside the image size of "
                f"{format_size(image_size)}, so the anchor grid was extended to cover "
                "them."
            )
        extra_cells = np.where(max_centres > image_size, np.inf, 0)[table.images.codes]
        targets = Extents.of(objects.boxes.convert(HBOX)) if axis_aligned else objects
        return cls(table, targets, extra_cells, np.sqrt(objects.areas))


class Assignment(NamedTuple):
    """The result of `assign_anchors`."""

    best_iou: Floats
    """For each object, its highest IoU with any anchor."""
    positives: Indices
    """For each object, the number of anchors that are assigned to it."""
    ignored_anchors: int


def assign_anchors(
    truth: GroundTruth, levels: Sequence[Level], assigner: Assigner, backend: Backend
) -> Assignment:
    """Assign the anchors of all levels to the objects of each image."""
    if not all(map(len, levels)):
        raise ObbError(
            "there are no anchors. Check that there are base anchors, and that the grid has at "
            "least one cell."
        )
    for level in levels:
        check_boxes(level.real_base(), lambda row: f"base anchor {row + 1}")
    grids, count = AnchorGrids(levels, backend), len(truth.table)
    near = _find_relevant_pairs(truth, grids, min(assigner.pos_iou, assigner.neg_iou[1]))
    # Number the anchors in the order in which they would be generated, image after image.
    images = truth.table.images.as_text().codes[near.objects]
    keys = np.vstack([near.shapes, near.cells.T, grids.level_of[near.shapes], images])
    order = np.lexsort(keys)
    is_new_anchor = np.diff(keys[:, order], prepend=-1).any(axis=0)
    pairs = Pairs(np.cumsum(is_new_anchor) - 1, near.objects[order], near.iou[order])

    labels = assigner.assign(pairs, int(is_new_anchor.sum()), count)
    best_iou, _ = best_overlaps(pairs.b, pairs.iou, count)
    positives = np.bincount(labels[labels > 0] - 1, minlength=count)
    return Assignment(best_iou, positives, int(np.sum(labels == IGNORED)))


class _Overlaps(NamedTuple):
    """The anchor of shape `shapes[k]` in cell `cells[k]` overlaps `objects[k]` by `iou[k]`."""

    objects: Indices
    shapes: Indices
    cells: Floats
    iou: Floats


def _find_relevant_pairs(truth: GroundTruth, grids: "AnchorGrids", threshold: float) -> _Overlaps:
    """The pairs that affect assignment: those at the threshold or above, and each object's best."""
    empty, count = np.empty(0, np.int64), len(truth.table)
    parts = [_Overlaps(empty, empty, np.empty((0, 2)), np.empty(0))]
    step = _SHAPES_AT_ONCE // len(grids.level_of) + 1
    with progress.stage(f"Assigning anchors to {plural(count, 'object')}", count) as stage:
        for start in range(0, count, step):
            rows = slice(start, start + step)
            objects, extra_cells = truth.objects[rows], truth.extra_cells[rows]
            min_iou = np.minimum(grids.estimate_best_iou(objects, extra_cells), threshold)
            locate = truth.table.origins[rows].locate
            for part in grids.find_overlaps(objects, extra_cells, min_iou * (1 - 1e-6), locate):
                parts.append(part._replace(objects=part.objects + start))
            stage.done = rows.stop
    return _Overlaps(*map(np.concatenate, zip(*parts, strict=True)))


class AnchorGrids:
    """The shapes of all levels, each with its level, its stride and the last cell of its grid."""

    def __init__(self, levels: Sequence[Level], backend: Backend) -> None:
        bases = np.concatenate([level.real_base().numbers for level in levels])
        self._shapes, self._backend = Extents.of(Boxes(bases, levels[0].kind)), backend
        self.level_of = np.repeat(np.arange(len(levels)), [len(level.base) for level in levels])
        self._strides = np.array([level.stride for level in levels], float)[self.level_of]
        self._last_cells = np.array([level.cells for level in levels], float)[self.level_of] - 1

    def estimate_best_iou(self, objects: Extents, extra_cells: Floats) -> Floats:
        """A lower bound on each object's best IoU, from the nearest anchors of a similar area."""
        areas = objects.areas[:, None], self._shapes.areas
        fit = np.minimum(*areas) / np.maximum(np.maximum(*areas), np.finfo(float).tiny)
        rows, shapes = np.nonzero(fit > fit.max(axis=1, keepdims=True) * _MIN_RELATIVE_FIT)
        offsets = objects.centres[rows] - self._shapes.centres[shapes]
        cells = np.rint(offsets / self._strides[shapes])
        cells = cells.clip(0, self._last_cells[shapes] + extra_cells[rows])
        best = np.zeros(len(objects.boxes))
        np.maximum.at(best, rows, self._iou(objects, rows, shapes, cells))
        return best

    def find_overlaps(
        self, objects: Extents, extra_cells: Floats, min_iou: Floats, locate: RowLocator
    ) -> Iterator[_Overlaps]:
        """Yield, in chunks, every anchor whose IoU with an object is above its `min_iou`."""
        # Such an IoU needs this much intersection, so the bounding boxes need it too.
        areas = objects.areas[:, None], self._shapes.areas
        needed = (areas[0] + areas[1]) * (min_iou / (1 + min_iou))[:, None]
        rows, shapes = np.nonzero(needed < np.minimum(*areas))
        sizes = objects.sizes[rows], self._shapes.sizes[shapes]
        min_overlap = needed[rows, shapes, None] / np.minimum(*sizes)[:, ::-1]
        max_distance = (sizes[0] + sizes[1]) / 2 - min_overlap

        # So each pair of an object and a shape has a window of cells to test.
        offsets = objects.centres[rows] - self._shapes.centres[shapes]
        strides = self._strides[shapes]
        first = np.maximum(np.ceil((offsets - max_distance) / strides), 0)
        last = np.floor((offsets + max_distance) / strides)
        spans = (np.minimum(last, self._last_cells[shapes] + extra_cells[rows]) - first + 1).clip(0)
        counts = spans.prod(axis=1)
        if (totals := np.bincount(rows, counts)).max(initial=0) > _MAX_ANCHORS_PER_OBJECT:
            raise ObbError(
                f"{locate(int(totals.argmax()))}: more than {_MAX_ANCHORS_PER_OBJECT:,} anchors "
                "overlap this object. Check that labels and strides are both in pixels."
            )

        starts = np.append(0, np.cumsum(counts.astype(np.int64)))
        for begin in range(0, starts[-1], _ANCHORS_AT_ONCE):
            numbers = np.arange(begin, min(begin + _ANCHORS_AT_ONCE, starts[-1]))
            window = np.searchsorted(starts, numbers, side="right") - 1
            y, x = np.divmod(numbers - starts[window], spans[window, 0].astype(np.int64))
            cells = first[window] + np.column_stack([x, y])
            iou = self._iou(objects, rows[window], shapes[window], cells)
            kept = np.flatnonzero(iou > min_iou[rows[window]])
            yield _Overlaps(rows[window[kept]], shapes[window[kept]], cells[kept], iou[kept])

    def _iou(self, objects: Extents, rows: Indices, shapes: Indices, cells: Floats) -> Array:
        dx, dy = (cells * self._strides.take(shapes, 0)).T
        anchors = self._shapes.boxes[shapes].transform(Affine(dx=dx, dy=dy))
        return IOU.overlaps(anchors, objects.boxes[rows], ALIGNED, self._backend)
