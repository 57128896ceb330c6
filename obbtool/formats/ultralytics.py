"""The predictions.json of Ultralytics' validation. Its classes count from 0 or 1, by version."""

from collections.abc import Iterator
from dataclasses import replace
from typing import TypeGuard

import numpy as np
from msgspec import Struct

from obbtool.class_table import ClassTable
from obbtool.detections import Detections
from obbtool.files.json import beyond, document, first_object, typed
from obbtool.files.source import InputFile
from obbtool.files.uniform import Coded, Column, objects_in_array
from obbtool.formats.base import Format, ReadOptions
from obbtool.formats.shared import uniform_records
from obbtool.formats.shared.builder import TableBuilder
from obbtool.formats.shared.leftovers import compared
from obbtool.image_names import bare_name

_NEEDED = {"image_id", "category_id", "score", "rbox"}
_KEYS = {*_NEEDED, "poly", "file_name"}


class _Prediction(Struct):
    image_id: int | str
    category_id: int
    score: float
    rbox: list[float]
    file_name: str | None = None


def recognises(file: InputFile) -> bool:
    keys = first_object(file).keys()
    return _NEEDED <= keys <= _KEYS and (
        file.head.startswith(b"[") or isinstance(document(file), list)
    )


def read(file: InputFile, options: ReadOptions) -> Iterator[Detections]:
    table = (None if options.fields else _by_columns(file)) or _by_rows(file)
    yield replace(table, class_table=ClassTable(numbering="unsettled"))


def _by_columns(file: InputFile) -> Detections | None:
    if not (found := objects_in_array(file.utf8(), ("score", "rbox", "poly"))):
        return None
    if not _NEEDED <= (columns := found.columns).keys() <= _KEYS:
        return None
    ids, labels, corners = columns["image_id"], columns["category_id"], columns.get("poly")
    files = columns.get("file_name")
    if not (_holds(ids, int, str) and _holds(labels, int)) or isinstance(corners, Coded):
        return None
    if files is not None and not (_holds(files, str) and all(files.values)):
        return None
    images = ids.mapped(str) if files is None else files.mapped(bare_name)
    own = {"image": images, "label": labels, "score": columns["score"], "rbox": columns["rbox"]}
    table = uniform_records.decode(found._replace(columns=own), f"{file.name}, record", 1)
    if table and corners is not None:
        rows = compared(np.arange(found.rows))
        file.unread += [(row, {"poly": corners[row].tolist()}) for row in rows]
    return table


def _holds(column: Column, *types: type) -> TypeGuard[Coded]:
    return isinstance(column, Coded) and set(map(type, column.values)) <= set(types)


def _by_rows(file: InputFile) -> Detections:
    given, shapes = document(file), TableBuilder(file, "record")
    for number, entry in enumerate(typed(given, list[_Prediction], file.name), 1):
        # A numeric id is the image file's name, not an id from the ground truth.
        image = bare_name(entry.file_name) if entry.file_name else str(entry.image_id)
        record = {"image": image, "label": entry.category_id, "score": entry.score}
        shapes.add(
            number, record | {"rbox": entry.rbox}, unread=beyond(given[number - 1], _Prediction)
        )
    return shapes.table()


FORMAT = Format(recognises=recognises, read=read, fixes_angles=True)
