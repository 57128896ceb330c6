"""Boxes, scores and names as separate arrays: in one NPZ file, or boxes and scores in two files."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import msgspec
import numpy as np
from msgspec import UNSET
from numpy.typing import NDArray

from obbtool.core import progress
from obbtool.core.arrays import Floats, to_compute_type
from obbtool.core.box_column import BoxColumn
from obbtool.core.boxes import BOX3D, KINDS, POLY, RBOX, Boxes, BoxKind, default_kind
from obbtool.core.classes import ClassTable, Numbering, parse_label
from obbtool.core.detections import Detections
from obbtool.core.errors import ObbError, option, plural, prefix_errors, warn
from obbtool.core.images import NAME_KEYS, ImageTable, as_size
from obbtool.core.names import Name, Names, Origins
from obbtool.core.units import Unit
from obbtool.core.validation import check_scores, flatten_corners
from obbtool.io import arrays
from obbtool.io.files.columns import as_values, columns_of
from obbtool.io.files.source import InputFile
from obbtool.io.formats.base import record_format
from obbtool.io.options import ReadOptions
from obbtool.io.tables import export, records
from obbtool.io.tables.field_names import Fields
from obbtool.io.tables.keys import FACT_KEYS
from obbtool.io.tables.leftovers import with_unread_fields
from obbtool.io.tables.undecided import with_undecided_roles
from obbtool.ops.nms.scored_boxes import ScoredBoxes
from obbtool.ops.rounding import as_type

_STANDARD_ARRAYS = ("boxes", "scores", "labels", "images", "rois_num")
_WRITTEN_ARRAYS = (
    "boxes",
    "scores",
    "labels",
    "images",
    "kind",
    "widths",
    "empty_images",
    "empty_image_sizes",
    "empty_image_keys",
    "extras",
)


def read(file: InputFile, options: ReadOptions) -> Iterator[Detections]:
    if options.class_scores.path is None:
        archive = arrays.read_archive(file)
    else:
        archive = arrays.from_files(boxes=file, scores=InputFile(options.class_scores.path))
    archive = _with_standard_names(archive, options)
    given = to_compute_type(archive.numbers("boxes"))
    boxes, kind = flatten_corners(given)
    if options.box and boxes.ndim:
        kind = KINDS[options.box]
    elif boxes.shape[-1:] == BOX3D.widths and "kind" in archive:
        kind = BOX3D if archive.names("kind", None, "") == [BOX3D.name] else None
    has_scores = "scores" in archive or boxes.ndim != 2
    scores = (
        to_compute_type(archive.numbers("scores")) if has_scores else np.full(len(boxes), np.nan)
    )
    if kind and boxes.shape[-1] not in kind.widths:
        raise ObbError(
            f"{file.name}: these boxes have {boxes.shape[-1]} numbers, so they are not of the kind "
            f"{options.box}. Leave out the option {options.spell('box')}."
        )
    if scores.ndim == 1 or (scores.ndim == 2 and "labels" in archive):
        table = _with_extras(
            _read_one_score_per_box(boxes, kind, scores, archive, file, options), archive
        )
        yield _with_unused_arrays(table, archive, file, options)
        return
    if boxes.ndim == scores.ndim:
        scores = _with_a_row_per_class(scores, boxes.shape[-2], archive.place)
    yield _read_class_scores(given, kind, scores, archive, file, options)


def _read_class_scores(
    boxes: Floats,
    kind: BoxKind | None,
    scores: Floats,
    archive: arrays.Arrays,
    file: InputFile,
    options: ReadOptions,
) -> Detections:
    """Read boxes that have a score for every class, as one row for each box and class."""
    file.is_read_whole = False
    archive.warn_of_others(["boxes", "scores", "rois_num", "images"], _STANDARD_ARRAYS)
    if options.precision:  # Before the threshold, as for any other input.
        with prefix_errors(archive.place):
            scores = to_compute_type(as_type(scores, options.precision))
    rois_num = archive.numbers("rois_num") if "rois_num" in archive else None
    with prefix_errors(archive.place):
        batch = ScoredBoxes.of(boxes, scores, rois_num, kind)
        found = batch.candidates(options.class_scores.floor, options.class_scores.background)
    classes = plural(batch.classes, "class")
    if not batch.is_shared and rois_num is None:
        progress.note(
            f"{archive.place}: the arrays were read as one image, in which each of the {classes} "
            "has separate boxes."
        )
    if options.class_scores.background >= batch.classes:
        warn(
            f"{archive.place}: the background class is {options.class_scores.background}, but "
            f"there are only {classes}, counted from 0."
        )
    return Detections(
        geometry=BoxColumn(batch.flat_boxes[found.index]),
        images=_image_names(archive, len(batch.sizes), file, options)[found.images],
        labels=Names(found.labels, tuple(range(batch.classes))),
        origins=Origins.from_numbers(f"{file.name}, box", found.index + 1),
        scores=found.scores,
        class_table=ClassTable(numbering=Numbering.INDEX),
        unit=Unit.UNSTATED,
    )


def _image_names(
    archive: arrays.Arrays, count: int, file: InputFile, options: ReadOptions
) -> Names:
    needs_a_stem = options.files_are_images or (file.has_other_inputs and count > 1)
    return archive.image_names(count, file.stem if needs_a_stem else None)


def _with_standard_names(archive: arrays.Arrays, options: ReadOptions) -> arrays.Arrays:
    """Rename arrays such as "conf" to "scores", with the synonyms that apply to columns."""
    roles = Fields.among(archive.loaders, options).roles
    names = {f"{role}s": roles[role][0] for role in ("image", "label", "score") if role in roles}
    names |= {"boxes": "bboxes"} if "bboxes" in archive else {}
    renamed = {found: key for key, found in names.items() if key not in archive}
    loaders = {renamed.get(key, key): loader for key, loader in archive.loaders.items()}
    return archive.replace(loaders=loaders)


def _with_a_row_per_class(scores: Floats, boxes: int, place: str) -> Floats:
    """Arrange the scores of M boxes and C classes as [C, M], transposing [M, C] if necessary.

    A square is ambiguous, except in a batch, where it is [C, M] as in PaddlePaddle.
    """
    if scores.shape == (boxes, boxes) and boxes > 1:
        raise ObbError(
            f"{place}: with {boxes:,} boxes, scores of shape {list(scores.shape)} may have a row "
            "for each box or for each class. Save the arrays as a batch of one image. For M boxes "
            "and C classes, the boxes then have shape [1, M, size] and the scores have shape [1, "
            "C, M]."
        )
    is_by_box = scores.shape[-2] == boxes != scores.shape[-1]
    return scores.swapaxes(-1, -2) if is_by_box else scores


def _with_unused_arrays(
    table: Detections, archive: arrays.Arrays, file: InputFile, options: ReadOptions
) -> Detections:
    """Note the unused arrays, since one may hold the boxes' angles, corners, images or classes."""
    others = [name for name in archive.loaders if name not in _WRITTEN_ARRAYS]
    file.is_read_whole = not others
    used = {*_WRITTEN_ARRAYS, *options.ignored_fields, *options.named_fields.values()}
    archive.warn_of_others(used, _STANDARD_ARRAYS)
    unread: dict[str, Floats] = {}
    columns: dict[str, NDArray[Any]] = {}
    for name in others:
        with suppress(ObbError):
            if (array := archive.loaders[name]()).shape[:1] == (len(table),) and array.size:
                unread |= {name: array.astype(np.float64)} if array.dtype.kind in "fiu" else {}
                columns |= {name: array.astype(object)} if array.ndim == 1 else {}
    checked = with_undecided_roles(replace(table, extra_columns=columns), options, False)
    return with_unread_fields(replace(table, undecided=checked.undecided), unread)


def _read_one_score_per_box(
    boxes: Floats,
    kind: BoxKind | None,
    scores: Floats,
    archive: arrays.Arrays,
    file: InputFile,
    options: ReadOptions,
) -> Detections:
    if boxes.shape[:-1] != scores.shape:
        raise ObbError(
            f"{archive.place}: boxes of shape {list(boxes.shape)} need one score for each box, but "
            f"the scores have shape {list(scores.shape)}."
        )

    def column(name: str) -> Names:
        if name not in archive:
            return Names.repeated(None, scores.size)
        names = Names.from_values(archive.names(name, scores.size, "box"))
        return names.rename(
            lambda n: parse_label(n) if n and isinstance(n, str) else None if n == "" else n
        )

    if scores.ndim == 1:
        images = column("images")
    else:
        names = _image_names(archive, len(scores), file, options)
        images = names[np.repeat(np.arange(len(scores)), scores.shape[1])]
    origins, flat = Origins.numbered(f"{file.name}, box", scores.size), scores.ravel()
    check_scores(np.where(np.isnan(flat), 0, flat), origins.locate)
    return Detections(
        geometry=_geometry(boxes.reshape(scores.size, boxes.shape[-1]), kind, archive),
        images=images,
        labels=column("labels"),
        origins=origins,
        scores=flat if "scores" in archive else None,
        unit=Unit.UNSTATED,
    )


def _geometry(numbers: Floats, kind: BoxKind | None, archive: arrays.Arrays) -> BoxColumn:
    """Build the boxes. With a `widths` array, row i has `widths[i]` numbers, then padding."""
    if "widths" not in archive:
        if kind is None:
            width = numbers.shape[1]
            remedy = f" For 3D boxes, pass {option('box', 'box3d')}." if width == 7 else ""
            raise ObbError(
                f"{archive.place}: each box here has {plural(width, 'number')}, but no kind of 2D "
                f"box has that many by default.{remedy}"
            )
        return BoxColumn(Boxes(numbers, kind))
    widths, parts = archive.numbers("widths"), []
    bad_widths = ObbError(
        f"{archive.place}: the array 'widths' must have one integer for each box. It says how many "
        "numbers that box has, such as 5 for an rbox."
    )
    if widths.shape != (len(numbers),) or widths.dtype.kind == "f":
        raise bad_widths
    for width in np.unique(widths).tolist():
        kind = default_kind(width) or POLY
        if width > numbers.shape[1] or width not in kind.widths:
            raise bad_widths
        rows = np.flatnonzero(widths == width)
        parts.append((rows, Boxes(numbers[rows, :width], kind)))
    return BoxColumn.from_parts(parts) if parts else BoxColumn(Boxes(np.empty((0, 5)), RBOX))


def _boxes_and_widths(geometry: BoxColumn) -> dict[str, NDArray[Any]]:
    """The arrays that store the boxes. Boxes of different lengths are padded to the longest."""
    parts = [boxes for _, boxes in geometry.by_kind()]
    if geometry.is_3d:
        return {"boxes": parts[0].numbers, "kind": np.array([BOX3D.name])}
    if len(parts) == 1 and default_kind(parts[0].width):
        return {"boxes": parts[0].numbers}
    widest = parts[-1].width
    return {
        "boxes": geometry.measure(
            lambda boxes: np.pad(boxes.numbers, [(0, 0), (0, widest - boxes.width)])
        ),
        "widths": geometry.measure(lambda boxes: np.full(len(boxes), boxes.width)),
    }


def _with_extras(table: Detections, archive: arrays.Arrays) -> Detections:
    """Restore what `encode` stores beyond the boxes: images without boxes, and extra keys."""
    if "empty_images" in archive:
        empty = archive.names("empty_images", None, "")
        table = replace(table, images=table.images.with_names_first([*table.images.table, *empty]))
        if "empty_image_sizes" in archive:
            sizes = zip(
                empty, np.atleast_2d(archive.numbers("empty_image_sizes")).tolist(), strict=False
            )
            known = {name: size for name, given in sizes if (size := as_size(given))}
            table = replace(table, image_table=ImageTable(sizes=known))
        facts = table.image_table.replace(lists_empty_images=True)
        if "empty_image_keys" in archive:
            keys = _decode_objects(archive, "empty_image_keys", len(empty), "empty image")
            facts = facts.take_from_columns(Names.from_values(empty), keys)[0]
        table = replace(table, image_table=facts)
    if "extras" in archive:
        table = records.with_extra_columns(
            table, _decode_objects(archive, "extras", len(table), "box")
        )
    return table


def _decode_objects(archive: arrays.Arrays, name: str, count: int, each: str) -> dict[str, Any]:
    """Decode an array of bytes that holds a JSON list of `count` objects, as columns."""
    try:
        rows = msgspec.json.decode(archive.numbers(name).tobytes(), type=list[dict[str, Any]])
    except (msgspec.DecodeError, RecursionError, UnicodeError):
        rows = []
    if len(rows) != count:
        raise ObbError(
            f"{archive.place}: the array {name!r} must hold the bytes of a JSON list, with one "
            f"{{...}} entry for each {each}. Write the file again, or remove this array."
        )
    return {key: as_values(column) for key, column in columns_of(rows).items()}


def encode(detections: Detections) -> Iterator[bytes]:
    def as_array(names: Sequence[Name]) -> NDArray[Any]:
        if all(isinstance(name, int) and abs(name) < 2**63 for name in names):
            return np.array(names, np.int64)
        return np.array(["" if name is None else str(name) for name in names], str)

    archive: dict[str, Any] = {
        **_boxes_and_widths(detections.geometry),
        "scores": detections.scores,
    }
    for key, names in ("labels", detections.labels), ("images", detections.images):
        archive[key] = as_array(names.table)[names.codes] if set(names.used()) - {None} else None
    if empty := export.empty_images_to_write(detections):
        archive["empty_images"] = as_array(empty)
        if sizes := detections.image_table.sizes:
            archive["empty_image_sizes"] = np.array(
                [sizes.get(name, (0, 0)) for name in empty], float
            )
        (declared,) = export.empty_image_records(detections, NAME_KEYS)
        if any(keys := [{k: record[k] for k in NAME_KEYS if k in record} for record in declared]):
            archive["empty_image_keys"] = np.frombuffer(msgspec.json.encode(keys), np.uint8)
    if columns := export.extra_columns_to_write(detections):
        rows = zip(*columns.values(), strict=True)
        pairs = (zip(columns, row, strict=True) for row in rows)
        others = [{key: value for key, value in row if value is not UNSET} for row in pairs]
        archive["extras"] = np.frombuffer(msgspec.json.encode(others), np.uint8)
    return arrays.encode_archive(
        {key: array for key, array in archive.items() if array is not None}
    )


FORMAT = record_format(
    recognises=arrays.is_archive,
    read=read,
    encode=encode,
    is_text=False,
    fact_keys=FACT_KEYS,
    open_roles=(),
)
