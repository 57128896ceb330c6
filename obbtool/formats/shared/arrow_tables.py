"""Rows as Arrow tables and back, for Parquet and the GIS formats."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import msgspec

_AS_JSON = {b"obbtool": b"json"}
"""Marks a column of JSON text, for values that share no one plain type."""


def rows_in(arrow: Any, schema: Any, batches: Iterable[Any]) -> Iterator[dict[str, Any]]:
    """Each row as plain values, without its empty ones."""
    encoded = {field.name for field in schema if field.metadata == _AS_JSON}
    # Timestamps become strings, since Python's datetime cannot hold all of Arrow's.
    plain = arrow.schema(
        f.with_type(arrow.string()) if arrow.types.is_timestamp(f.type) else f for f in schema
    )
    for batch in batches:
        for row in arrow.Table.from_batches([batch]).cast(plain).to_pylist():
            yield {
                name: msgspec.json.decode(value) if name in encoded else value
                for name, value in msgspec.to_builtins(row, enc_hook=str).items()
                if not (value is None or (isinstance(value, float) and math.isnan(value)))
            }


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


def _is_plain(column: list[Any]) -> bool:
    kinds = set(map(type, column)) - {type(None)}
    if kinds == {int}:
        return all(abs(value or 0) < 2**63 for value in column)
    return len(kinds) <= 1 and kinds <= {str, float, bool}
