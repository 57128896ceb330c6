"""The verdicts of an evaluation, without its boxes: all that the metrics need.

The states of separate sets of images can be merged, which is how batches and clusters work.
"""

from collections.abc import Collection, Mapping, Sequence
from functools import cache, cached_property
from itertools import compress
from operator import attrgetter
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from obbtool.backends.host import argsort_descending
from obbtool.core.arrays import Floats, Indices, Mask
from obbtool.core.classes import name_normaliser, sort_classes
from obbtool.core.errors import ObbError
from obbtool.core.names import Name
from obbtool.core.values import FrozenStruct
from obbtool.evaluation.curves import Curves, aps_by_class, count_true_positives
from obbtool.evaluation.matching import Verdict, Verdicts, VerdictTable
from obbtool.evaluation.protocol import Protocol
from obbtool.ops.ordering import split_by_code

# The keys of `Tally.columns`.
CREDITS = "credits"
"""[2, detections]: what each detection adds to precision and to recall."""
IMAGE_ORDER = "image order"
"""A number for each detection's image, which breaks ties between scores."""
HAS_BOX = "has box"
"""Whether each detection has the kind of box that is scored. KITTI's may be only 2D or only 3D."""
IS_SAMPLED = "is sampled"
"""[thresholds, detections]: whether the precision-recall curve has a point at this detection."""


class Tally(NamedTuple):
    """The result of one run of the matcher. Each array's last axis is for classes or detections."""

    objects: Indices
    """The number of ground-truth objects of each class, without the ignored ones."""
    verdicts: VerdictTable
    columns: Mapping[str, NDArray[Any]]
    """Other values that the protocol's stages recorded for each detection."""

    @classmethod
    def merge(cls, parts: Sequence[Self], codes: Sequence[NDArray[np.int32]], classes: int) -> Self:
        """Concatenate tallies. For each part, `codes` gives the new code of each of its classes."""
        objects = np.zeros(classes, np.int64)
        for part, new_codes in zip(parts, codes, strict=True):
            np.add.at(objects, new_codes, part.objects)
        filled = [part for part in parts if len(part.verdicts.common)] or parts
        keys = [key for key in filled[0].columns if all(key in part.columns for part in filled)]
        columns = {key: np.hstack([part.columns[key] for part in filled]) for key in keys}
        return cls(objects, VerdictTable.concatenate([part.verdicts for part in filled]), columns)

    def take(self, order: Indices) -> Self:
        """Select or reorder the detections."""
        columns = {key: column[..., order] for key, column in self.columns.items()}
        return self._replace(verdicts=self.verdicts.take(order), columns=columns)


class PrecisionRecall(NamedTuple):
    """One class's curve at the first threshold, with a point for each detection that counts.

    Attributes
    ----------
    recall, precision : ndarray
        Of this detection and all that score higher. Precision is not interpolated.
    scores : ndarray
        The detections' scores, descending. NaN if they have none.
    """

    recall: Floats
    precision: Floats
    scores: Floats


class EvaluationState(FrozenStruct, frozen=True, eq=False, dict=True):
    """The class, score and verdicts of each detection, by descending score.

    Ties keep their input order.
    """

    protocol: Protocol
    classes: Sequence[str]
    listed: Sequence[str]
    """The classes that the user gave, if any."""
    labels: NDArray[np.integer[Any]]
    tally: Tally
    parts: Mapping[str, Tally]
    """A tally for each subset and variant in the protocol's table."""
    given_scores: Floats | None
    ranking: Indices | slice
    """The order that sorts `given_scores`. It is applied only when the scores are needed."""
    images: int
    left_out: Sequence[int]
    """For each of the protocol's ignore rules, the number of boxes to warn about."""
    always_scored: Collection[str] = ()
    """Classes that count even without detections, to be comparable with another evaluation."""

    @classmethod
    def merge(cls, parts: Sequence[Self]) -> Self:
        """The state of all the parts' images together."""
        filled, listed = [part for part in parts if len(part.labels)] or parts, parts[0].listed
        with_objects = (name for part in parts for name in part.classes_with_objects)
        respell = cache(name_normaliser(listed or dict.fromkeys(with_objects)))
        classes = sort_classes({respell(name) for part in parts for name in part.classes}, listed)
        code_of: dict[Name, int] = {name: code for code, name in enumerate(classes)}
        codes = [np.array([code_of[respell(n)] for n in part.classes], np.int32) for part in parts]
        tally = Tally.merge([part.tally for part in parts], codes, len(classes))

        if len({part.scored for part in filled}) > 1:
            raise ObbError("some detections have scores and others have none. Give each a score.")
        scores = np.concatenate([part.scores for part in filled])
        if not filled[0].scored:
            order = np.arange(len(scores))
        elif IMAGE_ORDER in tally.columns:
            by_image = np.argsort(tally.columns[IMAGE_ORDER], kind="stable")
            order = by_image[argsort_descending(scores[by_image])]
        else:
            order = argsort_descending(scores)
        labels = [new_codes[part.labels] for new_codes, part in zip(codes, parts, strict=True)]
        sub_tallies = {
            name: Tally.merge([part.parts[name] for part in parts], codes, len(classes))
            for name in parts[0].parts
        }
        return cls(
            protocol=min((part.protocol for part in filled), key=attrgetter("is_axis_aligned")),
            classes=classes,
            listed=listed,
            labels=np.concatenate(labels)[order],
            tally=tally.take(order),
            parts={name: sub_tally.take(order) for name, sub_tally in sub_tallies.items()},
            given_scores=scores[order] if filled[0].scored else None,
            ranking=slice(None),
            images=sum(part.images for part in parts),
            left_out=list(map(sum, zip(*(part.left_out for part in parts), strict=True))),
        )

    @cached_property
    def is_scored(self) -> Mask:
        """Which classes count. KITTI leaves out a class that the detector does not report."""
        is_scored = self.has_detections(self.tally) | (self.protocol.mean_over == "listed")
        return np.logical_or(is_scored, [name in self.always_scored for name in self.classes])

    @cached_property
    def objects(self) -> Indices:
        """The number of objects of each class that count."""
        return self.tally.objects * self.is_scored

    @cached_property
    def verdicts(self) -> Verdicts:
        """[thresholds, detections]. The detections of a class that is not scored are ignored."""
        verdicts = self.tally.verdicts.array
        if self.is_scored.all():
            return verdicts
        return np.where(self.is_scored[self.labels], verdicts, np.int8(Verdict.IGNORED))

    @cached_property
    def true_positives(self) -> Indices:
        """[thresholds, classes]: the number of true positives that count."""
        counts = count_true_positives(self.tally.verdicts, self.labels, len(self.classes))
        return counts * self.is_scored

    @property
    def scored(self) -> bool:
        return self.given_scores is not None

    @cached_property
    def scores(self) -> Floats:
        """The scores in descending order. All are 1 if the detections have none."""
        given = self.given_scores
        return np.ones(len(self.labels)) if given is None else given[self.ranking]

    @cached_property
    def by_class(self) -> list[Indices]:
        """The rows of each class's detections."""
        return split_by_code(self.labels.astype(np.int64, copy=False), len(self.classes))

    @property
    def classes_with_objects(self) -> list[str]:
        return list(compress(self.classes, self.tally.objects))

    @property
    def classes_to_average(self) -> Sequence[str]:
        """The classes that are averaged when `mean_over` is "listed"."""
        return self.protocol.classes or self.listed or self.classes

    def has_detections(self, tally: Tally) -> Mask:
        """For each class, whether it has detections. All are True unless the protocol is KITTI."""
        if HAS_BOX not in tally.columns:
            return np.ones(len(self.classes), bool)
        return np.bincount(self.labels[tally.columns[HAS_BOX]], minlength=len(self.classes)) > 0

    @cached_property
    def aps(self) -> Floats:
        """[thresholds, classes]. NaN for a class without objects that count."""
        return self.aps_of(self.tally._replace(objects=self.objects))

    def aps_of(self, tally: Tally) -> Floats:
        """[thresholds, classes]: the AP in one of this state's tallies."""
        if IS_SAMPLED not in tally.columns:
            return aps_by_class(self.protocol.average, tally.verdicts, self.labels, tally.objects)
        no_aps = [np.nan] * len(self.protocol.thresholds)
        aps = [
            self.aps_among(rows, truths, tally) if truths else no_aps
            for rows, truths in zip(self.by_class, tally.objects.tolist(), strict=True)
        ]
        return np.array(aps).T

    def aps_among(self, rows: Indices, truths: int, tally: Tally | None = None) -> list[float]:
        """The AP at each threshold of some detections of one class, which has `truths` objects."""
        _, verdicts, columns = tally or self.tally
        aps = []
        for threshold, row in enumerate(verdicts.array[:, rows]):
            is_tp, is_counted = row == Verdict.TRUE_POSITIVE, row != Verdict.IGNORED
            if IS_SAMPLED in columns:
                is_sampled = columns[IS_SAMPLED][threshold, rows]
                curve = Curves.sampled(is_tp, is_counted, self.scores[rows], is_sampled, truths)
            else:
                curve = Curves.of(is_tp[is_counted], truths)
            aps.append(float(self.protocol.average.of(curve)[0]))
        return aps

    def curve(self, code: int, threshold: int = 0) -> PrecisionRecall:
        """The precision-recall curve of one class, at the threshold with this index."""
        rows, verdicts = self.by_class[code], self.verdicts[threshold]
        rows = rows[verdicts[rows] != Verdict.IGNORED]
        tp = np.cumsum(verdicts[rows] == Verdict.TRUE_POSITIVE)
        return PrecisionRecall(
            recall=tp / max(self.objects[code], 1),
            precision=tp / np.arange(1, len(rows) + 1),
            scores=self.scores[rows] if self.scored else np.full(len(rows), np.nan),
        )
