"""Putting ground truth and detections under the same image and class names.

A mismatch here would only show as a low score, so each is refused or reported.
"""

import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from obbtool import progress
from obbtool.detections import Detections
from obbtool.errors import ObbError, counted, listed
from obbtool.names import Name, Names
from obbtool.ops.tiles import parse_tile

NAMELESS = "object"
"""The name of the one image or class, when neither side gives any."""
_SEPARATORS = re.compile(r"[\s_-]+")


def join(
    truth: Detections, detections: Detections, classes: Sequence[str], unlabelled: str
) -> tuple[Detections, Detections]:
    """Both sides with equal tables of names, all text. The listed classes come first."""
    truth, detections = _join_images(truth, detections, unlabelled)
    return _join_classes(truth, detections, classes)


def _join_images(
    truth: Detections, detections: Detections, unlabelled: str
) -> tuple[Detections, Detections]:
    labelled, searched = _all_named(truth, detections, "image")
    known, used = set(labelled.table), searched.used()
    strangers = [name for name in used if name not in known]
    if strangers and known:
        hint = ""
        if parse_tile(strangers[0]) and not parse_tile(labelled.table[0]):
            hint = " These look like tiles: pass the detections through `obbtool merge` first."
        if unlabelled == "error":
            raise ObbError(
                f"{detections.origins.locate(searched.first_row(strangers[0]))}: the ground truth "
                f"does not list {counted(len(strangers), 'image')} with detections: "
                f"{listed(strangers)}. Pass --unlabelled skip to leave them out, or --unlabelled "
                f"background to count them as false alarms.{hint}"
            )
        if len(strangers) == len(used):
            raise ObbError(
                f"no image is on both sides: the ground truth has {listed(labelled.table, 3)} and "
                f"the detections have {listed(used, 3)}. Make the names agree.{hint}"
            )

    searched = searched.listing(labelled.table)
    truth = replace(truth, images=Names(labelled.codes, searched.table))
    detections = replace(detections, images=searched)
    if strangers and unlabelled == "skip":
        kept = searched.codes < len(known)
        progress.note(
            f"Skipped {counted(int(np.sum(~kept)), 'detection')} on "
            f"{counted(len(strangers), 'unlabelled image')}."
        )
        detections = detections[kept]
    return truth, detections


def _join_classes(
    truth: Detections, detections: Detections, classes: Sequence[str]
) -> tuple[Detections, Detections]:
    wanted, found = _all_named(truth, detections, "label")
    # Another spelling means a class that is already known, unless that could be either of two.
    spellings: dict[str, list[Name]] = {}
    for name in classes or wanted.table:
        spellings.setdefault(_class_key(name), []).append(name)

    def respelt(name: Name) -> Name:
        candidates = spellings.setdefault(_class_key(name), [name])
        return candidates[0] if len(candidates) == 1 else name

    wanted, found = wanted.renamed(respelt), found.renamed(respelt)
    if len(wanted) and len(found) and set(wanted.used()).isdisjoint(found.table):
        raise ObbError(
            f"no class is on both sides: the ground truth has {listed(wanted.used(), 3)} and the "
            f"detections have {listed(found.used(), 3)}. Make the names agree, or turn indices "
            "into names with --classes."
        )
    table = [*classes, *sorted({*wanted.table, *found.table}, key=_natural_order)]
    return (
        replace(truth, labels=wanted.listing(table)),
        replace(detections, labels=found.listing(table)),
    )


def _all_named(truth: Detections, detections: Detections, key: str) -> tuple[Names, Names]:
    """Both sides' images or labels as text. A box without one takes the only one there is."""
    sides = [(t, t.images if key == "image" else t.labels) for t in (truth, detections)]
    own, other = (
        {
            str(name)
            for name in (names.table if key == "image" else names.used())
            if name is not None
        }
        for _, names in sides
    )
    candidates = own or other or {NAMELESS}
    for table, names in sides:
        if len(candidates) > 1 and None in names.used():
            raise ObbError(
                f"{table.origins.locate(names.first_row(None))}: this box has no {key}, and it "
                f'could be any of {listed(sorted(candidates), 3)}. Give each box its "{key}".'
            )
    only = min(candidates)
    first, second = (
        names.renamed(lambda name: only if name is None else str(name)) for _, names in sides
    )
    return first, second


def _class_key(name: Name) -> str:
    return _SEPARATORS.sub(" ", str(name)).casefold()


def _natural_order(name: Name) -> tuple[float, str]:
    """Class indices by value, then names by spelling."""
    return float(str(name)) if str(name).isdecimal() else np.inf, str(name)
