"""A small part of an evaluation's boxes, on which a change can be tried cheaply."""

from functools import cached_property
from typing import Self

import numpy as np

from obbtool.backends import Pairs, get_backend
from obbtool.backends.host import argsort_descending
from obbtool.core.arrays import Floats, Indices
from obbtool.core.boxes import Boxes
from obbtool.core.detections import Detections
from obbtool.core.images import Size
from obbtool.core.values import FrozenStruct
from obbtool.evaluation.inputs import Inputs
from obbtool.ops.measures import IOU, BoxGroups, comparable
from obbtool.ops.ordering import argsort_codes, places_in_runs, run_starts
from obbtool.ops.pairs import select

SMALL, LARGE = 128, 512
"""The number of objects in the sample for screening all errors, and in the one for confirming."""
MATCH_IOU = 0.5
_MIN_IOU = 0.2
_MIN_IMAGES = 8
_DETECTIONS_PER_OBJECT = 2
_MAX_PAIRS_PER_BOX = 16


class Side(FrozenStruct, frozen=True, eq=False):
    """Some of a table's rows, sorted by image. A sample numbers its images from 0."""

    rows: Indices
    boxes: Boxes
    images: Indices
    labels: Indices


class Sample(FrozenStruct, frozen=True, eq=False, dict=True):
    """Objects and detections of the same few images. An image's best detections come first."""

    objects: Side
    detections: Side
    sizes: list[Size | None]
    """The size of each image, if the ground truth has it."""

    @classmethod
    def of(cls, inputs: Inputs, size: int) -> Self:
        """About `size` objects, and the best detections near them, whatever their verdicts."""
        truth, detections = inputs.truth, inputs.detections
        images, taken, fractions = choose_images(inputs, size)
        image_numbers = np.full(len(truth.images.table), -1)
        image_numbers[images] = np.arange(len(images))

        def side(table: Detections, rows: Indices, limits: Indices) -> Side:
            rows = rows[_first_of_each(image_numbers[table.images.codes[rows]], limits)]
            numbers, labels = image_numbers[table.images.codes[rows]], table.labels.codes[rows]
            return Side(rows, table.geometry[rows].to_boxes().footprints(), numbers, labels)

        objects = np.flatnonzero((image_numbers >= 0)[truth.images.codes] & ~truth.difficult)
        objects = _nearest_to_origin(truth, objects, image_numbers, fractions)
        rows = np.flatnonzero((image_numbers >= 0)[detections.images.codes])
        # Take a wider area, since false positives need not lie where the objects do.
        rows = _nearest_to_origin(detections, rows, image_numbers, 1.5 * fractions)
        rows = rows[_shuffled_order(len(rows))]
        if detections.scores is not None:
            rows = rows[argsort_descending(detections.scores[rows])]
        return cls(
            side(truth, objects, taken),
            side(detections, rows, _DETECTIONS_PER_OBJECT * taken + 1),
            [truth.image_table.sizes.get(truth.images.table[code]) for code in images.tolist()],
        )

    def with_detections(self, boxes: Boxes) -> Self:
        return self.replace(detections=self.detections.replace(boxes=boxes))

    def with_objects(self, boxes: Boxes) -> Self:
        return self.replace(objects=self.objects.replace(boxes=boxes))

    @property
    def max_true_positives(self) -> int:
        sides = self.objects, self.detections
        counts = (np.bincount(side.images, minlength=len(self.sizes)) for side in sides)
        return int(np.minimum(*counts).sum())

    @cached_property
    def pairs(self) -> Pairs:
        """The detections (`a`) and objects (`b`) that overlap, of any class.

        There are no pairs if there would be more than 16 for each box.
        """
        a, b = comparable(self.detections.boxes, self.objects.boxes)
        images, limit = np.arange(len(self.sizes) + 1), _MAX_PAIRS_PER_BOX * (len(a) + len(b))
        detections = BoxGroups(a, self.detections.images.searchsorted(images))
        objects = BoxGroups(b, self.objects.images.searchsorted(images))
        pairs = IOU.pairs(detections, objects, _MIN_IOU, get_backend("cpu", 1), limit)
        return select(pairs, slice(0)) if len(pairs.a) > limit else pairs

    @cached_property
    def best_ious(self) -> Floats:
        """Each object's highest IoU with a detection of its class, or 0 if that is at most 0.2."""
        return self.best_ious_with_labels(self.detections.labels, self.objects.labels)

    def best_ious_with_labels(self, detected: Indices, true: Indices) -> Floats:
        """Each object's highest IoU, if the detections and the objects had these classes."""
        return self._best(self.pairs.iou * (detected[self.pairs.a] == true[self.pairs.b]))

    @property
    def best_ious_of_any_class(self) -> Floats:
        return self._best(self.pairs.iou)

    @property
    def matches(self) -> tuple[Indices, Indices]:
        """The best detection of each matched object, and those objects."""
        rows, columns, overlaps = self.pairs
        is_best = (overlaps > MATCH_IOU) & (overlaps == self.best_ious[columns])
        return rows[is_best], columns[is_best]

    def _best(self, overlaps: Floats) -> Floats:
        best = np.zeros(len(self.objects.rows), overlaps.dtype)
        np.maximum.at(best, self.pairs.b, overlaps)
        return best


def count_matches(best_ious: Floats, threshold: float = MATCH_IOU) -> int:
    return int(np.count_nonzero(best_ious > threshold))


def choose_images(inputs: Inputs, size: int) -> tuple[Indices, Indices, Floats]:
    """The images of a sample, with the number and the fraction of objects to take from each."""
    truth, count = inputs.truth, len(inputs.truth.images.table)
    objects = np.bincount(truth.images.codes[~truth.difficult], minlength=count)
    has_detections = np.zeros(count, bool)
    has_detections[inputs.detections.images.codes] = True
    order = _shuffled_order(count)
    images = order[(has_detections & (objects > 0))[order]]
    taken = np.minimum(objects[images], size // min(len(images) or 1, _MIN_IMAGES))
    is_chosen = np.cumsum(taken) - taken < size
    return images[is_chosen], taken[is_chosen], (taken / objects[images])[is_chosen]


def _nearest_to_origin(
    table: Detections, rows: Indices, image_numbers: Indices, fractions: Floats
) -> Indices:
    """The given fraction of each image's rows, taking the boxes nearest to the origin.

    No convention error changes this selection much, not even a scale or a swap of x and y.
    """
    if fractions.min(initial=1) >= 1:
        return rows
    distances = table.geometry.measure(lambda b: np.maximum(b.numbers[:, 0], b.numbers[:, 1]))
    images, order = image_numbers[table.images.codes[rows]], argsort_descending(-distances[rows])
    limits = fractions * np.bincount(images, minlength=len(fractions))
    return rows[order[_first_of_each(images[order], limits)]]


def _shuffled_order(count: int) -> Indices:
    """Shuffle by the golden ratio. Importing `numpy.random` would cost more than all the trials."""
    steps = np.arange(count) * 0.6180339887498949
    return argsort_descending(steps - np.floor(steps))


def _first_of_each(codes: Indices, limits: Indices | Floats) -> Indices:
    """The first `limits[code]` positions of each code, sorted by code."""
    order = argsort_codes(codes)
    return order[places_in_runs(run_starts(codes[order])) < limits[codes[order]]]
