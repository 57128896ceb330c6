"""A detector's raw output as people save it: deltas with scores, or Ultralytics' one array."""

import re
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from obbtool.boxes import Floats
from obbtool.errors import ObbError, counted, listed
from obbtool.formats.arrays import Arrays
from obbtool.ops.heads import Head

LAYOUTS = ("deltas", "ultralytics")
EXTRAS = ("anchors", "images", "original_sizes")
"""What an NPZ file may hold beside the head."""
_DELTAS = re.compile(r"(?:deltas|bbox_preds?)[_.]?(\d{0,9})")
_SCORES = re.compile(r"(?:scores|cls_scores?)[_.]?(\d{0,9})")

Convert = Callable[[NDArray[Any]], Floats]


def layout_of(held: Arrays) -> str:
    return "deltas" if _levels(held, _DELTAS) or len(_unnamed(held)) != 1 else "ultralytics"


def ultralytics_head(held: Arrays, convert: Convert, activated: bool) -> Head:
    """From [B, 4 + C + 1, N]: cx, cy, w, h, a score for each class, and the angle."""
    names = _unnamed(held)
    if len(names) != 1:
        raise ObbError(f"{held.place}: Ultralytics' output is one array, not {listed(names)}.")
    given = convert(held.numbers(names[0]))
    output = given[None] if given.ndim == 2 else given
    fits = output.ndim == 3 and output.shape[1] >= 6
    if fits and activated and output.size:
        fits = not (output[:, 4:-1].min() < 0 or output[:, 4:-1].max() > 1)
    if not fits:
        raise ObbError(
            f"{held.place}: an array of shape {list(given.shape)} is not Ultralytics' [B, 4 + C + "
            "1, N] with C scores from 0 to 1. Swap the last two axes if N comes first, pass "
            "--activation for logits, or pass --scores FILE if these are deltas."
        )
    places = output.transpose(0, 2, 1)
    return Head(places[..., [0, 1, 2, 3, -1]], places[..., 4:-1], (places.shape[1],))


def delta_head(held: Arrays, convert: Convert, per_cell: int | None) -> Head:
    """From deltas and scores, whole or for each level, flat or as the convolutions' own maps."""
    deltas, scores = _levels(held, _DELTAS), _levels(held, _SCORES)
    if not deltas or len(deltas) != len(scores):
        raise ObbError(
            f"{held.place}: a head needs arrays named 'deltas' and 'scores', or deltas_0, scores_0 "
            f"and so on for its levels, but there are {listed(held.loaders, 12) or 'none'}."
        )
    levels = [
        _flat(convert(held.numbers(own)), convert(held.numbers(other)), per_cell, held.place)
        for own, other in zip(deltas, scores, strict=True)
    ]
    if len({(len(d), d.shape[2], s.shape[2]) for d, s in levels}) > 1:
        raise ObbError(f"{held.place}: the levels differ in their images, deltas or classes.")
    values, logits = (np.concatenate(parts, axis=1) for parts in zip(*levels, strict=True))
    return Head(values, logits, tuple(level.shape[1] for level, _ in levels))


def _unnamed(held: Arrays) -> list[str]:
    return [name for name in held.loaders if name not in EXTRAS]


def _levels(held: Arrays, pattern: re.Pattern[str]) -> list[str]:
    matches = filter(None, map(pattern.fullmatch, held.loaders))
    return [match[0] for match in sorted(matches, key=lambda match: int(match[1] or -1))]


def _flat(
    deltas: Floats, scores: Floats, per_cell: int | None, place: str
) -> tuple[Floats, Floats]:
    """One level as [B, N, size] and [B, N, C]."""
    shapes = f"deltas of shape {list(deltas.shape)} and scores of shape {list(scores.shape)}"
    if deltas.ndim == scores.ndim == 4:
        if per_cell is None:
            raise ObbError(f"{place}: feature maps need the anchors' design. Pass --strides.")
        if deltas.shape[1] not in (4 * per_cell, 5 * per_cell) or scores.shape[1] % per_cell:
            raise ObbError(
                f"{place}: {shapes} are not [B, A * 5, H, W] and [B, A * C, H, W] for "
                f"{counted(per_cell, 'anchor')} a cell. Check --scales, --ratios and --rotations."
            )
        deltas, scores = (_by_anchor(maps, per_cell) for maps in (deltas, scores))
    if scores.ndim == deltas.ndim - 1:
        scores = scores[..., None]
    if deltas.ndim == scores.ndim == 2:
        deltas, scores = deltas[None], scores[None]
    fits = deltas.ndim == scores.ndim == 3 and deltas.shape[:2] == scores.shape[:2]
    if not (fits and deltas.shape[2] in (4, 5) and scores.shape[2]):
        raise ObbError(
            f"{place}: {shapes} do not fit. Give [B, N, 5] and [B, N, C], or 4 deltas for hboxes."
        )
    return deltas, scores


def _by_anchor(maps: Floats, per_cell: int) -> Floats:
    batch, channels, height, width = maps.shape
    return maps.transpose(0, 2, 3, 1).reshape(
        batch, height * width * per_cell, channels // per_cell
    )
