"""The input, the settings and the result of multiclass NMS, in Paddle's layouts."""

from __future__ import annotations

from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from obbtool.backends.host import validate_boxes
from obbtool.core.arrays import (
    Array,
    Floats,
    Indices,
    as_array,
    dtype_name,
    namespace,
    to_compute_type,
    to_numpy,
)
from obbtool.core.boxes import Boxes, BoxKind
from obbtool.core.conventions import convert_angles
from obbtool.core.errors import ObbError, quote
from obbtool.core.validation import flatten_corners, has_corner_axis
from obbtool.ops.measures import scoring_above
from obbtool.ops.nms.engine import NmsRules, pixel_inclusive_boxes
from obbtool.ops.nms.methods import HARD

_LAYOUTS = "boxes [B, M, size] with scores [B, C, M], or boxes [M, C, size] with scores [M, C]"
_MAX_FLOAT16_LABELS = 2049
"""float16 holds every whole number from 0 to 2,048."""


class Kept(NamedTuple):
    """The detections that `multiclass_nms` keeps."""

    rows: Array
    """The label, score and box of each detection, by image and then by class."""
    index: Array
    """[K, 1]: the index of each box in the flattened input."""
    counts: Array
    """How many detections each image has."""


class MulticlassRules(NamedTuple):
    """The settings of `multiclass_nms`, checked."""

    score_threshold: float
    nms_top_k: int
    keep_top_k: int
    nms_threshold: float
    normalized: bool
    nms_eta: float
    background_label: int
    padded: bool
    angle: str | None = None

    def for_one_class(self) -> NmsRules:
        return NmsRules(self.nms_threshold, HARD, nms_top_k=self.nms_top_k, eta=self.nms_eta)

    def shapes_of(self, boxes: Boxes) -> Boxes:
        """The boxes as NMS compares them. The result's rows keep the caller's numbers."""
        shapes = boxes if self.normalized else pixel_inclusive_boxes(boxes)
        return shapes.with_numbers(convert_angles(shapes.numbers, self.angle, None))

    def max_per_image(self, sizes: Indices) -> int:
        """How many detections each image may keep, or -1 for no limit."""
        return int(sizes.max(initial=0)) if self.padded and self.keep_top_k < 0 else self.keep_top_k


class _Candidates(NamedTuple):
    """Pairs of a box and a class. Within an image, they are sorted by class and then by box."""

    images: Indices
    labels: Indices
    index: Indices  # type: ignore[assignment]
    scores: Floats


class ScoredBoxes(NamedTuple):
    """A batch in which every box has a score for every class."""

    boxes: Array
    """[B, M, size] if all classes use the same boxes, or else [M, C, size]."""
    scores: Array
    """[B, C, M], or [M, C]."""
    sizes: Indices
    """The number of boxes, or of rows, in each image."""
    kind: BoxKind

    @classmethod
    def of(
        cls,
        boxes: Floats,
        scores: Floats,
        rois_num: ArrayLike | None,
        given_kind: BoxKind | None = None,
    ) -> Self:
        """Check the shapes. For a single image, [M, size] and [C, M] may leave out the B."""
        shapes = f"boxes of shape {list(boxes.shape)} and scores of shape {list(scores.shape)}"
        boxes, kind = flatten_corners(boxes)
        kind = kind or given_kind
        if boxes.ndim == 2 and scores.ndim == 2:
            boxes, scores = boxes[None], scores[None]
        expected = scores.shape[::2] if scores.ndim == 3 else scores.shape
        if boxes.ndim != 3 or boxes.shape[:2] != expected or kind is None:
            swapped = scores.ndim == 3 and expected != boxes.shape[:2] == scores.shape[:2]
            hint = " Swap the last two axes of the scores." if swapped else ""
            raise ObbError(
                f"{shapes} do not fit together. Give {_LAYOUTS}. B is the number of images, M of "
                "boxes and C of classes, and size is 4, 5, or twice the number of a polygon's "
                f"corners.{hint}"
            )
        if scores.ndim == 2:
            return cls(boxes, scores, _roi_counts(rois_num, len(boxes)), kind)
        if rois_num is not None:
            raise ObbError(f"rois_num needs scores of shape [M, C], but the input has {shapes}.")
        return cls(boxes, scores, np.full(len(boxes), boxes.shape[1]), kind)

    @property
    def is_shared(self) -> bool:
        """Whether all classes use the same boxes."""
        return len(self.scores.shape) == 3

    @property
    def classes(self) -> int:
        return int(self.scores.shape[1])

    @property
    def flat_boxes(self) -> Boxes:
        return Boxes(self.boxes.reshape(-1, self.boxes.shape[2]), self.kind)

    def check_boxes(self) -> None:
        validate_boxes(self.flat_boxes, "boxes", self.boxes.shape[:2])

    def check_scores(self) -> None:
        if (infinite := namespace(self.scores).isinf(self.scores)).any():
            position = np.argwhere(to_numpy(infinite))[0].tolist()
            raise ObbError(
                f"scores{position} is {float(self.scores[tuple(position)])}, but must be finite. "
                "To skip a box, give it a score of NaN."
            )

    def candidates(self, threshold: float | None, background: int = -1) -> _Candidates:
        """The pairs of a box and a class that score above the threshold. Not for tensors."""
        self.check_scores()
        is_candidate = scoring_above(self.scores, -np.inf if threshold is None else threshold)
        if 0 <= background < self.classes:
            is_candidate[:, background] = False
        if self.is_shared:
            images, labels, boxes = np.unravel_index(
                np.flatnonzero(is_candidate), is_candidate.shape
            )
            index, scores = (
                images * is_candidate.shape[2] + boxes,
                self.scores[images, labels, boxes],
            )
        else:
            labels, rois = np.nonzero(is_candidate.T)
            images = np.repeat(np.arange(len(self.sizes)), self.sizes)[rois]
            index, scores = rois * self.classes + labels, self.scores[rois, labels]
        return _Candidates(images, labels, index, scores)


def result_dtype(boxes: Array, scores: Array) -> str:
    """The dtype of the result's rows. It is float16 only if that can hold every label."""
    if dtype_name(boxes) == dtype_name(scores) == "float16":
        classes = scores.shape[0 if boxes.ndim == 2 + has_corner_axis(boxes) else 1]
        return "float16" if classes <= _MAX_FLOAT16_LABELS else "float32"
    computed = {dtype_name(to_compute_type(array[:0])) for array in (boxes, scores)}
    return "float64" if "float64" in computed else "float32"


def _roi_counts(rois_num: ArrayLike | None, total: int) -> Indices:
    counts = to_numpy(as_array([total] if rois_num is None else rois_num, "rois_num")).ravel()
    if (counts < 0).any() or (counts != np.floor(counts)).any() or counts.sum() != total:
        raise ObbError(
            f"rois_num is {quote(counts.tolist())}, but must be counts that add up to the "
            f"{total:,} rows of boxes."
        )
    return counts.astype(np.int64)
