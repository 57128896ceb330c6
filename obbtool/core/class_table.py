"""What is known of a table's classes, beside their names."""

from collections.abc import Mapping, Sequence
from enum import StrEnum
from typing import NamedTuple

from obbtool.core.errors import ObbError, one_of, option


class Numbering(StrEnum):
    """What class numbers count."""

    INDEX = "index"
    """Positions in a list of classes, from 0."""
    ID = "id"
    """The category ids of a COCO file."""
    ID_OR_INDEX = "id or index"
    """As in a list that may be COCO's results or mmrotate's."""
    FROM_0_OR_1 = "index from 0 or 1"
    """Positions as in Ultralytics' predictions.json, where the first differs by version."""


DECLARABLE_NUMBERINGS = (Numbering.INDEX.value, Numbering.ID.value)


def numbering_named(name: str) -> Numbering:
    return Numbering(one_of("kind of class number", name, DECLARABLE_NUMBERINGS))


class ClassTable(NamedTuple):
    """What a file or the user says of the classes."""

    ids: Mapping[int, str] = {}
    """A COCO file's categories."""
    listed: tuple[str, ...] = ()
    """The classes in order of index."""
    numbering: Numbering | None = None
    """None if nothing says what the numeric labels are."""
    is_declared: bool = False
    """Whether the user gave the numbering, so that no number can cast doubt on it."""
    is_listed_by_data_set: bool = False
    """If so, the list belongs to the ground truth, and goes with it through a pipe."""
    lacks_ids: bool = False
    """Whether `ids` has only the categories of some boxes, as after `grep`."""

    @classmethod
    def merged(cls, tables: Sequence["ClassTable"]) -> "ClassTable":
        """A numbering holds for the whole if the tables that have one agree."""
        numberings = {table.numbering for table in tables if table.numbering}
        if len(numberings) > 1:
            raise ObbError(
                "these inputs number their classes in different ways. Convert each by itself with "
                f"{option('classes')}, which gives the classes their names."
            )
        return cls(
            {number: name for table in tables for number, name in table.ids.items()},
            next((table.listed for table in tables if table.listed), ()),
            next(iter(numberings), None),
            any(table.is_declared for table in tables),
            any(table.is_listed_by_data_set for table in tables),
            any(table.lacks_ids for table in tables),
        )

    @property
    def in_order(self) -> tuple[str, ...]:
        """The names that indices stand for: the list, or else the categories in order of id."""
        if self.listed or self.lacks_ids:
            return self.listed
        return tuple(self.ids[id] for id in sorted(self.ids))


NO_CLASS_FACTS = ClassTable()
