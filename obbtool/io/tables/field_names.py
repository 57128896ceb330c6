"""Find the fields that hold the image, the class, the score and the box, by their names."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from itertools import takewhile
from typing import NamedTuple, Self

from obbtool.core.boxes import BOX3D, HBOX, KINDS, MAX_CORNERS, POLY, QUAD, RBOX
from obbtool.core.detections import Detections
from obbtool.core.errors import ObbError, RowLocator, quote, quote_list, warn
from obbtool.io.options import ROLES, SKIP, ReadOptions, corner_names

SYNONYMS = {
    "image": (
        *("image_name", "image_id", "file_name", "file", "img", "img_id", "img_name"),
        *("image_path", "img_path", "file_path", "image_file", "image_filename"),
        *("frame_id", "frame", "frame_index", "frame_idx", "frame_number"),
    ),
    "label": (
        *("class", "class_name", "category", "category_name", "cls", "label_name", "class_label"),
        *("labels", "classes", "class_id", "category_id"),
    ),
    "score": ("confidence", "conf", "probability", "prob", "scores", "confidence_score"),
    "cx": ("x_center", "center_x", "xc", "x_centre"),
    "cy": ("y_center", "center_y", "yc", "y_centre"),
    "w": ("box_width", "bbox_width", "box_w", "bbox_w", "bw", "width"),
    "h": ("box_height", "bbox_height", "box_h", "bbox_h", "bh", "height"),
    "angle": ("theta", "rotation", "angle_rad", "angle_deg"),
    "x": ("cx", "x_center", "center_x"),
    "y": ("cy", "y_center", "center_y"),
    "z": ("cz", "z_center", "center_z"),
    "l": ("length",),
    "yaw": ("heading", "angle", "theta"),
}
"""The other names that tools use for each standard field, in order of preference."""
NESTED = "box"
"""In place of a kind of box: one field that holds named coordinates, as Ultralytics writes."""
BY_WIDTH = "bboxes"
"""In place of a kind of box: one field of lists, whose length gives the kind."""
_LAYOUTS = (
    *((name, (name,)) for name in reversed(KINDS) if name != BOX3D.name),
    *((kind.name, kind.fields) for kind in (QUAD, RBOX)),
    *((QUAD.name, ("xyxyxyxy",)), (RBOX.name, ("xywhr",))),
    *((HBOX.name, fields) for fields in (HBOX.fields, QUAD.fields[:4], ("xyxy",))),
    *((BOX3D.name, fields) for fields in ((BOX3D.name,), BOX3D.fields)),
)
"""The sets of fields that can hold a box, most exact first."""


@lru_cache(maxsize=4096)
def normalise_name(name: str) -> str:
    """A name without letter case, spaces and punctuation."""
    return re.sub(r"[\s_.()-]+", "", name).casefold()


class Layout(NamedTuple):
    """The fields that hold one kind of box."""

    kind: str
    fields: tuple[str, ...]
    """One for each number, or one that holds the list of them."""

    @property
    def is_record_key(self) -> bool:
        """Whether it is one field named after its kind, such as "rbox", as in obbtool's records."""
        return self.fields == (self.kind,)


class Fields(NamedTuple):
    """Which of an input's fields can hold each role, and which can hold a box."""

    roles: Mapping[str, Sequence[str]]
    """For each role, such as "score", the fields that may hold it, in order of preference."""
    layouts: Sequence[Layout]
    """The boxes that there are fields for, in order of preference."""

    @classmethod
    def among(cls, names: Collection[str], options: ReadOptions) -> "Fields":
        """Find the fields by their usual names. The `fields` option overrides those."""
        chosen, ignored = tuple(options.named_fields.items()), frozenset(options.ignored_fields)
        return _find_fields(tuple(names), chosen, ignored, options.box)

    def with_one_field_per_role(self) -> Self:
        """Keep one field for each role. In a table, an empty cell is not filled from another."""
        return self._replace(roles={role: names[:1] for role, names in self.roles.items()})

    @property
    def numeric(self) -> tuple[str, ...]:
        """The fields that a parser may return as arrays of floats, since only numbers are kept."""
        scores = self.roles.get("score", ())
        if len(self.layouts) != 1 or len(scores) > 1 or self.layouts[0].kind not in KINDS:
            return ()
        names = [*self.layouts[0].fields, *(n for names in self.roles.values() for n in names)]
        return (*self.layouts[0].fields, *scores) if len(set(names)) == len(names) else ()

    def check_roles(self, names: Collection[str], locate: RowLocator, options: ReadOptions) -> None:
        """Refuse a misspelt field name, which would leave boxes without their image or score."""
        for role, name in options.named_fields.items():
            if name and role in ROLES and role not in self.roles:
                raise _no_such_field(role, names, locate(0), options)

    def check(
        self, names: Collection[str], place: str, options: ReadOptions, needs_box: bool
    ) -> None:
        """Refuse a header that lacks a named field, or whose box is missing or ambiguous."""
        for key in absent_fields(names, options):
            raise _no_such_field(key, names, place, options)
        starts_at_x1 = self.layouts and normalise_name(self.layouts[0].fields[0]) == "x1"
        if starts_at_x1 and {"x0", "y0"} <= set(map(normalise_name, names)) and not options.fields:
            raise ObbError(
                f"{place}: the box would be read starting from the columns x1 and y1, but there "
                "are also columns x0 and y0. If x0 and y0 are a corner, rename the columns so "
                "that the corners are numbered from 1. If they are not, pass "
                f"{options.spell('fields', {SKIP: 'x0'})}."
            )
        if needs_box and not self.layouts:
            raise ObbError(
                f"{place}: the columns {quote_list(names, 30)} do not hold a box. A box needs the "
                "columns 'cx, cy, w, h, angle', or 'x1, y1, ..., x4, y4', or 'xmin, ymin, xmax, "
                "ymax'. Rename your columns, or say which column holds each value, as in "
                f"{options.spell('fields', {'cx': 'x', 'cy': 'y'})}."
            )


@lru_cache(maxsize=64)  # Each chunk of an input asks again.
def _find_fields(
    names: tuple[str, ...],
    chosen_pairs: tuple[tuple[str, str], ...],
    ignored: frozenset[str],
    box: str | None,
) -> Fields:
    chosen = dict(chosen_pairs)
    originals = {normalise_name(name): name for name in reversed(names) if name not in ignored}

    def find_all(key: str) -> list[str]:
        wanted = [chosen[key]] if key in chosen else [key, *SYNONYMS.get(key, ())]
        matches = (
            name if name in names else originals.get(normalise_name(name))
            for name in wanted
            if name
        )
        found = dict.fromkeys(name for name in matches if name and name not in ignored)
        return [name for name in found if key in chosen or name not in chosen.values()]

    def find(key: str) -> str | None:
        return next(iter(find_all(key)), None)

    def corners_from(first: int) -> tuple[str, ...]:
        wanted = corner_names(min(len(names) // 2, MAX_CORNERS + 1), first)
        found = tuple(takewhile(bool, map(find, wanted)))
        return tuple(map(str, found[: len(found) // 2 * 2]))

    corners = corners_from(1)
    if len(corners) not in (4, 8):
        corners = corners_from(0) or corners
    layouts = [Layout(POLY.name, corners)] if len(corners) > 8 else []
    for kind, keys in _LAYOUTS:
        if keys[0] != "x1":
            found = tuple(filter(None, map(find, keys)))
        else:  # With an x3, two corners are an incomplete quad and not an hbox.
            found = () if len(corners) == 4 and find("x3") else corners
        if len(found) == len(keys):
            layouts.append(Layout(kind, found))
    layouts.sort(key=lambda layout: set(layout.fields).isdisjoint(chosen.values()))
    if box == BOX3D.name:
        layouts = [layout for layout in layouts if layout.kind == BOX3D.name]
    roles = {role: fields for role in ROLES if (fields := find_all(role))}
    if not layouts and (lists := find(BY_WIDTH) or find("boxes")):
        layouts.append(Layout(BY_WIDTH, (lists,)))
    if not layouts and (nested := find(NESTED)):
        layouts.append(Layout(NESTED, (nested,)))
        if "label" not in chosen and (name := find("name")):
            roles["label"] = [name]
    return Fields(roles, layouts)


def absent_fields(names: Collection[str], options: ReadOptions) -> dict[str, str]:
    """The entries of the `fields` option whose field, or its parent, is not among `names`."""
    present = set(map(normalise_name, names))
    return {
        key: name
        for key, name in options.named_fields.items()
        if name and present.isdisjoint(map(normalise_name, [name, name.split(".")[0]]))
    }


def _no_such_field(key: str, names: Collection[str], place: str, options: ReadOptions) -> ObbError:
    name = options.named_fields[key]
    return ObbError(
        f"{place}: you passed {options.spell('fields', {key: name})}, but no field is named "
        f"{quote(name)}. The fields are {quote_list(names, 30)}."
    )


def rename_reserved_keys(detections: Detections) -> Detections:
    """Prefix each extra key that the reader of a table would mistake for a standard field."""
    has_role = {
        "image": set(detections.images.used()) - {None},
        "label": set(detections.labels.used()) - {None},
        "score": detections.scores is not None,
    }
    reserved = [*ROLES, "x0", "x5", *(name for _, names in _LAYOUTS for name in names)]
    reserved += [name for key, has in has_role.items() if not has for name in SYNONYMS[key]]
    taken, columns = set(map(normalise_name, reserved)), {}
    for key, column in detections.extra_columns.items():
        field = key
        if normalise_name(key) in taken:
            while field in detections.extra_columns or field in columns:
                field = f"source_{field}"
            warn(
                f"the extra field {quote(key)} would later be mistaken for one of obbtool's "
                f"standard fields, so it is written as {quote(field)}."
            )
        columns[field] = column
    return replace(detections, extra_columns=columns)
