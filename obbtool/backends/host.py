"""Compiled sequential loops that run on the host, whichever backend is chosen."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from obbtool.backends import Pairs
from obbtool.backends.cpu import _core, as_contiguous
from obbtool.core.arrays import Array, Floats, Indices, Mask, is_compiling, to_compute_type
from obbtool.core.box_column import RaggedBoxes
from obbtool.core.boxes import Boxes
from obbtool.core.polygons import untangle_quads
from obbtool.core.validation import MAX_MAGNITUDE, argument_locator, check_boxes

UNDECIDED, SUPPRESSED_LATE = -1, -2
_FEW_VALUES = 200
RESAMPLES_AT_ONCE = _core.RESAMPLES_AT_ONCE
decay_factors = _core.decay_factors
"""Soft-NMS's factor for each overlap. NumPy's `exp` can differ from the core's in the last bit."""
release_freed_memory = _core.release_freed_memory

Weights = NDArray[np.int32]
"""[blocks, images, RESAMPLES_AT_ONCE]: how often each image was drawn."""


def validate_boxes(boxes: Boxes, name: str, leading: Sequence[int] = ()) -> Boxes:
    """Validate an argument's boxes. `check_boxes` runs only if a fast compiled check fails.

    Under torch's compiler there are no values to check.
    """
    is_from_table = isinstance(boxes, RaggedBoxes)  # A table's boxes were checked on reading.
    if not (is_from_table or are_surely_valid(boxes) or is_compiling()):
        check_boxes(boxes, argument_locator(name, leading))
    return boxes


def are_surely_valid(boxes: Boxes, limit: float = MAX_MAGNITUDE) -> bool:
    """Whether a fast compiled check finds the boxes valid, with no number beyond the limit.

    False if that check does not apply.
    """
    is_plain = _is_contiguous(boxes) and not boxes.kind.is_3d
    return is_plain and _core.are_valid_boxes(boxes.for_backend(), limit)


def untangle_boxes(boxes: Boxes) -> Boxes:
    """Reorder the corners of self-crossing quads, unless a fast compiled check finds none."""
    if boxes.width != 8 or (_is_contiguous(boxes) and _core.have_inner_diagonals(boxes.numbers)):
        return boxes
    return boxes.with_numbers(untangle_quads(boxes.numbers))


def take_boxes(boxes: Boxes, rows: Array) -> Boxes:
    """`boxes[rows]` with prefetching, where NumPy would stall on memory at each row."""
    if not _is_contiguous(boxes):
        return boxes[rows]
    _core.gather_rows(boxes.numbers, rows, out := np.empty((len(rows), boxes.width), boxes.dtype))
    return boxes.with_numbers(out)


def _is_contiguous(boxes: Boxes) -> bool:
    if isinstance(boxes, RaggedBoxes) or boxes.is_tensor:
        return False
    return bool(boxes.numbers.flags.c_contiguous and boxes.numbers.flags.aligned)


def argsort_descending(values: Floats) -> Indices:
    """A stable `argsort(-values)`, several times as fast."""
    if len(values) <= _FEW_VALUES and values.dtype.kind == "f":
        return (-values).argsort(kind="stable")
    values, keys = as_contiguous(to_compute_type(values)), np.empty(len(values), np.uint64)
    _core.write_sort_keys(values, keys)
    keys.sort()
    _core.keys_to_positions(values, keys)
    return keys.view(np.int64)


def counting_argsort(codes: Indices, limit: int) -> Indices:
    """A stable argsort of codes that are at least 0 and below `limit`."""
    _core.counting_argsort(codes, limit, order := np.empty(len(codes), np.int64))
    return order


def count_earlier(codes: Indices, rows: Indices, limit: int) -> NDArray[np.int32]:
    """For each of these rows, how many earlier ones have its code. Codes are below `limit`."""
    _core.count_earlier(codes, rows, limit, out := np.empty(len(rows), np.int32))
    return out


def take_free_pairs(pairs: Pairs, a_count: int, b_count: int) -> Indices:
    """Take, in order, each pair whose two boxes are still unmatched. Returns their positions."""
    return _core.take_free_pairs(pairs.a, pairs.b, a_count, b_count)


def decay_scores(
    scores: Floats, starts: Indices, factors: Pairs, known: Mask, floor: float
) -> tuple[Floats, Indices]:
    """Soft-NMS: repeatedly keep each group's best row, and scale its neighbours' scores.

    `factors` are sorted by `a`, and hold the neighbours of the `known` rows. A group stops when its
    best row is not known. Returns the new scores and each row's outcome: its index if it is kept,
    the row that lowered its score to `floor` or less, or UNDECIDED.
    """
    decayed = scores.astype(np.float64)
    neighbours = _by_row(factors, len(scores))
    return decayed, _core.decay_scores(starts, *neighbours, known, floor, decayed)


class GreedyRounds:
    """Greedy suppression over pairs that arrive in rounds."""

    def __init__(self, rows: int, groups: int, cutoffs: Floats) -> None:
        self.cutoffs = cutoffs
        self._kept, self._max_overlap = np.zeros(groups, np.int64), np.zeros(rows)

    def advance(self, rows: Indices, groups: Indices, overlapping: Pairs) -> Indices:
        """Decide the rows in order. `overlapping` are their pairs with later rows, sorted by `a`.

        Returns every row's outcome in this round: its index if it is kept, the row that suppressed
        it, SUPPRESSED_LATE if the cutoff has dropped below an earlier overlap, or UNDECIDED.
        """
        neighbours, cutoffs = (
            _by_row(overlapping, len(self._max_overlap)),
            self.cutoffs.astype(np.float64),
        )
        return _core.decide_rows(rows, groups, *neighbours, cutoffs, self._kept, self._max_overlap)


def _by_row(pairs: Pairs, rows: int) -> tuple[Indices, Indices, Floats]:
    first = np.append(0, np.cumsum(np.bincount(pairs.a, minlength=rows)))
    return first, pairs.b, pairs.iou.astype(np.float64, copy=False)


def write_matches(
    pairs: Pairs,
    verdicts: NDArray[np.int8],
    classes: Indices,
    is_shared: Mask,
    cutoffs: Floats,
    out: NDArray[np.int8],
) -> Indices:
    """At each threshold, take in order each pair that passes and whose boxes are still unmatched.

    Each pair has a verdict and a class, and `cutoffs` is [thresholds, classes]. The verdict of a
    match is written to `out[threshold, a]`. A box `b` that `is_shared` stays unmatched. Returns the
    first threshold at which each pair was taken, or -1.
    """
    overlaps, by_class = (np.ascontiguousarray(x, np.float64) for x in (pairs.iou, cutoffs.T))
    return _core.write_matches(
        pairs.a, pairs.b, overlaps, verdicts, classes, is_shared, by_class, out
    )


def true_positives_by_class(verdicts: NDArray[np.int8], labels: Indices, classes: int) -> Indices:
    """Count the true positives of [thresholds, detections] verdicts, as [thresholds, classes]."""
    _core.add_true_positives(verdicts, labels, out := np.zeros((len(verdicts), classes), np.int64))
    return out


def precisions_by_class(
    common: NDArray[np.int8],
    rows: Indices,
    columns: NDArray[np.int8],
    labels: Indices,
    starts: Indices,
    size: int,
) -> Floats:
    """The precision at each true positive, for every threshold and class, in one flat array.

    The first three arguments are the fields of a `VerdictTable`. Each curve begins at
    `starts[threshold, class]`, and unused entries are 0.
    """
    _core.write_precisions(common, rows, columns, labels, starts, out := np.zeros(size))
    return out


def sum_resampled_precisions(
    images: Indices, verdicts: NDArray[np.int8], weights: Weights, interpolate: bool, width: int
) -> Floats:
    """[resamples, width]: the precision at each true positive, summed over the thresholds.

    `verdicts` is [thresholds, detections], by descending score.
    """
    out = np.zeros((len(weights) * RESAMPLES_AT_ONCE, width))
    _core.sum_resampled_precisions(images, verdicts, weights, interpolate, out)
    return out
