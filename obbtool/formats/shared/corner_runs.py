"""Where the corners end, in lines of numbers and text with commas between.

Text may hold numbers and commas, and a shape may have any number of corners, so one line cannot
tell. The whole file decides, and where it leaves a doubt, the other files of its folder.
"""

import math
import re
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

from obbtool.errors import ObbError, quoted, warn
from obbtool.files.numbers import is_number
from obbtool.files.source import InputFile
from obbtool.formats.base import ReadOptions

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


def split_corners(
    file: InputFile, options: ReadOptions, is_truth: bool
) -> tuple[list[int], list[list[float]], list[str]]:
    """Each line's number in the file, its coordinates, and the untrimmed text that follows."""
    numbers: list[int] = []
    paddings: list[str] = []
    lines: list[Line] = []
    for batch in file.batches():
        numbers += batch.origins.numbers.tolist()
        lines += map(Line.of, batch.text)
        paddings += (text[len(text.rstrip()) :].rstrip("\n") for text in batch.text)
    runs = _runs(lines, is_truth)
    if options.box == "hbox" or (runs and 2 * sum(run in (4, 5) for run in runs) > len(runs)):
        most = math.inf if options.box else 7
        wanted, counts = "four", [4 if 4 <= run <= most else 0 for run in runs]
    elif set(runs) <= {8, 9} or not _has_polygons(lines, runs, file, options):
        wanted, counts = "eight", [8 if run >= 8 else 0 for run in runs]
        if not options.box and (row := next((n for n, run in enumerate(runs) if run > 9), -1)) >= 0:
            warn(
                f"{file.name}, line {numbers[row]}: the numbers after the first eight are not read "
                f"as corners. If they are, pass {options.spell('box', 'poly')}; if not, "
                f"{options.spell('box', 'quad')}."
            )
    else:
        wanted, counts = "an even six or more", _polygon_counts(lines, runs)
        if is_truth and (row := next(_rows_with_a_stray_number(lines), -1)) >= 0:
            warn(
                f"{file.name}, line {numbers[row]}: the count of numbers is odd, so the last is "
                "read as text. If a coordinate is missing, add it; if not, put the text in quotes."
            )
    if 0 in counts:
        text = ",".join(lines[counts.index(0)].fields)
        raise ObbError(
            f"{file.name}, line {numbers[counts.index(0)]}: {quoted(text)} should be {wanted} "
            "numbers and any text, with commas between. Correct it."
        )
    corners = [line.values(count) for line, count in zip(lines, counts, strict=True)]
    tails = [
        ",".join(line.fields[count:]) + padding
        for line, count, padding in zip(lines, counts, paddings, strict=True)
    ]
    if corners and all(map(_is_ctw1500, corners)):
        corners = [[own + box[n % 2] for n, own in enumerate(box[4:])] for box in corners]
    return numbers, corners, tails


def _runs(lines: list[Line], is_truth: bool) -> list[int]:
    """How many numbers begin each line. In a file with text, the last field is text."""
    has_text = any(line.ends_in_text or (is_truth and line.numbers % 2) for line in lines)
    return [
        line.numbers - (has_text and not line.ends_in_text and line.numbers not in (4, 8))
        for line in lines
    ]


def _has_polygons(
    lines: list[Line], runs: list[int], file: InputFile, options: ReadOptions
) -> bool:
    if options.box:
        return options.box == "poly"
    is_named = (file.stem or "").startswith("poly_gt_")
    return is_named or _show_polygons(lines, runs) or options.peers.any(_text_shows_polygons)


def _text_shows_polygons(text: list[str]) -> bool:
    lines = list(map(Line.of, text))
    return _show_polygons(lines, _runs(lines, is_truth=False))


def _show_polygons(lines: list[Line], runs: list[int]) -> bool:
    """Whether some line is no quad with a score or some text."""
    if not any(line.ends_in_text for line in lines) and set(runs) in ({8, 10}, {9, 11}):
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


def _polygon_counts(lines: list[Line], runs: list[int]) -> list[int]:
    """0 for a line that lacks a number, or that was joined to the next."""
    is_bare = not any(line.ends_in_text for line in lines)
    is_even = 2 * sum(run % 2 for run in runs) <= len(runs)
    return [
        0 if run < 6 or (run % 2 and is_even and (is_bare or run == 7)) else run - run % 2
        for run in runs
    ]


def _rows_with_a_stray_number(lines: list[Line]) -> Iterator[int]:
    for row, line in enumerate(lines):
        if line.numbers % 2 and line.ends_in_text and not is_number(line.fields[line.numbers]):
            yield row


def _is_ctw1500(numbers: list[float]) -> bool:
    """Its first release gives a bounding box, and then 14 corners as offsets from that."""
    if len(numbers) != 32:
        return False
    left, top, right, bottom, *offsets = numbers
    xs, ys = offsets[0::2], offsets[1::2]
    gaps = min(xs), min(ys), max(xs) - (right - left), max(ys) - (bottom - top)
    return max(map(abs, gaps)) <= 2
