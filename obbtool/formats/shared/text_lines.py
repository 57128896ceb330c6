"""What the formats of plain lines share: fields with spaces between, and quads alone."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import msgspec
import numpy as np

from obbtool.arrays import Floats
from obbtool.backends.host import scan_lines
from obbtool.boxes.kinds import corners, kind_of
from obbtool.detections import Detections, Origins
from obbtool.errors import ObbError, counted, quoted
from obbtool.files.source import InputFile
from obbtool.names import Name, Names
from obbtool.ops.ordering import split_by_code

_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?|[-+]?(nan|inf|infinity)", re.I | re.ASCII)


def is_number(field: str) -> bool:
    return len(field) < 400 and bool(_NUMBER.fullmatch(field))


def index_or_name(label: str) -> str | int:
    """Text cannot mark a class index as a number, so plain digits are taken for one."""
    return int(label) if re.fullmatch(r"0|[1-9][0-9]{0,17}", label) else label


def unfinished_line(file: InputFile) -> list[str]:
    """The fields of the last line, if nothing at all follows them."""
    if not file.data or file.data[-1:].isspace():
        return []
    return file.data[-4096:].splitlines()[-1].decode(errors="replace").split()


def first_fields(file: InputFile) -> list[str]:
    """The fields of the first line that is not blank."""
    return file.head.splitlines()[0].decode(errors="replace").split() if file.head else []


@dataclass(frozen=True)
class Layout:
    """A line is one word and then the numbers, or the numbers and then some words."""

    pattern: str
    numbers: int
    word_first: bool
    headers: tuple[str, ...] = ()
    """How the lines begin that hold no box, in lower case."""

    def is_header(self, line: str) -> bool:
        return line.lower().startswith(self.headers)

    def read(self, file: InputFile) -> tuple[Floats, Names, Origins]:
        """The numbers, the text and the place of every line."""
        data = file.utf8()
        scan = scan_lines(data, self.numbers, self.word_first)
        for number, begin, end in scan.misfits:
            if not self.is_header(line := data[begin:end].decode()):
                remedy = ", or check whether the file is truncated" if end == len(data) else ""
                raise ObbError(
                    f"{file.name}, line {number}: {self._fault(line)}, but the line should be "
                    f"'{self.pattern}'. Correct it{remedy}."
                )
        texts = Names(scan.codes, tuple(text.decode() for text in scan.texts))
        return scan.numbers, texts, Origins.within(f"{file.name}, line", scan.lines)

    def _fault(self, line: str) -> str:
        fields, first = re.findall(r"[^ \t]+", line), int(self.word_first)
        for position, field in enumerate(fields[first : first + self.numbers], first + 1):
            if not is_number(field):
                return f"field {position} is {quoted(field)}, not a number"
        return f"there {'is' if len(fields) == 1 else 'are'} {counted(len(fields), 'field')}"


def quads(detections: Detections, format: str) -> Floats:
    """Each box as four corners."""
    result = np.empty((len(detections), 8))
    for rows, boxes in detections.geometry.by_kind():
        if kind_of(boxes.shape[1]) == "poly" and len(rows):
            raise ObbError(
                f"{detections.origins.locate(rows[0])}: this polygon has {boxes.shape[1] // 2} "
                f"corners, but {format} holds four. Use `convert --to-box quad`, or "
                "write JSON Lines."
            )
        result[rows] = corners(boxes)[:, :8]
    return result


def format_rows(numbers: Floats) -> list[str]:
    """Each row as text, in the fewest digits that read back to the same numbers."""
    return msgspec.json.encode(numbers.tolist()).decode()[2:-2].replace(",", " ").split("] [")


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


def plain_names(detections: Detections, change: Callable[[str], str]) -> Names:
    """The images as a format names its files. One that is a path is left for the sink to refuse."""

    def plain(name: Name) -> Name:
        return change(name) if isinstance(name, str) and set(name).isdisjoint("/\\") else name

    first: dict[Name, Name] = {}
    for name in detections.images.as_text().table:
        if (twin := first.setdefault(plain(name), name)) != name:
            raise ObbError(
                f"the images {quoted(twin)} and {quoted(name)} would be one file. Rename one."
            )
    return detections.images.renamed(plain)


def one_file_each(detections: Detections, names: Names, pattern: str) -> dict[str, Detections]:
    """The boxes under each name, by the file that the pattern makes of it."""
    files = names.renamed(lambda name: name if name is None else pattern.format(name))
    parts = split_by_code(files.codes, len(files.table))
    return {
        str(name): detections[rows]
        for name, rows in zip(files.table, parts, strict=True)
        if name is not None
    }
