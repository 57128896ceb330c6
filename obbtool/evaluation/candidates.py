"""The boxes as a protocol sees them, and the pairs of a detection and an object that overlap."""

from collections.abc import Callable, Iterator
from copy import copy
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from obbtool.backends import Backend, Pairs
from obbtool.core.arrays import Flags, Indices
from obbtool.core.boxes import RBOX, Boxes
from obbtool.core.detections import Detections
from obbtool.evaluation.inputs import Inputs
from obbtool.ops.measures import IOU, Measure
from obbtool.ops.ordering import argsort_codes, argsort_descending, first_k_by_code
from obbtool.ops.pairs import CodedBoxes, best_pairs, in_order_of_a, joined, pairs_in_chunks, select


class Similarity(NamedTuple):
    """How a detection is compared with an object."""

    measure: Measure = IOU
    rectangles: str | None = None
    """If boxes first become their minimum-area rectangles, the precision of those."""
    boxes_of: Callable[[Detections], Boxes] | None = None
    """For a table that has other boxes beside its own."""

    def shapes(self, table: Detections) -> Boxes:
        boxes = self.boxes_of(table) if self.boxes_of else table.shapes
        if self.rectangles is None:
            return boxes
        if boxes.kind.is_rectangle and (self.rectangles == "float64" or boxes.kind is not RBOX):
            return boxes.astype(np.float64)
        # Only the sides are narrowed: a centre would lose more, the further its scene lies from 0.
        rboxes = boxes.rectangles().copy()
        with np.errstate(over="ignore"):
            rboxes[:, 2:4] = rboxes[:, 2:4].astype(self.rectangles)
        return Boxes(rboxes, RBOX)

    def precision(self, *sides: Boxes) -> np.dtype[Any]:
        """The type in which an overlap is compared with a threshold."""
        return np.result_type(*([self.rectangles] if self.rectangles else (s.dtype for s in sides)))


class Candidates:
    """What the stages of a protocol work on. Detections are numbered by descending score here.

    The ignore rules set the flags, before any matching.
    """

    def __init__(self, inputs: Inputs, similarity: Similarity, backend: Backend) -> None:
        truth, detections, count = inputs.truth, inputs.detections, len(inputs.detections)
        self.inputs, self.similarity, self.backend = inputs, similarity, backend
        self.ranking = _ranking(inputs)
        self._rank = np.empty_like(self.ranking)
        self._rank[self.ranking] = np.arange(count)
        self.found, self.objects = (
            CodedBoxes(similarity.shapes(side), side.labels.within(side.images.codes))
            for side in (detections, truth)
        )
        self.object_labels = truth.labels.codes
        """The class that each object stands for."""
        self.ignored_objects = np.zeros(len(truth), bool)
        """These need not be found, and a detection that matches one is ignored too."""
        self.removed_objects = np.zeros(len(truth), bool)
        """The ignored objects that no detection can match."""
        self.ignored_detections = np.zeros(count, bool)
        self.capped_detections = np.zeros(count, bool)
        """The ignored detections that were too many."""
        self.small_detections = np.zeros(count, bool)
        """The ignored detections that were too small."""
        self.excused_detections = np.zeros(count, bool)
        """These are ignored if they match nothing."""
        self.in_regions = Pairs(np.empty(0, np.int64), np.empty(0, np.int64), np.empty(0))
        """Detections, each with the crowd or region that covers most of it, and that share.

        Where the share passes a threshold, the detection is excused there.
        """
        self.columns: dict[str, NDArray[Any]] = {}
        """What else the figures need to know of each detection."""

    @property
    def precision(self) -> np.dtype[Any]:
        return self.similarity.precision(self.found.boxes, self.objects.boxes)

    def copy(self) -> Self:
        """The same boxes, with flags that a further rule may change."""
        other = copy(self)
        for name, value in vars(self).items():
            if isinstance(value, np.ndarray) and value.dtype == bool:
                setattr(other, name, value.copy())
        return other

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

    def pairs_of_any_class(self, objects: Flags, measure: Measure, cutoff: float) -> Pairs:
        """The same within each image, as one chunk, and with the ignored detections too."""
        rows, inputs = np.flatnonzero(objects), self.inputs
        found = CodedBoxes(self.found.boxes, inputs.detections.images.codes)
        wanted = CodedBoxes(self.objects.boxes[rows], inputs.truth.images.codes[rows])
        a, b, overlaps = joined(pairs_in_chunks(found, wanted, measure.pairs, cutoff, self.backend))
        return in_order_of_a(Pairs(self._rank[a], rows[b], overlaps))

    def set_regions(self, shares: Pairs) -> None:
        """From all the shares of detections that lie within regions."""
        self.in_regions = select(
            shares, first_k_by_code(argsort_descending(shares.iou), shares.a, 1)
        )


def _ranking(inputs: Inputs) -> Indices:
    detections = inputs.detections
    if not inputs.scored:
        return np.arange(len(detections))
    if inputs.image_order is None:
        return argsort_descending(detections.required_scores())
    places = np.argsort(np.argsort(inputs.image_order, kind="stable"))
    by_image = argsort_codes(places[detections.images.codes])
    return by_image[argsort_descending(detections.required_scores()[by_image])]
