"""What class numbers stand for: indices into a list, or the category ids of a COCO file."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from obbtool.core.arrays import Flags
from obbtool.core.class_table import ClassTable, Numbering
from obbtool.core.detections import Detections
from obbtool.core.errors import ObbError, counted, listed, option, warn
from obbtool.core.names import Name, respeller


class Reading(NamedTuple):
    """One way to take a table's class numbers."""

    description: str
    """Completes "the numbers are"."""
    option: tuple[str, object]
    """The keyword and the value that declare it."""
    names: Mapping[int, str]
    """By number, once `first` is subtracted. Without any, numbers stay numbers."""
    first: int = 0
    is_stated: bool = False
    """Whether the input says so. Any other reading can then only stop the command."""

    def name_of(self, number: int) -> Name:
        """None for a number that this reading has no class for."""
        number -= self.first
        return self.names.get(number) if self.names else number if number >= 0 else None

    def fits(self, numbers: Collection[int]) -> bool:
        return all(self.name_of(number) is not None for number in numbers)

    def applied_to(self, table: Detections) -> Detections:
        """A number without a class becomes a class of its own."""
        used = set(table.labels.used())

        def rename(label: Name) -> Name:
            if not isinstance(label, int):
                return label
            if (name := self.name_of(label)) is not None:
                return name
            # A number whose boxes were all filtered out need not be a class at all.
            return str(label) if label in used else next(iter(self.names.values()), 0)

        known = table.class_table._replace(numbering=None if self.names else Numbering.INDEX)
        return replace(table, labels=table.labels.renamed(rename), class_table=known)


def class_numbers(table: Detections) -> list[int]:
    return [label for label in table.labels.used() if isinstance(label, int)]


def readings_of(
    found: ClassTable, truth: Detections | None, names: Mapping[int, str] = {}
) -> list[Reading]:
    """The ways in which detections' numbers may name classes. Empty if they stay as they are.

    `names` are the user's, which come before those of the ground truth.
    """
    known = ClassTable() if truth is None else truth.class_table
    numbering, in_order = found.numbering, names or dict(enumerate(known.in_order))
    by_id = Reading("the ground truth's category ids", ("class_numbers", "id"), known.ids)
    indices = by_index(in_order)
    if known.ids and numbering is Numbering.ID:
        may_be_indices = in_order and not found.is_declared
        return [by_id._replace(is_stated=True), *([indices] if may_be_indices else [])]
    is_unsaid = numbering is None and not (names or known.listed)
    if known.ids and (is_unsaid or numbering is Numbering.ID_OR_INDEX):
        return [by_id, indices]
    has_numbers = truth is not None and bool(class_numbers(truth))
    if numbering is Numbering.FROM_0_OR_1 and (in_order or has_numbers):
        return from_0_or_1(in_order)
    if numbering in (Numbering.ID, Numbering.ID_OR_INDEX) and in_order:
        # Without the categories, ids are most often indices, or indices plus 1.
        return from_0_or_1(in_order)
    return [indices._replace(is_stated=True)] if in_order else []


def by_index(names: Mapping[int, str]) -> Reading:
    return Reading("indices from 0", ("class_numbers", "index"), names)


def from_0_or_1(names: Mapping[int, str]) -> list[Reading]:
    return [Reading(f"indices from {n}", ("first_class_id", n), names, first=n) for n in (0, 1)]


def proved_reading(
    readings: Sequence[Reading], numbers: Collection[int], place: str, prefix: str = ""
) -> Reading:
    """The reading that is stated, or else the only one that fits every number."""
    first, fitting = readings[0], [reading for reading in readings if reading.fits(numbers)]
    if first.is_stated and (first in fitting or not fitting):
        return first
    outcomes = {tuple(map(reading.name_of, numbers)) for reading in fitting}
    if len(outcomes) == 1 and not first.is_stated:
        return fitting[0]
    if not fitting and readings[-1].first:
        raise _need_categories(
            place, f"class numbers from {min(numbers)} to {max(numbers)} do not fit the list"
        )
    if first.is_stated or not fitting:
        unknown = [number for number in sorted(numbers) if first.name_of(number) is None]
        cause = f"as {first.description}, the class numbers {listed(unknown)} would name no class"
    else:
        cause = f"the class numbers {listed(sorted(numbers))} can be read in two ways"
    choices = " ".join(
        f"If they are {description}, pass {option(prefix + keyword, value)}."
        for description, (keyword, value), *_ in readings
    )
    note = " Ultralytics 8.3.0 counts from 0, and 8.4 from 1." if readings[-1].first else ""
    raise ObbError(f"{place}: {cause}. {choices}{note}")


def _need_categories(place: str, cause: str) -> ObbError:
    return ObbError(
        f"{place}: {cause}. Only COCO ground truth can name category ids, so convert the results "
        f"with {option('like')} and that file first. If they are indices, check "
        f"{option('classes')}."
    )


def _refuse_declared_ids(detections: Detections) -> None:
    known = detections.class_table
    if known.is_declared and known.numbering is Numbering.ID and class_numbers(detections):
        raise _need_categories(detections.origins.locate(0), "the class numbers are ids")


def name_classes(
    detections: Detections,
    names: Sequence[str],
    truth: Detections | None = None,
    *,
    respell: bool = True,
    prefix: str = "",
) -> Detections:
    """Give class numbers their names, from a list or from the ground truth.

    Names get the list's spelling, and every listed class then exists.
    """
    names = names or (() if truth is None else truth.class_table.listed)
    known, numbers = detections.class_table, class_numbers(detections)
    if readings := readings_of(known, truth, dict(enumerate(names))):
        if readings[-1].first:
            _refuse_declared_ids(detections)
        place = detections.origins.locate(0) if numbers else ""
        reading = proved_reading(readings, numbers, place, prefix) if numbers else readings[0]
        if reading.option[1] != "id" and not reading.fits(numbers):
            unknown = next(number for number in numbers if reading.name_of(number) is None)
            raise ObbError(
                f"{detections.origins.locate(detections.labels.first_row(unknown))}: there is no "
                f"class {unknown} in a list of {counted(len(reading.names), 'name')}, counted from "
                f"0. Check {option('classes')} and {option(prefix + 'first_class_id')}."
            )
        detections = reading.applied_to(detections)
    if not names:
        return detections
    wanted, spelling, labels = set(names), respeller(names), detections.labels
    if respell:
        labels = labels.renamed(lambda name: spelling(name) if spelling(name) in wanted else name)
    known = known._replace(listed=tuple(names), is_listed_by_data_set=False)
    return replace(detections, labels=labels.listing(names), class_table=known)


def as_indices(detections: Detections) -> Detections:
    """For a format whose class numbers count from 0. A class 0 proves that these do."""
    numbering, numbers = detections.class_table.numbering, class_numbers(detections)
    if not numbers or numbering in (None, Numbering.INDEX):
        return detections
    _refuse_declared_ids(detections)
    reading = proved_reading(from_0_or_1({}), numbers, detections.origins.locate(0))
    return reading.applied_to(detections)


def with_declared_numbering(
    detections: Detections, numbering: Numbering, first: int | None = None
) -> Detections:
    """Obey the user's word on the class numbers. Indices that begin at `first` then begin at 0."""
    labels = detections.labels
    if first is not None:
        if low := [number for number in class_numbers(detections) if number < first]:
            raise ObbError(
                f"{detections.origins.locate(labels.first_row(low[0]))}: the class is {low[0]}, "
                f"but {option('first_class_id')} is {first}. Check which is right."
            )
        labels = labels.renamed(lambda name: name - first if isinstance(name, int) else name)
    known = detections.class_table._replace(numbering=numbering, is_declared=True)
    return replace(detections, labels=labels, class_table=known)


def are_of_classes(detections: Detections, names: Sequence[str]) -> Flags:
    """Which boxes have one of these classes, however it is spelt."""
    labels = detections.labels.as_text()
    key = respeller([])
    known: list[Name] = list(map(key, labels.table))
    chosen = set(map(key, names))
    if len(detections) and (unknown := [name for name in names if key(name) not in known]):
        warn(f"no class is {listed(unknown)}: there are {listed(labels.table, 30)}.")
    return np.array([name in chosen for name in known], bool)[labels.codes]


def in_class_order(names: Iterable[Name], listed_first: Sequence[str]) -> list[str]:
    """The listed classes, then the other indices by value, then the other names by spelling."""
    others = sorted(map(str, names), key=lambda n: (float(n) if n.isdecimal() else np.inf, n))
    return list(dict.fromkeys([*listed_first, *others]))
