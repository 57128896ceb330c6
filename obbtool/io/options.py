"""An argument that is a table or a path to one. Every function that takes a table takes both."""

import os
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, TypeGuard

import numpy as np
from numpy.typing import ArrayLike

from obbtool.core.arguments import as_pair, split_keywords
from obbtool.core.detections import Detections
from obbtool.core.errors import ObbError, checking_options, quoted
from obbtool.core.units import Unit
from obbtool.io.classes import ClassList, class_names
from obbtool.io.columns import SKIP
from obbtool.io.files.source import FilePath, InputFile, is_path
from obbtool.io.formats.base import ReadOptions
from obbtool.io.images.sizes import with_sizes
from obbtool.io.reading import read_sources, with_classes_and_precision, with_declared_classes
from obbtool.io.units import with_declared_unit, with_default_unit

Fields = Mapping[str, str | Sequence[str]]
_FOR_FILES_ALONE = ("format", "box", "columns", "angle", "fields", "split", "layer")


class Source:
    """A table, or paths that have not been read yet, with the options that describe them."""

    def __init__(
        self, given: Detections | Sequence[FilePath | InputFile], options: ReadOptions
    ) -> None:
        self.given, self.options = given, options

    @classmethod
    def of(cls, value: "TableLike", options: ReadOptions | None = None) -> "Source":
        if isinstance(value, Source):
            return value
        if isinstance(value, Detections):
            return cls(value, options or ReadOptions())
        if not is_path(value):
            raise ObbError(
                f"expected Detections or a path, but got {type(value).__name__}. Make a table with "
                "Detections.from_arrays."
            )
        paths = [value] if isinstance(value, str | os.PathLike) else value
        return cls(paths, options or ReadOptions())

    @property
    def paths(self) -> list[str]:
        """Empty for a table."""
        given = () if isinstance(self.given, Detections) else self.given
        return [path.name if isinstance(path, InputFile) else os.fspath(path) for path in given]

    def read(self) -> Detections:
        if not isinstance(self.given, Detections):
            return read_sources(self.given, self.options)
        for keyword in _FOR_FILES_ALONE:
            if getattr(self.options, keyword) is not None:
                raise ObbError(
                    f"{self.options.spell(keyword)} describes a file, but this input is a table. "
                    "Pass it to obbtool.read instead."
                )
        table = with_declared_classes(self.given, self.options)
        if self.options.unit:
            table = with_declared_unit(table, Unit(self.options.unit))
        table = with_default_unit(table, self.options)
        return with_classes_and_precision(with_sizes(table, self.options, {}), self.options)


TableLike = Detections | FilePath | Sequence[FilePath] | Source


def is_table_like(value: object) -> TypeGuard[TableLike]:
    return not isinstance(value, np.ndarray) and (
        isinstance(value, Detections | Source) or is_path(value)
    )


def title_of(value: TableLike) -> str:
    """What a report calls an input: its paths as they were given."""
    paths = [InputFile(path).name for path in Source.of(value).paths]
    more = f" and {len(paths) - 3:,} more" if len(paths) > 3 else ""
    return ", ".join(paths[:3]) + more or "in memory"


def as_table(value: TableLike, box: str | None = None) -> Detections:
    """For a function that has no keywords for reading, except perhaps a file's kind of box."""
    with keywords_belong_to_read():
        return Source.of(value, ReadOptions(box=box) if box and is_path(value) else None).read()


@contextmanager
def keywords_belong_to_read() -> Iterator[None]:
    """Where an error's remedy is one of `read`'s keywords, say so, since the caller has none."""
    try:
        yield
    except ObbError as error:
        if re.search(rf"\b({'|'.join(READ_KEYWORDS)})[=`]", str(error)):
            error.add_note("That is a keyword of obbtool.read. Call it, and pass its result here.")
        raise


def described(reading: Mapping[str, Any]) -> ReadOptions:
    """The options that a function's further keywords give, all of which must be `read`'s."""
    return read_options(**split_keywords(reading, READ_KEYWORDS)[0])


def described_apart(
    reading: Mapping[str, Any], shared: Collection[str], prefix: str = "truth_"
) -> tuple[ReadOptions, ReadOptions]:
    """The same for two inputs. The first has the `shared` keywords, and those with the prefix.

    A shared `split` is for the second input only if that is a data set too.
    """
    own, other = split_keywords(reading, [prefix + key for key in READ_KEYWORDS], READ_KEYWORDS)
    first = {key: value for key, value in other.items() if key in shared}
    first |= {key.removeprefix(prefix): value for key, value in own.items() if value is not None}
    second = read_options(**other)
    if "split" in shared and own.get(f"{prefix}split") is None:
        second = second.replace(split=None, default_split=second.split)
    return read_options(prefix, **first).replace(default_unit=second.unit), second


READ_KEYWORDS = (
    *("format", "box", "columns", "angle", "classes", "first_class_id", "fields"),
    *("image_size", "images", "precision", "undo", "recursive", "split"),
    *("layer", "crs", "to_crs", "unit", "class_numbers"),
)


def read_options(
    prefix: str = "",
    *,
    format: str | None = None,
    box: str | None = None,
    columns: str | Sequence[str] | None = None,
    angle: str | None = None,
    classes: ClassList | None = None,
    first_class_id: int | None = None,
    fields: Fields | None = None,
    image_size: ArrayLike | None = None,
    images: FilePath | None = None,
    precision: str | None = None,
    undo: str | Sequence[str] | None = None,
    recursive: bool | None = None,
    split: str | None = None,
    layer: str | None = None,
    crs: object = None,
    to_crs: object = None,
    unit: str | None = None,
    class_numbers: str | None = None,
) -> ReadOptions:
    """The keywords of `read`, checked, as one value."""
    if isinstance(columns, str):
        columns = columns.split(",")
    if isinstance(undo, str):
        undo = undo.split(",")
    names = None if classes is None else class_names(classes)
    with checking_options():
        return ReadOptions(
            format=format,
            box=box,
            columns=None if columns is None else tuple(columns),
            angle=angle,
            classes=names,
            first_class_id=first_class_id,
            fields=tuple(_pairs(fields)) if fields else None,
            image_size=None if image_size is None else as_pair(image_size, "image_size"),
            images=None if images is None else os.fspath(images),
            precision=precision,
            undo=tuple(undo) if undo else None,
            recursive=None if recursive is None else bool(recursive),
            unit=unit,
            class_numbers=class_numbers,
            split=split,
            layer=layer,
            crs=None if crs is None else str(crs),
            to_crs=None if to_crs is None else str(to_crs),
            prefix=prefix,
        )


def _pairs(fields: Fields) -> Iterator[tuple[str, str]]:
    for key, names in fields.items():
        if key == SKIP and not isinstance(names, str):
            yield from ((key, name) for name in names)
        elif isinstance(names, str):
            yield key, names
        else:
            raise ObbError(f"fields: {quoted(key)} is {quoted(names)}. Give the name of one field.")
