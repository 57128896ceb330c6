"""YOLO: a text file for each image, with a class index and normalised coordinates on each line.

The coordinates are an axis-aligned box, a quad or a polygon. A score and a track id may follow.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from numbers import Real

import numpy as np

from obbtool.core.affine import Affine
from obbtool.core.arrays import Floats, Indices, Mask
from obbtool.core.box_column import BoxColumn, too_many_self_crossing
from obbtool.core.boxes import HBOX, MAX_CORNERS, QUAD, RBOX, Boxes
from obbtool.core.class_numbers import to_class_indices
from obbtool.core.classes import ClassTable, Numbering
from obbtool.core.coordinates import NeedsPixels, coordinate_systems, to_pixels_advice
from obbtool.core.detections import Detections
from obbtool.core.errors import ObbError, RowLocator, plural, quote, warn
from obbtool.core.images import image_stem
from obbtool.core.names import Name, Names, Origins
from obbtool.core.polygons import pad_corners
from obbtool.core.units import Unit
from obbtool.core.validation import check_scores
from obbtool.io.classes import class_indices
from obbtool.io.files.columns import is_number
from obbtool.io.files.source import InputFile
from obbtool.io.formats.base import Batches, Format, batches
from obbtool.io.images.sizes import size_of_each
from obbtool.io.options import ReadOptions
from obbtool.io.tables import text_lines
from obbtool.io.tables.export import warn_of_lost_columns
from obbtool.io.tables.records import NumberLists

_PATTERNS = {
    4: "class cx cy w h",
    5: "class cx cy w h score",
    6: "class cx cy w h score track",
    8: "class x1 y1 x2 y2 x3 y3 x4 y4",
    9: "class x1 y1 x2 y2 x3 y3 x4 y4 score",
    10: "class x1 y1 x2 y2 x3 y3 x4 y4 score track",
}
"""The layout for each width, which is the count of numbers after the class."""
_POLYGON_PATTERN = "class x1 y1 x2 y2 ..."
"""The layout for any other width. If the width is odd, the last number is a score."""
_TRACK = "track"
_TRACK_KEYS = (_TRACK, "track_id")
"""The reader gives the first key, and `Detections.from_ultralytics` the second."""


def _recognises(file: InputFile) -> bool:
    fields = text_lines.first_fields(file)
    if len(fields) < 5 or not all(map(is_number, fields)):
        return False
    box = fields[1:9] if len(fields) > 8 else fields[1:5]
    return float(fields[0]).is_integer() and all(abs(float(field)) <= 2 for field in box)


# Reading


def _read(batches: Batches, options: ReadOptions) -> Iterator[Detections]:
    """Read all the files as one table, because only all the lines together show the layout."""
    by_width, labels, images, origins, files = _scan(batches)
    if _have_keypoints(by_width, origins, options):
        warn(f"{origins.locate(0)}: skipped the keypoints that follow each box.")
        by_width = [(rows, numbers[:, :4]) for rows, numbers in by_width]
    has_tracks = _have_track_ids(by_width, origins, options)
    _check_widths(by_width, has_tracks, origins, options)

    scores, tracks, parts = np.full(len(labels), np.nan), np.zeros(len(labels)), []
    for rows, numbers in by_width:
        box_width = numbers.shape[1] - (2 if has_tracks else numbers.shape[1] % 2)
        if box_width < numbers.shape[1]:
            _check_scores(numbers[:, box_width], box_width, origins.locator(rows), options)
            scores[rows] = numbers[:, box_width]
        if has_tracks:
            tracks[rows] = numbers[:, -1]
        parts += [(rows[subset], boxes) for subset, boxes in _to_boxes(numbers[:, :box_width])]
    if any(boxes.kind is not QUAD for _, boxes in parts):
        for file in files:  # Quads are written by default, so these cannot be replaced in place.
            file.is_read_whole = False
    geometry = BoxColumn.from_parts(parts) if parts else BoxColumn(Boxes(np.empty((0, 8)), QUAD))
    if not (options.format or options.box or options.is_audited):
        _check_quads(geometry, origins, options)
    yield Detections(
        geometry=geometry,
        images=images,
        labels=labels,
        origins=origins,
        scores=None if np.isnan(scores).all() else scores,
        extra_columns={_TRACK: tracks.astype(np.int64).astype(object)} if has_tracks else {},
        class_table=ClassTable(numbering=Numbering.INDEX),
        unit=Unit.NORMALISED,
    )


def _scan(batches: Batches) -> tuple[NumberLists, Names, Names, Origins, list[InputFile]]:
    """The numbers grouped by width; each line's class, image and place; and the files read."""
    chunks_by_width: dict[int, NumberLists] = defaultdict(list)
    scans, all_files, row_count = [], list[InputFile](), 0
    for files in batches:
        chunks, lines = text_lines.scan_varying_widths(files, _POLYGON_PATTERN)
        for rows, numbers in chunks:
            chunks_by_width[numbers.shape[1]].append((rows + row_count, numbers))
        scans.append(lines)
        all_files += files
        row_count += len(lines.texts)
    words = Names.concatenate([lines.texts for lines in scans])
    images = Names.concatenate([lines.images for lines in scans])
    origins = Origins.concatenate([lines.origins for lines in scans])

    def parse_class(word: Name) -> int:
        if not (is_number(str(word)) and float(str(word)).is_integer()):
            place = origins.locate(words.first_row(word))
            raise ObbError(
                f"{place}: the class is {quote(word)}, but must be a class index (a whole number)."
            )
        return int(float(str(word)))

    by_width = list(map(_join_chunks, chunks_by_width.values()))
    return by_width, words.rename(parse_class), images, origins, all_files


def _join_chunks(chunks: NumberLists) -> tuple[Indices, Floats]:
    if len(chunks) == 1:
        return chunks[0]
    rows, numbers = zip(*chunks, strict=True)
    return np.concatenate(rows), np.concatenate(numbers)


def _have_keypoints(by_width: NumberLists, origins: Origins, options: ReadOptions) -> bool:
    """Whether these are pose labels: a box, then an x, a y and a visibility for each keypoint."""
    could_have, must_have = np.zeros((2, len(origins.numbers)), bool)
    for rows, numbers in by_width:
        width, visibilities = numbers.shape[1], numbers[:, 6::3]
        if width % 3 == 1 and visibilities.shape[1] > 1:
            could_have[rows] = np.isin(visibilities, (0, 1, 2)).all(axis=1)
            # No normalised coordinate is 2, but the last of ten numbers could be a track id.
            evidence = visibilities[:, :-1] if width == 10 else visibilities
            must_have[rows] = could_have[rows] & (evidence == 2).any(axis=1)
    if must_have.any() and not could_have.all():
        raise ObbError(
            f"{origins.locate(int(could_have.argmin()))}: this line has no keypoints, but "
            f"{origins.locate(int(must_have.argmax()))} has some. Give all lines the same layout, "
            f"or name the columns with {options.spell('columns')}."
        )
    return bool(must_have.any())


def _have_track_ids(by_width: NumberLists, origins: Origins, options: ReadOptions) -> bool:
    """Whether the last two numbers are a score and a track id, rather than one more corner."""
    could_have, must_have = np.zeros((2, len(origins.numbers)), bool)
    for rows, numbers in by_width:
        if numbers.shape[1] % 2 == 0 and numbers.shape[1] not in (4, 8):
            scores, ids = numbers[:, -2:].T
            could_have[rows] = _are_whole_numbers(ids) & (scores <= 1) & ~_are_closed(numbers)
            must_have[rows] = could_have[rows] & (ids > 1)
        elif (
            numbers.shape[1] == 8 and len(by_width) > 1
        ):  # It may be a triangle, a score and an id.
            could_have[rows] = numbers[:, -1] == np.floor(numbers[:, -1])
    if must_have.any():
        if not could_have.all():
            raise ObbError(
                f"{origins.locate(int(could_have.argmin()))}: this line has no track id, but "
                f"{origins.locate(int(must_have.argmax()))} ends in a track id. Give all lines the "
                "same layout, or read the files separately."
            )
        return True
    if not (by_width and could_have.all()) or options.box == "poly":
        return False
    if not options.box:
        raise ObbError(
            f"{origins.locate(0)}: the last two numbers may be a score and a track id, or one more "
            f"corner. If they are a corner, pass {options.spell('box', 'poly')}. If they are a "
            "score and a track id, pass "
            f"{options.spell('box', 'hbox' if by_width[0][1].shape[1] == 6 else 'quad')}."
        )
    return True


def _are_whole_numbers(numbers: Floats) -> Mask:
    return np.asarray((numbers == np.floor(numbers)) & (abs(numbers) < 2**53))


def _check_widths(
    by_width: NumberLists, has_tracks: bool, origins: Origins, options: ReadOptions
) -> None:
    """Refuse a line whose layout differs from its file's first line. Polygon sizes may vary."""
    if len(by_width) == 1 and by_width[0][1].shape[1] - 2 * has_tracks in (4, 5, 8, 9):
        return
    widths, file_indices = np.empty(len(origins.numbers), np.int64), origins.places.codes
    for rows, numbers in by_width:
        widths[rows] = numbers.shape[1]
    box_widths = widths - (2 if has_tracks else widths % 2)
    distinct = {int(box_widths[rows[0]]) for rows, _ in by_width}
    proves_polygons = max(distinct, default=0) > 10 or (10 in distinct and len(distinct) > 1)
    has_polygons = options.box == "poly" if options.box else proves_polygons
    # The width of the first line in each line's file.
    expected = widths[np.searchsorted(file_indices, file_indices)] if by_width[1:] else widths
    is_wrong = (box_widths < 4) | (box_widths > 2 * MAX_CORNERS) | (widths % 2 != expected % 2)
    if not has_polygons:
        narrower = np.minimum(widths, expected)
        is_mixed = (widths != expected) & (narrower < 8)
        if options.is_audited:  # `check` reports five-column labels among oriented ones itself.
            is_mixed &= narrower != 4
        is_wrong |= (box_widths == 6) | is_mixed
    if is_wrong.any():
        row = int(is_wrong.argmax())
        pattern = f"'{_PATTERNS.get(expected[row], _POLYGON_PATTERN)}'"
        wanted = "a class and a box" if widths[row] == expected[row] else pattern
        raise ObbError(
            f"{origins.locate(row)}: there are {plural(widths[row] + 1, 'field')}, but the line "
            f"should be {wanted}. Correct the line. If the file holds polygons, pass "
            f"{options.spell('box', 'poly')}. For another layout, name the columns with "
            f"{options.spell('columns')}."
        )


def _check_scores(scores: Floats, box_width: int, locate: RowLocator, options: ReadOptions) -> None:
    """Refuse a number after the box that is probably an angle or a track id, and not a score."""
    check_scores(scores, locate)
    as_angle = options.spell("columns", "label,cx/W,cy/H,w/W,h/H,angle")
    if options.is_truth and box_width == 4:
        raise ObbError(
            f"{locate(0)}: ground truth has no scores, but a sixth number follows the class and "
            f"the box. If it is an angle, pass {as_angle}. To ignore it, pass "
            f"{options.spell('columns', 'label,cx/W,cy/H,w/W,h/H,_')}."
        )
    if (outside := (scores < 0) | (scores > 1)).any() and not options.is_audited:
        raise ObbError(
            f"{locate(int(outside.argmax()))}: the score is {scores[outside][0]:g}, but must be "
            "between 0 and 1. If this number is a track id, save the predictions with their "
            f"confidences. If it is an angle, pass {as_angle}."
        )


def _to_boxes(numbers: Floats) -> list[tuple[Indices, Boxes]]:
    """Convert coordinates of one width to boxes. A polygon's repeated closing point is dropped."""
    rows = np.arange(len(numbers))
    if numbers.shape[1] == 4:
        centres, halves = numbers[:, :2], numbers[:, 2:] / 2
        return [(rows, Boxes(np.hstack([centres - halves, centres + halves]), HBOX))]
    if numbers.shape[1] <= 8:
        return [(rows, Boxes(np.ascontiguousarray(pad_corners(numbers, 8)), QUAD))]
    is_closed = _are_closed(numbers)
    rings = (is_closed, numbers[is_closed, :-2]), (~is_closed, numbers[~is_closed])
    return [(rows[subset], Boxes.by_width(corners)) for subset, corners in rings if len(corners)]


def _are_closed(corners: Floats) -> Mask:
    return np.asarray((corners[:, :2] == corners[:, -2:]).all(axis=1))


def _check_quads(geometry: BoxColumn, origins: Origins, options: ReadOptions) -> None:
    """Refuse rows of eight numbers that are not plausible quads."""
    if geometry.kinds() == {QUAD} and len(geometry) > 4 and too_many_self_crossing(geometry):
        as_pose = options.spell("columns", "label,cx/W,cy/H,w/W,h/H,_,_,_,_")
        raise ObbError(
            f"{origins.locate(0)}: if these rows are read as quads (four corners), the edges of "
            "many of them cross themselves. If each row is a box and two keypoints, pass "
            f"{as_pose}. If the rows really are quads, pass {options.spell('box', 'quad')}."
        )


# Writing


def _normalised_quads(detections: Detections) -> BoxColumn:
    """Each box as a quad, normalised by the size of its image."""
    text_lines.require_names(detections, detections.images, "image", "YOLO")
    if coordinate_systems(detections):
        NeedsPixels("YOLO", to_pixels_advice()).check(detections)
    quads = text_lines.as_quads(detections, "YOLO")
    if not len(quads) or detections.unit.is_normalised:
        return quads
    if detections.unit.is_uncertain:
        NeedsPixels("writing YOLO").check(detections)
    widths, heights = size_of_each(detections, "YOLO's corners").T
    return quads.transform(Affine(x_divisor=widths, y_divisor=heights))


def _centres_and_sides(detections: Detections) -> BoxColumn:
    """Each hbox as a normalised rbox of angle 0, so that rounding applies to what is written."""
    low, high = np.split(_normalised_quads(detections).bounds(), 2, axis=1)
    numbers = np.column_stack([(low + high) / 2, high - low, np.zeros(len(low))])
    # Without this rounding, a centre that was read as 0.3 could be written as 0.30000000000000004.
    return BoxColumn(Boxes(numbers.round(15), RBOX))


def _track_key(detections: Detections) -> str:
    return next(filter(detections.extra_columns.__contains__, _TRACK_KEYS), _TRACK)


def _track_ids(detections: Detections) -> Indices | None:
    """The track ids, if they can be written: every box needs a whole number, after a score."""
    column = detections.extra_columns.get(_track_key(detections))
    if column is None or detections.scores is None:
        return None
    if not all(issubclass(kind, Real) for kind in set(map(type, column))):
        return None
    ids = column.astype(np.float64)
    return ids.astype(np.int64) if _are_whole_numbers(ids).all() else None


def _warn_of_losses(detections: Detections) -> None:
    key = _track_key(detections)
    warn_of_lost_columns(detections, "YOLO", ["image", "score", key])
    if len(detections) and key in detections.extra_columns and _track_ids(detections) is None:
        warn(
            f"YOLO cannot hold {quote(key)}, unless every box has a score and a whole number as "
            "its track id; that is left out. JSON Lines can hold every field."
        )


def _split(detections: Detections) -> dict[str, Detections]:
    detections = to_class_indices(detections)
    indices = class_indices(detections, "YOLO")
    _warn_of_centres_outside(detections)
    labels = detections.labels.rename(lambda name: indices.get(name, 0))
    stems = text_lines.file_stems(detections, image_stem)
    ids = _track_ids(detections)  # Decided for all the files, since they are read together.
    tracks = {} if ids is None else {_TRACK: ids.astype(object)}
    table = replace(detections, labels=labels, extra_columns=tracks)
    return text_lines.split_by_name(table, stems, "{}.txt")


def _warn_of_centres_outside(normalised: Detections) -> None:
    if normalised.scores is not None:
        return
    bounds = normalised.shapes.bounding_boxes()
    centres = (bounds[:, :2] + bounds[:, 2:]) / 2
    if (outside := ((centres < 0) | (centres > 1)).any(axis=1)).any():
        warn(
            f"{normalised.origins.locate(int(outside.argmax()))}: this box's centre lies outside "
            "its image, and Ultralytics discards such an image with all its labels. This affects "
            f"{plural(len(normalised.images[outside].used()), 'image')}. Check the image sizes, "
            "or remove those boxes."
        )


def _encode(detections: Detections) -> Iterator[bytes]:
    for batch in batches(detections):
        boxes = batch.shapes.lengths()
        columns = [boxes] if batch.scores is None else [boxes, batch.required_scores()]
        numbers = text_lines.format_rows(np.column_stack(columns))
        if _TRACK in batch.extra_columns:
            numbers = list(map("{} {}".format, numbers, batch.extra_columns[_TRACK]))
        yield "".join(map("{} {}\n".format, batch.labels.tolist(), numbers)).encode()


FORMAT = Format(
    recognises=_recognises,
    read_together=_read,
    can_rewrite=True,
    holds_pixels=False,
    encode=_encode,
    shapes=_normalised_quads,
    split=_split,
    numbers_classes=True,
    warn_of_losses=_warn_of_losses,
)
FIVE_COLUMNS = FORMAT.replace(kind=HBOX, shapes=_centres_and_sides)
