"""CVAT's XML, for images or for video. A box is given upright, with clockwise degrees."""

import re
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from obbtool.core.detections import Detections
from obbtool.core.errors import ObbError
from obbtool.core.names import Name
from obbtool.io.files.source import InputFile
from obbtool.io.files.xml import Node, root
from obbtool.io.formats.base import Format
from obbtool.io.options import ReadOptions
from obbtool.io.tables.builder import TableBuilder

MAX_FRAMES = 1_000_000
_STEP = re.compile(r"step\s*=\s*([1-9][0-9]{0,8})")


class _Page(NamedTuple):
    """An image or a frame. In a project, its name is unique only within its subset."""

    subset: str | None
    name: str | None
    width: str | None = None
    height: str | None = None


def read(file: InputFile, options: ReadOptions) -> Iterator[Detections]:
    export, shapes = root(file), TableBuilder(file, "line", options)
    pages: list[_Page] = []
    drawn: list[tuple[_Page, Node, Name]] = []
    for image in export.each("image"):
        pages.append(page := _Page(*map(image.word, ("@subset", "@name", "@width", "@height"))))
        drawn += [(page, node, node.word("@label")) for node in image.each("*")]
    for meta in export.each("meta"):
        pages = pages or list(_frames(meta, shapes))
    for track in export.each("track"):
        for node in (node for node in track.each("*") if node.word("@outside") != "1"):
            page = _Page(track.word("@subset"), _frame_name(node.word("@frame") or ""))
            drawn.append((page, node, track.word("@label")))

    names = _declared([*pages, *(page for page, _, _ in drawn)], shapes)
    for page, node, label in drawn:
        _add(shapes, node, names[page[:2]], label)
    yield shapes.table(rest=export.unread())


def _frame_name(number: object) -> str:
    return f"frame_{number:0>6}"


def _frames(meta: Node, shapes: TableBuilder) -> Iterator[_Page]:
    """Every frame of a video, since one without boxes is still ground truth.

    A project numbers its frames on from task to task, and afresh in each subset.
    """
    offsets: Counter[str | None] = Counter()
    in_project, total = meta.each("project/tasks/task"), 0.0
    for task in in_project or meta.each("task") + meta.each("job"):
        if task.word("size") is None or task.word("start_frame") is None:
            continue
        place = shapes.place(task.line)
        size, start = task.numbers(["size", "start_frame"], place)
        if not (0 <= size <= (total := total + size) <= MAX_FRAMES and 0 <= start < 1e12):
            raise ObbError(f"{place}: at most {MAX_FRAMES:,} frames are read. Export each job.")
        step = int(found[1]) if (found := _STEP.search(task.word("frame_filter") or "")) else 1
        subset = task.word("subset") if in_project else None
        holder = task if task.has("original_size") else meta
        sides = holder.word("original_size/width"), holder.word("original_size/height")
        first = offsets[subset] + int(start)
        offsets[subset] = first + step * int(size)
        yield from (
            _Page(subset, _frame_name(n), *sides) for n in range(first, offsets[subset], step)
        )


def _declared(pages: list[_Page], shapes: TableBuilder) -> dict[tuple[str | None, ...], Name]:
    """Each page's image, by subset and name. It has the subset as its folder if names repeat."""
    distinct: dict[tuple[str | None, ...], _Page] = {}
    for page in pages:
        distinct.setdefault(page[:2], page)
    in_subsets = [page.name for page in distinct.values() if page.subset]
    repeats = len(set(in_subsets)) < len(in_subsets)
    names = shapes.images(
        (f"{subset}/{name}" if repeats else name, width, height, None)
        for subset, name, width, height in distinct.values()
    )
    return dict(zip(distinct, names, strict=True))


def _add(shapes: TableBuilder, node: Node, image: Name, label: Name) -> None:
    place = shapes.place(node.line)
    if node.tag == "polygon":
        points = [point.split(",") for point in (node.word("@points") or "").split(";")]
        box = shapes.outline(node.line, [[number.strip() for number in p] for p in points])
    elif node.tag == "box":
        corners = node.numbers(["@xtl", "@ytl", "@xbr", "@ybr"], place)
        (degrees,) = node.numbers(["@rotation"], place) if node.word("@rotation") else [0]
        box = shapes.upright(corners, degrees)
    else:
        shapes.skip(node.tag)
        return
    others = {each.attribute("name"): each.text for each in node.each("attribute") if each.text}
    others.pop("difficult", None)
    record = {"image": image, "label": label, "score": others.pop("score", None)}
    record |= box | node.difficulty("attribute[@name='difficult']")
    shapes.add(node.line, record, others, unread=node.unread())


FORMAT = Format(
    recognises=lambda file: root(file).tag == "annotations", read=read, fixes_angles=True
)
