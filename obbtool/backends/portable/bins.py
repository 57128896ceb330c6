"""Find candidate pairs with a bounding-box hierarchy: shapes in bins, and bins in larger bins.

Bins hold equal counts, not equal areas, so huge boxes, outliers and dense clusters need no special
handling.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple, Self

from obbtool.backends.portable.device import Device
from obbtool.backends.portable.geometry import bounds_intersect
from obbtool.backends.portable.shapes import AREA, RIGHT, Shapes, X, Y
from obbtool.core.arrays import Array

BIN = 16


class Tier(NamedTuple):
    """One level of the hierarchy: shapes, or the bins below. Bin k starts at column k * BIN."""

    bounds: Array
    """[4, n]: the bounding boxes."""
    groups: Array
    """[2, n]: the first and the last group in each member."""


BinTest = Callable[[Tier, Tier, Array, Array], Array]


@dataclass(frozen=True)
class Bins:
    rows: Array
    """The shape in each column of the lowest tier."""
    tiers: list[Tier]

    @classmethod
    def build(cls, shapes: Shapes, rows: Array, groups: Array, depth: int, device: Device) -> Self:
        """Build `depth` tiers over `rows`, which are in ascending order, and their `groups`."""
        xp = device.xp
        rows = rows[_spatial_order(shapes.fields[X][rows], shapes.fields[Y][rows], groups, device)]
        tier, tiers = Tier(shapes.fields[:AREA, rows], xp.stack([groups, groups])), []
        for _ in range(depth):
            tiers.append(tier := _pad_to_bins(tier, device))
            sides, (first, last) = xp.reshape(tier.bounds, (4, -1, BIN)), tier.groups
            outer = xp.concat([xp.min(sides[:RIGHT], axis=2), xp.max(sides[RIGHT:], axis=2)])
            tier = Tier(outer, xp.stack([first[::BIN], last[BIN - 1 :: BIN]]))
        return cls(rows, tiers)


def depth_for(*counts: int) -> int:
    """How many tiers it takes to reduce the largest of these counts to one bin.

    >>> depth_for(1), depth_for(16), depth_for(3, 17)
    (1, 1, 2)
    """
    return max(math.ceil((max(counts) - 1).bit_length() / math.log2(BIN)), 1)


def candidates(
    a: Bins, b: Bins, test_bins: BinTest, device: Device
) -> Iterator[tuple[Array, Array]]:
    """Yield the same-group pairs whose bounding boxes intersect, at most a batch at a time."""
    root = device.arange(1)
    for i, j in _descend(a.tiers, b.tiers, root, root, test_bins, device):
        yield a.rows[i], b.rows[j]


def _descend(
    a: list[Tier], b: list[Tier], i: Array, j: Array, test_bins: BinTest, device: Device
) -> Iterator[tuple[Array, Array]]:
    """Descend depth first from pairs of bins in the top tier to pairs of shapes at the bottom."""
    for start in range(0, len(i), step := max(8 * device.batch // BIN**2, 1)):
        a_bins, b_bins = i[start : start + step], j[start : start + step]
        (found,) = device.xp.nonzero(test_bins(a[-1], b[-1], a_bins, b_bins))
        for first in range(0, len(found), device.batch):
            positions = found[first : first + device.batch]
            pair = positions // BIN**2
            below = (
                a_bins[pair] * BIN + positions // BIN % BIN,
                b_bins[pair] * BIN + positions % BIN,
            )
            yield from _descend(a[:-1], b[:-1], *below, test_bins, device) if a[1:] else [below]


def bin_intersections(a: Tier, b: Tier, i: Array, j: Array) -> Array:
    """Test the bounding boxes in bin `i[k]` against those in bin `j[k]`, as one flat array."""
    a_bounds, a_groups = (part.reshape(len(part), -1, BIN, 1)[:, i] for part in a)
    b_bounds, b_groups = (part.reshape(len(part), -1, 1, BIN)[:, j] for part in b)
    groups_overlap = (a_groups[0] <= b_groups[1]) & (b_groups[0] <= a_groups[1])
    return (bounds_intersect(a_bounds, b_bounds) & groups_overlap).reshape(-1)


def group_ranges(groups: Array, device: Device) -> tuple[Array, Array]:
    """For each entry of the sorted `groups`: where its group starts, and the group's length."""
    xp = device.xp
    is_first = xp.concat([device.full((1,), True, "bool"), groups[1:] != groups[:-1]])
    (firsts,), run = xp.nonzero(is_first), xp.cumulative_sum(xp.astype(is_first, xp.int64)) - 1
    ends = xp.concat([firsts[1:], device.full((1,), len(groups), "int64")])
    return firsts[run], (ends - firsts)[run]


def _spatial_order(x: Array, y: Array, groups: Array, device: Device) -> Array:
    """Sort-tile order: each group in vertical strips, and each strip from the top down.

    There are about as many strips as there are bins in a strip.
    """
    xp = device.xp
    by_x = xp.argsort(x)
    by_x = by_x[xp.argsort(groups[by_x], stable=True)]
    firsts, sizes = group_ranges(groups, device)
    bins_per_strip = xp.astype(xp.sqrt(xp.astype(sizes, xp.float32) / BIN), xp.int64) + 1
    strips = firsts + (device.arange(len(x)) - firsts) // (bins_per_strip * BIN)
    by_y = xp.argsort(y[by_x])
    return by_x[by_y[xp.argsort(strips[by_y], stable=True)]]


def _pad_to_bins(tier: Tier, device: Device) -> Tier:
    """Pad to a whole number of bins, with members that intersect nothing."""
    count = tier.groups.shape[1]
    columns = device.arange(count + -count % BIN)
    bounds, groups = (part[:, columns.clip(0, count - 1)] for part in tier)
    bounds[:RIGHT, count:], bounds[RIGHT:, count:] = math.inf, -math.inf
    return Tier(device.place(bounds), device.place(groups))
