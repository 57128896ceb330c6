"""`decode`: from a network's raw output to detections."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from obbtool.backends import Backend, get_backend
from obbtool.core import progress
from obbtool.core.arguments import FilePath, as_limit, as_number, as_pair, split_keywords
from obbtool.core.arrays import Floats, to_compute_type, to_numpy
from obbtool.core.box_column import BoxColumn
from obbtool.core.boxes import Boxes, check_boxes
from obbtool.core.class_numbers import name_classes
from obbtool.core.class_table import ClassTable, Numbering
from obbtool.core.detections import Detections, with_image_keys_as_columns
from obbtool.core.errors import (
    ObbError,
    OptionError,
    argument,
    counted,
    listed,
    located,
    one_of,
    option,
    warn,
)
from obbtool.core.images import IMAGE_KEYS, NO_IMAGE_FACTS, ImageTable, Size
from obbtool.core.names import Name, Names, Origins, as_name_list
from obbtool.core.units import Unit
from obbtool.io import arrays
from obbtool.io.classes import ClassList, class_names
from obbtool.io.formats import registry
from obbtool.io.results.model import Block, Section, figure
from obbtool.io.results.result import Result
from obbtool.io.tables import export
from obbtool.io.tables.facts import with_facts_written
from obbtool.io.writing import write
from obbtool.ops.anchor_grid import Level, lay_out
from obbtool.ops.anchor_pyramid import MMROTATE_1, PyramidKeywords, pyramid_of
from obbtool.ops.deltas import decode_deltas
from obbtool.ops.rounding import PRECISIONS, as_type
from obbtool.workflows.anchor_design import given_boxes
from obbtool.workflows.decode import layouts as heads
from obbtool.workflows.decode.layouts import LAYOUTS, Batch, batches_of, ultralytics_head
from obbtool.workflows.decode.selection import ACTIVATIONS, RESIZES, Head, Picking, to_original

# JOINED from workflows.decode.pipeline: From batches of a network's raw output to `Detections`.


class Coder(NamedTuple):
    """The keywords of `decode_deltas`."""

    target_means: Sequence[float] | None
    target_stds: Sequence[float] | None
    angle_range: str
    norm_factor: float | None
    edge_swap: bool
    proj_xy: bool
    ctr_clamp: float | None
    clip_to: Size | None


@dataclass(frozen=True, kw_only=True)
class Decoding:
    """The checked keywords of `obbtool.decode`. None leaves the choice to the head's layout."""

    layout: str | None
    precision: str | None
    unit: str | None
    anchors: Floats | None
    levels: Sequence[Level] | None
    coder: Coder
    activation: str | None
    multi_label: bool | None
    score_threshold: float
    background_label: int | None
    level_top_k: int
    level_top_pairs: int
    classes: Sequence[str] | None
    image_names: Sequence[Name] | None
    image_size: Size | None
    original_sizes: Sequence[Size] | None
    resize: str | None
    backend: Backend


def decode_batches(batches: Sequence[Batch], how: Decoding) -> Detections:
    """The detections of each batch, in order."""
    parts, done = [], 0
    if how.anchors is None and how.levels:
        how = replace(how, anchors=lay_out(how.levels, how.backend))
    with progress.stage(f"Decoding {counted(len(batches), 'file')}", len(batches)) as stage:
        for batch in batches:
            part, count = _decode_batch(batch, how, done)
            parts.append(part)
            done, stage.done = done + count, stage.done + 1
    _check_counts(how, done, is_all=True)
    names = Counter(name for part in parts for name in part.images.table)
    if how.image_names is None and (repeated := [name for name in names if names[name] > 1]):
        raise ObbError(
            f"images from several files are named {listed(repeated)}. Pass {option('image_names')}."
        )
    detections = Detections.concatenate(parts)
    progress.note(f"Decoded {counted(len(detections), 'detection')} in {counted(done, 'image')}.")
    return detections if how.classes is None else name_classes(detections, how.classes)


def _decode_batch(batch: Batch, how: Decoding, before: int) -> tuple[Detections, int]:
    """Decode one batch, and count its images. `before` counts the images in earlier batches."""

    def convert(array: NDArray[Any]) -> Floats:
        with located(batch.name):
            converted: Floats = to_compute_type(
                as_type(array, how.precision) if how.precision else array
            )
        return converted

    held = batch.load()
    has_deltas = (how.layout or heads.layout_of(held)) == "deltas"
    activation = how.activation or ("sigmoid" if has_deltas else "none")
    if has_deltas:
        anchors = _anchors(held, how)
        head = heads.delta_head(held, convert, len(anchors), how.levels or ())
        with located(held.place):
            head = _on_levels(head, anchors, how)
    else:
        output = convert(heads.lone_array(held))
        head = ultralytics_head(output, held.place, how.layout, activation == "none", how.unit)
    count = len(head.scores)
    _check_counts(how, before + count, is_all=False)
    if head.class_count is not None:
        _check_classes(how, head.class_count, held.place)

    multi_label = has_deltas if how.multi_label is None else how.multi_label
    picking = Picking(
        activation,
        how.score_threshold,
        multi_label,
        how.background_label,
        how.level_top_k,
        how.level_top_pairs,
        is_activation_given=how.activation is not None,
    )
    with located(held.place):
        found = picking.pick(head, how.backend)
    values = head.values[found.images, found.places]
    origins = Origins.within(f"{batch.name}, place", found.places)
    if has_deltas:
        with located(held.place):
            there = map(how.backend.place, (convert(anchors[found.places]), values))
            values = to_numpy(decode_deltas(*there, **how.coder._asdict()))
    if how.unit == Unit.NORMALISED and how.image_size:
        if has_deltas:
            raise ObbError(f"deltas have no unit. Leave out {option('unit')}.")
        # Each number is normalised alone, so a rectangle stays one.
        values = values * np.array([*how.image_size * 2, 1], values.dtype)[: values.shape[1]]
    boxes = Boxes.by_width(values)
    check_boxes(boxes, origins.locate)
    if (sizes := _original_sizes(held, how, before, count)) is not None:
        if how.image_size is None:
            raise ObbError(
                f"undoing a resize needs {option('image_size')}, the size that the network saw."
            )
        resize = how.resize or ("top-left" if has_deltas else "letterbox")
        boxes = to_original(boxes, sizes[found.images], how.image_size, resize)

    if how.image_names is None:
        images = held.image_names(count, batch.stem)
    else:
        images = Names.of(how.image_names[before : before + count])
    classes = head.class_count or int(found.labels.max(initial=0)) + 1
    detections = Detections(
        geometry=BoxColumn(boxes),
        images=images[found.images],
        labels=Names(found.labels, tuple(range(classes))),
        origins=origins,
        scores=found.scores,
        class_table=ClassTable(numbering=Numbering.INDEX),
        image_table=NO_IMAGE_FACTS if sizes is None else _sized(images, sizes),
    )
    return detections, count


def _sized(images: Names, sizes: Floats) -> ImageTable:
    """Merged from a table for each image, since a name may come twice, with two sizes."""
    pairs = zip(images.tolist(), sizes.tolist(), strict=True)
    return ImageTable.merged([ImageTable(sizes={name: (w, h)}) for name, (w, h) in pairs])


def _anchors(held: arrays.Arrays, how: Decoding) -> Floats:
    anchors = held.numbers("anchors") if how.anchors is None and "anchors" in held else how.anchors
    if anchors is None:
        raise ObbError(
            f"{held.place}: deltas need anchors. Pass {option('image_size')}, {option('strides')}, "
            f"{option('scales')} and {option('ratios')}; or {option('anchors')}; or save them in "
            "the NPZ as 'anchors'."
        )
    if anchors.ndim == 3 and len(anchors) == 1:
        anchors = anchors[0]
    if anchors.ndim != 2:
        raise ObbError(f"anchors of shape {list(anchors.shape)} should be [N, 5] or [N, 4].")
    if anchors.dtype.name == "int16":
        raise ObbError("int16 anchors are quantised (QSYMM16). Give them in pixels, as floats.")
    return anchors


def _on_levels(head: Head, anchors: Floats, how: Decoding) -> Head:
    """Check the head against the anchors, and take the level sizes from whichever has them."""
    levels = tuple(map(len, how.levels)) if how.levels else (len(anchors),)
    by_level = min(len(levels), len(head.levels)) > 1
    if sum(levels) != sum(head.levels) or (by_level and levels != head.levels):
        raise ObbError(
            f"the head has {_tally(head.levels, 'delta')}, but there are "
            f"{_tally(levels, 'anchor')}. Check the order of the levels, and "
            f"{option('image_size')}, {option('strides')}, {option('scales')}, {option('ratios')} "
            f"and {option('rotations')} against the model."
        )
    return head._replace(levels=max(levels, head.levels, key=len))


def _tally(levels: tuple[int, ...], noun: str) -> str:
    parts = f" ({' + '.join(f'{count:,}' for count in levels)})" if len(levels) > 1 else ""
    return counted(sum(levels), noun) + parts


def _original_sizes(held: arrays.Arrays, how: Decoding, before: int, count: int) -> Floats | None:
    if how.original_sizes is not None:
        own = how.original_sizes[before : before + count]
        return np.resize(np.array(own or how.original_sizes, np.float64), (count, 2))
    if "original_sizes" not in held:
        return None
    sizes = held.numbers("original_sizes").astype(np.float64)
    if sizes.shape not in ((2,), (1, 2), (count, 2)) or not ((sizes >= 1) & (sizes < 1e9)).all():
        raise ObbError(
            f"{held.place}: 'original_sizes' must be a width and a height for each of "
            f"{counted(count, 'image')}."
        )
    return np.resize(sizes, (count, 2))


def _check_counts(how: Decoding, images: int, is_all: bool) -> None:
    lists = {"image_names": how.image_names, "original_size": how.original_sizes}
    if len(how.original_sizes or ()) == 1:
        del lists["original_size"]
    for keyword, values in lists.items():
        if values is not None and (len(values) < images or (is_all and len(values) > images)):
            raise ObbError(
                f"{argument(keyword)} has {counted(len(values), 'value')}, but the input has "
                f"{'' if is_all else 'at least '}{counted(images, 'image')}. Give one for each."
            )


def _check_classes(how: Decoding, columns: int, place: str) -> None:
    """Check the class list against the score columns. It may omit a background that is last."""
    unlisted = how.background_label == columns - 1
    if how.classes is not None and len(how.classes) not in (columns, columns - unlisted):
        raise ObbError(
            f"{place}: the head scores {counted(columns, 'class')}, but {option('classes')} lists "
            f"{len(how.classes):,}. Give a name for each, and any background's index as "
            f"{option('background_label')}."
        )


# JOINED from workflows.decode: `decode`: from a network's raw output to detections.


_SHOWN = 10


class Decoded(Result, Detections):
    """The `Detections` that `decode` gives, which can also be printed and saved as results are."""

    def to_dict(self) -> dict[str, Any]:
        """The records that `obbtool decode` prints, as a list under "detections"."""
        table = with_image_keys_as_columns(self, IMAGE_KEYS)
        table = with_facts_written(table, registry.named("jsonl"), None)
        return {"detections": export.batch(table) if len(table) else []}

    def save(self, path: FilePath, *, decimals: int | None = None) -> None:
        """Write the detections as `write` does.

        Parameters
        ----------
        path : path
            Its extension chooses the format.
        decimals : int, optional
            Round the coordinates to this many decimals.
        """
        write(self, path, decimals=decimals)

    def __repr__(self) -> str:
        return Detections.__repr__(self)

    def _blocks(self, decimals: int | None) -> list[Block]:
        first = self[:_SHOWN]
        columns = first.images, first.labels, first.required_scores().tolist(), first.boxes.tolist()
        rows = [
            [
                "-" if image is None else str(image),
                str(label),
                figure(score),
                " ".join(f"{n:7.2f}" for n in box),
            ]
            for image, label, score, box in zip(*columns, strict=True)
        ]
        header = ["image", "label", "score", first.shapes.kind.name]
        return [Section("", header, rows), f"{len(first):,} of {counted(len(self), 'detection')}"]


def decode(
    head: ArrayLike | Mapping[str, ArrayLike] | FilePath | Sequence[FilePath],
    *,
    layout: str | None = None,
    scores: ArrayLike | FilePath | None = None,
    activation: str | None = None,
    score_threshold: float = 0.05,
    multi_label: bool | None = None,
    background_label: int | None = None,
    level_top_k: int = -1,
    level_top_pairs: int = -1,
    classes: ClassList | None = None,
    image_names: Sequence[str | int] | None = None,
    image_size: ArrayLike | None = None,
    original_size: ArrayLike | None = None,
    resize: str | None = None,
    anchors: ArrayLike | FilePath | None = None,
    angle: str | None = None,
    target_means: Sequence[float] | None = None,
    target_stds: Sequence[float] | None = None,
    angle_range: str = "oc",
    norm_factor: float | None = None,
    edge_swap: bool = False,
    proj_xy: bool = False,
    ctr_clamp: float | None = None,
    clip: bool = False,
    precision: str | None = None,
    unit: str | None = None,
    backend: str | Backend | None = None,
    **pyramid: Any,
) -> Decoded:
    """Turn a detector's raw output into detections, ready for `suppress`.

    Parameters
    ----------
    head : array_like, Tensor, dict of them, path, or list of paths
        The array that an Ultralytics OBB model exports: [B, 4 + C + 1, N], or end to end
        [B, N, 7] ([B, N, 6] for upright boxes). Or "deltas" [B, N, 5] and "scores" [B, N, C], in
        a dict or an NPZ file. A folder stands for its files.
    layout : {"deltas", "ultralytics", "end-to-end"}, optional
        By default a lone array is Ultralytics', and its values show which export it is. If they
        fit both, "ultralytics" means the raw head.
    scores : array_like, Tensor or path, optional
        The scores, if `head` is the deltas alone.
    activation : {"sigmoid", "softmax", "none"}, optional
        What turns the scores into probabilities. The default is "sigmoid" for deltas, else "none".
    score_threshold : float, default 0.05
        Keep the scores above this.
    multi_label : bool, optional
        Keep every class of a box, and not just its best. The default is True for deltas alone.
    background_label : int, optional
        Drop this class.
    level_top_k : int, default -1
        Keep only this many of each level's best anchors: mmrotate 0.3's `nms_pre`. -1 is all.
    level_top_pairs : int, default -1
        Keep only this many of each level's best pairs of an anchor and a class: mmrotate 1.x's.
    classes : path, list of str or dict of int to str, optional
        A name for each class.
    image_names : list of str or int, optional
        A name for each image. The default is the head's "images", the files' names, or numbers.
    image_size : (width, height), optional
        The size of the image that the network saw.
    original_size : (width, height) or a list of them, optional
        Map the boxes back to this size, or to one for each image. The result keeps the sizes.
    resize : {"letterbox", "top-left", "stretch"}, optional
        How the images were made to fit. The default is "top-left" for deltas, else "letterbox".
    anchors : array_like or path, optional
        The anchors, in place of a pyramid.
    angle : str, optional
        The convention of the angles in a file of anchors, as for `read`.
    target_means, target_stds, angle_range, norm_factor, edge_swap, proj_xy, ctr_clamp
        As for `decode_deltas`.
    clip : bool, default False
        Keep hboxes, or the centres of rboxes, within `image_size`.
    precision : {"float16", "float32", "float64"}, optional
        Narrow the numbers first, to see what a device of that precision would.
    unit : {"pixels", "normalised"}, optional
        What an Ultralytics head's boxes count. Normalised ones are scaled by `image_size`.
    backend : str, optional
        Where to compute: "cpu", "cuda", "mlu-stub" or "torch:DEVICE". The default is
        `$OBBTOOL_BACKEND`, or "cpu".
    **pyramid
        The keywords of `pyramid_anchors`, such as `strides`, `scales`, `ratios` and `rotations`.

    Returns
    -------
    Detections
        Which also has `to_dict()` and `save(path)`, and prints as a table.

    Examples
    --------
    >>> head = {"deltas": [[0.25, 0, 0, 0, 0.5], [0, 0, 0, 0, 0]], "scores": [[2.0], [-9.0]]}
    >>> decode(head, image_size=(16, 8), strides=[8], scales=[4], rotations=[0]).boxes
    array([[ 8. ,  0. , 32. , 32. ,  0.5]])
    """
    size = None if image_size is None else as_pair(image_size, "image_size")
    if clip and size is None:
        raise OptionError(f"{option('clip', True)} needs {option('image_size')}.")
    if unit == Unit.NORMALISED and size is None:
        raise OptionError(f"{option('unit', unit)} needs {option('image_size')}, the network's.")
    (design,) = split_keywords(pyramid, PyramidKeywords.__annotations__)
    if design.get("style") == MMROTATE_1 and level_top_k != -1:
        warn(f"mmrotate 1.x's nms_pre is {option('level_top_pairs')}, not {option('level_top_k')}.")
    has_pyramid = any(value is not None for value in design.values())
    if has_pyramid and anchors is not None:
        raise OptionError(f"give the anchors either with {option('anchors')} or as a pyramid.")
    how = Decoding(
        layout=layout and one_of("layout", layout, LAYOUTS),
        precision=precision and one_of("precision", precision, PRECISIONS),
        unit=unit and one_of("unit", unit, (Unit.PIXELS.value, Unit.NORMALISED.value)),
        anchors=None if anchors is None else given_boxes(anchors, "anchors", angle)[1],
        levels=pyramid_of(image_size=size, **design).levels("float64", None, angle_range)
        if has_pyramid
        else None,
        coder=Coder(
            target_means,
            target_stds,
            angle_range,
            norm_factor,
            edge_swap,
            proj_xy,
            ctr_clamp,
            size if clip else None,
        ),
        activation=activation and one_of("activation", activation, ACTIVATIONS),
        multi_label=multi_label,
        score_threshold=as_number(score_threshold, "score_threshold"),
        background_label=None
        if background_label is None
        else as_limit(background_label, "background_label"),
        level_top_k=as_limit(level_top_k, "level_top_k"),
        level_top_pairs=as_limit(level_top_pairs, "level_top_pairs"),
        classes=None if classes is None else class_names(classes),
        image_names=None if image_names is None else as_name_list(image_names, "image_names"),
        image_size=size,
        original_sizes=None if original_size is None else _sizes(original_size),
        resize=resize and one_of("resize", resize, RESIZES),
        backend=get_backend(backend),
    )
    table = decode_batches(batches_of(head, scores), how)
    return Decoded(**{field.name: getattr(table, field.name) for field in fields(table)})


def _sizes(given: Any) -> list[Size]:
    return [as_pair(size, "original_size") for size in (given if np.ndim(given) == 2 else [given])]
