"""A small part of an evaluation's boxes, on which a change can be tried cheaply."""

from functools import cached_property
from typing import Self

import numpy as np

from obbtool.backends import Pairs, get_backend
from obbtool.core.arrays import Floats, Indices
from obbtool.core.boxes import Boxes
from obbtool.core.detections import Detections
from obbtool.core.images import Size
from obbtool.core.values import Value
from obbtool.evaluation.inputs import Inputs
from obbtool.ops.measures import IOU, BoxGroups, comparable
from obbtool.ops.ordering import argsort_codes, argsort_descending, places_in_runs, run_starts
from obbtool.ops.pairs import select

SMALL, LARGE = 128, 512
"""The objects in the sample that every slip is tried on, and in the one that judges the few."""
HIT = 0.5
_LEAST_IOU = 0.2
_LEAST_IMAGES = 8
_DETECTIONS_AN_OBJECT = 2
_PAIRS_A_BOX = 16


class Side(Value, frozen=True, eq=False):
    """Some of a table's rows, sorted by image. The sample numbers its images from 0."""

    rows: Indices
    boxes: Boxes
    images: Indices
    labels: Indices


class Sample(Value, frozen=True, eq=False, dict=True):
    """Objects and detections of the same few images. An image's best detections come first."""

    objects: Side
    found: Side
    sizes: list[Size | None]
    """Each image's, if the ground truth knows it."""

    @classmethod
    def of(cls, inputs: Inputs, size: int) -> Self:
        """About `size` objects, and the best detections near them. Verdicts play no part."""
        truth, detections = inputs.truth, inputs.detections
        images, taken, shares = chosen_images(inputs, size)
        places = np.full(len(truth.images.table), -1)
        places[images] = np.arange(len(images))

        def side(table: Detections, rows: Indices, most: Indices) -> Side:
            rows = rows[_first_of_each(places[table.images.codes[rows]], most)]
            own, labels = places[table.images.codes[rows]], table.labels.codes[rows]
            return Side(rows, table.geometry[rows].uniform().flat(), own, labels)

        objects, found = (
            np.flatnonzero((places >= 0)[table.images.codes]) for table in (truth, detections)
        )
        objects = _nearest(truth, objects[~truth.difficult[objects]], places, shares)
        # With a margin, since false positives need not lie where the objects do.
        found = _nearest(detections, found, places, 1.5 * shares)
        found = found[_shuffling(len(found))]
        if detections.scores is not None:
            found = found[argsort_descending(detections.scores[found])]
        return cls(
            side(truth, objects, taken),
            side(detections, found, _DETECTIONS_AN_OBJECT * taken + 1),
            [truth.image_table.sizes.get(truth.images.table[code]) for code in images.tolist()],
        )

    def with_found(self, boxes: Boxes) -> Self:
        return self.replace(found=self.found.replace(boxes=boxes))

    def with_objects(self, boxes: Boxes) -> Self:
        return self.replace(objects=self.objects.replace(boxes=boxes))

    @property
    def possible_hits(self) -> int:
        sides = self.objects, self.found
        counts = (np.bincount(side.images, minlength=len(self.sizes)) for side in sides)
        return int(np.minimum(*counts).sum())

    @cached_property
    def pairs(self) -> Pairs:
        """The detections (`a`) and objects (`b`) that overlap, of any class. In a heap, none do."""
        a, b = comparable(self.found.boxes, self.objects.boxes)
        images, limit = np.arange(len(self.sizes) + 1), _PAIRS_A_BOX * (len(a) + len(b))
        found = BoxGroups(a, self.found.images.searchsorted(images))
        objects = BoxGroups(b, self.objects.images.searchsorted(images))
        pairs = IOU.pairs(found, objects, _LEAST_IOU, get_backend("cpu", 1), limit)
        return select(pairs, slice(0)) if len(pairs.a) > limit else pairs

    @cached_property
    def fits(self) -> Floats:
        """Each object's highest IoU with a detection of its class. A slight one counts as 0."""
        return self.fits_under(self.found.labels, self.objects.labels)

    def fits_under(self, found: Indices, wanted: Indices) -> Floats:
        """The same, had the detections and the objects these classes."""
        return self._best(self.pairs.iou * (found[self.pairs.a] == wanted[self.pairs.b]))

    @property
    def fits_of_any_class(self) -> Floats:
        return self._best(self.pairs.iou)

    @property
    def matches(self) -> tuple[Indices, Indices]:
        """Each object that is hit, after the detection that fits it best."""
        rows, columns, overlaps = self.pairs
        is_best = (overlaps > HIT) & (overlaps == self.fits[columns])
        return rows[is_best], columns[is_best]

    def _best(self, overlaps: Floats) -> Floats:
        best = np.zeros(len(self.objects.rows), overlaps.dtype)
        np.maximum.at(best, self.pairs.b, overlaps)
        return best


def chosen_images(inputs: Inputs, size: int) -> tuple[Indices, Indices, Floats]:
    """The images of a sample, and the number and the share of each one's objects that it takes."""
    truth, count = inputs.truth, len(inputs.truth.images.table)
    objects = np.bincount(truth.images.codes[~truth.difficult], minlength=count)
    is_searched = np.zeros(count, bool)
    is_searched[inputs.detections.images.codes] = True
    order = _shuffling(count)
    images = order[(is_searched & (objects > 0))[order]]
    taken = np.minimum(objects[images], size // min(len(images) or 1, _LEAST_IMAGES))
    is_chosen = np.cumsum(taken) - taken < size
    return images[is_chosen], taken[is_chosen], (taken / objects[images])[is_chosen]


def _nearest(table: Detections, rows: Indices, places: Indices, shares: Floats) -> Indices:
    """That share of each image's rows, from the origin outward.

    No slip changes much which those are, not even a scale or a swap of the axes.
    """
    if shares.min(initial=1) >= 1:
        return rows
    reaches = table.geometry.measure(lambda own: np.maximum(own.numbers[:, 0], own.numbers[:, 1]))
    images, order = places[table.images.codes[rows]], argsort_descending(-reaches[rows])
    most = shares * np.bincount(images, minlength=len(shares))
    return rows[order[_first_of_each(images[order], most)]]


def _shuffling(count: int) -> Indices:
    """By the golden ratio, since importing `numpy.random` would cost more than all the trials."""
    steps = np.arange(count) * 0.6180339887498949
    return argsort_descending(steps - np.floor(steps))


def _first_of_each(codes: Indices, most: Indices | Floats) -> Indices:
    """The first `most[code]` positions of each code, sorted by code."""
    order = argsort_codes(codes)
    return order[places_in_runs(run_starts(codes[order])) < most[codes[order]]]
