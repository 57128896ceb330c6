"""Boxes, scores and names as separate arrays: in an NPZ file, or in two with `--scores`."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import msgspec
import numpy as np
from msgspec import UNSET
from numpy.typing import NDArray

from obbtool import progress
from obbtool.arrays import Floats, to_compute_type
from obbtool.boxes.kinds import BoxColumn, check_scores, kind_of
from obbtool.detections import Detections, Origins
from obbtool.errors import ObbError, counted, located, warn
from obbtool.files.source import InputFile
from obbtool.formats.base import Format, ReadOptions
from obbtool.formats.shared import arrays, records
from obbtool.formats.shared.text_lines import index_or_name
from obbtool.names import Name, Names
from obbtool.ops.precision import as_type
from obbtool.ops.suppression.multiclass import ScoredBoxes

_NAMES = ("boxes", "scores", "labels", "images", "rois_num")
_WRITTEN = ("boxes", "scores", "labels", "images", "widths", "empty_images", "extras")


def read(file: InputFile, options: ReadOptions) -> Iterator[Detections]:
    if options.scores is None:
        held = arrays.read_archive(file)
    else:
        held = arrays.from_files(boxes=file, scores=InputFile(options.scores))
    boxes = to_compute_type(held.numbers("boxes"))
    has_scores = "scores" in held or boxes.ndim != 2
    scores = to_compute_type(held.numbers("scores")) if has_scores else np.full(len(boxes), np.nan)
    if boxes.ndim and options.box not in (None, kind_of(boxes.shape[-1])):
        raise ObbError(
            f"{file.name}: these boxes have {boxes.shape[-1]} numbers, so they are not of the kind "
            f"{options.box}. Leave out {options.prefix}box."
        )
    if scores.ndim == 1 or (scores.ndim == 2 and "labels" in held):
        held.warn_of_others(_WRITTEN, _NAMES)
        yield _with_the_rest(_one_score_each(boxes, scores, held, file, options), held)
        return

    held.warn_of_others(["boxes", "scores", "rois_num", "images"], _NAMES)
    if options.precision:  # Before the threshold, as for any other input.
        with located(held.place):
            scores = to_compute_type(as_type(scores, options.precision))
    rois_num = held.numbers("rois_num") if "rois_num" in held else None
    with located(held.place):
        batch = ScoredBoxes.of(boxes, scores, rois_num)
        found = batch.candidates(options.score_floor, options.background)
    classes = counted(batch.classes, "class")
    if not batch.is_shared and rois_num is None:
        progress.note(f"{held.place}: taken as one image, with a box for each of {classes}.")
    if options.background >= batch.classes:
        warn(f"{held.place}: of its {classes}, counted from 0, none is {options.background}.")
    yield Detections(
        geometry=BoxColumn(batch.flat_boxes.take(found.index, axis=0)),
        images=batch_names(held, len(batch.sizes), file, options.files_are_images)[found.images],
        labels=Names(found.labels, tuple(range(batch.classes))),
        origins=Origins.within(f"{file.name}, box", found.index + 1),
        scores=found.scores,
    )


def batch_names(held: arrays.Arrays, count: int, file: InputFile, after_file: bool) -> Names:
    """A name for each image of a batch: as the file lists them, or else by their places."""
    stem = file.stem if after_file else None
    names: list[Name]
    if "images" in held:
        names = held.names("images", count, "image of the batch")
    elif count == 1:
        names = [stem]
    else:
        names = [place if stem is None else f"{stem}-{place}" for place in range(count)]
    return Names.of(names)


def _one_score_each(
    boxes: Floats, scores: Floats, held: arrays.Arrays, file: InputFile, options: ReadOptions
) -> Detections:
    if boxes.shape[:-1] != scores.shape:
        raise ObbError(
            f"{held.place}: boxes of shape {list(boxes.shape)} need a score each, but the scores "
            f"have shape {list(scores.shape)}."
        )

    def column(name: str) -> Names:
        if name not in held:
            return Names.repeated(None, scores.size)
        names = Names.of(held.names(name, scores.size, "box"))
        return names.renamed(
            lambda n: index_or_name(n) if n and isinstance(n, str) else None if n == "" else n
        )

    if scores.ndim == 1:
        images = column("images")
    else:
        names = batch_names(held, len(scores), file, options.files_are_images)
        images = names[np.repeat(np.arange(len(scores)), scores.shape[1])]
    if not kind_of(boxes.shape[-1]):
        raise ObbError(f"{held.place}: no kind of box has {counted(boxes.shape[-1], 'number')}.")
    origins, flat = Origins.within(f"{file.name}, box", np.arange(scores.size) + 1), scores.ravel()
    check_scores(np.where(np.isnan(flat), 0, flat), origins.locate)
    return Detections(
        geometry=BoxColumn(boxes.reshape(scores.size, boxes.shape[-1])),
        images=images,
        labels=column("labels"),
        origins=origins,
        scores=flat if "scores" in held else None,
    )


def _with_the_rest(table: Detections, held: arrays.Arrays) -> Detections:
    """What `encode` adds to keep a table whole."""
    if "widths" in held:
        widths, widest = held.numbers("widths"), table.geometry.numbers.shape[1]
        kinds = (width <= widest and kind_of(width) for width in np.unique(widths).tolist())
        if widths.shape != (len(table),) or widths.dtype.kind == "f" or not all(kinds):
            raise ObbError(f"{held.place}: 'widths' must give each box's count of numbers.")
        table = replace(table, geometry=BoxColumn(table.geometry.numbers, widths.astype(np.int64)))
    if "empty_images" in held:
        names = [*table.images.table, *held.names("empty_images", None, "")]
        table = replace(table, images=table.images.listing(names))
    if "extras" in held:
        try:
            others = msgspec.json.decode(
                held.numbers("extras").tobytes(), type=list[dict[str, Any]]
            )
        except (msgspec.DecodeError, RecursionError, UnicodeError):
            others = []
        if len(others) != len(table):
            raise ObbError(f"{held.place}: 'extras' must be JSON, with an object for each box.")
        table = replace(table, extras=records.extras_of(others, table.origins))
    return table


def encode(detections: Detections) -> Iterator[bytes]:
    def named(names: Sequence[Name]) -> NDArray[Any]:
        if all(isinstance(name, int) and abs(name) < 2**63 for name in names):
            return np.array(names, np.int64)
        return np.array(["" if name is None else str(name) for name in names], str)

    geometry, images = detections.geometry, detections.images
    held: dict[str, Any] = {
        "boxes": geometry.numbers,
        "widths": geometry.widths,
        "scores": detections.scores,
    }
    for key, names in ("labels", detections.labels), ("images", images):
        held[key] = named(names.table)[names.codes] if set(names.used()) - {None} else None
    if detections.scores is None and (empty := records.empty_images(detections)):
        held["empty_images"] = named(empty)
    if detections.extras:
        rows = zip(*detections.extras.values(), strict=True)
        pairs = (zip(detections.extras, row, strict=True) for row in rows)
        others = [{key: value for key, value in row if value is not UNSET} for row in pairs]
        held["extras"] = np.frombuffer(msgspec.json.encode(others), np.uint8)
    return arrays.encode_archive({key: array for key, array in held.items() if array is not None})


FORMAT = Format(
    recognises=arrays.is_archive, read=read, encode=encode, is_text=False, holds_angles=True
)
