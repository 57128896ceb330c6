"""Where the corners end, in lines of numbers and text with commas between.

Text may hold numbers and commas, and a shape may have any number of corners, so one line cannot
tell. All the lines of an input must show it, or the command stops.
"""

import math
import re
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from obbtool.core.errors import Locate, ObbError, quoted
from obbtool.io.files.numbers import is_number
from obbtool.io.formats.base import ReadOptions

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
