"""YOLO-OBB: a file for each image, with class indices and corners in normalised coordinates."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from obbtool import progress
from obbtool.boxes.affine import Affine
from obbtool.boxes.checking import check_scores
from obbtool.boxes.column import BoxColumn
from obbtool.boxes.kinds import QUAD, Boxes
from obbtool.class_table import ClassTable
from obbtool.detections import Detections
from obbtool.errors import ObbError, listed, quoted
from obbtool.files.numbers import is_number
from obbtool.files.source import InputFile
from obbtool.formats.base import Format, ReadOptions, batches
from obbtool.formats.shared import text_lines
from obbtool.formats.shared.classes import numbered_classes
from obbtool.formats.shared.dropped import warn_of_lost_columns
from obbtool.formats.shared.image_sizes import size_of_each
from obbtool.image_names import bare_name
from obbtool.joining.classes import warn_if_ids
from obbtool.joining.coordinates import looks_normalised
from obbtool.names import Name, Names

_PATTERNS = {
    8: "class x1 y1 x2 y2 x3 y3 x4 y4",
    9: "class x1 y1 x2 y2 x3 y3 x4 y4 score",
    10: "class x1 y1 x2 y2 x3 y3 x4 y4 score track",
}


def recognises(file: InputFile) -> bool:
    fields = text_lines.first_fields(file)
    if len(fields) - 1 not in _PATTERNS or not all(map(is_number, fields)):
        return False
    return float(fields[0]).is_integer() and all(abs(float(field)) <= 2 for field in fields[1:9])


def read(file: InputFile, options: ReadOptions) -> Iterator[Detections]:
    count = min(max(len(text_lines.first_fields(file)) - 1, 8), 10)
    numbers, words, origins = text_lines.Layout(_PATTERNS[count], count, word_first=True).read(file)

    def index(word: Name) -> int:
        if not (is_number(str(word)) and float(str(word)).is_integer()):
            place = origins.locate(words.first_row(word))
            raise ObbError(f"{place}: the class is {quoted(word)}, but must be an index.")
        return int(float(str(word)))

    scores = numbers[:, 8] if count > 8 else None
    if scores is not None:
        check_scores(scores, origins.locate)
        if (outside := (scores < 0) | (scores > 1)).any() and not options.is_lenient:
            raise ObbError(
                f"{origins.locate(int(outside.argmax()))}: the score is {scores[outside][0]:g}. If "
                "this is a track id, save the predictions with their confidences."
            )
    if (is_fraction := numbers[:, 9:] % 1 != 0).any():
        raise ObbError(
            f"{origins.locate(int(is_fraction.argmax()))}: the last number is not a track id. If "
            "these are polygons of five corners, they are not read."
        )
    tracks = list(map(int, numbers[:, 9:].ravel().tolist()))
    yield Detections(
        geometry=BoxColumn(Boxes(numbers[:, :8], QUAD)),
        images=Names.repeated(file.stem, len(numbers)),
        labels=words.renamed(index),
        origins=origins,
        scores=scores,
        extra_columns={"track": np.array(tracks, object)} if tracks else {},
        class_table=ClassTable(numbering="index"),
    )


def _normalised(detections: Detections) -> BoxColumn:
    text_lines.require_names(detections, detections.images, "image", "YOLO")
    quads = text_lines.quads(detections, "YOLO")
    if not len(quads) or looks_normalised(detections):
        return quads
    widths, heights = size_of_each(detections, "YOLO's corners").T
    return quads.transformed(Affine(x_divisor=widths, y_divisor=heights))


def split(detections: Detections) -> dict[str, Detections]:
    warn_if_ids(detections)
    indices = numbered_classes(detections, first=0)
    if any(isinstance(name, str) for name in indices):
        progress.note(f"Classes are numbered from 0: {listed(indices, 100)}.")
    numbered = replace(
        detections, labels=detections.labels.renamed(lambda name: indices.get(name, 0))
    )
    return text_lines.one_file_each(
        numbered, text_lines.plain_names(detections, bare_name), "{}.txt"
    )


def encode(detections: Detections) -> Iterator[bytes]:
    for part in batches(detections):
        columns = [part.boxes] if part.scores is None else [part.boxes, part.required_scores()]
        numbers = text_lines.format_rows(np.column_stack(columns))
        yield "".join(map("{} {}\n".format, part.labels.tolist(), numbers)).encode()


FORMAT = Format(
    recognises=recognises,
    read=read,
    encode=encode,
    shapes=_normalised,
    split=split,
    numbers_classes=True,
    warn_of_losses=lambda detections: warn_of_lost_columns(detections, "YOLO", ["image", "score"]),
)
