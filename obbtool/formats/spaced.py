"""What DOTA's two formats share: lines of fields with spaces between, and quads alone."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from obbtool.boxes import Floats, corners, kind_of
from obbtool.detections import Detections
from obbtool.errors import ObbError, counted, quoted
from obbtool.formats.source import InputFile, Lines
from obbtool.names import Name, Names
from obbtool.ops.ordering import split_by_code

_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?|[-+]?(nan|inf|infinity)", re.I | re.ASCII)
BATCH = 8192


def is_number(field: str) -> bool:
    return len(field) < 400 and bool(_NUMBER.fullmatch(field))


def first_fields(file: InputFile) -> list[str]:
    """The fields of the first line that is not blank."""
    return file.head.splitlines()[0].decode(errors="replace").split() if file.head else []


def fault(lines: Lines, layout: str, numeric: range, fewest: int, most: float) -> ObbError:
    """The error for the first of the lines that does not fit the layout."""
    for row, line in enumerate(lines.text):
        fields, place = line.split(), lines.origins.locate(row)
        if not fewest <= len(fields) <= most:
            cut = "" if line.endswith("\n") else ", or check whether the file is truncated"
            return ObbError(
                f"{place}: the line has {counted(len(fields), 'field')}, but should be "
                f"'{layout}'. Correct it{cut}."
            )
        for position in numeric:
            if not is_number(fields[position]):
                return ObbError(
                    f"{place}: field {position + 1} is {quoted(fields[position])}, which is not a "
                    f"number. The line should be '{layout}'."
                )
    return ObbError(f"{lines.origins.locate(0)} or later: each line should be '{layout}'.")


def load(lines: Lines, dtype: Any, **options: Any) -> NDArray[Any]:
    """Parse all the lines at once; raises ValueError if any does not fit."""
    return np.loadtxt(lines.text, dtype, comments=None, **options)


def quads(detections: Detections, format: str) -> Floats:
    """Each box as four corners."""
    result = np.empty((len(detections), 8))
    for rows, boxes in detections.geometry.by_kind():
        if len(rows) and kind_of(boxes.shape[1]) == "poly":
            raise ObbError(
                f"{detections.origins.locate(rows[0])}: this polygon has {boxes.shape[1] // 2} "
                f"corners, but {format} holds four. Write JSON Lines instead."
            )
        result[rows] = corners(boxes) if len(rows) else 0
    return result


def spelled(numbers: Floats) -> list[str]:
    """Each row as text, in the fewest digits that read back to the same numbers."""
    return msgspec.json.encode(numbers.tolist()).decode()[2:-2].replace(",", " ").split("] [")


def batches(detections: Detections) -> Iterator[Detections]:
    return (detections[start : start + BATCH] for start in range(0, len(detections), BATCH))


def require_names(detections: Detections, names: Names, what: str, format: str) -> None:
    if None in names.used():
        raise ObbError(
            f"{detections.origins.locate(names.first_row(None))}: this box has no {what}, which "
            f"{format} needs. Give it one, or write JSON Lines."
        )


def refuse_names(detections: Detections, names: Names, unfit: Sequence[Name], why: str) -> None:
    if unfit:
        raise ObbError(
            f"{detections.origins.locate(names.first_row(unfit[0]))}: {quoted(unfit[0])} {why}. "
            "Rename it, or write JSON Lines."
        )


def one_file_each(detections: Detections, names: Names, pattern: str) -> dict[str, Detections]:
    """The boxes under each name, by the file that the pattern makes of it."""
    files = names.renamed(lambda name: name if name is None else pattern.format(name))
    parts = split_by_code(files.codes, len(files.table))
    return {
        str(name): detections[rows]
        for name, rows in zip(files.table, parts, strict=True)
        if name is not None
    }
