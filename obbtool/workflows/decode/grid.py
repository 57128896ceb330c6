"""Check the size of the network's input against the rows of a raw Ultralytics head.

Such a head has a row for each cell of each level's grid. The finest level comes first, in reading
order, and each stride is a power of two.
"""

from functools import lru_cache
from itertools import chain, combinations
from typing import NamedTuple

import numpy as np

from obbtool.core.arrays import Floats
from obbtool.core.errors import ObbError, option, option_name
from obbtool.core.images import Size, format_size

_STRIDES = (2, 4, 8, 16, 32, 64, 128)
_MAX_LEVELS = 5
_USUAL_STRIDES = ((8, 16, 32), (8, 16, 32, 64), (4, 8, 16, 32))
"""Those of Ultralytics' standard, P6 and P2 models."""
_SAMPLE = np.arange(128) * 0.618034 % 1
"""Which rows to look at, as fractions. Even steps could all land in one column of a grid."""
_MIN_CELLS = 16
"""A few boxes could follow a smaller grid by chance."""
_NEAR = 0.1
"""The distance within which a centre is near its cell, as a fraction of the input's side."""


class _Network(NamedTuple):
    size: tuple[int, int]
    strides: tuple[int, ...]


def check_input_size(centres: Floats, size: Size, is_normalised: bool, place: str) -> None:
    """Stop if a head's boxes, with these [N, 2] centres, come from an input of another size.

    The number of rows cannot tell 640x384 from 384x640, or a P2 model from a P6 model of twice the
    size, but the centres can. If they follow no grid, only the usual models are considered. A head
    that fits none of those has been filtered, and proves nothing.
    """
    networks = _networks_with(len(centres))
    if _followed_by(centres, [n for n in networks if n.size == size], is_normalised):
        return
    fitting = _followed_by(centres, networks, is_normalised) or [
        network for network in networks if network.strides in _USUAL_STRIDES
    ]
    if not fitting or any(network.size == size for network in fitting):
        return
    likely = min(fitting, key=lambda network: _unlikeliness(network, size)).size
    raise ObbError(
        f"{place}: {option_name('image_size')} is {format_size(size)}, but the head's "
        f"{len(centres):,} boxes fit a network input of another size, such as "
        f"{format_size(likely)}. Pass {option('image_size', likely)}, or whichever size the model "
        "was exported with. The width comes first, unlike in Ultralytics' imgsz."
    )


@lru_cache(maxsize=16)
def _networks_with(rows: int) -> list[_Network]:
    """Every size and set of strides that gives this many rows."""
    networks, counts = [], np.arange(1, rows + 1)
    divisors = counts[rows % counts == 0].tolist()
    for strides in chain.from_iterable(
        combinations(_STRIDES, n) for n in range(1, _MAX_LEVELS + 1)
    ):
        coarsest = strides[-1]
        cells, remainder = divmod(rows, sum((coarsest // stride) ** 2 for stride in strides))
        if not remainder:
            networks += [
                _Network((columns * coarsest, cells // columns * coarsest), strides)
                for columns in reversed(divisors)
                if cells % columns == 0
            ]
    return networks


def _followed_by(centres: Floats, networks: list[_Network], is_normalised: bool) -> list[_Network]:
    """The networks for which most centres on the finest level lie near their own cells."""
    if not networks:
        return []
    sizes = np.array([network.size for network in networks])[:, None]
    grids = sizes // np.array([network.strides[0] for network in networks])[:, None, None]
    rows = (_SAMPLE * grids.prod(axis=2)).astype(np.int64)
    cells = np.stack(np.divmod(rows, grids[..., 0])[::-1], axis=2)
    distances = np.abs(centres[rows] / (1 if is_normalised else sizes) - (cells + 0.5) / grids)
    is_followed = (distances < _NEAR).all(axis=2).mean(axis=1) > 0.5
    is_followed &= grids.prod(axis=2)[:, 0] >= _MIN_CELLS
    return [networks[index] for index in np.flatnonzero(is_followed)]


def _unlikeliness(network: _Network, given: Size) -> tuple[bool, float, float]:
    """A sort key: usual strides come first, then squarer sizes, then those near the given size."""
    short, long = sorted(network.size)
    return network.strides not in _USUAL_STRIDES, long / short, abs(long - max(given))
