"""Read and write text formats that have one box on each line, with spaces between the fields."""

import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import NamedTuple

import msgspec
import numpy as np

from obbtool.backends.scanners import scan_lines
from obbtool.core.arrays import Floats, Indices
from obbtool.core.box_column import BoxColumn
from obbtool.core.boxes import QUAD, Boxes
from obbtool.core.detections import Detections
from obbtool.core.errors import ObbError, cli_or_python, option, plural, quote
from obbtool.core.names import Name, Names, Origins
from obbtool.core.values import FrozenStruct
from obbtool.io.files.columns import is_number
from obbtool.io.files.source import InputFile, with_unix_line_ends
from obbtool.io.tables.records import NumberLists
from obbtool.ops.ordering import split_by_code

# Recognising


def first_fields(file: InputFile) -> list[str]:
    """The fields of the first line that is not blank."""
    return file.head.splitlines()[0].decode(errors="replace").split() if file.head else []


def first_lines(file: InputFile) -> list[list[str]]:
    """The fields of the first few lines, to recognise a file even if its first line is faulty."""
    return [line.split() for line in file.head[:2048].decode(errors="replace").splitlines()[:10]]


# Reading


class ScannedLines(NamedTuple):
    """The lines of several files, where each file is one image."""

    numbers: Floats
    texts: Names
    """The word before each line's numbers, or the words after them."""
    images: Names
    origins: Origins
    other_lines: list[tuple[int, int, str]]
    """The file index, line number and text of each line that does not fit the layout."""

    @property
    def file_indices(self) -> Indices:
        """Which of the files each line is in."""
        return self.origins.places.codes


def join_files(
    texts: Sequence[bytes], names: Sequence[str]
) -> tuple[bytes, Callable[[Indices], Origins]]:
    """Join the texts of files, because one scan is much faster than a table for each file.

    Also returns a function from ascending line numbers in that text to their places in the files.
    The code of a place is the index of its file.
    """
    texts = list(map(with_unix_line_ends, texts))
    joined = b"\n".join(texts)
    line_breaks = np.flatnonzero(np.frombuffer(joined, np.uint8) == ord("\n"))
    lines_before = line_breaks.searchsorted(np.cumsum([0, *(len(text) + 1 for text in texts[:-1])]))
    places = tuple(f"{name}, line" for name in names)

    def locate(lines: Indices) -> Origins:
        counts = np.diff(lines.searchsorted(lines_before, "right"), append=len(lines))
        file_indices = np.repeat(np.arange(len(texts)), counts)
        return Origins(Names(file_indices, places), lines - lines_before[file_indices])

    return joined, locate


class LineLayout(FrozenStruct, frozen=True):
    """A line is one word followed by numbers, or numbers followed by some words."""

    pattern: str
    """The names of the fields, for error messages."""
    number_count: int
    word_first: bool

    def read(self, file: InputFile) -> tuple[Floats, Names, Origins]:
        """The numbers, the text and the place of each line. Every line must fit the layout."""
        data = file.utf8()
        scan = scan_lines(data, self.number_count, self.word_first)
        for number, begin, end in scan.unparsed:
            line = data[begin:end].decode()
            raise self.line_error(file, int(number), line, no_line_fits=not len(scan.lines))
        texts = Names(scan.codes, tuple(map(bytes.decode, scan.texts)))
        return scan.numbers, texts, Origins.from_numbers(f"{file.name}, line", scan.lines)

    def scan_files(self, files: Sequence[InputFile]) -> ScannedLines:
        """Scan the files as one text."""
        joined, locate = join_files([file.utf8() for file in files], [file.name for file in files])
        scan = scan_lines(joined, self.number_count, self.word_first)
        origins, others = locate(scan.lines), locate(scan.unparsed[:, 0])
        other_texts = (joined[begin:end].decode() for _, begin, end in scan.unparsed.tolist())
        return ScannedLines(
            scan.numbers,
            Names(scan.codes, tuple(map(bytes.decode, scan.texts))),
            Names.from_values([file.image for file in files])[origins.places.codes],
            origins,
            list(
                zip(others.places.codes.tolist(), others.numbers.tolist(), other_texts, strict=True)
            ),
        )

    def line_error(
        self, file: InputFile, number: int, line: str, no_line_fits: bool = False
    ) -> ObbError:
        """The error for a line that does not fit the layout."""
        fields, first = re.findall(r"[^ \t]+", line), int(self.word_first)
        cause = f"there {'is' if len(fields) == 1 else 'are'} {plural(len(fields), 'field')}"
        for position, field in enumerate(fields[first : first + self.number_count], first + 1):
            if not is_number(field):
                cause = f"field {position} is {quote(field)}, not a number"
                break
        remedy = "Correct it"
        if no_line_fits:
            remedy += f", or name the columns with {option('columns')}"
        elif file.data.endswith(line.encode()):
            remedy += ", or check whether the file is truncated"
        return ObbError(
            f"{file.name}, line {number}: {cause}, but the line should be '{self.pattern}'. "
            f"{remedy}."
        )


def scan_varying_widths(
    files: Sequence[InputFile], pattern: str
) -> tuple[NumberLists, ScannedLines]:
    """Scan lines of one word and four or more numbers, where the count of numbers may vary.

    Returns the numbers grouped by their count, and the word, image and place of every line.
    """
    first = next(filter(None, map(first_fields, files)), ())
    lines = LineLayout(pattern, max(len(first) - 1, 4), word_first=True).scan_files(files)
    parts = [(np.arange(len(lines.numbers)), lines.numbers)]
    if not lines.other_lines:
        return parts if len(lines.numbers) else [], lines

    # Polygons have hundreds of widths, so each further scan gets only the lines of its width.
    by_width = defaultdict(list)
    for other_line in lines.other_lines:
        by_width[max(len(other_line[2].split()) - 1, 4)].append(other_line)
    words, file_indices, line_numbers = [lines.texts], [lines.file_indices], [lines.origins.numbers]
    for width, group in by_width.items():
        indices, numbers, texts = zip(*group, strict=True)
        scan = scan_lines("\n".join(texts).encode(), width, True)
        for position, _, _ in scan.unparsed:
            index, number, text = group[position - 1]
            raise LineLayout(pattern, width, word_first=True).line_error(files[index], number, text)
        parts.append((sum(map(len, line_numbers)) + np.arange(len(group)), scan.numbers))
        words.append(Names(scan.codes, tuple(map(bytes.decode, scan.texts))))
        file_indices.append(np.array(indices))
        line_numbers.append(np.array(numbers))

    all_files, all_numbers = np.concatenate(file_indices), np.concatenate(line_numbers)
    order = np.lexsort((all_numbers, all_files))
    lines = lines._replace(
        texts=Names.concatenate(words)[order],
        images=Names.from_values([file.image for file in files])[all_files[order]],
        origins=Origins(Names(all_files[order], lines.origins.places.table), all_numbers[order]),
    )
    new_rows = np.argsort(order)
    return [(new_rows[rows], values) for rows, values in parts if len(rows)], lines


# Writing


def as_quads(detections: Detections, format: str) -> BoxColumn:
    """Each box as four corners in float64, for a format that holds nothing else."""

    def convert(rows: Indices, boxes: Boxes) -> Boxes:
        if boxes.width > 8 and len(rows):
            remedy = cli_or_python(
                command_line="convert --to-box quad", python='obbtool.convert(..., "quad")'
            )
            raise ObbError(
                f"{detections.origins.locate(rows[0])}: this polygon has {boxes.width // 2} "
                f"corners, but {format} holds only four corners. Use `{remedy}`, or write JSON "
                "Lines."
            )
        return boxes.astype(np.float64).convert(QUAD)

    return detections.geometry.map(convert)


def format_rows(numbers: Floats) -> list[str]:
    """Each row as text, with the fewest digits that read back as the same numbers."""
    return msgspec.json.encode(numbers.tolist()).decode()[2:-2].replace(",", " ").split("] [")


def require_names(detections: Detections, names: Names, role: str, format: str) -> None:
    """Check that every box has a name in `names`. `role` is "image" or "label"."""
    if None in names.used():
        raise ObbError(
            f"{detections.origins.locate(names.first_row(None))}: this box has no {role}, but "
            f"{format} needs one for every box. Add the {role}, or write JSON Lines."
        )


def refuse_names(detections: Detections, names: Names, invalid: Sequence[Name], why: str) -> None:
    """Raise an error for the first of the `invalid` names, if there is one."""
    if invalid:
        place = detections.origins.locate(names.first_row(invalid[0]))
        raise ObbError(f"{place}: {quote(invalid[0])} {why}. Rename it, or write JSON Lines.")


def file_stems(detections: Detections, to_stem: Callable[[str], str]) -> Names:
    """The stem of the file for each box's image. Two images may not get the same stem.

    A name with a folder in it is left unchanged, so that the writer refuses it.
    """

    def stem_of(name: Name) -> Name:
        return to_stem(name) if isinstance(name, str) and set(name).isdisjoint("/\\") else name

    image_by_stem: dict[Name, Name] = {}
    for name in detections.images.as_text().table:
        if (earlier := image_by_stem.setdefault(stem_of(name), name)) != name:
            raise ObbError(
                f"the images {quote(earlier)} and {quote(name)} would be written to one file. "
                "Rename one of them."
            )
    return detections.images.rename(stem_of)


def split_by_name(detections: Detections, names: Names, pattern: str) -> dict[str, Detections]:
    """The boxes of each name, under the file name that `pattern`, such as "{}.txt", gives it."""
    files = names.rename(lambda name: name if name is None else pattern.format(name))
    groups = split_by_code(files.codes, len(files.table))
    return {
        str(name): detections[rows]
        for name, rows in zip(files.table, groups, strict=True)
        if name is not None
    }
