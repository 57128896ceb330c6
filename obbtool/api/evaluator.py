"""Evaluation a batch at a time, for a training loop."""

from __future__ import annotations

import inspect
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from obbtool.api.evaluation import Evaluation, evaluation_of
from obbtool.api.inputs import TableLike, as_table, is_table_like, keywords_belong_to_read
from obbtool.backends import Backend, get_backend
from obbtool.detections import Detections
from obbtool.errors import ObbError, counted, listed
from obbtool.evaluation.batches import (
    ScoredBatch,
    as_predictions,
    mix_up_of,
    states_of,
    warn_of_batches,
)
from obbtool.evaluation.inputs import Inputs, check_has_scores
from obbtool.evaluation.protocols import protocol_named
from obbtool.evaluation.state import EvaluationState
from obbtool.evaluation.verdicts import match_detections
from obbtool.formats.shared.classes import ClassList, class_names
from obbtool.joining.coordinates import doubt_about_degrees
from obbtool.joining.tables import JoinRules
from obbtool.names import NAMELESS, Name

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
        The names of class numbers, on both sides. Without it, the detections' numbers are the
        category ids of a COCO ground truth. A detection with any other number is a false
        positive of a class of its own.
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
        unlabelled: str | None = None,
        backend: str | Backend | None = None,
    ) -> None:
        self._protocol = protocol_named(
            protocol, iou, ap, max_dets, mean_over, unlabelled or "error", mode
        )
        self._names = _names_by_number(classes)
        names = class_names(list(self._names.values())) if self._names else ()
        self._rules = JoinRules(names, unlabelled or "background", is_batch=True)
        self._backend = backend
        get_backend(backend)  # One that cannot run is refused now, and not an epoch later.
        self.reset()

    def reset(self) -> None:
        """Forget every batch, as between epochs."""
        self._batches: list[ScoredBatch] = []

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
        numbers = (name for name in labelled.labels.used() if isinstance(name, int))
        if self._names and (unnamed := [number for number in numbers if number not in self._names]):
            raise ObbError(
                f"the ground truth has the class {unnamed[0]}, but `classes` names "
                f"{listed(self._names)}. Drop any padding, or give `classes` as a dict by number."
            )
        labelled = _named(labelled, self._names)
        detections, unknown_ids = self._with_class_names(detections, labelled)
        with keywords_belong_to_read():
            inputs = Inputs.of(labelled, detections, self._rules)
            images = inputs.truth.images.table
            inputs = inputs.replace(images=inputs.images or len(images))
            state = match_detections(inputs, self._protocol, get_backend(self._backend)).state
        labels = {*labelled.labels.used(), *detections.labels.used()}
        batch = ScoredBatch(
            state=state.compacted(),
            images=[name for name in images if name != NAMELESS],
            unlabelled_images=images[inputs.images :],
            invalid_boxes=invalid,
            unknown_ids=unknown_ids,
            has_classless_boxes=None in labels,
            names_no_class=labels == {None},
            mix_up=mix_up_of(labelled, detections),
            doubts=[
                doubt_about_degrees(labelled, "the ground truth"),
                doubt_about_degrees(detections, "the detections"),
            ],
        )
        self._batches.append(batch)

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
        state = EvaluationState.merged(states_of(self._batches) or [self._no_batch()])
        if any(batch.unlabelled_images for batch in self._batches):
            state = state.replace(
                protocol=state.protocol.replace(unlabelled=self._rules.unlabelled)
            )
        result = evaluation_of(state)
        warn_of_batches(
            self._batches, matched_nothing=10 * result.tp < min(result.truths, result.detections)
        )
        return result

    def __repr__(self) -> str:
        images = counted(sum(batch.state.images for batch in self._batches), "image")
        return f"<Evaluator: {self._protocol.name}, {images}>"

    def _settings(self) -> tuple[object, ...]:
        return self._protocol, self._rules, self._names

    def _with_class_names(
        self, found: Detections, truth: Detections
    ) -> tuple[Detections, list[Name] | None]:
        """Also, if plain numbers were taken as category ids, those that are none.

        `evaluate` goes by what fits the whole file, which one batch does not show.
        """
        ids, numbering = truth.class_table.ids, found.class_table.numbering
        if numbering == "unsettled":
            return found, None
        if ids and (numbering == "coco" or not (numbering or self._names)):
            numbers = [name for name in found.labels.used() if isinstance(name, int)]
            unknown: list[Name] = [number for number in numbers if number not in ids]
            return _named(found, ids), unknown if numbers and not numbering else None
        return _named(found, self._names or dict(enumerate(ids[id] for id in sorted(ids)))), None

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


def _named(table: Detections, names: Mapping[int, str]) -> Detections:
    if not names:
        return table
    labels = table.labels.renamed(lambda n: names.get(n, str(n)) if isinstance(n, int) else n)
    return replace(table, labels=labels)
