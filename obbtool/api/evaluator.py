"""Evaluation a batch at a time, for a training loop."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import compress
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from obbtool.api.evaluation import Evaluation, evaluation_of
from obbtool.api.inputs import TableLike, as_table, keywords_belong_to_read
from obbtool.arguments import one_each
from obbtool.arrays import to_numpy
from obbtool.backends import Backend, get_backend
from obbtool.boxes.checking import are_valid, as_boxes, as_floats
from obbtool.detections import Detections
from obbtool.errors import ObbError, counted, listed, option, warn
from obbtool.evaluation.inputs import Inputs, check_has_scores
from obbtool.evaluation.protocols import protocol_named
from obbtool.evaluation.state import EvaluationState
from obbtool.evaluation.verdicts import match_detections
from obbtool.formats.shared.classes import ClassList, class_names
from obbtool.joining.coordinates import check_same_space
from obbtool.joining.tables import JoinRules
from obbtool.names import NAMELESS, Name

TableOrArrays = TableLike | Mapping[str, Any]


class _Batch(NamedTuple):
    """What is kept of one batch: its state, and what only all the batches together can judge."""

    state: EvaluationState
    images: Sequence[Name]
    unlabelled_images: Sequence[Name]
    invalid_boxes: int
    unknown_ids: Sequence[Name]
    has_classless_boxes: bool
    names_no_class: bool
    mix_up: str | None
    """Why its two sides could never match, unless that is just the model."""


class Evaluator:
    """Accumulates an evaluation over batches and processes, and gives the figures of `evaluate`.

    It keeps each detection's score, class and verdicts, and no boxes. It can be pickled. A model
    that finds nothing, or only wrong classes, collapsed boxes or NaN, scores 0 and raises nothing.

    Parameters
    ----------
    protocol : {"dota", "mmrotate", "coco", "ultralytics", "icdar15"}
        Whose rules to follow.
    iou, ap, max_dets, mean_over, backend
        As for `evaluate`.
    classes : path, list of str or dict of int to str, optional
        The names of class numbers, on both sides. Without it, the detections' numbers are the
        category ids of a COCO ground truth. A number that has no name is a class of its own.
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
        mean_over: str = "labelled",
        classes: ClassList | None = None,
        unlabelled: str | None = None,
        backend: str | Backend | None = None,
    ) -> None:
        self._protocol = protocol_named(
            protocol, iou, ap, max_dets, mean_over, unlabelled or "error"
        )
        self._names = _names_by_number(classes)
        names = class_names(list(self._names.values())) if self._names else ()
        self._rules = JoinRules(names, unlabelled or "background", is_batch=True)
        self._backend = backend
        get_backend(backend)  # One that cannot run is refused now, and not an epoch later.
        self.reset()

    def reset(self) -> None:
        """Forget every batch, as between epochs."""
        self._batches: list[_Batch] = []

    def update(self, truth: TableOrArrays, found: TableOrArrays) -> None:
        """Add one batch of whole images.

        Parameters
        ----------
        truth, found : Detections, path or dict
            The ground truth and the detections. A dict holds the arguments of
            `Detections.from_arrays`; in one for `found`, a box with NaN or a negative side is a
            false positive rather than an error. A batch that names no images is one image.
        """
        labelled = (
            Detections.from_arrays(**truth) if isinstance(truth, Mapping) else as_table(truth)
        )
        detections, invalid = (
            _predictions(**found) if isinstance(found, Mapping) else (as_table(found), 0)
        )
        check_has_scores(labelled, detections, self._protocol.expects_scores)
        labelled = _named(labelled, self._names)
        detections, unknown_ids = self._with_class_names(detections, labelled)
        with keywords_belong_to_read():
            inputs = Inputs.of(labelled, detections, self._rules)
            images = inputs.truth.images.table
            inputs = inputs.replace(images=inputs.images or len(images))
            state = match_detections(inputs, self._protocol, get_backend(self._backend)).state
        labels = {*labelled.labels.used(), *detections.labels.used()}
        batch = _Batch(
            state=state.compacted(),
            images=[name for name in images if name != NAMELESS],
            unlabelled_images=images[inputs.images :],
            invalid_boxes=invalid,
            unknown_ids=unknown_ids,
            has_classless_boxes=None in labels,
            names_no_class=labels == {None},
            mix_up=_mix_up(labelled, detections),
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
        if (other._protocol, other._rules, other._names) != (
            self._protocol,
            self._rules,
            self._names,
        ):
            raise ObbError("these evaluators differ in their settings. Make both with the same.")
        self._batches += other._batches

    def compute(self) -> Evaluation:
        """The figures of all the batches so far. More can be added afterwards.

        Returns
        -------
        Evaluation
            With `curves`, but without `verdicts` or details, which need the boxes.
        """
        state = EvaluationState.merged(_states(self._batches) or [self._no_batch()])
        if any(batch.unlabelled_images for batch in self._batches):
            state = state.replace(
                protocol=state.protocol.replace(unlabelled=self._rules.unlabelled)
            )
        result = evaluation_of(state)
        _warn_of(self._batches, matched_nothing=not result.tp)
        return result

    def __repr__(self) -> str:
        images = counted(sum(batch.state.images for batch in self._batches), "image")
        return f"<Evaluator: {self._protocol.name}, {images}>"

    def _with_class_names(
        self, found: Detections, truth: Detections
    ) -> tuple[Detections, list[Name]]:
        """Also the numbers that were taken as category ids and are none.

        `evaluate` goes by what fits the whole file, which one batch does not show.
        """
        ids, numbering = truth.class_table.ids, found.class_table.numbering
        if numbering == "unsettled":
            return found, []
        if ids and (numbering == "coco" or not (numbering or self._names)):
            numbers = (name for name in found.labels.used() if isinstance(name, int))
            return _named(found, ids), [number for number in numbers if number not in ids]
        return _named(found, self._names or dict(enumerate(ids[id] for id in sorted(ids)))), []

    def _no_batch(self) -> EvaluationState:
        inputs = Inputs.of(Detections.from_arrays([]), Detections.from_arrays([]), self._rules)
        return match_detections(inputs, self._protocol, get_backend("cpu")).state


def _names_by_number(classes: ClassList | None) -> dict[int, str]:
    """Unlike a file's indices, a model's numbers may have gaps, as COCO's ids do."""
    if isinstance(classes, Mapping):
        return {number: str(classes[number]) for number in sorted(classes)}
    return {} if classes is None else dict(enumerate(class_names(classes)))


def _named(table: Detections, names: Mapping[int, str]) -> Detections:
    if not names:
        return table
    labels = table.labels.renamed(lambda n: names.get(n, str(n)) if isinstance(n, int) else n)
    return replace(table, labels=labels)


def _mix_up(truth: Detections, found: Detections) -> str | None:
    try:
        check_same_space(truth, found, ("the ground truth", "the detections"))
    except ObbError as error:
        return str(error).partition(". ")[0]
    return None


def _states(batches: Sequence[_Batch]) -> list[EvaluationState]:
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


def _warn_of(batches: Sequence[_Batch], matched_nothing: bool) -> None:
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
    if unknown := dict.fromkeys(number for batch in batches for number in batch.unknown_ids):
        warn(
            "class numbers were taken as the ground truth's category ids, which do not include "
            f"{listed(unknown)}. If they are indices, name them with {option('classes')}."
        )
    if not matched_nothing:
        return
    if strangers := [name for batch in batches for name in batch.unlabelled_images]:
        warn(
            "nothing matched, and the ground truth lacks the detections' images "
            f"{listed(strangers, 3)}. Check their names."
        )
    if mix_up := next(filter(None, (batch.mix_up for batch in batches)), None):
        warn(f"nothing matched, and {mix_up}. Unless the model has collapsed, scale one side.")


def _predictions(
    boxes: ArrayLike, scores: ArrayLike | None = None, **columns: Any
) -> tuple[Detections, int]:
    """A table in which each invalid box has no area, and so matches nothing; and how many do."""
    given = as_boxes(boxes, "boxes")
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
    numbers = np.where(is_valid[:, None], given.for_backend(), 0)
    return Detections.from_arrays(numbers, scores=scores, **columns), int(np.sum(~is_valid))
