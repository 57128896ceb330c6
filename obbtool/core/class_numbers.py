"""Turning class numbers into names. The numbers are indices into a list, or COCO category ids."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from obbtool.core.arrays import Mask
from obbtool.core.classes import ClassTable, Numbering, name_normaliser
from obbtool.core.detections import Detections
from obbtool.core.errors import ObbError, option, plural, quote_list, warn
from obbtool.core.names import Name


class NumberMeaning(NamedTuple):
    """One possible meaning of a table's class numbers."""

    description: str
    """For messages. It completes the sentence "the numbers are ..."."""
    option: tuple[str, object]
    """The keyword and the value with which a user declares this meaning."""
    names: Mapping[int, str]
    """The name of each number, after `first` is subtracted. If empty, numbers stay numbers."""
    first: int = 0
    is_stated: bool = False
    """Whether the input states this meaning. If so, no other is chosen without an option."""

    def name_of(self, number: int) -> Name:
        """Return the class of a number, or None if it has no class under this meaning."""
        number -= self.first
        return self.names.get(number) if self.names else number if number >= 0 else None

    def fits(self, numbers: Collection[int]) -> bool:
        return all(self.name_of(number) is not None for number in numbers)

    def apply_to(self, table: Detections) -> Detections:
        """Replace class numbers with names. A number that has no name becomes its own text."""
        used = set(table.labels.used())

        def rename(label: Name) -> Name:
            if not isinstance(label, int):
                return label
            if (name := self.name_of(label)) is not None:
                return name
            # If no box has this number any more, it must not appear as an extra class.
            return str(label) if label in used else next(iter(self.names.values()), 0)

        class_table = table.class_table._replace(numbering=None if self.names else Numbering.INDEX)
        return replace(table, labels=table.labels.rename(rename), class_table=class_table)


def numeric_labels(table: Detections) -> list[int]:
    """Return the distinct labels in use that are numbers."""
    return [label for label in table.labels.used() if isinstance(label, int)]


def possible_meanings(
    class_table: ClassTable, truth: Detections | None, names: Mapping[int, str] = {}
) -> list[NumberMeaning]:
    """List the possible meanings of detections' class numbers, or none if they stay numbers.

    `class_table` is that of the detections. `names` come from the user, and take priority over
    the names in the ground truth.
    """
    truth_classes = ClassTable() if truth is None else truth.class_table
    numbering, ids = class_table.numbering, truth_classes.ids
    in_order = names or dict(enumerate(truth_classes.in_order))
    by_id = NumberMeaning("the ground truth's category ids", ("class_numbers", "id"), ids)
    indices = indices_from_0(in_order)
    if ids and numbering is Numbering.ID:
        may_be_indices = in_order and not class_table.is_declared
        return [by_id._replace(is_stated=True), *([indices] if may_be_indices else [])]
    is_unknown = numbering is None and not (names or truth_classes.listed)
    if ids and (is_unknown or numbering is Numbering.ID_OR_INDEX):
        return [by_id, indices]
    has_numbers = truth is not None and bool(numeric_labels(truth))
    if numbering is Numbering.FROM_0_OR_1 and (in_order or has_numbers):
        return _indices_from_0_or_1(in_order)
    if numbering in (Numbering.ID, Numbering.ID_OR_INDEX) and in_order:
        # Without the categories, ids are most often indices, or indices plus 1.
        return _indices_from_0_or_1(in_order)
    return [indices._replace(is_stated=True)] if in_order else []


def indices_from_0(names: Mapping[int, str]) -> NumberMeaning:
    return NumberMeaning("indices from 0", ("class_numbers", "index"), names)


def _indices_from_0_or_1(names: Mapping[int, str]) -> list[NumberMeaning]:
    return [
        NumberMeaning(f"indices from {n}", ("first_class_id", n), names, first=n) for n in (0, 1)
    ]


def choose_meaning(
    meanings: Sequence[NumberMeaning], numbers: Collection[int], place: str, prefix: str = ""
) -> NumberMeaning:
    """Return the meaning that the input states, or else the only one that fits every number.

    If there is neither, the error lists the option to pass for each meaning. `prefix` is added to
    the names of those options, as in "truth_".
    """
    first, fitting = meanings[0], [meaning for meaning in meanings if meaning.fits(numbers)]
    if first.is_stated and (first in fitting or not fitting):
        return first
    outcomes = {tuple(map(meaning.name_of, numbers)) for meaning in fitting}
    if len(outcomes) == 1 and not first.is_stated:
        return fitting[0]
    if not fitting and meanings[-1].first:
        raise _missing_categories_error(
            place,
            f"the class numbers, from {min(numbers)} to {max(numbers)}, do not fit the list "
            "of classes",
        )
    if first.is_stated or not fitting:
        unknown = [number for number in sorted(numbers) if first.name_of(number) is None]
        cause = (
            f"if the class numbers are {first.description}, there is no class for "
            f"{quote_list(unknown)}"
        )
    else:
        cause = f"the class numbers {quote_list(sorted(numbers))} can be read in two ways"
    choices = " ".join(
        f"If they are {description}, pass {option(prefix + keyword, value)}."
        for description, (keyword, value), *_ in meanings
    )
    note = " Ultralytics 8.3.0 counts from 0, and 8.4 from 1." if meanings[-1].first else ""
    raise ObbError(f"{place}: {cause}. {choices}{note}")


def _missing_categories_error(place: str, cause: str) -> ObbError:
    return ObbError(
        f"{place}: {cause}. If the numbers are COCO category ids, their names are only in the "
        "COCO ground truth. In that case, first convert the results, and pass that file as "
        f"{option('like')}. If the numbers are indices into the list of classes, check "
        f"{option('classes')}."
    )


def _refuse_declared_ids(detections: Detections) -> None:
    class_table = detections.class_table
    if (
        class_table.is_declared
        and class_table.numbering is Numbering.ID
        and numeric_labels(detections)
    ):
        raise _missing_categories_error(
            detections.origins.locate(0),
            "the class numbers are ids, and their class names are unknown",
        )


def name_classes(
    detections: Detections,
    names: Sequence[str],
    truth: Detections | None = None,
    *,
    respell: bool = True,
    prefix: str = "",
) -> Detections:
    """Replace class numbers with names, from a class list or from the ground truth.

    Every listed class is in the resulting table, even if no box has it. With `respell`, a name that
    differs from a listed one only in case or separators gets the list's spelling.
    """
    names = names or (() if truth is None else truth.class_table.listed)
    class_table, numbers = detections.class_table, numeric_labels(detections)
    if meanings := possible_meanings(class_table, truth, dict(enumerate(names))):
        if meanings[-1].first:
            _refuse_declared_ids(detections)
        place = detections.origins.locate(0) if numbers else ""
        meaning = choose_meaning(meanings, numbers, place, prefix) if numbers else meanings[0]
        if meaning.option[1] != "id" and not meaning.fits(numbers):
            unknown = next(number for number in numbers if meaning.name_of(number) is None)
            raise ObbError(
                f"{detections.origins.locate(detections.labels.first_row(unknown))}: there is no "
                f"class {unknown} in a list of {plural(len(meaning.names), 'name')}, counted from "
                f"0. Check {option('classes')} and {option(prefix + 'first_class_id')}."
            )
        detections = meaning.apply_to(detections)
    if not names:
        return detections
    labels = detections.labels
    if respell:
        wanted, normalise = set(names), name_normaliser(names)
        labels = labels.rename(lambda name: new if (new := normalise(name)) in wanted else name)
    class_table = class_table._replace(listed=tuple(names), is_listed_by_data_set=False)
    return replace(detections, labels=labels.with_names_first(names), class_table=class_table)


def to_class_indices(detections: Detections) -> Detections:
    """Make class numbers count from 0, for writing a format that needs that.

    If the numbering is ambiguous, a class 0 proves that they already do. Otherwise it is an error.
    """
    numbering, numbers = detections.class_table.numbering, numeric_labels(detections)
    if not numbers or numbering in (None, Numbering.INDEX):
        return detections
    _refuse_declared_ids(detections)
    meaning = choose_meaning(_indices_from_0_or_1({}), numbers, detections.origins.locate(0))
    return meaning.apply_to(detections)


def declare_numbering(
    detections: Detections, numbering: Numbering, first: int | None = None
) -> Detections:
    """Record the numbering that the user gave. If `first` is given, subtract it from indices."""
    labels = detections.labels
    if first is not None:
        if too_low := [number for number in numeric_labels(detections) if number < first]:
            place = detections.origins.locate(labels.first_row(too_low[0]))
            raise ObbError(
                f"{place}: the class number is {too_low[0]}, but {option('first_class_id')} says "
                f"that the numbers start at {first}. Correct the class number or the option."
            )
        labels = labels.rename(lambda name: name - first if isinstance(name, int) else name)
    class_table = detections.class_table._replace(numbering=numbering, is_declared=True)
    return replace(detections, labels=labels, class_table=class_table)


def class_mask(detections: Detections, names: Sequence[str]) -> Mask:
    """Return a mask of the boxes that have one of these classes, ignoring case and separators."""
    labels = detections.labels.as_text()
    normalise = name_normaliser([])
    present: list[Name] = list(map(normalise, labels.table))
    chosen = set(map(normalise, names))
    if len(detections) and (unknown := [name for name in names if normalise(name) not in present]):
        warn(
            f"there is no class named {quote_list(unknown)}. The classes are "
            f"{quote_list(labels.table, 30)}."
        )
    return np.array([name in chosen for name in present], bool)[labels.codes]
