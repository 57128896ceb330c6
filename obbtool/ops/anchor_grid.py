"""Repeating base anchors over a grid, with the arithmetic of Arm Compute Library's reference."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from obbtool.backends import Backend, backend_for
from obbtool.core.arguments import as_count, as_positive
from obbtool.core.arrays import Array, cast, dtype_name, namespace, to_device_of, to_numpy
from obbtool.core.boxes import HBOX, Boxes, BoxKind
from obbtool.core.conventions import as_box_array
from obbtool.core.errors import ObbError, fits_in_memory, option, option_name, plural, warn
from obbtool.ops.rounding import as_type

MAX_GRID_SIDE = 10**9
"""The limit on the width and height of a grid in cells, and of an image in pixels."""
_INT16 = np.iinfo(np.int16)
_LONG_RUN = 128
"""How many elements a NumPy inner loop needs in order to run at memory bandwidth."""


@dataclass(frozen=True)
class Level:
    """One anchor grid. Its anchors are ordered by row, then by cell, then as in `base`."""

    base: NDArray[Any]
    """The hboxes or rboxes of the first cell."""
    stride: tuple[float, float]
    cells: tuple[int, int]
    """The number of cells in x and y. The stride is in the same order."""
    quant_scale: float | None = None
    """The quantisation scale of an int16 base, in pixels per step."""
    angle_range: str | None = None
    """If set, the anchors are converted to this angle range with mmrotate 1.x's float32 steps."""

    def __len__(self) -> int:
        return len(self.base) * self.cells[0] * self.cells[1]

    @property
    def kind(self) -> BoxKind:
        return Boxes.by_width(self.base).kind

    def real_base(self) -> Boxes:
        """The base anchors in pixels and in float64, even if they are quantised."""
        return Boxes(self.base.astype(np.float64) * (self.quant_scale or 1), self.kind)


def grid_anchors(
    base: ArrayLike,
    *,
    feat_width: int,
    feat_height: int,
    spatial_scale: float,
    quant_scale: float | None = None,
    backend: str | Backend | None = None,
) -> Array:
    """Repeat one cell's anchors over a feature map, as Arm Compute Library's reference does.

    In float16, float32 and QSYMM16 (quantised int16), the result equals that reference bit for bit.
    A value that saturates or overflows gives a warning.

    Parameters
    ----------
    base : array_like or Tensor of shape [A, 4] or [A, 5]
        The anchors of the first cell, as axis-aligned or rotated boxes. They are repeated in every
        cell, as in Arm Compute Library's reference.
    feat_width : int
        The number of cells in each row of the feature map.
    feat_height : int
        The number of cells in each column of the feature map.
    spatial_scale : float
        One divided by the stride, such as 1/16.
    quant_scale : float, optional
        Quantise the anchors to int16 (QSYMM16), with steps of this size in pixels. The base anchors
        and the output are then counted in steps. By default, anchors are not quantised.
    backend : str, optional
        Where to compute. By default, the GPU that a tensor is on, or else `$OBBTOOL_BACKEND`, or
        else "cpu".

    Returns
    -------
    ndarray or Tensor of shape [feat_height * feat_width * A, 4 or 5]
        In the dtype of `base`. Row `(y * feat_width + x) * A + a` is anchor a at cell x, y.

    Examples
    --------
    >>> grid_anchors([[-8, -4, 8, 4]], feat_width=2, feat_height=1, spatial_scale=1 / 16)
    array([[-8., -4.,  8.,  4.],
           [ 8., -4., 24.,  4.]])
    """
    cells = (
        as_count(feat_width, "feat_width", 0, MAX_GRID_SIDE),
        as_count(feat_height, "feat_height", 0, MAX_GRID_SIDE),
    )
    level = grid_level(base, cells, spatial_scale, quant_scale)
    return lay_out([level], backend_for(backend, base), device_of=base)


def check_grid_options(
    feat_size: tuple[int, int], spatial_scale: float, quant_scale: float | None
) -> tuple[tuple[int, int], float, float | None]:
    """Check the options of one grid, which a caller can do before it reads the base anchors."""
    width, height = (as_count(side, "feat_size", 0, MAX_GRID_SIDE) for side in feat_size)
    return (
        (width, height),
        as_positive(spatial_scale, "spatial_scale"),
        None if quant_scale is None else as_positive(quant_scale, "quant_scale"),
    )


def grid_level(
    base: ArrayLike, cells: tuple[int, int], spatial_scale: float, quant_scale: float | None
) -> Level:
    """Check the base anchors and the options of one grid, and return them as a level."""
    cells, scale, quant_scale = check_grid_options(cells, spatial_scale, quant_scale)
    given = as_box_array(base, "base")
    anchors = to_numpy(given)
    if anchors.ndim == 1:
        anchors = anchors.reshape(-1, anchors.size or 4)
    if anchors.ndim != 2 or anchors.shape[1] not in (4, 5):
        raise ObbError(f"base: shape {anchors.shape} should be (A, 4) for hboxes, or (A, 5).")

    if quant_scale is not None:
        if anchors.dtype.kind == "f" or anchors.shape[1] != 4:
            raise ObbError(
                f"{option_name('quant_scale')} needs base anchors that are hboxes in int16, but "
                "these are floats or rboxes."
            )
        anchors = as_type(anchors, "int16")
    elif dtype_name(given) == "int16":
        raise ObbError(
            "base anchors in int16 are quantised (QSYMM16), so they need the size of one step in "
            f"pixels. Pass {option('quant_scale')}, such as 0.125."
        )
    else:
        anchors = anchors.astype(dtype_name(anchors) if anchors.dtype.kind == "f" else np.float64)

    with np.errstate(all="ignore"):
        stride = 1 / scale if anchors.dtype == np.float64 else np.float32(1) / np.float32(scale)
    return Level(anchors, (float(stride),) * 2, cells, quant_scale)


def lay_out(levels: Sequence[Level], backend: Backend, device_of: Array = None) -> Array:
    """Generate the anchors of all levels on the backend's device.

    The result is a NumPy array, or if `device_of` is a tensor, a tensor on its device.
    """
    first = levels[0].base
    total = sum(map(Level.__len__, levels))
    if not fits_in_memory(size := total * first.shape[1] * first.itemsize):
        raise ObbError(
            f"{plural(total, 'anchor')} need {size / 1e9:,.1f} GB, which does not fit in memory. "
            "Use a smaller grid."
        )
    if angle_range := levels[0].angle_range:
        hboxes = lay_out([_as_float32_hboxes(level) for level in levels], backend)
        return to_device_of(_to_mmrotate_rboxes(hboxes, angle_range).astype(first.dtype), device_of)
    dtype = dtype_name(backend.place(first))  # A device may have no float64.
    # Filled as integers of the same size, since `_fill` combines bit patterns.
    bits = backend.empty((total, first.shape[1]), f"int{8 * np.dtype(dtype).itemsize}")
    start, overflowed = 0, False
    for level in filter(len, levels):
        typed = replace(level, base=level.base.astype(dtype))
        overflowed |= _fill(bits[start : (start := start + len(level))], typed, backend)
    if overflowed and (scale := levels[0].quant_scale):
        warn(
            f"some anchors saturate (are clipped to the range of int16). With a step of {scale:g} "
            f"pixels, the largest possible coordinate is {_INT16.max * scale:.7g}. Use a larger "
            f"{option_name('quant_scale')} or a smaller grid."
        )
    elif overflowed:
        warn(
            f"some anchors overflow {dtype}, whose maximum is {np.finfo(dtype).max:g}. "
            "Use a wider type or a smaller grid."
        )
    anchors = bits.view(getattr(namespace(bits), dtype))
    return cast(to_device_of(anchors, device_of), first.dtype.name)


@np.errstate(all="ignore")
def quantise(values: NDArray[Any], scale: float) -> tuple[NDArray[np.int16], bool]:
    """Quantise to QSYMM16, rounding halves away from zero. Also returns whether any saturated."""
    steps = (values.astype(np.float32) / np.float32(scale)).astype(np.float64)
    whole = np.nan_to_num(np.trunc(steps + np.copysign(0.5, steps)))
    clipped = whole.clip(_INT16.min, _INT16.max)
    return clipped.astype(np.int16), bool((clipped != whole).any())


def _as_float32_hboxes(level: Level) -> Level:
    centres, sides, _ = np.hsplit(level.base.astype(np.float32), [2, 4])
    return replace(
        level, base=np.hstack([centres - sides / 2, centres + sides / 2]), angle_range=None
    )


def _to_mmrotate_rboxes(hboxes: NDArray[Any], angle_range: str) -> NDArray[Any]:
    """Convert hboxes to rboxes in an angle range, as mmrotate 1.x does.

    In "le90" and "le135" a square is rotated, unless rounding has made it slightly wider than high.
    """
    rboxes = HBOX.rectangle(hboxes)
    to_rotate = np.flatnonzero((rboxes[:, 2] <= rboxes[:, 3]) | (angle_range == "oc"))
    rboxes[to_rotate, 2:4] = rboxes[to_rotate, 3:1:-1]
    rboxes[to_rotate, 4] = np.pi / 2 if angle_range == "le135" else -np.pi / 2
    return np.asarray(rboxes)


def _fill(bits: Array, level: Level, backend: Backend) -> bool:
    """Write one level's anchors into `bits`, and return whether any overflowed or saturated.

    Each column depends on x or on y alone, so the grid is built by combining two small tables.
    """
    columns = ([0, 2], [1, 3]) if level.kind is HBOX else ([0], [1])
    (xs, x_overflowed), (ys, y_overflowed) = (
        _shift_to_cells(level, columns[axis], axis) for axis in (0, 1)
    )
    run = min(len(xs), _LONG_RUN // level.base.size + 1)
    x_table = np.tile(level.base, (len(xs), 1, 1))
    x_table[..., columns[0]], x_table[..., columns[1]] = xs, 0
    y_table = np.zeros((len(ys), run, *level.base.shape), level.base.dtype)
    y_table[..., columns[1]] = ys[:, None]

    # Bitwise OR, of a run of cells at a time, is exact and needs no float16 arithmetic.
    xp, integers = namespace(bits), dtype_name(bits)
    row = backend.place(x_table.view(integers).ravel())
    runs = backend.place(y_table.view(integers).reshape(len(ys), -1))
    grid, length = bits.reshape(len(ys), -1), runs.shape[1]
    end = len(row) // length * length  # The cells after this do not fill a run.
    body = grid[:, :end].reshape(len(ys), -1, length)
    xp.bitwise_or(row[:end].reshape(-1, length), runs[:, None], out=body)
    xp.bitwise_or(row[end:], runs[:, : len(row) - end], out=grid[:, end:])
    return x_overflowed or y_overflowed


@np.errstate(all="ignore")
def _shift_to_cells(level: Level, columns: list[int], axis: int) -> tuple[NDArray[Any], bool]:
    """The base's columns shifted to each cell along an axis, and whether any value overflowed."""
    values = level.base[:, columns]
    if level.quant_scale:
        values = values.astype(np.float32) * np.float32(level.quant_scale)
    # As in Arm's reference, the cell's index, the stride, their product and the sum are each
    # rounded to the dtype.
    stride = values.dtype.type(level.stride[axis])
    shifts = np.arange(level.cells[axis]).astype(values.dtype) * stride
    shifted = values + shifts[:, None, None]
    if level.quant_scale:
        return quantise(shifted, level.quant_scale)
    return shifted, bool((np.isfinite(values) & ~np.isfinite(shifted)).any())
