"""The predictions.json that Ultralytics' validation writes.

Its class numbers start at 0 or at 1, depending on the version of Ultralytics.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from obbtool.core.boxes import RBOX
from obbtool.core.classes import ClassTable, Numbering
from obbtool.core.detections import Detections
from obbtool.core.images import image_stem
from obbtool.core.names import Origins
from obbtool.io.files.columns import Column, as_values, choose, is_given
from obbtool.io.files.json import document, first_object
from obbtool.io.files.scanning import array_columns
from obbtool.io.files.source import InputFile
from obbtool.io.formats.base import Format
from obbtool.io.options import ReadOptions
from obbtool.io.tables import records
from obbtool.io.tables.leftovers import with_unread_fields

_REQUIRED_KEYS = {"image_id", "category_id", "score", "rbox"}
_ALLOWED_KEYS = {*_REQUIRED_KEYS, "poly", "file_name"}


def _recognises(file: InputFile) -> bool:
    if not _REQUIRED_KEYS <= first_object(file).keys() <= _ALLOWED_KEYS:
        return False
    return file.head.startswith(b"[") or isinstance(document(file), list)


def _read(file: InputFile, options: ReadOptions) -> Iterator[Detections]:
    columns, count = array_columns(file, ("score", "rbox", "poly"))
    origins = Origins.numbered(f"{file.name}, record", count)
    take = partial(records.take_typed, columns, origins)

    def take_numbers(key: str, kind: object, wanted: str) -> Column:
        is_numeric = isinstance(columns.get(key), np.ndarray)
        return columns.pop(key) if is_numeric else take(key, kind, wanted)

    ids = take("image_id", int | str, "text or a whole number")
    file_names = take("file_name", str | None, "text")
    names = file_names.map_values(lambda name: image_stem(name) if name else None)
    role_columns = {
        # A numeric id is the name of the image file, and not an id from the ground truth.
        "image": choose(is_given(names), names, ids.map_values(str)),
        "label": take("category_id", int, "a whole number"),
        "score": take_numbers("score", float, "a number"),
    }
    rboxes = take_numbers("rbox", list[float], f"a list of {RBOX.layout}")
    table = records.build_table(records.parse_boxes(rboxes, RBOX, origins), role_columns, origins)
    table = with_unread_fields(table, {key: as_values(column) for key, column in columns.items()})
    yield replace(table, class_table=ClassTable(numbering=Numbering.FROM_0_OR_1))


FORMAT = Format(recognises=_recognises, read=_read, fixes_angles=True)
