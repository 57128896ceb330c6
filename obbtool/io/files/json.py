"""Decode and encode JSON and JSON Lines, and explain syntax errors.

A document is parsed once, and cached on its file for both format detection and reading.
"""

import re
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Any, TypeVar

import msgspec

from obbtool.core.errors import ObbError
from obbtool.io.files.source import InputFile, Lines

FAULTS = (msgspec.DecodeError, RecursionError)
_RECORD_START = re.compile(rb"\{[ \t]*\S|\[[ \t]*[-\d]")
T = TypeVar("T")
_LONG_BYTES = 1 << 16


def document(file: InputFile) -> Any:
    """Parse the whole file. Several values in a row, as `jq` prints them, give one list."""
    if file.parsed is None:
        text = file.utf8()
        try:
            values = msgspec.json.Decoder().decode_lines(text) or [msgspec.json.decode(text)]
        except FAULTS as error:
            line, cause = explain(text.decode(), error)
            raise ObbError(f"{file.name}, line {line}: {cause}") from None
        if values[1:] and all(map(_is_a_list_of_records, values)):
            file.parsed = list(chain.from_iterable(values))
        else:
            file.parsed = values if values[1:] else values[0]
    return file.parsed


def _is_a_list_of_records(value: Any) -> bool:
    return isinstance(value, list) and (not value or isinstance(value[0], dict))


def first_object(file: InputFile) -> dict[str, Any]:
    """Return the document if it is an object, or else its first item or line, or else {}.

    This is for format detection, so a long list in the object may have only its first item.
    """
    try:
        line = _match_first_line(rb"(\{[^\r\n]*\})[ \t]*[\r\n]\s*\{", file)
        value = msgspec.json.decode(line[1]) if line else _decode_abridged(file) or document(file)
    except (ObbError, UnicodeError, *FAULTS):
        return {}  # The reader will report the error.
    first = value[0] if isinstance(value, list) and value else value
    return first if isinstance(first, dict) else {}


def _decode_abridged(file: InputFile) -> Any:
    """Decode a large file, keeping only the first item of long lists. None for a small file."""

    def decode(text: memoryview) -> Any:
        if len(text) > _LONG_BYTES and (span := first_item(text)):
            return [msgspec.json.decode(text[slice(*span)])]
        return msgspec.json.decode(text)

    if file.parsed is not None or len(file.start) <= _LONG_BYTES:
        return None
    if file.head.startswith(b"["):
        return decode(memoryview(file.start)) if first_item(file.start) else None
    return {key: decode(text) for key, text in members(file).items()}


def members(file: InputFile) -> dict[str, memoryview]:
    """The unparsed text of each member of a JSON object. Empty unless the file is one object."""
    if file.json_members is None:
        try:
            raw_values = msgspec.json.decode(file.utf8(), type=dict[str, msgspec.Raw])
            file.json_members = {key: memoryview(raw) for key, raw in raw_values.items()}
        except FAULTS:
            file.json_members = {}
    return file.json_members


def first_item(text: bytes | memoryview) -> tuple[int, int] | None:
    """The start and end of a JSON array's first item, if that is an object of up to 64 KiB.

    A byte order mark may come before the array.
    """
    import json

    if not (prefix := re.match(rb"(?:\xef\xbb\xbf)?[ \t\r\n]*\[[ \t\r\n]*(?=\{)", text)):
        return None
    start = prefix.end()
    item = str(text[start : start + _LONG_BYTES], "latin-1")  # One character for each byte.
    try:
        return start, start + json.JSONDecoder().raw_decode(item)[1]
    except (ValueError, RecursionError):
        return None


def convert_value(value: Any, kind: type[T], place: str) -> T:
    """Convert a JSON value to a type. A quoted number is accepted as a number."""
    try:
        return msgspec.convert(value, kind, strict=False)
    except msgspec.ValidationError as error:
        raise ObbError(f"{place}: {error}. Correct it.") from None


def beyond(fields: dict[str, Any], kind: type[msgspec.Struct], *known: str) -> dict[str, Any]:
    """The fields that are neither declared by the struct `kind` nor listed in `known`."""
    others = fields.keys() - kind.__struct_encode_fields__ - set(known)
    return {key: value for key, value in fields.items() if key in others} if others else {}


def is_in_lines(file: InputFile) -> bool:
    """Whether the file starts like JSON Lines, with a whole record on its first line."""
    if not _RECORD_START.match(file.head):
        return False
    continues = _match_first_line(rb"[^\r\n]*[,:\[{][ \t]*[\r\n]", file)
    return file.suffix == ".jsonl" or not continues


def has_several_lines(file: InputFile) -> bool:
    """Whether the first line is a complete JSON value and another value follows it."""
    return is_in_lines(file) and bool(_match_first_line(rb"[^\r\n]*[\]}]\s*[\r\n]\s*[\[{]", file))


def _match_first_line(pattern: bytes, file: InputFile) -> re.Match[bytes] | None:
    """Match a pattern that needs a line break, without searching a long document on one line."""
    return re.match(pattern, file.head) if b"\n" in file.head or b"\r" in file.head else None


def decode_lines(lines: Lines) -> list[Any]:
    """Decode the JSON value on each line."""
    values: list[Any] = []
    try:
        values.extend(map(msgspec.json.Decoder().decode, lines.text))
    except FAULTS as error:
        _, cause = explain(lines.text[len(values)], error)
        raise ObbError(f"{lines.origins.locate(len(values))}: {cause}") from None
    return values


def encode_lines(batches: Iterable[list[Any]]) -> Iterator[bytes]:
    return map(msgspec.json.Encoder().encode_lines, batches)


def encode_items(batches: Iterable[list[Any]]) -> Iterator[bytes]:
    """Encode one JSON array, with one item on each line. No batch may be empty."""
    encoder, prefix = msgspec.json.Encoder(), b"[\n"
    for batch in batches:
        yield prefix + encoder.encode_lines(batch)[:-1].replace(b"\n", b",\n")
        prefix = b",\n"
    yield b"[]\n" if prefix == b"[\n" else b"\n]\n"


def explain(text: str, error: Exception) -> tuple[int, str]:
    """Return the line, counted from 1, on which decoding failed, and a message for the user."""
    message, data = str(error), text.encode()
    if isinstance(error, RecursionError):
        return 1, "the JSON is nested too deeply. Use fewer levels of lists and objects."
    if isinstance(error, msgspec.ValidationError):
        return 1, f"{message}. Every number must be finite. Correct or remove that number."
    if not (place := re.search(r" \(byte (\d+)\)", message)):
        return text.rstrip().count("\n") + 1, (
            "the JSON ends too soon. Check whether the file is truncated, and write it again."
        )
    offset = int(place[1])
    line = data.count(b"\n", 0, offset) + 1
    if word := re.match(rb"-?(nan|inf(inity)?)", data[offset : offset + 9], re.IGNORECASE):
        return line, f"a number is {word[0].decode()}, but must be finite. Correct or remove it."
    column = offset - data.rfind(b"\n", 0, offset)
    cause = message[: place.start()].removeprefix("JSON is malformed: ")
    return line, f"this is not valid JSON ({cause}, near column {column}). Correct it."
