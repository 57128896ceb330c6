"""The unused columns of a table that could be its image, its class or its score."""

import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace

import numpy as np
from msgspec import UNSET

from obbtool.core.arrays import Values
from obbtool.core.boxes import KINDS
from obbtool.core.detections import Detections
from obbtool.core.images import is_a_picture
from obbtool.core.undecided import splits_groups
from obbtool.io.files.columns import as_values, is_number, nested_columns
from obbtool.io.options import ReadOptions
from obbtool.io.tables.field_names import USUAL_NAMES, plain
from obbtool.io.tables.keys import FACT_KEYS, UNDECIDED_KEY

_KNOWN = frozenset(
    plain(name)
    for names in (
        *USUAL_NAMES.values(),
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
_PARTS_OF_A_NAME = re.compile(r"(frame|video|sequence|seq|clip|page)(id|idx|index|name|number|no)?")
"""Frames are numbered afresh in each video, so it may take two columns to name an image."""


def with_undecided_roles(
    table: Detections, options: ReadOptions, are_records: bool, roles: Collection[str] = _HINTS
) -> Detections:
    """Note the columns that leave a role in doubt, unless the records themselves say which do."""
    if UNDECIDED_KEY in table.extra_columns or not table.extra_columns:
        return table
    undecided = {}
    for role in (role for role in roles if role not in options.told_fields):
        # A record's other keys are the user's own, and in a folder each file is an image.
        needs_a_hint = are_records or (role == "image" and options.files_are_images)
        found = candidates(table, role, needs_a_hint)
        if names := tuple(name for name in found if not options.ignores(name)):
            undecided[role] = names
    return replace(table, undecided=undecided) if undecided else table


def candidates(table: Detections, role: str, needs_a_hint: bool) -> Iterator[str]:
    """Yield the extra columns that could have a role, if the table has nothing else for it."""
    if role == "score":
        is_filled = table.scores is not None
    else:
        is_filled = bool(set((table.images if role == "image" else table.labels).table) - {None})
    if is_filled and (role != "image" or needs_a_hint):
        return
    for name, column in _with_nested(table.extra_columns):
        if is_filled:
            if _PARTS_OF_A_NAME.fullmatch(plain(name)) and splits_groups(
                column, table.images.codes
            ):
                yield name
        elif not _means_something_else(name, role, is_nested=name not in table.extra_columns):
            has_a_hint = bool(re.search(_HINTS[role], plain(name))) or (
                role == "image" and isinstance(column[0], str) and is_a_picture(column[0])
            )
            is_plain = not needs_a_hint and name in table.extra_columns
            if (has_a_hint or is_plain) and _could_be(role, column, has_a_hint):
                yield name


def _means_something_else(name: str, role: str, is_nested: bool) -> bool:
    if not is_nested:
        return plain(name) in _KNOWN
    return plain(name.rpartition(".")[2]) in _KNOWN - set(map(plain, USUAL_NAMES[role]))


def _with_nested(columns: Mapping[str, Values]) -> Iterator[tuple[str, Values]]:
    for name, column in columns.items():
        yield name, column
        if len(column) and isinstance(column[0], dict) and name not in FACT_KEYS:
            yield from ((key, as_values(own)) for key, own in nested_columns(column, name).items())


def _could_be(role: str, column: Values, has_a_hint: bool) -> bool:
    """A name is text, or a whole number that repeats. A score lies within 0 to 1.

    Where the column's own name suggests the role, a whole number need not repeat; and an image
    may be a time that does.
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
