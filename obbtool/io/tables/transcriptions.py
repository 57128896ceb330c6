"""What the formats of scene text have in common."""

from obbtool.io.tables.records import Record

DONT_CARE, LABEL = "###", "text"
UNTRIMMED_KEY = "untrimmed_text"
"""The text with the white space round it, which the official end-to-end script counts."""


def transcribed(text: str | None, is_difficult: bool = False) -> Record:
    """The keys of a record that holds this text."""
    record: Record = {"text": text} if text else {}
    return record | {"difficult": True} if is_difficult or text == DONT_CARE else record
