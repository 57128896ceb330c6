"""Parquet, with the columns of CSV. It needs the `parquet` extra."""

import io
from collections.abc import Iterator
from importlib import import_module
from typing import Any

import msgspec

from obbtool.core.detections import Detections
from obbtool.core.errors import ObbError
from obbtool.core.names import Origins
from obbtool.io.files.source import InputFile
from obbtool.io.formats.base import record_format
from obbtool.io.options import ReadOptions
from obbtool.io.tables.arrow import columns_in, schema_of, table_in
from obbtool.io.tables.export import as_columns
from obbtool.io.tables.field_names import Fields
from obbtool.io.tables.fields import table_of

_BATCH_ROWS = 1 << 17


def _arrow() -> tuple[Any, Any]:
    try:
        return import_module("pyarrow"), import_module("pyarrow.parquet")
    except ModuleNotFoundError:
        raise ObbError(
            "Parquet needs pyarrow. Run `pip install '.[parquet]'` in obbtool's clone."
        ) from None


def read(file: InputFile, options: ReadOptions) -> Iterator[Detections]:
    (arrow, parquet), done = _arrow(), 0
    try:
        with file.seekable() as stream:
            schema = parquet.ParquetFile(stream).schema_arrow
            fields = Fields.among(schema.names, options).of_a_header()
            fields.check(schema.names, file.name, options, needs_box=True)
            texts = [
                own.name
                for own in schema
                if [own.name] in fields.roles.values() and arrow.types.is_string(own.type)
            ]
            source = parquet.ParquetFile(
                stream, read_dictionary=texts, pre_buffer=False, buffer_size=1 << 20
            )
            for batch in source.iter_batches(_BATCH_ROWS):
                origins = Origins.counting(f"{file.name}, row", len(batch), done + 1)
                yield table_of(fields, columns_in(arrow, batch, fields.numeric), origins, options)
                done += len(batch)
                file.stage.done += file.size() * len(batch) / source.metadata.num_rows
    except (arrow.ArrowException, OSError, UnicodeError, msgspec.DecodeError):
        raise ObbError(
            f"{file.name}: this is not Parquet, or it is damaged or truncated. Write it again."
        ) from None


def encode(detections: Detections) -> Iterator[bytes]:
    """A row group at a time, so that the file is never all in memory."""
    (arrow, parquet), (names, batches) = _arrow(), as_columns(detections)
    schema = schema_of(arrow, names, batches())
    spool = _Spool()
    coded = [own.name for own in schema if not arrow.types.is_floating(own.type)]
    with parquet.ParquetWriter(spool, schema, use_dictionary=coded) as writer:
        for columns in batches():
            writer.write_table(table_in(arrow, schema, columns))
            yield spool.taken()
    yield spool.taken()


class _Spool(io.BytesIO):
    """A stream whose bytes are passed on as they come. Arrow keeps its own count of them."""

    def taken(self) -> bytes:
        data = self.getvalue()
        self.seek(0)
        self.truncate()
        return data


FORMAT = record_format(recognises=lambda file: file.tail(4) == b"PAR1", read=read, encode=encode)
