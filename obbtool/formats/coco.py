"""COCO: ground truth as one document, and results (mmrotate's among them) as a list."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import msgspec
from msgspec import Struct

from obbtool import progress
from obbtool.boxes.kinds import HBOX, KINDS, RBOX, Boxes
from obbtool.class_table import ClassTable
from obbtool.detections import Detections
from obbtool.errors import ObbError, counted, quoted, warn
from obbtool.files.json import beyond, document, first_object, typed
from obbtool.files.json_lines import encode_items
from obbtool.files.source import InputFile
from obbtool.formats.base import Format, ReadOptions, batches
from obbtool.formats.shared import records
from obbtool.formats.shared.builder import TableBuilder, paired
from obbtool.formats.shared.classes import numbered_classes
from obbtool.formats.shared.clues import as_numbers
from obbtool.image_table import IMAGE_KEYS, SIZE_KEY, as_size, ask_for_sizes
from obbtool.names import Name

_STANDARD = {"id", "area", "iscrowd", "ignore", "category_name"}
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
    is_list = isinstance(given := document(file), list)
    if is_list:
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
    # A category whose name is its own id is a class index, and is kept as an integer.
    classes = {str(c.id): c.id if str(c.name) == str(c.id) else str(c.name) for c in _classes(coco)}
    ids = {int(id): name for id, name in classes.items() if isinstance(name, str)}

    def looked_up(number: int, key: str, value: Name, known: dict[str, Any]) -> Name:
        if known and value is not None and str(value) not in known:
            raise ObbError(f"{shapes.place(number)}: {key} {quoted(value)} is not listed. Add it.")
        return known.get(str(value), value)

    for number, raw in enumerate(coco.annotations, 1):
        entry = typed(raw, _Annotation, shapes.place(number))
        record = {
            "image": looked_up(number, "image_id", entry.image_id, images),
            "label": entry.category_name
            or looked_up(number, "category_id", entry.category_id, classes),
            "score": entry.score,
            **(
                {"difficult": True}
                if (entry.iscrowd or entry.ignore) and not raw.get("difficult")
                else {}
            ),
        }
        others = beyond(raw, _Annotation, *_STANDARD)
        used, box = _box(entry, others, shapes, number, options)
        unread = {key: raw[key] for key in _SHAPES if key != used and _is_one_shape(raw.get(key))}
        shapes.add(number, record | box, others, unread=unread)
    table = shapes.table(rest=_rest(given))
    known = ClassTable(ids, numbering=None if classes else numbering)
    yield replace(table, labels=table.labels.listing(classes.values()), class_table=known)


def _classes(coco: _Document) -> list[_Category]:
    """Roboflow's first category is only a heading for the others, which its YOLO export lacks."""
    if len(coco.categories) < 2:
        return coco.categories
    first, *others = coco.categories
    is_heading = (first.id, first.supercategory) == (0, "none") and all(
        own.supercategory == first.name for own in others
    )
    is_unused = is_heading and all(own.get("category_id") != 0 for own in coco.annotations)
    return others if is_unused else coco.categories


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
    entry: _Annotation,
    others: dict[str, Any],
    shapes: TableBuilder,
    number: int,
    options: ReadOptions,
) -> tuple[str, records.Record]:
    """An annotation's most exact shape, and its key. A rotation that is used leaves `others`."""
    bbox, place = entry.bbox or [], shapes.place(number)
    mode = _MODES.get(str(entry.bbox_mode).removeprefix("BoxMode."), entry.bbox_mode)
    if entry.obb:
        return "obb", {"rbox": entry.obb}
    if len(bbox) == 5:
        angle = options.as_given(-bbox[4]) if mode == _XYWHA else bbox[4]
        return "bbox", {"rbox": [*bbox[:4], angle]}
    if corners := as_numbers(entry.poly):
        return "poly", shapes.outline(number, paired(corners))
    outlines = [] if entry.segmentation == [[]] else entry.segmentation or []
    if isinstance(outlines, list) and outlines:
        flat = outlines[0] if len(outlines) == 1 else outlines
        if isinstance(flat, list) and not any(isinstance(item, list) for item in flat):
            return "segmentation", shapes.outline(number, paired(flat))
    if len(bbox) == 8:
        return "bbox", {"quad": bbox}
    if len(bbox) != 4:
        raise ObbError(
            f"{place}: bbox has {counted(len(bbox), 'number')}. Give it x, y, w, h or cx, cy, w, "
            "h, angle; or give one polygon as segmentation."
        )
    if mode not in (None, _XYXY, _XYWH):
        raise ObbError(
            f"{place}: bbox_mode is {quoted(entry.bbox_mode)}, but for four numbers must be "
            f"{_XYXY} (x1, y1, x2, y2) or {_XYWH} (x, y, w, h). Correct it."
        )
    if outlines:
        shapes.skip("mask or polygon in several parts, whose bbox is read instead")
    x, y, width, height = (
        [*bbox[:2], bbox[2] - bbox[0], bbox[3] - bbox[1]] if mode == _XYXY else bbox
    )
    if degrees := _take_rotation(others, place):
        return "bbox", {
            "rbox": [x + width / 2, y + height / 2, width, height, options.as_given(degrees)]
        }
    return "bbox", {"hbox": bbox if mode == _XYXY else [x, y, x + width, y + height]}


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


def encode(detections: Detections, bbox5: bool = False) -> Iterator[bytes]:
    """Results if there are scores, and otherwise ground truth."""
    classes = numbered_classes(detections, first=1)
    if detections.scores is not None:
        yield from encode_items(_annotations(detections, {}, classes, bbox5))
        return
    facts, names = detections.image_table, detections.images.table
    ids = {name: other for other, name in facts.aliases.items() if isinstance(other, int)}
    if not ids.keys() >= set(names) or len({ids[name] for name in names}) < len(names):
        ids = {name: number for number, name in enumerate(names, 1)}
    images = [
        {"id": ids[name], "file_name": facts.files.get(name, str(name or 0))}
        | dict(zip(("width", "height"), map(round, facts.sizes.get(name, ())), strict=False))
        for name in names
    ]
    if not all("width" in image for image in images):
        progress.note(f"Some images have no width and height. {ask_for_sizes()}")
    spellings = {
        id: "object" if name is None else str(name) for name, id in reversed(classes.items())
    }
    categories = [{"id": id, "name": name} for id, name in sorted(spellings.items())]
    yield (
        msgspec.json.encode({"images": images, "categories": categories})[:-1] + b',"annotations":'
    )
    yield from encode_items(_annotations(detections, ids, classes, bbox5))
    yield b"}\n"


def _annotations(
    detections: Detections, images: dict[Name, int], classes: dict[Name, int], bbox5: bool
) -> Iterator[list[dict[str, Any]]]:
    done = 0
    for part in batches(detections):
        shapes: dict[int, dict[str, Any]] = {}
        for rows, boxes in part.geometry.by_kind():
            shapes.update(zip(rows.tolist(), _shapes(boxes, bbox5), strict=True))
        entries = []
        for row, record in enumerate(records.batch(part)):
            image, label = record.pop("image", None), record.pop("label", None)
            entry: dict[str, Any] = {
                "image_id": images.get(image, image or 0),
                "category_id": classes[label],
            }
            if images:
                entry = {"id": done + row + 1, **entry, "iscrowd": 0}
                if as_size(record.get(SIZE_KEY)) == part.image_table.sizes.get(image, ()):
                    del record[SIZE_KEY]  # The list of images has it.
            elif isinstance(label, str):
                entry["category_name"] = label  # A list of results has no other place for it.
            entry |= shapes[row]
            entries.append(
                entry | {k: v for k, v in record.items() if k not in (*KINDS, *entry, "bbox_mode")}
            )
        done += len(part)
        yield entries


def _shapes(boxes: Boxes, bbox5: bool) -> list[dict[str, Any]]:
    columns = {"bbox": boxes.numbers}
    if not bbox5:
        columns["bbox"] = outer = boxes.bounding_boxes()
        outer[:, 2:] -= outer[:, :2]
        if boxes.kind is not HBOX:
            columns["segmentation"] = boxes.corners()[:, None]
        if boxes.kind is RBOX:
            columns["obb"] = boxes.numbers
    columns["area"] = boxes.area()
    rows = zip(*(column.tolist() for column in columns.values()), strict=True)
    return [dict(zip(columns, row, strict=True)) for row in rows]


def _warn_of_losses(detections: Detections) -> None:
    if clashing := sorted(
        detections.extra_columns.keys() & {*_STANDARD, *_Annotation.__struct_fields__}
    ):
        warn(
            f"COCO has its own use for {', '.join(map(quoted, clashing))}; write JSON Lines to "
            "keep all."
        )


FORMAT = Format(
    recognises=recognises,
    read=read,
    encode=encode,
    holds_extras=True,
    image_keys=IMAGE_KEYS,
    numbers_classes=True,
    warn_of_losses=_warn_of_losses,
)
MMROTATE = Format(recognises=recognises, read=partial(read, numbering="index"))
BBOX5 = FORMAT.replace(
    encode=partial(encode, bbox5=True),
    kind=RBOX,
    holds_angles=True,
)
