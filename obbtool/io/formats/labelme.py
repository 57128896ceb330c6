"""LabelMe and X-AnyLabeling: a JSON file for each image. A rotated shape is given as corners."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import msgspec
import numpy as np
from msgspec import Struct

from obbtool.core.affine import Affine
from obbtool.core.box_column import BoxColumn
from obbtool.core.boxes import HBOX, KINDS
from obbtool.core.coordinates import NeedsPixels, is_on_a_map
from obbtool.core.detections import Detections
from obbtool.core.errors import ObbError, option, warn
from obbtool.core.names import Names
from obbtool.io.files.json import beyond, convert_value, document, first_object
from obbtool.io.files.source import InputFile
from obbtool.io.formats.base import Format
from obbtool.io.images.sizes import warn_of_other_sizes
from obbtool.io.options import ReadOptions
from obbtool.io.tables import export, records, text_lines
from obbtool.io.tables.builder import TableBuilder, as_points
from obbtool.io.tables.export import warn_of_lost_columns

_BOX_TYPES = ("polygon", "rectangle", "rotation", "quadrilateral", "oriented_rectangle", None)
_RESERVED_KEYS = {"points", "shape_type", "flags", "mask"}
"""The keys of a shape that LabelMe interprets. It keeps any other key unchanged."""


class _Shape(Struct):
    label: str | int | None
    points: list[tuple[float, float]]
    shape_type: str | None = None
    score: float | None = None
    difficult: bool | None = None
    description: Any = None
    group_id: Any = None


class _Document(Struct, rename="camel"):
    shapes: list[_Shape]
    image_path: str | None = None
    image_width: Any = None
    image_height: Any = None


def _recognises(file: InputFile) -> bool:
    keys = first_object(file).keys()
    return "shapes" in keys and keys.isdisjoint(KINDS)


# Reading


def _read(file: InputFile, options: ReadOptions) -> Iterator[Detections]:
    content, builder = document(file), TableBuilder(file, "shape", options)
    labelme = convert_value(content, _Document, file.name)
    image = builder.only_image(labelme.image_path, labelme.image_width, labelme.image_height)
    for number, shape in enumerate(labelme.shapes, 1):
        if shape.shape_type not in _BOX_TYPES:
            builder.skip(str(shape.shape_type))
            continue
        if shape.shape_type == "rectangle" and len(shape.points) == 2:
            xs, ys = zip(*shape.points, strict=True)  # The user may have dragged from any corner.
            box = {"hbox": [min(xs), min(ys), max(xs), max(ys)]}
        else:
            box = builder.polygon(number, shape.points)
        optional = {
            "difficult": shape.difficult or None,
            "description": shape.description or None,
            "group_id": shape.group_id,
        }
        record = {"image": image, "label": shape.label, "score": shape.score}
        extras = {key: value for key, value in optional.items() if value is not None}
        unread = beyond(content["shapes"][number - 1], _Shape, "mask")
        builder.add(number, record | box, extras, unread=unread)
    yield builder.table(rest=beyond(content, _Document, "imageData"))


# Writing


def _shapes_to_write(detections: Detections) -> BoxColumn:
    """Corners or axis-aligned boxes, in the pixels of the image file that LabelMe will show."""
    if is_on_a_map(detections):
        raise ObbError(
            "LabelMe needs pixels, but these boxes are in map coordinates. Pass "
            f"{option('to_crs', 'pixel')}, and give the georeferenced images with "
            f"{option('images')}."
        )
    NeedsPixels("LabelMe").check(detections)
    image_table, images = detections.image_table, detections.images
    shapes = detections.geometry.map(
        lambda _, boxes: boxes if boxes.kind is HBOX else boxes.as_corners()
    )
    if not image_table.labelled_sizes:
        return shapes
    warn_of_other_sizes(image_table)
    scales = np.array([image_table.scale_to_file(name) for name in images.table])[images.codes]
    return shapes.transform(Affine(xx=scales[:, 0], yy=scales[:, 1]))


def _split(detections: Detections) -> dict[str, Detections]:
    text_lines.require_names(detections, detections.images, "image", "LabelMe")
    text_lines.require_names(detections, detections.labels, "label", "LabelMe")
    if not detections.image_table.files.keys() >= set(detections.images.table):
        warn(
            "each LabelMe file must contain the name of its image file. The extension is not "
            "known, so .png was used. If the images have another extension, pass "
            f"{option('images')} with their folder."
        )
    files = text_lines.split_by_name(detections, detections.images, "{}.json")
    # Each table lists only its image, so that a file without boxes can still name it.
    images = {f"{name}.json": name for name in detections.images.table}
    return {
        file: replace(table, images=Names.repeated(images[file], len(table)))
        for file, table in files.items()
    }


def _encode(detections: Detections) -> Iterator[bytes]:
    image, known = next(iter(detections.images.table), None), detections.image_table
    width, height = map(round, known.sizes[image]) if image in known.sizes else (None, None)
    content: dict[str, Any] = {
        "version": "5.0.1",
        "flags": {},
        "shapes": list(map(_as_shape, export.to_records(detections))),
        "imagePath": known.files.get(image, f"{image}.png"),
        "imageData": None,
        "imageHeight": height,
        "imageWidth": width,
    }
    yield msgspec.json.format(msgspec.json.encode(content), indent=2) + b"\n"


def _as_shape(record: records.Record) -> dict[str, Any]:
    kind = next(key for key in KINDS if key in record)
    not_extras = (*_RESERVED_KEYS, "image", "label", kind)
    return {
        "label": str(record["label"]),
        "points": as_points(record[kind]),
        "shape_type": "rectangle" if kind == HBOX.name else "polygon",
        "group_id": None,
        "description": "",
        "flags": {},
        **{key: value for key, value in record.items() if key not in not_extras},
    }


def _warn_of_losses(detections: Detections) -> None:
    extras = detections.extra_columns.keys() - _RESERVED_KEYS
    warn_of_lost_columns(detections, "LabelMe", ["image", "score", "difficult", *extras])


FORMAT = Format(
    recognises=_recognises,
    read=_read,
    encode=_encode,
    shapes=_shapes_to_write,
    split=_split,
    warn_of_losses=_warn_of_losses,
)
