"""What the readers saw and did not use."""

import re
from collections.abc import Iterator

from obbtool.boxes.kinds import HBOX
from obbtool.detections import Detections
from obbtool.errors import quoted, warn
from obbtool.files.source import InputFile
from obbtool.formats.base import ReadOptions

_FOREIGN_KEYS = {
    "image": ("image", "image_id", "image_name", "img", "img_id", "file_name", "filename"),
    "label": ("label", "category", "category_id", "class", "class_id", "class_name", "cls"),
}


class Leftovers:
    """The account of one input, which may be many files."""

    def __init__(self, options: ReadOptions) -> None:
        self._options = options

    def gathered(self, file: InputFile, parts: Iterator[Detections]) -> Iterator[Detections]:
        """Pass on a file's parts, and take note of what its reader left."""
        return parts

    def settled(self, table: Detections) -> Detections:
        """The whole input's table, once every leftover has been used or named."""
        _warn_of_foreign_keys(table)
        return table


def _warn_of_foreign_keys(detections: Detections) -> None:
    """Warn about keys that look like an angle, an image or a class, but are not read as one.

    Otherwise boxes would silently lose their angles, or be pooled across images or classes.
    """
    turns = [
        key
        for key in detections.extra_columns
        if re.match("angle|rotation|theta", key, re.IGNORECASE)
    ]
    if turns and len(detections) and detections.geometry.kinds() == {HBOX}:
        warn(
            f"{detections.origins.locate(0)}: these boxes are read as upright, and "
            f"{quoted(turns[0])} does not turn them. Give cx, cy, w, h and angle for that."
        )
    for own, names in ("image", detections.images), ("label", detections.labels):
        foreign = [key for key in detections.extra_columns if key.lower() in _FOREIGN_KEYS[own]]
        if foreign and names.table == (None,):
            warn(
                f'{detections.origins.locate(0)}: no record has "{own}", so all count as one. '
                f'If {quoted(foreign[0])} means that, rename it to "{own}".'
            )
