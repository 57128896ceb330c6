"""JSON Lines, the native format: one record on each line."""

from collections.abc import Iterator

from obbtool.boxes.kinds import KINDS
from obbtool.detections import Detections
from obbtool.files.json import first_object
from obbtool.files.json_lines import decode_lines, encode_lines, has_several_lines, is_in_lines
from obbtool.files.source import InputFile
from obbtool.files.uniform import objects_in_lines
from obbtool.formats.base import ReadOptions, record_format
from obbtool.formats.shared import records, to_records
from obbtool.formats.shared.json_values import from_json, from_objects, numeric_fields
from obbtool.names import Origins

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
    return encode_lines(to_records.as_structs(detections))


FORMAT = record_format(recognises=recognises, read=read, encode=encode, holds_records=True)
