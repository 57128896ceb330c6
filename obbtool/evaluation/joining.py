"""Putting ground truth and detections under the same image and class names.

A mismatch here would only show as a low score, so each is refused or reported.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from obbtool.core import progress
from obbtool.core.arrays import Flags, Indices
from obbtool.core.class_numbers import in_class_order
from obbtool.core.coordinates import check_one_space, check_same_crs, spaces_in
from obbtool.core.detections import Detections, only_on_images, with_images_renamed
from obbtool.core.errors import ObbError, argument, counted, listed, option, warn, worded
from obbtool.core.images import ImageTable, is_tile
from obbtool.core.names import NAMELESS, Name, Names, Origins, as_text, respeller
from obbtool.core.pairing import with_images_as_in, with_images_by_number

UNLABELLED = ("error", "skip", "background")
SIDES = "the ground truth", "the detections"


class JoinRules(NamedTuple):
    classes: Sequence[str] = ()
    unlabelled: str = "error"
    """What becomes of an image that the ground truth does not list."""
    only_images: Sequence[Name] | None = None
    is_batch: bool = False
    """In a training batch, boxes that fit nothing show a bad model rather than a mix-up."""
    by_number: bool = False
    """Whether images that no name joins are paired by the number in their names."""
    only_searched: bool = False
    """Whether to leave out the images that the detections do not list, unless a list is given."""
    in_area: Callable[[Detections], Flags] | None = None
    """Which boxes lie in the part of the map that counts."""
    across_images: bool = False
    """Whether all the boxes lie on one map, whichever scenes they name."""
    truth_prefix: str = "truth_"
    """That of the options which describe the ground truth."""


class Side(NamedTuple):
    """A table after joining, and the rows that its boxes had before. None stands for all."""

    table: Detections
    rows: Indices | None = None

    def only_on(self, images: Sequence[Name]) -> "Side":
        wanted, names = set(images), self.table.images
        kept = np.flatnonzero(np.array([n in wanted for n in names.table], bool)[names.codes])
        rows = kept if self.rows is None else self.rows[kept]
        return Side(only_on_images(self.table, images), rows)

    def original_rows(self) -> Indices:
        return np.arange(len(self.table)) if self.rows is None else self.rows


class Joined(NamedTuple):
    """Both tables have the same names, all text, under the same codes."""

    truth: Side
    detections: Side
    labelled_images: int
    """How many images the ground truth lists. They have the first codes."""


def join(
    truth: Detections, detections: Detections, rules: JoinRules, counts: Indices | None = None
) -> Joined:
    """If the detections are a sample, `counts` says how many each of them stands for."""
    check_same_crs(truth, detections, SIDES)
    sides = [
        _counted(own, name, rules) for own, name in zip((truth, detections), SIDES, strict=True)
    ]
    labelled, searched, images = _join_images(sides[0].table, sides[1].table, rules, counts)
    truth, detections = _join_classes(labelled.table, searched.table, rules)
    rows = (
        own.rows if side.rows is None else side.rows[own.original_rows()]
        for side, own in zip(sides, (labelled, searched), strict=True)
    )
    return Joined(Side(truth, next(rows)), Side(detections, next(rows)), images)


def _counted(table: Detections, name: str, rules: JoinRules) -> Side:
    """The boxes within the area. Across images, their scenes become a column."""
    rows = None
    if rules.in_area:
        rows = np.flatnonzero(rules.in_area(table))
        progress.note(f"Of {name}, {len(rows):,} of {counted(len(table), 'box')} lie in the area.")
        table = table[rows]
    if rules.across_images:
        spaces, scenes = spaces_in(table), table.images
        if scenes.used()[1:] and not all(own.is_on_a_map for own in spaces):
            raise ObbError(
                f"{option('across_images', True)} needs a map, but the boxes of {name} are in each "
                f"image's own pixels. Pass {option('to_crs')}, and {option('images')} "
                "with the scenes."
            )
        check_one_space(table)
        crs = next(filter(None, (own.crs for own in spaces)), None)
        columns = {"scene": np.asarray(scenes)} if _named(scenes.used()) else {}
        table = replace(
            table,
            images=Names.repeated(None, len(table)),
            image_table=ImageTable(crs={None: crs} if crs else {}, folder=table.image_table.folder),
            extra_columns={**columns, **table.extra_columns},
        )
    return Side(table, rows)


def _join_images(
    truth: Detections, detections: Detections, rules: JoinRules, counts: Indices | None
) -> Joined:
    def note_dropped(before: Side, after: Side, where: str) -> None:
        sizes = [
            len(side.table) if counts is None else int(counts[side.original_rows()].sum())
            for side in (before, after)
        ]
        if dropped := sizes[0] - sizes[1]:
            progress.note(f"Skipped {counted(dropped, 'detection')} on {where}.")

    truth = with_images_renamed(truth, as_text)
    if rules.only_images is not None:
        truth, chosen = _listed_images(truth, rules.only_images, rules.unlabelled)
    detections = with_images_as_in(truth, detections, same_folder=rules.is_batch)
    if rules.by_number:
        detections = with_images_by_number(truth, detections)
    possible = _named(truth.images.table) or _named(detections.images.used()) or [NAMELESS]
    labelled, searched = (
        Side(with_images_renamed(side, _filler(side.images, possible, side.origins, "image")))
        for side in (truth, detections)
    )
    if rules.only_images is not None:
        labelled, on_list = labelled.only_on(chosen), searched.only_on(chosen)
        note_dropped(searched, on_list, "images that are not listed")
        searched = on_list
    elif rules.only_searched:
        labelled = _on_searched_images(labelled, searched.table)

    known = labelled.table.images.table
    strangers = _unlabelled_images(known, searched.table, rules)
    if rules.is_batch and rules.unlabelled == "background":
        _refuse_images_of_other_batches(strangers, truth)
    if strangers and rules.unlabelled == "skip":
        on_known = searched.only_on(known)
        note_dropped(searched, on_known, counted(len(strangers), "unlabelled image"))
        searched, strangers = on_known, []

    # Images are resampled and dealt out by this table, so it holds only those that count.
    table = (*known, *strangers)
    sides = (
        Side(replace(own, images=Names(own.images.listing(table).codes, table)), rows)
        for own, rows in (labelled, searched)
    )
    return Joined(next(sides), next(sides), len(known) if truth.images.table else 0)


def _on_searched_images(labelled: Side, detections: Detections) -> Side:
    known, searched = labelled.table.images.table, set(detections.images.table)
    kept = [name for name in known if name in searched]
    if len(kept) in (0, len(known)):
        return labelled
    warn(
        f"only the {counted(len(kept), 'frame')} that the results list "
        f"{'is' if len(kept) == 1 else 'are'} scored, which leaves out "
        f"{counted(len(known) - len(kept), 'labelled frame')}. Give each frame a result file, even "
        f"an empty one, or list the frames to score with {option('only_images')}."
    )
    return labelled.only_on(kept)


def _listed_images(
    truth: Detections, names: Sequence[Name], unlabelled: str
) -> tuple[Detections, list[Name]]:
    """The ground truth, with any listed image that it lacks added, and its names for the list."""
    found, there = truth.image_lookup.resolve(names, same_folder=True), set(truth.images.table)
    missing: list[Name] = [
        known or str(name) for name, known in found.items() if known not in there
    ]
    if missing and (unlabelled == "error" or len(missing) == len(found)):
        remedy = _unlabelled_remedy() if len(missing) < len(found) else "Make the names agree."
        raise ObbError(
            f"the ground truth lacks {counted(len(missing), 'image')} that "
            f"{argument('only_images')} lists: {listed(missing)}. It has "
            f"{listed(truth.images.table, 3)}. {remedy}"
        )
    if missing and unlabelled == "skip":
        progress.note(f"Skipped {counted(len(missing), 'listed image')} without ground truth.")
        missing = []
    wanted = set(found.values()) - {None}
    chosen = [name for name in truth.images.table if name in wanted] + missing
    return replace(truth, images=truth.images.listing([*truth.images.table, *missing])), chosen


def _unlabelled_images(
    known: Sequence[Name], detections: Detections, rules: JoinRules
) -> list[Name]:
    """The images with detections that the ground truth does not list, if the rules allow any."""
    used, is_known = detections.images.used(), set(known).__contains__
    strangers = [name for name in used if not is_known(name)]
    if not (strangers and known):
        return strangers
    hint = _hint(strangers[0], known[0])
    if rules.unlabelled == "error":
        raise ObbError(
            f"{detections.origins.locate(detections.images.first_row(strangers[0]))}: the ground "
            f"truth does not list {counted(len(strangers), 'image')} with detections: "
            f"{listed(strangers)}. {_unlabelled_remedy()}{hint}"
        )
    if len(strangers) == len(used) and not rules.is_batch:
        raise ObbError(
            f"no image is on both sides: the ground truth has {listed(known, 3)} and the "
            f"detections have {listed(used, 3)}. Make the names agree.{hint}"
        )
    return strangers


def _refuse_images_of_other_batches(strangers: Sequence[Name], truth: Detections) -> None:
    """They do have ground truth, so their detections must not count as false positives."""
    whole = truth.image_table.whole
    if whole and (elsewhere := [name for name in strangers if whole.covers([name])]):
        raise ObbError(
            f"there are detections on {listed(elsewhere, 3)}, whose ground truth is not in this "
            "batch. Pick the same images on both sides."
        )


def _unlabelled_remedy() -> str:
    return (
        f"Pass {option('unlabelled', 'skip')} to leave them out, or "
        f"{option('unlabelled', 'background')} to count their detections as false positives."
    )


def _hint(stranger: Name, known: Name) -> str:
    """The likely reason why the ground truth does not list an image."""
    if is_tile(stranger) and not is_tile(known):
        merge = worded(command_line="obbtool merge", python="obbtool.merge")
        return f" These look like tiles: pass the detections through `{merge}` first."
    if str(stranger).isdecimal():
        return " If these are COCO ids, give the COCO file itself as the ground truth."
    return ""


def _join_classes(
    truth: Detections, detections: Detections, rules: JoinRules
) -> tuple[Detections, Detections]:
    """The listed classes come first."""
    wanted, found = truth.labels.as_text(), detections.labels.as_text()
    possible = _named(wanted.used()) or _named(found.used()) or _named(wanted.table) or [NAMELESS]
    wanted = wanted.renamed(_filler(wanted, possible, truth.origins, "label"))
    found = found.renamed(_filler(found, possible, detections.origins, "label"))
    respell = respeller(rules.classes or wanted.table)
    wanted, found = wanted.renamed(respell), found.renamed(respell)
    must_meet = len(wanted) and len(found) and not rules.is_batch
    if must_meet and (_all_foreign(wanted, found) or _all_foreign(found, wanted)):
        raise ObbError(
            f"no class is on both sides: the ground truth has {listed(wanted.used(), 3)} and the "
            f"detections have {listed(found.used(), 3)}. Make the names agree, or turn indices "
            f"into names with {option('classes')}."
        )
    table = in_class_order({*wanted.table, *found.table}, rules.classes)
    return (
        replace(truth, labels=wanted.listing(table)),
        replace(detections, labels=found.listing(table)),
    )


def _named(names: Iterable[Name]) -> list[Name]:
    return [name for name in names if name is not None]


def _filler(
    names: Names, possible: Sequence[Name], origins: Origins, key: str
) -> Callable[[Name], Name]:
    """A renaming that gives a box without an image, or without a class, the only one there is."""
    if len(possible) > 1 and None in names.table and None in names.used():
        on_a_map = (
            f" For a map, pass {option('to_crs', 'pixel')} and {option('images')}, or evaluate "
            f"with {option('across_images', True)}."
        )
        raise ObbError(
            f"{origins.locate(names.first_row(None))}: this box has no {key}, and it could be any "
            f'of {listed(possible, 3)}. Give each box its "{key}", or name its field with '
            f"{option('fields', {key: 'NAME'})} or {option('truth_fields', {key: 'NAME'})}."
            + (on_a_map if key == "image" else "")
        )
    return lambda name: possible[0] if name is None else name


def _all_foreign(names: Names, other: Names) -> bool:
    return set(other.table).isdisjoint(names.used())
