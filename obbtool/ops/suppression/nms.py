"""Non-maximum suppression of an array of boxes, and of a table of detections."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from obbtool import progress
from obbtool.arguments import as_limit, one_each
from obbtool.arrays import (
    Array,
    Flags,
    Indices,
    as_array,
    first_tensor,
    is_tensor,
    namespace,
    to_compute_type,
    to_device_of,
)
from obbtool.backends import Backend, backend_for, for_backend, get_backend
from obbtool.backends.host import quickly_checked
from obbtool.boxes.kinds import checked_scores
from obbtool.detections import Detections, as_tables
from obbtool.errors import ObbError, counted, listed, quoted, warn
from obbtool.joining.coordinates import only_crs
from obbtool.names import Names, respeller
from obbtool.ops.ordering import first_k_by_code, split_by_code
from obbtool.ops.suppression.rules import NmsRules, pixel_inclusive_boxes, run_nms, run_nms_by_part


def nms(
    boxes: ArrayLike,
    scores: ArrayLike,
    iou_threshold: float,
    *,
    labels: ArrayLike | None = None,
    backend: str | Backend | None = None,
) -> Array:
    """Indices of the boxes that no kept, higher-scoring box overlaps by more than the threshold.

    They come by falling score, ties in input order. With `labels`, only boxes of equal label
    suppress each other. Tensors give a tensor on their device.

    >>> nms([[0, 0, 4, 2, 0.3], [0.2, 0, 4, 2, 0.3], [9, 9, 4, 2, 0]], [0.5, 0.9, 0.7], 0.5)
    array([1, 2])
    """
    engine, home = backend_for(backend, boxes, scores), first_tensor(boxes, scores)

    def given(values: ArrayLike, name: str) -> Array:
        return for_backend(engine, to_device_of(to_compute_type(as_array(values, name)), home))

    shapes = quickly_checked(given(boxes, "boxes"), "boxes")
    ranks = checked_scores(given(scores, "scores"), len(shapes))
    groups = None if labels is None else _label_codes(labels, shapes)
    return to_device_of(
        run_nms(shapes, ranks, groups, NmsRules(iou_threshold), engine).ranking(), home
    )


def suppress(
    detections: Detections | Sequence[Detections],
    iou_threshold: float = 0.5,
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
) -> Detections:
    """Drop, damp or fuse the detections that overlap a better one of the same image and class.

    The keywords are the options of `obbtool nms`. Several tables count as one, except that
    `method="fuse"` takes them for an ensemble. Rows come by image as first seen, then by falling
    score.

    >>> boxes = [[0, 0, 4, 2], [0, 0, 3, 2], [0, 0, 4, 2]]
    >>> found = Detections.from_arrays(boxes, scores=[0.9, 0.8, 0.7], labels=["a", "a", "b"])
    >>> suppress(found).scores
    array([0.9, 0.7])
    >>> suppress(found, method="soft-linear").scores
    array([0.9, 0.7, 0.2])
    """
    rules = NmsRules(iou_threshold, score_threshold, nms_top_k, eta, mode, method, sigma)
    as_limit(keep_top_k, "keep_top_k")
    inputs = as_tables(detections)
    table, voters = Detections.concatenate(inputs), _numbered(inputs)
    table, engine = replace(table, scores=table.required_scores()), get_backend(backend)
    if across_images:
        only_crs(table)
    if background_label not in (None, -1):
        wanted = ~_is_background(table.labels, str(background_label))
        table, voters = table[wanted], voters[wanted]
    if method not in ("hard", "fast"):
        _refuse_negative_scores(table, rules)

    with progress.stage(f"Suppressing among {counted(len(table), 'box')}"):
        images, labels = table.images.as_text().codes, table.labels.as_text()
        fields = images * 0 if across_images else images
        groups = fields if class_agnostic else labels.within(fields)
        shapes = table.geometry
        if pixel_inclusive:
            shapes = shapes.transformed(lambda rows, boxes: pixel_inclusive_boxes(boxes))
        contest = shapes.uniform(), table.required_scores(), groups
        if class_iou or class_score_threshold:
            if class_agnostic:
                raise ObbError("thresholds by class cannot go with --class-agnostic.")
            own = _by_class(labels, rules, class_iou or {}, class_score_threshold or {})
            outcome = run_nms_by_part(*contest, own, engine)
        else:
            outcome = run_nms(*contest, rules, engine)
        if method == "fuse":
            from obbtool.ops.suppression.fusion import fuse

            table, outcome = fuse(table, outcome, labels.within(fields), voters)
        kept = first_k_by_code(outcome.ranking(), images, keep_top_k)
        table = replace(table, scores=outcome.scores)
        del outcome, contest, groups  # The survivors may need as much memory again as the table.
        return table[kept]


def _by_class(
    labels: Names, rules: NmsRules, ious: Mapping[str, float], floors: Mapping[str, float]
) -> Iterator[tuple[Indices, NmsRules]]:
    """The rows that go by each set of rules."""
    key = respeller(labels.table)
    own_iou, own_floor = (
        {key(str(name)): v for name, v in given.items()} for given in (ious, floors)
    )
    known = set(labels.table)
    if known and (unknown := [name for name in own_iou | own_floor if name not in known]):
        there = listed(name for name in labels.table if name is not None) or "no classes"
        warn(f"no class is {listed(unknown)}, given a threshold of its own: there are {there}.")
    each = [
        replace(
            rules,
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


def _label_codes(labels: ArrayLike, boxes: Array) -> Array:
    values: Array = labels if is_tensor(labels) else np.asarray(labels)
    one_each(values, len(boxes), "labels")
    try:
        return to_device_of(namespace(values).unique(values, return_inverse=True)[1], boxes)
    except TypeError:
        raise ObbError("labels: the values differ in type. Give all numbers or all text.") from None


def _is_background(labels: Names, name: str) -> Flags:
    labels = labels.as_text()
    spelling = respeller(labels.table)(name)
    if spelling in labels.table:
        return np.asarray(labels.codes == labels.table.index(spelling))
    # An index that no box has is no surprise among other indices.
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
            f"{table.origins.locate(row)}: the score is {scores[row]:g}, but {rules.method} "
            "multiplies by scores and needs them from 0 up. Turn logits into probabilities."
        )
