"""The one table that every stage passes on."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from msgspec import UNSET
from numpy.typing import ArrayLike, DTypeLike, NDArray

from obbtool.arguments import one_each
from obbtool.arrays import Flags, Floats, Indices, Rows
from obbtool.boxes.kinds import BoxColumn, as_boxes, as_scores
from obbtool.errors import ObbError, counted, listed, quoted
from obbtool.names import Name, Names

Values = NDArray[np.object_]
"""A column of anything that JSON can hold, with UNSET where a box has no value."""


@dataclass(frozen=True, eq=False)
class Origins:
    """Where each box was read: a place such as "dets.jsonl, line", and its number there."""

    places: Names
    numbers: Indices

    @classmethod
    def within(cls, place: str, numbers: ArrayLike) -> Self:
        numbers = np.asarray(numbers, np.int64)
        return cls(Names.repeated(place, len(numbers)), numbers)

    def __getitem__(self, rows: Rows) -> Self:
        return type(self)(self.places[rows], self.numbers[rows])

    def locate(self, row: int) -> str:
        return f"{self.places.table[self.places.codes[row]]} {self.numbers[row]}"


@dataclass(frozen=True)
class Facts:
    """What a file says of its images and classes, beside its boxes. Records do not carry these."""

    sizes: dict[Name, tuple[float, float]] = field(default_factory=dict)
    pictures: dict[Name, str] = field(default_factory=dict)
    """The file name of an image's picture."""
    aliases: dict[Name, Name] = field(default_factory=dict)
    """From another name for an image, such as its COCO id, to its name here."""
    class_ids: dict[int, str] = field(default_factory=dict)
    """A COCO file's categories."""
    class_list: tuple[str, ...] = ()
    """The classes in the order that the user gave."""
    numbering: str | None = None
    """What numeric labels are: an "index" from 0, "coco" ids, or "unsettled" between 0 and 1."""

    @classmethod
    def merged(cls, parts: Sequence[Self]) -> Self:
        whole = cls(
            class_list=next((part.class_list for part in parts if part.class_list), ()),
            numbering=next((part.numbering for part in parts if part.numbering), None),
        )
        for part in parts:
            whole.sizes.update(part.sizes)
            whole.pictures.update(part.pictures)
            whole.class_ids.update(part.class_ids)
            for alias, name in part.aliases.items():  # One that means two images means neither.
                whole.aliases[alias] = name if whole.aliases.get(alias, name) == name else None
        return replace(
            whole, aliases={a: name for a, name in whole.aliases.items() if name is not None}
        )


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Detections:
    """Boxes with their images, classes and scores, as columns. Ground truth is the same table.

    Make one with `obbtool.read` or `Detections.from_arrays`; index it to select rows.

    >>> found = Detections.from_arrays(
    ...     [[9, 9, 4, 2, 0.3], [30, 9, 4, 2, 0]], scores=[0.9, 0.2], labels=["ship", "buoy"]
    ... )
    >>> found[found.scores > 0.5].labels.tolist()
    ['ship']
    """

    geometry: BoxColumn
    images: Names
    labels: Names
    origins: Origins
    scores: Floats | None = None
    """None if no box has a score; otherwise NaN for any box without one."""
    extras: Mapping[str, Values] = field(default_factory=dict)
    """All other keys of the records, `difficult` among them."""
    facts: Facts = field(default_factory=Facts)

    @classmethod
    def from_arrays(
        cls,
        boxes: ArrayLike,
        *,
        scores: ArrayLike | None = None,
        labels: ArrayLike | None = None,
        images: ArrayLike | None = None,
        difficult: ArrayLike | None = None,
    ) -> Self:
        """Build from an array of boxes, and one value a box for each other column.

        Labels and images are text or whole numbers; a single one serves all the boxes. The
        arrays are copied.
        """
        checked = as_boxes(boxes, "boxes").copy()
        count = len(checked)
        extras = {}
        if difficult is not None:
            flags = one_each(np.asarray(difficult), count, "difficult")
            if flags.dtype.kind not in "biuf":
                raise ObbError(f"difficult: expected booleans, but got type {flags.dtype}.")
            extras["difficult"] = (flags != 0).astype(object)
        return cls(
            geometry=BoxColumn(checked),
            images=_as_names(images, count, "images"),
            labels=_as_names(labels, count, "labels"),
            origins=Origins.within("row", np.arange(count)),
            scores=None if scores is None else as_scores(scores, count).copy(),
            extras=extras,
        )

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        """All the rows of several tables, in order."""
        if len(parts) <= 1:
            return parts[0] if parts else cls.from_arrays([])
        filled = [part for part in parts if len(part)] or parts
        scores = None
        if any(part.scores is not None for part in filled):
            scores = np.concatenate(
                [np.full(len(p), np.nan) if p.scores is None else p.scores for p in filled]
            )
        keys = dict.fromkeys(key for part in parts for key in part.extras)
        return cls(
            geometry=BoxColumn.concatenate([part.geometry for part in parts]),
            images=Names.concatenate([part.images for part in parts]),
            labels=Names.concatenate([part.labels for part in parts]),
            origins=Origins(
                Names.concatenate([part.origins.places for part in parts]),
                np.concatenate([part.origins.numbers for part in parts]),
            ),
            scores=scores,
            extras={key: np.concatenate([part._extra(key) for part in parts]) for key in keys},
            facts=Facts.merged([part.facts for part in parts]),
        )

    def __len__(self) -> int:
        return len(self.geometry)

    def __getitem__(self, rows: Rows | Sequence[int] | int) -> Self:
        if isinstance(rows, slice) or (isinstance(rows, np.ndarray) and rows.ndim == 1):
            picked: Rows = rows  # Costs only the rows picked, which writing a folder relies on.
        elif (picked := np.atleast_1d(np.arange(len(self))[rows])).ndim > 1:
            raise ObbError("rows are picked by indices, a slice, or a boolean for each box.")
        return type(self)(
            geometry=self.geometry[picked],
            images=self.images[picked],
            labels=self.labels[picked],
            origins=self.origins[picked],
            scores=None if self.scores is None else self.scores[picked],
            extras={key: column[picked] for key, column in self.extras.items()},
            facts=self.facts,
        )

    def __repr__(self) -> str:
        images, classes = len(self.images.table), len(self.labels.table)
        sizes = counted(len(self), "box"), counted(images, "image"), counted(classes, "class")
        return f"<Detections: {', '.join(sizes)}>"

    @cached_property
    def boxes(self) -> Floats:
        """One row a box, ready for `obbtool.iou`. If kinds are mixed, all come as polygons."""
        boxes = self.geometry.uniform().view()
        boxes.flags.writeable = False  # They were checked once, and are trusted from then on.
        return boxes

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        """Where boxes are wanted, a table stands for its own."""
        return np.array(self.boxes, dtype) if copy else np.asarray(self.boxes, dtype)

    @property
    def difficult(self) -> Flags:
        """Whether each box is flagged as too hard to count."""
        flags = self.extras.get("difficult")
        return np.zeros(len(self), bool) if flags is None else flags.astype(bool)

    def required_scores(self) -> Floats:
        """Every box's score, or an error that locates the first box without one."""
        scores = np.full(len(self), np.nan) if self.scores is None else self.scores
        if (missing := np.isnan(scores)).any():
            row = int(missing.argmax())
            others = [key for key in self.extras if key != "difficult"]
            raise ObbError(
                f"{self.origins.locate(row)}: this box has no score"
                + (f" (its other keys are {listed(others)})" if others else "")
                + '. Give each detection a "score", or name its column with --field score=NAME '
                "or, in a bare array, --columns box,score; five numbers alone are an rbox. Label "
                "files hold no scores."
            )
        return scores

    def _extra(self, key: str) -> Values:
        return self.extras[key] if key in self.extras else np.full(len(self), UNSET, object)


def check_is_table(value: object) -> None:
    """Refuse a path or an array where a table is needed."""
    if not isinstance(value, Detections):
        raise ObbError(
            f"expected Detections, but got {type(value).__name__}. Make them with obbtool.read or "
            "Detections.from_arrays."
        )


def as_tables(value: Detections | Sequence[Detections]) -> list[Detections]:
    """One table or several, as a list."""
    tables: list[Any] = list(value) if isinstance(value, list | tuple) else [value]
    for table in tables:
        check_is_table(table)
    return tables


def as_name(value: Any) -> Name:
    """Text, a whole number (3.0 becomes 3) or None; raises TypeError for all else."""
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, float) and value.is_integer():
        return int(value)
    if value is None or (isinstance(value, str | int) and not isinstance(value, bool)):
        return value
    raise TypeError(f"{quoted(value)} is neither text nor a whole number")


def _as_names(values: ArrayLike | None, count: int, name: str) -> Names:
    try:
        array = np.asarray(values, object)
        if array.ndim == 0:
            return Names.repeated(as_name(array.item()), count)
        return Names.of(one_each(array, count, name).tolist()).renamed(as_name)
    except TypeError as error:
        raise ObbError(f"{name}: {error}.") from None
