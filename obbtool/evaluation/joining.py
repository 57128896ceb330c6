"""Give the ground truth and the detections the same image and class names.

A mismatch in names would otherwise show only as a low score, so each one is refused or reported.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from obbtool.core import progress
from obbtool.core.arrays import Indices, Mask
from obbtool.core.classes import name_normaliser, sort_classes
from obbtool.core.coordinates import check_one_space, check_same_crs, coordinate_spaces
from obbtool.core.detections import Detections, rename_images, select_images
from obbtool.core.errors import (
    ObbError,
    cli_or_python,
    option,
    option_name,
    plural,
    quote_list,
    warn,
)
from obbtool.core.grouping import match_image_names, match_image_numbers
from obbtool.core.images import ImageTable, is_tile
from obbtool.core.names import DEFAULT_NAME, Name, Names, Origins, as_text
from obbtool.io.class_renames import Renames

UNLABELLED = ("error", "skip", "background")
SIDES = "the ground truth", "the detections"


class JoinRules(NamedTuple):
    """How to join the two tables, and which of their boxes to keep."""

    classes: Sequence[str] = ()
    unlabelled: str = "error"
    """What to do with an image that the ground truth does not list."""
    only_images: Sequence[Name] | None = None
    is_batch: bool = False
    """In a training batch, names that match nothing mean a bad model, and are not an error."""
    by_number: bool = False
    """Whether images whose names do not match are paired by the number in their names."""
    only_images_with_results: bool = False
    """Whether to leave out the images that the detections do not list. `only_images` overrides."""
    in_area: Callable[[Detections], Mask] | None = None
    """Tells which boxes lie in the area that is scored."""
    across_images: bool = False
    """Whether to treat all the boxes as one image on a map."""
    truth_prefix: str = "truth_"
    """The prefix of the options that describe the ground truth, for messages."""
    renames: tuple[Renames, Renames] = Renames(), Renames()
    """How to rename the classes of the ground truth and of the detections."""


class Side(NamedTuple):
    """One of the two tables, and the rows that its boxes had before joining.

    `rows` is None if no box was left out.
    """

    table: Detections
    rows: Indices | None = None

    def only_on(self, images: Sequence[Name]) -> "Side":
        wanted, names = set(images), self.table.images
        kept = np.flatnonzero(np.array([n in wanted for n in names.table], bool)[names.codes])
        rows = kept if self.rows is None else self.rows[kept]
        return Side(select_images(self.table, images), rows)

    def original_rows(self) -> Indices:
        return np.arange(len(self.table)) if self.rows is None else self.rows


class Joined(NamedTuple):
    """Two tables that have the same names, all as text, under the same codes."""

    truth: Side
    detections: Side
    labelled_images: int
    """How many images the ground truth lists. They have the first codes."""


def join(
    truth: Detections, detections: Detections, rules: JoinRules, counts: Indices | None = None
) -> Joined:
    """Join the tables by image and class, and drop the boxes that the rules leave out.

    If the detections are a sample, `counts` says how many detections each of them represents.
    """
    check_same_crs(truth, detections, SIDES)
    truth, truth_rows = _apply_map_rules(truth, SIDES[0], rules)
    detections, detection_rows = _apply_map_rules(detections, SIDES[1], rules)
    truth_side, detection_side, images = _join_images(truth, detections, rules, counts)
    truth, detections = _join_classes(truth_side.table, detection_side.table, rules)

    def input_rows(side: Side, rows_in_area: Indices | None) -> Indices | None:
        return side.rows if rows_in_area is None else rows_in_area[side.original_rows()]

    return Joined(
        Side(truth, input_rows(truth_side, truth_rows)),
        Side(detections, input_rows(detection_side, detection_rows)),
        images,
    )


def _apply_map_rules(table: Detections, name: str, rules: JoinRules) -> Side:
    """Keep the boxes in the area. With `across_images`, move their image names to a column."""
    rows = None
    if rules.in_area:
        rows = np.flatnonzero(rules.in_area(table))
        progress.note(
            f"{len(rows):,} of {plural(len(table), 'box')} in {name} "
            f"{'lies' if len(rows) == 1 else 'lie'} inside the area."
        )
        table = table[rows]
    if rules.across_images:
        spaces, scenes = coordinate_spaces(table), table.images
        if scenes.used()[1:] and not all(space.is_on_a_map for space in spaces):
            raise ObbError(
                f"{option('across_images', True)} needs map coordinates, but the boxes of {name} "
                f"are in pixels. Pass {option('to_crs')}, and {option('images')} with the "
                "georeferenced images."
            )
        check_one_space(table)
        crs = next(filter(None, (space.crs for space in spaces)), None)
        columns = {"scene": np.asarray(scenes)} if _without_none(scenes.used()) else {}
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
    """Give both tables one list of images, and drop the boxes on images that are not scored."""

    def note_dropped(before: Side, after: Side, where: str) -> None:
        sizes = [
            len(side.table) if counts is None else int(counts[side.original_rows()].sum())
            for side in (before, after)
        ]
        if dropped := sizes[0] - sizes[1]:
            progress.note(f"Skipped {plural(dropped, 'detection')} on {where}.")

    truth = rename_images(truth, as_text)
    if rules.only_images is not None:
        truth, chosen = _resolve_image_list(truth, rules.only_images, rules.unlabelled)
    detections = match_image_names(truth, detections, same_folder=rules.is_batch)
    if rules.by_number:
        detections = match_image_numbers(truth, detections)
    possible = (
        _without_none(truth.images.table)
        or _without_none(detections.images.used())
        or [DEFAULT_NAME]
    )

    def with_an_image(table: Detections) -> Side:
        fill = _fill_missing_names(table.images, possible, table.origins, "image")
        return Side(rename_images(table, fill))

    truth_side, detection_side = with_an_image(truth), with_an_image(detections)
    if rules.only_images is not None:
        truth_side, on_list = truth_side.only_on(chosen), detection_side.only_on(chosen)
        note_dropped(detection_side, on_list, "images that are not listed")
        detection_side = on_list
    elif rules.only_images_with_results:
        truth_side = _keep_images_with_results(truth_side, detection_side.table)

    known = truth_side.table.images.table
    unlabelled_images = _find_unlabelled_images(known, detection_side.table, rules)
    if rules.is_batch and rules.unlabelled == "background":
        _refuse_images_of_other_batches(unlabelled_images, truth)
    if unlabelled_images and rules.unlabelled == "skip":
        on_known = detection_side.only_on(known)
        note_dropped(detection_side, on_known, plural(len(unlabelled_images), "unlabelled image"))
        detection_side, unlabelled_images = on_known, []

    # Bootstrapping and held-out splits draw images from this table, so it lists only scored ones.
    names = (*known, *unlabelled_images)

    def with_names(side: Side) -> Side:
        images = Names(side.table.images.with_names_first(names).codes, names)
        return Side(replace(side.table, images=images), side.rows)

    count = len(known) if truth.images.table else 0
    return Joined(with_names(truth_side), with_names(detection_side), count)


def _keep_images_with_results(truth_side: Side, detections: Detections) -> Side:
    known, with_results = truth_side.table.images.table, set(detections.images.table)
    kept = [name for name in known if name in with_results]
    if len(kept) in (0, len(known)):
        return truth_side
    warn(
        f"the results cover only {plural(len(kept), 'frame')}, so the evaluation leaves out "
        f"{plural(len(known) - len(kept), 'labelled frame')}. Give each frame a result file, even "
        f"an empty one. Or list the frames to score with {option('only_images')}."
    )
    return truth_side.only_on(kept)


def _resolve_image_list(
    truth: Detections, names: Sequence[Name], unlabelled: str
) -> tuple[Detections, list[Name]]:
    """Find the listed images in the ground truth.

    Returns the ground truth with any missing ones added, and its names for the listed images.
    """
    resolved = truth.image_lookup.resolve(names, same_folder=True)
    present = set(truth.images.table)
    missing: list[Name] = [
        known or str(name) for name, known in resolved.items() if known not in present
    ]
    if missing and (unlabelled == "error" or len(missing) == len(resolved)):
        remedy = (
            _unlabelled_remedy()
            if len(missing) < len(resolved)
            else "Use the same image names in both."
        )
        raise ObbError(
            f"the ground truth lacks {plural(len(missing), 'image')} that "
            f"{option_name('only_images')} lists: {quote_list(missing)}. The ground truth has "
            f"{quote_list(truth.images.table, 3)}. {remedy}"
        )
    if missing and unlabelled == "skip":
        progress.note(
            f"Skipped {plural(len(missing), 'image')} that {option_name('only_images')} lists but "
            "the ground truth does not have."
        )
        missing = []
    wanted = set(resolved.values()) - {None}
    chosen = [name for name in truth.images.table if name in wanted] + missing
    return replace(
        truth, images=truth.images.with_names_first([*truth.images.table, *missing])
    ), chosen


def _find_unlabelled_images(
    known: Sequence[Name], detections: Detections, rules: JoinRules
) -> list[Name]:
    """The images with detections that the ground truth does not list, if the rules allow any."""
    used, is_known = detections.images.used(), set(known).__contains__
    unlabelled_images = [name for name in used if not is_known(name)]
    if not (unlabelled_images and known):
        return unlabelled_images
    hint = _likely_cause(unlabelled_images[0], known[0])
    if rules.unlabelled == "error":
        place = detections.origins.locate(detections.images.first_row(unlabelled_images[0]))
        raise ObbError(
            f"{place}: the ground truth does not list {plural(len(unlabelled_images), 'image')} "
            f"with detections: {quote_list(unlabelled_images)}. {_unlabelled_remedy()}{hint}"
        )
    if len(unlabelled_images) == len(used) and not rules.is_batch:
        raise ObbError(
            f"the two inputs have no image in common: the ground truth has {quote_list(known, 3)} "
            f"and the detections have {quote_list(used, 3)}. Use the same image names in "
            f"both.{hint}"
        )
    return unlabelled_images


def _refuse_images_of_other_batches(unlabelled_images: Sequence[Name], truth: Detections) -> None:
    """Refuse detections whose ground truth is in another batch: they are not false positives."""
    whole = truth.image_table.full_lookup
    if whole and (elsewhere := [name for name in unlabelled_images if whole.covers([name])]):
        raise ObbError(
            f"there are detections on {quote_list(elsewhere, 3)}, whose ground truth is not in "
            "this batch. Select the same images in the ground truth and the detections."
        )


def _unlabelled_remedy() -> str:
    return (
        f"Pass {option('unlabelled', 'skip')} to leave those images out, or "
        f"{option('unlabelled', 'background')} to count their detections as false positives."
    )


def _likely_cause(image: Name, known: Name) -> str:
    """The likely reason why the ground truth does not list an image."""
    if is_tile(image) and not is_tile(known):
        merge = cli_or_python(command_line="obbtool merge", python="obbtool.merge")
        return (
            f" The detections seem to be on tiles. Merge them into whole images with `{merge}` "
            "first."
        )
    if str(image).isdecimal():
        return (
            " If the detections name their images by COCO ids, give the COCO file itself as the "
            "ground truth."
        )
    return ""


def _join_classes(
    truth: Detections, detections: Detections, rules: JoinRules
) -> tuple[Detections, Detections]:
    """Give both tables one list of classes, with the listed classes first."""
    true, detected = truth.labels.as_text(), detections.labels.as_text()
    possible = (
        _without_none(true.used())
        or _without_none(detected.used())
        or _without_none(true.table)
        or [DEFAULT_NAME]
    )
    true = true.rename(_fill_missing_names(true, possible, truth.origins, "label"))
    detected = detected.rename(_fill_missing_names(detected, possible, detections.origins, "label"))
    respell = name_normaliser(rules.classes or true.table)
    true, detected = true.rename(respell), detected.rename(respell)
    must_overlap = len(true) and len(detected) and not rules.is_batch
    if must_overlap and (_has_no_name_in(true, detected) or _has_no_name_in(detected, true)):
        first, *others = detected.used()
        as_one = option(f"{rules.truth_prefix}rename_classes", {"*": first})
        raise ObbError(
            "the two inputs have no class in common: the ground truth has "
            f"{quote_list(true.used(), 3)} and the detections have "
            f"{quote_list(detected.used(), 3)}. Use the same class names in both. If one input "
            f"has class numbers, give their names with {option('classes')}."
            + ("" if others else f" To score all objects as one class, pass {as_one}.")
        )
    table = sort_classes({*true.table, *detected.table}, rules.classes)
    return (
        replace(truth, labels=true.with_names_first(table)),
        replace(detections, labels=detected.with_names_first(table)),
    )


def _without_none(names: Iterable[Name]) -> list[Name]:
    return [name for name in names if name is not None]


def _fill_missing_names(
    names: Names, possible: Sequence[Name], origins: Origins, key: str
) -> Callable[[Name], Name]:
    """Return a function that replaces a missing image or class with the only possible one."""
    if len(possible) > 1 and None in names.table and None in names.used():
        on_a_map = (
            f" If the boxes have map coordinates, pass {option('to_crs', 'pixel')} and "
            f"{option('images')} to assign them to images. Or pass "
            f"{option('across_images', True)} to treat all images as one."
        )
        raise ObbError(
            f"{origins.locate(names.first_row(None))}: this box has no {key}, and its {key} could "
            f"be any of {quote_list(possible, 3)}. Give each box the field {key!r}. If that "
            f"field has another name, pass {option('fields', {key: 'NAME'})} for the detections, "
            f"or {option('truth_fields', {key: 'NAME'})} for the ground truth."
            + (on_a_map if key == "image" else "")
        )
    return lambda name: possible[0] if name is None else name


def _has_no_name_in(names: Names, other: Names) -> bool:
    return set(other.table).isdisjoint(names.used())
