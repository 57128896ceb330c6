"""The boxes of a page, as compressed columns that `assets/data.js` reads."""

import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from obbtool.core.arrays import Floats, Indices
from obbtool.core.box_column import BoxColumn
from obbtool.core.detections import Detections
from obbtool.core.errors import printable
from obbtool.core.names import Names
from obbtool.io.images.backdrops import Backdrop, on_backdrops
from obbtool.io.images.outlines import Outlines

STEPS_A_BOX = 256
"""Coordinates are whole steps, of which a typical box is this many across."""
_FARTHEST = 2**30 - 1


class Cases:
    """Each box's outline and image, and whatever other columns a page gives it."""

    def __init__(
        self, truth: Detections, shapes: Sequence[BoxColumn], images: Names, mistakes: Indices
    ) -> None:
        """The first shapes are the ground truth's. `mistakes` counts those of each image."""
        self._outlines, self._backdrops = on_backdrops(Outlines.of(shapes), images, truth)
        self._mistakes = mistakes
        self.columns: dict[str, NDArray[Any]] = {}
        self._facets: dict[str, list[str]] = {}
        self.add_facet("image", images.table, images.codes)

    def add_facet(self, key: str, names: Sequence[object], codes: Indices) -> None:
        """A column that the list can be filtered by. A box with the code -1 has no value."""
        self._facets[key], self.columns[key] = [printable(str(name)) for name in names], codes

    def by_interest(self) -> dict[int, Path]:
        """The pictures by their images' numbers, those with the most mistakes first."""
        order = np.argsort(-self._mistakes, kind="stable").tolist()
        return {number: path for number in order if (path := self._backdrops[number].path)}

    def to_dict(self, sources: Mapping[int, str]) -> dict[str, Any]:
        bounds = self._outlines.bounds()
        sizes = (bounds[:, 2:] - bounds[:, :2]).max(axis=1)
        step = np.median(sizes[sizes > 0]) / STEPS_A_BOX if sizes.any() else 1.0
        frames = np.array([_frame(own, bounds, step) for own in self._backdrops]).reshape(-1, 4)

        def in_steps(lengths: Floats) -> Indices:
            return np.asarray((lengths / step).clip(-_FARTHEST, _FARTHEST).round(), np.int64)

        counts = self._outlines.counts
        points = in_steps(
            self._outlines.points - frames[np.repeat(self.columns["image"], counts), :2]
        )
        corner = np.minimum.reduceat(points, self._outlines.starts[:-1])
        offsets = points - np.repeat(corner, counts, axis=0)
        geometry = {
            "corners": counts,
            "left": corner[:, 0],
            "top": corner[:, 1],
            "offsets": offsets.ravel(),
        }
        each = enumerate(in_steps(frames[:, 2:]).clip(1).tolist())
        return {
            "facets": self._facets,
            "images": [{"width": w, "height": h, "picture": sources.get(n)} for n, (w, h) in each],
            "columns": {key: _packed(own) for key, own in (self.columns | geometry).items()},
        }


def _frame(backdrop: Backdrop, bounds: Floats, step: float) -> Sequence[float]:
    """The left, top, width and height of an image: its own if known, else round its boxes."""
    own = bounds[backdrop.rows]
    own = own[(own[:, 2:] > own[:, :2]).any(axis=1)]  # KITTI puts its regions far off, as points.
    if backdrop.size or not len(own):
        return 0, 0, *(backdrop.size or [STEPS_A_BOX * step] * 2)
    low, high = own[:, :2].min(axis=0), own[:, 2:].max(axis=0)
    margin = 0.03 * (high - low).max() + step
    return *(low - margin), *(high - low + 2 * margin)


def _packed(column: NDArray[Any]) -> dict[str, Any]:
    """Each value's first bytes come first, then the second ones, which deflates far better."""
    name, dtype = ("float64", "<f8") if column.dtype.kind == "f" else ("int32", "<i4")
    values = column.astype(dtype)
    planes = values.view(np.uint8).reshape(len(values), values.itemsize).T
    return {"type": name, "deflated": zlib.compress(planes.tobytes(), 4)}
