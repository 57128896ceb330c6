"""Errors for inputs in which it is ambiguous which field is the image, the class or the score."""

from collections.abc import Collection, Iterable

import numpy as np

from obbtool.core.arrays import Indices, Values
from obbtool.core.detections import Detections
from obbtool.core.errors import ObbError, listed, option, quoted
from obbtool.core.names import Names

_ROLE_NOUNS = {"image": "image", "label": "class", "score": "score"}
_MEANING_IF_ABSENT = {
    "image": "all boxes are in one image",
    "label": "all boxes have one class",
    "score": "there are no scores",
}


def check_decided(table: Detections, roles: Iterable[str], prefix: str = "") -> None:
    """Raise an error if it is ambiguous which of the input's fields has one of these roles.

    A role is "image", "label" or "score". `prefix` is added to the names of options in the message,
    as in "truth_".
    """
    for role in roles:
        if role in table.undecided and len(table):
            raise _ambiguous_field_error(table, role, table.undecided[role], prefix)


def check_groups_decided(table: Detections, roles: Collection[str]) -> None:
    """Raise an error if an ambiguous field could change how boxes are grouped by these roles.

    This is for a table whose boxes are compared only with each other. A column that has one value
    within each group makes no difference, whatever it means.
    """
    groups = np.zeros(len(table), np.int64)
    if ambiguous_roles := [role for role in roles if role in table.undecided and len(table)]:
        for role in roles:
            groups = (table.images if role == "image" else table.labels).within(groups)
    for role in ambiguous_roles:
        columns = {name: table.extra_columns.get(name) for name in table.undecided[role]}
        names = [
            name
            for name, column in columns.items()
            if column is None or splits_groups(column, groups)
        ]
        if names or not columns:
            raise _ambiguous_field_error(table, role, tuple(names), "")


def check_sides_decided(
    truth: Detections, detections: Detections, roles: Collection[str], prefix: str = ""
) -> None:
    """Raise an error if one of these roles is ambiguous in either of two tables to compare.

    `prefix` is added to the names of the first table's options in the message.
    """
    for table, other, option_prefix in (detections, truth, ""), (truth, detections, prefix):
        if table.undecided:
            # If the other table has no classes, this table's classes are not used either.
            has_classes = "label" in other.undecided or set(other.labels.used()) - {None}
            check_decided(
                table, [role for role in roles if role != "label" or has_classes], option_prefix
            )


def splits_groups(column: Values, groups: Indices) -> bool:
    """Whether two rows of one group have different values."""
    values = Names.of([repr(value) for value in column.tolist()])
    return len(np.unique(values.within(groups))) > len(np.unique(groups))


def _ambiguous_field_error(
    table: Detections, role: str, names: tuple[str, ...], prefix: str
) -> ObbError:
    place, keyword, noun = table.origins.locate(0), f"{prefix}fields", _ROLE_NOUNS[role]
    if_absent = f"If {_MEANING_IF_ABSENT[role]}, pass {option(keyword, {role: ''})}."
    if not names:
        return ObbError(
            f"{place}: several inputs name no image. If each file is an image, pass their folder "
            f"instead. {if_absent}"
        )
    column = table.extra_columns.get(names[0])
    is_named = role == "image" and None not in table.images.used()
    if is_named and (column is None or splits_groups(column, table.images.codes)):
        return ObbError(
            f"{place}: boxes of one image differ in {quoted(names[0])}. If that tells images apart "
            f"too, join the two in one column, or pass {option(keyword, {role: names[0]})} to use "
            f"it alone. If not, pass {option(keyword, {'_': names[0]})}."
        )
    if is_named:
        if_absent = f"If each record is an image of its own, pass {option(keyword, {role: ''})}."
    others = f" It could also be {listed(names[1:])}." if names[1:] else ""
    return ObbError(
        f"{place}: no column names the {noun}. If {quoted(names[0])} does, pass "
        f"{option(keyword, {role: names[0]})}.{others} {if_absent}"
    )
