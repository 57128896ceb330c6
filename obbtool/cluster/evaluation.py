"""`eval` on shards: each task returns only scores, classes and verdicts.

How names are joined depends on all the shards together. So each first sends one sample for every
class in every image, and the client joins those as one machine would join the whole.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from obbtool.arrays import Floats, Indices
from obbtool.backends import get_backend
from obbtool.cluster.connection import connected
from obbtool.cluster.tasks import Scheduler, Shard, check_whole_images
from obbtool.detections import Detections, Origins
from obbtool.errors import ObbError
from obbtool.evaluation.inputs import Inputs
from obbtool.evaluation.metrics import Evaluation
from obbtool.evaluation.protocols import Protocol
from obbtool.evaluation.summary import tally
from obbtool.evaluation.verdicts import Matches, Verdicts, match_detections
from obbtool.formats.reading import read_sources
from obbtool.joining.coordinates import CRS
from obbtool.joining.tables import STANDS_FOR
from obbtool.names import Names
from obbtool.ops.ordering import argsort_descending, split_by_code

_SAMPLE = "image"
"""An extra column, under a key that no record can have there."""
SKIPPED = -1


class _Plan(NamedTuple):
    """A shard's share of the ground truth, and the codes there of each of its samples."""

    inputs: Inputs
    images: Indices
    labels: Indices


class _Judged(NamedTuple):
    scores: Floats
    labels: NDArray[np.int32]
    verdicts: Verdicts
    capped: int

    @classmethod
    def of(cls, matches: Matches) -> "_Judged":
        labels, capped = matches.labels.astype(np.int32), int(matches.capped.sum())
        return cls(matches.scores, labels, matches.verdicts, capped)


def evaluate_shards(
    scheduler: Scheduler,
    shards: Sequence[Shard],
    join: Callable[[Detections], Inputs],
    rules: Protocol,
) -> Evaluation:
    with connected(scheduler.address) as cluster:
        sides, codes = _joined(cluster.map("Reading", _samples, shards), join)
        plans = _plans(sides, shards, codes)
        judged = cluster.map("Matching", partial(_judge, scheduler, rules), shards, plans)

    nothing = match_detections(
        replace(sides, detections=sides.detections[:0]), rules, get_backend("cpu")
    )
    columns = zip(_Judged.of(nothing), *judged, strict=True)
    scores, labels, verdicts, capped = map(np.hstack, columns)
    ranking = argsort_descending(scores)
    by_class = split_by_code(labels[ranking], len(sides.classes))
    return tally(nothing, (verdicts[:, ranking[own]] for own in by_class), int(capped.sum()))


def _joined(
    parts: list[Detections], join: Callable[[Detections], Inputs]
) -> tuple[Inputs, list[Indices]]:
    """Also, for each shard, a row of its samples' image codes and a row of their class codes."""
    samples = Detections.concatenate(parts)
    numbers: Any = np.arange(len(samples))
    sides = join(replace(samples, extras={**samples.extras, _SAMPLE: numbers}))
    if sides.scored:
        replace(sides.detections, extras={}).required_scores()
    codes, kept = np.full((2, len(samples)), SKIPPED), sides.detections
    codes[:, kept.extras[_SAMPLE].astype(int)] = kept.images.codes, kept.labels.codes
    return sides, np.split(codes, np.cumsum(list(map(len, parts)), dtype=int), axis=1)[:-1]


def _plans(sides: Inputs, shards: Sequence[Shard], codes: list[Indices]) -> Iterator[_Plan]:
    images, owned = sides.truth.images, [np.setdiff1d(own[0], SKIPPED) for own in codes]
    check_whole_images(shards, (Names(own, images.table).tolist() for own in owned))
    homes = np.full(len(images.table), len(shards))
    for number, own in enumerate(owned):
        homes[own] = number
    objects = split_by_code(homes[images.codes], len(shards) + 1)
    return map(partial(_plan, sides), objects, owned, codes)


def _groups(detections: Detections) -> tuple[Indices, Indices, Indices]:
    """The first row of each class in each image; which of those each row goes with; how many do."""
    groups = detections.labels.within(detections.images.codes)
    _, firsts, own, sizes = np.unique(
        groups, return_index=True, return_inverse=True, return_counts=True
    )
    return firsts, own, sizes


def _samples(shard: Shard) -> Detections:
    detections = read_sources([shard.path], shard.reading)
    firsts, _, sizes = _groups(detections)
    samples = detections[firsts]
    crs = {key: column for key, column in samples.extras.items() if key == CRS}
    return replace(samples, extras={**crs, STANDS_FOR: sizes.astype(object)})


def _plan(sides: Inputs, objects: Indices, images: Indices, codes: Indices) -> _Plan:
    """Images are numbered anew, so that a task is sent nothing of the other shards'."""
    truth, table = sides.truth[objects], tuple(images.tolist())
    share = Detections(
        geometry=truth.geometry,
        images=Names(np.searchsorted(images, truth.images.codes), table),
        labels=truth.labels,
        origins=Origins.within("object", objects),
        extras={"difficult": truth.difficult.astype(object)},
    )
    own = np.where(codes[0] == SKIPPED, SKIPPED, np.searchsorted(images, codes[0]))
    return _Plan(replace(sides, truth=share, detections=share[:0]), own, codes[1])


def _judge(scheduler: Scheduler, rules: Protocol, shard: Shard, plan: _Plan) -> _Judged:
    detections, truth = read_sources([shard.path], shard.reading), plan.inputs.truth
    firsts, own, _ = _groups(detections)
    if len(firsts) != len(plan.images):
        raise ObbError(f"{shard.path} changed while it was being scored. Run this again.")
    named = replace(
        detections,
        images=Names(plan.images[own], truth.images.table),
        labels=Names(plan.labels[own], truth.labels.table),
    )
    sides = replace(plan.inputs, detections=named[named.images.codes != SKIPPED])
    return _Judged.of(match_detections(sides, rules, scheduler.backend()))
