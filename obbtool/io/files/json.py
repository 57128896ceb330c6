"""A file as one JSON document, parsed once for both its recogniser and its reader."""

import re
from itertools import chain
from typing import Any, TypeVar

import msgspec

from obbtool.core.errors import ObbError
from obbtool.io.files import json_syntax
from obbtool.io.files.source import InputFile

T = TypeVar("T")
MEMBERS = msgspec.json.Decoder(dict[str, msgspec.Raw])
_LONG = 1 << 16


def document(file: InputFile) -> Any:
    """Several values in a row, as `jq` prints them, count as one array."""
    if file.parsed is None:
        text = file.utf8()
        try:
            values = msgspec.json.Decoder().decode_lines(text) or [msgspec.json.decode(text)]
        except json_syntax.FAULTS as error:
            line, cause = json_syntax.explain(text.decode(), error)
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
    except (ObbError, UnicodeError, *json_syntax.FAULTS):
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
        except json_syntax.FAULTS:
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
