"""Deciding which boxes are in the same image and class, within one table or across two.

If the input left it ambiguous which field holds the image, the class or the score, the `check_`
functions raise an error that says how to declare it.
"""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from obbtool.core import progress
from obbtool.core.arrays import Indices, ObjectArray
from obbtool.core.class_numbers import name_classes
from obbtool.core.classes import name_normaliser
from obbtool.core.coordinates import check_same_space
from obbtool.core.detections import Detections, rename_images
from obbtool.core.errors import ObbError, option, quote, quote_list, warn
from obbtool.core.images import ImageLookup, folder_of, has_image_suffix, image_key
from obbtool.core.names import Name, Names, as_text

_ROLE_NOUNS = {"image": "image", "label": "class", "score": "score"}
_MEANING_IF_ABSENT = {
    "image": "all boxes are in one image",
    "label": "all boxes have one class",
    "score": "there are no scores",
}


def check_fields_known(table: Detections, roles: Iterable[str], prefix: str = "") -> None:
    """Raise an error if it is ambiguous which of the input's fields has one of these roles.

    A role is "image", "label" or "score". `prefix` is added to the names of options in the message,
    as in "truth_".
    """
    for role in roles:
        if role in table.undecided and len(table):
            raise _ambiguous_field_error(table, role, table.undecided[role], prefix)


def check_group_fields_known(table: Detections, roles: Collection[str]) -> None:
    """Raise an error if an ambiguous field could change how boxes are grouped by these roles.

    This is for a table whose boxes are compared only with each other. A column that has one value
    within each group makes no difference, whatever it means.
    """
    groups = np.zeros(len(table), np.int64)
    if ambiguous_roles := [role for role in roles if role in table.undecided and len(table)]:
        for role in roles:
            groups = (table.images if role == "image" else table.labels).subdivide(groups)
    for role in ambiguous_roles:
        columns = {name: table.extra_columns.get(name) for name in table.undecided[role]}
        names = [
            name
            for name, column in columns.items()
            if column is None or splits_groups(column, groups)
        ]
        if names or not columns:
            raise _ambiguous_field_error(table, role, tuple(names), "")


def check_fields_known_in_both(
    truth: Detections, detections: Detections, roles: Collection[str], prefix: str = ""
) -> None:
    """Raise an error if one of these roles is ambiguous in either of two tables to compare.

    `prefix` is added to the names of the first table's options in the message.
    """
    for table, other, option_prefix in (detections, truth, ""), (truth, detections, prefix):
        if table.undecided:
            # If the other table has no classes, this table's classes are not used either.
            has_classes = "label" in other.undecided or set(other.labels.used()) - {None}
            check_fields_known(
                table, [role for role in roles if role != "label" or has_classes], option_prefix
            )


def splits_groups(column: ObjectArray, groups: Indices) -> bool:
    """Whether two rows of one group have different values."""
    values = Names.from_values([repr(value) for value in column.tolist()])
    return len(np.unique(values.subdivide(groups))) > len(np.unique(groups))


def _ambiguous_field_error(
    table: Detections, role: str, names: tuple[str, ...], prefix: str
) -> ObbError:
    place, keyword, noun = table.origins.locate(0), f"{prefix}fields", _ROLE_NOUNS[role]
    if_absent = f"If {_MEANING_IF_ABSENT[role]}, pass {option(keyword, {role: ''})}."
    if not names:
        return ObbError(
            f"{place}: several inputs do not say which image their boxes belong to. If each file "
            f"holds the boxes of one image, pass the folder instead of the files. {if_absent}"
        )
    column = table.extra_columns.get(names[0])
    is_named = role == "image" and None not in table.images.used()
    if is_named and (column is None or splits_groups(column, table.images.codes)):
        return ObbError(
            f"{place}: boxes with the same image name have different values in the column "
            f"{quote(names[0])}. If that column alone identifies the image, pass "
            f"{option(keyword, {role: names[0]})}. If both columns together identify the image, "
            "combine them into one column. To ignore the column, pass "
            f"{option(keyword, {'_': names[0]})}."
        )
    if is_named:
        if_absent = f"If each record is a separate image, pass {option(keyword, {role: ''})}."
    others = f" The column could also be {quote_list(names[1:])}." if names[1:] else ""
    return ObbError(
        f"{place}: no column names the {noun}. If {quote(names[0])} does, pass "
        f"{option(keyword, {role: names[0]})}.{others} {if_absent}"
    )


FILE_NAME_KEY = "file_name"


def match_image_names(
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
    if renames and len(set(targets.values())) < len(targets):
        exact = {
            name: target
            for name, target in targets.items()
            if target == name and folder_of(str(name))
        }
        _refuse_merging_images(
            exact | {name: target for name, target in renames.items() if folder_of(str(name))}
        )
        _refuse_merging_images(renames)
    return rename_images(other, lambda name: renames.get(name) or as_text(name))


def _check_file_names(
    lookup: ImageLookup, table: Detections, targets: Mapping[Name, str | None]
) -> None:
    """Refuse results whose image id and file name refer to different images.

    This happens because Ultralytics makes up its own ids.
    """
    files = table.extra_columns[FILE_NAME_KEY]
    rows = np.unique(table.images.codes, return_index=True)[1].tolist()
    file_by_row = {
        row: files[row]
        for row in rows
        if isinstance(files[row], str) and has_image_suffix(files[row])
    }
    by_file = lookup.resolve(list(file_by_row.values()))
    for row, file in file_by_row.items():
        if (by_id := targets[table.images[row]]) and by_file[file] and by_id != by_file[file]:
            raise ObbError(
                f"{table.origins.locate(row)}: by its id, the image {quote(table.images[row])} "
                f"matches {quote(by_id)} in the other input. But its {FILE_NAME_KEY}, "
                f"{quote(file)}, matches a different image. To pair images by file name, pass "
                f"{option('fields', {'image': FILE_NAME_KEY})}. To pair them by id, pass "
                f"{option('fields', {'_': FILE_NAME_KEY})}."
            )


def match_image_numbers(known: Detections, other: Detections) -> Detections:
    """Rename the images of `other` to those of `known` that have the same number in the name.

    This is done only if the two tables have no image name in common.
    """
    if not set(known.images.table).isdisjoint(other.images.table):
        return other
    targets, numbers = _names_by_number(known.images.table), _names_by_number(other.images.table)
    if not (renames := {name: targets[n] for n, name in numbers.items() if n in targets}):
        return other
    name, target = next(iter(renames.items()))
    progress.note(
        "The images of the two inputs were paired by the numbers in their names, such as "
        f"{quote(name)} with {quote(target)}."
    )
    return rename_images(other, lambda name: renames.get(name, name))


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
                f"the names {quote(earlier)} and {quote(name)} both match the image "
                f"{quote(target)}. Give each image a unique name."
            )


def shared_groups(a: Detections, b: Detections, by_class: bool) -> list[Indices]:
    """Return a group code for each box of each table. Only boxes of one group are compared.

    A group is an image or, with `by_class`, a class within an image. If either table has no image
    names, or no classes, the boxes are not separated by those.
    """
    check_same_space(a, b, ("A", "B"))
    check_fields_known_in_both(a, b, ["image", "label"] if by_class else ["image"])
    b = with_names_of(a, b, by_class)
    columns = {"image": (a.images, b.images)}
    if by_class:
        columns["class"] = a.labels, b.labels
    codes = np.zeros(len(a) + len(b), np.int64)
    for role, names in columns.items():
        if (both := _common_names(*names, role)) is not None:
            codes = both.subdivide(codes)
    return np.split(codes, [len(a)])


def with_names_of(known: Detections, other: Detections, by_class: bool) -> Detections:
    """Give the images of `other` the names in `known`, and with `by_class` its classes too."""
    other = match_image_names(known, other)
    if not by_class:
        return other
    labels = name_classes(other, (), known).labels.as_text()
    return replace(other, labels=labels.rename(name_normaliser(known.labels.as_text().table)))


def _common_names(a: Names, b: Names, role: str) -> Names | None:
    """Concatenate two columns so that they share codes. Returns None if either has no names."""
    a, b = a.as_text(), b.as_text()
    if not (a.has_names() and b.has_names()):
        return None
    a_used, b_used = a.used(), b.used()
    if set(a_used).isdisjoint(b_used):
        warn(
            f"the two inputs have no {role} in common, so nothing is compared: A has "
            f"{quote_list(a_used, 3)} and B has {quote_list(b_used, 3)}."
        )
    return Names.concatenate([a, b])
