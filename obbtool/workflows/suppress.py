"""NMS of tables of detections, and merging tiles into whole images."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from obbtool.backends import Backend, get_backend
from obbtool.backends.host import release_freed_memory
from obbtool.core import progress
from obbtool.core.arguments import (
    FilePath,
    as_limit,
    as_not_negative,
    as_number,
    as_positive,
    as_threshold,
    is_path,
    split_keywords,
)
from obbtool.core.arrays import Flags, Floats, Indices
from obbtool.core.box_column import BoxColumn
from obbtool.core.coordinates import (
    PixelRule,
    check_antimeridian,
    check_can_be_joined,
    check_one_space,
    check_one_space_per_image,
)
from obbtool.core.detections import Detections
from obbtool.core.errors import (
    ObbError,
    OptionError,
    argument,
    checking_options,
    counted,
    listed,
    one_of,
    option,
    quoted,
    warn,
)
from obbtool.core.names import Name, Names, respeller
from obbtool.core.undecided import check_groups_decided
from obbtool.io import arrays
from obbtool.io.files.guard import replaced_inputs
from obbtool.io.files.sink import is_stream, write_file
from obbtool.io.options import READ_KEYWORDS, ReadOptions, read_options
from obbtool.io.reading import Source
from obbtool.io.writing import Decimals
from obbtool.ops.measures import measure_named
from obbtool.ops.nms.arrays import pad
from obbtool.ops.nms.engine import (
    NmsOutcome,
    NmsRules,
    pixel_inclusive_boxes,
    run_nms,
    run_nms_by_part,
)
from obbtool.ops.nms.methods import METHODS
from obbtool.ops.ordering import first_k_by_code, split_by_code
from obbtool.ops.tables import TableLike

# JOINED from workflows.table: NMS of tables of detections, within each image and class.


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


# JOINED from workflows.padded: Detections as the array of fixed shape that Paddle-Lite's MLU
# bridge gives.


_MAX_INDEX = 1 << 24


def as_padded(detections: Detections, length: int) -> Floats:
    """Rows of class, score and box as [images, length, 2 + size], by class, padded with -1.

    Within a class, rows stay in input order.
    """
    images, count = _numbered_padded(detections.images, "Images")
    labels, _ = _numbered_padded(detections.labels, "Classes")
    scores, boxes = detections.required_scores(), detections.boxes
    rows = np.column_stack([labels.astype(boxes.dtype), scores, boxes])
    return pad(rows[np.lexsort((labels, images))], np.bincount(images, minlength=count), length)


def _numbered_padded(names: Names, what: str) -> tuple[Indices, int]:
    """Each row's number, and the total count. Integer names keep their values, gaps included."""
    indices = [name for name in names.table if isinstance(name, int) and 0 <= name < _MAX_INDEX]
    if len(indices) == len(names.table):
        return np.array(indices, np.int64)[names.codes], max(indices, default=-1) + 1
    if names.table != (None,):
        progress.note(f"{what} are numbered from 0: {listed(names.table, 100)}.")
    return names.codes, len(names.table)


def write_padded(
    path: FilePath, format: str, length: int, decimals: Decimals, detections: Detections
) -> None:
    if not is_stream(path) and replaced_inputs([path]):
        raise ObbError(f"{path} is also an input, and would be lost. Choose another name.")
    rows = as_padded(decimals.apply(detections, as_text=format != "npy"), length)
    write_file(path, arrays.encode_array(rows, format))


# JOINED from workflows.suppress: NMS of tables of detections, and merging tiles into whole images.


NMS_IOU, MERGE_IOU = 0.5, 0.1
"""The default thresholds. The second is that of the DOTA devkit's multi-process script."""


def suppress(
    detections: TableLike | Sequence[Detections],
    iou_threshold: float = NMS_IOU,
    *,
    class_agnostic: bool = False,
    across_images: bool = False,
    score_threshold: float | None = None,
    class_iou: Mapping[str, float] | None = None,
    class_score_threshold: Mapping[str, float] | None = None,
    nms_top_k: int = -1,
    keep_top_k: int = -1,
    eta: float = 1.0,
    background_label: str | int | None = None,
    pixel_inclusive: bool = False,
    mode: str = "iou",
    method: str = "hard",
    sigma: float = 0.5,
    backend: str | Backend | None = None,
    **reading: Any,
) -> Detections:
    """Non-maximum suppression within each image and class, as `obbtool nms` does it.

    Parameters
    ----------
    detections : Detections, path, or a list of either
        Several count as one, except that `method="fuse"` takes them for an ensemble.
    iou_threshold : float, default 0.5
        A detection is suppressed by a kept one that overlaps it by strictly more than this.
    class_agnostic : bool, default False
        Let different classes suppress each other.
    across_images : bool, default False
        Let different images suppress each other, as overlapping scenes of a map should.
    score_threshold : float, optional
        Drop the detections that do not score above this: first, and again after soft decay.
    class_iou, class_score_threshold : dict of str to float, optional
        Some classes' own thresholds.
    nms_top_k : int, default -1
        Let only this many of each image and class compete. -1 is no limit.
    keep_top_k : int, default -1
        Keep only this many survivors in each image. -1 is no limit.
    eta : float, default 1
        After each kept box, multiply a threshold that is above 0.5 by this (adaptive NMS).
    background_label : str or int, optional
        Drop this class.
    pixel_inclusive : bool, default False
        Take an hbox to be x2 - x1 + 1 wide.
    mode : {"iou", "iof", "ios", "probiou", "bev"}
        The measure of overlap. "iof" divides by the area of the lower-scoring box.
    method : {"hard", "fast", "soft-linear", "soft-gaussian", "fuse"}
        Whether a suppressed box is dropped, dropped while it still suppresses others, given a lower
        score, or averaged into the kept one.
    sigma : float, default 0.5
        "soft-gaussian" multiplies a score by exp(-overlap² / sigma).
    backend : str, optional
        Where to compute: "cpu", "cuda", "mlu-stub" or "torch:DEVICE". The default is
        `$OBBTOOL_BACKEND`, or "cpu".
    **reading
        The keywords of `read`; and `scores`, the path of scores for a file of boxes alone.

    Returns
    -------
    Detections
        The survivors with all their columns, by image as first seen and then by descending score.

    Examples
    --------
    >>> boxes = [[0, 0, 4, 2], [0, 0, 3, 2], [0, 0, 4, 2]]
    >>> found = Detections.from_arrays(boxes, scores=[0.9, 0.8, 0.7], labels=["a", "a", "b"])
    >>> suppress(found).scores
    array([0.9, 0.7])
    >>> suppress(found, method="soft-linear").scores
    array([0.9, 0.7, 0.2])
    """
    options = nms_options(
        iou_threshold,
        class_agnostic=class_agnostic,
        across_images=across_images,
        score_threshold=score_threshold,
        class_iou=class_iou,
        class_score_threshold=class_score_threshold,
        nms_top_k=nms_top_k,
        keep_top_k=keep_top_k,
        eta=eta,
        background_label=background_label,
        pixel_inclusive=pixel_inclusive,
        mode=mode,
        method=method,
        sigma=sigma,
    )
    engine = get_backend(backend)
    return _survivors(_tables(detections, options, reading_for(options, reading)), options, engine)


@checking_options()
def nms_options(
    iou_threshold: float,
    *,
    class_agnostic: bool,
    across_images: bool,
    score_threshold: float | None,
    class_iou: Mapping[str, float] | None,
    class_score_threshold: Mapping[str, float] | None,
    nms_top_k: int,
    keep_top_k: int,
    eta: float,
    background_label: str | int | None,
    pixel_inclusive: bool,
    mode: str,
    method: str,
    sigma: float,
) -> NmsOptions:
    """The keywords of `suppress`, checked."""
    rules = NmsRules(
        as_threshold(iou_threshold, "iou_threshold"),
        METHODS[one_of("method", method, METHODS)],
        measure_named(mode),
        None if score_threshold is None else as_number(score_threshold, "score_threshold"),
        as_limit(nms_top_k, "nms_top_k"),
        as_not_negative(eta, "eta"),
        as_positive(sigma, "sigma"),
    )
    if rules.eta < 1 and not (rules.method.takes_eta and rules.measure.built_in_mode(False)):
        raise ObbError(
            f"{argument('eta')} works only with {option('method', 'hard')}, and "
            f"{option('mode', 'iou')} or {option('mode', 'ios')}."
        )
    return NmsOptions(
        rules,
        class_agnostic,
        across_images,
        {name: as_threshold(own, "class_iou") for name, own in (class_iou or {}).items()},
        {
            name: as_number(own, "class_score_threshold")
            for name, own in (class_score_threshold or {}).items()
        },
        as_limit(keep_top_k, "keep_top_k"),
        background_label,
        pixel_inclusive,
    )


def reading_for(
    options: NmsOptions, reading: Mapping[str, Any], are_tiles: bool = False
) -> ReadOptions:
    """Where each box has a score for every class, the reader skips what NMS would drop first."""
    own, others = split_keywords(reading, ["scores"], READ_KEYWORDS)
    plain, label = read_options(**others), options.background_label
    return plain.replace(
        scores=None if own.get("scores") is None else os.fspath(own["scores"]),
        score_floor=None if options.class_score_threshold else options.rules.score_threshold,
        background=label + (plain.first_class_id or 0)
        if isinstance(label, int) and label >= 0
        else -1,
        files_are_images=are_tiles,
        are_tiles=are_tiles,
    )


def _tables(detections: Any, options: NmsOptions, reading: ReadOptions) -> list[Detections]:
    """A table for each model of an ensemble. Otherwise paths are read together, as one."""
    is_list = isinstance(detections, list | tuple)
    if reading.scores is not None and not (
        is_path(detections) and (not is_list or len(detections) == 1)
    ):
        raise OptionError(
            f"{argument('scores')} goes with one file of boxes. For several, use NPZ files."
        )
    stay_apart = is_list and (options.rules.method.combine or not is_path(detections))
    return [Source.of(own, reading).read() for own in (detections if stay_apart else [detections])]


def _survivors(tables: list[Detections], options: NmsOptions, backend: Backend) -> Detections:
    kept = suppress_tables(tables, options, backend)
    progress.note(f"Kept {len(kept):,} of {counted(sum(map(len, tables)), 'detection')}.")
    return kept
