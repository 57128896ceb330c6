"""Classes: the list or the category ids that name them, their spelling and their order."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from enum import StrEnum
from typing import NamedTuple
from unicodedata import normalize

import numpy as np

from obbtool.core.errors import ObbError, one_of, option
from obbtool.core.names import Name


class Numbering(StrEnum):
    """What class numbers mean."""

    INDEX = "index"
    """Positions in a list of classes, from 0."""
    ID = "id"
    """The category ids of a COCO file."""
    ID_OR_INDEX = "id or index"
    """Either ids or indices, as in a list of results that could be COCO's or mmrotate's."""
    FROM_0_OR_1 = "index from 0 or 1"
    """Indices as in Ultralytics' predictions.json, which start at 0 or 1 in different versions."""


DECLARABLE_NUMBERINGS = (Numbering.INDEX.value, Numbering.ID.value)


def parse_numbering(name: str) -> Numbering:
    return Numbering(one_of("kind of class number", name, DECLARABLE_NUMBERINGS))


class ClassTable(NamedTuple):
    """The information about classes that came from a file or from the user."""

    ids: Mapping[int, str] = {}
    """A COCO file's category names, by id."""
    listed: tuple[str, ...] = ()
    """The class names, in order of index."""
    numbering: Numbering | None = None
    """What numeric labels mean, or None if that is unknown."""
    is_declared: bool = False
    """Whether the user gave the numbering. If so, it is obeyed whatever the numbers are."""
    is_listed_by_data_set: bool = False
    """Whether the ground truth itself gave the list. If so, it is written into pipes."""
    lacks_ids: bool = False
    """Whether `ids` may be incomplete, as when a file's records were filtered with `grep`."""

    @classmethod
    def merge(cls, tables: Sequence["ClassTable"]) -> "ClassTable":
        """Combine several tables. Those that have a numbering must all have the same one."""
        numberings = {table.numbering for table in tables if table.numbering}
        if len(numberings) > 1:
            raise ObbError(
                "these inputs number their classes in different ways. Convert each separately with "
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
        """The names that indices refer to: the class list, or else the categories sorted by id."""
        if self.listed or self.lacks_ids:
            return self.listed
        return tuple(self.ids[id] for id in sorted(self.ids))


EMPTY_CLASS_TABLE = ClassTable()


def name_normaliser(known: Iterable[Name]) -> Callable[[Name], Name]:
    """Return a function that gives each class one spelling: the known one, or the first seen.

    Letter case is ignored, and spaces, hyphens and underscores are treated as equal. If two known
    names differ only in that way, names like them are left unchanged.

    >>> list(map(name_normaliser(["small-vehicle", "a", "A"]), ["Small Vehicle", "A"]))
    ['small-vehicle', 'A']
    """
    spellings: dict[Name, list[Name]] = {}

    def key(name: Name) -> Name:
        return (
            re.sub(r"[\s_-]+", " ", normalize("NFC", name)).casefold()
            if isinstance(name, str)
            else name
        )

    def respell(name: Name) -> Name:
        candidates = spellings.setdefault(key(name), [name])
        return candidates[0] if len(candidates) == 1 else name

    for name in known:
        spellings.setdefault(key(name), []).append(name)
    return respell


def parse_label(label: str) -> str | int:
    """Read plain digits as a class index, since a text file cannot mark a value as a number."""
    return int(label) if label.isdigit() and re.fullmatch("0|[1-9][0-9]{0,17}", label) else label


def sort_classes(names: Iterable[Name], listed_first: Sequence[str]) -> list[str]:
    """Sort classes: first the listed ones, then numbers by value, then names alphabetically."""
    others = sorted(map(str, names), key=lambda n: (float(n) if n.isdecimal() else np.inf, n))
    return list(dict.fromkeys([*listed_first, *others]))
