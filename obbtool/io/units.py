"""Setting a table's unit, once, where its boxes come in."""

from dataclasses import replace

import numpy as np
from msgspec import UNSET

from obbtool.core.arrays import Indices
from obbtool.core.crs import systems_by_row
from obbtool.core.detections import Detections
from obbtool.core.errors import ObbError
from obbtool.core.images import CRS_KEY, ImageTable
from obbtool.core.units import (
    TOO_FAR_FOR_NORMALISED,
    Unit,
    common_unit,
    max_coordinates,
    proved_unit,
    unit_of_pixels,
)
from obbtool.io.formats.base import ReadOptions
from obbtool.io.images.sizes import in_pixels, known_sizes
from obbtool.io.tables.fact_keys import UNIT_KEY, stated_values


def with_declared_unit(table: Detections, unit: Unit) -> Detections:
    """Pixels, normalised or not, are on no map, whatever system a tool has put on them."""
    if unit is Unit.METRES:
        return replace(table, unit=unit)
    columns = {key: column for key, column in table.extra_columns.items() if key != CRS_KEY}
    known = table.image_table.replace(crs={}) if table.image_table.crs else table.image_table
    return replace(table, unit=unit, extra_columns=columns, image_table=known)


def with_default_unit(table: Detections, options: ReadOptions) -> Detections:
    is_open = options.default_unit and table.unit.is_in_doubt
    return replace(table, unit=Unit(str(options.default_unit))) if is_open else table


def with_unit(table: Detections, options: ReadOptions) -> Detections:
    """From the option; else from the records' key or the format; else from what the boxes prove.

    The reader has left the format's unit in the table, or UNSTATED if the format can hold any.
    """
    column = table.extra_columns.get(UNIT_KEY)
    if stated := stated_values(column, Unit):
        rest = {key: own for key, own in table.extra_columns.items() if key != UNIT_KEY}
        table = replace(table, extra_columns=rest)
    if options.unit:
        return with_declared_unit(table, Unit(options.unit))
    if column is None or not stated:
        return with_default_unit(replace(table, unit=_unit_without_a_key(table, options)), options)

    parts = {unit: np.flatnonzero(column == unit.value) for unit in stated}
    if len(others := np.flatnonzero(column == UNSET)):
        unit = _unit_without_a_key(table[others], options)
        parts[unit] = np.union1d(parts.get(unit, others), others)
    if Unit.NORMALISED not in parts or parts.keys() <= {Unit.NORMALISED, Unit.UNSTATED, Unit.MAP}:
        return with_default_unit(replace(table, unit=common_unit(parts)), options)
    rows = parts.pop(Unit.NORMALISED)
    if not (options.image_size or options.images):
        raise ObbError(
            f"{table.origins.locate(rows[0])}: this box is normalised, but others in the input are "
            f"not. Pass {options.spell('image_size')} or {options.spell('images')} to scale it."
        )
    return replace(_scaled_in_part(table, rows, options), unit=common_unit(parts))


def _unit_without_a_key(table: Detections, options: ReadOptions) -> Unit:
    systems, codes = systems_by_row(table)
    if None not in systems:
        return Unit.MAP
    boxes = table if codes is None else table[codes == systems.index(None)]
    if table.unit is Unit.PIXELS:
        return unit_of_pixels(boxes.geometry, [boxes.origins.places, boxes.images], Unit.UNKNOWN)
    if table.unit is not Unit.NORMALISED:
        return proved_unit(boxes.geometry)
    for some in boxes.geometry[:1], boxes.geometry:
        if not len(some) or max_coordinates(some).min() <= TOO_FAR_FOR_NORMALISED:
            return Unit.NORMALISED
    raise ObbError(
        f"{table.origins.locate(0)}: this format's coordinates are normalised, but every box lies "
        f"far beyond 1. If they are pixels, pass {options.spell('unit', 'pixels')}."
    )


def _scaled_in_part(table: Detections, rows: Indices, options: ReadOptions) -> Detections:
    sized = replace(
        table[rows], image_table=ImageTable(sizes=known_sizes(table.images.table, options))
    )
    return replace(table, geometry=table.geometry.replace_rows(rows, in_pixels(sized).geometry))
