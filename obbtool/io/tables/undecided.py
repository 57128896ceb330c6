"""Find the unused columns of a table that could be its image, its class or its score."""

import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace

import numpy as np
from msgspec import UNSET

from obbtool.core.arrays import ObjectArray
from obbtool.core.boxes import KINDS
from obbtool.core.detections import Detections
from obbtool.core.grouping import splits_groups
from obbtool.core.images import has_image_suffix
from obbtool.io.files.columns import as_values, is_number, nested_columns
from obbtool.io.options import ReadOptions
from obbtool.io.tables.field_names import SYNONYMS, normalise_name
from obbtool.io.tables.keys import FACT_KEYS, UNDECIDED_KEY

_OTHER_MEANINGS = frozenset(
    normalise_name(name)
    for names in (
        *SYNONYMS.values(),
        *(kind.fields for kind in KINDS.values()),
        FACT_KEYS,
        ("text", "untrimmed_text", "script", "track", "track_id", "tracker_id", "scene"),
        ("area", "depth", "image_width", "image_height", "img_width", "img_height"),
        ("iscrowd", "ignore", "truncated", "truncation", "occluded", "occlusion", "alpha"),
        ("verdict", "iou", "truth", "truth_label"),
    )
    for name in names
)
"""Names that are known to mean something else."""
_HINTS = {
    "image": "image|img|photo|picture|frame|tile|file|path|scene|sample|page|slice|time",
    "label": "class|label|categor|cls",
    "score": "score|conf|prob",
}
"""For each role, a pattern for the column names that suggest it."""
_PART_OF_IMAGE_NAME = re.compile(
    r"(frame|video|sequence|seq|clip|page)(id|idx|index|name|number|no)?"
)
"""Frame numbers restart in each video, so it may take two columns to name an image."""


def with_undecided_roles(
    table: Detections, options: ReadOptions, are_records: bool, roles: Collection[str] = _HINTS
) -> Detections:
    """Record the columns that leave a role in doubt, unless the records already list them."""
    if UNDECIDED_KEY in table.extra_columns or not table.extra_columns:
        return table
    undecided = {}
    for role in (role for role in roles if role not in options.named_fields):
        # A record's other keys are usually just data, and in a folder each file is an image.
        needs_a_hint = are_records or (role == "image" and options.files_are_images)
        found = candidate_fields(table, role, needs_a_hint)
        if names := tuple(name for name in found if not options.ignores(name)):
            undecided[role] = names
    return replace(table, undecided=undecided) if undecided else table


def candidate_fields(table: Detections, role: str, needs_a_hint: bool) -> Iterator[str]:
    """Yield the extra columns that could have a role that the table lacks.

    With `needs_a_hint`, only a column whose name suggests the role counts. Otherwise a table that
    has images also gets the columns that may complete their names, such as a video's id.
    """
    if role == "score":
        has_role = table.scores is not None
    else:
        has_role = bool(set((table.images if role == "image" else table.labels).table) - {None})
    if has_role and (role != "image" or needs_a_hint):
        return
    for name, column in _with_nested(table.extra_columns):
        if has_role:
            may_name_images = _PART_OF_IMAGE_NAME.fullmatch(normalise_name(name))
            if may_name_images and splits_groups(column, table.images.codes):
                yield name
        elif not _means_something_else(name, role, is_nested=name not in table.extra_columns):
            has_a_hint = bool(re.search(_HINTS[role], normalise_name(name))) or (
                role == "image" and isinstance(column[0], str) and has_image_suffix(column[0])
            )
            is_possible = has_a_hint or (not needs_a_hint and name in table.extra_columns)
            if is_possible and _values_suit_role(role, column, has_a_hint):
                yield name


def _means_something_else(name: str, role: str, is_nested: bool) -> bool:
    if not is_nested:
        return normalise_name(name) in _OTHER_MEANINGS
    synonyms = set(map(normalise_name, SYNONYMS[role]))
    return normalise_name(name.rpartition(".")[2]) in _OTHER_MEANINGS - synonyms


def _with_nested(columns: Mapping[str, ObjectArray]) -> Iterator[tuple[str, ObjectArray]]:
    for name, column in columns.items():
        yield name, column
        if len(column) and isinstance(column[0], dict) and name not in FACT_KEYS:
            for key, inner in nested_columns(column, name).items():
                yield key, as_values(inner)


def _values_suit_role(role: str, column: ObjectArray, has_a_hint: bool) -> bool:
    """An image or a class is text, or whole numbers that repeat. A score lies within 0 to 1.

    If the column's name suggests the role, whole numbers need not repeat, and an image may also be
    a fractional number that repeats, such as a time.
    """
    values = [value for value in column.tolist() if value is not UNSET and value is not None]
    if not values or not (types := set(map(type, values))) <= {str, int, float}:
        return False
    if str in types:
        if role != "score" or not all(is_number(str(value)) for value in values):
            return role != "score"
        values, types = list(map(float, values)), {float}
    numbers = np.array(values, object if int in types else float)
    if role == "score":
        return float in types and bool(((numbers >= 0) & (numbers <= 1)).all())
    repeats = len(set(values)) < len(values)
    if (numbers % 1 == 0).all():
        return repeats or has_a_hint
    return repeats and has_a_hint and role == "image"
