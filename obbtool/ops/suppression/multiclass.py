"""NMS over a score for every box and class, with Paddle's parameters and layouts."""

from __future__ import annotations

import math
from numbers import Integral
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from obbtool.arguments import as_not_negative, as_number, as_threshold
from obbtool.arrays import (
    Array,
    Floats,
    Indices,
    as_array,
    first_tensor,
    to_compute_type,
    to_device_of,
    to_numpy,
    type_name,
)
from obbtool.backends import Backend, backend_for
from obbtool.boxes.checking import check_boxes, flat_corners
from obbtool.boxes.kinds import Boxes, BoxKind
from obbtool.errors import ObbError, quoted, warn
from obbtool.memory import fits_in_memory
from obbtool.ops.ordering import first_k_by_code, places_in_runs
from obbtool.ops.suppression.engine import pixel_inclusive_boxes, run_nms
from obbtool.ops.suppression.methods import HARD
from obbtool.ops.suppression.rules import NmsRules
from obbtool.ops.thresholds import scoring_above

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


class ClassScores(NamedTuple):
    """Pairs of a box and a class. Within an image, they are sorted by class and then by box."""

    images: Indices
    labels: Indices
    index: Indices  # type: ignore[assignment]
    scores: Floats


class ScoredBoxes(NamedTuple):
    """A batch in which every box has a score for every class."""

    boxes: Floats
    """[B, M, size] if the classes share their boxes, or [M, C, size] if each has its own."""
    scores: Floats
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
        return self.scores.ndim == 3

    @property
    def classes(self) -> int:
        return int(self.scores.shape[1])

    @property
    def flat_boxes(self) -> Boxes:
        return Boxes(self.boxes.reshape(-1, self.boxes.shape[2]), self.kind)

    def candidates(self, threshold: float | None, background: int = -1) -> ClassScores:
        """The pairs that score above the threshold, which NaN never does."""
        if (infinite := np.isinf(self.scores)).any():
            place = np.argwhere(infinite)[0]
            raise ObbError(
                f"scores{place.tolist()} is {self.scores[tuple(place)]}, but must be finite. NaN "
                "leaves a box out."
            )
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


def multiclass_nms(
    boxes: ArrayLike,
    scores: ArrayLike,
    *,
    score_threshold: float = 0.0,
    nms_top_k: int = -1,
    keep_top_k: int = -1,
    nms_threshold: float = 0.3,
    normalized: bool = True,
    nms_eta: float = 1.0,
    background_label: int = -1,
    rois_num: ArrayLike | None = None,
    padded: bool = False,
    backend: str | Backend | None = None,
) -> Kept:
    """NMS for each class of each image, with the parameters and results of Paddle's operator.

    Parameters
    ----------
    boxes : array_like or Tensor of shape [B, M, size] or [M, C, size]
        Shared by all classes, or one for each class. The last axis is 4, 5 or 2K numbers, or the
        last two are corners [K, 2].
    scores : array_like or Tensor of shape [B, C, M] or [M, C]
        Each box's score for each class. NaN leaves one out.
    score_threshold : float, default 0
        Keep the scores strictly above this.
    nms_top_k : int, default -1
        Let only this many of each image and class compete. -1 is no limit.
    keep_top_k : int, default -1
        Keep only this many in each image. -1 is no limit.
    nms_threshold : float, default 0.3
        A box is dropped if a kept one overlaps it by strictly more than this.
    normalized : bool, default True
        If False, an hbox is x2 - x1 + 1 wide.
    nms_eta : float, default 1
        After each kept box, multiply a threshold that is above 0.5 by this.
    background_label : int, default -1
        Drop this class. -1 is none.
    rois_num : array_like of int, optional
        With scores [M, C]: how many of the M rows each image has.
    padded : bool, default False
        Give the rows as [B, keep_top_k, 2 + size], filled with -1. A `keep_top_k` of -1 then
        means M.
    backend : str, optional
        Where to compute. By default a tensor's own GPU, else `$OBBTOOL_BACKEND`, else "cpu".

    Returns
    -------
    rows : ndarray or Tensor of shape [K, 2 + size]
        The class, score and box of each kept detection, by image and then by class.
    index : ndarray or Tensor of shape [K, 1]
        Where each of those boxes lies among all that were given.
    counts : ndarray or Tensor of shape [B]
        How many each image has. The three come as a named tuple.

    Examples
    --------
    >>> boxes = [[[0, 0, 10, 10], [1, 0, 11, 10]]]
    >>> rows, index, counts = multiclass_nms(boxes, [[[0.9, 0.8], [0.0, 0.5]]])
    >>> rows[:, :2].tolist(), index.tolist(), counts.tolist()
    ([[0.0, 0.9], [1.0, 0.5]], [[0], [1]], [2])
    """
    given = as_array(boxes, "boxes"), as_array(scores, "scores")
    batch = ScoredBoxes.of(
        to_numpy(to_compute_type(given[0])), to_numpy(to_compute_type(given[1])), rois_num
    )
    flat = batch.flat_boxes
    check_boxes(flat, lambda row: f"boxes{list(divmod(int(row), batch.boxes.shape[1]))}")
    rules = NmsRules(
        as_threshold(nms_threshold, "nms_threshold"),
        HARD,
        nms_top_k=_or_none(nms_top_k, "nms_top_k"),
        eta=as_not_negative(nms_eta, "nms_eta"),
    )
    limit = _or_none(keep_top_k, "keep_top_k")
    images, labels, index, values = batch.candidates(
        as_number(score_threshold, "score_threshold"),
        _or_none(background_label, "background_label"),
    )

    groups, shapes = images * batch.classes + labels, flat[index]
    shapes = shapes if normalized else pixel_inclusive_boxes(shapes)
    ranking = run_nms(shapes, values, groups, rules, backend_for(backend, *given)).ranking()
    most = int(batch.sizes.max(initial=0)) if padded and limit < 0 else limit
    kept = first_k_by_code(ranking, images, most)
    if limit < 0 and len(kept) < len(ranking):
        warn(f"padded output holds {most:,} rows per image, but more survived. Give keep_top_k.")
    kept = first_k_by_code(kept if batch.is_shared else np.sort(kept), groups, -1)

    rows = np.empty((len(kept), 2 + flat.width), _result_type(given, batch))
    rows[:, 0], rows[:, 1], rows[:, 2:] = labels[kept], values[kept], flat.numbers[index[kept]]
    counts = np.bincount(images[kept], minlength=len(batch.sizes)).astype(np.int32)
    results = (
        pad(rows, counts, most) if padded else rows,
        index[kept, None].astype(np.int32),
        counts,
    )
    return Kept(*(to_device_of(result, first_tensor(*given)) for result in results))


def pad(rows: Floats, counts: NDArray[Any], length: int) -> Floats:
    """Reshape rows that are sorted by image to [images, length, columns], padded with -1."""
    shape = len(counts), length, rows.shape[1]
    if not fits_in_memory(math.prod(shape) * rows.itemsize):
        raise ObbError(f"padded output of shape {list(shape)} does not fit in memory.")
    padded = np.full(shape, -1, rows.dtype)
    places = places_in_runs(np.append(0, np.cumsum(counts)))
    padded[np.repeat(np.arange(len(counts)), counts), places] = rows
    return padded


def _or_none(value: object, name: str) -> int:
    """Validate an integer option. As in Paddle, any negative number means "none", here -1."""
    if not isinstance(value, Integral):
        raise ObbError(f"{name} is {quoted(value)}. Give a whole number, or -1 for none.")
    return max(int(value), -1)


def _roi_counts(rois_num: ArrayLike | None, total: int) -> Indices:
    counts = to_numpy(as_array([total] if rois_num is None else rois_num, "rois_num")).ravel()
    if (counts < 0).any() or (counts != np.floor(counts)).any() or counts.sum() != total:
        raise ObbError(
            f"rois_num is {quoted(counts.tolist())}, but must be counts that add up to the "
            f"{total:,} rows of boxes."
        )
    return counts.astype(np.int64)


def _result_type(given: tuple[Array, Array], batch: ScoredBoxes) -> Any:
    halves = all(type_name(array) == "float16" for array in given)
    if halves and batch.classes <= _MAX_FLOAT16_LABELS:
        return np.float16
    return np.result_type(batch.boxes, batch.scores)
