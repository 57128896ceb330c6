"""DOTA labels: a file for each image, which may begin with `imagesource:` and `gsd:` lines."""

from collections.abc import Iterator

import numpy as np
from msgspec import UNSET

from obbtool.boxes import BoxColumn
from obbtool.detections import Detections
from obbtool.errors import ObbError, quoted
from obbtool.formats import spaced
from obbtool.formats.base import Format, ReadOptions
from obbtool.formats.losses import warn_of_lost_columns
from obbtool.formats.source import InputFile, Lines
from obbtool.names import Name, Names

_HEADERS = ("imagesource", "gsd", "acquisition")
_LAYOUT = "x1 y1 x2 y2 x3 y3 x4 y4 class [difficult]"
_DIFFICULTY = {0: UNSET, 1: True}
"""Other levels stay numbers: 2 marks an object that a tile's edge has cut."""


def is_header(line: str) -> bool:
    return line.lstrip().lower().startswith(_HEADERS)


def recognises(file: InputFile) -> bool:
    fields = spaced.first_fields(file)
    if not fields:
        return False
    numeric = list(map(spaced.is_number, fields))
    return is_header(fields[0]) or (numeric[0] and not all(numeric))


def read(file: InputFile, options: ReadOptions) -> Iterator[Detections]:
    image, empty = file.stem, True
    for lines, origins in file.batches():
        rows = np.flatnonzero([":" not in line or not is_header(line) for line in lines])
        if len(rows):
            yield _objects(Lines([lines[row] for row in rows.tolist()], origins[rows]), image)
            empty = False
    if empty:
        yield Detections.from_arrays([], images=image)


def _objects(lines: Lines, image: Name) -> Detections:
    try:
        quads = spaced.load(lines, float, usecols=range(8), ndmin=2)
        tails = Names.of([line.split(None, 8)[8] for line in lines.text])
    except (ValueError, IndexError):
        raise spaced.fault(lines, _LAYOUT, range(8), fewest=9, most=np.inf) from None

    labels, levels = [], []
    for tail in tails.table:
        if (parsed := _label_and_level(str(tail))) is None:
            raise ObbError(
                f"{lines.origins.locate(tails.first_row(tail))}: {quoted(str(tail).strip())} after "
                f"the first 8 numbers is not a class and a difficulty. The line should be "
                f"'{_LAYOUT}'."
            )
        labels.append(parsed[0])
        levels.append(_DIFFICULTY.get(parsed[1], parsed[1]))
    return Detections(
        geometry=BoxColumn(quads),
        images=Names.repeated(image, len(quads)),
        labels=Names.of(labels)[tails.codes],
        origins=lines.origins,
        extras={"difficult": np.array(levels, object)[tails.codes]} if any(levels) else {},
    )


def _label_and_level(tail: str) -> tuple[Name, int] | None:
    """What follows the corners: a class, which may be several words or an index, and a flag."""
    words, level = tail.split(), 0.0
    if len(words) > 1 and spaced.is_number(words[-1]):
        level = float(words.pop())
    if level not in range(10):
        return None
    if len(words) == 1 and words[0].isascii() and words[0].isdigit() and len(words[0]) < 19:
        return int(words[0]), int(level)
    # Any other number is a stray column, such as a ninth coordinate or a score.
    return None if any(map(spaced.is_number, words)) else (" ".join(words), int(level))


def split(detections: Detections) -> dict[str, Detections]:
    images, labels = detections.images, detections.labels
    spaced.require_names(detections, images, "image", "DOTA")
    spaced.require_names(detections, labels, "label", "DOTA")
    unfit = [
        name
        for name in labels.used()
        if not str(name).strip() or str((_label_and_level(f"{name} 0") or [None])[0]) != str(name)
    ]
    spaced.refuse_names(detections, labels, unfit, "would not read back as a DOTA class")
    return spaced.one_file_each(detections, images, "{}.txt")


def encode(detections: Detections) -> Iterator[bytes]:
    for part in spaced.batches(detections):
        corners = spaced.spelled(spaced.quads(part, "DOTA"))
        levels = [int(level or 0) for level in part.extras.get("difficult", part.difficult)]
        yield "".join(map("{} {} {}\n".format, corners, part.labels.tolist(), levels)).encode()


FORMAT = Format(
    name="dota",
    suffix=".txt",
    recognises=recognises,
    read=read,
    encode=encode,
    split=split,
    warn_of_losses=lambda detections: warn_of_lost_columns(
        detections, "DOTA", ["image", "difficult"]
    ),
)
