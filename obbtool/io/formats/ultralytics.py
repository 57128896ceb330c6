"""The predictions.json of Ultralytics' validation. Its classes count from 0 or 1, by version."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from obbtool.core.boxes import RBOX
from obbtool.core.class_table import ClassTable, Numbering
from obbtool.core.detections import Detections
from obbtool.core.images import bare_name
from obbtool.core.names import Origins
from obbtool.io.files.columns import Column, as_values, choose, is_given
from obbtool.io.files.json import document, first_object
from obbtool.io.files.source import InputFile
from obbtool.io.files.uniform import array_columns
from obbtool.io.formats.base import Format
from obbtool.io.options import ReadOptions
from obbtool.io.tables import records
from obbtool.io.tables.leftovers import with_unread

_NEEDED = {"image_id", "category_id", "score", "rbox"}
_KEYS = {*_NEEDED, "poly", "file_name"}


def recognises(file: InputFile) -> bool:
    keys = first_object(file).keys()
    return _NEEDED <= keys <= _KEYS and (
        file.head.startswith(b"[") or isinstance(document(file), list)
    )


def read(file: InputFile, options: ReadOptions) -> Iterator[Detections]:
    columns, count = array_columns(file, ("score", "rbox", "poly"))
    origins = Origins.counting(f"{file.name}, record", count)
    take = partial(records.take_typed, columns, origins)

    def take_numbers(key: str, kind: object, wanted: str) -> Column:
        is_scanned = isinstance(columns.get(key), np.ndarray)
        return columns.pop(key) if is_scanned else take(key, kind, wanted)

    ids = take("image_id", int | str, "text or a whole number")
    files = take("file_name", str | None, "text")
    # A numeric id is the image file's name, not an id from the ground truth.
    names = files.mapped(lambda name: bare_name(name) if name else None)
    own = {
        "image": choose(is_given(names), names, ids.mapped(str)),
        "label": take("category_id", int, "a whole number"),
        "score": take_numbers("score", float, "a number"),
    }
    rboxes = take_numbers("rbox", list[float], f"a list of {RBOX.layout}")
    table = records.table_of(records.boxes_in(rboxes, RBOX, origins), own, origins)
    table = with_unread(table, {key: as_values(column) for key, column in columns.items()})
    yield replace(table, class_table=ClassTable(numbering=Numbering.FROM_0_OR_1))


FORMAT = Format(recognises=recognises, read=read, fixes_angles=True)
