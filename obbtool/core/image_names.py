"""Which image a name means, since tools spell one image in many ways."""

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import cached_property
from unicodedata import normalize

from obbtool.core.errors import ObbError, listed, quoted, warn
from obbtool.core.names import Name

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
