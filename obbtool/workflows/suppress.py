"""NMS of tables of detections, and merging tiles into whole images."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import Any

from obbtool.backends import Backend, get_backend
from obbtool.core import progress
from obbtool.core.arguments import (
    as_limit,
    as_not_negative,
    as_number,
    as_positive,
    as_threshold,
    split_keywords,
)
from obbtool.core.detections import Detections
from obbtool.core.errors import (
    ObbError,
    OptionError,
    argument,
    checking_options,
    counted,
    one_of,
    option,
)
from obbtool.io.files.source import is_path
from obbtool.io.formats.base import ReadOptions
from obbtool.io.options import READ_KEYWORDS, Source, TableLike, read_options
from obbtool.ops.measures import measure_named
from obbtool.ops.nms.methods import METHODS
from obbtool.ops.nms.rules import NmsRules
from obbtool.workflows.table import NmsOptions, suppress_tables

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


def merge(
    detections: TableLike | Sequence[Detections],
    iou_threshold: float = MERGE_IOU,
    *,
    tile_field: str | None = None,
    tile_pattern: str | None = None,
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
    """Move per-tile detections into their whole images, then suppress the duplicates.

    Parameters
    ----------
    detections : Detections, path, or a list of either
        On tiles named `image__field__x___y`, such as "P0003__1__824___0". Normalised boxes need
        the tiles' sizes: from `images`, `image_size` or the records, or else from the names. With
        `to_crs`, `images` is the folder of whole scenes.
    iou_threshold : float, default 0.1
        A detection is suppressed by a kept one that overlaps it by strictly more than this.
    tile_field : {"scale", "size"}, optional
        Whether a name's second field is a scale to undo (the DOTA devkit) or just the tile's size
        (mmrotate, Ultralytics). By default a whole number of 32 or more is a size.
    tile_pattern : str, optional
        How the tiles are named otherwise, such as "{image}_*_{x}_{y}". `*` is one field to skip,
        and `{x}` and `{y}` are the offset in pixels. `{scale}` is a scale to undo. `{size}`, `{w}`
        and `{h}`, or the far corner `{x2}` and `{y2}`, give the tile's size.
    class_agnostic, across_images, pixel_inclusive : bool, default False
        As for `suppress`.
    score_threshold, class_iou, class_score_threshold, nms_top_k, keep_top_k, background_label
        As for `suppress`.
    mode, method, sigma, eta, backend, **reading
        As for `suppress`.

    Returns
    -------
    Detections
        In the whole images' coordinates, as float64.

    Examples
    --------
    >>> tiles = ["P1__1__0___0", "P1__1__100___0"]
    >>> boxes = [[110, 5, 130, 9], [10, 5, 30, 9]]
    >>> merged = merge(Detections.from_arrays(boxes, scores=[0.6, 0.8], images=tiles))
    >>> merged.images.tolist(), merged.boxes.tolist()
    (['P1'], [[110.0, 5.0, 130.0, 9.0]])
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
    from obbtool.workflows.merge import untile
    from obbtool.workflows.tile_names import tile_naming

    engine, tiles = get_backend(backend), reading_for(options, reading, are_tiles=True)
    naming = tile_naming(tile_field, tile_pattern)
    return _survivors(
        [untile(own, naming, tiles) for own in _tables(detections, options, tiles)], options, engine
    )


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
