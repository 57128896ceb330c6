"""DOTA labels: a file for each image, which may begin with `imagesource:` and `gsd:` lines."""

import re
from collections import defaultdict
from collections.abc import Iterator
from functools import lru_cache

import numpy as np
from msgspec import UNSET

from obbtool.core import progress
from obbtool.core.arrays import Indices
from obbtool.core.box_column import BoxColumn
from obbtool.core.boxes import QUAD, Boxes
from obbtool.core.detections import Detections
from obbtool.core.errors import ObbError, option, quoted
from obbtool.core.images import NO_IMAGE_FACTS, ImageTable
from obbtool.core.names import Name, Names, Origins, index_or_name
from obbtool.io.files.columns import is_number
from obbtool.io.files.source import InputFile
from obbtool.io.formats.base import Batches, Format, batches
from obbtool.io.options import ReadOptions
from obbtool.io.tables import text_lines
from obbtool.io.tables.export import warn_of_lost_columns

_LAYOUT = text_lines.Layout(
    "x1 y1 x2 y2 x3 y3 x4 y4 class [difficult]",
    numbers=8,
    word_first=False,
    headers=("imagesource:", "gsd:", "acquisition dates:"),
)
_CUT_BY_COMMA = re.compile(r" \d[,;]")
_DIFFICULTY = {0: UNSET, 1: True}
"""Other levels stay numbers: 2 marks an object that a tile's edge has cut."""


def recognises(file: InputFile) -> bool:
    lines = text_lines.first_lines(file)
    if lines and all(map(is_number, lines[0])):  # That is YOLO's, or needs its format named.
        return False
    return any(
        _LAYOUT.is_header(" ".join(fields))
        or (all(map(is_number, fields[:8])) and not all(map(is_number, fields[8:])))
        for fields in lines
    )


def read(batches: Batches, options: ReadOptions) -> Iterator[Detections]:
    for files in batches:
        found = text_lines.scan_several(files, _LAYOUT.numbers, word_first=False)
        tails, origins = found.texts, found.origins
        headers: dict[Name, dict[str, str]] = defaultdict(dict)
        for owner, number, line in found.misfits:
            if not _LAYOUT.is_header(line):
                raise _LAYOUT.misfit(files[owner], number, line, is_alone=not len(tails))
            key, _, value = line.partition(":")
            headers[files[owner].image][key] = value
        parsed = []
        for tail in tails.table:
            if (own := _label_and_level(str(tail))) is None:
                raise ObbError(
                    f"{origins.locate(tails.first_row(tail))}: {quoted(str(tail).strip())} after "
                    f"the first 8 numbers is not a class and a difficulty. The line should be "
                    f"'{_LAYOUT.pattern}'. Check whether a line break is missing, or describe the "
                    f"line with {options.spell('columns')}."
                )
            parsed.append(own)
        for number, file in enumerate(files):
            if (end := file.data[-1:]) and not (end.isspace() or end.isdigit()):
                _check_last_line(tails, origins, np.flatnonzero(found.files == number))
        levels = [_DIFFICULTY.get(level, level) for _, level in parsed]
        yield Detections(
            geometry=BoxColumn(Boxes(found.numbers, QUAD)),
            images=found.images,
            labels=Names.of([label for label, _ in parsed])[tails.codes],
            origins=origins,
            difficulty=np.array(levels, object)[tails.codes] if any(levels) else None,
            image_table=ImageTable(fields=dict(headers)) if headers else NO_IMAGE_FACTS,
        )


def _check_last_line(tails: Names, origins: Origins, rows: Indices) -> None:
    """Detect truncation in a file's last line: it parses, but it alone has no difficulty."""
    if len(rows) > 1 and all(str(tail).split()[-1].isdigit() for tail in tails[rows[:-1]].used()):
        raise ObbError(
            f"{origins.locate(rows[-1])}: the file ends at {quoted(tails[int(rows[-1])])}, with no "
            "difficulty or line break. If it is truncated, write it again; if not, end the line."
        )


@lru_cache(maxsize=1024)
def _label_and_level(tail: str) -> tuple[Name, int] | None:
    """Parse what follows the corners: a class (words or an index), then any difficulty."""
    words, level = tail.split(), 0.0
    if len(words) > 1 and is_number(words[-1]):
        level = float(words.pop())
    label = " ".join(words)
    if level not in range(10) or not label.isprintable() or _CUT_BY_COMMA.search(label):
        return None
    if label.isdigit():
        return index_or_name(label), int(level)
    if sum(map(is_number, words)) > 2:
        return None
    # A number is a stray column, such as a ninth coordinate or a score, unless as in "Boeing 737".
    for position, word in enumerate(words):
        if is_number(word) and not (position and word.isdigit() and len(word) > 1):
            return None
    return (label, int(level)) if label else None


def _reads_back(label: str) -> bool:
    parsed = _label_and_level(f"{label} 0")
    return parsed is not None and str(parsed[0]) == label


def split(detections: Detections) -> dict[str, Detections]:
    images, labels = detections.images, detections.labels
    text_lines.require_names(detections, images, "image", "DOTA")
    text_lines.require_names(detections, labels, "label", "DOTA")
    unfit = [name for name in labels.used() if not _reads_back(str(name))]
    text_lines.refuse_names(detections, labels, unfit, "would not read back as a DOTA class")
    if int in map(type, labels.used()):
        progress.note(
            f"Labels with class numbers read back only with {option('format', 'dota')}. "
            f"{option('classes')} names them."
        )
    return text_lines.one_file_each(detections, images, "{}.txt")


def encode(detections: Detections) -> Iterator[bytes]:
    for part in batches(detections):
        corners = text_lines.format_rows(part.boxes)
        given = part.difficult if part.difficulty is None else part.difficulty
        levels = [int(level or 0) for level in given]
        yield "".join(map("{} {} {}\n".format, corners, part.labels.tolist(), levels)).encode()


def _header(detections: Detections, name: str) -> bytes:
    """Only a file that replaces its own input keeps these lines, which some trainers refuse."""
    fields = detections.image_table.fields.get(name.removesuffix(".txt"), {})
    return "".join(f"{key}:{value}\n" for key, value in fields.items()).encode()


FORMAT = Format(
    recognises=recognises,
    read_together=read,
    can_rewrite=True,
    header=_header,
    encode=encode,
    shapes=lambda detections: text_lines.quads(detections, "DOTA"),
    split=split,
    warn_of_losses=lambda detections: warn_of_lost_columns(
        detections, "DOTA", ["image", "difficult"]
    ),
)
