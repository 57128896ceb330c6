"""The options for reading an input: the keywords of `read`, checked, as one value."""

import os
import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from enum import Enum, auto
from typing import Any, NamedTuple, Self

import numpy as np

from obbtool.core.arguments import as_count, as_in_range, as_width_height, split_keywords
from obbtool.core.arrays import Floats
from obbtool.core.boxes import (
    BOX3D,
    FULL_TURN,
    HBOX,
    KINDS,
    POLY,
    QUAD,
    RBOX,
    Boxes,
    radians_per_unit,
)
from obbtool.core.classes import Numbering, parse_numbering
from obbtool.core.detections import Detections
from obbtool.core.errors import (
    ObbError,
    OptionError,
    RowLocator,
    as_option_errors,
    one_of,
    option,
    option_name,
    quote,
    quote_list,
)
from obbtool.core.images import Size
from obbtool.core.names import Name
from obbtool.core.units import parse_unit
from obbtool.core.values import FrozenStruct
from obbtool.io.class_renames import RenamePairs, Renames, parse_renames
from obbtool.io.classes import class_names
from obbtool.ops.rounding import PRECISIONS

ROLES = ("image", "label", "score", "difficult")
"""What a field or a column can hold, apart from the box."""
SKIP = "_"
"""In `fields` and `columns`, this marks a field or a column to ignore."""

_FIELD_KEYS = (*ROLES, *KINDS, *(name for kind in KINDS.values() for name in kind.fields), SKIP)
_MAX_IMAGE_SIDE = 10**9


class _ReadKeywords(FrozenStruct, frozen=True):
    """One field for each keyword of `read`, which documents them.

    To add a reading option, add it here and to `read`. Every function and command that reads
    boxes then takes it. Check its value in `ReadOptions.__post_init__`.
    """

    format: str | None = None
    box: str | None = None
    columns: tuple[str, ...] | None = None
    angle: str | None = None
    classes: tuple[str, ...] | None = None
    first_class_id: int | None = None
    fields: tuple[tuple[str, str], ...] | None = None
    """Pairs of a role and the name of its field. An empty name means that there is no field."""
    image_size: tuple[float, float] | None = None
    images: str | None = None
    precision: str | None = None
    undo: tuple[str, ...] | None = None
    recursive: bool | None = None
    split: str | None = None
    layer: str | None = None
    crs: str | None = None
    to_crs: str | None = None
    unit: str | None = None
    class_numbers: str | None = None
    rename_classes: RenamePairs | None = None


READ_KEYWORDS: tuple[str, ...] = _ReadKeywords.__struct_fields__


class Role(Enum):
    """What an input is used as."""

    BOXES = auto()
    TRUTH = auto()
    """Ground truth, so a number after the box is not a score."""
    TILES = auto()
    """Detections on tiles. `crs` and `to_crs` apply to them only after merging."""
    AUDITED = auto()
    """The input of `check`, which reports faulty boxes and class names instead of stopping."""


class ClassScores(NamedTuple):
    """How to read an array that has a score for every class of every box."""

    path: str | None = None
    """The file of scores, if the input holds only the boxes."""
    floor: float | None = None
    """Only the scores above this are read."""
    background: int = -1
    """This class is not read."""


class ReadOptions(_ReadKeywords, frozen=True):
    """The user's keywords for one input, and what is known about it before it is read."""

    prefix: str = ""
    """The prefix of this input's options, such as "truth_", so that messages name the right one."""
    role: Role = Role.BOXES
    class_scores: ClassScores = ClassScores()

    # What the other input of a comparison implies for this one.
    default_split: str | None = None
    """The split to read if the input is a data set and `split` is not given."""
    default_unit: str | None = None
    """The unit that was declared for the other input. It applies if this one's is in doubt."""
    truth_numbering: Numbering | None = None
    """What the ground truth's class numbers mean. This decides which files of a run are read."""
    truth: Detections | None = None
    """Ground truth without its boxes, whose image sizes and order of classes `undo` may need."""

    # What the folder around a file implies.
    files_are_images: bool = False
    """Whether boxes that name no image take their file's name, as they always do in a folder."""
    data_set_sizes: Callable[[], Mapping[Name, Size]] | None = None
    """If the input is a data set's labels: returns the sizes of its images."""

    def __post_init__(self) -> None:
        # `format` is checked by the registry of formats, which imports this module.
        if self.box is not None:
            one_of("kind of box", self.box, KINDS)
        if self.columns is not None:
            ColumnOrder.parse(self.columns, option_name(self.prefix + "columns"))
        if self.angle is not None:
            radians_per_unit(self.angle)
        if self.first_class_id is not None:
            as_count(self.first_class_id, self.prefix + "first_class_id")
        for key, _ in self.fields or ():
            one_of("field", key, _FIELD_KEYS)
        if self.precision is not None:
            one_of("precision", self.precision, PRECISIONS)
        for step in self.undo or ():
            from obbtool.io.undo import parse_undo_step

            parse_undo_step(step, self.prefix + "undo")
        if not isinstance(self.split, str | None):
            raise OptionError(
                f"split is {self.split!r}, but must be the name of a split, such as 'val'."
            )
        if self.crs or self.to_crs:
            from obbtool.io.maps.systems import PIXEL, system

            for name in filter(None, (self.crs, self.to_crs != PIXEL and self.to_crs)):
                system(name)
        if self.unit is not None:
            parse_unit(self.unit)
        if self.class_numbers is not None:
            are_ids = parse_numbering(self.class_numbers) is Numbering.ID
            if are_ids and self.first_class_id is not None:
                raise OptionError(
                    f"{self.spell('first_class_id')} is for class numbers that are positions in "
                    f"the class list, but {self.spell('class_numbers', 'id')} says that they are "
                    "category ids. Leave out one of the two."
                )

    @property
    def is_truth(self) -> bool:
        """Whether the input is known to be ground truth, as a data set's labels are."""
        return self.role is Role.TRUTH or self.data_set_sizes is not None

    @property
    def is_audited(self) -> bool:
        return self.role is Role.AUDITED

    @property
    def renames(self) -> Renames:
        return Renames(self.rename_classes or (), self.prefix)

    def without_renames(self) -> Self:
        """For a caller that applies `renames` itself, once it has seen the other inputs too."""
        return self.replace(rename_classes=None)

    @property
    def named_fields(self) -> dict[str, str]:
        """The field that the user named for each role."""
        return {role: name for role, name in self.fields or () if role != SKIP}

    @property
    def ignored_fields(self) -> set[str]:
        """The fields that the user asked to ignore, unless they were also given a role."""
        used = self.named_fields.values()
        return {name for role, name in self.fields or () if role == SKIP and name not in used}

    def ignores(self, name: str) -> bool:
        """Whether the user asked to ignore this field, or the field that it is nested in."""
        return not self.ignored_fields.isdisjoint([name, name.partition(".")[0]])

    def with_ignored_fields(self, names: Iterable[str]) -> Self:
        pairs = tuple((SKIP, name) for name in dict.fromkeys(names))
        return self.replace(fields=(*(self.fields or ()), *pairs)) if pairs else self

    def spell(self, keyword: str, value: object = None) -> str:
        """Format an option of this input for a message, as a flag or a keyword, with its prefix."""
        return option(self.prefix + keyword, value)

    def in_radians(self, angles: Floats, locate: RowLocator) -> Floats:
        """Convert angles from the input's convention to clockwise radians."""
        if self.angle:
            # A negative factor turns 0 into -0.0. Adding zero changes it back to 0.0.
            return angles * radians_per_unit(self.angle) + 0.0
        if (too_large := np.abs(angles) > FULL_TURN).any() and not self.is_audited:
            row = int(too_large.argmax())
            raise ObbError(
                f"{locate(row)}: angle {angles[row]:g} is too large for radians. If these are "
                f"degrees, pass {self.spell('angle', 'deg-cw')} or "
                f"{self.spell('angle', 'deg-ccw')}."
            )
        return angles


def parse_read_options(keywords: Mapping[str, Any], prefix: str = "") -> ReadOptions:
    """Check keywords of `read`, and return them as options. An unknown keyword is a TypeError.

    `prefix` is what the caller wrote before each keyword, such as "truth_".
    """
    (keywords,) = split_keywords(keywords, READ_KEYWORDS)
    given = {key: value for key, value in keywords.items() if value is not None}
    classes = given.pop("classes", None)
    with as_option_errors():
        for key in given.keys() & _CONVERTERS.keys():
            given[key] = _CONVERTERS[key](given[key])
        if "image_size" in given:
            given["image_size"] = _as_image_size(given["image_size"], prefix + "image_size")
        if "rename_classes" in given:
            given["rename_classes"] = parse_renames(given["rename_classes"], prefix)
        options = ReadOptions(**given, prefix=prefix)
    # The classes may be in a file, and an error in that file is not a usage error.
    return options if classes is None else options.replace(classes=class_names(classes))


def split_read_options(
    reading: Mapping[str, Any], shared: Collection[str], prefix: str = "truth_"
) -> tuple[ReadOptions, ReadOptions]:
    """Split keywords of `read` between two inputs, and return the options of each.

    The first input gets the keywords with the prefix, and the `shared` keywords without it. The
    second gets every keyword without the prefix, but a shared `split` only if it is a data set.
    """
    prefixed, plain = split_keywords(
        reading, [prefix + key for key in READ_KEYWORDS], READ_KEYWORDS
    )
    first = {key: value for key, value in plain.items() if key in shared}
    first |= {
        key.removeprefix(prefix): value for key, value in prefixed.items() if value is not None
    }
    second = parse_read_options(plain)
    if "split" in shared and prefixed.get(f"{prefix}split") is None:
        second = second.replace(split=None, default_split=second.split)
    return parse_read_options(first, prefix).replace(default_unit=second.unit), second


def _as_tuple(names: str | Iterable[str]) -> tuple[str, ...]:
    return tuple(names.split(",") if isinstance(names, str) else names)


def _as_image_size(size: object, keyword: str) -> tuple[float, float]:
    width, height = (
        as_in_range(side, keyword, 1, _MAX_IMAGE_SIDE) for side in as_width_height(size, keyword)
    )
    return width, height


def _as_field_pairs(fields: Mapping[str, str | Sequence[str]]) -> tuple[tuple[str, str], ...]:
    pairs = []
    for key, names in fields.items():
        if isinstance(names, str):
            pairs.append((key, names))
        elif key == SKIP:
            pairs += [(key, name) for name in names]
        else:
            raise ObbError(f"fields: {quote(key)} is {quote(names)}. Give the name of one field.")
    return tuple(pairs)


_CONVERTERS: dict[str, Callable[[Any], object]] = {
    "columns": _as_tuple,
    "fields": lambda fields: _as_field_pairs(fields) if fields else None,
    "images": os.fspath,
    "undo": lambda steps: _as_tuple(steps) or None,
    "recursive": bool,
    "crs": str,
    "to_crs": str,
}
"""For each keyword that `read` takes in several forms, how to get the form that is stored."""

_COORDINATE = re.compile(r"(c[xy]|[wh]|[xy](?:min|max|[0-9]{1,4}))(?:/([WH]))?|(angle|yaw|[xyzl])")
_RECTANGLE_LAYOUTS = (RBOX.fields[:4], ("xmin", "ymin", "w", "h"), HBOX.fields, QUAD.fields[:4])
"""The ways to give an axis-aligned rectangle. An added angle rotates it about its centre."""


class ColumnOrder(NamedTuple):
    """The parsed `columns` option: what each position holds, in a row without field names."""

    names: tuple[str, ...]
    box: tuple[str, ...]
    """The names that hold the box, in order: "box" alone for all its numbers, or one for each."""
    normalised_by: Mapping[str, int]
    """For each normalised number, the image side that it was divided by: 0 width, 1 height."""

    @classmethod
    def parse(cls, columns: Sequence[str], option_name: str = "columns") -> Self:
        names, normalised_by = [], {}
        for name in map(str.strip, columns):
            if not (match := _COORDINATE.fullmatch(name)) and name not in ("box", *ROLES, SKIP):
                raise OptionError(
                    f"unknown column {quote(name)}. Choose from box, {', '.join(ROLES)} and _ "
                    "(which skips a column). Instead of box, you can name each number of the box, "
                    "as in cx,cy,w,h,angle or x1,y1,...,y4. Add /W or /H to a number that is "
                    "normalised by the image's width or height."
                )
            names.append(name.partition("/")[0])
            if match and match[2]:
                normalised_by[match[1]] = "WH".index(match[2])
        used = [name for name in names if name != SKIP]
        if len(set(used)) < len(used) or not (box := _find_box_layout(set(used) - set(ROLES))):
            raise OptionError(
                f"{option_name} is {quote_list(columns, 20)}, but must name each column at most "
                "once, and must describe exactly one box. Write box for all the numbers of the "
                "box, as in label,score,box. Or name each number. For a rectangle, write "
                "cx,cy,w,h or xmin,ymin,w,h or xmin,ymin,xmax,ymax, and add angle if it is "
                "rotated. For corners, write x1,y1,x2,y2 and so on. For a 3D box, write "
                "x,y,z,l,w,h,yaw."
            )
        return cls(tuple(names), box, normalised_by)

    @property
    def is_normalised(self) -> bool:
        """Whether every number is normalised along its axis, so that it can be scaled later."""
        axes = {name: int(name[0] in "yh" or name == "cy") for name in self.box}
        return self.normalised_by == axes

    @np.errstate(all="ignore")  # A box that overflows is refused later, as any infinite box is.
    def build_boxes(self, numbers: Floats, image_sizes: Floats | None) -> Boxes:
        """Make boxes from [N, len(self.box)] numbers, which are scaled in place if sizes are given.

        Each number is scaled by itself, so a rectangle stays a rectangle.
        """
        if image_sizes is not None:
            for name, side in self.normalised_by.items():
                numbers[:, self.box.index(name)] *= image_sizes[:, side]
        if self.box == BOX3D.fields:
            return Boxes(numbers, BOX3D)
        if len(self.box) > 5:
            return Boxes(numbers, QUAD if len(self.box) == 8 else POLY)
        if self.box == RBOX.fields:
            return Boxes(numbers, RBOX)
        position, size_or_end, angles = np.split(numbers, [2, 4], axis=1)
        start = position - size_or_end / 2 if "cx" in self.box else position
        end = start + size_or_end if "w" in self.box else size_or_end
        if "angle" not in self.box:
            return Boxes(np.hstack([start, end]), HBOX)
        return Boxes(np.hstack([(start + end) / 2, end - start, angles]), RBOX)


def corner_names(count: int, first: int = 1) -> tuple[str, ...]:
    """The names x1, y1, x2, y2 and so on, for `count` corners that are numbered from `first`."""
    return tuple(f"{axis}{corner}" for corner in range(first, first + count) for axis in "xy")


def _find_box_layout(names: set[str]) -> tuple[str, ...] | None:
    """The names in their standard order, or None if they do not make up exactly one box."""
    rotated = [(*layout, "angle") for layout in _RECTANGLE_LAYOUTS]
    layouts = [("box",), BOX3D.fields, *_RECTANGLE_LAYOUTS, *rotated]
    if len(names) in POLY.widths:
        layouts += [corner_names(len(names) // 2, first) for first in (0, 1)]
    return next((layout for layout in layouts if set(layout) == names), None)
