"""ICDAR's Robust Reading layout, as used by ICDAR 2013 and 2015, MLT, RCTW, CTW1500 and Total-Text.

Ground truth is gt_IMAGE.txt, and results are res_IMAGE.txt. A line has coordinates, an optional
score and an optional transcription, with commas between them. In this module, a line's "tail" is
everything after its coordinates.

A transcription may contain numbers and commas, and a shape may have any number of corners. So one
line cannot show where its coordinates end. All the lines must show it together, or reading stops.
"""

import math
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache
from itertools import chain, pairwise
from typing import NamedTuple

import msgspec
import numpy as np
from msgspec import UNSET
from numpy.lib.stride_tricks import sliding_window_view

from obbtool.backends.scanners import scan_leading_numbers
from obbtool.core.arrays import Floats, Indices
from obbtool.core.box_column import BoxColumn, too_many_self_crossing
from obbtool.core.boxes import POLY, Boxes
from obbtool.core.detections import Detections
from obbtool.core.errors import ObbError, RowLocator, quote, warn
from obbtool.core.images import image_stem, without_icdar_prefix
from obbtool.core.names import Name, Names, Origins
from obbtool.core.polygons import pad_corners, signed_areas
from obbtool.io.files.columns import Coded, Columns, as_coded, columns_of, is_number, without_rows
from obbtool.io.files.source import InputFile
from obbtool.io.formats.base import Batches, Format, batches
from obbtool.io.options import ReadOptions
from obbtool.io.tables import export, records, text_lines
from obbtool.io.tables.export import warn_of_lost_columns
from obbtool.io.tables.keys import (
    ILLEGIBLE_TEXT,
    SCENE_TEXT_LABEL,
    UNTRIMMED_KEY,
    transcription_fields,
)
from obbtool.io.tables.records import Record

_TRUTH_PREFIXES = ("gt_", "poly_gt_", "rect_gt_")
_RESULT_PREFIX = "res_"
_PREFIXES = (*_TRUTH_PREFIXES, _RESULT_PREFIX)

_LINE_WITH_SPACES = re.compile(r'(-?\d+)\s+(-?\d+)\s+(-?\d+)\s+(-?\d+)\s+(".*")')
"""The training set of ICDAR 2013 has no commas."""
_LEADING_ZERO = re.compile(r"\s*0\d")
_RUN_OF_NUMBERS = re.compile(r"\d(?:[,;\s]+-?\d[\d.]*){6}")
_ESCAPED = re.compile(r'\\(["\\])')

_SCRIPTS = "Arabic|Bangla|Chinese|Hindi|Japanese|Korean|Latin|Mixed|None|Symbols"
_MLT_TAIL = re.compile(rf"(?P<script>{_SCRIPTS})\s*,\s*(?P<text>.*)")
_RCTW_TAIL = re.compile(r'(?P<difficult>[01])\s*,\s*(?P<text>".*")')
_ABCNET_TAIL = re.compile(r"####(?P<text>.*)")
_PLAIN_TAIL = re.compile(r"(?P<text>.*)")
_SPECIAL_TAILS = (_MLT_TAIL, _RCTW_TAIL, _ABCNET_TAIL)
_DOTA_TAIL = re.compile(r"[^,]*[^\d,.][^,]*,\s*[012]\s*")


class _Line(NamedTuple):
    fields: list[str]
    number_count: int
    """How many of the first fields could be coordinates. The 000 of "1,000" could not."""

    @classmethod
    def parse(cls, text: str) -> "_Line":
        text = text.strip()
        spaced = _LINE_WITH_SPACES.fullmatch(text)
        fields = list(spaced.groups()) if spaced else text.removesuffix(",").split(",")
        is_zero_padded = any(map(_LEADING_ZERO.match, fields[:4]))
        for count, field in enumerate(fields):
            if not is_number(field.strip()) or (_LEADING_ZERO.match(field) and not is_zero_padded):
                return cls(fields if spaced else text.split(","), count)  # Text may end in a comma.
        return cls(fields, len(fields))

    @property
    def ends_in_text(self) -> bool:
        return self.number_count < len(self.fields)


class _Lines:
    """The lines of a text that are not blank, with what `_Line` says of each as columns.

    The scanner parses the plain numbers that a line begins with, and `_Line` any unusual line.
    """

    def __init__(self, text: bytes) -> None:
        self._text, scan = text, scan_leading_numbers(text)
        rests = Coded(list(map(bytes.decode, scan.texts)), scan.codes)
        kept = np.flatnonzero((scan.counts > 0) | rests.where(str.strip))
        self.line_numbers, self.number_counts = scan.lines[kept], scan.counts[kept]
        self._spans = np.column_stack([scan.begins, scan.ends])[kept]
        self._rests = Coded(rests.values, rests.codes[kept])
        self.ends_in_text = self._rests.where(str.strip)

        has_more_numbers = self._rests.where(lambda rest: is_number(rest.partition(",")[0].strip()))
        unusual = np.flatnonzero(has_more_numbers | (self.number_counts < 4))
        self._parsed = {row: _Line.parse(self._line(row)) for row in unusual.tolist()}
        self._starts = self.number_counts.cumsum() - self.number_counts
        others: list[float] = []
        for row, line in self._parsed.items():
            self._starts[row] = len(scan.numbers) + len(others)
            self.number_counts[row], self.ends_in_text[row] = line.number_count, line.ends_in_text
            others += map(float, map(str.strip, line.fields[: line.number_count]))
        self._numbers = np.append(scan.numbers, others)

    def __len__(self) -> int:
        return len(self.line_numbers)

    def _line(self, row: int) -> str:
        return self._text[slice(*self._spans[row])].decode()

    def fields(self, row: int) -> list[str]:
        return _Line.parse(self._line(row)).fields

    def first_numbers(self, rows: Indices, count: int) -> Floats:
        """The first numbers of lines that each have at least `count` of them."""
        if not len(rows):
            return np.empty((0, count))
        return np.asarray(sliding_window_view(self._numbers, count)[self._starts[rows]])

    def tails(self, counts: Indices) -> Coded:
        """What follows the first `counts` numbers of each line, with any white space at its end."""
        differs = counts < self.number_counts
        differs[list(self._parsed)] = True
        uses = np.bincount(self._rests.codes, minlength=len(self._rests.values))
        if uses.all() and not differs.any():
            return self._rests
        tails, rows = self._rests.as_array(), np.flatnonzero(differs)
        details = np.column_stack([rows, self._spans[rows], counts[rows], self.ends_in_text[rows]])
        for row, begin, end, count, ends_in_text in details.tolist():
            body = (text := self._text[begin:end].decode()).rstrip()
            if line := self._parsed.get(row):
                fields = line.fields
            else:
                fields = (body if ends_in_text else body.removesuffix(",")).split(",", count)
            tails[row] = ",".join(fields[count:]) + text[len(body) :]
        return _distinct(tails.tolist())


def _distinct(texts: list[str]) -> Coded:
    names = Names.from_values(texts)
    return Coded(list(names.table), names.codes)


def _recognises(file: InputFile) -> bool:
    text = file.head.splitlines()[0].decode(errors="replace") if file.head else ""
    if (file.stem or "").startswith(_TRUTH_PREFIXES):
        # Such a file with tabs is refused later. Otherwise its text would become DOTA's classes.
        text = text.replace("\t", ",")
    line, has_prefix = _Line.parse(text), (file.stem or "").startswith(_PREFIXES)
    ends_in_text = line.fields[-1].endswith('"') or line.fields[-1] == ILLEGIBLE_TEXT
    return line.number_count >= (4 if has_prefix or ends_in_text else 8)


# Reading


class _File(NamedTuple):
    text: bytes
    name: str
    image: Name


def _read(batches: Batches, options: ReadOptions) -> Iterator[Detections]:
    groups: dict[str, list[_File]] = defaultdict(list)
    for file in chain.from_iterable(batches):
        prefix = next(filter((file.stem or "").startswith, _PREFIXES), "")
        image = file.stem and file.subfolder + (file.stem.removeprefix(prefix) or prefix)
        groups[prefix].append(_File(file.utf8(), file.name, image))
    for prefix, files in groups.items():
        yield _read_group(files, prefix, options)


def _read_group(files: list[_File], prefix: str, options: ReadOptions) -> Detections:
    """Interpret all the files that have the same prefix together."""
    texts, names, images = zip(*files, strict=True)
    text, find_origins = text_lines.join_files(texts, names)
    lines = _Lines(text)
    origins = find_origins(lines.line_numbers)
    locate = origins.locate
    has_truth_prefix, is_result = prefix in _TRUTH_PREFIXES, prefix == _RESULT_PREFIX
    is_truth = has_truth_prefix or (options.is_truth and not is_result)
    # Without a prefix or an option, the rows themselves must show that they are scene text.
    needs_proof = bool(lines) and not (prefix or options.format or options.box)
    only_numbers = not lines.ends_in_text.any()
    if needs_proof and only_numbers:
        _check_number_counts(lines, locate, options)

    counts = _coordinate_counts(lines, locate, options, is_truth, prefix == "poly_gt_")
    parts, raw_tails = _build_shapes(lines, counts, origins), lines.tails(counts)
    if needs_proof:
        _check_shapes(BoxColumn.from_parts(parts), only_numbers, locate, options)
        _check_is_not_dota(raw_tails.values, locate, options)

    columns: Columns = {}
    if not has_truth_prefix and _begin_with_scores(raw_tails, is_result, locate, options):
        scores, _, rests = zip(*(tail.partition(",") for tail in raw_tails.values), strict=True)
        columns["score"] = np.array(list(map(float, scores)))[raw_tails.codes]
        distinct = _distinct(list(rests))
        raw_tails = Coded(distinct.values, distinct.codes[raw_tails.codes])
    tails = raw_tails.map_values(str.strip)
    _check_transcriptions(tails, locate, options)
    if has_truth_prefix or (any(tails.values) and not is_result and "score" not in columns):
        columns["label"] = Coded.repeated(SCENE_TEXT_LABEL, len(lines))
    transcriptions = list(_parse_tails(tails, locate, options))
    for record, tail in zip(transcriptions, raw_tails.values, strict=True):
        if tail != record.get("text") == tail.strip():
            record[UNTRIMMED_KEY] = tail
    for key, column in columns_of(transcriptions).items():
        columns[key] = Coded(as_coded(column).values, tails.codes)
    if UNTRIMMED_KEY in columns:
        # Only after four corners does the official script count white space as part of the text.
        columns[UNTRIMMED_KEY] = without_rows(columns[UNTRIMMED_KEY], counts != 8)
    table = records.build_table(parts, columns, origins)
    names_by_file = Names.from_values(images)
    if not len(table):  # An empty pipe names no image.
        names_by_file = Names.from_values([image for image in images if image is not None])
    return replace(table, images=names_by_file[origins.places.codes])


def _build_shapes(lines: _Lines, counts: Indices, origins: Origins) -> records.BoxParts:
    """The shape that the first `counts` numbers of each line describe."""
    by_width: records.NumberLists = []
    for count in np.flatnonzero(np.bincount(counts)).tolist():
        numbers = lines.first_numbers(rows := np.flatnonzero(counts == count), count)
        by_width += _resolve_ctw1500_offsets(rows, numbers) if count == 32 else [(rows, numbers)]
    polygons = [(rows, numbers) for rows, numbers in by_width if numbers.shape[1] not in (4, 8)]
    parts = records.build_polygons(polygons, origins)
    return parts + [(rows, Boxes.by_width(n)) for rows, n in by_width if n.shape[1] in (4, 8)]


# Reading: where the coordinates end


def _coordinate_counts(
    lines: _Lines, locate: RowLocator, options: ReadOptions, is_truth: bool, is_poly_file: bool
) -> Indices:
    """How many of each line's numbers are coordinates."""
    limits = lines.number_counts
    has_text = bool(lines.ends_in_text.any() or (is_truth and (limits % 2).any()))
    if has_text:  # Then the last field of every line is text, even if it is a number.
        limits = limits - (~lines.ends_in_text & (limits != 4) & (limits != 8))
    # A mix of hboxes and other shapes is always an error. The majority only picks the line to name.
    if options.box == "hbox" or 2 * np.count_nonzero(limits // 2 == 2) > len(limits):
        maximum = math.inf if options.box else 7
        wanted, counts = "four numbers", np.where((limits >= 4) & (limits <= maximum), 4, 0)
    elif options.box == "poly" or (
        not options.box and (is_poly_file or _prove_polygons(lines, limits, has_text))
    ):
        wanted, counts = "an even count of six or more numbers", _polygon_counts(lines, limits)
        if has_text and not options.box:
            _refuse_unclear_numbers(lines, is_truth, locate, options)
    else:
        wanted, counts = "eight numbers", np.where(limits >= 8, 8, 0)
        if (has_more := limits > 9).any() and not options.box:
            raise ObbError(
                f"{locate(int(has_more.argmax()))}: the numbers after the first eight may be more "
                f"corners. If they are, pass {options.spell('box', 'poly')}. If they are a score "
                f"or text, pass {options.spell('box', 'quad')}. For another layout, name the "
                f"columns with {options.spell('columns')}."
            )
    if not counts.all():
        row = int(counts.argmin())
        raise ObbError(
            f"{locate(row)}: {quote(','.join(lines.fields(row)))} should be {wanted} and then "
            "optional text, all separated by commas. Correct it. If this is not scene text, name "
            f"the format with {options.spell('format')}."
        )
    return counts


def _prove_polygons(lines: _Lines, limits: Indices, has_text: bool) -> bool:
    """Whether some line cannot be a quad followed by a score or text.

    `limits` has the maximum number of coordinates on each line.
    """
    if not has_text and set(limits.tolist()) in ({8, 10}, {9, 11}):
        return True
    is_triangle = (limits == 6) & lines.ends_in_text
    is_too_long_for_text = limits >= 16
    numbers = lines.first_numbers(rows := np.flatnonzero(limits >= 10), 10)
    is_closed = (numbers[:, :2] == numbers[:, 8:]).all(axis=1)
    if is_triangle.any() or is_too_long_for_text.any() or is_closed.any():
        return True
    return any(map(_has_fifth_corner, numbers[limits[rows] >= 12].tolist()))


def _has_fifth_corner(numbers: list[float]) -> bool:
    """Whether a fifth point lies near the first four."""
    points = [numbers[start : start + 2] for start in range(0, 10, 2)]
    *sides, step = (math.dist(a, b) for a, b in pairwise(points))
    return step <= 4 * sum(sides)


def _polygon_counts(lines: _Lines, limits: Indices) -> Indices:
    """Each polygon's number of coordinates. 0 if its line lacks a number or is two joined lines."""
    is_odd, only_numbers = limits % 2 == 1, not lines.ends_in_text.any()
    lacks_a_number = is_odd & (not is_odd.all()) & (only_numbers | (limits == 7))
    return np.where((limits < 6) | lacks_a_number, 0, limits - is_odd)


def _refuse_unclear_numbers(
    lines: _Lines, is_truth: bool, locate: RowLocator, options: ReadOptions
) -> None:
    """Among polygons with text, refuse a number that could be a coordinate or part of the text."""
    counts = lines.number_counts
    is_odd = counts % 2 == 1
    may_be_unclear = np.where(lines.ends_in_text, is_truth & is_odd, (counts > 8) & ~is_odd)
    for row in np.flatnonzero(may_be_unclear).tolist():
        if not (lines.ends_in_text[row] and is_number(lines.fields(row)[counts[row]])):
            raise ObbError(
                f"{locate(row)}: it is unclear where the coordinates end and the text begins on "
                "this line. If a coordinate or the text is missing, add it. If the text begins "
                f"with a number, pass {options.spell('box', 'poly')}."
            )


@np.errstate(all="ignore")  # Numbers that are not finite are refused later.
def _resolve_ctw1500_offsets(rows: Indices, numbers: Floats) -> records.NumberLists:
    """Convert the layout of CTW1500's first release: an hbox, then 14 corners as offsets from it.

    A real polygon of 16 corners is not mistaken for it, because it would lie near the origin.
    """
    starts, ends, offsets = numbers[:, :2], numbers[:, 2:4], numbers[:, 4:].reshape(-1, 14, 2)
    gaps = np.hstack([offsets.min(axis=1), offsets.max(axis=1) - (ends - starts)])
    is_polygon = np.abs(gaps).max(axis=1) > 2
    corners = (offsets + starts[:, None]).reshape(-1, 28)
    return [(rows[~is_polygon], corners[~is_polygon]), (rows[is_polygon], numbers[is_polygon])]


# Reading: rows of other layouts that only look like scene text


def _check_number_counts(lines: _Lines, locate: RowLocator, options: ReadOptions) -> None:
    """A line of only numbers is scene text only if the count is even, or is eight and a score."""
    counts = lines.number_counts
    is_wrong, rows = counts % 2 == 1, np.flatnonzero(counts == 9)
    scores = lines.first_numbers(rows, 9)[:, 8]
    is_wrong[rows] = ~((scores >= 0) & (scores <= 1))
    if is_wrong.any():
        row = int(is_wrong.argmax())
        cause = (
            f"a row has {counts[row]} numbers, which are neither x, y pairs nor four corners and a "
            "score"
        )
        raise _not_scene_text(locate(row), cause, options)
    # Rule out other layouts before the user is asked whether these are pentagons.
    if (counts == 10).all():
        pentagons = Boxes(lines.first_numbers(np.arange(len(lines)), 10), POLY)
        _check_shapes(BoxColumn(pentagons), True, locate, options)


def _check_shapes(
    shapes: BoxColumn, only_numbers: bool, locate: RowLocator, options: ReadOptions
) -> None:
    """Refuse shapes that are not plausible outlines of text."""
    if (only_numbers or POLY in shapes.kinds()) and too_many_self_crossing(shapes):
        raise _not_scene_text(
            locate(0), "many of the polygons would have edges that cross each other", options
        )
    last_corners = shapes.measure(lambda boxes: boxes.numbers[:, -2:])
    last_xs = last_corners[:, 0]
    are_flags_or_scores = (last_corners <= 2).all() or ((last_xs > 0) & (last_xs < 1)).all()
    if only_numbers and are_flags_or_scores and shapes.bounds().max() > 16:
        raise _not_scene_text(
            locate(0),
            "the last corner of every polygon would lie at the edge of the image",
            options,
        )


def _not_scene_text(place: str, cause: str, options: ReadOptions) -> ObbError:
    return ObbError(
        f"{place}: no format fits these rows. They do not look like ICDAR scene text, because "
        f"{cause}. Name the columns, as in {options.spell('columns', 'image,_,box,score,label')}, "
        "where _ skips a column. If the rows are scene text, pass "
        f"{options.spell('format', 'icdar')}."
    )


def _check_is_not_dota(tails: list[str], locate: RowLocator, options: ReadOptions) -> None:
    if all(_DOTA_TAIL.fullmatch(tail[:99]) for tail in tails):
        raise ObbError(
            f"{locate(0)}: the corners may be followed by DOTA's class and difficulty. If so, pass "
            f"{options.spell('columns', 'box,label,difficult')}. If they are followed by a "
            f"transcription, pass {options.spell('format', 'icdar')}."
        )


# Reading: scores and transcriptions


def _begin_with_scores(
    tails: Coded, is_result: bool, locate: RowLocator, options: ReadOptions
) -> bool:
    """Whether every tail begins with a score.

    A transcription can be a number too, so at least one score must have a decimal point.
    """
    score_field = options.named_fields.get("score")
    firsts = [tail.partition(",")[0].strip() for tail in tails.values]
    if score_field == "" or not any(firsts):
        return False
    are_numbers = list(map(is_number, firsts))
    could_be_score = [
        is_numeric and (is_result or 0 <= float(text) <= 1)
        for is_numeric, text in zip(are_numbers, firsts, strict=True)
    ]
    has_decimals = [
        fits and ("." in text or "e-" in text)
        for text, fits in zip(firsts, could_be_score, strict=True)
    ]
    decimal_count = np.count_nonzero(np.array(has_decimals)[tails.codes])
    if all(are_numbers) and (score_field or (all(could_be_score) and decimal_count)):
        return True
    if decimal_count and "" in firsts and sum(could_be_score) + firsts.count("") == len(firsts):
        raise ObbError(
            f"{locate(tails.first_row(firsts.index('')))}: this line has no score, but others do. "
            "Add its score."
        )
    if score_field or 2 * decimal_count >= len(tails.codes) or (is_result and all(are_numbers)):
        code = could_be_score.index(False) if False in could_be_score else 0
        raise ObbError(
            f"{locate(tails.first_row(code))}: {quote(firsts[code])} may be a score or the start "
            f"of the text. If every line has a score, pass "
            f"{options.spell('fields', {'score': 'score'})}. If no line has one, pass "
            f"{options.spell('fields', {'score': ''})}."
        )
    return False


def _check_transcriptions(column: Coded, locate: RowLocator, options: ReadOptions) -> None:
    """Refuse text that probably contains the next line's corners, or another column."""
    for code, tail in enumerate(tails := column.values):
        if len(tail) > 12 and not tail.endswith('"') and _RUN_OF_NUMBERS.search(tail):
            raise ObbError(
                f"{locate(column.first_row(code))}: the text {quote(tail)} contains many numbers "
                "in a row, which may be the corners of the next box. If a line break is missing, "
                "add it. If this really is the text, put it in double quotes."
            )
    firsts = [tail.partition(",")[0] for tail in tails if "," in tail]
    if options.box or len(firsts) < max(len(tails), 1) or all(map(_RCTW_TAIL.fullmatch, tails)):
        return
    if all(map(is_number, firsts)) and (len(column.codes) > 2 or "." in firsts[0]):
        raise ObbError(
            f"{locate(0)}: every transcription begins with a number and a comma, as in "
            f"{quote(tails[0])}. If that number is an angle or a class, name the columns with "
            f"{options.spell('columns')}. If it is part of the text, pass "
            f"{options.spell('box', 'quad')}."
        )


def _parse_tails(tails: Coded, locate: RowLocator, options: ReadOptions) -> Iterator[Record]:
    """Yield each value's text, script and difficulty, using the first layout that fits them all."""
    for layout in (*_SPECIAL_TAILS, _PLAIN_TAIL):
        matches = list(map(layout.fullmatch, tails.values))
        if all(matches):
            break
        fits = Coded(matches, tails.codes).where(bool)
        if 2 * np.count_nonzero(fits) >= len(fits) and not options.box:
            raise ObbError(
                f"{locate(int(fits.argmin()))}: most lines have an extra field before the text, as "
                f"in {quote(next(filter(None, matches))[0])}, but this line has only "
                f"{quote(tails.values[matches.index(None)])}. Add the field. To read everything "
                f"after the coordinates as text, pass {options.spell('box', 'quad')}."
            )
    for match in filter(None, matches):
        fields, text = match.groupdict(), match["text"]
        if len(text) > 1 and text[0] == text[-1] == '"':
            text = _ESCAPED.sub(r"\1", text[1:-1])
        script = {"script": fields["script"]} if "script" in fields else {}
        yield script | transcription_fields(text, fields.get("difficult") == "1")


# Writing


def _shapes_to_write(detections: Detections) -> BoxColumn:
    """Clockwise quads, as the official script requires, and polygons of at least six corners."""

    def convert(rows: Indices, boxes: Boxes) -> Boxes:
        corners = boxes.astype(np.float64).corners()
        if corners.shape[1] > 8:  # Ten numbers could be read back as a quad and some text.
            return Boxes.by_width(pad_corners(corners, max(12, corners.shape[1])))
        corners = pad_corners(corners, 8)
        is_anticlockwise = signed_areas(corners)[:, None] < 0
        backwards = corners[:, [0, 1, 6, 7, 4, 5, 2, 3]]
        return Boxes.by_width(np.where(is_anticlockwise, backwards, corners))

    return detections.geometry.map(convert)


def _split(detections: Detections) -> dict[str, Detections]:
    text_lines.require_names(detections, detections.images, "image", "ICDAR")
    stems = text_lines.file_stems(detections, lambda name: without_icdar_prefix(image_stem(name)))
    if len(detections) and not _is_truth(detections):
        return text_lines.split_by_name(detections, stems, "res_{}.txt")
    given = detections.extra_columns.get("text", [UNSET] * len(detections))
    texts = map(_truth_text, given, detections.labels, detections.difficult)
    columns = {**detections.extra_columns, "text": np.fromiter(texts, object, len(detections))}
    return text_lines.split_by_name(replace(detections, extra_columns=columns), stems, "gt_{}.txt")


def _is_truth(detections: Detections) -> bool:
    """Whether to write ground truth. Boxes with scores, or with only coordinates, are results."""
    return detections.scores is None and bool(
        detections.extra_columns
        or detections.difficulty is not None
        or set(detections.labels.used()) - {None}
    )


def _truth_text(text: object, label: Name, is_difficult: bool) -> object:
    """The transcription to write. The official script refuses ground truth without one."""
    if is_difficult:
        return ILLEGIBLE_TEXT
    return str(label or SCENE_TEXT_LABEL) if text in (UNSET, None, "") else text


def _encode(detections: Detections) -> Iterator[bytes]:
    scripts = detections.extra_columns.get("script", [""])
    has_scripts = all(script in _SCRIPTS.split("|") for script in scripts)
    for batch in batches(detections):
        columns = export.columns_beside_boxes(batch)
        for rows, boxes in batch.geometry.by_kind():
            export.fill_rows(columns, POLY.name, rows, _format_numbers(boxes.numbers), len(batch))
        lines, scores = columns[POLY.name], columns.get("score", [UNSET] * len(batch))
        if batch.scores is not None:
            for row, score in enumerate(_format_numbers(np.nan_to_num(batch.scores)[:, None])):
                lines[row] += "" if scores[row] is UNSET else f",{score}"
        for row, text in enumerate(columns.get("text", ())):
            if text not in (UNSET, None, ""):
                written = _quote_if_needed(
                    " ".join(str(text).splitlines()), scores[row] is not UNSET
                )
                untrimmed = columns[UNTRIMMED_KEY][row] if UNTRIMMED_KEY in columns else None
                if isinstance(untrimmed, str) and untrimmed.strip(" \t") == written:
                    written = untrimmed
                lines[row] += (
                    f",{columns['script'][row]},{written}" if has_scripts else f",{written}"
                )
        yield ("\n".join(lines) + "\n").encode()


def _format_numbers(numbers: Floats) -> list[str]:
    """Each row as text. The official script accepts no exponent, and no .0 after a whole number."""
    rows = (numbers + 0.0).tolist()
    text = msgspec.json.encode(rows).decode()
    if "e" in text:
        return [",".join(np.format_float_positional(n, trim="-") for n in row) for row in rows]
    return text.replace(".0,", ",").replace(".0]", "]")[2:-2].split("],[")


@lru_cache(maxsize=4096)
def _quote_if_needed(text: str, follows_score: bool) -> str:
    """Put the text in quotes if it would otherwise be read back as something else."""
    if (
        ((follows_score or "," in text) and is_number(text.partition(",")[0].strip()))
        or _RUN_OF_NUMBERS.search(text)
        or re.fullmatch(r'".*"', text)
        or any(layout.fullmatch(text) for layout in _SPECIAL_TAILS)
        or text != text.strip()
    ):
        return '"{}"'.format(re.sub(r'(["\\])', r"\\\1", text))
    return text


def _warn_of_losses(detections: Detections) -> None:
    kept = ["image", "score", "text", UNTRIMMED_KEY, "script"]
    if detections.scores is None:
        kept.append("difficult")
    warn_of_lost_columns(detections, "ICDAR", kept)
    if set(detections.labels.used()) - {None, SCENE_TEXT_LABEL}:
        warn("ICDAR cannot hold 'label'; that is left out. JSON Lines can hold every field.")


FORMAT = Format(
    recognises=_recognises,
    read_together=_read,
    encode=_encode,
    shapes=_shapes_to_write,
    split=_split,
    warn_of_losses=_warn_of_losses,
)
