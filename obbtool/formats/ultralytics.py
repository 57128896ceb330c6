"""The predictions.json of Ultralytics' validation. Its classes count from 0 or 1, by version."""

from collections.abc import Iterator
from dataclasses import replace

from msgspec import Struct

from obbtool.class_table import ClassTable
from obbtool.detections import Detections
from obbtool.files.json import beyond, document, first_object, typed
from obbtool.files.source import InputFile
from obbtool.formats.base import Format, ReadOptions
from obbtool.formats.shared.builder import TableBuilder
from obbtool.image_names import bare_name


class _Prediction(Struct):
    image_id: int | str
    category_id: int
    score: float
    rbox: list[float]
    file_name: str | None = None


def recognises(file: InputFile) -> bool:
    keys = first_object(file).keys()
    needed = {"image_id", "category_id", "score", "rbox"}
    return needed <= keys <= {*needed, "poly", "file_name"} and isinstance(document(file), list)


def read(file: InputFile, options: ReadOptions) -> Iterator[Detections]:
    given, shapes = document(file), TableBuilder(file, "record")
    for number, entry in enumerate(typed(given, list[_Prediction], file.name), 1):
        # A numeric id is the image file's name, not an id from the ground truth.
        image = bare_name(entry.file_name) if entry.file_name else str(entry.image_id)
        record = {"image": image, "label": entry.category_id, "score": entry.score}
        shapes.add(
            number, record | {"rbox": entry.rbox}, unread=beyond(given[number - 1], _Prediction)
        )
    table = shapes.table()
    yield replace(table, class_table=ClassTable(numbering="unsettled"))


FORMAT = Format(recognises=recognises, read=read, fixes_angles=True)
