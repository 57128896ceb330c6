"""COCO: ground truth as one document, and results (mmrotate's among them) as a list."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import msgspec
import numpy as np
from msgspec import Struct

from obbtool.boxes.kinds import HBOX, KINDS, RBOX
from obbtool.class_table import ClassTable
from obbtool.detections import Detections
from obbtool.errors import ObbError, counted, quoted
from obbtool.files import json_syntax
from obbtool.files.json import beyond, document, first_object, members, typed
from obbtool.files.source import InputFile
from obbtool.files.uniform import Coded, Objects
from obbtool.formats.base import Format, ReadOptions
from obbtool.formats.shared import coco_columns, coco_documents, records
from obbtool.formats.shared.annotations import CROWD_KEY, IGNORE_KEY, Measures, with_annotations
from obbtool.formats.shared.builder import TableBuilder, paired
from obbtool.formats.shared.clues import as_numbers
from obbtool.image_table import IMAGE_KEYS
from obbtool.names import Name

_NO_BBOX = [math.nan] * 4
_MASK = "mask or polygon in several parts, whose bbox is read instead"
_SHAPES = ("obb", "bbox", "poly", "segmentation")
_ABOUT_THE_SET = ("info", "licenses")
_XYXY, _XYWH, _XYWHA = 0, 1, 4
_MODES = {"XYXY_ABS": _XYXY, "XYWH_ABS": _XYWH, "XYWHA_ABS": _XYWHA}
"""detectron2's values of bbox_mode."""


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


class _Annotation(Struct):
    image_id: int | str
    id: Any = None
    area: Any = None
    category_id: int | str | None = None
    category_name: str | None = None
    score: Any = None
    bbox: list[float] | None = None
    bbox_mode: int | str | None = None
    obb: list[float] | None = None
    poly: list[float | list[float]] | None = None
    segmentation: list[float | list[float]] | dict[str, Any] | None = None
    iscrowd: bool | float | None = None
    ignore: bool | float | None = None


def recognises(file: InputFile) -> bool:
    keys = first_object(file).keys()
    is_result = "image_id" in keys and not keys.isdisjoint(["bbox", "obb", "segmentation"])
    is_own = keys.isdisjoint(KINDS) or ("poly" in keys and keys.isdisjoint(["image", "label"]))
    return is_own and ("annotations" in keys or is_result)


def read(file: InputFile, options: ReadOptions, numbering: str = "coco") -> Iterator[Detections]:
    given, found = (None, None) if options.fields else _scanned(file)
    table = found and _read(given, found, file, options, numbering)
    table = table or _read(document(file), None, file, options, numbering)
    assert table is not None
    yield table


def _scanned(file: InputFile) -> tuple[Any, Objects | None]:
    """The document with only its first annotation, and all of them by columns."""
    if file.head.startswith(b"["):
        found = coco_columns.scanned(file.utf8())
        return found and [found.first], None if found and "annotations" in found.first else found
    texts = members(file)
    if not (found := coco_columns.scanned(texts.get("annotations", b""))):
        return None, None
    try:
        rest = {key: msgspec.json.decode(own) for key, own in texts.items() if key != "annotations"}
    except json_syntax.FAULTS:
        return None, None
    return rest | {"annotations": [found.first]}, found


def _read(
    given: Any, found: Objects | None, file: InputFile, options: ReadOptions, numbering: str
) -> Detections | None:
    """None if the columns that were `found` turn out to need reading row by row."""
    if is_list := isinstance(given, list):
        given = _as_document(given, file.name)
    coco = typed(given, _Document, file.name)
    shapes = TableBuilder(file, "record" if is_list else "annotation")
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
    column = found and found.columns.get("category_id")
    used = (
        column.values
        if isinstance(column, Coded)
        else (own.get("category_id") for own in coco.annotations)
    )
    # A category whose name is its own id is a class index, and is kept as an integer.
    classes = {
        str(c.id): c.id if str(c.name) == str(c.id) else str(c.name) for c in _classes(coco, used)
    }
    ids = {int(id): name for id, name in classes.items() if isinstance(name, str)}

    if found is None:
        table = _by_rows(coco.annotations, images, classes, shapes, _rest(given), options)
    elif own := coco_columns.read_columns(
        found, images, classes, shapes.origins(found.rows), options.box == HBOX.name
    ):
        shapes.skip(_MASK, own.masks)
        file.unread += own.unread
        table = shapes.table(_rest(given), own.table)
    else:
        return None
    if options.box == HBOX.name:
        table = replace(table, geometry=table.geometry.map(lambda _, own: own.converted(HBOX)))
    known = ClassTable(ids, numbering=None if classes else numbering)
    return replace(
        table,
        labels=table.labels.listing(classes.values()),
        class_table=known,
        image_table=table.image_table.replace(
            has_coco_ids=bool(images) and not is_list,
            fields=dict(zip(names, _pages(given), strict=True)),
        ),
    )


def _by_rows(
    annotations: list[dict[str, Any]],
    images: dict[str, Any],
    classes: dict[str, Any],
    shapes: TableBuilder,
    rest: dict[str, Any],
    options: ReadOptions,
) -> Detections:
    def looked_up(number: int, key: str, value: Name, known: dict[str, Any]) -> Name:
        if known and value is not None and str(value) not in known:
            raise ObbError(f"{shapes.place(number)}: {key} {quoted(value)} is not listed. Add it.")
        return known.get(str(value), value)

    own_ids, areas, bboxes = [], [], []
    for number, raw in enumerate(annotations, 1):
        entry = typed(raw, _Annotation, shapes.place(number))
        record = {
            "image": looked_up(number, "image_id", entry.image_id, images),
            "label": entry.category_name
            or looked_up(number, "category_id", entry.category_id, classes),
            "score": entry.score,
        }
        if (
            entry.iscrowd
        ):  # Every protocol but COCO's passes over a crowd as over a difficult object.
            record |= {CROWD_KEY: 1} | ({} if raw.get("difficult") else {"difficult": True})
        elif entry.ignore and not raw.get("difficult"):
            record |= {IGNORE_KEY: 1, "difficult": True}
        others = beyond(raw, _Annotation)
        degrees = _take_rotation(others, shapes.place(number)) if _is_upright(entry) else 0
        used, box = _box(entry, degrees, shapes, number, options)
        unread = {key: raw[key] for key in _SHAPES if key != used and _is_one_shape(raw.get(key))}
        shapes.add(number, record | box, others, unread={} if options.box == HBOX.name else unread)
        own_ids.append(entry.id)
        areas.append(entry.area if type(entry.area) in (int, float) else math.nan)
        bboxes.append(_NO_BBOX if degrees else _upright_bbox(entry) or _NO_BBOX)
    table = shapes.table(rest)
    measures = Measures(np.array(areas, np.float64), np.array(bboxes, np.float64).reshape(-1, 4))
    return with_annotations(table, np.fromiter(own_ids, object, len(own_ids)), measures)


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


def _as_document(items: list[Any], place: str) -> dict[str, Any]:
    """From a list of results, or detectron2's list of images with their annotations."""
    if not (items and isinstance(items[0], dict) and "annotations" in items[0]):
        return {"annotations": items}
    pages = typed(items, list[_Page], place)
    return {
        "images": [{"id": number} | beyond(item, _Page, "id") for number, item in enumerate(items)],
        "annotations": [
            own | {"image_id": number}
            for number, page in enumerate(pages)
            for own in page.annotations
        ],
    }


def _box(
    entry: _Annotation, degrees: float, shapes: TableBuilder, number: int, options: ReadOptions
) -> tuple[str, records.Record]:
    """An annotation's most exact shape, unless its bbox is asked for; and that shape's key."""
    bbox, mode, place = entry.bbox or [], _mode(entry), shapes.place(number)
    if not (options.box == HBOX.name and len(bbox) == 4):
        if entry.obb:
            return "obb", {"rbox": entry.obb}
        if len(bbox) == 5:
            angle = options.as_given(-bbox[4]) if mode == _XYWHA else bbox[4]
            return "bbox", {"rbox": [*bbox[:4], angle]}
        if corners := as_numbers(entry.poly):
            return "poly", shapes.outline(number, paired(corners))
        if outline := _outline(entry):
            return "segmentation", shapes.outline(number, paired(outline))
        if len(bbox) == 8:
            return "bbox", {"quad": bbox}
        if entry.segmentation not in (None, [], [[]], {}):
            shapes.skip(_MASK)
    if len(bbox) != 4:
        raise ObbError(
            f"{place}: bbox has {counted(len(bbox), 'number')}. Give it x, y, w, h or cx, cy, w, "
            "h, angle; or give one polygon as segmentation."
        )
    if (upright := _upright_bbox(entry)) is None:
        raise ObbError(
            f"{place}: bbox_mode is {quoted(entry.bbox_mode)}, but for four numbers must be "
            f"{_XYXY} (x1, y1, x2, y2) or {_XYWH} (x, y, w, h). Correct it."
        )
    x, y, width, height = upright
    if degrees:
        centre = x + width / 2, y + height / 2
        return "bbox", {"rbox": [*centre, width, height, options.as_given(degrees)]}
    return "bbox", {"hbox": bbox if mode == _XYXY else [x, y, x + width, y + height]}


def _mode(entry: _Annotation) -> int | str | None:
    given = entry.bbox_mode
    return _MODES.get(given.removeprefix("BoxMode."), given) if isinstance(given, str) else given


def _upright_bbox(entry: _Annotation) -> list[float] | None:
    """x, y, w and h, if the bbox is four numbers in a known mode."""
    bbox, mode = entry.bbox or [], _mode(entry)
    if len(bbox) != 4 or mode not in (None, _XYXY, _XYWH):
        return None
    return [*bbox[:2], bbox[2] - bbox[0], bbox[3] - bbox[1]] if mode == _XYXY else bbox


def _outline(entry: _Annotation) -> list[Any] | None:
    """The segmentation, if it is one polygon."""
    parts = entry.segmentation
    flat = parts[0] if isinstance(parts, list) and len(parts) == 1 else parts
    is_flat = isinstance(flat, list) and not any(isinstance(item, list) for item in flat)
    return flat if isinstance(flat, list) and is_flat else None


def _is_upright(entry: _Annotation) -> bool:
    """Whether four numbers are all that it has for a shape."""
    return len(entry.bbox or ()) == 4 and not (entry.obb or entry.poly or _outline(entry))


def _is_one_shape(value: Any) -> bool:
    """Not a mask, nor a polygon in several parts."""
    return isinstance(value, list) and not (
        value[1:] and isinstance(value[0], list) and value[0][2:]
    )


def _take_rotation(others: dict[str, Any], place: str) -> float:
    """CVAT's clockwise degrees about the centre."""
    attributes = others.get("attributes")
    if not (isinstance(attributes, dict) and attributes.get("rotation")):
        return 0
    others["attributes"] = attributes = dict(attributes)
    return typed(attributes.pop("rotation"), float, f"{place}, attributes.rotation")


FORMAT = Format(
    recognises=recognises,
    read=read,
    encode=coco_documents.encode,
    holds_extras=True,
    image_keys=IMAGE_KEYS,
    numbers_classes=True,
    warn_of_losses=coco_documents.warn_of_losses,
)
MMROTATE = Format(recognises=recognises, read=partial(read, numbering="index"))
BBOX5 = FORMAT.replace(
    encode=partial(coco_documents.encode, bbox5=True),
    kind=RBOX,
    holds_angles=True,
)
