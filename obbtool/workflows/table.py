"""NMS of tables of detections, within each image and class."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from obbtool.backends import Backend
from obbtool.backends.host import release_freed_memory
from obbtool.core import progress
from obbtool.core.arrays import Flags, Indices
from obbtool.core.box_column import BoxColumn
from obbtool.core.coordinates import (
    check_antimeridian,
    check_can_be_joined,
    check_one_space,
    check_one_space_per_image,
)
from obbtool.core.detections import Detections
from obbtool.core.errors import ObbError, argument, counted, listed, option, quoted, warn
from obbtool.core.names import Name, Names, respeller
from obbtool.core.pixel_rules import PixelRule
from obbtool.core.undecided import check_groups_decided
from obbtool.ops.nms.engine import pixel_inclusive_boxes, run_nms, run_nms_by_part
from obbtool.ops.nms.rules import NmsOutcome, NmsRules
from obbtool.ops.ordering import first_k_by_code, split_by_code

_MANY_ROWS = 1 << 21


class NmsOptions(NamedTuple):
    """The keywords of `obbtool.suppress`, checked."""

    rules: NmsRules
    class_agnostic: bool = False
    across_images: bool = False
    class_iou: Mapping[str, float] = {}
    class_score_threshold: Mapping[str, float] = {}
    keep_top_k: int = -1
    background_label: Name = None
    pixel_inclusive: bool = False


def suppress_tables(
    inputs: Sequence[Detections], options: NmsOptions, backend: Backend
) -> Detections:
    """The survivors, by image as first seen and then by descending score."""
    check_can_be_joined(inputs)
    table, models, rules = Detections.concatenate(inputs), _numbered(inputs), options.rules
    table = replace(table, scores=table.required_scores())
    _check_coordinates(table, options)
    if options.background_label not in (None, -1):
        wanted = ~_is_background(table, options.background_label)
        table, models = table[wanted], models[wanted]
    if rules.method.changes_scores or rules.method.combine:
        _refuse_negative_scores(table, rules)

    with progress.stage(f"Suppressing among {counted(len(table), 'box')}"):
        images, labels = table.images.as_text().codes, table.labels.as_text()
        scenes = images * 0 if options.across_images else images
        outcome = _run(table, labels, scenes, options, backend)
        if combine := rules.method.combine:
            _refuse_unequal_polygons(table)
            boxes, outcome = combine(table.shapes, outcome, labels.within(scenes), models)
            table = replace(table, geometry=BoxColumn(boxes))
        kept = first_k_by_code(outcome.ranking(), images, options.keep_top_k)
        table = replace(table, scores=outcome.scores)
        del outcome  # The survivors may need as much memory again as the table.
        if len(kept) > _MANY_ROWS:
            release_freed_memory()
        return table[kept]


def _check_coordinates(table: Detections, options: NmsOptions) -> None:
    (check_one_space if options.across_images else check_one_space_per_image)(table)
    check_antimeridian(table)
    roles = {"image": not options.across_images, "label": not options.class_agnostic}
    check_groups_decided(table, [role for role, matters in roles.items() if matters])
    inclusive = [_pixel_inclusive_rule()] if options.pixel_inclusive else []
    for rule in *options.rules.measure.pixel_rules, *inclusive:
        rule.check(table)


def _pixel_inclusive_rule() -> PixelRule:
    """Made on each use, since the option is spelt as a flag or as a keyword."""
    return PixelRule(option("pixel_inclusive", True))


def _run(
    table: Detections, labels: Names, scenes: Indices, options: NmsOptions, backend: Backend
) -> NmsOutcome:
    groups = scenes if options.class_agnostic else labels.within(scenes)
    geometry, scores = table.geometry, table.required_scores()
    if options.pixel_inclusive and not _pixel_inclusive_rule().is_skipped_on(table):
        geometry = geometry.map(lambda rows, boxes: pixel_inclusive_boxes(boxes))
    if not (options.class_iou or options.class_score_threshold):
        return run_nms(geometry.uniform(), scores, groups, options.rules, backend)
    if options.class_agnostic:
        raise ObbError(f"thresholds by class cannot go with {option('class_agnostic', True)}.")
    parts = _by_class(labels, options.rules, options.class_iou, options.class_score_threshold)
    return run_nms_by_part(geometry.uniform(), scores, groups, parts, backend)


def _by_class(
    labels: Names, rules: NmsRules, ious: Mapping[str, float], floors: Mapping[str, float]
) -> Iterator[tuple[Indices, NmsRules]]:
    """Split the rows by the NMS rules that apply to their classes."""
    key = respeller(labels.table)
    own_iou, own_floor = (
        {key(str(name)): v for name, v in given.items()} for given in (ious, floors)
    )
    known = set(labels.table)
    if known and (unknown := [name for name in own_iou | own_floor if name not in known]):
        there = listed(name for name in labels.table if name is not None) or "no classes"
        warn(f"no class is {listed(unknown)}, given a threshold of its own: there are {there}.")
    each = [
        rules._replace(
            iou_threshold=own_iou.get(name, rules.iou_threshold),
            score_threshold=own_floor.get(name, rules.score_threshold),
        )
        for name in labels.table
    ]
    distinct = {own: number for number, own in enumerate(dict.fromkeys([rules, *each]))}
    codes = np.array([distinct[own] for own in each], np.int64)[labels.codes]
    return zip(split_by_code(codes, len(distinct)), distinct, strict=True)


def _numbered(inputs: Sequence[Detections]) -> Indices:
    if len(inputs) == 1:  # Fresh zeros take no memory.
        return np.zeros(len(inputs[0]), np.int64)
    return np.repeat(np.arange(len(inputs)), np.array(list(map(len, inputs)), np.int64))


def _is_background(table: Detections, label: Name) -> Flags:
    """Which rows are of the background class. An index refers to the table's class list, if any."""
    by_index: dict[Name, str] = dict(enumerate(table.class_table.listed))
    labels, name = table.labels.as_text(), by_index.get(label, str(label))
    spelling = respeller(labels.table)(name)
    if spelling in labels.table:
        return np.asarray(labels.codes == labels.table.index(spelling))
    # Do not warn about an unused index when all the classes are indices.
    known = [str(label) for label in labels.table if label is not None]
    if known and not all(map(str.isdecimal, [name, *known])):
        warn(f"no class is {quoted(name)}, the background label: there are {listed(known)}.")
    return np.zeros(len(labels), bool)


def _refuse_negative_scores(table: Detections, rules: NmsRules) -> None:
    scores = table.required_scores()
    floor = -np.inf if rules.score_threshold is None else rules.score_threshold
    if (negative := (floor < scores) & (scores < 0)).any():
        row = int(negative.argmax())
        raise ObbError(
            f"{table.origins.locate(row)}: the score is {scores[row]:g}, but {rules.method.name} "
            "multiplies by scores and needs them non-negative. Turn logits into probabilities."
        )


def _refuse_unequal_polygons(table: Detections) -> None:
    if table.shapes.width > 8 and len(parts := table.geometry.by_kind()) > 1:
        raise ObbError(
            f"{table.origins.locate(parts[-1][0][0])}: this polygon has {table.shapes.width // 2} "
            f"corners, but others have fewer, so they cannot be averaged. Use another "
            f"{argument('method')}."
        )
