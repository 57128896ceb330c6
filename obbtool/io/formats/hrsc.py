"""HRSC2016's XML: a file for each image. The class is the Class_ID, as text and not as an index."""

from collections.abc import Iterator

from obbtool.core.detections import Detections
from obbtool.io.files.source import InputFile
from obbtool.io.files.xml import root
from obbtool.io.formats.base import Format
from obbtool.io.options import ReadOptions
from obbtool.io.tables.builder import TableBuilder

_RBOX_TAGS = ["mbox_cx", "mbox_cy", "mbox_w", "mbox_h", "mbox_ang"]


def _recognises(file: InputFile) -> bool:
    return root(file).tag == "HRSC_Image"


def _read(file: InputFile, options: ReadOptions) -> Iterator[Detections]:
    annotation, builder = root(file), TableBuilder(file, "line", options)
    name, width, height = map(annotation.word, ("Img_FileName", "Img_SizeWidth", "Img_SizeHeight"))
    image = builder.only_image(name, width, height)
    for node in annotation.each("HRSC_Objects/HRSC_Object"):
        rbox = node.numbers(_RBOX_TAGS, builder.place(node.line))
        record = {"image": image, "label": node.word("Class_ID"), "rbox": rbox}
        builder.add(node.line, record | node.difficulty(), unread=node.unread())
    yield builder.table(rest=annotation.unread())


FORMAT = Format(recognises=_recognises, read=_read, fixes_angles=True)
