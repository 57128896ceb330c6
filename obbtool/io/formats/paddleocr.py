"""PaddleOCR's labels and results: on each line an image's path, a tab, and a JSON list.

PaddleOCR 3 saves a JSON object for each image instead, with its results in parallel lists.
"""

import re
from collections.abc import Iterator
from typing import Any

from msgspec import Struct

from obbtool.core.detections import Detections
from obbtool.core.errors import ObbError, quoted
from obbtool.io.files.json import beyond, decode_lines, document, first_object, typed
from obbtool.io.files.source import InputFile, Lines
from obbtool.io.formats.base import Format
from obbtool.io.options import ReadOptions
from obbtool.io.tables.builder import TableBuilder
from obbtool.io.tables.keys import LABEL, transcribed

_SEPARATOR = re.compile(r'[\t ](?=\[\s*(\]|\{\s*"|\[\s*\[))')
"""An editor may have turned the tab into spaces."""


class _Region(Struct):
    points: list[tuple[float, float]]
    transcription: str | None = None
    difficult: bool | None = None
    score: float | None = None


class _Result(Struct):
    """From the whole pipeline, with `rec_` lists, or from the detector alone."""

    input_path: str | None = None
    page_index: int | None = None
    rec_polys: list[list[tuple[float, float]]] | None = None
    rec_texts: list[str] = []
    rec_scores: list[float] = []
    dt_polys: list[list[tuple[float, float]]] = []
    dt_scores: list[float] = []


def recognises(file: InputFile) -> bool:
    line = file.head[:1024].decode(errors="replace").partition("\n")[0]
    found = _SEPARATOR.search(line)
    return found is not None and set('[{",').isdisjoint(line[: found.start()])


def read(file: InputFile, options: ReadOptions) -> Iterator[Detections]:
    shapes = TableBuilder(file, "line", options)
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


def _unwrapped(value: Any) -> Any:
    """A result that is printed, and not saved, lies under the key "res"."""
    return value["res"] if isinstance(value, dict) and value.keys() == {"res"} else value


def _is_a_result(file: InputFile) -> bool:
    first = _unwrapped(first_object(file))
    return isinstance(first, dict) and not first.keys().isdisjoint(["rec_polys", "dt_polys"])


def _read_results(file: InputFile, options: ReadOptions) -> Iterator[Detections]:
    given, shapes = document(file), TableBuilder(file, "result", options)
    values = list(map(_unwrapped, given if isinstance(given, list) else [given]))
    results = typed(values, list[_Result], file.name)
    images = shapes.images((_image_of(result, file), None, None, None) for result in results)
    for number, (image, result) in enumerate(zip(images, results, strict=True), 1):
        if (polygons := result.rec_polys) is None:
            polygons, scores, texts = result.dt_polys, result.dt_scores, [""] * len(result.dt_polys)
            shapes.check_parallel(dt_polys=polygons, dt_scores=scores)
        else:
            scores, texts = result.rec_scores, result.rec_texts
            shapes.check_parallel(rec_polys=polygons, rec_scores=scores, rec_texts=texts)
        for points, score, text in zip(polygons, scores, texts, strict=True):
            record = {"image": image, "label": LABEL, "score": score}
            record |= {"text": text} if text else {}
            shapes.add(number, record | shapes.outline(number, points))
    yield shapes.table()


def _image_of(result: _Result, file: InputFile) -> str | None:
    """Each page of a PDF is an image."""
    path = result.input_path or file.stem
    return path if result.page_index is None else f"{path}_{result.page_index}"


FORMAT = Format(recognises=recognises, read=read)
RESULTS = Format(recognises=_is_a_result, read=_read_results)
