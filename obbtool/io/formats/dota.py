"""DOTA labels: a text file for each image, with four corners, a class and a difficulty on a line.

A file may begin with header lines, such as `imagesource:` and `gsd:`.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import lru_cache

import numpy as np
from msgspec import UNSET

from obbtool.core import progress
from obbtool.core.box_column import BoxColumn
from obbtool.core.boxes import QUAD, Boxes
from obbtool.core.classes import parse_label
from obbtool.core.detections import Detections
from obbtool.core.errors import ObbError, option, quote
from obbtool.core.images import EMPTY_IMAGE_TABLE, ImageTable
from obbtool.core.names import Name, Names
from obbtool.io.files.columns import is_number
from obbtool.io.files.source import InputFile
from obbtool.io.formats.base import Batches, Format, batches
from obbtool.io.options import ReadOptions
from obbtool.io.tables import text_lines
from obbtool.io.tables.export import warn_of_lost_columns
from obbtool.io.tables.text_lines import LineLayout, ScannedLines

_LAYOUT = LineLayout("x1 y1 x2 y2 x3 y3 x4 y4 class [difficult]", number_count=8, word_first=False)
_HEADER_PREFIXES = ("imagesource:", "gsd:", "acquisition dates:")
_DIFFICULTY_THEN_COMMA = re.compile(r" \d[,;]")
_DIFFICULTY = {0: UNSET, 1: True}
"""Other levels stay numbers. Level 2 marks an object that is truncated by the edge of a tile."""


def _recognises(file: InputFile) -> bool:
    lines = text_lines.first_lines(file)
    if lines and all(map(is_number, lines[0])):  # This is YOLO, or the user must name the format.
        return False
    return any(
        _is_header(" ".join(fields))
        or (all(map(is_number, fields[:8])) and not all(map(is_number, fields[8:])))
        for fields in lines
    )


def _is_header(line: str) -> bool:
    return line.lower().startswith(_HEADER_PREFIXES)


# Reading


def _read(batches: Batches, options: ReadOptions) -> Iterator[Detections]:
    for files in batches:
        lines = _LAYOUT.scan_files(files)
        headers = _read_headers(lines, files)
        labels, levels = _read_labels(lines, options)
        for index, file in enumerate(files):
            if (end := file.data[-1:]) and not (end.isspace() or end.isdigit()):
                _check_last_line(lines, index)
        difficulty = [_DIFFICULTY.get(level, level) for level in levels]
        yield Detections(
            geometry=BoxColumn(Boxes(lines.numbers, QUAD)),
            images=lines.images,
            labels=Names.from_values(labels)[lines.texts.codes],
            origins=lines.origins,
            difficulty=np.array(difficulty, object)[lines.texts.codes] if any(levels) else None,
            image_table=ImageTable(fields=headers) if headers else EMPTY_IMAGE_TABLE,
        )


def _read_headers(lines: ScannedLines, files: Sequence[InputFile]) -> dict[Name, dict[str, str]]:
    """The header fields of each image. Any other line without a box is an error."""
    headers: dict[Name, dict[str, str]] = defaultdict(dict)
    for index, number, line in lines.other_lines:
        if not _is_header(line):
            raise _LAYOUT.line_error(files[index], number, line, no_line_fits=not len(lines.texts))
        key, _, value = line.partition(":")
        headers[files[index].image][key] = value
    return dict(headers)


def _read_labels(lines: ScannedLines, options: ReadOptions) -> tuple[list[Name], list[int]]:
    """The class and the difficulty level in each distinct text that follows the corners."""
    labels, levels = [], []
    for text in lines.texts.table:
        if (parsed := _parse_label(str(text))) is None:
            raise ObbError(
                f"{lines.origins.locate(lines.texts.first_row(text))}: the first 8 numbers are "
                f"followed by {quote(str(text).strip())}, which is not a class and a difficulty. "
                f"The line should be '{_LAYOUT.pattern}'. Check whether a line break is missing, "
                f"or describe the line with {options.spell('columns')}."
            )
        labels.append(parsed[0])
        levels.append(parsed[1])
    return labels, levels


@lru_cache(maxsize=1024)
def _parse_label(text: str) -> tuple[Name, int] | None:
    """Parse a class (words or an index) and an optional difficulty level. None if it is invalid."""
    words, level = text.split(), 0.0
    if len(words) > 1 and is_number(words[-1]):
        level = float(words.pop())
    label = " ".join(words)
    if level not in range(10) or not label.isprintable() or _DIFFICULTY_THEN_COMMA.search(label):
        return None
    if label.isdigit():
        return parse_label(label), int(level)
    if sum(map(is_number, words)) > 2:
        return None
    # A number is an extra column, such as a ninth coordinate or a score, except as in "Boeing 737".
    for position, word in enumerate(words):
        if is_number(word) and not (position and word.isdigit() and len(word) > 1):
            return None
    return (label, int(level)) if label else None


def _check_last_line(lines: ScannedLines, file_index: int) -> None:
    """Detect a truncated file: its last line can be parsed, but is the only one without a level."""
    rows, texts = np.flatnonzero(lines.file_indices == file_index), lines.texts
    if len(rows) > 1 and all(str(text).split()[-1].isdigit() for text in texts[rows[:-1]].used()):
        raise ObbError(
            f"{lines.origins.locate(rows[-1])}: the file ends at {quote(texts[int(rows[-1])])}, "
            "with no difficulty or line break. If the file is truncated, write it again. If it is "
            "complete, add a line break at the end."
        )


# Writing


def _split(detections: Detections) -> dict[str, Detections]:
    images, labels = detections.images, detections.labels
    text_lines.require_names(detections, images, "image", "DOTA")
    text_lines.require_names(detections, labels, "label", "DOTA")
    invalid = [name for name in labels.used() if not _reads_back(str(name))]
    text_lines.refuse_names(
        detections,
        labels,
        invalid,
        "cannot be a class name in a DOTA file, because it would be read back incorrectly",
    )
    if int in map(type, labels.used()):
        progress.note(
            "These labels have class numbers instead of class names. To read them later, pass "
            f"{option('format', 'dota')}. To write class names, pass {option('classes')}."
        )
    return text_lines.split_by_name(detections, images, "{}.txt")


def _reads_back(label: str) -> bool:
    parsed = _parse_label(f"{label} 0")
    return parsed is not None and str(parsed[0]) == label


def _encode_header(detections: Detections, name: str) -> bytes:
    """Only a file that replaces its input keeps its header, because some trainers refuse one."""
    fields = detections.image_table.fields.get(name.removesuffix(".txt"), {})
    return "".join(f"{key}:{value}\n" for key, value in fields.items()).encode()


def _encode(detections: Detections) -> Iterator[bytes]:
    for batch in batches(detections):
        corners = text_lines.format_rows(batch.boxes)
        difficulty = batch.difficult if batch.difficulty is None else batch.difficulty
        levels = [int(level or 0) for level in difficulty]
        yield "".join(map("{} {} {}\n".format, corners, batch.labels.tolist(), levels)).encode()


def _warn_of_losses(detections: Detections) -> None:
    warn_of_lost_columns(detections, "DOTA", ["image", "difficult"])


FORMAT = Format(
    recognises=_recognises,
    read_together=_read,
    can_rewrite=True,
    header=_encode_header,
    encode=_encode,
    shapes=lambda detections: text_lines.as_quads(detections, "DOTA"),
    split=_split,
    warn_of_losses=_warn_of_losses,
)
