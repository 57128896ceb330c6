"""LabelMe and X-AnyLabeling: a JSON file for each image. Rotated shapes give their corners."""

from collections.abc import Iterator
from typing import Any

from msgspec import Struct

from obbtool.boxes.kinds import KINDS
from obbtool.detections import Detections
from obbtool.files.json import beyond, document, first_object, typed
from obbtool.files.source import InputFile
from obbtool.formats.base import Format, ReadOptions
from obbtool.formats.shared.builder import TableBuilder

_OUTLINES = ("polygon", "rectangle", "rotation", "quadrilateral", "oriented_rectangle", None)


class _Shape(Struct):
    label: str | int | None
    points: list[tuple[float, float]]
    shape_type: str | None = None
    score: float | None = None
    difficult: bool | None = None
    description: Any = None
    group_id: Any = None


class _Page(Struct, rename="camel"):
    shapes: list[_Shape]
    image_path: str | None = None
    image_width: Any = None
    image_height: Any = None


def read(file: InputFile, options: ReadOptions) -> Iterator[Detections]:
    given, shapes = document(file), TableBuilder(file, "shape")
    page = typed(given, _Page, file.name)
    image = shapes.only_image(page.image_path, page.image_width, page.image_height, options)
    for number, shape in enumerate(page.shapes, 1):
        if shape.shape_type not in _OUTLINES:
            shapes.skip(str(shape.shape_type))
            continue
        if shape.shape_type == "rectangle" and len(shape.points) == 2:  # Dragged from any corner.
            xs, ys = zip(*shape.points, strict=True)
            box = {"hbox": [min(xs), min(ys), max(xs), max(ys)]}
        else:
            box = shapes.outline(number, shape.points)
        others = {
            "difficult": shape.difficult or None,
            "description": shape.description or None,
            "group_id": shape.group_id,
        }
        record = {"image": image, "label": shape.label, "score": shape.score}
        passing = {key: value for key, value in others.items() if value is not None}
        unread = beyond(given["shapes"][number - 1], _Shape, "mask")
        shapes.add(number, record | box, passing, unread=unread)
    yield shapes.table(rest=beyond(given, _Page, "imageData"))


def recognises(file: InputFile) -> bool:
    keys = first_object(file).keys()
    return "shapes" in keys and keys.isdisjoint(KINDS)


FORMAT = Format(recognises=recognises, read=read)
