"""Paint boxes on a picture, each in the colour of its verdict or of its class."""

import zlib
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from obbtool.core.arrays import Floats
from obbtool.core.detections import Detections
from obbtool.core.errors import printable

_CLASS_COLOURS = (
    *("#56b4e9", "#ffb000", "#2fd6a4", "#ff6ec7", "#f0e442", "#ff7043"),
    *("#b39dff", "#9ee04a", "#ffffff", "#6f8cff", "#ffc9a3", "#7ff5ff"),
)
_HIT, _FALSE_POSITIVE, _MISSED, _IGNORED = "#56b4e9", "#ffb000", "#ff5cc8", "#c4c9cf"
_VERDICT_COLOURS = {"hit": _HIT, "missed": _MISSED, "ignored": _IGNORED, "capped": _IGNORED}


class Mark(NamedTuple):
    colour: str
    caption: str


def marks_of(table: Detections) -> list[Mark]:
    """A class has the same colour in every run, unless two would then share one."""
    colours = _class_colours(sorted(map(str, table.labels.used())))
    nothing = [None] * len(table)
    verdicts = table.extras["verdict"].tolist() if "verdict" in table.extras else nothing
    scores = nothing if table.scores is None else table.scores.tolist()

    def mark(label: object, score: float | None, verdict: object) -> Mark:
        words = [label, None if score is None or score != score else f"{score:.2f}"]
        words += [None if verdict == "hit" else verdict]
        caption = printable(" ".join(str(word) for word in words if word is not None))
        if verdict is None:
            return Mark(colours[str(label)], caption)
        return Mark(_VERDICT_COLOURS.get(str(verdict), _FALSE_POSITIVE), caption)

    return list(map(mark, table.labels, scores, verdicts))


def _class_colours(names: Sequence[str]) -> dict[str, str]:
    colours: dict[str, str] = {}
    free: list[str] = []
    for name in names:
        free = free or list(_CLASS_COLOURS)
        start = zlib.crc32(name.encode(errors="replace")) % len(_CLASS_COLOURS)
        colours[name] = next(c for c in _CLASS_COLOURS[start:] + _CLASS_COLOURS if c in free)
        free.remove(colours[name])
    return colours


def painted(
    picture: Image.Image, outlines: Sequence[Floats], marks: Sequence[Mark], captions: bool
) -> Image.Image:
    """Earlier boxes lie on top. A caption that would cover an earlier one is left out."""
    canvas = picture.convert("RGB")
    draw, side = ImageDraw.Draw(canvas), max(canvas.size)
    width = 2 + side // 4000
    # Pillow counts from the centre of the first pixel, and its coordinates overflow far outside.
    rings = [
        (np.vstack([own, own[:2]]) - 0.5).clip(-8 * side, 8 * side).round() for own in outlines
    ]
    for ring in rings:
        draw.line(ring.ravel().tolist(), "black", width + 2)
    for ring, mark in zip(rings[::-1], marks[::-1], strict=True):
        draw.line(ring.ravel().tolist(), mark.colour, width)
    if not captions:
        return canvas

    font, taken = ImageFont.load_default(6 * width), Image.new("1", canvas.size)
    for ring, mark in zip(rings, marks, strict=True):
        (low, high), (x, y) = (ring.min(axis=0), ring.max(axis=0)), ring[ring[:, 1].argmin()]
        if not mark.caption or (high < 0).any() or (low > canvas.size).any():
            continue
        length, height = round(font.getlength(mark.caption[:80])) + 4, 7 * width + 1
        left = int(max(min(x - length / 2, canvas.width - length), 0))
        top = int(max(y - height - 1, 0))
        if not taken.crop(place := (left, top, left + length, top + height)).getbbox():
            taken.paste(1, place)
            canvas.paste(mark.colour, place)
            draw.text((left + 2, top), mark.caption[:80], "black", font)
    return canvas
