"""Tables with named fields (CSV, Parquet, other JSON): which field is what, and records as rows."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import chain, takewhile
from typing import Any, Self

import numpy as np

from obbtool.boxes.column import BoxColumn
from obbtool.boxes.kinds import BOX3D, HBOX, KINDS, MAX_CORNERS, POLY, QUAD, RBOX, Boxes
from obbtool.detections import Detections
from obbtool.errors import ObbError, listed, quoted, warn
from obbtool.extras import passing_key
from obbtool.files.uniform import Column
from obbtool.formats.base import ReadOptions
from obbtool.formats.shared import records
from obbtool.formats.shared.clues import as_numbers
from obbtool.formats.shared.columnar import from_columns
from obbtool.formats.shared.columns import SKIP, corner_names
from obbtool.names import Origins

_USUAL_NAMES = {
    "image": ("image_name", "image_id", "file_name", "filename", "file", "img", "img_id"),
    "label": ("class", "class_name", "category", "category_name", "cls", "class_id", "category_id"),
    "score": ("confidence", "conf", "probability", "prob"),
    "cx": ("x_center", "center_x", "xc", "x_centre"),
    "cy": ("y_center", "center_y", "yc", "y_centre"),
    "w": ("width",),
    "h": ("height",),
    "angle": ("theta", "rotation", "angle_rad", "angle_deg"),
    "x": ("cx", "x_center", "center_x"),
    "y": ("cy", "y_center", "center_y"),
    "z": ("cz", "z_center", "center_z"),
    "l": ("length",),
    "yaw": ("heading", "angle", "theta"),
}
_KEYS = ("image", "label", "score", "difficult")
_LAYOUTS = (
    *((name, (name,)) for name in reversed(KINDS) if name != BOX3D.name),
    *((kind.name, kind.fields) for kind in (QUAD, RBOX)),
    *((QUAD.name, ("xyxyxyxy",)), (RBOX.name, ("xywhr",))),
    *((HBOX.name, fields) for fields in (HBOX.fields, QUAD.fields[:4], ("xyxy",))),
    *((BOX3D.name, fields) for fields in ((BOX3D.name,), BOX3D.fields)),
)
"""The sets of fields that can hold a box, most exact first. A 3D box yields to a flat one."""
_NESTED = "box"
"""Ultralytics' field of named coordinates."""


def _plain(name: str) -> str:
    return re.sub(r"[\s_.()-]+", "", name).casefold()


@dataclass(frozen=True)
class Fields:
    keys: Mapping[str, str]
    """The field that holds each of a record's own keys."""
    boxes: Sequence[tuple[str, tuple[str, ...]]]
    """Each kind of box that there are fields for, with those fields."""

    @classmethod
    def among(cls, names: Collection[str], options: ReadOptions) -> Self:
        """Find the fields, ignoring case, spaces and punctuation. The `fields` option overrides."""
        by_plain = {_plain(name): name for name in reversed(list(names))}
        told = dict(options.fields or ())

        def find(key: str) -> str | None:
            tries = [told[key]] if key in told else [key, *_USUAL_NAMES.get(key, ())]
            found = (
                name if name in names else by_plain.get(_plain(name)) for name in tries if name
            )
            return next((n for n in found if n and (key in told or n not in told.values())), None)

        def corners_from(first: int) -> tuple[str, ...]:
            found = tuple(takewhile(bool, map(find, corner_names(limit, first))))
            return tuple(map(str, found[: len(found) // 2 * 2]))

        limit = min(len(names) // 2, MAX_CORNERS + 1)
        corners = corners_from(1)
        if len(corners) not in (4, 8):
            corners = corners_from(0) or corners
        boxes = [(POLY.name, corners)] if len(corners) > 8 else []
        for kind, keys in _LAYOUTS:
            if keys[0] != "x1":
                parts = tuple(filter(None, map(find, keys)))
            else:  # An x3 without the rest shows a damaged quad.
                parts = () if len(corners) == 4 and find("x3") else corners
            if len(parts) == len(keys):
                boxes.append((kind, parts))
        if options.box == BOX3D.name:
            boxes = [own for own in boxes if own[0] == BOX3D.name]
        keys_found = {key: name for key in _KEYS if (name := find(key))}
        if not boxes and (nested := find(_NESTED)):
            boxes.append((_NESTED, (nested,)))
            if "label" not in told and (name := find("name")):
                keys_found["label"] = name
        return cls(keys_found, boxes)

    def check(
        self, names: Collection[str], place: str, options: ReadOptions, needs_box: bool
    ) -> None:
        known = set(map(_plain, names))
        for key, name in options.fields or ():
            if name and key != SKIP and known.isdisjoint(map(_plain, (name, name.split(".")[0]))):
                raise ObbError(
                    f"{place}: no field is named {quoted(name)}, as "
                    f"{options.spell('fields', {key: name})} says. There are {listed(names, 30)}."
                )
        angles = [parts[-1] for kind, parts in self.boxes if kind in (RBOX.name, BOX3D.name)]
        if (degrees := [name for name in angles if "deg" in name.lower()]) and not options.angle:
            raise ObbError(
                f"{place}: {quoted(degrees[0])} holds degrees. Pass "
                f"{options.spell('angle', 'deg-cw')} or {options.spell('angle', 'deg-ccw')}."
            )
        kinds = [kind for kind, _ in self.boxes]
        if BOX3D.name in kinds and kinds[0] != BOX3D.name and not options.box:
            warn(
                f"{place}: the fields hold a 3D box too, but the {kinds[0]} is read. Choose with "
                f"{options.spell('box', BOX3D.name)} or {options.spell('box', kinds[0])}."
            )
        firsts = [_plain(parts[0]) for _, parts in self.boxes[:1]]
        if firsts == ["x1"] and {"x0", "y0"} <= known and not options.fields:
            warn(
                f"{place}: the box begins at x1 and y1. If x0 and y0 are a corner, number the "
                f"corners from 1; if not, pass {options.spell('fields', {SKIP: 'x0'})}."
            )
        if needs_box and not self.boxes:
            raise ObbError(
                f"{place}: no box is among {listed(names, 30)}. Give cx, cy, w, h, angle; or x1, "
                "y1 to x4, y4; or xmin, ymin, xmax, ymax. Or name them, as in "
                f"{options.spell('fields', {'cx': 'x', 'cy': 'y'})}."
            )

    def split(self, row: dict[str, Any]) -> tuple[records.Record, dict[str, Any]]:
        """A row's record, and what remains of the row. Empty values are left out of the row."""
        record = {key: row.pop(name) for key, name in self.keys.items() if name in row}
        present = [(kind, parts) for kind, parts in self.boxes if not row.keys().isdisjoint(parts)]
        for kind, parts in present[:1]:
            numbers = [row.pop(part, "") for part in parts]
            if kind == _NESTED:
                box = _nested_box(numbers[0])
                return record | box, row if box else row | {parts[0]: numbers[0]}
            while kind == POLY.name and numbers[-2:] == ["", ""]:  # This one has fewer corners.
                del numbers[-2:]
            record[kind] = numbers if len(parts) > 1 else numbers[0]
        return record, row

    @property
    def numeric(self) -> tuple[str, ...]:
        """The box's fields and the score's. Empty unless there is one box, a number a field."""
        if len(self.boxes) != 1 or len(parts := self.boxes[0][1]) not in getattr(
            KINDS.get(self.boxes[0][0]), "widths", ()
        ):
            return ()
        names = [*parts, *self.keys.values()]
        return (
            (*parts, *filter(None, [self.keys.get("score")]))
            if len(set(names)) == len(names)
            else ()
        )

    def table(self, columns: Mapping[str, Column], origins: Origins) -> Detections | None:
        """As `split` gives for each row. The `numeric` fields must be numbers."""
        (kind, parts), rest = self.boxes[0], dict(columns)
        boxes = Boxes(np.hstack([rest.pop(name) for name in parts]), KINDS[kind])
        own = {key: rest.pop(name) for key, name in self.keys.items()}
        return from_columns(BoxColumn(boxes), own, rest, origins)


def _nested_box(value: Any) -> dict[str, Any]:
    """From {"x1": ..., "y1": ...}, which is Python's text in CSV. Empty if there is no box."""
    if isinstance(value, str):
        value = dict(re.findall(r"""['"](\w+)['"]: *([^\s,}]+)""", value))
    if not isinstance(value, dict) or _NESTED in map(_plain, value):
        return {}
    return Fields({}, _fields_among(tuple(value)).boxes).split(dict(value))[0]


@lru_cache(maxsize=16)
def _fields_among(names: tuple[str, ...]) -> Fields:
    return Fields.among(names, ReadOptions())


def as_records(
    rows: list[dict[str, Any]], options: ReadOptions, place: str
) -> list[records.Record]:
    """JSON objects whose keys are a table's fields, as records."""
    names = list(dict.fromkeys(chain.from_iterable(rows)))
    fields = Fields.among(names, options)
    fields.check(names, place, options, needs_box=False)
    found = []
    for row in rows:
        record, others = fields.split({k: v for k, v in row.items() if v not in (None, "")})
        for kind in record.keys() & KINDS:
            if isinstance(text := record[kind], str):  # supervision writes an array as it prints.
                record[kind] = as_numbers(text) or text
        passing = {passing_key(k): v for k, v in others.items()}
        found.append(row if record.keys().isdisjoint(KINDS) else passing | record)
    return found


def safe_keys(detections: Detections) -> dict[str, str]:
    """Name a field for each extra key, prefixed if a reader would take it for a standard one."""
    has_own = {
        "image": set(detections.images.used()) - {None},
        "label": set(detections.labels.used()) - {None},
        "score": detections.scores is not None,
    }
    claimed = [*_KEYS, "x0", "x5", *(name for _, names in _LAYOUTS for name in names)]
    claimed += [name for key, has in has_own.items() if not has for name in _USUAL_NAMES[key]]
    taken, fields = set(map(_plain, claimed)), {}
    for key in records.other_columns(detections):
        fields[key] = key
        if key != "difficult" and _plain(key) in taken:
            while fields[key] in detections.extra_columns:
                fields[key] = f"source_{fields[key]}"
            warn(
                f"{quoted(key)} would be misread as a field, so it is written as "
                f"{quoted(fields[key])}."
            )
    return fields
