"""The boxes as a protocol sees them, and the pairs of a detection and an object that overlap."""

from collections.abc import Callable, Iterator
from copy import copy
from functools import partial
from typing import Any, NamedTuple, Self, TypeVar, cast

import numpy as np
from numpy.typing import NDArray

from obbtool.backends import Backend, Pairs
from obbtool.backends.host import argsort_descending
from obbtool.core.arrays import Indices, Mask
from obbtool.core.boxes import RBOX, Boxes
from obbtool.core.detections import Detections
from obbtool.evaluation.inputs import Inputs
from obbtool.ops.measures import IOU, Measure
from obbtool.ops.ordering import argsort_codes, first_k_by_code
from obbtool.ops.pairs import (
    CodedBoxes,
    best_pairs,
    concatenate_pairs,
    in_order_of_a,
    pairs_in_chunks,
    select,
)

_Value = TypeVar("_Value")
ALWAYS_IGNORED = "always ignored"
"""A format column that is 1 for each object that the caller has ruled out under any protocol."""


class Similarity(NamedTuple):
    """How a detection is compared with an object."""

    measure: Measure = IOU
    rectangles: str | None = None
    """If boxes are first replaced by their minimum-area rectangles, the dtype of their sides."""
    boxes_of: Callable[[Detections], Boxes] | None = None
    """Picks the boxes to compare, if a table has several kinds, as KITTI's have 2D and 3D."""

    def shapes(self, table: Detections) -> Boxes:
        """The boxes of a table, as they are compared."""
        boxes = self.boxes_of(table) if self.boxes_of else table.shapes
        if self.rectangles is None:
            return boxes
        if boxes.kind.is_rectangle and (self.rectangles == "float64" or boxes.kind is not RBOX):
            return boxes.astype(np.float64)
        # Only the sides are rounded. A centre far from 0, as in UTM, would lose too much.
        rboxes = boxes.rectangles().copy()
        with np.errstate(over="ignore"):
            rboxes[:, 2:4] = rboxes[:, 2:4].astype(self.rectangles)
        return Boxes(rboxes, RBOX)

    def precision(self, *sides: Boxes) -> np.dtype[Any]:
        """The type in which an overlap is compared with a threshold."""
        return np.result_type(*([self.rectangles] if self.rectangles else (s.dtype for s in sides)))


class Candidates:
    """The boxes that a protocol's stages work on, with flags for those that do not count.

    The ignore rules set the flags before any matching. The flags and pairs number the detections by
    descending score. `detections` holds the boxes in input order, and `ranking` sorts them.
    """

    def __init__(self, inputs: Inputs, similarity: Similarity, backend: Backend) -> None:
        truth, detections, count = inputs.truth, inputs.detections, len(inputs.detections)
        self.inputs, self.similarity, self.backend = inputs, similarity, backend
        self.ranking = _rank_by_score(inputs)
        self._rank = np.empty(count, np.uint32)
        self._rank[self.ranking] = np.arange(count, dtype=np.uint32)
        self.detections, self.objects = (
            CodedBoxes(similarity.shapes(side), side.labels.subdivide(side.images.codes))
            for side in (detections, truth)
        )
        self.object_labels = truth.labels.codes
        """The class of detection that each object can match."""
        always_ignored = truth.format_columns.get(ALWAYS_IGNORED, np.zeros(len(truth)))
        self.ignored_objects: Mask = always_ignored == 1
        """These need not be found, and a detection that matches one is ignored too."""
        self.removed_objects = np.zeros(len(truth), bool)
        """The ignored objects that no detection can match."""
        self.ignored_detections = np.zeros(count, bool)
        self.capped_detections = np.zeros(count, bool)
        """The detections that are ignored because of the limit for each image and class."""
        self.small_detections = np.zeros(count, bool)
        """The detections that are ignored because they are too small."""
        self.ignored_if_unmatched = np.zeros(count, bool)
        """The detections that are ignored, rather than false positives, if they match nothing."""
        self.in_regions = Pairs(np.empty(0, np.int64), np.empty(0, np.int64), np.empty(0))
        """Pairs each detection with the crowd or don't-care region that covers most of it, if any.

        `iou` is the fraction covered. Above the threshold, an unmatched detection is ignored.
        """
        self.columns: dict[str, NDArray[Any]] = {}
        """Other values that the metrics need for each detection."""
        self._computed: dict[object, Any] = {}

    def computed(self, function: Callable[["Candidates"], _Value]) -> _Value:
        """Call a function of the boxes only once, for these candidates and all their copies."""
        if function not in self._computed:
            self._computed[function] = function(self)
        return cast(_Value, self._computed[function])

    @property
    def precision(self) -> np.dtype[Any]:
        return self.similarity.precision(self.detections.boxes, self.objects.boxes)

    def copy(self) -> Self:
        """A copy that shares the boxes, and has separate flags for another rule to change."""
        other = copy(self)
        for name, value in vars(self).items():
            if isinstance(value, np.ndarray) and value.dtype == bool:
                setattr(other, name, value.copy())
        return other

    def pairs(
        self, objects: Mask, measure: Measure, cutoff: float, only_best: bool
    ) -> Iterator[Pairs]:
        """The pairs of a detection (`a`) and a selected object (`b`) of the same image and class.

        Only overlaps above the cutoff are returned. Each chunk holds whole images and classes, and
        is sorted by `a`. With `only_best`, all but a detection's best pair may be left out.
        """
        rows, detections = np.flatnonzero(objects), self.detections
        if self.ignored_detections.any():
            # Move the ignored detections to a group without objects, so that they get no pairs.
            empty_group = self.objects.codes.max(initial=0) + 1
            codes = np.where(self.ignored_detections[self._rank], empty_group, detections.codes)
            detections = detections._replace(codes=codes)
        selected = CodedBoxes(self.objects.boxes[rows], self.objects.codes[rows])
        find = partial(best_pairs, measure) if only_best else measure.pairs
        for chunk in pairs_in_chunks(detections, selected, find, cutoff, self.backend):
            yield in_order_of_a(
                Pairs(self._rank[chunk.a].astype(np.int64), rows[chunk.b], chunk.iou)
            )

    def pairs_of_any_class(self, objects: Mask, measure: Measure, cutoff: float) -> Pairs:
        """The pairs of any detection, even an ignored one, and a selected object of its image."""
        rows, inputs = np.flatnonzero(objects), self.inputs
        detections = CodedBoxes(self.detections.boxes, inputs.detections.images.codes)
        selected = CodedBoxes(self.objects.boxes[rows], inputs.truth.images.codes[rows])
        chunks = pairs_in_chunks(detections, selected, measure.pairs, cutoff, self.backend)
        a, b, overlaps = concatenate_pairs(chunks)
        return in_order_of_a(Pairs(self._rank[a].astype(np.int64), rows[b], overlaps))

    def set_regions(self, pairs: Pairs) -> None:
        """Set `in_regions`, from all the pairs of a detection and a region that overlaps it."""
        self.in_regions = select(pairs, first_k_by_code(argsort_descending(pairs.iou), pairs.a, 1))


def _rank_by_score(inputs: Inputs) -> Indices:
    """The rows of the detections by descending score. Without scores, in input order."""
    detections = inputs.detections
    if not inputs.scored:
        return np.arange(len(detections))
    if inputs.image_order is None:
        return argsort_descending(detections.required_scores())
    image_ranks = np.argsort(np.argsort(inputs.image_order, kind="stable"))
    by_image = argsort_codes(image_ranks[detections.images.codes])
    return by_image[argsort_descending(detections.required_scores()[by_image])]
