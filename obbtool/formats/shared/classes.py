"""Class lists, which turn indices into names."""

import os
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from obbtool import progress
from obbtool.detections import Detections
from obbtool.errors import ObbError, counted, listed, quoted, warn
from obbtool.files.source import InputFile
from obbtool.names import Name, respeller

ClassList = str | os.PathLike[str] | Sequence[str] | Mapping[int, str]
"""The names in order or by index, or the path of a file with one on each line or of a data.yaml."""


def class_names(classes: ClassList) -> tuple[str, ...]:
    """The names in order of index."""
    place = "classes"
    if isinstance(classes, str | os.PathLike):
        file = InputFile(Path(classes))
        place = file.name
        if file.suffix in (".yaml", ".yml", ".json"):
            from obbtool.files.yaml import class_list

            classes = class_list(file)
        else:
            classes = [line.strip() for lines in file.batches() for line in lines.text]
    if isinstance(classes, Mapping):
        if set(classes) != set(range(len(classes))):
            raise ObbError(f"{place}: a mapping's keys must count from 0, without gaps.")
        classes = [classes[index] for index in sorted(classes)]
    names = tuple(map(str, classes))
    if not names:
        raise ObbError(f"{place}: no class is listed. Put one name on each line.")
    name, count = Counter(names).most_common(1)[0]
    if count > 1:
        raise ObbError(f"{place}: {quoted(name)} is listed {count} times. List each class once.")
    return names


def name_classes(detections: Detections, names: Sequence[str], respell: bool = True) -> Detections:
    """Give class indices, counted from 0, their names, and names the list's spelling.

    Every listed class then exists.
    """
    detections = settled(detections, len(names))
    warn_if_ids(detections)
    used, wanted, spelling = set(detections.labels.used()), set(names), respeller(names)

    def rename(label: Name) -> Name:
        if not isinstance(label, int):
            return spelling(label) if respell and spelling(label) in wanted else label
        if 0 <= label < len(names):
            return names[label]
        if label not in used:  # Its boxes were filtered out, and it need not be listed.
            return names[0]
        raise ObbError(
            f"{detections.origins.locate(detections.labels.first_row(label))}: there is no class "
            f"{label} in a list of {counted(len(names), 'name')}, counted from 0. Check --classes "
            "and --first-class-id."
        )

    facts = replace(detections.facts, class_list=tuple(names))
    return replace(detections, labels=detections.labels.renamed(rename).listing(names), facts=facts)


def numbered_as_in(truth: Detections, detections: Detections, names: Sequence[str]) -> Detections:
    """Give the detections' class numbers their meaning, from a list or from the ground truth.

    COCO results go by the truth's category ids, even beside a list. Indices go by the list, or by
    the order of those ids. Plain records do not say which they hold, and go by what fits.
    """
    ids, numbering = truth.facts.class_ids, detections.facts.numbering
    numbers = [name for name in detections.labels.used() if isinstance(name, int)]
    could_be_ids = numbering == "coco" or (numbering is None and not names)
    if numbers and could_be_ids and ids.keys() >= set(numbers):
        progress.note("Class numbers were taken as the ground truth's category ids.")
        labels = detections.labels.renamed(lambda n: ids.get(n, n) if isinstance(n, int) else n)
        return replace(detections, labels=labels)
    if names:
        return name_classes(detections, names)
    if numbers and ids:
        progress.note("Class numbers were taken as places among the ground truth's categories.")
        return name_classes(detections, [name for _, name in sorted(ids.items())])
    indices = [name for name in truth.labels.used() if isinstance(name, int)]
    return settled(detections, None) if indices else detections


def warn_if_ids(detections: Detections) -> None:
    """Before class numbers are used as indices, if they come from a file where they need not be."""
    used, numbering = detections.labels.used(), detections.facts.numbering
    if numbering in ("coco", "unsettled") and 0 not in used and int in map(type, used):
        warn(
            "these class numbers may count from 1, but are taken from 0. --first-class-id says "
            "which."
        )


def counted_from(detections: Detections, first: int) -> Detections:
    """Turn class numbers that begin at `first` into indices from 0."""
    labels = detections.labels
    if low := [name for name in labels.used() if isinstance(name, int) and name < first]:
        raise ObbError(
            f"{detections.origins.locate(labels.first_row(low[0]))}: the class is {low[0]}, but "
            f"--first-class-id is {first}. Check which is right."
        )
    shifted = labels.renamed(lambda name: name - first if isinstance(name, int) else name)
    return replace(detections, labels=shifted, facts=replace(detections.facts, numbering="index"))


def settled(detections: Detections, count: int | None) -> Detections:
    """Decide where Ultralytics' numbers begin, if they fit `count` classes only one way."""
    if detections.facts.numbering != "unsettled" or not len(detections):
        return detections
    used = detections.labels.used()
    if 0 in used or count in used:
        return counted_from(detections, int(0 not in used))
    raise ObbError(
        f"{detections.origins.locate(0)}: Ultralytics counts classes from 0 or from 1, by version, "
        "and these numbers could be either. Pass --first-class-id 0 (as in 8.3.0) or 1 (as in 8.4)."
    )


def numbered_classes(detections: Detections, first: int) -> dict[Name, int]:
    """A number for each class: its own, or its place in a known list, or else in order of name.

    COCO's ids are kept for a format that counts from 1.
    """
    facts, used = detections.facts, detections.labels.used()
    if used and all(isinstance(name, int) for name in used):
        return {name: name for name in sorted(used, key=str) if isinstance(name, int)}
    known: dict[Name, int] = {name: id for id, name in sorted(facts.class_ids.items())}
    if facts.class_list or first == 0:
        known = {name: number for number, name in enumerate(facts.class_list or known, first)}
    respell = respeller(known)
    # Also the classes that were filtered out, so that the others keep their numbers.
    names = [name for name in detections.labels.table if name is not None or name in used]
    others = sorted({respell(name) for name in names} - known.keys(), key=str)
    if others and facts.class_list:
        warn(f"the list of classes lacks {listed(others, 100)}, so numbers past its end are used.")
    elif len(others) > 1 or (others and known):
        warn(f"{listed(others, 100)} were numbered in order of name. --classes fixes the order.")
    known |= {
        name: number
        for number, name in enumerate(others, max(known.values(), default=first - 1) + 1)
    }
    return known | {name: known[respell(name)] for name in used}
