"""Columns of image names, class names and source locations, stored as codes into a table."""

import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain, compress, count
from operator import is_
from typing import Any, Self, overload

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from obbtool.core.arguments import check_one_per_box
from obbtool.core.arrays import Indices, Mask, Rows, is_tensor, to_numpy
from obbtool.core.errors import ObbError, RowLocator, quote
from obbtool.core.values import FrozenStruct

Name = str | int | None
"""The name of an image or a class. It is None for a box that has none."""
DEFAULT_NAME = "object"
"""The name used for the only image or class, if no box has one."""

_FEW_NAMES = 500
_CHUNK_SIZE = 1 << 18
"""Long columns are encoded in chunks, because Python handles Ctrl-C only between calls."""


class Names(FrozenStruct, frozen=True, eq=False):
    """A categorical column: row i is named `table[codes[i]]`. The table may hold unused names.

    >>> names = Names.from_values(["ship", "plane", "ship"])
    >>> names.table, names.codes.tolist()
    (('ship', 'plane'), [0, 1, 0])
    >>> names == "ship"
    array([ True, False,  True])
    """

    codes: Indices
    table: tuple[Name, ...]

    @classmethod
    def from_values(cls, values: Sequence[Name]) -> Self:
        """Encode the values. The table lists them in order of first appearance."""
        index: dict[Name, int] = defaultdict(count().__next__)
        codes, coded = np.empty(len(values), np.int64), map(index.__getitem__, values)
        for start in range(0, len(codes), _CHUNK_SIZE):
            chunk = codes[start : start + _CHUNK_SIZE]
            chunk[:] = np.fromiter(coded, np.int64, len(chunk))
        return cls(codes, tuple(index))

    @classmethod
    def repeated(cls, name: Name, count: int) -> Self:
        """Give all rows one name. Unless it is None, it is in the table even with no rows."""
        return cls(np.zeros(count, np.int64), (name,) if count or name is not None else ())

    @classmethod
    def concatenate(cls, columns: Sequence[Self]) -> Self:
        if all(column.table == columns[0].table for column in columns):
            if len(columns[0].table) == 1:  # np.zeros uses no memory until it is written to.
                return cls(np.zeros(sum(map(len, columns)), np.int64), columns[0].table)
            return cls(np.concatenate([column.codes for column in columns]), columns[0].table)
        merged = cls.from_values(list(chain.from_iterable(column.table for column in columns)))
        codes, row, offset = np.empty(sum(map(len, columns)), np.int64), 0, 0
        for column in columns:
            old_codes = column.codes if len(column.table) != 1 else 0
            end = row + len(column.codes)
            codes[row:end] = merged.codes[offset:][old_codes]
            row, offset = end, offset + len(column.table)
        return cls(codes, merged.table)

    def __len__(self) -> int:
        return len(self.codes)

    @overload
    def __getitem__(self, rows: int) -> Name: ...
    @overload
    def __getitem__(self, rows: Rows) -> Self: ...
    def __getitem__(self, rows: Rows | int) -> Self | Name:
        codes = self.codes[rows]
        return type(self)(codes, self.table) if codes.ndim else self.table[int(codes)]

    def __iter__(self) -> Iterator[Name]:
        return iter(self.tolist())

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        return np.array(self.table, dtype or object)[self.codes]

    def __eq__(self, other: object) -> Mask:  # type: ignore[override]
        """Compare row by row, as arrays do."""
        return np.asarray(np.asarray(self) == np.asarray(other, object))

    def __ne__(self, other: object) -> Mask:  # type: ignore[override]
        return ~(self == other)

    def tolist(self) -> list[Name]:
        """Return each row's name."""
        return list(map(self.table.__getitem__, self.codes.tolist()))

    def used(self) -> list[Name]:
        """Return the names that at least one row has."""
        return list(compress(self.table, np.bincount(self.codes).tolist()))

    def has_names(self) -> bool:
        """Return whether any row has a name."""
        return any(name is not None for name in self.used())

    def first_row(self, name: Name) -> int:
        """Return the first row with this name, which must be in use."""
        return int(np.argmax(self.codes == self.table.index(name)))

    def rename(self, rename: Callable[[Name], Name]) -> Self:
        """Change each name. Names that become equal are merged."""
        if all(map(is_, table := tuple(map(rename, self.table)), self.table)):
            return self
        merged = self.from_values(table)
        return type(self)(merged.codes[self.codes], merged.table)

    def subdivide(self, groups: Indices) -> Indices:
        """Split groups by name: rows get equal codes where both group and name are equal."""
        return groups * len(self.table) + self.codes

    def as_text(self) -> Self:
        """Convert numbers to text, so that 17 and "17" become the same name."""
        if int not in map(type, self.table):
            return self
        return self.rename(as_text)

    def with_names_first(self, first: Iterable[Name]) -> Self:
        """Put these names at the start of the table. Each row keeps its name."""
        if (first := tuple(first)) == self.table[: len(first)]:
            return self
        merged = self.from_values(first + self.table)
        return type(self)(merged.codes[len(first) :][self.codes], merged.table)


def text_or_default(name: Name) -> str:
    """The name as text, or `DEFAULT_NAME` if there is none."""
    return DEFAULT_NAME if name is None else str(name)


def as_text(name: Name) -> str | None:
    return None if name is None else str(name)


def as_name(value: Any) -> Name:
    """Convert to text, a whole number (3.0 becomes 3) or None. Anything else is a TypeError."""
    if isinstance(value, np.generic) or (is_tensor(value) and not value.ndim):
        value = value.item()
    if isinstance(value, float) and value.is_integer():
        return int(value)
    if value is None or (isinstance(value, str | int) and not isinstance(value, bool)):
        return value
    raise TypeError(f"{quote(value)} is neither text nor a whole number")


def as_names(values: ArrayLike | None, count: int, argument: str) -> Names:
    """Convert an argument with a name for each of `count` boxes, or one name for all of them."""
    given = to_numpy(values) if is_tensor(values) else values
    if isinstance(given, np.ndarray) and given.dtype.kind in "iuf" and given.size > _FEW_NAMES:
        names = _encode_small_numbers(check_one_per_box(given, count, argument))
        if names is not None:
            return names
    try:
        array = np.asarray(given, object)
        if array.ndim == 0:
            return Names.repeated(as_name(array.item()), count)
        return Names.from_values(check_one_per_box(array, count, argument).tolist()).rename(as_name)
    except TypeError as error:
        raise ObbError(f"{argument}: {error}.") from None


def _encode_small_numbers(values: NDArray[Any]) -> Names | None:
    """`Names.from_values` without a loop, for whole numbers from 0 to their count. Else None."""
    if not 0 <= values.min() <= values.max() < len(values):
        return None
    if ((numbers := values.astype(np.int64, copy=False)) != values).any():
        return None
    first_rows = np.full(numbers.max() + 1, len(numbers))
    np.minimum.at(first_rows, numbers, np.arange(len(numbers)))
    table = numbers[np.sort(first_rows[first_rows < len(numbers)])]
    codes = np.empty_like(first_rows)
    codes[table] = np.arange(len(table))
    return Names(codes[numbers], tuple(table.tolist()))


class Origins(FrozenStruct, frozen=True, eq=False):
    """Where each box was read from: a place such as "dets.jsonl, line", and a number."""

    places: Names
    numbers: Indices

    @classmethod
    def from_numbers(cls, place: str, numbers: ArrayLike) -> Self:
        """Make origins for rows that have these numbers within one place."""
        numbers = np.asarray(numbers, np.int64)
        return cls(Names.repeated(place, len(numbers)), numbers)

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        numbers = np.concatenate([part.numbers for part in parts])
        return cls(Names.concatenate([part.places for part in parts]), numbers)

    @classmethod
    def numbered(cls, place: str, count: int, first: int = 1) -> Self:
        """Make origins for `count` rows that are numbered consecutively within one place."""
        return cls.from_numbers(place, np.arange(first, first + count))

    def __getitem__(self, rows: Rows) -> Self:
        return type(self)(self.places[rows], self.numbers[rows])

    def locator(self, rows: Indices) -> RowLocator:
        """Return a `locate` function for the subset that holds these rows."""
        return lambda row: self.locate(int(rows[row]))

    def locate(self, row: int) -> str:
        """Return a row's origin for a message, such as "dets.jsonl, line 7"."""
        return f"{self.places.table[self.places.codes[row]]} {self.numbers[row]}"


def as_name_list(values: Any, argument: str) -> list[Name]:
    """Convert an argument that is a single name, or any iterable of names, to a list."""
    is_single = isinstance(values, str) or not isinstance(values, Iterable)
    try:
        given = [values] if is_single else values
        return [os.fspath(v) if isinstance(v, os.PathLike) else as_name(v) for v in given]
    except TypeError as error:
        raise ObbError(f"{argument}: {error}.") from None
