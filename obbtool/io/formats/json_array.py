"""One JSON document: an array of records or of rows of numbers, or a single record or row."""

from collections.abc import Iterator
from functools import partial

from obbtool.core.detections import Detections
from obbtool.core.names import Origins
from obbtool.io.files.json import document, encode_items, first_object
from obbtool.io.files.scanning import objects_in_array
from obbtool.io.files.source import InputFile
from obbtool.io.formats.base import record_format
from obbtool.io.formats.jsonl import from_json, from_objects, scan_records
from obbtool.io.options import ReadOptions
from obbtool.io.tables import export


def read(file: InputFile, options: ReadOptions) -> Iterator[Detections]:
    place = f"{file.name}, record"
    name = file.image if options.files_are_images or file.has_other_inputs else None
    if found := scan_records(partial(objects_in_array, file), first_object(file), options):
        yield from_objects(found.columns, Origins.numbered(place, found.rows), options, name)
        return
    values = document(file) if file.head else []
    are_rows = isinstance(values, list) and not any(isinstance(item, dict) for item in values[:1])
    if are_rows:
        image = file.image if options.files_are_images else None
    else:
        image = file.image if isinstance(values, dict) else name
    if not isinstance(values, list) or (values and isinstance(values[0], int | float)):
        values = [values]
    if values:
        yield from_json(values, values[0], Origins.numbered(place, len(values)), options, image)


FORMAT = record_format(
    recognises=lambda file: file.head.startswith((b"[", b"{")),
    read=read,
    encode=lambda detections: encode_items(export.as_structs(detections)),
    holds_records=True,
)
