"""NumPy's .npy: one array with a row for each box, and no names for its columns."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from obbtool.core.arrays import Floats
from obbtool.core.box_column import BoxColumn
from obbtool.core.boxes import BOX3D, Boxes, default_kind
from obbtool.core.detections import Detections
from obbtool.core.errors import ObbError, cli_or_python, option, quote_list, warn
from obbtool.core.names import Names, Origins
from obbtool.core.validation import as_floats, flatten_corners, has_corner_axis
from obbtool.io import arrays
from obbtool.io.files.source import InputFile
from obbtool.io.formats.base import Format
from obbtool.io.options import ReadOptions
from obbtool.io.tables import bare
from obbtool.io.tables.export import warn_of_lost_columns


def read(file: InputFile, options: ReadOptions) -> Iterator[Detections]:
    array = as_floats(arrays.parse_numbers(file), file.name)
    if array.ndim == 3 and has_corner_axis(array):
        array = flatten_corners(array)[0]
        options = bare.options_for_corners(options, array.shape[1])
    if array.ndim not in (1, 2):
        batch = cli_or_python(command_line="nms --scores FILE", python="obbtool.multiclass_nms")
        raise ObbError(
            f"{file.name}: the array has shape {array.shape}. Reshape it to one row for each box. "
            f"For a batch of boxes, use `{batch}`. For a detector's raw output, use `decode`."
        )
    if len(array):
        rows = np.atleast_2d(array)
        origins = Origins.numbered(f"{file.name}, row", len(rows))
        image = file.image if options.files_are_images else None
        yield bare.from_rows(rows, origins, options, image)


def _columns(detections: Detections) -> dict[str, Floats]:
    columns = {"box": detections.boxes}
    if detections.scores is not None:
        columns["score"] = detections.required_scores()
    if any(name is not None for name in detections.labels.used()):
        columns["label"] = _class_numbers(detections.labels).astype(detections.boxes.dtype)
    return columns


def _is_numbered(labels: Names) -> bool:
    """Whether each class is an index, and small enough for float32."""
    return all(isinstance(name, int) and abs(name) <= 1 << 24 for name in labels.used())


def _class_numbers(labels: Names) -> NDArray[Any]:
    return np.array(labels.tolist()) if _is_numbered(labels) else labels.codes


def _shapes(detections: Detections) -> BoxColumn:
    geometry = detections.geometry
    return geometry if geometry.is_3d else BoxColumn(Boxes.by_width(detections.boxes))


def encode(detections: Detections) -> Iterator[bytes]:
    return arrays.encode_array_npy(np.column_stack(list(_columns(detections).values())))


def warn_of_losses(detections: Detections) -> None:
    if not len(detections):
        return
    warn_of_lost_columns(detections, "NPY", holds=["score"])
    names, width = list(_columns(detections)), detections.boxes.shape[1]
    if len(detections.geometry.by_kind()) > 1:
        warn(
            "an NPY file holds only one kind of box, but these boxes are of several kinds. All "
            "of them were written as corner coordinates."
        )
    if "label" in names and not _is_numbered(detections.labels):
        table = quote_list(detections.labels.table, 100)
        warn(
            "NPY cannot hold class names, so the classes are numbered from 0, in this order: "
            f"{table}."
        )
    is_default = bare.DEFAULT_KINDS.get(width + len(names) - 1) is default_kind(width)
    needed = [option("box", BOX3D.name)] if detections.geometry.is_3d else []
    if names == ["box", "label"] or not (is_default or needed):
        needed.append(option("columns", ",".join(names)))
    if needed:
        warn(
            "NPY does not store column names. To read this file later, pass "
            f"{' and '.join(needed)}."
        )


FORMAT = Format(
    recognises=arrays.recognises,
    read=read,
    numbers_classes=True,
    holds_angles=True,
    holds_3d=True,
    holds_pixels=False,
    can_rewrite=True,
    encode=encode,
    is_text=False,
    shapes=_shapes,
    warn_of_losses=warn_of_losses,
)
