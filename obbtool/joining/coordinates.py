"""Telling when two tables mean the same image, or the same kind of coordinates."""

import re
from collections import defaultdict
from collections.abc import Callable
from typing import Any
from unicodedata import normalize

import msgspec
import numpy as np

from obbtool.boxes.kinds import kind_of
from obbtool.detections import Detections
from obbtool.errors import ObbError, listed, quoted
from obbtool.names import Name, Names

CRS = "crs"
"""The key of a record that names its coordinate system."""
PICTURE_SUFFIXES = frozenset(
    [".avif", ".bmp", ".gif", ".jp2", ".jpeg", ".jpg", ".png", ".ppm", ".tif", ".tiff", ".webp"]
)
_LONGITUDE_AND_LATITUDE = re.compile(r"CRS:?8[34]$|EPSG.*\b(4326|4269|4258|4979)$", re.IGNORECASE)


def bare_name(name: str) -> str:
    """Without its folder, and without the extension of a picture. Other dots stay.

    >>> bare_name("val/P1.rf.9e.PNG"), bare_name("C:\\\\scans\\\\v1.2")
    ('P1.rf.9e', 'v1.2')
    """
    name = name.replace("\\", "/").rpartition("/")[2]
    stem, dot, extension = name.rpartition(".")
    return stem if stem and f"{dot}{extension.lower()}" in PICTURE_SUFFIXES else name


def without_icdar_prefix(name: str) -> str:
    return re.sub(r"^(gt|res)_(?=.)", "", name)


def image_key(name: Name) -> str | None:
    """What two names of one image have in common."""
    return None if name is None else without_icdar_prefix(bare_name(normalize("NFC", str(name))))


def images_as_in(known: Detections, other: Detections) -> Names:
    """The other table's images as text, under the first table's names wherever one is meant.

    Numbers that are all COCO ids are taken as those. Otherwise a name is tried as it is, then
    without folder, extension and prefix, then as an alias, and last without leading zeros.
    """
    aliases = known.facts.aliases
    used = other.images.used() if aliases else []
    if used and all(isinstance(name, int) and name in aliases for name in used):
        return other.images.renamed(lambda name: aliases.get(name, name)).as_text()
    names, theirs = set(known.images.as_text().table), other.images.as_text()
    if not (strangers := [name for name in theirs.table if name not in names and name is not None]):
        return theirs

    def by_number(name: Name) -> str | None:
        return key.lstrip("0") if (key := image_key(name)) and key.isdecimal() else key

    def index(key: Callable[[Name], Any], pairs: Any) -> Callable[[Name], set[Name]]:
        table: dict[Any, set[Name]] = defaultdict(set)
        for spelling, name in pairs:
            table[key(spelling)].add(name)
        return lambda name: table.get(key(name), set())

    own, others = [(name, name) for name in names], [(a, str(n)) for a, n in aliases.items()]
    lookups = index(image_key, own), index(image_key, others), index(by_number, own)
    meant: dict[Name, Name] = {}
    for name in strangers:
        found = next(filter(None, (lookup(name) for lookup in lookups)), set())
        if len(found) > 1:  # Then the folders must tell them apart.
            found = {n for n in found if _folders_agree(str(n), str(name))} or found
        if len(found) > 1:
            raise ObbError(
                f"the image {quoted(name)} could be any of {listed(sorted(map(str, found)))}. Name "
                "it as the other side does."
            )
        if found:
            (meant[name],) = found
    _refuse_merging_folders(meant)
    return theirs.renamed(lambda name: meant.get(name, name))


def _refuse_merging_folders(meant: dict[Name, Name]) -> None:
    first: dict[Name, str] = {}
    for name, target in meant.items():
        if _folder(rival := first.setdefault(target, str(name))) != _folder(str(name)):
            raise ObbError(
                f"{quoted(rival)} and {quoted(name)} would both be the image {quoted(target)}. "
                "Give each image its own name."
            )


def _folders_agree(a: str, b: str) -> bool:
    shorter, longer = sorted((f"/{_folder(a)}", f"/{_folder(b)}"), key=len)
    return shorter != "/" and longer.endswith(shorter)


def _folder(name: str) -> str:
    return name.replace("\\", "/").rpartition("/")[0]


def looks_normalised(detections: Detections) -> bool:
    """Whether the coordinates are shares of an image's size. A corner may lie outside it."""
    if not len(detections) or CRS in detections.extras:
        return False
    if _reach(detections[:1]).max() > 4:  # Most data is ruled out by its first box.
        return False
    reach = _reach(detections)
    return bool(reach.max() <= 4 and np.median(reach) <= 1.5)


def only_crs(detections: Detections) -> Any:
    """The one coordinate system that the boxes name, or None."""
    column = detections.extras.get(CRS, ())
    spellings = {crs if isinstance(crs, str) else repr(crs): crs for crs in column if crs}
    systems = {_crs_key(crs): crs for crs in spellings.values()}
    if len(systems) > 1:
        raise ObbError(
            f"the boxes are in different systems: {listed(systems.values())}. Reproject them."
        )
    return next(iter(systems.values()), None)


def is_in_degrees(detections: Detections) -> bool:
    """Whether the coordinates are longitude and latitude. GeoJSON need not say that they are."""
    if crs := only_crs(detections):
        return bool(_LONGITUDE_AND_LATITUDE.search(str(crs)))
    boxes = detections.boxes
    if not len(boxes) or boxes.shape[1] < 8 or looks_normalised(detections):
        return False
    within = np.abs(boxes[:, 0::2]).max() <= 180 and np.abs(boxes[:, 1::2]).max() <= 90
    return bool(within and 0 < np.median(np.ptp(boxes[:, 0::2], axis=1)) < 0.01)


def check_same_space(a: Detections, b: Detections, names: tuple[str, str]) -> None:
    """Refuse two tables whose boxes could never meet, because their coordinates differ in kind."""
    systems = [only_crs(side) for side in (a, b)]
    if any(systems):  # GeoJSON that names none is in longitude and latitude.
        systems = [
            s or (is_in_degrees(side) and "EPSG:4326")
            for s, side in zip(systems, (a, b), strict=True)
        ]
    if all(systems) and _crs_key(systems[0]) != _crs_key(systems[1]):
        raise ObbError(
            f"the coordinates of {names[0]} are in {quoted(systems[0])}, and those of {names[1]} "
            f"in {quoted(systems[1])}. Reproject one side."
        )
    for (small, large), (one, other) in ((a, b), names), ((b, a), names[::-1]):
        is_shares = looks_normalised(small) and (small.geometry.numbers[:, :4] % 1).any()
        if is_shares and len(large) and np.median(_reach(large)) > 8:
            raise ObbError(
                f"the coordinates of {one} are normalised, but those of {other} are pixels. Pass "
                "--image-size WxH, or --images with the folder of pictures."
            )


def _reach(detections: Detections) -> Any:
    """Each box's largest coordinate or side."""
    kinds = (boxes for _, boxes in detections.geometry.by_kind())
    lengths = (boxes[:, :4] if kind_of(boxes.shape[1]) == "rbox" else boxes for boxes in kinds)
    return np.concatenate([np.abs(part).max(axis=1) for part in lengths])


def _crs_key(crs: Any) -> str:
    """One spelling for "EPSG:4326", its URN and CRS84, which GeoJSON all writes longitude first."""
    text = crs if isinstance(crs, str) else msgspec.json.encode(crs).decode()
    if found := re.search(r"EPSG\D.*?(\d+)$|CRS:?84$", text, re.IGNORECASE):
        return found[1] or "4326"
    return text
