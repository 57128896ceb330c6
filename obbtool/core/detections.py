"""`Detections`, the table of boxes that every reader, operation and writer uses."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from types import MappingProxyType
from typing import Any, Self, TypeVar

import msgspec
import numpy as np
from msgspec import UNSET
from numpy.typing import ArrayLike, DTypeLike, NDArray

from obbtool.core.arguments import check_one_per_box
from obbtool.core.arrays import Floats, Mask, ObjectArray, Rows, to_numpy
from obbtool.core.box_column import BoxColumn
from obbtool.core.boxes import KINDS, Boxes
from obbtool.core.classes import EMPTY_CLASS_TABLE, ClassTable, parse_numbering
from obbtool.core.errors import ObbError, option, plural, quote, quote_list, warn
from obbtool.core.images import (
    CRS_KEY,
    EMPTY_IMAGE_TABLE,
    IMAGE_KEYS,
    SIZE_KEY,
    ImageLookup,
    ImageTable,
    as_size,
    warn_of_impossible_names,
)
from obbtool.core.names import Name, Names, Origins, as_name_list, as_names
from obbtool.core.units import Unit, common_unit, infer_unit_assuming_pixels, parse_unit
from obbtool.core.validation import argument_locator, as_boxes, as_floats, check_boxes, check_scores

RESERVED_KEYS = frozenset(["image", "label", "score", *KINDS])
"""The record keys that have dedicated columns. Neither they nor "difficult" can be extras."""


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Detections:
    """Boxes with their images, classes and scores, as columns. Ground truth uses this table too.

    Make one with `obbtool.read` or `Detections.from_arrays`. Index it with a mask, a slice or
    indices to select rows. The result still lists every image, so filtering by class loses none;
    use `on_images` to drop images. A table can be passed to any function that takes an array of
    boxes.

    Attributes
    ----------
    scores : ndarray of shape [N], or None
        None if no box has a score, and otherwise NaN for a box without one.
    images, labels : sequence of str or int
        A name for each row. They compare as arrays do, and have `tolist()`.
    unit : str
        The unit of the coordinates: "pixels", "normalised", "metres", "degrees", or "map" if every
        box has a coordinate system. Any other value means that the unit is uncertain.

    Examples
    --------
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
    difficulty: ObjectArray | None = None  # As the file gave it: a boolean, or DOTA's level.
    extra_columns: Mapping[str, ObjectArray] = field(default_factory=dict)
    # Values that only the scorer and the writer of the file's format use. They are not extras.
    format_columns: Mapping[str, NDArray[Any]] = field(default_factory=dict)
    image_table: ImageTable = field(default_factory=lambda: EMPTY_IMAGE_TABLE)
    class_table: ClassTable = EMPTY_CLASS_TABLE
    unit: Unit = Unit.PIXELS
    # For "image", "label", "score" or "angle": the input's fields that make it ambiguous.
    undecided: Mapping[str, tuple[str, ...]] = field(default_factory=dict)

    @classmethod
    def from_arrays(
        cls,
        boxes: ArrayLike | Mapping[str, Any] | None = None,
        *,
        bboxes: ArrayLike | None = None,
        scores: ArrayLike | None = None,
        labels: ArrayLike | None = None,
        images: ArrayLike | None = None,
        difficult: ArrayLike | None = None,
        extras: Mapping[str, ArrayLike] | None = None,
        box: str | None = None,
        angle: str | None = None,
        unit: str | None = None,
        class_numbers: str | None = None,
    ) -> Self:
        """Build a table from arrays, lists or tensors, which are checked and copied.

        Parameters
        ----------
        boxes : array_like of shape [N, 4], [N, 5], [N, 2K] or [N, K, 2]
            Axis-aligned boxes, rotated boxes, or corners. They can be mmdet's `HorizontalBoxes`,
            `RotatedBoxes` or `QuadriBoxes`. An `InstanceData` or a dict, such as `pred_instances`,
            also gives the scores and labels that you leave out.
        bboxes : array_like, optional
            mmdet's name for `boxes`. Give only one of the two.
        scores : array_like of shape [N], optional
            Leave out for ground truth.
        labels, images : str, int or array_like of shape [N], optional
            Each box's class and image, or one for all the boxes.
        difficult : array_like of bool, optional
            Which objects are marked as difficult. Most protocols ignore those.
        extras : mapping of str to array_like, optional
            More columns, of anything that JSON can hold.
        box : str, optional
            The kind of box, if the shape does not show it: "box3d" for [N, 7].
        angle : str, optional
            The convention of the angles, such as "deg-ccw", as for `obbtool.read`. By default,
            clockwise radians. `BoundingBoxes` always follow their format.
        unit : {"pixels", "normalised", "metres"}, optional
            The unit of the coordinates. Arrays are treated as normalised only if this says so.
        class_numbers : {"index", "id"}, optional
            Whether numeric labels are positions in a list of classes, or COCO's category ids.

        Returns
        -------
        Detections
        """
        if (boxes is None) == (bboxes is None):
            raise ObbError("give the boxes once, either as `boxes` or as `bboxes`.")
        if has_fields(boxes):
            keywords: dict[str, Any] = {"scores": scores, "labels": labels, "images": images}
            keywords |= {"difficult": difficult, "extras": extras, "box": box, "unit": unit}
            keywords |= {"angle": angle, "class_numbers": class_numbers}
            stated = {key: value for key, value in keywords.items() if value is not None}
            return cls.from_arrays(**array_arguments(boxes, "boxes") | stated)
        given = as_boxes(
            _unwrap_mmdet_boxes(bboxes if boxes is None else boxes), "boxes", box, angle
        )
        given = given.with_numbers(to_numpy(given.numbers).copy())
        check_boxes(given, argument_locator("boxes"))
        count, difficulty = len(given), None
        if scores is not None:
            scores = check_one_per_box(as_floats(scores, "scores"), count, "scores").copy()
            check_scores(scores, argument_locator("scores"))
        if difficult is not None:
            marks = check_one_per_box(to_numpy(difficult), count, "difficult")
            if marks.dtype.kind not in "biuf":
                raise ObbError(f"difficult: expected booleans, but got type {marks.dtype}.")
            difficulty = (marks != 0).astype(object)
        columns = {
            key: _as_extra_column(key, values, count) for key, values in (extras or {}).items()
        }
        table = cls(
            geometry=BoxColumn(given),
            images=as_names(images, count, "images"),
            labels=as_names(labels, count, "labels"),
            origins=Origins.numbered("row", count, first=0),
            scores=scores,
            difficulty=difficulty,
            extra_columns=columns,
        )
        table = image_keys_to_table(table)
        if class_numbers is not None:
            class_table = ClassTable(numbering=parse_numbering(class_numbers), is_declared=True)
            table = replace(table, class_table=class_table)
        if unit is not None:
            return replace(table, unit=parse_unit(unit))
        inferred = infer_unit_assuming_pixels(table.geometry, [table.images], doubt=Unit.AS_GIVEN)
        return table if inferred is table.unit else replace(table, unit=inferred)

    @classmethod
    def from_ultralytics(
        cls, results: Any, images: Iterable[str | int] | None = None
    ) -> Detections:
        """Build a table from what an Ultralytics model's `predict` or `track` returns.

        Parameters
        ----------
        results : Results, or an iterable of them
            Oriented boxes become rboxes, and others hboxes. Track ids become the extra `track_id`.
        images : iterable of str or int, optional
            A name for each result. By default, its file's name without the extension.

        Returns
        -------
        Detections
        """
        from obbtool.core.interchange import ultralytics_columns, ultralytics_images

        # Only the columns are kept, because each result of a stream holds its whole image.
        paths, sizes, parts, classes = [], [], [], ()
        for result in [results] if hasattr(results, "orig_shape") else results:
            parts.append(ultralytics_columns(result))
            paths.append(result.path)
            sizes.append((result.orig_shape[1], result.orig_shape[0]))
            classes = tuple(result.names[number] for number in sorted(result.names))
        names = ultralytics_images(paths, images)
        tables = [
            cls.from_arrays(**columns, images=name, unit="pixels")
            for name, columns in zip(names, parts, strict=True)
        ]
        return replace(
            cls.concatenate(tables),
            image_table=ImageTable(sizes=dict(zip(names, sizes, strict=True))),
            class_table=ClassTable(listed=classes),
        )

    @classmethod
    def from_supervision(cls, detections: Any, image: str | int | None = None) -> Self:
        """Build a table from a `supervision.Detections`.

        Parameters
        ----------
        detections : supervision.Detections
            Oriented corners and class names are used if it has them. The rest of its `data`
            becomes extras, as do `class_id` and `track_id`.
        image : str or int, optional
            The name of the image that the boxes are on.

        Returns
        -------
        Detections
        """
        from obbtool.core.interchange import supervision_columns

        return cls.from_arrays(**supervision_columns(detections), images=image)

    @classmethod
    def concatenate(cls, parts: Sequence[Detections]) -> Detections:
        """Join the rows of several tables, in order.

        Parameters
        ----------
        parts : sequence of Detections
            The tables. Equal image names in different tables refer to the same image.

        Returns
        -------
        Detections
        """
        if len(parts) <= 1:
            return parts[0] if parts else cls.from_arrays([])
        if keys := _conflicting_image_keys(parts):
            parts = [image_keys_to_columns(part, keys) for part in parts]
        filled = [part for part in parts if len(part)] or parts
        lengths = list(map(len, filled))

        def join_by_key(mappings: list[Mapping[str, Any]]) -> dict[str, Any]:
            keys = dict.fromkeys(key for columns in mappings for key in columns)
            return {
                key: _concatenate_columns([columns.get(key) for columns in mappings], lengths)
                for key in keys
            }

        return Detections(
            geometry=BoxColumn.concatenate([part.geometry for part in parts]),
            images=Names.concatenate([part.images for part in parts]),
            labels=Names.concatenate([part.labels for part in parts]),
            origins=Origins.concatenate([part.origins for part in parts]),
            scores=_concatenate_columns([part.scores for part in filled], lengths),
            difficulty=_concatenate_columns([part.difficulty for part in filled], lengths),
            extra_columns=join_by_key([part.extra_columns for part in filled]),
            format_columns=join_by_key([part.format_columns for part in filled]),
            image_table=ImageTable.merge([part.image_table for part in parts]),
            class_table=ClassTable.merge(list(map(_class_table_for_merging, parts))),
            unit=common_unit(part.unit for part in filled),
            undecided={
                role: tuple(
                    dict.fromkeys(n for part in parts for n in part.undecided.get(role, ()))
                )
                for role in dict.fromkeys(role for part in parts for role in part.undecided)
            },
        )

    def __len__(self) -> int:
        return len(self.geometry)

    def __getitem__(self, rows: Rows | Sequence[int] | int) -> Self:
        if isinstance(rows, slice) or (isinstance(rows, np.ndarray) and rows.ndim == 1):
            picked: Rows = rows  # Fast for a few rows of a large table.
        elif (picked := np.atleast_1d(np.arange(len(self))[rows])).ndim > 1:
            raise ObbError(
                "this index has too many dimensions: rows are picked by indices, a slice, or a "
                "boolean for each box."
            )
        return type(self)(
            geometry=self.geometry[picked],
            images=self.images[picked],
            labels=self.labels[picked],
            origins=self.origins[picked],
            scores=None if self.scores is None else self.scores[picked],
            difficulty=None if self.difficulty is None else self.difficulty[picked],
            extra_columns={key: column[picked] for key, column in self.extra_columns.items()},
            format_columns={key: column[picked] for key, column in self.format_columns.items()},
            image_table=self.image_table,
            class_table=self.class_table,
            unit=self.unit,
            undecided=self.undecided,
        )

    def __repr__(self) -> str:
        images, classes = len(self.images.table), len(self.labels.used())
        sizes = plural(len(self), "box"), plural(images, "image"), plural(classes, "class")
        return f"<Detections: {', '.join(sizes)}>"

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        return np.array(self.boxes, dtype) if copy else np.asarray(self.boxes, dtype)

    @cached_property
    def boxes(self) -> Floats:
        """A read-only array with a row for each box. If kinds are mixed, all are corners."""
        boxes: Floats = self.shapes.as_array().view()
        boxes.flags.writeable = False  # They are checked only once, so they must not change.
        return boxes

    @cached_property
    def shapes(self) -> Boxes:
        """All the boxes as one `Boxes`. If kinds are mixed, they become polygons."""
        return self.geometry.to_boxes()

    @property
    def difficult(self) -> Mask:
        """Whether each box is marked as difficult."""
        levels = self.difficulty
        return np.zeros(len(self), bool) if levels is None else levels.astype(bool)

    @property
    def extras(self) -> Mapping[str, NDArray[Any]]:
        """The other keys of the records, each as a read-only array with a value for every box.

        They include `image_size` and `crs`, if those are known. For a box that has no value, a
        column of floats holds NaN and any other column holds None.
        """
        return MappingProxyType(self._extras)

    def on_images(self, names: Iterable[str | int]) -> Self:
        """Keep only the named images and their boxes, such as one split of a data set.

        Parameters
        ----------
        names : iterable of str or int
            The images to keep. A name may include a folder or an image file's extension, and whole
            numbers may be COCO ids. A name that is not in the table selects nothing.

        Returns
        -------
        Detections

        Examples
        --------
        >>> table = Detections.from_arrays([[0, 0, 4, 2], [1, 1, 5, 3]], images=["P1", "P2"])
        >>> table.on_images(["val/P2.png"]).images.tolist()
        ['P2']
        """
        given = [n.strip() if isinstance(n, str) else n for n in as_name_list(names, "names")]
        resolved = self.image_lookup.resolve(given, same_folder=True)
        warn_of_impossible_names(
            [name for name in resolved if resolved[name] is None], self.images.table
        )
        wanted = set(resolved.values())
        kept = [name for name in self.images.table if name is not None and str(name) in wanted]
        return select_images(self, kept)

    def to_supervision(self, classes: Sequence[str] | None = None) -> Any:
        """Convert one image's boxes to a `supervision.Detections`.

        Oriented corners are stored in its `data`.

        Parameters
        ----------
        classes : sequence of str, optional
            The class names, in the order of their `class_id`. By default, the class list that the
            table was read with, or its model's list. Without any list, names get no `class_id`.

        Returns
        -------
        supervision.Detections
        """
        from obbtool.core.interchange import as_supervision

        if len(images := self.images.used()) > 1:
            raise ObbError(
                "supervision's Detections hold the boxes of one image, but these boxes are in the "
                f"images {quote_list(images, 3)}. Select one image with the method `on_images`."
            )
        extras = {key: column for key, column in self.extras.items() if key not in IMAGE_KEYS}
        order = self.class_table.listed if classes is None else classes
        return as_supervision(self.shapes, self.scores, self.labels.tolist(), extras, order)

    def required_scores(self) -> Floats:
        """Return the scores, or raise an error if any box has none."""
        scores = np.full(len(self), np.nan) if self.scores is None else self.scores
        if (missing := np.isnan(scores)).any():
            others = f" (its other keys are {quote_list(self.extra_columns)})"
            raise ObbError(
                f"{self.origins.locate(int(missing.argmax()))}: this box has no "
                f"score{others if self.extra_columns else ''}. Is this file ground truth instead "
                "of detections? If the score has another name, pass "
                f"{option('fields', {'score': 'NAME'})}. If the columns have no names, pass "
                f"{option('columns', 'box,score')}. Without that option, a row of five numbers is "
                "read as a rotated box with no score."
            )
        return scores

    @cached_property
    def _extras(self) -> dict[str, NDArray[Any]]:
        columns = image_keys_to_columns(self).extra_columns
        return {key: as_public_column(column) for key, column in columns.items()}

    @cached_property
    def image_lookup(self) -> ImageLookup:
        """Finds this table's images by other spellings of their names."""
        full_lookup, names = self.image_table.full_lookup, self.images.table
        if full_lookup and full_lookup.covers(names):
            return full_lookup
        return ImageLookup(names, self.image_table.aliases)


_Table = TypeVar("_Table", bound=Detections)
_BOX_KEYS, _MASKS_KEY = ("boxes", "bboxes"), "masks"
_COLUMN_KEYS = tuple(inspect.signature(Detections.from_arrays).parameters)[len(_BOX_KEYS) :]
_OTHER_KEYS = frozenset([*_COLUMN_KEYS, _MASKS_KEY])


def has_fields(value: object) -> bool:
    """Whether this is a dict, or one of mmengine's containers, such as `InstanceData`."""
    return isinstance(value, (dict, Mapping)) or hasattr(value, "metainfo_keys")


def array_arguments(fields: Any, name: str) -> dict[str, Any]:
    """Return the arguments of `Detections.from_arrays` that a dict or an `InstanceData` holds."""
    arguments = dict(fields.items())
    others = arguments.keys() - _OTHER_KEYS
    if len(others) != 1 or (key := others.pop()) not in _BOX_KEYS:
        raise ObbError(
            f"{name} has the keys [{quote_list(fields.keys(), 9)}]. Give one dict with the key "
            "'boxes' or 'bboxes', such as mmdet's `pred_instances`, and optionally "
            f"{quote_list(_COLUMN_KEYS, 9)}. Remove any other key."
        )
    if _MASKS_KEY in arguments:
        del arguments[_MASKS_KEY]
        warn(f"{name}: the masks were left out; only the boxes are read.")
    arguments["boxes"] = _unwrap_mmdet_boxes(arguments.pop(key))
    return arguments


def _unwrap_mmdet_boxes(boxes: Any) -> Any:
    """Return the tensor inside mmdet's or mmrotate's boxes. Anything else is returned as it is."""
    # The boxes of detectron2 and MMDetection3D have a `tensor` too, but in other conventions.
    return boxes.tensor if getattr(boxes, "box_dim", None) in (4, 5, 8) else boxes


def to_extra_key(key: str) -> str:
    """Return the name of the extra column for another tool's key. Reserved keys get a prefix."""
    return f"source_{key}" if key in RESERVED_KEYS else key


def as_objects(column: NDArray[Any]) -> ObjectArray:
    """Convert a column of any shape to an object array, with one Python value for each row."""
    return np.fromiter(column.tolist(), object, len(column))


def extra_as_numbers(table: Detections, key: str, default: ArrayLike) -> Floats:
    """Return an extra column as numbers. Boxes without a value get `default`.

    Each box's value must have the same shape as `default`.
    """
    fallback = np.asarray(default, np.float64)
    numbers = np.broadcast_to(fallback, (len(table), *fallback.shape)).copy()
    column = table.extra_columns.get(key, np.empty(0, object))
    if not len(rows := np.flatnonzero((column != UNSET) & (column != np.array(None)))):
        return numbers
    try:
        numbers[rows] = np.array(column[rows].tolist(), float).reshape(len(rows), *fallback.shape)
    except (TypeError, ValueError, OverflowError):
        raise ObbError(
            f"{table.origins.locate(rows[0])}: the field {quote(key)} must hold "
            f"{plural(fallback.size, 'number')} for each box, but it does not for this box or a "
            "later one. Correct the values of that field."
        ) from None
    return numbers


def select_images(table: _Table, names: Sequence[Name]) -> _Table:
    """Keep only these images and their boxes. Names must be spelt exactly as in the table."""
    new_codes = {name: code for code, name in enumerate(names)}
    codes = np.array([new_codes.get(name, -1) for name in table.images.table], np.int64)
    kept = table[np.flatnonzero((codes >= 0)[table.images.codes])]
    return replace(
        kept,
        images=Names(codes[kept.images.codes], tuple(names)),
        image_table=table.image_table.rename({name: name for name in names}).replace(
            full_lookup=table.image_lookup
        ),
    )


def rename_images(table: Detections, rename: Callable[[Name], Name]) -> Detections:
    """Rename the images, in the rows and in the image table."""
    if (images := table.images.rename(rename)) is table.images:
        return table
    image_table = table.image_table.rename({name: rename(name) for name in table.images.table})
    return replace(table, images=images, image_table=image_table)


def image_keys_to_table(table: _Table) -> _Table:
    """Move extra columns that describe images, such as `image_size`, into the image table."""
    image_table, columns = table.image_table.take_from_columns(table.images, table.extra_columns)
    if image_table is table.image_table:
        return table
    return replace(table, image_table=image_table, extra_columns=columns)


def image_keys_to_columns(table: Detections, keys: Collection[str] = IMAGE_KEYS) -> Detections:
    """Repeat each image's size and coordinate system on its boxes, as extra columns."""
    columns = dict(table.extra_columns)
    for key, by_image in table.image_table.record_keys(keys).items():
        values = np.fromiter((by_image.get(name, UNSET) for name in table.images.table), object)
        if (values != UNSET).any():
            columns.setdefault(key, values[table.images.codes])
    image_table = table.image_table.replace(crs={}) if CRS_KEY in keys else table.image_table
    return replace(table, extra_columns=columns, image_table=image_table)


def drop_image_keys(table: _Table, keys: Collection[str]) -> _Table:
    """Drop the extra columns of image sizes or coordinate systems, after boxes have moved.

    A column that has one of these keys, but holds no valid size or system, is kept.
    """
    is_valid: dict[str, Callable[[Any], object]] = {SIZE_KEY: as_size, CRS_KEY: bool}
    stale = [key for key in keys if any(map(is_valid[key], table.extra_columns.get(key, ())))]
    columns = {key: column for key, column in table.extra_columns.items() if key not in stale}
    return replace(table, extra_columns=columns)


def _as_extra_column(key: str, values: Any, count: int) -> ObjectArray:
    """Check a caller's extra column for `count` boxes, and convert it to plain Python values."""
    if not isinstance(key, str) or key in RESERVED_KEYS or key == "difficult":
        raise ObbError(f"extras: {quote(key)} cannot be an extra column. Choose another name.")
    try:
        items = msgspec.to_builtins(values, enc_hook=lambda value: value.tolist(), str_keys=True)
    except (AttributeError, TypeError):
        raise ObbError(f"extras[{key!r}]: give values that JSON can hold.") from None
    if not isinstance(items, list | tuple) or len(items) != count:
        raise ObbError(f"extras[{key!r}]: give a list of {plural(count, 'value')}, one per box.")
    return np.fromiter(items, object, count)


def as_public_column(column: ObjectArray) -> NDArray[Any]:
    """Convert to a read-only array of the narrowest type. Missing values become NaN or None."""
    values = np.where(column == UNSET, np.array(None), column)
    types = set(map(type, values))
    if float in types and types <= {float, int, type(None)}:
        values = values.astype(float)
    elif types in ({bool}, {int}):
        with suppress(OverflowError):
            values = values.astype(types.pop())
    values.flags.writeable = False
    return values


def _concatenate_columns(columns: list[Any], lengths: Sequence[int]) -> Any:
    """Join one column of several tables, or return None if no table has it.

    The rows of a table that lacks the column get NaN for numbers, and UNSET for anything else.
    """
    present = [column for column in columns if column is not None]
    if not present:
        return None
    row_shape, holds_objects = present[0].shape[1:], present[0].dtype == object
    if any(column.shape[1:] != row_shape for column in present):
        columns = [None if column is None else as_objects(column) for column in columns]
        row_shape, holds_objects = (), True
    missing = np.array(UNSET if holds_objects else np.nan)
    return np.concatenate(
        [
            np.full((length, *row_shape), missing) if column is None else column
            for column, length in zip(columns, lengths, strict=True)
        ]
    )


def _class_table_for_merging(table: Detections) -> ClassTable:
    """Return the class table, without its numbering if no class is a number any more."""
    class_table = table.class_table
    if class_table.numbering and not (
        class_table.is_listed_by_data_set or int in map(type, table.labels.table)
    ):
        return class_table._replace(numbering=None)
    return class_table


def _conflicting_image_keys(parts: Sequence[Detections]) -> list[str]:
    """Return the image keys that must be extra columns once the parts are concatenated.

    These are the keys on which the parts disagree, and those that are already a column in one.
    """
    sizes = (pair for part in parts for pair in part.image_table.sizes.items())
    systems = (
        (name, part.image_table.crs.get(name)) for part in parts for name in part.images.used()
    )
    values_by_key: dict[str, Iterable[tuple[Name, Any]]] = {
        SIZE_KEY: sizes,
        CRS_KEY: systems if any(part.image_table.crs for part in parts) else (),
    }
    first_seen: dict[tuple[str, Name], Any] = {}
    return [
        key
        for key, pairs in values_by_key.items()
        if any(key in part.extra_columns for part in parts)
        or any(first_seen.setdefault((key, name), value) != value for name, value in pairs)
    ]
