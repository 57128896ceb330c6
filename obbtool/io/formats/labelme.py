"""LabelMe and X-AnyLabeling: a JSON file for each image. A rotated shape is given as corners."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain, compress, count
from typing import Any

import msgspec
import numpy as np
from msgspec import UNSET, Struct

from obbtool.core.affine import Affine
from obbtool.core.box_column import BoxColumn
from obbtool.core.boxes import HBOX, KINDS, Boxes
from obbtool.core.coordinates import NeedsPixels, is_on_a_map
from obbtool.core.detections import Detections
from obbtool.core.errors import ObbError, option, warn
from obbtool.core.names import Names, Origins
from obbtool.io.files.columns import Coded, columns_of
from obbtool.io.files.json import beyond, convert_value, document, first_object
from obbtool.io.files.source import InputFile
from obbtool.io.formats.base import Format
from obbtool.io.images.sizes import warn_of_other_sizes
from obbtool.io.options import ReadOptions
from obbtool.io.tables import export, records, text_lines
from obbtool.io.tables.builder import (
    TOO_FEW_POINTS,
    TableBuilder,
    joint_origins,
    joint_table,
    with_unread_columns,
)
from obbtool.io.tables.export import warn_of_lost_columns

_BOX_TYPES = ("polygon", "rectangle", "rotation", "quadrilateral", "oriented_rectangle", None)
_RESERVED_KEYS = {"points", "shape_type", "flags", "mask"}
"""The keys of a shape that LabelMe interprets. It keeps any other key unchanged."""


class _Shape(Struct, gc=False):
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


def _read(files: Iterable[InputFile], options: ReadOptions) -> Detections:
    builders, rests, images, numbers = [], [], [], []
    shapes: list[_Shape] = []
    raw_shapes: list[dict[str, Any]] = []
    for file in files:
        content, builder = document(file), TableBuilder(file, "shape", options)
        labelme = convert_value(content, _Document, file.name)
        are_boxes = [_is_box(shape, builder) for shape in labelme.shapes]
        shapes += compress(labelme.shapes, are_boxes)
        for raw in compress(content["shapes"], are_boxes):
            # Keeping all the lists of points would make garbage collection slow.
            raw_shapes.append(raw | {"points": None})
        numbers.append(list(compress(count(1), are_boxes)))
        images.append(
            builder.only_image(labelme.image_path, labelme.image_width, labelme.image_height)
        )
        builders.append(builder)
        rests.append(beyond(content, _Document, "imageData"))

    origins = joint_origins(builders, numbers)
    values: dict[str, list[Any]] = {
        "label": [shape.label for shape in shapes],
        "score": [shape.score for shape in shapes],
        "difficult": [shape.difficult or UNSET for shape in shapes],
        "description": [shape.description or UNSET for shape in shapes],
        "group_id": [UNSET if shape.group_id is None else shape.group_id for shape in shapes],
    }
    columns = {key: Coded.each(column) for key, column in values.items()}
    columns["image"] = Coded(images, origins.places.codes)
    table = records.build_table(_build_boxes(shapes, origins), columns, origins)
    unread = columns_of(raw_shapes, without=(*_Shape.__struct_fields__, "mask"))
    return joint_table(builders, rests, with_unread_columns(table, unread))


def _is_box(shape: _Shape, builder: TableBuilder) -> bool:
    """Whether a shape is a box. Any other is counted as skipped."""
    if shape.shape_type not in _BOX_TYPES:
        builder.skip(str(shape.shape_type))
    elif len(shape.points) < (2 if shape.shape_type == "rectangle" else 3):
        builder.skip(TOO_FEW_POINTS)
    else:
        return True
    return False


def _build_boxes(shapes: list[_Shape], origins: Origins) -> records.BoxParts:
    counts = np.array([len(shape.points) for shape in shapes], np.int64)
    parts: records.BoxParts = []
    for size in np.flatnonzero(np.bincount(counts)).tolist():
        rows = np.flatnonzero(counts == size)
        points = chain.from_iterable(shapes[row].points for row in rows.tolist())
        corners = np.fromiter(chain.from_iterable(points), np.float64).reshape(-1, size, 2)
        if size == 2:  # The user may have dragged from any corner.
            parts.append((rows, Boxes(np.hstack([corners.min(1), corners.max(1)]), HBOX)))
        else:
            parts += records.build_polygons([(rows, corners.reshape(len(rows), -1))], origins)
    return parts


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
        "shapes": _as_shapes(detections),
        "imagePath": known.files.get(image, f"{image}.png"),
        "imageData": None,
        "imageHeight": height,
        "imageWidth": width,
    }
    yield msgspec.json.format(msgspec.json.encode(content), indent=2) + b"\n"


def _as_shapes(table: Detections) -> list[Any]:
    size = len(table)
    columns: dict[str, list[Any]] = {"label": list(map(str, table.labels.tolist()))}
    for rows, boxes in table.geometry.by_kind():
        shape_type = "rectangle" if boxes.kind is HBOX else "polygon"
        export.fill_rows(columns, "points", rows, export.as_point_lists(boxes.numbers), size)
        export.fill_rows(columns, "shape_type", rows, [shape_type] * len(rows), size)
    extras = export.columns_beside_boxes(table)
    for key, default in ("group_id", None), ("description", ""):
        given = extras.get(key, [UNSET] * size)
        columns[key] = [default if value is UNSET else value for value in given]
    columns["flags"] = [{}] * size
    others = [
        pair for pair in extras.items() if pair[0] not in (*columns, *_RESERVED_KEYS, "image")
    ]
    return export.to_structs([*columns.items(), *others])


def _warn_of_losses(detections: Detections) -> None:
    extras = detections.extra_columns.keys() - _RESERVED_KEYS
    warn_of_lost_columns(detections, "LabelMe", ["image", "score", "difficult", *extras])


FORMAT = Format(
    recognises=_recognises,
    read_several=_read,
    encode=_encode,
    shapes=_shapes_to_write,
    split=_split,
    warn_of_losses=_warn_of_losses,
)
