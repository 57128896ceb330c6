"""Tables with named fields (CSV, Parquet, GeoJSON): which field is what, and records as rows."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

from obbtool.boxes.kinds import HBOX, KINDS, QUAD
from obbtool.detections import Detections
from obbtool.errors import ObbError, listed, quoted, warn
from obbtool.formats.base import ReadOptions
from obbtool.formats.shared import records

_USUAL_NAMES = {
    "image": ("image_name", "image_id", "file_name", "filename", "file", "img", "img_id"),
    "label": ("class", "class_name", "category", "category_name", "cls", "class_id", "category_id"),
    "score": ("confidence", "conf", "probability", "prob"),
    "cx": ("x_center", "center_x", "xc", "x_centre"),
    "cy": ("y_center", "center_y", "yc", "y_centre"),
    "w": ("width",),
    "h": ("height",),
    "angle": ("theta", "rotation", "angle_rad", "angle_deg"),
}
_KEYS = ("image", "label", "score", "difficult")
_LAYOUTS = (
    *((name, (name,)) for name in reversed(KINDS)),
    *((name, kind.fields) for name, kind in reversed(KINDS.items()) if kind.fields),
    (HBOX.name, QUAD.fields[:4]),
)
"""The sets of fields that can hold a box, most exact first."""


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

        boxes = []
        for kind, keys in _LAYOUTS:
            if len(parts := tuple(filter(None, map(find, keys)))) == len(keys):
                boxes.append((kind, parts))
        if find("x3"):  # Then x1 to y2 are half of a quad.
            boxes = [box for box in boxes if box[1][0] != find("x1") or box[0] == "quad"]
        return cls({key: name for key in _KEYS if (name := find(key))}, boxes)

    def check(
        self, names: Collection[str], place: str, options: ReadOptions, needs_box: bool
    ) -> None:
        known = set(map(_plain, names))
        for key, name in options.fields or ():
            if name and _plain(name) not in known:
                raise ObbError(
                    f"{place}: no field is named {quoted(name)}, as "
                    f"{options.spell('fields', {key: name})} says. There are {listed(names, 30)}."
                )
        angles = [parts[-1] for kind, parts in self.boxes if kind == "rbox"]
        if (degrees := [name for name in angles if "deg" in name.lower()]) and not options.angle:
            raise ObbError(
                f"{place}: {quoted(degrees[0])} holds degrees. Pass "
                f"{options.spell('angle', 'deg-cw')} or {options.spell('angle', 'deg-ccw')}."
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
            record[kind] = numbers if len(parts) > 1 else numbers[0]
        return record, row


def safe_keys(detections: Detections) -> dict[str, str]:
    """Name a field for each extra key, prefixed if a reader would take it for a standard one."""
    has_own = {
        "image": set(detections.images.used()) - {None},
        "label": set(detections.labels.used()) - {None},
        "score": detections.scores is not None,
    }
    claimed = [*_KEYS, *(name for _, names in _LAYOUTS for name in names)]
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


def as_rows(detections: Detections) -> tuple[list[str], Iterator[list[dict[str, Any]]]]:
    """The names of a flat table's columns, and its rows in batches, without their empty values."""
    kinds = [kind for kind in KINDS.values() if kind in detections.geometry.kinds()]
    box_names = [name for kind in kinds for name in kind.fields or [kind.name]]
    spread = {kind.name: kind.fields for kind in kinds if kind.fields}
    others = safe_keys(detections)
    given = {
        "image": set(detections.images.table) - {None},
        "label": set(detections.labels.used()) - {None},
        "score": detections.scores is not None,
    }

    def flat(record: records.Record) -> dict[str, Any]:
        row: dict[str, Any] = {}
        for key, value in record.items():
            if key in spread:
                row.update(zip(spread[key], value, strict=True))
            elif value is not None:
                row[others.get(key, key)] = value
        return row

    names = [*(key for key, is_given in given.items() if is_given), *box_names, *others.values()]
    return names, (list(map(flat, batch)) for batch in records.to_records(detections))
