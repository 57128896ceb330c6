"""JSON Lines, the native format: one record on each line."""

import re
from collections.abc import Iterable, Iterator
from typing import Any

import msgspec

from obbtool.boxes.kinds import KINDS
from obbtool.detections import Detections
from obbtool.errors import ObbError
from obbtool.files import json_syntax
from obbtool.files.json import first_object
from obbtool.files.source import InputFile, Lines
from obbtool.formats.base import Format, ReadOptions
from obbtool.formats.shared import fast_jsonl, records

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


def decode(lines: Lines) -> list[Any]:
    """The value on each line."""
    values: list[Any] = []
    try:
        values.extend(map(msgspec.json.Decoder().decode, lines.text))
    except json_syntax.FAULTS as error:
        _, cause = json_syntax.explain(lines.text[len(values)], error)
        raise ObbError(f"{lines.origins.locate(len(values))}: {cause}") from None
    return values


def read(file: InputFile, options: ReadOptions) -> Iterator[Detections]:
    first = None
    for chunk in file.chunks():
        if not (opening := decode(chunk.lines(most=1))):
            continue
        first = opening[0] if first is None else first
        if isinstance(first, dict) and (part := fast_jsonl.decode(chunk, opening[0])):
            yield part
        else:
            lines = chunk.lines()
            yield records.from_json(decode(lines), first, lines.origins, options)


def encode_lines(batches: Iterable[list[Any]]) -> Iterator[bytes]:
    return map(msgspec.json.Encoder().encode_lines, batches)


def encode(detections: Detections) -> Iterator[bytes]:
    return encode_lines(fast_jsonl.to_records(detections))


FORMAT = Format(
    recognises=recognises,
    read=read,
    holds_angles=True,
    encode=encode,
)
