"""What is known of a table, as more keys on its records, and back.

A key is written only where the next reader would otherwise conclude something else. A key whose
values are not ours is the user's own, and is passed through.
"""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from msgspec import UNSET

from obbtool.core.angles import ANGLE_ALIASES, ANGLE_UNITS
from obbtool.core.arrays import Values
from obbtool.core.boxes import HBOX
from obbtool.core.class_numbers import class_numbers
from obbtool.core.class_table import ClassTable, Numbering
from obbtool.core.coordinates import coordinate_systems
from obbtool.core.detections import Detections, as_objects, numbers_in, with_images_renamed
from obbtool.core.errors import ObbError
from obbtool.core.names import as_text, index_or_name, respeller
from obbtool.core.units import Unit, proved_unit, unit_of_pixels
from obbtool.io.formats.base import Format
from obbtool.io.options import ReadOptions
from obbtool.io.tables import keys as annotations
from obbtool.io.tables import keys as keys
from obbtool.io.tables.field_names import USUAL_NAMES, plain, with_safe_keys
from obbtool.io.tables.keys import stated_values
from obbtool.io.tables.leftovers import conflicting_fields


def with_facts_read(table: Detections, options: ReadOptions) -> tuple[Detections, ReadOptions]:
    """Take the keys out of the extra columns. What describes the reading joins the options.

    The unit stays a column, since it may differ between rows until they have been scaled.
    """
    if table.extra_columns.keys().isdisjoint(keys.OF_THE_TABLE + keys.OF_THE_TRUTH):
        return table, options
    columns = dict(table.extra_columns)

    def take(key: str, kind: Any) -> list[Any]:
        if values := stated_values(columns.get(key), kind):
            del columns[key]
        return values

    ignored = [name for names in take(keys.IGNORED_KEY, list[str]) for name in names]
    options = options.ignoring(ignored)
    if (conventions := stated_values(columns.get(keys.ANGLE_KEY), str)) and set(conventions) <= set(
        ANGLE_UNITS
    ):
        if not options.angle and (conventions[1:] or (columns[keys.ANGLE_KEY] == UNSET).any()):
            raise ObbError(
                f"{table.origins.locate(0)}: these records differ in their {keys.ANGLE_KEY}. Put "
                "each kind in a file of its own, and name each file."
            )
        options = options.replace(angle=options.angle or take(keys.ANGLE_KEY, str)[0])
        columns.pop(keys.ANGLE_KEY, None)

    undecided = {}
    for stated in table.undecided, *take(keys.UNDECIDED_KEY, dict[str, tuple[str, ...]]):
        for role, names in stated.items():
            left = tuple(name for name in names if name not in options.ignored_fields)
            is_declared = options.angle if role == "angle" else role in options.told_fields
            if not is_declared and (left or not names):
                undecided[role] = left
    texts = {role for roles in take(keys.TEXT_KEY, list[str]) for role in roles}
    known = [ClassTable(numbering=own) for own in take(keys.NUMBERING_KEY, Numbering)]
    for names in take(keys.CLASS_LIST_KEY, tuple[str, ...]):
        known.append(ClassTable(listed=names, is_listed_by_data_set=True))
    known += [ClassTable(ids) for ids in take(keys.CATEGORIES_KEY, dict[int, str])]
    if take(keys.CATEGORY_KEY, int):
        pairs = dict(zip(table.extra_columns[keys.CATEGORY_KEY], table.labels, strict=True))
        ids = {id: name for id, name in pairs.items() if type(id) is int and isinstance(name, str)}
        known.append(ClassTable(ids, lacks_ids=not any(own.ids for own in known)))

    classes = ClassTable.merged([table.class_table, *known])
    labels = table.labels.as_text() if "label" in texts else table.labels
    table = replace(
        table,
        extra_columns=columns,
        labels=labels.listing(classes.listed or classes.ids.values()),
        class_table=classes,
        undecided=undecided,
    )
    table = with_images_renamed(table, as_text) if "image" in texts else table
    return _with_annotations_read(table), options


def _with_annotations_read(table: Detections) -> Detections:
    own = keys.ID_KEY, keys.AREA_KEY, keys.BBOX_KEY, keys.MODE_KEY
    if table.extra_columns.keys().isdisjoint(own):
        return table
    measures = annotations.Measures(
        numbers_in(table, keys.AREA_KEY, np.nan), numbers_in(table, keys.BBOX_KEY, [np.nan] * 4)
    )
    ids = table.extra_columns.get(keys.ID_KEY, np.full(len(table), UNSET, object))
    modes = numbers_in(table, keys.MODE_KEY, np.nan)
    rest = {key: column for key, column in table.extra_columns.items() if key not in own}
    return annotations.with_annotations(replace(table, extra_columns=rest), ids, measures, modes)


def with_facts_written(table: Detections, format: Format, angle: str | None) -> Detections:
    """Add the keys that this format carries. `angle` is the convention of the table's angles."""
    if format.open_roles and not format.holds_records:
        table = with_safe_keys(table)
    facts = {key: own for key, own in _facts(table, format, angle) if key in format.fact_keys}
    columns = {
        f"source_{key}" if key in facts else key: column
        for key, column in table.extra_columns.items()
    }
    return replace(table, extra_columns=columns | facts) if facts else table


def _facts(table: Detections, format: Format, angle: str | None) -> Iterator[tuple[str, Values]]:
    def on_boxes(value: Any, rows: slice = slice(None)) -> Values:
        (column := np.full(len(table), UNSET, object))[rows].fill(value)
        return column

    if not (len(table) and format.fact_keys):
        return
    known, is_truth = table.class_table, table.scores is None
    if unit := _unit_to_state(table, format):
        yield keys.UNIT_KEY, on_boxes(unit.value)
    convention = ANGLE_ALIASES.get(angle or "", angle or "rad-cw")
    if convention != "rad-cw" and any(kind.angle_column for kind in table.geometry.kinds()):
        yield keys.ANGLE_KEY, on_boxes(convention)
    has_list = is_truth and known.is_listed_by_data_set and keys.CLASS_LIST_KEY in format.fact_keys
    if known.numbering not in (None, format.numbering) and (has_list or class_numbers(table)):
        yield keys.NUMBERING_KEY, on_boxes(str(known.numbering))
    if table.undecided:
        yield keys.UNDECIDED_KEY, on_boxes(dict(table.undecided))
    if ignored := _misleading_fields(table, format):
        yield keys.IGNORED_KEY, on_boxes(ignored)
    sides = {"image": table.images.table, "label": table.labels.used()}
    if texts := [role for role, names in sides.items() if any(map(_is_digits, names))]:
        yield keys.TEXT_KEY, on_boxes(texts)
    if has_list:
        yield keys.CLASS_LIST_KEY, on_boxes(list(known.listed), slice(1))
    if is_truth and keys.CATEGORY_KEY in format.fact_keys:
        if known.ids and not known.lacks_ids:
            categories = {str(id): name for id, name in known.ids.items()}
            yield keys.CATEGORIES_KEY, on_boxes(categories, slice(1))
        columns = _annotation_columns(table, angle)
        yield from ((key, own) for key, own in columns.items() if (own != UNSET).any())


def _unit_to_state(table: Detections, format: Format) -> Unit | None:
    """None if the next reader will come to the same unit."""
    if table.unit is Unit.MAP or table.geometry.is_3d or coordinate_systems(table):
        return None
    if format.holds_pixels:
        concluded = unit_of_pixels(table.geometry, [table.images], Unit.UNKNOWN)
    else:
        concluded = proved_unit(table.geometry)
    if table.unit is Unit.UNKNOWN and concluded is Unit.PIXELS:
        return None  # The boxes that raised the doubt are gone.
    unit = table.unit
    if format.implies_degrees and unit is not Unit.DEGREES and format.implies_degrees(table):
        return unit
    return None if unit is concluded else unit


def _misleading_fields(table: Detections, format: Format) -> list[str]:
    """The extra columns that the next reader would take for a role or for geometry."""
    if not table.extra_columns:
        return []
    from obbtool.io.tables.undecided import candidates

    names = conflicting_fields(table)
    lacking = {
        "image": None in table.images.used(),
        "label": None in table.labels.used(),
        "score": table.scores is None or bool(np.isnan(table.scores).any()),
    }
    for role in format.open_roles:
        found = candidates(table, role, needs_a_hint=format.holds_records)
        names += [name for name in found if name not in table.undecided.get(role, ())]
        if format.holds_records and lacking[role]:
            usual = set(map(plain, (role, *USUAL_NAMES[role])))
            names += [name for name in table.extra_columns if plain(name) in usual]
    return list(dict.fromkeys(names))


def _is_digits(name: object) -> bool:
    return isinstance(name, str) and isinstance(index_or_name(name), int)


def _annotation_columns(table: Detections, angle: str | None) -> Mapping[str, Values]:
    def unless(column: Values, is_absent: Any) -> Values:
        column[is_absent] = UNSET
        return column

    columns: dict[str, Values] = {}
    if known := table.class_table.ids:
        respell, ids = respeller(known.values()), {name: id for id, name in known.items()}
        by_class = [ids.get(str(respell(name)), UNSET) for name in table.labels.table]
        columns[keys.CATEGORY_KEY] = np.array(by_class, object)[table.labels.codes]
    if not annotations.has_annotations(table):
        return columns
    areas, bboxes = annotations.stated_measures(table)
    is_hbox = table.geometry.measure(lambda boxes: np.full(len(boxes), boxes.kind is HBOX))
    is_its_own = is_hbox & (annotations.as_xywh(table.geometry.bounds()) == bboxes).all(axis=1)
    columns[keys.ID_KEY] = annotations.stated_ids(table)
    columns[keys.AREA_KEY] = unless(as_objects(areas), np.isnan(areas))
    columns[keys.BBOX_KEY] = unless(as_objects(bboxes), np.isnan(bboxes[:, 0]) | is_its_own)
    if angle is None:
        modes = np.full(len(table), annotations.ROTATED_MODE, object)
        columns[keys.MODE_KEY] = unless(modes, ~annotations.declares_degrees(table))
    return columns
