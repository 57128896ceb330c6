"""Putting ground truth and detections under the same image and class names.

A mismatch here would only show as a low score, so each is refused or reported.
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from obbtool import progress
from obbtool.detections import Detections, Origins
from obbtool.errors import ObbError, counted, listed
from obbtool.joining.coordinates import check_same_space, images_as_in
from obbtool.names import Name, Names, respeller

NAMELESS = "object"
"""The name of the one image or class, when neither side gives any."""
STANDS_FOR = "score"
"""Where rows are samples, the extra column that counts what each stands for. No record has it."""


def join(
    truth: Detections, detections: Detections, classes: Sequence[str], unlabelled: str
) -> tuple[Detections, Detections]:
    """Both sides with equal tables of names, all text. The listed classes come first."""
    check_same_space(truth, detections, ("the ground truth", "the detections"))
    truth, detections = _join_images(truth, detections, unlabelled)
    return _join_classes(truth, detections, classes)


def _join_images(
    truth: Detections, detections: Detections, unlabelled: str
) -> tuple[Detections, Detections]:
    labelled, searched = truth.images.as_text(), images_as_in(truth, detections)
    possible = _named(labelled.table) or _named(searched.used()) or [NAMELESS]
    labelled = _filled(labelled, possible, truth.origins, "image")
    searched = _filled(searched, possible, detections.origins, "image")
    used, known = searched.used(), len(labelled.table)
    searched = searched.listing(labelled.table)
    strangers = Names(searched.codes[searched.codes >= known], searched.table).used()
    if strangers and known:
        hint = _hint(str(strangers[0]), labelled.table)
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

    if strangers and unlabelled == "skip":
        kept = searched.codes < known
        skipped = np.sum(~kept * detections.extras.get(STANDS_FOR, 1))
        progress.note(
            f"Skipped {counted(int(skipped), 'detection')} on "
            f"{counted(len(strangers), 'unlabelled image')}."
        )
        detections, searched = detections[kept], Names(searched.codes[kept], searched.table)
    # Images are resampled and dealt out by this table, so it holds only those that count.
    table = searched.table if strangers and unlabelled != "skip" else searched.table[:known]
    return (
        replace(truth, images=Names(labelled.codes, table)),
        replace(detections, images=Names(searched.codes, table)),
    )


def _join_classes(
    truth: Detections, detections: Detections, classes: Sequence[str]
) -> tuple[Detections, Detections]:
    wanted, found = truth.labels.as_text(), detections.labels.as_text()
    possible = _named(wanted.used()) or _named(found.used()) or [NAMELESS]
    wanted = _filled(wanted, possible, truth.origins, "label")
    found = _filled(found, possible, detections.origins, "label")
    respell = respeller(classes or wanted.table)
    wanted, found = wanted.renamed(respell), found.renamed(respell)
    if len(wanted) and len(found) and (_all_foreign(wanted, found) or _all_foreign(found, wanted)):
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


def _named(names: Iterable[Name]) -> list[Name]:
    return [name for name in names if name is not None]


def _filled(names: Names, possible: Sequence[Name], origins: Origins, key: str) -> Names:
    """A box without an image, or without a class, takes the only one there is."""
    if None not in names.table:
        return names
    if len(possible) > 1 and None in names.used():
        raise ObbError(
            f"{origins.locate(names.first_row(None))}: this box has no {key}, and it could be any "
            f'of {listed(possible, 3)}. Give each box its "{key}", or name its field with '
            f"--field or --truth-field {key}=NAME."
        )
    return names.renamed(lambda name: possible[0] if name is None else name)


def _all_foreign(names: Names, other: Names) -> bool:
    return set(other.table).isdisjoint(names.used())


def _hint(stranger: str, labelled: Sequence[Name]) -> str:
    """The likely reason why the ground truth does not list an image."""
    from obbtool.scenes.tiles import parse_tile

    if parse_tile(stranger) and not parse_tile(labelled[0]):
        return " These look like tiles: pass the detections through `obbtool merge` first."
    if stranger.isdecimal():
        return " If these are COCO ids, give the COCO file itself as the ground truth."
    return ""


def _natural_order(name: Name) -> tuple[float, str]:
    """Class indices by value, then names by spelling."""
    return float(str(name)) if str(name).isdecimal() else np.inf, str(name)
