"""Evaluation a batch at a time, for a training loop."""

from __future__ import annotations

import inspect
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from obbtool.backends import Backend, get_backend
from obbtool.core.class_numbers import by_index, class_numbers, readings_of, with_declared_numbering
from obbtool.core.class_table import NO_CLASS_FACTS, numbering_named
from obbtool.core.coordinates import doubt_about_degrees
from obbtool.core.detections import Detections
from obbtool.core.errors import ObbError, counted, listed
from obbtool.core.names import NAMELESS
from obbtool.evaluation.batches import (
    OpenBatch,
    ScoredBatch,
    as_predictions,
    choose_readings,
    mix_up_of,
    states_of,
    warn_of_batches,
)
from obbtool.evaluation.inputs import Inputs, check_has_scores
from obbtool.evaluation.joining import JoinRules
from obbtool.evaluation.protocols import protocol_named
from obbtool.evaluation.result import Evaluation, evaluation_of
from obbtool.evaluation.state import EvaluationState
from obbtool.evaluation.verdicts import match_detections
from obbtool.io.classes import ClassList, class_names
from obbtool.io.options import TableLike, as_table, is_table_like, keywords_belong_to_read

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
