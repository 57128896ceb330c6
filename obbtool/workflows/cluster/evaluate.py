"""`evaluate` on a cluster. Each task scores one file (a shard), and the client merges the results.

How image and class names match the ground truth's depends on all the shards together. So each shard
first sends one sample detection for each image and class. The client joins the samples with the
ground truth exactly as one machine would join all the detections, and sends each shard a plan.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from obbtool.backends import Backend, get_backend
from obbtool.core.arrays import Indices, Mask
from obbtool.core.boxes import HBOX
from obbtool.core.coordinates import coordinate_spaces
from obbtool.core.detections import Detections
from obbtool.core.errors import ObbError, OptionError
from obbtool.core.images import EMPTY_IMAGE_TABLE, ImageTable, Size
from obbtool.core.names import Name, Names, Origins
from obbtool.core.units import Unit
from obbtool.evaluation.diagnosis.sample import LARGE, choose_images
from obbtool.evaluation.inputs import Inputs
from obbtool.evaluation.protocol import Protocol
from obbtool.evaluation.result import Evaluation, make_evaluation
from obbtool.evaluation.scoring import Scoring, diagnose
from obbtool.evaluation.state import EvaluationState
from obbtool.evaluation.verdicts import check_units, match_detections
from obbtool.io.images.sizes import in_pixels
from obbtool.io.reading import read_sources
from obbtool.io.undo import CLASS_SHIFT, UndoContext, parse_undo_step, undo_convention_errors
from obbtool.ops.ordering import split_by_code
from obbtool.ops.tables import TableLike
from obbtool.workflows.cluster.tasks import (
    Scheduler,
    Shard,
    check_whole_images,
    connect,
    shards_of,
)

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
    """The image sizes by which to scale normalised detections. Empty if they need no scaling."""
    diagnosed_images: Mask
    """The images whose detections the client needs back, to look for convention errors."""


def evaluate_on_cluster(
    scheduler: str | Scheduler,
    detections: TableLike,
    scoring: Scoring,
    backend: str | Backend | None,
) -> Evaluation:
    """Score each file of the detections as one task. `backend` is that of the workers."""
    source, protocol = scoring.source(detections), scoring.protocol
    if not source.paths:
        raise OptionError(
            "the workers of a cluster can read detections only from files. Give the detections as "
            "a path."
        )
    if isinstance(scheduler, str):
        scheduler = Scheduler(scheduler, backend if isinstance(backend, str) else None)
    # The order of the classes can depend on all the shards, so the client undoes class shifts.
    undo_steps = source.options.undo or ()
    class_shifts = [step for step in undo_steps if parse_undo_step(step)[0] is CLASS_SHIFT]
    box_steps = tuple(step for step in undo_steps if step not in class_shifts)
    shards = shards_of(source.paths, source.options.replace(undo=box_steps))

    with connect(scheduler.address) as cluster:
        samples = cluster.map("Reading", _read_sample, shards)
        inputs, codes = _join_samples(samples, scoring, class_shifts)
        # A plan does not carry the coordinate system.
        check_units(inputs, protocol.adapted_to(inputs))
        *plans, remainder = _make_plans(inputs, shards, codes)
        results = cluster.map("Matching", partial(_score_shard, scheduler, protocol), shards, plans)
    missed = match_detections(
        remainder.inputs.replace(images=inputs.images), protocol, get_backend("cpu")
    )
    state = EvaluationState.merge([*(state for state, _ in results), missed.state])
    result = make_evaluation(state)
    diagnosed = _with_detections(inputs, [part for _, part in results])
    return replace(result, suspicions=diagnose(scoring, diagnosed, state))


def _read_sample(shard: Shard) -> _Sample:
    """On a worker: the first detection of each image and class."""
    detections = read_sources([shard.path], shard.reading)
    first_rows, _, counts = _group_rows(detections)
    boxes = detections[first_rows]
    return _Sample(replace(boxes, geometry=boxes.geometry.compact()), counts)


def _join_samples(
    samples: list[_Sample], scoring: Scoring, class_shifts: Sequence[str]
) -> tuple[Inputs, list[Indices]]:
    """Join all the samples with the ground truth.

    Also returns a [2, n] array for each shard: the image code and the class code of each sample.
    """
    boxes = Detections.concatenate([sample.boxes for sample in samples])
    counts = np.concatenate([np.empty(0, np.int64), *(sample.counts for sample in samples)])
    shifted = undo_convention_errors(boxes, class_shifts, UndoContext(truth=scoring.truth))
    inputs = scoring.prepare(scoring.join(shifted, counts))
    if inputs.scored:
        inputs.detections.required_scores()
    codes = np.full((2, len(boxes)), _SKIPPED)
    rows = slice(None) if inputs.detection_rows is None else inputs.detection_rows
    codes[:, rows] = inputs.detections.images.codes, inputs.detections.labels.codes
    ends = np.cumsum([len(sample.boxes) for sample in samples], dtype=int)
    return inputs, np.split(codes, ends, axis=1)[:-1]


def _make_plans(inputs: Inputs, shards: Sequence[Shard], codes: list[Indices]) -> Iterator[_Plan]:
    """A plan for each shard, and a last one for the images that are in no shard."""
    images = inputs.truth.images
    shard_images = [np.setdiff1d(image_codes, _SKIPPED) for image_codes, _ in codes]
    check_whole_images(shards, (Names(part, images.table).tolist() for part in shard_images))
    shard_of_image = np.full(len(images.table), len(shards))
    for number, image_codes in enumerate(shard_images):
        shard_of_image[image_codes] = number
    objects = split_by_code(shard_of_image[images.codes], len(shards) + 1)
    other_images = np.flatnonzero(shard_of_image == len(shards))
    no_samples = np.empty((2, 0), np.int64)
    diagnosed = np.zeros(len(images.table), bool)
    diagnosed[choose_images(inputs, LARGE)[0]] = True
    make_plan = partial(_make_plan, inputs, diagnosed)
    return map(make_plan, objects, [*shard_images, other_images], [*codes, no_samples])


def _make_plan(
    inputs: Inputs, diagnosed: Mask, objects: Indices, images: Indices, codes: Indices
) -> _Plan:
    """One shard's plan. Images are renumbered, so a task is sent nothing about other shards."""
    truth = inputs.truth[objects]
    part = replace(
        truth,
        geometry=truth.geometry.compact(),
        images=Names(np.searchsorted(images, truth.images.codes), tuple(images.tolist())),
        origins=Origins.from_numbers("object", objects),
        image_table=EMPTY_IMAGE_TABLE,
        unit=next((space.unit for space in coordinate_spaces(truth)), Unit.PIXELS),
    )
    no_detections = replace(part[:0], scores=np.empty(0))
    sample_images = np.where(codes[0] == _SKIPPED, _SKIPPED, np.searchsorted(images, codes[0]))
    known, names = inputs.detections.image_table.sizes, truth.images.table
    sizes = {
        code: known[names[code]]
        for code in images.tolist()
        if inputs.was_scaled and names[code] in known
    }
    order = None if inputs.image_order is None else inputs.image_order[images]
    shard_inputs = Inputs(
        part, no_detections, inputs.listed, 0, inputs.scored, inputs.axis_aligned, image_order=order
    )
    return _Plan(shard_inputs, sample_images, codes[1], sizes, diagnosed[images])


def _score_shard(
    scheduler: Scheduler, protocol: Protocol, shard: Shard, plan: _Plan
) -> tuple[EvaluationState, Detections]:
    """On a worker: the shard's state, and its detections on the images that are diagnosed."""
    detections, truth = read_sources([shard.path], shard.reading), plan.inputs.truth
    first_rows, groups, _ = _group_rows(detections)
    if len(first_rows) != len(plan.images):
        raise ObbError(f"{shard.path} changed while it was being scored. Run the evaluation again.")
    named = replace(
        detections,
        images=Names(plan.images[groups], truth.images.table),
        labels=Names(plan.labels[groups], truth.labels.table),
    )
    kept = named[named.images.codes != _SKIPPED]
    if plan.sizes:
        kept = in_pixels(replace(kept, image_table=ImageTable(sizes=plan.sizes)))
    inputs = plan.inputs.replace(detections=replace(kept, unit=truth.unit))
    state = match_detections(inputs, protocol, scheduler.backend()).state_to_merge()
    part = kept[plan.diagnosed_images[kept.images.codes]]
    geometry = part.geometry.compact()
    return state, replace(
        part, geometry=geometry, extra_columns={}, format_columns={}, image_table=EMPTY_IMAGE_TABLE
    )


def _group_rows(detections: Detections) -> tuple[Indices, Indices, Indices]:
    """Group by image and class. Returns each group's first row, each row's group, and the sizes."""
    codes = detections.labels.subdivide(detections.images.codes)
    if len(detections.geometry.kinds()) > 1:  # The samples must show that not all are hboxes.
        codes = 2 * codes + detections.geometry.is_kind(HBOX)
    _, first_rows, groups, sizes = np.unique(
        codes, return_index=True, return_inverse=True, return_counts=True
    )
    return first_rows, groups, sizes


def _with_detections(inputs: Inputs, parts: Sequence[Detections]) -> Inputs:
    """Replace the samples with the detections that the shards sent back, named by image code."""
    if not parts:
        return inputs
    detections, samples = Detections.concatenate(parts), inputs.detections
    codes = np.array(detections.images.table, np.int64)[detections.images.codes]
    images = Names(codes, samples.images.table)
    return inputs.replace(
        detections=replace(detections, images=images, class_table=samples.class_table)
    )
