"""Evaluate one batch at a time, in a training loop."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from obbtool.backends import Backend, get_backend
from obbtool.core.class_numbers import (
    NumberMeaning,
    choose_meaning,
    declare_numbering,
    indices_from_0,
    numeric_labels,
    possible_meanings,
)
from obbtool.core.classes import EMPTY_CLASS_TABLE, parse_numbering
from obbtool.core.coordinates import check_same_space, degrees_warning
from obbtool.core.detections import Detections, array_arguments, has_fields
from obbtool.core.errors import ObbError, plural, quote_list, warn
from obbtool.core.names import DEFAULT_NAME, Name, Names
from obbtool.evaluation.batches import ArrayBatch, Tables, from_model_output
from obbtool.evaluation.candidates import ALWAYS_IGNORED
from obbtool.evaluation.curves import Average
from obbtool.evaluation.inputs import Inputs, check_has_scores
from obbtool.evaluation.joining import SIDES, JoinRules
from obbtool.evaluation.protocols import describe_unknown_classes, protocol_named
from obbtool.evaluation.provenance import Provenance
from obbtool.evaluation.result import Evaluation, make_evaluation
from obbtool.evaluation.state import EvaluationState
from obbtool.evaluation.verdicts import Matches, match_detections
from obbtool.io.classes import ClassList, class_names
from obbtool.io.tables.keys import COCO_CROWD_KEY
from obbtool.ops.tables import TableLike, as_table, is_table_like, keywords_belong_to_read

TableOrArrays = TableLike | Mapping[str, Any]
_MAX_WAITING_BOXES = 1 << 17


class Evaluator:
    """Accumulates an evaluation over batches and processes, and gives the metrics of `evaluate`.

    It keeps each detection's score, class and verdicts, and only the boxes of the latest batches.
    It can be pickled. A model that outputs nothing, or only wrong classes, collapsed boxes or NaN,
    scores 0 without an error.

    Parameters
    ----------
    protocol : str, default "dota"
        The benchmark or tool whose rules to follow: any protocol of `evaluate` except "all".
    iou, class_iou, ap, max_dets, mode, mean_over, backend
        The same as the options of `evaluate` with these names.
    classes : path, list of str or dict of int to str, optional
        The names of the class numbers, in both the ground truth and the detections. A detection
        with any other number is a false positive of a separate class.
    class_numbers : {"index", "id"}, optional
        Whether the detections' class numbers are positions in a COCO ground truth's list of
        categories, or category ids. By default, the numbers in all the batches together must fit
        only one of the two.
    unlabelled : {"error", "skip", "background"}, optional
        What to do with an image that is not in a batch's ground truth. By default it is taken
        to have no objects, so its detections are false positives.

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
        class_iou: Mapping[str, float] | None = None,
        ap: str | Average | None = None,
        max_dets: int | None = None,
        mode: str = "iou",
        mean_over: str = "labelled",
        classes: ClassList | None = None,
        class_numbers: str | None = None,
        unlabelled: str | None = None,
        backend: str | Backend | None = None,
    ) -> None:
        self._protocol = protocol_named(
            protocol, iou, class_iou, ap, max_dets, mean_over, unlabelled or "error", mode
        )
        self._names = _names_by_number(classes)
        self._numbering = None if class_numbers is None else parse_numbering(class_numbers)
        names = class_names(list(self._names.values())) if self._names else ()
        self._rules = JoinRules(names, unlabelled or "background", is_batch=True)
        self._backend = backend
        get_backend(backend)  # Refuse a backend that cannot run now, rather than after an epoch.
        self.reset()

    def reset(self) -> None:
        """Forget every batch, as between epochs."""
        self._batches: list[_Batch] = []
        self._waiting: list[ArrayBatch] = []
        self._waiting_boxes = 0
        self._last_scored: ArrayBatch | None = None

    def update(self, truth: TableOrArrays, found: TableOrArrays) -> None:
        """Add one batch of whole images.

        Parameters
        ----------
        truth, found : Detections, path, dict or mmdet's InstanceData
            The ground truth and the detections. A dict holds the arguments of
            `Detections.from_arrays`. In a dict of detections, a box with NaN or a negative side is
            a false positive rather than an error. A batch without image names is one image.

            Each can also be one of mmdet's data samples. As `truth`, it gives its `gt_instances`,
            and its `ignored_instances` as objects that do not count. As `found`, it gives its
            `pred_instances`.
        """
        objects, detections = (
            _as_truth(truth),
            _table_or_arguments(found, "found", "pred_instances"),
        )
        arrays = None
        if isinstance(objects, dict) and isinstance(detections, dict):
            arrays = ArrayBatch.of(objects, detections)
        if arrays and self._can_wait(arrays):
            self._waiting.append(arrays)
            self._waiting_boxes += arrays.size
            if self._waiting_boxes >= _MAX_WAITING_BOXES:
                self._score_waiting()
            return
        self._score_waiting()
        self._batches.append(self._score_each_reading(*_as_tables(objects, detections)))
        self._last_scored = arrays

    def merge(self, other: Evaluator) -> None:
        """Add the batches of another evaluator, such as another process's.

        Parameters
        ----------
        other : Evaluator
            It must have the same settings, and different images. It is not changed.
        """
        if not isinstance(other, Evaluator):
            raise ObbError(f"`other` is {type(other).__name__}, but must be an Evaluator.")
        if other._settings() != self._settings():
            raise ObbError(
                "these evaluators differ in their settings. Create both with the same arguments."
            )
        self._score_waiting()
        other._score_waiting()
        if not set(map(id, self._batches)).isdisjoint(map(id, other._batches)):
            raise ObbError(
                "this evaluator already contains the batches of `other`. Merge each evaluator "
                "only once."
            )
        self._batches += other._batches

    def compute(self) -> Evaluation:
        """The metrics of all the batches so far. More batches can be added afterwards.

        Returns
        -------
        Evaluation
            With `curves`, but without `verdicts` or details, which need the boxes.
        """
        self._score_waiting()
        batches = _agree_on_shapes(_choose_readings(self._batches))
        state = EvaluationState.merge(_name_classless_boxes(batches) or [self._empty_state()])
        if any(batch.unlabelled_images for batch in batches):
            protocol = state.protocol.replace(unlabelled=self._rules.unlabelled)
            state = state.replace(protocol=protocol)
        refusals = [batch.refusal for batch in batches if batch.refusal]
        if refusals and not state.tally.objects.any():
            raise ObbError(refusals[0])
        provenance = Provenance()
        with provenance.recording():
            result = make_evaluation(state, _provenance=provenance)
            if message := describe_unknown_classes(self._protocol, state.classes):
                warn(message)  # The class may yet come in a later batch.
            _warn_about_batches(batches)
            if 10 * result.tp < min(result.truths, result.detections):
                _explain_few_matches(batches)
        return result

    def __repr__(self) -> str:
        scored = sum(batch.images for batch in self._batches)
        images = plural(scored + sum(len(batch.images) for batch in self._waiting), "image")
        return f"<Evaluator: {self._protocol.name}, {images}>"

    def __getstate__(self) -> dict[str, Any]:
        """Leave out all boxes, which are larger than their verdicts."""
        self._score_waiting()
        return vars(self) | {"_waiting": [], "_last_scored": None}

    def _settings(self) -> tuple[object, ...]:
        return self._protocol, self._rules, self._names, self._numbering

    def _can_wait(self, arrays: ArrayBatch) -> bool:
        """Whether scoring this batch can raise no error, because one like it has been scored."""
        if not (self._last_scored and arrays.fits(self._last_scored)):
            return False
        if self._protocol.pair_filter:  # It reads fields, such as text, that some boxes may lack.
            return False
        labels = arrays.truth.columns.get("labels") if self._names else None
        return labels is None or all(n in self._names or type(n) is str for n in labels.tolist())

    def _score_waiting(self) -> None:
        if self._waiting:
            names = [name for batch in self._waiting for name in batch.images if name is not None]
            self._batches.append(self._score_each_reading(*Tables.of(self._waiting), names))
            self._waiting, self._waiting_boxes = [], 0

    def _score_each_reading(
        self,
        objects: Detections,
        detections: Detections,
        invalid: int,
        names: Sequence[Name] | None = None,
    ) -> _Batch:
        """If the images were numbered, `names` has the names that the caller gave them."""
        check_has_scores(objects, detections, self._protocol.expects_scores)
        if self._names:
            if unnamed := [n for n in numeric_labels(objects) if n not in self._names]:
                raise ObbError(
                    f"the ground truth has the class number {unnamed[0]}, but `classes` has names "
                    f"only for {quote_list(self._names)}. If these boxes are padding, remove "
                    "them. Otherwise, give `classes` as a dict from class number to name."
                )
            objects = indices_from_0(self._names).apply_to(objects)
        if self._numbering:
            detections = declare_numbering(detections, self._numbering)

        # One batch may not show whether its class numbers are indices or ids, so it is scored in
        # each way that fits them. `compute` chooses.
        readings = possible_meanings(detections.class_table, objects, self._names)
        numbers = [number for number in numeric_labels(detections) if number >= 0]
        possible = readings[:1]
        if numbers and readings and not readings[0].is_stated:
            possible = [reading for reading in readings if reading.fits(numbers)] or possible
        scored: dict[object, _ScoredBatch] = {
            reading.option: self._score(objects, reading.apply_to(detections), invalid)
            for reading in possible
        }
        if not readings:
            scored[None] = self._score(objects, detections, invalid)
        if names is not None:
            scored = {key: batch._replace(images=names) for key, batch in scored.items()}
        place = detections.origins.locate(0) if numbers else ""
        return _Batch(scored, readings if numbers else (), numbers, place)

    def _score(self, truth: Detections, detections: Detections, invalid: int) -> _ScoredBatch:
        # The classes are named already, so joining must not name them again.
        detections = replace(detections, class_table=EMPTY_CLASS_TABLE)
        with keywords_belong_to_read():
            inputs = Inputs.of(truth, detections, self._rules)
            images = inputs.truth.images.table
            inputs = inputs.replace(images=inputs.images or len(images))
            inputs = inputs.replace(axis_aligned=inputs.axis_aligned and len(detections) > 0)
            matches = self._match(inputs)
            depends_on_kind = self._protocol.depends_on_kind(truth)
            is_open = depends_on_kind and not len(detections)
            other = self._match(inputs.replace(axis_aligned=True)) if is_open else matches
        labels = {*truth.labels.used(), *detections.labels.used()}
        state = matches.state_to_merge()
        return _ScoredBatch(
            state=state,
            axis_aligned_state=other.state_to_merge() if is_open else state,
            depends_on_kind=depends_on_kind,
            refusal=self._refusal(matches.inputs),
            images=[name for name in images if name != DEFAULT_NAME],
            unlabelled_images=images[inputs.images :],
            invalid_boxes=invalid,
            has_classless_boxes=None in labels,
            has_only_classless_boxes=labels == {None},
            unit_mismatch=None if inputs.was_scaled else _describe_unit_mismatch(truth, detections),
            angle_warnings=[
                degrees_warning(truth, "the ground truth"),
                degrees_warning(detections, "the detections"),
            ],
        )

    def _match(self, inputs: Inputs) -> Matches:
        return match_detections(inputs, self._protocol, get_backend(self._backend))

    def _refusal(self, inputs: Inputs) -> str | None:
        """Why the protocol would refuse this ground truth, if it were all that there is."""
        try:
            if self._protocol.check:
                self._protocol.check(inputs.replace(detections=inputs.detections[:0]))
        except ObbError as error:
            return str(error)
        return None

    def _empty_state(self) -> EvaluationState:
        inputs = Inputs.of(Detections.from_arrays([]), Detections.from_arrays([]), self._rules)
        return match_detections(inputs, self._protocol, get_backend("cpu")).state


class _ScoredBatch(NamedTuple):
    """One batch's state, and anything unusual in its input.

    In training, unusual input more often comes from a bad model than from a user's mistake. So it
    is judged only when all the batches are known.
    """

    state: EvaluationState
    axis_aligned_state: EvaluationState
    """The state to use if the model's boxes are axis-aligned, which an empty batch cannot show."""
    depends_on_kind: bool
    """Whether axis-aligned detections are scored by other rules here than rotated ones."""
    refusal: str | None
    images: Sequence[Name]
    unlabelled_images: Sequence[Name]
    invalid_boxes: int
    has_classless_boxes: bool
    has_only_classless_boxes: bool
    unit_mismatch: str | None
    angle_warnings: Sequence[str | None]


class _Batch(NamedTuple):
    """A batch, scored once for each possible meaning of its class numbers."""

    by_reading: Mapping[object, _ScoredBatch]
    """The key is the `option` of the `NumberMeaning`."""
    readings: Sequence[NumberMeaning]
    numbers: Sequence[int]
    place: str

    @property
    def images(self) -> int:
        return next(iter(self.by_reading.values())).state.images


def _choose_readings(batches: Sequence[_Batch]) -> list[_ScoredBatch]:
    """Each batch, as scored with the meaning that fits the class numbers of all the batches."""
    numbers = {number for batch in batches for number in batch.numbers}
    last_readings: Sequence[NumberMeaning] = ()
    proved: object = None
    chosen = []
    for batch in batches:
        if batch.readings and batch.readings != last_readings:
            last_readings = batch.readings
            proved = choose_meaning(batch.readings, numbers, batch.place).option
        key = proved if batch.readings else next(iter(batch.by_reading))
        chosen.append(batch.by_reading[key])
    return chosen


def _agree_on_shapes(batches: list[_ScoredBatch]) -> list[_ScoredBatch]:
    """Make sure that all batches are scored against axis-aligned objects, or that none is."""
    filled = [batch for batch in batches if len(batch.state.labels)]
    axis_aligned = [batch for batch in filled if batch.state.protocol.is_axis_aligned]
    if axis_aligned and len(axis_aligned) == len(filled):
        return [batch._replace(state=batch.axis_aligned_state) for batch in batches]
    if any(batch.depends_on_kind for batch in axis_aligned):
        raise ObbError(
            "the detections are axis-aligned in some batches and not in others, so they were "
            "scored by different rules. Give the same kind of box in every batch."
        )
    return batches


def _name_classless_boxes(batches: Sequence[_ScoredBatch]) -> list[EvaluationState]:
    """The batches' states. If there is only one class in all, boxes without a class get it."""
    named = [batch.state for batch in batches if not batch.has_only_classless_boxes]
    with_objects = {name for state in named for name in state.classes_with_objects}
    possible = with_objects or {
        state.classes[code] for state in named for code in set(state.labels)
    }
    if len(possible) > 1 and any(batch.has_classless_boxes for batch in batches):
        raise ObbError(
            f"some boxes have no label, and could be any of {quote_list(sorted(possible), 3)}. "
            "Give every box a label."
        )
    return [
        batch.state.replace(classes=[*possible] * len(batch.state.classes))
        if batch.has_only_classless_boxes and possible
        else batch.state
        for batch in batches
    ]


def _warn_about_batches(batches: Sequence[_ScoredBatch]) -> None:
    times = Counter(name for batch in batches for name in batch.images)
    if repeated := [name for name, count in times.items() if count > 1]:
        warn(
            f"{plural(len(repeated), 'image')} appeared in several batches, and counted as a new "
            f"image each time: {quote_list(repeated, 3)}. Give each image once, with a unique name."
        )
    warn_of_invalid_boxes(sum(batch.invalid_boxes for batch in batches))
    for message in dict.fromkeys(text for batch in batches for text in batch.angle_warnings):
        if message:
            warn(message)


def warn_of_invalid_boxes(count: int) -> None:
    if count:
        warn(
            f"{plural(count, 'detection')} had NaN, infinity or a negative side. Each one "
            "counts as a false positive."
        )


def _explain_few_matches(batches: Sequence[_ScoredBatch]) -> None:
    if unlabelled := [name for batch in batches for name in batch.unlabelled_images]:
        warn(
            "almost no detections matched, and these images have detections but are not in the "
            f"ground truth: {quote_list(unlabelled, 3)}. Check that both use the same image names."
        )
    if mismatch := next(filter(None, (batch.unit_mismatch for batch in batches)), None):
        warn(
            f"almost no detections matched, and {mismatch}. Convert both to the same unit. If "
            "they already have the same unit, the model's training may have failed."
        )


def _describe_unit_mismatch(truth: Detections, detections: Detections) -> str | None:
    try:
        check_same_space(truth, detections, SIDES)
    except ObbError as error:
        return str(error).partition(". ")[0]
    return None


def _table_or_arguments(value: Any, name: str, sample_key: str) -> Detections | dict[str, Any]:
    """A table, or the arguments of `from_arrays`. mmdet's samples have them under `sample_key`."""
    if type(value) is not dict and is_table_like(value):
        return as_table(value)
    if not has_fields(value):
        raise ObbError(
            f"{name} is a {type(value).__name__}. Give a Detections table, or one dict with the "
            "key 'boxes' and other arguments of Detections.from_arrays. If you have a list of "
            "images, call `update` once for each image."
        )
    return array_arguments(value.get(sample_key, value), name)


def _as_truth(truth: Any) -> Detections | dict[str, Any]:
    given = _table_or_arguments(truth, "truth", "gt_instances")
    if isinstance(given, Detections):
        return given
    if (ignored := truth.get("ignored_instances")) is None or not len(ignored):
        return given
    objects = Detections.from_arrays(**given)
    arguments = array_arguments(ignored, "ignored_instances")
    ones = np.ones(len(arguments["boxes"]))
    # mmdet's COCO metric takes them as crowds. No other protocol reads that column.
    others = Detections.from_arrays(arguments, extras={COCO_CROWD_KEY: ones})
    return Detections.concatenate([objects, replace(others, format_columns={ALWAYS_IGNORED: ones})])


def _as_tables(truth: Detections | dict[str, Any], found: Detections | dict[str, Any]) -> Tables:
    objects = Detections.from_arrays(**truth) if isinstance(truth, dict) else truth
    detections, invalid = from_model_output(**found) if isinstance(found, dict) else (found, 0)
    is_unnamed = isinstance(truth, dict) and truth.get("images") is None
    if is_unnamed and not len(objects) and set(detections.images.table) <= {None}:
        # The batch is one image, which is labelled as having no objects.
        objects = replace(objects, images=Names(objects.images.codes, (None,)))
    return Tables(objects, detections, invalid)


def _names_by_number(classes: ClassList | None) -> dict[int, str]:
    """The name of each class number. A model's numbers may have gaps, as COCO's ids do."""
    if isinstance(classes, Mapping):
        return dict(sorted((int(number), str(name)) for number, name in classes.items()))
    return {} if classes is None else dict(enumerate(class_names(classes)))
