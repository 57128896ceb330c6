"""Evaluation a batch at a time, for a training loop."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from obbtool.api.evaluation import Evaluation, evaluation_of
from obbtool.api.inputs import TableLike, as_table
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
from obbtool.joining.classes import numbering_in
from obbtool.joining.tables import JoinRules
from obbtool.names import NAMELESS, Name

TableOrArrays = TableLike | Mapping[str, Any]


class Evaluator:
    """Accumulates an evaluation over batches and processes, and gives the figures of `evaluate`.

    It keeps each detection's score, class and verdicts, and no boxes. It can be pickled. A model
    that finds nothing, or only wrong classes, collapsed boxes or NaN, scores 0 and raises nothing.

    Parameters
    ----------
    protocol : {"dota", "mmrotate", "coco", "ultralytics", "icdar15"}
        Whose rules to follow.
    iou, ap, max_dets, mean_over, classes, backend
        As for `evaluate`.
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
        names = () if classes is None else class_names(classes)
        self._rules = JoinRules(names, unlabelled or "background", is_batch=True)
        self._backend = backend
        get_backend(backend)  # One that cannot run is refused now, and not an epoch later.
        self.reset()

    def reset(self) -> None:
        """Forget every batch, as between epochs."""
        self._parts: list[EvaluationState] = []
        self._images: Counter[Name] = Counter()
        self._numberings: set[str | None] = set()
        self._invalid_boxes = self._unlabelled_images = 0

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
        numberings = self._with_numberings(
            {numbering_in(labelled, detections, self._rules.classes)}
        )
        inputs = Inputs.of(labelled, detections, self._rules)
        images = inputs.truth.images.table
        inputs = inputs.replace(images=inputs.images or len(images))
        state = match_detections(inputs, self._protocol, get_backend(self._backend)).state

        self._numberings = numberings
        self._images.update(name for name in images if name != NAMELESS)
        self._invalid_boxes += invalid
        self._unlabelled_images += len(images) - inputs.images
        self._parts.append(state.compacted())

    def merge(self, other: Evaluator) -> None:
        """Add the batches of another evaluator, such as another process's.

        Parameters
        ----------
        other : Evaluator
            With the same settings, and other images. It is left as it is.
        """
        if not isinstance(other, Evaluator):
            raise ObbError(f"other is {type(other).__name__}, but must be an Evaluator.")
        if (other._protocol, other._rules) != (self._protocol, self._rules):
            raise ObbError("these evaluators differ in their settings. Make both with the same.")
        self._numberings = self._with_numberings(other._numberings)
        self._images += other._images
        self._invalid_boxes += other._invalid_boxes
        self._unlabelled_images += other._unlabelled_images
        self._parts += other._parts

    def compute(self) -> Evaluation:
        """The figures of all the batches so far. More can be added afterwards.

        Returns
        -------
        Evaluation
            With `curves`, but without `verdicts` or details, which need the boxes.
        """
        if repeated := [name for name, count in self._images.items() if count > 1]:
            warn(
                f"{counted(len(repeated), 'image')} came in several batches, and counted anew each "
                f"time: {listed(repeated, 3)}. Give each image once, under a name of its own."
            )
        if self._invalid_boxes:
            warn(
                f"{counted(self._invalid_boxes, 'detection')} had NaN, infinity or a negative "
                "side, and counted as false positives."
            )
        state = EvaluationState.merged(self._parts or [self._no_batch()])
        if self._unlabelled_images:
            state = state.replace(
                protocol=state.protocol.replace(unlabelled=self._rules.unlabelled)
            )
        return evaluation_of(state)

    def __repr__(self) -> str:
        images = counted(sum(part.images for part in self._parts), "image")
        return f"<Evaluator: {self._protocol.name}, {images}>"

    def _no_batch(self) -> EvaluationState:
        inputs = Inputs.of(Detections.from_arrays([]), Detections.from_arrays([]), self._rules)
        return match_detections(inputs, self._protocol, get_backend("cpu")).state

    def _with_numberings(self, more: set[str | None]) -> set[str | None]:
        """Class numbers are read by what fits, which must come out the same in every batch."""
        if len((numberings := self._numberings | more) - {None}) > 1:
            raise ObbError(
                "the class numbers fit the ground truth's category ids in some batches and not in "
                f"others. Name the indices with {option('classes')}."
            )
        return numberings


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
    numbers = np.where(is_valid[:, None], given.for_backend(), 0)
    return Detections.from_arrays(numbers, scores=scores, **columns), int(np.sum(~is_valid))
