"""What is known of a table's classes, beside their names."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple


class ClassTable(NamedTuple):
    """What a file or the user says of the classes. Records do not carry it."""

    ids: Mapping[int, str] = {}
    """A COCO file's categories."""
    listed: tuple[str, ...] = ()
    """The classes in the order that the user gave."""
    numbering: str | None = None
    """What numeric labels are: an "index" from 0, "coco" ids, or "unsettled" between 0 and 1."""

    @classmethod
    def merged(cls, tables: Sequence["ClassTable"]) -> "ClassTable":
        return cls(
            {number: name for table in tables for number, name in table.ids.items()},
            next((table.listed for table in tables if table.listed), ()),
            next((table.numbering for table in tables if table.numbering), None),
        )


NO_CLASS_FACTS = ClassTable()
