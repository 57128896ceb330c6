"""A small part of an evaluation's boxes, on which a change can be tried cheaply."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from obbtool.arrays import Floats, Indices
from obbtool.backends import Pairs, get_backend
from obbtool.boxes.column import BoxColumn
from obbtool.boxes.kinds import Boxes
from obbtool.detections import Detections
from obbtool.image_table import ImageTable
from obbtool.names import Names
from obbtool.ops.ordering import argsort_codes, argsort_descending, places_in_runs, run_starts
from obbtool.ops.overlap.measures import IOU, BoxGroups, comparable
from obbtool.ops.overlap.pairs import select

_DETECTIONS_AN_OBJECT = 3
_PAIRS_A_BOX = 16
_LEAST_IMAGES = 4
_LEAST_IOU = 0.2


class Sample(NamedTuple):
    """Objects and detections of the same few images. Both are sorted by image."""

    objects: Detections
    found: Detections

    @classmethod
    def of(cls, truth: Detections, detections: Detections, size: int) -> "Sample":
        """About `size` objects, and the best detections near them. Verdicts play no part.

        Of a crowded image, each side gives the same share of its boxes, from the origin outward.
        No slip changes much which those are, not even a scale or a swap of the axes.
        """
        names, rows = truth.images.table, np.flatnonzero(~truth.difficult)
        counts = np.bincount(truth.images.codes[rows], minlength=len(names))
        searched = np.bincount(detections.images.codes, minlength=len(names)) > 0
        images = _shuffled(np.flatnonzero(searched & (counts > 0)))
        taken = np.minimum(counts[images], size // min(len(images) or 1, _LEAST_IMAGES))
        chosen = np.cumsum(taken) - taken < size
        images, taken = images[chosen], taken[chosen]
        places = np.full(len(names), -1)
        places[images] = np.arange(len(images))
        is_chosen, shares = places >= 0, taken / counts[images]

        def nearest(table: Detections, rows: Indices) -> Indices:
            if shares.min(initial=1) == 1:
                return rows
            own, numbers = places[table.images.codes[rows]], table.shapes.numbers
            reach = np.maximum(numbers[rows, 0], numbers[rows, 1])
            order = argsort_descending(-reach)
            most = shares * np.bincount(own, minlength=len(images))
            return rows[order[_first_of_each(own[order], most)]]

        def part(table: Detections, rows: Indices, most: Indices) -> Detections:
            rows = rows[_first_of_each(places[table.images.codes[rows]], most)]
            boxes, is_varied = table.geometry[rows].compacted(), len(table.geometry.parts) > 2
            return replace(
                table[rows],
                geometry=BoxColumn(boxes.uniform()) if is_varied else boxes,
                images=Names(places[table.images.codes[rows]], own_names),
                image_table=ImageTable(sizes=truth.image_table.sizes),
            )

        own_names = tuple(names[code] for code in images.tolist())
        objects = nearest(truth, rows[is_chosen[truth.images.codes[rows]]])
        found = _shuffled(nearest(detections, np.flatnonzero(is_chosen[detections.images.codes])))
        if detections.scores is not None:
            found = found[argsort_descending(detections.scores[found])]
        return cls(
            part(truth, objects, taken), part(detections, found, _DETECTIONS_AN_OBJECT * taken)
        )

    @property
    def possible_hits(self) -> int:
        count = len(self.objects.images.table)
        each = (np.bincount(side.images.codes, minlength=count) for side in self)
        return int(np.minimum(*each).sum())

    def pairs(self, any_class: bool = False) -> Pairs:
        """The detections (`a`) and objects (`b`) that overlap. None do in a heap of boxes."""
        images = np.arange(len(self.objects.images.table) + 1)

        def groups(boxes: Boxes, side: Detections) -> BoxGroups:
            return BoxGroups(boxes, side.images.codes.searchsorted(images))

        a, b = comparable(self.found.shapes, self.objects.shapes)
        limit, backend = _PAIRS_A_BOX * (len(a) + len(b)), get_backend("cpu", 1)
        pairs = IOU.pairs(
            groups(a, self.found), groups(b, self.objects), _LEAST_IOU, backend, limit
        )
        if len(pairs.a) > limit:
            return select(pairs, slice(0))
        if any_class:
            return pairs
        return select(pairs, self.found.labels.codes[pairs.a] == self.objects.labels.codes[pairs.b])

    def best_overlaps(self, any_class: bool = False) -> Floats:
        """Each object's highest IoU with a detection. A slight one counts as 0."""
        pairs = self.pairs(any_class)
        best = np.zeros(len(self.objects), pairs.iou.dtype)
        np.maximum.at(best, pairs.b, pairs.iou)
        return best


def _shuffled(numbers: Indices) -> Indices:
    """By the golden ratio, since importing `numpy.random` would cost more than all the trials."""
    return numbers[argsort_descending(numbers * 0.6180339887498949 % 1)]


def _first_of_each(codes: Indices, most: Indices | Floats) -> Indices:
    """The first `most[code]` positions of each code, sorted by code."""
    order = argsort_codes(codes)
    return order[places_in_runs(run_starts(codes[order])) < most[codes[order]]]
