"""Scene text: ICDAR 2015's detection and end-to-end tasks, and TIoU (Liu et al., CVPR 2019)."""

import re
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from msgspec import UNSET

from obbtool.backends import Pairs
from obbtool.core.arrays import Floats, Indices, Mask
from obbtool.core.box_column import BoxColumn
from obbtool.core.boxes import Boxes, footprint_advice
from obbtool.core.detections import Detections
from obbtool.core.errors import ObbError, option, quote, warn
from obbtool.core.optional import require
from obbtool.core.polygons import untangle_quads
from obbtool.evaluation.candidates import Candidates
from obbtool.evaluation.curves import AVERAGES
from obbtool.evaluation.inputs import Inputs
from obbtool.evaluation.matching import FIRST_FREE, UNMATCHED
from obbtool.evaluation.protocol import Credit, IgnoreRule, PairFilter, Protocol
from obbtool.io.tables.keys import UNTRIMMED_KEY
from obbtool.ops.iou import aligned_overlaps
from obbtool.ops.measures import IOF, IOU, TIE, above
from obbtool.ops.ordering import places_in_runs, run_starts
from obbtool.ops.pairs import concatenate_pairs, select

_SPECIALS = "!?.:,*\"()·[]/'"
_AS_SPACES = str.maketrans(dict.fromkeys(_SPECIALS, " "))
_WORD = r"[-a-zA-Z\xc0-\xd6\xd8-\xf6\xf8-\u01bf\u01c4-\u027f\u0386-\u03ff]{3,}"
_TOLERANCE = 0.01
"""TIoU does not penalise a loss of up to this fraction of the area."""


class DontCare(IgnoreRule, frozen=True):
    """Difficult objects are don't-care regions. A detection more than half in one is ignored."""

    def apply(self, candidates: Candidates) -> int:
        regions, half = self.regions(candidates.inputs.truth), above(0.5, candidates.precision)
        covered = concatenate_pairs(candidates.pairs(regions, IOF, half, only_best=True))
        candidates.ignored_detections[covered.a] = True
        candidates.ignored_objects |= regions
        candidates.removed_objects |= regions
        return 0

    def regions(self, truth: Detections) -> Mask:
        return truth.difficult

    def settings(self) -> dict[str, Any]:
        return {"ignores_difficult": True, "dont_care": True}

    def description(self) -> str:
        return "difficult objects as don't-care regions"


class NoWords(DontCare, frozen=True):
    """Any text that is not one word of at least three letters is a don't-care region too."""

    def regions(self, truth: Detections) -> Mask:
        are_words = [bool(re.fullmatch(_WORD, _as_word(text))) for text in _texts(truth)]
        return np.asarray(truth.difficult | ~np.array(are_words, bool))

    def description(self) -> str:
        return "difficult objects, and text that is not a word, as don't-care regions"


def _as_word(text: str) -> str:
    """Clean a ground-truth transcription as the word spotting task does.

    >>> _as_word("Joe's"), _as_word("(-ray-)"), _as_word("-U.S.-")
    ('Joe', '-ray-', 'U S')
    """
    return re.sub(r"'[sS]\Z", "", text).strip("-").translate(_AS_SPACES).strip()


def _spellings(truth: str) -> set[str]:
    """The accepted readings of a text: with and without one special character at each end."""
    starts, ends = (0, int(truth[:1] in _SPECIALS)), (0, int(truth[-1:] in _SPECIALS))
    return {truth[start : len(truth) - end] for start in starts for end in ends}


def _reads_the_text(detections: Detections, objects: Detections) -> Mask:
    return _texts_agree(detections, objects, lambda truth: _spellings(truth.upper()))


def _spots_the_word(detections: Detections, objects: Detections) -> Mask:
    return _texts_agree(detections, objects, lambda truth: {_as_word(truth).upper()})


def _texts_agree(
    detections: Detections, objects: Detections, accepted: Callable[[str], set[str]]
) -> Mask:
    """Whether each detection's text is among the `accepted` readings of its object's text."""
    pairs = list(zip(_texts(detections), _texts(objects), strict=True))
    agree = np.array([text.upper() in accepted(truth) for text, truth in pairs], bool)
    for row in np.flatnonzero(~agree).tolist():
        text, truth = pairs[row]
        if text.strip().upper() in accepted(truth.strip()):
            warn(
                f"{detections.origins.locate(row)}: {quote(text)} does not match "
                f"{quote(truth)}, because the official script counts white space too. Remove the "
                "spaces around the text."
            )
            break
    return agree


def _texts(table: Detections) -> Iterator[str]:
    """Each box's text, with any white space that it had in its file."""
    missing = [UNSET] * len(table)
    rows = zip(
        table.extra_columns.get("text", missing),
        table.extra_columns.get(UNTRIMMED_KEY, missing),
        strict=True,
    )
    for text, untrimmed in rows:
        is_current = isinstance(untrimmed, str) and untrimmed.strip() == text
        yield "" if text in (UNSET, None) else str(untrimmed if is_current else text)


def _has_text(table: Detections) -> bool:
    return "text" in table.extra_columns


def _require_text(inputs: Inputs) -> Inputs:
    for table, side in (inputs.truth, "ground truth has"), (inputs.detections, "detections have"):
        if not table.difficult.all() and not _has_text(table):
            raise ObbError(
                f"{table.origins.locate(0)}: the {side} no transcriptions. Give each box the "
                "field 'text'. To score only the boxes and not their text, pass "
                f"{option('protocol', 'icdar15')}."
            )
    return inputs


def _require_2d(inputs: Inputs) -> Inputs:
    if len(inputs.truth) and inputs.truth.geometry.is_3d:
        raise ObbError(f"TIoU does not support 3D boxes. {footprint_advice()}")
    return inputs


def _tightness(candidates: Candidates, tp: Indices, matched: Indices) -> Floats:
    """TIoU's credit for each true positive: its IoU, reduced by a fraction.

    For precision, that is the fraction of the detection that lies on other text. For recall, it is
    the fraction of the word that the detection does not cover.
    """
    objects, backend = candidates.objects.boxes, candidates.backend
    detections, words = candidates.detections.boxes[candidates.ranking[tp]], objects[matched]
    ious = aligned_overlaps(words, detections, IOU, backend)
    covered = aligned_overlaps(words, detections, IOF, backend)
    word_of = np.full(len(candidates.ranking), UNMATCHED)
    word_of[tp] = matched
    others = candidates.pairs_of_any_class(np.ones(len(objects), bool), IOF, 0)
    others = select(others, (word_of[others.a] != UNMATCHED) & (word_of[others.a] != others.b))
    others = others._replace(a=tp.searchsorted(others.a))
    losses = np.array([_fraction_on_other_text(detections, words, objects, others), 1 - covered])
    return np.asarray(ious * np.where(losses > _TOLERANCE + TIE, 1 - losses, 1))


def _fraction_on_other_text(
    detections: Boxes, words: Boxes, objects: Boxes, others: Pairs
) -> Floats:
    """The fraction of each detection that lies outside its word, but inside any other object.

    `others` pairs each detection with the other objects that it overlaps.
    """
    # The sum of the overlaps is an upper bound. Within the tolerance, it need not be exact.
    fractions = np.bincount(others.a, others.iou, len(detections)).astype(np.float64)
    others = select(others, fractions[others.a] > _TOLERANCE)
    if not len(others.a):
        return fractions
    shapely, starts = require("shapely", "TIoU", extra="text"), run_starts(others.a)

    def outlines(boxes: Boxes) -> Any:
        return shapely.polygons(untangle_quads(boxes.corners()).reshape(len(boxes), -1, 2))

    def polygons(boxes: Boxes) -> Any:
        shapes = BoxColumn.from_boxes(boxes).measure(outlines)
        return shapely.make_valid(shapes, method="structure", keep_collapsed=False)

    rows, turns = others.a[starts[:-1]], places_in_runs(starts)
    whole, neighbours = polygons(detections[rows]), polygons(objects[others.b])
    rest = shapely.difference(whole, polygons(words[rows]))
    outside = shapely.area(rest)
    for turn in range(turns.max() + 1):  # Subtract every detection's first neighbour, and so on.
        active = rows.searchsorted(others.a[turns == turn])
        rest[active] = shapely.difference(rest[active], neighbours[turns == turn])
    fractions[rows] = (outside - shapely.area(rest)) / shapely.area(whole)
    return fractions


ICDAR15 = Protocol(
    name="icdar15",
    is_usual_for=_has_text,
    pairs_by_number=True,
    uses_bboxes=False,
    ignore=(DontCare(),),
    thresholds=(0.5,),
    equality_passes=False,
    matcher=FIRST_FREE,
    average=AVERAGES["raw"],
    expects_scores=False,
)
TIOU = ICDAR15.replace(
    name="tiou",
    prepare=_require_2d,
    credit=Credit("precision, recall and F1 weighted by tightness", _tightness),
    caveat="The APs and the details, including the best F1, are not weighted by tightness.",
)
END_TO_END = ICDAR15.replace(
    name="icdar15-e2e",
    prepare=_require_text,
    pair_filter=PairFilter("with the right text", _reads_the_text),
)
SPOTTING = END_TO_END.replace(
    name="icdar15-spotting",
    ignore=(NoWords(),),
    pair_filter=PairFilter("with the right word", _spots_the_word),
)
