"""The batches of a training loop: turning their arrays into tables.

Making a table and scoring it takes about a millisecond, however few boxes it has. So the arrays of
a batch are only checked and copied, and one pair of tables is made of many batches.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import accumulate
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from obbtool.backends.host import are_surely_valid
from obbtool.core.arguments import check_one_per_box
from obbtool.core.arrays import Indices, to_numpy
from obbtool.core.box_column import BoxColumn
from obbtool.core.boxes import Boxes
from obbtool.core.detections import Detections
from obbtool.core.names import Name, Names, as_names
from obbtool.core.units import MAX_NORMALISED, Unit, infer_unit_assuming_pixels, parse_unit
from obbtool.core.validation import are_valid, as_boxes, as_floats
from obbtool.io.tables.keys import COCO_CROWD_KEY

_EXTRAS = frozenset([COCO_CROWD_KEY, "area"])
_COLUMNS = frozenset(["labels", "scores", "difficult"])
_KEYS = _COLUMNS | {"boxes", "box", "angle", "unit", "images", "extras"}
_MAX_LONGITUDE = 180
_NEAR_ORIGIN = 50_000
"""Boxes whose numbers are all below this are not on a map in metres."""


class _Arrays(NamedTuple):
    """A copy of the ground truth or of the detections of one batch."""

    boxes: NDArray[Any]
    columns: dict[str, NDArray[Any]]
    """`labels`, `scores`, `difficult` and the extras, where they were given."""
    images: Indices | None
    """Each box's image within the batch. None if the batch is one image without a name."""
    layout: tuple[Any, ...] | None
    """The kind, unit, width and dtypes. None without boxes, which fits any layout."""


class ArrayBatch(NamedTuple):
    """One batch, which has been checked so that making its tables cannot fail."""

    truth: _Arrays
    found: _Arrays
    images: Sequence[Name]

    @classmethod
    def of(cls, truth: Mapping[str, Any], found: Mapping[str, Any]) -> Self | None:
        """Copy the arguments of `Detections.from_arrays` for both sides.

        Returns None if they are unusual or wrong in any way. The caller then makes tables of them,
        which explains what is wrong.
        """
        if not (objects := _copy(truth, None)) or not (detections := _copy(found, objects[1])):
            return None
        a, b = objects[0], detections[0]
        if a.layout and b.layout and ("labels" in a.columns) != ("labels" in b.columns):
            return None
        return cls(a, b, objects[1])

    @property
    def size(self) -> int:
        return len(self.truth.boxes) + len(self.found.boxes) + 1

    def fits(self, other: "ArrayBatch") -> bool:
        """Whether this batch can be in one table with the other, and with all that fit it."""
        truth, found = self.truth.layout, self.found.layout
        return truth in (None, other.truth.layout) and found in (None, other.found.layout)


class Tables(NamedTuple):
    """The ground truth and the detections of some whole images."""

    truth: Detections
    found: Detections
    invalid_boxes: int

    @classmethod
    def of(cls, batches: Sequence[ArrayBatch]) -> Self:
        """Join batches that all fit the same batch. Both tables list every image, by number."""
        starts = np.cumsum([0, *(len(batch.images) for batch in batches)])
        names = tuple(range(starts[-1]))
        tables, invalid = [], 0
        for sides in [batch.truth for batch in batches], [batch.found for batch in batches]:
            arguments, unit = _concatenate([side for side in sides if side.layout])
            table, invalid = from_model_output(**arguments)
            images = Names(_image_numbers(sides, starts), names)
            tables.append(replace(table, images=images, unit=unit or table.unit))
        return cls(tables[0], tables[1], invalid)


def from_model_output(
    boxes: ArrayLike, scores: ArrayLike | None = None, **columns: Any
) -> tuple[Detections, int]:
    """A table of the boxes, and how many were invalid. Those get no area, so they match nothing."""
    given = as_boxes(boxes, "boxes", columns.get("box"), columns.pop("angle", None))
    given = given.with_numbers(to_numpy(given.numbers))
    is_valid = np.ones(len(given), bool) if are_surely_valid(given) else are_valid(given)
    if scores is not None:
        scores = check_one_per_box(as_floats(scores, "scores"), len(given), "scores")
        is_valid &= np.isfinite(scores)
        scores = np.where(np.isfinite(scores), scores, np.finfo(scores.dtype).min)
    if columns.get("labels") is not None:
        labels = to_numpy(columns["labels"])
        if labels.dtype.kind == "f" and labels.shape == is_valid.shape:
            is_valid &= np.isfinite(labels)
            columns["labels"] = np.where(np.isfinite(labels), labels, -1)
    numbers = given.numbers if columns.get("box") else given.as_array()
    if invalid := len(is_valid) - int(np.count_nonzero(is_valid)):
        numbers = np.where(is_valid[:, None], numbers, 0)
    return Detections.from_arrays(numbers, scores=scores, **columns), invalid


def _copy(
    arguments: Mapping[str, Any], truth_images: Sequence[Name] | None
) -> tuple[_Arrays, Sequence[Name]] | None:
    """Copy one side, and list its images. The detections need the ground truth's list."""
    if not _KEYS.issuperset(arguments):
        return None
    boxes = as_boxes(arguments["boxes"], "boxes", arguments.get("box"), arguments.get("angle"))
    numbers = np.array(to_numpy(boxes.numbers), order="C")
    count, is_truth = len(numbers), truth_images is None

    extras = arguments.get("extras") or {}
    if not _EXTRAS.issuperset(extras):
        return None
    columns, dtypes = {}, []
    for key, values in (*arguments.items(), *extras.items()):
        if key in _COLUMNS or key in extras:
            if (column := _copy_column(key, values)) is None or column.shape != (count,):
                return None
            columns[key] = column
            dtypes.append((key, column.dtype))

    names: Sequence[Name] = (None,)
    codes = None
    if (given_images := arguments.get("images")) is not None:
        images = as_names(given_images, count, "images").as_text()
        images = images.with_names_first(truth_images or ())
        names, codes = images.table, images.codes
        if None in names or not names:
            return None
    if not (is_truth or names == truth_images):
        return None

    unit = None if arguments.get("unit") is None else parse_unit(arguments["unit"])
    if is_truth and count:
        boxes = boxes.with_numbers(numbers)
        is_usual = _are_usual_pixels(boxes)
        # Invalid detections are false positives, but invalid ground truth is an error.
        if "scores" in columns or not (
            is_usual or are_surely_valid(boxes) or are_valid(boxes).all()
        ):
            return None
        unit = unit or (Unit.PIXELS if is_usual else _infer_unit(boxes, codes, names))
    layout = (boxes.kind.name, unit, numbers.shape[1], numbers.dtype, dtypes) if count else None
    return _Arrays(numbers, columns, codes, layout), names


def _copy_column(key: str, values: Any) -> NDArray[Any] | None:
    """Copy a column, or return None unless its values are surely valid."""
    if key == "labels" and isinstance(values, list):
        return np.array(values, object) if {str, int}.issuperset(map(type, values)) else None
    try:
        column = to_numpy(values).copy()
    except (RuntimeError, TypeError, ValueError):
        return None
    if key != "labels":
        return column if column.dtype.kind in ("iuf" if key == "scores" else "biuf") else None
    if column.dtype.kind == "f":
        return column if all(map(float.is_integer, map(float, column.flat))) else None
    if column.dtype.kind == "U":  # Its dtype would change with the longest name.
        return column.astype(object)
    return column if column.dtype.kind in "iu" else None


def _are_usual_pixels(boxes: Boxes) -> bool:
    """A quick test that the boxes are valid, and cannot be taken for any unit but pixels."""
    if not are_surely_valid(boxes, _NEAR_ORIGIN):
        return False
    lengths = boxes.numbers[:, 2].tolist()  # Each kind of box has an x or a width there.
    if min(lengths) < MAX_NORMALISED:
        return False
    return max(lengths) > _MAX_LONGITUDE or not are_surely_valid(boxes, _MAX_LONGITUDE)


def _infer_unit(boxes: Boxes, codes: Indices | None, names: Sequence[Name]) -> Unit:
    """The unit that `Detections.from_arrays` would give these boxes."""
    images = Names(np.zeros(len(boxes), np.int64) if codes is None else codes, tuple(names))
    return infer_unit_assuming_pixels(BoxColumn(boxes), [images], doubt=Unit.AS_GIVEN)


def _concatenate(sides: Sequence[_Arrays]) -> tuple[dict[str, Any], Unit | None]:
    """The arguments of `from_arrays` for the boxes of all these sides, and their unit."""
    if not (sides and (layout := sides[0].layout)):
        return {"boxes": []}, None
    columns = {key: np.concatenate([s.columns[key] for s in sides]) for key in sides[0].columns}
    extras = {key: columns.pop(key) for key in _EXTRAS & columns.keys()}
    boxes = np.concatenate([side.boxes for side in sides])
    return columns | {"boxes": boxes, "box": layout[0], "extras": extras}, layout[1]


def _image_numbers(sides: Sequence[_Arrays], starts: Indices) -> Indices:
    """The image of each box, if the images of each side are numbered from its start."""
    counts = [len(side.boxes) for side in sides]
    numbers = np.repeat(starts[:-1], counts)
    for side, end in zip(sides, accumulate(counts), strict=True):
        if side.images is not None:
            numbers[end - len(side.images) : end] += side.images
    return numbers
