"""The Robust Reading layout: gt_IMAGE.txt with transcriptions, and res_IMAGE.txt with any score.

It serves ICDAR 2013 and 2015, MLT, RCTW, CTW1500 and Total-Text.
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
from obbtool.core.box_column import BoxColumn
from obbtool.core.boxes import POLY, Boxes
from obbtool.core.crossings import are_no_outlines
from obbtool.core.detections import Detections
from obbtool.core.errors import Locate, ObbError, quoted, warn
from obbtool.core.images import bare_name, without_icdar_prefix
from obbtool.core.names import Names, Origins
from obbtool.core.polygons import padded, signed_areas
from obbtool.io.files.columns import Coded, Columns, columns_of, is_number
from obbtool.io.files.source import InputFile
from obbtool.io.formats.base import Batches, Format, batches
from obbtool.io.options import ReadOptions
from obbtool.io.tables import export, records, text_lines
from obbtool.io.tables.export import warn_of_lost_columns
from obbtool.io.tables.keys import DONT_CARE_TRANSCRIPTIONS, LABEL, UNTRIMMED_KEY, transcribed
from obbtool.io.tables.records import Record

# JOINED from io.formats.corner_runs: Where the corners end, in lines of numbers and text with
# commas between.
#
# Text may hold numbers and commas, and a shape may have any number of corners, so one line cannot
# tell. All the lines of an input must show it, or the command stops.


_SPACED = re.compile(r'(-?\d+)\s+(-?\d+)\s+(-?\d+)\s+(-?\d+)\s+(".*")')
"""The training set of ICDAR 2013 has no commas."""
_PLAIN = re.compile(r"(?: ?-?(?:0|[1-9][0-9]{0,19})(?:\.[0-9]{1,20})?,)++")
_LEADING_ZERO = re.compile(r"\s*0\d")


class Line(NamedTuple):
    fields: list[str]
    numbers: int
    """How many of the first fields could be coordinates, as the 000 of "1,000" could not."""

    @classmethod
    def of(cls, text: str) -> "Line":
        spaced = _SPACED.fullmatch(text := text.strip())
        fields = list(spaced.groups()) if spaced else text.removesuffix(",").split(",")
        sure = min(plain[0].count(","), len(fields)) if (plain := _PLAIN.match(text)) else 0
        is_padded = sure < 4 and any(map(_LEADING_ZERO.match, fields[:4]))
        for count, field in enumerate(fields[sure:], sure):
            if not is_number(field.strip()) or (_LEADING_ZERO.match(field) and not is_padded):
                return cls(text.split(",") if not spaced else fields, count)
        return cls(fields, len(fields))

    @property
    def ends_in_text(self) -> bool:
        return self.numbers < len(self.fields)

    def values(self, count: int) -> list[float]:
        return [float(field.strip()) for field in self.fields[:count]]


def corner_counts(
    lines: Sequence[Line], locate: Locate, options: ReadOptions, is_truth: bool, has_polygons: bool
) -> list[int]:
    """How many of each line's numbers are coordinates. `has_polygons` is what a name has shown."""
    has_text = any(line.ends_in_text or (is_truth and line.numbers % 2) for line in lines)
    # Where there is text, each line's last field is text, even if it is a number.
    runs = [
        line.numbers - (has_text and not line.ends_in_text and line.numbers not in (4, 8))
        for line in lines
    ]
    # Lines of both kinds are an error either way, so the majority only picks the line to blame.
    if options.box == "hbox" or 2 * sum(run in (4, 5) for run in runs) > len(runs):
        most = math.inf if options.box else 7
        wanted, counts = "four", [4 if 4 <= run <= most else 0 for run in runs]
    elif options.box == "poly" or (
        not options.box and (has_polygons or _show_polygons(lines, runs, has_text))
    ):
        wanted, counts = "an even six or more", _polygon_counts(lines, runs)
        if not options.box:
            _refuse_stray_numbers(lines, has_text, is_truth, locate, options)
    else:
        wanted, counts = "eight", [8 if run >= 8 else 0 for run in runs]
        if not options.box and (row := next((n for n, run in enumerate(runs) if run > 9), -1)) >= 0:
            raise ObbError(
                f"{locate(row)}: the numbers after the first eight may be more corners. If they "
                f"are, pass {options.spell('box', 'poly')}. If they are a score or text, pass "
                f"{options.spell('box', 'quad')}. For another layout, pass "
                f"{options.spell('columns')}."
            )
    if 0 in counts:
        text = ",".join(lines[counts.index(0)].fields)
        raise ObbError(
            f"{locate(counts.index(0))}: {quoted(text)} should be {wanted} numbers and any text, "
            "with commas between. Correct it."
        )
    return counts


def _show_polygons(lines: Sequence[Line], runs: list[int], has_text: bool) -> bool:
    """Whether some line is no quad with a score or some text."""
    if not has_text and set(runs) in ({8, 10}, {9, 11}):
        return True
    return any(
        (run == 6 and line.ends_in_text)
        or (run >= 10 and line.values(2) == line.values(10)[8:])
        or (run >= 12 and _runs_on(line.values(run)))
        for line, run in zip(lines, runs, strict=True)
    )


def _runs_on(numbers: list[float]) -> bool:
    """Whether the fifth point lies near the first four, as the numbers of some text would not."""
    points = [numbers[start : start + 2] for start in range(0, 10, 2)]
    *sides, step = (math.dist(a, b) for a, b in pairwise(points))
    return step <= 4 * sum(sides) or len(numbers) >= 16


def _polygon_counts(lines: Sequence[Line], runs: list[int]) -> list[int]:
    """0 for a line that lacks a number, or that was joined to the next."""
    is_bare = not any(line.ends_in_text for line in lines)
    has_even = any(run % 2 == 0 for run in runs)
    return [
        0 if run < 6 or (run % 2 and has_even and (is_bare or run == 7)) else run - run % 2
        for run in runs
    ]


def _refuse_stray_numbers(
    lines: Sequence[Line], has_text: bool, is_truth: bool, locate: Locate, options: ReadOptions
) -> None:
    """Among polygons with text, a number may be a coordinate or the start of the text."""
    for row, line in enumerate(lines if has_text else ()):
        if line.ends_in_text:
            is_stray = is_truth and line.numbers % 2 and not is_number(line.fields[line.numbers])
        else:
            is_stray = line.numbers > 8 and not line.numbers % 2
        if is_stray:
            raise ObbError(
                f"{locate(row)}: this line's numbers do not make whole corners and then text. If "
                "a coordinate or the text is missing, add it. If the text begins with a number, "
                f"pass {options.spell('box', 'poly')}."
            )


def without_ctw1500_offsets(numbers: list[float]) -> list[float]:
    """Its first release gives a bounding box, and then 14 corners as offsets from that.

    No outline of 16 corners can fit that, since its corners would then lie near the origin.
    """
    if len(numbers) != 32:
        return numbers
    left, top, right, bottom, *offsets = numbers
    xs, ys = offsets[0::2], offsets[1::2]
    gaps = min(xs), min(ys), max(xs) - (right - left), max(ys) - (bottom - top)
    if max(map(abs, gaps)) > 2:
        return numbers
    return [offset + numbers[place % 2] for place, offset in enumerate(offsets)]


# JOINED from io.formats.icdar: The Robust Reading layout: gt_IMAGE.txt with transcriptions, and
# res_IMAGE.txt with any score.
#
# It serves ICDAR 2013 and 2015, MLT, RCTW, CTW1500 and Total-Text.


_TRUTH, _RESULTS = ("gt_", "poly_gt_", "rect_gt_"), "res_"
_SCRIPTS = "Arabic|Bangla|Chinese|Hindi|Japanese|Korean|Latin|Mixed|None|Symbols"
_TAILS = (
    re.compile(rf"(?P<script>{_SCRIPTS})\s*,\s*(?P<text>.*)"),  # MLT
    re.compile(r'(?P<difficult>[01])\s*,\s*(?P<text>".*")'),  # RCTW
    re.compile(r"####(?P<text>.*)"),  # CTW1500, as ABCNet has it
    re.compile(r"(?P<text>.*)"),
)
"""What follows the corners and any score. The first that fits all of an input's lines applies."""
_RUN_OF_NUMBERS = re.compile(r"\d(?:[,;\s]+-?\d[\d.]*){6}")


def recognises(file: InputFile) -> bool:
    line = Line.of(file.head.splitlines()[0].decode(errors="replace") if file.head else "")
    is_named = (file.stem or "").startswith((*_TRUTH, _RESULTS))
    ends_in_text = line.fields[-1].endswith('"') or line.fields[-1] == DONT_CARE_TRANSCRIPTIONS
    return line.numbers >= (4 if is_named or ends_in_text else 8)


def read(batches: Batches, options: ReadOptions) -> Iterator[Detections]:
    """Files named as ground truth, those named as results, and the others each decide together."""
    groups: dict[str, _Group] = defaultdict(_Group)
    for files in batches:
        for file in files:
            stem = file.stem or ""
            prefix = next((own for own in (*_TRUTH, _RESULTS) if stem.startswith(own)), "")
            groups[prefix].add(file)
    for prefix, group in groups.items():
        yield _table(group, prefix, options)


class _Group:
    """The lines of several files."""

    def __init__(self) -> None:
        self.texts: list[str] = []
        self.images: list[Names] = []
        self.origins: list[Origins] = [Origins.within("", [])]

    def add(self, file: InputFile) -> None:
        before = len(self.texts)
        for batch in file.batches():
            self.texts += batch.text
            self.origins.append(batch.origins)
        image = file.stem and file.subfolder + without_icdar_prefix(file.stem)
        self.images.append(Names.repeated(image, len(self.texts) - before))


def _table(group: _Group, prefix: str, options: ReadOptions) -> Detections:
    origins, lines = Origins.concatenate(group.origins), list(map(Line.of, group.texts))
    is_result, is_labelled, locate = prefix == _RESULTS, prefix in _TRUTH, origins.locate
    is_truth = is_labelled or (options.is_truth and not is_result)
    must_prove = bool(lines) and not (prefix or options.format or options.box)
    is_bare = not any(line.ends_in_text for line in lines)
    if must_prove and is_bare:
        _check_bare_counts(lines, locate, options)
    counts = corner_counts(lines, locate, options, is_truth, has_polygons=prefix == "poly_gt_")
    corners = [without_ctw1500_offsets(own.values(n)) for own, n in zip(lines, counts, strict=True)]
    given = [
        ",".join(line.fields[count:]) + text[len(text.rstrip()) :].rstrip("\n")
        for line, count, text in zip(lines, counts, group.texts, strict=True)
    ]
    lists = records.number_lists(Coded.each(corners), "a shape", "numbers", origins)
    parts = records.outlines([own for own in lists if own[1].shape[1] not in (4, 8)], origins)
    parts += [(rows, Boxes.by_width(own)) for rows, own in lists if own.shape[1] in (4, 8)]
    if must_prove:
        _check_is_text(BoxColumn.of_parts(parts), given, is_bare, locate, options)

    columns: Columns = {}
    if not is_labelled and _begin_with_scores(given, is_result, locate, options):
        columns["score"] = np.array([float(tail.partition(",")[0]) for tail in given])
        given = [tail.partition(",")[2] for tail in given]
    tails = [tail.strip() for tail in given]
    _check_transcriptions(tails, locate, options)
    if is_labelled or (any(tails) and not is_result and "score" not in columns):
        columns["label"] = Coded.repeated(LABEL, len(lines))
    texts = list(_texts(tails, locate, options))
    # After four corners, the official script takes white space as part of the text.
    for record, tail, count in zip(texts, given, counts, strict=True):
        if count == 8 and tail != record.get("text") == tail.strip():
            record[UNTRIMMED_KEY] = tail
    table = records.table_of(parts, columns | columns_of(texts), origins)
    return replace(table, images=Names.concatenate(group.images))


def _no_format_fits(place: str, cause: str, options: ReadOptions) -> ObbError:
    return ObbError(
        f"{place}: no format fits these rows, which are not scene text because {cause}. Name the "
        f"columns, as in {options.spell('columns', 'image,_,box,score,label')}, "
        f"with _ for one to skip. If they are scene text, pass {options.spell('format', 'icdar')}."
    )


def _check_bare_counts(lines: list[Line], locate: Locate, options: ReadOptions) -> None:
    """Numbers alone are scene text only as an even count, or as eight and a score."""
    for row, line in enumerate(lines):
        if line.numbers % 2 and not (line.numbers == 9 and 0 <= float(line.fields[8]) <= 1):
            cause = f"{line.numbers} numbers are neither whole corners, nor four and a score"
            raise _no_format_fits(locate(row), cause, options)
    if {line.numbers for line in lines} == {10}:  # Before it is asked whether they are pentagons.
        pentagons = Boxes(np.array([line.values(10) for line in lines]), POLY)
        _check_is_text(BoxColumn(pentagons), [""], True, locate, options)


def _check_is_text(
    shapes: BoxColumn, tails: list[str], is_bare: bool, locate: Locate, options: ReadOptions
) -> None:
    """Without a name or an option, the rows themselves must show that they are scene text."""
    if (is_bare or POLY in shapes.kinds()) and are_no_outlines(shapes):
        raise _no_format_fits(locate(0), "many of their outlines would cross themselves", options)
    ends = shapes.measure(lambda boxes: boxes.numbers[:, -2:])
    are_flags = (ends <= 2).all() or ((ends[:, 0] > 0) & (ends[:, 0] < 1)).all()
    if is_bare and are_flags and shapes.bounds().max() > 16:
        raise _no_format_fits(locate(0), "each outline would end at the image's edge", options)
    if all(re.fullmatch(r"[^,]*[^\d,.][^,]*,\s*[012]\s*", tail[:99]) for tail in tails):
        raise ObbError(
            f"{locate(0)}: this may be DOTA's class and difficulty, with commas. If so, pass "
            f"{options.spell('columns', 'box,label,difficult')}. If it is a transcription, pass "
            f"{options.spell('format', 'icdar')}."
        )


def _begin_with_scores(
    tails: list[str], is_result: bool, locate: Locate, options: ReadOptions
) -> bool:
    """A transcription may be a number too, so a score must have a decimal point."""
    told = options.told_fields
    firsts = [tail.partition(",")[0].strip() for tail in tails]
    if told.get("score") == "" or not any(firsts):
        return False
    are_numbers = list(map(is_number, firsts))
    fit = [
        own and (is_result or 0 <= float(t) <= 1)
        for own, t in zip(are_numbers, firsts, strict=True)
    ]
    pointed = sum(own and ("." in t or "e-" in t) for own, t in zip(fit, firsts, strict=True))
    if all(are_numbers) and ("score" in told or (all(fit) and pointed)):
        return True
    if "" in firsts and all(own or not t for own, t in zip(fit, firsts, strict=True)) and pointed:
        raise ObbError(f"{locate(firsts.index(''))}: this line has no score, but others do.")
    if "score" in told or 2 * pointed >= len(tails) or (is_result and all(are_numbers)):
        row = fit.index(False) if False in fit else 0
        raise ObbError(
            f"{locate(row)}: {quoted(firsts[row])} may be a score or the start of the text. If "
            f"every line has a score, pass {options.spell('fields', {'score': 'score'})}. If none "
            f"has, pass {options.spell('fields', {'score': ''})}."
        )
    return False


def _check_transcriptions(tails: list[str], locate: Locate, options: ReadOptions) -> None:
    """Refuse text that is more likely a column of its own, or the next line's corners."""
    for row, tail in enumerate(tails):
        if len(tail) > 12 and not tail.endswith('"') and _RUN_OF_NUMBERS.search(tail):
            raise ObbError(
                f"{locate(row)}: the text {quoted(tail)} holds a run of numbers. If a line break "
                "is missing, add it. If that is the text, put it in double quotes."
            )
    firsts = [tail.partition(",")[0] for tail in tails if "," in tail]
    if options.box or len(firsts) < max(len(tails), 1) or all(map(_TAILS[1].fullmatch, tails)):
        return
    if all(map(is_number, firsts)) and (len(firsts) > 2 or "." in firsts[0]):
        raise ObbError(
            f"{locate(0)}: every transcription begins with a number and a comma, as in "
            f"{quoted(tails[0])}. If that is an angle or a class, pass {options.spell('columns')}. "
            f"If it is text, pass {options.spell('box', 'quad')}."
        )


def _texts(tails: list[str], locate: Locate, options: ReadOptions) -> Iterator[Record]:
    """Yield the keys that each line's tail gives, in the one layout that they all have."""
    for layout in _TAILS:
        matches = list(map(layout.fullmatch, tails))
        if all(matches):
            break
        if 2 * matches.count(None) <= len(tails) and not options.box:
            row = matches.index(None)
            raise ObbError(
                f"{locate(row)}: {quoted(tails[row])} lacks what most lines have before their "
                f"text, as in {quoted(next(filter(None, matches))[0])}. Add that. If it is part "
                f"of their text, pass {options.spell('box', 'quad')}."
            )
    for found in filter(None, matches):
        fields, text = found.groupdict(), found["text"]
        if wrapped := re.fullmatch(r'"(.*)"', text):
            text = re.sub(r'\\(["\\])', r"\1", wrapped[1])
        script = {"script": fields["script"]} if "script" in fields else {}
        yield script | transcribed(text, fields.get("difficult") == "1")


def _outlines(detections: Detections) -> BoxColumn:
    def outlines(rows: Indices, boxes: Boxes) -> Boxes:
        corners = boxes.astype(np.float64).corners()
        if corners.shape[1] > 8:  # Ten numbers could be a quad and some text.
            return Boxes.by_width(padded(corners, max(12, corners.shape[1])))
        corners = padded(corners, 8)
        is_anticlockwise = signed_areas(corners)[:, None] < 0
        return Boxes.by_width(
            np.where(is_anticlockwise, corners[:, [0, 1, 6, 7, 4, 5, 2, 3]], corners)
        )

    return detections.geometry.map(outlines)


def _is_truth(detections: Detections) -> bool:
    return detections.scores is None and bool(
        detections.extra_columns
        or detections.difficulty is not None
        or set(detections.labels.used()) - {None}
    )


def split(detections: Detections) -> dict[str, Detections]:
    text_lines.require_names(detections, detections.images, "image", "ICDAR")
    names = text_lines.plain_names(detections, lambda name: without_icdar_prefix(bare_name(name)))
    if len(detections) and not _is_truth(detections):
        return text_lines.one_file_each(detections, names, "res_{}.txt")
    # The official script refuses ground truth without text.
    given = detections.extra_columns.get("text", [UNSET] * len(detections))
    texts = [
        DONT_CARE_TRANSCRIPTIONS
        if is_difficult
        else str(label or LABEL)
        if text in (UNSET, None, "")
        else text
        for text, label, is_difficult in zip(
            given, detections.labels, detections.difficult, strict=True
        )
    ]
    columns = {**detections.extra_columns, "text": np.fromiter(texts, object, len(texts))}
    return text_lines.one_file_each(replace(detections, extra_columns=columns), names, "gt_{}.txt")


def encode(detections: Detections) -> Iterator[bytes]:
    scripts = detections.extra_columns.get("script", [""])
    has_scripts = all(script in _SCRIPTS.split("|") for script in scripts)
    for part in batches(detections):
        lines = []
        for record in export.batch(part):
            numbers = [*(record.get("quad") or record["poly"]), record.get("score")]
            fields = [_positional(number) for number in numbers if number is not None]
            if (text := record.get("text")) not in (None, ""):
                fields += [record["script"]] if has_scripts else []
                written = _escaped(" ".join(str(text).splitlines()), "score" in record)
                untrimmed = record.get(UNTRIMMED_KEY)
                is_current = isinstance(untrimmed, str) and untrimmed.strip(" \t") == written
                fields.append(str(untrimmed) if is_current else written)
            lines.append(",".join(fields) + "\n")
        yield "".join(lines).encode()


def _positional(number: float) -> str:
    """The official script takes no exponent, and no point in a whole number."""
    return np.format_float_positional(number + 0.0, trim="-")


def _escaped(text: str, follows_a_score: bool) -> str:
    """In quotes, if it would otherwise read back as something else."""
    has_numbers = (follows_a_score or "," in text) and is_number(text.partition(",")[0].strip())
    has_numbers = has_numbers or bool(_RUN_OF_NUMBERS.search(text))
    is_special = re.fullmatch(r'".*"', text) or any(own.fullmatch(text) for own in _TAILS[:-1])
    if has_numbers or is_special or text != text.strip():
        return '"{}"'.format(re.sub(r'(["\\])', r"\\\1", text))
    return text


def warn_of_losses(detections: Detections) -> None:
    flags = ["difficult"] if detections.scores is None else []
    warn_of_lost_columns(
        detections, "ICDAR", ["image", "score", "text", UNTRIMMED_KEY, "script", *flags]
    )
    if set(detections.labels.used()) - {None, LABEL}:
        warn("ICDAR cannot hold 'label'; write JSON Lines to keep all.")


FORMAT = Format(
    recognises=recognises,
    read_together=read,
    encode=encode,
    shapes=_outlines,
    split=split,
    warn_of_losses=warn_of_losses,
)
