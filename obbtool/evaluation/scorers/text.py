"""Scene text: ICDAR 2015's detection and end-to-end tasks, and TIoU (Liu et al., CVPR 2019)."""

import re
from collections.abc import Callable, Iterator
from importlib import import_module
from typing import Any

import numpy as np
from msgspec import UNSET

from obbtool.backends import Pairs
from obbtool.core.arrays import Flags, Floats, Indices
from obbtool.core.box_column import BoxColumn
from obbtool.core.boxes import Boxes, ask_for_footprints
from obbtool.core.detections import Detections
from obbtool.core.errors import ObbError, option, quoted, warn
from obbtool.core.polygons import untangled
from obbtool.evaluation.candidates import Candidates
from obbtool.evaluation.curves import AVERAGES
from obbtool.evaluation.inputs import Inputs
from obbtool.evaluation.matching import FIRST_FREE, UNMATCHED
from obbtool.evaluation.protocol import Credit, IgnoreRule, PairFilter, Protocol
from obbtool.io.tables.keys import UNTRIMMED_KEY
from obbtool.ops.iou import aligned_overlaps
from obbtool.ops.measures import IOF, IOU, TIE, above
from obbtool.ops.ordering import places_in_runs, run_starts
from obbtool.ops.pairs import joined, select

_SPECIALS = "!?.:,*\"()·[]/'"
_AS_SPACES = str.maketrans(dict.fromkeys(_SPECIALS, " "))
_WORD = r"[-a-zA-Z\xc0-\xd6\xd8-\xf6\xf8-\u01bf\u01c4-\u027f\u0386-\u03ff]{3,}"
_TOLERATED = 0.01


class DontCare(IgnoreRule, frozen=True):
    """A difficult object is a region, and a detection that lies over half in one is discarded."""

    def apply(self, candidates: Candidates) -> int:
        regions, half = self.regions(candidates.inputs.truth), above(0.5, candidates.precision)
        covered = joined(candidates.pairs(regions, IOF, half, only_best=True))
        candidates.ignored_detections[covered.a] = True
        candidates.ignored_objects |= regions
        candidates.removed_objects |= regions
        return 0

    def regions(self, truth: Detections) -> Flags:
        return truth.difficult

    def settings(self) -> dict[str, Any]:
        return {"ignores_difficult": True, "dont_care": True}

    def description(self) -> str:
        return "difficult objects as don't-care regions"


class NoWords(DontCare, frozen=True):
    """The same for any text that is not one word of three letters or more."""

    def regions(self, truth: Detections) -> Flags:
        are_words = [bool(re.fullmatch(_WORD, as_word(text))) for text in _texts(truth)]
        return np.asarray(truth.difficult | ~np.array(are_words, bool))

    def description(self) -> str:
        return "difficult objects, and text that is no word, as don't-care regions"


def as_word(text: str) -> str:
    """The ground truth as word spotting wants it read.

    >>> as_word("Joe's"), as_word("(-ray-)"), as_word("-U.S.-")
    ('Joe', '-ray-', 'U S')
    """
    return re.sub(r"'[sS]\Z", "", text).strip("-").translate(_AS_SPACES).strip()


def _spellings(truth: str) -> set[str]:
    """With and without one special character at each end."""
    starts, ends = (0, int(truth[:1] in _SPECIALS)), (0, int(truth[-1:] in _SPECIALS))
    return {truth[start : len(truth) - end] for start in starts for end in ends}


def _reads_the_text(detections: Detections, objects: Detections) -> Flags:
    return _agree(detections, objects, lambda truth: _spellings(truth.upper()))


def _spots_the_word(detections: Detections, objects: Detections) -> Flags:
    return _agree(detections, objects, lambda truth: {as_word(truth).upper()})


def _agree(detections: Detections, objects: Detections, rights: Callable[[str], set[str]]) -> Flags:
    pairs = list(zip(_texts(detections), _texts(objects), strict=True))
    agree = np.array([text.upper() in rights(truth) for text, truth in pairs], bool)
    for row in np.flatnonzero(~agree).tolist():
        text, truth = pairs[row]
        if text.strip().upper() in rights(truth.strip()):
            warn(
                f"{detections.origins.locate(row)}: {quoted(text)} is wrong for {quoted(truth)}, "
                "because the official script counts white space too. Remove any round the text."
            )
            break
    return agree


def _texts(table: Detections) -> Iterator[str]:
    none = [UNSET] * len(table)
    each = zip(
        table.extra_columns.get("text", none),
        table.extra_columns.get(UNTRIMMED_KEY, none),
        strict=True,
    )
    for text, untrimmed in each:
        is_current = isinstance(untrimmed, str) and untrimmed.strip() == text
        yield "" if text in (UNSET, None) else str(untrimmed if is_current else text)


def _with_text(inputs: Inputs) -> Inputs:
    for table, side in (inputs.truth, "ground truth has"), (inputs.detections, "detections have"):
        if not table.difficult.all() and "text" not in table.extra_columns:
            raise ObbError(
                f"{table.origins.locate(0)}: the {side} no transcriptions. Give each box its "
                f'"text", or score the boxes alone with {option("protocol", "icdar15")}.'
            )
    return inputs


def _flat(inputs: Inputs) -> Inputs:
    if len(inputs.truth) and inputs.truth.geometry.is_3d:
        raise ObbError(f"TIoU cannot take 3D boxes. {ask_for_footprints()}")
    return inputs


def _tightness(candidates: Candidates, hits: Indices, objects: Indices) -> Floats:
    """The IoU, less the share of the detection on other text, or the share of the word cut off."""
    found, wanted = (
        candidates.found.boxes[candidates.ranking[hits]],
        candidates.objects.boxes[objects],
    )
    ious, covered = (aligned_overlaps(wanted, found, own, candidates.backend) for own in (IOU, IOF))
    near = candidates.pairs_of_any_class(np.ones(len(candidates.objects.boxes), bool), IOF, 0)
    own = np.full(len(candidates.ranking), UNMATCHED)
    own[hits] = objects
    near = select(near, (own[near.a] != UNMATCHED) & (own[near.a] != near.b))
    near = near._replace(a=hits.searchsorted(near.a))
    losses = np.array([_on_others(found, wanted, candidates.objects.boxes, near), 1 - covered])
    return np.asarray(ious * np.where(losses > _TOLERATED + TIE, 1 - losses, 1))


def _on_others(found: Boxes, wanted: Boxes, objects: Boxes, others: Pairs) -> Floats:
    """The share of each detection that lies outside its object, but within any of its `others`."""
    # Shares that add up to no more than is tolerated need not be known exactly.
    shares = np.bincount(others.a, others.iou, len(found)).astype(np.float64)
    others = select(others, shares[others.a] > _TOLERATED)
    if not len(others.a):
        return shares
    shapely, starts = _shapely(), run_starts(others.a)

    def outlines(boxes: Boxes) -> Any:
        return shapely.polygons(untangled(boxes.corners()).reshape(len(boxes), -1, 2))

    def polygons(boxes: Boxes) -> Any:
        drawn = BoxColumn.of(boxes).measure(outlines)
        return shapely.make_valid(drawn, method="structure", keep_collapsed=False)

    rows, turns = others.a[starts[:-1]], places_in_runs(starts)
    whole, cutters = polygons(found[rows]), polygons(objects[others.b])
    rest = shapely.difference(whole, polygons(wanted[rows]))
    outside = shapely.area(rest)
    for turn in range(turns.max() + 1):
        own = rows.searchsorted(others.a[turns == turn])
        rest[own] = shapely.difference(rest[own], cutters[turns == turn])
    shares[rows] = (outside - shapely.area(rest)) / shapely.area(whole)
    return shares


def _shapely() -> Any:
    try:
        return import_module("shapely")
    except ModuleNotFoundError:
        raise ObbError(
            "TIoU needs Shapely. Run `pip install '.[text]'` in obbtool's clone."
        ) from None


ICDAR15 = Protocol(
    name="icdar15",
    pairs_by_number=True,
    ignore=(DontCare(),),
    thresholds=(0.5,),
    equality_passes=False,
    matcher=FIRST_FREE,
    average=AVERAGES["raw"],
    figure="f1",
)
TIOU = ICDAR15.replace(
    name="tiou",
    prepare=_flat,
    credit=Credit("precision, recall and F1 weighted by tightness", _tightness),
    caveat="The APs and these details, the best F1 too, count each match whole, as icdar15 does.",
)
END_TO_END = ICDAR15.replace(
    name="icdar15-e2e",
    prepare=_with_text,
    pair_filter=PairFilter("with the right text", _reads_the_text),
)
SPOTTING = END_TO_END.replace(
    name="icdar15-spotting",
    ignore=(NoWords(),),
    pair_filter=PairFilter("with the right word", _spots_the_word),
)
