"""CVAT's XML, for images or for video.

A box is given as its axis-aligned corners, and a rotation about its centre in clockwise degrees.
"""

import re
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from obbtool.core.detections import Detections, to_extra_key
from obbtool.core.errors import ObbError
from obbtool.core.names import Name
from obbtool.io.files.source import InputFile
from obbtool.io.files.xml import Node, Parser, Repeat, root_tag
from obbtool.io.formats.base import Format
from obbtool.io.options import ReadOptions
from obbtool.io.tables.builder import TableBuilder
from obbtool.io.tables.xml_objects import Group, XmlObjects

_MAX_FRAMES = 1_000_000
_FRAME_STEP = re.compile(r"step\s*=\s*([1-9][0-9]{0,8})")


class _Image(NamedTuple):
    """An image or a video frame. In a project, its name is unique only within its subset."""

    subset: str | None
    name: str | None
    width: str | None = None
    height: str | None = None


def _recognises(file: InputFile) -> bool:
    return root_tag(file) == "annotations"


def _read(file: InputFile, options: ReadOptions) -> Iterator[Detections]:
    xml = Parser("image/*", "track/*").parse(file, kept=["name", "outside"])
    annotations, builder = xml.root, TableBuilder(file, "line", options)
    images: list[_Image] = []
    shapes: list[tuple[Repeat, list[_Image], list[Name]]] = []
    for element in annotations.each("image"):
        image = _Image(*map(element.word, ("@subset", "@name", "@width", "@height")))
        images.append(image)
        for repeat in map(xml.expand, element.each("*")):
            shapes.append((repeat, [image] * len(repeat), repeat.words("@label")))
    for meta in annotations.each("meta"):
        images = images or list(_video_frames(meta, builder))
    for track in annotations.each("track"):
        subset, label = track.word("@subset"), track.word("@label")
        for repeat in map(xml.expand, track.each("*")):
            if repeat.layout.word("@outside") != "1":
                frames = [_Image(subset, _frame_name(n or "")) for n in repeat.words("@frame")]
                shapes.append((repeat, frames, [label] * len(repeat)))
                images += frames

    names, objects = _declare_images(images, builder), XmlObjects()
    objects.start_file(builder, annotations.unread())
    for repeat, frames, labels in shapes:
        if repeat.layout.tag in ("box", "polygon"):
            objects.add(repeat, image=[names[frame[:2]] for frame in frames], label=labels)
        else:
            builder.skip(repeat.layout.tag, len(repeat))
    for group in objects.groups():
        _add_shapes(group)
    yield objects.table()


def _frame_name(number: object) -> str:
    return f"frame_{number:0>6}"


def _video_frames(meta: Node, builder: TableBuilder) -> Iterator[_Image]:
    """Yield every frame of a video, because a frame without boxes is ground truth too.

    In a project, frame numbers continue from task to task, and start again in each subset.
    """
    next_frame: Counter[str | None] = Counter()
    project_tasks, total = meta.each("project/tasks/task"), 0.0
    for task in project_tasks or meta.each("task") + meta.each("job"):
        if task.word("size") is None or task.word("start_frame") is None:
            continue
        place = builder.place(task.line)
        count, start = task.numbers(["size", "start_frame"], place)
        total += count
        if not (0 <= count <= total <= _MAX_FRAMES and 0 <= start < 1e12):
            raise ObbError(
                f"{place}: at most {_MAX_FRAMES:,} frames can be read. Export each CVAT job "
                "separately."
            )
        match = _FRAME_STEP.search(task.word("frame_filter") or "")
        step = int(match[1]) if match else 1
        subset = task.word("subset") if project_tasks else None
        parent = task if task.has("original_size") else meta
        size = parent.word("original_size/width"), parent.word("original_size/height")
        first = next_frame[subset] + int(start)
        next_frame[subset] = first + step * int(count)
        for number in range(first, next_frame[subset], step):
            yield _Image(subset, _frame_name(number), *size)


def _declare_images(
    images: list[_Image], builder: TableBuilder
) -> dict[tuple[str | None, str | None], Name]:
    """Declare the images to the builder, and return their names by subset and CVAT's name.

    If a name occurs in several subsets, every image gets its subset as a folder.
    """
    distinct: dict[tuple[str | None, str | None], _Image] = {}
    for image in images:
        distinct.setdefault((image.subset, image.name), image)
    in_subsets = [image.name for image in distinct.values() if image.subset]
    names_repeat = len(set(in_subsets)) < len(in_subsets)
    names = builder.declare_images(
        (f"{subset}/{name}" if names_repeat else name, width, height, None)
        for subset, name, width, height in distinct.values()
    )
    return dict(zip(distinct, names, strict=True))


def _add_shapes(group: Group) -> None:
    if group.layout.tag == "polygon":
        group.add_polygons(
            [list(map(str.strip, point.split(","))) for point in (points or "").split(";")]
            for points in group.words("@points")
        )
    else:
        group.add_rectangles(["@xtl", "@ytl", "@xbr", "@ybr"], "@rotation")
    for child in group.layout.each("attribute"):
        if child.text and (name := child.attribute("name")) != "difficult":
            group.columns[name if name == "score" else to_extra_key(name)] = group.fill(child.text)
    group.columns["difficult"] = group.difficulty("attribute[@name='difficult']")


FORMAT = Format(recognises=_recognises, read=_read, fixes_angles=True)
