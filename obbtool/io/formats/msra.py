"""MSRA-TD500: a text file IMAGE.gt for each image.

x and y are the top left corner of a box before it is rotated clockwise about its centre.
"""

from collections.abc import Iterator

import numpy as np
from msgspec import UNSET

from obbtool.core.box_column import BoxColumn
from obbtool.core.boxes import RBOX, Boxes
from obbtool.core.detections import Detections
from obbtool.core.errors import ObbError
from obbtool.core.names import Names
from obbtool.io.files.source import InputFile
from obbtool.io.formats.base import Format
from obbtool.io.options import ReadOptions
from obbtool.io.tables.keys import SCENE_TEXT_LABEL
from obbtool.io.tables.text_lines import LineLayout

_LAYOUT = LineLayout("index difficult x y w h radians", number_count=6, word_first=True)


def _recognises(file: InputFile) -> bool:
    return file.suffix == ".gt"


def _read(file: InputFile, options: ReadOptions) -> Iterator[Detections]:
    numbers, _, origins = _LAYOUT.read(file)
    flags, rboxes = numbers[:, 0], numbers[:, 1:].copy()
    is_invalid = ~np.isin(flags, (0, 1)) | (np.abs(rboxes[:, 4]) > 2 * np.pi)
    if is_invalid.any():
        raise ObbError(
            f"{origins.locate(int(is_invalid.argmax()))}: this line does not fit the MSRA-TD500 "
            f"layout '{_LAYOUT.pattern}'. For another layout, name the columns with "
            f"{options.spell('columns')}."
        )
    rboxes[:, :2] += rboxes[:, 2:4] / 2
    yield Detections(
        geometry=BoxColumn(Boxes(rboxes, RBOX)),
        images=Names.repeated(file.image, len(flags)),
        labels=Names.repeated(SCENE_TEXT_LABEL, len(flags)),
        origins=origins,
        difficulty=np.array([UNSET, True], object)[flags.astype(int)] if flags.any() else None,
    )


FORMAT = Format(recognises=_recognises, read=_read, fixes_angles=True)
