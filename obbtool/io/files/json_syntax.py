"""Explain JSON syntax errors."""

import re

import msgspec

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
