"""Finding the images and classes that two tables have in common."""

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

FILE_NAME_KEY = "file_name"


def with_images_as_in(
    known: Detections, other: Detections, same_folder: bool = False
) -> Detections:
    """Rename the images of `other` to the names that `known` uses for them. All become text.

    With `same_folder`, names in different folders never match. Use it for a batch, which is too
    small to show that two folders hold different images.
    """
    lookup, used = known.image_lookup, dict.fromkeys(other.images.used())
    # Resolved separately, so that images without boxes do not affect whether numbers are COCO ids.
    unused = [name for name in other.images.table if name not in used]
    targets = lookup.resolve(unused, same_folder) | lookup.resolve(used, same_folder)
    if FILE_NAME_KEY in other.extra_columns:
        _check_file_names(lookup, other, targets)
    renames = {name: target for name, target in targets.items() if target not in (None, str(name))}
    if renames:
        exact = {
            name: target
            for name, target in targets.items()
            if target == name and folder_of(str(name))
        }
        _refuse_merging_images(
            exact | {name: target for name, target in renames.items() if folder_of(str(name))}
        )
        _refuse_merging_images(renames)
    return with_images_renamed(other, lambda name: renames.get(name) or as_text(name))


def _check_file_names(
    lookup: ImageLookup, table: Detections, targets: Mapping[Name, str | None]
) -> None:
    """Refuse results whose image id and file name refer to different images.

    This happens because Ultralytics makes up its own ids.
    """
    files = table.extra_columns[FILE_NAME_KEY]
    rows = np.unique(table.images.codes, return_index=True)[1].tolist()
    file_by_row = {
        row: files[row] for row in rows if isinstance(files[row], str) and is_a_picture(files[row])
    }
    by_file = lookup.resolve(list(file_by_row.values()))
    for row, file in file_by_row.items():
        if (by_id := targets[table.images[row]]) and by_file[file] and by_id != by_file[file]:
            raise ObbError(
                f"{table.origins.locate(row)}: the image {quoted(table.images[row])} is "
                f"{quoted(by_id)} on the other side, but its {FILE_NAME_KEY} is {quoted(file)}. To "
                f"go by the file, pass {option('fields', {'image': FILE_NAME_KEY})}. To go by the "
                f"id, pass {option('fields', {'_': FILE_NAME_KEY})}."
            )


def with_images_by_number(known: Detections, other: Detections) -> Detections:
    """Rename the images of `other` to those of `known` that have the same number in the name.

    This is done only if the two tables have no image name in common.
    """
    if not set(known.images.table).isdisjoint(other.images.table):
        return other
    targets, numbers = _names_by_number(known.images.table), _names_by_number(other.images.table)
    if not (renames := {name: targets[n] for n, name in numbers.items() if n in targets}):
        return other
    name, target = next(iter(renames.items()))
    progress.note(f"Images were paired by number, such as {quoted(name)} with {quoted(target)}.")
    return with_images_renamed(other, lambda name: renames.get(name, name))


def _names_by_number(names: Sequence[Name]) -> dict[str, Name]:
    """Index names by their last number. Returns nothing unless only that number differs."""
    matches = [re.fullmatch(r"(.*\D|)(\d+)(\D*)", image_key(name) or "") for name in names]
    numbered = {
        match[2].lstrip("0"): name for match, name in zip(matches, names, strict=True) if match
    }
    patterns = {match.group(1, 3) for match in matches if match}
    return numbered if len(numbered) == len(names) and len(patterns) == 1 else {}


def _refuse_merging_images(renames: Mapping[Name, str | None]) -> None:
    """Raise an error if names from different folders would be renamed to the same image."""
    first: dict[Name, str] = {}
    for name, target in renames.items():
        if folder_of(earlier := first.setdefault(target, str(name))) != folder_of(str(name)):
            raise ObbError(
                f"{quoted(earlier)} and {quoted(name)} would both be the image {quoted(target)}. "
                "Give each image its own name."
            )


def shared_groups(a: Detections, b: Detections, by_class: bool) -> list[Indices]:
    """Return a group code for each box of each table. Only boxes of one group are compared.

    A group is an image or, with `by_class`, a class within an image. If either table has no image
    names, or no classes, the boxes are not separated by those.
    """
    check_same_space(a, b, ("A", "B"))
    check_sides_decided(a, b, ["image", "label"] if by_class else ["image"])
    columns = {"image": (a.images, with_images_as_in(a, b).images)}
    if by_class:
        columns["class"] = a.labels, name_classes(b, (), a).labels
    codes = np.zeros(len(a) + len(b), np.int64)
    for role, names in columns.items():
        if (both := _common_names(*names, role)) is not None:
            codes = both.within(codes)
    return np.split(codes, [len(a)])


def _common_names(a: Names, b: Names, role: str) -> Names | None:
    """Concatenate two columns so that they share codes. Returns None if either has no names."""
    a, b = a.as_text(), b.as_text()
    if role == "class":
        b = b.renamed(respeller(a.table))
    a_used, b_used = a.used(), b.used()
    if a_used in ([], [None]) or b_used in ([], [None]):
        return None
    if set(a_used).isdisjoint(b_used):
        warn(
            f"no {role} is on both sides, so nothing is compared: A has {listed(a_used, 3)} and "
            f"B has {listed(b_used, 3)}."
        )
    return Names.concatenate([a, b])
