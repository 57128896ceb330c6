"""Boxes as the points to draw, however many corners each has."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from obbtool.core.arrays import Floats, Indices
from obbtool.core.box_column import BoxColumn
from obbtool.ops.ordering import places_in_runs


class Outlines(NamedTuple):
    """Box i has the corners `points[starts[i]:starts[i + 1]]`."""

    points: Floats
    starts: Indices

    @classmethod
    def of(cls, columns: Sequence[BoxColumn]) -> Self:
        """The rows of the columns, one after another. 3D boxes give their footprints."""
        points, owners, first = [np.empty((0, 2))], [np.empty(0, np.int64)], 0
        for column in columns:
            for rows, boxes in column.by_kind():
                if len(rows):
                    corners = boxes.astype(np.float64).corners().reshape(len(rows), -1, 2)
                    is_kept = np.ones(corners.shape[:2], bool)  # All but a polygon's padding.
                    is_kept[:, 4:] = (corners[:, 4:] != corners[:, 3:-1]).any(axis=2)
                    points.append(corners[is_kept])
                    owners.append(np.repeat(rows + first, is_kept.sum(axis=1)))
            first += len(column)
        owner = np.concatenate(owners)
        starts = np.append(0, np.cumsum(np.bincount(owner, minlength=first)))
        return cls(np.concatenate(points)[np.argsort(owner, kind="stable")], starts)

    @property
    def counts(self) -> Indices:
        return np.diff(self.starts)

    def corners(self, row: int) -> Floats:
        return self.points[self.starts[row] : self.starts[row + 1]]

    def positions(self, rows: Indices) -> Indices:
        """Where the corners of these boxes are among the points."""
        counts = self.starts[rows + 1] - self.starts[rows]
        return np.repeat(self.starts[rows], counts) + places_in_runs(np.append(0, counts.cumsum()))

    def bounds(self) -> Floats:
        """[N, 4]: each box's left, top, right and bottom."""
        ends = (own.reduceat(self.points, self.starts[:-1]) for own in (np.minimum, np.maximum))
        return np.hstack(list(ends))
