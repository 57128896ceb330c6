"""Build anchors from options: a feature pyramid, or one cell's anchors repeated on one grid."""

import os
from dataclasses import replace
from typing import Any, NamedTuple, TypedDict

from numpy.typing import ArrayLike, NDArray

from obbtool.core import progress
from obbtool.core.arguments import FilePath, as_positive, is_path
from obbtool.core.arrays import to_numpy
from obbtool.core.conventions import as_box_array
from obbtool.core.errors import OptionError, one_of, option, option_name, prefix_errors
from obbtool.core.images import Size
from obbtool.io.files.source import InputFile
from obbtool.io.reading import read_boxes
from obbtool.ops.anchor_grid import Level, check_grid_options, grid_level
from obbtool.ops.anchor_pyramid import (
    Pyramid,
    PyramidKeywords,
    add_rotations,
    as_rotations,
    in_type,
    octaves,
    pyramid_of,
)
from obbtool.ops.angles import in_radians
from obbtool.ops.rounding import PRECISIONS, as_type

_RETINANET: PyramidKeywords = {
    "strides": (8, 16, 32, 64, 128),
    "scales": octaves(4, 3),
    "ratios": (1, 0.5, 2),
}
_DTYPES = (*PRECISIONS, "int16", "qsymm16")


class GridKeywords(TypedDict, total=False):
    """The options that describe one grid, and the type to compute in."""

    base: ArrayLike | FilePath | None
    feat_size: tuple[int, int] | None
    spatial_scale: float | None
    dtype: str | None
    quant_scale: float | None


class Design(NamedTuple):
    """The anchors of each level, and the pyramid that they came from, if any."""

    levels: list[Level]
    pyramid: Pyramid | None

    @property
    def image_size(self) -> Size:
        if self.pyramid:
            return self.pyramid.image_size
        (columns, rows), (x_stride, y_stride) = self.levels[0].cells, self.levels[0].stride
        return columns * x_stride, rows * y_stride


def design_of(
    pyramid: PyramidKeywords, grid: GridKeywords, angle: str | None, is_measured: bool
) -> Design:
    """Build the anchors that the options describe.

    `is_measured` says that they will be measured against ground truth. The defaults are then
    float64, an image of 1024 x 1024, and RetinaNet's anchors.
    """
    dtype, quant_scale = _check_dtype(grid.get("dtype"), grid.get("quant_scale"))
    given: Any = {key: value for key, value in pyramid.items() if value is not None}
    base, cells, scale = grid.get("base"), grid.get("feat_size"), grid.get("spatial_scale")
    if base is None and cells is None and scale is None:
        if is_measured:
            given.setdefault("image_size", 1024)
            if given.keys().isdisjoint(["scales", "octave_base_scale"]):
                progress.note(
                    "No scales were given, so RetinaNet's anchor settings are used for each "
                    "option that you left out."
                )
                given = _RETINANET | given
        checked = pyramid_of(**given)
        dtype = dtype or ("float64" if is_measured else "float32")
        return Design(checked.levels(dtype, quant_scale), checked)

    if base is None or cells is None or scale is None or given.keys() - {"rotations"}:
        raise OptionError(
            f"{option('base')}, {option('feat_size')} and {option('spatial_scale')} describe one "
            "grid of anchors together. Give all three, and leave out the options of a feature "
            f"pyramid, such as {option('strides')}."
        )
    check_grid_options(cells, scale, quant_scale)
    rotations = as_rotations(given["rotations"]) if "rotations" in given else None
    # `angle` describes the files that are read, such as the ground truth, and not an array.
    place, boxes = read_anchors(base, "base", angle if is_path(base) else None)
    with prefix_errors(place):
        level = grid_level(as_type(boxes, dtype) if dtype else boxes, cells, scale, quant_scale)
        if rotations is not None:
            rboxes = add_rotations(level.base, rotations)
            level = replace(level, base=in_type(rboxes, level.base.dtype.name, quant_scale))
    return Design([level], None)


def read_anchors(source: Any, keyword: str, angle: str | None) -> tuple[str, NDArray[Any]]:
    """Read anchors from a file or an array, keeping their dtype. Returns a name for errors too."""
    if isinstance(source, str | os.PathLike):
        file = InputFile(source)
        return file.name, read_boxes(file, angle)
    if angle is not None:
        (source,) = in_radians(angle, None, **{keyword: source})
    return keyword, to_numpy(as_box_array(source, keyword))


def _check_dtype(dtype: str | None, quant_scale: float | None) -> tuple[str | None, float | None]:
    """Check that the two options agree. QSYMM16 is stored as int16."""
    if dtype is not None:
        one_of("dtype", dtype, _DTYPES)
    if quant_scale is None:
        if dtype and dtype not in PRECISIONS:
            raise OptionError(
                f"{dtype} anchors are quantised, so they need the size of one step in pixels. "
                f"Pass {option('quant_scale')}, such as 0.125."
            )
        return dtype, None
    if dtype in PRECISIONS:
        raise OptionError(
            f"{option_name('quant_scale')} applies only to quantised int16 anchors (QSYMM16), but "
            f"the type is {dtype}. Leave out {option('quant_scale')}, or pass "
            f"{option('dtype', 'qsymm16')}."
        )
    return "int16", as_positive(quant_scale, "quant_scale")
