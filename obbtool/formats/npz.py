"""Boxes, scores and names as separate arrays: in one NPZ file, or boxes and scores in two files."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import msgspec
import numpy as np
from msgspec import UNSET
from numpy.typing import NDArray

from obbtool import progress
from obbtool.arrays import Floats, to_compute_type
from obbtool.boxes.checking import check_scores, flat_corners
from obbtool.boxes.column import BoxColumn
from obbtool.boxes.kinds import BOX3D, KINDS, POLY, RBOX, Boxes, BoxKind, default_kind
from obbtool.detections import Detections
from obbtool.errors import ObbError, counted, located, option, warn
from obbtool.files.source import InputFile
from obbtool.formats.base import Format, ReadOptions
from obbtool.formats.shared import arrays, records
from obbtool.image_table import IMAGE_KEYS, ImageTable, as_size
from obbtool.names import Name, Names, Origins, index_or_name
from obbtool.ops.precision import as_type
from obbtool.ops.suppression.scored_boxes import ScoredBoxes

_NAMES = ("boxes", "scores", "labels", "images", "rois_num")
_WRITTEN = (
    "boxes",
    "scores",
    "labels",
    "images",
    "kind",
    "widths",
    "empty_images",
    "empty_image_sizes",
    "extras",
)


def read(file: InputFile, options: ReadOptions) -> Iterator[Detections]:
    if options.scores is None:
        held = arrays.read_archive(file)
    else:
        held = arrays.from_files(boxes=file, scores=InputFile(options.scores))
    given = to_compute_type(held.numbers("boxes"))
    boxes, kind = flat_corners(given)
    if options.box and boxes.ndim:
        kind = KINDS[options.box]
    elif boxes.shape[-1:] == BOX3D.widths and "kind" in held:
        kind = BOX3D if held.names("kind", None, "") == [BOX3D.name] else None
    has_scores = "scores" in held or boxes.ndim != 2
    scores = to_compute_type(held.numbers("scores")) if has_scores else np.full(len(boxes), np.nan)
    if kind and boxes.shape[-1] not in kind.widths:
        raise ObbError(
            f"{file.name}: these boxes have {boxes.shape[-1]} numbers, so they are not of the kind "
            f"{options.box}. Leave out {options.spell('box')}."
        )
    if scores.ndim == 1 or (scores.ndim == 2 and "labels" in held):
        held.warn_of_others(_WRITTEN, _NAMES)
        yield _with_extras(_one_score_each(boxes, kind, scores, held, file, options), held)
        return

    held.warn_of_others(["boxes", "scores", "rois_num", "images"], _NAMES)
    if options.precision:  # Before the threshold, as for any other input.
        with located(held.place):
            scores = to_compute_type(as_type(scores, options.precision))
    rois_num = held.numbers("rois_num") if "rois_num" in held else None
    with located(held.place):
        batch = ScoredBoxes.of(given, scores, rois_num, kind)
        found = batch.candidates(options.score_floor, options.background)
    classes = counted(batch.classes, "class")
    if not batch.is_shared and rois_num is None:
        progress.note(f"{held.place}: taken as one image, with a box for each of {classes}.")
    if options.background >= batch.classes:
        warn(f"{held.place}: of its {classes}, counted from 0, none is {options.background}.")
    yield Detections(
        geometry=BoxColumn(batch.flat_boxes[found.index]),
        images=held.image_names(len(batch.sizes), file.stem if options.files_are_images else None)[
            found.images
        ],
        labels=Names(found.labels, tuple(range(batch.classes))),
        origins=Origins.within(f"{file.name}, box", found.index + 1),
        scores=found.scores,
    )


def _one_score_each(
    boxes: Floats,
    kind: BoxKind | None,
    scores: Floats,
    held: arrays.Arrays,
    file: InputFile,
    options: ReadOptions,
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
        names = held.image_names(len(scores), file.stem if options.files_are_images else None)
        images = names[np.repeat(np.arange(len(scores)), scores.shape[1])]
    origins, flat = Origins.within(f"{file.name}, box", np.arange(scores.size) + 1), scores.ravel()
    check_scores(np.where(np.isnan(flat), 0, flat), origins.locate)
    return Detections(
        geometry=_geometry(boxes.reshape(scores.size, boxes.shape[-1]), kind, held),
        images=images,
        labels=column("labels"),
        origins=origins,
        scores=flat if "scores" in held else None,
    )


def _geometry(numbers: Floats, kind: BoxKind | None, held: arrays.Arrays) -> BoxColumn:
    """Build the boxes. With a `widths` array, row i has `widths[i]` numbers, then padding."""
    if "widths" not in held:
        if kind is None:
            raise ObbError(
                f"{held.place}: no kind of box has {counted(numbers.shape[1], 'number')}."
                + (
                    f" For 3D boxes, pass {option('box', 'box3d')}."
                    if numbers.shape[1] == 7
                    else ""
                )
            )
        return BoxColumn(Boxes(numbers, kind))
    widths, parts = held.numbers("widths"), []
    fault = ObbError(f"{held.place}: 'widths' must give each box's count of numbers.")
    if widths.shape != (len(numbers),) or widths.dtype.kind == "f":
        raise fault
    for width in np.unique(widths).tolist():
        if width > numbers.shape[1] or width not in (own := default_kind(width) or POLY).widths:
            raise fault
        rows = np.flatnonzero(widths == width)
        parts.append((rows, Boxes(numbers[rows, :width], own)))
    return BoxColumn.of_parts(parts) if parts else BoxColumn(Boxes(np.empty((0, 5)), RBOX))


def _boxes_and_widths(geometry: BoxColumn) -> dict[str, NDArray[Any]]:
    parts = [boxes for _, boxes in geometry.by_kind()]
    if geometry.is_3d:
        return {"boxes": parts[0].numbers, "kind": np.array([BOX3D.name])}
    if len(parts) == 1 and default_kind(parts[0].width):
        return {"boxes": parts[0].numbers}
    widest = parts[-1].width
    return {
        "boxes": geometry.measure(
            lambda own: np.pad(own.numbers, [(0, 0), (0, widest - own.width)])
        ),
        "widths": geometry.measure(lambda own: np.full(len(own), own.width)),
    }


def _with_extras(table: Detections, held: arrays.Arrays) -> Detections:
    """Restore what `encode` stores beyond the boxes: images without boxes, and extra keys."""
    if "empty_images" in held:
        empty = held.names("empty_images", None, "")
        table = replace(table, images=table.images.listing([*table.images.table, *empty]))
        if "empty_image_sizes" in held:
            sizes = zip(
                empty, np.atleast_2d(held.numbers("empty_image_sizes")).tolist(), strict=False
            )
            known = {name: size for name, given in sizes if (size := as_size(given))}
            table = replace(table, image_table=ImageTable(sizes=known))
    if "extras" in held:
        try:
            others = msgspec.json.decode(
                held.numbers("extras").tobytes(), type=list[dict[str, Any]]
            )
        except (msgspec.DecodeError, RecursionError, UnicodeError):
            others = []
        if len(others) != len(table):
            raise ObbError(f"{held.place}: 'extras' must be JSON, with an object for each box.")
        table = records.with_other_keys(table, records.other_keys(others))
    return table


def encode(detections: Detections) -> Iterator[bytes]:
    def named(names: Sequence[Name]) -> NDArray[Any]:
        if all(isinstance(name, int) and abs(name) < 2**63 for name in names):
            return np.array(names, np.int64)
        return np.array(["" if name is None else str(name) for name in names], str)

    held: dict[str, Any] = {**_boxes_and_widths(detections.geometry), "scores": detections.scores}
    for key, names in ("labels", detections.labels), ("images", detections.images):
        held[key] = named(names.table)[names.codes] if set(names.used()) - {None} else None
    if detections.scores is None and (empty := records.empty_images(detections)):
        held["empty_images"] = named(empty)
        if sizes := detections.image_table.sizes:
            held["empty_image_sizes"] = np.array([sizes.get(name, (0, 0)) for name in empty], float)
    if columns := records.other_columns(detections):
        rows = zip(*columns.values(), strict=True)
        pairs = (zip(columns, row, strict=True) for row in rows)
        others = [{key: value for key, value in row if value is not UNSET} for row in pairs]
        held["extras"] = np.frombuffer(msgspec.json.encode(others), np.uint8)
    return arrays.encode_archive({key: array for key, array in held.items() if array is not None})


FORMAT = Format(
    recognises=arrays.is_archive,
    read=read,
    encode=encode,
    is_text=False,
    holds_extras=True,
    image_keys=IMAGE_KEYS,
    holds_angles=True,
    holds_3d=True,
)
