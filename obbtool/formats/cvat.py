"""CVAT's XML, for images or for video. A box is given upright, with clockwise degrees."""

import math
from collections.abc import Iterator

from obbtool.detections import Detections
from obbtool.files.source import InputFile
from obbtool.files.xml import Node, root
from obbtool.formats.base import Format, ReadOptions
from obbtool.formats.shared.builder import TableBuilder
from obbtool.names import Name


def read(file: InputFile, options: ReadOptions) -> Iterator[Detections]:
    task, shapes = root(file), TableBuilder(file, "line")
    pages = task.each("image")
    names = shapes.images((p.word("@name"), p.get("width"), p.get("height"), None) for p in pages)
    for page, image in zip(pages, names, strict=True):
        for node in page.each("*"):
            _add(shapes, node, image, node.word("@label"))
    for track in task.each("track"):
        for node in (node for node in track.each("*") if node.get("outside") != "1"):
            _add(shapes, node, f"frame_{node.word('@frame') or '':0>6}", track.word("@label"))
    yield shapes.table()


def _add(shapes: TableBuilder, node: Node, image: Name, label: Name) -> None:
    place = shapes.place(node.line)
    if node.tag == "polygon":
        points = [point.split(",") for point in node.get("points", "").split(";")]
        box = shapes.outline(node.line, [[number.strip() for number in p] for p in points])
    elif node.tag == "box":
        x1, y1, x2, y2 = node.numbers(["@xtl", "@ytl", "@xbr", "@ybr"], place)
        (degrees,) = node.numbers(["@rotation"], place) if node.word("@rotation") else [0]
        rbox = [(x1 + x2) / 2, (y1 + y2) / 2, x2 - x1, y2 - y1, math.radians(degrees)]
        box = {"rbox": rbox} if degrees else {"hbox": [x1, y1, x2, y2]}
    else:
        shapes.skip(node.tag)
        return
    others = {each.get("name", ""): each.text for each in node.each("attribute") if each.text}
    others.pop("difficult", None)
    record = {"image": image, "label": label, "score": others.pop("score", None)}
    shapes.add(node.line, record | box | node.difficulty("attribute[@name='difficult']"), others)


FORMAT = Format(
    recognises=lambda file: root(file).tag == "annotations", read=read, fixes_angles=True
)
