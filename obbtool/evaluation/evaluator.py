"""Evaluation a batch at a time, for a training loop."""

from __future__ import annotations

import inspect
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import compress
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from obbtool.backends import Backend, get_backend
from obbtool.core.arguments import one_each
from obbtool.core.arrays import to_numpy
from obbtool.core.boxes import are_valid, as_boxes, as_floats
from obbtool.core.class_numbers import (
    Reading,
    by_index,
    class_numbers,
    proved_reading,
    readings_of,
    with_declared_numbering,
)
from obbtool.core.class_table import NO_CLASS_FACTS, numbering_named
from obbtool.core.coordinates import check_same_space, doubt_about_degrees
from obbtool.core.detections import Detections
from obbtool.core.errors import ObbError, counted, listed, warn
from obbtool.core.names import NAMELESS, Name
from obbtool.evaluation.inputs import Inputs, check_has_scores
from obbtool.evaluation.joining import JoinRules
from obbtool.evaluation.protocols import protocol_named
from obbtool.evaluation.result import Evaluation, evaluation_of
from obbtool.evaluation.state import EvaluationState
from obbtool.evaluation.verdicts import match_detections
from obbtool.io.classes import ClassList, class_names
from obbtool.ops.tables import TableLike, as_table, is_table_like, keywords_belong_to_read

# JOINED from evaluation.batches: The batches of a training loop, where odd input is more likely a
# bad model than a mistake.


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


# JOINED from evaluation.evaluator: Evaluation a batch at a time, for a training loop.


TableOrArrays = TableLike | Mapping[str, Any]
_KEYS = tuple(inspect.signature(Detections.from_arrays).parameters)


class Evaluator:
    """Accumulates an evaluation over batches and processes, and gives the figures of `evaluate`.

    It keeps each detection's score, class and verdicts, and no boxes. It can be pickled. A model
    that finds nothing, or only wrong classes, collapsed boxes or NaN, scores 0 and raises nothing.

    Parameters
    ----------
    protocol : str, default "dota"
        Whose rules to follow: any of `evaluate`'s but "all".
    iou, ap, max_dets, mode, mean_over, backend
        As for `evaluate`.
    classes : path, list of str or dict of int to str, optional
        The names of class numbers, on both sides. A detection with any other number is a false
        positive of a class of its own.
    class_numbers : {"index", "id"}, optional
        Whether the detections' numbers are positions among a COCO ground truth's categories, or
        their ids. Without it, the numbers of all the batches must fit only one of the two.
    unlabelled : {"error", "skip", "background"}, optional
        What to do with an image that a batch's ground truth does not list. By default it is taken
        to have no objects, so that its detections are false positives.

    Examples
    --------
    >>> evaluator = Evaluator(ap="area")
    >>> for x in 0, 50:
    ...     truth = {"boxes": [[0, 0, 4, 2]], "labels": ["ship"]}
    ...     found = {"boxes": [[x, 0, x + 4, 2]], "labels": ["ship"], "scores": [0.9 - x / 100]}
    ...     evaluator.update(truth, found)
    >>> result = evaluator.compute()
    >>> result.images, result.map
    (2, 0.5)
    """

    def __init__(
        self,
        protocol: str = "dota",
        *,
        iou: float | Iterable[float] | None = None,
        ap: str | None = None,
        max_dets: int | None = None,
        mode: str = "iou",
        mean_over: str = "labelled",
        classes: ClassList | None = None,
        class_numbers: str | None = None,
        unlabelled: str | None = None,
        backend: str | Backend | None = None,
    ) -> None:
        self._protocol = protocol_named(
            protocol, iou, ap, max_dets, mean_over, unlabelled or "error", mode
        )
        self._names = _names_by_number(classes)
        self._numbering = None if class_numbers is None else numbering_named(class_numbers)
        names = class_names(list(self._names.values())) if self._names else ()
        self._rules = JoinRules(names, unlabelled or "background", is_batch=True)
        self._backend = backend
        get_backend(backend)  # One that cannot run is refused now, and not an epoch later.
        self.reset()

    def reset(self) -> None:
        """Forget every batch, as between epochs."""
        self._batches: list[OpenBatch] = []

    def update(self, truth: TableOrArrays, found: TableOrArrays) -> None:
        """Add one batch of whole images.

        Parameters
        ----------
        truth, found : Detections, path or dict
            The ground truth and the detections, with angles in clockwise radians.
            A dict holds the arguments of
            `Detections.from_arrays`; in one for `found`, a box with NaN or a negative side is a
            false positive rather than an error. A batch that names no images is one image.
        """
        _check_form(truth, "truth")
        _check_form(found, "found")
        labelled = (
            Detections.from_arrays(**truth) if isinstance(truth, Mapping) else as_table(truth)
        )
        detections, invalid = (
            as_predictions(**found) if isinstance(found, Mapping) else (as_table(found), 0)
        )
        check_has_scores(labelled, detections, self._protocol.expects_scores)
        if self._names and (
            unnamed := [n for n in class_numbers(labelled) if n not in self._names]
        ):
            raise ObbError(
                f"the ground truth has the class {unnamed[0]}, but `classes` names "
                f"{listed(self._names)}. Drop any padding, or give `classes` as a dict by number."
            )
        if self._names:
            labelled = by_index(self._names).applied_to(labelled)
        if self._numbering:
            detections = with_declared_numbering(detections, self._numbering)
        # One batch may not show what its numbers are, so it is scored in each way that they fit.
        readings = readings_of(detections.class_table, labelled, self._names)
        numbers = [number for number in class_numbers(detections) if number >= 0]
        possible = readings[:1]
        if numbers and readings and not readings[0].is_stated:
            possible = [reading for reading in readings if reading.fits(numbers)] or possible
        scored: dict[object, ScoredBatch] = {
            reading.option: self._scored(labelled, reading.applied_to(detections), invalid)
            for reading in possible
        }
        if not readings:
            scored[None] = self._scored(labelled, detections, invalid)
        place = detections.origins.locate(0) if numbers else ""
        self._batches.append(OpenBatch(scored, readings if numbers else (), numbers, place))

    def _scored(self, truth: Detections, detections: Detections, invalid: int) -> ScoredBatch:
        """The detections' classes have been named, so that joining leaves them as they are."""
        detections = replace(detections, class_table=NO_CLASS_FACTS)
        with keywords_belong_to_read():
            inputs = Inputs.of(truth, detections, self._rules)
            images = inputs.truth.images.table
            inputs = inputs.replace(images=inputs.images or len(images))
            state = match_detections(inputs, self._protocol, get_backend(self._backend)).state
        labels = {*truth.labels.used(), *detections.labels.used()}
        return ScoredBatch(
            state=state.compacted(),
            images=[name for name in images if name != NAMELESS],
            unlabelled_images=images[inputs.images :],
            invalid_boxes=invalid,
            has_classless_boxes=None in labels,
            names_no_class=labels == {None},
            mix_up=None if inputs.was_scaled else mix_up_of(truth, detections),
            doubts=[
                doubt_about_degrees(truth, "the ground truth"),
                doubt_about_degrees(detections, "the detections"),
            ],
        )

    def merge(self, other: Evaluator) -> None:
        """Add the batches of another evaluator, such as another process's.

        Parameters
        ----------
        other : Evaluator
            With the same settings, and other images. It is left as it is.
        """
        if not isinstance(other, Evaluator):
            raise ObbError(f"other is {type(other).__name__}, but must be an Evaluator.")
        if other._settings() != self._settings():
            raise ObbError("these evaluators differ in their settings. Make both with the same.")
        if not set(map(id, self._batches)).isdisjoint(map(id, other._batches)):
            raise ObbError("this evaluator already has the other's batches. Merge each one once.")
        self._batches += other._batches

    def compute(self) -> Evaluation:
        """The figures of all the batches so far. More can be added afterwards.

        Returns
        -------
        Evaluation
            With `curves`, but without `verdicts` or details, which need the boxes.
        """
        batches = choose_readings(self._batches)
        state = EvaluationState.merged(states_of(batches) or [self._no_batch()])
        if any(batch.unlabelled_images for batch in batches):
            state = state.replace(
                protocol=state.protocol.replace(unlabelled=self._rules.unlabelled)
            )
        result = evaluation_of(state)
        warn_of_batches(
            batches, matched_nothing=10 * result.tp < min(result.truths, result.detections)
        )
        return result

    def __repr__(self) -> str:
        images = counted(sum(batch.images for batch in self._batches), "image")
        return f"<Evaluator: {self._protocol.name}, {images}>"

    def _settings(self) -> tuple[object, ...]:
        return self._protocol, self._rules, self._names, self._numbering

    def _no_batch(self) -> EvaluationState:
        inputs = Inputs.of(Detections.from_arrays([]), Detections.from_arrays([]), self._rules)
        return match_detections(inputs, self._protocol, get_backend("cpu")).state


def _check_form(side: object, name: str) -> None:
    if not (
        is_table_like(side)
        or (isinstance(side, Mapping) and "boxes" in side and side.keys() <= set(_KEYS))
    ):
        given = (
            f"has the keys [{listed(side, 9)}]"
            if isinstance(side, Mapping)
            else f"is a {type(side).__name__}"
        )
        raise ObbError(
            f"{name} {given}. Give Detections, or one dict of 'boxes' and any of "
            f"{listed(_KEYS[1:])}. For a list of images, call update for each."
        )


def _names_by_number(classes: ClassList | None) -> dict[int, str]:
    """Unlike a file's indices, a model's numbers may have gaps, as COCO's ids do."""
    if isinstance(classes, Mapping):
        return dict(sorted((int(number), str(name)) for number, name in classes.items()))
    return {} if classes is None else dict(enumerate(class_names(classes)))
