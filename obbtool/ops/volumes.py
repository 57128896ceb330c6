"""The overlaps of 3D boxes, from those of their footprints. The same code serves tensors."""

from typing import NamedTuple, Self

from obbtool.core.arrays import Array, cast, namespace, to_float64, type_name
from obbtool.core.boxes import Boxes
from obbtool.ops.pairing import Pairing


class _Prisms(NamedTuple):
    areas: Array
    z: Array
    heights: Array

    @classmethod
    def of(cls, numbers: Array) -> Self:
        wide = to_float64(numbers)
        return cls(wide[..., 3] * wide[..., 4], wide[..., 2], wide[..., 5])


def by_volume(flat: Array, a: Boxes, b: Boxes, mode: str, pairing: Pairing) -> Array:
    """Turn a matrix or a list of the footprints' overlaps into that of the boxes, in the same mode.

    It is never the higher of the two, so a search by footprint misses no pair.
    """
    xp, ratios = namespace(flat), to_float64(flat)
    own, other = (_Prisms.of(side) for side in pairing.facing(a.numbers, b.numbers))
    # From the distance between the centres, so that equal boxes share exactly their height.
    reach = (own.heights + other.heights) / 2 - abs(own.z - other.z)
    height = xp.clip(xp.minimum(reach, xp.minimum(own.heights, other.heights)), 0, None)
    volumes = own.areas * own.heights, other.areas * other.heights
    if mode == "iou":
        shared = ratios * (own.areas + other.areas) / (1 + ratios) * height
        whole = volumes[0] + volumes[1] - shared
    elif mode == "iof":
        shared, whole = ratios * own.areas * height, volumes[0]
    else:
        shared, whole = ratios * xp.minimum(own.areas, other.areas) * height, xp.minimum(*volumes)
    values = shared / xp.where(whole > 0, whole, 1)
    return cast(xp.where(values > ratios, ratios, values), type_name(flat))
