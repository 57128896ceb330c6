"""Stopping where a result depends on a field whose meaning the input left open."""

from collections.abc import Collection, Iterable

import numpy as np

from obbtool.core.arrays import Indices, Values
from obbtool.core.detections import Detections
from obbtool.core.errors import ObbError, listed, option, quoted
from obbtool.core.names import Names

_NOUNS = {"image": "image", "label": "class", "score": "score"}
_WITHOUT = {
    "image": "all boxes are in one image",
    "label": "all boxes have one class",
    "score": "there are no scores",
}


def check_decided(table: Detections, roles: Iterable[str], prefix: str = "") -> None:
    """`prefix` is that of the options which describe this table."""
    for role in roles:
        if role in table.undecided and len(table):
            raise _undecided(table, role, table.undecided[role], prefix)


def check_groups_decided(table: Detections, roles: Collection[str]) -> None:
    """For a table whose boxes meet only each other, within groups of these roles.

    A column that would split no group then makes no difference, whatever it means.
    """
    groups = np.zeros(len(table), np.int64)
    if open_roles := [role for role in roles if role in table.undecided and len(table)]:
        for role in roles:
            groups = (table.images if role == "image" else table.labels).within(groups)
    for role in open_roles:
        columns = {name: table.extra_columns.get(name) for name in table.undecided[role]}
        names = [n for n, own in columns.items() if own is None or splits_groups(own, groups)]
        if names or not columns:
            raise _undecided(table, role, tuple(names), "")


def check_sides_decided(
    truth: Detections, found: Detections, roles: Collection[str], prefix: str = ""
) -> None:
    """For two tables that are compared. `prefix` is that of the first one's options."""
    for table, other, own in (found, truth, ""), (truth, found, prefix):
        if table.undecided:
            # If the other side can have no classes, all boxes are of one whatever this side says.
            has_classes = "label" in other.undecided or set(other.labels.used()) - {None}
            check_decided(table, [role for role in roles if role != "label" or has_classes], own)


def splits_groups(column: Values, groups: Indices) -> bool:
    """Whether two rows of one group have different values."""
    values = Names.of([repr(value) for value in column.tolist()])
    return len(np.unique(values.within(groups))) > len(np.unique(groups))


def _undecided(table: Detections, role: str, names: tuple[str, ...], prefix: str) -> ObbError:
    place, keyword, noun = table.origins.locate(0), f"{prefix}fields", _NOUNS[role]
    without = f"If {_WITHOUT[role]}, pass {option(keyword, {role: ''})}."
    if not names:
        return ObbError(
            f"{place}: several inputs name no image. If each file is an image, name their folder "
            f"instead. {without}"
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
        without = f"If each record is an image of its own, pass {option(keyword, {role: ''})}."
    others = f" It could also be {listed(names[1:])}." if names[1:] else ""
    return ObbError(
        f"{place}: no column names the {noun}. If {quoted(names[0])} does, pass "
        f"{option(keyword, {role: names[0]})}.{others} {without}"
    )
