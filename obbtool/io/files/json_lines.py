"""Decode JSON Lines, and encode values as JSON Lines or as one array."""

import re
from collections.abc import Iterable, Iterator
from typing import Any

import msgspec

from obbtool.core.errors import ObbError
from obbtool.io.files import json_syntax
from obbtool.io.files.source import InputFile, Lines

_BEGINS_A_RECORD = re.compile(rb"\{[ \t]*\S|\[[ \t]*[-\d]")


def is_in_lines(file: InputFile) -> bool:
    if not _BEGINS_A_RECORD.match(file.head):
        return False
    runs_on = re.match(rb"[^\r\n]*[,:\[{][ \t]*[\r\n]", file.head)
    return file.suffix == ".jsonl" or not runs_on


def has_several_lines(file: InputFile) -> bool:
    """Whether the first line is a complete JSON value and another value follows it."""
    return is_in_lines(file) and bool(re.match(rb"[^\r\n]*[\]}]\s*[\r\n]\s*[\[{]", file.head))


def decode_lines(lines: Lines) -> list[Any]:
    """The value on each line."""
    values: list[Any] = []
    try:
        values.extend(map(msgspec.json.Decoder().decode, lines.text))
    except json_syntax.FAULTS as error:
        _, cause = json_syntax.explain(lines.text[len(values)], error)
        raise ObbError(f"{lines.origins.locate(len(values))}: {cause}") from None
    return values


def encode_lines(batches: Iterable[list[Any]]) -> Iterator[bytes]:
    return map(msgspec.json.Encoder().encode_lines, batches)


def encode_items(batches: Iterable[list[Any]]) -> Iterator[bytes]:
    """An array with one item on each line. No batch may be empty."""
    encoder, opening = msgspec.json.Encoder(), b"[\n"
    for batch in batches:
        yield opening + encoder.encode_lines(batch)[:-1].replace(b"\n", b",\n")
        opening = b",\n"
    yield b"[]\n" if opening == b"[\n" else b"\n]\n"
