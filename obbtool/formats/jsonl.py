"""JSON Lines, the native format: one record on each line."""

import re
from collections.abc import Iterable, Iterator
from typing import Any

import msgspec

from obbtool.boxes import KINDS
from obbtool.detections import Detections, Origins
from obbtool.errors import ObbError
from obbtool.formats import json_syntax, records
from obbtool.formats.base import Format, ReadOptions
from obbtool.formats.documents import first_object
from obbtool.formats.source import InputFile

_BEGINS_A_RECORD = re.compile(rb"\{[ \t]*\S|\[[ \t]*[-\d]")


def recognises(file: InputFile) -> bool:
    """Another tool's document may be one line too, so the first record must look like one."""
    if not is_in_lines(file):
        return False
    keys = first_object(file).keys() if file.head.startswith(b"{") else KINDS
    return not set(keys).isdisjoint(KINDS) or set(keys) <= {"image"} or has_several_lines(file)


def is_in_lines(file: InputFile) -> bool:
    if not _BEGINS_A_RECORD.match(file.head):
        return False
    runs_on = re.match(rb"[^\r\n]*[,:\[{][ \t]*[\r\n]", file.head)
    return file.suffix == ".jsonl" or not runs_on


def has_several_lines(file: InputFile) -> bool:
    """Whether a second value follows a first that is whole on its line."""
    return is_in_lines(file) and bool(re.match(rb"[^\r\n]*[\]}]\s*[\r\n]\s*[\[{]", file.head))


def decode(file: InputFile) -> Iterator[tuple[list[Any], Origins]]:
    """The value on each line, in batches."""
    decode_line = msgspec.json.Decoder().decode
    for lines, origins in file.batches():
        values: list[Any] = []
        try:
            for line in lines:
                values.append(decode_line(line))
        except json_syntax.FAULTS as error:
            _, cause = json_syntax.explain(lines[len(values)], error)
            raise ObbError(f"{origins.locate(len(values))}: {cause}") from None
        yield values, origins


def read(file: InputFile, options: ReadOptions) -> Iterator[Detections]:
    first = None
    for values, origins in decode(file):
        first = values[0] if first is None else first
        yield records.from_json(values, first, origins, options)


def encode_lines(batches: Iterable[list[Any]]) -> Iterator[bytes]:
    return map(msgspec.json.Encoder().encode_lines, batches)


FORMAT = Format(
    recognises=recognises,
    read=read,
    holds_angles=True,
    encode=lambda detections: encode_lines(records.to_records(detections)),
)
