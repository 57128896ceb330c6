"""HRSC2016's XML. The class is the Class_ID, kept as text because it is not an index."""

from collections.abc import Iterator

from obbtool.core.detections import Detections
from obbtool.io.files.source import InputFile
from obbtool.io.files.xml import root
from obbtool.io.formats.base import Format
from obbtool.io.options import ReadOptions
from obbtool.io.tables.builder import TableBuilder

_RBOX = ["mbox_cx", "mbox_cy", "mbox_w", "mbox_h", "mbox_ang"]


def read(file: InputFile, options: ReadOptions) -> Iterator[Detections]:
    page, shapes = root(file), TableBuilder(file, "line", options)
    stated, width, height = map(page.word, ("Img_FileName", "Img_SizeWidth", "Img_SizeHeight"))
    image = shapes.only_image(stated, width, height)
    for node in page.each("HRSC_Objects/HRSC_Object"):
        rbox = node.numbers(_RBOX, shapes.place(node.line))
        record = {"image": image, "label": node.word("Class_ID"), "rbox": rbox}
        shapes.add(node.line, record | node.difficulty(), unread=node.unread())
    yield shapes.table(rest=page.unread())


FORMAT = Format(
    recognises=lambda file: root(file).tag == "HRSC_Image", read=read, fixes_angles=True
)
