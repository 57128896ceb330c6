"""PaddleOCR's labels and results: each line has an image's path, a tab and a JSON list of regions.

PaddleOCR 3 saves its results as a JSON object for each image instead, with parallel lists.
"""

import re
from collections.abc import Iterator
from typing import Any

from msgspec import Struct

from obbtool.core.detections import Detections
from obbtool.core.errors import ObbError, quote
from obbtool.io.files.json import beyond, convert_value, decode_lines, document, first_object
from obbtool.io.files.source import InputFile, Lines
from obbtool.io.formats.base import Format
from obbtool.io.options import ReadOptions
from obbtool.io.tables.builder import TableBuilder
from obbtool.io.tables.keys import SCENE_TEXT_LABEL, transcription_fields

_SEPARATOR = re.compile(r'[\t ](?=\[\s*(\]|\{\s*"|\[\s*\[))')
"""The tab before the JSON list. An editor may have replaced it with spaces."""


class _Region(Struct):
    points: list[tuple[float, float]]
    transcription: str | None = None
    difficult: bool | None = None
    score: float | None = None


class _Result(Struct):
    """The full pipeline fills the `rec_` lists. The detector alone fills only the `dt_` lists."""

    input_path: str | None = None
    page_index: int | None = None
    rec_polys: list[list[tuple[float, float]]] | None = None
    rec_texts: list[str] = []
    rec_scores: list[float] = []
    dt_polys: list[list[tuple[float, float]]] = []
    dt_scores: list[float] = []


# Label files


def _recognises_labels(file: InputFile) -> bool:
    line = file.head[:1024].decode(errors="replace").partition("\n")[0]
    separator = _SEPARATOR.search(line)
    return separator is not None and set('[{",').isdisjoint(line[: separator.start()])


def _read_labels(file: InputFile, options: ReadOptions) -> Iterator[Detections]:
    builder = TableBuilder(file, "line", options)
    entries = [entry for lines in file.batches() for entry in _parse_lines(lines)]
    images = builder.declare_images((path, None, None, None) for _, path, _ in entries)
    for image, (line, _, items) in zip(images, entries, strict=True):
        for item in items:
            fields = item if isinstance(item, dict) else {"points": item}
            region = convert_value(fields, _Region, builder.place(line))
            text = region.transcription
            record = {"image": image, "label": SCENE_TEXT_LABEL, "score": region.score}
            record |= transcription_fields(text, bool(region.difficult) or text == "*")
            record |= builder.polygon(line, region.points)
            builder.add(line, record, beyond(fields, _Region))
    yield builder.table()


def _parse_lines(lines: Lines) -> Iterator[tuple[int, str, list[object]]]:
    """Each line's number, image path and list of regions."""
    paths, json_texts = [], []
    for row, line in enumerate(lines.text):
        if not (separator := _SEPARATOR.search(line)):
            raise ObbError(
                f"{lines.origins.locate(row)}: {quote(line.strip())} should be an image's path, "
                "a tab and a JSON list. Correct it."
            )
        paths.append(line[: separator.start()].strip())
        json_texts.append(line[separator.end() :])
    regions = decode_lines(lines._replace(text=json_texts))
    return zip(lines.origins.numbers.tolist(), paths, regions, strict=True)


# The results of PaddleOCR 3


def _recognises_results(file: InputFile) -> bool:
    first = _unwrap(first_object(file))
    return isinstance(first, dict) and not first.keys().isdisjoint(["rec_polys", "dt_polys"])


def _read_results(file: InputFile, options: ReadOptions) -> Iterator[Detections]:
    content, builder = document(file), TableBuilder(file, "result", options)
    items = list(map(_unwrap, content if isinstance(content, list) else [content]))
    results = convert_value(items, list[_Result], file.name)
    images = builder.declare_images((_image_path(r, file), None, None, None) for r in results)
    for number, (image, result) in enumerate(zip(images, results, strict=True), 1):
        if result.rec_polys is None:
            polygons, scores, texts = result.dt_polys, result.dt_scores, [""] * len(result.dt_polys)
            builder.check_same_length(dt_polys=polygons, dt_scores=scores)
        else:
            polygons, scores, texts = result.rec_polys, result.rec_scores, result.rec_texts
            builder.check_same_length(rec_polys=polygons, rec_scores=scores, rec_texts=texts)
        for points, score, text in zip(polygons, scores, texts, strict=True):
            record = {"image": image, "label": SCENE_TEXT_LABEL, "score": score}
            record |= {"text": text} if text else {}
            builder.add(number, record | builder.polygon(number, points))
    yield builder.table()


def _unwrap(value: Any) -> Any:
    """A result that was printed instead of saved is wrapped in an object with the key "res"."""
    return value["res"] if isinstance(value, dict) and value.keys() == {"res"} else value


def _image_path(result: _Result, file: InputFile) -> str | None:
    """The image that a result is for. Each page of a PDF is a separate image."""
    path = result.input_path or file.stem
    return path if result.page_index is None else f"{path}_{result.page_index}"


FORMAT = Format(recognises=_recognises_labels, read=_read_labels)
RESULTS = Format(recognises=_recognises_results, read=_read_results)
