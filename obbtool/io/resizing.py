"""How images were resized: the value of `--undo scale=...`."""

import math
import re
from collections.abc import Callable
from dataclasses import replace
from typing import Self

import numpy as np

from obbtool.core.affine import Affine
from obbtool.core.arrays import Floats
from obbtool.core.detections import Detections
from obbtool.core.errors import ObbError, quoted
from obbtool.core.image_names import is_tile
from obbtool.core.images import ask_for_sizes
from obbtool.core.units import Unit
from obbtool.core.values import Value

Placing = tuple[Floats, Floats]
"""Factors and offsets, each with a row of x and y for each image."""


def _stretch(sizes: Floats, target: Floats) -> Placing:
    return target / sizes, np.zeros_like(sizes)


def _fit(sizes: Floats, target: Floats) -> Placing:
    return (target / sizes).min(axis=1, keepdims=True).repeat(2, axis=1), np.zeros_like(sizes)


def _letterbox(sizes: Floats, target: Floats) -> Placing:
    factors = _fit(sizes, target)[0]
    return factors, (target - sizes * factors) / 2


METHODS: dict[str, Callable[[Floats, Floats], Placing]] = {
    "fit": _fit,
    "letterbox": _letterbox,
    "stretch": _stretch,
}
"""The ways to bring images of any size to one size."""


class Resizing(Value, frozen=True):
    """Without a method, `x` and `y` are factors. With one, they are the size that it led to.

    >>> Resizing.parse("fit:640"), str(Resizing("", 0.5, 0.75))
    (Resizing(method='fit', x=640.0, y=640.0), '0.5x0.75')
    """

    method: str
    x: float
    y: float

    @classmethod
    def parse(cls, text: str) -> Self:
        found = re.fullmatch(rf"(?:({'|'.join(METHODS)}):)?([^x]+)(?:x([^x]+))?", text)
        if not found:
            raise ValueError(text)
        x, y = float(found[2]), float(found[3] or found[2])
        if not all(1e-9 <= number <= 1e9 for number in (x, y)):
            raise ValueError(text)
        return cls(found[1] or "", x, y)

    def __str__(self) -> str:
        numbers = f"{self.x:.7g}" if math.isclose(self.x, self.y) else f"{self.x:.7g}x{self.y:.7g}"
        return f"{self.method}:{numbers}" if self.method else numbers

    def inverse(self, sizes: Floats | None) -> Affine:
        """What takes each image back to its own pixels. Only a method needs their sizes."""
        if sizes is None or not self.method:
            return Affine(x_divisor=self.x, y_divisor=self.y)
        factors, offsets = METHODS[self.method](sizes, np.array([self.x, self.y]))
        return Affine(
            dx=-offsets[:, 0], dy=-offsets[:, 1], x_divisor=factors[:, 0], y_divisor=factors[:, 1]
        )


def in_pixels_of(truth: Detections, table: Detections) -> Detections:
    """Scale normalised boxes ahead of joining: only in pixels does a turn keep a box's shape."""
    if not (truth.image_table.sizes and table.unit.is_normalised):
        return table
    if truth.image_table.crs or any(map(is_tile, table.images.table)):
        return table
    widths, heights = original_sizes(table, truth)[table.images.codes].T
    geometry = table.geometry.transformed(Affine(xx=widths, yy=heights))
    return replace(table, geometry=geometry, unit=Unit.PIXELS)


def original_sizes(table: Detections, truth: Detections | None) -> Floats:
    """The size of each of the table's images. The ground truth knows that best."""
    used = table.images.used()
    sizes = {name: table.image_table.sizes.get(name) for name in used}
    if truth is not None:
        names, known = truth.images.table, truth.image_table.sizes
        for name, own in truth.image_lookup.resolve(used, False).items():
            if name is None and len(names) == 1:
                sizes[name] = known.get(names[0]) or sizes[name]
            elif own is not None:
                sizes[name] = known.get(own) or sizes[name]
            elif not sizes[name]:  # On an unlabelled image, a box meets nothing wherever it lies.
                del sizes[name]
    if unknown := [name for name, size in sizes.items() if not size]:
        which = "" if unknown[0] is None else f" {quoted(unknown[0])}"
        raise ObbError(
            f"{table.origins.locate(table.images.first_row(unknown[0]))}: undoing this slip "
            f"needs the original size of the image{which}. {ask_for_sizes()}"
        )
    any_size = next(iter(sizes.values()), (1, 1))
    return np.array([sizes.get(name) or any_size for name in table.images.table], np.float64)
