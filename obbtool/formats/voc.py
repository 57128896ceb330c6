"""Pascal VOC's XML, as roLabelImg extends it with an angle, and DIOR-R with corners."""

from collections.abc import Iterator

from obbtool.detections import Detections
from obbtool.errors import ObbError
from obbtool.files.source import InputFile
from obbtool.files.xml import root
from obbtool.formats.base import Format, ReadOptions
from obbtool.formats.shared.builder import TableBuilder

_DIOR = ("left_top", "right_top", "right_bottom", "left_bottom")
_BOXES = (
    ("rbox", [f"robndbox/{name}" for name in ("cx", "cy", "w", "h", "angle")]),
    ("quad", [f"robndbox/{axis}_{corner}" for corner in _DIOR for axis in "xy"]),
    *(
        ("quad", [f"{holder}/{axis}{corner}" for corner in corners for axis in "xy"])
        for holder in ("polygon", "bndbox")
        for corners in ("0123", "1234")
    ),
    ("hbox", [f"bndbox/{name}" for name in ("xmin", "ymin", "xmax", "ymax")]),
)
"""The ways to store a box, most exact first. Each is detected by its first element."""


def read(file: InputFile, options: ReadOptions) -> Iterator[Detections]:
    page, shapes = root(file), TableBuilder(file, "line")
    stated, width, height = map(page.word, ("filename", "size/width", "size/height"))
    image = shapes.only_image(stated, width, height, options)
    for node in page.each("object"):
        place = shapes.place(node.line)
        # A damaged rotated box must not fall back to an upright one beside it.
        boxes = _BOXES[:2] if node.find("robndbox") is not None else _BOXES
        found = [(kind, paths) for kind, paths in boxes if node.find(paths[0]) is not None]
        if not found:
            raise ObbError(f"{place}: this object has no whole robndbox or bndbox. Give it one.")
        kind, paths = found[0]
        record = {"image": image, "label": node.word("name"), kind: node.numbers(paths, place)}
        shapes.add(node.line, record | node.difficulty())
    yield shapes.table()


FORMAT = Format(
    recognises=lambda file: root(file).tag == "annotation", read=read, fixes_angles=True
)
