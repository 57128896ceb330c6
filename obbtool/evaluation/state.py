"""All that the figures need of an evaluation, without its boxes. Parts of a data set add up."""

from collections.abc import Sequence
from enum import IntEnum
from functools import cache, cached_property
from itertools import compress
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from obbtool.arrays import Floats, Indices
from obbtool.errors import ObbError
from obbtool.evaluation.curves import Curves
from obbtool.evaluation.protocols import Protocol
from obbtool.joining.tables import in_class_order
from obbtool.names import Name, respeller
from obbtool.ops.ordering import argsort_descending, split_by_code
from obbtool.values import Value


class Verdict(IntEnum):
    FALSE_POSITIVE = 0
    TRUE_POSITIVE = 1
    IGNORED = 2


Verdicts = NDArray[np.int8]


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
    objects: Indices
    """How many of each class are to be found."""
    labels: NDArray[np.integer[Any]]
    verdicts: Verdicts
    """A row for each threshold."""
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
        objects, labels = np.zeros(len(classes), np.int64), []
        for part in parts:
            codes = np.array([places[respell(name)] for name in part.classes], np.int32)
            np.add.at(objects, codes, part.objects)
            labels.append(codes[part.labels])

        filled = [part for part in parts if len(part.labels)] or parts
        if len({part.scored for part in filled}) > 1:
            raise ObbError("some detections have scores and others have none. Give each a score.")
        scores = np.concatenate([part.scores for part in filled])
        order = argsort_descending(scores) if filled[0].scored else slice(None)
        return cls(
            protocol=protocol,
            classes=classes,
            listed=listed,
            objects=objects,
            labels=np.concatenate(labels)[order],
            verdicts=np.hstack([part.verdicts for part in parts])[:, order],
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
        return self.listed or self.classes

    def ap(self, verdicts: Verdicts, truths: int) -> float:
        is_true = verdicts[verdicts != Verdict.IGNORED] == Verdict.TRUE_POSITIVE
        return float(self.protocol.average.of(Curves.of(is_true, truths))[0])

    def curve(self, code: int) -> PrecisionRecall:
        rows = self.by_class[code]
        rows = rows[self.verdicts[0, rows] != Verdict.IGNORED]
        found = np.cumsum(self.verdicts[0, rows] == Verdict.TRUE_POSITIVE)
        return PrecisionRecall(
            recall=found / max(self.objects[code], 1),
            precision=found / np.arange(1, len(rows) + 1),
            scores=self.scores[rows] if self.scored else np.full(len(rows), np.nan),
        )
