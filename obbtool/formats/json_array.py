"""One JSON document: an array of records or of bare rows, or a lone record or row."""

from collections.abc import Iterator

import numpy as np

from obbtool.detections import Detections
from obbtool.files.json import document
from obbtool.files.json_lines import encode_items
from obbtool.files.source import InputFile
from obbtool.files.uniform import objects_in_array
from obbtool.formats.base import Format, ReadOptions
from obbtool.formats.shared import uniform_records
from obbtool.formats.shared.json_values import from_json
from obbtool.image_table import IMAGE_KEYS
from obbtool.names import Origins


def read(file: InputFile, options: ReadOptions) -> Iterator[Detections]:
    found = None if options.fields else objects_in_array(file.utf8(), uniform_records.NUMBERS)
    if table := uniform_records.decode(found, f"{file.name}, record", 1):
        yield table
        return
    values = document(file) if file.head else []
    if not isinstance(values, list) or (values and isinstance(values[0], int | float)):
        values = [values]
    if values:
        origins = Origins.within(f"{file.name}, record", np.arange(1, len(values) + 1))
        yield from_json(values, values[0], origins, options, file.stem)


FORMAT = Format(
    recognises=lambda file: file.head.startswith((b"[", b"{")),
    read=read,
    holds_extras=True,
    image_keys=IMAGE_KEYS,
    holds_angles=True,
    holds_3d=True,
    encode=lambda detections: encode_items(uniform_records.to_records(detections)),
)
