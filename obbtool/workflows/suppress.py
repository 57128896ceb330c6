"""`suppress`: NMS on a table of detections, within each image and class."""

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
    as_in_range,
    as_limit,
    as_non_negative,
    as_number,
    as_positive,
    is_path,
    split_keywords,
)
from obbtool.core.arrays import Indices, Mask
from obbtool.core.box_column import BoxColumn
from obbtool.core.classes import name_normaliser
from obbtool.core.coordinates import (
    NeedsPixels,
    check_antimeridian,
    check_can_concatenate,
    check_one_space,
    check_one_space_per_image,
)
from obbtool.core.detections import Detections
from obbtool.core.errors import (
    ObbError,
    OptionError,
    one_of,
    option,
    option_name,
    plural,
    quote,
    quote_list,
    warn,
)
from obbtool.core.grouping import check_group_fields_known
from obbtool.core.names import Name, Names
from obbtool.io.options import READ_KEYWORDS, ClassScores, ReadOptions, Role, parse_read_options
from obbtool.io.reading import Source
from obbtool.ops.measures import measure_named
from obbtool.ops.nms.engine import (
    NmsRules,
    kept_rows,
    pixel_inclusive_boxes,
    run_nms,
    run_nms_by_part,
)
from obbtool.ops.nms.methods import METHODS
from obbtool.ops.ordering import first_k_by_code, split_by_code
from obbtool.ops.tables import TableLike

NMS_IOU = 0.5
MERGE_IOU = 0.1
"""The threshold of the DOTA devkit's multi-process merging script."""
_MANY_ROWS = 1 << 21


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
    """Suppress detections that overlap one with a higher score (NMS).

    Boxes are compared within one image and class. The kept boxes keep all their other fields.

    Parameters
    ----------
    detections : Detections, path, or a list of either
        Several inputs are joined into one. Only `method="fuse"` takes them as the models of an
        ensemble.
    iou_threshold : float, default 0.5
        Suppress a box if its overlap with a kept box is strictly above this.
    class_agnostic : bool, default False
        Let boxes of different classes suppress each other.
    across_images : bool, default False
        Let boxes in different images suppress each other. Use this for overlapping images whose
        boxes are in the same map coordinates.
    score_threshold : float, optional
        Drop boxes that score this or less, both before NMS and after Soft-NMS lowers their scores.
    class_iou : dict of str to float, optional
        IoU thresholds for single classes, such as ship=0.3,harbor=0.5. Other classes use
        `iou_threshold`.

        In Python, give `{"ship": 0.3, "harbor": 0.5}`.
    class_score_threshold : dict of str to float, optional
        Score thresholds for single classes, such as ship=0.3. Other classes use `score_threshold`.
    nms_top_k : int, default -1
        Before NMS, keep only this many of the best boxes of each image and class. -1 keeps all.
    keep_top_k : int, default -1
        After NMS, keep only this many of the best boxes of each image (-1 keeps all).
    eta : float, default 1
        Adaptive NMS: after each kept box, multiply the IoU threshold by this, as long as the
        threshold is above 0.5.
    background_label : str or int, optional
        Drop this class, given by its name or index.
    pixel_inclusive : bool, default False
        Measure an hbox as x2 - x1 + 1 wide and y2 - y1 + 1 high, as Paddle's normalized=false does.
    mode : {"iou", "iof", "ios", "probiou", "bev"}, default "iou"
        How overlap is measured. The intersection is divided by the union (iou), by the area of the
        lower-scoring box (iof), or by the smaller area (ios), which suits boxes truncated at tile
        edges. probiou is Ultralytics' measure. 3D boxes are compared by volume, or with bev by the
        IoU of their footprints.
    method : {"hard", "fast", "soft-linear", "soft-gaussian", "fuse"}, default "hard"
        What happens to a suppressed box. hard drops it. fast drops it, but it still suppresses
        others. soft-linear multiplies its score by 1 - IoU, and soft-gaussian by
        exp(-IoU² / sigma). fuse averages it into the kept box, and treats several inputs as an
        ensemble of models.
    sigma : float, default 0.5
        The sigma of soft-gaussian. A smaller value lowers the scores more.
    backend : str, optional
        Where to compute: "cpu", "cuda", "mlu-stub" or "torch:DEVICE". The default is
        `$OBBTOOL_BACKEND`, or "cpu".
    **reading
        The keywords of `read`. Also `scores`, the path of the scores for a file of boxes only.

    Returns
    -------
    Detections
        The kept boxes, ordered by image (in input order) and then by descending score.

    Examples
    --------
    >>> boxes = [[0, 0, 4, 2], [0, 0, 3, 2], [0, 0, 4, 2]]
    >>> found = Detections.from_arrays(boxes, scores=[0.9, 0.8, 0.7], labels=["a", "a", "b"])
    >>> suppress(found).scores
    array([0.9, 0.7])
    >>> suppress(found, method="soft-linear").scores
    array([0.9, 0.7, 0.2])
    """
    options = nms_options(**locals())
    backend = get_backend(backend)
    tables = read_tables(detections, options, reading_for(options, reading))
    return suppress_and_report(tables, options, backend, sum(map(len, tables)))


class NmsOptions(NamedTuple):
    """The checked options of `suppress` and `merge`."""

    rules: NmsRules
    class_agnostic: bool = False
    across_images: bool = False
    class_iou: Mapping[str, float] = {}
    class_score_threshold: Mapping[str, float] = {}
    keep_top_k: int = -1
    background_label: Name = None
    pixel_inclusive: bool = False


def nms_options(iou_threshold: float, **arguments: Any) -> NmsOptions:
    """Check the NMS options among the arguments of `suppress` or `merge`, and ignore the rest."""
    score_threshold = arguments["score_threshold"]
    rules = NmsRules(
        as_in_range(iou_threshold, "iou_threshold", -1, 1),
        METHODS[one_of("method", arguments["method"], METHODS)],
        measure_named(arguments["mode"]),
        None if score_threshold is None else as_number(score_threshold, "score_threshold"),
        as_limit(arguments["nms_top_k"], "nms_top_k"),
        as_non_negative(arguments["eta"], "eta"),
        as_positive(arguments["sigma"], "sigma"),
    )
    if rules.eta < 1 and not (rules.method.takes_eta and rules.measure.built_in_mode(False)):
        raise OptionError(
            f"{option_name('eta')} works only with {option('method', 'hard')}, together with "
            f"{option('mode', 'iou')}, {option('mode', 'ios')} or {option('mode', 'bev')}."
        )
    class_iou = {
        name: as_in_range(value, "class_iou", -1, 1)
        for name, value in (arguments["class_iou"] or {}).items()
    }
    class_score_threshold = {
        name: as_number(value, "class_score_threshold")
        for name, value in (arguments["class_score_threshold"] or {}).items()
    }
    if arguments["class_agnostic"] and (class_iou or class_score_threshold):
        raise OptionError(
            f"thresholds by class cannot be used with {option('class_agnostic', True)}."
        )
    return NmsOptions(
        rules,
        arguments["class_agnostic"],
        arguments["across_images"],
        class_iou,
        class_score_threshold,
        as_limit(arguments["keep_top_k"], "keep_top_k"),
        arguments["background_label"],
        arguments["pixel_inclusive"],
    )


def reading_for(
    options: NmsOptions, reading: Mapping[str, Any], role: Role = Role.BOXES
) -> ReadOptions:
    """The options for reading the input of NMS.

    If a file scores every box for every class, they let the reader skip what NMS would drop first.
    """
    extra, keywords = split_keywords(reading, ["scores"], READ_KEYWORDS)
    base, label = parse_read_options(keywords), options.background_label
    background = -1
    if isinstance(label, int) and label >= 0:
        background = label + (base.first_class_id or 0)
    class_scores = ClassScores(
        None if extra.get("scores") is None else os.fspath(extra["scores"]),
        None if options.class_score_threshold else options.rules.score_threshold,
        background,
    )
    return base.replace(class_scores=class_scores, role=role, files_are_images=role is Role.TILES)


def read_tables(detections: Any, options: NmsOptions, reading: ReadOptions) -> list[Detections]:
    """Read one table for each model of an ensemble. Otherwise, read all paths into one table."""
    is_list = isinstance(detections, list | tuple)
    is_one_file = is_path(detections) and (not is_list or len(detections) == 1)
    if reading.class_scores.path is not None and not is_one_file:
        raise OptionError(
            f"{option_name('scores')} works with only one file of boxes. For several files, save "
            "the boxes and their scores together in NPZ files."
        )
    if is_list and (options.rules.method.combine or not is_path(detections)):
        return [Source.of(source, reading).read() for source in detections]
    return [Source.of(detections, reading).read()]


def suppress_and_report(
    tables: Sequence[Detections], options: NmsOptions, backend: Backend, read_count: int
) -> Detections:
    """Run NMS, and add to the command's summary how many of the boxes that were read it kept."""
    kept = suppress_tables(tables, options, backend)
    progress.note(f"Kept {len(kept):,} of {plural(read_count, 'detection')}.")
    return kept


def suppress_tables(
    tables: Sequence[Detections], options: NmsOptions, backend: Backend
) -> Detections:
    """Join the tables and run NMS. The result is ordered by image, then by descending score."""
    check_can_concatenate(tables)
    table, models = Detections.concatenate(tables), _table_numbers(tables)
    table, method = replace(table, scores=table.required_scores()), options.rules.method
    _check_table(table, options)
    if options.background_label not in (None, -1):
        is_foreground = ~_is_background(table, options.background_label)
        table, models = table[is_foreground], models[is_foreground]
    if method.changes_scores or method.combine:
        _refuse_negative_scores(table, options.rules)

    with progress.stage(f"Running NMS on {plural(len(table), 'box')}"):
        images, labels = table.images.as_text().codes, table.labels.as_text()
        scenes = images * 0 if options.across_images else images
        table, ranking = _run_nms(table, labels, scenes, models, options, backend)
        kept = first_k_by_code(ranking, images, options.keep_top_k)
        del ranking  # The copy of the kept rows may need as much memory as the whole table.
        if len(kept) > _MANY_ROWS:
            release_freed_memory()
        return table[kept]


def _run_nms(
    table: Detections,
    labels: Names,
    scenes: Indices,
    models: Indices,
    options: NmsOptions,
    backend: Backend,
) -> tuple[Detections, Indices]:
    """The table with its new boxes and scores, and the rows to keep by descending score."""
    groups = scenes if options.class_agnostic else labels.subdivide(scenes)
    geometry, scores, method = table.geometry, table.required_scores(), options.rules.method
    if options.pixel_inclusive and not _pixel_inclusive_rule().should_skip(table):
        geometry = geometry.map(lambda rows, boxes: pixel_inclusive_boxes(boxes))
    if options.class_iou or options.class_score_threshold:
        parts = _split_by_class_rules(labels, options)
        outcome = run_nms_by_part(geometry.to_boxes(), scores, groups, parts, backend)
    elif method.changes_scores or method.combine:
        outcome = run_nms(geometry.to_boxes(), scores, groups, options.rules, backend)
    else:
        return table, kept_rows(geometry.to_boxes(), scores, groups, options.rules, backend)
    if method.combine:
        _refuse_unequal_polygons(table)
        boxes, outcome = method.combine(table.shapes, outcome, labels.subdivide(scenes), models)
        table = replace(table, geometry=BoxColumn(boxes))
    return replace(table, scores=outcome.scores), outcome.ranking()


def _split_by_class_rules(labels: Names, options: NmsOptions) -> Iterator[tuple[Indices, NmsRules]]:
    """Yield each distinct set of NMS rules, with the rows of the classes that use it."""
    default, respell = options.rules, name_normaliser(labels.table)
    ious, min_scores = (
        {respell(str(name)): value for name, value in by_class.items()}
        for by_class in (options.class_iou, options.class_score_threshold)
    )
    known = set(labels.table)
    if known and (unknown := [name for name in ious | min_scores if name not in known]):
        classes = quote_list(name for name in labels.table if name is not None) or "no classes"
        warn(
            f"a threshold is given for {quote_list(unknown)}, but there is no such class. The "
            f"input has {classes}."
        )
    class_rules = [
        default._replace(
            iou_threshold=ious.get(name, default.iou_threshold),
            score_threshold=min_scores.get(name, default.score_threshold),
        )
        for name in labels.table
    ]
    numbers = {rules: number for number, rules in enumerate(dict.fromkeys([default, *class_rules]))}
    codes = np.array([numbers[rules] for rules in class_rules], np.int64)[labels.codes]
    return zip(split_by_code(codes, len(numbers)), numbers, strict=True)


def _table_numbers(tables: Sequence[Detections]) -> Indices:
    """For each row of the joined tables, the number of the table that it came from."""
    if len(tables) == 1:  # An array of zeros takes no memory until it is written to.
        return np.zeros(len(tables[0]), np.int64)
    return np.repeat(np.arange(len(tables)), np.array(list(map(len, tables)), np.int64))


def _is_background(table: Detections, label: Name) -> Mask:
    """Which rows are of the background class. An index refers to the table's class list, if any."""
    by_index: dict[Name, str] = dict(enumerate(table.class_table.listed))
    labels, name = table.labels.as_text(), by_index.get(label, str(label))
    spelling = name_normaliser(labels.table)(name)
    if spelling in labels.table:
        return np.asarray(labels.codes == labels.table.index(spelling))
    # If all the classes are indices, it is normal that no box has the background's index.
    known = [str(label) for label in labels.table if label is not None]
    if known and not all(map(str.isdecimal, [name, *known])):
        warn(
            f"there is no class named {quote(name)}, so {option('background_label')} drops "
            f"nothing. The input has {quote_list(known)}."
        )
    return np.zeros(len(labels), bool)


def _check_table(table: Detections, options: NmsOptions) -> None:
    """Check that the boxes can be grouped, and that those in one group can be compared."""
    (check_one_space if options.across_images else check_one_space_per_image)(table)
    check_antimeridian(table)
    groups_by = {"image": not options.across_images, "label": not options.class_agnostic}
    check_group_fields_known(table, [field for field, is_used in groups_by.items() if is_used])
    for rule in options.rules.measure.pixel_rules:
        rule.check(table)
    if options.pixel_inclusive:
        _pixel_inclusive_rule().check(table)


def _pixel_inclusive_rule() -> NeedsPixels:
    # Not a constant, because the option is spelled as a flag or a keyword, to suit the caller.
    return NeedsPixels(option("pixel_inclusive", True))


def _refuse_negative_scores(table: Detections, rules: NmsRules) -> None:
    scores = table.required_scores()
    threshold = -np.inf if rules.score_threshold is None else rules.score_threshold
    if (is_negative := (threshold < scores) & (scores < 0)).any():
        row = int(is_negative.argmax())
        raise ObbError(
            f"{table.origins.locate(row)}: the score is {scores[row]:g}, but {rules.method.name} "
            "needs scores of 0 or more. If they are logits, convert them to probabilities."
        )


def _refuse_unequal_polygons(table: Detections) -> None:
    if table.shapes.width > 8 and len(parts := table.geometry.by_kind()) > 1:
        raise ObbError(
            f"{table.origins.locate(parts[-1][0][0])}: this polygon has {table.shapes.width // 2} "
            "corners, but other polygons have fewer, so the polygons cannot be averaged. Use "
            f"another {option_name('method')}."
        )
