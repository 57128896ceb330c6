"""The option `rename_classes`, which renames and merges classes after their numbers are named."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

from obbtool.core.class_numbers import name_classes, numeric_labels
from obbtool.core.classes import name_normaliser, parse_label
from obbtool.core.detections import Detections
from obbtool.core.errors import ObbError, option, option_name, quote, quote_list, warn
from obbtool.core.names import Name, Names
from obbtool.io.tables.keys import KITTI_DONT_CARE

RenamePairs = tuple[tuple[str, str], ...]
"""Each old name and its new name."""
_KEYWORD = "rename_classes"
_OTHERS = "*"


def parse_renames(given: str | Iterable[str] | Mapping[Any, Any], prefix: str) -> RenamePairs:
    """Check a mapping, text such as "car=vehicle,truck=vehicle", or a list of such texts."""
    name = option_name(prefix + _KEYWORD)
    if isinstance(given, Mapping):
        pairs = [
            ("" if old is None else old, "" if new is None else new) for old, new in given.items()
        ]
    else:
        texts = given if isinstance(given, list | tuple) else [given]
        items = (item for text in texts for item in str(text).split(",") if item.strip())
        pairs = [item.partition("=")[::2] for item in items]
    renames: dict[str, str] = {}
    for old, new in ((str(old).strip(), str(new).strip()) for old, new in pairs):
        if not (old and new) or new == _OTHERS or (not isinstance(given, Mapping) and "=" in new):
            raise ObbError(
                f"{name} has {quote(f'{old}={new}' if new else old)}, but each item must be "
                "OLD=NEW, as in car=vehicle,truck=vehicle. As OLD, * is every other class."
            )
        if renames.setdefault(old, new) != new:
            raise ObbError(f"{name} gives the class {quote(old)} two new names. Keep one.")
    return tuple(renames.items())


class Renames(NamedTuple):
    """How to rename the classes of one input."""

    pairs: RenamePairs = ()
    prefix: str = ""
    """The prefix of this input's options, such as "truth_"."""

    def apply(self, table: Detections) -> Detections:
        """Rename the classes of the boxes, and those in the table's list and its category ids."""
        if not self.pairs:
            return table
        self._refuse_unnamed_numbers(table)
        known = table.class_table
        rename = self._renamer(table.labels.table, keeps_numbers=not (known.listed or known.ids))
        new_names = {new for _, new in self.pairs}
        listed = _renumber(dict(enumerate(known.listed)), rename, new_names)
        ids = _renumber(known.ids, rename, new_names)
        document = dict(table.image_table.document)
        if "categories" in document:  # The COCO writer copies these entries.
            changed = {id for id, name in known.ids.items() if ids.get(id) != name}
            document["categories"] = [
                c for c in document["categories"] if int(c["id"]) not in changed
            ]
        return replace(
            table,
            labels=table.labels.rename(rename).with_names_first(listed.values()),
            class_table=known._replace(listed=tuple(listed.values()), ids=ids),
            image_table=table.image_table.replace(document=document),
        )

    def warn_of_unknown(self, classes: Iterable[Name]) -> None:
        """Warn of old names that are not among the classes. An empty input gives no warning."""
        if not (self.pairs and (classes := list(classes))):
            return
        olds = [old for old, _ in self.pairs if old != _OTHERS]
        names = list(dict.fromkeys(str(name) for name in classes if name is not None))
        present = set(map(name_normaliser(olds), names))
        if unknown := [old for old in olds if old not in present]:
            found = f"The classes are {quote_list(names, 30)}" if names else "No box has a class"
            warn(
                f"{option_name(self.prefix + _KEYWORD)} names {quote_list(unknown)}, but there is "
                f"no such class. {found}."
            )

    def _refuse_unnamed_numbers(self, table: Detections) -> None:
        """Refuse to treat a class number as "every other class" if it may be one of the names."""
        olds = {parse_label(old) for old, _ in self.pairs}
        names = sorted(old for old in olds if isinstance(old, str) and old != _OTHERS)
        if _OTHERS in olds and names and (numbers := set(numeric_labels(table)) - olds):
            raise ObbError(
                f"{table.origins.locate(table.labels.first_row(min(numbers)))}: the class number "
                f"{min(numbers)} has no name, so it could be {quote(names[0])} or another class. "
                f"Give the names of the class numbers with {option(self.prefix + 'classes')}."
            )

    def _renamer(self, labels: Sequence[Name], keeps_numbers: bool) -> Callable[[Name], Name]:
        """A function from old to new names. A new name that a class has keeps that spelling."""
        renames = dict(self.pairs)
        others = renames.pop(_OTHERS, None)
        respell_old = name_normaliser(renames)

        def new_name(label: Name) -> str | None:
            if label is None:  # Its class could be any, so only a rule for all classes applies.
                return None if renames else others
            is_region = str(label).lower() == KITTI_DONT_CARE.lower()
            return renames.get(str(respell_old(str(label))), None if is_region else others)

        staying = {str(name): name for name in labels if name is not None and not new_name(name)}
        respell_new = name_normaliser(staying)

        def rename(label: Name) -> Name:
            if (new := new_name(label)) is None:
                return label
            new = str(respell_new(new))
            return staying.get(new, parse_label(new) if keeps_numbers else new)

        return rename


def _renumber(
    names: Mapping[int, str], rename: Callable[[Name], Name], new_names: Collection[str]
) -> dict[int, str]:
    """Rename numbered classes. A name that remains keeps its number, so a swap changes none.

    A name that is new takes the number of the first class that gets it, or else any free number.
    """
    targets = {number: str(rename(name)) for number, name in sorted(names.items())}
    remaining = {*targets.values(), *new_names}
    result = {number: name for number, name in names.items() if name in remaining}
    numbered = set(result.values())
    for number, name in targets.items():
        if name not in numbered:
            numbered.add(name)
            free = (n for n in (number, *targets, max(*result, number, 0) + 1) if n not in result)
            result[next(free)] = name
    return dict(sorted(result.items()))


def rename_both(
    known: Detections,
    other: Detections,
    renames: tuple[Renames, Renames],
    names: Sequence[str] = (),
) -> tuple[Detections, Detections]:
    """Name the class numbers of `other` as `name_classes` does, and rename the classes of each."""
    for_known, for_other = renames
    renamed = for_known.apply(known)
    if for_known.pairs and not (for_other.pairs or names):
        _check_numbers_agree(known, renamed, other, renames)
        named = name_classes(other, (), renamed)
    else:
        named = name_classes(other, names, known)
    if for_known.pairs == for_other.pairs:
        Renames(for_known.pairs).warn_of_unknown([*known.labels.table, *named.labels.table])
        return renamed, for_other.apply(named)

    for_known.warn_of_unknown(known.labels.table)
    for_other.warn_of_unknown(named.labels.table)
    # Naming added the listed classes to `other`, but the first table may no longer have them.
    named = for_other.apply(named)
    used = tuple(named.labels.used())
    return renamed, replace(named, labels=Names(named.labels.with_names_first(used).codes, used))


def _check_numbers_agree(
    known: Detections, renamed: Detections, other: Detections, renames: tuple[Renames, Renames]
) -> None:
    """Refuse class numbers that mean one class before `known` is renamed, and another after."""
    for_known, for_other = renames
    old, new = known.class_table.in_order, renamed.class_table.in_order
    if old == new or not numeric_labels(other):
        return
    before = for_known.apply(name_classes(other, (), known)).labels
    with suppress(ObbError):  # The numbers may not fit the new list.
        if (before == name_classes(other, (), renamed).labels).all():
            return
    raise ObbError(
        f"{other.origins.locate(0)}: the class numbers could refer to the classes before or after "
        f"{option_name(for_known.prefix + _KEYWORD)}. If before, also pass "
        f"{option(for_other.prefix + _KEYWORD, dict(for_known.pairs))}. If after, pass "
        f"{option(for_other.prefix + 'classes', ','.join(new))} and "
        f"{option(for_known.prefix + 'classes', ','.join(old))}."
    )
