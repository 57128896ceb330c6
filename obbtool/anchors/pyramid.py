"""Anchors on the levels of a feature pyramid, as mmdet, mmrotate and Detectron make them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from obbtool.anchors.grid import Level, lay_out, quantised
from obbtool.arrays import Array, Floats, as_array, to_numpy
from obbtool.backends import Backend, get_backend
from obbtool.boxes.rectangles import rectangles
from obbtool.errors import ObbError, counted, one_of, quoted, warn
from obbtool.ops.precision import PRECISIONS

STYLES = ("mmdet", "detectron")
MAX_PER_CELL = 10_000
Pair = tuple[float, float]


@dataclass(frozen=True)
class Pyramid:
    """A design of anchors. The fields are the keywords of `pyramid_anchors`."""

    image_size: Pair
    strides: tuple[Pair, ...]
    scales: tuple[float, ...]
    ratios: tuple[float, ...] = (1.0,)
    rotations: tuple[float, ...] | None = None
    center_offset: float = 0.0
    centers: tuple[Pair, ...] | None = None
    base_sizes: tuple[float, ...] | None = None
    scale_major: bool = True
    style: str = "mmdet"

    def __post_init__(self) -> None:
        one_of("style", self.style, STYLES)
        for name in "centers", "base_sizes":
            if (given := getattr(self, name)) is not None and len(given) != len(self.strides):
                raise ObbError(
                    f"--{name.replace('_', '-')} has {counted(len(given), 'value')}, but needs one "
                    f"for each of {counted(len(self.strides), 'stride')}."
                )
        if self.style == "detectron" and (self.center_offset or self.centers):
            raise ObbError("Detectron's anchors have a fixed centre, (stride - 1) / 2.")
        if self.centers and self.center_offset:
            raise ObbError("give --centers or --center-offset, not both.")
        if self.per_cell > MAX_PER_CELL:
            raise ObbError(f"{self.per_cell:,} anchors a cell are more than {MAX_PER_CELL:,}.")

    @property
    def per_cell(self) -> int:
        return len(self.scales) * len(self.ratios) * len(self.rotations or [0])

    @property
    def sizes(self) -> tuple[float, ...]:
        """The side of each level's square anchor at scale 1."""
        return self.base_sizes or tuple(map(min, self.strides))

    def levels(self, dtype: str, quant_scale: float | None = None) -> list[Level]:
        levels = []
        for number, stride in enumerate(self.strides):
            base = in_type(self._base(number), dtype, quant_scale)
            across, down = (math.ceil(self.image_size[axis] / stride[axis]) for axis in (0, 1))
            levels.append(Level(base, stride, (across, down), quant_scale))
        return levels

    def _base(self, level: int) -> Floats:
        size = self.sizes[level]
        ratios, scales = np.meshgrid(self.ratios, self.scales, indexing="ij")
        if self.style == "detectron":
            centre = ((size - 1) / 2,) * 2
            widths = np.rint(np.sqrt(size**2 / ratios))
            # Its corners are the centres of the outermost pixels.
            sides = np.stack([widths, np.rint(widths * ratios)]) * scales - 1
            if (sides < 0).any():
                raise ObbError(
                    f"at a stride of {size:g}, these anchors round to less than a pixel."
                )
        else:
            centre = self.centers[level] if self.centers else (self.center_offset * size,) * 2
            sides = size * scales * np.stack([1 / np.sqrt(ratios), np.sqrt(ratios)])
        sides = (sides.transpose(1, 2, 0) if self.scale_major else sides.T).reshape(-1, 2)
        hboxes = np.hstack([centre - sides / 2, centre + sides / 2])
        return hboxes if self.rotations is None else rotated(hboxes, self.rotations)


def pyramid_anchors(
    image_size: ArrayLike,
    strides: ArrayLike,
    scales: ArrayLike,
    ratios: ArrayLike = 1,
    *,
    rotations: ArrayLike | None = None,
    center_offset: float = 0.0,
    centers: ArrayLike | None = None,
    base_sizes: ArrayLike | None = None,
    scale_major: bool = True,
    style: str = "mmdet",
    dtype: str = "float32",
    backend: str | Backend | None = None,
) -> Array:
    """The anchors of every level, as hboxes; or as rboxes, given `rotations` in clockwise degrees.

    The keywords are the options of `obbtool anchors`. `image_size` is (width, height), and a
    stride may be a pair (x, y). A ratio is height over width.

    >>> pyramid_anchors((32, 16), strides=[16], scales=[2], ratios=[0.25], rotations=[0])
    array([[ 0.,  0., 64., 16.,  0.],
           [16.,  0., 64., 16.,  0.]], dtype=float32)
    """
    design = Pyramid(
        _pairs([image_size], "image_size")[0],
        _pairs(strides, "strides"),
        _numbers(scales, "scales"),
        _numbers(ratios, "ratios"),
        None if rotations is None else _numbers(rotations, "rotations", -math.inf),
        _numbers(center_offset, "center_offset", -math.inf)[0],
        None if centers is None else _pairs(centers, "centers", -math.inf),
        None if base_sizes is None else _numbers(base_sizes, "base_sizes"),
        scale_major,
        style,
    )
    name = np.dtype(dtype).name if isinstance(dtype, type | np.dtype) else dtype
    return lay_out(design.levels(one_of("dtype", name, PRECISIONS)), get_backend(backend))


def octaves(base_scale: float, per_octave: int) -> tuple[float, ...]:
    """Scales that split a doubling evenly.

    >>> octaves(4, 2)
    (4.0, 5.656854249492381)
    """
    return tuple(base_scale * 2 ** (step / per_octave) for step in range(per_octave))


def rotated(boxes: Floats, degrees: Sequence[float]) -> Floats:
    """Each box as an rbox at each further turn, which is the inner loop."""
    rboxes = np.repeat(rectangles(boxes), len(degrees), axis=0)
    rboxes[:, 4] += np.tile(np.radians(degrees), len(boxes))
    return rboxes


def in_type(base: Floats, dtype: str, quant_scale: float | None) -> NDArray[Any]:
    """Base anchors, given in pixels, in the type that the grid is made in."""
    if quant_scale and base.shape[1] != 4:
        raise ObbError("QSYMM16 holds hboxes alone. Leave out --rotations.")
    with np.errstate(over="ignore"):
        typed, saturated = quantised(base, quant_scale) if quant_scale else (base.astype(dtype), 0)
    if saturated or not np.isfinite(typed).all():
        warn(f"some base anchors {'saturate' if saturated else 'overflow'} {dtype}.")
    return typed


def _numbers(values: Any, name: str, low: float = 0) -> tuple[float, ...]:
    numbers = to_numpy(as_array(values, name)).ravel()
    if not (len(numbers) and ((low < numbers) & (numbers < math.inf)).all()):
        wanted = "finite numbers above 0" if low == 0 else "finite numbers"
        raise ObbError(f"{name} is {quoted(numbers.tolist())}, but must be {wanted}.")
    return tuple(map(float, numbers))


def _pairs(values: Any, name: str, low: float = 0) -> tuple[Pair, ...]:
    each = [_numbers(value, name, low) for value in (values if np.iterable(values) else [values])]
    if not each or max(map(len, each)) > 2:
        raise ObbError(f"{name} is {quoted(values)}. Give numbers, or pairs (x, y).")
    return tuple((numbers[0], numbers[-1]) for numbers in each)
