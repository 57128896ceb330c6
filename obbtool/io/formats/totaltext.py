"""Total-Text's original poly_gt_IMAGE.txt files, in which an entry may span several lines."""

import re
from collections.abc import Iterator

from obbtool.core.detections import Detections
from obbtool.core.errors import ObbError
from obbtool.core.images import without_icdar_prefix
from obbtool.io.files.source import InputFile
from obbtool.io.formats.base import Format
from obbtool.io.options import ReadOptions
from obbtool.io.tables.builder import TableBuilder
from obbtool.io.tables.keys import ILLEGIBLE_TEXT, SCENE_TEXT_LABEL, transcription_fields

_ENTRY = re.compile(
    r"""\s*x:\s*\[\[(?P<x>[^][]*)\]\],\s*y:\s*\[\[(?P<y>[^][]*)\]\],\s*ornt:\s*\[[^][]*\],
    \s*transcriptions:\s*\[(?:u?(['"])(?P<text>[^\r\n]*)\3)?\]\s*""",
    re.VERBOSE,
)


def _recognises(file: InputFile) -> bool:
    return bool(re.match(rb"x:\s*\[\[", file.head))


def _read(file: InputFile, options: ReadOptions) -> Iterator[Detections]:
    content, builder = file.utf8().decode().strip(), TableBuilder(file, "entry", options)
    name = file.stem and without_icdar_prefix(file.stem)
    (image,) = builder.declare_images([(name, None, None, None)])
    start, number = 0, 1
    while start < len(content):
        entry = _ENTRY.match(content, start)
        if not entry or len(xs := entry["x"].split()) != len(ys := entry["y"].split()):
            raise ObbError(
                f'{builder.place(number)}: this entry does not have the layout "x: [[...]], y: '
                '[[...]], ornt: [...], transcriptions: [...]" with as many y values as x values. '
                "Correct it."
            )
        text = ILLEGIBLE_TEXT if entry["text"] == "#" else entry["text"]
        record = {"image": image, "label": SCENE_TEXT_LABEL} | transcription_fields(text)
        builder.add(number, record | builder.polygon(number, list(zip(xs, ys, strict=True))))
        start, number = entry.end(), number + 1
    yield builder.table()


FORMAT = Format(recognises=_recognises, read=_read)
