"""Carry facts about a whole table, such as its unit, as extra keys on its records.

This is what makes a piped table mean the same as the original. A key is written only where the
next reader would otherwise conclude something else. If a key has values that obbtool would not
write, it is the user's data, and is passed through unchanged.
"""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from msgspec import UNSET

from obbtool.core.arrays import ObjectArray
from obbtool.core.boxes import ANGLE_ALIASES, ANGLE_UNITS, HBOX
from obbtool.core.class_numbers import numeric_labels
from obbtool.core.classes import ClassTable, Numbering, name_normaliser, parse_label
from obbtool.core.coordinates import coordinate_systems
from obbtool.core.detections import Detections, as_objects, extra_as_numbers, rename_images
from obbtool.core.errors import ObbError
from obbtool.core.names import as_text
from obbtool.core.units import Unit, infer_unit, infer_unit_assuming_pixels
from obbtool.io.formats.base import Format
from obbtool.io.options import ReadOptions
from obbtool.io.tables import keys
from obbtool.io.tables.coco_annotations import (
    ROTATED_MODE,
    AreasAndBboxes,
    as_xywh,
    has_annotations,
    has_rotated_mode,
    stated_areas_and_bboxes,
    stated_ids,
    with_annotations,
)
from obbtool.io.tables.field_names import SYNONYMS, normalise_name, rename_reserved_keys
from obbtool.io.tables.keys import distinct_values_as
from obbtool.io.tables.leftovers import conflicting_fields


def read_fact_keys(table: Detections, options: ReadOptions) -> tuple[Detections, ReadOptions]:
    """Remove the fact keys from the extra columns, and apply them to the table or the options.

    The unit stays a column, since it may differ between rows until they have been scaled.
    """
    if table.extra_columns.keys().isdisjoint(keys.TABLE_FACT_KEYS + keys.TRUTH_FACT_KEYS):
        return table, options
    columns = dict(table.extra_columns)
    ignored = _take(columns, keys.IGNORED_FIELDS_KEY, list[str])
    options = options.with_ignored_fields(name for names in ignored for name in names)
    options = _take_angle_convention(columns, table, options)
    undecided = _take_undecided_roles(columns, table, options)
    text_roles = {
        role for roles in _take(columns, keys.TEXT_FIELDS_KEY, list[str]) for role in roles
    }
    classes = _take_classes(columns, table)
    labels = table.labels.as_text() if "label" in text_roles else table.labels
    table = replace(
        table,
        extra_columns=columns,
        labels=labels.with_names_first(classes.listed or classes.ids.values()),
        class_table=classes,
        undecided=undecided,
    )
    if "image" in text_roles:
        table = rename_images(table, as_text)
    return _read_coco_keys(table), options


def _take(columns: dict[str, ObjectArray], key: str, kind: Any) -> list[Any]:
    """Remove a column and return its distinct values, but only if they all have the type `kind`."""
    if values := distinct_values_as(columns.get(key), kind):
        del columns[key]
    return values


def _take_angle_convention(
    columns: dict[str, ObjectArray], table: Detections, options: ReadOptions
) -> ReadOptions:
    conventions = distinct_values_as(columns.get(keys.ANGLE_KEY), str)
    if not (conventions and set(conventions) <= ANGLE_UNITS.keys()):
        return options
    column = columns.pop(keys.ANGLE_KEY)
    if options.angle:
        return options
    if len(conventions) > 1 or (column == UNSET).any():
        raise ObbError(
            f"{table.origins.locate(0)}: these records differ in their {keys.ANGLE_KEY} field. "
            "Split them into one file for each angle convention, and pass each file as a separate "
            "input."
        )
    return options.replace(angle=conventions[0])


def _take_undecided_roles(
    columns: dict[str, ObjectArray], table: Detections, options: ReadOptions
) -> dict[str, tuple[str, ...]]:
    """The roles that are still in doubt after the options, each with its possible fields."""
    undecided = {}
    for stated in table.undecided, *_take(columns, keys.UNDECIDED_KEY, dict[str, tuple[str, ...]]):
        for role, names in stated.items():
            remaining = tuple(name for name in names if name not in options.ignored_fields)
            is_declared = options.angle if role == "angle" else role in options.named_fields
            if not is_declared and (remaining or not names):
                undecided[role] = remaining
    return undecided


def _take_classes(columns: dict[str, ObjectArray], table: Detections) -> ClassTable:
    numberings = _take(columns, keys.NUMBERING_KEY, Numbering)
    stated = [ClassTable(numbering=numbering) for numbering in numberings]
    for names in _take(columns, keys.CLASS_LIST_KEY, tuple[str, ...]):
        stated.append(ClassTable(listed=names, is_listed_by_data_set=True))
    stated += [ClassTable(ids) for ids in _take(columns, keys.COCO_CATEGORIES_KEY, dict[int, str])]
    if _take(columns, keys.COCO_CATEGORY_ID_KEY, int):
        pairs = dict(zip(table.extra_columns[keys.COCO_CATEGORY_ID_KEY], table.labels, strict=True))
        ids = {id: name for id, name in pairs.items() if type(id) is int and isinstance(name, str)}
        stated.append(ClassTable(ids, lacks_ids=not any(classes.ids for classes in stated)))
    return ClassTable.merge([table.class_table, *stated])


def _read_coco_keys(table: Detections) -> Detections:
    """Restore the id, area, bbox and bbox mode that each COCO annotation had."""
    coco_keys = keys.COCO_ID_KEY, keys.COCO_AREA_KEY, keys.COCO_BBOX_KEY, keys.COCO_BBOX_MODE_KEY
    if table.extra_columns.keys().isdisjoint(coco_keys):
        return table
    measures = AreasAndBboxes(
        extra_as_numbers(table, keys.COCO_AREA_KEY, np.nan),
        extra_as_numbers(table, keys.COCO_BBOX_KEY, [np.nan] * 4),
    )
    ids = table.extra_columns.get(keys.COCO_ID_KEY, np.full(len(table), UNSET, object))
    modes = extra_as_numbers(table, keys.COCO_BBOX_MODE_KEY, np.nan)
    rest = {key: column for key, column in table.extra_columns.items() if key not in coco_keys}
    return with_annotations(replace(table, extra_columns=rest), ids, measures, modes)


def add_fact_keys(table: Detections, format: Format, angle: str | None) -> Detections:
    """Add the fact keys that this format can hold. `angle` is the table's angle convention."""
    if format.open_roles and not format.holds_records:
        table = rename_reserved_keys(table)
    facts = {
        key: column
        for key, column in _fact_columns(table, format, angle)
        if key in format.fact_keys
    }
    columns = {
        f"source_{key}" if key in facts else key: column
        for key, column in table.extra_columns.items()
    }
    return replace(table, extra_columns=columns | facts) if facts else table


def _fact_columns(
    table: Detections, format: Format, angle: str | None
) -> Iterator[tuple[str, ObjectArray]]:
    """Yield each fact that the next reader could not work out, as a key and its column."""

    def repeat(value: Any, rows: slice = slice(None)) -> ObjectArray:
        (column := np.full(len(table), UNSET, object))[rows].fill(value)
        return column

    if not (len(table) and format.fact_keys):
        return
    known, is_truth = table.class_table, table.scores is None
    if unit := _unit_to_state(table, format):
        yield keys.UNIT_KEY, repeat(unit.value)
    convention = ANGLE_ALIASES.get(angle or "", angle or "rad-cw")
    if convention != "rad-cw" and any(kind.angle_column for kind in table.geometry.kinds()):
        yield keys.ANGLE_KEY, repeat(convention)
    has_list = is_truth and known.is_listed_by_data_set and keys.CLASS_LIST_KEY in format.fact_keys
    if known.numbering not in (None, format.numbering) and (has_list or numeric_labels(table)):
        yield keys.NUMBERING_KEY, repeat(str(known.numbering))
    if table.undecided:
        yield keys.UNDECIDED_KEY, repeat(dict(table.undecided))
    if ignored := _misleading_fields(table, format):
        yield keys.IGNORED_FIELDS_KEY, repeat(ignored)
    names_by_role = {"image": table.images.table, "label": table.labels.used()}
    if texts := [
        role for role, names in names_by_role.items() if any(map(_looks_like_a_number, names))
    ]:
        yield keys.TEXT_FIELDS_KEY, repeat(texts)
    if has_list:
        yield keys.CLASS_LIST_KEY, repeat(list(known.listed), slice(1))
    if is_truth and keys.COCO_CATEGORY_ID_KEY in format.fact_keys:
        if known.ids and not known.lacks_ids:
            categories = {str(id): name for id, name in known.ids.items()}
            yield keys.COCO_CATEGORIES_KEY, repeat(categories, slice(1))
        columns = _coco_columns(table, angle)
        yield from ((key, column) for key, column in columns.items() if (column != UNSET).any())


def _unit_to_state(table: Detections, format: Format) -> Unit | None:
    """The unit to write, or None if the next reader will infer the same one."""
    if table.unit is Unit.MAP or table.geometry.is_3d or coordinate_systems(table):
        return None
    if format.holds_pixels:
        inferred = infer_unit_assuming_pixels(table.geometry, [table.images], Unit.UNKNOWN)
    else:
        inferred = infer_unit(table.geometry)
    if table.unit is Unit.UNKNOWN and inferred is Unit.PIXELS:
        return None  # The boxes that raised the doubt are gone.
    unit = table.unit
    if format.implies_degrees and unit is not Unit.DEGREES and format.implies_degrees(table):
        return unit
    return None if unit is inferred else unit


def _misleading_fields(table: Detections, format: Format) -> list[str]:
    """The extra columns that the next reader would mistake for a role or for geometry."""
    if not table.extra_columns:
        return []
    from obbtool.io.tables.undecided import candidate_fields

    names = conflicting_fields(table)
    lacking = {
        "image": None in table.images.used(),
        "label": None in table.labels.used(),
        "score": table.scores is None or bool(np.isnan(table.scores).any()),
    }
    for role in format.open_roles:
        found = candidate_fields(table, role, needs_a_hint=format.holds_records)
        names += [name for name in found if name not in table.undecided.get(role, ())]
        if format.holds_records and lacking[role]:
            synonyms = set(map(normalise_name, (role, *SYNONYMS[role])))
            names += [name for name in table.extra_columns if normalise_name(name) in synonyms]
    return list(dict.fromkeys(names))


def _looks_like_a_number(name: object) -> bool:
    return isinstance(name, str) and isinstance(parse_label(name), int)


def _coco_columns(table: Detections, angle: str | None) -> Mapping[str, ObjectArray]:
    """The columns that keep what COCO ground truth states apart from its shapes."""

    def unset_where(column: ObjectArray, is_absent: Any) -> ObjectArray:
        column[is_absent] = UNSET
        return column

    columns: dict[str, ObjectArray] = {}
    if known := table.class_table.ids:
        respell, ids = name_normaliser(known.values()), {name: id for id, name in known.items()}
        by_class = [ids.get(str(respell(name)), UNSET) for name in table.labels.table]
        columns[keys.COCO_CATEGORY_ID_KEY] = np.array(by_class, object)[table.labels.codes]
    if not has_annotations(table):
        return columns
    areas, bboxes = stated_areas_and_bboxes(table)
    is_hbox = table.geometry.measure(lambda boxes: np.full(len(boxes), boxes.kind is HBOX))
    equals_box = is_hbox & (as_xywh(table.geometry.bounds()) == bboxes).all(axis=1)
    columns[keys.COCO_ID_KEY] = stated_ids(table)
    columns[keys.COCO_AREA_KEY] = unset_where(as_objects(areas), np.isnan(areas))
    columns[keys.COCO_BBOX_KEY] = unset_where(
        as_objects(bboxes), np.isnan(bboxes[:, 0]) | equals_box
    )
    if angle is None:
        modes = np.full(len(table), ROTATED_MODE, object)
        columns[keys.COCO_BBOX_MODE_KEY] = unset_where(modes, ~has_rotated_mode(table))
    return columns
