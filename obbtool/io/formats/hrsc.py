"""HRSC2016's XML: a file for each image. The class is the Class_ID, as text and not as an index."""

from collections.abc import Iterable

from obbtool.core.boxes import RBOX
from obbtool.core.detections import Detections
from obbtool.io.files.source import InputFile
from obbtool.io.files.xml import Parser, root_tag
from obbtool.io.formats.base import Format
from obbtool.io.options import ReadOptions
from obbtool.io.tables.builder import TableBuilder
from obbtool.io.tables.xml_objects import XmlObjects

_OBJECT_PATH = "HRSC_Objects/HRSC_Object"
_IMAGE_TAGS = ("Img_FileName", "Img_SizeWidth", "Img_SizeHeight")
_RBOX_TAGS = ["mbox_cx", "mbox_cy", "mbox_w", "mbox_h", "mbox_ang"]


def _recognises(file: InputFile) -> bool:
    return root_tag(file) == "HRSC_Image"


def _read(files: Iterable[InputFile], options: ReadOptions) -> Detections:
    objects, parser = XmlObjects(), Parser(_OBJECT_PATH)
    for file in files:
        xml, builder = parser.parse(file), TableBuilder(file, "line", options)
        image = builder.only_image(*map(xml.root.word, _IMAGE_TAGS))
        nodes = xml.root.each(_OBJECT_PATH)
        objects.start_file(builder, xml.root.unread())
        for repeat in map(xml.expand, nodes):
            objects.add(repeat, image=[image] * len(repeat))
    for group in objects.groups():
        group.add_boxes(_RBOX_TAGS, RBOX)
        group.columns |= {"label": group.words("Class_ID"), "difficult": group.difficulty()}
    return objects.table()


FORMAT = Format(recognises=_recognises, read_several=_read, fixes_angles=True)
