"""All that the figures need of an evaluation, without its boxes. Parts of a data set add up."""

from collections.abc import Mapping, Sequence
from functools import cache, cached_property
from itertools import compress
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from obbtool.core.arrays import Flags, Floats, Indices
from obbtool.core.class_numbers import in_class_order
from obbtool.core.errors import ObbError
from obbtool.core.names import Name, respeller
from obbtool.core.values import Value
from obbtool.evaluation.curves import Curves, aps_by_class
from obbtool.evaluation.matching import Verdict, Verdicts
from obbtool.evaluation.protocol import Protocol
from obbtool.ops.ordering import argsort_descending, split_by_code

CREDITS, IMAGE_ORDER, IS_ATTEMPT, IS_SAMPLED = "credits", "image order", "is attempt", "is sampled"
"""Columns: what a detection adds to precision and recall; its image's place among tied scores;
whether it has the box that is scored; and, at each threshold, whether the curve has a point at it.
"""


class Tally(NamedTuple):
    """What one run of the matcher gave. Each array's last axis is for classes or detections."""

    objects: Indices
    """How many of each class are to be found."""
    verdicts: Verdicts
    """A row for each threshold."""
    columns: Mapping[str, NDArray[Any]]
    """What else the protocol's stages have noted of each detection."""

    @classmethod
    def merged(
        cls, parts: Sequence[Self], codes: Sequence[NDArray[np.int32]], classes: int
    ) -> Self:
        """`codes` are the new ones of each part's classes."""
        objects = np.zeros(classes, np.int64)
        for part, own in zip(parts, codes, strict=True):
            np.add.at(objects, own, part.objects)
        filled = [part for part in parts if part.verdicts.size] or parts
        keys = [key for key in filled[0].columns if all(key in part.columns for part in filled)]
        columns = {key: np.hstack([part.columns[key] for part in filled]) for key in keys}
        return cls(objects, np.hstack([part.verdicts for part in filled]), columns)

    def in_order(self, order: Indices | slice) -> Self:
        columns = {key: column[..., order] for key, column in self.columns.items()}
        return self._replace(verdicts=self.verdicts[:, order], columns=columns)


class PrecisionRecall(NamedTuple):
    """One class's curve at the first threshold, with a point for each detection that counts.

    Attributes
    ----------
    recall, precision : ndarray
        Among this detection and all that score higher. Precision is not interpolated.
    scores : ndarray
        The detections' scores, descending. NaN if they have none.
    """

    recall: Floats
    precision: Floats
    scores: Floats


class EvaluationState(Value, frozen=True, eq=False, dict=True):
    """Detections come by descending score, ties in input order."""

    protocol: Protocol
    classes: Sequence[str]
    listed: Sequence[str]
    """The classes that the user gave, if any."""
    labels: NDArray[np.integer[Any]]
    tally: Tally
    parts: Mapping[str, Tally]
    """For the subsets and variants in the protocol's table."""
    given_scores: Floats | None
    ranking: Indices | slice
    """The order of the given scores, which only curves and merging need to apply."""
    images: int
    left_out: Sequence[int]
    """What each of the protocol's ignore rules has counted."""

    @classmethod
    def merged(cls, parts: Sequence[Self]) -> Self:
        """The state of all the parts' images together."""
        protocol, listed = parts[0].protocol, parts[0].listed
        with_objects = (name for part in parts for name in compress(part.classes, part.objects))
        respell = cache(respeller(listed or dict.fromkeys(with_objects)))
        classes = in_class_order({respell(name) for part in parts for name in part.classes}, listed)
        places: dict[Name, int] = {name: code for code, name in enumerate(classes)}
        codes = [np.array([places[respell(n)] for n in part.classes], np.int32) for part in parts]
        tally = Tally.merged([part.tally for part in parts], codes, len(classes))

        filled = [part for part in parts if len(part.labels)] or parts
        if len({part.scored for part in filled}) > 1:
            raise ObbError("some detections have scores and others have none. Give each a score.")
        scores = np.concatenate([part.scores for part in filled])
        order: Indices | slice = slice(None)
        if filled[0].scored and IMAGE_ORDER in tally.columns:
            by_image = np.argsort(tally.columns[IMAGE_ORDER], kind="stable")
            order = by_image[argsort_descending(scores[by_image])]
        elif filled[0].scored:
            order = argsort_descending(scores)
        labels = [own[part.labels] for own, part in zip(codes, parts, strict=True)]
        return cls(
            protocol=protocol,
            classes=classes,
            listed=listed,
            labels=np.concatenate(labels)[order],
            tally=tally.in_order(order),
            parts={
                name: Tally.merged(
                    [own.parts[name] for own in parts], codes, len(classes)
                ).in_order(order)
                for name in parts[0].parts
            },
            given_scores=scores[order] if filled[0].scored else None,
            ranking=slice(None),
            images=sum(part.images for part in parts),
            left_out=list(map(sum, zip(*(part.left_out for part in parts), strict=True))),
        )

    def compacted(self) -> Self:
        """The same in the least memory, to be kept or sent."""
        scores = self.scores.copy() if self.scored else None
        labels = self.labels.astype(np.int32)
        return self.replace(labels=labels, given_scores=scores, ranking=slice(None))

    @property
    def objects(self) -> Indices:
        return self.tally.objects

    @property
    def verdicts(self) -> Verdicts:
        return self.tally.verdicts

    @property
    def scored(self) -> bool:
        return self.given_scores is not None

    @cached_property
    def scores(self) -> Floats:
        """All equal if there are none."""
        given = self.given_scores
        return np.ones(len(self.labels)) if given is None else given[self.ranking]

    @cached_property
    def by_class(self) -> list[Indices]:
        return split_by_code(self.labels.astype(np.int64, copy=False), len(self.classes))

    @property
    def listed_or_all(self) -> Sequence[str]:
        """The classes that a mean over "listed" takes."""
        return self.protocol.classes or self.listed or self.classes

    def is_attempted(self, tally: Tally) -> Flags:
        """For each class. Most protocols score one whether or not the detector gave any."""
        if IS_ATTEMPT not in tally.columns:
            return np.ones(len(self.classes), bool)
        return np.bincount(self.labels[tally.columns[IS_ATTEMPT]], minlength=len(self.classes)) > 0

    @cached_property
    def aps(self) -> Floats:
        """[thresholds, classes]. NaN for a class without objects."""
        return self.aps_of(self.tally)

    def aps_of(self, tally: Tally) -> Floats:
        if IS_SAMPLED not in tally.columns:
            return aps_by_class(self.protocol.average, tally.verdicts, self.labels, tally.objects)
        each = zip(self.by_class, tally.objects.tolist(), strict=True)
        nothing = [np.nan] * len(tally.verdicts)
        return np.array([self.aps_among(own, n, tally) if n else nothing for own, n in each]).T

    def aps_among(self, rows: Indices, truths: int, tally: Tally | None = None) -> list[float]:
        """The AP of these detections, all of one class, at each threshold."""
        _, verdicts, columns = tally or self.tally
        is_hit, counts = (
            verdicts[:, rows] == Verdict.TRUE_POSITIVE,
            verdicts[:, rows] != Verdict.IGNORED,
        )
        if IS_SAMPLED in columns:
            each = zip(is_hit, counts, columns[IS_SAMPLED][:, rows], strict=True)
            curves = [
                Curves.sampled(own, some, self.scores[rows], times, truths)
                for own, some, times in each
            ]
        else:
            curves = [
                Curves.of(own[some], truths) for own, some in zip(is_hit, counts, strict=True)
            ]
        return [float(self.protocol.average.of(own)[0]) for own in curves]

    def curve(self, code: int) -> PrecisionRecall:
        rows = self.by_class[code]
        rows = rows[self.verdicts[0, rows] != Verdict.IGNORED]
        found = np.cumsum(self.verdicts[0, rows] == Verdict.TRUE_POSITIVE)
        return PrecisionRecall(
            recall=found / max(self.objects[code], 1),
            precision=found / np.arange(1, len(rows) + 1),
            scores=self.scores[rows] if self.scored else np.full(len(rows), np.nan),
        )
