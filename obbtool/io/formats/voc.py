"""Pascal VOC's XML and its variants: roLabelImg, DIOR-R, SSDD, FAIR1M and CVAT's VOC export."""

from collections.abc import Iterable
from itertools import count, takewhile

from obbtool.core.boxes import QUAD, RBOX
from obbtool.core.detections import Detections
from obbtool.core.errors import ObbError, quote_list
from obbtool.io.files.source import InputFile
from obbtool.io.files.xml import Node, Parser, root_tag
from obbtool.io.formats.base import Format
from obbtool.io.options import ReadOptions
from obbtool.io.tables.builder import TableBuilder, as_points
from obbtool.io.tables.xml_objects import Group, XmlObjects

_OBJECT_PATHS = ("object", "objects/object")
_DIOR_CORNERS = ("left_top", "right_top", "right_bottom", "left_bottom")
_ROTATED_PATHS = {
    RBOX: [f"robndbox/{name}" for name in ("cx", "cy", "w", "h", "angle")],
    QUAD: [f"robndbox/{axis}_{corner}" for corner in _DIOR_CORNERS for axis in "xy"],
}
_POINT_PATHS = ("points/point", "polygon/point", "polygon/pt")
_CORNER_PARENTS = ("robndbox", "rotated_bndbox", "polygon", "bndbox")
"""The elements that may hold numbered corners, such as <x1> and <y1>."""
_HBOX_PATHS = [f"bndbox/{name}" for name in ("xmin", "ymin", "xmax", "ymax")]
_CVAT_DEGREES = "attributes/attribute[name='rotation']/value"
_SCORE_PATHS = ("possibleresult/probability", "score", "confidence", "conf", "probability", "prob")


def _recognises(file: InputFile) -> bool:
    return root_tag(file) == "annotation"


def _read(files: Iterable[InputFile], options: ReadOptions) -> Detections:
    objects, parser = XmlObjects(), Parser(*_OBJECT_PATHS)
    for file in files:
        # CVAT's rotation is found by its name. UTF-16 has a zero byte beside each letter.
        has_attributes = b"<attributes" in file.data.replace(b"\0", b"")
        xml = parser.parse(file, kept=["name"] if has_attributes else [])
        annotation, builder = xml.root, TableBuilder(file, "line", options)
        name = annotation.word("filename") or annotation.word("source/filename")
        image = builder.only_image(name, *map(annotation.word, ("size/width", "size/height")))
        nodes = [node for path in _OBJECT_PATHS for node in annotation.each(path)]
        objects.start_file(builder, annotation.unread())
        for repeat in map(xml.expand, nodes):
            objects.add(repeat, image=[image] * len(repeat))
    for group in objects.groups():
        group.columns["label"] = group.words("name", "possibleresult/name")
        if any(scores := group.words(*_SCORE_PATHS)):
            group.columns["score"] = scores
        _add_boxes(group)
        group.columns["difficult"] = group.difficulty()
    return objects.table()


def _add_boxes(group: Group) -> None:
    """Add the objects' most exact shape. If that is damaged, their bndbox is not used instead."""
    node = group.layout
    for kind, paths in _ROTATED_PATHS.items():
        if node.has(paths[0]):
            return group.add_boxes(paths, kind)
    if path := next(filter(node.has, _POINT_PATHS), None):
        return group.add_polygons(group.points(path))
    for parent in _CORNER_PARENTS:
        if len(paths := _corner_paths(node, parent)) == 8:
            return group.add_boxes(paths, QUAD)
        if paths:
            return group.add_polygons(map(as_points, group.numbers(paths, group.locate).tolist()))
    if node.has("robndbox") or not node.has(_HBOX_PATHS[0]):
        raise ObbError(
            f"{group.locate(0)}: this object has no complete robndbox, polygon or bndbox element. "
            f"Its elements are {quote_list(node.tags_in(), 12)}. Add the missing box or "
            "coordinates."
        )
    return group.add_rectangles(_HBOX_PATHS, _CVAT_DEGREES)


def _corner_paths(node: Node, parent: str) -> list[str]:
    """The paths of the numbered corners in the element `parent`, starting at x0 or at x1.

    Except for a polygon, at least four are listed, so that a missing corner is reported.
    """
    if not (tags := set(node.tags_in(parent))):
        return []
    first = 0 if "x0" in tags else 1
    corners = list(takewhile(lambda n: {f"x{n}", f"y{n}"} & tags, count(first)))
    if corners and parent != "polygon":
        corners += range(corners[-1] + 1, first + 4)
    return [f"{parent}/{axis}{corner}" for corner in corners for axis in "xy"]


FORMAT = Format(recognises=_recognises, read_several=_read, fixes_angles=True)
