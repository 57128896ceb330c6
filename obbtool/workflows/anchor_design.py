"""Anchors as a caller describes them: a feature pyramid, or one cell's anchors on one grid."""

import os
from dataclasses import replace
from typing import Any, NamedTuple, TypedDict

from numpy.typing import ArrayLike, NDArray

from obbtool.core import progress
from obbtool.core.arguments import FilePath
from obbtool.core.arrays import as_array, to_numpy
from obbtool.core.errors import OptionError, argument, located, one_of, option
from obbtool.core.images import Size
from obbtool.io.files.source import InputFile
from obbtool.io.reading import read_boxes
from obbtool.ops.anchor_grid import Level, grid_level
from obbtool.ops.anchor_pyramid import (
    Pyramid,
    PyramidKeywords,
    in_type,
    octaves,
    pyramid_of,
    rotated,
)
from obbtool.ops.rounding import PRECISIONS, as_type

_RETINANET: PyramidKeywords = {
    "strides": (8, 16, 32, 64, 128),
    "scales": octaves(4, 3),
    "ratios": (1, 0.5, 2),
}


class GridKeywords(TypedDict, total=False):
    base: ArrayLike | FilePath | None
    feat_size: tuple[int, int] | None
    spatial_scale: float | None
    dtype: str | None
    quant_scale: float | None


class Design(NamedTuple):
    levels: list[Level]
    pyramid: Pyramid | None

    @property
    def image_size(self) -> Size:
        if self.pyramid:
            return self.pyramid.image_size
        (across, down), (x_stride, y_stride) = self.levels[0].cells, self.levels[0].stride
        return across * x_stride, down * y_stride


def design_of(
    pyramid: PyramidKeywords, grid: GridKeywords, angle: str | None, is_measured: bool
) -> Design:
    """Build the anchors that the options describe.

    With `is_measured` (against ground truth), the defaults are float64 and RetinaNet's anchors.
    """
    dtype, quant_scale = _number_type(grid.get("dtype"), grid.get("quant_scale"))
    given: Any = {key: value for key, value in pyramid.items() if value is not None}
    base, cells, scale = grid.get("base"), grid.get("feat_size"), grid.get("spatial_scale")
    if base is None and cells is None and scale is None:
        if is_measured and given.keys().isdisjoint(["scales", "octave_base_scale"]):
            progress.note("No scales were given, so RetinaNet's anchors fill in what is missing.")
            given = _RETINANET | given
        design = pyramid_of(**({"image_size": 1024} | given if is_measured else given))
        return Design(
            design.levels(dtype or ("float64" if is_measured else "float32"), quant_scale), design
        )

    if base is None or cells is None or scale is None or given.keys() - {"rotations"}:
        raise OptionError(
            f"{option('base')}, {option('feat_size')} and {option('spatial_scale')} go together, "
            "in place of a pyramid's options."
        )
    place, boxes = given_boxes(base, "base", angle)
    with located(place):
        level = grid_level(as_type(boxes, dtype) if dtype else boxes, cells, scale, quant_scale)
        if "rotations" in given:
            turned = rotated(level.base, given["rotations"])
            level = replace(level, base=in_type(turned, level.base.dtype.name, quant_scale))
    return Design([level], None)


def given_boxes(value: Any, name: str, angle: str | None) -> tuple[str, NDArray[Any]]:
    """Read anchors from a file or an array, in their dtype. Returns (name for errors, boxes)."""
    if isinstance(value, str | os.PathLike):
        file = InputFile(value)
        return file.name, read_boxes(file, angle)
    return name, to_numpy(as_array(value, name))


def _number_type(dtype: str | None, quant_scale: float | None) -> tuple[str | None, float | None]:
    if dtype is not None:
        one_of("dtype", dtype, [*PRECISIONS, "int16", "qsymm16"])
    if dtype in PRECISIONS and quant_scale:
        raise OptionError(f"{argument('quant_scale')} is for QSYMM16, not {dtype}.")
    if dtype and dtype not in PRECISIONS and not quant_scale:
        raise OptionError(f"{dtype} needs {option('quant_scale')}, such as 0.125.")
    return "int16" if quant_scale else dtype, quant_scale
