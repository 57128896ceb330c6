"""A table's images: matching the different spellings of their names, and their metadata."""

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import cached_property
from itertools import chain
from typing import Any
from unicodedata import normalize

import msgspec
import numpy as np
from msgspec import UNSET

from obbtool.core.arrays import ObjectArray
from obbtool.core.errors import ObbError, cli_or_python, option, quote, quote_list, warn
from obbtool.core.names import Name, Names
from obbtool.core.values import FrozenStruct

IMAGE_SUFFIXES = frozenset(
    [".avif", ".bmp", ".gif", ".jp2", ".jpeg", ".jpg", ".png", ".ppm", ".tif", ".tiff", ".webp"]
)

_NUMBER = r"\d{1,12}(?:\.\d{1,20})?"
TILE_NAME = re.compile(
    rf"(.+)__({_NUMBER})__(-?{_NUMBER})___(-?{_NUMBER})(?:\.[A-Za-z]\w*)?", re.ASCII
)
"""The name of a tile: image__field__x___y, where the field is a scale or a tile size."""


def is_tile(name: Name) -> bool:
    return isinstance(name, str) and bool(TILE_NAME.fullmatch(name))


def image_stem(name: str) -> str:
    """Remove the folder and an image file's extension from a name. Other dots are kept.

    >>> image_stem("val/P1.rf.9e.PNG"), image_stem("C:\\\\scans\\\\v1.2")
    ('P1.rf.9e', 'v1.2')
    """
    name = name.replace("\\", "/").rpartition("/")[2]
    stem, dot, extension = name.rpartition(".")
    return stem if stem and f"{dot}{extension.lower()}" in IMAGE_SUFFIXES else name


def has_image_suffix(path: str) -> bool:
    """Whether the name ends in an image file's extension."""
    return f".{path.rpartition('.')[2].lower()}" in IMAGE_SUFFIXES and "." in path


def without_icdar_prefix(name: str) -> str:
    return re.sub(r"^(poly_gt|rect_gt|gt|res)_(?=.)", "", name)


def image_key(name: Name) -> str | None:
    """Reduce an image's name to a key that is equal for all spellings of that name."""
    return None if name is None else without_icdar_prefix(image_stem(normalize("NFC", str(name))))


def _folders_differ(a: str, b: str) -> bool:
    return bool(folder_of(a) and folder_of(b)) and not _folders_agree(a, b)


def _folders_agree(a: str, b: str) -> bool:
    shorter, longer = sorted((f"/{folder_of(a)}", f"/{folder_of(b)}"), key=len)
    return shorter != "/" and longer.endswith(shorter)


def folder_of(name: str) -> str:
    return name.replace("\\", "/").rpartition("/")[0]


class ImageLookup:
    """Finds a known image from another spelling of its name, as written by another tool."""

    def __init__(self, names: Iterable[Name], aliases: Mapping[Name, Name]) -> None:
        self._names = {str(name) for name in names if name is not None}
        self._aliases = aliases

    def covers(self, names: Iterable[Name]) -> bool:
        """Whether all these names are known, exactly as they are spelt."""
        return all(str(name) in self._names for name in names)

    def resolve(self, names: Collection[Name], same_folder: bool = False) -> dict[Name, str | None]:
        """Map each name to the known name that it refers to, as text, or to None.

        If all the names are numbers that are COCO ids, they are read as ids. With `same_folder`,
        two names that both have a folder match only if the folders agree. Selecting images by a
        list needs that.
        """
        if names and all(isinstance(name, int) and name in self._aliases for name in names):
            return {name: str(self._aliases[name]) for name in names}
        found = {name: None if name is None else self._find(str(name)) for name in names}
        if same_folder:
            return {
                name: None if _folders_differ(str(name), known or "") else known
                for name, known in found.items()
            }
        return found

    def _find(self, name: str) -> str | None:
        """Return the known name, or None. Raises an error if several images match.

        The name is tried as it is, then without its folder, extension and prefix, then as an alias,
        and finally without leading zeros.
        """
        if name in self._names:
            return name
        attempts = (index.get(key(name)) for key, index in self._indexes)
        matches = next(filter(None, attempts), set())
        if len(matches) > 1:  # Then the folders must tell them apart.
            matches = {known for known in matches if _folders_agree(known, name)} or matches
        if len(matches) > 1:
            raise ObbError(
                f"the image {quote(name)} could be any of {quote_list(sorted(matches))}. Use one "
                "of those names."
            )
        return next(iter(matches), None)

    @cached_property
    def _indexes(self) -> list[tuple[Callable[[Name], Name], dict[Name, set[str]]]]:
        names: list[tuple[Name, Name]] = [(name, name) for name in self._names]
        aliases = self._aliases.items()
        indexes: list[tuple[Callable[[Name], Name], dict[Name, set[str]]]] = []
        for key, pairs in (image_key, names), (image_key, aliases), (_number_key, names):
            index: dict[Name, set[str]] = defaultdict(set)
            for spelling, name in pairs:
                index[key(spelling)].add(str(name))
            indexes.append((key, dict(index)))
        return indexes


def _number_key(name: Name) -> str | None:
    return key.lstrip("0") if (key := image_key(name)) and key.isdecimal() else key


def warn_of_impossible_names(missing: Sequence[Name], known: Sequence[Name]) -> None:
    """Warn if the missing names are of a different type from the table's, such as tiles or ids.

    Other missing names are normal: a table of detections may have no boxes on an image.
    """
    if not (missing and known):
        return
    name = str(missing[0])
    if name.lower().endswith(".txt"):
        remedy = (
            "To select the images that this file lists, pass its lines, as in "
            "`on_images(open(path))`"
        )
    elif is_tile(known[0]) and not is_tile(name):
        remedy = "The table's images are tiles. To get whole images, call obbtool.merge first"
    elif not str(image_key(name)).isdecimal() and all(isinstance(image, int) for image in known):
        remedy = (
            "The table's images are named by numbers. If those are COCO image ids, select the "
            "images by id"
        )
    else:
        return
    warn(f"this table has no image {quote(name)}. {remedy}.")


Size = tuple[float, float]
"""Width and height."""

SIZE_KEY, CRS_KEY = "image_size", "crs"
"""The record keys that hold the size and the coordinate system of the box's image."""
IMAGE_KEYS = (CRS_KEY, SIZE_KEY)
_COCO_ID_KEY, _FILE_KEY, _ALIAS_KEY = NAME_KEYS = "coco_image_id", "coco_file_name", "image_alias"
"""The keys of ground truth records that hold other names for the box's image."""


class ImageTable(FrozenStruct, frozen=True):
    """Metadata of images. Each mapping is by image name, and omits images that have no value."""

    sizes: Mapping[Name, Size] = {}
    crs: Mapping[Name, Any] = {}
    """The coordinate system: its name, or the object that a GeoJSON file gave."""
    labelled_sizes: Mapping[Name, Size] = {}
    """The image size that the labels were drawn on, if the image file has a different size."""
    fields: Mapping[Name, Mapping[str, Any]] = {}
    """Other attributes of the image from the labels, such as the weather."""
    files: Mapping[Name, str] = {}
    """The name of the image's file."""
    folder: str | None = None
    """The folder of the image files, if the user gave one."""
    aliases: Mapping[Name, Name] = {}
    """Maps another name for an image, such as its COCO id, to its name in this table."""
    ambiguous_aliases: frozenset[Name] = frozenset()
    """The aliases that were left out because they named several images. They stay left out."""
    has_coco_ids: bool = False
    """Whether the aliases are COCO ids, including any that are text."""
    lists_empty_images: bool = False
    """For detections: whether an image without boxes counts as processed, as in KITTI."""
    document: Mapping[str, Any] = {}
    """The parts of a COCO file other than images and annotations, kept for the COCO writer."""
    full_lookup: ImageLookup | None = None
    """After selecting images: the lookup of the full set, so that names still resolve the same."""

    @classmethod
    def merge(cls, tables: Sequence["ImageTable"]) -> "ImageTable":
        """Combine the metadata of several tables."""
        tables = [table for table in tables if table is not EMPTY_IMAGE_TABLE]
        if len(tables) <= 1:
            return tables[0] if tables else EMPTY_IMAGE_TABLE
        aliases = _union_without_conflicts(table.aliases for table in tables)
        ambiguous = frozenset(chain.from_iterable(table.ambiguous_aliases for table in tables))
        ambiguous |= {alias for table in tables for alias in table.aliases if alias not in aliases}
        return cls(
            sizes=_union_without_conflicts(table.sizes for table in tables),
            crs=_union(table.crs for table in tables),
            labelled_sizes=_union(table.labelled_sizes for table in tables),
            fields=_union(table.fields for table in tables),
            files=_union(table.files for table in tables),
            folder=next((table.folder for table in tables if table.folder), None),
            aliases={alias: name for alias, name in aliases.items() if alias not in ambiguous},
            ambiguous_aliases=ambiguous,
            has_coco_ids=any(table.has_coco_ids for table in tables),
            lists_empty_images=any(table.lists_empty_images for table in tables),
            document=next((table.document for table in tables if table.document), {}),
        )

    def rename(self, names: Mapping[Name, Name]) -> "ImageTable":
        """Keep only the images in `names`, which maps each old name to its new name."""
        if self is EMPTY_IMAGE_TABLE:
            return self

        def rename_keys(column: Mapping[Name, Any]) -> dict[Name, Any]:
            return {new: column[old] for old, new in names.items() if old in column}

        return self.replace(
            sizes=rename_keys(self.sizes),
            crs=rename_keys(self.crs),
            labelled_sizes=rename_keys(self.labelled_sizes),
            fields=rename_keys(self.fields),
            files=rename_keys(self.files),
            aliases={alias: names[old] for alias, old in self.aliases.items() if old in names},
        )

    def scale_to_file(self, name: Name) -> Size:
        """Return the factors for x and y, if the image file was resized after it was labelled.

        If the labels only have the width and the height swapped, the boxes are not scaled.
        """
        labelled, actual = self.labelled_sizes.get(name), self.sizes.get(name)
        if not (labelled and actual) or labelled == actual[::-1]:
            return 1, 1
        return actual[0] / labelled[0], actual[1] / labelled[1]

    def record_keys(self, keys: Collection[str]) -> dict[str, Mapping[Name, Any]]:
        """Return the metadata to write into records: for each of these keys, a value by image."""
        columns: dict[str, Mapping[Name, Any]] = {CRS_KEY: self.crs}
        if SIZE_KEY in keys:
            columns[SIZE_KEY] = {
                name: list(map(int_if_whole, size)) for name, size in self.sizes.items()
            }
        if self.has_coco_ids and _COCO_ID_KEY in keys:
            columns[_COCO_ID_KEY] = {name: id for id, name in self.aliases.items()}
            columns[_FILE_KEY] = self.files
        elif _ALIAS_KEY in keys:
            columns[_ALIAS_KEY] = {
                name: alias
                for alias, name in self.aliases.items()
                if image_key(alias) != image_key(name)
            }
        return {key: column for key, column in columns.items() if column and key in keys}

    def take_from_columns(
        self, images: Names, columns: Mapping[str, ObjectArray]
    ) -> tuple["ImageTable", dict[str, ObjectArray]]:
        """Move metadata from records' columns into this table. Return it and the other columns.

        This is the inverse of `record_keys`. A column stays a column if its values are malformed,
        or disagree within an image or with this table. A size on one box is enough for its whole
        image, but a coordinate system must be on every box.
        """
        table, remaining = self, dict(columns)
        if CRS_KEY in remaining:
            crs = _values_by_image(images, remaining[CRS_KEY])
            if crs and all(
                value and self.crs.get(name, value) == value for name, value in crs.items()
            ):
                table = table.replace(crs={**self.crs, **crs})
                del remaining[CRS_KEY]
        if SIZE_KEY in remaining:
            is_given = remaining[SIZE_KEY] != UNSET
            given = _values_by_image(images[is_given], remaining[SIZE_KEY][is_given])
            sizes = {name: as_size(value) for name, value in given.items()}
            if sizes and all(
                size and self.sizes.get(name, size) == size for name, size in sizes.items()
            ):
                table = table.replace(sizes={**self.sizes, **sizes})
                del remaining[SIZE_KEY]
        for key in filter(remaining.__contains__, NAME_KEYS):
            is_given = remaining[key] != UNSET
            given = _values_by_image(images[is_given], remaining[key][is_given])
            if given and set(map(type, given.values())) <= {int, str}:
                if key == _FILE_KEY:
                    files = {name: str(file) for name, file in given.items()}
                    table = table.replace(files={**table.files, **files})
                else:
                    table = table.replace(
                        aliases={**table.aliases, **{alias: name for name, alias in given.items()}},
                        has_coco_ids=table.has_coco_ids or key == _COCO_ID_KEY,
                    )
                del remaining[key]
        return table, remaining


EMPTY_IMAGE_TABLE = ImageTable()


def as_size(value: Any) -> Size | None:
    """Parse a record's [width, height]. Returns None if the value is anything else.

    The numbers may be text. So may the whole list, which is how pandas writes it in CSV.
    """
    try:
        given = msgspec.json.decode(value) if isinstance(value, str) else value
        size = msgspec.convert(given, Size, strict=False)
    except (msgspec.MsgspecError, RecursionError):
        return None
    return size if all(0 < side < 1e9 for side in size) else None


def format_size(size: Size) -> str:
    """Write a size as the flags take it, such as 640x480."""
    return f"{int_if_whole(size[0])}x{int_if_whole(size[1])}"


def image_size_advice() -> str:
    """Return the remedy for an image whose size is unknown."""
    size = cli_or_python(command_line="--image-size WxH", python="image_size=(width, height)")
    return (
        f"To give the image size, pass {size}, or pass {option('images')} with the folder of "
        "images."
    )


def _values_by_image(images: Names, column: ObjectArray) -> dict[Name, Any]:
    """Return each image's value, or nothing at all if the boxes of any image disagree."""
    values = np.full(len(images.table), UNSET, object)
    values[images.codes] = column
    if not (values[images.codes] == column).all():
        return {}
    return {name: v for name, v in zip(images.table, values, strict=True) if v is not UNSET}


def _union_without_conflicts(columns: Iterable[Mapping[Name, Any]]) -> dict[Name, Any]:
    """Merge mappings. A name that has two different values is left out."""
    merged: dict[Name, Any] = {}
    for name, value in chain.from_iterable(column.items() for column in columns):
        merged[name] = value if merged.get(name, value) == value else None
    return {name: value for name, value in merged.items() if value is not None}


def _union(columns: Iterable[Mapping[Name, Any]]) -> dict[Name, Any]:
    return {name: value for column in columns for name, value in column.items()}


def int_if_whole(side: float) -> float:
    return int(side) if side == int(side) else side
