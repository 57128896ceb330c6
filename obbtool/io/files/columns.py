"""The columns that every parser produces, before their meaning is known."""

import re
from collections.abc import Callable, Collection, Mapping, Sequence
from itertools import chain
from types import NoneType
from typing import Any

import numpy as np
from msgspec import UNSET, UnsetType
from numpy.typing import NDArray

from obbtool.core.arrays import Floats, Indices, Mask, ObjectArray

_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?|[-+]?(nan|inf|infinity)", re.I | re.ASCII)


class Coded:
    """A dictionary-encoded column: row i has `values[codes[i]]`.

    A row that lacks the field has UNSET. Values are in order of first use, and all are used.
    """

    def __init__(self, values: list[Any], codes: Indices) -> None:
        self.values, self.codes = values, codes

    @classmethod
    def each(cls, values: list[Any]) -> "Coded":
        """A column with one row for each of these values."""
        return cls(values, np.arange(len(values)))

    @classmethod
    def repeated(cls, value: Any, rows: int) -> "Coded":
        """A column with the same value in every row."""
        return cls([value] if rows else [], np.zeros(rows, np.int64))

    def map_values(self, function: Callable[[Any], Any]) -> "Coded":
        """Apply a function to every value."""
        return Coded(list(map(function, self.values)), self.codes)

    def where(self, test: Callable[[Any], object]) -> Mask:
        """Flag the rows whose value passes the test."""
        flags = np.fromiter(map(test, self.values), bool, len(self.values))
        is_mixed = flags.any() and not flags.all()
        return flags[self.codes] if is_mixed else np.full(len(self.codes), flags.any())

    def types(self) -> set[type]:
        """The types of the values. This is several times faster than `where`."""
        return set(map(type, self.values))

    def first_row(self, code: int) -> int:
        return int(np.argmax(self.codes == code))

    def as_array(self) -> ObjectArray:
        return np.fromiter(self.values, object, len(self.values))[self.codes]


class RaggedNumbers(Coded):
    """A column of numbers or nested lists of them, whose rows differ in shape, as polygons do.

    `shapes` is the same column with 0 in place of each of the `numbers`, and so has few values.
    Each takes `counts[code]` of the numbers. A value that holds anything else takes none, and of an
    object only its type and whether it is empty are certain. The real values are decoded only if
    `values` or `codes` is used, which is slow.
    """

    def __init__(
        self, numbers: Floats, shapes: Coded, counts: Indices, decode: Callable[[], Coded]
    ) -> None:
        self.numbers, self.shapes, self.counts, self._decode = numbers, shapes, counts, decode

    def __getattr__(self, name: str) -> Any:
        if name not in ("values", "codes"):
            raise AttributeError(name)
        vars(self).update(vars(self._decode()))
        return vars(self)[name]


def shapes_of(column: Coded) -> Coded:
    """The column, for a test that does not depend on the values of its numbers."""
    return column.shapes if isinstance(column, RaggedNumbers) else column


def reshape(column: Coded, function: Callable[[Any], Any]) -> Coded:
    """Apply a function that only changes how each value's numbers are nested, or returns None."""
    if not isinstance(column, RaggedNumbers):
        return column.map_values(function)
    shapes = column.shapes.map_values(function)
    return RaggedNumbers(column.numbers, shapes, column.counts, lambda: column.map_values(function))


Column = Floats | Coded
"""A column is an array if every row has a number, or nested lists of numbers of one shape."""
Columns = dict[str, Column]


def columns_of(rows: Sequence[Mapping[str, Any]], without: Collection[str] = ()) -> Columns:
    """Turn parsed objects into columns, one for each key that is not in `without`."""
    keys = (key for key in dict.fromkeys(chain.from_iterable(rows)) if key not in without)
    return {key: Coded.each([row.get(key, UNSET) for row in rows]) for key in keys}


def nested_columns(objects: ObjectArray, name: str) -> Columns:
    """Split a column of objects into columns named "name.key". Other values give no columns."""
    rows: list[Any] = [{} if row is UNSET or row is None else row for row in objects.tolist()]
    inner = columns_of(rows) if all(isinstance(row, dict) for row in rows) else {}
    return {f"{name}.{key}": column for key, column in inner.items()}


def as_coded(column: Column) -> Coded:
    return column if isinstance(column, Coded) else Coded.each(column.tolist())


def as_values(column: Column) -> NDArray[Any]:
    """Convert a column to an array, with one row for each of its rows."""
    return column.as_array() if isinstance(column, Coded) else column


def is_given(column: Column) -> Mask:
    """Flag the rows whose value is present and not null."""
    if not isinstance(column, Coded):
        return np.ones(len(column), bool)
    column = shapes_of(column)
    if column.types().isdisjoint([NoneType, UnsetType]):
        return np.ones(len(column.codes), bool)
    return column.where(lambda value: value is not None and value is not UNSET)


def choose(condition: Mask, first: Coded, second: Coded) -> Coded:
    """The first column's value where the condition holds, and the second's elsewhere."""
    if condition.all() or not condition.any():
        return first if condition.all() else second
    return Coded.each(np.where(condition, first.as_array(), second.as_array()).tolist())


def take_rows(column: Column, rows: Indices) -> Column:
    """Select rows of a column. `rows` must be in ascending order."""
    if isinstance(column, Coded) or not len(rows):
        return Coded.each(as_values(column)[rows].tolist())
    return column[rows]


def without_rows(column: Column, rows: Mask) -> Coded:
    """Set the flagged rows to UNSET. The column keeps its length."""
    values = as_coded(column).as_array()
    values[rows] = UNSET
    return Coded.each(values.tolist())


def is_number(field: str) -> bool:
    """Whether a field of a text file is a decimal number, "nan" or "inf"."""
    return len(field) < 400 and bool(_NUMBER.fullmatch(field))
