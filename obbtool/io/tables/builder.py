"""Build a table one shape at a time, for the readers of annotation tools' files."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence, Sized
from dataclasses import replace
from itertools import chain
from typing import Any

import numpy as np

from obbtool.core.boxes import KINDS, MAX_CORNERS
from obbtool.core.detections import Detections, to_extra_key
from obbtool.core.errors import ObbError, quote, warn
from obbtool.core.images import ImageTable, Size, image_stem
from obbtool.core.names import Name, Names, Origins
from obbtool.io.files.columns import Columns, as_values, columns_of
from obbtool.io.files.source import InputFile
from obbtool.io.options import ReadOptions
from obbtool.io.tables import records
from obbtool.io.tables.leftovers import with_unread_fields

TOO_FEW_POINTS = "polygon of fewer than three points"
"""How a warning names such a shape. It is also the key that tells `add` to skip the record."""


class TableBuilder:
    """Collects the boxes and images of one file, and warns once about the shapes that it skips.

    `item` is what error messages count to give a place in the file, such as "line" or "feature".
    """

    def __init__(self, file: InputFile, item: str, options: ReadOptions) -> None:
        self.file = file
        self.options = options
        self._place = f"{file.name}, {item}"
        self._records: list[records.Record] = []
        self._item_numbers: list[int] = []
        self._unread: list[Mapping[str, Any]] = []
        self._skipped: dict[str, int] = defaultdict(int)
        self._images: dict[Name, None] = {}
        self._sizes: dict[Name, Size] = {}
        self._file_names: dict[Name, str] = {}
        self._aliases: dict[Name, Name] = {}

    def place(self, number: int) -> str:
        """The start of an error message, such as "a.xml, line 3"."""
        return f"{self._place} {number}"

    def origins(self, count: int) -> Origins:
        """The places of the first `count` items."""
        return Origins.numbered(self._place, count)

    def declare_images(self, images: Iterable[tuple[Name, Any, Any, Any]]) -> list[Name]:
        """Declare images as (file name, width, height, alias), and return their names.

        A name is the file name without folder and extension, unless two names would then be equal.
        """
        images = list(images)
        file_names = [file_name for file_name, *_ in images]
        names = [image_stem(name) if isinstance(name, str) else name for name in file_names]
        if len(set(names)) != len(set(file_names)):
            names = file_names
        for name, (file_name, width, height, alias) in zip(names, images, strict=True):
            self._images[name] = None
            if file_name != name:
                self._file_names[name] = str(file_name)
            if alias is not None:
                self._aliases[alias] = name
            if size := _parse_size(width, height):
                self._sizes[name] = size
        return names

    def only_image(self, stated: str | None, width: Any, height: Any) -> Name:
        """Declare the image of a file that annotates a single image, and return its name.

        `stated` is the image name inside the file. In a folder, the annotation file's name is used
        instead, because the name inside is often stale after files were renamed.
        """
        stem, stated = self.file.stem, (stated or "").strip() or None
        if stated and stem and self.options.files_are_images and image_stem(stated) != stem:
            return self.declare_images([(stem, width, height, image_stem(stated))])[0]
        return self.declare_images([(stated or stem, width, height, stem)])[0]

    def add(
        self,
        number: int,
        record: records.Record,
        extras: Mapping[str, Any] = {},
        *,
        unread: Mapping[str, Any] = {},
    ) -> None:
        """Add the record that was found at item `number` of the file.

        `extras` are further keys to pass through. One that obbtool also uses gets the prefix
        `source_`. `unread` is the rest of the object, which is only searched for missed geometry.
        """
        if TOO_FEW_POINTS in record:
            self.skip(TOO_FEW_POINTS)
            return
        if extras:
            record = {to_extra_key(key): value for key, value in extras.items()} | record
        self._records.append(record)
        self._item_numbers.append(number)
        if not record.keys().isdisjoint(KINDS):
            self._unread.append(unread)

    def skip(self, shape_type: str, count: int = 1) -> None:
        """Count shapes that are not boxes, for the warning that `table` gives."""
        if count:
            self._skipped[shape_type] += count
            self.file.is_read_whole = False

    def polygon(self, number: int, points: Sequence[Sequence[Any]]) -> records.Record:
        """A record with a quad or a polygon. A repeated closing point and any z are dropped."""
        corners = list(points[:-1] if len(points) > 3 and points[0] == points[-1] else points)
        if len(corners) < 3 and all(len(point) != 1 for point in corners):
            return {TOO_FEW_POINTS: True}
        if len(corners) > MAX_CORNERS or min(map(len, corners)) < 2:
            raise records.corner_count_error(self.place(number), len(corners))
        # A triangle repeats its last corner, so that formats that hold only quads can hold it.
        corners += corners[-1:] * (4 - len(corners))
        kind = "quad" if len(corners) == 4 else "poly"
        return {kind: [coordinate for point in corners for coordinate in point[:2]]}

    def check_same_length(self, **lists: Sized) -> None:
        """Check a file's parallel lists, each of which must have one item for each box."""
        if len(set(map(len, lists.values()))) > 1:
            lengths = ", ".join(f"{key} has {len(items):,}" for key, items in lists.items())
            raise ObbError(
                f"{self.file.name}: the lists must have the same length, with one item for each "
                f"box, but {lengths}."
            )

    def table(self, rest: Mapping[str, Any] = {}, boxes: Detections | None = None) -> Detections:
        """The finished table, with every declared image.

        `rest` is the part of the document that the reader does not know, which must hold no boxes.
        A reader that builds whole columns passes them as `boxes`, and does not call `add`.
        """
        if boxes is None:
            origins = Origins.from_numbers(self._place, self._item_numbers)
            boxes = records.from_records(self._records, origins)
            boxes = with_unread_columns(boxes, columns_of(self._unread))
        return joint_table([self], [rest], boxes)

    def _finish(self, rest: Mapping[str, Any], has_boxes: bool) -> ImageTable:
        """Report what was not read, and return what is known of the declared images."""
        if any(rest.values()):
            self._refuse_unread_boxes(rest, has_boxes)
        if self._skipped:
            counts = ", ".join(f"{count:,} of type {name}" for name, count in self._skipped.items())
            warn(f"{self.file.name}: skipped the shapes that are not boxes: {counts}.")
        return ImageTable(sizes=self._sizes, files=self._file_names, aliases=self._aliases)

    def _refuse_unread_boxes(self, rest: Mapping[str, Any], has_boxes: bool) -> None:
        from obbtool.io.tables.clues import find_shape_keys

        for key in find_shape_keys(rest, is_eager=not has_boxes):
            if not self.options.ignores(key):
                raise ObbError(
                    f"{self.file.name}: {quote(key)} seems to hold boxes, in a layout that "
                    "obbtool does not read. Write them as CSV or JSON Lines, or ignore them with "
                    f"{self.options.spell('fields', {'_': key.partition('.')[0]})}."
                )


def joint_origins(builders: Sequence[TableBuilder], numbers: Sequence[Sequence[int]]) -> Origins:
    """The places of the items that have these numbers in each builder's file."""
    files = np.repeat(np.arange(len(builders)), list(map(len, numbers)))
    places = Names(files, tuple(builder._place for builder in builders))
    return Origins(places, np.fromiter(chain.from_iterable(numbers), np.int64, len(files)))


def joint_table(
    builders: Sequence[TableBuilder],
    rests: Sequence[Mapping[str, Any]],
    boxes: Detections,
) -> Detections:
    """One table for the builders of several files, with arguments as for `TableBuilder.table`.

    With several, the origins of `boxes` must come from `joint_origins`.
    """
    counts = np.bincount(boxes.origins.places.codes, minlength=len(builders))
    declared = [
        builder._finish(rest, has_boxes=bool(count))
        for builder, rest, count in zip(builders, rests, counts, strict=True)
    ]
    names = (name for builder in builders for name in builder._images if name is not None)
    return replace(
        boxes,
        images=boxes.images.with_names_first(names),
        image_table=ImageTable.merge([boxes.image_table, *declared]),
    )


def with_unread_columns(table: Detections, unread: Columns) -> Detections:
    """Attach the rest of the boxes' objects, which is only searched for missed geometry."""
    return with_unread_fields(table, {key: as_values(column) for key, column in unread.items()})


def rectangle_record(hbox: Sequence[float], degrees: float) -> records.Record:
    """A record with the hbox, or with the rbox that results from rotating it about its centre.

    The degrees are clockwise.
    """
    if not degrees:
        return {"hbox": list(hbox)}
    left, top, right, bottom = hbox
    centre = (left + right) / 2, (top + bottom) / 2
    return {"rbox": [*centre, right - left, bottom - top, math.radians(degrees)]}


def as_points(numbers: Sequence[Any]) -> list[Sequence[Any]]:
    """Split a flat list of coordinates into points. `TableBuilder.polygon` refuses an odd count."""
    return [numbers[start : start + 2] for start in range(0, len(numbers), 2)]


def _parse_size(width: Any, height: Any) -> tuple[float, float] | None:
    """An image size. None if it is missing or 0, which tools write for an unknown size."""
    try:
        size = float(width), float(height)
    except (TypeError, ValueError):
        return None
    return size if 0 < size[0] < 1e9 and 0 < size[1] < 1e9 else None
