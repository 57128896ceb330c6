"""The boxes as a protocol sees them, and the pairs of a detection and an object that overlap."""

from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from obbtool.arrays import Flags
from obbtool.backends import Backend, Pairs
from obbtool.boxes.kinds import RBOX, Boxes
from obbtool.detections import Detections
from obbtool.evaluation.inputs import Inputs
from obbtool.ops.ordering import argsort_descending
from obbtool.ops.overlap.best_pairs import best_pairs
from obbtool.ops.overlap.measures import IOU, Measure
from obbtool.ops.overlap.pairs import CodedBoxes, in_order_of_a, pairs_in_chunks


class Similarity(NamedTuple):
    """How a detection is compared with an object."""

    measure: Measure = IOU
    rectangles: str | None = None
    """If boxes first become their minimum-area rectangles, the precision of those."""

    def shapes(self, table: Detections) -> Boxes:
        boxes = table.shapes
        if self.rectangles is None:
            return boxes
        fitted = boxes if boxes.kind.is_rectangle else Boxes(boxes.rectangles(), RBOX)
        return fitted.astype(self.rectangles)


class Candidates:
    """What the stages of a protocol work on. Detections are numbered by descending score here.

    The ignore rules set the flags, before any matching.
    """

    def __init__(self, inputs: Inputs, similarity: Similarity, backend: Backend) -> None:
        truth, detections, count = inputs.truth, inputs.detections, len(inputs.detections)
        self.inputs, self.backend = inputs, backend
        self.ranking = (
            argsort_descending(detections.required_scores()) if inputs.scored else np.arange(count)
        )
        self._rank = np.empty_like(self.ranking)
        self._rank[self.ranking] = np.arange(count)
        self.found, self.objects = (
            CodedBoxes(similarity.shapes(side), side.labels.within(side.images.codes))
            for side in (detections, truth)
        )
        self.ignored_objects = np.zeros(len(truth), bool)
        """These need not be found, and a detection that matches one is ignored too."""
        self.removed_objects = np.zeros(len(truth), bool)
        """The ignored objects that no detection can match."""
        self.ignored_detections = np.zeros(count, bool)
        self.capped_detections = np.zeros(count, bool)
        """The ignored detections that were too many."""

    @property
    def precision(self) -> np.dtype[Any]:
        return np.result_type(self.found.boxes.dtype, self.objects.boxes.dtype)

    def pairs(
        self, objects: Flags, measure: Measure, cutoff: float, only_best: bool
    ) -> Iterator[Pairs]:
        """The pairs above the cutoff, in chunks of whole images and classes, in order of `a`.

        With `only_best`, any but a detection's best pair may be missing.
        """
        rows, found = np.flatnonzero(objects), self.found
        if self.ignored_detections.any():  # In a group without objects, they meet nothing.
            nowhere = self.objects.codes.max(initial=0) + 1
            found = found._replace(
                codes=np.where(self.ignored_detections[self._rank], nowhere, found.codes)
            )
        wanted = CodedBoxes(self.objects.boxes[rows], self.objects.codes[rows])
        find = partial(best_pairs, measure) if only_best else measure.pairs
        for chunk in pairs_in_chunks(found, wanted, find, cutoff, self.backend):
            yield in_order_of_a(Pairs(self._rank[chunk.a], rows[chunk.b], chunk.iou))
