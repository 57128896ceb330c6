"""Label Studio's JSON and JSON-MIN exports: a list of tasks, each with its images and regions.

Lengths are percentages of the image's width and height. A rectangle's x and y are its first corner.
It is rotated about that corner, in clockwise degrees, after it has been converted to pixels.
"""

import math
import re
from collections.abc import Iterator
from typing import Any
from urllib.parse import unquote

from msgspec import Struct

from obbtool.core.boxes import KINDS
from obbtool.core.detections import Detections
from obbtool.core.errors import ObbError, plural, quote_list, warn
from obbtool.core.images import has_image_suffix, image_stem
from obbtool.core.names import Name
from obbtool.io.files.json import beyond, convert_value, document, first_object
from obbtool.io.files.source import InputFile
from obbtool.io.formats.base import Format
from obbtool.io.options import ReadOptions
from obbtool.io.tables.builder import TableBuilder
from obbtool.io.tables.records import Record

_Region = dict[str, Any]
_TRANSCRIPTION_KEYS = ("transcription", "text")
"""JSON-MIN lists the texts under the name of their control, in the order of the regions."""
_UNMATCHED_TEXT = object()
"""A region's text if its task has more or fewer texts than regions."""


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


def _recognises(file: InputFile) -> bool:
    first = first_object(file)
    if not first.keys().isdisjoint(KINDS):
        return False
    is_task = isinstance(first.get("data"), dict) and first.keys() & {"annotations", "predictions"}
    return bool(is_task or first.keys() >= {"annotation_id", "annotator"} or _min_regions(first))


def _read(file: InputFile, options: ReadOptions) -> Iterator[Detections]:
    builder, tasks = TableBuilder(file, "task", options), _read_tasks(file)
    all_regions = [region for _, regions in tasks for region in regions]
    if any(region.get("text") is _UNMATCHED_TEXT for region in all_regions):
        warn(
            f"{file.name}: left out the transcriptions, because there is not exactly one for each "
            "region. To keep them, export the project as JSON instead of JSON-MIN."
        )
        for region in all_regions:
            region.pop("text", None)

    image_tags = {str(region.get("to_name")) for region in all_regions}
    images: list[tuple[int, str, list[_Region]]] = []
    for number, (data, regions) in enumerate(tasks, 1):
        place = builder.place(number)
        fields = _image_fields(data, image_tags, place, options)
        by_path = _regions_by_path(fields, regions, place, options)
        images += [(number, path, on_image) for path, on_image in by_path.items()]
    names = builder.declare_images(_declaration(path, regions) for _, path, regions in images)
    for name, (number, _, regions) in zip(names, images, strict=True):
        for region in regions:
            _add_region(builder, number, name, region)
    yield builder.table()


# The regions of each task


def _read_tasks(file: InputFile) -> list[tuple[dict[str, Any], list[_Region]]]:
    """Each task's data and regions. Predictions are read only from a file without annotations."""
    content = document(file)
    items = content if isinstance(content, list) else [content]
    items = convert_value(items, list[dict[str, Any]], file.name)
    if not all("data" in item for item in items):
        return [(item, _min_regions(item)) for item in items]

    tasks = convert_value(items, list[_Task], file.name)
    by_task = [[a for a in task.annotations if not a.was_cancelled] for task in tasks]
    if are_predictions := not any(by_task):
        by_task = [[p for p in task.predictions if isinstance(p, _Annotation)] for task in tasks]
    by_task = [[v for v in versions if v.ground_truth] or versions for versions in by_task]
    if count := sum(len(versions) > 1 for versions in by_task):
        warn(
            f"{file.name}: found {plural(count, 'task')} with several annotations. Only the last "
            "annotation of each task was read."
        )
    return [
        (task.data, _regions(versions[-1], are_predictions) if versions else [])
        for task, versions in zip(tasks, by_task, strict=True)
    ]


def _regions(annotation: _Annotation, is_prediction: bool) -> list[_Region]:
    """An annotation's regions. A shape, its label and its text may be results that share an id."""
    regions: dict[object, _Region] = {}
    for result in annotation.result:
        if result.original_width or result.value.keys() & {"x", "points"}:
            regions.setdefault(result.id or object(), {"type": result.type}).update(
                result.value,
                original_width=result.original_width,
                original_height=result.original_height,
                to_name=result.to_name,
                item_index=result.item_index,
            )
        if is_prediction and regions:
            region = regions.get(result.id) or next(reversed(regions.values()))
            scores = (result.score, region.get("score"), annotation.score)
            region["score"] = next((score for score in scores if score is not None), None)
    return list(regions.values())


def _min_regions(task: dict[str, Any]) -> list[_Region]:
    """The regions of a JSON-MIN task.

    Each control has a list, and a region appears again in the list that gives its label. So equal
    shapes are merged if they are in different lists, and kept separate if they are in the same one.
    """
    regions: dict[str, _Region] = {}
    for control, items in task.items():
        if not isinstance(items, list):
            continue
        shapes = [item for item in items if isinstance(item, dict) and "original_width" in item]
        for index, shape in enumerate(shapes):
            key = repr([shape.get(name) for name in ("x", "y", "width", "height", "points")])
            if regions.get(key, {}).get("type") == control:
                key += str(index)
            regions.setdefault(key, {"type": control}).update(shape)
    if regions and (texts := next(filter(None, map(task.get, _TRANSCRIPTION_KEYS)), None)):
        texts = texts if isinstance(texts, list) else [texts]
        for region, text in zip(regions.values(), texts, strict=False):
            region["text"] = text if len(texts) == len(regions) else _UNMATCHED_TEXT
    return list(regions.values())


# The images of each task


def _image_fields(
    data: dict[str, Any], image_tags: set[str], place: str, options: ReadOptions
) -> dict[str, list[str]]:
    """The fields of a task's data that hold labelled images, each with its image paths.

    `image_tags` are the names of the Image tags that the file's regions were drawn on.
    """
    fields = {}
    for key, value in ({"image": None} | data).items():  # A field named "image" comes first.
        values = value if isinstance(value, list) else [value]
        if paths := [_url_to_path(url) for url in values if isinstance(url, str)]:
            fields[key] = paths
    if (chosen := options.named_fields.get("image")) in fields:
        return {chosen: fields[chosen]}
    if chosen or not fields:
        raise ObbError(
            f"{place}: no image was found in this task. Its fields are {quote_list(data)}. Choose "
            f"the field that holds the image with {options.spell('fields', {'image': 'NAME'})}."
        )
    images = {key: paths for key, paths in fields.items() if has_image_suffix(paths[0])}
    first = next(iter(images or fields))
    # One image may be there twice, as a URL and as a name.
    if len({_name_before_upload(path) for paths in images.values() for path in paths}) <= 1:
        return {first: fields[first][:1]}
    if image_tags and image_tags <= images.keys():  # The other fields are masks or thumbnails.
        return {key: paths for key, paths in images.items() if key in image_tags}
    return {first: fields[first]} if len(image_tags) <= 1 and first == "image" else images


def _regions_by_path(
    fields: dict[str, list[str]], regions: list[_Region], place: str, options: ReadOptions
) -> dict[str, list[_Region]]:
    """The regions on each of a task's images. A region names its image by a tag or by an index."""
    by_path: dict[str, list[_Region]] = {path: [] for paths in fields.values() for path in paths}
    for region in regions:
        paths = list(by_path) if len(fields) == 1 else fields.get(str(region.get("to_name")), [])
        index = 0 if len(paths) == 1 else region.get("item_index")
        if not isinstance(index, int) or not 0 <= index < len(paths):
            raise ObbError(
                f"{place}: this task has several images, in {quote_list(fields)}, and a region "
                "does not name its image. If all regions belong to one image, choose the field of "
                f"that image, as in {options.spell('fields', {'image': next(iter(fields))})}. "
                "Otherwise export the project as JSON, and give each Image tag the name of its "
                "data field."
            )
        by_path[paths[index]].append(region)
    return by_path


def _url_to_path(url: str) -> str:
    return unquote(url.partition("?d=")[2] or url.partition("?")[0])


def _declaration(path: str, regions: list[_Region]) -> tuple[str, Any, Any, str]:
    """An image's path, width, height and alias. Only its regions give its size."""
    region = next(iter(regions), {})
    width, height = region.get("original_width"), region.get("original_height")
    return path, width, height, _name_before_upload(path)


def _name_before_upload(path: str) -> str:
    """An image's name without the random prefix that Label Studio adds to an uploaded file."""
    return re.sub(r"^[0-9a-f]{8}-", "", image_stem(path))


# The box of each region


def _add_region(builder: TableBuilder, number: int, image: Name, region: _Region) -> None:
    if not ("points" in region or {"x", "y", "width", "height"} <= region.keys()):
        builder.skip(region.get("type") or "unknown")
        return
    shape = convert_value(region, _Shape, builder.place(number))
    labels = shape.rectanglelabels or shape.polygonlabels or shape.labels
    record = {"image": image, "label": next(iter(labels), None), "score": shape.score}
    if text := shape.text if isinstance(shape.text, str) else " ".join(shape.text):
        record["text"] = text
    record |= _box_in_pixels(shape, builder, number)
    builder.add(number, record, unread=beyond(region, _Shape, "to_name", "item_index"))


def _box_in_pixels(shape: _Shape, builder: TableBuilder, number: int) -> Record:
    def to_pixels(x: float, y: float) -> tuple[float, float]:
        return x * shape.original_width / 100, y * shape.original_height / 100

    if shape.points is not None:
        return builder.polygon(number, [to_pixels(x, y) for x, y in shape.points])
    (x, y), (width, height) = to_pixels(shape.x, shape.y), to_pixels(shape.width, shape.height)
    if not shape.rotation:
        return {"hbox": [x, y, x + width, y + height]}
    angle = math.radians(shape.rotation)
    centre = complex(x, y) + complex(width, height) / 2 * complex(math.cos(angle), math.sin(angle))
    return {"rbox": [centre.real, centre.imag, width, height, angle]}


FORMAT = Format(recognises=_recognises, read=_read, fixes_angles=True)
