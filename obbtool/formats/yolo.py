"""YOLO: a file for each image, with class indices and normalised boxes, quads or polygons."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

import numpy as np

from obbtool import progress
from obbtool.arrays import Flags, Floats, Indices
from obbtool.boxes.affine import Affine
from obbtool.boxes.checking import check_scores
from obbtool.boxes.column import BoxColumn
from obbtool.boxes.kinds import HBOX, MAX_CORNERS, QUAD, Boxes
from obbtool.boxes.polygons import padded
from obbtool.class_table import ClassTable
from obbtool.detections import Detections
from obbtool.errors import ObbError, counted, listed, quoted, warn
from obbtool.files.numbers import is_number
from obbtool.files.source import InputFile
from obbtool.formats.base import Format, ReadOptions, batches
from obbtool.formats.shared import text_lines
from obbtool.formats.shared.classes import numbered_classes
from obbtool.formats.shared.dropped import warn_of_lost_columns
from obbtool.formats.shared.image_sizes import size_of_each
from obbtool.image_names import bare_name
from obbtool.joining.classes import warn_if_ids
from obbtool.joining.coordinates import coordinate_systems, looks_normalised
from obbtool.joining.pixel_rules import PixelRule, ask_for_pixels
from obbtool.names import Name, Names, Origins, index_or_name

_PATTERNS = {
    4: "class cx cy w h",
    5: "class cx cy w h score",
    6: "class cx cy w h score track",
    8: "class x1 y1 x2 y2 x3 y3 x4 y4",
    9: "class x1 y1 x2 y2 x3 y3 x4 y4 score",
    10: "class x1 y1 x2 y2 x3 y3 x4 y4 score track",
}
"""By the count of numbers after the class. Any other count is a polygon's, if odd with a score."""
_POLYGON = "class x1 y1 x2 y2 ..."
_Rows = list[tuple[Indices, Floats]]
"""The rows of each width, and their numbers."""


def recognises(file: InputFile) -> bool:
    fields = text_lines.first_fields(file)
    if len(fields) < 5 or not all(map(is_number, fields)):
        return False
    box = fields[1:9] if len(fields) > 8 else fields[1:5]
    return float(fields[0]).is_integer() and all(abs(float(field)) <= 2 for field in box)


def read(file: InputFile, options: ReadOptions) -> Iterator[Detections]:
    parts, words, origins = text_lines.ragged_rows(file, _POLYGON)

    def index(word: Name) -> int:
        if not (is_number(str(word)) and float(str(word)).is_integer()):
            place = origins.locate(words.first_row(word))
            raise ObbError(f"{place}: the class is {quoted(word)}, but must be an index.")
        return int(float(str(word)))

    after = _numbers_after_the_box(parts, origins, options) if len(words) else 0
    last = np.empty((len(words), after))
    for rows, numbers in parts:
        last[rows] = numbers[:, numbers.shape[1] - after :]
    scores = last[:, 0] if after else None
    if scores is not None:
        check_scores(scores, origins.locate)
        if (outside := (scores < 0) | (scores > 1)).any() and not options.is_lenient:
            raise ObbError(
                f"{origins.locate(int(outside.argmax()))}: the score is {scores[outside][0]:g}. If "
                "this is a track id, save the predictions with their confidences. If it is an "
                f"angle, pass {options.spell('columns', 'label,cx/W,cy/H,w/W,h/H,angle')}."
            )
    tracks = list(map(int, last[:, 1:].ravel().tolist()))
    shapes = [
        (rows[some], boxes)
        for rows, numbers in parts
        for some, boxes in _shapes(numbers[:, : numbers.shape[1] - after], file)
    ]
    yield Detections(
        geometry=BoxColumn.of_parts(shapes),
        images=Names.repeated(file.stem, len(words)),
        labels=words.renamed(index),
        origins=origins,
        scores=scores,
        extra_columns={"track": np.array(tracks, object)} if tracks else {},
        class_table=ClassTable(numbering="index"),
    )


def read_several(files: Sequence[InputFile], options: ReadOptions) -> Detections | None:
    """Where every line is a class index and the same kind of box, with or without a score."""
    width = len(next(filter(None, map(text_lines.first_fields, files)), ())) - 1
    if width not in (4, 5, 8, 9):
        return None
    numbers, words, images, origins, misfits = text_lines.scan_several(files, width, True)
    scores = numbers[:, -1].copy() if width % 2 else None
    labels = words.renamed(lambda word: index_or_name(str(word)))
    if (
        misfits
        or str in map(type, labels.table)
        or (scores is not None and not ((scores >= 0) & (scores <= 1)).all())
    ):
        return None
    ((_, boxes),) = _shapes(np.ascontiguousarray(numbers[:, : width - width % 2]), files[0])
    return Detections(
        geometry=BoxColumn(boxes),
        images=images,
        labels=labels,
        origins=origins,
        scores=scores,
        class_table=ClassTable(numbering="index"),
    )


def _numbers_after_the_box(parts: _Rows, origins: Origins, options: ReadOptions) -> int:
    """0; 1 for a score; or 2 for a score and a track id. The whole file decides."""
    widths = [int(numbers.shape[1]) for _, numbers in parts]
    if widths in ([4], [5], [8], [9]):
        return widths[0] % 2
    if len(parts) == 1 and _has_keypoints(parts[0][1]):
        return 0
    has_polygons = options.box == "poly" or (
        not options.box and (_are_polygons(widths) or options.peers.any(_show_polygons))
    )
    after = 2 if _are_tracked(parts, has_polygons, origins, options) else widths[0] % 2
    for (rows, _), width in zip(parts, widths, strict=True):
        size = width - after
        is_short = size < 8 and not has_polygons and (size == 6 or len(parts) > 1)
        if size % 2 or not 4 <= size <= 2 * MAX_CORNERS or is_short:
            usual = _PATTERNS.get(widths[0], _POLYGON)
            like = "a class and a box" if width == widths[0] else f"'{usual}'"
            raise ObbError(
                f"{origins.locate(rows[0])}: there are {counted(width + 1, 'field')}, but the line "
                f"should be {like}. Correct it; or pass {options.spell('box', 'poly')} for "
                f"polygons, or {options.spell('columns')} for another layout."
            )
    return after


def _are_tracked(parts: _Rows, has_polygons: bool, origins: Origins, options: ReadOptions) -> bool:
    """Whether the last two numbers are a score and a track id, and not one more corner."""
    first = parts[0][1]
    scores, ids = np.concatenate([numbers[:, -2:] for _, numbers in parts]).T
    if (
        first.shape[1] % 2
        or not ((ids == np.floor(ids)) & (abs(ids) < 2**53) & (scores <= 1)).all()
    ):
        return False
    if ids.max() > 1:
        return True
    if has_polygons or parts[1:] or first.shape[1] != 10 or _are_closed(first).all():
        return False
    if not options.box:
        warn(
            f"{origins.locate(0)}: the last two numbers are read as a score and a track id. If "
            f"they are a fifth corner, pass {options.spell('box', 'poly')}; if not, "
            f"{options.spell('box', 'quad')}."
        )
    return True


def _are_polygons(widths: Collection[int]) -> bool:
    return max(widths, default=0) > 10 or {8, 10} <= set(widths) or {4, 10} <= set(widths)


def _show_polygons(lines: list[str]) -> bool:
    return _are_polygons({len(line.split()) - 1 for line in lines})


def _are_closed(corners: Floats) -> Flags:
    return np.asarray((corners[:, :2] == corners[:, -2:]).all(axis=1))


def _has_keypoints(numbers: Floats) -> bool:
    """Pose labels follow the box with an x, a y and a visibility of 0, 1 or 2 for each point."""
    flags = numbers[:, 6::3]
    is_whole = numbers.shape[1] % 3 == 1 and flags.shape[1] > 1
    return bool(is_whole and np.isin(flags, (0, 1, 2)).all() and (flags[:, 0] == 2).any())


def _shapes(numbers: Floats, file: InputFile) -> list[tuple[Indices, Boxes]]:
    rows = np.arange(len(numbers))
    if numbers.shape[1] > 8 and _has_keypoints(numbers):
        warn(f"{file.name}: skipped the keypoints that follow each box.")
        numbers = numbers[:, :4]
    if numbers.shape[1] == 4:
        centres, halves = numbers[:, :2], numbers[:, 2:] / 2
        return [(rows, Boxes(np.hstack([centres - halves, centres + halves]), HBOX))]
    if numbers.shape[1] <= 8:
        return [(rows, Boxes(padded(numbers, 8), QUAD))]
    is_closed = _are_closed(numbers)
    rings = (is_closed, numbers[is_closed, :-2]), (~is_closed, numbers[~is_closed])
    return [(rows[some], Boxes.by_width(corners)) for some, corners in rings if len(corners)]


def _normalised(detections: Detections) -> BoxColumn:
    text_lines.require_names(detections, detections.images, "image", "YOLO")
    if coordinate_systems(detections):
        PixelRule("YOLO", ask_for_pixels()).check(detections)
    quads = text_lines.quads(detections, "YOLO")
    if not len(quads) or looks_normalised(detections):
        return quads
    widths, heights = size_of_each(detections, "YOLO's corners").T
    return quads.transformed(Affine(x_divisor=widths, y_divisor=heights))


def _warn_of_centres_outside(normalised: Detections) -> None:
    bounds = normalised.shapes.bounding_boxes()
    centres = (bounds[:, :2] + bounds[:, 2:]) / 2
    if normalised.scores is None and (outside := ((centres < 0) | (centres > 1)).any(axis=1)).any():
        warn(
            f"{normalised.origins.locate(int(outside.argmax()))}: this box's centre lies outside "
            "its image, and Ultralytics discards such an image with all its labels. That holds for "
            f"{counted(len(normalised.images[outside].used()), 'image')}. Check the image sizes, "
            "or remove those boxes."
        )


def split(detections: Detections) -> dict[str, Detections]:
    warn_if_ids(detections)
    _warn_of_centres_outside(detections)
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
    read_several=read_several,
    encode=encode,
    shapes=_normalised,
    split=split,
    numbers_classes=True,
    warn_of_losses=lambda detections: warn_of_lost_columns(detections, "YOLO", ["image", "score"]),
)
