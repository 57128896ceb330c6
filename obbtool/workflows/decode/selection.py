"""Select detections from the output of one batch, and map them back to the original images."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from obbtool.backends import Backend
from obbtool.backends.host import argsort_descending
from obbtool.core import progress
from obbtool.core.affine import Affine
from obbtool.core.arrays import Array, Floats, Indices, Mask, namespace, to_numpy
from obbtool.core.boxes import RBOX, Boxes
from obbtool.core.errors import ObbError, option, warn
from obbtool.core.images import Size
from obbtool.ops.measures import scoring_above
from obbtool.ops.ordering import first_k_by_code


def _sigmoid(logits: Array) -> Array:
    with np.errstate(over="ignore"):
        return 1 / (1 + namespace(logits).exp(-logits))


def _softmax(logits: Array) -> Array:
    xp = namespace(logits)
    exps = xp.exp(logits - xp.amax(logits, -1)[..., None])
    return exps / exps.sum(-1)[..., None]


ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    "sigmoid": _sigmoid,
    "softmax": _softmax,
    "none": lambda scores: scores,
}
RESIZES = ("letterbox", "top-left", "stretch")
_ROUNDING = 1e-5
PADDING = -1
"""The class of a row that only pads the array to its fixed length."""


class Head(NamedTuple):
    """A network's predictions at N places (anchors or grid points) in each of B images."""

    values: Floats
    """[B, N, size]: boxes, or deltas from anchors."""
    scores: Floats
    """[B, N, C]."""
    levels: tuple[int, ...]
    """The number of places on each level. If the levels are unknown, there is one."""
    labels: Indices | None = None
    """[B, N], if the network has chosen each place's class. The scores are then [B, N, 1]."""

    @property
    def class_count(self) -> int | None:
        """The number of classes. None if the network has chosen each place's class."""
        return self.scores.shape[2] if self.labels is None else None


class Selected(NamedTuple):
    """Place `places[k]` of image `images[k]` is a detection of the class `labels[k]`."""

    images: Indices
    places: Indices
    labels: Indices
    scores: Floats

    def take(self, rows: Mask | Indices) -> "Selected":
        return Selected(self.images[rows], self.places[rows], self.labels[rows], self.scores[rows])

    def level_codes(self, levels: tuple[int, ...]) -> Indices:
        """A code for each pair of an image and a level, given the number of places per level."""
        return self.images * len(levels) + np.searchsorted(np.cumsum(levels), self.places, "right")


class Selector(NamedTuple):
    """The options of `decode` that decide which places and classes become detections."""

    activation: str | None
    multi_label: bool | None
    score_threshold: float
    background_label: int | None
    level_top_k: int
    level_top_pairs: int

    def activation_for(self, has_deltas: bool) -> str:
        return self.activation or ("sigmoid" if has_deltas else "none")

    def select(self, head: Head, has_deltas: bool, backend: Backend) -> Selected:
        """Select the detections, ordered by image, then place, then class."""
        activation = self.activation_for(has_deltas)
        multi_label = has_deltas if self.multi_label is None else self.multi_label
        self._check_scores(head, activation)
        scores = to_numpy(ACTIVATIONS[activation](backend.place(head.scores)))
        is_above = scoring_above(scores, self.score_threshold)
        images, places, columns = np.unravel_index(np.flatnonzero(is_above), is_above.shape)
        labels = columns if head.labels is None else head.labels[images, places]
        selected = Selected(images, places, labels, scores[images, places, columns])
        selected = selected.take((labels != PADDING) & (labels != self.background_label))

        for keyword in "level_top_k", "level_top_pairs":
            if getattr(self, keyword) >= 0 and len(head.levels) == 1:
                progress.announce(
                    f"The input is not divided into pyramid levels, so {option(keyword)} applies "
                    "to all the anchors of an image together."
                )
        if self.level_top_k >= 0 or not multi_label:
            selected = selected.take(self._is_at_best_place(selected, head.levels, multi_label))
        if self.level_top_pairs >= 0:
            codes, ranking = selected.level_codes(head.levels), argsort_descending(selected.scores)
            selected = selected.take(np.sort(first_k_by_code(ranking, codes, self.level_top_pairs)))
        return selected

    def _is_at_best_place(
        self, selected: Selected, levels: tuple[int, ...], multi_label: bool
    ) -> Mask:
        """Keep each level's `level_top_k` best places, with all their classes or only the best."""
        places = selected.images * sum(levels) + selected.places
        best = first_k_by_code(argsort_descending(selected.scores), places, 1)
        best = best[argsort_descending(selected.scores[best])]
        best = first_k_by_code(best, selected.level_codes(levels), self.level_top_k)
        if multi_label:
            return np.isin(places, places[best])
        return np.isin(np.arange(len(places)), best)

    def _check_scores(self, head: Head, activation: str) -> None:
        """Check that the scores suit the activation. If the caller chose it, only warn."""
        scores, classes = head.scores, head.scores.shape[2]
        if head.labels is not None and activation != "none":
            raise ObbError(
                "an end-to-end export's scores are probabilities already. Pass "
                f"{option('activation', 'none')}."
            )
        if head.labels is None and (self.background_label or 0) >= classes:
            raise ObbError(
                f"{option('background_label')} is {self.background_label}, but the model has only "
                f"the classes 0 to {classes - 1}. Pass one of those numbers, or -1 if there is no "
                "background class."
            )
        if not scores.size:
            return
        low, high = scores.min(), scores.max()
        if not np.isfinite([low, high]).all():
            image, place, _ = np.argwhere(~np.isfinite(scores))[0]
            raise ObbError(
                f"image {image}, position {place}: a score is not finite. Check how the model was "
                "exported: its values may have overflowed float16."
            )
        are_probabilities = could_be_probabilities(np.array([low, high]))
        problem = None
        if activation != "none" and are_probabilities:
            problem = (
                "all scores lie in [0, 1]. If they are probabilities, pass "
                f"{option('activation', 'none')}. If they are logits, pass "
                f"{option('activation', activation)}."
            )
        if activation == "none" and not are_probabilities:
            problem = (
                f"the scores run from {low:g} to {high:g}. If they are logits, pass "
                f"{option('activation', 'sigmoid')} or {option('activation', 'softmax')}."
            )
        if problem and self.activation is None:
            raise ObbError(problem)
        if problem:
            warn(problem)
        if activation == "softmax" and self.background_label is None:
            raise ObbError(
                "softmax heads usually have a background class. Pass its index as "
                f"{option('background_label')}. In mmdet it is the last class, here "
                f"{classes - 1}. If there is no background class, pass -1."
            )


def could_be_probabilities(values: Floats) -> bool:
    """Whether no value is below 0 or above 1, apart from the rounding of a runtime's sigmoid."""
    return not (values.size and (values.min() < -_ROUNDING or values.max() > 1 + _ROUNDING))


def undo_resize(boxes: Boxes, originals: Floats, input_size: Size, resize: str) -> Boxes:
    """Map hboxes or rboxes from the network's input to the original images, one size per box.

    Unequal stretching shears an rbox, so stretched rboxes may come back as quads.

    >>> box, original = Boxes(np.array([[320.0, 320, 40, 20, 0.5]]), RBOX), np.array([[1280, 720]])
    >>> undo_resize(box, original, (640, 640), "letterbox").numbers.tolist()
    [[640.0, 360.0, 80.0, 40.0, 0.5]]
    """
    sizes = np.broadcast_to(input_size, originals.shape).astype(np.float64)
    if resize != "stretch":
        # Sizes are rounded to whole pixels, so the x and y gains differ slightly.
        fitted = originals * (sizes / originals).min(axis=1, keepdims=True)
        sizes = np.maximum(np.rint(fitted) if resize == "letterbox" else np.floor(fitted + 0.5), 1)
    gains, margins = sizes / originals, (input_size - sizes) // 2 * (resize == "letterbox")

    affine = Affine(
        dx=-margins[:, 0], dy=-margins[:, 1], x_divisor=gains[:, 0], y_divisor=gains[:, 1]
    )
    if boxes.kind is RBOX and resize != "stretch":
        # As in Ultralytics and mmrotate, the width uses the x gain and the height the y gain.
        centres, sides, angles = np.split(boxes.numbers, [2, 4], axis=1)
        moved = boxes.with_numbers(np.hstack([affine.move(centres), sides / gains, angles]))
    else:
        moved = boxes.transform(affine)
    return moved.astype(boxes.dtype)


def clip_to(boxes: Boxes, sizes: Floats | Size) -> Boxes:
    """Keep hboxes, or the centres of rboxes, within one size, or within one size per box."""
    limits = np.tile(sizes, 1 if boxes.kind is RBOX else 2).astype(boxes.dtype)
    points, rest = np.split(boxes.numbers, [limits.shape[-1]], axis=1)
    return boxes.with_numbers(np.hstack([points.clip(0, limits), rest]))
