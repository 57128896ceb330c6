"""MMOCR's annotations: one JSON document, in the layout that all of OpenMMLab's tools share."""

from collections.abc import Iterator
from typing import Any

from msgspec import Struct

from obbtool.core.detections import Detections
from obbtool.core.errors import ObbError
from obbtool.io.files.json import beyond, convert_value, document, first_object
from obbtool.io.files.source import InputFile
from obbtool.io.formats.base import Format
from obbtool.io.options import ReadOptions
from obbtool.io.tables.builder import TableBuilder, as_points
from obbtool.io.tables.keys import transcription_fields


class _Category(Struct):
    id: int
    name: str


class _Meta(Struct):
    category: list[_Category] = []


class _Image(Struct):
    img_path: str
    instances: list[dict[str, Any]]
    width: Any = None
    height: Any = None


class _Document(Struct):
    data_list: list[_Image]
    metainfo: _Meta | None = None


class _Instance(Struct):
    polygon: list[float] | None = None
    bbox_label: int | None = None
    text: str | None = None
    ignore: bool = False
    ignore_flag: bool = False


def _recognises(file: InputFile) -> bool:
    return "data_list" in first_object(file)


def _read(file: InputFile, options: ReadOptions) -> Iterator[Detections]:
    content, builder = document(file), TableBuilder(file, "image", options)
    mmocr = convert_value(content, _Document, file.name)
    classes = {category.id: category.name for category in (mmocr.metainfo or _Meta()).category}
    names = builder.declare_images(
        (image.img_path, image.width, image.height, None) for image in mmocr.data_list
    )
    for number, (name, image) in enumerate(zip(names, mmocr.data_list, strict=True), 1):
        for fields in image.instances:
            instance = convert_value(fields, _Instance, builder.place(number))
            unread = beyond(fields, _Instance)
            if instance.polygon:
                box = builder.polygon(number, as_points(instance.polygon))
            elif "bbox" in unread:
                box = {"hbox": unread.pop("bbox")}
            else:
                raise ObbError(
                    f"{builder.place(number)}: an instance in this image has no polygon. Add the "
                    "field 'polygon' to it."
                )
            label = None if (id := instance.bbox_label) is None else classes.get(id, id)
            if (
                len(classes) == 1
            ):  # In real files, bbox_label may differ from the one category's id.
                (label,) = classes.values()
            record = {"image": name, "label": label}
            record |= transcription_fields(instance.text, instance.ignore or instance.ignore_flag)
            builder.add(number, record | box, unread=unread)
    yield builder.table(rest=beyond(content, _Document))


FORMAT = Format(recognises=_recognises, read=_read)
