"""What is known of a table's images, beside their names."""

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

from obbtool.core.affine import Affine
from obbtool.core.arrays import Values
from obbtool.core.errors import ObbError, listed, option, quoted, warn, worded
from obbtool.core.names import Name, Names
from obbtool.core.values import Value

# JOINED from core.image_names: Which image a name means, since tools spell one image in many ways.


PICTURE_SUFFIXES = frozenset(
    [".avif", ".bmp", ".gif", ".jp2", ".jpeg", ".jpg", ".png", ".ppm", ".tif", ".tiff", ".webp"]
)

_NUMBER = r"\d{1,12}(?:\.\d{1,20})?"
TILE_NAME = re.compile(
    rf"(.+)__({_NUMBER})__(-?{_NUMBER})___(-?{_NUMBER})(?:\.[A-Za-z]\w*)?", re.ASCII
)
"""image__field__x___y, where the field is a scale or a size."""


def is_tile(name: Name) -> bool:
    return isinstance(name, str) and bool(TILE_NAME.fullmatch(name))


def bare_name(name: str) -> str:
    """Without its folder, and without the extension of a picture. Other dots stay.

    >>> bare_name("val/P1.rf.9e.PNG"), bare_name("C:\\\\scans\\\\v1.2")
    ('P1.rf.9e', 'v1.2')
    """
    name = name.replace("\\", "/").rpartition("/")[2]
    stem, dot, extension = name.rpartition(".")
    return stem if stem and f"{dot}{extension.lower()}" in PICTURE_SUFFIXES else name


def is_a_picture(path: str) -> bool:
    """Whether the name ends in an image file's extension."""
    return f".{path.rpartition('.')[2].lower()}" in PICTURE_SUFFIXES and "." in path


def without_icdar_prefix(name: str) -> str:
    return re.sub(r"^(poly_gt|rect_gt|gt|res)_(?=.)", "", name)


def image_key(name: Name) -> str | None:
    """What two names of one image have in common."""
    return None if name is None else without_icdar_prefix(bare_name(normalize("NFC", str(name))))


def _folders_differ(a: str, b: str) -> bool:
    return bool(folder_of(a) and folder_of(b)) and not _folders_agree(a, b)


def _folders_agree(a: str, b: str) -> bool:
    shorter, longer = sorted((f"/{folder_of(a)}", f"/{folder_of(b)}"), key=len)
    return shorter != "/" and longer.endswith(shorter)


def folder_of(name: str) -> str:
    return name.replace("\\", "/").rpartition("/")[0]


class ImageLookup:
    """Finds the known images that another name for one could mean."""

    def __init__(self, names: Iterable[Name], aliases: Mapping[Name, Name]) -> None:
        self._names = {str(name) for name in names if name is not None}
        self._aliases = aliases

    def covers(self, names: Iterable[Name]) -> bool:
        return all(str(name) in self._names for name in names)

    def resolve(self, names: Collection[Name], same_folder: bool = False) -> dict[Name, str | None]:
        """The known name, as text, that each of these means; None where there is none.

        Numbers that are all COCO ids are taken as those. With `same_folder`, two names that both
        have a folder must agree on it, as they must when a list picks images.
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
        """A name that could mean several images is an error.

        It is tried as it is, then without folder, extension and prefix, then as an alias, and last
        without leading zeros.
        """
        if name in self._names:
            return name
        tries = (index.get(key(name)) for key, index in self._indexes)
        found = next(filter(None, tries), set())
        if len(found) > 1:  # Then the folders must tell them apart.
            found = {known for known in found if _folders_agree(known, name)} or found
        if len(found) > 1:
            raise ObbError(
                f"the image {quoted(name)} could be any of {listed(sorted(found))}. Use one of "
                "those names."
            )
        return next(iter(found), None)

    @cached_property
    def _indexes(self) -> list[tuple[Callable[[Name], Name], dict[Name, set[str]]]]:
        own: list[tuple[Name, Name]] = [(name, name) for name in self._names]
        indexes: list[tuple[Callable[[Name], Name], dict[Name, set[str]]]] = []
        for key, pairs in (image_key, own), (image_key, self._aliases.items()), (_number_key, own):
            index: dict[Name, set[str]] = defaultdict(set)
            for spelling, name in pairs:
                index[key(spelling)].add(str(name))
            indexes.append((key, dict(index)))
        return indexes


def _number_key(name: Name) -> str | None:
    return key.lstrip("0") if (key := image_key(name)) and key.isdecimal() else key


def warn_of_impossible_names(missing: Sequence[Name], known: Sequence[Name]) -> None:
    """A table may well lack an image, as detections do, but not for being of another sort."""
    if not (missing and known):
        return
    name = str(missing[0])
    if name.lower().endswith(".txt"):
        remedy = "Give the names in that file, as in `on_images(open(path))`"
    elif is_tile(known[0]) and not is_tile(name):
        remedy = "Its images are tiles, so pass it through obbtool.merge first"
    elif not str(image_key(name)).isdecimal() and all(isinstance(own, int) for own in known):
        remedy = "Its images are numbers. If those are COCO ids, pick them by id"
    else:
        return
    warn(f"this table has no image {quoted(name)}. {remedy}.")


# JOINED from core.images: What is known of a table's images, beside their names.


Size = tuple[float, float]
"""Width and height."""

SIZE_KEY, CRS_KEY = "image_size", "crs"
"""The keys under which each record of an image repeats its size and its coordinate system."""
IMAGE_KEYS = (CRS_KEY, SIZE_KEY)
_COCO_ID_KEY, _FILE_KEY, _ALIAS_KEY = NAME_KEYS = "coco_image_id", "coco_file_name", "image_alias"
"""The keys under which records of ground truth repeat their image's other names."""


class Placement(Value, frozen=True, gc=False):
    """Where an image lies within a larger one."""

    scene: Name
    to_scene: Affine


class ImageTable(Value, frozen=True):
    """Columns by image name. An image is absent from a column if that is not known of it."""

    sizes: Mapping[Name, Size] = {}
    crs: Mapping[Name, Any] = {}
    """The coordinate system: its name, or whatever else GeoJSON gave."""
    labelled_sizes: Mapping[Name, Size] = {}
    """The size that the boxes were made for, where the image's file has another."""
    fields: Mapping[Name, Mapping[str, Any]] = {}
    """Whatever else the labels say of it, such as its weather."""
    placements: Mapping[Name, Placement] = {}
    files: Mapping[Name, str] = {}
    """The name of the image's file."""
    folder: str | None = None
    """Where the user said that those files are."""
    aliases: Mapping[Name, Name] = {}
    """From another name for an image, such as its COCO id, to its name here."""
    has_coco_ids: bool = False
    """Whether that is what the aliases are, even those in text."""
    lists_empty_images: bool = False
    """For detections: whether an image without any counts as searched, as a KITTI frame does."""
    document: Mapping[str, Any] = {}
    """What a COCO file holds beside its images and annotations, for its own writer."""
    whole: ImageLookup | None = None
    """If these images were picked from more: all of them, so that no name changes its meaning."""

    @classmethod
    def merged(cls, tables: Sequence["ImageTable"]) -> "ImageTable":
        tables = [table for table in tables if table is not NO_IMAGE_FACTS]
        if len(tables) <= 1:
            return tables[0] if tables else NO_IMAGE_FACTS
        aliases: dict[Name, Name] = {}
        for alias, name in chain.from_iterable(table.aliases.items() for table in tables):
            # One that means two images means neither.
            aliases[alias] = name if aliases.get(alias, name) == name else None
        return cls(
            sizes=_agreed(table.sizes for table in tables),
            crs=_union(table.crs for table in tables),
            labelled_sizes=_union(table.labelled_sizes for table in tables),
            fields=_union(table.fields for table in tables),
            placements=_union(table.placements for table in tables),
            files=_union(table.files for table in tables),
            folder=next((table.folder for table in tables if table.folder), None),
            aliases={alias: name for alias, name in aliases.items() if name is not None},
            has_coco_ids=any(table.has_coco_ids for table in tables),
            lists_empty_images=any(table.lists_empty_images for table in tables),
            document=next((table.document for table in tables if table.document), {}),
        )

    def renamed(self, names: Mapping[Name, Name]) -> "ImageTable":
        """The facts of these images alone, under their new names."""
        if self is NO_IMAGE_FACTS:
            return self

        def moved(column: Mapping[Name, Any]) -> dict[Name, Any]:
            return {new: column[old] for old, new in names.items() if old in column}

        return ImageTable(
            sizes=moved(self.sizes),
            crs=moved(self.crs),
            labelled_sizes=moved(self.labelled_sizes),
            fields=moved(self.fields),
            placements=moved(self.placements),
            files=moved(self.files),
            folder=self.folder,
            whole=self.whole,
            has_coco_ids=self.has_coco_ids,
            lists_empty_images=self.lists_empty_images,
            document=self.document,
            aliases={alias: names[old] for alias, old in self.aliases.items() if old in names},
        )

    def to_picture(self, name: Name) -> Size:
        """What to multiply x and y by, if the image's file was resized after it was labelled.

        Labels that only swap the width and the height say nothing of the boxes' scale.
        """
        labelled, own = self.labelled_sizes.get(name), self.sizes.get(name)
        if not (labelled and own) or labelled == own[::-1]:
            return 1, 1
        return own[0] / labelled[0], own[1] / labelled[1]

    def record_keys(self, keys: Collection[str]) -> dict[str, Mapping[Name, Any]]:
        """What records carry of their images: for each of these keys, each image's value."""
        sizes = {name: list(map(whole_if_possible, size)) for name, size in self.sizes.items()}
        columns: dict[str, Mapping[Name, Any]] = {CRS_KEY: self.crs, SIZE_KEY: sizes}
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

    def absorbing(
        self, images: Names, columns: Mapping[str, Values]
    ) -> tuple["ImageTable", dict[str, Values]]:
        """The opposite of `record_keys`: this table with what the columns say, and their rest.

        A key that is malformed, or that disagrees within an image or with this table, is the user's
        own, and stays a column. One box's size serves its whole image, but not so its system.
        """
        table, rest = self, dict(columns)
        if CRS_KEY in rest:
            crs = _by_image(images, rest[CRS_KEY])
            if crs and all(
                value and self.crs.get(name, value) == value for name, value in crs.items()
            ):
                table = table.replace(crs={**self.crs, **crs})
                del rest[CRS_KEY]
        if SIZE_KEY in rest:
            is_given = rest[SIZE_KEY] != UNSET
            given = _by_image(images[is_given], rest[SIZE_KEY][is_given])
            sizes = {name: as_size(value) for name, value in given.items()}
            if sizes and all(
                size and self.sizes.get(name, size) == size for name, size in sizes.items()
            ):
                table = table.replace(sizes={**self.sizes, **sizes})
                del rest[SIZE_KEY]
        for key in filter(rest.__contains__, NAME_KEYS):
            is_given = rest[key] != UNSET
            given = _by_image(images[is_given], rest[key][is_given])
            if given and set(map(type, given.values())) <= {int, str}:
                if key == _FILE_KEY:
                    files = {name: str(file) for name, file in given.items()}
                    table = table.replace(files={**table.files, **files})
                else:
                    table = table.replace(
                        aliases={**table.aliases, **{alias: name for name, alias in given.items()}},
                        has_coco_ids=table.has_coco_ids or key == _COCO_ID_KEY,
                    )
                del rest[key]
        return table, rest


NO_IMAGE_FACTS = ImageTable()


def as_size(value: Any) -> Size | None:
    """A record's [width, height], or None if the value is anything else.

    Numbers in quotes count, and so does the whole list as text, as pandas writes it in CSV.
    """
    try:
        given = msgspec.json.decode(value) if isinstance(value, str) else value
        size = msgspec.convert(given, Size, strict=False)
    except (msgspec.MsgspecError, RecursionError):
        return None
    return size if all(0 < side < 1e9 for side in size) else None


def ask_for_sizes() -> str:
    """The remedy for an image whose size is not known."""
    size = worded(command_line="--image-size WxH", python="image_size=(width, height)")
    return f"Pass {size}, or {option('images')} with the folder of images."


def _by_image(images: Names, column: Values) -> dict[Name, Any]:
    """Each image's value. Empty unless all the boxes of an image have the same."""
    values = np.full(len(images.table), UNSET, object)
    values[images.codes] = column
    if not (values[images.codes] == column).all():
        return {}
    return {name: v for name, v in zip(images.table, values, strict=True) if v is not UNSET}


def _agreed(columns: Iterable[Mapping[Name, Size]]) -> dict[Name, Size]:
    """An image that is given two sizes has none."""
    sizes: dict[Name, Size | None] = {}
    for name, size in chain.from_iterable(column.items() for column in columns):
        sizes[name] = size if sizes.get(name, size) == size else None
    return {name: size for name, size in sizes.items() if size}


def _union(columns: Iterable[Mapping[Name, Any]]) -> dict[Name, Any]:
    return {name: value for column in columns for name, value in column.items()}


def whole_if_possible(side: float) -> float:
    return int(side) if side == int(side) else side
