"""Base anchors repeated over a grid, in the arithmetic of Arm Compute Library's reference."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from obbtool.backends import Backend, backend_for
from obbtool.core.arguments import as_positive
from obbtool.core.arrays import Array, as_array, cast, namespace, to_device_of, to_numpy, type_name
from obbtool.core.boxes import HBOX, Boxes, BoxKind
from obbtool.core.errors import ObbError, argument, counted, option, quoted, warn
from obbtool.core.memory import fits_in_memory
from obbtool.ops.rounding import as_type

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
    """If set, each anchor is rewritten for this range as mmrotate 1.x does, rounding and all."""

    def __len__(self) -> int:
        return len(self.base) * self.cells[0] * self.cells[1]

    @property
    def kind(self) -> BoxKind:
        return Boxes.by_width(self.base).kind

    def real_base(self) -> Boxes:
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

    float16, float32 and QSYMM16 equal that reference bit for bit. A value that saturates or
    overflows gives a warning.

    Parameters
    ----------
    base : array_like or Tensor of shape [A, 4] or [A, 5]
        The hboxes or rboxes of the first cell. Of an rbox only the centre moves.
    feat_width, feat_height : int
        The feature map's cells across and down.
    spatial_scale : float
        One over the stride.
    quant_scale : float, optional
        For an int16 base (QSYMM16): the pixels in one step.
    backend : str, optional
        Where to compute. By default a tensor's own GPU, else `$OBBTOOL_BACKEND`, else "cpu".

    Returns
    -------
    ndarray or Tensor of shape [feat_height * feat_width * A, 4 or 5]
        In the base's type. Row `(y * feat_width + x) * A + a` is anchor a at cell x, y.

    Examples
    --------
    >>> grid_anchors([[-8, -4, 8, 4]], feat_width=2, feat_height=1, spatial_scale=1 / 16)
    array([[-8., -4.,  8.,  4.],
           [ 8., -4., 24.,  4.]])
    """
    level = grid_level(base, (feat_width, feat_height), spatial_scale, quant_scale)
    return lay_out([level], backend_for(backend, base), home=base)


def grid_level(
    base: ArrayLike, cells: tuple[int, int], spatial_scale: float, quant_scale: float | None
) -> Level:
    """Validate the arguments of `grid_anchors`, and return them as a level."""
    given = as_array(base, "base")
    anchors = to_numpy(given)
    if anchors.ndim == 1:
        anchors = anchors.reshape(-1, anchors.size or 4)
    if anchors.ndim != 2 or anchors.shape[1] not in (4, 5):
        raise ObbError(f"base: shape {anchors.shape} should be (A, 4) for hboxes or (A, 5).")
    for name, count in zip(("feat_width", "feat_height"), cells, strict=True):
        if not isinstance(count, Integral) or count < 0:
            raise ObbError(f"{name} is {quoted(count)}, but must be a count.")

    if quant_scale is not None:
        quant_scale = as_positive(quant_scale, "quant_scale")
        if anchors.dtype.kind == "f" or anchors.shape[1] != 4:
            raise ObbError(
                f"{argument('quant_scale')} needs a base of int16 hboxes, not floats or rboxes."
            )
        anchors = as_type(anchors, "int16")
    elif type_name(given) == "int16":
        raise ObbError(
            f"an int16 base is QSYMM16, and needs {option('quant_scale')}, such as 0.125."
        )
    else:
        anchors = anchors.astype(type_name(anchors) if anchors.dtype.kind == "f" else np.float64)

    scale = as_positive(spatial_scale, "spatial_scale")
    with np.errstate(all="ignore"):
        stride = 1 / scale if anchors.dtype == np.float64 else np.float32(1) / np.float32(scale)
    return Level(anchors, (float(stride),) * 2, (int(cells[0]), int(cells[1])), quant_scale)


def lay_out(levels: Sequence[Level], backend: Backend, home: Array = None) -> Array:
    """Generate all levels' anchors on the backend's device, then move them to that of `home`."""
    first = levels[0].base
    total = sum(map(Level.__len__, levels))
    if not fits_in_memory(size := total * first.shape[1] * first.itemsize):
        raise ObbError(
            f"{counted(total, 'anchor')} need {size / 1e9:,.1f} GB, which does not fit in memory. "
            "Use a smaller grid."
        )
    if angle_range := levels[0].angle_range:
        hboxes = lay_out([_as_float32_hboxes(level) for level in levels], backend)
        return to_device_of(_regularised(hboxes, angle_range).astype(first.dtype), home)
    dtype = type_name(backend.place(first))  # A device may have no float64.
    bits = backend.empty((total, first.shape[1]), f"int{8 * np.dtype(dtype).itemsize}")
    start, overflowed = 0, False
    for level in filter(len, levels):
        typed = replace(level, base=level.base.astype(dtype))
        overflowed |= _fill(bits[start : (start := start + len(level))], typed, backend)
    if overflowed and (scale := levels[0].quant_scale):
        warn(
            f"some anchors saturate: at a scale of {scale:g}, int16 ends at "
            f"{_INT16.max * scale:.7g}. Use a larger {argument('quant_scale')} or a smaller grid."
        )
    elif overflowed:
        warn(
            f"some anchors overflow {dtype}, which ends at {np.finfo(dtype).max:g}. "
            "Use a wider type or a smaller grid."
        )
    return cast(to_device_of(bits.view(getattr(namespace(bits), dtype)), home), first.dtype.name)


def _as_float32_hboxes(level: Level) -> Level:
    centres, sides, _ = np.hsplit(level.base.astype(np.float32), [2, 4])
    return replace(
        level, base=np.hstack([centres - sides / 2, centres + sides / 2]), angle_range=None
    )


def _regularised(hboxes: NDArray[Any], angle_range: str) -> NDArray[Any]:
    """Rounding leaves some squares wider than high, and those alone are not turned."""
    rboxes = HBOX.rectangle(hboxes)
    turned = np.flatnonzero((rboxes[:, 2] <= rboxes[:, 3]) | (angle_range == "oc"))
    rboxes[turned, 2:4] = rboxes[turned, 3:1:-1]
    rboxes[turned, 4] = np.pi / 2 if angle_range == "le135" else -np.pi / 2
    return np.asarray(rboxes)


@np.errstate(all="ignore")
def quantised(values: NDArray[Any], scale: float) -> tuple[NDArray[np.int16], bool]:
    """Quantise to QSYMM16, rounding halves away from zero. Also returns whether any saturated."""
    steps = (values.astype(np.float32) / np.float32(scale)).astype(np.float64)
    whole = np.nan_to_num(np.trunc(steps + np.copysign(0.5, steps)))
    held = whole.clip(_INT16.min, _INT16.max)
    return held.astype(np.int16), bool((held != whole).any())


def _fill(bits: Array, level: Level, backend: Backend) -> bool:
    """Write one level's anchors into `bits`, and return whether any overflowed or saturated.

    Each column depends on x or on y alone, so the grid is built by combining two small tables.
    """
    columns = ([0, 2], [1, 3]) if level.kind is HBOX else ([0], [1])
    (xs, x_overflowed), (ys, y_overflowed) = (
        _shifted(level, columns[axis], axis) for axis in (0, 1)
    )
    run = min(len(xs), _LONG_RUN // level.base.size + 1)
    across = np.tile(level.base, (len(xs), 1, 1))
    across[..., columns[0]], across[..., columns[1]] = xs, 0
    down = np.zeros((len(ys), run, *level.base.shape), level.base.dtype)
    down[..., columns[1]] = ys[:, None]

    # Combined by bitwise OR, a run of cells at a time: exact, and needs no float16 arithmetic.
    xp, integers = namespace(bits), type_name(bits)
    row = backend.place(across.view(integers).ravel())
    runs = backend.place(down.view(integers).reshape(len(ys), -1))
    grid, length = bits.reshape(len(ys), -1), runs.shape[1]
    whole = len(row) // length * length
    body = grid[:, :whole].reshape(len(ys), -1, length)
    xp.bitwise_or(row[:whole].reshape(-1, length), runs[:, None], out=body)
    xp.bitwise_or(row[whole:], runs[:, : len(row) - whole], out=grid[:, whole:])
    return x_overflowed or y_overflowed


@np.errstate(all="ignore")
def _shifted(level: Level, columns: list[int], axis: int) -> tuple[NDArray[Any], bool]:
    """The base's columns shifted to each cell along an axis, and whether any value overflowed."""
    values = level.base[:, columns]
    if level.quant_scale:
        values = values.astype(np.float32) * np.float32(level.quant_scale)
    # The step, the stride, their product and the sum are each rounded to the type.
    shifts = np.arange(level.cells[axis]).astype(values.dtype) * values.dtype.type(
        level.stride[axis]
    )
    moved = values + shifts[:, None, None]
    if level.quant_scale:
        return quantised(moved, level.quant_scale)
    return moved, bool((np.isfinite(values) & ~np.isfinite(moved)).any())
