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
from obbtool.files.json import document, first_object, typed
from obbtool.files.json_lines import encode_items
from obbtool.files.source import InputFile
from obbtool.formats.base import Format, ReadOptions, batches
from obbtool.formats.shared import records
from obbtool.formats.shared.builder import TableBuilder, paired
from obbtool.formats.shared.classes import numbered_classes
from obbtool.image_table import IMAGE_KEYS, SIZE_KEY, as_size, ask_for_sizes
from obbtool.names import Name

_STANDARD = {"id", "area", "iscrowd", "ignore", "category_name"}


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
    images: list[_Image] = []
    categories: list[_Category] = []


class _Annotation(Struct):
    image_id: int | str
    category_id: int | str | None = None
    category_name: str | None = None
    score: Any = None
    bbox: list[float] | None = None
    obb: list[float] | None = None
    segmentation: list[float | list[float]] | dict[str, Any] | None = None
    iscrowd: bool | float | None = None
    ignore: bool | float | None = None


def recognises(file: InputFile) -> bool:
    keys = first_object(file).keys()
    is_result = "image_id" in keys and not keys.isdisjoint(["bbox", "obb", "segmentation"])
    return keys.isdisjoint(KINDS) and ("annotations" in keys or is_result)


def read(file: InputFile, options: ReadOptions, numbering: str = "coco") -> Iterator[Detections]:
    given = document(file)
    is_list = isinstance(given, list)
    coco = typed({"annotations": given} if is_list else given, _Document, file.name)
    shapes = TableBuilder(file, "record" if is_list else "annotation")
    names = shapes.images(
        (image.file_name or image.filename or image.id, image.width, image.height, image.id)
        for image in coco.images
    )
    images = {str(image.id): name for image, name in zip(coco.images, names, strict=True)}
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
            **_box(entry, shapes, number),
        }
        others = raw.keys() - _STANDARD - set(_Annotation.__struct_fields__)
        shapes.add(number, record, {key: value for key, value in raw.items() if key in others})
    table = shapes.table()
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


def _box(entry: _Annotation, shapes: TableBuilder, number: int) -> records.Record:
    """An annotation's box, from the most exact of the representations that it has."""
    bbox, outlines = (
        entry.bbox or [],
        [] if entry.segmentation == [[]] else entry.segmentation or [],
    )
    if entry.obb or len(bbox) == 5:
        return {"rbox": entry.obb or bbox}
    if isinstance(outlines, list) and outlines:
        flat = outlines[0] if len(outlines) == 1 else outlines
        if isinstance(flat, list) and not any(isinstance(item, list) for item in flat):
            return shapes.outline(number, paired(flat))
    if len(bbox) == 8:
        return {"quad": bbox}
    if len(bbox) != 4:
        raise ObbError(
            f"{shapes.place(number)}: bbox has {counted(len(bbox), 'number')}. Give it x, y, w, h "
            "or cx, cy, w, h, angle; or give one polygon as segmentation."
        )
    if outlines:
        shapes.skip("mask or polygon in several parts, whose bbox is read instead")
    return {"hbox": [bbox[0], bbox[1], bbox[0] + bbox[2], bbox[1] + bbox[3]]}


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
            entries.append(entry | {k: v for k, v in record.items() if k not in (*KINDS, *entry)})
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
