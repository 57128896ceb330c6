"""A file as one JSON document, parsed once for both its recogniser and its reader."""

import re
from typing import Any, TypeVar

import msgspec

from obbtool.errors import ObbError
from obbtool.files import json_syntax
from obbtool.files.source import InputFile

T = TypeVar("T")


def document(file: InputFile) -> Any:
    if file.parsed is None:
        text = file.utf8()
        try:
            file.parsed = msgspec.json.decode(text)
        except json_syntax.FAULTS as error:
            line, cause = json_syntax.explain(text.decode(), error)
            if "trailing characters" in cause:
                cause = (
                    "a second JSON value begins. Put each record on one line, or all in one array."
                )
            raise ObbError(f"{file.name}, line {line}: {cause}") from None
    return file.parsed


def first_object(file: InputFile) -> dict[str, Any]:
    """The document if it is an object, or else its first item or line. Empty if there is none."""
    try:
        line = re.match(rb"(\{[^\r\n]*\})[ \t]*[\r\n]\s*\{", file.head)
        value = msgspec.json.decode(line[1]) if line else document(file)
    except (ObbError, UnicodeError, *json_syntax.FAULTS):
        return {}  # The reader will report the error.
    first = value[0] if isinstance(value, list) and value else value
    return first if isinstance(first, dict) else {}


def typed(value: Any, kind: type[T], place: str) -> T:
    """Convert a JSON value to a type. A quoted number is accepted as a number."""
    try:
        return msgspec.convert(value, kind, strict=False)
    except msgspec.ValidationError as error:
        raise ObbError(f"{place}: {error}. Correct it.") from None
