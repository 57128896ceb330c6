"""Total-Text's own poly_gt_IMAGE.txt, in which an entry may run over several lines."""

import re
from collections.abc import Iterator

from obbtool.core.detections import Detections
from obbtool.core.errors import ObbError
from obbtool.core.images import without_icdar_prefix
from obbtool.io.files.source import InputFile
from obbtool.io.formats.base import Format
from obbtool.io.options import ReadOptions
from obbtool.io.tables.builder import TableBuilder
from obbtool.io.tables.keys import DONT_CARE_TRANSCRIPTIONS, LABEL, transcribed

_ENTRY = re.compile(
    r"""\s*x:\s*\[\[(?P<x>[^][]*)\]\],\s*y:\s*\[\[(?P<y>[^][]*)\]\],\s*ornt:\s*\[[^][]*\],
    \s*transcriptions:\s*\[(?:u?(['"])(?P<text>[^\r\n]*)\3)?\]\s*""",
    re.VERBOSE,
)


def read(file: InputFile, options: ReadOptions) -> Iterator[Detections]:
    text, shapes = file.utf8().decode().strip(), TableBuilder(file, "entry", options)
    (image,) = shapes.images([(file.stem and without_icdar_prefix(file.stem), None, None, None)])
    start, number = 0, 1
    while start < len(text):
        entry = _ENTRY.match(text, start)
        if not entry or len(xs := entry["x"].split()) != len(ys := entry["y"].split()):
            raise ObbError(
                f'{shapes.place(number)}: this is not "x: [[...]], y: [[...]], ornt: [...], '
                'transcriptions: [...]" with a y for each x. Correct it.'
            )
        words = DONT_CARE_TRANSCRIPTIONS if entry["text"] == "#" else entry["text"]
        box = shapes.outline(number, list(zip(xs, ys, strict=True)))
        shapes.add(number, {"image": image, "label": LABEL} | transcribed(words) | box)
        start, number = entry.end(), number + 1
    yield shapes.table()


FORMAT = Format(recognises=lambda file: bool(re.match(rb"x:\s*\[\[", file.head)), read=read)
