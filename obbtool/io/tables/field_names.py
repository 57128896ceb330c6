"""Which of a table's fields is the image, the class, the score or the box, by their names."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from itertools import takewhile
from typing import NamedTuple, Self

from obbtool.core.boxes import BOX3D, HBOX, KINDS, MAX_CORNERS, POLY, QUAD, RBOX
from obbtool.core.detections import Detections
from obbtool.core.errors import Locate, ObbError, listed, quoted, warn
from obbtool.io.options import ROLES, SKIP, ReadOptions, corner_names

USUAL_NAMES = {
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
NESTED, BY_WIDTH = "box", "bboxes"
"""In place of a kind: Ultralytics' field of named coordinates, and lists of any length."""
_LAYOUTS = (
    *((name, (name,)) for name in reversed(KINDS) if name != BOX3D.name),
    *((kind.name, kind.fields) for kind in (QUAD, RBOX)),
    *((QUAD.name, ("xyxyxyxy",)), (RBOX.name, ("xywhr",))),
    *((HBOX.name, fields) for fields in (HBOX.fields, QUAD.fields[:4], ("xyxy",))),
    *((BOX3D.name, fields) for fields in ((BOX3D.name,), BOX3D.fields)),
)
"""The sets of fields that can hold a box, most exact first."""


@lru_cache(maxsize=4096)
def plain(name: str) -> str:
    """A name without letter case, spaces and punctuation."""
    return re.sub(r"[\s_.()-]+", "", name).casefold()


class Layout(NamedTuple):
    kind: str
    fields: tuple[str, ...]
    """One for each number, or one that holds the list of them."""


class Fields(NamedTuple):
    roles: Mapping[str, Sequence[str]]
    """The fields that may hold each of a record's own keys, in order of preference."""
    layouts: Sequence[Layout]
    """The boxes that there are fields for, in order of preference."""

    @classmethod
    def among(cls, names: Collection[str], options: ReadOptions) -> "Fields":
        """Find the fields by their usual names. The `fields` option overrides those."""
        told, ignored = tuple(options.told_fields.items()), frozenset(options.ignored_fields)
        return cls._among(tuple(names), told, ignored, options.box)

    @classmethod
    @lru_cache(maxsize=64)  # Each chunk of an input asks again.
    def _among(
        cls,
        names: tuple[str, ...],
        pairs: tuple[tuple[str, str], ...],
        ignored: frozenset[str],
        box: str | None,
    ) -> "Fields":
        told = dict(pairs)
        by_plain = {plain(name): name for name in reversed(names) if name not in ignored}

        def find_all(key: str) -> list[str]:
            tries = [told[key]] if key in told else [key, *USUAL_NAMES.get(key, ())]
            exact = (name if name in names else by_plain.get(plain(name)) for name in tries if name)
            found = dict.fromkeys(name for name in exact if name and name not in ignored)
            return [name for name in found if key in told or name not in told.values()]

        def find(key: str) -> str | None:
            return next(iter(find_all(key)), None)

        def corners_from(first: int) -> tuple[str, ...]:
            found = tuple(takewhile(bool, map(find, corner_names(limit, first))))
            return tuple(map(str, found[: len(found) // 2 * 2]))

        limit = min(len(names) // 2, MAX_CORNERS + 1)
        corners = corners_from(1)
        if len(corners) not in (4, 8):
            corners = corners_from(0) or corners
        layouts = [Layout(POLY.name, corners)] if len(corners) > 8 else []
        for kind, keys in _LAYOUTS:
            if keys[0] != "x1":
                parts = tuple(filter(None, map(find, keys)))
            else:  # An x3 without the rest shows a damaged quad.
                parts = () if len(corners) == 4 and find("x3") else corners
            if len(parts) == len(keys):
                layouts.append(Layout(kind, parts))
        layouts.sort(key=lambda layout: set(layout.fields).isdisjoint(told.values()))
        if box == BOX3D.name:
            layouts = [layout for layout in layouts if layout.kind == BOX3D.name]
        roles = {role: found for role in ROLES if (found := find_all(role))}
        if not layouts and (lists := find(BY_WIDTH) or find("boxes")):
            layouts.append(Layout(BY_WIDTH, (lists,)))
        if not layouts and (nested := find(NESTED)):
            layouts.append(Layout(NESTED, (nested,)))
            if "label" not in told and (name := find("name")):
                roles["label"] = [name]
        return cls(roles, layouts)

    def of_a_header(self) -> Self:
        """In a table with a header, one column serves each role, even where a cell is empty."""
        return self._replace(roles={role: names[:1] for role, names in self.roles.items()})

    @property
    def numeric(self) -> tuple[str, ...]:
        """The fields that a tokeniser may give as arrays, since none of them is passed through."""
        scores = self.roles.get("score", ())
        if len(self.layouts) != 1 or len(scores) > 1 or self.layouts[0].kind not in KINDS:
            return ()
        names = [*self.layouts[0].fields, *(n for names in self.roles.values() for n in names)]
        return (*self.layouts[0].fields, *scores) if len(set(names)) == len(names) else ()

    def check_roles(self, names: Collection[str], locate: Locate, options: ReadOptions) -> None:
        """A misspelt name must not leave the boxes without their image, class or score."""
        for role, name in options.told_fields.items():
            if name and role in ROLES and role not in self.roles:
                raise _no_such_field(role, names, locate(0), options)

    def check(
        self, names: Collection[str], place: str, options: ReadOptions, needs_box: bool
    ) -> None:
        for key in absent_fields(names, options):
            raise _no_such_field(key, names, place, options)
        firsts = [plain(layout.fields[0]) for layout in self.layouts[:1]]
        if firsts == ["x1"] and {"x0", "y0"} <= set(map(plain, names)) and not options.fields:
            raise ObbError(
                f"{place}: the box would begin at x1 and y1. If x0 and y0 are a corner, number the "
                f"corners from 1. If they are not, pass {options.spell('fields', {SKIP: 'x0'})}."
            )
        if needs_box and not self.layouts:
            raise ObbError(
                f"{place}: no box is among {listed(names, 30)}. Give cx, cy, w, h, angle; or x1, "
                "y1 to x4, y4; or xmin, ymin, xmax, ymax. Or name them, as in "
                f"{options.spell('fields', {'cx': 'x', 'cy': 'y'})}."
            )


def absent_fields(names: Collection[str], options: ReadOptions) -> dict[str, str]:
    """The entries of the `fields` option that name none of these, nor a field nested in one."""
    return {
        key: name
        for key, name in options.told_fields.items()
        if name and {plain(name), plain(name.split(".")[0])}.isdisjoint(map(plain, names))
    }


def _no_such_field(key: str, names: Collection[str], place: str, options: ReadOptions) -> ObbError:
    name = options.told_fields[key]
    return ObbError(
        f"{place}: no field is named {quoted(name)}, as {options.spell('fields', {key: name})} "
        f"says. There are {listed(names, 30)}."
    )


def with_safe_keys(detections: Detections) -> Detections:
    """Prefix each extra key that the reader of a table would take for a standard field."""
    has_own = {
        "image": set(detections.images.used()) - {None},
        "label": set(detections.labels.used()) - {None},
        "score": detections.scores is not None,
    }
    claimed = [*ROLES, "x0", "x5", *(name for _, names in _LAYOUTS for name in names)]
    claimed += [name for key, has in has_own.items() if not has for name in USUAL_NAMES[key]]
    taken, columns = set(map(plain, claimed)), {}
    for key, column in detections.extra_columns.items():
        field = key
        if plain(key) in taken:
            while field in detections.extra_columns or field in columns:
                field = f"source_{field}"
            warn(f"{quoted(key)} would be misread as a field, so it is written as {quoted(field)}.")
        columns[field] = column
    return replace(detections, extra_columns=columns)
