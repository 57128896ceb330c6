"""Write COCO, in each of its flavours: ground truth as one document, and results as a list."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import msgspec
import numpy as np

from obbtool.core import progress
from obbtool.core.boxes import HBOX, KINDS, RBOX, Boxes
from obbtool.core.class_numbers import name_classes
from obbtool.core.class_table import ClassTable
from obbtool.core.detections import Detections, with_images_renamed
from obbtool.core.errors import ObbError, argument, counted, listed, quoted, warn
from obbtool.core.images import SIZE_KEY, as_size, ask_for_sizes
from obbtool.core.names import Name, respeller
from obbtool.core.pairing import with_images_as_in
from obbtool.io.classes import category_ids
from obbtool.io.files.json_lines import encode_items
from obbtool.io.formats.base import batches
from obbtool.io.tables import export
from obbtool.io.tables.keys import (
    CROWD_KEY,
    IGNORE_KEY,
    annotation_ids,
    as_xywh,
    image_ids,
    stated_measures,
)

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
        yield from encode_items(_annotations(detections, known, classes, bbox5))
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
    yield from encode_items(_annotations(detections, ids, classes, bbox5))
    yield b"}\n"


def _annotations(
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
