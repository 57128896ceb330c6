"""COCO: ground truth as one document, and results (mmrotate's among them) as a list."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import msgspec
import numpy as np
from msgspec import UNSET, Struct
from numpy.typing import NDArray

from obbtool.core import progress
from obbtool.core.arrays import Flags, Floats, Indices
from obbtool.core.boxes import HBOX, KINDS, QUAD, RBOX, Boxes
from obbtool.core.class_numbers import name_classes
from obbtool.core.class_table import ClassTable, Numbering
from obbtool.core.detections import Detections, as_objects, passing_key, with_images_renamed
from obbtool.core.errors import ObbError, argument, counted, listed, quoted, warn
from obbtool.core.images import IMAGE_KEYS, SIZE_KEY, as_size, ask_for_sizes
from obbtool.core.names import Name, Origins, respeller
from obbtool.core.pairing import with_images_as_in
from obbtool.io.classes import category_ids
from obbtool.io.files import json
from obbtool.io.files.columns import Coded, Column, Columns, as_coded, choose, columns_of, is_given
from obbtool.io.files.json import beyond, document, encode_items, first_object, members, typed
from obbtool.io.files.source import InputFile
from obbtool.io.files.uniform import Objects, objects_in_array
from obbtool.io.formats.base import Format, batches
from obbtool.io.options import ReadOptions
from obbtool.io.tables import export, records
from obbtool.io.tables import keys as fact_keys
from obbtool.io.tables.builder import TableBuilder
from obbtool.io.tables.field_names import Fields
from obbtool.io.tables.keys import (
    CROWD_KEY,
    IGNORE_KEY,
    ROTATED_MODE,
    Measures,
    annotation_ids,
    as_xywh,
    has_fixed_angles,
    image_ids,
    stated_measures,
    with_annotations,
)
from obbtool.io.tables.leftovers import with_unread
from obbtool.io.tables.records import BoxParts, NumberLists

# JOINED from io.formats.coco_shapes: The shape of each COCO annotation, from whichever of its keys
# is the most exact.


_MASK = "mask or polygon in several parts, whose bbox is read instead"
_XYXY, _XYWH = 0, 1
_MODES = {"XYXY_ABS": _XYXY, "XYWH_ABS": _XYWH, "XYWHA_ABS": ROTATED_MODE}
"""detectron2's values of bbox_mode."""
_NUMBERS_COCO_SHAPES = "a list of numbers"


class Shapes(NamedTuple):
    parts: BoxParts
    bboxes: Floats
    """x, y, w and h, or NaN where an annotation has no axis-aligned bbox."""
    modes: Floats | None
    """As `annotations.with_annotations` takes them."""
    unread: dict[str, NDArray[Any]]
    """The other shapes of the annotations that were read as rboxes."""
    has_loose_angles: bool
    """Whether a five-number bbox was read that states no convention."""


def take_shapes(columns: Columns, origins: Origins, builder: TableBuilder) -> Shapes:
    """Remove the keys of shapes from the columns, and choose among them for each annotation."""
    count, parts = len(origins.numbers), BoxParts()
    is_open, modes = np.ones(count, bool), np.full(count, np.nan)

    def lists(key: str, column: Column | None) -> NumberLists:
        return (
            []
            if column is None
            else records.number_lists(column, key, _NUMBERS_COCO_SHAPES, origins, True)
        )

    def still_open(found: NumberLists, width: int | None = None) -> NumberLists:
        return [
            (rows, numbers) if flags.all() else (rows[flags], numbers[flags])
            for rows, numbers in found
            if numbers.size and width in (None, numbers.shape[1])
            if (flags := is_open[rows]).any()
        ]

    def take(boxes: BoxParts) -> None:
        parts.extend(boxes)
        for rows, _ in boxes:
            is_open[rows] = False

    segmentations, is_mask = _single_polygons(columns.pop("segmentation", None), origins)
    found = {key: lists(key, columns.pop(key, None)) for key in ("obb", "bbox", "poly")}
    found["segmentation"] = lists("segmentation", segmentations)
    given_modes = _modes(columns.pop("bbox_mode", Coded.repeated(None, count)), origins)
    bboxes = _upright_bboxes(found["bbox"], given_modes, count)

    wants_bboxes = builder.options.box == HBOX.name
    is_upright = ~np.isnan(bboxes[:, 0]) & wants_bboxes
    is_open &= ~is_upright
    for rows, numbers in still_open(found["obb"]):
        take([(rows[own], b) for own, b in records.boxes_in(numbers, RBOX, origins[rows])])
    has_loose_angles = False
    for rows, numbers in still_open(found["bbox"], 5):
        is_stated = given_modes.where(lambda mode: mode == ROTATED_MODE)[rows]
        numbers[is_stated, 4] = np.radians(np.fmod(0 - numbers[is_stated, 4], 360))
        modes[rows[is_stated]], has_loose_angles = ROTATED_MODE, not is_stated.all()
        take([(rows, Boxes(numbers, RBOX))])
    rboxes = np.flatnonzero(~is_open & ~is_upright)
    for key in "poly", "segmentation":
        take(records.outlines(still_open(found[key]), origins))
    take([(rows, Boxes(numbers, QUAD)) for rows, numbers in still_open(found["bbox"], 8)])

    for rows, _ in still_open(found["segmentation"]):
        is_mask[rows] = True  # It has fewer than three points.
    builder.skip(_MASK, 0 if wants_bboxes else int((is_mask & is_open).sum()))
    builder.file.is_read_whole &= not (is_mask.any() or found["poly"])
    is_open |= is_upright
    _check_bboxes(is_open & np.isnan(bboxes[:, 0]), found["bbox"], given_modes, origins)
    degrees = _take_rotations(columns, is_open, origins)
    if len(rows := np.flatnonzero(degrees)):
        sides, angles = bboxes[rows, 2:], np.radians(np.fmod(degrees[rows], 360))
        take([(rows, Boxes(np.column_stack([bboxes[rows, :2] + sides / 2, sides, angles]), RBOX))])
        bboxes[rows], modes[rows] = np.nan, _XYWH
    for rows, numbers in still_open(found["bbox"], 4):
        is_xywh = given_modes.where(lambda mode: mode != _XYXY)[rows]
        with np.errstate(over="ignore"):
            corners = numbers.copy()
            corners[:, 2] += np.where(is_xywh, numbers[:, 0], 0)
            corners[:, 3] += np.where(is_xywh, numbers[:, 1], 0)
        take([(rows, Boxes(corners, HBOX))])

    others = () if wants_bboxes or not len(rboxes) else ("poly", "segmentation")
    unread = {key: _of_rows(found[key], rboxes, count) for key in others if found[key]}
    if unread and any(numbers.shape[1] != 8 for _, numbers in found["segmentation"]):
        builder.file.is_read_whole = False
    return Shapes(parts, bboxes, None if np.isnan(modes).all() else modes, unread, has_loose_angles)


def _single_polygons(column: Column | None, origins: Origins) -> tuple[Column | None, Flags]:
    """The segmentations that are one polygon, and which rows have some other."""
    if column is None:
        return None, np.zeros(len(origins.numbers), bool)
    if not isinstance(column, Coded) and (column.ndim == 2 or column.shape[1:-1] == (1,)):
        return column.reshape(len(column), -1), np.zeros(len(column), bool)

    def polygon(value: Any) -> Any:
        if isinstance(value, list) and value and isinstance(value[0], list):
            if len(value) == 1:
                return value[0]
            return value if all(isinstance(p, list) and len(p) == 2 for p in value) else None
        return None if isinstance(value, dict) or value is UNSET else value

    given = as_coded(column)
    polygons = given.mapped(polygon)
    return polygons, given.where(bool) & polygons.where(lambda value: value is None)


def _modes(column: Column, origins: Origins) -> Coded:
    modes = records.typed_column(column, int | str | None, "bbox_mode", "a number", origins)
    return modes.mapped(lambda mode: _MODES.get(str(mode).removeprefix("BoxMode."), mode))


def _upright_bboxes(found: NumberLists, modes: Coded, count: int) -> Floats:
    has_other_modes = set(modes.values) - {None, _XYWH}
    if found and found[0][1].shape == (count, 4) and not has_other_modes:
        return found[0][1]
    bboxes = np.full((count, 4), np.nan)
    for rows, numbers in found:
        if numbers.shape[1] == 4:
            bboxes[rows] = numbers
    if has_other_modes:
        is_xyxy = modes.where(lambda mode: mode == _XYXY)
        bboxes[is_xyxy, 2:] -= bboxes[is_xyxy, :2]
        bboxes[modes.where(lambda mode: mode not in (None, _XYXY, _XYWH))] = np.nan
    return bboxes


def _check_bboxes(is_wrong: Flags, found: NumberLists, modes: Coded, origins: Origins) -> None:
    """Refuse the first of these annotations, which have nothing that gives a shape."""
    if not is_wrong.any():
        return
    row = int(is_wrong.argmax())
    width = next((numbers.shape[1] for rows, numbers in found if row in rows), 0)
    if width != 4:
        raise ObbError(
            f"{origins.locate(row)}: bbox has {counted(width, 'number')}. Give it x, y, w, h or "
            "cx, cy, w, h, angle; or give one polygon as segmentation."
        )
    raise ObbError(
        f"{origins.locate(row)}: bbox_mode is {quoted(modes.as_array()[row])}, but for four "
        f"numbers must be {_XYXY} (x1, y1, x2, y2) or {_XYWH} (x, y, w, h). Correct it."
    )


def _take_rotations(columns: Columns, is_upright: Flags, origins: Origins) -> Floats:
    """CVAT's clockwise degrees about the centre, for the annotations that have only a bbox."""
    degrees = np.zeros(len(is_upright))
    if not isinstance(attributes := columns.get("attributes"), Coded):
        return degrees
    is_turned = attributes.where(lambda own: isinstance(own, dict) and own.get("rotation"))
    if len(rows := np.flatnonzero(is_turned & is_upright)):
        values = attributes.as_array()
        given = Coded.each([own["rotation"] for own in values[rows]])
        degrees[rows] = records.single_numbers(given, "attributes.rotation", origins[rows])[0]
        for row in rows.tolist():
            values[row] = {key: own for key, own in values[row].items() if key != "rotation"}
        columns["attributes"] = Coded.each(values.tolist())
    return degrees


def _of_rows(found: NumberLists, wanted: Indices, count: int) -> NDArray[Any]:
    """The lists as a column, with values in the wanted rows alone."""
    if len(found[0][0]) == len(wanted) == count:
        return found[0][1]
    column = np.full(count, UNSET, object)
    for rows, numbers in found:
        is_wanted = np.isin(rows, wanted)
        column[rows[is_wanted]] = as_objects(numbers[is_wanted])
    return column


# JOINED from io.formats.coco_documents: Write COCO, in each of its flavours: ground truth as one
# document, and results as a list.


_RESERVED = {
    *("id", "image_id", "category_id", "category_name"),
    *("bbox", "bbox_mode", "obb", "segmentation"),
}


def with_ids_of(truth: Detections, table: Detections) -> Detections:
    """The table, set to be written with the image and category ids of a COCO ground truth."""
    ids, categories = image_ids(truth), dict(truth.class_table.ids)
    if not ids:
        raise ObbError(
            f"{argument('like')} takes COCO ground truth, and this lists no images with ids. "
            "Convert it to COCO first, and name that file."
        )
    categories |= {name: str(name) for name in truth.labels.table if isinstance(name, int)}
    table = name_classes(with_images_as_in(truth, table), table.class_table.listed, truth)
    images = {str(name): id for name, id in ids.items()}
    respell, classes = respeller(categories.values()), set(categories.values())
    labels = table.labels.as_text().renamed(respell)
    if len(classes) == 1:
        labels = labels.renamed(lambda name: next(iter(classes)) if name is None else name)
    for what, names, known in ("image", table.images, images), ("class", labels, classes):
        if unknown := [name for name in names.used() if name not in known]:
            raise ObbError(
                f"{table.origins.locate(names.first_row(unknown[0]))}: the ground truth has no id "
                f"for {counted(len(unknown), what)}: {listed(unknown)}. It has "
                f"{listed(known, 3)}. Make the names agree, or leave those boxes out."
            )
    labels = labels.renamed(lambda name: name if name in classes else next(iter(classes)))
    aliases: dict[Name, Name] = {id: name for name, id in images.items()}
    table = with_images_renamed(table, lambda name: name if name in images else next(iter(images)))
    return replace(
        table,
        labels=labels,
        class_table=ClassTable(categories),
        image_table=table.image_table.replace(aliases=aliases, has_coco_ids=True),
    )


def encode(detections: Detections, bbox5: bool = False) -> Iterator[bytes]:
    """Results if there are scores, and otherwise ground truth."""
    classes, ids = category_ids(detections), image_ids(detections)
    if detections.scores is not None:
        known = ids if detections.image_table.has_coco_ids else {}
        yield from encode_items(_annotations_coco_documents(detections, known, classes, bbox5))
        return
    facts, names = detections.image_table, detections.images.table
    ids = ids or {name: number for number, name in enumerate(names, 1)}
    images = [
        dict(facts.fields.get(name, {}) if facts.has_coco_ids else {})
        | {"id": ids[name], "file_name": facts.files.get(name, str(name or 0))}
        | dict(zip(("width", "height"), map(round, facts.sizes.get(name, ())), strict=False))
        for name in names
    ]
    if not all("width" in image for image in images):
        progress.note(f"Some images have no width and height. {ask_for_sizes()}")
    spellings = {
        id: "object" if name is None else str(name) for name, id in reversed(classes.items())
    }
    # The file's own categories keep their other fields, unless they were numbered anew.
    given = {int(own["id"]): own for own in facts.document.get("categories", ())}
    if any(id in given and str(given[id]["name"]) != name for id, name in spellings.items()):
        given = {}
    added = [{"id": id, "name": name} for id, name in sorted(spellings.items()) if id not in given]
    categories = [*given.values(), *added]
    # Some versions of pycocotools fail on a document without `info`.
    heading = {"info": {}, **facts.document, "images": images, "categories": categories}
    yield msgspec.json.encode(heading)[:-1] + b',"annotations":'
    yield from encode_items(_annotations_coco_documents(detections, ids, classes, bbox5))
    yield b"}\n"


def _annotations_coco_documents(
    detections: Detections, images: Mapping[Name, Name], classes: dict[Name, int], bbox5: bool
) -> Iterator[list[dict[str, Any]]]:
    ids = iter(annotation_ids(detections) or range(1, len(detections) + 1))
    for part in batches(detections):
        entries = []
        for record, shape in zip(export.batch(part), _shapes_of(part, bbox5), strict=True):
            image, label = record.pop("image", None), record.pop("label", None)
            entry: dict[str, Any] = {
                "image_id": images.get(image, image or 0),
                "category_id": classes[label],
            }
            if record.get(CROWD_KEY) or record.get(IGNORE_KEY):
                record.pop("difficult", None)  # Either says so already.
            if detections.scores is None:
                entry = {"id": next(ids), **entry, CROWD_KEY: int(bool(record.get(CROWD_KEY)))}
                size, known = record.get(SIZE_KEY), part.image_table.sizes.get(image)
                if known and (size == list(known) or as_size(size) == known):
                    del record[SIZE_KEY]  # The list of images has it.
            elif isinstance(label, str):
                entry["category_name"] = label  # A list of results has no other place for it.
            entry |= shape
            for key in record:
                if key not in KINDS and key != "bbox_mode":
                    entry.setdefault(key, record[key])
            entries.append(entry)
        yield entries


def _shapes_of(table: Detections, bbox5: bool) -> list[dict[str, Any]]:
    """The keys that describe each box's shape. What its annotation stated stays as it was."""
    shapes: list[dict[str, Any]] = [{}] * len(table)
    areas, bboxes = stated_measures(table)
    for rows, boxes in table.geometry.by_kind():
        columns = {"bbox": boxes.numbers} if bbox5 else _outlines(boxes)
        if not bbox5 and not np.isnan(stated := bboxes[rows]).all():
            columns["bbox"] = np.where(np.isnan(stated), columns["bbox"], stated)
        columns["area"] = np.where(np.isnan(areas[rows]), boxes.area(), areas[rows])
        values = zip(*(column.tolist() for column in columns.values()), strict=True)
        for row, own in zip(rows.tolist(), values, strict=True):
            shapes[row] = dict(zip(columns, own, strict=True))
    return shapes


def _outlines(boxes: Boxes) -> dict[str, Any]:
    columns = {"bbox": as_xywh(boxes.bounding_boxes())}
    if boxes.kind is not HBOX:
        columns["segmentation"] = boxes.corners()[:, None]
    return columns | {"obb": boxes.numbers} if boxes.kind is RBOX else columns


def warn_of_losses(detections: Detections) -> None:
    if clashing := sorted(detections.extra_columns.keys() & {*_RESERVED, "area"}):
        warn(
            f"COCO has its own use for {', '.join(map(quoted, clashing))}; write JSON Lines to "
            "keep all."
        )


# JOINED from io.formats.coco: COCO: ground truth as one document, and results (mmrotate's among
# them) as a list.


_NUMBERS = ("score", "area", "bbox", "obb")
_ABOUT_THE_SET = ("info", "licenses")


class _Image(Struct):
    id: int | str
    file_name: str | None = None
    filename: str | None = None
    width: Any = None
    height: Any = None


class _Category(Struct):
    id: int
    name: str | int
    supercategory: Any = None


class _Document(Struct):
    annotations: list[dict[str, Any]]
    images: list[_Image] | _Image = []
    categories: list[_Category] = []


class _Page(Struct):
    annotations: list[dict[str, Any]]


def recognises(file: InputFile) -> bool:
    keys = first_object(file).keys()
    is_result = "image_id" in keys and not keys.isdisjoint(["bbox", "obb", "segmentation"])
    is_own = keys.isdisjoint(KINDS) or ("poly" in keys and keys.isdisjoint(["image", "label"]))
    return is_own and ("annotations" in keys or is_result)


def read(
    file: InputFile, options: ReadOptions, numbering: Numbering = Numbering.ID
) -> Iterator[Detections]:
    given, found = _scanned(file)
    given = given or document(file)
    if is_list := isinstance(given, list):
        given = _as_document(given, file)
    coco = typed(given, _Document, file.name)
    columns = found.columns if found else columns_of(coco.annotations)
    shapes = TableBuilder(file, "record" if is_list else "annotation", options)
    origins = shapes.origins(found.rows if found else len(coco.annotations))

    pages = coco.images if isinstance(coco.images, list) else [coco.images]  # SODA-A has one.
    names = shapes.images(
        (image.file_name or image.filename or image.id, image.width, image.height, image.id)
        for image in pages
    )
    images = {str(image.id): name for image, name in zip(pages, names, strict=True)}
    if len(images) < len(names):
        raise ObbError(f"{file.name}: two images have the same id. Give each its own.")
    if len(set(names)) < len(names):
        raise ObbError(f"{file.name}: two images have the same file_name. Give each its own.")
    used = as_coded(columns["category_id"]).values if "category_id" in columns else ()
    # A category whose name is its own id is a class index, and is kept as an integer.
    classes: dict[str, Name] = {
        str(c.id): c.id if str(c.name) == str(c.id) else str(c.name) for c in _classes(coco, used)
    }
    ids = {int(id): name for id, name in classes.items() if isinstance(name, str)}

    table = shapes.table(_rest(given), _annotations(columns, origins, images, classes, shapes))
    if options.box == HBOX.name:
        table = replace(table, geometry=table.geometry.map(lambda _, own: own.converted(HBOX)))
    # The writer has no place for these.
    is_a_scored_document = table.scores is not None and not is_list
    if is_a_scored_document or options.box or has_fixed_angles(table) is not None:
        file.is_read_whole = False
    is_like_mmrotate = "angle" in table.undecided and str in map(type, table.images.table)
    if classes or fact_keys.NUMBERING_KEY in table.extra_columns:
        known = ClassTable(ids)
    elif is_like_mmrotate and numbering is Numbering.ID:  # Its results look the same as others'.
        known = ClassTable(numbering=Numbering.ID_OR_INDEX)
    else:
        known = ClassTable(numbering=numbering)
    are_results = is_list and not images and numbering is Numbering.ID and not is_like_mmrotate
    yield replace(
        table,
        labels=table.labels.listing(classes.values()),
        class_table=known,
        undecided=table.undecided if are_results else {},
        image_table=table.image_table.replace(
            has_coco_ids=bool(images) and not is_list,
            fields=dict(zip(names, _pages(given), strict=True)),
            document={k: own for k, own in given.items() if k not in ("images", "annotations")},
        ),
    )


def _scanned(file: InputFile) -> tuple[Any, Objects | None]:
    """The document with only its first annotation, and all as columns, if they are alike."""

    def scan(text: bytes) -> Objects | None:
        return objects_in_array(text, (*_NUMBERS, "segmentation")) or objects_in_array(
            text, _NUMBERS
        )

    if file.head.startswith(b"["):
        found = scan(file.utf8())
        return (
            ([found.first], found) if found and "annotations" not in found.first else (None, None)
        )
    texts = members(file)
    if not (found := scan(texts.get("annotations", b""))):
        return None, None
    try:
        rest = {key: msgspec.json.decode(own) for key, own in texts.items() if key != "annotations"}
    except json.FAULTS:
        return None, None
    return rest | {"annotations": [found.first]}, found


def _annotations(
    columns: Columns,
    origins: Origins,
    images: dict[str, Name],
    classes: dict[str, Name],
    builder: TableBuilder,
) -> Detections:
    """The one interpreter of annotations. `images` and `classes` give the names of ids."""
    rest, count, options = dict(columns), len(origins.numbers), builder.options
    take = partial(records.take_typed, rest, origins)

    def named(key: str, kind: Any, known: dict[str, Name]) -> Coded:
        ids = take(key, kind, "text or a whole number")
        for code, id in enumerate(ids.values if known else ()):
            if id is not None and str(id) not in known:
                place = origins.locate(ids.first_row(code))
                raise ObbError(f"{place}: {key} {quoted(id)} is not listed. Add it.")
        return ids.mapped(lambda id: known.get(str(id), id)) if known else ids

    shapes = take_shapes(rest, origins, builder)
    own: Columns = {"image": named("image_id", int | str, images)}
    labels = take("category_name", str | None, "text").mapped(lambda name: name or None)
    if not (has_name := is_given(labels)).all():
        labels = choose(has_name, labels, named("category_id", int | str | None, classes))
    rest.pop("category_id", None)
    own["label"] = labels
    for role, (name, *_) in Fields.among(columns, options).roles.items():
        is_lacking = role == "score" or (role == "label" and not is_given(labels).any())
        if name in rest and role != "difficult" and (is_lacking or role in options.told_fields):
            own[role] = rest.pop(name)

    ids, areas = as_coded(rest.pop("id", Coded.repeated(UNSET, count))), rest.pop("area", None)
    if isinstance(areas, Coded) or (areas is not None and areas.ndim > 1):
        numbers = as_coded(areas).mapped(lambda own: own if type(own) in (int, float) else None)
        areas = records.single_numbers(numbers, "area", origins)[0]
    is_crowd, is_ignored = (
        take(key, bool | float | None, "0 or 1").where(bool) for key in (CROWD_KEY, IGNORE_KEY)
    )
    rest = {passing_key(key): column for key, column in rest.items()}
    rest |= _flags(
        is_crowd, is_ignored, as_coded(rest.get("difficult", Coded.repeated(UNSET, count)))
    )

    table = with_unread(records.table_of(shapes.parts, rest | own, origins), shapes.unread)
    measures = Measures(np.broadcast_to(np.nan, count) if areas is None else areas, shapes.bboxes)
    table = with_annotations(table, ids.as_array(), measures, shapes.modes)
    has_loose_angles = shapes.has_loose_angles and not options.angle
    return replace(table, undecided={"angle": ("bbox",)}) if has_loose_angles else table


def _flags(is_crowd: Flags, is_ignored: Flags, difficulty: Coded) -> Columns:
    """Every protocol but COCO's passes over a crowd, or an ignored object, as a difficult one."""
    if not (is_crowd.any() or is_ignored.any()):
        return {}
    levels, is_easy = difficulty.as_array(), ~difficulty.where(bool)
    levels[(is_crowd | is_ignored) & is_easy] = True
    flags = {CROWD_KEY: is_crowd, IGNORE_KEY: is_ignored & is_easy & ~is_crowd}
    columns: Columns = {
        key: Coded.each([1 if flag else UNSET for flag in own.tolist()])
        for key, own in flags.items()
    }
    return columns | {"difficult": Coded.each(levels.tolist())}


def _pages(given: dict[str, Any]) -> list[dict[str, Any]]:
    images = given.get("images", [])
    return images if isinstance(images, list) else [images]


def _classes(coco: _Document, used: Iterable[Any]) -> list[_Category]:
    """Roboflow's first category is only a heading for the others, which its YOLO export lacks."""
    if len(coco.categories) < 2:
        return coco.categories
    first, *others = coco.categories
    is_heading = (first.id, first.supercategory) == (0, "none") and all(
        own.supercategory == first.name for own in others
    )
    return others if is_heading and 0 not in used else coco.categories


def _rest(given: dict[str, Any]) -> dict[str, Any]:
    """Without annotations, the objects may lie within the images."""
    rest, images = beyond(given, _Document, *_ABOUT_THE_SET), given.get("images")
    if not given["annotations"] and isinstance(images, list):
        nested = ((key, own) for image in images for key, own in image.items() if own)
        rest["images"] = {key: own for key, own in nested if isinstance(own, list | dict)}
    return rest


def _as_document(items: list[Any], file: InputFile) -> dict[str, Any]:
    """From a list of results, or detectron2's list of images with their annotations."""
    if not (items and isinstance(items[0], dict) and "annotations" in items[0]):
        return {"annotations": items}
    pages, file.is_read_whole = typed(items, list[_Page], file.name), False
    return {
        "images": [{"id": number} | beyond(item, _Page, "id") for number, item in enumerate(items)],
        "annotations": [
            own | {"image_id": number}
            for number, page in enumerate(pages)
            for own in page.annotations
        ],
    }


FORMAT = Format(
    recognises=recognises,
    read=read,
    encode=encode,
    holds_extras=True,
    image_keys=IMAGE_KEYS,
    fact_keys=(fact_keys.UNIT_KEY, fact_keys.NUMBERING_KEY, fact_keys.IGNORED_KEY),
    numbering=Numbering.ID,
    numbers_classes=True,
    can_rewrite=True,
    warn_of_losses=warn_of_losses,
)
MMROTATE = Format(recognises=recognises, read=partial(read, numbering=Numbering.INDEX))
BBOX5 = FORMAT.replace(
    encode=partial(encode, bbox5=True),
    kind=RBOX,
    holds_angles=True,
)
