"""From batches of a network's raw output to `Detections`."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from obbtool.backends import Backend
from obbtool.core import progress
from obbtool.core.arrays import Floats, to_compute_type, to_numpy
from obbtool.core.box_column import BoxColumn
from obbtool.core.boxes import Boxes
from obbtool.core.checking import check_boxes
from obbtool.core.class_numbers import name_classes
from obbtool.core.class_table import ClassTable, Numbering
from obbtool.core.detections import Detections
from obbtool.core.errors import ObbError, argument, counted, listed, located, option
from obbtool.core.images import NO_IMAGE_FACTS, ImageTable, Size
from obbtool.core.names import Name, Names, Origins
from obbtool.core.units import Unit
from obbtool.io import arrays
from obbtool.ops.anchor_grid import Level, lay_out
from obbtool.ops.deltas import decode_deltas
from obbtool.ops.precision import as_type
from obbtool.workflows.decode import layouts as heads
from obbtool.workflows.decode.batches import Batch
from obbtool.workflows.decode.resizing import to_original
from obbtool.workflows.decode.selection import Head, Picking
from obbtool.workflows.decode.ultralytics import ultralytics_head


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
