"""Columns: what every tokeniser gives, whether it scanned a template or parsed row by row."""

import re
from collections.abc import Callable, Mapping, Sequence
from itertools import chain
from types import NoneType
from typing import Any, NamedTuple

import numpy as np
from msgspec import UNSET, UnsetType
from numpy.typing import NDArray

from obbtool.core.arrays import Flags, Floats, Indices, Values

# JOINED from io.files.numbers: Recognise numbers in text files.


_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?|[-+]?(nan|inf|infinity)", re.I | re.ASCII)


def is_number(field: str) -> bool:
    return len(field) < 400 and bool(_NUMBER.fullmatch(field))


# JOINED from io.files.columns: Columns: what every tokeniser gives, whether it scanned a template
# or parsed row by row.


class Coded(NamedTuple):
    """Row i has `values[codes[i]]`, or UNSET if it lacks the field.

    The values come in the order first seen, and each is in use.
    """

    values: list[Any]
    codes: Indices

    @classmethod
    def each(cls, values: list[Any]) -> "Coded":
        return cls(values, np.arange(len(values)))

    @classmethod
    def repeated(cls, value: Any, rows: int) -> "Coded":
        return cls([value] if rows else [], np.zeros(rows, np.int64))

    def mapped(self, change: Callable[[Any], Any]) -> "Coded":
        return Coded(list(map(change, self.values)), self.codes)

    def where(self, test: Callable[[Any], object]) -> Flags:
        """Which rows have a value that passes."""
        flags = np.fromiter(map(test, self.values), bool, len(self.values))
        is_mixed = flags.any() and not flags.all()
        return flags[self.codes] if is_mixed else np.full(len(self.codes), flags.any())

    def types(self) -> set[type]:
        """Several times as quick as any test of each value."""
        return set(map(type, self.values))

    def first_row(self, code: int) -> int:
        return int(np.argmax(self.codes == code))

    def as_array(self) -> Values:
        return np.fromiter(self.values, object, len(self.values))[self.codes]


Column = Floats | Coded
"""An array has a number, or nested lists of numbers in one shape, for every row."""
Columns = dict[str, Column]


def columns_of(rows: Sequence[Mapping[str, Any]]) -> Columns:
    """The general tokeniser, for objects that are already parsed."""
    keys = dict.fromkeys(chain.from_iterable(rows))
    return {key: Coded.each([row.get(key, UNSET) for row in rows]) for key in keys}


def nested_columns(objects: Values, name: str) -> Columns:
    """The fields of a column of objects, under dotted names. Empty if it holds anything else."""
    rows: list[Any] = [{} if own is UNSET or own is None else own for own in objects.tolist()]
    inner = columns_of(rows) if all(isinstance(own, dict) for own in rows) else {}
    return {f"{name}.{key}": column for key, column in inner.items()}


def as_coded(column: Column) -> Coded:
    return column if isinstance(column, Coded) else Coded.each(column.tolist())


def as_values(column: Column) -> NDArray[Any]:
    """An array with a row for each row of the column."""
    return column.as_array() if isinstance(column, Coded) else column


def is_given(column: Column) -> Flags:
    """Which rows have a value other than null."""
    if not isinstance(column, Coded):
        return np.ones(len(column), bool)
    if column.types().isdisjoint([NoneType, UnsetType]):
        return np.ones(len(column.codes), bool)
    return column.where(lambda value: value is not None and value is not UNSET)


def choose(condition: Flags, first: Coded, second: Coded) -> Coded:
    """The first column's value where the condition holds, and the second's elsewhere."""
    if condition.all() or not condition.any():
        return first if condition.all() else second
    return Coded.each(np.where(condition, first.as_array(), second.as_array()).tolist())


def take_rows(column: Column, rows: Indices) -> Column:
    """The column of these rows, which ascend."""
    return (
        Coded.each(column.as_array()[rows].tolist()) if isinstance(column, Coded) else column[rows]
    )


def without_rows(column: Column, rows: Flags) -> Coded:
    """The column with these rows' values left out."""
    values = as_coded(column).as_array()
    values[rows] = UNSET
    return Coded.each(values.tolist())
