"""Parquet, with the columns of CSV. It needs the `parquet` extra."""

from collections.abc import Iterator
from importlib import import_module
from typing import Any

import msgspec

from obbtool.detections import Detections
from obbtool.errors import ObbError
from obbtool.files.source import InputFile
from obbtool.formats.base import Format, ReadOptions
from obbtool.formats.shared.arrow_tables import rows_in, table_of
from obbtool.formats.shared.builder import TableBuilder
from obbtool.formats.shared.fields import Fields, as_rows
from obbtool.image_table import IMAGE_KEYS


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
        for number, row in enumerate(rows_in(arrow, schema, source.iter_batches(8192)), 1):
            shapes.add(number, *fields.split(row))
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

    stream = arrow.BufferOutputStream()
    parquet.write_table(table_of(arrow, columns), stream)
    yield stream.getvalue().to_pybytes()


FORMAT = Format(
    recognises=lambda file: file.data.endswith(b"PAR1"),
    read=read,
    encode=encode,
    holds_extras=True,
    image_keys=IMAGE_KEYS,
    holds_angles=True,
    holds_3d=True,
)
