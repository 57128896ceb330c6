"""JSON Lines, the native format: one record on each line."""

from collections.abc import Iterator

from obbtool.core.boxes import KINDS
from obbtool.core.detections import Detections
from obbtool.core.names import Origins
from obbtool.io.files.json import first_object
from obbtool.io.files.json_lines import decode_lines, encode_lines, has_several_lines, is_in_lines
from obbtool.io.files.source import InputFile
from obbtool.io.files.uniform import objects_in_lines
from obbtool.io.formats.base import ReadOptions, record_format
from obbtool.io.formats.json_values import from_json, from_objects, numeric_fields
from obbtool.io.tables import export, records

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
