"""Anchors on the levels of a feature pyramid, as mmdet, mmrotate and Detectron make them."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypedDict, Unpack

import numpy as np
from numpy.typing import ArrayLike, NDArray

from obbtool.backends import Backend, get_backend
from obbtool.core.arguments import as_limit, as_positive
from obbtool.core.arrays import Array, Floats, as_array, to_numpy
from obbtool.core.boxes import Boxes
from obbtool.core.errors import (
    ObbError,
    argument,
    checking_options,
    counted,
    one_of,
    option,
    quoted,
    warn,
    worded,
)
from obbtool.ops.anchor_grid import Level, lay_out, quantised
from obbtool.ops.rounding import PRECISIONS

MMROTATE_1 = "mmrotate-1"
STYLES = ("mmdet", "detectron", MMROTATE_1)
MAX_PER_CELL = 10_000
Pair = tuple[float, float]


@dataclass(frozen=True)
class Pyramid:
    """The anchor settings of a feature pyramid. The fields are `pyramid_anchors`' keywords."""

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
                    f"{argument(name)} has {counted(len(given), 'value')}, but needs one "
                    f"for each of {counted(len(self.strides), 'stride')}."
                )
        if self.style == "detectron" and (self.center_offset or self.centers):
            raise ObbError("Detectron's anchors have a fixed centre, (stride - 1) / 2.")
        if self.style == MMROTATE_1 and self.rotations not in (None, (0,)):
            raise ObbError(
                f"mmrotate 1.x turns its anchors itself. Leave out {option('rotations')}."
            )
        if self.centers and self.center_offset:
            raise ObbError(f"give {option('centers')} or {option('center_offset')}, not both.")
        if self.per_cell > MAX_PER_CELL:
            raise ObbError(f"{self.per_cell:,} anchors per cell are more than {MAX_PER_CELL:,}.")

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
        """The range of angles matters only to the style of mmrotate 1.x."""
        levels, own_range = [], angle_range if self.style == MMROTATE_1 else None
        for number, stride in enumerate(self.strides):
            base = in_type(self._base(number), dtype, quant_scale)
            across, down = (math.ceil(self.image_size[axis] / stride[axis]) for axis in (0, 1))
            levels.append(Level(base, stride, (across, down), quant_scale, own_range))
        return levels

    def _base(self, level: int) -> Floats:
        size = self.sizes[level]
        ratios, scales = np.meshgrid(self.ratios, self.scales, indexing="ij")
        if self.style == MMROTATE_1:
            ratios, scales = ratios.astype(np.float32), scales.astype(np.float32)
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
        if self.style == MMROTATE_1:
            return np.column_stack([np.tile(centre, (len(sides), 1)), sides, np.zeros(len(sides))])
        hboxes = np.hstack([centre - sides / 2, centre + sides / 2])
        return hboxes if self.rotations is None else rotated(hboxes, self.rotations)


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
    """The anchors of every level of a feature pyramid, as mmdet and mmrotate generate them.

    Parameters
    ----------
    image_size : (width, height) or number
        The size of the image that the network sees.
    strides : list of number or of (x, y)
        Each level's stride. A level has ceil(size / stride) cells each way.
    scales : list of number
        The sides of square anchors, in base sizes.
    ratios : list of number, default 1
        Heights over widths, at equal area.
    octave_base_scale : number, optional
        In place of `scales`: the first of scales that split a doubling evenly.
    scales_per_octave : int, optional
        How many of those there are.
    rotations : list of number, optional
        Clockwise degrees. With these the anchors are rboxes, and without them hboxes.
    center_offset : number, default 0
        Where in its cell an anchor sits: 0.5 is the middle.
    centers : list of (x, y), optional
        In place of `center_offset`: each level's first centre, in pixels.
    base_sizes : list of number, optional
        What the scales multiply on each level. The default is the strides.
    scale_major : bool, default True
        Whether scales are the inner loop and ratios the outer.
    style : {"mmdet", "detectron", "mmrotate-1"}
        "mmdet" is also mmrotate 0.3's. Detectron rounds sides to whole pixels, and centres on the
        cell. mmrotate 1.x gives rboxes, here in "le90", whose long side is the width.
    dtype : {"float32", "float16", "float64"}
        The type to compute in.
    backend : str, optional
        Where to compute: "cpu", "cuda", "mlu-stub" or "torch:DEVICE". The default is
        `$OBBTOOL_BACKEND`, or "cpu".

    Returns
    -------
    ndarray of shape [N, 4] or [N, 5]
        By level, row and cell; within a cell by ratio, scale and rotation.

    Examples
    --------
    >>> pyramid_anchors((32, 16), strides=[16], scales=[2], ratios=[0.25], rotations=[0])
    array([[ 0.,  0., 64., 16.,  0.],
           [16.,  0., 64., 16.,  0.]], dtype=float32)
    """
    design = pyramid_of(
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
    return lay_out(design.levels(one_of("dtype", name, PRECISIONS)), get_backend(backend))


class PyramidKeywords(TypedDict, total=False):
    """The keywords of `pyramid_anchors` that describe the anchors. None leaves one unset."""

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


@checking_options()
def pyramid_of(**keywords: Unpack[PyramidKeywords]) -> Pyramid:
    given: dict[str, Any] = {key: value for key, value in keywords.items() if value is not None}
    if octave := [given[key] for key in ("octave_base_scale", "scales_per_octave") if key in given]:
        if len(octave) < 2 or "scales" in given:
            raise ObbError(
                f"give either {option('scales')}, or both {option('octave_base_scale')} and "
                f"{option('scales_per_octave')}."
            )
        count = min(as_limit(octave[1], "scales_per_octave"), MAX_PER_CELL + 1)
        given["scales"] = octaves(as_positive(octave[0], "octave_base_scale"), count)
    if missing := [key for key in ("image_size", "strides", "scales") if key not in given]:
        instead = worded(command_line=", or a config that has them", python="")
        raise ObbError(f"a pyramid of anchors needs {' and '.join(map(option, missing))}{instead}.")

    def optional(key: str, checked: Callable[[Any, str, float], Any], low: float) -> Any:
        return checked(given[key], key, low) if key in given else None

    turns = optional("rotations", _numbers, -math.inf)
    if turns and all(abs(turn) < 6.3 for turn in turns) and any(turn % 1 for turn in turns):
        warn(f"{argument('rotations')} are degrees, but these look like radians.")
    return Pyramid(
        image_size=_pairs([given["image_size"]], "image_size")[0],
        strides=_pairs(given["strides"], "strides"),
        scales=_numbers(given["scales"], "scales"),
        ratios=_numbers(given.get("ratios", 1), "ratios"),
        rotations=turns,
        center_offset=_numbers(given.get("center_offset", 0), "center_offset", -math.inf)[0],
        centers=optional("centers", _pairs, -math.inf),
        base_sizes=optional("base_sizes", _numbers, 0),
        scale_major=given.get("scale_major", True),
        style=given.get("style", "mmdet"),
    )


def octaves(base_scale: float, per_octave: int) -> tuple[float, ...]:
    """Scales spaced geometrically over one octave.

    >>> octaves(4, 2)
    (4.0, 5.656854249492381)
    """
    return tuple(base_scale * 2 ** (step / per_octave) for step in range(per_octave))


def rotated(boxes: Floats, degrees: Sequence[float]) -> Floats:
    """Each box as an rbox at each rotation. Rotations are the inner loop."""
    rboxes = np.repeat(Boxes.by_width(boxes).rectangles(), len(degrees), axis=0)
    rboxes[:, 4] += np.tile(np.radians(degrees), len(boxes))
    return rboxes


def in_type(base: Floats, dtype: str, quant_scale: float | None) -> NDArray[Any]:
    """Convert base anchors from pixels to the grid's dtype, quantising them if needed."""
    if quant_scale and base.shape[1] != 4:
        raise ObbError(f"QSYMM16 holds only hboxes. Leave out {option('rotations')}.")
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
