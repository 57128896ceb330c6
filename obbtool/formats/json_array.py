"""One JSON document: an array of records or of bare rows, or a lone record or row."""

from collections.abc import Iterable, Iterator
from typing import Any

import msgspec
import numpy as np

from obbtool.detections import Detections, Origins
from obbtool.files.json import document
from obbtool.files.source import InputFile
from obbtool.formats.base import Format, ReadOptions
from obbtool.formats.shared import fast_jsonl, records


def read(file: InputFile, options: ReadOptions) -> Iterator[Detections]:
    values = document(file) if file.head else []
    if not isinstance(values, list) or (values and isinstance(values[0], int | float)):
        values = [values]
    if values:
        origins = Origins.within(f"{file.name}, record", np.arange(1, len(values) + 1))
        yield records.from_json(values, values[0], origins, options)


def encode_array(batches: Iterable[list[Any]]) -> Iterator[bytes]:
    """An array with one item on each line. No batch may be empty."""
    encoder, opening = msgspec.json.Encoder(), b"[\n"
    for batch in batches:
        yield opening + encoder.encode_lines(batch)[:-1].replace(b"\n", b",\n")
        opening = b",\n"
    yield b"[]\n" if opening == b"[\n" else b"\n]\n"


FORMAT = Format(
    recognises=lambda file: file.head.startswith((b"[", b"{")),
    read=read,
    holds_angles=True,
    encode=lambda detections: encode_array(fast_jsonl.to_records(detections)),
)
