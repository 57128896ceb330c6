"""JSON Lines, the native format: one record on each line."""

import re
from collections.abc import Iterable, Iterator
from typing import Any

import msgspec
import numpy as np

from obbtool.detections import Detections
from obbtool.errors import ObbError
from obbtool.formats import json_syntax, records
from obbtool.formats.base import Format, ReadOptions
from obbtool.formats.source import InputFile

_RECORD_ON_FIRST_LINE = re.compile(rb"\{[ \t]*\S|\[[ \t]*[-\d]")


def read(file: InputFile, options: ReadOptions) -> Iterator[Detections]:
    decode = msgspec.json.Decoder().decode
    first_row: list[Any] | None = None
    for lines, origins in file.batches():
        values: list[Any] = []
        try:
            for line in lines:
                values.append(decode(line))
        except json_syntax.FAULTS as error:
            _, cause = json_syntax.explain(lines[len(values)], error)
            raise ObbError(f"{origins.locate(len(values))}: {cause}") from None
        # Bare rows are told apart by their length, so it must hold from one batch to the next.
        if first_row is not None:
            records.from_json([first_row, values[0]], origins[np.array([0, 0])], options)
        elif isinstance(values[0], list):
            first_row = values[0]
        yield records.from_json(values, origins, options)


def encode_lines(batches: Iterable[list[Any]]) -> Iterator[bytes]:
    return map(msgspec.json.Encoder().encode_lines, batches)


FORMAT = Format(
    name="jsonl",
    suffix=".jsonl",
    recognises=lambda file: bool(_RECORD_ON_FIRST_LINE.match(file.head)),
    read=read,
    encode=lambda detections: encode_lines(records.to_records(detections)),
)
