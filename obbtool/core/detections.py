"""The one table that every stage passes on."""

from __future__ import annotations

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

from obbtool.core.arguments import one_each
from obbtool.core.arrays import Flags, Floats, Rows, Values, to_numpy
from obbtool.core.box_column import BoxColumn
from obbtool.core.boxes import (
    KINDS,
    Boxes,
    as_boxes,
    as_floats,
    check_boxes,
    check_scores,
    in_argument,
)
from obbtool.core.class_table import NO_CLASS_FACTS, ClassTable, numbering_named
from obbtool.core.errors import ObbError, counted, listed, option, quoted
from obbtool.core.images import (
    CRS_KEY,
    IMAGE_KEYS,
    NO_IMAGE_FACTS,
    SIZE_KEY,
    ImageLookup,
    ImageTable,
    as_size,
    warn_of_impossible_names,
)
from obbtool.core.names import Name, Names, Origins, as_name_list, as_names
from obbtool.core.units import Unit, common_unit, unit_named, unit_of_pixels

# JOINED from core.extras: Columns of a table's other keys, as callers give them and as callers see
# them.


OWN_KEYS = frozenset(["image", "label", "score", *KINDS])
"""The keys of a record that have columns of their own, as "difficult" has too."""


def passing_key(key: str) -> str:
    """The name under which another tool's key is passed through."""
    return f"source_{key}" if key in OWN_KEYS else key


def as_extra_column(key: str, values: Any, count: int) -> Values:
    """A value for each of `count` boxes, as plain Python values."""
    if not isinstance(key, str) or key in OWN_KEYS or key == "difficult":
        raise ObbError(f"extras: {quoted(key)} cannot be an extra column. Choose another name.")
    try:
        items = msgspec.to_builtins(values, enc_hook=lambda value: value.tolist(), str_keys=True)
    except (AttributeError, TypeError):
        raise ObbError(f"extras[{key!r}]: give values that JSON can hold.") from None
    if not isinstance(items, list | tuple) or len(items) != count:
        raise ObbError(f"extras[{key!r}]: give a list of {counted(count, 'value')}, one a box.")
    return np.fromiter(items, object, count)


def as_objects(column: NDArray[Any]) -> Values:
    """A column of any shape, as one Python value for each row."""
    return np.fromiter(column.tolist(), object, len(column))


def as_public_column(column: Values) -> NDArray[Any]:
    """In the narrowest type that holds it, with NaN or None where a box has no value."""
    values = np.where(column == UNSET, np.array(None), column)
    types = set(map(type, values))
    if float in types and types <= {float, int, type(None)}:
        values = values.astype(float)
    elif types in ({bool}, {int}):
        with suppress(OverflowError):
            values = values.astype(types.pop())
    values.flags.writeable = False
    return values


# JOINED from core.detections: The one table that every stage passes on.


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Detections:
    """Boxes with their images, classes and scores, as columns. Ground truth is the same table.

    Make one with `obbtool.read` or `Detections.from_arrays`. Index it with a mask, a slice or
    indices to select rows. That keeps every image, as a filter by class must; `on_images` drops
    images. Wherever boxes are taken, a table stands for its own.

    Attributes
    ----------
    scores : ndarray of shape [N], or None
        None if no box has a score, and otherwise NaN for a box without one.
    images, labels : sequence of str or int
        A name for each row. They compare as arrays do, and have `tolist()`.
    unit : str
        What the coordinates count: "pixels", "normalised", "metres", "degrees", or "map" if every
        box names its coordinate system. Any other value means that it is still in doubt.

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
    difficulty: Values | None = None  # As the file gave it: a boolean, or DOTA's level.
    extra_columns: Mapping[str, Values] = field(default_factory=dict)
    # What the file said of a box beyond its record, for its own format's scorer and writer.
    stated: Mapping[str, NDArray[Any]] = field(default_factory=dict)
    image_table: ImageTable = field(default_factory=lambda: NO_IMAGE_FACTS)
    class_table: ClassTable = NO_CLASS_FACTS
    unit: Unit = Unit.PIXELS
    # For "image", "label", "score" or "angle": the input's fields that left it in doubt.
    undecided: Mapping[str, tuple[str, ...]] = field(default_factory=dict)

    @classmethod
    def from_arrays(
        cls,
        boxes: ArrayLike,
        *,
        scores: ArrayLike | None = None,
        labels: ArrayLike | None = None,
        images: ArrayLike | None = None,
        difficult: ArrayLike | None = None,
        extras: Mapping[str, ArrayLike] | None = None,
        box: str | None = None,
        unit: str | None = None,
        class_numbers: str | None = None,
    ) -> Self:
        """Build a table from arrays, lists or tensors, which are checked and copied.

        Parameters
        ----------
        boxes : array_like of shape [N, 4], [N, 5], [N, 2K] or [N, K, 2]
            Upright boxes, rotated boxes with angles in clockwise radians, or corners.
        scores : array_like of shape [N], optional
            Leave out for ground truth.
        labels, images : str, int or array_like of shape [N], optional
            Each box's class and image, or one for all the boxes.
        difficult : array_like of bool, optional
            Which objects are too hard to count.
        extras : mapping of str to array_like, optional
            More columns, of anything that JSON can hold.
        box : str, optional
            The kind of box, where the shape does not tell: "box3d" for [N, 7].
        unit : {"pixels", "normalised", "metres"}, optional
            What the coordinates count. Arrays are never taken as normalised without this.
        class_numbers : {"index", "id"}, optional
            Whether numeric labels are positions in a list of classes, or COCO's category ids.

        Returns
        -------
        Detections
        """
        given = as_boxes(boxes, "boxes", box)
        given = given.with_numbers(to_numpy(given.numbers).copy())
        check_boxes(given, in_argument("boxes"))
        count, difficulty = len(given), None
        if scores is not None:
            scores = one_each(as_floats(scores, "scores"), count, "scores").copy()
            check_scores(scores, in_argument("scores"))
        if difficult is not None:
            flags = one_each(to_numpy(difficult), count, "difficult")
            if flags.dtype.kind not in "biuf":
                raise ObbError(f"difficult: expected booleans, but got type {flags.dtype}.")
            difficulty = (flags != 0).astype(object)
        columns = {
            key: as_extra_column(key, values, count) for key, values in (extras or {}).items()
        }
        table = cls(
            geometry=BoxColumn(given),
            images=as_names(images, count, "images"),
            labels=as_names(labels, count, "labels"),
            origins=Origins.counting("row", count, first=0),
            scores=scores,
            difficulty=difficulty,
            extra_columns=columns,
        )
        table = with_image_keys_absorbed(table)
        if class_numbers is not None:
            known = ClassTable(numbering=numbering_named(class_numbers), is_declared=True)
            table = replace(table, class_table=known)
        if unit is not None:
            return replace(table, unit=unit_named(unit))
        proved = unit_of_pixels(table.geometry, [table.images], doubt=Unit.AS_GIVEN)
        return table if proved is table.unit else replace(table, unit=proved)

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
            A name for each result. By default, that of its file without the extension.

        Returns
        -------
        Detections
        """
        from obbtool.core.interchange import ultralytics_columns, ultralytics_images

        # Only the columns are kept, since each result of a stream holds its whole picture.
        paths, sizes, parts, classes = [], [], [], ()
        for result in [results] if hasattr(results, "orig_shape") else results:
            parts.append(ultralytics_columns(result))
            paths.append(result.path)
            sizes.append((result.orig_shape[1], result.orig_shape[0]))
            classes = tuple(result.names[number] for number in sorted(result.names))
        names = ultralytics_images(paths, images)
        tables = [
            cls.from_arrays(**own, images=name, unit="pixels")
            for name, own in zip(names, parts, strict=True)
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
            Oriented corners are taken if it has them, and class names before ids. The rest of its
            `data` become extras, beside `class_id` and `track_id`.
        image : str or int, optional
            The name of their image.

        Returns
        -------
        Detections
        """
        from obbtool.core.interchange import supervision_columns

        return cls.from_arrays(**supervision_columns(detections), images=image)

    @classmethod
    def concatenate(cls, parts: Sequence[Detections]) -> Detections:
        """All the rows of several tables, in order.

        Parameters
        ----------
        parts : sequence of Detections
            An image's name means the same image in all of them.

        Returns
        -------
        Detections
        """
        if len(parts) <= 1:
            return parts[0] if parts else cls.from_arrays([])
        if keys := _disputed_image_keys(parts):
            parts = [with_image_keys_as_columns(part, keys) for part in parts]
        filled = [part for part in parts if len(part)] or parts

        def joined(columns: list[Any]) -> Any:
            """A part that lacks the column gets NaN for numbers, and UNSET for anything else."""
            model = next((column for column in columns if column is not None), None)
            if model is None:
                return None
            if any(own is not None and own.shape[1:] != model.shape[1:] for own in columns):
                columns = [own if own is None else as_objects(own) for own in columns]
                model = np.empty(0, object)
            absent = np.array(UNSET if model.dtype == object else np.nan)
            return np.concatenate(
                [
                    np.full((len(part), *model.shape[1:]), absent) if own is None else own
                    for part, own in zip(filled, columns, strict=True)
                ]
            )

        def by_key(each: list[Mapping[str, Any]]) -> dict[str, Any]:
            keys = dict.fromkeys(key for columns in each for key in columns)
            return {key: joined([own.get(key) for own in each]) for key in keys}

        return Detections(
            geometry=BoxColumn.concatenate([part.geometry for part in parts]),
            images=Names.concatenate([part.images for part in parts]),
            labels=Names.concatenate([part.labels for part in parts]),
            origins=Origins.concatenate([part.origins for part in parts]),
            scores=joined([part.scores for part in filled]),
            difficulty=joined([part.difficulty for part in filled]),
            extra_columns=by_key([part.extra_columns for part in filled]),
            stated=by_key([part.stated for part in filled]),
            image_table=ImageTable.merged([part.image_table for part in parts]),
            class_table=ClassTable.merged(list(map(_class_facts, parts))),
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
            picked: Rows = rows  # Costs only the rows picked, which writing a folder relies on.
        elif (picked := np.atleast_1d(np.arange(len(self))[rows])).ndim > 1:
            raise ObbError("rows are picked by indices, a slice, or a boolean for each box.")
        return type(self)(
            geometry=self.geometry[picked],
            images=self.images[picked],
            labels=self.labels[picked],
            origins=self.origins[picked],
            scores=None if self.scores is None else self.scores[picked],
            difficulty=None if self.difficulty is None else self.difficulty[picked],
            extra_columns={key: column[picked] for key, column in self.extra_columns.items()},
            stated={key: column[picked] for key, column in self.stated.items()},
            image_table=self.image_table,
            class_table=self.class_table,
            unit=self.unit,
            undecided=self.undecided,
        )

    def __repr__(self) -> str:
        images, classes = len(self.images.table), len(self.labels.used())
        sizes = counted(len(self), "box"), counted(images, "image"), counted(classes, "class")
        return f"<Detections: {', '.join(sizes)}>"

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        return np.array(self.boxes, dtype) if copy else np.asarray(self.boxes, dtype)

    @cached_property
    def boxes(self) -> Floats:
        """One row a box, read-only. If kinds are mixed, all come as corners."""
        boxes: Floats = self.shapes.as_array().view()
        boxes.flags.writeable = False  # They were checked once, and are trusted from then on.
        return boxes

    @cached_property
    def shapes(self) -> Boxes:
        return self.geometry.uniform()

    @property
    def difficult(self) -> Flags:
        """Whether each box is flagged as too hard to count."""
        flags = self.difficulty
        return np.zeros(len(self), bool) if flags is None else flags.astype(bool)

    @property
    def extras(self) -> Mapping[str, NDArray[Any]]:
        """The other keys of the records, each as a read-only array with a value for every box.

        Among them are `image_size` and `crs`, where those are known.
        Where a box has no value, a column of floats holds NaN and any other holds None.
        """
        return MappingProxyType(self._extras)

    def on_images(self, names: Iterable[str | int]) -> Self:
        """The table without any other image, such as one split of a data set.

        Parameters
        ----------
        names : iterable of str or int
            The images to keep. A folder or an image file's extension in a name makes no
            difference, and whole numbers may be COCO ids. A name that the table lacks selects
            nothing.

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
        found = self.image_lookup.resolve(given, same_folder=True)
        warn_of_impossible_names([name for name in found if found[name] is None], self.images.table)
        wanted = set(found.values())
        kept = [name for name in self.images.table if name is not None and str(name) in wanted]
        return only_on_images(self, kept)

    def to_supervision(self, classes: Sequence[str] | None = None) -> Any:
        """One image's boxes as a `supervision.Detections`, with oriented corners in its `data`.

        Parameters
        ----------
        classes : sequence of str, optional
            The names in the order of their `class_id`. By default, those that the table was read
            with, or its model's. Names that nothing numbers get no `class_id`.

        Returns
        -------
        supervision.Detections
        """
        from obbtool.core.interchange import as_supervision

        if len(images := self.images.used()) > 1:
            raise ObbError(
                f"supervision holds one image, but these boxes are on {listed(images, 3)}. Pick "
                "one with on_images."
            )
        extras = {key: column for key, column in self.extras.items() if key not in IMAGE_KEYS}
        order = self.class_table.listed if classes is None else classes
        return as_supervision(self.shapes, self.scores, self.labels.tolist(), extras, order)

    def required_scores(self) -> Floats:
        scores = np.full(len(self), np.nan) if self.scores is None else self.scores
        if (missing := np.isnan(scores)).any():
            others = f" (its other keys are {listed(self.extra_columns)})"
            raise ObbError(
                f"{self.origins.locate(int(missing.argmax()))}: this box has no score"
                f'{others if self.extra_columns else ""}. Give each detection a "score", or name '
                f"its column with {option('fields', {'score': 'NAME'})} or, in a bare array, "
                f"{option('columns', 'box,score')}; five numbers alone are an rbox. Label files "
                "hold no scores."
            )
        return scores

    @cached_property
    def _extras(self) -> dict[str, NDArray[Any]]:
        columns = with_image_keys_as_columns(self).extra_columns
        return {key: as_public_column(column) for key, column in columns.items()}

    @cached_property
    def image_lookup(self) -> ImageLookup:
        whole, names = self.image_table.whole, self.images.table
        return (
            whole if whole and whole.covers(names) else ImageLookup(names, self.image_table.aliases)
        )


Table = TypeVar("Table", bound=Detections)


def numbers_in(table: Detections, key: str, default: ArrayLike) -> Floats:
    """An extra column as numbers, each value in the default's shape. That stands for any absent."""
    fallback = np.asarray(default, np.float64)
    numbers = np.broadcast_to(fallback, (len(table), *fallback.shape)).copy()
    column = table.extra_columns.get(key, np.empty(0, object))
    if not len(rows := np.flatnonzero((column != UNSET) & (column != np.array(None)))):
        return numbers
    try:
        numbers[rows] = np.array(column[rows].tolist(), float).reshape(len(rows), *fallback.shape)
    except (TypeError, ValueError, OverflowError):
        raise ObbError(
            f"{table.origins.locate(rows[0])}: from here on, each {quoted(key)} must be "
            f"{counted(fallback.size, 'number')}. Correct those that are not."
        ) from None
    return numbers


def only_on_images(table: Table, names: Sequence[Name]) -> Table:
    """The table with these of its images alone, each named exactly as the table names it."""
    places = {name: place for place, name in enumerate(names)}
    codes = np.array([places.get(name, -1) for name in table.images.table], np.int64)
    kept = table[np.flatnonzero((codes >= 0)[table.images.codes])]
    return replace(
        kept,
        images=Names(codes[kept.images.codes], tuple(names)),
        image_table=table.image_table.renamed({name: name for name in names}).replace(
            whole=table.image_lookup
        ),
    )


def with_images_renamed(table: Detections, rename: Callable[[Name], Name]) -> Detections:
    """Rename the images, and take along what is known of them."""
    if (images := table.images.renamed(rename)) is table.images:
        return table
    known = table.image_table.renamed({name: rename(name) for name in table.images.table})
    return replace(table, images=images, image_table=known)


def with_image_keys_absorbed(table: Table) -> Table:
    """Move what each record says of its image into the table of images."""
    known, rest = table.image_table.absorbing(table.images, table.extra_columns)
    if known is table.image_table:
        return table
    return replace(table, image_table=known, extra_columns=rest)


def with_image_keys_as_columns(table: Detections, keys: Collection[str] = IMAGE_KEYS) -> Detections:
    """The opposite: repeat what is known of each image on its boxes, as records carry it."""
    columns = dict(table.extra_columns)
    for key, known in table.image_table.record_keys(keys).items():
        values = np.fromiter((known.get(name, UNSET) for name in table.images.table), object)
        if (values != UNSET).any():
            columns.setdefault(key, values[table.images.codes])
    rest = table.image_table.replace(crs={}) if CRS_KEY in keys else table.image_table
    return replace(table, extra_columns=columns, image_table=rest)


def without_image_keys(table: Table, keys: Collection[str]) -> Table:
    """For boxes that have moved: without even the sizes or systems that had to stay columns."""
    is_fact: dict[str, Callable[[Any], object]] = {SIZE_KEY: as_size, CRS_KEY: bool}
    stale = [key for key in keys if any(map(is_fact[key], table.extra_columns.get(key, ())))]
    columns = {key: column for key, column in table.extra_columns.items() if key not in stale}
    return replace(table, extra_columns=columns)


def _class_facts(table: Detections) -> ClassTable:
    """What a table knows of its classes. Its numbering holds only while it has class numbers."""
    known = table.class_table
    if known.numbering and not (
        known.is_listed_by_data_set or int in map(type, table.labels.table)
    ):
        return known._replace(numbering=None)
    return known


def _disputed_image_keys(parts: Sequence[Detections]) -> list[str]:
    """The facts that only a column can hold: the parts disagree on them, or one has it so."""
    known = [part.image_table for part in parts]
    sizes = (pair for own in known for pair in own.sizes.items())
    systems = (
        (name, part.image_table.crs.get(name)) for part in parts for name in part.images.used()
    )
    claims: dict[str, Iterable[tuple[Name, Any]]] = {
        SIZE_KEY: sizes,
        CRS_KEY: systems if any(own.crs for own in known) else (),
    }
    first: dict[tuple[str, Name], Any] = {}
    return [
        key
        for key, pairs in claims.items()
        if any(key in part.extra_columns for part in parts)
        or any(first.setdefault((key, name), value) != value for name, value in pairs)
    ]
