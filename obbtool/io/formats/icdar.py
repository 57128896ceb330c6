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
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from msgspec import UNSET

from obbtool.core.arrays import Indices
from obbtool.core.box_column import BoxColumn, too_many_self_crossing
from obbtool.core.boxes import POLY, Boxes
from obbtool.core.detections import Detections
from obbtool.core.errors import ObbError, RowLocator, quote, warn
from obbtool.core.images import image_stem, without_icdar_prefix
from obbtool.core.names import Name, Names, Origins
from obbtool.core.polygons import pad_corners, signed_areas
from obbtool.io.files.columns import Coded, Columns, columns_of, is_number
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
_PLAIN_NUMBERS = re.compile(r"(?: ?-?(?:0|[1-9][0-9]{0,19})(?:\.[0-9]{1,20})?,)++")
"""The usual start of a line. One match is faster than testing each field."""
_LEADING_ZERO = re.compile(r"\s*0\d")
_RUN_OF_NUMBERS = re.compile(r"\d(?:[,;\s]+-?\d[\d.]*){6}")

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
        plain = _PLAIN_NUMBERS.match(text)
        plain_count = min(plain[0].count(","), len(fields)) if plain else 0
        is_zero_padded = plain_count < 4 and any(map(_LEADING_ZERO.match, fields[:4]))
        for count, field in enumerate(fields[plain_count:], plain_count):
            if not is_number(field.strip()) or (_LEADING_ZERO.match(field) and not is_zero_padded):
                return cls(fields if spaced else text.split(","), count)  # Text may end in a comma.
        return cls(fields, len(fields))

    @property
    def ends_in_text(self) -> bool:
        return self.number_count < len(self.fields)

    def first_numbers(self, count: int) -> list[float]:
        return [float(field.strip()) for field in self.fields[:count]]


def _recognises(file: InputFile) -> bool:
    text = file.head.splitlines()[0].decode(errors="replace") if file.head else ""
    if (file.stem or "").startswith(_TRUTH_PREFIXES):
        # Such a file with tabs is refused later. Otherwise its text would become DOTA's classes.
        text = text.replace("\t", ",")
    line, has_prefix = _Line.parse(text), (file.stem or "").startswith(_PREFIXES)
    ends_in_text = line.fields[-1].endswith('"') or line.fields[-1] == ILLEGIBLE_TEXT
    return line.number_count >= (4 if has_prefix or ends_in_text else 8)


# Reading


class _FileGroup:
    """The lines of all the files that have the same prefix, which are interpreted together."""

    def __init__(self) -> None:
        self.texts: list[str] = []
        self.images: list[Names] = []
        self.origins: list[Origins] = [Origins.from_numbers("", [])]

    def add(self, file: InputFile) -> None:
        count_before = len(self.texts)
        for batch in file.batches():
            self.texts += batch.text
            self.origins.append(batch.origins)
        image = file.stem and file.subfolder + without_icdar_prefix(file.stem)
        self.images.append(Names.repeated(image, len(self.texts) - count_before))


def _read(batches: Batches, options: ReadOptions) -> Iterator[Detections]:
    groups: dict[str, _FileGroup] = defaultdict(_FileGroup)
    for files in batches:
        for file in files:
            groups[next(filter((file.stem or "").startswith, _PREFIXES), "")].add(file)
    for prefix, group in groups.items():
        yield _read_group(group, prefix, options)


def _read_group(group: _FileGroup, prefix: str, options: ReadOptions) -> Detections:
    origins, lines = Origins.concatenate(group.origins), list(map(_Line.parse, group.texts))
    locate = origins.locate
    has_truth_prefix, is_result = prefix in _TRUTH_PREFIXES, prefix == _RESULT_PREFIX
    is_truth = has_truth_prefix or (options.is_truth and not is_result)
    # Without a prefix or an option, the rows themselves must show that they are scene text.
    needs_proof = bool(lines) and not (prefix or options.format or options.box)
    only_numbers = not any(line.ends_in_text for line in lines)
    if needs_proof and only_numbers:
        _check_number_counts(lines, locate, options)

    counts = _coordinate_counts(lines, locate, options, is_truth, prefix == "poly_gt_")
    corners = [
        _resolve_ctw1500_offsets(line.first_numbers(count))
        for line, count in zip(lines, counts, strict=True)
    ]
    # Each tail keeps the white space at the end of its line.
    raw_tails = [
        ",".join(line.fields[count:]) + text[len(text.rstrip()) :].rstrip("\n")
        for line, count, text in zip(lines, counts, group.texts, strict=True)
    ]
    by_width = records.parse_number_lists(Coded.each(corners), "a shape", "numbers", origins)
    polygons = [(rows, numbers) for rows, numbers in by_width if numbers.shape[1] not in (4, 8)]
    parts = records.build_polygons(polygons, origins)
    parts += [(rows, Boxes.by_width(n)) for rows, n in by_width if n.shape[1] in (4, 8)]
    if needs_proof:
        _check_shapes(BoxColumn.from_parts(parts), only_numbers, locate, options)
        _check_is_not_dota(raw_tails, locate, options)

    columns: Columns = {}
    if not has_truth_prefix and _begin_with_scores(raw_tails, is_result, locate, options):
        columns["score"] = np.array([float(tail.partition(",")[0]) for tail in raw_tails])
        raw_tails = [tail.partition(",")[2] for tail in raw_tails]
    tails = [tail.strip() for tail in raw_tails]
    _check_transcriptions(tails, locate, options)
    if has_truth_prefix or (any(tails) and not is_result and "score" not in columns):
        columns["label"] = Coded.repeated(SCENE_TEXT_LABEL, len(lines))
    transcriptions = list(_parse_tails(tails, locate, options))
    # After four corners, the official script counts white space as part of the text.
    for record, tail, count in zip(transcriptions, raw_tails, counts, strict=True):
        if count == 8 and tail != record.get("text") == tail.strip():
            record[UNTRIMMED_KEY] = tail
    table = records.build_table(parts, columns | columns_of(transcriptions), origins)
    return replace(table, images=Names.concatenate(group.images))


# Reading: where the coordinates end


def _coordinate_counts(
    lines: Sequence[_Line],
    locate: RowLocator,
    options: ReadOptions,
    is_truth: bool,
    is_poly_file: bool,
) -> list[int]:
    """How many of each line's numbers are coordinates."""
    has_text = any(line.ends_in_text or (is_truth and line.number_count % 2) for line in lines)
    # If any line has text, then the last field of every line is text, even if it is a number.
    limits = [
        line.number_count - (has_text and not line.ends_in_text and line.number_count not in (4, 8))
        for line in lines
    ]
    # A mix of hboxes and other shapes is always an error. The majority only picks the line to name.
    if options.box == "hbox" or 2 * sum(limit in (4, 5) for limit in limits) > len(limits):
        maximum = math.inf if options.box else 7
        wanted, counts = "four numbers", [4 if 4 <= limit <= maximum else 0 for limit in limits]
    elif options.box == "poly" or (
        not options.box and (is_poly_file or _prove_polygons(lines, limits, has_text))
    ):
        wanted, counts = "an even count of six or more numbers", _polygon_counts(lines, limits)
        if has_text and not options.box:
            _refuse_unclear_numbers(lines, is_truth, locate, options)
    else:
        wanted, counts = "eight numbers", [8 if limit >= 8 else 0 for limit in limits]
        row = next((row for row, limit in enumerate(limits) if limit > 9), None)
        if row is not None and not options.box:
            raise ObbError(
                f"{locate(row)}: the numbers after the first eight may be more corners. If they "
                f"are, pass {options.spell('box', 'poly')}. If they are a score or text, pass "
                f"{options.spell('box', 'quad')}. For another layout, name the columns with "
                f"{options.spell('columns')}."
            )
    if 0 in counts:
        row = counts.index(0)
        raise ObbError(
            f"{locate(row)}: {quote(','.join(lines[row].fields))} should be {wanted} and then "
            "optional text, all separated by commas. Correct it. If this is not scene text, name "
            f"the format with {options.spell('format')}."
        )
    return counts


def _prove_polygons(lines: Sequence[_Line], limits: list[int], has_text: bool) -> bool:
    """Whether some line cannot be a quad followed by a score or text.

    `limits` has the maximum number of coordinates on each line.
    """
    if not has_text and set(limits) in ({8, 10}, {9, 11}):
        return True
    return any(
        (limit == 6 and line.ends_in_text)  # A triangle.
        or (limit >= 10 and line.first_numbers(2) == line.first_numbers(10)[8:])  # A closed ring.
        or (limit >= 12 and _has_fifth_corner(line.first_numbers(limit)))
        for line, limit in zip(lines, limits, strict=True)
    )


def _has_fifth_corner(numbers: list[float]) -> bool:
    """Whether a fifth point lies near the first four, or there are too many numbers for text."""
    points = [numbers[start : start + 2] for start in range(0, 10, 2)]
    *sides, step = (math.dist(a, b) for a, b in pairwise(points))
    return step <= 4 * sum(sides) or len(numbers) >= 16


def _polygon_counts(lines: Sequence[_Line], limits: list[int]) -> list[int]:
    """Each polygon's number of coordinates. 0 if its line lacks a number or is two joined lines."""
    only_numbers = not any(line.ends_in_text for line in lines)
    has_even = any(limit % 2 == 0 for limit in limits)
    return [
        0
        if limit < 6 or (limit % 2 and has_even and (only_numbers or limit == 7))
        else limit - limit % 2
        for limit in limits
    ]


def _refuse_unclear_numbers(
    lines: Sequence[_Line], is_truth: bool, locate: RowLocator, options: ReadOptions
) -> None:
    """Among polygons with text, refuse a number that could be a coordinate or part of the text."""
    for row, line in enumerate(lines):
        count = line.number_count
        if line.ends_in_text:
            is_unclear = is_truth and count % 2 and not is_number(line.fields[count])
        else:
            is_unclear = count > 8 and not count % 2
        if is_unclear:
            raise ObbError(
                f"{locate(row)}: it is unclear where the coordinates end and the text begins on "
                "this line. If a coordinate or the text is missing, add it. If the text begins "
                f"with a number, pass {options.spell('box', 'poly')}."
            )


def _resolve_ctw1500_offsets(numbers: list[float]) -> list[float]:
    """Convert the layout of CTW1500's first release: an hbox, then 14 corners as offsets from it.

    A real polygon of 16 corners is not mistaken for it, because it would lie near the origin.
    """
    if len(numbers) != 32:
        return numbers
    left, top, right, bottom, *offsets = numbers
    xs, ys = offsets[0::2], offsets[1::2]
    gaps = min(xs), min(ys), max(xs) - (right - left), max(ys) - (bottom - top)
    if max(map(abs, gaps)) > 2:
        return numbers
    return [offset + numbers[index % 2] for index, offset in enumerate(offsets)]


# Reading: rows of other layouts that only look like scene text


def _check_number_counts(lines: list[_Line], locate: RowLocator, options: ReadOptions) -> None:
    """A line of only numbers is scene text only if the count is even, or is eight and a score."""
    for row, line in enumerate(lines):
        count = line.number_count
        if count % 2 and not (count == 9 and 0 <= float(line.fields[8]) <= 1):
            cause = (
                f"a row has {count} numbers, which are neither x, y pairs nor four corners and a "
                "score"
            )
            raise _not_scene_text(locate(row), cause, options)
    # Rule out other layouts before the user is asked whether these are pentagons.
    if {line.number_count for line in lines} == {10}:
        pentagons = Boxes(np.array([line.first_numbers(10) for line in lines]), POLY)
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
    tails: list[str], is_result: bool, locate: RowLocator, options: ReadOptions
) -> bool:
    """Whether every tail begins with a score.

    A transcription can be a number too, so at least one score must have a decimal point.
    """
    score_field = options.named_fields.get("score")
    firsts = [tail.partition(",")[0].strip() for tail in tails]
    if score_field == "" or not any(firsts):
        return False
    are_numbers = list(map(is_number, firsts))
    could_be_score = [
        is_numeric and (is_result or 0 <= float(text) <= 1)
        for is_numeric, text in zip(are_numbers, firsts, strict=True)
    ]
    candidates = [text for text, fits in zip(firsts, could_be_score, strict=True) if fits]
    decimal_count = sum("." in text or "e-" in text for text in candidates)
    if all(are_numbers) and (score_field or (all(could_be_score) and decimal_count)):
        return True
    if decimal_count and "" in firsts and len(candidates) + firsts.count("") == len(firsts):
        raise ObbError(
            f"{locate(firsts.index(''))}: this line has no score, but others do. Add its score."
        )
    if score_field or 2 * decimal_count >= len(tails) or (is_result and all(are_numbers)):
        row = could_be_score.index(False) if False in could_be_score else 0
        raise ObbError(
            f"{locate(row)}: {quote(firsts[row])} may be a score or the start of the text. If "
            f"every line has a score, pass {options.spell('fields', {'score': 'score'})}. If no "
            f"line has one, pass {options.spell('fields', {'score': ''})}."
        )
    return False


def _check_transcriptions(tails: list[str], locate: RowLocator, options: ReadOptions) -> None:
    """Refuse text that probably contains the next line's corners, or another column."""
    for row, tail in enumerate(tails):
        if len(tail) > 12 and not tail.endswith('"') and _RUN_OF_NUMBERS.search(tail):
            raise ObbError(
                f"{locate(row)}: the text {quote(tail)} contains many numbers in a row, which may "
                "be the corners of the next box. If a line break is missing, add it. If this "
                "really is the text, put it in double quotes."
            )
    firsts = [tail.partition(",")[0] for tail in tails if "," in tail]
    if options.box or len(firsts) < max(len(tails), 1) or all(map(_RCTW_TAIL.fullmatch, tails)):
        return
    if all(map(is_number, firsts)) and (len(firsts) > 2 or "." in firsts[0]):
        raise ObbError(
            f"{locate(0)}: every transcription begins with a number and a comma, as in "
            f"{quote(tails[0])}. If that number is an angle or a class, name the columns with "
            f"{options.spell('columns')}. If it is part of the text, pass "
            f"{options.spell('box', 'quad')}."
        )


def _parse_tails(tails: list[str], locate: RowLocator, options: ReadOptions) -> Iterator[Record]:
    """Yield each tail's text, script and difficulty, using the first layout that fits them all."""
    for layout in (*_SPECIAL_TAILS, _PLAIN_TAIL):
        matches = list(map(layout.fullmatch, tails))
        if all(matches):
            break
        if 2 * matches.count(None) <= len(tails) and not options.box:
            row = matches.index(None)
            raise ObbError(
                f"{locate(row)}: most lines have an extra field before the text, as in "
                f"{quote(next(filter(None, matches))[0])}, but this line has only "
                f"{quote(tails[row])}. Add the field. To read everything after the coordinates as "
                f"text, pass {options.spell('box', 'quad')}."
            )
    for match in filter(None, matches):
        fields, text = match.groupdict(), match["text"]
        if in_quotes := re.fullmatch(r'"(.*)"', text):
            text = re.sub(r'\\(["\\])', r"\1", in_quotes[1])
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
        lines = []
        for record in export.to_records(batch):
            numbers = [*(record.get("quad") or record["poly"]), record.get("score")]
            fields = [_format_number(number) for number in numbers if number is not None]
            if (text := record.get("text")) not in (None, ""):
                fields += [record["script"]] if has_scripts else []
                written = _quote_if_needed(" ".join(str(text).splitlines()), "score" in record)
                untrimmed = record.get(UNTRIMMED_KEY)
                is_same_text = isinstance(untrimmed, str) and untrimmed.strip(" \t") == written
                fields.append(str(untrimmed) if is_same_text else written)
            lines.append(",".join(fields) + "\n")
        yield "".join(lines).encode()


def _format_number(number: float) -> str:
    """The official script accepts no exponent, and no decimal point in a whole number."""
    return np.format_float_positional(number + 0.0, trim="-")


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
