"""Where a scene's tiles lie, as mmrotate's and Ultralytics' splitters have them."""

from collections.abc import Sequence
from typing import NamedTuple

from obbtool.core.arguments import as_count, as_positive
from obbtool.core.errors import ObbError, option
from obbtool.workflows.tile_names import SMALLEST_SIZE

_LEAST_COVER, _NEARLY_AS_GOOD = 0.6, 0.01
_MAX_TILES = 10**6


class Window(NamedTuple):
    size: int
    x: int
    y: int
    width: int
    height: int
    """The part of its size that lies on the scene."""

    def name_in(self, scene: str) -> str:
        return f"{scene}__{self.size}__{self.x}___{self.y}"


class Grid(NamedTuple):
    steps: Sequence[tuple[int, int]]
    """For each scale, the tiles' size and the distance between them."""

    @classmethod
    def of(cls, size: int, gap: int, scales: Sequence[float]) -> "Grid":
        """A scale of 2 halves the size and the gap. Nothing is resized."""
        size, gap, steps = as_count(size, "size", SMALLEST_SIZE), as_count(gap, "gap"), {}
        for scale in (as_positive(own, "scales") for own in scales):
            side, overlap = int(size / scale), int(gap / scale)
            if overlap >= side:
                raise ObbError(
                    f"{option('gap', gap)} leaves no step between tiles of {option('size', size)}. "
                    "Make the gap smaller than the size."
                )
            if side < SMALLEST_SIZE:
                raise ObbError(
                    f"at the scale {scale:g} a tile has {side} pixels, which its name would give "
                    f"as a scale. Keep it at {SMALLEST_SIZE} or more."
                )
            steps[side] = side - overlap
        if not steps:
            raise ObbError("scales is empty. Give at least one, such as 1.")
        return cls(list(steps.items()))

    def windows(self, width: int, height: int) -> list[Window]:
        """Those that are mostly on the scene or, if none is, the fullest.

        >>> [own[:3] for own in Grid.of(1024, 200, [1]).windows(1900, 700)]
        [(1024, 0, 0), (1024, 824, 0), (1024, 876, 0)]
        """
        count = sum((width // step + 1) * (height // step + 1) for _, step in self.steps)
        if count > _MAX_TILES:
            raise ObbError(
                f"a scene of {width:,} x {height:,} would have more than {_MAX_TILES:,} tiles. "
                "Make the size larger, or the gap smaller."
            )
        every = [
            Window(size, x, y, min(size, width), min(size, height))
            for size, step in self.steps
            for x in _starts(width, size, step)
            for y in _starts(height, size, step)
        ]
        covers = [own.width * own.height / own.size**2 for own in every]
        best = max(covers)
        least = _LEAST_COVER if best > _LEAST_COVER else best - _NEARLY_AS_GOOD
        return [own for own, cover in zip(every, covers, strict=True) if cover > least]


def _starts(length: int, size: int, step: int) -> list[int]:
    last = max(length - size, 0)
    return [*range(0, last, step), last]
