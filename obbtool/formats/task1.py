"""DOTA Task1 results: a file for each class, named Task1_ship.txt or ship.txt."""

from collections.abc import Iterator

import numpy as np

from obbtool.boxes.checking import check_scores
from obbtool.boxes.column import BoxColumn
from obbtool.boxes.kinds import QUAD, Boxes
from obbtool.detections import Detections
from obbtool.errors import quoted, warn
from obbtool.files.numbers import is_number
from obbtool.files.source import InputFile
from obbtool.formats.base import Format, ReadOptions, batches
from obbtool.formats.shared import text_lines
from obbtool.formats.shared.dropped import warn_of_lost_columns
from obbtool.image_names import bare_name
from obbtool.names import Name, Names, index_or_name

_PREFIX = "Task1_"
_LAYOUT = text_lines.Layout("image score x1 y1 x2 y2 x3 y3 x4 y4", numbers=9, word_first=True)


def _has_prefix(stem: str | None) -> bool:
    return (stem or "").lower().startswith(_PREFIX.lower())


def _class_of(stem: str | None) -> Name:
    return stem and index_or_name(stem[len(_PREFIX) :] if _has_prefix(stem) else stem)


def recognises(file: InputFile) -> bool:
    # With a numeric image name, a line could as well be a label or a YOLO prediction.
    if _has_prefix(file.stem) and file.suffix == ".txt":
        return True
    fields = text_lines.first_fields(file)
    if len(fields) < 2 or fields[0].endswith((":", ",")):  # Such as a label file's "gsd: 0.12".
        return False
    return not is_number(fields[0]) and is_number(fields[1])


def read(file: InputFile, options: ReadOptions) -> Iterator[Detections]:
    numbers, images, origins = _LAYOUT.read(file)
    check_scores(numbers[:, 0], origins.locate)
    # A file truncated in its last number still parses. Only the missing decimals reveal it.
    decimals = [len(field.partition(".")[2]) for field in text_lines.unfinished_line(file)[2:]]
    if len(set(decimals[:-1])) == 1 and decimals[-1] < decimals[0]:
        warn(f"{origins.locate(-1)}: the last number looks cut short. Is the file truncated?")
    yield Detections(
        geometry=BoxColumn(Boxes(numbers[:, 1:], QUAD)),
        images=images,
        labels=Names.repeated(_class_of(file.stem), len(numbers)),
        origins=origins,
        scores=numbers[:, 0],
    )


def split(detections: Detections) -> dict[str, Detections]:
    images, labels = detections.images, detections.labels
    text_lines.require_names(detections, labels, "label", "Task1")
    text_lines.require_names(detections, images, "image", "Task1")
    unfit = [name for name in images.used() if str(name).split() != [str(name)]]
    text_lines.refuse_names(
        detections, images, unfit, "is not one word, as Task1's image names must be"
    )
    if file_names := [name for name in images.used() if bare_name(str(name)) != str(name)]:
        warn(
            "the DOTA server wants images without folder or extension, unlike "
            f"{quoted(file_names[0])}."
        )
    detections.required_scores()
    return text_lines.one_file_each(detections, labels, _PREFIX + "{}.txt")


def encode(detections: Detections) -> Iterator[bytes]:
    for part in batches(detections):
        numbers = np.column_stack([part.required_scores(), part.boxes])
        yield "".join(
            map("{} {}\n".format, part.images.tolist(), text_lines.format_rows(numbers))
        ).encode()


FORMAT = Format(
    recognises=recognises,
    read=read,
    encode=encode,
    shapes=lambda detections: text_lines.quads(detections, "Task1"),
    split=split,
    warn_of_losses=lambda detections: warn_of_lost_columns(detections, "Task1", ["image", "score"]),
)
