"""Helpers for the line-based text formats, whose fields have spaces between them."""

import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import NamedTuple

import msgspec
import numpy as np

from obbtool.backends.host import scan_lines
from obbtool.core.arrays import Floats, Indices
from obbtool.core.box_column import BoxColumn
from obbtool.core.boxes import QUAD, Boxes
from obbtool.core.detections import Detections
from obbtool.core.errors import ObbError, counted, option, quoted, worded
from obbtool.core.names import Name, Names, Origins
from obbtool.core.values import Value
from obbtool.io.files.columns import is_number
from obbtool.io.files.source import InputFile
from obbtool.io.tables.records import NumberLists
from obbtool.ops.ordering import split_by_code


def unfinished_line(file: InputFile) -> list[str]:
    """The fields of the last line, if the file ends without a line break or a space."""
    if not file.data or file.data[-1:].isspace():
        return []
    return file.data[-4096:].splitlines()[-1].decode(errors="replace").split()


def first_lines(file: InputFile) -> list[list[str]]:
    """The fields of the first few lines. Any may show the format, since the first may be faulty."""
    return [line.split() for line in file.head[:2048].decode(errors="replace").splitlines()[:10]]


def first_fields(file: InputFile) -> list[str]:
    """The fields of the first line that is not blank."""
    return file.head.splitlines()[0].decode(errors="replace").split() if file.head else []


class Layout(Value, frozen=True):
    """A line is one word and then the numbers, or the numbers and then some words."""

    pattern: str
    numbers: int
    word_first: bool
    headers: tuple[str, ...] = ()
    """The prefixes of header lines, in lower case."""

    def is_header(self, line: str) -> bool:
        return line.lower().startswith(self.headers)

    def read(self, file: InputFile) -> tuple[Floats, Names, Origins]:
        """The numbers, the text and the place of every line."""
        data = file.utf8()
        scan = scan_lines(data, self.numbers, self.word_first)
        for number, begin, end in scan.misfits:
            if not self.is_header(line := data[begin:end].decode()):
                raise self.misfit(file, int(number), line, is_alone=not len(scan.lines))
        texts = Names(scan.codes, tuple(map(bytes.decode, scan.texts)))
        return scan.numbers, texts, Origins.within(f"{file.name}, line", scan.lines)

    def misfit(self, file: InputFile, number: int, line: str, is_alone: bool) -> ObbError:
        """The error for a line in another layout. `is_alone` says that no line has this one."""
        is_last = file.data.endswith(line.encode())
        remedy = ", or check whether the file is truncated" if is_last else ""
        if is_alone:
            remedy = f", or describe it with {option('columns')}"
        return ObbError(f"{file.name}, line {number}: {self.fault(line)}. Correct it{remedy}.")

    def fault(self, line: str) -> str:
        fields, first = re.findall(r"[^ \t]+", line), int(self.word_first)
        cause = f"there {'is' if len(fields) == 1 else 'are'} {counted(len(fields), 'field')}"
        for position, field in enumerate(fields[first : first + self.numbers], first + 1):
            if not is_number(field):
                cause = f"field {position} is {quoted(field)}, not a number"
                break
        return f"{cause}, but the line should be '{self.pattern}'"


class Several(NamedTuple):
    """The lines of several files, each of which is an image."""

    numbers: Floats
    texts: Names
    images: Names
    origins: Origins
    misfits: list[tuple[int, int, str]]
    """The file, number and text of each line that has another layout."""

    @property
    def files(self) -> Indices:
        """Which of the files each line is in."""
        return self.origins.places.codes


def scan_several(files: Sequence[InputFile], count: int, word_first: bool) -> Several:
    """Scan the files as one text, since a table for each would cost more than its lines."""
    texts = [file.utf8() for file in files]
    texts = [
        own.replace(b"\r\n", b"\n").replace(b"\r", b"\n") if b"\r" in own else own for own in texts
    ]
    scan = scan_lines(text := b"\n".join(texts), count, word_first)
    breaks = np.flatnonzero(np.frombuffer(text, np.uint8) == ord("\n"))
    starts = breaks.searchsorted(np.cumsum([0, *(len(own) + 1 for own in texts[:-1])]))
    counts = np.diff(scan.lines.searchsorted(starts, "right"), append=len(scan.lines))
    owners = np.repeat(np.arange(len(files)), counts)
    strays = starts.searchsorted(scan.misfits[:, 0]) - 1
    return Several(
        scan.numbers,
        Names(scan.codes, tuple(map(bytes.decode, scan.texts))),
        Names.of([file.image for file in files])[owners],
        Origins(
            Names(owners, tuple(f"{file.name}, line" for file in files)),
            scan.lines - starts[owners],
        ),
        [
            (owner, number - int(starts[owner]), text[begin:end].decode())
            for owner, (number, begin, end) in zip(
                strays.tolist(), scan.misfits.tolist(), strict=True
            )
        ],
    )


def scan_ragged(files: Sequence[InputFile], pattern: str) -> tuple[NumberLists, Several]:
    """For lines of a word and four or more numbers: the numbers by width, and all the lines."""
    first = next(filter(None, map(first_fields, files)), ())
    found = scan_several(files, max(len(first) - 1, 4), word_first=True)
    parts = [(np.arange(len(found.numbers)), found.numbers)]
    if not found.misfits:
        return parts if len(found.numbers) else [], found
    # Each other width is scanned from its own lines alone, since polygons have hundreds of widths.
    by_width = defaultdict(list)
    for misfit in found.misfits:
        by_width[max(len(misfit[2].split()) - 1, 4)].append(misfit)
    words, owners, lines = [found.texts], [found.files], [found.origins.numbers]
    for width, own in by_width.items():
        scan = scan_lines("\n".join(text for *_, text in own).encode(), width, True)
        for place, _, _ in scan.misfits:
            file, number, text = own[place - 1]
            raise Layout(pattern, width, word_first=True).misfit(files[file], number, text, False)
        parts.append((sum(map(len, lines)) + np.arange(len(own)), scan.numbers))
        words.append(Names(scan.codes, tuple(map(bytes.decode, scan.texts))))
        owners.append(np.array([file for file, *_ in own]))
        lines.append(np.array([number for _, number, _ in own]))
    order = np.lexsort((numbers := np.concatenate(lines), places := np.concatenate(owners)))
    rows, places = np.argsort(order), places[order]
    whole = found._replace(
        texts=Names.concatenate(words)[order],
        images=Names.of([file.image for file in files])[places],
        origins=Origins(Names(places, found.origins.places.table), numbers[order]),
    )
    return [(rows[own], values) for own, values in parts if len(own)], whole


def quads(detections: Detections, format: str) -> BoxColumn:
    """Each box as four corners, in float64."""

    def as_quads(rows: Indices, boxes: Boxes) -> Boxes:
        if boxes.width > 8 and len(rows):
            remedy = worded(
                command_line="convert --to-box quad", python='obbtool.convert(..., "quad")'
            )
            raise ObbError(
                f"{detections.origins.locate(rows[0])}: this polygon has {boxes.width // 2} "
                f"corners, but {format} holds four. Use `{remedy}`, or write JSON Lines."
            )
        return boxes.astype(np.float64).converted(QUAD)

    return detections.geometry.map(as_quads)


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
    """Apply `change` to image names to get file names. Paths are left for the writer to refuse."""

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
    """Split the boxes by name, keyed by the file name that `pattern` gives."""
    files = names.renamed(lambda name: name if name is None else pattern.format(name))
    parts = split_by_code(files.codes, len(files.table))
    return {
        str(name): detections[rows]
        for name, rows in zip(files.table, parts, strict=True)
        if name is not None
    }
