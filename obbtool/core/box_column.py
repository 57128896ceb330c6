"""A table's column of boxes, which may differ in kind and in their number of corners."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from itertools import accumulate, compress
from typing import Any

import numpy as np

from obbtool.core.affine import Affine
from obbtool.core.arrays import Array, Floats, Indices, Mask, Rows
from obbtool.core.boxes import POLY, Boxes, BoxKind, footprint_advice
from obbtool.core.errors import ObbError
from obbtool.core.polygons import find_self_crossing, pad_corners, untangle_quads

_MAX_PADDING_FACTOR = 2
"""Polygons are padded into one array only if that makes them at most this many times larger."""
_MAX_CROSSING_FRACTION = 0.2
_MANY_PARTS = 4
"""A column with more parts holds outlines, whose bounds are small and slow to find, so are kept."""


class BoxColumn:
    """Boxes of any kinds. Each box keeps its kind and its numbers as they were given.

    Boxes of the same kind and width are stored together, in one of `parts`. The index is a pair of
    arrays, and row i is `parts[codes[i]][positions[i]]`. A column with one part needs no index.
    """

    __slots__ = ("_bounds", "_index", "parts")

    def __init__(self, *parts: Boxes, index: tuple[Indices, Indices] | None = None) -> None:
        self.parts, self._index = parts, index
        self._bounds: Floats | None = None

    @classmethod
    def from_boxes(cls, boxes: Boxes) -> "BoxColumn":
        """Make a column from `Boxes`. This is the inverse of `to_boxes`."""
        return boxes.column if isinstance(boxes, RaggedBoxes) else cls(boxes)

    @classmethod
    def from_parts(cls, parts: Sequence[tuple[Indices, Boxes]]) -> "BoxColumn":
        """Make a column from pairs of row numbers and boxes, such as `by_kind` returns.

        Parts with the same kind and width are joined.
        """
        if len(parts) == 1:
            return cls(parts[0][1])
        by_layout = defaultdict(list)
        for rows, boxes in [part for part in parts if len(part[1])] or parts[:1]:
            by_layout[boxes.width, boxes.kind.name].append((rows, boxes))
        codes, positions = np.empty((2, sum(len(rows) for rows, _ in parts)), np.int64)
        joined = []
        for code, key in enumerate(sorted(by_layout)):
            rows = np.concatenate([rows for rows, _ in by_layout[key]])
            codes[rows], positions[rows] = code, np.arange(len(rows))
            same = [boxes for _, boxes in by_layout[key]]
            joined.append(_concatenate_boxes(same) if same[1:] else same[0])
        return cls(*joined, index=(codes, positions)) if joined[1:] else cls(joined[0][positions])

    def replace_rows(self, rows: Indices, new: "BoxColumn") -> "BoxColumn":
        """Return a copy of the column with the `new` boxes in these rows."""
        if len({(part.kind, part.width, part.dtype) for part in (*self.parts, *new.parts)}) == 1:
            numbers = self.to_boxes().numbers.copy()
            numbers[rows] = new.to_boxes().numbers
            return BoxColumn(self.parts[0].with_numbers(numbers))
        others = np.delete(np.arange(len(self)), rows)
        parts = [(others[positions], boxes) for positions, boxes in self[others].by_kind()]
        return self.from_parts(
            parts + [(rows[positions], boxes) for positions, boxes in new.by_kind()]
        )

    @classmethod
    def concatenate(cls, columns: Sequence["BoxColumn"]) -> "BoxColumn":
        columns = [column for column in columns if len(column)] or columns[:1]
        if len({(part.kind, part.width) for column in columns for part in column.parts}) == 1:
            return cls(_concatenate_boxes([column.to_boxes() for column in columns]))
        starts = accumulate(map(len, columns), initial=0)
        return cls.from_parts(
            [
                (rows + start, boxes)
                for column, start in zip(columns, starts, strict=False)
                for rows, boxes in column.by_kind()
            ]
        )

    def __len__(self) -> int:
        return len(self.parts[0] if self._index is None else self._index[0])

    def __getitem__(self, rows: Rows) -> "BoxColumn":
        if self._index is None:
            return BoxColumn(self.parts[0][rows])
        return BoxColumn(*self.parts, index=(self._index[0][rows], self._index[1][rows]))

    def by_kind(self) -> list[tuple[Indices, Boxes]]:
        """Return the row numbers and the boxes of each kind and width, narrowest first."""
        if self._index is None:
            return [(np.arange(len(self)), self.parts[0])]
        codes, positions = self._index
        order = np.argsort(codes.astype(np.int16), kind="stable")  # A radix sort, for 16 bits.
        ends = np.bincount(codes, minlength=len(self.parts)).cumsum().tolist()
        parts = [
            (rows := order[start:end], _take_boxes(part, positions[rows]))
            for part, start, end in zip(self.parts, [0, *ends], ends, strict=False)
            if start < end
        ]
        return parts or [(order, self.parts[0][order])]

    def kinds(self) -> set[BoxKind]:
        if self._index is None:
            return {self.parts[0].kind}
        used = compress(self.parts, np.bincount(self._index[0]).tolist())
        return {part.kind for part in used} or {self.parts[0].kind}

    def is_kind(self, kind: BoxKind) -> Mask:
        """Return which boxes are of this kind."""
        return np.asarray(self.measure(lambda boxes: np.full(len(boxes), boxes.kind is kind)))

    @property
    def is_3d(self) -> bool:
        return any(part.kind.is_3d for part in self.parts) and any(k.is_3d for k in self.kinds())

    def map(self, change: Callable[[Indices, Boxes], Boxes]) -> "BoxColumn":
        """Apply `change(rows, boxes)` to each part. It may return boxes of another kind."""
        parts = [(rows, change(rows, boxes)) for rows, boxes in self.by_kind()]
        if [id(boxes) for _, boxes in parts] == list(map(id, self.parts)):
            return self
        return self.from_parts(parts)

    def compact(self) -> "BoxColumn":
        """Copy the rows, so that the larger column they were selected from can be freed."""
        return self.from_parts(self.by_kind())

    def measure(self, function: Callable[[Boxes], Array]) -> Array:
        """Call a function on each part, and join the results into one array in row order."""
        if self._index is None:
            return function(self.parts[0])
        parts = self.by_kind()
        values = np.concatenate([function(boxes) for _, boxes in parts])
        values[np.concatenate([rows for rows, _ in parts])] = values.copy()
        return values

    def bounds(self) -> Floats:
        """Return each box's axis-aligned bounding box, in float64."""
        if self._bounds is not None:
            return self._bounds.copy()
        bounds = np.asarray(self.measure(lambda boxes: boxes.astype(np.float64).bounding_boxes()))
        if len(self.parts) > _MANY_PARTS:
            self._bounds = bounds.copy()
        return bounds

    def transform(self, affine: Affine) -> "BoxColumn":
        return self.map(lambda rows, boxes: boxes.transform(affine.take(rows)))

    def to_boxes(self) -> Boxes:
        """Return all rows as one `Boxes`.

        Mixed kinds become polygons. A polygon with fewer corners than others repeats its last one.
        """
        if self._index is None:
            return self.parts[0]
        if len(parts := self.by_kind()) == 1:
            return parts[0][1]
        if self.is_3d:
            raise ObbError(f"3D boxes cannot be mixed with 2D boxes. {footprint_advice()}")
        widest = max(8, *(boxes.width for _, boxes in parts))
        unpadded_size = sum(len(boxes) * max(boxes.width, 8) for _, boxes in parts)
        if widest * len(self) <= _MAX_PADDING_FACTOR * unpadded_size:
            return Boxes.by_width(self.measure(lambda boxes: _as_polygons(boxes, widest)))

        def pad_to_power_of_two(rows: Indices, boxes: Boxes) -> Boxes:
            """Each width needs its own call to the backend, so only a few widths are used."""
            width = min(1 << (max(boxes.width, 8) - 1).bit_length(), widest)
            return Boxes(_as_polygons(boxes, width), POLY)

        return RaggedBoxes(self.map(pad_to_power_of_two))


class RaggedBoxes(Boxes):
    """Polygons whose numbers of corners differ so much that one array would be mostly padding.

    Overlaps and NMS process them one part at a time. Reading `numbers` builds the padded array.
    """

    __slots__ = ("column",)

    def __init__(self, column: BoxColumn) -> None:
        self.column, self.kind = column, POLY

    @property
    def numbers(self) -> Floats:
        width = self.width
        return np.asarray(self.column.measure(lambda boxes: pad_corners(boxes.numbers, width)))

    @property
    def width(self) -> int:
        return max(part.width for part in self.column.parts)

    @property
    def dtype(self) -> Any:
        return np.dtype(np.float64)

    @property
    def is_tensor(self) -> bool:
        return False

    def __len__(self) -> int:
        return len(self.column)

    def __getitem__(self, rows: Rows) -> Boxes:
        return RaggedBoxes(self.column[rows])

    def astype(self, dtype: Any) -> Boxes:
        return self if np.dtype(dtype) == self.dtype else super().astype(dtype)

    def area(self) -> Array:
        return self.column.measure(Boxes.area)

    def bounding_boxes(self) -> Array:
        return self.column.bounds()

    def rectangles(self) -> Array:
        return self.column.measure(Boxes.rectangles)


def _as_polygons(boxes: Boxes, width: int) -> Floats:
    return np.asarray(pad_corners(untangle_quads(boxes.corners()), width), np.float64)


def _take_boxes(part: Boxes, positions: Indices) -> Boxes:
    """Select boxes, without a copy if these are all of them in order."""
    is_whole = len(positions) == len(part) and (positions[1:] > positions[:-1]).all()
    return part if is_whole else part[positions]


def _concatenate_boxes(parts: Sequence[Boxes]) -> Boxes:
    return parts[0].with_numbers(np.concatenate([boxes.numbers for boxes in parts]))


def too_many_self_crossing(shapes: BoxColumn) -> bool:
    """Whether so many shapes cross themselves that the numbers are probably not corners.

    A real detector makes a few such polygons. Rows that were read in the wrong layout make many.
    """
    if not len(shapes):
        return False
    crosses = shapes.measure(lambda boxes: find_self_crossing(boxes.corners()))
    return bool(crosses.mean() > _MAX_CROSSING_FRACTION)
