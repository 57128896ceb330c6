"""LabelMe and X-AnyLabeling: a JSON file for each image. Rotated shapes give their corners."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import msgspec
import numpy as np
from msgspec import Struct

from obbtool.core.affine import Affine
from obbtool.core.box_column import BoxColumn
from obbtool.core.boxes import HBOX, KINDS
from obbtool.core.coordinates import PixelRule, is_on_a_map
from obbtool.core.detections import Detections
from obbtool.core.errors import ObbError, option, warn
from obbtool.core.names import Names
from obbtool.io.files.json import beyond, document, first_object, typed
from obbtool.io.files.source import InputFile
from obbtool.io.formats.base import Format
from obbtool.io.images.sizes import warn_of_other_sizes
from obbtool.io.options import ReadOptions
from obbtool.io.tables import export, records, text_lines
from obbtool.io.tables.builder import TableBuilder, paired
from obbtool.io.tables.export import warn_of_lost_columns

_OUTLINES = ("polygon", "rectangle", "rotation", "quadrilateral", "oriented_rectangle", None)
_RESERVED = {"points", "shape_type", "flags", "mask"}
"""LabelMe keeps a shape's other keys as they are."""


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
    given, shapes = document(file), TableBuilder(file, "shape", options)
    page = typed(given, _Page, file.name)
    image = shapes.only_image(page.image_path, page.image_width, page.image_height)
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


def _in_pictures(detections: Detections) -> BoxColumn:
    """As corners or upright boxes, in the pixels of the picture that LabelMe will show."""
    if is_on_a_map(detections):
        raise ObbError(
            f"LabelMe needs pixels, but these boxes are on a map. Pass {option('to_crs', 'pixel')} "
            f"and {option('images')}."
        )
    PixelRule("LabelMe").check(detections)
    known, images = detections.image_table, detections.images
    shapes = detections.geometry.map(lambda _, own: own if own.kind is HBOX else own.as_corners())
    if not known.labelled_sizes:
        return shapes
    warn_of_other_sizes(known)
    across, down = np.array([known.to_picture(name) for name in images.table])[images.codes].T
    return shapes.transformed(Affine(xx=across, yy=down))


def split(detections: Detections) -> dict[str, Detections]:
    text_lines.require_names(detections, detections.images, "image", "LabelMe")
    text_lines.require_names(detections, detections.labels, "label", "LabelMe")
    if not detections.image_table.files.keys() >= set(detections.images.table):
        warn(
            "LabelMe's files name their pictures, which are taken to be .png. If they are not, "
            f"pass {option('images')} with their folder."
        )
    files = text_lines.one_file_each(detections, detections.images, "{}.json")
    # Even a file without boxes must know its image.
    names = {f"{name}.json": name for name in detections.images.table}
    return {
        file: replace(own, images=Names.repeated(names[file], len(own)))
        for file, own in files.items()
    }


def encode(detections: Detections) -> Iterator[bytes]:
    name, known = next(iter(detections.images.table), None), detections.image_table
    width, height = map(round, known.sizes[name]) if name in known.sizes else (None, None)
    page: dict[str, Any] = {
        "version": "5.0.1",
        "flags": {},
        "shapes": list(map(_shape, export.batch(detections))),
        "imagePath": known.files.get(name, f"{name}.png"),
        "imageData": None,
        "imageHeight": height,
        "imageWidth": width,
    }
    yield msgspec.json.format(msgspec.json.encode(page), indent=2) + b"\n"


def _shape(record: records.Record) -> dict[str, Any]:
    kind = next(key for key in KINDS if key in record)
    return {
        "label": str(record["label"]),
        "points": paired(record[kind]),
        "shape_type": "rectangle" if kind == HBOX.name else "polygon",
        "group_id": None,
        "description": "",
        "flags": {},
        **{
            key: value
            for key, value in record.items()
            if key not in (*_RESERVED, "image", "label", kind)
        },
    }


def _warn_of_losses(detections: Detections) -> None:
    kept = detections.extra_columns.keys() - _RESERVED
    warn_of_lost_columns(detections, "LabelMe", ["image", "score", "difficult", *kept])


FORMAT = Format(
    recognises=recognises,
    read=read,
    encode=encode,
    shapes=_in_pictures,
    split=split,
    warn_of_losses=_warn_of_losses,
)
