"""Anchors on the levels of a feature pyramid, as mmdet, mmrotate and Detectron make them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypedDict, Unpack

import numpy as np
from numpy.typing import ArrayLike, NDArray

from obbtool.backends import Backend, get_backend
from obbtool.core.arguments import as_count, as_in_range, as_positive
from obbtool.core.arrays import Array, Floats, as_array, to_numpy
from obbtool.core.boxes import Boxes
from obbtool.core.errors import (
    OptionError,
    as_option_errors,
    cli_or_python,
    one_of,
    option,
    option_name,
    plural,
    quote,
    warn,
)
from obbtool.ops.anchor_grid import MAX_GRID_SIDE, Level, lay_out, quantise
from obbtool.ops.rounding import PRECISIONS

MMROTATE_1 = "mmrotate-1"
STYLES = ("mmdet", "detectron", MMROTATE_1)
MAX_PER_CELL = 10_000
_Pair = tuple[float, float]


def pyramid_anchors(
    image_size: ArrayLike,
    strides: ArrayLike,
    scales: ArrayLike | None = None,
    ratios: ArrayLike = 1,
    *,
    octave_base_scale: float | None = None,
    scales_per_octave: int | None = None,
    rotations: ArrayLike | None = None,
    center_offset: float = 0.0,
    centers: ArrayLike | None = None,
    base_sizes: ArrayLike | None = None,
    scale_major: bool = True,
    style: str = "mmdet",
    dtype: str = "float32",
    backend: str | Backend | None = None,
) -> Array:
    """Generate the anchors of every level of a feature pyramid, as mmdet and mmrotate do.

    Parameters
    ----------
    image_size : (width, height) or number
        The size of the network's input image, in pixels.
    strides : list of number or of (x, y)
        The stride of each feature map, in pixels. A stride may be a pair, for x and y. A level has
        ceil(size / stride) cells along each axis.
    scales : list of number, optional
        The anchor sizes (the square root of the area), as multiples of the stride or of
        `base_sizes`. Required, unless `octave_base_scale` and `scales_per_octave` are given.
    ratios : list of number, default 1
        The aspect ratios, as height divided by width, in the order that the model uses. They do not
        change the area.
    octave_base_scale : number, optional
        Instead of `scales`, use `scales_per_octave` scales that start at this value. Each is
        2^(1/n) times the one before, where n is the number of scales.
    scales_per_octave : int, optional
        The number of scales to make from `octave_base_scale`.
    rotations : list of number, optional
        Make rboxes at each of these angles, in clockwise degrees from -360 to 360. By default,
        anchors are hboxes.
    center_offset : number, default 0
        The position of the anchors' centre in a cell: 0 is its top left corner and 0.5 its middle.
    centers : list of (x, y), optional
        Instead of `center_offset`, the centre of the first cell's anchors on each level, in pixels.
    base_sizes : list of number, optional
        For each level, the size in pixels that is multiplied by the scales. By default, the level's
        stride.
    scale_major : bool, default True
        Within a cell, list all scales of one ratio before the next ratio. Otherwise, list all
        ratios of one scale first.
    style : {"mmdet", "detectron", "mmrotate-1"}, default "mmdet"
        The library whose anchors to reproduce. Use mmdet for mmrotate 0.3 too; detectron
        rounds sides to whole pixels and centres anchors in the cell; mmrotate-1 makes rboxes and
        rotates them as mmrotate 1.x does.

        The rboxes of "mmrotate-1" are in the range "le90" here, so the longer side is the width.
    dtype : {"float16", "float32", "float64"}, default "float32"
        The number type to compute in.
    backend : str, optional
        Where to compute: "cpu", "cuda", "mlu-stub" or "torch:DEVICE". By default,
        `$OBBTOOL_BACKEND`, or else "cpu".

    Returns
    -------
    ndarray of shape [N, 4] or [N, 5]
        Ordered by level, row and cell, and within a cell by ratio, scale and rotation.

    Examples
    --------
    >>> pyramid_anchors((32, 16), strides=[16], scales=[2], ratios=[0.25], rotations=[0])
    array([[ 0.,  0., 64., 16.,  0.],
           [16.,  0., 64., 16.,  0.]], dtype=float32)
    """
    pyramid = pyramid_of(
        image_size=image_size,
        strides=strides,
        scales=scales,
        ratios=ratios,
        octave_base_scale=octave_base_scale,
        scales_per_octave=scales_per_octave,
        rotations=rotations,
        center_offset=center_offset,
        centers=centers,
        base_sizes=base_sizes,
        scale_major=scale_major,
        style=style,
    )
    name = np.dtype(dtype).name if isinstance(dtype, type | np.dtype) else dtype
    return lay_out(pyramid.levels(one_of("dtype", name, PRECISIONS)), get_backend(backend))


@dataclass(frozen=True)
class Pyramid:
    """The anchor settings of a feature pyramid. The fields are `pyramid_anchors`' keywords."""

    image_size: _Pair
    strides: tuple[_Pair, ...]
    scales: tuple[float, ...]
    ratios: tuple[float, ...] = (1.0,)
    rotations: tuple[float, ...] | None = None
    center_offset: float = 0.0
    centers: tuple[_Pair, ...] | None = None
    base_sizes: tuple[float, ...] | None = None
    scale_major: bool = True
    style: str = "mmdet"

    def __post_init__(self) -> None:
        one_of("style", self.style, STYLES)
        for name in "centers", "base_sizes":
            if (given := getattr(self, name)) is not None and len(given) != len(self.strides):
                raise OptionError(
                    f"{option_name(name)} has {plural(len(given), 'value')}, but the pyramid has "
                    f"{plural(len(self.strides), 'stride')}. Give one value for each stride."
                )
        if self.style == "detectron" and (self.center_offset or self.centers):
            raise OptionError(
                "Detectron's anchors have a fixed centre, (stride - 1) / 2. Leave out "
                f"{option('center_offset')} and {option('centers')}."
            )
        if self.style == MMROTATE_1 and self.rotations not in (None, (0,)):
            raise OptionError(
                "the style of mmrotate 1.x sets the rotation of its anchors, so you cannot choose "
                f"it. Leave out {option('rotations')}."
            )
        if self.centers and self.center_offset:
            raise OptionError(f"give {option('centers')} or {option('center_offset')}, not both.")
        if self.per_cell > MAX_PER_CELL:
            raise OptionError(
                f"{self.per_cell:,} anchors per cell are too many. The limit is {MAX_PER_CELL:,}. "
                "Use fewer scales, ratios or rotations."
            )

    @property
    def per_cell(self) -> int:
        return len(self.scales) * len(self.ratios) * len(self.rotations or [0])

    @property
    def sizes(self) -> tuple[float, ...]:
        """The side of each level's square anchor at scale 1."""
        return self.base_sizes or tuple(map(min, self.strides))

    def levels(
        self, dtype: str, quant_scale: float | None = None, angle_range: str = "le90"
    ) -> list[Level]:
        """The anchor grid of each level. Only the style "mmrotate-1" uses `angle_range`."""
        quant_scale = None if quant_scale is None else as_positive(quant_scale, "quant_scale")
        levels, level_range = [], angle_range if self.style == MMROTATE_1 else None
        for number, stride in enumerate(self.strides):
            base = in_type(self._base_anchors(number), dtype, quant_scale)
            width, height = (math.ceil(self.image_size[axis] / stride[axis]) for axis in (0, 1))
            levels.append(Level(base, stride, (width, height), quant_scale, level_range))
        return levels

    def _base_anchors(self, level: int) -> Floats:
        """The anchors of a level's first cell, in pixels."""
        size = self.sizes[level]
        ratios, scales = np.meshgrid(self.ratios, self.scales, indexing="ij")
        if self.style == MMROTATE_1:
            ratios, scales = ratios.astype(np.float32), scales.astype(np.float32)
        if self.style == "detectron":
            centre = ((size - 1) / 2,) * 2
            widths = np.rint(np.sqrt(size**2 / ratios))
            # Detectron's corners are the centres of the outermost pixels.
            sides = np.stack([widths, np.rint(widths * ratios)]) * scales - 1
            if (sides < 0).any():
                raise OptionError(
                    f"at a stride of {size:g}, these anchors round to less than a pixel. Use "
                    f"larger {option_name('scales')}."
                )
        else:
            centre = self.centers[level] if self.centers else (self.center_offset * size,) * 2
            sides = size * scales * np.stack([1 / np.sqrt(ratios), np.sqrt(ratios)])
        sides = (sides.transpose(1, 2, 0) if self.scale_major else sides.T).reshape(-1, 2)
        if self.style == MMROTATE_1:
            return np.column_stack([np.tile(centre, (len(sides), 1)), sides, np.zeros(len(sides))])
        hboxes = np.hstack([centre - sides / 2, centre + sides / 2])
        return hboxes if self.rotations is None else add_rotations(hboxes, self.rotations)


class PyramidKeywords(TypedDict, total=False):
    """The keywords of `pyramid_anchors` that describe the anchors. None means the default."""

    image_size: ArrayLike | None
    strides: ArrayLike | None
    scales: ArrayLike | None
    ratios: ArrayLike | None
    octave_base_scale: float | None
    scales_per_octave: int | None
    rotations: ArrayLike | None
    center_offset: float | None
    centers: ArrayLike | None
    base_sizes: ArrayLike | None
    scale_major: bool | None
    style: str | None


@as_option_errors()
def pyramid_of(**keywords: Unpack[PyramidKeywords]) -> Pyramid:
    """Check the keywords of `pyramid_anchors`, and fill in the defaults."""
    given: dict[str, Any] = {key: value for key, value in keywords.items() if value is not None}
    if octave := given.keys() & {"octave_base_scale", "scales_per_octave"}:
        if len(octave) < 2 or "scales" in given:
            raise OptionError(
                f"give either {option('scales')}, or both {option('octave_base_scale')} and "
                f"{option('scales_per_octave')}."
            )
        given["scales"] = octaves(
            as_positive(given["octave_base_scale"], "octave_base_scale"),
            as_count(given["scales_per_octave"], "scales_per_octave", 1, MAX_PER_CELL),
        )
    if missing := [key for key in ("image_size", "strides", "scales") if key not in given]:
        or_config = cli_or_python(command_line=", or a config that has them", python="")
        raise OptionError(
            f"a pyramid of anchors needs {' and '.join(map(option, missing))}{or_config}."
        )

    (image_size,) = _as_pairs([given["image_size"]], "image_size")
    as_in_range(max(image_size), "image_size", 0, MAX_GRID_SIDE)
    rotations, centers, base_sizes = map(given.get, ("rotations", "centers", "base_sizes"))
    return Pyramid(
        image_size=image_size,
        strides=_as_pairs(given["strides"], "strides"),
        scales=_as_numbers(given["scales"], "scales"),
        ratios=_as_numbers(given.get("ratios", 1), "ratios"),
        rotations=None if rotations is None else as_rotations(rotations),
        center_offset=_as_numbers(given.get("center_offset", 0), "center_offset", -math.inf)[0],
        centers=None if centers is None else _as_pairs(centers, "centers", -math.inf),
        base_sizes=None if base_sizes is None else _as_numbers(base_sizes, "base_sizes"),
        scale_major=given.get("scale_major", True),
        style=given.get("style", "mmdet"),
    )


def as_rotations(values: ArrayLike) -> tuple[float, ...]:
    """Check the option `rotations`, and warn if its degrees look like radians."""
    numbers = _as_numbers(values, "rotations", -math.inf)
    angles = tuple(as_in_range(number, "rotations", -360, 360) for number in numbers)
    if all(abs(angle) < 6.3 for angle in angles) and any(angle % 1 for angle in angles):
        warn(
            f"{option_name('rotations')} must be in degrees, but these values look like radians. "
            "If they are, convert them to degrees."
        )
    return angles


def octaves(base_scale: float, per_octave: int) -> tuple[float, ...]:
    """Scales spaced geometrically over one octave.

    >>> octaves(4, 2)
    (4.0, 5.656854249492381)
    """
    return tuple(base_scale * 2 ** (step / per_octave) for step in range(per_octave))


def add_rotations(boxes: Floats, degrees: Sequence[float]) -> Floats:
    """Make an rbox of each box at each rotation, with all rotations of one box together."""
    rboxes = np.repeat(Boxes.by_width(boxes).rectangles(), len(degrees), axis=0)
    rboxes[:, 4] += np.tile(np.radians(degrees), len(boxes))
    return rboxes


def in_type(base: Floats, dtype: str, quant_scale: float | None) -> NDArray[Any]:
    """Convert base anchors from pixels to the grid's dtype, quantising them if needed."""
    if quant_scale and base.shape[1] != 4:
        raise OptionError(
            "quantised anchors (QSYMM16) must be axis-aligned, but these are rotated. Leave out "
            f"{option('quant_scale')}, or make axis-aligned anchors."
        )
    with np.errstate(over="ignore"):
        typed, saturated = quantise(base, quant_scale) if quant_scale else (base.astype(dtype), 0)
    if saturated or not np.isfinite(typed).all():
        remedy = f"larger {option_name('quant_scale')}" if saturated else "wider type"
        warn(
            f"some base anchors {'saturate' if saturated else 'overflow'} {dtype}, because their "
            f"coordinates are too large for that type. Use a {remedy}."
        )
    return typed


def _as_numbers(values: Any, name: str, low: float = 0) -> tuple[float, ...]:
    """One or more finite numbers, all above `low`."""
    numbers = to_numpy(as_array(values, name)).ravel()
    if not (len(numbers) and ((low < numbers) & (numbers < math.inf)).all()):
        wanted = "finite numbers above 0" if low == 0 else "finite numbers"
        raise OptionError(
            f"{option_name(name)} is {quote(numbers.tolist())}, but must be {wanted}."
        )
    return tuple(map(float, numbers))


def _as_pairs(values: Any, name: str, low: float = 0) -> tuple[_Pair, ...]:
    """One or more pairs (x, y) of numbers above `low`. A single number stands for both."""
    pairs = [
        _as_numbers(value, name, low) for value in (values if np.iterable(values) else [values])
    ]
    if not pairs or max(map(len, pairs)) > 2:
        raise OptionError(f"{option_name(name)} is {quote(values)}. Give numbers, or pairs (x, y).")
    return tuple((numbers[0], numbers[-1]) for numbers in pairs)
