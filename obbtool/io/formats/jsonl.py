"""JSON Lines, the native format: one record on each line."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from obbtool.core.boxes import KINDS
from obbtool.core.detections import OWN_KEYS, Detections
from obbtool.core.errors import ObbError, counted, quoted, warn
from obbtool.core.names import Name, Origins
from obbtool.io.files.columns import Coded, Columns, columns_of
from obbtool.io.files.json import (
    decode_lines,
    encode_lines,
    first_object,
    has_several_lines,
    is_in_lines,
)
from obbtool.io.files.source import InputFile
from obbtool.io.files.uniform import objects_in_lines
from obbtool.io.formats.base import record_format
from obbtool.io.options import ReadOptions
from obbtool.io.tables import export, fields, records
from obbtool.io.tables.field_names import Fields, absent_fields
from obbtool.io.tables.keys import FACT_KEYS, IGNORED_KEY

# JOINED from io.formats.json_values: What the values of a JSON file are: objects with named
# fields, or bare rows.


def numeric_fields(first: Any, options: ReadOptions) -> tuple[str, ...]:
    """The fields to scan as numbers, if all objects are like the first."""
    is_plain = isinstance(first, dict) and IGNORED_KEY not in first
    return Fields.among(first, options).numeric if is_plain else ()


def from_objects(
    columns: Columns, origins: Origins, options: ReadOptions, image: Name = None
) -> Detections:
    """Records, or another tool's objects. `image` is for those with an image's boxes."""
    if isinstance(ignored := columns.get(IGNORED_KEY), Coded):
        lists = (own for own in ignored.values if isinstance(own, list))
        options = options.ignoring(n for names in lists for n in names if isinstance(n, str))
    options = _for_these_records(columns, options)
    return fields.table_of(Fields.among(columns, options), columns, origins, options, image)


def _for_these_records(columns: Columns, options: ReadOptions) -> ReadOptions:
    """One option may describe a table and records together, and only the table has its field.

    If the records have any key of the user's, the name may be that one misspelt, and is refused.
    """
    absent = {key: name for key, name in absent_fields(columns, options).items() if key in columns}
    if not absent or not columns.keys() <= {*OWN_KEYS, *FACT_KEYS, "difficult"}:
        return options
    for key, name in absent.items():
        warn(f"these records have no field {quoted(name)}, so their own {quoted(key)} is read.")
    return options.replace(
        fields=tuple(pair for pair in options.fields or () if pair[0] not in absent)
    )


def from_json(
    values: list[Any], first: Any, origins: Origins, options: ReadOptions, image: Name = None
) -> Detections:
    """All the values must be like the `first` of their file. `image` is that of all its boxes."""
    if isinstance(first, list):
        return _from_rows(values, first, origins, options, image)
    if set(map(type, values)) != {dict}:
        wanted = 'an object such as {"rbox": [...], "score": 0.9}'
        records.typed_column(Coded.each(values), dict, "a record", wanted, origins)
    return from_objects(columns_of(values), origins, options, image)


def _from_rows(
    values: list[Any], first: list[Any], origins: Origins, options: ReadOptions, image: Name
) -> Detections:
    from obbtool.io.tables import bare

    column = Coded.each(values)
    if first and isinstance(first[0], list):
        column, first = column.mapped(records.flat_corners), records.flat_corners(first)
        options = bare.as_corners(options, len(first))
    wanted = "a list of numbers, like the first"
    rows = records.typed_column(column, list[float], "a row", wanted, origins).values
    if (is_other := np.array([len(numbers) != len(first) for numbers in rows])).any():
        row = int(is_other.argmax())
        raise ObbError(
            f"{origins.locate(row)}: this row has {counted(len(rows[row]), 'column')}, but the "
            f"first has {len(first)}. Give every row the same columns."
        )
    return bare.from_rows(records.stacked(rows), origins, options, image)


# JOINED from io.formats.jsonl: JSON Lines, the native format: one record on each line.


_GEOJSON_KEYS = {"features", "geometry", "coordinates"}


def recognises(file: InputFile) -> bool:
    """Another tool's document may be one line too, so the first record must look like one."""
    if not is_in_lines(file):
        return False
    keys = first_object(file).keys() if file.head.startswith(b"{") else KINDS
    return (
        not set(keys).isdisjoint(KINDS)
        or set(keys) <= records.DECLARING_KEYS
        or (has_several_lines(file) and not ("type" in keys and _GEOJSON_KEYS & set(keys)))
    )


def read(file: InputFile, options: ReadOptions) -> Iterator[Detections]:
    first, image = None, file.image if options.files_are_images else None
    name = file.image if options.has_other_inputs else image
    for chunk in file.chunks():
        if not (opening := decode_lines(chunk.lines(most=1))):
            continue
        first = opening[0] if first is None else first
        found = None
        if isinstance(first, dict):
            numbers = numeric_fields(opening[0], options)
            found = objects_in_lines(chunk.text, chunk.length, numbers)
        if found:
            origins = Origins.counting(chunk.place, found.rows, chunk.first)
            yield from_objects(found.columns, origins, options, name)
        else:
            lines = chunk.lines()
            own = image if isinstance(first, list) else name
            yield from_json(decode_lines(lines), first, lines.origins, options, own)


def encode(detections: Detections) -> Iterator[bytes]:
    return encode_lines(export.as_structs(detections))


FORMAT = record_format(recognises=recognises, read=read, encode=encode, holds_records=True)
