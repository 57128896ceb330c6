"""`eval` on shards: each task returns its images' evaluation state, and the client merges those.

Matching image and class names to the ground truth's depends on all the shards together. So each
shard first sends one sample detection per class and image, and the client joins those exactly as a
single machine would join the full set.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from obbtool.backends import get_backend
from obbtool.core.arrays import Flags, Indices
from obbtool.core.coordinates import spaces_in
from obbtool.core.detections import Detections
from obbtool.core.errors import ObbError
from obbtool.core.images import NO_IMAGE_FACTS, ImageTable, Size
from obbtool.core.names import Name, Names, Origins
from obbtool.core.units import Unit
from obbtool.evaluation.diagnosis.sample import LARGE, chosen_images
from obbtool.evaluation.inputs import Inputs
from obbtool.evaluation.protocol import Protocol
from obbtool.evaluation.state import EvaluationState
from obbtool.evaluation.verdicts import check_units, match_detections
from obbtool.io.images.sizes import in_pixels
from obbtool.io.reading import read_sources
from obbtool.ops.ordering import split_by_code
from obbtool.workflows.cluster.tasks import Scheduler, Shard, check_whole_images, connected

_SKIPPED = -1


class _Sample(NamedTuple):
    boxes: Detections
    counts: Indices
    """How many of the shard's detections each sample represents."""


class _Plan(NamedTuple):
    """A shard's part of the ground truth, and its samples' image and class codes in that part."""

    inputs: Inputs
    images: Indices
    labels: Indices
    sizes: Mapping[Name, Size]
    """What to scale normalised detections by. Empty if they stay as they are."""
    diagnosed: Flags
    """The images whose detections the client wants back."""


def evaluate_shards(
    scheduler: Scheduler,
    shards: Sequence[Shard],
    join: Callable[[Detections, Indices], Inputs],
    protocol: Protocol,
) -> tuple[EvaluationState, Inputs]:
    """Evaluate shards on a cluster. Also returns all that a diagnosis of it would look at.

    `join` joins the sample detections, given how many each represents, with the ground truth.
    """
    with connected(scheduler.address) as cluster:
        inputs, codes = _joined(cluster.map("Reading", _sample, shards), join)
        check_units(inputs, protocol)  # A plan no longer knows its coordinate system.
        *plans, unsearched = _plans(inputs, shards, codes)
        results = cluster.map("Matching", partial(_match, scheduler, protocol), shards, plans)
    missed = match_detections(
        unsearched.inputs.replace(images=inputs.images), protocol, get_backend("cpu")
    )
    states, parts = [state for state, _ in results], [part for _, part in results]
    return EvaluationState.merged([*states, missed.state]), _with_detections(inputs, parts)


def _with_detections(inputs: Inputs, parts: Sequence[Detections]) -> Inputs:
    """The shards named each image by its code."""
    if not parts:
        return inputs
    found, known = Detections.concatenate(parts), inputs.detections
    images = Names(np.array(found.images.table, np.int64)[found.images.codes], known.images.table)
    return inputs.replace(detections=replace(found, images=images, class_table=known.class_table))


def _joined(
    samples: list[_Sample], join: Callable[[Detections, Indices], Inputs]
) -> tuple[Inputs, list[Indices]]:
    """Join all the samples. Also returns each shard's sample codes as [2, n]: images, classes."""
    boxes = Detections.concatenate([sample.boxes for sample in samples])
    inputs = join(boxes, np.concatenate([np.empty(0, np.int64), *(own.counts for own in samples)]))
    if inputs.scored:
        inputs.detections.required_scores()
    codes, kept = np.full((2, len(boxes)), _SKIPPED), inputs.detections
    rows = slice(None) if inputs.detection_rows is None else inputs.detection_rows
    codes[:, rows] = kept.images.codes, kept.labels.codes
    ends = np.cumsum([len(sample.boxes) for sample in samples], dtype=int)
    return inputs, np.split(codes, ends, axis=1)[:-1]


def _plans(inputs: Inputs, shards: Sequence[Shard], codes: list[Indices]) -> Iterator[_Plan]:
    """A plan for each shard, and a last one for the images that are in no shard."""
    images, owned = inputs.truth.images, [np.setdiff1d(own[0], _SKIPPED) for own in codes]
    check_whole_images(shards, (Names(own, images.table).tolist() for own in owned))
    homes = np.full(len(images.table), len(shards))
    for number, own in enumerate(owned):
        homes[own] = number
    objects = split_by_code(homes[images.codes], len(shards) + 1)
    unowned, no_samples = np.flatnonzero(homes == len(shards)), np.empty((2, 0), np.int64)
    diagnosed = np.zeros(len(images.table), bool)
    diagnosed[chosen_images(inputs, LARGE)[0]] = True
    return map(partial(_plan, inputs, diagnosed), objects, [*owned, unowned], [*codes, no_samples])


def _plan(
    inputs: Inputs, diagnosed: Flags, objects: Indices, images: Indices, codes: Indices
) -> _Plan:
    """One shard's plan. Images are renumbered, so a task is sent nothing about other shards."""
    truth = inputs.truth[objects]
    part = replace(
        truth,
        geometry=truth.geometry.compacted(),
        images=Names(np.searchsorted(images, truth.images.codes), tuple(images.tolist())),
        origins=Origins.within("object", objects),
        image_table=NO_IMAGE_FACTS,
        unit=next((own.unit for own in spaces_in(truth)), Unit.PIXELS),
    )
    nothing = replace(part[:0], scores=np.empty(0))
    own = np.where(codes[0] == _SKIPPED, _SKIPPED, np.searchsorted(images, codes[0]))
    known, names = inputs.detections.image_table.sizes, truth.images.table
    sizes = {
        code: known[names[code]]
        for code in images.tolist()
        if inputs.was_scaled and names[code] in known
    }
    order = None if inputs.image_order is None else inputs.image_order[images]
    alone = Inputs(part, nothing, inputs.listed, 0, inputs.scored, image_order=order)
    return _Plan(alone, own, codes[1], sizes, diagnosed[images])


def _groups(detections: Detections) -> tuple[Indices, Indices, Indices]:
    """Group by image and class. Returns each group's first row, each row's group, and the sizes."""
    groups = detections.labels.within(detections.images.codes)
    _, firsts, own, sizes = np.unique(
        groups, return_index=True, return_inverse=True, return_counts=True
    )
    return firsts, own, sizes


def _sample(shard: Shard) -> _Sample:
    detections = read_sources([shard.path], shard.reading)
    firsts, _, counts = _groups(detections)
    boxes = detections[firsts]
    return _Sample(replace(boxes, geometry=boxes.geometry.compacted()), counts)


def _match(
    scheduler: Scheduler, protocol: Protocol, shard: Shard, plan: _Plan
) -> tuple[EvaluationState, Detections]:
    detections, truth = read_sources([shard.path], shard.reading), plan.inputs.truth
    firsts, own, _ = _groups(detections)
    if len(firsts) != len(plan.images):
        raise ObbError(f"{shard.path} changed while it was being scored. Run this again.")
    named = replace(
        detections,
        images=Names(plan.images[own], truth.images.table),
        labels=Names(plan.labels[own], truth.labels.table),
    )
    kept = named[named.images.codes != _SKIPPED]
    if plan.sizes:
        kept = in_pixels(replace(kept, image_table=ImageTable(sizes=plan.sizes)))
    inputs = plan.inputs.replace(detections=replace(kept, unit=truth.unit))
    state = match_detections(inputs, protocol, scheduler.backend()).state.compacted()
    part = kept[plan.diagnosed[kept.images.codes]]
    geometry = part.geometry.compacted()
    return state, replace(
        part, geometry=geometry, extra_columns={}, stated={}, image_table=NO_IMAGE_FACTS
    )
