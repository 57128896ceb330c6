"""Pascal VOC's XML and its variants: roLabelImg, DIOR-R, SSDD, FAIR1M and CVAT's VOC export."""

from collections.abc import Iterator
from itertools import count, takewhile

from obbtool.core.detections import Detections
from obbtool.core.errors import ObbError, quote_list
from obbtool.io.files.source import InputFile
from obbtool.io.files.xml import Node, root
from obbtool.io.formats.base import Format
from obbtool.io.options import ReadOptions
from obbtool.io.tables.builder import TableBuilder, as_points, rectangle_record
from obbtool.io.tables.records import Record

_DIOR_CORNERS = ("left_top", "right_top", "right_bottom", "left_bottom")
_ROTATED_PATHS = {
    "rbox": [f"robndbox/{name}" for name in ("cx", "cy", "w", "h", "angle")],
    "quad": [f"robndbox/{axis}_{corner}" for corner in _DIOR_CORNERS for axis in "xy"],
}
_POINT_PATHS = ("points/point", "polygon/point", "polygon/pt")
_CORNER_PARENTS = ("robndbox", "rotated_bndbox", "polygon", "bndbox")
"""The elements that may hold numbered corners, such as <x1> and <y1>."""
_HBOX_PATHS = [f"bndbox/{name}" for name in ("xmin", "ymin", "xmax", "ymax")]
_CVAT_DEGREES = "attributes/attribute[name='rotation']/value"
_SCORE_PATHS = ("possibleresult/probability", "score", "confidence", "conf", "probability", "prob")


def _recognises(file: InputFile) -> bool:
    return root(file).tag == "annotation"


def _read(file: InputFile, options: ReadOptions) -> Iterator[Detections]:
    annotation, builder = root(file), TableBuilder(file, "line", options)
    name = annotation.word("filename") or annotation.word("source/filename")
    image = builder.only_image(name, annotation.word("size/width"), annotation.word("size/height"))
    score_paths = [p for p in _SCORE_PATHS if annotation.has_anywhere(p.rpartition("/")[2])]
    for node in annotation.each("object") + annotation.each("objects/object"):
        record = {
            "image": image,
            "label": node.word("name") or node.word("possibleresult/name"),
            "score": next(filter(None, map(node.word, score_paths)), None),
            **_read_box(node, builder),
            **node.difficulty(),
        }
        builder.add(node.line, record, unread=node.unread())
    yield builder.table(rest=annotation.unread())


def _read_box(node: Node, builder: TableBuilder) -> Record:
    """An object's most exact shape. If that is damaged, its bndbox is not used in its place."""
    place = builder.place(node.line)
    for kind, paths in _ROTATED_PATHS.items():
        if node.has(paths[0]):
            return {kind: node.numbers(paths, place)}
    if path := next(filter(node.has, _POINT_PATHS), None):
        return builder.polygon(node.line, [point.coordinates() for point in node.each(path)])
    for parent in _CORNER_PARENTS:
        if paths := _corner_paths(node, parent):
            numbers = node.numbers(paths, place)
            is_quad = len(numbers) == 8
            return {"quad": numbers} if is_quad else builder.polygon(node.line, as_points(numbers))
    if node.has("robndbox") or not node.has(_HBOX_PATHS[0]):
        raise ObbError(
            f"{place}: this object has no complete robndbox, polygon or bndbox element. Its "
            f"elements are {quote_list(node.tags_in(), 12)}. Add the missing box or coordinates."
        )
    (degrees,) = node.numbers([_CVAT_DEGREES], place) if node.word(_CVAT_DEGREES) else [0]
    return rectangle_record(node.numbers(_HBOX_PATHS, place), degrees)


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


FORMAT = Format(recognises=_recognises, read=_read, fixes_angles=True)
