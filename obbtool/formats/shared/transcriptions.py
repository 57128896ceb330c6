"""What the formats of scene text have in common."""

from obbtool.formats.shared.records import Record

DONT_CARE, LABEL = "###", "text"


def transcribed(text: str | None, is_difficult: bool = False) -> Record:
    """The keys of a record that holds this text."""
    record: Record = {"text": text} if text else {}
    return record | {"difficult": True} if is_difficult or text == DONT_CARE else record
