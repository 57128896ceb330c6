"""Convert columns to Arrow tables and back, for Parquet and the GIS formats.

Each function takes the pyarrow module as `arrow`, since it is an optional library.
"""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any

import msgspec
import numpy as np
from msgspec import UNSET

from obbtool.core.arrays import Indices
from obbtool.io.files.columns import Coded, Column, Columns

_AS_JSON = {b"obbtool": b"json"}
"""Marks a column of JSON text, for values that are nested or of mixed types."""


def from_arrow(arrow: Any, table: Any, numeric: Collection[str] = ()) -> Columns:
    """Convert an Arrow table or batch to columns, with UNSET for null and NaN.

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
        distinct, codes = _dictionary_encode(arrow, array)
        columns[field.name] = Coded(_to_python(arrow, field, distinct), codes)
    return columns


def _dictionary_encode(arrow: Any, array: Any) -> tuple[Any, Indices]:
    """The distinct values in the order first seen, and the index of each row's value."""
    if arrow.types.is_dictionary(array.type):
        used, codes = _dictionary_encode(arrow, array.indices)
        return array.dictionary.take(used), codes
    try:
        coded = array.dictionary_encode(null_encoding="encode")
    except arrow.ArrowNotImplementedError:
        return array, np.arange(len(array))
    return coded.dictionary, coded.indices.to_numpy().astype(np.int64)


def _to_python(arrow: Any, field: Any, array: Any) -> list[Any]:
    # Timestamps become strings, since Python's datetime cannot hold all of Arrow's.
    array = array.cast(arrow.string()) if arrow.types.is_timestamp(array.type) else array
    values = msgspec.to_builtins(array.to_pylist(), enc_hook=str)
    decode = msgspec.json.decode if field.metadata == _AS_JSON else lambda value: value
    return [UNSET if value is None or value != value else decode(value) for value in values]


def as_json(value: Any) -> str:
    return msgspec.json.encode(value).decode()


def to_arrow(
    arrow: Any, columns: Mapping[str, list[Any]], as_text: Callable[[Any], str] = as_json
) -> Any:
    """Build an Arrow table. A column of nested or mixed values is converted with `as_text`."""
    fields, arrays = [], []
    for name, column in columns.items():
        is_simple = name == "poly" or _has_one_simple_type(column)
        arrays.append(
            arrow.array(column if is_simple else [v if v is None else as_text(v) for v in column])
        )
        is_json = not is_simple and as_text is as_json
        fields.append(arrow.field(name, arrays[-1].type, metadata=_AS_JSON if is_json else None))
    return arrow.table(arrays, arrow.schema(fields))


def infer_schema(arrow: Any, names: Sequence[str], batches: Iterable[Mapping[str, Column]]) -> Any:
    """The Arrow schema that holds all the batches, from one example of each type of value."""
    examples: dict[str, dict[object, Any]] = {name: {} for name in names}
    for columns in batches:
        for name, column in columns.items():
            values = column.values if isinstance(column, Coded) else [0.0]
            examples[name] |= {
                (type(value), type(value) is int and abs(value) >= 2**63): value for value in values
            }
    tables = (to_arrow(arrow, {name: list(found.values())}) for name, found in examples.items())
    return arrow.schema(table.schema.field(0) for table in tables)


def table_with_schema(arrow: Any, schema: Any, columns: Mapping[str, Column]) -> Any:
    """Build an Arrow table from one of the batches that the schema was inferred from."""

    def to_array(field: Any, column: Column) -> Any:
        if not isinstance(column, Coded):
            return arrow.array(column, from_pandas=True)  # NaN becomes null.
        if field.metadata == _AS_JSON:
            column = column.map_values(lambda value: value if value is None else as_json(value))
        return arrow.array(column.values, field.type).take(column.codes)

    return arrow.table([to_array(field, columns[field.name]) for field in schema], schema)


def _has_one_simple_type(column: list[Any]) -> bool:
    kinds = set(map(type, column)) - {type(None)}
    if kinds == {int}:
        return all(abs(value or 0) < 2**63 for value in column)
    return len(kinds) <= 1 and kinds <= {str, float, bool}
