"""What multiclass NMS takes and gives, in Paddle's layouts."""

from __future__ import annotations

from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from obbtool.core.arrays import (
    Array,
    Floats,
    Indices,
    as_array,
    namespace,
    to_compute_type,
    to_numpy,
    type_name,
)
from obbtool.core.boxes import (
    Boxes,
    BoxKind,
    check_boxes,
    flat_corners,
    has_corner_axis,
    in_argument,
)
from obbtool.core.errors import ObbError, quoted, warn
from obbtool.ops.measures import scoring_above
from obbtool.ops.nms.engine import NmsRules
from obbtool.ops.nms.methods import HARD

_LAYOUTS = "boxes [B, M, size] with scores [B, C, M], or boxes [M, C, size] with scores [M, C]"
_MAX_FLOAT16_LABELS = 2049


class Kept(NamedTuple):
    """What `multiclass_nms` keeps."""

    rows: Array
    """The label, score and box of each, by image and then by class."""
    index: Array
    """[K, 1]: where each box lies among all those given."""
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

    def within_a_class(self) -> NmsRules:
        return NmsRules(self.nms_threshold, HARD, nms_top_k=self.nms_top_k, eta=self.nms_eta)

    def most_per_image(self, sizes: Indices) -> int:
        """-1 is no limit."""
        return int(sizes.max(initial=0)) if self.padded and self.keep_top_k < 0 else self.keep_top_k


class ClassScores(NamedTuple):
    """Pairs of a box and a class. Within an image, they are sorted by class and then by box."""

    images: Indices
    labels: Indices
    index: Indices  # type: ignore[assignment]
    scores: Floats


class ScoredBoxes(NamedTuple):
    """A batch in which every box has a score for every class."""

    boxes: Array
    """[B, M, size] if the classes share their boxes, or [M, C, size] if each has its own."""
    scores: Array
    """[B, C, M], or [M, C]."""
    sizes: Indices
    """How many of the M each image has."""
    kind: BoxKind

    @classmethod
    def of(
        cls, boxes: Floats, scores: Floats, rois_num: ArrayLike | None, named: BoxKind | None = None
    ) -> Self:
        """Check the shapes. One image whose classes share their boxes may come without B."""
        shapes = f"boxes of shape {list(boxes.shape)} and scores of shape {list(scores.shape)}"
        boxes, kind = flat_corners(boxes)
        kind = kind or named
        if boxes.ndim == 2 and scores.ndim == 2:
            boxes, scores = boxes[None], scores[None]
        each_box = scores.shape[::2] if scores.ndim == 3 else scores.shape
        if boxes.ndim != 3 or boxes.shape[:2] != each_box or kind is None:
            swapped = scores.ndim == 3 and each_box != boxes.shape[:2] == scores.shape[:2]
            hint = " Swap the last two axes of the scores." if swapped else ""
            raise ObbError(
                f"{shapes} do not fit. Give {_LAYOUTS}, where size is 4, 5, or twice a polygon's "
                f"corners.{hint}"
            )
        if scores.ndim == 2:
            return cls(boxes, scores, _roi_counts(rois_num, len(boxes)), kind)
        if rois_num is not None:
            raise ObbError(f"rois_num needs scores [M, C], but there are {shapes}.")
        return cls(boxes, scores, np.full(len(boxes), boxes.shape[1]), kind)

    @property
    def is_shared(self) -> bool:
        return len(self.scores.shape) == 3

    @property
    def classes(self) -> int:
        return int(self.scores.shape[1])

    @property
    def flat_boxes(self) -> Boxes:
        return Boxes(self.boxes.reshape(-1, self.boxes.shape[2]), self.kind)

    def check_boxes(self) -> None:
        check_boxes(self.flat_boxes, in_argument("boxes", self.boxes.shape[:2]))

    def check_scores(self) -> None:
        if (infinite := namespace(self.scores).isinf(self.scores)).any():
            place = np.argwhere(to_numpy(infinite))[0].tolist()
            raise ObbError(
                f"scores{place} is {float(self.scores[tuple(place)])}, but must be finite. NaN "
                "leaves a box out."
            )

    def candidates(self, threshold: float | None, background: int = -1) -> ClassScores:
        """The pairs that score above the threshold, which NaN never does. For NumPy alone."""
        self.check_scores()
        wanted = scoring_above(self.scores, -np.inf if threshold is None else threshold)
        if 0 <= background < self.classes:
            wanted[:, background] = False
        if self.is_shared:
            images, labels, boxes = np.unravel_index(np.flatnonzero(wanted), wanted.shape)
            index, scores = images * wanted.shape[2] + boxes, self.scores[images, labels, boxes]
        else:
            labels, rois = np.nonzero(wanted.T)
            images = np.repeat(np.arange(len(self.sizes)), self.sizes)[rois]
            index, scores = rois * self.classes + labels, self.scores[rois, labels]
        return ClassScores(images, labels, index, scores)


def result_type(boxes: Array, scores: Array) -> str:
    """That of the rows, for the arrays as given. float16 must be able to hold every label."""
    if type_name(boxes) == type_name(scores) == "float16":
        classes = scores.shape[0 if boxes.ndim == 2 + has_corner_axis(boxes) else 1]
        return "float16" if classes <= _MAX_FLOAT16_LABELS else "float32"
    computed = {type_name(to_compute_type(array[:0])) for array in (boxes, scores)}
    return "float64" if "float64" in computed else "float32"


def warn_of_cut_padding(most: int) -> None:
    warn(f"padded output holds {most:,} rows per image, but more survived. Give keep_top_k.")


def _roi_counts(rois_num: ArrayLike | None, total: int) -> Indices:
    counts = to_numpy(as_array([total] if rois_num is None else rois_num, "rois_num")).ravel()
    if (counts < 0).any() or (counts != np.floor(counts)).any() or counts.sum() != total:
        raise ObbError(
            f"rois_num is {quoted(counts.tolist())}, but must be counts that add up to the "
            f"{total:,} rows of boxes."
        )
    return counts.astype(np.int64)
