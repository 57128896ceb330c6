"""MMOCR's annotations, in the layout that all of OpenMMLab's tools share."""

from collections.abc import Iterator
from typing import Any

from msgspec import Struct

from obbtool.core.detections import Detections
from obbtool.core.errors import ObbError
from obbtool.io.files.json import beyond, document, first_object, typed
from obbtool.io.files.source import InputFile
from obbtool.io.formats.base import Format
from obbtool.io.options import ReadOptions
from obbtool.io.tables.builder import TableBuilder, paired
from obbtool.io.tables.keys import transcribed


class _Category(Struct):
    id: int
    name: str


class _Meta(Struct):
    category: list[_Category] = []


class _Page(Struct):
    img_path: str
    instances: list[dict[str, Any]]
    width: Any = None
    height: Any = None


class _Document(Struct):
    data_list: list[_Page]
    metainfo: _Meta | None = None


class _Instance(Struct):
    polygon: list[float] | None = None
    bbox_label: int | None = None
    text: str | None = None
    ignore: bool = False
    ignore_flag: bool = False


def read(file: InputFile, options: ReadOptions) -> Iterator[Detections]:
    given, shapes = document(file), TableBuilder(file, "image", options)
    whole = typed(given, _Document, file.name)
    classes = {own.id: own.name for own in (whole.metainfo or _Meta()).category}
    images = shapes.images((p.img_path, p.width, p.height, None) for p in whole.data_list)
    for number, (image, page) in enumerate(zip(images, whole.data_list, strict=True), 1):
        for fields in page.instances:
            entry = typed(fields, _Instance, shapes.place(number))
            unread = beyond(fields, _Instance)
            if entry.polygon:
                box = shapes.outline(number, paired(entry.polygon))
            elif "bbox" in unread:
                box = {"hbox": unread.pop("bbox")}
            else:
                raise ObbError(f"{shapes.place(number)}: an instance has no polygon. Give it one.")
            label = None if (index := entry.bbox_label) is None else classes.get(index, index)
            if len(classes) == 1:  # Real files have a bbox_label that their one category lacks.
                (label,) = classes.values()
            record = {"image": image, "label": label}
            record |= transcribed(entry.text, entry.ignore or entry.ignore_flag)
            shapes.add(number, record | box, unread=unread)
    yield shapes.table(rest=beyond(given, _Document))


FORMAT = Format(recognises=lambda file: "data_list" in first_object(file), read=read)
