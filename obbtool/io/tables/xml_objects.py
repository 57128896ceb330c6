"""Build one table from the objects in XML files. Objects with one layout are read as columns."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from msgspec import UNSET

from obbtool.core.boxes import HBOX, Boxes, BoxKind
from obbtool.core.detections import Detections
from obbtool.io.files.columns import Coded, Columns, columns_of
from obbtool.io.files.xml import Node, Repeat
from obbtool.io.tables import records
from obbtool.io.tables.builder import (
    TOO_FEW_POINTS,
    TableBuilder,
    joint_origins,
    joint_table,
    rectangle_record,
    with_unread_columns,
)


class Group(Repeat):
    """All the objects that have one layout. A reader adds their boxes, and sets their `columns`."""

    def __init__(self, layout: Node) -> None:
        super().__init__(layout, [], [])
        self.rows: list[int] = []
        self.builders: list[TableBuilder] = []
        self.columns: dict[str, list[Any]] = defaultdict(list)
        self.boxes: Boxes | None = None
        self.records: list[records.Record] = []
        """In place of `boxes`, if they may differ in kind: a record of each object's box."""

    def locate(self, position: int) -> str:
        return self.builders[position].place(self.lines[position])

    def add_boxes(self, paths: list[str], kind: BoxKind) -> None:
        """Add the boxes whose numbers are at these paths."""
        self.boxes = Boxes(self.numbers(paths, self.locate), kind)

    def add_rectangles(self, paths: list[str], rotation: str) -> None:
        """Add hboxes. One with clockwise degrees at the path `rotation` becomes an rbox."""
        if not self.layout.word(rotation):
            self.add_boxes(paths, HBOX)
            return
        hboxes, degrees = self.numbers(paths, self.locate), self.numbers([rotation], self.locate)
        self.records = list(map(rectangle_record, hboxes.tolist(), degrees[:, 0].tolist()))

    def add_polygons(self, polygons: Iterable[Sequence[Sequence[Any]]]) -> None:
        """Add a list of points for each object. One with too few is skipped."""
        for builder, line, points in zip(self.builders, self.lines, polygons, strict=True):
            self.records.append(record := builder.polygon(line, points))
            builder.skip(TOO_FEW_POINTS, TOO_FEW_POINTS in record)


class XmlObjects:
    """Collects the objects of one or more files, in groups by their layout."""

    def __init__(self) -> None:
        self._builders: list[TableBuilder] = []
        self._rests: list[Mapping[str, Any]] = []
        self._lines: list[list[int]] = []
        self._groups: dict[object, Group] = {}
        self._count = 0

    def start_file(self, builder: TableBuilder, rest: Mapping[str, Any]) -> None:
        """Begin a file. `rest` is the part of it that the reader does not know."""
        self._builders.append(builder)
        self._rests.append(rest)
        self._lines.append([])

    def add(self, repeat: Repeat, **columns: list[Any]) -> None:
        """Add objects of the current file, with any columns that are already known."""
        if (group := self._groups.get(repeat.layout.key)) is None:
            group = self._groups[repeat.layout.key] = Group(repeat.layout)
        group.layout.note_read(repeat.layout)
        group.lines += repeat.lines
        group.values += repeat.values
        group.rows += range(self._count, self._count + len(repeat))
        group.builders += self._builders[-1:] * len(repeat)
        for key, values in columns.items():
            group.columns[key] += values
        self._lines[-1] += repeat.lines
        self._count += len(repeat)

    def groups(self) -> Iterable[Group]:
        return self._groups.values()

    def table(self) -> Detections:
        """The finished table, once every group has its boxes."""
        origins, groups = joint_origins(self._builders, self._lines), self.groups()
        parts = [(np.array(group.rows), group.boxes) for group in groups if group.boxes]
        rows = np.array([row for group in groups if group.records for row in group.rows], np.int64)
        shapes = columns_of([record for group in groups for record in group.records])
        for positions, boxes in records.boxes_in_columns(shapes, origins[rows]):
            parts.append((rows[positions], boxes))

        has_box = records.rows_with_a_box(parts, self._count)
        kept, new_rows = np.flatnonzero(has_box), np.cumsum(has_box) - 1

        def join(columns_by_group: Iterable[Mapping[str, list[Any]]]) -> Columns:
            joined: dict[str, Any] = defaultdict(lambda: np.full(self._count, UNSET, object))
            for group, columns in zip(groups, columns_by_group, strict=True):
                indices = np.array(group.rows)
                for key, values in columns.items():
                    joined[key][indices] = np.fromiter(values, object, len(values))
            return {key: Coded.each(values[kept].tolist()) for key, values in joined.items()}

        # Several groups may share a part, whose rows are then out of order.
        parts = [(new_rows[np.sort(rows)], boxes[np.argsort(rows)]) for rows, boxes in parts]
        table = records.build_table(parts, join(group.columns for group in groups), origins[kept])
        table = with_unread_columns(table, join(group.unread() for group in groups))
        return joint_table(self._builders, self._rests, table)
