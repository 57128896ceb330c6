"""YOLO: a file for each image, with class indices and normalised boxes, quads or polygons."""

from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import replace

import numpy as np

from obbtool.core.affine import Affine
from obbtool.core.arrays import Flags, Floats, Indices
from obbtool.core.box_column import BoxColumn
from obbtool.core.boxes import HBOX, MAX_CORNERS, QUAD, Boxes, check_scores
from obbtool.core.class_numbers import as_indices
from obbtool.core.class_table import ClassTable, Numbering
from obbtool.core.coordinates import PixelRule, ask_for_pixels, coordinate_systems
from obbtool.core.crossings import are_no_outlines
from obbtool.core.detections import Detections
from obbtool.core.errors import Locate, ObbError, counted, quoted, warn
from obbtool.core.images import bare_name
from obbtool.core.names import Name, Names, Origins
from obbtool.core.polygons import padded
from obbtool.core.units import Unit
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
"""By the count of numbers after the class. Any other count is a polygon's, if odd with a score."""
_POLYGON = "class x1 y1 x2 y2 ..."


def recognises(file: InputFile) -> bool:
    fields = text_lines.first_fields(file)
    if len(fields) < 5 or not all(map(is_number, fields)):
        return False
    box = fields[1:9] if len(fields) > 8 else fields[1:5]
    return float(fields[0]).is_integer() and all(abs(float(field)) <= 2 for field in box)


def read(batches: Batches, options: ReadOptions) -> Iterator[Detections]:
    """The input's lines are interpreted together, since they decide together what they hold."""
    parts, labels, images, origins, files = _scanned(batches)
    if _have_keypoints(parts, origins, options):
        warn(f"{origins.locate(0)}: skipped the keypoints that follow each box.")
        parts = [(rows, numbers[:, :4]) for rows, numbers in parts]
    is_tracked = _are_tracked(parts, origins, options)
    _check_widths(parts, is_tracked, origins, options)
    scores, tracks, shapes = np.full(len(labels), np.nan), np.zeros(len(labels)), []
    for rows, numbers in parts:
        size = numbers.shape[1] - (2 if is_tracked else numbers.shape[1] % 2)
        if size < numbers.shape[1]:
            check_scores(numbers[:, size], origins.locator(rows))
            _check_scores(numbers[:, size], size, origins.locator(rows), options)
            scores[rows] = numbers[:, size]
        if is_tracked:
            tracks[rows] = numbers[:, -1]
        shapes += [(rows[some], boxes) for some, boxes in _shapes(numbers[:, :size])]
    if any(boxes.kind is not QUAD for _, boxes in shapes):  # Only quads are written.
        for file in files:
            file.is_read_whole = False
    geometry = BoxColumn.of_parts(shapes) if shapes else BoxColumn(Boxes(np.empty((0, 8)), QUAD))
    if not (options.format or options.box or options.is_lenient):
        _check_are_quads(geometry, origins, options)
    yield Detections(
        geometry=geometry,
        images=images,
        labels=labels,
        origins=origins,
        scores=None if np.isnan(scores).all() else scores,
        extra_columns={"track": tracks.astype(np.int64).astype(object)} if is_tracked else {},
        class_table=ClassTable(numbering=Numbering.INDEX),
        unit=Unit.NORMALISED,
    )


def _scanned(batches: Batches) -> tuple[NumberLists, Names, Names, Origins, list[InputFile]]:
    """The numbers by width; each line's class, image and place; and the files."""
    by_width: dict[int, NumberLists] = defaultdict(list)
    scans, every, done = [], list[InputFile](), 0
    for files in batches:
        parts, found = text_lines.scan_ragged(files, _POLYGON)
        for rows, numbers in parts:
            by_width[numbers.shape[1]].append((rows + done, numbers))
        scans.append(found)
        every += files
        done += len(found.texts)
    words = Names.concatenate([found.texts for found in scans])
    origins = Origins.concatenate([found.origins for found in scans])

    def index(word: Name) -> int:
        if not (is_number(str(word)) and float(str(word)).is_integer()):
            place = origins.locate(words.first_row(word))
            raise ObbError(f"{place}: the class is {quoted(word)}, but must be an index.")
        return int(float(str(word)))

    parts = [
        own[0]
        if len(own) == 1
        else (np.concatenate([r for r, _ in own]), np.concatenate([n for _, n in own]))
        for own in by_width.values()
    ]
    images = Names.concatenate([found.images for found in scans])
    return parts, words.renamed(index), images, origins, every


def _check_are_quads(geometry: BoxColumn, origins: Origins, options: ReadOptions) -> None:
    if geometry.kinds() == {QUAD} and len(geometry) > 4 and are_no_outlines(geometry):
        as_pose = options.spell("columns", "label,cx/W,cy/H,w/W,h/H,_,_,_,_")
        raise ObbError(
            f"{origins.locate(0)}: read as quads, many of these rows cross themselves. For a box "
            f"and two keypoints, pass {as_pose}. "
            f"If they are quads, pass {options.spell('box', 'quad')}."
        )


def _check_scores(scores: Floats, size: int, locate: Locate, options: ReadOptions) -> None:
    """`size` is the count of the box's own numbers."""
    as_angle = options.spell("columns", "label,cx/W,cy/H,w/W,h/H,angle")
    if options.is_truth and size == 4:
        raise ObbError(
            f"{locate(0)}: ground truth has no scores, but a sixth number follows the class and "
            f"the box. If it is an angle, pass {as_angle}. To ignore it, pass "
            f"{options.spell('columns', 'label,cx/W,cy/H,w/W,h/H,_')}."
        )
    if (outside := (scores < 0) | (scores > 1)).any() and not options.is_lenient:
        raise ObbError(
            f"{locate(int(outside.argmax()))}: the score is {scores[outside][0]:g}. If this is a "
            f"track id, save the predictions with their confidences. If it is an angle, pass "
            f"{as_angle}."
        )


def _check_widths(
    parts: NumberLists, is_tracked: bool, origins: Origins, options: ReadOptions
) -> None:
    """Refuse a line that is unlike the first of its file, unless the input holds polygons."""
    if len(parts) == 1 and parts[0][1].shape[1] - 2 * is_tracked in (4, 5, 8, 9):
        return
    widths, files = np.empty(len(origins.numbers), np.int64), origins.places.codes
    for rows, numbers in parts:
        widths[rows] = numbers.shape[1]
    sizes = widths - (2 if is_tracked else widths % 2)
    distinct = {int(sizes[rows[0]]) for rows, _ in parts}
    has_polygons = options.box == "poly" or (not options.box and _are_polygons(distinct))
    usual = widths[np.searchsorted(files, files)] if parts[1:] else widths
    is_wrong = (sizes < 4) | (sizes > 2 * MAX_CORNERS) | (widths % 2 != usual % 2)
    if not has_polygons:
        is_wrong |= (sizes == 6) | ((widths != usual) & (np.minimum(widths, usual) < 8))
    if is_wrong.any():
        row = int(is_wrong.argmax())
        like = f"'{_PATTERNS.get(usual[row], _POLYGON)}'"
        raise ObbError(
            f"{origins.locate(row)}: there are {counted(widths[row] + 1, 'field')}, but the line "
            f"should be {'a class and a box' if widths[row] == usual[row] else like}. Correct it; "
            f"or pass {options.spell('box', 'poly')} for polygons, or {options.spell('columns')} "
            "for another layout."
        )


def _are_tracked(parts: NumberLists, origins: Origins, options: ReadOptions) -> bool:
    """Whether the last two numbers are a score and a track id, and not one more corner."""
    could_be, must_be = np.zeros((2, len(origins.numbers)), bool)
    for rows, numbers in parts:
        if numbers.shape[1] % 2 == 0 and numbers.shape[1] not in (4, 8):
            scores, ids = numbers[:, -2:].T
            is_an_id = (ids == np.floor(ids)) & (abs(ids) < 2**53)
            could_be[rows] = is_an_id & (scores <= 1) & ~_are_closed(numbers)
            must_be[rows] = could_be[rows] & (ids > 1)
        elif numbers.shape[1] == 8:  # A triangle, a score and an id.
            could_be[rows] = (numbers[:, -1] == np.floor(numbers[:, -1])) & bool(parts[1:])
    if must_be.any() and not could_be.all():
        raise ObbError(
            f"{origins.locate(int(could_be.argmin()))}: this line has no track id, but "
            f"{origins.locate(int(must_be.argmax()))} ends in one. Correct it, or read the two "
            "apart."
        )
    if must_be.any() or not (parts and could_be.all()) or options.box == "poly":
        return bool(must_be.any())
    if not options.box:
        raise ObbError(
            f"{origins.locate(0)}: the last two numbers may be a score and a track id, or one more "
            f"corner. For a corner, pass {options.spell('box', 'poly')}. For a track, pass "
            f"{options.spell('box', 'hbox' if parts[0][1].shape[1] == 6 else 'quad')}."
        )
    return True


def _are_polygons(sizes: Collection[int]) -> bool:
    return max(sizes, default=0) > 10 or (10 in sizes and len(sizes) > 1)


def _are_closed(corners: Floats) -> Flags:
    return np.asarray((corners[:, :2] == corners[:, -2:]).all(axis=1))


def _have_keypoints(parts: NumberLists, origins: Origins, options: ReadOptions) -> bool:
    """Pose labels follow the box with an x, a y and a visibility of 0, 1 or 2 for each point."""
    fits, shows = np.zeros((2, len(origins.numbers)), bool)
    for rows, numbers in parts:
        if numbers.shape[1] % 3 == 1 and (flags := numbers[:, 6::3]).shape[1] > 1:
            fits[rows] = np.isin(flags, (0, 1, 2)).all(axis=1)
            shows[rows] = fits[rows] & (
                flags[:, : -1 if numbers.shape[1] == 10 else None] == 2
            ).any(axis=1)
    if shows.any() and not fits.all():
        raise ObbError(
            f"{origins.locate(int(fits.argmin()))}: this line has no keypoints, but "
            f"{origins.locate(int(shows.argmax()))} has. Correct it, or describe the lines with "
            f"{options.spell('columns')}."
        )
    return bool(shows.any())


def _shapes(numbers: Floats) -> list[tuple[Indices, Boxes]]:
    rows = np.arange(len(numbers))
    if numbers.shape[1] == 4:
        centres, halves = numbers[:, :2], numbers[:, 2:] / 2
        return [(rows, Boxes(np.hstack([centres - halves, centres + halves]), HBOX))]
    if numbers.shape[1] <= 8:
        return [(rows, Boxes(np.ascontiguousarray(padded(numbers, 8)), QUAD))]
    is_closed = _are_closed(numbers)
    rings = (is_closed, numbers[is_closed, :-2]), (~is_closed, numbers[~is_closed])
    return [(rows[some], Boxes.by_width(corners)) for some, corners in rings if len(corners)]


def _normalised(detections: Detections) -> BoxColumn:
    text_lines.require_names(detections, detections.images, "image", "YOLO")
    if coordinate_systems(detections):
        PixelRule("YOLO", ask_for_pixels()).check(detections)
    quads = text_lines.quads(detections, "YOLO")
    if not len(quads) or detections.unit.is_normalised:
        return quads
    if detections.unit.is_in_doubt:
        PixelRule("writing YOLO").check(detections)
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
    detections = as_indices(detections)
    indices = class_indices(detections, "YOLO")
    _warn_of_centres_outside(detections)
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
    read_together=read,
    can_rewrite=True,
    holds_pixels=False,
    encode=encode,
    shapes=_normalised,
    split=split,
    numbers_classes=True,
    warn_of_losses=lambda detections: warn_of_lost_columns(detections, "YOLO", ["image", "score"]),
)
