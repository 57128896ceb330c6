"""Pascal VOC's XML and its kin: roLabelImg, DIOR-R, SSDD, FAIR1M, and the exports of CVAT."""

from collections.abc import Iterator
from itertools import count, takewhile

from obbtool.core.detections import Detections
from obbtool.core.errors import ObbError, listed
from obbtool.io.files.source import InputFile
from obbtool.io.files.xml import Node, root
from obbtool.io.formats.base import Format
from obbtool.io.options import ReadOptions
from obbtool.io.tables.builder import TableBuilder, paired
from obbtool.io.tables.records import Record

_DIOR = ("left_top", "right_top", "right_bottom", "left_bottom")
_ROTATED = {
    "rbox": [f"robndbox/{name}" for name in ("cx", "cy", "w", "h", "angle")],
    "quad": [f"robndbox/{axis}_{corner}" for corner in _DIOR for axis in "xy"],
}
_UPRIGHT = [f"bndbox/{name}" for name in ("xmin", "ymin", "xmax", "ymax")]
_CVAT_DEGREES = "attributes/attribute[name='rotation']/value"
_POINTS = ("points/point", "polygon/point", "polygon/pt")
_SCORES = ("possibleresult/probability", "score", "confidence", "conf", "probability", "prob")
_WITH_CORNERS = ("robndbox", "rotated_bndbox", "polygon", "bndbox")


def read(file: InputFile, options: ReadOptions) -> Iterator[Detections]:
    page, shapes = root(file), TableBuilder(file, "line", options)
    stated = page.word("filename") or page.word("source/filename")
    image = shapes.only_image(stated, page.word("size/width"), page.word("size/height"))
    scores = [path for path in _SCORES if page.has_anywhere(path.rpartition("/")[2])]
    for node in page.each("object") + page.each("objects/object"):
        record = {
            "image": image,
            "label": node.word("name") or node.word("possibleresult/name"),
            "score": next(filter(None, map(node.word, scores)), None),
            **_box(node, shapes),
            **node.difficulty(),
        }
        shapes.add(node.line, record, unread=node.unread())
    yield shapes.table(rest=page.unread())


def _box(node: Node, shapes: TableBuilder) -> Record:
    """The most exact shape. A damaged one must not fall back to an upright box beside it."""
    place = shapes.place(node.line)
    for kind, paths in _ROTATED.items():
        if node.has(paths[0]):
            return {kind: node.numbers(paths, place)}
    if path := next(filter(node.has, _POINTS), None):
        points = node.each(path)
        return shapes.outline(node.line, [point.coordinates() for point in points])
    for holder in _WITH_CORNERS:
        if paths := _corner_paths(node, holder):
            numbers = node.numbers(paths, place)
            is_quad = len(numbers) == 8
            return {"quad": numbers} if is_quad else shapes.outline(node.line, paired(numbers))
    if node.has("robndbox") or not node.has(_UPRIGHT[0]):
        raise ObbError(
            f"{place}: this object has no whole robndbox, polygon or bndbox among "
            f"{listed(node.tags_in(), 12)}. Give it one."
        )
    (degrees,) = node.numbers([_CVAT_DEGREES], place) if node.word(_CVAT_DEGREES) else [0]
    return shapes.upright(node.numbers(_UPRIGHT, place), degrees)


def _corner_paths(node: Node, holder: str) -> list[str]:
    """x1, y1, x2 and so on, or from x0. Only a polygon may have fewer than four corners."""
    if not (tags := set(node.tags_in(holder))):
        return []
    corners = list(takewhile(lambda n: {f"x{n}", f"y{n}"} & tags, count(int("x0" not in tags))))
    if corners and holder != "polygon":
        corners += range(corners[-1] + 1, corners[0] + 4)
    return [f"{holder}/{axis}{corner}" for corner in corners for axis in "xy"]


FORMAT = Format(
    recognises=lambda file: root(file).tag == "annotation", read=read, fixes_angles=True
)
