"""Build a table one shape at a time, for the readers of other tools' annotations."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence, Sized
from dataclasses import replace
from typing import Any

from obbtool.core.boxes import KINDS, MAX_CORNERS
from obbtool.core.detections import Detections, passing_key
from obbtool.core.errors import ObbError, quoted, warn
from obbtool.core.images import ImageTable, Size, bare_name
from obbtool.core.names import Name, Origins
from obbtool.io.files.columns import as_values, columns_of
from obbtool.io.files.source import InputFile
from obbtool.io.options import ReadOptions
from obbtool.io.tables import records
from obbtool.io.tables.leftovers import with_unread

_NO_AREA = "no area"
"""Marks a record that `add` is to skip."""


class TableBuilder:
    def __init__(self, file: InputFile, unit: str, options: ReadOptions) -> None:
        """Places in the file are counted in `unit`s, such as lines."""
        self.file, self.options, self._place = file, options, f"{file.name}, {unit}"
        self._unread: list[Mapping[str, Any]] = []
        self._records: list[records.Record] = []
        self._numbers: list[int] = []
        self._skipped: Counter[str] = Counter()
        self._images: dict[Name, None] = {}
        self._sizes: dict[Name, Size] = {}
        self._files: dict[Name, str] = {}
        self._aliases: dict[Name, Name] = {}

    def place(self, number: int) -> str:
        return f"{self._place} {number}"

    def add(
        self,
        number: int,
        record: records.Record,
        others: Mapping[str, Any] = {},
        *,
        unread: Mapping[str, Any] = {},
    ) -> None:
        """Add a record, the tool's `others` keys to pass through, and what else the object has.

        A key that clashes gets the prefix `source_`. The `unread` is only searched for geometry.
        """
        if _NO_AREA in record:
            self.skip("polygon of fewer than three points")
            return
        if others:
            record = {passing_key(key): value for key, value in others.items()} | record
        self._records.append(record)
        self._numbers.append(number)
        if not record.keys().isdisjoint(KINDS):
            self._unread.append(unread)

    def check_parallel(self, **lists: Sized) -> None:
        """For a document with an item for each box in each of several lists."""
        if len(set(map(len, lists.values()))) > 1:
            lengths = ", ".join(f"{key} has {len(own):,}" for key, own in lists.items())
            raise ObbError(f"{self.file.name}: each box needs an item in each list, but {lengths}.")

    def origins(self, count: int) -> Origins:
        return Origins.counting(self._place, count)

    def skip(self, shape: str, count: int = 1) -> None:
        if count:
            self._skipped[shape] += count
            self.file.is_read_whole = False

    def outline(self, number: int, points: Sequence[Sequence[Any]]) -> records.Record:
        """A quad or polygon from points. A repeated closing point and z coordinates are dropped."""
        corners = list(points[:-1] if len(points) > 3 and points[0] == points[-1] else points)
        if len(corners) < 3 and all(len(point) != 1 for point in corners):
            return {_NO_AREA: True}
        if len(corners) > MAX_CORNERS or min(map(len, corners)) < 2:
            raise records.not_a_polygon(self.place(number), len(corners))
        corners += corners[-1:] * (4 - len(corners))  # So that formats of quads can hold it.
        return {
            "quad" if len(corners) == 4 else "poly": [n for point in corners for n in point[:2]]
        }

    def upright(self, corners: Sequence[float], degrees: float) -> records.Record:
        """An hbox, or the rbox that it becomes when it is turned clockwise about its centre."""
        left, top, right, bottom = corners
        centre = (left + right) / 2, (top + bottom) / 2
        rbox = [*centre, right - left, bottom - top, math.radians(degrees)]
        return {"rbox": rbox} if degrees else {"hbox": list(corners)}

    def images(self, listed: Iterable[tuple[Name, Any, Any, Any]]) -> list[Name]:
        """Declare images as (file name, width, height, alias), and return their names.

        Folders and extensions are stripped, unless two names would then collide.
        """
        given = list(listed)
        bare = [bare_name(name) if isinstance(name, str) else name for name, *_ in given]
        are_apart = len(set(bare)) == len({name for name, *_ in given})
        names = bare if are_apart else [name for name, *_ in given]
        for name, (file_name, width, height, other) in zip(names, given, strict=True):
            self._images[name] = None
            if file_name != name:
                self._files[name] = str(file_name)
            if other is not None:
                self._aliases[other] = name
            if size := _size(width, height):
                self._sizes[name] = size
        return names

    def only_image(self, stated: str | None, width: Any, height: Any) -> Name:
        """Declare the image of a single-image annotation file.

        In a folder the file's name decides, since the name within is often stale after a rename.
        """
        stem, stated = self.file.stem, (stated or "").strip() or None
        if stated and stem and self.options.files_are_images and bare_name(stated) != stem:
            return self.images([(stem, width, height, bare_name(stated))])[0]
        return self.images([(stated or stem, width, height, stem)])[0]

    def table(self, rest: Mapping[str, Any] = {}, whole: Detections | None = None) -> Detections:
        """`rest` is the part of the document that the reader does not know.

        `whole` stands for the records, for a reader that has its own columns.
        """
        table = whole
        if table is None:
            table = records.from_records(self._records, Origins.within(self._place, self._numbers))
            unread = columns_of(self._unread).items() if any(self._unread) else ()
            table = with_unread(table, {key: as_values(column) for key, column in unread})
        self._refuse_other_shapes(rest, has_boxes=bool(len(table)))
        if self._skipped:
            shapes = ", ".join(
                f"{count:,} of type {shape}" for shape, count in self._skipped.items()
            )
            warn(f"{self.file.name}: skipped the shapes that are not boxes: {shapes}.")
        known = (name for name in self._images if name is not None)
        stated = ImageTable(sizes=self._sizes, files=self._files, aliases=self._aliases)
        image_table = ImageTable.merged([table.image_table, stated])
        return replace(table, images=table.images.listing(known), image_table=image_table)

    def _refuse_other_shapes(self, rest: Mapping[str, Any], has_boxes: bool) -> None:
        if not rest:
            return
        from obbtool.io.tables.clues import objects_in

        for key in objects_in(rest, is_eager=not has_boxes):
            if not self.options.ignores(key):
                raise ObbError(
                    f"{self.file.name}: {quoted(key)} seems to hold boxes, in a layout that is not "
                    "read. Write them as CSV or JSON Lines, or ignore them with "
                    f"{self.options.spell('fields', {'_': key.partition('.')[0]})}."
                )


def paired(numbers: Sequence[Any]) -> list[Sequence[Any]]:
    """Split a flat list of coordinates into points. A leftover number is refused later."""
    return [numbers[start : start + 2] for start in range(0, len(numbers), 2)]


def _size(width: Any, height: Any) -> tuple[float, float] | None:
    """Parse an image size. None if it is missing or 0, as tools write for an unknown size."""
    try:
        size = float(width), float(height)
    except (TypeError, ValueError):
        return None
    return size if all(0 < side < 1e9 for side in size) else None
