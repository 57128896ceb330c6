"""The `columns` option: what each position in a row without field names holds."""

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple, Self

import numpy as np

from obbtool.core.arrays import Floats
from obbtool.core.boxes import BOX3D, HBOX, POLY, QUAD, RBOX, Boxes
from obbtool.core.errors import ObbError, listed, quoted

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
