"""Box kinds, their corners and the angle conventions. Each is defined here and nowhere else.

    hbox   x1, y1, x2, y2
    rbox   cx, cy, w, h, angle
    quad   four x, y corners, in either winding
    poly   five or more corners

An rbox's width lies along (cos angle, sin angle), so with y downward it turns clockwise:

    +------> x
    |  `-.   ) angle, in radians
    v     `-. width
    y
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from obbtool.arguments import one_each
from obbtool.arrays import (
    Array,
    Floats,
    Indices,
    Rows,
    as_array,
    detached,
    namespace,
    take,
    to_compute_type,
    to_float64,
    to_numpy,
)
from obbtool.errors import Locate, ObbError

WIDTHS = {"hbox": 4, "rbox": 5, "quad": 8}
KINDS = (*WIDTHS, "poly")
MAX_CORNERS = 1024
MAX_MAGNITUDE = 1e100
LAYOUTS = {
    "hbox": "4 numbers (x1, y1, x2, y2)",
    "rbox": "5 numbers (cx, cy, w, h, angle)",
    "quad": "8 numbers (x, y of four corners)",
    "poly": f"an even 10 to {2 * MAX_CORNERS} numbers (x, y of each corner)",
}

ANGLE_UNITS = {"rad-cw": 1.0, "rad-ccw": -1.0, "deg-cw": math.pi / 180, "deg-ccw": -math.pi / 180}
"""What one unit of each convention is in obbtool's own, clockwise radians."""
ANGLE_ALIASES = {
    "cvat": "deg-cw",
    "detectron2": "deg-ccw",
    "mmcv": "rad-cw",
    "mmrotate": "rad-cw",
    "opencv": "deg-cw",
    "torchvision": "deg-ccw",
    "ultralytics": "rad-cw",
}
FULL_TURN = 6.2832
"""2π, rounded up as files print it."""


def kind_of(width: int) -> str | None:
    """The kind of box that has this many numbers, if any.

    >>> [kind_of(width) for width in (4, 5, 6, 8, 12)]
    ['hbox', 'rbox', None, 'quad', 'poly']
    """
    if width % 2 == 0 and 10 <= width <= 2 * MAX_CORNERS:
        return "poly"
    return {4: "hbox", 5: "rbox", 8: "quad"}.get(width)


def as_floats(values: ArrayLike, name: str) -> Floats:
    """Real numbers as float32 if they came no wider, and as float64 otherwise."""
    return to_numpy(to_compute_type(as_array(values, name)))


def as_boxes(values: ArrayLike, name: str) -> Floats:
    """A checked [N, width] array of boxes. A lone box becomes one row."""
    boxes: Floats = checked_boxes(as_floats(values, name), name)
    return boxes


def checked_boxes(boxes: Array, name: str) -> Array:
    """The same for floats that may be a tensor, and stay one."""
    if boxes.ndim == 1:
        boxes = boxes.reshape(min(len(boxes), 1), len(boxes) or WIDTHS["rbox"])
    if boxes.ndim != 2 or not kind_of(boxes.shape[1]):
        raise ObbError(
            f"{name}: shape {tuple(boxes.shape)} is not a list of boxes. Give one row a box, of 4 "
            f"numbers (hbox), 5 (rbox), 8 (quad) or an even 10 to {2 * MAX_CORNERS} (poly)."
        )
    check_boxes(detached(boxes), lambda row: f"{name}[{row}]")
    return boxes


def as_scores(values: ArrayLike, count: int) -> Floats:
    """A checked score for each of `count` boxes."""
    scores: Floats = checked_scores(as_floats(values, "scores"), count)
    return scores


def checked_scores(scores: Array, count: int) -> Array:
    """The same for floats that may be a tensor, and stay one."""
    check_scores(one_each(scores, count, "scores"), lambda row: f"scores[{row}]")
    return scores


def check_scores(scores: Floats, locate: Locate) -> None:
    """Refuse NaN and infinity."""
    if not (finite := namespace(scores).isfinite(scores)).all():
        row = int(to_numpy(finite).argmin())
        raise ObbError(f"{locate(row)}: the score is {scores[row]}. Correct or remove this box.")


def check_boxes(boxes: Floats, locate: Locate, sides: bool = True) -> None:
    """Refuse NaN, infinity and, unless told otherwise, negative sides."""
    if not len(boxes):
        return
    if not (float(boxes.min()) >= -MAX_MAGNITUDE and float(boxes.max()) <= MAX_MAGNITUDE):
        boxes = to_numpy(boxes)
        row, column = np.argwhere(~(np.abs(boxes, dtype=np.float64) <= MAX_MAGNITUDE))[0]
        raise ObbError(
            f"{locate(row)}: the box holds {boxes[row, column]}, but its numbers must be finite "
            f"(within ±{MAX_MAGNITUDE:g}). Correct or remove this box."
        )
    kind = kind_of(boxes.shape[1])
    if sides and kind in ("hbox", "rbox"):
        left, top = boxes.T[:2] if kind == "hbox" else (0, 0)
        if (negative := (boxes[:, 2] < left) | (boxes[:, 3] < top)).any():
            row = int(to_numpy(negative).argmax())
            raise ObbError(
                f"{locate(row)}: {kind} {boxes[row].tolist()} has a negative side. Check the "
                f"order of its {LAYOUTS[kind]}, or remove this box."
            )


def corners(boxes: Floats) -> Floats:
    """Boxes of any kind as rows of x, y corners.

    >>> corners(np.array([[5.0, 5, 4, 2, 0]]))
    array([[3., 4., 7., 4., 7., 6., 3., 6.]])
    """
    kind = kind_of(boxes.shape[1])
    if kind == "hbox":
        return boxes[:, [0, 1, 2, 1, 2, 3, 0, 3]]
    if kind != "rbox":
        return boxes
    wide = boxes.astype(np.float64)
    xs, ys = outlines(wide)
    return np.stack([(wide[:, 0] + xs).T, (wide[:, 1] + ys).T], axis=-1).reshape(-1, 8)


def centred(boxes: Array) -> tuple[Array, ...]:
    """Hboxes or rboxes as the five columns of an rbox."""
    columns = tuple(boxes[..., column] for column in range(boxes.shape[-1]))
    if len(columns) == WIDTHS["rbox"]:
        return columns
    x1, y1, x2, y2 = columns
    return (x1 + x2) / 2, (y1 + y2) / 2, x2 - x1, y2 - y1, namespace(boxes).zeros_like(x1)


def outlines(boxes: Array) -> tuple[Array, Array]:
    """The x and the y of each corner, as [corners, N], from each box's own first two numbers."""
    xp, kind = namespace(boxes), kind_of(boxes.shape[1])
    if kind != "rbox":
        points = boxes.T[[0, 1, 2, 1, 2, 3, 0, 3]] if kind == "hbox" else boxes.T
        return points[0::2] - points[0], points[1::2] - points[1]
    w, h, cos, sin = boxes[:, 2] / 2, boxes[:, 3] / 2, xp.cos(boxes[:, 4]), xp.sin(boxes[:, 4])
    along, across = xp.stack([-w, w, w, -w]), xp.stack([-h, -h, h, h])
    return along * cos - across * sin, along * sin + across * cos


def untangled(boxes: Array) -> Array:
    """The same boxes, with two corners of each self-crossing quad swapped.

    >>> untangled(np.array([[0.0, 0, 4, 0, 0, 2, 4, 2]]))
    array([[0., 0., 4., 0., 4., 2., 0., 2.]])
    """
    if kind_of(boxes.shape[1]) != "quad" or not len(boxes):
        return boxes
    xp, plain = namespace(boxes), detached(boxes)
    step = 4096 if xp is np else len(boxes)  # On the host, pieces that stay in cache.
    pieces = [plain[start : start + step] for start in range(0, len(boxes), step)]
    turns = xp.hstack(list(map(_turns, pieces)))
    # A bow tie turns each way twice, at neighbouring corners.
    left, right = turns > 0, turns < 0
    changes = left & right[[1, 2, 3, 0]] | right & left[[1, 2, 3, 0]]
    first_crosses_third, second_crosses_fourth = changes[0] & changes[2], changes[1] & changes[3]
    if not (first_crosses_third | second_crosses_fourth).any():
        return boxes
    mended = xp.where(first_crosses_third[:, None], boxes[:, [0, 1, 4, 5, 2, 3, 6, 7]], boxes)
    return xp.where(second_crosses_fourth[:, None], boxes[:, [0, 1, 2, 3, 6, 7, 4, 5]], mended)


def _turns(quads: Array) -> Array:
    """Positive where the outline turns one way at a corner, and negative for the other."""
    points = to_float64(quads.T[[6, 7, 0, 1, 2, 3, 4, 5, 6, 7, 0, 1]])
    sides = points[2:] - points[:-2]
    dx, dy = sides[0::2], sides[1::2]
    return dx[:-1] * dy[1:] - dy[:-1] * dx[1:]


@dataclass(frozen=True, eq=False)
class BoxColumn:
    """Boxes that may differ in kind, each kept as it was given.

    Row i is `numbers[i, :widths[i]]`. `widths` is None when every row is used in full.
    """

    numbers: Floats
    widths: Indices | None = None

    @classmethod
    def concatenate(cls, columns: Sequence[Self]) -> Self:
        columns = [column for column in columns if len(column)] or columns[:1]
        widest = max(column.numbers.shape[1] for column in columns)
        if all(c.widths is None and c.numbers.shape[1] == widest for c in columns):
            return cls(np.concatenate([column.numbers for column in columns]))
        numbers = [np.pad(c.numbers, [(0, 0), (0, widest - c.numbers.shape[1])]) for c in columns]
        widths = [
            np.full(len(c), c.numbers.shape[1]) if c.widths is None else c.widths for c in columns
        ]
        return cls(np.concatenate(numbers), np.concatenate(widths))

    @classmethod
    def of_kinds(cls, parts: Sequence[tuple[Indices, Floats]]) -> Self:
        """The opposite of `by_kind`."""
        whole = cls.concatenate([cls(boxes) for _, boxes in parts])
        return (
            whole[np.argsort(np.concatenate([rows for rows, _ in parts]))] if parts[1:] else whole
        )

    def __len__(self) -> int:
        return len(self.numbers)

    def __getitem__(self, rows: Rows) -> Self:
        are_indices = isinstance(rows, np.ndarray) and rows.dtype != bool
        numbers = take(self.numbers, rows) if are_indices else self.numbers[rows]
        return type(self)(numbers, None if self.widths is None else self.widths[rows])

    def by_kind(self) -> Iterator[tuple[Indices, Floats]]:
        """Each set of boxes that fits one array, after their row numbers."""
        if self.widths is None or not len(self):
            yield np.arange(len(self)), self.numbers
            return
        for width in np.flatnonzero(np.bincount(self.widths)):
            rows = np.flatnonzero(self.widths == width)
            yield rows, self.numbers[rows, :width]

    def transformed(self, change: Callable[[Indices, Floats], Floats]) -> Self:
        """Apply `change(rows, boxes)`, which keeps the kind, to each kind."""
        if self.widths is None:
            return type(self)(change(np.arange(len(self)), self.numbers))
        numbers = np.zeros(self.numbers.shape)
        for rows, boxes in self.by_kind():
            numbers[rows, : boxes.shape[1]] = change(rows, boxes)
        return type(self)(numbers, self.widths)

    def uniform(self) -> Floats:
        """One array for all. Mixed kinds become polygons, whose last corner repeats to fill it."""
        parts = list(self.by_kind())
        if len(parts) == 1:
            return parts[0][1]
        outlines = [(rows, corners(untangled(boxes))) for rows, boxes in parts]
        polygons = np.empty((len(self), max(outline.shape[1] for _, outline in outlines)))
        for rows, outline in outlines:
            width = outline.shape[1]
            polygons[rows, :width] = outline
            polygons[rows, width:] = np.tile(outline[:, -2:], (polygons.shape[1] - width) // 2)
        return polygons
