"""JSON Lines, the native format: one record on each line."""

from collections.abc import Iterator

from obbtool.boxes.kinds import KINDS
from obbtool.detections import Detections
from obbtool.files.json import first_object
from obbtool.files.json_lines import decode_lines, encode_lines, has_several_lines, is_in_lines
from obbtool.files.source import InputFile
from obbtool.files.uniform import objects_in_lines
from obbtool.formats.base import Format, ReadOptions
from obbtool.formats.shared import records, uniform_records
from obbtool.formats.shared.json_values import from_json
from obbtool.image_table import IMAGE_KEYS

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
    first = None
    for chunk in file.chunks():
        if not (opening := decode_lines(chunk.lines(most=1))):
            continue
        first = opening[0] if first is None else first
        is_plain = isinstance(first, dict) and not options.fields
        found = (
            objects_in_lines(chunk.text, chunk.length, uniform_records.NUMBERS)
            if is_plain
            else None
        )
        if part := uniform_records.decode(found, chunk.place, chunk.first):
            yield part
        else:
            lines = chunk.lines()
            yield from_json(decode_lines(lines), first, lines.origins, options, file.stem)


def encode(detections: Detections) -> Iterator[bytes]:
    return encode_lines(uniform_records.to_records(detections))


FORMAT = Format(
    recognises=recognises,
    read=read,
    holds_extras=True,
    image_keys=IMAGE_KEYS,
    holds_angles=True,
    holds_3d=True,
    encode=encode,
)
