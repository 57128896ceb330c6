"""The affine transform behind every change of coordinates: tiles, resizing and normalising."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from obbtool.core.arrays import Array, Indices, as_array, namespace, to_numpy
from obbtool.core.errors import ObbError, quoted

_ROUNDING = 1e-12
"""Terms this small beside the others, such as the cosine of a right angle, count as 0."""

Term = Any
"""One number for all boxes, or an array with a number for each."""


class Affine(NamedTuple):
    """x' = (xx x + xy y + dx) / x_divisor, and y' = (yx x + yy y + dy) / y_divisor.

    The divisors are kept apart because multiplying by 1 / 0.3 does not round as dividing by 0.3
    does, and other tools divide.
    """

    xx: Term = 1.0
    xy: Term = 0.0
    dx: Term = 0.0
    yx: Term = 0.0
    yy: Term = 1.0
    dy: Term = 0.0
    x_divisor: Term = 1.0
    y_divisor: Term = 1.0

    @classmethod
    def of_matrix(cls, matrix: ArrayLike) -> "Affine":
        """From a 2 x 3 matrix, or a 3 x 3 one whose last row is 0, 0, 1."""
        terms = to_numpy(as_array(matrix, "matrix")).astype(np.float64)
        if terms.shape == (3, 3) and terms[2].tolist() == [0, 0, 1]:
            terms = terms[:2]
        if terms.shape != (2, 3) or not np.isfinite(terms).all():
            raise ObbError(
                f"matrix is {quoted(terms.tolist())}, but must be an affine transform of finite "
                "numbers: [[a, b, tx], [c, d, ty]]."
            )
        return cls(*terms.ravel().tolist())

    @classmethod
    def stacked(cls, transforms: Sequence["Affine"]) -> "Affine":
        """One transform whose terms are arrays. A term that all share stays one number."""
        columns = np.array(transforms, np.float64).T
        return cls(*(own if np.ptp(own) else float(own[0]) for own in columns))

    def take(self, rows: Indices) -> "Affine":
        return Affine(*(term[rows] if np.ndim(term) else term for term in self))

    def move(self, points: Array) -> Array:
        """Transform rows of x, y pairs."""
        columns = []
        for first in range(0, points.shape[1], 2):
            x, y = points[:, first], points[:, first + 1]
            columns.append(_coordinate(x, self.xx, y, self.xy, self.dx, self.x_divisor))
            columns.append(_coordinate(y, self.yy, x, self.yx, self.dy, self.y_divisor))
        return namespace(points).stack(columns, 1)

    def keeps_axes(self) -> bool:
        """Whether upright rectangles stay upright."""
        xx, xy, yx, yy = self._linear()
        return self._vanish(xy, yx) or self._vanish(xx, yy)

    def keeps_angles(self) -> bool:
        """Whether it only shifts, turns, mirrors and scales evenly, so rectangles stay so."""
        xx, xy, yx, yy = self._linear()
        return self._vanish(xx - yy, xy + yx) or self._vanish(xx + yy, xy - yx)

    def scale(self, lengths: Array) -> Array:
        """New lengths, under a transform that keeps angles."""
        factor = np.hypot(self.xx, self.yx * self.x_divisor / self.y_divisor)
        return lengths * _plain(factor) / abs(self.x_divisor)

    def turn(self, angles: Array) -> Array:
        """New angles, under a transform that keeps angles. A mirror reverses them."""
        xx, xy, yx, yy = self._linear()
        direction = np.where(xx * yy < xy * yx, -1.0, 1.0)
        return angles * _plain(direction) + _plain(np.arctan2(yx, xx))

    def _linear(self) -> tuple[Term, Term, Term, Term]:
        across, down = self.x_divisor, self.y_divisor
        return self.xx / across, self.xy / across, self.yx / down, self.yy / down

    def _vanish(self, *terms: Term) -> bool:
        limit = _ROUNDING * sum(map(abs, self._linear()))
        return all(np.all(abs(term) <= limit) for term in terms)


def _coordinate(
    own: Array, scale: Term, other: Array, shear: Term, offset: Term, divisor: Term
) -> Array:
    """Steps that would change nothing are skipped, since most transforms only shift or scale."""

    def is_just(term: Term, number: float) -> bool:
        return isinstance(term, float) and term == number

    value = own if is_just(scale, 1) else own * scale
    value = value if is_just(shear, 0) else value + other * shear
    return value + offset if is_just(divisor, 1) else (value + offset) / divisor


def _plain(term: Term) -> Term:
    """NumPy's scalars would turn a tensor into an array."""
    return term if np.ndim(term) else float(term)
