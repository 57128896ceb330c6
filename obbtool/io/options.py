"""An argument that is a table or a path to one. Every function that takes a table takes both."""

import os
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from numbers import Integral
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from obbtool.core.angles import FULL_TURN, radians_per_unit
from obbtool.core.arguments import FilePath, as_pair, split_keywords
from obbtool.core.arrays import Floats
from obbtool.core.boxes import BOX3D, HBOX, KINDS, POLY, QUAD, RBOX, Boxes
from obbtool.core.class_table import Numbering, numbering_named
from obbtool.core.detections import Detections
from obbtool.core.errors import (
    Locate,
    ObbError,
    argument,
    checking_options,
    listed,
    one_of,
    option,
    quoted,
)
from obbtool.core.images import Size
from obbtool.core.names import Name
from obbtool.core.units import unit_named
from obbtool.core.values import Value
from obbtool.io.classes import ClassList, class_names
from obbtool.ops.rounding import PRECISIONS

# JOINED from io.columns: The `columns` option: what each position in a row without field names
# holds.


ROLES, SKIP = ("image", "label", "score", "difficult"), "_"
_NUMBER = re.compile(r"(c[xy]|[wh]|[xy](?:min|max|[0-9]{1,4}))(?:/([WH]))?|(angle|yaw|[xyzl])")
_UPRIGHT = (RBOX.fields[:4], ("xmin", "ymin", "w", "h"), HBOX.fields, QUAD.fields[:4])
"""The ways to give a rectangle, which an angle then turns about its centre."""


class Columns(NamedTuple):
    names: tuple[str, ...]
    box: tuple[str, ...]
    """The names that hold the box, in order: "box" alone for all its numbers, or one for each."""
    sides: Mapping[str, int] = {}
    """The normalised numbers, each with its side of the image: 0 for width, 1 for height."""

    @classmethod
    def parse(cls, given: Sequence[str], argument: str) -> Self:
        """`argument` names the option in an error."""
        names, sides = [], {}
        for name in map(str.strip, given):
            if not (found := _NUMBER.fullmatch(name)) and name not in ("box", *ROLES, SKIP):
                raise ObbError(
                    f"unknown column {quoted(name)}. Choose from box, {', '.join(ROLES)} and _; or "
                    "name the box's numbers, as in cx,cy,w,h,angle or x1,y1,...,y4, with /W or /H "
                    "after one that is normalised."
                )
            names.append(name.partition("/")[0])
            if found and found[2]:
                sides[found[1]] = "WH".index(found[2])
        named = [name for name in names if name != SKIP]
        if len(set(named)) < len(named) or not (box := _in_order(set(named) - set(ROLES))):
            raise ObbError(
                f"{argument} is {listed(given, 20)}. Name each column at most once, and one box: "
                "box for all its numbers, as in label,score,box; cx,cy,w,h, xmin,ymin,w,h or "
                "xmin,ymin,xmax,ymax, with any angle; x1,y1 and so on for each corner; or "
                "x,y,z,l,w,h,yaw."
            )
        return cls(tuple(names), box, sides)

    @property
    def is_normalised(self) -> bool:
        """Whether every number is normalised along its own axis, so that scaling can wait."""
        axes = {name: int(name[0] in "yh" or name == "cy") for name in self.box}
        return self.sides == axes

    @np.errstate(all="ignore")  # What overflows is refused later, as any infinite box is.
    def boxes(self, columns: Mapping[str, Floats], sizes: Floats | None) -> Boxes:
        """From columns of single numbers. Each is scaled alone, so a rectangle stays one."""
        numbers = np.column_stack([columns[name] for name in self.box])
        for name, side in self.sides.items():
            assert sizes is not None
            numbers[:, self.box.index(name)] *= sizes[:, side]
        if self.box == BOX3D.fields:
            return Boxes(numbers, BOX3D)
        if len(self.box) > 5:
            return Boxes(numbers, QUAD if len(self.box) == 8 else POLY)
        start, size, angles = np.split(numbers, [2, 4], axis=1)
        if self.box[:4] == RBOX.fields[:4] and "angle" in self.box:
            return Boxes(numbers, RBOX)
        start = start - size / 2 if "cx" in self.box else start
        end = start + size if "w" in self.box else size
        if "angle" not in self.box:
            return Boxes(np.hstack([start, end]), HBOX)
        return Boxes(np.hstack([(start + end) / 2, end - start, angles]), RBOX)


def corner_names(count: int, first: int = 1) -> tuple[str, ...]:
    return tuple(f"{axis}{corner}" for corner in range(first, first + count) for axis in "xy")


def _in_order(names: set[str]) -> tuple[str, ...] | None:
    layouts = [("box",), BOX3D.fields, *_UPRIGHT, *((*own, "angle") for own in _UPRIGHT)]
    if len(names) in POLY.widths:
        layouts += [corner_names(len(names) // 2, first) for first in (0, 1)]
    return next((own for own in layouts if set(own) == names), None)


# JOINED from io.options: An argument that is a table or a path to one. Every function that takes a
# table takes both.


FIELDS = (*ROLES, *KINDS, *(name for kind in KINDS.values() for name in kind.fields), SKIP)


class ReadOptions(Value, frozen=True):
    """The user's options for reading an input: what the file cannot say itself."""

    format: str | None = None
    box: str | None = None
    columns: tuple[str, ...] | None = None
    angle: str | None = None
    classes: tuple[str, ...] | None = None
    first_class_id: int | None = None
    class_numbers: str | None = None
    unit: str | None = None
    fields: tuple[tuple[str, str], ...] | None = None
    """Pairs of a field's role and its name in the file. An empty name means that it is absent."""
    image_size: tuple[float, float] | None = None
    images: str | None = None
    """A folder of image files."""
    precision: str | None = None
    undo: tuple[str, ...] | None = None
    """The mistaken conventions to undo, by name."""
    layer: str | None = None
    crs: str | None = None
    """The system of map coordinates, or of world files, that name none."""
    to_crs: str | None = None
    are_tiles: bool = False
    """If so, `crs` and `to_crs` wait until the boxes are in their scenes."""
    recursive: bool | None = None
    """Whether a folder's subfolders are read too. Unless it is said, boxes there are an error."""
    split: str | None = None
    """The split to read of a data set, which the input must then be."""
    default_split: str | None = None
    """The split to read if the input turns out to be a data set."""
    prefers_labels: bool = False
    """Whether a run's labels/, if they have scores, come before its predictions.json."""
    are_shards: bool = False
    """Whether several inputs are parts of one detector's output, which should not overlap."""
    truth: Detections | None = None
    """Ground truth without its boxes, whose image sizes and order of classes `undo` may need."""
    is_lenient: bool = False
    """Whether to let through the faults that an audit reports."""
    scores: str | None = None
    """A separate file of scores, for an input that holds only boxes."""
    score_floor: float | None = None
    background: int = -1
    """With a score per class: this class, and scores not above `score_floor`, are dropped."""
    files_are_images: bool = False
    """Whether boxes that name no image take their file's name, as they always do in a folder."""
    has_other_inputs: bool = False
    """If so, a batch's images take its file's name too, since another counts them from 0 also."""
    default_unit: str | None = None
    """The other input's declared unit, which serves if this one's is in doubt."""
    is_truth: bool = False
    """Whether the input is known to be ground truth."""
    data_set_sizes: Callable[[], Mapping[Name, Size]] = dict
    """The sizes of a data set's pictures, for columns that are scaled as they are read."""
    prefix: str = ""
    """The prefix of this input's options, such as "truth_", so that messages name the right one."""

    def __post_init__(self) -> None:
        if self.box is not None:
            one_of("kind of box", self.box, KINDS)
        if self.angle is not None:
            radians_per_unit(self.angle)
        if not isinstance(self.first_class_id, Integral | None):
            raise ObbError(f"first_class_id is {self.first_class_id!r}. Give a whole number.")
        if self.unit is not None:
            unit_named(self.unit)
        if self.class_numbers is not None:
            is_id = numbering_named(self.class_numbers) is Numbering.ID
            if is_id and self.first_class_id is not None:
                raise ObbError(
                    f"{self.spell('first_class_id')} is for indices, so it cannot go with "
                    f"{self.spell('class_numbers', 'id')}."
                )
        if not isinstance(self.split, str | None):
            raise ObbError(f'split is {self.split!r}. Give its name, such as "val".')
        for key, _ in self.fields or ():
            one_of("field", key, FIELDS)
        for step in self.undo or ():
            from obbtool.io.undo import parsed

            parsed(step)
        if self.precision is not None:
            one_of("precision", self.precision, PRECISIONS)
        if self.crs or self.to_crs:
            from obbtool.io.maps.systems import PIXEL, system

            for name in filter(None, (self.crs, self.to_crs != PIXEL and self.to_crs)):
                system(name)
        if self.columns is not None:
            Columns.parse(self.columns, argument(self.prefix + "columns"))

    @property
    def told_fields(self) -> dict[str, str]:
        """The field that the user named for each role."""
        return {role: name for role, name in self.fields or () if role != SKIP}

    @property
    def ignored_fields(self) -> set[str]:
        told = self.told_fields.values()
        return {name for role, name in self.fields or () if role == SKIP and name not in told}

    def ignores(self, name: str) -> bool:
        """Whether the user passes over this field, or over the one that it is nested in."""
        return not self.ignored_fields.isdisjoint([name, name.partition(".")[0]])

    def ignoring(self, names: Iterable[str]) -> Self:
        pairs = tuple((SKIP, name) for name in dict.fromkeys(names))
        return self.replace(fields=(*(self.fields or ()), *pairs)) if pairs else self

    def spell(self, keyword: str, value: object = None) -> str:
        """One of these options as the caller would write it."""
        return option(self.prefix + keyword, value)

    def in_radians(self, angles: Floats, locate: Locate) -> Floats:
        """Angles in the input's convention, as clockwise radians."""
        if self.angle:
            # Adding zero turns the -0.0 of a reversed upright box back into 0.0.
            return angles * radians_per_unit(self.angle) + 0.0
        if (large := np.abs(angles) > FULL_TURN).any() and not self.is_lenient:
            row = int(large.argmax())
            raise ObbError(
                f"{locate(row)}: angle {angles[row]:g} is too large for radians. If these are "
                f"degrees, pass {self.spell('angle', 'deg-cw')} or "
                f"{self.spell('angle', 'deg-ccw')}."
            )
        return angles


Fields = Mapping[str, str | Sequence[str]]
_FOR_FILES_ALONE = ("format", "box", "columns", "angle", "fields", "split", "layer")


def described(reading: Mapping[str, Any]) -> ReadOptions:
    """The options that a function's further keywords give, all of which must be `read`'s."""
    return read_options(**split_keywords(reading, READ_KEYWORDS)[0])


def described_apart(
    reading: Mapping[str, Any], shared: Collection[str], prefix: str = "truth_"
) -> tuple[ReadOptions, ReadOptions]:
    """The same for two inputs. The first has the `shared` keywords, and those with the prefix.

    A shared `split` is for the second input only if that is a data set too.
    """
    own, other = split_keywords(reading, [prefix + key for key in READ_KEYWORDS], READ_KEYWORDS)
    first = {key: value for key, value in other.items() if key in shared}
    first |= {key.removeprefix(prefix): value for key, value in own.items() if value is not None}
    second = read_options(**other)
    if "split" in shared and own.get(f"{prefix}split") is None:
        second = second.replace(split=None, default_split=second.split)
    return read_options(prefix, **first).replace(default_unit=second.unit), second


READ_KEYWORDS = (
    *("format", "box", "columns", "angle", "classes", "first_class_id", "fields"),
    *("image_size", "images", "precision", "undo", "recursive", "split"),
    *("layer", "crs", "to_crs", "unit", "class_numbers"),
)


def read_options(
    prefix: str = "",
    *,
    format: str | None = None,
    box: str | None = None,
    columns: str | Sequence[str] | None = None,
    angle: str | None = None,
    classes: ClassList | None = None,
    first_class_id: int | None = None,
    fields: Fields | None = None,
    image_size: ArrayLike | None = None,
    images: FilePath | None = None,
    precision: str | None = None,
    undo: str | Sequence[str] | None = None,
    recursive: bool | None = None,
    split: str | None = None,
    layer: str | None = None,
    crs: object = None,
    to_crs: object = None,
    unit: str | None = None,
    class_numbers: str | None = None,
) -> ReadOptions:
    """The keywords of `read`, checked, as one value."""
    if isinstance(columns, str):
        columns = columns.split(",")
    if isinstance(undo, str):
        undo = undo.split(",")
    names = None if classes is None else class_names(classes)
    with checking_options():
        return ReadOptions(
            format=format,
            box=box,
            columns=None if columns is None else tuple(columns),
            angle=angle,
            classes=names,
            first_class_id=first_class_id,
            fields=tuple(_pairs(fields)) if fields else None,
            image_size=None if image_size is None else as_pair(image_size, "image_size"),
            images=None if images is None else os.fspath(images),
            precision=precision,
            undo=tuple(undo) if undo else None,
            recursive=None if recursive is None else bool(recursive),
            unit=unit,
            class_numbers=class_numbers,
            split=split,
            layer=layer,
            crs=None if crs is None else str(crs),
            to_crs=None if to_crs is None else str(to_crs),
            prefix=prefix,
        )


def _pairs(fields: Fields) -> Iterator[tuple[str, str]]:
    for key, names in fields.items():
        if key == SKIP and not isinstance(names, str):
            yield from ((key, name) for name in names)
        elif isinstance(names, str):
            yield key, names
        else:
            raise ObbError(f"fields: {quoted(key)} is {quoted(names)}. Give the name of one field.")
