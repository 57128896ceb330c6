"""From files of raw output to `Detections`: the whole of `obbtool decode`."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from obbtool import progress
from obbtool.anchors.grid import Level, lay_out
from obbtool.arrays import Floats, to_compute_type, to_numpy
from obbtool.backends import Backend
from obbtool.boxes.kinds import BoxColumn, check_boxes
from obbtool.decoding import layouts as heads
from obbtool.decoding.deltas import decode_deltas
from obbtool.decoding.resizing import to_original
from obbtool.decoding.selection import Head, Picking
from obbtool.detections import Detections, Origins
from obbtool.errors import ObbError, counted, listed, located, warn
from obbtool.files.source import InputFile
from obbtool.formats.npz import batch_names
from obbtool.formats.shared import arrays
from obbtool.formats.shared.classes import name_classes
from obbtool.names import Name, Names
from obbtool.ops.precision import as_type

Size = tuple[int, int]


@dataclass(frozen=True)
class Decoding:
    """The options of `obbtool decode`. None leaves the choice to the file, or to its layout."""

    layout: str | None
    scores: str | None
    precision: str | None
    anchors: Floats | None
    levels: Sequence[Level] | None
    coder: dict[str, Any]
    """Keywords for `decode_deltas`."""
    activation: str | None
    multi_label: bool | None
    score_threshold: float
    background_label: int | None
    level_top_k: int
    classes: Sequence[str] | None
    image_names: Sequence[Name] | None
    image_size: Size | None
    original_sizes: Sequence[Size] | None
    resize: str | None
    backend: Backend


def decode_files(files: Sequence[InputFile], how: Decoding, named_after: bool) -> Detections:
    """The detections of each file's batch, in order."""
    parts, done = [], 0
    if how.anchors is None and how.levels:
        how = replace(how, anchors=lay_out(how.levels, how.backend))
    with progress.stage(f"Decoding {counted(len(files), 'file')}", len(files)) as stage:
        for file in files:
            part, count = _decode_batch(file, how, named_after, done)
            parts.append(part)
            file.release()
            done, stage.done = done + count, stage.done + 1
    _check_counts(how, done, is_all=True)
    names = Counter(name for part in parts for name in part.images.table)
    if how.image_names is None and (repeated := [name for name in names if names[name] > 1]):
        warn(f"images from several files are named {listed(repeated)}. Pass --image-names.")
    detections = Detections.concatenate(parts)
    progress.note(f"Decoded {counted(len(detections), 'detection')} in {counted(done, 'image')}.")
    return detections if how.classes is None else name_classes(detections, how.classes)


def _decode_batch(
    file: InputFile, how: Decoding, named_after: bool, before: int
) -> tuple[Detections, int]:
    """One file's detections, and how many images it has. `before` images came earlier."""

    def convert(array: NDArray[Any]) -> Floats:
        with located(file.name):
            converted: Floats = to_compute_type(
                as_type(array, how.precision) if how.precision else array
            )
        return converted

    held = _open(file, how.scores)
    has_deltas = (how.layout or heads.layout_of(held)) == "deltas"
    activation = how.activation or ("sigmoid" if has_deltas else "none")
    if has_deltas:
        anchors = _anchors(held, how)
        head = heads.delta_head(held, convert, len(anchors), how.levels or ())
        with located(held.place):
            head = _on_levels(head, anchors, how)
    else:
        head = heads.ultralytics_head(held, convert, activated=activation == "none")
    count, _, classes = head.scores.shape
    _check_counts(how, before + count, is_all=False)
    _check_classes(how, classes, held.place)

    multi_label = has_deltas if how.multi_label is None else how.multi_label
    picking = Picking(
        activation, how.score_threshold, multi_label, how.background_label, how.level_top_k
    )
    with located(held.place):
        found = picking.pick(head, how.backend)
    boxes = head.values[found.images, found.places]
    origins = Origins.within(f"{file.name}, place", found.places)
    if has_deltas:
        with located(held.place):
            there = map(how.backend.place, (convert(anchors[found.places]), boxes))
            boxes = to_numpy(decode_deltas(*there, **how.coder))
    check_boxes(boxes, origins.locate)
    if (sizes := _original_sizes(held, how, before, count)) is not None:
        if how.image_size is None:
            raise ObbError("undoing a resize needs --image-size, the size that the network saw.")
        resize = how.resize or ("top-left" if has_deltas else "letterbox")
        boxes = to_original(boxes, sizes[found.images], how.image_size, resize)

    if how.image_names is None:
        images = batch_names(held, count, file, named_after)
    else:
        images = Names.of(how.image_names[before : before + count])
    detections = Detections(
        geometry=BoxColumn(boxes),
        images=images[found.images],
        labels=Names(found.labels, tuple(range(classes))),
        origins=origins,
        scores=found.scores,
    )
    return detections, count


def _open(file: InputFile, scores: str | None) -> arrays.Arrays:
    if scores is not None:
        return arrays.from_files(deltas=file, scores=InputFile(scores))
    return arrays.read_archive(file) if arrays.is_archive(file) else arrays.from_files(output=file)


def _anchors(held: arrays.Arrays, how: Decoding) -> Floats:
    anchors = held.numbers("anchors") if how.anchors is None and "anchors" in held else how.anchors
    if anchors is None:
        raise ObbError(
            f"{held.place}: deltas need anchors. Pass --config or --image-size, --strides, "
            "--scales and --ratios; or --anchors FILE; or save them in the NPZ as 'anchors'."
        )
    if anchors.ndim == 3 and len(anchors) == 1:
        anchors = anchors[0]
    if anchors.ndim != 2:
        raise ObbError(f"anchors of shape {list(anchors.shape)} should be [N, 5] or [N, 4].")
    if anchors.dtype.name == "int16":
        raise ObbError("int16 anchors are steps of QSYMM16. Give them in pixels, as floats.")
    return anchors


def _on_levels(head: Head, anchors: Floats, how: Decoding) -> Head:
    """The head, if it fits the anchors, with whatever either knows of their levels."""
    levels = tuple(map(len, how.levels)) if how.levels else (len(anchors),)
    by_level = min(len(levels), len(head.levels)) > 1
    if sum(levels) != sum(head.levels) or (by_level and levels != head.levels):
        raise ObbError(
            f"the head has {_tally(head.levels, 'delta')}, but there are "
            f"{_tally(levels, 'anchor')}. Check the order of the levels, and --image-size, "
            "--strides, --scales, --ratios and --rotations against the model."
        )
    return head._replace(levels=max(levels, head.levels, key=len))


def _tally(levels: tuple[int, ...], noun: str) -> str:
    parts = f" ({' + '.join(f'{count:,}' for count in levels)})" * (len(levels) > 1)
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
    lists = {"--image-names": how.image_names, "--original-size": how.original_sizes}
    if len(how.original_sizes or ()) == 1:
        del lists["--original-size"]
    for flag, values in lists.items():
        if values is not None and (len(values) < images or (is_all and len(values) > images)):
            raise ObbError(
                f"{flag} has {counted(len(values), 'value')}, but the input has "
                f"{'' if is_all else 'at least '}{counted(images, 'image')}. Give one for each."
            )


def _check_classes(how: Decoding, columns: int, place: str) -> None:
    """A background in the last column need not be listed."""
    unlisted = how.background_label == columns - 1
    if how.classes is not None and len(how.classes) not in (columns, columns - unlisted):
        raise ObbError(
            f"{place}: the head scores {counted(columns, 'class')}, but --classes lists "
            f"{len(how.classes):,}. Give a name for each, and any background's index as "
            "--background-label."
        )
