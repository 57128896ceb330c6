"""MSRA-TD500: IMAGE.gt, with the box before it is turned clockwise about its centre."""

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
from obbtool.io.tables import text_lines
from obbtool.io.tables.keys import LABEL

_LAYOUT = text_lines.Layout("index difficult x y w h radians", numbers=6, word_first=True)


def read(file: InputFile, options: ReadOptions) -> Iterator[Detections]:
    numbers, _, origins = _LAYOUT.read(file)
    flags, rboxes = numbers[:, 0], numbers[:, 1:].copy()
    if (unfit := ~np.isin(flags, (0, 1)) | (np.abs(rboxes[:, 4]) > 2 * np.pi)).any():
        raise ObbError(
            f"{origins.locate(int(unfit.argmax()))}: this is not '{_LAYOUT.pattern}'. Describe "
            f"the line with {options.spell('columns')}."
        )
    rboxes[:, :2] += rboxes[:, 2:4] / 2
    yield Detections(
        geometry=BoxColumn(Boxes(rboxes, RBOX)),
        images=Names.repeated(file.image, len(flags)),
        labels=Names.repeated(LABEL, len(flags)),
        origins=origins,
        difficulty=np.array([UNSET, True], object)[flags.astype(int)] if flags.any() else None,
    )


FORMAT = Format(recognises=lambda file: file.suffix == ".gt", read=read, fixes_angles=True)
