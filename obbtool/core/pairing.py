"""Naming one table's images as another does."""

import re
from collections.abc import Mapping, Sequence

import numpy as np

from obbtool.core import progress
from obbtool.core.arrays import Indices
from obbtool.core.class_numbers import name_classes
from obbtool.core.coordinates import check_same_space
from obbtool.core.detections import Detections, with_images_renamed
from obbtool.core.errors import ObbError, listed, option, quoted, warn
from obbtool.core.images import ImageLookup, folder_of, image_key, is_a_picture
from obbtool.core.names import Name, Names, as_text, respeller
from obbtool.core.undecided import check_sides_decided

# JOINED from core.pairing: Naming one table's images as another does.


FILE_NAME_KEY = "file_name"


def with_images_as_in(
    known: Detections, other: Detections, same_folder: bool = False
) -> Detections:
    """The other table with its images as text, under the known table's names where one is meant.

    `same_folder` is for a batch, which is too small to show that two folders differ.
    """
    lookup, used = known.image_lookup, dict.fromkeys(other.images.used())
    # An image without boxes has no say in whether the others' numbers are ids.
    unused = [name for name in other.images.table if name not in used]
    found = lookup.resolve(unused, same_folder) | lookup.resolve(used, same_folder)
    if FILE_NAME_KEY in other.extra_columns:
        _check_file_names(lookup, other, found)
    meant = {name: own for name, own in found.items() if own not in (None, str(name))}
    if meant:
        exact = {name: own for name, own in found.items() if own == name and folder_of(str(name))}
        _refuse_merging_folders(
            exact | {name: own for name, own in meant.items() if folder_of(str(name))}
        )
        _refuse_merging_folders(meant)
    return with_images_renamed(other, lambda name: meant.get(name) or as_text(name))


def _check_file_names(
    lookup: ImageLookup, table: Detections, found: Mapping[Name, str | None]
) -> None:
    """Results may give an image's file beside its id, and Ultralytics makes up its own ids."""
    files = table.extra_columns[FILE_NAME_KEY]
    rows = np.unique(table.images.codes, return_index=True)[1].tolist()
    named = {
        row: files[row] for row in rows if isinstance(files[row], str) and is_a_picture(files[row])
    }
    by_file = lookup.resolve(list(named.values()))
    for row, file in named.items():
        if (by_id := found[table.images[row]]) and by_file[file] and by_id != by_file[file]:
            raise ObbError(
                f"{table.origins.locate(row)}: the image {quoted(table.images[row])} is "
                f"{quoted(by_id)} on the other side, but its {FILE_NAME_KEY} is {quoted(file)}. To "
                f"go by the file, pass {option('fields', {'image': FILE_NAME_KEY})}. To go by the "
                f"id, pass {option('fields', {'_': FILE_NAME_KEY})}."
            )


def with_images_by_number(known: Detections, other: Detections) -> Detections:
    """The same by the number in each name, if the two tables have no name in common."""
    if not set(known.images.table).isdisjoint(other.images.table):
        return other
    targets, numbers = _by_number(known.images.table), _by_number(other.images.table)
    if not (meant := {name: targets[n] for n, name in numbers.items() if n in targets}):
        return other
    name, target = next(iter(meant.items()))
    progress.note(f"Images were paired by number, such as {quoted(name)} with {quoted(target)}.")
    return with_images_renamed(other, lambda name: meant.get(name, name))


def _by_number(names: Sequence[Name]) -> dict[str, Name]:
    """Empty unless the names differ in their last number, and in nothing else."""
    found = [re.fullmatch(r"(.*\D|)(\d+)(\D*)", image_key(name) or "") for name in names]
    numbered = {own[2].lstrip("0"): name for own, name in zip(found, names, strict=True) if own}
    patterns = {own.group(1, 3) for own in found if own}
    return numbered if len(numbered) == len(names) and len(patterns) == 1 else {}


def _refuse_merging_folders(meant: Mapping[Name, str | None]) -> None:
    first: dict[Name, str] = {}
    for name, target in meant.items():
        if folder_of(rival := first.setdefault(target, str(name))) != folder_of(str(name)):
            raise ObbError(
                f"{quoted(rival)} and {quoted(name)} would both be the image {quoted(target)}. "
                "Give each image its own name."
            )


# JOINED from core.groups: Which boxes of two tables are to be compared, where neither need be
# ground truth.


def shared_groups(a: Detections, b: Detections, by_class: bool) -> list[Indices]:
    """A code for each box of either table: equal within an image and, if asked, a class.

    If a table names no images, or no classes, then those keep no boxes apart.
    """
    check_same_space(a, b, ("A", "B"))
    check_sides_decided(a, b, ["image", "label"] if by_class else ["image"])
    columns = {"image": (a.images, with_images_as_in(a, b).images)}
    if by_class:
        columns["class"] = a.labels, name_classes(b, (), a).labels
    codes = np.zeros(len(a) + len(b), np.int64)
    for what, names in columns.items():
        if (both := _common_names(*names, what)) is not None:
            codes = both.within(codes)
    return np.split(codes, [len(a)])


def _common_names(a: Names, b: Names, what: str) -> Names | None:
    """Both columns end to end under one table, or None if a side names nothing."""
    a, b = a.as_text(), b.as_text()
    if what == "class":
        b = b.renamed(respeller(a.table))
    a_used, b_used = a.used(), b.used()
    if a_used in ([], [None]) or b_used in ([], [None]):
        return None
    if set(a_used).isdisjoint(b_used):
        warn(
            f"no {what} is on both sides, so nothing is compared: A has {listed(a_used, 3)} and "
            f"B has {listed(b_used, 3)}."
        )
    return Names.concatenate([a, b])
