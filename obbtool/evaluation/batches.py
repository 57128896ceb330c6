"""The batches of a training loop, where odd input is more likely a bad model than a mistake."""

from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import compress
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from obbtool.core.arguments import one_each
from obbtool.core.arrays import to_numpy
from obbtool.core.checking import are_valid, as_boxes, as_floats
from obbtool.core.class_numbers import Reading, proved_reading
from obbtool.core.coordinates import check_same_space
from obbtool.core.detections import Detections
from obbtool.core.errors import ObbError, counted, listed, warn
from obbtool.core.names import Name
from obbtool.evaluation.state import EvaluationState


class ScoredBatch(NamedTuple):
    """What is kept of one batch: its state, and what only all the batches together can judge."""

    state: EvaluationState
    images: Sequence[Name]
    unlabelled_images: Sequence[Name]
    invalid_boxes: int
    has_classless_boxes: bool
    names_no_class: bool
    mix_up: str | None
    """Why its two sides could never match, unless that is just the model."""
    doubts: Sequence[str | None]


class OpenBatch(NamedTuple):
    """A batch as it scores under each reading of its class numbers that may still be right."""

    scored: Mapping[object, ScoredBatch]
    """By the reading's option."""
    readings: Sequence[Reading]
    numbers: Sequence[int]
    place: str

    @property
    def images(self) -> int:
        return next(iter(self.scored.values())).state.images


def choose_readings(batches: Sequence[OpenBatch]) -> list[ScoredBatch]:
    """Each batch under the reading that the class numbers of all of them prove."""
    numbers = {number for batch in batches for number in batch.numbers}
    proofs: list[tuple[Sequence[Reading], object]] = []
    chosen = []
    for batch in batches:
        key = next(iter(batch.scored))
        if batch.readings:
            if not proofs or proofs[-1][0] != batch.readings:
                proved = proved_reading(batch.readings, numbers, batch.place)
                proofs.append((batch.readings, proved.option))
            key = proofs[-1][1]
        chosen.append(batch.scored[key])
    return chosen


def as_predictions(
    boxes: ArrayLike, scores: ArrayLike | None = None, **columns: Any
) -> tuple[Detections, int]:
    """A table in which each invalid box has no area, and so matches nothing; and how many do."""
    given = as_boxes(boxes, "boxes", columns.get("box"))
    given = given.with_numbers(to_numpy(given.numbers))
    is_valid = are_valid(given)
    if scores is not None:
        scores = one_each(as_floats(scores, "scores"), len(given), "scores")
        is_valid &= np.isfinite(scores)
        scores = np.where(np.isfinite(scores), scores, np.finfo(scores.dtype).min)
    labels = columns.get("labels")
    if (
        labels is not None
        and (values := to_numpy(labels)).dtype.kind == "f"
        and values.shape == is_valid.shape
    ):
        is_valid &= np.isfinite(values)
        columns["labels"] = np.where(np.isfinite(values), values, -1)
    numbers = np.where(
        is_valid[:, None], given.numbers if columns.get("box") else given.as_array(), 0
    )
    return Detections.from_arrays(numbers, scores=scores, **columns), int(np.sum(~is_valid))


def mix_up_of(truth: Detections, found: Detections) -> str | None:
    try:
        check_same_space(truth, found, ("the ground truth", "the detections"))
    except ObbError as error:
        return str(error).partition(". ")[0]
    return None


def states_of(batches: Sequence[ScoredBatch]) -> list[EvaluationState]:
    """A box without a class takes the only one there is, in any batch."""
    named = [batch.state for batch in batches if not batch.names_no_class]
    with_objects = {name for state in named for name in compress(state.classes, state.objects)}
    possible = with_objects or {
        state.classes[code] for state in named for code in set(state.labels)
    }
    if len(possible) > 1 and any(batch.has_classless_boxes for batch in batches):
        raise ObbError(
            f"some boxes have no label, and could be any of {listed(sorted(possible), 3)}. Give "
            "each its label."
        )
    return [
        batch.state.replace(classes=[*possible] * len(batch.state.classes))
        if batch.names_no_class and possible
        else batch.state
        for batch in batches
    ]


def warn_of_batches(batches: Sequence[ScoredBatch], matched_nothing: bool) -> None:
    times = Counter(name for batch in batches for name in batch.images)
    if repeated := [name for name, count in times.items() if count > 1]:
        warn(
            f"{counted(len(repeated), 'image')} came in several batches, and counted anew each "
            f"time: {listed(repeated, 3)}. Give each image once, under a name of its own."
        )
    if invalid := sum(batch.invalid_boxes for batch in batches):
        warn(
            f"{counted(invalid, 'detection')} had NaN, infinity or a negative side, and counted as "
            "false positives."
        )
    for doubt in dict.fromkeys(
        filter(None, (doubt for batch in batches for doubt in batch.doubts))
    ):
        warn(doubt)
    if not matched_nothing:
        return
    if strangers := [name for batch in batches for name in batch.unlabelled_images]:
        warn(
            "hardly anything matched, and the ground truth lacks the detections' images "
            f"{listed(strangers, 3)}. Check their names."
        )
    if mix_up := next(filter(None, (batch.mix_up for batch in batches)), None):
        warn(
            f"hardly anything matched, and {mix_up}. Unless the model has collapsed, scale one "
            "side."
        )
