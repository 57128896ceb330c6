"""Label Studio's JSON and JSON-MIN exports.

Lengths are percentages of the image's sides. A rectangle's x and y are its first corner, about
which it turns by clockwise degrees, in pixels.
"""

import math
import re
from collections.abc import Iterable, Iterator
from typing import Any
from urllib.parse import unquote

from msgspec import Struct

from obbtool.core.boxes import KINDS
from obbtool.core.detections import Detections
from obbtool.core.errors import ObbError, counted, listed, warn
from obbtool.core.images import bare_name, is_a_picture
from obbtool.io.files.json import beyond, document, first_object, typed
from obbtool.io.files.source import InputFile
from obbtool.io.formats.base import Format
from obbtool.io.options import ReadOptions
from obbtool.io.tables.builder import TableBuilder
from obbtool.io.tables.records import Record

Region = dict[str, Any]
_TRANSCRIPTIONS = ("transcription", "text")
"""JSON-MIN lists the texts under their control's name, in the order of the regions."""
_UNPAIRED = object()


class _Result(Struct):
    value: dict[str, Any] = {}
    id: str | int | None = None
    type: str = ""
    to_name: str | None = None
    item_index: int | None = None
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
    given, shapes = document(file), TableBuilder(file, "task", options)
    tasks = typed(given if isinstance(given, list) else [given], list[dict[str, Any]], file.name)
    if all("data" in task for task in tasks):
        pages = _pages(typed(tasks, list[_Task], file.name), file.name)
    else:
        pages = [(task, _flat_regions(task)) for task in tasks]
    every = [region for _, regions in pages for region in regions]
    if any(region.get("text") is _UNPAIRED for region in every):
        warn(
            f"{file.name}: left out the transcriptions, which do not pair with the regions, one "
            "each. To keep them, export the project as JSON, and not as JSON-MIN."
        )
        for region in every:
            region.pop("text", None)
    tags = {str(region.get("to_name")) for region in every}
    found: list[tuple[int, str, list[Region]]] = []
    for number, (data, regions) in enumerate(pages, 1):
        pictures = _pictures(data, tags, place := shapes.place(number), options)
        found += [(number, *own) for own in _by_image(pictures, regions, place, options)]
    images = shapes.images(_declaration(path, regions) for _, path, regions in found)
    for image, (number, _, regions) in zip(images, found, strict=True):
        for region in regions:
            if not ("points" in region or {"x", "y", "width", "height"} <= region.keys()):
                shapes.skip(region.get("type") or "unknown")
                continue
            shape = typed(region, _Shape, shapes.place(number))
            labels = shape.rectanglelabels or shape.polygonlabels or shape.labels
            record = {"image": image, "label": next(iter(labels), None), "score": shape.score}
            text = shape.text if isinstance(shape.text, str) else " ".join(shape.text)
            record |= ({"text": text} if text else {}) | _box(shape, shapes, number)
            shapes.add(number, record, unread=beyond(region, _Shape, "to_name", "item_index"))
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
                to_name=result.to_name,
                item_index=result.item_index,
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
    if regions and (texts := next(filter(None, map(task.get, _TRANSCRIPTIONS)), None)):
        texts = texts if isinstance(texts, list) else [texts]
        for region, text in zip(regions.values(), texts, strict=False):
            region["text"] = text if len(texts) == len(regions) else _UNPAIRED
    return list(regions.values())


def _pictures(
    data: dict[str, Any], tags: set[str], place: str, options: ReadOptions
) -> dict[str, list[str]]:
    """The paths in those of a task's fields that are labelled. `tags` are what regions are on."""
    fields = {}
    for key, value in ({"image": None} | data).items():
        given = value if isinstance(value, list) else [value]
        if paths := [_path(own) for own in given if isinstance(own, str)]:
            fields[key] = paths
    if (told := options.told_fields.get("image")) in fields:
        return {told: fields[told]}
    if told or not fields:
        raise ObbError(f"{place}: this task names no image. Its fields are {listed(data)}.")
    pictures = {key: own for key, own in fields.items() if is_a_picture(own[0])}
    first = next(iter(pictures or fields))
    # One picture may be there twice, as a URL and as a name.
    if len({_name_before_upload(path) for own in pictures.values() for path in own}) <= 1:
        return {first: fields[first][:1]}
    if tags and tags <= pictures.keys():  # The others are masks or thumbnails.
        return {key: own for key, own in pictures.items() if key in tags}
    return {first: fields[first]} if len(tags) <= 1 and first == "image" else pictures


def _by_image(
    pictures: dict[str, list[str]], regions: list[Region], place: str, options: ReadOptions
) -> Iterable[tuple[str, list[Region]]]:
    """A task may show several images. A region names its own by the tag, or by an index."""
    found: dict[str, list[Region]] = {path: [] for own in pictures.values() for path in own}
    for region in regions:
        paths = list(found) if len(pictures) == 1 else pictures.get(str(region.get("to_name")), [])
        index = 0 if len(paths) == 1 else region.get("item_index")
        if not isinstance(index, int) or not 0 <= index < len(paths):
            raise ObbError(
                f"{place}: this task has the images {listed(pictures)}, and a region does not say "
                "which it is on. If all regions are on one, name it, as in "
                f"{options.spell('fields', {'image': next(iter(pictures))})}. Otherwise export the "
                "project as JSON, with each Image tag named as its field of data."
            )
        found[paths[index]].append(region)
    return found.items()


def _path(url: str) -> str:
    return unquote(url.partition("?d=")[2] or url.partition("?")[0])


def _declaration(path: str, regions: list[Region]) -> tuple[str, Any, Any, str]:
    """An image's path, its size, and the name that it had before uploading gave it a prefix."""
    sized = next(iter(regions), {})
    width, height = sized.get("original_width"), sized.get("original_height")
    return path, width, height, _name_before_upload(path)


def _name_before_upload(path: str) -> str:
    return re.sub(r"^[0-9a-f]{8}-", "", bare_name(path))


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
