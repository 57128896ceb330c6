"""Rows as Arrow tables and back, for Parquet and the GIS formats."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any

import msgspec
import numpy as np
from msgspec import UNSET

from obbtool.core.arrays import Indices
from obbtool.io.files.columns import Coded, Column, Columns

_AS_JSON = {b"obbtool": b"json"}
"""Marks a column of JSON text, for values that share no one plain type."""


def columns_in(arrow: Any, table: Any, numeric: Collection[str] = ()) -> Columns:
    """A table or a batch as columns, with UNSET for what is empty.

    The `numeric` fields come as arrays, if they hold a number in every row.
    """
    columns: Columns = {}
    for field, given in zip(table.schema, table.columns, strict=True):
        array = given.combine_chunks() if isinstance(given, arrow.ChunkedArray) else given
        is_number = arrow.types.is_floating(field.type) or arrow.types.is_integer(field.type)
        if field.name in numeric and is_number and not array.null_count:
            numbers = array.to_numpy().astype(np.float64, copy=False)
            if not np.isnan(numbers).any():
                columns[field.name] = numbers
                continue
        distinct, codes = _distinct(arrow, array)
        columns[field.name] = Coded(_plain_values(arrow, field, distinct), codes)
    return columns


def _distinct(arrow: Any, array: Any) -> tuple[Any, Indices]:
    """The values in the order first seen, and each row's place among them."""
    if arrow.types.is_dictionary(array.type):
        used, codes = _distinct(arrow, array.indices)
        return array.dictionary.take(used), codes
    try:
        coded = array.dictionary_encode(null_encoding="encode")
    except arrow.ArrowNotImplementedError:
        return array, np.arange(len(array))
    return coded.dictionary, coded.indices.to_numpy().astype(np.int64)


def _plain_values(arrow: Any, field: Any, array: Any) -> list[Any]:
    # Timestamps become strings, since Python's datetime cannot hold all of Arrow's.
    array = array.cast(arrow.string()) if arrow.types.is_timestamp(array.type) else array
    values = msgspec.to_builtins(array.to_pylist(), enc_hook=str)
    decode = msgspec.json.decode if field.metadata == _AS_JSON else lambda value: value
    return [UNSET if value is None or value != value else decode(value) for value in values]


def as_json(value: Any) -> str:
    return msgspec.json.encode(value).decode()


def table_of(
    arrow: Any, columns: Mapping[str, list[Any]], as_text: Callable[[Any], str] = as_json
) -> Any:
    """A column whose values share no one plain type holds them `as_text`."""
    fields, arrays = [], []
    for name, column in columns.items():
        is_plain = name == "poly" or _is_plain(column)
        arrays.append(
            arrow.array(column if is_plain else [v if v is None else as_text(v) for v in column])
        )
        is_json = not is_plain and as_text is as_json
        fields.append(arrow.field(name, arrays[-1].type, metadata=_AS_JSON if is_json else None))
    return arrow.table(arrays, arrow.schema(fields))


def schema_of(arrow: Any, names: Sequence[str], batches: Iterable[Mapping[str, Column]]) -> Any:
    """The types that `table_of` would choose for all the batches together."""
    examples: dict[str, dict[object, Any]] = {name: {} for name in names}
    for columns in batches:
        for name, column in columns.items():
            values = column.values if isinstance(column, Coded) else [0.0]
            examples[name] |= {
                (type(own), type(own) is int and abs(own) >= 2**63): own for own in values
            }
    tables = (table_of(arrow, {name: list(own.values())}) for name, own in examples.items())
    return arrow.schema(table.schema.field(0) for table in tables)


def table_in(arrow: Any, schema: Any, columns: Mapping[str, Column]) -> Any:
    def array(field: Any, column: Column) -> Any:
        if not isinstance(column, Coded):
            return arrow.array(column, from_pandas=True)  # NaN becomes null.
        if field.metadata == _AS_JSON:
            column = column.mapped(lambda own: own if own is None else as_json(own))
        return arrow.array(column.values, field.type).take(column.codes)

    return arrow.table([array(field, columns[field.name]) for field in schema], schema)


def _is_plain(column: list[Any]) -> bool:
    kinds = set(map(type, column)) - {type(None)}
    if kinds == {int}:
        return all(abs(value or 0) < 2**63 for value in column)
    return len(kinds) <= 1 and kinds <= {str, float, bool}
