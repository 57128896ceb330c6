"""How well a set of anchors covers the ground-truth objects."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from obbtool.backends import Backend, Pairs
from obbtool.core import progress
from obbtool.core.arrays import Flags, Floats, Indices
from obbtool.core.boxes import HBOX
from obbtool.core.checking import check_boxes
from obbtool.core.detections import Detections
from obbtool.core.errors import ObbError, counted
from obbtool.core.names import NAMELESS
from obbtool.core.pixel_rules import PixelRule, ask_for_pixels
from obbtool.ops.anchor_grid import Level
from obbtool.ops.assignment import IGNORED, Assigner, best_overlaps, reaches
from obbtool.ops.ordering import split_by_code
from obbtool.workflows.anchors.nearby import Extents, Lattice, Near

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
