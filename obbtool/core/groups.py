"""Which boxes of two tables are to be compared, where neither need be ground truth."""

import numpy as np

from obbtool.core.arrays import Indices
from obbtool.core.class_numbers import name_classes
from obbtool.core.coordinates import check_same_space
from obbtool.core.detections import Detections
from obbtool.core.errors import listed, warn
from obbtool.core.names import Names, respeller
from obbtool.core.pairing import with_images_as_in
from obbtool.core.undecided import check_sides_decided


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
