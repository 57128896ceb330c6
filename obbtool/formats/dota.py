"""DOTA labels: a file for each image, which may begin with `imagesource:` and `gsd:` lines."""

import re
from collections.abc import Iterator, Sequence
from functools import lru_cache

import numpy as np
from msgspec import UNSET

from obbtool import progress
from obbtool.arrays import Floats
from obbtool.boxes.column import BoxColumn
from obbtool.boxes.kinds import QUAD, Boxes
from obbtool.detections import Detections
from obbtool.errors import ObbError, option, quoted, warn
from obbtool.files.numbers import is_number
from obbtool.files.source import InputFile
from obbtool.formats.base import Format, ReadOptions, batches
from obbtool.formats.shared import text_lines
from obbtool.formats.shared.dropped import warn_of_lost_columns
from obbtool.image_table import NO_IMAGE_FACTS, ImageTable
from obbtool.names import Name, Names, Origins, index_or_name

_LAYOUT = text_lines.Layout(
    "x1 y1 x2 y2 x3 y3 x4 y4 class [difficult]",
    numbers=8,
    word_first=False,
    headers=("imagesource:", "gsd:", "acquisition dates:"),
)
_HEADER = re.compile(r"^(imagesource|gsd):(.*?)\r?$", re.MULTILINE)
_CUT_BY_COMMA = re.compile(r" \d[,;]")
_DIFFICULTY = {0: UNSET, 1: True}
"""Other levels stay numbers: 2 marks an object that a tile's edge has cut."""


def recognises(file: InputFile) -> bool:
    fields = text_lines.first_fields(file)
    if not fields or _LAYOUT.is_header(" ".join(fields)):
        return bool(fields)
    return is_number(fields[0]) and not all(map(is_number, fields))


def read(file: InputFile, options: ReadOptions) -> Iterator[Detections]:
    quads, tails, origins = _LAYOUT.read(file)
    for tail in tails.table:
        if _label_and_level(str(tail)) is None:
            raise ObbError(
                f"{origins.locate(tails.first_row(tail))}: {quoted(str(tail).strip())} after "
                f"the first 8 numbers is not a class and a difficulty. The line should be "
                f"'{_LAYOUT.pattern}'. Check whether a line break is missing, or describe the "
                f"line with {options.spell('columns')}."
            )
    if text_lines.unfinished_line(file) and len(quads) > 1:
        _check_last_line(tails, origins.locate(-1))
    yield _table(quads, tails, Names.repeated(file.stem, len(quads)), origins, _header(file))


def read_several(files: Sequence[InputFile], options: ReadOptions) -> Detections | None:
    """Where no line is at fault, and no file looks truncated."""
    quads, tails, images, origins, misfits = text_lines.scan_several(files, 8, word_first=False)
    ends = (file.data[-1:] for file in files)
    if not (
        all(not end or end.isspace() or end.isdigit() for end in ends)
        and all(_label_and_level(str(tail)) for tail in tails.table)
        and all(_LAYOUT.is_header(own[2]) for own in misfits)
    ):
        return None
    headers = [_header(files[own]) for own in dict.fromkeys(own[0] for own in misfits)]
    return _table(quads, tails, images, origins, ImageTable.merged(headers))


def _table(
    quads: Floats, tails: Names, images: Names, origins: Origins, headers: ImageTable
) -> Detections:
    """Each tail must have been found to hold a class and a difficulty."""
    parsed = [own for tail in tails.table if (own := _label_and_level(str(tail)))]
    levels = [_DIFFICULTY.get(level, level) for _, level in parsed]
    return Detections(
        geometry=BoxColumn(Boxes(quads, QUAD)),
        images=images,
        labels=Names.of([label for label, _ in parsed])[tails.codes],
        origins=origins,
        difficulty=np.array(levels, object)[tails.codes] if any(levels) else None,
        image_table=headers,
    )


def _header(file: InputFile) -> ImageTable:
    lines = _HEADER.findall(file.head[:256].decode(errors="replace"))
    return ImageTable(fields={file.stem: dict(lines)}) if lines else NO_IMAGE_FACTS


def _check_last_line(tails: Names, place: str) -> None:
    """Detect truncation in the last class name: the line parses, but alone has no difficulty."""
    last, earlier = str(tails[-1]), [str(tail).split() for tail in tails[:-1].used()]
    if last[-1].isdigit() or not all(words[-1].isdigit() for words in earlier):
        return
    doubt = f"{place}: the file ends at {quoted(last)}, with no difficulty or line break."
    classes = {" ".join(words[:-1]) for words in earlier}
    if last not in classes and any(name.startswith(last) for name in classes):
        raise ObbError(f"{doubt} If it is truncated, write it again; if not, end the line.")
    warn(f"{doubt} Is it truncated?")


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


FORMAT = Format(
    recognises=recognises,
    read=read,
    read_several=read_several,
    encode=encode,
    shapes=lambda detections: text_lines.quads(detections, "DOTA"),
    split=split,
    warn_of_losses=lambda detections: warn_of_lost_columns(
        detections, "DOTA", ["image", "difficult"]
    ),
)
