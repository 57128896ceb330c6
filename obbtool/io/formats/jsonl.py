"""JSON Lines, the native format, with one record on each line.

The functions that interpret JSON values, as records or as rows of numbers, serve JSON arrays too.
"""

from collections.abc import Callable, Collection, Iterator
from functools import partial
from typing import Any

import numpy as np

from obbtool.core.boxes import KINDS
from obbtool.core.detections import RESERVED_KEYS, Detections
from obbtool.core.errors import ObbError, plural, quote, warn
from obbtool.core.names import Name, Origins
from obbtool.io.files.columns import Coded, Columns, columns_of
from obbtool.io.files.json import (
    decode_lines,
    encode_lines,
    first_object,
    has_several_lines,
    is_in_lines,
)
from obbtool.io.files.scanning import Objects, objects_in_lines
from obbtool.io.files.source import InputFile
from obbtool.io.formats.base import record_format
from obbtool.io.options import ReadOptions
from obbtool.io.tables import export, fields, records
from obbtool.io.tables.field_names import Fields, absent_fields
from obbtool.io.tables.keys import FACT_KEYS, IGNORED_FIELDS_KEY

_GEOJSON_KEYS = {"features", "geometry", "coordinates"}


def recognises(file: InputFile) -> bool:
    """Whether each line is a record. Another tool's whole document may be on one line too."""
    if not is_in_lines(file):
        return False
    keys = first_object(file).keys() if file.head.startswith(b"{") else KINDS
    return (
        not set(keys).isdisjoint(KINDS)
        or set(keys) <= records.IMAGE_ONLY_KEYS
        or (has_several_lines(file) and not ("type" in keys and _GEOJSON_KEYS & set(keys)))
    )


def read(file: InputFile, options: ReadOptions) -> Iterator[Detections]:
    first, image = None, file.image if options.files_are_images else None
    name = file.image if file.has_other_inputs else image
    for chunk in file.chunks():
        if not (first_line := decode_lines(chunk.lines(limit=1))):
            continue
        first = first_line[0] if first is None else first
        found = None
        if isinstance(first, dict):
            scan = partial(objects_in_lines, chunk.text, chunk.length)
            found = scan_records(scan, first_line[0], options)
        if found:
            origins = Origins.numbered(chunk.place, found.rows, chunk.first)
            yield from_objects(found.columns, origins, options, name)
        else:
            lines = chunk.lines()
            default_image = image if isinstance(first, list) else name
            yield from_json(decode_lines(lines), first, lines.origins, options, default_image)


def encode(detections: Detections) -> Iterator[bytes]:
    return encode_lines(export.as_structs(detections))


def scan_records(
    scan: Callable[[Collection[str]], Objects | None], first: Any, options: ReadOptions
) -> Objects | None:
    """Call `scan` with the fields that hold only numbers, as far as the `first` record shows."""

    def numeric_fields(names: Collection[str]) -> tuple[str, ...]:
        return () if IGNORED_FIELDS_KEY in names else Fields.among(names, options).numeric

    keys = first.keys() if isinstance(first, dict) else {}.keys()
    numeric = numeric_fields(keys)
    if (found := scan([*numeric, *(KINDS.keys() - keys)])) and found.columns.keys() != keys:
        # A later record's keys may turn a field into an extra, which must keep its values exactly.
        for key in set(numeric).difference(numeric_fields(found.columns)):
            if not isinstance(found.columns[key], Coded):
                found.columns[key] = found.as_written(key)
    return found


def from_objects(
    columns: Columns, origins: Origins, options: ReadOptions, image: Name = None
) -> Detections:
    """Build a table from the columns of records, or of another tool's objects.

    `image` names the image of an object that lists all of an image's boxes but not its name.
    """
    if isinstance(ignored := columns.get(IGNORED_FIELDS_KEY), Coded):
        lists = (value for value in ignored.values if isinstance(value, list))
        names = (name for names in lists for name in names if isinstance(name, str))
        options = options.with_ignored_fields(names)
    options = _drop_absent_fields(columns, options)
    return fields.from_named_columns(
        Fields.among(columns, options), columns, origins, options, image
    )


def _drop_absent_fields(columns: Columns, options: ReadOptions) -> ReadOptions:
    """Drop the entries of `fields` that obbtool's records lack and do not need.

    The option applies to all inputs, and may be meant for a CSV among them. If the records have
    any extra key, the entry may be a misspelling of that key, so it stays and is refused later.
    """
    absent = {key: name for key, name in absent_fields(columns, options).items() if key in columns}
    if not absent or not columns.keys() <= {*RESERVED_KEYS, *FACT_KEYS, "difficult"}:
        return options
    for key, name in absent.items():
        warn(
            f"these records have no field {quote(name)}, so the field {quote(key)} is read instead."
        )
    return options.replace(
        fields=tuple(pair for pair in options.fields or () if pair[0] not in absent)
    )


def from_json(
    values: list[Any], first: Any, origins: Origins, options: ReadOptions, image: Name = None
) -> Detections:
    """Build a table from JSON values: all objects or all rows, like the `first` of their file."""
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
        column, first = column.map_values(records.flatten_points), records.flatten_points(first)
        options = bare.options_for_corners(options, len(first))
    wanted = "a list of numbers, like the first"
    rows = records.typed_column(column, list[float], "a row", wanted, origins).values
    if (has_other_width := np.array([len(numbers) != len(first) for numbers in rows])).any():
        row = int(has_other_width.argmax())
        raise ObbError(
            f"{origins.locate(row)}: this row has {plural(len(rows[row]), 'column')}, but the "
            f"first has {len(first)}. Give every row the same columns."
        )
    return bare.from_rows(records.stack_rows(rows), origins, options, image)


FORMAT = record_format(recognises=recognises, read=read, encode=encode, holds_records=True)
