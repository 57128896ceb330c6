"""Select detections from a detector's raw output for a batch."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from obbtool.backends import Backend
from obbtool.core import progress
from obbtool.core.affine import Affine
from obbtool.core.arrays import Array, Flags, Floats, Indices, namespace, to_numpy
from obbtool.core.boxes import RBOX, Boxes
from obbtool.core.errors import ObbError, counted, option, warn
from obbtool.core.images import Size
from obbtool.ops.measures import scoring_above
from obbtool.ops.ordering import argsort_descending, first_k_by_code

# JOINED from workflows.decode.resizing: Map boxes from the network's resized input back to the
# original image.


RESIZES = ("letterbox", "top-left", "stretch")
"""Scaled to fit and padded on both sides; padded to the right and below; or scaled to fill."""


def to_original(boxes: Boxes, originals: Floats, seen: Size, resize: str) -> Boxes:
    """Map hboxes or rboxes from a network input of size `seen` to their sizes in `originals`.

    Unequal stretching shears an rbox, so those then come back as quads.

    >>> box, original = Boxes(np.array([[320.0, 320, 40, 20, 0.5]]), RBOX), np.array([[1280, 720]])
    >>> to_original(box, original, (640, 640), "letterbox").numbers.tolist()
    [[640.0, 360.0, 80.0, 40.0, 0.5]]
    """
    sizes = np.broadcast_to(seen, originals.shape).astype(np.float64)
    if resize != "stretch":
        # Sizes are rounded to whole pixels, so the x and y gains differ slightly. As in Ultralytics
        # and mmrotate, an rbox's width uses the x gain and its height the y gain, whatever its
        # angle.
        fitted = originals * (sizes / originals).min(axis=1, keepdims=True)
        sizes = np.maximum(np.rint(fitted) if resize == "letterbox" else np.floor(fitted + 0.5), 1)
    gains, margins = sizes / originals, (seen - sizes) // 2 * (resize == "letterbox")

    affine = Affine(
        dx=-margins[:, 0], dy=-margins[:, 1], x_divisor=gains[:, 0], y_divisor=gains[:, 1]
    )
    if boxes.kind is RBOX and resize != "stretch":
        centres, sides, angles = np.split(boxes.numbers, [2, 4], axis=1)
        moved = boxes.with_numbers(np.hstack([affine.move(centres), sides / gains, angles]))
    else:
        moved = boxes.transformed(affine)
    return moved.astype(boxes.dtype)


# JOINED from workflows.decode.selection: Select detections from a detector's raw output for a
# batch.


def _sigmoid(logits: Array) -> Array:
    with np.errstate(over="ignore"):
        return 1 / (1 + namespace(logits).exp(-logits))


def _softmax(logits: Array) -> Array:
    xp = namespace(logits)
    odds = xp.exp(logits - xp.amax(logits, -1)[..., None])
    return odds / odds.sum(-1)[..., None]


ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    "sigmoid": _sigmoid,
    "softmax": _softmax,
    "none": lambda scores: scores,
}
PADDING = -1
"""The class of a place that only fills the array up."""


class Head(NamedTuple):
    """A network's predictions at N places (anchors or grid points) in each of B images."""

    values: Floats
    """[B, N, size]: boxes, or deltas from anchors."""
    scores: Floats
    """[B, N, C]."""
    levels: tuple[int, ...]
    """How many of the places lie on each level, as far as that is known."""
    labels: Indices | None = None
    """[B, N], if the network has chosen each place's class. The scores are then [B, N, 1]."""

    @property
    def class_count(self) -> int | None:
        """None if the head shows only the classes that it found."""
        return self.scores.shape[2] if self.labels is None else None


class Picked(NamedTuple):
    """Place `places[k]` of image `images[k]` holds the class `labels[k]`."""

    images: Indices
    places: Indices
    labels: Indices
    scores: Floats

    def only(self, kept: Flags | Indices) -> "Picked":
        return Picked(self.images[kept], self.places[kept], self.labels[kept], self.scores[kept])

    def levels(self, sizes: tuple[int, ...]) -> Indices:
        """A code for each image's each level, given how many places the levels have."""
        return self.images * len(sizes) + np.searchsorted(np.cumsum(sizes), self.places, "right")


@dataclass(frozen=True)
class Picking:
    """Which of a head's places and classes become detections."""

    activation: str
    score_threshold: float
    multi_label: bool
    """Whether to keep every class above the threshold, or only each place's best."""
    background_label: int | None = None
    level_top_k: int = -1
    level_top_pairs: int = -1
    is_activation_given: bool = True
    """If so it is obeyed. Scores that contradict a default one are an error."""

    def pick(self, head: Head, backend: Backend) -> Picked:
        """Select the detections, ordered by image, then place, then class."""
        self._check(head)
        scores = to_numpy(ACTIVATIONS[self.activation](backend.place(head.scores)))
        wanted = scoring_above(scores, self.score_threshold)
        images, places, columns = np.unravel_index(np.flatnonzero(wanted), wanted.shape)
        labels = columns if head.labels is None else head.labels[images, places]
        picked = Picked(images, places, labels, scores[images, places, columns])
        picked = picked.only((labels != PADDING) & (labels != self.background_label))
        limits = {"level_top_k": self.level_top_k, "level_top_pairs": self.level_top_pairs}
        for keyword in (key for key in limits if limits[key] >= 0 and len(head.levels) == 1):
            progress.announce(
                f"No levels are known, so {option(keyword)} applies to each whole image."
            )
        if self.level_top_k >= 0 or not self.multi_label:
            picked = picked.only(self._of_best_places(picked, head.levels))
        if self.level_top_pairs >= 0:
            groups, ranking = picked.levels(head.levels), argsort_descending(picked.scores)
            picked = picked.only(np.sort(first_k_by_code(ranking, groups, self.level_top_pairs)))
        return picked

    def _of_best_places(self, picked: Picked, levels: tuple[int, ...]) -> Flags:
        places = picked.images * sum(levels) + picked.places
        best = first_k_by_code(argsort_descending(picked.scores), places, 1)
        best = best[argsort_descending(picked.scores[best])]
        best = first_k_by_code(best, picked.levels(levels), self.level_top_k)
        if self.multi_label:
            return np.isin(places, places[best])
        return np.isin(np.arange(len(places)), best)

    def _check(self, head: Head) -> None:
        scores, classes = head.scores, head.scores.shape[2]
        if head.labels is not None and self.activation != "none":
            raise ObbError(
                "an end-to-end export's scores are probabilities already. Pass "
                f"{option('activation', 'none')}."
            )
        if head.labels is None and (self.background_label or 0) >= classes:
            raise ObbError(
                f"the background label is {self.background_label}, but the scores have "
                f"{counted(classes, 'class')}, counted from 0."
            )
        if not scores.size:
            return
        low, high = scores.min(), scores.max()
        if not np.isfinite([low, high]).all():
            image, place, _ = np.argwhere(~np.isfinite(scores))[0]
            raise ObbError(
                f"image {image}, place {place}: a score is not finite. Check the export, which "
                "may have overflowed float16."
            )
        are_probabilities = low >= 0 and high <= 1
        doubt = None
        if self.activation != "none" and are_probabilities:
            doubt = (
                "all scores lie in [0, 1]. If they are probabilities, pass "
                f"{option('activation', 'none')}. If they are logits, pass "
                f"{option('activation', self.activation)}."
            )
        if self.activation == "none" and not are_probabilities:
            doubt = (
                f"the scores run from {low:g} to {high:g}. If they are logits, pass "
                f"{option('activation', 'sigmoid')} or softmax."
            )
        if doubt and not self.is_activation_given:
            raise ObbError(doubt)
        if doubt:
            warn(doubt)
        if self.activation == "softmax" and self.background_label is None:
            raise ObbError(
                "softmax heads usually have a background class. Name it with "
                f"{option('background_label')} (mmdet's is the last, {classes - 1}), or pass -1 "
                "for none."
            )
