"""Label Studio's JSON and JSON-MIN exports.

Lengths are percentages of the image's sides. A rectangle's x and y are its first corner, about
which it turns by clockwise degrees, in pixels.
"""

import math
import re
from collections.abc import Iterator
from typing import Any
from urllib.parse import unquote

from msgspec import Struct

from obbtool.boxes.kinds import KINDS
from obbtool.detections import Detections
from obbtool.errors import ObbError, counted, warn
from obbtool.files.json import beyond, document, first_object, typed
from obbtool.files.source import InputFile
from obbtool.formats.base import Format, ReadOptions
from obbtool.formats.shared.builder import TableBuilder
from obbtool.formats.shared.records import Record
from obbtool.image_names import bare_name

Region = dict[str, Any]


class _Result(Struct):
    value: dict[str, Any] = {}
    id: str | int | None = None
    type: str = ""
    original_width: float | None = None
    original_height: float | None = None
    score: float | None = None


class _Annotation(Struct):
    result: list[_Result] = []
    was_cancelled: bool = False
    ground_truth: bool = False
    score: float | None = None


class _Task(Struct):
    data: dict[str, Any]
    annotations: list[_Annotation] = []
    predictions: list[_Annotation | int] = []


class _Shape(Struct):
    original_width: float
    original_height: float
    x: float = 0
    y: float = 0
    width: float = 0
    height: float = 0
    rotation: float | None = None
    points: list[tuple[float, float]] | None = None
    rectanglelabels: list[str] = []
    polygonlabels: list[str] = []
    labels: list[str] = []
    text: list[str] | str = []
    score: float | None = None


def recognises(file: InputFile) -> bool:
    first = first_object(file)
    if not first.keys().isdisjoint(KINDS):
        return False
    is_task = isinstance(first.get("data"), dict) and first.keys() & {"annotations", "predictions"}
    return bool(is_task or first.keys() >= {"annotation_id", "annotator"} or _flat_regions(first))


def read(file: InputFile, options: ReadOptions) -> Iterator[Detections]:
    given, shapes = document(file), TableBuilder(file, "task")
    tasks = typed(given if isinstance(given, list) else [given], list[dict[str, Any]], file.name)
    if all("data" in task for task in tasks):
        pages = _pages(typed(tasks, list[_Task], file.name), file.name)
    else:
        pages = [(task, _flat_regions(task)) for task in tasks]
    images = shapes.images(
        _image(data, regions, shapes.place(number))
        for number, (data, regions) in enumerate(pages, 1)
    )
    for number, (image, (_, regions)) in enumerate(zip(images, pages, strict=True), 1):
        for region in regions:
            if not ("points" in region or {"x", "y", "width", "height"} <= region.keys()):
                shapes.skip(region.get("type") or "unknown")
                continue
            shape = typed(region, _Shape, shapes.place(number))
            labels = shape.rectanglelabels or shape.polygonlabels or shape.labels
            record = {"image": image, "label": next(iter(labels), None), "score": shape.score}
            text = shape.text if isinstance(shape.text, str) else " ".join(shape.text)
            record |= ({"text": text} if text else {}) | _box(shape, shapes, number)
            shapes.add(number, record, unread=beyond(region, _Shape))
    yield shapes.table()


def _pages(tasks: list[_Task], place: str) -> list[tuple[dict[str, Any], list[Region]]]:
    """Each task's data and regions. Predictions count only in a file without annotations."""
    versions = [[own for own in task.annotations if not own.was_cancelled] for task in tasks]
    is_predicted = not any(versions)
    if is_predicted:
        versions = [[p for p in task.predictions if isinstance(p, _Annotation)] for task in tasks]
    versions = [[own for own in all if own.ground_truth] or all for all in versions]
    if several := sum(len(own) > 1 for own in versions):
        warn(f"{place}: the last of several versions is read for {counted(several, 'task')}.")
    return [
        (task.data, _regions(own[-1], is_predicted) if own else [])
        for task, own in zip(tasks, versions, strict=True)
    ]


def _regions(annotation: _Annotation, is_predicted: bool) -> list[Region]:
    """A region's shape, label and text may be separate results with one id."""
    regions: dict[object, Region] = {}
    for result in annotation.result:
        if result.original_width or result.value.keys() & {"x", "points"}:
            regions.setdefault(result.id or object(), {"type": result.type}).update(
                result.value,
                original_width=result.original_width,
                original_height=result.original_height,
            )
        if is_predicted and regions:
            region = regions.get(result.id) or next(reversed(regions.values()))
            scores = (result.score, region.get("score"), annotation.score)
            region["score"] = next((own for own in scores if own is not None), None)
    return list(regions.values())


def _flat_regions(task: dict[str, Any]) -> list[Region]:
    """JSON-MIN has a list for each control, in which a region comes again with its label."""
    regions: dict[str, Region] = {}
    for key, values in task.items():
        own = [v for v in values if isinstance(v, dict)] if isinstance(values, list) else []
        for number, region in enumerate(v for v in own if "original_width" in v):
            shape = repr([region.get(name) for name in ("x", "y", "width", "height", "points")])
            is_twin = regions.get(shape, {}).get("type") == key
            regions.setdefault(f"{shape}{number}" if is_twin else shape, {"type": key}).update(
                region
            )
    return list(regions.values())


def _image(data: dict[str, Any], regions: list[Region], place: str) -> tuple[str, Any, Any, str]:
    """Its path, its size, and the name that it had before uploading gave it a prefix."""
    texts = [own for own in (data.get("image"), *data.values()) if isinstance(own, str)]
    paths = [unquote(text.partition("?d=")[2] or text.partition("?")[0]) for text in texts]
    if not paths:
        raise ObbError(f"{place}: this task names no image. Export a project of images.")
    path = next((own for own in paths if bare_name(own) != own.rpartition("/")[2]), paths[0])
    sized = next(iter(regions), {})
    alias = re.sub(r"^[0-9a-f]{8}-", "", bare_name(path))
    return path, sized.get("original_width"), sized.get("original_height"), alias


def _box(shape: _Shape, shapes: TableBuilder, number: int) -> Record:
    across, down = shape.original_width, shape.original_height
    if shape.points is not None:
        return shapes.outline(number, [(x * across / 100, y * down / 100) for x, y in shape.points])
    x, width = (own * across / 100 for own in (shape.x, shape.width))
    y, height = (own * down / 100 for own in (shape.y, shape.height))
    if not shape.rotation:
        return {"hbox": [x, y, x + width, y + height]}
    angle = math.radians(shape.rotation)
    centre = complex(x, y) + complex(width, height) / 2 * complex(math.cos(angle), math.sin(angle))
    return {"rbox": [centre.real, centre.imag, width, height, angle]}


FORMAT = Format(recognises=recognises, read=read, fixes_angles=True)
