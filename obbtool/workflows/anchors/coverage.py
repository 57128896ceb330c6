"""How well a set of anchors covers the ground-truth objects."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from obbtool.backends import Backend, Pairs
from obbtool.backends.host import quickly_untangled
from obbtool.core import progress
from obbtool.core.affine import Affine
from obbtool.core.arrays import Array, Flags, Floats, Indices, Rows
from obbtool.core.boxes import HBOX, Boxes, check_boxes
from obbtool.core.coordinates import PixelRule, ask_for_pixels
from obbtool.core.detections import Detections
from obbtool.core.errors import Locate, ObbError, counted
from obbtool.core.names import NAMELESS
from obbtool.ops.anchor_grid import Level
from obbtool.ops.assignment import IGNORED, Assigner, best_overlaps, reaches
from obbtool.ops.checking import ALIGNED
from obbtool.ops.measures import IOU
from obbtool.ops.ordering import split_by_code

# JOINED from workflows.anchors.nearby: Find the anchors near each object by index arithmetic,
# without generating the grid.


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


# JOINED from workflows.anchors.coverage: How well a set of anchors covers the ground-truth objects.


SCHEMA_VERSION = 1
SIZE_STEPS = (16, 32, 64, 128, 256)
"""The edges of the size bins. An object's size is the square root of its area."""
_SHAPES_AT_ONCE = 1 << 19


@dataclass(frozen=True)
class Scene:
    """Ground-truth objects, prepared for matching against anchors."""

    truth: Detections
    objects: Extents
    endless: Floats
    """For each object and axis: infinite where its image is larger than the grid, and else 0."""
    sizes: Floats

    @classmethod
    def of(cls, truth: Detections, image_size: tuple[float, float], upright: bool) -> Self:
        """`upright` replaces each object with its bounding box."""
        if not len(truth):
            raise ObbError("the ground truth has no objects. Check its path.")
        PixelRule("matching anchors", ask_for_pixels()).check(truth)
        objects = Extents.of(truth.shapes)
        farthest = np.zeros((len(truth.images.table), 2))
        np.maximum.at(farthest, truth.images.codes, objects.centres)
        if larger := int((farthest > image_size).any(axis=1).sum()):
            progress.note(
                f"In {counted(larger, 'image')}, objects lie beyond {image_size[0]:g}x"
                f"{image_size[1]:g}, so the anchor grid was extended to cover them."
            )
        endless = np.where(farthest > image_size, np.inf, 0)[truth.images.codes]
        shapes = Extents.of(objects.boxes.converted(HBOX)) if upright else objects
        return cls(truth, shapes, endless, np.sqrt(objects.areas))


@dataclass(frozen=True)
class Coverage:
    """Each object's best IoU with any anchor, and the anchors that it is assigned."""

    scene: Scene
    assigner: Assigner
    per_cell: int
    best: Floats
    positives: Indices
    ignored: int

    @property
    def reached(self) -> Flags:
        return reaches(self.best, self.assigner.pos_iou)

    def is_better_than(self, other: Self) -> bool:
        return bool(
            self.best.mean() + self.reached.mean() > other.best.mean() + other.reached.mean()
        )

    def figures(self, rows: Indices | slice = slice(None)) -> dict[str, Any]:
        reached, positives = self.reached[rows], self.positives[rows]
        return {
            "objects": len(reached),
            "recall": float(reached.mean()),
            "mean_best_iou": float(self.best[rows].mean()),
            "positives_per_object": float(positives.mean()),
            "unreached": int(np.sum(~reached)),
            "unassigned": int(np.sum(positives == 0)),
        }

    def by_class(self) -> dict[str, dict[str, Any]]:
        labels = self.scene.truth.labels.renamed(lambda n: NAMELESS if n is None else str(n))
        return dict(sorted(self._by(labels.codes, list(map(str, labels.table))).items()))

    def by_size(self) -> dict[str, dict[str, Any]]:
        names = [f"{low}-{high}" for low, high in zip((0, *SIZE_STEPS), SIZE_STEPS, strict=False)]
        steps = np.searchsorted(SIZE_STEPS, self.scene.sizes, side="right")
        return self._by(steps, [*names, f"{SIZE_STEPS[-1]}+"])

    def unreached(self, most: int | None = None) -> list[dict[str, Any]]:
        """The objects whose best anchor is below the positive IoU threshold, worst first."""
        rows = np.flatnonzero(~self.reached)
        truth = self.scene.truth
        return [
            {
                "place": truth.origins.locate(row),
                "image": truth.images[row],
                "label": truth.labels[row],
                "size": float(self.scene.sizes[row]),
                "best_iou": float(self.best[row]),
            }
            for row in rows[np.argsort(self.best[rows], kind="stable")][:most].tolist()
        ]

    def to_dict(self) -> dict[str, Any]:
        return {
            "schema_version": SCHEMA_VERSION,
            "assigner": vars(self.assigner) | {"neg_iou": list(self.assigner.neg_iou)},
            "anchors_per_cell": self.per_cell,
            **self.figures(),
            "ignored_anchors": self.ignored,
            "classes": self.by_class(),
            "sizes": self.by_size(),
            "unreached_objects": self.unreached(),
        }

    def _by(self, codes: Indices, names: list[str]) -> dict[str, dict[str, Any]]:
        parts = zip(names, split_by_code(codes, len(names)), strict=True)
        return {name: self.figures(rows) for name, rows in parts if len(rows)}


def measure_coverage(
    scene: Scene, levels: Sequence[Level], assigner: Assigner, backend: Backend
) -> Coverage:
    """Assign anchors to objects, as training would."""
    if not all(map(len, levels)):
        raise ObbError("there are no anchors. Check the base and the size of its grid.")
    for grid in levels:
        check_boxes(grid.real_base(), lambda row: f"base anchor {row + 1}")
    lattice, count = Lattice(levels, backend), len(scene.sizes)
    near = _deciding_pairs(scene, lattice, min(assigner.pos_iou, assigner.neg_iou[1]))
    # Anchors are numbered in the order in which they would be laid out, image after image.
    images, level = scene.truth.images.as_text().codes[near.objects], lattice.level_of[near.shapes]
    keys = np.vstack([near.shapes, near.cells.T, level, images])
    order = np.lexsort(keys)
    is_new = np.diff(keys[:, order], prepend=-1).any(axis=0)
    pairs = Pairs(np.cumsum(is_new) - 1, near.objects[order], near.iou[order])

    labels = assigner.assign(pairs, int(is_new.sum()), count)
    best, _ = best_overlaps(pairs.b, pairs.iou, count)
    positives = np.bincount(labels[labels > 0] - 1, minlength=count)
    ignored = int(np.sum(labels == IGNORED))
    return Coverage(scene, assigner, len(levels[0].base), best, positives, ignored)


def _deciding_pairs(scene: Scene, lattice: Lattice, threshold: float) -> Near:
    """The only pairs that affect assignment: those at the threshold or above, and objects' best."""
    none = np.empty(0, np.int64)
    pieces, count = [Near(none, none, np.empty((0, 2)), np.empty(0))], len(scene.sizes)
    with progress.stage(f"Assigning anchors to {counted(count, 'object')}", count) as stage:
        for start in range(0, count, step := _SHAPES_AT_ONCE // len(lattice.level_of) + 1):
            rows = slice(start, start + step)
            objects, endless = scene.objects[rows], scene.endless[rows]
            floors = np.minimum(lattice.likely_best(objects, endless), threshold) * (1 - 1e-6)
            for piece in lattice.near(objects, endless, floors, scene.truth.origins[rows].locate):
                pieces.append(piece._replace(objects=piece.objects + start))
            stage.done = rows.stop
    return Near(*map(np.concatenate, zip(*pieces, strict=True)))
