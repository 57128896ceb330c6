"""Parquet, with the columns of CSV. It needs the `parquet` extra."""

import io
from collections.abc import Iterator
from typing import Any

import msgspec

from obbtool.core.detections import Detections
from obbtool.core.errors import ObbError
from obbtool.core.names import Origins
from obbtool.core.optional import require
from obbtool.io.files.source import InputFile
from obbtool.io.formats.base import record_format
from obbtool.io.options import ReadOptions
from obbtool.io.tables.arrow import from_arrow, infer_schema, table_with_schema
from obbtool.io.tables.export import as_columns
from obbtool.io.tables.field_names import Fields
from obbtool.io.tables.fields import from_named_columns

_BATCH_ROWS = 1 << 17


def _import_pyarrow() -> tuple[Any, Any]:
    return require("pyarrow", "Parquet"), require("pyarrow.parquet", "Parquet")


def read(file: InputFile, options: ReadOptions) -> Iterator[Detections]:
    (arrow, parquet), done = _import_pyarrow(), 0
    try:
        with file.seekable() as stream:
            schema = parquet.ParquetFile(stream).schema_arrow
            fields = Fields.among(schema.names, options).with_one_field_per_role()
            fields.check(schema.names, file.name, options, needs_box=True)
            texts = [
                field.name
                for field in schema
                if [field.name] in fields.roles.values() and arrow.types.is_string(field.type)
            ]
            source = parquet.ParquetFile(
                stream, read_dictionary=texts, pre_buffer=False, buffer_size=1 << 20
            )
            for batch in source.iter_batches(_BATCH_ROWS):
                origins = Origins.numbered(f"{file.name}, row", len(batch), done + 1)
                yield from_named_columns(
                    fields, from_arrow(arrow, batch, fields.numeric), origins, options
                )
                done += len(batch)
                file.stage.done += file.size() * len(batch) / source.metadata.num_rows
    except (arrow.ArrowException, OSError, UnicodeError, msgspec.DecodeError):
        raise ObbError(
            f"{file.name}: this is not Parquet, or it is damaged or truncated. Write it again."
        ) from None


def encode(detections: Detections) -> Iterator[bytes]:
    """Yield one row group at a time, so that the file is never all in memory."""
    (arrow, parquet), (names, batches) = _import_pyarrow(), as_columns(detections)
    schema = infer_schema(arrow, names, batches())
    buffer = _Buffer()
    coded = [field.name for field in schema if not arrow.types.is_floating(field.type)]
    with parquet.ParquetWriter(buffer, schema, use_dictionary=coded) as writer:
        for columns in batches():
            writer.write_table(table_with_schema(arrow, schema, columns))
            yield buffer.take()
    yield buffer.take()


class _Buffer(io.BytesIO):
    """A stream that is emptied after each row group. Arrow tracks the file position itself."""

    def take(self) -> bytes:
        data = self.getvalue()
        self.seek(0)
        self.truncate()
        return data


FORMAT = record_format(recognises=lambda file: file.tail(4) == b"PAR1", read=read, encode=encode)
