"""The affine transform behind every change of coordinates: tiles, resizing and normalising."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from obbtool.core.arrays import Array, Indices, as_array, namespace, to_numpy
from obbtool.core.errors import ObbError, quote

_RELATIVE_TOLERANCE = 1e-12
"""A term this much smaller than the others counts as 0, such as the cosine of a right angle."""

Term = Any
"""One number for all boxes, or an array with a number for each."""


class Affine(NamedTuple):
    """x' = (xx x + xy y + dx) / x_divisor, and y' = (yx x + yy y + dy) / y_divisor.

    The divisors are separate terms so that results equal those of other tools, which divide.
    Multiplying by 1 / 0.3 rounds differently from dividing by 0.3.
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
    def from_matrix(cls, matrix: ArrayLike) -> "Affine":
        """Make a transform from a 2 x 3 matrix, or a 3 x 3 matrix whose last row is 0, 0, 1."""
        terms = to_numpy(as_array(matrix, "matrix")).astype(np.float64)
        if terms.shape == (3, 3) and terms[2].tolist() == [0, 0, 1]:
            terms = terms[:2]
        if terms.shape != (2, 3) or not np.isfinite(terms).all():
            raise ObbError(
                f"matrix is {quote(terms.tolist())}, but must be an affine transform of finite "
                "numbers: [[a, b, tx], [c, d, ty]]."
            )
        return cls(*terms.ravel().tolist())

    def take(self, rows: Indices) -> "Affine":
        """Select the transforms of these rows."""
        return Affine(*(term[rows] if np.ndim(term) else term for term in self))

    def move(self, points: Array) -> Array:
        """Transform rows of x, y pairs."""
        columns = []
        for first in range(0, points.shape[1], 2):
            x, y = points[:, first], points[:, first + 1]
            columns.append(_transform_coordinate(x, self.xx, y, self.xy, self.dx, self.x_divisor))
            columns.append(_transform_coordinate(y, self.yy, x, self.yx, self.dy, self.y_divisor))
        return namespace(points).stack(columns, 1)

    def keeps_axes(self) -> bool:
        """Whether axis-aligned rectangles stay axis-aligned."""
        xx, xy, yx, yy = self._linear_terms()
        return self._are_zero(xy, yx) or self._are_zero(xx, yy)

    def keeps_angles(self) -> bool:
        """Whether the transform only translates, rotates, mirrors and scales uniformly."""
        xx, xy, yx, yy = self._linear_terms()
        return self._are_zero(xx - yy, xy + yx) or self._are_zero(xx + yy, xy - yx)

    def scale(self, lengths: Array) -> Array:
        """Transform lengths. The transform must keep angles."""
        factor = np.hypot(self.xx, self.yx * self.x_divisor / self.y_divisor)
        return lengths * _as_float_or_array(factor) / abs(self.x_divisor)

    def rotate(self, angles: Array) -> Array:
        """Transform angles. The transform must keep angles; a mirror reverses their direction."""
        xx, xy, yx, yy = self._linear_terms()
        direction = np.where(xx * yy < xy * yx, -1.0, 1.0)
        return angles * _as_float_or_array(direction) + _as_float_or_array(np.arctan2(yx, xx))

    def _linear_terms(self) -> tuple[Term, Term, Term, Term]:
        x_divisor, y_divisor = self.x_divisor, self.y_divisor
        return self.xx / x_divisor, self.xy / x_divisor, self.yx / y_divisor, self.yy / y_divisor

    def _are_zero(self, *terms: Term) -> bool:
        limit = _RELATIVE_TOLERANCE * sum(map(abs, self._linear_terms()))
        return all(np.all(abs(term) <= limit) for term in terms)


def _transform_coordinate(
    coordinate: Array, scale: Term, other: Array, shear: Term, offset: Term, divisor: Term
) -> Array:
    """Compute x' or y'. Most transforms only shift or scale, so needless steps are skipped."""

    def equals(term: Term, number: float) -> bool:
        return isinstance(term, float) and term == number

    value = coordinate if equals(scale, 1) else coordinate * scale
    value = value if equals(shear, 0) else value + other * shear
    return value + offset if equals(divisor, 1) else (value + offset) / divisor


def _as_float_or_array(term: Term) -> Term:
    """Convert a NumPy scalar to a float, because a NumPy scalar times a tensor is an array."""
    return term if np.ndim(term) else float(term)
