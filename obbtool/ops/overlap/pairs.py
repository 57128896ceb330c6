"""The boxes that overlap, found without building a matrix, and one-to-one matches among them."""

from collections.abc import Callable, Iterable, Iterator

import numpy as np
from numpy.typing import ArrayLike

from obbtool.arguments import as_threshold
from obbtool.arrays import Floats, Indices, Rows, first_tensor, to_device_of
from obbtool.backends import Backend, Groups, Pairs, backend_for
from obbtool.backends.host import take_boxes, take_free_pairs
from obbtool.boxes.kinds import as_boxes
from obbtool.detections import Detections
from obbtool.errors import listed, warn
from obbtool.joining.coordinates import images_as_in
from obbtool.names import Names, respeller
from obbtool.ops.ordering import (
    argsort_codes,
    argsort_descending,
    chunks_of_runs,
    is_sorted,
    run_starts,
)
from obbtool.ops.overlap import measures
from obbtool.ops.overlap.iou import comparable
from obbtool.ops.thresholds import at_least


def iou_pairs(
    a: ArrayLike | Detections,
    b: ArrayLike | Detections,
    *,
    mode: str = "iou",
    min_iou: float = 0.0,
    backend: str | Backend | None = None,
) -> Pairs:
    """The boxes that overlap, and by at least `min_iou`, as arrays `a`, `b` and `iou`.

    They come in order of `a`, then `b`. If both sides name images, only boxes of the same image
    are compared.

    >>> iou_pairs([[0, 0, 2, 2], [9, 9, 10, 10]], [[5, 5, 6, 6], [0, 0, 2, 1]])
    Pairs(a=array([0]), b=array([1]), iou=array([0.5]))
    """
    sides, engine = (_as_table(a, "a"), _as_table(b, "b")), backend_for(backend, a, b)
    return _beside(_pairs(*sides, ["image"], mode, min_iou, engine), a, b)


def match(
    a: ArrayLike | Detections,
    b: ArrayLike | Detections,
    *,
    mode: str = "iou",
    min_iou: float = 0.0,
    backend: str | Backend | None = None,
) -> Pairs:
    """Pair boxes one to one, best overlap first; ties go to the lower `a`, then the lower `b`.

    Gives the matched pairs in order of `a`. Boxes match only within one image and one class, as
    far as both sides name them.

    >>> match([[0, 0, 4, 2], [0, 0, 4, 4]], [[0, 0, 4, 4]])
    Pairs(a=array([1]), b=array([0]), iou=array([1.]))
    """
    rows, columns = _as_table(a, "a"), _as_table(b, "b")
    pairs = _pairs(rows, columns, ["image", "class"], mode, min_iou, backend_for(backend, a, b))
    best_first = argsort_descending(pairs.iou)
    taken = take_free_pairs(select(pairs, best_first), len(rows), len(columns))
    return _beside(select(pairs, np.sort(best_first[taken])), a, b)


def pairs_within(
    a: Floats,
    a_codes: Indices,
    b: Floats,
    b_codes: Indices,
    mode: str,
    cutoff: float,
    backend: Backend,
) -> Pairs:
    """The pairs with equal codes that overlap by more than the cutoff, by `a` and then `b`."""
    return in_order_of_a(joined(pairs_in_chunks(a, a_codes, b, b_codes, mode, cutoff, backend)))


def pairs_in_chunks(
    a: Floats,
    a_codes: Indices,
    b: Floats,
    b_codes: Indices,
    mode: str,
    cutoff: float,
    backend: Backend,
    find: Callable[[Groups, Groups, str, float, Backend], Pairs] = measures.pairs,
) -> Iterator[Pairs]:
    """The same in pieces, and by code before all else."""
    a_order, b_order = argsort_codes(a_codes), argsort_codes(b_codes)
    a_starts, b_starts = _common_starts(a_codes[a_order], b_codes[b_order])
    for chunk in chunks_of_runs(a_starts + b_starts):
        starts = a_starts[chunk], b_starts[chunk]
        rows, columns = (
            order[s[0] : s[-1]] for order, s in zip((a_order, b_order), starts, strict=True)
        )
        boxes = comparable(take_boxes(a, rows), take_boxes(b, columns))
        sides = (Groups(own, s - s[0]) for own, s in zip(boxes, starts, strict=True))
        found = find(next(sides), next(sides), mode, cutoff, backend)
        if not is_sorted(keys := found.a * len(columns) + found.b):
            found = select(found, np.argsort(keys))
        yield Pairs(rows[found.a], columns[found.b], found.iou)


def joined(parts: Iterable[Pairs]) -> Pairs:
    return Pairs(*map(np.concatenate, zip(*parts, strict=True)))


def in_order_of_a(pairs: Pairs) -> Pairs:
    """Ties stay as they are."""
    return pairs if is_sorted(pairs.a) else select(pairs, argsort_codes(pairs.a))


def select(pairs: Pairs, rows: Rows) -> Pairs:
    """Some of the pairs."""
    return Pairs(pairs.a[rows], pairs.b[rows], pairs.iou[rows])


def _beside(pairs: Pairs, *arguments: object) -> Pairs:
    return Pairs(*(to_device_of(column, first_tensor(*arguments)) for column in pairs))


def _common_starts(*ascending: Indices) -> list[Indices]:
    """Where each code that any side has begins, on each side."""
    codes = _distinct(np.sort(np.concatenate(list(map(_distinct, ascending)))))
    return [np.append(np.searchsorted(side, codes), len(side)) for side in ascending]


def _distinct(ascending: Indices) -> Indices:
    return ascending[run_starts(ascending)[:-1]]


def _as_table(side: ArrayLike | Detections, name: str) -> Detections:
    return side if isinstance(side, Detections) else Detections.from_arrays(as_boxes(side, name))


def _pairs(
    a: Detections,
    b: Detections,
    within: list[str],
    mode: str,
    min_iou: float,
    backend: Backend,
) -> Pairs:
    measures.check_mode(mode, a.boxes, b.boxes)
    cutoff = at_least(as_threshold(min_iou, "min_iou"), np.result_type(a.boxes, b.boxes))
    columns = {"image": (a.images, images_as_in(a, b)), "class": (a.labels, b.labels)}
    codes = np.zeros(len(a) + len(b), np.int64)
    for what in within:
        if (both := _common_names(*columns[what], what)) is not None:
            codes = both.within(codes)
    a_codes, b_codes = np.split(codes, [len(a)])
    return pairs_within(a.boxes, a_codes, b.boxes, b_codes, mode, cutoff, backend)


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
