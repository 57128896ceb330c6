"""What the values of a JSON file are: records, another tool's table, or bare rows."""

from typing import Any

from obbtool.boxes.kinds import BOX3D, KINDS
from obbtool.detections import Detections
from obbtool.errors import ObbError, counted
from obbtool.formats.base import ReadOptions
from obbtool.formats.shared import records
from obbtool.formats.shared.columns import ROLES
from obbtool.names import Origins


def from_json(
    values: list[Any], first: Any, origins: Origins, options: ReadOptions, stem: str | None
) -> Detections:
    """All the values must be like the `first` of their file, which is named `stem`."""
    if isinstance(first, list):
        return _from_rows(values, first, origins, options, stem)
    if set(map(type, values)) != {dict}:
        wanted = 'an object such as {"rbox": [...], "score": 0.9}'
        records.typed_column(values, dict, "a record", wanted, origins)
    is_a_choice = BOX3D.name in first and len(first.keys() & KINDS) > 1
    if is_a_choice or (first.keys().isdisjoint(KINDS) and first.keys() - records.DECLARING_KEYS):
        from obbtool.formats.shared.fields import as_records

        values = as_records(values, options, origins.locate(0))
    elif roles := {name: role for role, name in options.fields or () if role in ROLES}:
        for record in values:
            record.update({roles[name]: record.pop(name) for name in roles if name in record})
    return records.from_records(values, origins)


def _from_rows(
    values: list[Any], first: list[Any], origins: Origins, options: ReadOptions, stem: str | None
) -> Detections:
    from obbtool.formats.shared import bare

    if first and isinstance(first[0], list):
        values, first = records.flat_corners(values), records.flat_corners([first])[0]
        options = bare.as_corners(options, len(first))
    wanted = "a list of numbers, like the first"
    rows = records.typed_column(values, list[float], "a row", wanted, origins)
    for row, numbers in enumerate(rows):
        if len(numbers) != len(first):
            raise ObbError(
                f"{origins.locate(row)}: this row has {counted(len(numbers), 'column')}, but the "
                f"first has {len(first)}. Give every row the same columns."
            )
    image = stem if options.files_are_images else None
    return bare.from_rows(records.stacked(rows), origins, options, image)
