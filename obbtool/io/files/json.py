"""A file as one JSON document, parsed once for both its recogniser and its reader."""

import re
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Any, TypeVar

import msgspec

from obbtool.core.errors import ObbError
from obbtool.io.files.source import InputFile, Lines

# JOINED from io.files.json_syntax: Explain JSON syntax errors.


FAULTS = (msgspec.DecodeError, RecursionError)


def explain(text: str, error: Exception) -> tuple[int, str]:
    """The line of the text, from 1, on which decoding failed; and the cause with its remedy."""
    message, data = str(error), text.encode()
    if isinstance(error, RecursionError):
        return 1, "the JSON is nested too deeply. Flatten it."
    if isinstance(error, msgspec.ValidationError):
        return 1, f"{message}. Numbers must be finite: correct or remove it."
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


# JOINED from io.files.json_lines: Decode JSON Lines, and encode values as JSON Lines or as one
# array.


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
    except FAULTS as error:
        _, cause = explain(lines.text[len(values)], error)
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


# JOINED from io.files.json: A file as one JSON document, parsed once for both its recogniser and
# its reader.


T = TypeVar("T")
MEMBERS = msgspec.json.Decoder(dict[str, msgspec.Raw])
_LONG = 1 << 16


def document(file: InputFile) -> Any:
    """Several values in a row, as `jq` prints them, count as one array."""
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
    """The document if it is an object, or else its first item or line. Empty if there is none.

    It serves to recognise a format, so a long list in it may have only its first item.
    """
    try:
        line = re.match(rb"(\{[^\r\n]*\})[ \t]*[\r\n]\s*\{", file.head)
        value = msgspec.json.decode(line[1]) if line else _abridged(file) or document(file)
    except (ObbError, UnicodeError, *FAULTS):
        return {}  # The reader will report the error.
    first = value[0] if isinstance(value, list) and value else value
    return first if isinstance(first, dict) else {}


def _abridged(file: InputFile) -> Any:
    def shortened(text: bytes) -> Any:
        if len(text) > _LONG and (span := first_item(text)):
            return [msgspec.json.decode(text[slice(*span)])]
        return msgspec.json.decode(text)

    if file.parsed is not None or len(file.data) <= _LONG:
        return None
    if file.head.startswith(b"["):
        return shortened(file.data) if first_item(file.data) else None
    return {key: shortened(text) for key, text in members(file).items()}


def members(file: InputFile) -> dict[str, bytes]:
    """The text of each member, if the file is one valid object."""
    if file.members is None:
        try:
            file.members = {key: bytes(raw) for key, raw in MEMBERS.decode(file.utf8()).items()}
        except FAULTS:
            file.members = {}
    return file.members


def first_item(text: bytes) -> tuple[int, int] | None:
    """Where the first item of an array lies, if it is an object of ordinary size."""
    import json

    if not (opening := re.match(rb"[ \t\r\n]*\[[ \t\r\n]*(?=\{)", text)):
        return None
    try:  # In Latin-1, each byte is a character.
        start = opening.end()
        return start, start + json.JSONDecoder().raw_decode(
            text[start : start + _LONG].decode("latin-1")
        )[1]
    except (ValueError, RecursionError):
        return None


def typed(value: Any, kind: type[T], place: str) -> T:
    """Convert a JSON value to a type. A quoted number is accepted as a number."""
    try:
        return msgspec.convert(value, kind, strict=False)
    except msgspec.ValidationError as error:
        raise ObbError(f"{place}: {error}. Correct it.") from None


def beyond(fields: dict[str, Any], kind: type[msgspec.Struct], *known: str) -> dict[str, Any]:
    """The fields that a type has no place for, apart from some that are `known` to be no shape."""
    others = fields.keys() - kind.__struct_encode_fields__ - set(known)
    return {key: value for key, value in fields.items() if key in others} if others else {}
