"""PaddleOCR's labels and results: on each line an image's path, a tab, and a JSON list."""

import re
from collections.abc import Iterator

from msgspec import Struct

from obbtool.detections import Detections
from obbtool.errors import ObbError, quoted
from obbtool.files.json import beyond, typed
from obbtool.files.json_lines import decode_lines
from obbtool.files.source import InputFile, Lines
from obbtool.formats.base import Format, ReadOptions
from obbtool.formats.shared.builder import TableBuilder
from obbtool.formats.shared.transcriptions import LABEL, transcribed

_SEPARATOR = re.compile(r'[\t ](?=\[\s*(\]|\{\s*"|\[\s*\[))')
"""An editor may have turned the tab into spaces."""


class _Region(Struct):
    points: list[tuple[float, float]]
    transcription: str | None = None
    difficult: bool | None = None
    score: float | None = None


def recognises(file: InputFile) -> bool:
    line = file.head[:1024].decode(errors="replace").partition("\n")[0]
    found = _SEPARATOR.search(line)
    return found is not None and set('[{",').isdisjoint(line[: found.start()])


def read(file: InputFile, options: ReadOptions) -> Iterator[Detections]:
    shapes = TableBuilder(file, "line")
    pages = [page for lines in file.batches() for page in _pages(lines)]
    images = shapes.images((path, None, None, None) for _, path, _ in pages)
    for image, (line, _, regions) in zip(images, pages, strict=True):
        for given in regions:
            fields = given if isinstance(given, dict) else {"points": given}
            region = typed(fields, _Region, shapes.place(line))
            text = region.transcription
            record = {"image": image, "label": LABEL, "score": region.score}
            record |= transcribed(text, bool(region.difficult) or text == "*")
            shapes.add(line, record | shapes.outline(line, region.points), beyond(fields, _Region))
    yield shapes.table()


def _pages(lines: Lines) -> Iterator[tuple[int, str, list[object]]]:
    paths, lists = [], []
    for row, line in enumerate(lines.text):
        if not (found := _SEPARATOR.search(line)):
            raise ObbError(
                f"{lines.origins.locate(row)}: {quoted(line.strip())} should be an image's path, "
                "a tab and a JSON list. Correct it."
            )
        paths.append(line[: found.start()].strip())
        lists.append(line[found.end() :])
    values = decode_lines(lines._replace(text=lists))
    return zip(lines.origins.numbers.tolist(), paths, values, strict=True)


FORMAT = Format(recognises=recognises, read=read)
