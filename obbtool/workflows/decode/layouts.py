"""The layouts of saved detector output: deltas with scores, or Ultralytics' single array."""

import re
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from obbtool.core.arrays import Floats
from obbtool.core.errors import ObbError, counted, listed, option
from obbtool.io.arrays import Arrays
from obbtool.ops.anchor_grid import Level
from obbtool.workflows.decode.selection import Head

LAYOUTS = ("deltas", "ultralytics", "end-to-end")
EXTRAS = ("anchors", "images", "original_sizes")
"""The arrays that an NPZ file may hold in addition to the head's output."""
_DELTAS = re.compile(r"(?:deltas|bbox_preds?)[_.]?(\d{0,9})")
_SCORES = re.compile(r"(?:scores|cls_scores?)[_.]?(\d{0,9})")

Convert = Callable[[NDArray[Any]], Floats]


def layout_of(held: Arrays) -> str:
    is_lone = len(_unnamed(held)) == 1 and not _levels(held, _DELTAS)
    return "deltas" if not is_lone and _names(held) else "ultralytics"


def lone_array(held: Arrays) -> NDArray[Any]:
    names = _unnamed(held)
    if len(names) != 1:
        raise ObbError(f"{held.place}: Ultralytics' output is one array, not {listed(names)}.")
    return held.numbers(names[0])


def delta_head(held: Arrays, convert: Convert, anchors: int, grids: Sequence[Level]) -> Head:
    """Parse deltas and scores, given whole or per level, and flat or as feature maps.

    `anchors` is the total number of anchors, and `grids` are their levels, if known.
    """
    deltas, scores = _names(held)
    held.warn_of_others([*deltas, *scores, *EXTRAS], ["deltas", "scores", *EXTRAS])
    given = [
        (convert(held.numbers(own)), convert(held.numbers(other)))
        for own, other in zip(deltas, scores, strict=True)
    ]
    if all(own.ndim == other.ndim == 4 for own, other in given):
        given = _by_anchor(given, anchors, grids, held.place)
    levels = [_flat(own, other, held.place) for own, other in given]
    if len({(len(d), d.shape[2], s.shape[2]) for d, s in levels}) > 1:
        raise ObbError(f"{held.place}: the levels differ in their images, deltas or classes.")
    values, logits = (np.concatenate(parts, axis=1) for parts in zip(*levels, strict=True))
    return Head(values, logits, tuple(level.shape[1] for level, _ in levels))


def _names(held: Arrays) -> tuple[list[str], list[str]]:
    """The names of the delta arrays and of the score arrays, in level order."""
    deltas, scores = _levels(held, _DELTAS), _levels(held, _SCORES)
    if not deltas or len(deltas) != len(scores):
        raise ObbError(
            f"{held.place}: a head needs arrays named 'deltas' and 'scores', or deltas_0, scores_0 "
            f"and so on for its levels, but there are {listed(held.loaders, 12) or 'none'}."
        )
    return deltas, scores


def _unnamed(held: Arrays) -> list[str]:
    return [name for name in held.loaders if name not in EXTRAS]


def _levels(held: Arrays, pattern: re.Pattern[str]) -> list[str]:
    matches = filter(None, map(pattern.fullmatch, held.loaders))
    return [match[0] for match in sorted(matches, key=lambda match: int(match[1] or -1))]


def _shapes(deltas: Floats, scores: Floats) -> str:
    return f"deltas of shape {list(deltas.shape)} and scores of shape {list(scores.shape)}"


def _flat(deltas: Floats, scores: Floats, place: str) -> tuple[Floats, Floats]:
    """One level as [B, N, size] and [B, N, C]."""
    shapes = _shapes(deltas, scores)
    if scores.ndim == deltas.ndim - 1:
        scores = scores[..., None]
    if deltas.ndim == scores.ndim == 2:
        deltas, scores = deltas[None], scores[None]
    fits = deltas.ndim == scores.ndim == 3 and deltas.shape[:2] == scores.shape[:2]
    if not (fits and deltas.shape[2] in (4, 5) and scores.shape[2]):
        raise ObbError(
            f"{place}: {shapes} do not fit. Give [B, N, 5] and [B, N, C], or 4 deltas for hboxes. "
            "If N comes last, swap the last two axes."
        )
    return deltas, scores


def _by_anchor(
    maps: list[tuple[Floats, Floats]], anchors: int, grids: Sequence[Level], place: str
) -> list[tuple[Floats, Floats]]:
    """Flatten feature maps of shape [B, A * size, H, W] into the order of their anchors."""
    cells = [(deltas.shape[3], deltas.shape[2]) for deltas, _ in maps]
    if grids and cells != [grid.cells for grid in grids]:
        found, wanted = (
            ", ".join(f"{w}x{h}" for w, h in c) for c in (cells, [g.cells for g in grids])
        )
        raise ObbError(
            f"{place}: the feature maps have {found} cells, but the anchors {wanted}. Check "
            f"{option('image_size')} (WxH) and {option('strides')}, and that channels come before "
            "height and width."
        )
    per_cell = max(anchors // max(sum(w * h for w, h in cells), 1), 1)
    for deltas, scores in maps:
        fits = deltas.shape[1] in (4 * per_cell, 5 * per_cell) and not scores.shape[1] % per_cell
        if not fits or deltas.shape[2:] != scores.shape[2:]:
            raise ObbError(
                f"{place}: {_shapes(deltas, scores)} are not [B, A * 5, H, W] and [B, A * C, H, W] "
                f"for {counted(per_cell, 'anchor')} per cell. Check {option('scales')}, "
                f"{option('ratios')} and {option('rotations')}."
            )

    def flat(level: Floats) -> Floats:
        batch, channels, height, width = level.shape
        shape = batch, height * width * per_cell, channels // per_cell
        return level.transpose(0, 2, 3, 1).reshape(shape)

    return [(flat(deltas), flat(scores)) for deltas, scores in maps]
