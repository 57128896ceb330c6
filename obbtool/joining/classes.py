"""What class numbers stand for: indices into a list, or the category ids of a COCO file."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from obbtool import progress
from obbtool.arrays import Flags
from obbtool.detections import Detections
from obbtool.errors import ObbError, counted, listed, option, warn
from obbtool.names import Name, respeller


def name_classes(
    detections: Detections, names: Sequence[str], respell: bool = True, prefix: str = ""
) -> Detections:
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
            f"{label} in a list of {counted(len(names), 'name')}, counted from 0. Check "
            f"{option('classes')} and {option(prefix + 'first_class_id')}."
        )

    labels = detections.labels.renamed(rename).listing(names)
    known = detections.class_table._replace(listed=tuple(names))
    return replace(detections, labels=labels, class_table=known)


def numbering_in(truth: Detections, detections: Detections, names: Sequence[str]) -> str | None:
    """What the detections' class numbers are: the truth's category "ids", or an "index" into them.

    None if they have nothing to do with its categories. COCO results go by ids, even beside a list
    of names. Plain records do not say which they hold, and go by what fits.
    """
    ids, numbering = truth.class_table.ids, detections.class_table.numbering
    numbers = {name for name in detections.labels.used() if isinstance(name, int)}
    could_be_ids = numbering == "coco" or (numbering is None and not names)
    if numbers and could_be_ids and ids.keys() >= numbers:
        return "ids"
    return "index" if numbers and ids and not names else None


def numbered_as_in(truth: Detections, detections: Detections, names: Sequence[str]) -> Detections:
    """Give the detections' class numbers their names, from a list or from the ground truth."""
    ids, numbering = truth.class_table.ids, numbering_in(truth, detections, names)
    if numbering == "ids":
        progress.note("Class numbers were taken as the ground truth's category ids.")
        labels = detections.labels.renamed(lambda n: ids.get(n, n) if isinstance(n, int) else n)
        return replace(detections, labels=labels)
    if numbering == "index":
        progress.note("Class numbers were taken as indices into the ground truth's categories.")
        names = [name for _, name in sorted(ids.items())]
    if names := names or truth.class_table.listed:
        return name_classes(detections, names)
    indices = [name for name in truth.labels.used() if isinstance(name, int)]
    return settled(detections, None) if indices else detections


def warn_if_ids(detections: Detections) -> None:
    """Before class numbers are used as indices, if they come from a file where they need not be."""
    used, numbering = detections.labels.used(), detections.class_table.numbering
    if numbering in ("coco", "unsettled") and 0 not in used and int in map(type, used):
        warn(
            "these class numbers may count from 1, but are taken from 0. "
            f"{option('first_class_id')} says which."
        )


def counted_from(detections: Detections, first: int) -> Detections:
    """Turn class numbers that begin at `first` into indices from 0."""
    labels = detections.labels
    if low := [name for name in labels.used() if isinstance(name, int) and name < first]:
        raise ObbError(
            f"{detections.origins.locate(labels.first_row(low[0]))}: the class is {low[0]}, but "
            f"{option('first_class_id')} is {first}. Check which is right."
        )
    shifted = labels.renamed(lambda name: name - first if isinstance(name, int) else name)
    known = detections.class_table._replace(numbering="index")
    return replace(detections, labels=shifted, class_table=known)


def settled(detections: Detections, count: int | None) -> Detections:
    """Decide where Ultralytics' numbers begin, if they fit `count` classes only one way."""
    if detections.class_table.numbering != "unsettled" or not len(detections):
        return detections
    used = detections.labels.used()
    if 0 in used or count in used:
        return counted_from(detections, int(0 not in used))
    raise ObbError(
        f"{detections.origins.locate(0)}: Ultralytics counts classes from 0 or from 1, by version, "
        f"and these numbers could be either. Pass {option('first_class_id')} 0 (as in 8.3.0) or 1 "
        "(as in 8.4)."
    )


def are_of_classes(detections: Detections, names: Sequence[str]) -> Flags:
    """Which boxes have one of these classes, however it is spelt."""
    labels = detections.labels.as_text()
    key = respeller([])
    known: list[Name] = list(map(key, labels.table))
    chosen = set(map(key, names))
    if len(detections) and (unknown := [name for name in names if key(name) not in known]):
        warn(f"no class is {listed(unknown)}: there are {listed(labels.table, 30)}.")
    return np.array([name in chosen for name in known], bool)[labels.codes]
