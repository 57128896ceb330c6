"""Parquet, with the columns of CSV. It needs the `parquet` extra."""

import math
from collections.abc import Iterator
from importlib import import_module
from typing import Any

import msgspec

from obbtool.detections import Detections
from obbtool.errors import ObbError
from obbtool.files.source import InputFile
from obbtool.formats.base import Format, ReadOptions
from obbtool.formats.shared.builder import TableBuilder
from obbtool.formats.shared.fields import Fields, as_rows
from obbtool.image_table import IMAGE_KEYS

_AS_JSON = {b"obbtool": b"json"}
"""Marks a column of JSON text, for values that share no one plain type."""


def _arrow() -> tuple[Any, Any]:
    try:
        return import_module("pyarrow"), import_module("pyarrow.parquet")
    except ModuleNotFoundError:
        raise ObbError(
            "Parquet needs pyarrow. Run `pip install '.[parquet]'` in obbtool's clone."
        ) from None


def read(file: InputFile, options: ReadOptions) -> Iterator[Detections]:
    (arrow, parquet), data, shapes = _arrow(), file.data, TableBuilder(file, "row")
    try:
        source = parquet.ParquetFile(arrow.BufferReader(data))
        schema = source.schema_arrow
        fields = Fields.among(schema.names, options)
        fields.check(schema.names, file.name, options, needs_box=True)
        encoded = {field.name for field in schema if field.metadata == _AS_JSON}
        # Timestamps become strings, since Python's datetime cannot hold all of Arrow's.
        plain = arrow.schema(
            f.with_type(arrow.string()) if arrow.types.is_timestamp(f.type) else f for f in schema
        )
        tables = (
            arrow.Table.from_batches([batch]).cast(plain) for batch in source.iter_batches(8192)
        )
        rows = (row for table in tables for row in table.to_pylist())
        for number, row in enumerate(rows, 1):
            given = {
                name: msgspec.json.decode(value) if name in encoded else value
                for name, value in msgspec.to_builtins(row, enc_hook=str).items()
                if not (value is None or (isinstance(value, float) and math.isnan(value)))
            }
            shapes.add(number, *fields.split(given))
    except (arrow.ArrowException, OSError, UnicodeError, msgspec.DecodeError):
        raise ObbError(
            f"{file.name}: this is not Parquet, or it is damaged or truncated. Write it again."
        ) from None
    yield shapes.table()


def encode(detections: Detections) -> Iterator[bytes]:
    (arrow, parquet), (names, batches) = _arrow(), as_rows(detections)
    columns: dict[str, list[Any]] = {name: [] for name in names}
    for rows in batches:
        for name, column in columns.items():
            column += [row.get(name) for row in rows]

    fields, arrays = [], []
    for name, column in columns.items():
        is_plain = name == "poly" or _is_plain(column)
        values = column if is_plain else [v if v is None else _json(v) for v in column]
        arrays.append(arrow.array(values))
        fields.append(arrow.field(name, arrays[-1].type, metadata=None if is_plain else _AS_JSON))
    stream = arrow.BufferOutputStream()
    parquet.write_table(arrow.table(arrays, arrow.schema(fields)), stream)
    yield stream.getvalue().to_pybytes()


def _is_plain(column: list[Any]) -> bool:
    kinds = set(map(type, column)) - {type(None)}
    if kinds == {int}:
        return all(abs(value or 0) < 2**63 for value in column)
    return len(kinds) <= 1 and kinds <= {str, float, bool}


def _json(value: Any) -> str:
    return msgspec.json.encode(value).decode()


FORMAT = Format(
    recognises=lambda file: file.data.endswith(b"PAR1"),
    read=read,
    encode=encode,
    holds_extras=True,
    image_keys=IMAGE_KEYS,
    holds_angles=True,
    holds_3d=True,
)
